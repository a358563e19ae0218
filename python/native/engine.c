/* Loading, saving and running engines. rewrite.c builds them. */
#include "rewrite.h"

HANDLE_KIND(engine_kind, "engine", plumb_engine_free, false);
HANDLE_KIND(execution_kind, "execution", plumb_execution_free, true);

#define T plumb_profile
static const form profile_form =
    PLAIN_FORM({"min", offsetof(T, min.items), read_array, &shape_form, offsetof(T, min.count)},
               {"opt", offsetof(T, opt.items), read_array, &shape_form, offsetof(T, opt.count)},
               {"max", offsetof(T, max.items), read_array, &shape_form, offsetof(T, max.count)});
#undef T

#define T plumb_engine_options
const form engine_form =
    FORM(TEXT(device), OPTIONS(device_options, device_option_count), INT(threads),
         ARRAY(profiles, profile_count, profile_form), PATH(load_tactics), PATH(load_timing_cache),
         PATH(save_timing_cache), BOOL(must_be_cached), BOOL(verify_tactics), OBSERVER(observer),
         STOP(stop));
#undef T

PyObject *engine_load(PyObject *module, PyObject *args)
{
    PyObject *given, *dict;
    plumb_engine_options options;
    plumb_engine *out = NULL;
    const char *path;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &given, &dict) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "path", &path) &&
                call_read(c, dict, &engine_form, &options) &&
                CALL(c, plumb_engine_load(path, &options, &out));
    return call_end(c, handle_new(fine, &engine_kind, out, c));
}

PyObject *engine_save(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    const plumb_engine *engine;
    const char *path;
    int tactics;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOp", &handle, &given, &tactics) ? call_new() : NULL;
    bool fine = c && call_use(c, handle, &engine_kind, (void *)&engine) &&
                call_path(c, given, "path", &path) &&
                CALL(c, (tactics ? plumb_engine_save_tactics : plumb_engine_save)(engine, path));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

/* [its model, what verify_tactics dropped]. The model is a copy, which outlives the engine. */
PyObject *engine_parts(PyObject *module, PyObject *handle)
{
    const plumb_engine *engine = NULL;
    plumb_model *model = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &engine_kind, (void *)&engine) &&
                check(plumb_model_copy(plumb_engine_model(engine), &model), true);
    PyObject *copy = handle_new(fine, &model_kind, model, NULL);
    return call_end(
        c,
        copy ? Py_BuildValue("NN", copy, names_to_list(plumb_engine_wrong_tactics(engine))) : NULL);
}

PyObject *execution_new(PyObject *module, PyObject *handle)
{
    plumb_engine *engine;
    plumb_execution *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &engine_kind, (void *)&engine) &&
                CALL(c, plumb_execution_new(engine, &out));
    if (fine)
        plumb_execution_set_stop(out, &c->stop);
    return call_end(c, handle_new(fine, &execution_kind, out, c));
}

static plumb_error *run_fitted(const plumb_engine *engine, plumb_execution *execution,
                               const plumb_data *given, const plumb_observer *observer,
                               plumb_tensors **out)
{
    plumb_data *fitted;
    if (!plumb_data_iteration_count(given, 0))
        return plumb_error_new(PLUMB_INVALID, "there are no inputs");
    PLUMB_TRY(plumb_inputs_fit(plumb_engine_model(engine), given, observer, &fitted));
    plumb_error *err = plumb_execution_run(execution, plumb_data_iteration(fitted, 0, 0), out);
    plumb_data_free(fitted);
    return err;
}

PyObject *execution_run(PyObject *module, PyObject *args)
{
    PyObject *handle, *own, *iterations;
    const plumb_engine *engine;
    plumb_execution *execution;
    const plumb_data *given;
    plumb_tensors *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOO", &handle, &own, &iterations) ? call_new() : NULL;
    bool fine = c && call_data(c, iterations, PLUMB_DATA_INPUTS, &given) &&
                call_use(c, handle, &engine_kind, (void *)&engine) &&
                call_use(c, own, &execution_kind, (void *)&execution);
    if (fine)
        call_inherit_stop(c, own);
    fine = fine && CALL(c, run_fitted(engine, execution, given, &c->observer, &out));
    PyObject *dict = fine ? tensors_to_dict(out) : NULL;
    plumb_tensors_free(out);
    return call_end(c, dict);
}
