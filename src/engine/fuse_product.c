/* Convolutions and matrix products, with what follows them and with their quantized operands. */
#include <math.h>

#include "engine/fuse.h"

typedef struct {
    lowering *w;
    layer *l;
    size_t channels;      /* 0 if their number is not fixed. */
    int after;            /* How many axes of the output follow the channels. */
    double *scale, *bias; /* May be NULL. */
    op_slot *residual;
} product;

/* Whether it is a constant that changes along the output's channels only. */
static bool is_per_channel(const product *p, const op_slot *slot, const op_slot *output)
{
    const op_value *value = type_of(p->w, slot);
    bool fits =
        p->channels && is_constant(p->w, slot) && value->rank <= type_of(p->w, output)->rank;
    for (int axis = 0; fits && axis < value->rank; axis++)
        fits = value->dims[axis] == 1 ||
               (value->rank - 1 - axis == p->after && value->dims[axis] == (int64_t)p->channels);
    return fits;
}

/* The result so far becomes factor * that + shift. Either may be NULL. */
static void apply_terms(product *p, double *factor, double *shift)
{
    for (size_t i = 0; factor && i < p->channels; i++) {
        if (p->scale)
            p->scale[i] *= factor[i];
        if (p->bias)
            p->bias[i] *= factor[i];
    }
    for (size_t i = 0; shift && p->bias && i < p->channels; i++)
        p->bias[i] += shift[i];
    p->scale = p->scale ? p->scale : factor;
    p->bias = p->bias ? p->bias : shift;
}

static plumb_error *filled(product *p, double number, double **out)
{
    TRY(ARENA_NEW(&p->w->scratch, *out, p->channels));
    for (size_t i = 0; i < p->channels; i++)
        (*out)[i] = number;
    return NULL;
}

/* Folded into the weights, an infinity would turn sums that it belongs after into NaN. */
static bool are_moderate(const product *p, const double *numbers)
{
    bool moderate = true;
    for (size_t i = 0; numbers && i < p->channels; i++)
        moderate &= fabs(numbers[i]) < 1e12;
    return moderate;
}

/* Takes the next node if it scales or shifts each channel. */
static plumb_error *take_terms(product *p, bool *taken)
{
    op_slot *output = layer_output(p->l);
    op_step *next = only_reader(p->w, output);
    op_slot *other =
        next && next->in.count == 2 ? next->in.items[next->in.items[0] == output] : NULL;
    double *factor = NULL, *shift = NULL;
    bool scales = p->l->form.kind != PLUMB_LAYER_DECONVOLUTION;
    if (other && is_per_channel(p, other, output) && step_is(next, "Add"))
        TRY(numbers_of_constant(p->w, other, p->channels, &shift));
    else if (other && is_per_channel(p, other, output) && step_is(next, "Mul") && scales)
        TRY(numbers_of_constant(p->w, other, p->channels, &factor));
    else if (next && p->channels && scales && type_of(p->w, output)->rank - 2 == p->after)
        TRY(batch_norm_terms(p->w, next, &factor, &shift));
    if (!(*taken = (factor || shift) && are_moderate(p, factor)))
        return NULL;
    apply_terms(p, factor, shift);
    return layer_take(p->w, p->l, next);
}

static plumb_error *take_residual(product *p)
{
    op_slot *output = layer_output(p->l);
    op_step *next = only_reader(p->w, output);
    if (!next || !(step_is(next, "Add") || step_is(next, "Sum")) || next->in.count != 2)
        return NULL;
    op_slot *other = next->in.items[next->in.items[0] == output];
    /* A constant has the whole shape only by chance, as at a batch of one. */
    if (!p->w->on_data[other->index] || !same_shape(p->w, other, output))
        return NULL;
    p->residual = other;
    return layer_take(p->w, p->l, next);
}

static plumb_error *take_activation(product *p)
{
    op_slot *output = layer_output(p->l);
    const activation *next = p->w->starts_at[output->index];
    bool alone = next && reads_by(&next->steps, output) == p->w->uses[output->index];
    for (size_t i = 0; alone && i < next->steps.count; i++)
        alone = step_is_free(p->w, next->steps.items[i]);
    for (size_t i = 0; alone && i < next->steps.count; i++)
        TRY(layer_take(p->w, p->l, next->steps.items[i]));
    if (alone)
        p->l->form.activation = next->what;
    return NULL;
}

/* The DequantizeLinear that gives a slot from 8 bits by constants, or NULL. */
static op_step *dequantizer_of(const lowering *w, const op_slot *slot)
{
    op_step *step = slot->producer;
    if (!step || !step_is(step, "DequantizeLinear") || node_int(step->node, "block_size", 0) ||
        !is_constant(w, step->in.items[1]) ||
        (step_input(step, 2) && !is_constant(w, step->in.items[2])))
        return NULL;
    plumb_dtype dtype = type_of(w, step->in.items[0])->dtype;
    return dtype == PLUMB_INT8 || dtype == PLUMB_UINT8 || has_float8(w, dtype) ? step : NULL;
}

/* A DequantizeLinear that others read too stays a layer of its own as well. */
static plumb_error *share_dequantizer(product *p, op_step *step)
{
    layer **owner = &p->w->e->owners[step->index], *before = *owner;
    TRY(layer_take(p->w, p->l, step));
    if (is_constant(p->w, step->out.items[0]) || --p->w->uses[step->out.items[0]->index]) {
        *owner = before;
        p->w->uses[step->in.items[0]->index]++;
    }
    return NULL;
}

static bool go_together(plumb_dtype source, plumb_dtype weights)
{
    return dtype_is_float8(source) ? dtype_is_float8(weights) : weights == PLUMB_INT8;
}

