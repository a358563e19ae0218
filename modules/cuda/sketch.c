/* Describing operations to cuDNN. */
#include "sketch.h"

enum { FIRST_VIRTUAL = 100 };

static void note(sketch *s, const void *bytes, size_t size)
{
    if (!(s->failed |= s->key_size + size > sizeof s->key)) {
        memcpy(s->key + s->key_size, bytes, size);
        s->key_size += size;
    }
}

descriptor sketch_start(sketch *s, cudnnBackendDescriptorType_t type)
{
    descriptor d = NULL;
    s->failed =
        s->failed || s->count == MOST_DESCRIPTORS || nv.cudnnBackendCreateDescriptor(type, &d);
    if (!s->failed)
        s->all[s->count++] = d;
    return d;
}

void sketch_set(sketch *s, descriptor d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    size_t each = type == CUDNN_TYPE_INT64 ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    note(s, &name, sizeof name);
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR && type != CUDNN_TYPE_HANDLE)
        note(s, values, (size_t)count * each);
    s->failed = s->failed || nv.cudnnBackendSetAttribute(d, name, type, count, values);
}

void sketch_link(sketch *s, descriptor d, cudnnBackendAttributeName_t name, descriptor other)
{
    sketch_set(s, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&other);
}

descriptor sketch_finish(sketch *s, descriptor d)
{
    s->failed = s->failed || nv.cudnnBackendFinalize(d);
    return d;
}

void sketch_add_operation(sketch *s, descriptor d)
{
    s->operations[s->operation_count++] = sketch_finish(s, d);
}

static descriptor start_tensor(sketch *s, const plumb_operand *operand, int64_t number)
{
    cudnnDataType_t type = operand->dtype == PLUMB_FLOAT32   ? CUDNN_DATA_FLOAT
                           : operand->dtype == PLUMB_FLOAT16 ? CUDNN_DATA_HALF
                                                             : CUDNN_DATA_BFLOAT16;
    int64_t alignment = 1 << __builtin_ctz((unsigned)operand->skew | VECTOR_BYTES);
    descriptor d = sketch_start(s, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, operand->rank, operand->dims);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, operand->rank, operand->strides);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &number);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    return d;
}

descriptor sketch_tensor(sketch *s, const plumb_operand *operand)
{
    return sketch_finish(s, start_tensor(s, operand, (int64_t)++s->tensor_count));
}

descriptor sketch_scalar(sketch *s, float value)
{
    const plumb_operand one = {PLUMB_FLOAT32, 4, {1, 1, 1, 1}, {1, 1, 1, 1}};
    descriptor d = start_tensor(s, &one, (int64_t)++s->tensor_count);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    s->has_scalar = true;
    s->scalar = value;
    return sketch_finish(s, d);
}

descriptor sketch_virtual(sketch *s, const plumb_operand *like, plumb_dtype dtype)
{
    plumb_operand shape = *like;
    shape.dtype = dtype;
    descriptor d = start_tensor(s, &shape, FIRST_VIRTUAL + (int64_t)s->virtual_count++);
    sketch_set(s, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return sketch_finish(s, d);
}

descriptor sketch_pointwise(sketch *s, cudnnPointwiseMode_t mode, descriptor x, descriptor b,
                            descriptor y)
{
    descriptor how = sketch_start(s, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    descriptor d = sketch_start(s, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    sketch_set(s, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    sketch_set(s, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
               &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    sketch_link(s, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, sketch_finish(s, how));
    sketch_link(s, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    if (b)
        sketch_link(s, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b);
    sketch_link(s, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    sketch_add_operation(s, d);
    s->clips |= mode == CUDNN_POINTWISE_RELU_FWD;
    return y;
}
