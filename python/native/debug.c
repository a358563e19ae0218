/* The searches, and the two ends of work that runs elsewhere. */
#include "native.h"

/* The function takes the candidate's path or None. */
static plumb_error *ask_in_python(void *context, const char *candidate, bool *good)
{
    const callback *judge = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyObject_CallFunction(judge->function, "y", candidate);
    *good = answer == Py_True;
    plumb_error *err = answer ? NULL : plumb_error_wrap(call_failed(judge->c), "the check");
    Py_XDECREF(answer);
    PyGILState_Release(state);
    return err;
}

static void show_in_python(void *context, bool good, plumb_string out, plumb_string err)
{
    const callback *shower = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *none =
        PyObject_CallFunction(shower->function, "ONN", good ? Py_True : Py_False,
                              PyBytes_FromStringAndSize(out.data, (Py_ssize_t)out.size),
                              PyBytes_FromStringAndSize(err.data, (Py_ssize_t)err.size));
    plumb_error_free(none ? NULL : call_failed(shower->c));
    Py_XDECREF(none);
    PyGILState_Release(state);
}

/* The function gives an iterator that ends when the reply is there, so that a wait can be left. */
static plumb_error *send_in_python(void *context, const plumb_errand *errand)
{
    const callback *sender = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *shared = PyList_New(0), *step;
    for (size_t i = 0; shared && i < errand->shared.count; i++)
        list_add(&shared, PyBytes_FromString(errand->shared.items[i]));
    PyObject *wait = shared ? PyObject_CallFunction(sender->function, "yOy", errand->order, shared,
                                                    errand->reply)
                            : NULL;
    while (wait && !sender->c->stop && (step = PyIter_Next(wait)))
        Py_DECREF(step);
    plumb_error *err = PyErr_Occurred()  ? call_failed(sender->c)
                       : sender->c->stop ? plumb_error_new(PLUMB_STOPPED, "it was stopped")
                                         : NULL;
    Py_XDECREF(wait);
    Py_XDECREF(shared);
    PyGILState_Release(state);
    return err;
}

static bool read_ask(call *c, PyObject *value, const field *f, void *base)
{
    plumb_debug_check *options = base;
    options->ask = ask_in_python;
    return read_callback(c, value, &(field){f->name}, (void *)&options->context);
}

/* Only a command prints, so this and `ask` never share the context. */
static bool read_show(call *c, PyObject *value, const field *f, void *base)
{
    plumb_debug_check *options = base;
    options->show = show_in_python;
    return read_callback(c, value, &(field){f->name}, (void *)&options->context);
}

static bool read_site_ask(call *c, PyObject *value, const field *f, void *base)
{
    plumb_site_options *options = base;
    options->ask = ask_in_python;
    return read_callback(c, value, &(field){f->name}, (void *)&options->context);
}

static bool read_executor(call *c, PyObject *value, const field *f, void *base)
{
    plumb_executor *executor = call_alloc(c, 1, sizeof *executor);
    if (!executor)
        return false;
    *executor = (plumb_executor){sizeof *executor, send_in_python};
    ((plumb_search_options *)base)->executor = executor;
    return read_callback(c, value, &(field){f->name}, (void *)&executor->context);
}

#define T plumb_debug_check
static const form check_form =
    FORM(PATHS(command), INTS(fail_codes, fail_code_count), NAMES(fail_patterns),
         INTS(good_codes, good_code_count), DOUBLE(timeout_s), CUSTOM(ask, read_ask),
         CUSTOM(show, read_show), PATH(candidate), BOOL(keep_candidate), PATH(iteration_info),
         PATHS(artifacts), PATH(artifacts_dir));
#undef T

#define T plumb_search_options
static const form search_form =
    FORM(NAMES(runners), NESTED(runner_options, runner_form), DATA(inputs), PATHS(load_inputs),
         NESTED(input_options, input_form), NESTED(judge_options, judge_form),
         NESTED(check, check_form), PATH(load_state), PATH(save_state), INT(jobs), STOP(stop),
         OBSERVER(observer), CUSTOM(executor, read_executor));
