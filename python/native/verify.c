/* Running, judging, and the data that goes in and comes out. */
#include "native.h"

static bool read_results(call *c, PyObject *value, const field *f, void *base)
{
    return call_data(c, value, PLUMB_DATA_RESULTS, field_in(f, base));
}

#define T plumb_run_options
static const form run_form =
    FORM(HANDLE(loaded_model, model_kind), NESTED(marks, marks_form), NAMES(runners),
         NESTED(runner_options, runner_form), SIZE(warm_up), DATA(inputs), PATHS(load_inputs),
         NESTED(input_options, input_form), PATHS(load_outputs), CUSTOM(outputs, read_results),
         PATH(save_inputs), PATH(save_outputs), PATH(save_model), NESTED(save_options, save_form),
         NESTED(judge_options, judge_form), OBSERVER(observer), DTYPE(precision),
         BOOL(infer_shapes), BOOL(keep_data));
#undef T

static bool use_any_model(call *c, PyObject *handle, const plumb_model **out)
{
    *out = NULL;
    return handle == Py_None || call_use(c, handle, &model_kind, (void *)out);
}

static PyObject *run(PyObject *module, PyObject *dict)
{
    plumb_run_options options;
    plumb_result *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_read(c, dict, &run_form, &options) && CALL(c, plumb_run(&options, &out));
    return call_end(c, handle_new(fine, &result_kind, out, NULL));
}

static PyObject *judge(PyObject *module, PyObject *args)
{
    PyObject *series, *handle, *dict;
    const plumb_data *results;
    const plumb_model *model;
    plumb_judge_options options;
    plumb_result *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOO", &series, &handle, &dict) ? call_new() : NULL;
    bool fine = c && call_read(c, dict, &judge_form, &options) &&
                use_any_model(c, handle, &model) &&
                call_data(c, series, PLUMB_DATA_RESULTS, &results) &&
                CALL(c, plumb_judge(results, model, &options, &out));
    return call_end(c, handle_new(fine, &result_kind, out, NULL));
}

static bool set_tolerance(plumb_criteria **criteria, plumb_setting setting, PyObject *value)
{
    if (value == Py_None)
        return true;
    if (!PyFloat_Check(value) && !PyLong_Check(value))
        return false;
    double number = PyFloat_AsDouble(value);
    return !PyErr_Occurred() && (*criteria || check(plumb_criteria_new(criteria), true)) &&
           check(plumb_criteria_set(*criteria, NULL, setting, number), true);
}

static bool is_constant(const plumb_tensor *tensor)
{
    const char *data;
    size_t count = plumb_tensor_count(tensor), step = bytes_for(plumb_tensor_dtype(tensor), 1);
    return count > 1 && (!check(plumb_tensor_data(tensor, (const void **)&data), true) ||
                         !memcmp(data, data + step, (count - 1) * step));
}

/* Integers that are only near get a warning, so their figures are needed too. */
static bool agree_plainly(const plumb_tensor *a, const plumb_tensor *b,
                          const plumb_criteria *criteria)
{
    bool real = strstr(plumb_dtype_name(plumb_tensor_dtype(a)), "float");
    plumb_diff diff = {real ? offsetof(plumb_diff, max_abs_diff) : sizeof diff};
    return check(plumb_tensor_compare(a, b, criteria, NULL, &diff), true) && diff.passed &&
           diff.count && !diff.non_finite && (real || diff.max_abs_diff == 0);
}

/* Whether two small NumPy arrays of finite values are within two tolerances, at a fraction of the
 * cost of `judge`. False says nothing: `judge` then gives the verdict, the error, or its warnings.
 */
