/* The types, sizes and strides of a layer's operands. */
#ifndef COMMON_OPERAND_H
#define COMMON_OPERAND_H

#include "plumb/device.h"

static inline size_t dtype_size(plumb_dtype dtype)
{
    switch (dtype) {
    case PLUMB_INT64:
    case PLUMB_UINT64:
    case PLUMB_FLOAT64:
        return 8;
    case PLUMB_FLOAT32:
    case PLUMB_INT32:
    case PLUMB_UINT32:
        return 4;
    case PLUMB_FLOAT16:
    case PLUMB_BFLOAT16:
    case PLUMB_INT16:
    case PLUMB_UINT16:
        return 2;
    default:
        return 1;
    }
}

static inline bool is_16_bits(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT16 || dtype == PLUMB_BFLOAT16;
}

static inline bool is_real(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT32 || is_16_bits(dtype);
}

static inline bool is_int8(plumb_dtype dtype)
{
    return dtype == PLUMB_INT8 || dtype == PLUMB_UINT8;
}

static inline bool is_float8(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT8E4M3FN || dtype == PLUMB_FLOAT8E5M2;
}

static inline int64_t dims_product(const plumb_operand *operand, int from, int to)
{
    int64_t product = 1;
    for (int axis = from; axis < to; axis++)
        product *= operand->dims[axis];
    return product;
}

static inline int64_t operand_count(const plumb_operand *operand)
{
    return dims_product(operand, 0, operand->rank);
}

static inline size_t operand_bytes(const plumb_operand *operand)
{
    return (size_t)operand_count(operand) * dtype_size(operand->dtype);
}

/* The stride of the axis that `back` counts from the end, from 1. 0 where it broadcasts. */
static inline int64_t stride_from_end(const plumb_operand *operand, int back)
{
    int axis = operand->rank - back;
    return axis >= 0 && operand->dims[axis] > 1 ? operand->strides[axis] : 0;
}

#endif
