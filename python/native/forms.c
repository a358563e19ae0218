/* The options that many calls share, and the Python functions among them. */
#include "native.h"

static void release_criteria(void *criteria)
{
    plumb_criteria_free(criteria);
}

/* From rows of a keyword, its plumb_setting, an output or None, and a number. */
bool read_criteria(call *c, PyObject *value, const field *f, void *base)
{
    plumb_criteria **criteria = field_in(f, base);
    PyObject *rows = call_items(c, value, f->name), *output, *figure;
    bool fine = rows && check(plumb_criteria_new(criteria), true) &&
                call_own(c, release_criteria, *criteria);
    for (Py_ssize_t i = 0; fine && i < PyTuple_Size(rows); i++) {
        field keyword = {0};
        const char *name = NULL;
        int setting;
        double number;
        fine = PyArg_Parse(PyTuple_GetItem(rows, i), "(siOO)", &keyword.name, &setting, &output,
                           &figure) &&
               (output == Py_None || call_text(c, output, "an output's name", &name)) &&
               read_double(c, figure, &keyword, &number) &&
               check(plumb_error_wrap(
                         plumb_criteria_set(*criteria, name, (plumb_setting)setting, number), "%s",
                         keyword.name),
                     true);
    }
    return fine;
}

/* The function takes two dicts, and gives a list of names with their verdicts. */
static plumb_error *compare_in_python(void *context, const plumb_tensors *a, const plumb_tensors *b,
                                      plumb_verdicts *out)
{
    const callback *judge = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *first = tensors_to_dict(a), *second = first ? tensors_to_dict(b) : NULL;
    PyObject *rows =
        second ? PyObject_CallFunctionObjArgs(judge->function, first, second, NULL) : NULL;
    bool fine = rows && PyList_Size(rows) >= 0;
    for (Py_ssize_t i = 0; fine && i < PyList_Size(rows); i++) {
        const char *name;
        int passed;
        fine = PyArg_Parse(PyList_GetItem(rows, i), "(sp)", &name, &passed) &&
               check(plumb_verdicts_add(out, name, passed), true);
    }
    plumb_error *err = fine ? NULL : plumb_error_wrap(call_failed(judge->c), "compare_func");
    Py_XDECREF(rows);
    Py_XDECREF(second);
    Py_XDECREF(first);
    PyGILState_Release(state);
    return err;
}

static bool read_compare(call *c, PyObject *value, const field *f, void *base)
{
    plumb_judge_options *options = base;
    options->compare = compare_in_python;
    return read_callback(c, value, &(field){f->name}, (void *)&options->context);
}

/* The function takes the inputs and the outputs' names, and gives the outputs and its warnings. */
static plumb_error *run_in_python(void *context, const plumb_own_call *given,
                                  plumb_tensors *outputs)
{
    const callback *runner = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *inputs = tensors_to_dict(given->inputs), *dict, *warnings;
    PyObject *names = inputs ? names_to_list(given->outputs) : NULL;
    PyObject *pair =
        names ? PyObject_CallFunctionObjArgs(runner->function, inputs, names, NULL) : NULL;
    /* They are copied, since a function may write its next answer into the same arrays. */
    bool fine = pair && PyArg_ParseTuple(pair, "OO!", &dict, &PyTuple_Type, &warnings) &&
                tensors_fill(outputs, dict, true);
    for (Py_ssize_t i = 0; fine && i < PyTuple_Size(warnings); i++) {
        const char *text = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(warnings, i), NULL);
        if ((fine = text) && given->observer && given->observer->log)
            given->observer->log(given->observer->context, PLUMB_LOG_WARNING, text);
    }
    plumb_error *err = fine ? NULL : call_failed(runner->c);
    Py_XDECREF(pair);
    Py_XDECREF(names);
    Py_XDECREF(inputs);
    PyGILState_Release(state);
    return err;
}

static bool read_run(call *c, PyObject *value, const field *f, void *base)
{
    plumb_own_runner *runner = base;
    runner->run = run_in_python;
    return read_callback(c, value, &(field){f->name}, (void *)&runner->context);
}

/* A double would round a 64-bit integer. */
static bool read_bound(call *c, PyObject *value, const field *f, void *base)
{
    long double *bound = field_in(f, base);
    PyObject *whole = PyNumber_Index(value);
    double number;
    *bound = whole ? (long double)PyLong_AsLongLong(whole) : 0;
    if (whole && PyErr_Occurred()) {
        PyErr_Clear();
        *bound = (long double)PyLong_AsUnsignedLongLong(whole);
    }
    Py_XDECREF(whole);
    if (!PyErr_Occurred())
        return true;
    PyErr_Clear();
    bool fine = read_double(c, value, &(field){"a range's bound"}, &number);
    *bound = number;
    return fine;
}

static bool read_seed(call *c, PyObject *value, const field *f, void *base)
{
    ((plumb_input_options *)base)->has_seed = true;
    return read_uint32(c, value, f, base);
}

#define T plumb_own_runner
static const form own_form = PLAIN_FORM(TEXT(name), TEXT(runtime), CUSTOM(run, read_run));
#undef T

#define T plumb_runner_options
const form runner_form = FORM(BOOL(isolate), DOUBLE(timeout_s), OBSERVER(observer), STOP(stop),
                              ARRAY(own_runners, own_runner_count, own_form));
#undef T

#define T plumb_input_shape
const form shape_form = PLAIN_FORM(TEXT(name), DIMS(dims, rank));
#undef T

#define T plumb_input_range
static const form range_form =
    PLAIN_FORM(TEXT(name), CUSTOM(low, read_bound), CUSTOM(high, read_bound));
#undef T

#define T plumb_input_options
const form input_form =
    FORM(SIZE(iterations), CUSTOM(seed, read_seed), ARRAY(shapes, shape_count, shape_form),
         ARRAY(ranges, range_count, range_form), OBSERVER(observer), BOOL(infer), NAMES(carry),
         SIZE(profile));
#undef T

#define T plumb_pair
static const form pair_form = PLAIN_FORM(SIZE(a), SIZE(b));
#undef T

#define T plumb_judge_options
const form judge_form =
    FORM(CRITERIA(criteria), ARRAY(pairs, pair_count, pair_form), BOOL(check_nan), BOOL(check_inf),
         BOOL(fail_fast), BOOL(exact_names), DOUBLE(min_pass_rate), CUSTOM(compare, read_compare),
         OBSERVER(observer), STOP(stop), BOOL(strict));
#undef T

#define T plumb_marks
const form marks_form = FORM(BOOL(all), NAMES(names), NAMES(exclude));
#undef T

#define T plumb_model_options
const form model_form = FORM(PATH(data_dir), BOOL(skip_weights));
#undef T

#define T plumb_save_options
const form save_form = FORM(PATH(external_data), SIZE(external_min_bytes), BOOL(file_per_weight));
#undef T
