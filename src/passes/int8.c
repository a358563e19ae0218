/* Int8, by QuantizeLinear and DequantizeLinear pairs before the products. Scales are symmetric,
 * with a zero point of 0, which is the one form that every runtime takes. */
#include <math.h>

#include "base/text.h"
#include "ops/rule.h"
#include "passes/declare.h"
#include "passes/passes.h"

enum { LARGEST_STEP = 127 };

typedef struct {
    op_slot *restored; /* After the pair. */
    int axis;          /* Of a weight's scales. -1 for one scale. */
    size_t place;      /* Of an activation among those that are calibrated, counted from 1. */
} slot_state;

typedef struct {
    editor *e;
    inference *found;
    slot_state *states;
    bool *kept;
    float *scales;
} quantizer;

static bool is_target(const quantizer *q, const op_step *step)
{
    if (q->kept[step->index] || !step_is_product(step))
        return false;
    for (size_t i = 0; i < 2; i++) {
        const op_slot *slot = step->in.items[i];
        if (inferred_value(q->found, slot)->dtype != PLUMB_FLOAT32 || slot->sparse ||
            (slot->producer && step_is(slot->producer, "DequantizeLinear")))
            return false;
    }
    return true;
}

/* The axis of a weight that has one index for each output channel. */
static int channel_axis(const op_step *step, size_t input, int rank)
{
    if (!input || rank < 2 || (step_is(step, "MatMul") && rank > 2))
        return -1;
    return !step_is(step, "Conv") && !node_int(step->node, "transB", 0);
}

static plumb_error *add_pair(quantizer *q, const op_step *step, op_slot *slot, op_slot *stored,
                             const double *scales, size_t count, int axis)
{
    editor *e = q->e;
    op_slot *parts[] = {slot, NULL, NULL}, **restored = &q->states[slot->index].restored;
    op_step beside = {.block = step->block, .out = {&slot, 1}}, *node;
    double *zeros;
    TRY(ARENA_NEW(&e->pool, zeros, count));
    TRY(editor_numbers(e, &beside, "_scale", PLUMB_FLOAT32, axis >= 0, scales, count, &parts[1]));
    TRY(editor_numbers(e, &beside, "_zero_point", PLUMB_INT8, axis >= 0, zeros, count, &parts[2]));
    if (!stored) {
        TRY(editor_slot(e, step->block, slot->name, "_int8", &stored));
        TRY(editor_step(e, step->block, "QuantizeLinear", parts, 3, stored, NULL));
    }
    parts[0] = stored;
    TRY(editor_slot(e, step->block, slot->name, "_restored", restored));
    TRY(editor_step(e, step->block, "DequantizeLinear", parts, 3, *restored, &node));
    q->states[slot->index].axis = axis;
    return axis >= 0 ? node_set_int(e->model, node->node, "axis", axis) : NULL;
}

static plumb_error *quantize_values(const op_value *w, int axis, double *scales, uint8_t *out)
{
    op_split s = axis < 0 ? (op_split){1, 1, w->count} : op_split_at(w, axis);
    for (size_t row = 0, i = 0; row < s.outer * s.length; row++) {
        for (double *scale = &scales[row % s.length]; i < (row + 1) * s.inner; i++) {
            if (!isfinite(w->f64[i]))
                return error_invalid("it holds NaN or an infinity; leave its node out with --keep");
            *scale = MAX(*scale, fabs(w->f64[i]));
        }
    }
    for (size_t i = 0; i < s.length; i++)
        scales[i] =
            (float)(scales[i] / LARGEST_STEP) > 0x1p-126F ? (float)(scales[i] / LARGEST_STEP) : 1;
    for (size_t row = 0, i = 0; row < s.outer * s.length; row++)
        for (double scale = scales[row % s.length]; i < (row + 1) * s.inner; i++)
            out[i] = (uint8_t)lrint(w->f64[i] / scale);
    return NULL;
}

