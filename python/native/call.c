/* A call of the library: its memory, its log, its callbacks' exceptions, and Ctrl-C. */
#include "native.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char call_name[] = "plumb.call", owned_name[] = "plumb.owned";

/* The innermost call that this thread is in. */
static _Thread_local call *current;

static void tell(void *context, plumb_log_level level, const char *message)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *told = PyObject_CallFunction(hooks.note, "iy", (int)level, message);
    if (!told && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_WriteUnraisable(hooks.note);
    else if (!told)
        plumb_error_free(call_failed(context));
    Py_XDECREF(told);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
}

static void call_free(PyObject *capsule)
{
    call *c = PyCapsule_GetPointer(capsule, call_name);
    /* A list lets go of its last item first, so nothing outlives what it was made from. */
    Py_XDECREF(c->kept);
    Py_XDECREF(c->raised);
    PyMem_Free(c);
}

call *call_new(void)
{
    call *c = PyMem_Malloc(sizeof *c);
    if (!c)
        return (call *)PyErr_NoMemory();
    *c = (call){.observer = {tell, NULL, c}, .self = PyCapsule_New(c, call_name, call_free)};
    if (!c->self) {
        PyMem_Free(c);
        return NULL;
    }
    return (c->kept = PyList_New(0)) ? c : (call *)call_end(c, NULL);
}

PyObject *call_end(call *c, PyObject *result)
{
    if (c && c->locked) {
        handles_unlock(c->locked);
        Py_CLEAR(c->locked);
    }
    if (c)
        Py_DECREF(c->self);
    return result;
}

bool call_keep(call *c, PyObject *object)
{
    bool fine = object && PyList_Append(c->kept, object) == 0;
    Py_XDECREF(object);
    return fine;
}

static void release_owned(PyObject *capsule)
{
    ((plumb_release *)PyCapsule_GetContext(capsule))(PyCapsule_GetPointer(capsule, owned_name));
}

bool call_own(call *c, plumb_release *release, void *pointer)
{
    PyObject *capsule = PyCapsule_New(pointer, owned_name, release_owned);
    if (capsule)
        PyCapsule_SetContext(capsule, (void *)release);
    else
        release(pointer);
    return call_keep(c, capsule);
}

void *call_alloc(call *c, size_t count, size_t size)
{
    void *memory = PyMem_Calloc(count, size);
    return !memory ? PyErr_NoMemory() : call_own(c, PyMem_Free, memory) ? memory : NULL;
}

static void stop_call(call *c)
{
    __atomic_store_n(&c->stop, 1, __ATOMIC_RELAXED);
    if (c->inherited)
        stop_call(c->inherited);
}

/* Such as KeyboardInterrupt or SystemExit. */
static bool ends_program(PyObject *exception)
{
    return exception && !PyErr_GivenExceptionMatches(exception, PyExc_Exception);
}

static void note_exception(call *c, PyObject *exception)
{
    if (!exception || ends_program(c->raised))
        return;
    PyObject *earlier = c->raised;
    c->raised = Py_NewRef(exception);
    Py_XDECREF(earlier);
    if (ends_program(exception))
        stop_call(c);
}

plumb_error *call_failed(call *c)
{
    /* A handle's callback belongs to the call that opened it, but fails the one that uses it. */
    call *failing = current ? current : c;
    PyObject *exception = take_exception();
    note_exception(failing, exception);
    plumb_error *err =
        error_for(exception, ends_program(exception) ? PLUMB_STOPPED : PLUMB_RUNTIME);
    Py_XDECREF(exception);
    exception = take_exception();
    note_exception(failing, ends_program(exception) ? exception : NULL);
    Py_XDECREF(exception);
    return err;
}

/* Python acts on a signal only between bytecodes of its main thread. So while that thread is in the
 * library, a handler of ours goes before Python's. It may run on any thread. */
static call *_Atomic listening;
static atomic_int handlers_running;
static struct sigaction pythons;

static void on_interrupt(int number, siginfo_t *info, void *context)
{
    handlers_running++;
    if (pythons.sa_flags & SA_SIGINFO)
        pythons.sa_sigaction(number, info, context);
    else
        pythons.sa_handler(number);
    for (call *c = listening; c; c = c->outer)
        stop_call(c);
    handlers_running--;
}

static bool is_ours(const struct sigaction *action)
{
    return action->sa_flags & SA_SIGINFO && action->sa_sigaction == on_interrupt;
}

static bool start_listening(call *c)
{
    struct sigaction action;
    if (c->outer ? !c->outer->listens : syscall(SYS_gettid) != getpid())
        return false;
    if (!c->outer) {
        if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_handler == SIG_DFL ||
            action.sa_handler == SIG_IGN)
            return false;
        pythons = is_ours(&action) ? pythons : action;
        action.sa_sigaction = on_interrupt;
        action.sa_flags |= SA_SIGINFO;
    }
    listening = c;
    if (!c->outer)
        sigaction(SIGINT, &action, NULL);
    return true;
}

static void stop_listening(const call *c)
{
    struct sigaction found;
    /* A callback may have set a handler of its own, which then stays. */
    if (!c->outer && sigaction(SIGINT, &pythons, &found) == 0 && !is_ours(&found))
        sigaction(SIGINT, &found, NULL);
    listening = c->outer;
    while (handlers_running)
        ;
}

void call_enter(call *c)
{
    c->outer = current;
    current = c;
    c->listens = start_listening(c);
    if (c->listens && PyErr_CheckSignals() < 0) {
        plumb_error_free(call_failed(c));
        stop_call(c);
    }
    c->thread = PyEval_SaveThread();
}

bool call_leave(call *c, plumb_error *err)
{
    PyEval_RestoreThread(c->thread);
    if (c->listens)
        stop_listening(c);
    current = c->outer;
    PyObject *raised = c->raised;
    c->raised = NULL;
    if (c->inherited)
        c->inherited->stop = 0;
    bool fine = !err && !c->stop;
    if (c->stop && !ends_program(raised) && PyErr_CheckSignals() < 0) {
        /* Python's handler has raised. */
    } else if (ends_program(raised) || (c->stop && raised)) {
        PyErr_SetObject((PyObject *)Py_TYPE(raised), raised);
    } else if (c->stop) {
        /* What was cut short has no result, though the program's handler raises nothing. */
        PyErr_SetNone(PyExc_KeyboardInterrupt);
    } else if (err) {
        PyObject *exception = exception_for(err, true);
        if (exception && raised)
            PyException_SetCause(exception, Py_NewRef(raised));
        if (exception)
            PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_XDECREF(exception);
    }
    Py_XDECREF(raised);
    plumb_error_free(err);
    return fine;
}
