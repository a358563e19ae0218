/* What `plumb inspect` shows. */
#include "rewrite.h"

#define T plumb_model_view
static const form model_view_form =
    FORM(BOOL(layers), BOOL(attributes), BOOL(weights), BOOL(unbounded_sizes));
#undef T

#define T plumb_data_view
static const form data_view_form =
    FORM(BOOL(all_iterations), BOOL(values), BOOL(histogram), SIZE(edge_items), SIZE(line_width));
#undef T

#define T plumb_capability_options
static const form capability_form =
    FORM(TEXT(runner), NESTED(runner_options, runner_form), PATH(folder), BOOL(partitioning));
#undef T

/* Ends the call, and takes the inspection. */
static PyObject *inspected(call *c, bool fine, plumb_inspection *found)
{
    PyObject *text = fine ? text_to_object(found->text) : NULL;
    PyObject *pair = text ? Py_BuildValue("NN", text, text_to_object(found->json)) : NULL;
    plumb_inspection_free(found);
    return call_end(c, pair);
}

PyObject *inspect_model(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_model_view view;
    plumb_inspection *out = NULL;
    (void)module;
    call *c = call_on_model(args, &model_view_form, &model, &view);
    bool fine = c && CALL(c, plumb_inspect_model(model, &view, &out));
    return inspected(c, fine, out);
}

PyObject *inspect_data(PyObject *module, PyObject *args)
{
    PyObject *object, *dict;
    const plumb_data *data;
    plumb_data_view view;
    plumb_inspection *out = NULL;
    int results;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OpO", &object, &results, &dict) ? call_new() : NULL;
    bool fine = c && call_read(c, dict, &data_view_form, &view) &&
                call_data(c, object, results ? PLUMB_DATA_RESULTS : PLUMB_DATA_INPUTS, &data) &&
                CALL(c, plumb_inspect_data(data, &view, &out));
    return inspected(c, fine, out);
}

/* Of a handle or of a file. */
PyObject *inspect_engine(PyObject *module, PyObject *source)
{
    const plumb_engine *engine;
    const char *path;
    plumb_inspection *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && (handle_kind_of(source) ? call_use(c, source, &engine_kind, (void *)&engine) &&
                                                   CALL(c, plumb_inspect_engine(engine, &out))
                                             : call_path(c, source, "engine", &path) &&
                                                   CALL(c, plumb_inspect_engine_file(path, &out)));
    return inspected(c, fine, out);
}

PyObject *inspect_tactics(PyObject *module, PyObject *given)
{
    const char *path;
    plumb_inspection *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine =
        c && call_path(c, given, "replay", &path) && CALL(c, plumb_inspect_tactics(path, &out));
    return inspected(c, fine, out);
}

PyObject *inspect_tactic_differences(PyObject *module, PyObject *args)
{
    PyObject *first, *second;
    const char *good, *bad;
    plumb_inspection *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &first, &second) ? call_new() : NULL;
    bool fine = c && call_path(c, first, "good", &good) && call_path(c, second, "bad", &bad) &&
                CALL(c, plumb_inspect_tactic_differences(good, bad, &c->observer, &out));
    return inspected(c, fine, out);
}

PyObject *inspect_sparsity(PyObject *module, PyObject *handle)
{
    const plumb_model *model;
    plumb_inspection *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                CALL(c, plumb_inspect_sparsity(model, &out));
    return inspected(c, fine, out);
}

PyObject *inspect_capability(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_capability_options options;
    plumb_inspection *out = NULL;
    (void)module;
    call *c = call_on_model(args, &capability_form, &model, &options);
    bool fine = c && CALL(c, plumb_inspect_capability(model, &options, &out));
    return inspected(c, fine, out);
}
