/* The readers of fields.h. */
#include "native.h"

#define MEMBER(type) (*(type *)field_in(f, base))

bool wrong_type(const char *what, const char *wanted, PyObject *value)
{
    PyObject *name = PyType_GetName(Py_TYPE(value));
    if (name)
        PyErr_Format(PyExc_TypeError, "%s must be %s, not %U", what, wanted, name);
    Py_XDECREF(name);
    return false;
}

/* Puts an error that names the argument in the place of Python's. */
static bool reword(const char *what, const char *wanted, PyObject *value)
{
    if (!PyErr_ExceptionMatches(PyExc_TypeError))
        return false;
    PyErr_Clear();
    return wrong_type(what, wanted, value);
}

static bool keep_bytes(call *c, PyObject *bytes, const char *what, const char **out)
{
    if (!call_keep(c, bytes))
        return false;
    *out = PyBytes_AsString(bytes);
    return strlen(*out) == (size_t)PyBytes_Size(bytes) ||
           check(plumb_error_new(PLUMB_INVALID, "%s holds a NUL character; remove it", what), true);
}

bool call_text(call *c, PyObject *value, const char *what, const char **out)
{
    return PyUnicode_Check(value)
               ? keep_bytes(c, PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape"), what,
                            out)
               : wrong_type(what, "text", value);
}

bool call_path(call *c, PyObject *value, const char *what, const char **out)
{
    PyObject *path = PyOS_FSPath(value);
    if (!call_keep(c, path))
        return reword(what, "a path", value);
    return keep_bytes(c, PyBytes_Check(path) ? Py_NewRef(path) : PyUnicode_EncodeFSDefault(path),
                      what, out);
}

static bool is_text(PyObject *value)
{
    return PyUnicode_Check(value) || PyBytes_Check(value);
}

PyObject *call_items(call *c, PyObject *value, const char *what)
{
    PyObject *iterator = is_text(value) ? NULL : PyObject_GetIter(value);
    if (!iterator) {
        (PyErr_Occurred() ? reword : wrong_type)(what, "a list", value);
        return NULL;
    }
    PyObject *tuple = PySequence_Tuple(iterator);
    Py_DECREF(iterator);
    return call_keep(c, tuple) ? tuple : NULL;
}

static bool to_integer(PyObject *value, const char *what, long long lowest, long long highest,
                       long long *out)
{
    int overflows;
    *out = PyLong_AsLongLongAndOverflow(value, &overflows);
    if (*out == -1 && PyErr_Occurred())
        return reword(what, "an integer", value);
    return (!overflows && *out >= lowest && *out <= highest) ||
           check(plumb_error_new(PLUMB_INVALID, "%s must be from %lld to %lld", what, lowest,
                                 highest),
                 true);
}

#define INTEGER_READER(reader, type, lowest, highest) \
    bool reader(call *c, PyObject *value, const field *f, void *base) \
    { \
        long long number; \
        (void)c; \
        bool fine = to_integer(value, f->name, lowest, highest, &number); \
        MEMBER(type) = fine ? (type)number : 0; \
        return fine; \
    }

INTEGER_READER(read_int, int, INT_MIN, INT_MAX)
INTEGER_READER(read_size, size_t, 0, INT64_MAX)
INTEGER_READER(read_uint32, uint32_t, 0, UINT32_MAX)
INTEGER_READER(read_int64, int64_t, INT64_MIN, INT64_MAX)

bool read_bool(call *c, PyObject *value, const field *f, void *base)
{
    (void)c;
    if (!PyNumber_Check(value))
        return wrong_type(f->name, "True or False", value);
    int truth = PyObject_IsTrue(value);
    MEMBER(bool) = truth > 0;
    return truth >= 0;
}

bool read_double(call *c, PyObject *value, const field *f, void *base)
{
    (void)c;
    MEMBER(double) = PyFloat_AsDouble(value);
    return !PyErr_Occurred() || reword(f->name, "a number", value);
}

bool read_text(call *c, PyObject *value, const field *f, void *base)
{
    return call_text(c, value, f->name, field_in(f, base));
}

bool read_path(call *c, PyObject *value, const field *f, void *base)
{
    return call_path(c, value, f->name, field_in(f, base));
}

/* Reads each item of a list with `item`, whose offset is 0. */
static bool read_each(call *c, PyObject *value, const field *item, size_t item_size, void *out,
                      size_t *count)
{
    PyObject *items = call_items(c, value, item->name);
    *count = items ? (size_t)PyTuple_Size(items) : 0;
    char *room = items ? call_alloc(c, *count, item_size) : NULL;
    bool fine = room;
    for (size_t i = 0; fine && i < *count; i++)
        fine = item->read(c, PyTuple_GetItem(items, (Py_ssize_t)i), item, room + i * item_size);
    *(void **)out = room;
    return fine;
}

/* One alone stands for a list of it. */
static bool read_texts(call *c, PyObject *value, const field *item, plumb_names *out)
{
    if (is_text(value) || PyObject_HasAttrString(value, "__fspath__"))
        if (!call_keep(c, value = PyTuple_Pack(1, value)))
            return false;
    return read_each(c, value, item, sizeof(char *), (void *)&out->items, &out->count);
}

bool read_names(call *c, PyObject *value, const field *f, void *base)
{
    return read_texts(c, value, &(field){f->name, 0, read_text}, field_in(f, base));
}

bool read_paths(call *c, PyObject *value, const field *f, void *base)
{
    return read_texts(c, value, &(field){f->name, 0, read_path}, field_in(f, base));
}

