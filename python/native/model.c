/* Models. */
#include "native.h"

static PyObject *model_load(PyObject *module, PyObject *args)
{
    PyObject *given, *dict;
    plumb_model_options options;
    plumb_model *out = NULL;
    const char *path;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &given, &dict) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "model", &path) &&
                call_read(c, dict, &model_form, &options) &&
                CALL(c, plumb_model_load(path, &options, &out));
    return call_end(c, handle_new(fine, &model_kind, out, NULL));
}

static PyObject *model_save(PyObject *module, PyObject *args)
{
    PyObject *handle, *given, *dict;
    plumb_save_options options;
    const plumb_model *model;
    const char *path;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOO", &handle, &given, &dict) ? call_new() : NULL;
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                call_path(c, given, "path", &path) && call_read(c, dict, &save_form, &options) &&
                CALL(c, plumb_model_save(model, path, &options));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef model_functions[] = {
    {"model_load", model_load, METH_VARARGS},
    {"model_save", model_save, METH_VARARGS},
    {0},
};
