/* Records, aggregators, judging and monitors, for plumb.records. A record travels as the tuple
 * (tag, value, time, device), and an aggregator or a monitor as a capsule. */
#include "native.h"

#define RECORDS "plumb.records"
#define MONITOR "plumb.monitor"

/* As check(), but a callback's exception comes through as it is. */
static bool succeeded(plumb_error *err)
{
    plumb_code code = err ? plumb_error_code(err) : PLUMB_INVALID;
    PyObject *kind = code == PLUMB_NOT_FOUND ? PyExc_LookupError
                     : code == PLUMB_DENIED  ? PyExc_PermissionError
                     : code == PLUMB_IO      ? PyExc_OSError
                                             : NULL;
    if (!err || (!kind && !PyErr_Occurred()))
        return check(err, true);
    if (!PyErr_Occurred())
        PyErr_Format(kind, "%s", plumb_error_message(err));
    plumb_error_free(err);
    return false;
}

static plumb_error *error_unless(bool fine)
{
    return fine ? NULL : plumb_error_new(PLUMB_RUNTIME, "it raised an exception");
}

/* These five are converters for "O&". What they give borrows from the object. */
static int to_type(PyObject *tag, void *out)
{
    const char *text;
    return PyArg_Parse(tag, "s", &text) && succeeded(plumb_record_type_find(text, out));
}

static int to_record(PyObject *row, void *out)
{
    plumb_record *record = out;
    long long time_ns = 0;
    int fine = PyArg_ParseTuple(row, "O&dLz", to_type, &record->type, &record->value, &time_ns,
                                &record->device);
    record->time_ns = time_ns;
    return fine;
}

static int to_records(PyObject *capsule, void *out)
{
    return (*(void **)out = PyCapsule_GetPointer(capsule, RECORDS)) != NULL;
}

static int to_text(PyObject *text, void *out)
{
    return PyArg_Parse(text, "s", out);
}

static int to_standing(PyObject *row, void *out)
{
    plumb_standing *standing = out;
    int passed = 0, fine = PyArg_ParseTuple(row, "pdd", &passed, &standing->miss, &standing->score);
    standing->passed = passed;
    return fine;
}

/* Memory that lasts as long as the list `kept`. */
static void *room_in(PyObject *kept, Py_ssize_t count, size_t size)
{
    PyObject *room =
        count < 0 ? NULL : PyByteArray_FromStringAndSize(NULL, (count + 1) * (Py_ssize_t)size);
    void *memory = room && PyList_Append(kept, room) == 0 ? PyByteArray_AsString(room) : NULL;
    Py_XDECREF(room);
    return memory;
}

/* Converts each item of a tuple, and points *items at the array of them. None gives NULL. */
static bool to_array(PyObject *kept, PyObject *tuple, int (*convert)(PyObject *, void *),
                     size_t size, void *items, size_t *count)
{
    Py_ssize_t length = tuple == Py_None ? 0 : PyTuple_Size(tuple);
    char *array = tuple == Py_None ? NULL : room_in(kept, length, size);
    bool fine = array || tuple == Py_None;
    for (Py_ssize_t i = 0; fine && i < length; i++)
        fine = convert(PyTuple_GetItem(tuple, i), array + (size_t)i * size);
    memcpy(items, (void *)&array, sizeof array);
    *count = fine ? (size_t)length : 0;
    return fine;
}

#define TO_ARRAY(kept, tuple, convert, items, count) \
    to_array(kept, tuple, convert, sizeof *(items), (void *)&(items), &(count))

static PyObject *row_of(const plumb_record *record)
{
    const char *device = record->device;
    return Py_BuildValue(
        "sdLN", record->type->tag, record->value, (long long)record->time_ns,
        device ? PyUnicode_DecodeUTF8(device, (Py_ssize_t)strlen(device), "backslashreplace")
               : Py_NewRef(Py_None));
}

static PyObject *rows_of(const plumb_record *records, size_t count)
{
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list_add(&list, row_of(&records[i]));
    return list;
}

static void free_records(PyObject *capsule)
{
    plumb_records_free(PyCapsule_GetPointer(capsule, RECORDS));
}

