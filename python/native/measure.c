/* Measuring, tuning and serving. */
#include "native.h"

HANDLE_KIND(server_kind, "server", plumb_server_stop, false);

/* What a user's function raises ends the call, and comes through as it is. */
static plumb_error *give_up(call *c)
{
    plumb_error *err = call_failed(c);
    c->stop = 1;
    return err;
}

/* The function takes the point's JSON. */
static void tell_point(void *context, const plumb_study *study, const plumb_point *point)
{
    const callback *listener = context;
    char *text;
    (void)study;
    if (!point)
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *told = check(plumb_point_json(point, &text), true)
                         ? PyObject_CallFunction(listener->function, "(N)", text_take(text))
                         : NULL;
    if (!told)
        plumb_error_free(give_up(listener->c));
    Py_XDECREF(told);
    PyGILState_Release(state);
}

static PyObject *measurements_to_list(const plumb_measurement *all, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list_add(&list, Py_BuildValue("sN", all[i].order, names_to_list(all[i].files)));
    return list;
}

/* The function takes pairs of an order and its files. It gives a tuple of bytes, and holds on to
 * that until its next call. */
static plumb_error *measure_in_python(void *context, const plumb_measurement *all, size_t count,
                                      const char **replies)
{
    const callback *workers = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *given =
        PyObject_CallFunction(workers->function, "(N)", measurements_to_list(all, count));
    bool fine = given;
    for (size_t i = 0; fine && i < count; i++) {
        PyObject *item = PyTuple_GetItem(given, (Py_ssize_t)i);
        fine = item && (replies[i] = PyBytes_AsString(item));
    }
    plumb_error *err = fine ? NULL : give_up(workers->c);
    Py_XDECREF(given);
    PyGILState_Release(state);
    return err;
}

static bool read_machine(call *c, PyObject *value, const field *f, void *base)
{
    plumb_machine *machine = call_alloc(c, 1, sizeof *machine);
    const char *description, *software;
    *(const plumb_machine **)field_in(f, base) = machine;
    if (!machine || !call_keep(c, value = PySequence_Tuple(value)) ||
        !PyArg_ParseTuple(value, "ssi:machine", &description, &software, &machine->cores))
        return false;
    snprintf(machine->description, sizeof machine->description, "%s", description);
    snprintf(machine->software, sizeof machine->software, "%s", software);
    return true;
}

#define T plumb_listener
static const form listener_form = PLAIN_FORM(TEXT(address), INT(port));
#undef T

#define T plumb_server_options
static const form server_form =
    FORM(PATH(path), INLINE(http, listener_form), INLINE(grpc, listener_form),
         INLINE(metrics, listener_form), TEXT(token), BOOL(allow_shared_memory),
         CHOICE(control, "none", "poll", "explicit"), NAMES(load), DOUBLE(poll_s), BOOL(keep_going),
         BOOL(always_ready), BOOL(map_models), TEXT(runner), CRITERIA(criteria),
         INT(max_batch_size), INT(instances), DOUBLE(max_queue_delay_s), SIZE(queue_size),
         SIZE(max_request_bytes), SIZE(max_held_bytes), SIZE(max_connections),
         DOUBLE(client_timeout_s), DOUBLE(exit_timeout_s), OBSERVER(observer));
#undef T

#define T plumb_request_options
static const form request_form =
    FORM(DATA(inputs), PATHS(load_inputs), NESTED(input_options, input_form), CRITERIA(criteria));
#undef T

#define T plumb_bench_options
static const form bench_form = FORM(PATH(path), NESTED(serving, server_form), TEXT(token),
                                    NESTED(requests, request_form), TEXT(check), CALLBACK(context),
                                    OBSERVER(observer), STOP(stop), OPTIONS(flags, flag_count));
#undef T

static bool read_measure(call *c, PyObject *value, const field *f, void *base)
{
    plumb_tune_workers *workers = base;
    workers->measure = measure_in_python;
    return read_callback(c, value, &(field){f->name}, (void *)&workers->context);
}

#define T plumb_tune_workers
static const form workers_form =
    FORM(CUSTOM(machine, read_machine), SIZE(count), CUSTOM(measure, read_measure));
#undef T

#define T plumb_tune_options
static const form tune_form =
    FORM(PATH(path), PATH(config_file), OPTIONS(settings, setting_count), NAMES(runners),
         DTYPE(lowered_to), NESTED(requests, request_form), OPTIONS(bench_flags, bench_flag_count),
         CALLBACK(context), OBSERVER(observer), STOP(stop), NESTED(workers, workers_form));
#undef T

#define T plumb_gather_options
static const form gather_form =
    FORM(PATHS(paths), PATH(config_file), OPTIONS(settings, setting_count),
         DOUBLE(latency_budget_ms), PATHS(outputs), OBSERVER(observer));
#undef T

