/* Making one model from another, and checking a model. */
#include "rewrite.h"

/* The sizes of a shape that are text are its symbols. */
static bool read_spec_shape(call *c, PyObject *value, const field *f, void *base)
{
    plumb_tensor_spec *spec = base;
    field dims = *f;
    dims.count_offset = offsetof(plumb_tensor_spec, rank);
    PyObject *sizes = call_items(c, value, "a shape");
    bool fine = sizes && read_dims(c, sizes, &dims, base);
    const char **symbols =
        fine ? (const char **)call_alloc(c, (size_t)spec->rank + 1, sizeof *symbols) : NULL;
    fine = symbols;
    for (int axis = 0; fine && axis < spec->rank; axis++)
        fine = !PyUnicode_Check(PyTuple_GetItem(sizes, axis)) ||
               call_text(c, PyTuple_GetItem(sizes, axis), "a size's name", &symbols[axis]);
    spec->has_shape = true;
    spec->symbols = symbols;
    return fine;
}

#define T plumb_tensor_spec
static const form spec_form = PLAIN_FORM(TEXT(name), DTYPE(dtype), CUSTOM(dims, read_spec_shape));
#undef T

#define T plumb_size_bound
static const form bound_form = PLAIN_FORM(TEXT(name), INT64(most));
#undef T

#define T plumb_sanitize_options
static const form sanitize_form =
    FORM(ARRAY(inputs, input_count, spec_form), NESTED(marks, marks_form),
         ARRAY(bounds, bound_count, bound_form), BOOL(cleanup), BOOL(fold_constants),
         BOOL(keep_shape_nodes), SIZE(fold_max_bytes), BOOL(skip_inference), OBSERVER(observer),
         STOP(stop));
#undef T

#define T plumb_extract_options
static const form extract_form = FORM(ARRAY(inputs, input_count, spec_form),
                                      ARRAY(outputs, output_count, spec_form), OBSERVER(observer));
#undef T

#define T plumb_insert_options
static const form insert_form =
    FORM(TEXT(op), TEXT(domain), TEXT(name), NAMES(inputs), NAMES(outputs), NAMES(attributes));
#undef T

#define T plumb_weight_options
static const form weight_form = FORM(NAMES(exclude), OBSERVER(observer), STOP(stop));
#undef T

#define T plumb_precision_options
static const form precision_form =
    FORM(DTYPE(dtype), NAMES(keep_nodes), NAMES(keep_ops),
         CHOICE(calibration, "max", "percentile", "entropy"), DOUBLE(quantile),
         PATH(calibration_cache), OBSERVER(observer));
#undef T

#define T plumb_convert_options
static const form convert_form =
    FORM(NESTED(marks, marks_form), NESTED(precision, precision_form), NAMES(layer_precisions),
         SIZE(only_profile), PATH(save_tactics));
#undef T

#define T plumb_verify_options
static const form verify_form =
    FORM(TEXT(runner), NESTED(runner_options, runner_form), DATA(inputs),
         NESTED(input_options, input_form), NESTED(judge_options, judge_form), OBSERVER(observer));
#undef T

#define T plumb_checking
static const form checking_form = FORM(NESTED(verify_options, verify_form), BOOL(skip_verify),
                                       BOOL(runs_for_shapes), PATHS(load_inputs));
#undef T

#define T plumb_check_options
static const form check_form =
    FORM(NESTED(model_options, model_form), TEXT(runner), NESTED(runner_options, runner_form),
         DATA(inputs), PATHS(load_inputs), NESTED(input_options, input_form), CRITERIA(criteria),
         OBSERVER(observer), BOOL(strict));
#undef T

#define T plumb_plugin_options
static const form plugin_form = FORM(PATH(folder), NAMES(include), NAMES(exclude));
#undef T

/* The third argument. */
static bool read_checking(call *c, PyObject *args, plumb_checking *out)
{
    PyObject *dict = c ? PyTuple_GetItem(args, 2) : NULL;
    return dict && call_read(c, dict, &checking_form, out);
}

/* Adds a handle of what *owned points to, which it takes, or None. */
static bool add_taken(PyObject **list, const handle_kind *kind, void *owned, call *keeper)
{
    void *pointer = *(void **)owned;
    *(void **)owned = NULL;
    return list_add(list, pointer ? handle_new(true, kind, pointer, keeper) : Py_NewRef(Py_None));
}