/* Takes the error, and the aggregator that its call has made. */
static PyObject *capsule_of(plumb_error *err, plumb_records *const *records)
{
    PyObject *capsule = succeeded(err) ? PyCapsule_New(*records, RECORDS, free_records) : NULL;
    if (!capsule)
        plumb_records_free(*records);
    return capsule;
}

#define FUNCTION(name) \
    static PyObject *name(PyObject *module __attribute__((unused)), PyObject *args)

FUNCTION(record_types)
{
    PyObject *list = PyArg_ParseTuple(args, "") ? PyList_New(0) : NULL;
    const plumb_record_type *type;
    for (size_t i = 0; list && (type = plumb_record_type_at(i)); i++)
        list_add(&list, Py_BuildValue("ssNii", type->tag, type->header,
                                      PyBool_FromLong(type->higher_is_better), (int)type->aggregate,
                                      (int)type->merge));
    return list;
}

FUNCTION(record_tag)
{
    const plumb_record_type *type;
    return PyArg_ParseTuple(args, "O&", to_type, &type) ? PyUnicode_FromString(type->tag) : NULL;
}

FUNCTION(record_compare)
{
    plumb_record a, b;
    int order;
    return PyArg_ParseTuple(args, "O&O&", to_record, &a, to_record, &b) &&
                   succeeded(plumb_record_compare(&a, &b, &order))
               ? PyLong_FromLong(order)
               : NULL;
}

FUNCTION(record_add)
{
    plumb_record a, b;
    int subtract;
    return PyArg_ParseTuple(args, "O&O&p", to_record, &a, to_record, &b, &subtract) &&
                   succeeded((subtract ? plumb_record_subtract : plumb_record_add)(&a, &b, &a))
               ? row_of(&a)
               : NULL;
}

FUNCTION(records_new)
{
    plumb_records *records;
    return PyArg_ParseTuple(args, "") ? capsule_of(plumb_records_new(&records), &records) : NULL;
}

FUNCTION(records_parse)
{
    plumb_records *records;
    PyObject *text;
    if (!PyArg_ParseTuple(args, "S", &text))
        return NULL;
    return capsule_of(
        plumb_records_parse(PyBytes_AsString(text), (size_t)PyBytes_Size(text), &records),
        &records);
}

FUNCTION(records_insert)
{
    plumb_records *records;
    plumb_record record;
    return PyArg_ParseTuple(args, "O&O&", to_records, &records, to_record, &record) &&
                   succeeded(plumb_records_insert(records, &record))
               ? Py_NewRef(Py_None)
               : NULL;
}

FUNCTION(records_total)
{
    plumb_records *records;
    const plumb_record_type *type = NULL;
    size_t total;
    return PyArg_ParseTuple(args, "O&|O&", to_records, &records, to_type, &type) &&
                   succeeded(plumb_records_total(records, type, &total))
               ? PyLong_FromSize_t(total)
               : NULL;
}

FUNCTION(records_tags)
{
    plumb_records *records;
    const plumb_record_type *type;
    PyObject *list = PyArg_ParseTuple(args, "O&", to_records, &records) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && (type = plumb_records_type(records, i)); i++)
        list_add(&list, PyUnicode_FromString(type->tag));
    return list;
}

FUNCTION(records_get)
{
    plumb_records *records;
    const plumb_record_type *type;
    size_t count;
    if (!PyArg_ParseTuple(args, "O&O&", to_records, &records, to_type, &type))
        return NULL;
    const plumb_record *list = plumb_records_get(records, type, &count);
    return rows_of(list, count);
}

static plumb_error *call_predicate(void *function, const plumb_record *record, bool *keep)
{
    PyObject *answer = PyObject_CallFunction(function, "(N)", row_of(record));
    int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    *keep = truth > 0;
    return error_unless(truth >= 0);
}

static int to_predicate(PyObject *function, void *out)
{
    *(plumb_predicate *)out = (plumb_predicate){call_predicate, function};
    return true;
}

/* The caller's function, and the list that keeps its answers, from which a device is borrowed. */
typedef struct {
    PyObject *function, *kept;
} python_reducer;