static PyObject *agree(PyObject *module, PyObject *args)
{
    enum { MOST_ELEMENTS = 1 << 15 };
    PyObject *first, *second, *atol, *rtol;
    plumb_tensor *a = NULL, *b = NULL;
    plumb_criteria *criteria = NULL;
    (void)module;
    if (!PyArg_UnpackTuple(args, "agree", 4, 4, &first, &second, &atol, &rtol))
        return NULL;
    bool agreed = share_ndarray(first, &a) && a && plumb_tensor_count(a) <= MOST_ELEMENTS &&
                  !is_constant(a) && share_ndarray(second, &b) && b &&
                  plumb_tensor_count(b) == plumb_tensor_count(a) && !is_constant(b) &&
                  set_tolerance(&criteria, PLUMB_ATOL, atol) &&
                  set_tolerance(&criteria, PLUMB_RTOL, rtol) && agree_plainly(a, b, criteria);
    plumb_criteria_free(criteria);
    plumb_tensor_free(a);
    plumb_tensor_free(b);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    PyErr_Clear();
    return PyBool_FromLong(agreed);
}

/* JSON has no infinity, so these two figures are read from the result itself. */
static PyObject *result_largest(PyObject *module, PyObject *handle)
{
    const plumb_result *result;
    const plumb_tensor_result *row;
    (void)module;
    call *c = call_new();
    PyObject *list = c && call_use(c, handle, &result_kind, (void *)&result) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && (row = plumb_result_tensor(result, i)); i++)
        list_add(&list, Py_BuildValue("dd", row->max_abs_diff, row->max_rel_diff));
    return call_end(c, list);
}

static PyObject *result_data(PyObject *module, PyObject *args)
{
    PyObject *handle;
    const plumb_result *result;
    int inputs;
    (void)module;
    call *c = PyArg_ParseTuple(args, "Op", &handle, &inputs) ? call_new() : NULL;
    if (!c || !call_use(c, handle, &result_kind, (void *)&result))
        return call_end(c, NULL);
    const plumb_data *data = inputs ? plumb_result_inputs(result) : plumb_result_outputs(result);
    return call_end(c, data ? data_to_list(data) : PyList_New(0));
}

static PyObject *data_load(PyObject *module, PyObject *args)
{
    PyObject *given;
    const char *path;
    plumb_data *out = NULL;
    int results;
    (void)module;
    call *c = PyArg_ParseTuple(args, "Op", &given, &results) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "path", &path) &&
                CALL(c, plumb_data_load(path, results ? PLUMB_DATA_RESULTS : PLUMB_DATA_ANY, &out));
    return call_end(c, handle_new(fine, &data_kind, out, NULL));
}

static PyObject *data_contents(PyObject *module, PyObject *handle)
{
    const plumb_data *data = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &data_kind, (void *)&data);
    return call_end(c, fine ? data_to_list(data) : NULL);
}

static PyObject *data_save(PyObject *module, PyObject *args)
{
    PyObject *object, *given;
    const plumb_data *data;
    const char *path;
    int results;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OpO", &object, &results, &given) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "path", &path) &&
                call_data(c, object, results ? PLUMB_DATA_RESULTS : PLUMB_DATA_INPUTS, &data) &&
                CALL(c, plumb_data_iteration_count(data, 0)
                            ? plumb_data_save(data, path)
                            : plumb_error_new(PLUMB_INVALID, "there is no iteration to save"));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *data_merge(PyObject *module, PyObject *series)
{
    const plumb_data *data;
    plumb_data *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_data(c, series, PLUMB_DATA_RESULTS, &data) &&
                CALL(c, plumb_data_to_inputs(&data, 1, &out));
    return call_end(c, handle_new(fine, &data_kind, out, NULL));
}

static PyObject *inputs_generate(PyObject *module, PyObject *args)
{
    PyObject *handle, *dict;
    const plumb_model *model;
    plumb_input_options options;
    plumb_data *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &dict) ? call_new() : NULL;
    bool fine = c && call_use(c, handle, &model_kind, (void *)&model) &&
                call_read(c, dict, &input_form, &options) &&
                CALL(c, plumb_inputs_generate(model, &options, &out));
    return call_end(c, handle_new(fine, &data_kind, out, NULL));
}

