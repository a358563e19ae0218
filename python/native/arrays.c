/* Arrays as tensors, dictionaries as sets of them, and lists of those as data; and back. */
#include "native.h"

PyObject *text_to_object(const char *text)
{
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape")
                : Py_NewRef(Py_None);
}

PyObject *text_take(char *text)
{
    PyObject *object = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    plumb_text_free(text);
    return object;
}

bool list_add(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
    return *list;
}

PyObject *names_to_list(plumb_names names)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < names.count; i++)
        list_add(&list, text_to_object(names.items[i]));
    return list;
}

size_t bytes_for(plumb_dtype dtype, size_t count)
{
    /* A type's name has its width in it, but for bool's. */
    const char *digits = strpbrk(plumb_dtype_name(dtype), "123456789");
    return ((digits ? strtoul(digits, NULL, 10) : 8) * count + 7) / 8;
}

PyObject *tensor_elements(const plumb_tensor *tensor)
{
    size_t count = plumb_tensor_count(tensor);
    const void *data;
    if (!check(plumb_tensor_data(tensor, &data), true))
        return NULL;
    if (plumb_tensor_dtype(tensor) != PLUMB_STRING)
        return PyByteArray_FromStringAndSize(
            data, (Py_ssize_t)bytes_for(plumb_tensor_dtype(tensor), count));
    PyObject *list = PyList_New(0);
    for (const plumb_string *text = data; list && count--; text++)
        list_add(&list, PyBytes_FromStringAndSize(text->data, (Py_ssize_t)text->size));
    return list;
}

PyObject *tensor_to_array(const plumb_tensor *tensor)
{
    PyObject *object = tensor_object_new(tensor);
    PyObject *elements = object ? tensor_elements(tensor) : NULL;
    PyObject *array =
        elements ? PyObject_CallFunctionObjArgs(hooks.make_array, object, elements, NULL) : NULL;
    Py_XDECREF(elements);
    Py_XDECREF(object);
    return array;
}

PyObject *tensors_to_dict(const plumb_tensors *tensors)
{
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < plumb_tensors_count(tensors); i++) {
        PyObject *name = text_to_object(plumb_tensors_name(tensors, i));
        PyObject *array = name ? tensor_to_array(plumb_tensors_at(tensors, i)) : NULL;
        if (!array || PyDict_SetItem(dict, name, array) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(array);
        Py_XDECREF(name);
    }
    return dict;
}

PyObject *data_to_list(const plumb_data *data)
{
    PyObject *list = PyList_New(0);
    for (size_t s = 0; list && s < plumb_data_series_count(data); s++) {
        PyObject *iterations = PyList_New(0);
        for (size_t i = 0; iterations && i < plumb_data_iteration_count(data, s); i++)
            list_add(&iterations, tensors_to_dict(plumb_data_iteration(data, s, i)));
        const char *name = plumb_data_series_name(data, s);
        list_add(&list, iterations ? Py_BuildValue("NN", text_to_object(name), iterations) : NULL);
    }
    return list;
}

static void release_view(void *view)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(view);
    PyMem_Free(view);
    PyGILState_Release(state);
}

static Py_buffer *view_of(PyObject *object, int flags)
{
    Py_buffer *view = PyMem_Malloc(sizeof *view);
    if (view && PyObject_GetBuffer(object, view, flags) == 0)
        return view;
    PyMem_Free(view);
    return view ? NULL : (Py_buffer *)PyErr_NoMemory();
}

static bool is_plain_ndarray(PyObject *object)
{
    static PyObject *ndarray;
    if (!ndarray) {
        PyObject *numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
        ndarray = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
        PyErr_Clear();
    }
    return (PyObject *)Py_TYPE(object) == ndarray;
}

bool share_ndarray(PyObject *object, plumb_tensor **out)
{
    static const char codes[] = "fBbHhil ?edIL"; /* From PLUMB_FLOAT32 on. */
    int64_t dims[PLUMB_MAX_RANK];
    _Static_assert(sizeof(long) == 8, "the codes l and L are for 64 bits");
    Py_buffer *view =
        is_plain_ndarray(object) ? view_of(object, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) : NULL;
    if (!view) {
        PyErr_Clear();
        return true;
    }
    const char *code = strlen(view->format) == 1 ? strchr(codes, *view->format) : NULL;
    if (!code || view->ndim > PLUMB_MAX_RANK) {
        release_view(view);
        return true;
    }
    for (int axis = 0; axis < view->ndim; axis++)
        dims[axis] = view->shape[axis];
    return check(plumb_tensor_wrap((plumb_dtype)(PLUMB_FLOAT32 + (code - codes)), view->ndim, dims,
                                   view->buf, release_view, view, out),
                 true);
}

typedef struct {
    plumb_dtype dtype;
    int rank;
    const int64_t *dims;
    PyObject *elements; /* A buffer, or for strings a tuple of bytes. */
} described_array;

static bool read_object(call *c, PyObject *value, const field *f, void *base)
{
    (void)c;
    *(PyObject **)field_in(f, base) = value;
    return true;
}

#define T described_array
static const form described_form =
    PLAIN_FORM(DTYPE(dtype), DIMS(dims, rank), CUSTOM(elements, read_object));
#undef T

static bool from_strings(call *c, const described_array *array, plumb_tensor **out)
{
    Py_ssize_t count = PyTuple_Size(array->elements), size = 0;
    plumb_string *strings = count < 0 ? NULL : call_alloc(c, (size_t)count, sizeof *strings);
    bool fine = strings;
    for (Py_ssize_t i = 0; fine && i < count; strings[i++].size = (size_t)size)
        fine = PyBytes_AsStringAndSize(PyTuple_GetItem(array->elements, i),
                                       (char **)&strings[i].data, &size) == 0;
    return fine &&
           check(plumb_tensor_new(PLUMB_STRING, array->rank, array->dims, strings, out), true);
}

