/* Dictionaries as requests. A value keeps the object that it came from, and goes back as that. */
#include "native.h"

/* A list that is nested deeper, as one that holds itself is, travels as an object. */
enum { MOST_DEPTH = 4 };

void release_object(void *object)
{
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(state);
}

static plumb_value *keeping(plumb_value *value, PyObject *object)
{
    return plumb_value_attach(value, Py_NewRef(object), release_object);
}

static plumb_value *opaque(PyObject *object)
{
    return plumb_value_of_object(Py_NewRef(object), release_object);
}

static bool is_array(PyObject *object)
{
    return object != Py_None && PyObject_HasAttrString((PyObject *)Py_TYPE(object), "__dlpack__");
}

/* Whether a value that was made from it can be out of date, as a copy of an array can. */
static bool may_have_changed(PyObject *object)
{
    return !PyBytes_Check(object) && !PyLong_Check(object) &&
           (PyList_Check(object) || PyTuple_Check(object) || PyByteArray_Check(object) ||
            PyMemoryView_Check(object) || is_array(object));
}

static plumb_value *to_value(PyObject *object, int depth);

static plumb_value *to_list(PyObject *sequence, int depth)
{
    PyObject *tuple = PySequence_Tuple(sequence);
    size_t count = tuple ? (size_t)PyTuple_Size(tuple) : 0;
    plumb_value **items = tuple ? (plumb_value **)PyMem_Calloc(count, sizeof *items) : NULL;
    bool same = true;
    for (size_t i = 0; items && i < count && (!i || items[i - 1]); i++) {
        items[i] = to_value(PyTuple_GetItem(tuple, (Py_ssize_t)i), depth + 1);
        same &= plumb_value_object(items[i], release_object) != NULL;
    }
    plumb_value *list = items ? plumb_value_of_list(items, count) : NULL;
    PyMem_Free((void *)items);
    Py_XDECREF(tuple);
    /* Text comes back as bytes, for which a tuple would have to lose its type. */
    return same || PyTuple_Check(sequence) ? keeping(list, sequence) : list;
}

static plumb_value *to_array(PyObject *array)
{
    PyObject *capsule = PyObject_CallFunctionObjArgs(hooks.export_array, array, NULL);
    plumb_tensor *tensor = NULL;
    bool fine = capsule && (capsule == Py_None || tensor_from_capsule(capsule, &tensor));
    Py_XDECREF(capsule);
    if (!fine)
        return NULL;
    plumb_value *value = tensor ? keeping(plumb_value_of_tensor(tensor), array) : opaque(array);
    plumb_tensor_free(tensor);
    return value;
}

static plumb_value *to_bytes(PyObject *object)
{
    PyObject *bytes = PyBytes_FromObject(object);
    plumb_value *value =
        bytes ? plumb_value_of_bytes(PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes)) : NULL;
    Py_XDECREF(bytes);
    return keeping(value, object);
}

/* NULL without an exception means that memory ran out. */
static plumb_value *to_value(PyObject *object, int depth)
{
    Py_ssize_t size;
    int overflows;
    if (PyLong_Check(object)) {
        long long number = PyLong_AsLongLongAndOverflow(object, &overflows);
        return overflows ? opaque(object) : keeping(plumb_value_of_integer(number), object);
    }
    if (PyFloat_Check(object))
        return keeping(plumb_value_of_real(PyFloat_AsDouble(object)), object);
    if (PyBytes_Check(object))
        return keeping(
            plumb_value_of_lent_bytes(PyBytes_AsString(object), (size_t)PyBytes_Size(object)),
            object);
    if (PyUnicode_Check(object)) {
        const char *text = PyUnicode_AsUTF8AndSize(object, &size);
        PyErr_Clear();
        return text ? plumb_value_of_bytes(text, (size_t)size) : opaque(object);
    }
    if (PyByteArray_Check(object) || PyMemoryView_Check(object))
        return to_bytes(object);
    if ((PyList_Check(object) || PyTuple_Check(object)) && depth < MOST_DEPTH)
        return to_list(object, depth);
    if (is_array(object))
        return to_array(object);
    size = PyIndex_Check(object) ? PyNumber_AsSsize_t(object, PyExc_OverflowError) : 0;
    bool is_index = PyIndex_Check(object) && !PyErr_Occurred();
    PyErr_Clear();
    return is_index ? keeping(plumb_value_of_integer(size), object) : opaque(object);
}