/* `channel_axis` is the weights'. */
static plumb_error *take_quantized(product *p, op_slot **operands, int channel_axis)
{
    lowering *w = p->w;
    op_step *source = dequantizer_of(w, operands[0]), *weights = dequantizer_of(w, operands[1]);
    double scale, zero = 0, *factor, *zeros;
    if (!p->channels || !source || !weights || !step_is_free(w, source) ||
        !is_constant(w, operands[1]) ||
        !go_together(type_of(w, source->in.items[0])->dtype,
                     type_of(w, weights->in.items[0])->dtype) ||
        !scalar_of(w, source->in.items[1], &scale) ||
        (step_input(source, 2) && !scalar_of(w, source->in.items[2], &zero)))
        return NULL;
    if (zero != 0 && dtype_is_float8(type_of(w, source->in.items[0])->dtype))
        return NULL;
    int64_t axis = node_int(weights->node, "axis", 1), rank = type_of(w, operands[1])->rank;
    if (type_of(w, weights->in.items[1])->count != 1 && (axis + rank) % rank != channel_axis)
        return NULL;
    TRY(step_input(weights, 2) ? numbers_of_constant(w, weights->in.items[2], p->channels, &zeros)
                               : filled(p, 0, &zeros));
    TRY(numbers_of_constant(w, weights->in.items[1], p->channels, &factor));
    for (size_t i = 0; i < p->channels; i++) {
        if (zeros[i] != 0)
            return NULL;
        factor[i] *= scale;
    }
    apply_terms(p, factor, NULL);
    p->l->form.zero_point = (int)zero;
    operands[0] = source->in.items[0];
    operands[1] = weights->in.items[0];
    TRY(share_dequantizer(p, source));
    return share_dequantizer(p, weights);
}

/* The node's own third input, with Gemm's two factors. */
static plumb_error *take_own_terms(product *p, const op_step *step)
{
    op_slot *third = step_input(step, 2);
    double alpha = node_real(step->node, "alpha", 1), *numbers;
    if (alpha != 1) {
        TRY(filled(p, alpha, &numbers));
        apply_terms(p, numbers, NULL);
    }
    if (!third || p->residual)
        return NULL;
    TRY(numbers_of_constant(p->w, third, p->channels, &numbers));
    for (size_t i = 0; i < p->channels; i++)
        numbers[i] *= node_real(step->node, "beta", 1);
    apply_terms(p, NULL, numbers);
    return NULL;
}

static plumb_error *feed_numbers(product *p, const double *numbers)
{
    TRY(layer_feed(p->w, p->l, NULL, (operand_form){0}, false));
    return numbers ? weight_from(p->w, numbers, p->channels,
                                 &p->l->inputs.items[p->l->inputs.count - 1].constant)
                   : NULL;
}

/* False if the node's own terms have no place in a layer. */
static bool start_product(product *p, const op_step *step, bool convolves)
{
    const op_slot *output = step->out.items[0], *third = step_input(step, 2);
    const op_value *type = type_of(p->w, output), *weights = type_of(p->w, step->in.items[1]);
    bool vector = weights->rank < 2 || type_of(p->w, step->in.items[0])->rank < 2;
    p->after = convolves ? type->rank - 2 : 0;
    if (is_constant(p->w, step->in.items[1]) && !vector && (convolves || weights->rank == 2))
        p->channels = (size_t)type->dims[type->rank - 1 - p->after];
    if (!value_is_float(type) || p->after > PLUMB_WINDOW_RANK ||
        (!p->channels && node_real(step->node, "alpha", 1) != 1))
        return false;
    if (!third ||
        (convolves ? p->channels && is_constant(p->w, third) : is_per_channel(p, third, output)))
        return true;
    p->residual = (op_slot *)third;
    return !convolves && node_real(step->node, "beta", 1) == 1 && same_shape(p->w, third, output);
}

plumb_error *fuse_product(lowering *w, op_step *step)
{
    bool undoes = step_is(step, "ConvTranspose"), convolves = undoes || step_is(step, "Conv");
    product p = {w};
    if ((!convolves && !step_is(step, "MatMul") && !step_is(step, "Gemm")) ||
        !start_product(&p, step, convolves))
        return NULL;
    op_slot *operands[] = {step->in.items[0], step->in.items[1]};
    operand_form forms[] = {
        {node_int(step->node, "transA", 0), .leading = type_of(w, operands[0])->rank == 1},
        {node_int(step->node, "transB", 0), .trailing = type_of(w, operands[1])->rank == 1}};
    plumb_layer_kind kind = undoes ? PLUMB_LAYER_DECONVOLUTION : PLUMB_LAYER_CONVOLUTION;
    TRY(layer_new(w, ROLE_DEVICE, convolves ? kind : PLUMB_LAYER_MATMUL, step, &p.l));
    if (!undoes)
        TRY(take_quantized(&p, operands, !convolves && !forms[1].swapped));
    TRY(take_own_terms(&p, step));
    for (bool taken = !p.residual; taken;)
        TRY(take_terms(&p, &taken));
    if (!p.residual && !forms[0].leading && !forms[1].trailing)
        TRY(take_residual(&p));
    TRY(take_activation(&p));
    TRY(layer_feed(w, p.l, operands[0], forms[0], false));
    TRY(layer_feed(w, p.l, operands[1], forms[1], true));
    TRY(feed_numbers(&p, p.bias));
    TRY(feed_numbers(&p, p.scale));
    return layer_feed(w, p.l, p.residual, (operand_form){0}, false);
}
