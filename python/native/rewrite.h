/* What rewrite.c takes from the other files of its area. */
#ifndef REWRITE_H
#define REWRITE_H

#include "native.h"

/* engine.c */
extern const handle_kind engine_kind;
extern const form engine_form;
PyObject *engine_load(PyObject *module, PyObject *args);
PyObject *engine_save(PyObject *module, PyObject *args);
PyObject *engine_parts(PyObject *module, PyObject *handle);
PyObject *execution_new(PyObject *module, PyObject *handle);
PyObject *execution_run(PyObject *module, PyObject *args);

/* inspect.c. Each inspection is a tuple of its text and its JSON. */
PyObject *inspect_model(PyObject *module, PyObject *args);
PyObject *inspect_data(PyObject *module, PyObject *args);
PyObject *inspect_engine(PyObject *module, PyObject *source);
PyObject *inspect_tactics(PyObject *module, PyObject *given);
PyObject *inspect_tactic_differences(PyObject *module, PyObject *args);
PyObject *inspect_sparsity(PyObject *module, PyObject *handle);
PyObject *inspect_capability(PyObject *module, PyObject *args);

#endif