static plumb_error *call_reducer(void *context, const plumb_record *records, size_t count,
                                 plumb_record *out)
{
    const python_reducer *reducer = context;
    PyObject *row = PyObject_CallFunction(reducer->function, "(N)", rows_of(records, count));
    bool fine = row && PyList_Append(reducer->kept, row) == 0 && to_record(row, out);
    Py_XDECREF(row);
    return error_unless(fine);
}

static plumb_error *call_key(void *function, const plumb_record *record, plumb_group_key *out)
{
    PyObject *number = PyObject_CallFunction(function, "(N)", row_of(record));
    out->number = number ? PyLong_AsLongLong(number) : 0;
    Py_XDECREF(number);
    return error_unless(!PyErr_Occurred());
}

FUNCTION(records_filter)
{
    plumb_records *records, *found;
    PyObject *tags, *functions, *kept = PyList_New(0), *result = NULL;
    plumb_record_types types;
    const plumb_predicate *predicates;
    size_t count;
    if (kept && PyArg_ParseTuple(args, "O&OO", to_records, &records, &tags, &functions) &&
        TO_ARRAY(kept, tags, to_type, types.items, types.count) &&
        TO_ARRAY(kept, functions, to_predicate, predicates, count))
        result =
            capsule_of(plumb_records_filter(records, types, predicates, count, &found), &found);
    Py_XDECREF(kept);
    return result;
}

FUNCTION(records_aggregate)
{
    plumb_records *records, *found;
    python_reducer own = {.kept = PyList_New(0)};
    PyObject *tags, *result = NULL;
    plumb_record_types types;
    if (own.kept && PyArg_ParseTuple(args, "O&OO", to_records, &records, &tags, &own.function) &&
        TO_ARRAY(own.kept, tags, to_type, types.items, types.count)) {
        const plumb_reducer reducer = {call_reducer, &own};
        result = capsule_of(plumb_records_aggregate(
                                records, types, own.function == Py_None ? NULL : &reducer, &found),
                            &found);
    }
    Py_XDECREF(own.kept);
    return result;
}

FUNCTION(records_group)
{
    plumb_records *records;
    plumb_groups *groups = NULL;
    const plumb_group *group;
    python_reducer own = {.kept = PyList_New(0)};
    const plumb_reducer reducer = {call_reducer, &own};
    PyObject *tags, *key, *list = NULL;
    plumb_record_types types;
    if (own.kept &&
        PyArg_ParseTuple(args, "O&OOO", to_records, &records, &tags, &key, &own.function) &&
        TO_ARRAY(own.kept, tags, to_type, types.items, types.count) &&
        succeeded(plumb_records_group(records, types, &(plumb_grouper){call_key, key},
                                      own.function == Py_None ? NULL : &reducer, &groups)))
        list = PyList_New(0);
    for (size_t i = 0; list && (group = plumb_groups_at(groups, i)); i++)
        list_add(&list, Py_BuildValue("LN", (long long)group->key.number, row_of(&group->record)));
    plumb_groups_free(groups);
    Py_XDECREF(own.kept);
    return list;
}

FUNCTION(records_merge)
{
    PyObject *capsules, *kept = PyList_New(0), *result = NULL;
    const plumb_records *const *models;
    const plumb_record_type *type;
    size_t count;
    if (kept && PyArg_ParseTuple(args, "OO&", &capsules, to_type, &type) &&
        TO_ARRAY(kept, capsules, to_records, models, count))
        result = PyFloat_FromDouble(plumb_records_merge(models, count, type));
    Py_XDECREF(kept);
    return result;
}

static int to_objective(PyObject *row, void *out)
{
    plumb_objective *objective = out;
    return PyArg_ParseTuple(row, "sd", &objective->tag, &objective->weight);
}

static int to_constraint(PyObject *row, void *out)
{
    plumb_constraint *constraint = out;
    return PyArg_ParseTuple(row, "sdd", &constraint->tag, &constraint->min, &constraint->max);
}

