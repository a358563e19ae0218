/* Tensors to and from DLPack, in both its older and its versioned form. */
#include "native.h"

#include <dlpack/dlpack.h>

static const struct {
    plumb_dtype dtype;
    uint8_t code, bits;
} types[] = {
    {PLUMB_FLOAT32, kDLFloat, 32},
    {PLUMB_UINT8, kDLUInt, 8},
    {PLUMB_INT64, kDLInt, 64},
    {PLUMB_FLOAT16, kDLFloat, 16},
    {PLUMB_FLOAT64, kDLFloat, 64},
    {PLUMB_BFLOAT16, kDLBfloat, 16},
    {PLUMB_INT8, kDLInt, 8},
    {PLUMB_INT16, kDLInt, 16},
    {PLUMB_INT32, kDLInt, 32},
    {PLUMB_UINT16, kDLUInt, 16},
    {PLUMB_UINT32, kDLUInt, 32},
    {PLUMB_UINT64, kDLUInt, 64},
    {PLUMB_BOOL, kDLBool, 8},
    {PLUMB_COMPLEX64, kDLComplex, 64},
    {PLUMB_COMPLEX128, kDLComplex, 128},
    {PLUMB_FLOAT8E4M3FN, kDLFloat8_e4m3fn, 8},
    {PLUMB_FLOAT8E4M3FNUZ, kDLFloat8_e4m3fnuz, 8},
    {PLUMB_FLOAT8E5M2, kDLFloat8_e5m2, 8},
    {PLUMB_FLOAT8E5M2FNUZ, kDLFloat8_e5m2fnuz, 8},
    {PLUMB_FLOAT8E8M0, kDLFloat8_e8m0fnu, 8},
    {PLUMB_UNDEFINED},
};

static const char plain[] = "dltensor", versioned[] = "dltensor_versioned";

static void release_plain(void *object)
{
    DLManagedTensor *managed = object;
    if (managed->deleter)
        managed->deleter(managed);
}

static void release_versioned(void *object)
{
    DLManagedTensorVersioned *managed = object;
    if (managed->deleter)
        managed->deleter(managed);
}

/* PLUMB_UNDEFINED unless it is row-major, of a known type, and in memory that Plumb can read. */
static plumb_dtype shareable_type(const DLTensor *t)
{
    bool dense = t->ndim >= 0 && t->ndim <= PLUMB_MAX_RANK, empty = false;
    uint64_t stride = 1;
    size_t i = 0;
    for (int axis = dense ? t->ndim : 0; axis-- > 0; stride *= (uint64_t)t->shape[axis]) {
        dense &= !t->strides || t->shape[axis] == 1 || (uint64_t)t->strides[axis] == stride;
        empty |= t->shape[axis] == 0;
    }
    while (types[i].dtype && (types[i].code != t->dtype.code || types[i].bits != t->dtype.bits))
        i++;
    DLDeviceType device = t->device.device_type;
    bool readable = device == kDLCPU || device == kDLCUDAHost || device == kDLCUDA;
    return (dense || empty) && readable && t->dtype.lanes == 1 ? types[i].dtype : PLUMB_UNDEFINED;
}

/* Its maker has had the default stream wait for its values. */
static plumb_error *share_from_gpu(const DLTensor *t, plumb_dtype dtype, plumb_release *release,
                                   void *managed, plumb_tensor **out)
{
    plumb_device_buffer *buffer;
    char memory[32];
    snprintf(memory, sizeof memory, "cuda:%d", t->device.device_id);
    plumb_error *err = plumb_device_buffer_wrap(memory, dtype, t->ndim, t->shape,
                                                (char *)t->data + t->byte_offset, &buffer);
    if (err) {
        release(managed);
        return err;
    }
    plumb_device_buffer_set_owner(buffer, release, managed);
    PyThreadState *state = PyEval_SaveThread();
    err = plumb_device_buffer_wait(buffer);
    PyEval_RestoreThread(state);
    err = err ? err : plumb_device_buffer_tensor(buffer, out);
    plumb_device_buffer_free(buffer);
    return err;
}

