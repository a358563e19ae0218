/* What the files of the extension share. Every function needs the GIL unless it says otherwise, and
 * one that gives NULL or false has set an exception. */
#ifndef NATIVE_H
#define NATIVE_H

#include <Python.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plumb/plumb.h"

/* The functions of plumb._hooks, which do what is easier in Python. */
typedef struct {
    PyObject *export_array, *inverse, *describe, *log, *exception, *close_elsewhere;
} python_hooks;

extern python_hooks hooks;
extern PyTypeObject *pipe_type, *tensor_type;
/* Whether this thread is one that a pipe has started. */
extern _Thread_local bool is_pipe_thread;
extern PyType_Spec tensor_spec, pipe_spec;

/* Runs a statement without the GIL. */
#define UNLOCKED(statement) \
    do { \
        PyThreadState *saved = PyEval_SaveThread(); \
        statement; \
        PyEval_RestoreThread(saved); \
    } while (0)

/* module.c */
/* A new exception for an error, which it leaves to the caller. */
PyObject *exception_for(const plumb_error *err, bool opening);
/* Takes the error, and raises it. False unless it is NULL. */
bool check(plumb_error *err, bool opening);
/* Takes the exception that is set. One that is to end the program is also kept. */
plumb_error *error_from_exception(void);
/* Raises that one, in the place of any other. */
bool check_escape(void);

/* values.c */
/* Takes the GIL itself. */
void release_object(void *object);
/* Sets each entry that has a text for its key. An entry that is the same object in `before`, which
 * may be NULL, is left as the request has it unless it can change in place. */
bool request_from_dict(plumb_request *request, PyObject *dict, PyObject *before);
/* Has a new request remember what kind of array its data is. */
bool request_note_style(plumb_request *request);
/* Sets every entry of the request but for one, if `except` is not NULL. Tensors that Plumb made are
 * shown as wrap(tensor, the caller's data). */
bool request_to_dict(const plumb_request *request, PyObject *dict, const char *except,
                     PyObject *wrap);

/* dlpack.c */
/* *out is NULL for an array that a tensor cannot share. */
bool tensor_from_capsule(PyObject *capsule, plumb_tensor **out);
PyObject *tensor_object_new(const plumb_tensor *tensor);

/* records.c */
extern PyMethodDef record_functions[];

/* stages.c. The context of each is a tuple of its Python function and the `wrap` of its pipe. */
plumb_error *stage_open(void *context, plumb_stage_setup *setup, void **instance);
plumb_error *stage_run(void *instance, plumb_request *const *requests, size_t count);
plumb_error *filter_decide(void *context, plumb_request *request, plumb_filter_choice *out);

#endif
