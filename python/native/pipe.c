/* The base class of plumb.pipe. */
#include "native.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    PyObject base;
    plumb_pipe *pipe;
    PyObject *kept; /* The stages' names and contexts, and the call whose flag stops the opening. */
    PyObject *wrap;
} pipe_object;

static bool refuse(const char *why)
{
    return check(plumb_error_new(PLUMB_INVALID, "%s", why), false);
}

static void tell(void *context, plumb_log_level level, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *told = PyObject_CallFunction(hooks.log, "iy", (int)level, message);
    (void)context;
    if (!told)
        PyErr_WriteUnraisable(hooks.log);
    Py_XDECREF(told);
    PyGILState_Release(state);
}

/* Those that were blocked where a pipe was last opened. */
static sigset_t blocked_signals;

/* Otherwise each batch would make a thread state, and lose its thread-local data. The library's
 * threads block all signals, and so would any process that a stage starts. */
static void *thread_start(void)
{
    is_pipe_thread = true;
    PyGILState_Ensure();
    pthread_sigmask(SIG_SETMASK, &blocked_signals, NULL);
    return PyEval_SaveThread();
}

static void thread_end(void *state)
{
    PyEval_RestoreThread(state);
    PyGILState_Release(PyGILState_UNLOCKED);
}

/* `room` holds the settings, the stages and the filters, and then pointers to the last two. */
static bool read_rows(PyObject *settings, PyObject *stages, PyObject *filters, void *room,
                      plumb_pipe_options *o)
{
    plumb_pipe_setting *setting = room;
    plumb_stage *stage = (plumb_stage *)(setting + o->setting_count);
    plumb_filter *filter = (plumb_filter *)(stage + o->stage_count);
    const plumb_stage **stage_list = (const plumb_stage **)(filter + o->filter_count);
    const plumb_filter **filter_list = (const plumb_filter **)(stage_list + o->stage_count);
    bool fine = true;
    o->settings = setting;
    o->stages = stage_list;
    o->filters = filter_list;
    for (size_t i = 0; fine && i < o->setting_count; i++, setting++)
        fine = PyArg_ParseTuple(PyTuple_GetItem(settings, (Py_ssize_t)i), "zzy", &setting->node,
                                &setting->key, &setting->value);
    for (size_t i = 0; fine && i < o->stage_count; stage_list[i++] = stage++) {
        *stage = (plumb_stage){sizeof *stage, .open = stage_open, release_object, stage_run};
        fine = PyArg_ParseTuple(PyTuple_GetItem(stages, (Py_ssize_t)i), "sO", &stage->name,
                                &stage->context);
    }
    for (size_t i = 0; fine && i < o->filter_count; filter_list[i++] = filter++) {
        *filter = (plumb_filter){sizeof *filter, .decide = filter_decide};
        fine = PyArg_ParseTuple(PyTuple_GetItem(filters, (Py_ssize_t)i), "sO", &filter->name,
                                &filter->context);
    }
    return fine;
}

static PyObject *pipe_open(PyObject *object, PyObject *args)
{
    static const plumb_observer observer = {tell};
    pipe_object *self = (pipe_object *)object;
    plumb_pipe_options o = {sizeof o, .observer = &observer, thread_start, thread_end};
    PyObject *settings, *file, *stages, *filters, *wrap;
    plumb_pipe *pipe = NULL;
    if (self->kept && !refuse("a pipe is opened only once"))
        return NULL;
    if (!PyArg_ParseTuple(args, "O!SO!O!O", &PyTuple_Type, &settings, &file, &PyTuple_Type, &stages,
                          &PyTuple_Type, &filters, &wrap))
        return NULL;
    call *c = call_new();
    if (!c || !(self->kept = PyTuple_Pack(2, args, c->self)))
        return call_end(c, NULL);
    pthread_sigmask(SIG_SETMASK, NULL, &blocked_signals);
    o.stop = &c->stop;
    self->wrap = wrap;
    o.file = PyBytes_Size(file) ? PyBytes_AsString(file) : NULL;
    o.setting_count = (size_t)PyTuple_Size(settings);
    o.stage_count = (size_t)PyTuple_Size(stages);
    o.filter_count = (size_t)PyTuple_Size(filters);
    void *room = PyMem_Calloc(o.setting_count + o.stage_count + o.filter_count,
                              sizeof(plumb_stage) + sizeof(void *));
    bool fine = room ? read_rows(settings, stages, filters, room, &o) : PyErr_NoMemory() != NULL;
    fine = fine && CALL(c, plumb_pipe_open(&o, &pipe));
    self->pipe = pipe;
    PyMem_Free(room);
    return call_end(c, check_escape() && fine ? Py_NewRef(Py_None) : NULL);
}

