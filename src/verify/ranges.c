/* A sweep back from the outputs: each node limits its inputs, and those that only move or convert
 * values hand the limits of their outputs on. */
#include "verify/ranges.h"

#include <math.h>

#include "base/ascii.h"
#include "ops/rule.h"

/* An input that indexes along an axis of another. */
static const struct {
    const char *op;
    size_t input, indexed;
    int axis; /* Unless the attribute "axis" says otherwise. */
} indices[] = {
    {"Gather", 1, 0, 0},
    {"GatherElements", 1, 0, 0},
    {"Scatter", 1, 0, 0},
    {"ScatterElements", 1, 0, 0},
    {"NegativeLogLikelihoodLoss", 1, 0, 1},
    {"SoftmaxCrossEntropyLoss", 1, 0, 1},
    {"RoiAlign", 2, 0, 0},
    {"RotaryEmbedding", 3, 1, 0},
    {"com.microsoft:RotaryEmbedding", 1, 2, 0},
    {"com.microsoft:EmbedLayerNormalization", 0, 2, 0},
    {"com.microsoft:EmbedLayerNormalization", 1, 4, 0},
    {"com.microsoft:EmbedLayerNormalization", 8, 3, 0},
};

/* An input that must not be zero, or is a mask. */
static const struct {
    const char *op;
    size_t input;
    bool is_mask;
} roles[] = {
    {"Div", 1},
    {"Mod", 1},
    {"Reciprocal", 0},
    {"Log", 0},
    {"Acosh", 0},
    {"Range", 2},
    {"TopK", 1},
    {"GRU", 4},
    {"LSTM", 4},
    {"RNN", 4},
    {"QuantizeLinear", 1},
    {"com.microsoft:Attention", 3, true},
    {"com.microsoft:MultiHeadAttention", 4, true},
    {"com.microsoft:EmbedLayerNormalization", 7, true},
};

typedef struct {
    const inference *found;
    input_range *ranges;
} sweep;

static const op_slot *input_of(const op_step *step, size_t input)
{
    return input < step->in.count ? step->in.items[input] : NULL;
}

static void narrow(const sweep *s, const op_slot *slot, input_range by)
{
    input_range *range = slot ? &s->ranges[slot->index] : NULL;
    if (range)
        *range = (input_range){fmax(range->low, by.low), fmin(range->high, by.high),
                               range->is_mask || by.is_mask};
}

/* Infinite if it is not known. */
static double size_of(const sweep *s, const op_step *step, size_t input, int64_t axis)
{
    const op_value *value =
        input_of(step, input) ? inferred_value(s->found, input_of(step, input)) : NULL;
    if (!value || axis < -value->rank || axis >= value->rank)
        return INFINITY;
    int64_t size = value->dims[op_checked_axis(axis, value->rank)];
    return size > 0 ? (double)size : INFINITY;
}

/* NaN unless the input is one known number. */
static double number_in(const sweep *s, const op_step *step, size_t input)
{
    const op_value *value =
        input_of(step, input) ? inferred_value(s->found, input_of(step, input)) : NULL;
    bool known = value && value->cells && value_is_constant(value) && value->count == 1 &&
                 value->dtype != PLUMB_STRING;
    return known ? value_real(value, 0) : NAN;
}