static bool set_entry(plumb_request *request, PyObject *key, PyObject *object)
{
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    plumb_value *value = name ? to_value(object, 0) : NULL;
    return (value || !PyErr_Occurred()) && check(plumb_request_set(request, name, value), false);
}

bool request_from_dict(plumb_request *request, PyObject *dict, PyObject *before)
{
    PyObject *key, *object;
    bool fine = true;
    for (Py_ssize_t at = 0; fine && PyDict_Next(dict, &at, &key, &object);) {
        if (!PyUnicode_Check(key) ||
            (before && PyDict_GetItem(before, key) == object && !may_have_changed(object)))
            continue;
        /* Exporting an array runs Python code, and meanwhile the dictionary may change. */
        Py_INCREF(key);
        Py_INCREF(object);
        fine = set_entry(request, key, object);
        Py_DECREF(key);
        Py_DECREF(object);
    }
    return fine;
}

typedef struct {
    PyObject *wrap, *like;
} array_style;

static PyObject *from_tensor(const plumb_tensor *tensor, const char *key, array_style style)
{
    const double *factors;
    if (plumb_tensor_dtype(tensor) == PLUMB_STRING)
        return tensor_elements(tensor);
    if (strcmp(key, "inverse_trans") != 0 || plumb_tensor_dtype(tensor) != PLUMB_FLOAT64 ||
        plumb_tensor_count(tensor) != 2)
        return PyObject_CallFunction(style.wrap, "NO", tensor_object_new(tensor), style.like);
    return check(plumb_tensor_data(tensor, (const void **)&factors), false)
               ? PyObject_CallFunction(hooks.inverse, "dd", factors[0], factors[1])
               : NULL;
}

static PyObject *from_value(const plumb_value *value, const char *key, array_style style)
{
    PyObject *object = plumb_value_object(value, release_object);
    plumb_string bytes = plumb_value_bytes(value);
    if (object)
        return Py_NewRef(object);
    switch (plumb_value_kind_of(value)) {
    case PLUMB_VALUE_BYTES:
        return PyBytes_FromStringAndSize(bytes.data, (Py_ssize_t)bytes.size);
    case PLUMB_VALUE_TENSOR:
        return from_tensor(plumb_value_tensor(value), key, style);
    case PLUMB_VALUE_INTEGER:
        return PyLong_FromLongLong(plumb_value_integer(value));
    case PLUMB_VALUE_REAL:
        return PyFloat_FromDouble(plumb_value_real(value));
    case PLUMB_VALUE_LIST:
        break;
    default:
        return Py_NewRef(Py_None);
    }
    PyObject *list = PyList_New((Py_ssize_t)plumb_value_count(value));
    for (size_t i = 0; list && i < plumb_value_count(value); i++) {
        PyObject *item = from_value(plumb_value_at(value, i), key, style);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* Holds the caller's own data wherever the request goes, and is never shown. */
static const char like_key[] = "_like";

bool request_note_style(plumb_request *request)
{
    const plumb_value *data = plumb_request_get(request, "data");
    return (!plumb_value_tensor(data) && !plumb_value_count(data)) ||
           check(plumb_request_set(request, like_key, plumb_value_retain(data)), false);
}

bool request_to_dict(const plumb_request *request, PyObject *dict, const char *except,
                     PyObject *wrap)
{
    PyObject *like = plumb_value_object(plumb_request_get(request, like_key), release_object);
    array_style style = {wrap, like ? like : Py_None};
    const char *key;
    bool fine = true;
    for (size_t i = 0; fine && (key = plumb_request_key(request, i)); i++) {
        if ((except && strcmp(key, except) == 0) || strcmp(key, like_key) == 0)
            continue;
        PyObject *object = from_value(plumb_request_get(request, key), key, style);
        PyObject *name = object ? PyUnicode_FromString(key) : NULL;
        fine = name && PyDict_SetItem(dict, name, object) == 0;
        Py_XDECREF(name);
        Py_XDECREF(object);
    }
    return fine;
}