/* A pipe cannot be closed from its own thread, so another object takes it to a new one. */
static void pass_on(const pipe_object *self)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    pipe_object *heir = (pipe_object *)PyType_GenericAlloc(pipe_type, 0);
    if (heir)
        *heir = (pipe_object){heir->base, self->pipe, self->kept, self->wrap};
    PyObject *started =
        heir ? PyObject_CallFunctionObjArgs(hooks.close_elsewhere, heir, NULL) : NULL;
    if (started)
        Py_DECREF((PyObject *)heir);
    Py_XDECREF(started);
    PyErr_Restore(type, value, traceback);
}

static void pipe_dealloc(PyObject *object)
{
    pipe_object *self = (pipe_object *)object;
    PyTypeObject *type = Py_TYPE(object);
    plumb_error *err = NULL;
    if (self->pipe)
        UNLOCKED(err = plumb_pipe_close(self->pipe));
    if (!err) {
        plumb_pipe_free(self->pipe);
        Py_XDECREF(self->kept);
    } else if (plumb_error_code(err) == PLUMB_INVALID) {
        pass_on(self);
    }
    plumb_error_free(err);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF((PyObject *)type);
}

/* NULL if its constructor has failed. */
static plumb_pipe *pipe_of(PyObject *self)
{
    if (!((pipe_object *)self)->pipe)
        refuse("the pipe is not open");
    return ((pipe_object *)self)->pipe;
}

static PyObject *interned(PyObject **kept, const char *text)
{
    return *kept ? *kept : (*kept = PyUnicode_InternFromString(text));
}

static bool forget_answer(PyObject *dict)
{
    static PyObject *result, *error;
    PyObject *keys[] = {interned(&result, "result"), interned(&error, "error")};
    for (size_t i = 0; i < 2; i++)
        if (!keys[i] || (PyDict_GetItem(dict, keys[i]) && PyDict_DelItem(dict, keys[i]) < 0))
            return false;
    return true;
}

static bool read_request(PyObject *dict, PyObject *keywords, plumb_request **out)
{
    static PyObject *event;
    if (!PyDict_Check(dict)) {
        PyObject *why =
            PyUnicode_FromFormat("a request must be a dict, and this is %R", Py_TYPE(dict));
        const char *text = why ? PyUnicode_AsUTF8AndSize(why, NULL) : NULL;
        if (text)
            refuse(text);
        Py_XDECREF(why);
        return false;
    }
    if (!forget_answer(dict) || !interned(&event, "event") ||
        (keywords && PyDict_Update(dict, keywords) < 0))
        return false;
    if (PyDict_GetItem(dict, event))
        return refuse("the key 'event' is reserved; use submit() for a future");
    return check(plumb_request_new(out), false) && request_from_dict(*out, dict, NULL) &&
           request_note_style(*out);
}

typedef struct {
    PyObject *type, *value, *traceback;
} raised;

/* Only that one runs Python's signal handlers. */
static bool is_main_thread(void)
{
    static _Thread_local int known;
    if (!known)
        known = syscall(SYS_gettid) == getpid() ? 1 : -1;
    return known > 0;
}

/* Whether a signal's handler has raised, here or in a stage on this thread. Takes the GIL. */
static bool is_interrupted(void *context)
{
    raised *interruption = context;
    PyGILState_STATE state = PyGILState_Ensure();
    if (!interruption->type && (!check_escape() || PyErr_CheckSignals() < 0))
        PyErr_Fetch(&interruption->type, &interruption->value, &interruption->traceback);
    PyGILState_Release(state);
    return interruption->type;
}

/* `requests` has room for twice the count: for all of them, and for those that can be sent. One
 * that cannot is raised after the others are answered. */
static bool call_with(pipe_object *self, PyObject *dicts, PyObject *keywords,
                      plumb_request **requests, Py_ssize_t count)
{
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    raised interruption = {0};
    plumb_request **sound = requests + count;
    size_t sound_count = 0;
    plumb_error *err;
    bool fine = true;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (read_request(PyTuple_GetItem(dicts, i), keywords, &requests[i])) {
            sound[sound_count++] = requests[i];
            continue;
        }
        if (!type)
            PyErr_Fetch(&type, &value, &traceback);
        PyErr_Clear();
        plumb_request_free(requests[i]);
        requests[i] = NULL;
    }
    UNLOCKED(err = plumb_pipe_call_unless(self->pipe, sound, sound_count,
                                          is_main_thread() ? is_interrupted : NULL, &interruption));
    for (Py_ssize_t i = 0; fine && i < count; i++)
        fine = !requests[i] ||
               request_to_dict(requests[i], PyTuple_GetItem(dicts, i), "data", self->wrap);
    if (type)
        PyErr_Restore(type, value, traceback);
    if (interruption.type)
        PyErr_Restore(interruption.type, interruption.value, interruption.traceback);
    fine = fine && !type && !interruption.type;
    if (!fine)
        plumb_error_free(err);
    fine = fine && check(err, false);
    return check_escape() && fine;
}

