/* Operands as the kernels and the vendors' libraries take them. */
#include "gpu.h"

plumb_operand operand_as(const plumb_operand *like, plumb_dtype dtype, plumb_layout layout)
{
    plumb_operand dense = {dtype, like->rank, .block = 1};
    bool last = layout == PLUMB_CHANNELS_LAST;
    int64_t stride = last ? like->dims[1] : 1;
    for (int axis = like->rank - 1; axis >= 0; axis--) {
        dense.dims[axis] = like->dims[axis];
        dense.strides[axis] = last && axis == 1 ? 1 : stride;
        stride *= last && axis == 1 ? 1 : like->dims[axis];
    }
    return dense;
}

plumb_operand operand_swapped(const plumb_operand *operand)
{
    plumb_operand swapped = *operand;
    for (int back = 1; back <= 2; back++) {
        swapped.dims[operand->rank - back] = operand->dims[operand->rank - 3 + back];
        swapped.strides[operand->rank - back] = operand->strides[operand->rank - 3 + back];
    }
    return swapped;
}

bool is_aligned(const plumb_operand *operand, int axis, int64_t elements)
{
    bool aligned = operand->skew % (elements * (int64_t)dtype_size(operand->dtype)) == 0;
    for (int i = 0; i < operand->rank; i++)
        aligned &= i == axis || operand->dims[i] == 1 || operand->strides[i] % elements == 0;
    return aligned;
}

int lanes_for(const plumb_operand *operand, int64_t count)
{
    int size = (int)dtype_size(operand->dtype), lanes = MIN(VECTOR_BYTES / size, 8);
    while (lanes > 1 && (count % lanes || operand->skew % (lanes * size)))
        lanes /= 2;
    return lanes;
}

bool image_of(const plumb_operand *operand, image *out)
{
    *out = (image){.dims = {1, 1, 1, 1, 1}};
    for (int axis = 0; axis < operand->rank; axis++) {
        int to = axis < 2 ? axis : axis + IMAGE_AXES - operand->rank;
        if (operand->dims[axis] > INT32_MAX / 2)
            return false;
        out->dims[to] = (int)operand->dims[axis];
        out->strides[to] = operand->strides[axis];
    }
    return true;
}

matrices matrices_of(const plumb_operand *operand, const plumb_operand *whole)
{
    matrices all = {.row = stride_from_end(operand, 2), stride_from_end(operand, 1)};
    for (int axis = 0; axis < whole->rank - 2; axis++)
        all.batch[axis] = stride_from_end(operand, axis + 3);
    return all;
}

int batch_dims_of(const plumb_operand *whole, int *out)
{
    for (int axis = 0; axis < whole->rank - 2; axis++)
        out[axis] = (int)whole->dims[whole->rank - 3 - axis];
    return whole->rank - 2;
}

int64_t padding_after(const plumb_layer *layer, int axis)
{
    const plumb_window *w = &layer->window;
    bool undoes = layer->kind == PLUMB_LAYER_DECONVOLUTION;
    int64_t wide = (undoes ? &layer->output : layer->inputs)->dims[2 + axis];
    int64_t narrow = (undoes ? layer->inputs : &layer->output)->dims[2 + axis];
    return (narrow - 1) * w->strides[axis] + (w->sizes[axis] - 1) * w->dilations[axis] + 1 - wide -
           w->padding[axis];
}