static void *count_in(const field *f, void *base)
{
    return (char *)base + f->count_offset;
}

bool read_array(call *c, PyObject *value, const field *f, void *base)
{
    return read_each(c, value, &(field){f->name, 0, read_inline, f->detail},
                     ((const form *)f->detail)->size, field_in(f, base), count_in(f, base));
}

bool read_ints(call *c, PyObject *value, const field *f, void *base)
{
    return read_each(c, value, &(field){f->name, 0, read_int}, sizeof(int), field_in(f, base),
                     count_in(f, base));
}

static bool read_dim(call *c, PyObject *value, const field *f, void *base)
{
    MEMBER(int64_t) = -1;
    return value == Py_None || PyUnicode_Check(value) || read_int64(c, value, f, base);
}

bool read_dims(call *c, PyObject *value, const field *f, void *base)
{
    size_t rank;
    if (!read_each(c, value, &(field){"a shape", 0, read_dim}, sizeof(int64_t), field_in(f, base),
                   &rank))
        return false;
    if (rank > PLUMB_MAX_RANK)
        return check(plumb_error_new(PLUMB_INVALID, "a shape has at most %d axes, not %zu",
                                     PLUMB_MAX_RANK, rank),
                     true);
    *(int *)count_in(f, base) = (int)rank;
    return true;
}

static bool read_option(call *c, PyObject *value, const field *f, void *base)
{
    plumb_option *option = base;
    PyObject *pair = call_items(c, value, f->name);
    if (pair && PyTuple_Size(pair) != 2)
        return wrong_type(f->name, "pairs of a key and a value", value);
    return pair && call_text(c, PyTuple_GetItem(pair, 0), f->name, &option->key) &&
           call_text(c, PyTuple_GetItem(pair, 1), option->key, &option->value);
}

bool read_options(call *c, PyObject *value, const field *f, void *base)
{
    return (!PyDict_Check(value) || call_keep(c, value = PyDict_Items(value))) &&
           read_each(c, value, &(field){f->name, 0, read_option}, sizeof(plumb_option),
                     field_in(f, base), count_in(f, base));
}

bool read_dtype(call *c, PyObject *value, const field *f, void *base)
{
    PyObject *name = PyObject_CallFunctionObjArgs(hooks.dtype_name, value, NULL);
    const char *text;
    return call_keep(c, name) && call_text(c, name, f->name, &text) &&
           check(plumb_error_wrap(plumb_dtype_parse(text, field_in(f, base)), "%s", f->name), true);
}

bool read_choice(call *c, PyObject *value, const field *f, void *base)
{
    const char *const *choices = f->detail, *text;
    char list[256] = "";
    if (!call_text(c, value, f->name, &text))
        return false;
    for (int i = 0; choices[i]; i++) {
        if (PyOS_stricmp(choices[i], text) == 0) {
            MEMBER(int) = i;
            return true;
        }
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", i ? ", " : "", choices[i]);
    }
    return check(plumb_error_new(PLUMB_INVALID, "%s is '%s'; use one of %s", f->name, text, list),
                 true);
}

static const field *field_named(const form *f, PyObject *key)
{
    for (const field *it = f->fields; PyUnicode_Check(key) && it->name; it++)
        if (!it->always && PyUnicode_CompareWithASCIIString(key, it->name) == 0)
            return it;
    PyErr_Format(PyExc_TypeError, "there is no option %R", key);
    return NULL;
}

bool call_read(call *c, PyObject *dict, const form *f, void *out)
{
    PyObject *key, *value;
    bool fine = true;
    memset(out, 0, f->size);
    if (f->sized)
        *(size_t *)out = f->size;
    for (const field *it = f->fields; fine && it->name; it++)
        fine = !it->always || it->read(c, NULL, it, out);
    if (!fine || dict == Py_None)
        return fine;
    if (!PyDict_Check(dict))
        return wrong_type("options", "a dict", dict);
    for (Py_ssize_t at = 0; fine && PyDict_Next(dict, &at, &key, &value);) {
        const field *it = field_named(f, key);
        fine = it && (value == Py_None ||
                      (call_keep(c, Py_NewRef(value)) && it->read(c, value, it, out)));
    }
    return fine;
}

bool read_inline(call *c, PyObject *value, const field *f, void *base)
{
    return call_read(c, value, f->detail, field_in(f, base));
}

bool read_nested(call *c, PyObject *value, const field *f, void *base)
{
    return (MEMBER(void *) = call_alloc(c, 1, ((const form *)f->detail)->size)) &&
           call_read(c, value, f->detail, MEMBER(void *));
}

bool read_handle(call *c, PyObject *value, const field *f, void *base)
{
    return call_use(c, value, f->detail, field_in(f, base));
}

bool read_data(call *c, PyObject *value, const field *f, void *base)
{
    return call_data(c, value, PLUMB_DATA_INPUTS, field_in(f, base));
}

bool read_callback(call *c, PyObject *value, const field *f, void *base)
{
    if (!PyCallable_Check(value))
        return wrong_type(f->name, "a function", value);
    callback *context = MEMBER(void *) = call_alloc(c, 1, sizeof *context);
    if (context)
        *context = (callback){c, value};
    return context;
}

bool read_stop(call *c, PyObject *value, const field *f, void *base)
{
    (void)value;
    MEMBER(const volatile int *) = &c->stop;
    return true;
}

bool read_observer(call *c, PyObject *value, const field *f, void *base)
{
    (void)value;
    MEMBER(const plumb_observer *) = &c->observer;
    return true;
}
