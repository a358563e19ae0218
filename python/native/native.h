/* What the files of the extension share. Every function needs the GIL unless it says otherwise, and
 * one that gives NULL or false has set an exception. */
#ifndef NATIVE_H
#define NATIVE_H

#include <Python.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plumb/plumb.h"

/* The functions of plumb._base.hooks, which do what is easier in Python. */
typedef struct {
    PyObject *export_array, *inverse, *describe, *log, *exception, *close_elsewhere;
    PyObject *note, *portable, *make_array, *dtype_name;
} python_hooks;

extern python_hooks hooks;
extern PyTypeObject *pipe_type, *tensor_type, *handle_type;
/* Whether this thread is one that a pipe has started. */
extern _Thread_local bool is_pipe_thread;
extern PyType_Spec tensor_spec, pipe_spec, handle_spec;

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
/* The exception that is set, or NULL. None is set afterwards. */
PyObject *take_exception(void);
/* An error that says what an exception, or NULL, says. Asking it that may set another. */
plumb_error *error_for(PyObject *exception, plumb_code code);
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
/* Borrowed from a plumb.Tensor. */
plumb_tensor *tensor_of(PyObject *self);

/* The module's functions, a table for each file. */
extern PyMethodDef record_functions[], report_functions[], verify_functions[], model_functions[],
    debug_functions[], measure_functions[], rewrite_functions[];

/* stages.c. The context of each is a tuple of its Python function and the `wrap` of its pipe. */
plumb_error *stage_open(void *context, plumb_stage_setup *setup, void **instance);
plumb_error *stage_run(void *instance, plumb_request *const *requests, size_t count);
plumb_error *filter_decide(void *context, plumb_request *request, plumb_filter_choice *out);

/* call.c: one call of the library, which owns all that its arguments were converted to. */
typedef struct call {
    volatile int stop;       /* Ctrl-C sets it. */
    plumb_observer observer; /* Logs to the logger "plumb". */
    PyObject *self, *kept, *locked, *raised;
    struct call *outer, *inherited;
    PyThreadState *thread;
    bool listens;
} call;

/* A Python function, as the context of a C one. */
typedef struct {
    call *c;
    PyObject *function;
} callback;

call *call_new(void);
/* Gives `result` back. Either may be NULL. */
PyObject *call_end(call *c, PyObject *result);
/* Takes a new reference, which may be NULL after a failure, and holds it until the end. */
bool call_keep(call *c, PyObject *object);
/* The same for what `release` frees, which it does at once on failure. */
bool call_own(call *c, plumb_release *release, void *pointer);
/* Zeroed. */
void *call_alloc(call *c, size_t count, size_t size);
/* For a callback: takes the exception that is set, to be raised when the library returns. */
plumb_error *call_failed(call *c);
void call_enter(call *c);
bool call_leave(call *c, plumb_error *err);
/* Evaluates a call of the library without the GIL, and raises its error or KeyboardInterrupt. */
#define CALL(c, expression) (call_enter(c), call_leave(c, (expression)))

/* handles.c: _native.Handle, which owns one of the library's objects. */
typedef struct {
    const char *name;
    plumb_release *release; /* Runs without the GIL, once no call uses the object. */
    bool exclusive;         /* Calls take turns with it. */
} handle_kind;

#define HANDLE_KIND(kind, name, free, exclusive) \
    static void release_##kind(void *pointer) \
    { \
        free(pointer); \
    } \
    const handle_kind kind = {name, release_##kind, exclusive}

extern const handle_kind model_kind, data_kind, result_kind, findings_kind, diagnosis_kind,
    study_kind;

/* Takes the pointer, and unless `fine` only frees it. With `keeper`, all that that call holds lives
 * as long as the object. */
PyObject *handle_new(bool fine, const handle_kind *kind, void *pointer, call *keeper);
/* For what is borrowed from a handle that the call has used. NULL gives None. */
PyObject *handle_lend(call *c, const handle_kind *kind, const void *pointer);
/* NULL, with no exception, for what is no handle. */
const handle_kind *handle_kind_of(PyObject *object);
/* `out` points to a pointer, which is valid until the call ends. */
bool call_use(call *c, PyObject *handle, const handle_kind *kind, void *out);
/* Has Ctrl-C also set the flag that an open handle was made with. */
void call_inherit_stop(call *c, PyObject *handle);
void handles_unlock(PyObject *locked);

/* arrays.c. Arrays that go to Python are NumPy's, and copies. */
PyObject *text_to_object(const char *text); /* NULL gives None. */
PyObject *text_take(char *text);            /* Of a rendering, which it frees. */
/* Takes the item. If that is NULL or cannot be added, the list is dropped. */
bool list_add(PyObject **list, PyObject *item);
PyObject *names_to_list(plumb_names names);
/* A bytearray, or for strings a list of bytes. */
PyObject *tensor_elements(const plumb_tensor *tensor);
PyObject *tensor_to_array(const plumb_tensor *tensor);
PyObject *tensors_to_dict(const plumb_tensors *tensors);
PyObject *data_to_list(const plumb_data *data); /* [(name, [dict, ...]), ...] */
plumb_error *tensor_copy(const plumb_tensor *tensor, plumb_tensor **out); /* To the host. */
size_t bytes_for(plumb_dtype dtype, size_t count);
/* For a plain row-major NumPy array, which takes no Python code. *out is left for any other. */
bool share_ndarray(PyObject *object, plumb_tensor **out);
/* Without `copy`, the tensors may share the arrays' memory. */
bool tensors_fill(plumb_tensors *tensors, PyObject *dict, bool copy);
/* From a handle, or inputs from an iterable of dicts, or results from pairs of a name and that. */
bool call_data(call *c, PyObject *object, plumb_data_kind kind, const plumb_data **out);

#include "fields.h"

/* model.c. Reads the arguments (model, options) into a new call. On failure that is ended, and
 * NULL. */
call *call_on_model(PyObject *args, const form *f, const plumb_model **model, void *options);

#endif