static plumb_error *quantize_weight(quantizer *q, const op_step *step, op_slot *slot, int axis)
{
    op_value wide = *inferred_value(q->found, slot);
    size_t count = axis < 0 ? 1 : (size_t)wide.dims[axis];
    plumb_tensor *tensor;
    op_slot *stored;
    double *scales;
    uint8_t *data;
    TRY(ARENA_NEW(&q->e->pool, scales, count));
    TRY(tensor_alloc(PLUMB_INT8, wide.rank, wide.dims, &tensor, &data));
    TRY(tensor_keep(&q->e->pool, tensor));
    wide = value_retain(&wide);
    plumb_error *err = value_widen(&wide);
    if (!err)
        err = quantize_values(&wide, axis, scales, data);
    value_release(&wide);
    TRY(plumb_error_wrap(err, "weight '%s'", slot->name));
    TRY(editor_slot(q->e, step->block, slot->name, "_int8", &stored));
    TRY(editor_derive_weight(q->e, stored, tensor, slot));
    return add_pair(q, step, slot, stored, scales, count, axis);
}

static plumb_error *quantize_input(quantizer *q, op_step *step, size_t input)
{
    op_slot *slot = step->in.items[input];
    const slot_state *state = &q->states[slot->index];
    int axis = channel_axis(step, input, inferred_value(q->found, slot)->rank);
    if (state->place && !state->restored)
        TRY(add_pair(q, step, slot, NULL, &(double){q->scales[state->place - 1]}, 1, -1));
    else if (!state->place && (!state->restored || state->axis != axis))
        TRY(quantize_weight(q, step, slot, axis));
    step->in.items[input] = state->restored;
    return NULL;
}

static plumb_error *to_int8(editor *e, const void *context)
{
    const quantizing *how = context;
    quantizer q = {e};
    name_list activations = {0};
    step_list targets = {0};
    TRY(raise_opset(e, lowering_opset(e->program, PLUMB_INT8)));
    TRY(kept_steps(e, how->options, &q.kept));
    TRY(ARENA_NEW(&e->pool, q.states, e->program->slots.count));
    TRY(infer_program(&e->pool, e->program, NULL, &q.found));
    for (size_t i = 0; i < e->program->main->steps.count; i++) {
        op_step *step = e->program->main->steps.items[i];
        bool kept = !is_target(&q, step);
        if (!kept && how->choice)
            TRY(how->choice->keeps(how->choice->context, step, &kept));
        if (kept)
            continue;
        TRY(LIST_ADD(&e->pool, &targets, step));
        for (size_t k = 0; k < 2; k++) {
            const op_slot *slot = step->in.items[k];
            if (value_is_constant(inferred_value(q.found, slot)) || q.states[slot->index].place)
                continue;
            TRY(LIST_ADD(&e->pool, &activations, slot->name));
            q.states[slot->index].place = activations.count;
        }
    }
    if (!targets.count && !how->choice)
        return error_invalid(
            "there is nothing to quantize: the main graph has no float32 Conv, ConvTranspose, Gemm "
            "or MatMul that is neither kept nor quantized already");
    TRY(ARENA_NEW(&e->pool, q.scales, activations.count));
    if (activations.count)
        TRY(how->calibrate(how->context, e->model, names_of(&activations), q.scales));
    for (size_t i = 0; i < 2 * targets.count; i++)
        TRY(quantize_input(&q, targets.items[i / 2], i % 2));
    observe_log(how->options->observer, PLUMB_LOG_INFO, "%zu product%s now take%s int8",
                targets.count, text_plural(targets.count), targets.count == 1 ? "s" : "");
    TRY(editor_commit(e, true));
    return model_declare(e->model, DECLARE_MISSING);
}

plumb_error *model_to_int8(const plumb_model *model, const quantizing *how, plumb_model **out)
{
    return edit_copy(model, to_int8, how, out);
}