#undef T

#define T plumb_blame_options
static const form blame_form =
    FORM(NESTED(search, search_form), DTYPE(rounding), NESTED(marks, marks_form), BOOL(charts));
#undef T

#define T plumb_precision_options
static const form lowering_form = FORM(DTYPE(dtype), NAMES(keep_nodes), NAMES(keep_ops),
                                       CHOICE(calibration, "max", "percentile", "entropy"),
                                       DOUBLE(quantile), PATH(calibration_cache));
#undef T

#define T plumb_precision_search_options
static const form mixing_form = FORM(NESTED(search, search_form), NESTED(lowering, lowering_form),
                                     CHOICE(mode, "any", "bisect", "linear"), BOOL(reverse),
                                     BOOL(keep_in_float16), PATHS(load_outputs), PATH(save_trials));
#undef T

#define T plumb_reduce_options
static const form reduce_form =
    FORM(NESTED(search, search_form), CHOICE(mode, "any", "bisect", "linear"), BOOL(keep_inputs),
         BOOL(keep_outputs), BOOL(fix_input_shapes), PATH(candidate_inputs));
#undef T

#define T plumb_repeat_options
static const form repeat_form = FORM(NESTED(search, search_form), SIZE(iterations),
                                     BOOL(until_good), BOOL(until_bad), BOOL(fail_if_bad));
#undef T

#define T plumb_build_search_options
static const form rebuild_form = FORM(NESTED(search, search_form), SIZE(iterations),
                                      BOOL(until_good), BOOL(until_bad), PATH(artifacts_dir));
#undef T

#define T plumb_fuzz_options
static const form fuzz_form =
    FORM(NESTED(search, search_form), SIZE(seed), SIZE(graphs), DOUBLE(time_limit_s), SIZE(nodes),
         NAMES(ops), NAMES(exclude_ops), NAMES(types), NAMES(exclude_types), NAMES(passes),
         PATH(save_graphs));
#undef T

#define T plumb_site_options
static const form site_form =
    FORM(PATH(order), PATH(reply), PATH(shared_dir), CUSTOM(ask, read_site_ask), STOP(stop));
#undef T

/* What a search had found when it was interrupted goes with the exception, as its `result`. */
static PyObject *search_end(call *c, bool fine, plumb_diagnosis *found)
{
    PyObject *type, *value, *traceback;
    if (fine || !found)
        return call_end(c, handle_new(fine, &diagnosis_kind, found, NULL));
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *handle = handle_new(true, &diagnosis_kind, found, NULL);
    if (!handle || PyObject_SetAttrString(value, "result", handle) < 0)
        PyErr_Clear();
    Py_XDECREF(handle);
    PyErr_Restore(type, value, traceback);
    return call_end(c, NULL);
}