static void limit_indices(const sweep *s, const op_step *step)
{
    const op_call c = {.node = step->node};
    double last = INFINITY;
    for (size_t i = 0; i < COUNT_OF(indices); i++)
        if (step_is(step, indices[i].op))
            narrow(s, input_of(step, indices[i].input),
                   (input_range){0, size_of(s, step, indices[i].indexed,
                                            op_int(&c, "axis", indices[i].axis)) -
                                        1});
    if (step_is(step, "GatherND") || step_is(step, "ScatterND")) {
        for (int i = 0; i < fmin(size_of(s, step, 1, -1), OP_MAX_RANK); i++)
            last = fmin(last,
                        size_of(s, step, 0, MIN(op_int(&c, "batch_dims", 0), OP_MAX_RANK) + i) - 1);
        narrow(s, input_of(step, 1), (input_range){0, last});
    } else if (step_is(step, "OneHot")) {
        narrow(s, input_of(step, 0), (input_range){0, number_in(s, step, 1) - 1});
    } else if (step_is(step, "TopK")) {
        narrow(s, input_of(step, 1), (input_range){1, size_of(s, step, 0, op_int(&c, "axis", -1))});
    } else if (step_is(step, "GRU") || step_is(step, "LSTM") || step_is(step, "RNN")) {
        narrow(s, input_of(step, 4),
               (input_range){1, size_of(s, step, 0, op_int(&c, "layout", 0))});
    }
}

static void hand_on(const sweep *s, const op_step *step, input_range range)
{
    bool adds = step_is(step, "Add"), subtracts = step_is(step, "Sub");
    for (size_t i = 0; i < step->in.count; i++) {
        double shift = adds || (subtracts && !i) ? number_in(s, step, !i) * (adds ? 1 : -1) : NAN;
        bool keeps = (step->flags & (OP_MOVES | OP_VIEW) && op_input_letter(step->def, i) == 'T') ||
                     (!i && (step_is(step, "Identity") || step_is(step, "Cast") ||
                             step_is(step, "CastLike") || step_is(step, "Sqrt")));
        if (keeps)
            narrow(s, step->in.items[i], range);
        else if (!isnan(shift))
            narrow(s, step->in.items[i], (input_range){range.low - shift, range.high - shift});
        else if (subtracts && i && !isnan(number_in(s, step, 0)))
            narrow(s, step->in.items[i],
                   (input_range){number_in(s, step, 0) - range.high,
                                 number_in(s, step, 0) - range.low});
    }
}

static void sweep_block(const sweep *s, const op_block *block)
{
    const input_range mask = {-INFINITY, INFINITY, true};
    for (size_t i = block->steps.count; i-- > 0;) {
        const op_step *step = block->steps.items[i];
        for (size_t b = 0; b < step->bodies.count; b++)
            sweep_block(s, step->bodies.items[b]);
        for (size_t k = 0; step->function && k < step->in.count; k++)
            narrow(s, step->in.items[k], s->ranges[step->bodies.items[0]->inputs.items[k]->index]);
        if (!step->def || step->bodies.count)
            continue;
        limit_indices(s, step);
        for (size_t k = 0; k < COUNT_OF(roles); k++)
            if (step_is(step, roles[k].op))
                narrow(s, input_of(step, roles[k].input),
                       roles[k].is_mask ? mask : (input_range){1, INFINITY});
        if (step_is(step, "Sub") && number_in(s, step, 0) == 1)
            narrow(s, step->in.items[1], mask);
        for (size_t k = 0; k < step->out.count; k++)
            if (step->out.items[k])
                hand_on(s, step, s->ranges[step->out.items[k]->index]);
    }
}

plumb_error *ranges_infer(arena *pool, const inference *found, input_range **out)
{
    const op_program *program = found->frame.program;
    TRY(ARENA_NEW(pool, *out, program->slots.count));
    for (size_t i = 0; i < program->slots.count; i++)
        (*out)[i] = (input_range){-INFINITY, INFINITY};
    sweep_block(&(sweep){found, *out}, program->main);
    for (size_t i = 0; i < program->main->inputs.count; i++) {
        const op_slot *slot = program->main->inputs.items[i];
        const op_value *value = inferred_value(found, slot);
        input_range *range = &(*out)[slot->index];
        /* One minus a real number is no sign of a mask. */
        range->is_mask =
            ((range->is_mask && !value_is_float(value)) || ascii_strcasestr(slot->name, "mask")) &&
            value->rank > 0 && range->low <= 0 && range->high >= 1;
    }
    return NULL;
}
