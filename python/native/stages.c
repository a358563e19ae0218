/* Stages and filters that are written in Python. Each of these takes the GIL itself. */
#include "native.h"

static PyObject *config_of(const plumb_stage_setup *setup)
{
    PyObject *config = Py_BuildValue("{ss}", "node_name", setup->node);
    for (size_t i = 0; config && i < setup->option_count; i++) {
        PyObject *value = PyUnicode_DecodeFSDefault(setup->options[i].value);
        if (!value || PyDict_SetItemString(config, setup->options[i].key, value) < 0)
            Py_CLEAR(config);
        Py_XDECREF(value);
    }
    return config;
}

plumb_error *stage_open(void *context, plumb_stage_setup *setup, void **instance)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *opened = PyObject_CallFunction(PyTuple_GetItem(context, 0), "N", config_of(setup));
    PyObject *forward;
    Py_ssize_t max = 1;
    *instance = opened && PyArg_ParseTuple(opened, "On", &forward, &max)
                    ? PyTuple_Pack(2, forward, PyTuple_GetItem(context, 1))
                    : NULL;
    setup->max = max > 0 ? (size_t)max : 0;
    plumb_error *err = *instance ? NULL : error_from_exception();
    Py_XDECREF(opened);
    PyGILState_Release(state);
    return err;
}

/* A tuple of the request as a dictionary, and of a copy that will show what has changed. */
static PyObject *lend(const plumb_request *request, PyObject *context)
{
    PyObject *dict = PyDict_New(), *pair = NULL;
    if (dict && request_to_dict(request, dict, NULL, PyTuple_GetItem(context, 1)))
        pair = Py_BuildValue("ON", dict, PyDict_Copy(dict));
    Py_XDECREF(dict);
    return pair;
}

static bool take_back(plumb_request *request, PyObject *pair)
{
    PyObject *dict = PyTuple_GetItem(pair, 0), *before = PyTuple_GetItem(pair, 1), *key;
    for (Py_ssize_t at = 0; PyDict_Next(before, &at, &key, NULL);)
        if (!PyDict_GetItem(dict, key))
            plumb_request_remove(request, PyUnicode_AsUTF8AndSize(key, NULL));
    return request_from_dict(request, dict, before);
}

static bool forward(PyObject *instance, plumb_request *const *requests, Py_ssize_t count,
                    PyObject *pairs, PyObject *dicts)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *pair = lend(requests[i], instance);
        if (!pair)
            return false;
        PyList_SetItem(dicts, i, Py_NewRef(PyTuple_GetItem(pair, 0)));
        PyList_SetItem(pairs, i, pair);
    }
    PyObject *returned = PyObject_CallFunctionObjArgs(PyTuple_GetItem(instance, 0), dicts, NULL);
    bool fine = returned != NULL;
    Py_XDECREF(returned);
    for (Py_ssize_t i = 0; fine && i < count; i++)
        fine = take_back(requests[i], PyList_GetItem(pairs, i));
    return fine;
}

plumb_error *stage_run(void *instance, plumb_request *const *requests, size_t count)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *pairs = PyList_New((Py_ssize_t)count), *dicts = PyList_New((Py_ssize_t)count);
    /* After Ctrl-C in a batch, its requests are not run again one by one. */
    plumb_error *err = pairs && dicts && check_escape() &&
                               forward(instance, requests, (Py_ssize_t)count, pairs, dicts)
                           ? NULL
                           : error_from_exception();
    Py_XDECREF(pairs);
    Py_XDECREF(dicts);
    PyGILState_Release(state);
    return err;
}

plumb_error *filter_decide(void *context, plumb_request *request, plumb_filter_choice *out)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *pair = lend(request, context);
    PyObject *status = pair ? PyObject_CallFunctionObjArgs(PyTuple_GetItem(context, 0),
                                                           PyTuple_GetItem(pair, 0), NULL)
                            : NULL;
    plumb_error *err = status && take_back(request, pair) ? NULL : error_from_exception();
    if (!err)
        *out = (plumb_filter_choice)PyLong_AsLong(status);
    Py_XDECREF(status);
    Py_XDECREF(pair);
    PyGILState_Release(state);
    return err;
}
