/* Models. */
#include "native.h"

call *call_on_model(PyObject *args, const form *f, const plumb_model **model, void *options)
{
    PyObject *handle, *dict, *later[2];
    call *c = PyArg_UnpackTuple(args, "call", 2, 4, &handle, &dict, &later[0], &later[1])
                  ? call_new()
                  : NULL;
    if (c && call_use(c, handle, &model_kind, (void *)model) && call_read(c, dict, f, options))
        return c;
    call_end(c, NULL);
    return NULL;
}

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

static PyObject *model_from_bytes(PyObject *module, PyObject *args)
{
    PyObject *dict;
    Py_buffer data;
    plumb_model_options options;
    plumb_model *out = NULL;
    (void)module;
    if (!PyArg_ParseTuple(args, "y*O", &data, &dict))
        return NULL;
    call *c = call_new();
    bool fine = c && call_read(c, dict, &model_form, &options) &&
                CALL(c, plumb_model_load_bytes(data.buf, (size_t)data.len, &options, &out));
    PyBuffer_Release(&data);
    return call_end(c, handle_new(fine, &model_kind, out, NULL));
}

static PyObject *model_to_bytes(PyObject *module, PyObject *handle)
{
    const plumb_model *model;
    size_t size;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                CALL(c, plumb_model_save_bytes(model, NULL, 0, &size));
    PyObject *bytes = fine ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size) : NULL;
    char *room = bytes ? PyBytes_AsString(bytes) : NULL;
    if (room && !CALL(c, plumb_model_save_bytes(model, room, size, &size)))
        Py_CLEAR(bytes);
    return call_end(c, bytes);
}

static PyObject *model_name(PyObject *module, PyObject *handle)
{
    const plumb_model *model;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model);
    return call_end(c, fine ? text_to_object(plumb_model_name(model)) : NULL);
}

static PyObject *model_weight(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    const plumb_model *model;
    plumb_tensor *weight = NULL;
    const char *name;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &given) ? call_new() : NULL;
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                call_text(c, given, "name", &name) &&
                CALL(c, plumb_model_weight(model, name, &weight));
    PyObject *object = fine ? tensor_object_new(weight) : NULL;
    plumb_tensor_free(weight);
    return call_end(c, object);
}

/* Takes the list, which may be NULL. */
static PyObject *as_tuple(PyObject *list)
{
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

/* Takes a list of pairs, which may be NULL. */
static PyObject *as_dict(PyObject *pairs)
{
    PyObject *dict = pairs ? PyDict_New() : NULL;
    if (dict && PyDict_MergeFromSeq2(dict, pairs, 1) < 0)
        Py_CLEAR(dict);
    Py_XDECREF(pairs);
    return dict;
}

static PyObject *metadata_to_dict(plumb_metadata metadata)
{
    PyObject *pairs = PyList_New(0);
    for (size_t i = 0; pairs && i < metadata.keys.count; i++)
        list_add(&pairs, Py_BuildValue("NN", text_to_object(metadata.keys.items[i]),
                                       text_to_object(metadata.values.items[i])));
    return as_dict(pairs);
}

static PyObject *shape_of(const plumb_declaration *value)
{
    if (!value->has_shape)
        return Py_NewRef(Py_None);
    PyObject *dims = PyList_New(0);
    for (size_t axis = 0; dims && axis < value->rank; axis++)
        list_add(&dims, value->dims[axis] < 0 ? text_to_object(value->symbols[axis])
                                              : PyLong_FromLongLong(value->dims[axis]));
    return as_tuple(dims);
}

static PyObject *declarations_to_list(const plumb_declaration *values, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        const plumb_declaration *value = &values[i];
        list_add(&list, Py_BuildValue("NzNN", text_to_object(value->name),
                                      value->dtype ? plumb_dtype_name(value->dtype) : NULL,
                                      shape_of(value), PyBool_FromLong(value->is_sequence)));
    }
    return list;
}

static PyObject *nodes_to_list(const plumb_outline *outline)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < outline->node_count; i++) {
        const plumb_node *node = &outline->nodes[i];
        list_add(&list,
                 Py_BuildValue("NNNNNN", text_to_object(node->name), text_to_object(node->op),
                               text_to_object(node->domain), as_tuple(names_to_list(node->inputs)),
                               as_tuple(names_to_list(node->outputs)),
                               metadata_to_dict(node->metadata)));
    }
    return list;
}

static PyObject *opsets_to_dict(const plumb_outline *outline)
{
    PyObject *pairs = PyList_New(0);
    for (size_t i = 0; pairs && i < outline->opset_count; i++)
        list_add(&pairs, Py_BuildValue("NL", text_to_object(outline->opsets[i].domain),
                                       (long long)outline->opsets[i].version));
    return as_dict(pairs);
}

static PyObject *outline_to_tuple(const plumb_outline *outline)
{
    return Py_BuildValue("NNNNNN", declarations_to_list(outline->inputs, outline->input_count),
                         declarations_to_list(outline->outputs, outline->output_count),
                         nodes_to_list(outline), names_to_list(outline->weights),
                         opsets_to_dict(outline), metadata_to_dict(outline->metadata));
}

static PyObject *model_outline(PyObject *module, PyObject *handle)
{
    const plumb_model *model;
    plumb_outline *outline = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                CALL(c, plumb_model_outline(model, &outline));
    PyObject *tuple = fine ? outline_to_tuple(outline) : NULL;
    plumb_outline_free(outline);
    return call_end(c, tuple);
}

PyMethodDef model_functions[] = {
    {"model_load", model_load, METH_VARARGS},
    {"model_save", model_save, METH_VARARGS},
    {"model_from_bytes", model_from_bytes, METH_VARARGS},
    {"model_to_bytes", model_to_bytes, METH_O},
    {"model_name", model_name, METH_O},
    {"model_weight", model_weight, METH_VARARGS},
    {"model_outline", model_outline, METH_O},
    {0},
};
