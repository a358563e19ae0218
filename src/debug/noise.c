/* Backward error analysis by experiment: a sound kernel gives the exact result for inputs that are
 * off by a few units in their last place, and rounds that. */
#include <float.h>
#include <math.h>

#include "debug/rounding.h"
#include "debug/watch.h"
#include "ops/rule.h"

/* Given equal inputs these have one right answer, ties and all. */
static const char *const exact_ops[] = {
    "Abs",
    "ArgMax",
    "ArgMin",
    "Ceil",
    "Clip",
    "Compress",
    "Constant",
    "ConstantOfShape",
    "Equal",
    "Floor",
    "GlobalMaxPool",
    "Greater",
    "GreaterOrEqual",
    "Hardmax",
    "Identity",
    "Less",
    "LessOrEqual",
    "Max",
    "MaxPool",
    "Min",
    "Mod",
    "Neg",
    "NonZero",
    "OneHot",
    "Pad",
    "ReduceMax",
    "ReduceMin",
    "Relu",
    "Round",
    "Sign",
    "ThresholdedRelu",
    "TopK",
    "Unique",
    "Where",
};

static const char *const jumping_ops[] = {
    "ArgMax",
    "ArgMin",
    "CastLike",
    "DynamicQuantizeLinear",
    "Ceil",
    "Equal",
    "Floor",
    "Greater",
    "GreaterOrEqual",
    "Hardmax",
    "Less",
    "LessOrEqual",
    "Mod",
    "NonZero",
    "Round",
    "Shrink",
    "Sign",
    "ThresholdedRelu",
    "TopK",
    "Unique",
};

/* These are approximated to within a distance, however small the result is. */
static const char *const approximated_ops[] = {
    "Acos", "Asinh",      "Atanh",    "BiasGelu",  "Celu",        "Cos",       "Elu",
    "Erf",  "FastGelu",   "GRU",      "Gelu",      "HardSigmoid", "HardSwish", "LSTM",
    "Log",  "LogSoftmax", "Mish",     "QuickGelu", "RNN",         "Selu",      "Sigmoid",
    "Sin",  "Sinh",       "Softplus", "Tanh",
};

typedef struct {
    const noise_options *options;
    double sign;
    uint64_t state;
} noise;

static bool is_among(const char *op, const char *const *ops, size_t count)
{
    while (count && strcmp(ops[count - 1], op) != 0)
        count--;
    return count > 0;
}

/* From -1 to 1. */
static double draw(noise *n)
{
    n->state = n->state * 6364136223846793005U + 1442695040888963407U;
    return n->sign * ((double)(int64_t)n->state * 0x1p-63);
}

static plumb_error *make_own(op_value *value)
{
    op_value copy = value_type(value);
    TRY(value_allocate(&copy));
    value_read(value, 0, value->count, copy.cells);
    value_release(value);
    *value = copy;
    return NULL;
}

static bool has_elements(const op_value *value)
{
    return value->kind == VALUE_TENSOR && value_is_constant(value) && dtype_is_real(value->dtype);
}

static plumb_dtype real_type(const noise *n, const op_value *value)
{
    return coarser_type(value->dtype, n->options->assumed);
}

/* `terms` is how many went into each element's sum. */
static plumb_error *shake(noise *n, op_value *value, size_t terms, bool approximated)
{
    plumb_dtype dtype = real_type(n, value);
    bool wide = dtype_of(dtype)->bits >= 32;
    double unit = unit_roundoff(dtype), share = wide ? unit * (32 + 2 * sqrt((double)terms)) : unit;
    double distance = approximated ? 4 * MIN(unit, unit_roundoff(PLUMB_FLOAT32)) : 0;
    if (!has_elements(value) || !value_is_float(value))
        return NULL;
    TRY(make_own(value));
    for (double *x = value->f64; x < value->f64 + value->count; x++) {
        double by = n->options->draw && !n->options->rounds ? copysign(1, draw(n)) : draw(n);
        /* A few whole numbers are a shape, which is computed exactly, or have been rounded to that.
         */
        if (isfinite(*x) && (value->count > OP_MAX_RANK || approximated || *x != rint(*x) ||
                             (!wide && n->options->draw)))
            *x += by * n->options->boost * (share * fabs(*x) + distance);
        if (n->options->flushes && n->sign > 0 && dtype == PLUMB_FLOAT32 && fabs(*x) < FLT_MIN)
            *x = 0;
    }
    return NULL;
}