/* One (objectives, constraints, weighting) for each model. */
static const plumb_goal **goals_of(PyObject *kept, PyObject *rows, Py_ssize_t count)
{
    if (PyTuple_Size(rows) != count) {
        PyErr_Format(PyExc_ValueError,
                     "the models are %zd and the goals %zd; give one for all, or one for each",
                     count, PyTuple_Size(rows));
        return NULL;
    }
    plumb_goal *goal = room_in(kept, count, sizeof *goal);
    const plumb_goal **goals = goal ? room_in(kept, count, sizeof *goals) : NULL;
    for (Py_ssize_t i = 0; goals && i < count; goals[i++] = goal++) {
        PyObject *objectives, *constraints;
        *goal = (plumb_goal){sizeof *goal};
        if (!PyArg_ParseTuple(PyTuple_GetItem(rows, i), "OOd", &objectives, &constraints,
                              &goal->weighting) ||
            !TO_ARRAY(kept, objectives, to_objective, goal->objectives, goal->objective_count) ||
            !TO_ARRAY(kept, constraints, to_constraint, goal->constraints, goal->constraint_count))
            return NULL;
    }
    return goals;
}

FUNCTION(records_judge)
{
    PyObject *capsules, *rows, *kept = PyList_New(0), *result = NULL;
    const plumb_records *const *models;
    const plumb_goal **goals;
    plumb_standing standing;
    size_t count;
    if (kept && PyArg_ParseTuple(args, "OO!", &capsules, &PyTuple_Type, &rows) &&
        TO_ARRAY(kept, capsules, to_records, models, count) &&
        (goals = goals_of(kept, rows, (Py_ssize_t)count)) &&
        succeeded(plumb_records_judge(models, goals, count, &standing)))
        result =
            Py_BuildValue("Ndd", PyBool_FromLong(standing.passed), standing.miss, standing.score);
    Py_XDECREF(kept);
    return result;
}

FUNCTION(standing_compare)
{
    plumb_standing a, b;
    return PyArg_ParseTuple(args, "O&O&", to_standing, &a, to_standing, &b)
               ? PyLong_FromLong(plumb_standing_compare(&a, &b))
               : NULL;
}

static void free_monitor(PyObject *capsule)
{
    plumb_monitor *monitor = PyCapsule_GetPointer(capsule, MONITOR);
    UNLOCKED(plumb_monitor_free(monitor));
}

FUNCTION(monitor_start)
{
    plumb_monitor_options o = {sizeof o};
    plumb_monitor *monitor = NULL;
    plumb_error *err;
    PyObject *gpus, *kept = PyList_New(0), *capsule = NULL;
    int skip_cpu, skip_gpus;
    if (kept &&
        PyArg_ParseTuple(args, "dippOzz", &o.interval_s, &o.process, &skip_cpu, &skip_gpus, &gpus,
                         &o.metrics_url, &o.token) &&
        TO_ARRAY(kept, gpus, to_text, o.gpus.items, o.gpus.count)) {
        o.skip_cpu = skip_cpu;
        o.skip_gpus = skip_gpus;
        UNLOCKED(err = plumb_monitor_start(&o, &monitor));
        capsule = succeeded(err) ? PyCapsule_New(monitor, MONITOR, free_monitor) : NULL;
    }
    if (!capsule)
        plumb_monitor_free(monitor);
    Py_XDECREF(kept);
    return capsule;
}

FUNCTION(monitor_stop)
{
    plumb_records *records;
    plumb_error *err;
    PyObject *capsule;
    plumb_monitor *monitor =
        PyArg_ParseTuple(args, "O", &capsule) ? PyCapsule_GetPointer(capsule, MONITOR) : NULL;
    if (!monitor)
        return NULL;
    UNLOCKED(err = plumb_monitor_stop(monitor, &records));
    return capsule_of(err, &records);
}

#define ROW(name) {#name, name, METH_VARARGS}

PyMethodDef record_functions[] = {
    ROW(record_types),
    ROW(record_tag),
    ROW(record_compare),
    ROW(record_add),
    ROW(records_new),
    ROW(records_parse),
    ROW(records_insert),
    ROW(records_total),
    ROW(records_tags),
    ROW(records_get),
    ROW(records_filter),
    ROW(records_aggregate),
    ROW(records_group),
    ROW(records_merge),
    ROW(records_judge),
    ROW(standing_compare),
    ROW(monitor_start),
    ROW(monitor_stop),
    {0},
};