typedef struct {
    plumb_runner *runner;
    plumb_context *context;
    const plumb_model *model; /* The handle keeps it. May be NULL. */
} open_runner;

static void runner_close(open_runner *open)
{
    plumb_context_free(open->context);
    plumb_runner_free(open->runner);
}

HANDLE_KIND(runner_kind, "runner", runner_close, true);

static plumb_error *open_with_context(const char *spec, const plumb_runner_options *options,
                                      open_runner *open)
{
    PLUMB_TRY(plumb_runner_open(spec, open->model, options, &open->runner));
    return plumb_context_new(open->runner, &open->context);
}

static PyObject *runner_open(PyObject *module, PyObject *args)
{
    PyObject *text, *handle, *dict;
    plumb_runner_options options;
    const char *spec;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOO", &text, &handle, &dict) ? call_new() : NULL;
    open_runner *open = c ? call_alloc(c, 1, sizeof *open) : NULL;
    bool fine = open && call_text(c, text, "runner", &spec) &&
                use_any_model(c, handle, &open->model) &&
                call_read(c, dict, &runner_form, &options) &&
                CALL(c, open_with_context(spec, &options, open));
    PyObject *made = handle_new(fine, &runner_kind, open, c);
    if (!fine || !made)
        return call_end(c, NULL);
    PyObject *runtime = text_to_object(plumb_runner_runtime(open->runner));
    return call_end(c, Py_BuildValue("NN", made, runtime));
}

static plumb_error *fit_and_run(const open_runner *open, const plumb_data *given,
                                const plumb_observer *observer, plumb_tensors **out)
{
    plumb_data *fitted = NULL;
    if (!plumb_data_iteration_count(given, 0))
        return plumb_error_new(PLUMB_INVALID, "there are no inputs");
    if (open->model)
        PLUMB_TRY(plumb_inputs_fit(open->model, given, observer, &fitted));
    plumb_error *err =
        plumb_context_run(open->context, plumb_data_iteration(fitted ? fitted : given, 0, 0), out);
    plumb_data_free(fitted);
    return err;
}

static PyObject *runner_run(PyObject *module, PyObject *args)
{
    PyObject *handle, *iterations;
    const open_runner *open;
    const plumb_data *given;
    plumb_tensors *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &iterations) ? call_new() : NULL;
    bool fine = c && call_data(c, iterations, PLUMB_DATA_INPUTS, &given) &&
                call_use(c, handle, &runner_kind, (void *)&open);
    if (fine)
        call_inherit_stop(c, handle);
    fine = fine && CALL(c, fit_and_run(open, given, &c->observer, &out));
    PyObject *dict = fine ? tensors_to_dict(out) : NULL;
    plumb_tensors_free(out);
    return call_end(c, dict);
}

static PyObject *array_of(PyObject *module, PyObject *tensor)
{
    (void)module;
    return Py_TYPE(tensor) == tensor_type ? tensor_to_array(tensor_of(tensor))
                                          : PyErr_Format(PyExc_TypeError, "it is no plumb.Tensor");
}

PyMethodDef verify_functions[] = {
    {"run", run, METH_O},
    {"judge", judge, METH_VARARGS},
    {"agree", agree, METH_VARARGS},
    {"result_largest", result_largest, METH_O},
    {"result_data", result_data, METH_VARARGS},
    {"data_load", data_load, METH_VARARGS},
    {"data_contents", data_contents, METH_O},
    {"data_save", data_save, METH_VARARGS},
    {"data_merge", data_merge, METH_O},
    {"inputs_generate", inputs_generate, METH_VARARGS},
    {"runner_open", runner_open, METH_VARARGS},
    {"runner_run", runner_run, METH_VARARGS},
    {"array_of", array_of, METH_O},
    {0},
};
