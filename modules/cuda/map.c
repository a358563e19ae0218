/* Elementwise programs, copies and concatenation, all by kernels/map.cuh. */
#include <stdlib.h>

#include "gpu.h"

/* The output is the last operand. Axis 0 is its innermost. */
typedef struct {
    int rank;
    size_t count;
    int64_t dims[MOST_AXES], strides[MOST_AXES][MOST_INPUTS + 1];
} walk;

static void swap_axes(walk *w, int a, int b)
{
    const walk was = *w;
    w->dims[a] = was.dims[b];
    w->dims[b] = was.dims[a];
    memcpy(w->strides[a], was.strides[b], sizeof *w->strides);
    memcpy(w->strides[b], was.strides[a], sizeof *w->strides);
}

/* Sorts the axes, and merges those that lie densely within each other in every operand. */
static walk walk_of(const view *operands, size_t count)
{
    const plumb_operand *output = &operands[count - 1].shape;
    walk w = {0, count, {1}};
    for (int back = 1; back <= output->rank; back++) {
        if (output->dims[output->rank - back] == 1)
            continue;
        w.dims[w.rank] = output->dims[output->rank - back];
        for (size_t i = 0; i < count; i++)
            w.strides[w.rank][i] = stride_from_end(&operands[i].shape, back);
        for (int at = w.rank++; at && w.strides[at][count - 1] < w.strides[at - 1][count - 1]; at--)
            swap_axes(&w, at, at - 1);
    }
    int last = 0;
    for (int axis = 1; axis < w.rank; axis++) {
        bool merges = true;
        for (size_t i = 0; i < count; i++)
            merges &= w.strides[axis][i] == w.strides[last][i] * w.dims[last];
        if (merges)
            w.dims[last] *= w.dims[axis];
        else
            swap_axes(&w, ++last, axis);
    }
    w.rank = last + 1;
    return w;
}

/* A short axis that no vector divides, such as three colours, is still one thread's. */
static int lanes_of(const walk *w, const view *operands)
{
    int lanes = 1;
    if (w->dims[0] < 8)
        return (int)w->dims[0];
    for (size_t i = 0; i < w->count; i++)
        lanes = MAX(lanes, lanes_for(&(plumb_operand){operands[i].shape.dtype}, w->dims[0]));
    return lanes;
}

static int lying_of(const walk *w, size_t i, const plumb_operand *operand, int lanes)
{
    int size = (int)dtype_size(operand->dtype), whole = MIN(lanes, VECTOR_BYTES / size);
    bool adjacent =
        w->strides[0][i] == 1 && !(lanes & (lanes - 1)) && operand->skew % (whole * size) == 0;
    for (int axis = 1; axis < w->rank; axis++)
        adjacent &= w->strides[axis][i] % whole == 0;
    return lanes == 1 || adjacent ? ADJACENT : w->strides[0][i] ? SCATTERED : REPEATED;
}

/* Where it transposes, neighbouring threads go the way of the first input. */
static void follow_input(walk *w)
{
    for (int axis = 1; axis < w->rank; axis++) {
        if (w->strides[axis][0] == 1 && w->dims[axis] >= 16) {
            for (; axis; axis--)
                swap_axes(w, axis, axis - 1);
            return;
        }
    }
}

static const char *type_or_bytes(plumb_dtype dtype, bool computes)
{
    static const char *const bytes[] = {[1] = "u8", [2] = "u16", [4] = "u32", [8] = "u64"};
    return computes ? type_name(dtype) : bytes[dtype_size(dtype)];
}