static bool from_description(PyObject *dict, plumb_tensor **out)
{
    described_array array;
    call *c = call_new();
    bool fine = c && call_read(c, dict, &described_form, &array);
    if (fine && array.dtype == PLUMB_STRING) {
        fine = from_strings(c, &array, out);
    } else if (fine) {
        Py_buffer *view = view_of(array.elements, PyBUF_SIMPLE);
        fine = view && check(plumb_tensor_wrap(array.dtype, array.rank, array.dims, view->buf,
                                               release_view, view, out),
                             true);
    }
    call_end(c, NULL);
    return fine;
}

static bool share_array(PyObject *name, PyObject *object, plumb_tensor **out)
{
    *out = Py_TYPE(object) == tensor_type ? plumb_tensor_retain(tensor_of(object)) : NULL;
    bool fine = *out || share_ndarray(object, out);
    /* What DLPack gives may prove to be strided, and is then asked for again without it. */
    for (int dlpack = 1; fine && !*out; dlpack = 0) {
        PyObject *parts = PyObject_CallFunction(hooks.portable, "OOi", name, object, dlpack);
        fine = parts && (PyDict_Check(parts) ? from_description : tensor_from_capsule)(parts, out);
        Py_XDECREF(parts);
    }
    return fine;
}

plumb_error *tensor_copy(const plumb_tensor *tensor, plumb_tensor **out)
{
    const void *data;
    PLUMB_TRY(plumb_tensor_data(tensor, &data));
    return plumb_tensor_new(plumb_tensor_dtype(tensor), plumb_tensor_rank(tensor),
                            plumb_tensor_dims(tensor), data, out);
}

static plumb_error *set_copy(plumb_tensors *tensors, const char *name, const plumb_tensor *tensor)
{
    plumb_tensor *copy;
    PLUMB_TRY(tensor_copy(tensor, &copy));
    plumb_error *err = plumb_tensors_set(tensors, name, copy);
    plumb_tensor_free(copy);
    return err;
}

bool tensors_fill(plumb_tensors *tensors, PyObject *dict, bool copy)
{
    if (!PyDict_Check(dict))
        return wrong_type("named arrays", "a dict", dict);
    PyObject *key, *array;
    call *c = call_new();
    bool fine = c;
    for (Py_ssize_t at = 0; fine && PyDict_Next(dict, &at, &key, &array);) {
        plumb_tensor *tensor = NULL;
        const char *name;
        /* Converting an array runs Python code, and meanwhile the dictionary may change. */
        fine = call_keep(c, Py_NewRef(key)) && call_keep(c, Py_NewRef(array)) &&
               call_text(c, key, "an array's name", &name) && share_array(key, array, &tensor) &&
               check((copy ? set_copy : plumb_tensors_set)(tensors, name, tensor), true);
        plumb_tensor_free(tensor);
    }
    call_end(c, NULL);
    return fine;
}

static bool add_iterations(plumb_data *data, PyObject *iterations, bool copy)
{
    PyObject *iterator = PyObject_GetIter(iterations), *dict;
    bool fine = iterator;
    while (fine && (dict = PyIter_Next(iterator))) {
        plumb_tensors *tensors = NULL;
        fine = PyErr_CheckSignals() == 0 && check(plumb_tensors_new(&tensors), true) &&
               tensors_fill(tensors, dict, copy) &&
               check(plumb_data_add_iteration(data, tensors), true);
        plumb_tensors_free(tensors);
        Py_DECREF(dict);
    }
    Py_XDECREF(iterator);
    return !PyErr_Occurred();
}

static bool add_loaded(call *c, plumb_data *data, const char *name, PyObject *handle)
{
    const plumb_data *loaded;
    if (!call_use(c, handle, &data_kind, (void *)&loaded))
        return false;
    size_t count = plumb_data_series_count(loaded);
    plumb_error *err = count ? NULL : plumb_error_new(PLUMB_INVALID, "%s holds no results", name);
    for (size_t s = 0; !err && s < count; s++) {
        err = plumb_data_add_series(data, count > 1 ? plumb_data_series_name(loaded, s) : name);
        for (size_t i = 0; !err && i < plumb_data_iteration_count(loaded, s); i++)
            err = plumb_data_add_iteration(data, plumb_data_iteration(loaded, s, i));
    }
    return check(err, true);
}

static bool add_series(call *c, plumb_data *data, PyObject *pair)
{
    PyObject *label, *iterations;
    const char *name;
    if (!PyArg_Parse(pair, "(OO)", &label, &iterations) ||
        !call_text(c, label, "a runner's name", &name))
        return false;
    if (handle_kind_of(iterations))
        return add_loaded(c, data, name, iterations);
    /* A generator may fill one array again and again. */
    return check(plumb_data_add_series(data, name), true) &&
           add_iterations(data, iterations, !PyList_Check(iterations));
}

bool call_data(call *c, PyObject *object, plumb_data_kind kind, const plumb_data **out)
{
    plumb_data *data;
    if (handle_kind_of(object))
        return call_use(c, object, &data_kind, (void *)out);
    if (!check(plumb_data_new(kind, &data), true) || !call_own(c, data_kind.release, data))
        return false;
    *out = data;
    if (kind != PLUMB_DATA_RESULTS)
        return add_iterations(data, object, true);
    PyObject *series = call_items(c, object, "results");
    bool fine = series;
    for (Py_ssize_t i = 0; fine && i < PyTuple_Size(series); i++)
        fine = add_series(c, data, PyTuple_GetItem(series, i));
    return fine;
}