bool tensor_from_capsule(PyObject *capsule, plumb_tensor **out)
{
    bool is_versioned = PyCapsule_IsValid(capsule, versioned);
    void *managed = PyCapsule_GetPointer(capsule, is_versioned ? versioned : plain);
    *out = NULL;
    if (!managed)
        return false;
    if (is_versioned && ((DLManagedTensorVersioned *)managed)->version.major != 1)
        return true;
    const DLTensor *t = is_versioned ? &((DLManagedTensorVersioned *)managed)->dl_tensor
                                     : &((DLManagedTensor *)managed)->dl_tensor;
    plumb_release *release = is_versioned ? release_versioned : release_plain;
    plumb_dtype dtype = shareable_type(t);
    if (!dtype)
        return true;
    if (PyCapsule_SetName(capsule, is_versioned ? "used_dltensor_versioned" : "used_dltensor") < 0)
        return false;
    if (t->device.device_type == kDLCUDA)
        return check(share_from_gpu(t, dtype, release, managed, out), false);
    return check(plumb_tensor_wrap(dtype, t->ndim, t->shape,
                                   t->data ? (char *)t->data + t->byte_offset : NULL, release,
                                   managed, out),
                 false);
}

typedef struct {
    PyObject base;
    plumb_tensor *tensor;
} tensor_object;

typedef struct {
    DLManagedTensor plain;
    DLManagedTensorVersioned versioned;
    plumb_tensor *tensor;
    int64_t strides[];
} export;

plumb_tensor *tensor_of(PyObject *self)
{
    return ((tensor_object *)self)->tensor;
}

PyObject *tensor_object_new(const plumb_tensor *tensor)
{
    PyObject *self = PyType_GenericAlloc(tensor_type, 0);
    if (self)
        ((tensor_object *)self)->tensor = plumb_tensor_retain(tensor);
    return self;
}

static void tensor_dealloc(PyObject *self)
{
    plumb_tensor_free(tensor_of(self));
    PyObject_Free(self);
    Py_DECREF((PyObject *)tensor_type);
}

static DLDevice device_of(const plumb_tensor *tensor)
{
    const plumb_device_buffer *buffer = plumb_tensor_device_buffer(tensor);
    const char *number = buffer ? strchr(plumb_device_buffer_memory(buffer), ':') : NULL;
    return (DLDevice){buffer ? kDLCUDA : kDLCPU,
                      number ? (int32_t)strtol(number + 1, NULL, 10) : 0};
}

/* Needs no GIL. The next run may write to this memory, so kernels that still read it go first. */
static void export_free(export *e)
{
    const plumb_device_buffer *buffer = plumb_tensor_device_buffer(e->tensor);
    plumb_error_free(buffer ? plumb_device_buffer_wait(buffer) : NULL);
    plumb_tensor_free(e->tensor);
    free(e);
}

static void delete_plain(DLManagedTensor *managed)
{
    export_free(managed->manager_ctx);
}

static void delete_versioned(DLManagedTensorVersioned *managed)
{
    export_free(managed->manager_ctx);
}

static void drop_if_unused(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, plain))
        release_plain(PyCapsule_GetPointer(capsule, plain));
    else if (PyCapsule_IsValid(capsule, versioned))
        release_versioned(PyCapsule_GetPointer(capsule, versioned));
}

