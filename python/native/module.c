#include "native.h"

python_hooks hooks;
PyTypeObject *pipe_type, *tensor_type;
_Thread_local bool is_pipe_thread;

/* Such as KeyboardInterrupt or SystemExit, from a stage that ran on the caller's thread. */
static _Thread_local PyObject *escaping;

static PyObject *text_of(const char *message)
{
    return PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "backslashreplace");
}

PyObject *exception_for(const plumb_error *err, bool opening)
{
    return PyObject_CallFunction(hooks.exception, "iNO", (int)plumb_error_code(err),
                                 text_of(plumb_error_message(err)), opening ? Py_True : Py_False);
}

bool check(plumb_error *err, bool opening)
{
    PyObject *exception = err ? exception_for(err, opening) : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    plumb_error_free(err);
    return !err;
}

bool check_escape(void)
{
    PyObject *exception = escaping;
    escaping = NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return !exception;
}

plumb_error *error_from_exception(void)
{
    PyObject *type, *value, *traceback;
    bool escapes = !is_pipe_thread && !escaping && !PyErr_ExceptionMatches(PyExc_Exception);
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (value && traceback)
        PyException_SetTraceback(value, traceback);
    PyObject *text = value ? PyObject_CallFunctionObjArgs(hooks.describe, value, NULL) : NULL;
    const char *cause = text ? PyBytes_AsString(text) : NULL;
    plumb_error *err =
        plumb_error_new(PLUMB_RUNTIME, "%s", cause ? cause : "it raised an exception");
    PyErr_Clear();
    Py_XDECREF(text);
    escaping = escapes ? Py_XNewRef(value) : escaping;
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);

    return err;
}

static bool find_hooks(void)
{
    PyObject *module = PyImport_ImportModule("plumb._hooks");
    bool found = module && (hooks.export_array = PyObject_GetAttrString(module, "export_array")) &&
                 (hooks.inverse = PyObject_GetAttrString(module, "InverseTransform")) &&
                 (hooks.describe = PyObject_GetAttrString(module, "describe")) &&
                 (hooks.close_elsewhere = PyObject_GetAttrString(module, "close_elsewhere")) &&
                 (hooks.log = PyObject_GetAttrString(module, "log")) &&
                 (hooks.exception = PyObject_GetAttrString(module, "exception"));
    Py_XDECREF(module);
    return found;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plumb._native", NULL, -1,
                                     record_functions};
    PyObject *module = find_hooks() ? PyModule_Create(&definition) : NULL;
    pipe_type = module ? (PyTypeObject *)PyType_FromSpec(&pipe_spec) : NULL;
    tensor_type = pipe_type ? (PyTypeObject *)PyType_FromSpec(&tensor_spec) : NULL;
    if (!tensor_type || PyModule_AddType(module, pipe_type) < 0 ||
        PyModule_AddType(module, tensor_type) < 0 ||
        PyModule_AddStringConstant(module, "version", plumb_version()) < 0)
        Py_CLEAR(module);

    return module;
}