/* [outcome, verdict, lowered, model, engine, result]. Takes `made`. */
static PyObject *rewritten_to_list(bool fine, plumb_rewritten *made, call *keeper)
{
    PyObject *list = fine
                         ? Py_BuildValue("[iNN]", (int)made->outcome, text_to_object(made->verdict),
                                         PyBool_FromLong(made->lowered_to))
                         : NULL;
    if (list && add_taken(&list, &model_kind, (void *)&made->model, NULL) &&
        add_taken(&list, &engine_kind, (void *)&made->engine, keeper))
        add_taken(&list, &result_kind, (void *)&made->result, NULL);
    plumb_rewritten_free(made);
    return list;
}

static PyObject *sanitize(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_sanitize_options options;
    plumb_checking checking;
    plumb_rewritten *out = NULL;
    (void)module;
    call *c = call_on_model(args, &sanitize_form, &model, &options);
    bool fine = read_checking(c, args, &checking) &&
                CALL(c, plumb_sanitize(model, &options, &checking, &out));
    return call_end(c, rewritten_to_list(fine, out, NULL));
}

static PyObject *extract(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_extract_options options;
    plumb_checking checking;
    plumb_rewritten *out = NULL;
    (void)module;
    call *c = call_on_model(args, &extract_form, &model, &options);
    bool fine = read_checking(c, args, &checking) &&
                CALL(c, plumb_extract(model, &options, &checking, &out));
    return call_end(c, rewritten_to_list(fine, out, NULL));
}

/* An engine keeps its observer and its flag. They are those of a second call, so that it need not
 * also keep the inputs. */
static PyObject *convert(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_convert_options options;
    plumb_engine_options building;
    plumb_checking checking;
    plumb_rewritten *out = NULL;
    (void)module;
    call *c = call_on_model(args, &convert_form, &model, &options);
    PyObject *dict = read_checking(c, args, &checking) ? PyTuple_GetItem(args, 3) : NULL;
    call *keeper = dict ? call_new() : NULL;
    bool fine = keeper && call_read(keeper, dict, &engine_form, &building);
    if (fine) {
        options.engine = dict == Py_None ? NULL : &building;
        c->inherited = keeper;
        fine = CALL(c, plumb_convert(model, &options, &checking, &out));
    }
    return call_end(keeper, call_end(c, rewritten_to_list(fine, out, keeper)));
}

static PyObject *insert(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_insert_options options;
    plumb_model *out = NULL;
    (void)module;
    call *c = call_on_model(args, &insert_form, &model, &options);
    bool fine = c && CALL(c, plumb_model_insert(model, &options, &out));
    return call_end(c, handle_new(fine, &model_kind, out, NULL));
}

typedef plumb_error *weight_pass(const plumb_model *, const plumb_weight_options *, plumb_model **);

static PyObject *change_weights(PyObject *args, weight_pass *pass)
{
    const plumb_model *model;
    plumb_weight_options options;
    plumb_model *out = NULL;
    call *c = call_on_model(args, &weight_form, &model, &options);
    bool fine = c && CALL(c, pass(model, &options, &out));
    return call_end(c, handle_new(fine, &model_kind, out, NULL));
}

static PyObject *prune(PyObject *module, PyObject *args)
{
    (void)module;
    return change_weights(args, plumb_model_prune);
}

static PyObject *strip_weights(PyObject *module, PyObject *args)
{
    (void)module;
    return change_weights(args, plumb_model_strip);
}

static PyObject *reconstruct_weights(PyObject *module, PyObject *args)
{
    (void)module;
    return change_weights(args, plumb_model_reconstruct);
}

/* Plug-ins travel as their JSON. Takes them. */
static PyObject *plugins_to_text(bool fine, plumb_plugins *plugins)
{
    char *text = NULL;
    fine = fine && check(plumb_plugins_to_json(plugins, &text), true);
    plumb_plugins_free(plugins);
    return fine ? text_take(text) : NULL;
}

static void release_plugins(void *plugins)
{
    plumb_plugins_free(plugins);
}

static bool call_plugins(call *c, PyObject *given, plumb_plugins **out)
{
    const char *text;
    return call_text(c, given, "the matches", &text) &&
           check(plumb_plugins_from_json(text, out), true) && call_own(c, release_plugins, *out);
}

