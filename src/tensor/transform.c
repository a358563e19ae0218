#include "tensor/transform.h"

#include <math.h>

plumb_error *tensor_reshape(const plumb_tensor *tensor, int rank, const int64_t *dims,
                            plumb_tensor **out)
{
    size_t count, size;
    *out = NULL;
    TRY(shape_measure(tensor->dtype, rank, dims, &count, &size));
    if (count != tensor->count)
        return error_invalid("%zu elements cannot take a shape of %zu", tensor->count, count);
    if (tensor->on_device)
        return tensor_on_device(tensor->dtype, rank, dims, tensor->on_device, out);
    return tensor_view(tensor->dtype, rank, dims, &tensor->source, out);
}

plumb_error *tensor_on_host(const plumb_tensor *tensor, size_t offset, int rank,
                            const int64_t *dims, plumb_tensor **out)
{
    const void *elements;
    *out = NULL;
    TRY(plumb_tensor_data(tensor, &elements));
    blob *copy = tensor->copy;
    tensor_source part = {copy && copy->data == elements ? copy : tensor->source.owner,
                          span_from((span){elements, tensor->size}, offset)};
    return tensor_view(tensor->dtype, rank, dims, &part, out);
}

static void gather(const plumb_tensor *tensor, const uint8_t *from, const int *order, uint8_t *to)
{
    size_t strides[PLUMB_MAX_RANK], size = (size_t)dtype_of(tensor->dtype)->bits / 8, source = 0;
    int64_t index[PLUMB_MAX_RANK] = {0};
    size_t stride = tensor->count;
    for (int axis = 0; axis < tensor->rank; axis++)
        strides[axis] = stride /= (size_t)MAX(tensor->dims[axis], 1);
    for (size_t i = 0; i < tensor->count; i++) {
        if (size)
            memcpy(to + i * size, from + source * size, size);
        else
            element_set(tensor->dtype, to, i, element_get(tensor->dtype, from, source));
        for (int axis = MAX(tensor->rank, 0) - 1; axis >= 0; axis--) {
            source += strides[order[axis]];
            if (++index[axis] < tensor->dims[order[axis]])
                break;
            source -= strides[order[axis]] * (size_t)index[axis];
            index[axis] = 0;
        }
    }
}

plumb_error *tensor_transpose(const plumb_tensor *tensor, const int *order, plumb_tensor **out)
{
    int64_t dims[PLUMB_MAX_RANK];
    const void *from;
    uint8_t *to;
    *out = NULL;
    for (int axis = 0; axis < tensor->rank; axis++)
        dims[axis] = tensor->dims[order[axis]];
    TRY(plumb_tensor_data(tensor, &from));
    TRY(tensor_alloc(tensor->dtype, tensor->rank, dims, out, &to));
    gather(tensor, from, order, to);
    if (tensor->dtype != PLUMB_STRING)
        return NULL;
    /* These strings still point into the old tensor. */
    plumb_tensor *borrowing = *out;
    plumb_error *err = plumb_tensor_new(PLUMB_STRING, tensor->rank, dims, to, out);
    plumb_tensor_free(borrowing);
    return err;
}

plumb_error *tensor_fit_shape(const plumb_tensor *tensor, int rank, const int64_t *dims,
                              bool *transposed, plumb_tensor **out)
{
    int order[PLUMB_MAX_RANK], placed = 0;
    bool used[PLUMB_MAX_RANK] = {0}, moved = false;
    for (int target = 0; rank == tensor->rank && target < rank && placed == target; target++) {
        for (int axis = 0; axis < rank && placed == target; axis++) {
            if (used[axis] || tensor->dims[axis] != dims[target])
                continue;
            used[axis] = true;
            moved |= axis != target;
            order[placed++] = axis;
        }
    }
    *transposed = moved && placed == rank;
    return *transposed ? tensor_transpose(tensor, order, out)
                       : tensor_reshape(tensor, rank, dims, out);
}

static plumb_error *cast_block(plumb_dtype from, const uint8_t *bytes, size_t count,
                               plumb_dtype dtype, uint8_t *to)
{
    long double lowest, highest;
    bool to_float = dtype_of(dtype)->kind == KIND_FLOAT;
    if (dtype == PLUMB_FLOAT32 && dtype_fits_float32(from)) {
        elements_to_float(from, bytes, count, (void *)to);
        return NULL;
    }
    if (from == PLUMB_UINT8 && to_float && dtype_of(dtype)->bits >= 16) {
        double pixels[TENSOR_BLOCK];
        elements_to_double(from, bytes, count, pixels);
        elements_from_double(dtype, pixels, count, to);
        return NULL;
    }
    dtype_limits(dtype, &lowest, &highest);
    for (size_t i = 0; i < count; i++) {
        long double value = element_get(from, bytes, i);
        bool fits = value >= lowest && value <= highest && (to_float || value == truncl(value));
        if (fits || to_float)
            element_set(dtype, to, i, value);
        if (!fits && to_float && !isfinite(value)) {
            long double kept = element_get(dtype, to, i);
            fits = isnan(value) ? isnan(kept) : kept == value;
        }
        if (!fits)
            return error_invalid("%s cannot hold the value %.10Lg", plumb_dtype_name(dtype), value);
    }
    return NULL;
}

plumb_error *tensor_cast(const plumb_tensor *tensor, plumb_dtype dtype, plumb_tensor **out)
{
    block_room room;
    uint8_t *to;
    *out = NULL;
    if (tensor->dtype == dtype) {
        *out = plumb_tensor_retain(tensor);
        return NULL;
    }
    if (!dtype_is_real(tensor->dtype) || !dtype_is_real(dtype))
        return error_invalid("%s cannot be cast to %s", plumb_dtype_name(tensor->dtype),
                             plumb_dtype_name(dtype));
    TRY(tensor_verify(tensor));
    plumb_error *err = tensor_alloc(dtype, tensor->rank, tensor->dims, out, &to);
    for (size_t start = 0; start < tensor->count && !err; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, tensor->count - start);
        const uint8_t *bytes = tensor_block(tensor, start, count, &room);
        err = bytes ? cast_block(tensor->dtype, bytes, count, dtype,
                                 to + start * (size_t)dtype_of(dtype)->bits / 8)
                    : error_damaged_tensor();
    }
    tensor_evict(tensor, 0, tensor->count);
    if (err) {
        plumb_tensor_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *tensor_as_real(const plumb_tensor *tensor, plumb_tensor **out)
{
    int64_t dims[PLUMB_MAX_RANK + 1];
    if (dtype_of(tensor->dtype)->kind != KIND_COMPLEX) {
        *out = plumb_tensor_retain(tensor);
        return NULL;
    }
    memcpy(dims, tensor->dims, (size_t)tensor->rank * sizeof *dims);
    dims[tensor->rank] = 2;
    return tensor_view(tensor->dtype == PLUMB_COMPLEX64 ? PLUMB_FLOAT32 : PLUMB_FLOAT64,
                       tensor->rank + 1, dims, &tensor->source, out);
}