/* Moves elements by up to half a step. A step counts only up to a few times the least that would
 * span their range, so that a scale that is far too large explains nothing. */
static plumb_error *coarsen(noise *n, op_value *value, double step, double levels)
{
    enum { WIDEST = 4 };
    double most = 0;
    TRY(make_own(value));
    for (size_t i = 0; i < value->count; i++)
        most = isfinite(value->f64[i]) ? MAX(most, fabs(value->f64[i])) : most;
    step = isnan(step) ? most / levels : MIN(step, WIDEST * most / levels);
    for (size_t i = 0; i < value->count; i++)
        value->f64[i] += draw(n) * n->options->boost * step / 2;
    return NULL;
}

static bool is_small_integer(const op_value *value)
{
    return has_elements(value) && dtype_is_integer(value->dtype) &&
           dtype_of(value->dtype)->bits <= 8;
}

/* Moves that share of the integers to a neighbour. One in twelve is as much error as rounding
 * makes. */
static plumb_error *flip(noise *n, op_value *value, double share)
{
    long double lowest, highest;
    dtype_limits(value->dtype, &lowest, &highest);
    TRY(make_own(value));
    for (size_t i = 0; i < value->count; i++) {
        double by = draw(n);
        int64_t moved = value->i64[i] + (by > 0) - (by < 0);
        if (fabs(by) < MAX(share, 4.0 / (double)value->count) && moved >= lowest &&
            moved <= highest)
            value->i64[i] = moved;
    }
    return NULL;
}

bool step_quantizes(const op_step *step)
{
    const char *op = step->node->op;
    return step->flags & OP_QUANTIZES ||
           (!step->def &&
            ((op[0] == 'Q' && op[1] >= 'A' && op[1] <= 'Z') || strstr(op, "Quantize")));
}

bool step_jumps(const op_step *step)
{
    const onnx_attribute *to = step_is(step, "Cast") ? onnx_find_attribute(step->node, "to") : NULL;
    bool gives_indices = step_is(step, "MaxPool") && step->out.count > 1 && step->out.items[1];
    return is_among(step->node->op, jumping_ops, COUNT_OF(jumping_ops)) || step->bodies.count ||
           gives_indices || (to && dtype_of(onnx_dtype(to->integer))->kind != KIND_FLOAT);
}

static double root_mean_square(const op_value *value)
{
    double sum = 0;
    for (size_t i = 0; value->cells && i < value->count; i++)
        sum += value_real(value, i) * value_real(value, i);
    return value->cells ? sqrt(sum / (double)value->count) : NAN;
}

/* How many means a norm takes, each of elements that lie together. 0 for any other node. */
static int64_t mean_count(const op_call *c)
{
    const op_value *x = c->in;
    if (step_is(c->step, "InstanceNormalization") || step_is(c->step, "GroupNormalization"))
        return x->dims[0] * op_int(c, "num_groups", x->dims[1]);
    if (!step_is(c->step, "LayerNormalization"))
        return 0;
    int64_t axis = op_int(c, "axis", -1), count = 1;
    for (int64_t i = 0; i < (axis < 0 ? axis + x->rank : axis); i++)
        count *= x->dims[i];
    return count;
}

/* A norm makes 0 of one element, and -1 and 1 of two, however they are shaken. That hides that
 * their mean is rounded too. */
static void shake_short_means(noise *n, op_call *c)
{
    const op_value *x = c->in;
    size_t means = (size_t)mean_count(c), length = means ? x->count / means : 0;
    if (!has_elements(c->out) || !length || length > 2)
        return;
    double unit = MIN(unit_roundoff(real_type(n, x)), unit_roundoff(PLUMB_FLOAT32));
    double share = n->options->boost * unit * root_mean_square(&c->in[1]);
    for (size_t i = 0; i < x->count; i += length) {
        double a = value_real(x, i), b = value_real(x, i + length - 1);
        double spread = sqrt((a - b) * (a - b) / 4 + op_real(c, "epsilon", 1e-5F));
        double shift = copysign(share, draw(n)) * fabs(a + b) / 2 / spread;
        for (size_t k = i; k < i + length && isfinite(shift); k++)
            c->out[0].f64[k] += shift;
    }
}