static PyObject *plugins_match(PyObject *module, PyObject *args)
{
    const plumb_model *model;
    plumb_plugin_options options;
    plumb_plugins *out = NULL;
    (void)module;
    call *c = call_on_model(args, &plugin_form, &model, &options);
    bool fine = c && CALL(c, plumb_plugins_match(model, &options, &out));
    return call_end(c, plugins_to_text(fine, out));
}

static PyObject *plugins_load(PyObject *module, PyObject *given)
{
    const char *path;
    plumb_plugins *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_path(c, given, "path", &path) && CALL(c, plumb_plugins_load(path, &out));
    return call_end(c, plugins_to_text(fine, out));
}

static PyObject *plugins_save(PyObject *module, PyObject *args)
{
    PyObject *text, *given;
    plumb_plugins *plugins;
    const char *path;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &text, &given) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "path", &path) && call_plugins(c, text, &plugins) &&
                CALL(c, plumb_plugins_save(plugins, path));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *plugins_replace(PyObject *module, PyObject *args)
{
    PyObject *handle, *text;
    const plumb_model *model;
    plumb_plugins *plugins;
    plumb_model *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &text) ? call_new() : NULL;
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                call_plugins(c, text, &plugins) &&
                CALL(c, plumb_plugins_replace(model, plugins, &out));
    return call_end(c, handle_new(fine, &model_kind, out, NULL));
}

static PyObject *lint_file(PyObject *module, PyObject *args)
{
    PyObject *given, *dict;
    plumb_check_options options;
    plumb_findings *out = NULL;
    const char *path;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &given, &dict) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "model", &path) &&
                call_read(c, dict, &check_form, &options) &&
                CALL(c, plumb_check_lint(path, &options, &out));
    return call_end(c, handle_new(fine, &findings_kind, out, NULL));
}

typedef plumb_error *model_check(const plumb_model *, const plumb_check_options *,
                                 plumb_findings **);

static PyObject *check_model(PyObject *args, model_check *judge)
{
    const plumb_model *model;
    plumb_check_options options;
    plumb_findings *out = NULL;
    call *c = call_on_model(args, &check_form, &model, &options);
    bool fine = c && CALL(c, judge(model, &options, &out));
    return call_end(c, handle_new(fine, &findings_kind, out, NULL));
}

static PyObject *lint_model(PyObject *module, PyObject *args)
{
    (void)module;
    return check_model(args, plumb_check_lint_model);
}

static PyObject *check_batch(PyObject *module, PyObject *args)
{
    (void)module;
    return check_model(args, plumb_check_batch);
}

PyMethodDef rewrite_functions[] = {
    {"sanitize", sanitize, METH_VARARGS},
    {"extract", extract, METH_VARARGS},
    {"convert", convert, METH_VARARGS},
    {"insert", insert, METH_VARARGS},
    {"prune", prune, METH_VARARGS},
    {"strip_weights", strip_weights, METH_VARARGS},
    {"reconstruct_weights", reconstruct_weights, METH_VARARGS},
    {"plugins_match", plugins_match, METH_VARARGS},
    {"plugins_load", plugins_load, METH_O},
    {"plugins_save", plugins_save, METH_VARARGS},
    {"plugins_replace", plugins_replace, METH_VARARGS},
    {"lint_file", lint_file, METH_VARARGS},
    {"lint_model", lint_model, METH_VARARGS},
    {"check_batch", check_batch, METH_VARARGS},
    {"engine_load", engine_load, METH_VARARGS},
    {"engine_save", engine_save, METH_VARARGS},
    {"engine_parts", engine_parts, METH_O},
    {"execution_new", execution_new, METH_O},
    {"execution_run", execution_run, METH_VARARGS},
    {"inspect_model", inspect_model, METH_VARARGS},
    {"inspect_data", inspect_data, METH_VARARGS},
    {"inspect_engine", inspect_engine, METH_O},
    {"inspect_tactics", inspect_tactics, METH_O},
    {"inspect_tactic_differences", inspect_tactic_differences, METH_VARARGS},
    {"inspect_sparsity", inspect_sparsity, METH_O},
    {"inspect_capability", inspect_capability, METH_VARARGS},
    {0},
};