/* Takes the study, and adds it to the list even if the call has failed. */
static PyObject *end_study(call *c, bool fine, plumb_study *study, PyObject *list)
{
    PyObject *type, *value, *traceback;
    if (study) {
        PyErr_Fetch(&type, &value, &traceback);
        PyObject *handle = handle_new(true, &study_kind, study, NULL);
        fine &= handle && PyList_Append(list, handle) == 0;
        Py_XDECREF(handle);
        if (type)
            PyErr_Restore(type, value, traceback);
    }
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *bench(PyObject *module, PyObject *args)
{
    PyObject *dict, *list = NULL;
    plumb_bench_options options = {0};
    plumb_study *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO!", &dict, &PyList_Type, &list) ? call_new() : NULL;
    bool fine = c && call_read(c, dict, &bench_form, &options);
    options.on_point = options.context ? tell_point : NULL;
    fine = fine && CALL(c, plumb_bench(&options, &out));
    return end_study(c, fine, out, list);
}

static PyObject *tune(PyObject *module, PyObject *args)
{
    PyObject *dict, *list = NULL;
    plumb_tune_options options = {0};
    plumb_study *out = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO!", &dict, &PyList_Type, &list) ? call_new() : NULL;
    bool fine = c && call_read(c, dict, &tune_form, &options);
    options.on_point = options.context ? tell_point : NULL;
    fine = fine && CALL(c, plumb_tune(&options, &out));
    return end_study(c, fine, out, list);
}

static PyObject *study_gather(PyObject *module, PyObject *dict)
{
    plumb_gather_options options;
    plumb_study *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_read(c, dict, &gather_form, &options) &&
                CALL(c, plumb_study_gather(&options, &out));
    return call_end(c, handle_new(fine, &study_kind, out, NULL));
}

static PyObject *study_parse(PyObject *module, PyObject *given)
{
    const char *text;
    plumb_study *out = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_text(c, given, "text", &text) && CALL(c, plumb_study_parse(text, &out));
    return call_end(c, handle_new(fine, &study_kind, out, NULL));
}

static PyObject *study_check_path(PyObject *module, PyObject *given)
{
    const char *path;
    (void)module;
    call *c = call_new();
    bool fine =
        c && call_path(c, given, "save_report", &path) && check(plumb_study_check_path(path), true);
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *study_save_perf_csv(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    const plumb_study *study;
    const char *path;
    int verbose;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OOp", &handle, &given, &verbose) ? call_new() : NULL;
    bool fine = c && call_use(c, handle, &study_kind, (void *)&study) &&
                call_path(c, given, "path", &path) &&
                CALL(c, plumb_study_save_perf_csv(study, verbose, path));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *machine_describe(PyObject *module, PyObject *unused)
{
    plumb_machine machine;
    plumb_error *err;
    (void)module, (void)unused;
    UNLOCKED(err = plumb_machine_describe(&machine));
    return check(err, true) ? Py_BuildValue("Nsi", text_to_object(machine.description),
                                            machine.software, machine.cores)
                            : NULL;
}

#define T plumb_measurement
static const form measurement_form = PLAIN_FORM(TEXT(order), PATHS(files));
#undef T

static PyObject *measurement_make(PyObject *module, PyObject *dict)
{
    plumb_measurement measurement;
    char *reply = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && call_read(c, dict, &measurement_form, &measurement) &&
                CALL(c, plumb_measurement_make(&measurement, &c->stop, &reply));
    if (!fine)
        plumb_text_free(reply);
    return call_end(c, fine ? text_take(reply) : NULL);
}

static PyObject *token_read(PyObject *module, PyObject *given)
{
    const char *path = NULL;
    char *token = NULL;
    (void)module;
    call *c = call_new();
    bool fine = c && (given == Py_None || call_path(c, given, "token_file", &path)) &&
                check(plumb_token_read(path, &token), true);
    return call_end(c, !fine ? NULL : token ? text_take(token) : Py_NewRef(Py_None));
}

/* Gives the server and its three ports. */
static PyObject *server_start(PyObject *module, PyObject *dict)
{
    plumb_server *server = NULL;
    int ports[3] = {0};
    (void)module;
    call *c = call_new();
    plumb_server_options *options = c ? call_alloc(c, 1, sizeof *options) : NULL;
    bool fine = options && call_read(c, dict, &server_form, options) &&
                CALL(c, plumb_server_start(options, &server));
    for (int i = 0; fine && i < 3; i++)
        ports[i] = plumb_server_port(server, (plumb_service)i);
    PyObject *handle = handle_new(fine, &server_kind, server, c);
    return call_end(c, handle ? Py_BuildValue("Niii", handle, ports[0], ports[1], ports[2]) : NULL);
}

static PyObject *server_reload(PyObject *module, PyObject *handle)
{
    plumb_server *server;
    (void)module;
    call *c = call_new();
    bool fine = c && call_use(c, handle, &server_kind, (void *)&server);
    if (fine)
        UNLOCKED(plumb_server_reload(server));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef measure_functions[] = {
    {"bench", bench, METH_VARARGS},
    {"tune", tune, METH_VARARGS},
    {"study_gather", study_gather, METH_O},
    {"study_parse", study_parse, METH_O},
    {"study_check_path", study_check_path, METH_O},
    {"study_save_perf_csv", study_save_perf_csv, METH_VARARGS},
    {"machine_describe", machine_describe, METH_NOARGS},
    {"measurement_make", measurement_make, METH_O},
    {"token_read", token_read, METH_O},
    {"server_start", server_start, METH_O},
    {"server_reload", server_reload, METH_O},
    {0},
};