plumb_error *add_map(kernel *k, const view *inputs, size_t count, const plumb_instruction *program,
                     size_t program_size, view output)
{
    bool computes = program_size || inputs->shape.dtype != output.shape.dtype;
    view operands[MOST_INPUTS + 1];
    int64_t lane_strides[MOST_INPUTS + 1];
    text source = {0};
    step *s;
    memcpy(operands, inputs, count * sizeof *inputs);
    operands[count] = output;
    walk w = walk_of(operands, count + 1);
    int lanes = lanes_of(&w, operands);
    int64_t threads = operand_count(&output.shape) / lanes;
    text_add(&source, "#define INPUTS(X)");
    for (size_t i = 0; i < count; i++)
        text_add(&source, " X(%zu, %s, %d)", i, type_or_bytes(inputs[i].shape.dtype, computes),
                 lying_of(&w, i, &inputs[i].shape, lanes));
    text_add(&source, "\n#define OUTPUT %s\n", type_or_bytes(output.shape.dtype, computes));
    text_define(&source, "OUTPUT_LYING", lying_of(&w, count, &output.shape, lanes));
    text_define(&source, "LANES", lanes);
    text_define(&source, "AXES", w.rank);
    text_define_type(&source, "INDEX", threads < INT32_MAX ? PLUMB_UINT32 : PLUMB_INT64);
    if (computes)
        text_define_program(&source, program, program_size, false);
    TRY(launch_new(k, "map", &source, sizeof(map_arguments), threads, &s));

    memcpy(lane_strides, w.strides[0], sizeof lane_strides);
    w.dims[0] /= lanes;
    for (size_t i = 0; i <= count; i++)
        w.strides[0][i] *= lanes;
    if (llabs(lane_strides[0]) > 1)
        follow_input(&w);
    map_arguments *p = (map_arguments *)s->state;
    p->count = threads;
    for (size_t i = 0; i <= count; i++) {
        walked *operand = i < count ? &p->inputs[i] : &p->output;
        launch_bind(s, &operand->data, operands[i].at);
        operand->lane = lane_strides[i];
        for (int axis = 0; axis < w.rank; axis++) {
            p->dims[axis] = w.dims[axis];
            operand->strides[axis] = w.strides[axis][i];
        }
    }
    return NULL;
}

static plumb_error *map_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    const plumb_operand *output = &layer->output;
    const char *name = layer->kind == PLUMB_LAYER_ELEMENTWISE ? "chain" : "copy";
    (void)device;
    if (layer->kind != PLUMB_LAYER_ELEMENTWISE && layer->kind < PLUMB_LAYER_CONCAT)
        return NULL;
    offer(out, PLUMB_LINEAR, PLUMB_STRIDED, PLUMB_LINEAR, "%s", name);
    if (output->rank < 4 || output->rank > IMAGE_AXES || layer->kind == PLUMB_LAYER_COPY)
        return NULL;
    /* It is timed on inputs of the output's layout, so it asks for those. */
    plumb_tactic *last =
        offer(out, PLUMB_CHANNELS_LAST, PLUMB_STRIDED, PLUMB_CHANNELS_LAST, "%s", name);
    for (size_t i = 0; i < PLUMB_PROGRAM_INPUTS; i++)
        if (layer->kind == PLUMB_LAYER_CONCAT ||
            (i < layer->input_count && layer->inputs[i].rank == output->rank &&
             operand_count(&layer->inputs[i]) == operand_count(output)))
            last->inputs[i] = PLUMB_CHANNELS_LAST;
    return NULL;
}

static plumb_error *prepare_concat(kernel *k, const plumb_layer *layer)
{
    view from, to = output_view(layer);
    for (size_t i = 0; i < layer->input_count; i++) {
        if (!layer->inputs[i].dtype)
            continue;
        TRY(input_view(k, layer, i, &from));
        to.shape.dims[layer->axis] = from.shape.dims[layer->axis];
        TRY(add_map(k, &from, 1, NULL, 0, to));
        to.at.offset += to.shape.dims[layer->axis] * to.shape.strides[layer->axis] *
                        (int64_t)dtype_size(to.shape.dtype);
        to.shape.skew = (int)(to.at.offset % PLUMB_DEVICE_ALIGNMENT);
    }
    return NULL;
}

static plumb_error *map_prepare(kernel *k, const plumb_layer *layer, const plumb_tactic *tactic)
{
    view inputs[MOST_INPUTS] = {0};
    (void)tactic;
    if (layer->kind == PLUMB_LAYER_CONCAT)
        return prepare_concat(k, layer);
    for (size_t i = 0; i < layer->input_count; i++)
        TRY(input_view(k, layer, i, &inputs[i]));
    return add_map(k, inputs, layer->input_count, layer->program, layer->program_size,
                   output_view(layer));
}

const solver map_solver = {107, map_offer, map_prepare};
