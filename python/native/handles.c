/* A handle holds a capsule, and so does each call that uses it. The object goes with the last of
 * them, so closing a handle never pulls it from under another thread. */
#include "native.h"

HANDLE_KIND(model_kind, "model", plumb_model_free, false);
HANDLE_KIND(data_kind, "data", plumb_data_free, false);
/* Rendering a report may add details to it. */
HANDLE_KIND(result_kind, "result", plumb_result_free, true);
HANDLE_KIND(findings_kind, "findings", plumb_findings_free, false);
HANDLE_KIND(diagnosis_kind, "diagnosis", plumb_diagnosis_free, true);
HANDLE_KIND(study_kind, "study", plumb_study_free, false);

static const char cell_name[] = "plumb.cell";

typedef struct {
    const handle_kind *kind;
    void *pointer;
    bool owned;
    call *keeper;
    PyThread_type_lock lock; /* Made when it is first needed. */
    unsigned long holder;
} cell;

typedef struct {
    PyObject base;
    const handle_kind *kind;
    PyObject *capsule; /* NULL once it is closed. */
} handle_object;

static cell *cell_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, cell_name);
}

static void cell_clear(const cell *held)
{
    if (held->owned && held->pointer)
        UNLOCKED(held->kind->release(held->pointer));
    if (held->keeper)
        Py_DECREF(held->keeper->self);
    if (held->lock)
        PyThread_free_lock(held->lock);
}

static void cell_free(PyObject *capsule)
{
    cell *held = cell_of(capsule);
    cell_clear(held);
    PyMem_Free(held);
}

static PyObject *handle_of(bool fine, cell contents)
{
    cell *held = fine ? PyMem_Malloc(sizeof *held) : NULL;
    PyObject *capsule = held ? PyCapsule_New(held, cell_name, cell_free) : NULL;
    if (contents.keeper)
        Py_INCREF(contents.keeper->self);
    if (!capsule) {
        cell_clear(&contents);
        PyMem_Free(held);
        return fine ? PyErr_NoMemory() : NULL;
    }
    *held = contents;
    handle_object *self = (handle_object *)PyType_GenericAlloc(handle_type, 0);
    if (self)
        *self = (handle_object){self->base, contents.kind, capsule};
    else
        Py_DECREF(capsule);
    return (PyObject *)self;
}

PyObject *handle_new(bool fine, const handle_kind *kind, void *pointer, call *keeper)
{
    return handle_of(fine, (cell){kind, pointer, true, keeper});
}

PyObject *handle_lend(call *c, const handle_kind *kind, const void *pointer)
{
    return pointer ? handle_of(true, (cell){kind, (void *)pointer, false, c}) : Py_NewRef(Py_None);
}

const handle_kind *handle_kind_of(PyObject *object)
{
    return Py_TYPE(object) == handle_type ? ((handle_object *)object)->kind : NULL;
}

static bool take_turn(call *c, PyObject *capsule)
{
    enum { SLICE_US = 50000 };
    cell *held = cell_of(capsule);
    int mine = c->locked ? PySequence_Contains(c->locked, capsule) : 0;
    if (mine)
        return mine > 0;
    if (held->holder == PyThread_get_thread_ident())
        return check(plumb_error_new(PLUMB_INVALID, "the %s cannot be used by its own callback",
                                     held->kind->name),
                     true);
    if ((!held->lock && !(held->lock = PyThread_allocate_lock())) ||
        (!c->locked && !(c->locked = PyList_New(0))))
        return PyErr_NoMemory() != NULL;
    bool taken = PyThread_acquire_lock(held->lock, NOWAIT_LOCK);
    while (!taken && PyErr_CheckSignals() == 0)
        UNLOCKED(taken = PyThread_acquire_lock_timed(held->lock, SLICE_US, 0) == PY_LOCK_ACQUIRED);
    if (taken && PyList_Append(c->locked, capsule) < 0) {
        PyThread_release_lock(held->lock);
        return false;
    }
    held->holder = taken ? PyThread_get_thread_ident() : held->holder;
    return taken;
}

void handles_unlock(PyObject *locked)
{
    for (Py_ssize_t i = 0; i < PyList_Size(locked); i++) {
        cell *held = cell_of(PyList_GetItem(locked, i));
        held->holder = 0;
        PyThread_release_lock(held->lock);
    }
}

bool call_use(call *c, PyObject *handle, const handle_kind *kind, void *out)
{
    assert(kind);
    if (handle_kind_of(handle) != kind)
        return wrong_type(kind->name, "a handle of that kind", handle);
    PyObject *capsule = ((handle_object *)handle)->capsule;
    if (!capsule)
        return check(plumb_error_new(PLUMB_INVALID, "the %s is closed", kind->name), true);
    *(void **)out = cell_of(capsule)->pointer;
    return call_keep(c, Py_NewRef(capsule)) && (!kind->exclusive || take_turn(c, capsule));
}

void call_inherit_stop(call *c, PyObject *handle)
{
    PyObject *capsule = handle_kind_of(handle) ? ((handle_object *)handle)->capsule : NULL;
    c->inherited = capsule ? cell_of(capsule)->keeper : NULL;
}

static PyObject *handle_close(PyObject *self, PyObject *unused)
{
    (void)unused;
    Py_CLEAR(((handle_object *)self)->capsule);
    return Py_NewRef(Py_None); /* From 3.12 on, Py_RETURN_NONE takes no reference. */
}

static PyObject *handle_closed(PyObject *self, void *unused)
{
    (void)unused;
    return PyBool_FromLong(!((handle_object *)self)->capsule);
}

static void handle_dealloc(PyObject *self)
{
    Py_XDECREF(((handle_object *)self)->capsule);
    PyObject_Free(self);
    Py_DECREF((PyObject *)handle_type);
}

static PyMethodDef methods[] = {{"close", handle_close, METH_NOARGS}, {0}};
static PyGetSetDef properties[] = {{"closed", handle_closed}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)handle_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec handle_spec = {"plumb._native.Handle", sizeof(handle_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
