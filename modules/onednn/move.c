/* The layers that only move elements: copy, concatenation and gather. */
#include <inttypes.h>

#include "cpu.h"

enum { BYTES_A_THREAD = 64 << 10 };

static void move_offer(const cpu *device, const plumb_layer *layer, offers *out)
{
    plumb_layout layouts[3];
    size_t count = image_layouts(device, &layer->output, layouts);
    if (layer->kind == PLUMB_LAYER_COPY)
        offer(out, 0, PLUMB_STRIDED, PLUMB_LINEAR, "copy");
    if (layer->kind == PLUMB_LAYER_GATHER)
        offer(out, 0, PLUMB_LINEAR, PLUMB_LINEAR, "gather");
    for (size_t i = 0; layer->kind == PLUMB_LAYER_CONCAT && i < layer->input_count; i++)
        if (layer->inputs[i].dtype)
            count = MIN(count, image_layouts(device, &layer->inputs[i], layouts));
    for (size_t i = 0; layer->kind == PLUMB_LAYER_CONCAT && i < count; i++)
        offer(out, layouts[i], i ? layouts[i] : PLUMB_STRIDED, layouts[i], "concat");
}

static bool is_linear(const plumb_operand *operand)
{
    bool linear = true;
    for (int axis = 0; axis < operand->rank; axis++)
        linear &= operand->dims[axis] == 1 ||
                  operand->strides[axis] == dims_product(operand, axis + 1, operand->rank);
    return linear;
}

static plumb_error *move_prepare(kernel *k)
{
    if (k->layer.kind == PLUMB_LAYER_GATHER)
        return is_linear(&k->inputs[0]) && is_linear(&k->inputs[1]) ? NULL : unsuited();
    TRY(kernel_state(k, k->layer.input_count * sizeof(walk)));
    for (size_t i = 0; i < k->layer.input_count; i++) {
        plumb_operand part = k->layer.output;
        memcpy(part.dims, k->inputs[i].dims, sizeof part.dims);
        if (k->inputs[i].dtype && !walk_plan(&k->inputs[i], 1, &part, (walk *)k->state + i))
            return unsuited();
    }
    return NULL;
}

static int64_t index_at(const plumb_operand *indices, const char *bytes, size_t place)
{
    int64_t wide;
    int32_t narrow;
    if (indices->dtype == PLUMB_INT64)
        return memcpy(&wide, bytes + place * sizeof wide, sizeof wide), wide;
    return memcpy(&narrow, bytes + place * sizeof narrow, sizeof narrow), narrow;
}

static plumb_error *gather(const kernel *k, const plumb_launch *where)
{
    const plumb_operand *table = &k->inputs[0], *indices = &k->inputs[1];
    const char *rows = input_of(k, where, 0), *places = input_of(k, where, 1);
    int axis = k->layer.axis;
    int64_t length = table->dims[axis];
    size_t count = operand_count(indices), total = dims_product(table, 0, axis) * count;
    size_t size = dims_product(table, axis + 1, table->rank) * dtype_size(table->dtype);
    for (size_t i = 0; i < count; i++) {
        int64_t index = index_at(indices, places, i);
        if (index < -length || index >= length)
            return host.error(PLUMB_INVALID,
                              "the index %" PRId64 " is outside an axis of size %" PRId64, index,
                              length);
    }
#pragma omp parallel for schedule(static) if (total * size > BYTES_A_THREAD)
    for (size_t i = 0; i < total; i++) {
        int64_t index = index_at(indices, places, i % count);
        size_t row = i / count * (size_t)length + (size_t)(index < 0 ? index + length : index);
        memcpy((char *)where->output + i * size, rows + row * size, size);
    }
    return NULL;
}

static plumb_error *move_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    const plumb_operand *output = &k->layer.output;
    int axis = k->layer.axis;
    char *part = where->output;
    (void)stream;
    if (k->layer.kind == PLUMB_LAYER_GATHER)
        return gather(k, where);
    for (size_t i = 0; i < k->layer.input_count; i++) {
        walk_run((walk *)k->state + i, k->device->threads, (void *[]){input_of(k, where, i), part},
                 patch_copy, NULL);
        if (i + 1 < k->layer.input_count)
            part += k->inputs[i].dims[axis] / (axis == 1 ? output->block : 1) *
                    output->strides[axis] * (int64_t)dtype_size(output->dtype);
    }
    return NULL;
}

const solver move_solver = {7, true, move_offer, move_prepare, move_run};
