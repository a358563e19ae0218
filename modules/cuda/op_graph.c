/* Describing operations to cuDNN. */
#include "op_graph.h"

enum { FIRST_VIRTUAL = 100 };

static void note(op_graph *g, const void *bytes, size_t size)
{
    if (!(g->failed |= g->key_size + size > sizeof g->key)) {
        memcpy(g->key + g->key_size, bytes, size);
        g->key_size += size;
    }
}

descriptor op_graph_start(op_graph *g, cudnnBackendDescriptorType_t type)
{
    descriptor d = NULL;
    g->failed =
        g->failed || g->count == MOST_DESCRIPTORS || nv.cudnnBackendCreateDescriptor(type, &d);
    if (!g->failed)
        g->all[g->count++] = d;
    return d;
}

void op_graph_set(op_graph *g, descriptor d, cudnnBackendAttributeName_t name,
                  cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    size_t each = type == CUDNN_TYPE_INT64 ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    note(g, &name, sizeof name);
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR && type != CUDNN_TYPE_HANDLE)
        note(g, values, (size_t)count * each);
    g->failed = g->failed || nv.cudnnBackendSetAttribute(d, name, type, count, values);
}

void op_graph_link(op_graph *g, descriptor d, cudnnBackendAttributeName_t name, descriptor other)
{
    op_graph_set(g, d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&other);
}

descriptor op_graph_finish(op_graph *g, descriptor d)
{
    g->failed = g->failed || nv.cudnnBackendFinalize(d);
    return d;
}

void op_graph_add_operation(op_graph *g, descriptor d)
{
    g->operations[g->operation_count++] = op_graph_finish(g, d);
}

static descriptor start_tensor(op_graph *g, const plumb_operand *operand, int64_t number)
{
    cudnnDataType_t type = operand->dtype == PLUMB_FLOAT32   ? CUDNN_DATA_FLOAT
                           : operand->dtype == PLUMB_FLOAT16 ? CUDNN_DATA_HALF
                                                             : CUDNN_DATA_BFLOAT16;
    int64_t alignment = 1 << __builtin_ctz((unsigned)operand->skew | VECTOR_BYTES);
    descriptor d = op_graph_start(g, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, operand->rank,
                 operand->dims);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, operand->rank,
                 operand->strides);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &number);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    return d;
}

descriptor op_graph_tensor(op_graph *g, const plumb_operand *operand)
{
    return op_graph_finish(g, start_tensor(g, operand, (int64_t)++g->tensor_count));
}

descriptor op_graph_scalar(op_graph *g, float value)
{
    const plumb_operand one = {PLUMB_FLOAT32, 4, {1, 1, 1, 1}, {1, 1, 1, 1}};
    descriptor d = start_tensor(g, &one, (int64_t)++g->tensor_count);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    g->has_scalar = true;
    g->scalar = value;
    return op_graph_finish(g, d);
}

descriptor op_graph_virtual(op_graph *g, const plumb_operand *like, plumb_dtype dtype)
{
    plumb_operand shape = *like;
    shape.dtype = dtype;
    descriptor d = start_tensor(g, &shape, FIRST_VIRTUAL + (int64_t)g->virtual_count++);
    op_graph_set(g, d, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &(bool){true});
    return op_graph_finish(g, d);
}

descriptor op_graph_pointwise(op_graph *g, cudnnPointwiseMode_t mode, descriptor x, descriptor b,
                              descriptor y)
{
    descriptor how = op_graph_start(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    descriptor d = op_graph_start(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    op_graph_set(g, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode);
    op_graph_set(g, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1,
                 &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, op_graph_finish(g, how));
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
    if (b)
        op_graph_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b);
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    op_graph_add_operation(g, d);
    g->clips |= mode == CUDNN_POINTWISE_RELU_FWD;
    return y;
}
