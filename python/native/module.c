#include "native.h"

python_hooks hooks;
PyTypeObject *pipe_type, *tensor_type, *handle_type;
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

PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (value && traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

plumb_error *error_for(PyObject *exception, plumb_code code)
{
    PyObject *text =
        exception ? PyObject_CallFunctionObjArgs(hooks.describe, exception, NULL) : NULL;
    const char *cause = text ? PyBytes_AsString(text) : NULL;
    plumb_error *err = plumb_error_new(code, "%s", cause ? cause : "it raised an exception");
    Py_XDECREF(text);
    return err;
}

plumb_error *error_from_exception(void)
{
    bool escapes = !is_pipe_thread && !escaping && !PyErr_ExceptionMatches(PyExc_Exception);
    PyObject *exception = take_exception();
    plumb_error *err = error_for(exception, PLUMB_RUNTIME);
    PyErr_Clear();
    escaping = escapes ? Py_XNewRef(exception) : escaping;
    Py_XDECREF(exception);
    return err;
}

static bool find_hooks(void)
{
    static const struct {
        const char *module, *name;
        PyObject **hook;
    } wanted[] = {
        {"plumb._base.hooks", "export_array", &hooks.export_array},
        {"plumb._base.hooks", "InverseTransform", &hooks.inverse},
        {"plumb._base.hooks", "describe", &hooks.describe},
        {"plumb._base.hooks", "close_elsewhere", &hooks.close_elsewhere},
        {"plumb._base.hooks", "log", &hooks.log},
        {"plumb._base.hooks", "note", &hooks.note},
        {"plumb._base.errors", "exception", &hooks.exception},
        {"plumb._base.elements", "portable", &hooks.portable},
        {"plumb._base.elements", "make_array", &hooks.make_array},
        {"plumb._base.elements", "dtype_name", &hooks.dtype_name},
    };
    bool found = true;
    for (size_t i = 0; found && i < sizeof wanted / sizeof *wanted; i++) {
        PyObject *module = PyImport_ImportModule(wanted[i].module);
        found = module && (*wanted[i].hook = PyObject_GetAttrString(module, wanted[i].name));
        Py_XDECREF(module);
    }
    return found;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out)
{
    return (*out = (PyTypeObject *)PyType_FromSpec(spec)) && PyModule_AddType(module, *out) == 0;
}

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plumb._native", NULL, -1};
    PyMethodDef *tables[] = {
        record_functions, report_functions,  verify_functions,  model_functions,
        debug_functions,  measure_functions, rewrite_functions, NULL};
    PyObject *module = find_hooks() ? PyModule_Create(&definition) : NULL;
    bool fine = module && add_type(module, &pipe_spec, &pipe_type) &&
                add_type(module, &tensor_spec, &tensor_type) &&
                add_type(module, &handle_spec, &handle_type) &&
                PyModule_AddStringConstant(module, "version", plumb_version()) == 0;
    for (PyMethodDef **table = tables; fine && *table; table++)
        fine = PyModule_AddFunctions(module, *table) == 0;
    if (!fine)
        Py_CLEAR(module);
    return module;
}