static plumb_error *quantizing(noise *n, op_call *c, bool after)
{
    bool restores = strstr(c->node->op, "Dequantize") != NULL, integers = is_small_integer(c->in);
    int bits = restores ? dtype_of(c->in[0].dtype)->bits : 8;
    /* Shaking widens the range of many elements at both ends, where rounding can shift it. */
    if (after && n->options->narrowed && step_is(c->step, "DynamicQuantizeLinear") &&
        c->outputs > 2 && is_small_integer(&c->out[2]))
        TRY(flip(n, &c->out[2], 1));
    if (!n->options->quantized)
        return after && is_small_integer(c->out) ? flip(n, c->out, 1.0 / 64) : NULL;
    /* The zero points are the short ones. */
    for (size_t i = 0; !after && !restores && i < c->inputs; i++)
        if (is_small_integer(&c->in[i]) && (!i || c->in[i].rank > 1))
            TRY(flip(n, &c->in[i], 1.0 / 12));
    if (!after || !has_elements(c->out) || !value_is_float(c->out) ||
        dtype_of(c->out[0].dtype)->bits <= 8 || (integers && !restores))
        return NULL;
    if (restores && !value_is_float(c->in))
        return coarsen(n, c->out, root_mean_square(&c->in[1]),
                       bits > 8 ? 1 : ldexp(1, bits - 1) - 1);
    /* Float8, and kernels that quantize inside themselves, are only known to be about this coarse.
     */
    return coarsen(n, c->out, NAN, restores || strstr(c->node->op, "NBits") ? 7 : 31);
}

/* If the truth is wider, overflow and underflow are no rounding, and are left undone. */
static plumb_error *round_really(const noise *n, op_value *value)
{
    if (!has_elements(value) || !value_is_float(value))
        return NULL;
    TRY(make_own(value));
    for (double *x = value->f64; x < value->f64 + value->count; x++) {
        double rounded = *x;
        doubles_round(real_type(n, value), &rounded, 1);
        bool near = fabs(rounded - *x) <= unit_roundoff(real_type(n, value)) * fabs(*x);
        *x = near || (!n->options->narrowed && isfinite(rounded)) ? rounded : *x;
    }
    return NULL;
}

/* A weight or an input of the model, which was rounded before the run. */
static bool is_given(const op_slot *slot)
{
    if (slot && slot->producer)
        return step_is(slot->producer, "Constant");
    return slot && (slot->weight || !slot->block->owner);
}

static plumb_error *around(void *context, op_frame *frame, op_call *c, bool after)
{
    (void)frame;
    noise *n = context;
    const op_step *step = c->step;
    const char *op = c->node->op;
    bool cast = strncmp(op, "Cast", 4) == 0;
    if (n->options->one_sided && n->sign < 0)
        return NULL;
    if (n->options->rounds && n->sign > 0) {
        for (size_t i = 0; after && i < c->outputs; i++)
            TRY(round_really(n, &c->out[i]));
        return NULL;
    }
    for (size_t i = 0; !after && n->options->narrowed && i < step->in.count; i++)
        if (is_given(step->in.items[i]) && dtype_of(real_type(n, &c->in[i]))->bits < 32)
            TRY(shake(n, &c->in[i], 0, false));
    if (step->flags & (OP_MOVES | OP_VIEW | OP_SHAPE_ONLY) || step->bodies.count ||
        is_among(op, exact_ops, COUNT_OF(exact_ops)) || (cast && !after))
        return NULL;
    if (step_quantizes(step))
        TRY(quantizing(n, c, after));
    /* Its weights are added to each other, and may cancel. */
    for (size_t i = 1; !after && step_is(step, "BatchNormalization") && i < c->inputs; i++)
        TRY(shake(n, &c->in[i], 0, false));
    if (!after)
        return shake(n, c->in, 0, false);
    for (size_t i = 0; i < c->outputs; i++)
        if (!cast || (n->options->narrowed && dtype_of(c->out[i].dtype)->bits < 32))
            TRY(shake(n, &c->out[i], c->in[0].count / MAX(c->out[i].count, 1),
                      is_among(op, approximated_ops, COUNT_OF(approximated_ops))));
    shake_short_means(n, c);
    return NULL;
}

plumb_error *rounding_noise(arena *pool, const plumb_model *model, const plumb_tensors *inputs,
                            const noise_options *options, plumb_tensors *out[2])
{
    op_program *program;
    TRY(program_build(pool, model, &program));
    program_mark_live(program);
    for (int side = 0; side < 2; side++) {
        TRY(tensors_new_in(pool, &out[side]));
        TRY(run_watched(program, inputs, &options->running, around,
                        &(noise){options, side ? -1 : 1, 1 + options->draw}, out[side]));
    }
    return NULL;
}