#define SEARCH(name, options_type, options_form) \
    static PyObject *name(PyObject *module, PyObject *args) \
    { \
        const plumb_model *model; \
        options_type options; \
        plumb_diagnosis *found = NULL; \
        (void)module; \
        call *c = call_on_model(args, &(options_form), &model, &options); \
        bool fine = c && CALL(c, plumb_##name(model, &options, &found)); \
        return search_end(c, fine, found); \
    }

SEARCH(debug_blame, plumb_blame_options, blame_form)
SEARCH(debug_precision, plumb_precision_search_options, mixing_form)
SEARCH(debug_reduce, plumb_reduce_options, reduce_form)
SEARCH(debug_build, plumb_build_search_options, rebuild_form)

#define SEARCH_WITHOUT_MODEL(name, options_type, options_form) \
    static PyObject *name(PyObject *module, PyObject *dict) \
    { \
        options_type options; \
        plumb_diagnosis *found = NULL; \
        (void)module; \
        call *c = call_new(); \
        bool fine = c && call_read(c, dict, &(options_form), &options) && \
                    CALL(c, plumb_##name(&options, &found)); \
        return search_end(c, fine, found); \
    }

SEARCH_WITHOUT_MODEL(debug_repeat, plumb_repeat_options, repeat_form)
SEARCH_WITHOUT_MODEL(debug_fuzz, plumb_fuzz_options, fuzz_form)

/* The model, the good model and the inputs, each a handle or None. */
static PyObject *diagnosis_parts(PyObject *module, PyObject *handle)
{
    const plumb_diagnosis *found;
    (void)module;
    call *c = call_new();
    if (!c || !call_use(c, handle, &diagnosis_kind, (void *)&found))
        return call_end(c, NULL);
    PyObject *parts = PyList_New(0);
    if (parts && list_add(&parts, handle_lend(c, &model_kind, plumb_diagnosis_model(found))) &&
        list_add(&parts, handle_lend(c, &model_kind, plumb_diagnosis_good_model(found))))
        list_add(&parts, handle_lend(c, &data_kind, plumb_diagnosis_inputs(found)));
    return call_end(c, parts);
}

static PyObject *diagnosis_save_faults(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    const plumb_diagnosis *found;
    const char *folder;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &given) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "folder", &folder) &&
                call_use(c, handle, &diagnosis_kind, (void *)&found) &&
                CALL(c, plumb_diagnosis_save_faults(found, folder));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

HANDLE_KIND(site_kind, "site", plumb_site_free, true);

static PyObject *site_new(PyObject *module, PyObject *unused)
{
    plumb_site *site = NULL;
    (void)module, (void)unused;
    bool fine = check(plumb_site_new(&site), true);
    return handle_new(fine, &site_kind, site, NULL);
}

static PyObject *site_run(PyObject *module, PyObject *args)
{
    PyObject *handle, *dict;
    plumb_site *site;
    plumb_site_options options;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &dict) ? call_new() : NULL;
    bool fine = c && call_read(c, dict, &site_form, &options) &&
                call_use(c, handle, &site_kind, (void *)&site) &&
                CALL(c, plumb_site_run(site, &options));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *shard_save(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    const plumb_result *result;
    const char *path;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &given) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "path", &path) &&
                call_use(c, handle, &result_kind, (void *)&result) &&
                CALL(c, plumb_shard_save(result, path));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

/* Takes the result so far, or None. Gives it back, and whether no more shards are wanted. */
static PyObject *shard_merge(PyObject *module, PyObject *args)
{
    PyObject *handle, *given, *named;
    plumb_result *whole = NULL;
    const char *path, *model = NULL;
    bool enough = false;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOO", &handle, &given, &named) ? call_new() : NULL;
    if (!c)
        return NULL;
    bool fine = call_path(c, given, "path", &path) &&
                (named == Py_None || call_path(c, named, "model", &model)) &&
                (handle == Py_None || call_use(c, handle, &result_kind, (void *)&whole)) &&
                CALL(c, plumb_shard_merge(path, model, &whole, &enough));
    PyObject *merged = handle == Py_None ? handle_new(fine, &result_kind, whole, NULL)
                       : fine            ? Py_NewRef(handle)
                                         : NULL;
    return call_end(c, merged ? Py_BuildValue("NO", merged, enough ? Py_True : Py_False) : NULL);
}

PyMethodDef debug_functions[] = {
    {"debug_blame", debug_blame, METH_VARARGS},
    {"debug_precision", debug_precision, METH_VARARGS},
    {"debug_reduce", debug_reduce, METH_VARARGS},
    {"debug_build", debug_build, METH_VARARGS},
    {"debug_repeat", debug_repeat, METH_O},
    {"debug_fuzz", debug_fuzz, METH_O},
    {"diagnosis_parts", diagnosis_parts, METH_O},
    {"diagnosis_save_faults", diagnosis_save_faults, METH_VARARGS},
    {"site_new", site_new, METH_NOARGS},
    {"site_run", site_run, METH_VARARGS},
    {"shard_save", shard_save, METH_VARARGS},
    {"shard_merge", shard_merge, METH_VARARGS},
    {0},
};