static PyObject *capsule_of(const plumb_tensor *tensor, bool with_version, uint64_t flags)
{
    const plumb_device_buffer *buffer = plumb_tensor_device_buffer(tensor);
    const void *data = buffer ? plumb_device_buffer_view(buffer).data : NULL;
    int rank = plumb_tensor_rank(tensor);
    size_t type = 0;
    while (types[type].dtype && types[type].dtype != plumb_tensor_dtype(tensor))
        type++;
    if (!types[type].dtype)
        return PyErr_Format(PyExc_BufferError, "DLPack has no %s",
                            plumb_dtype_name(plumb_tensor_dtype(tensor)));
    if (!buffer && !check(plumb_tensor_data(tensor, &data), false))
        return NULL;
    export *e = malloc(sizeof *e + (size_t)rank * sizeof *e->strides);
    if (!e)
        return PyErr_NoMemory();
    DLTensor t = {(void *)data,
                  device_of(tensor),
                  rank,
                  {types[type].code, types[type].bits, 1},
                  (int64_t *)plumb_tensor_dims(tensor),
                  e->strides};
    *e = (export){
        {t, e, delete_plain}, {{1, 0}, e, delete_versioned, flags, t}, plumb_tensor_retain(tensor)};
    for (int64_t axis = rank, stride = 1; axis-- > 0; stride *= t.shape[axis] ? t.shape[axis] : 1)
        e->strides[axis] = stride;
    PyObject *capsule = with_version ? PyCapsule_New(&e->versioned, versioned, drop_if_unused)
                                     : PyCapsule_New(&e->plain, plain, drop_if_unused);
    if (!capsule)
        export_free(e);
    return capsule;
}

/* In the host's memory, wherever the tensor is. */
static PyObject *capsule_of_copy(const plumb_tensor *tensor, bool with_version)
{
    plumb_tensor *copy = NULL;
    PyObject *capsule = check(tensor_copy(tensor, &copy), false)
                            ? capsule_of(copy, with_version, DLPACK_FLAG_BITMASK_IS_COPIED)
                            : NULL;
    plumb_tensor_free(copy);
    return capsule;
}

static PyObject *tensor_device(PyObject *self, PyObject *unused)
{
    DLDevice device = device_of(tensor_of(self));
    (void)unused;
    return Py_BuildValue("ii", (int)device.device_type, (int)device.device_id);
}

/* Its values are ready on every stream. */
static PyObject *tensor_dlpack(PyObject *self, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    PyObject *stream, *version = Py_None, *device = Py_None, *copy = Py_None;
    DLDevice own = device_of(tensor_of(self));
    int major = 0, minor, type = (int)own.device_type, number = own.device_id;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$OOOO", names, &stream, &version, &device,
                                     &copy) ||
        (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)) ||
        (device != Py_None && !PyArg_Parse(device, "(ii)", &type, &number)))
        return NULL;
    bool moves = type != (int)own.device_type || number != own.device_id;
    int copies = copy == Py_None ? moves : PyObject_IsTrue(copy);
    if (copies < 0)
        return NULL;
    if (copies ? type != kDLCPU || number : moves)
        return PyErr_Format(PyExc_BufferError,
                            "it can be shared where it is, or copied to the host, and no more");
    return copies ? capsule_of_copy(tensor_of(self), major >= 1)
                  : capsule_of(tensor_of(self), major >= 1, 0);
}

static PyObject *tensor_shape(PyObject *self, void *unused)
{
    int rank = plumb_tensor_rank(tensor_of(self));
    PyObject *shape = PyTuple_New(rank);
    (void)unused;
    for (int axis = 0; shape && axis < rank; axis++) {
        PyObject *size = PyLong_FromLongLong(plumb_tensor_dims(tensor_of(self))[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *tensor_dtype(PyObject *self, void *unused)
{
    (void)unused;
    return PyUnicode_FromString(plumb_dtype_name(plumb_tensor_dtype(tensor_of(self))));
}

static PyMethodDef methods[] = {
    {"__dlpack__", (PyCFunction)(void (*)(void))tensor_dlpack, METH_VARARGS | METH_KEYWORDS},
    {"__dlpack_device__", tensor_device, METH_NOARGS},
    {0},
};

static PyGetSetDef properties[] = {{"shape", tensor_shape}, {"dtype", tensor_dtype}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A result that any library's from_dlpack takes without a copy."},
    {Py_tp_dealloc, (void *)tensor_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec tensor_spec = {"plumb.Tensor", sizeof(tensor_object), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