static PyObject *pipe_call(PyObject *self, PyObject *args, PyObject *keywords)
{
    PyObject *given;
    if (!pipe_of(self) || !PyArg_UnpackTuple(args, "pipe", 1, 1, &given))
        return NULL;
    PyObject *dicts =
        PyList_Check(given) || PyTuple_Check(given) ? PySequence_Tuple(given) : Py_NewRef(args);
    Py_ssize_t count = dicts ? PyTuple_Size(dicts) : 0;
    plumb_request **requests =
        dicts ? (plumb_request **)PyMem_Calloc(2 * (size_t)count, sizeof *requests) : NULL;
    bool fine = requests && call_with((pipe_object *)self, dicts, keywords, requests, count);
    for (Py_ssize_t i = 0; requests && i < count; i++)
        plumb_request_free(requests[i]);
    PyMem_Free((void *)requests);
    Py_XDECREF(dicts);
    return fine ? Py_NewRef(Py_None) : PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

/* The context is a tuple of the dictionary, the function and the pipe's `wrap`. */
static void call_back(void *context, plumb_request *request)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *function = PyTuple_GetItem(context, 1);
    plumb_error *own =
        request_to_dict(request, PyTuple_GetItem(context, 0), "data", PyTuple_GetItem(context, 2))
            ? NULL
            : error_from_exception();
    const plumb_error *err = own ? own : plumb_request_error(request);
    PyObject *returned = PyObject_CallFunction(
        function, "(N)", err ? exception_for(err, false) : Py_NewRef(Py_None));
    if (!returned)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(returned);
    plumb_error_free(own);
    plumb_request_free(request);
    Py_DECREF((PyObject *)context);
    PyGILState_Release(state);
}

static PyObject *pipe_submit(PyObject *self, PyObject *args)
{
    PyObject *dict, *function, *context = NULL, *wrap = ((pipe_object *)self)->wrap;
    plumb_request *request = NULL;
    if (pipe_of(self) && PyArg_UnpackTuple(args, "submit", 2, 2, &dict, &function) &&
        read_request(dict, NULL, &request) && (context = PyTuple_Pack(3, dict, function, wrap))) {
        plumb_error *err = plumb_pipe_submit(pipe_of(self), request, call_back, context);
        if (!err)
            return Py_NewRef(Py_None);
        if (request_to_dict(request, dict, "data", wrap))
            check(err, false);
        else
            plumb_error_free(err);
    }
    plumb_request_free(request);
    Py_XDECREF(context);
    return NULL;
}

static PyObject *pipe_close(PyObject *self, PyObject *unused)
{
    plumb_pipe *pipe = ((pipe_object *)self)->pipe;
    plumb_error *err = NULL;
    (void)unused;
    if (pipe)
        UNLOCKED(err = plumb_pipe_close(pipe));
    return check(err, false) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *node_stats(plumb_pipe *pipe, size_t node)
{
    uint64_t sizes[PLUMB_MAX_BATCH + 1];
    plumb_node_stats s = {sizeof s, sizes, PLUMB_MAX_BATCH + 1};
    if (!check(plumb_pipe_stats(pipe, node, &s), false))
        return NULL;
    typedef unsigned long long count;
    return Py_BuildValue(
        "sN(KKKKKKKdd)", s.node,
        PyBytes_FromStringAndSize((const char *)sizes, (Py_ssize_t)((s.max + 1) * sizeof *sizes)),
        (count)s.instances, (count)s.max, (count)s.queued, (count)s.requests, (count)s.batches,
        (count)s.failures, (count)s.expired, s.queue_s, s.run_s);
}

static PyObject *pipe_stats(PyObject *self, PyObject *unused)
{
    plumb_pipe *pipe = pipe_of(self);
    PyObject *list = pipe ? PyList_New((Py_ssize_t)plumb_pipe_node_count(pipe)) : NULL;
    (void)unused;
    for (size_t i = 0; list && i < plumb_pipe_node_count(pipe); i++) {
        PyObject *item = node_stats(pipe, i);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyMethodDef methods[] = {
    {"_open", pipe_open, METH_VARARGS},
    {"_submit", pipe_submit, METH_VARARGS},
    {"_stats", pipe_stats, METH_NOARGS},
    {"close", pipe_close, METH_NOARGS, "Refuse further calls, and wait for those in flight."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_call, (void *)pipe_call},
    {Py_tp_dealloc, (void *)pipe_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec pipe_spec = {"plumb._native.Pipe", sizeof(pipe_object), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
