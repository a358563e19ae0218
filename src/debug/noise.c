/* Backward error analysis by experiment: a sound kernel gives the exact result for inputs that are
 * off by a few units in their last place, and rounds that. */
#include <math.h>

#include "base/process.h"
#include "debug/rounding.h"
#include "ops/interpret.h"
#include "runner/exchange.h"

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
    return value->dtype == PLUMB_FLOAT32 && n->options->assumed ? n->options->assumed
                                                                : value->dtype;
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
        double by = draw(n);
        /* A few whole numbers are a shape, which is computed exactly. */
        if (isfinite(*x) && (value->count > OP_MAX_RANK || approximated || *x != rint(*x)))
            *x += by * (share * fabs(*x) + distance);
    }
    return NULL;
}

/* Moves elements by up to half of one of `levels` steps across their range. */
static plumb_error *coarsen(noise *n, op_value *value, double levels)
{
    double most = 0;
    TRY(make_own(value));
    for (size_t i = 0; i < value->count; i++)
        most = isfinite(value_real(value, i)) ? MAX(most, fabs(value_real(value, i))) : most;
    for (size_t i = 0; i < value->count; i++) {
        double by = draw(n) * most / levels / 2;
        if (value_is_float(value))
            value->f64[i] += by;
        else
            value->i64[i] += (int64_t)by;
    }
    return NULL;
}

/* Moves that share of the integers to a neighbour. */
static plumb_error *flip(noise *n, op_value *value, double share)
{
    TRY(make_own(value));
    for (size_t i = 0; i < value->count; i++) {
        double by = draw(n);
        value->i64[i] +=
            fabs(by) < MAX(share, 4.0 / (double)value->count) ? (by > 0) - (by < 0) : 0;
    }
    return NULL;
}

static bool is_small_integer(const op_value *value)
{
    return has_elements(value) && dtype_is_integer(value->dtype) &&
           dtype_of(value->dtype)->bits <= 8;
}

static plumb_error *quantizing(noise *n, op_call *c, bool after)
{
    bool restores = strstr(c->node->op, "Dequantize") != NULL;
    int bits = restores ? dtype_of(c->in[0].dtype)->bits : 8;
    bits = strstr(c->node->op, "NBits") ? 4 : bits;
    if (!n->options->quantized)
        return after && is_small_integer(c->out) ? flip(n, c->out, 1.0 / 64) : NULL;
    if (!after)
        return !restores && is_small_integer(c->in) ? flip(n, c->in, 0.25) : NULL;
    if (!has_elements(c->out) || dtype_of(c->out[0].dtype)->bits <= 8)
        return NULL;
    return coarsen(n, c->out, restores && value_is_float(c->in) ? 15 : ldexp(1, bits - 1) - 1);
}

static plumb_error *around(void *context, op_call *c, bool after)
{
    noise *n = context;
    const op_step *step = c->step;
    const char *op = c->node->op;
    bool cast = strncmp(op, "Cast", 4) == 0;
    for (size_t i = 0; !after && n->options->narrowed && i < step->in.count; i++)
        if (step->in.items[i] && !step->in.items[i]->producer && !step->in.items[i]->block->owner &&
            dtype_of(real_type(n, &c->in[i]))->bits < 32)
            TRY(shake(n, &c->in[i], 0, false));
    if (step->flags & (OP_MOVES | OP_VIEW | OP_SHAPE_ONLY) || step->bodies.count ||
        is_among(op, exact_ops, COUNT_OF(exact_ops)) || (cast && !after))
        return NULL;
    if (step->flags & OP_QUANTIZES)
        TRY(quantizing(n, c, after));
    if (!after)
        return shake(n, c->in, 0, false);
    for (size_t i = 0; i < c->outputs; i++)
        if (!cast || (n->options->narrowed && dtype_of(c->out[i].dtype)->bits < 32))
            TRY(shake(n, &c->out[i], c->in[0].count / MAX(c->out[i].count, 1),
                      is_among(op, approximated_ops, COUNT_OF(approximated_ops))));
    return NULL;
}

static plumb_error *run_shaken(arena *pool, const op_program *program, const plumb_tensors *inputs,
                               noise *n, plumb_tensors *into)
{
    double limit = n->options->timeout_s;
    run_options options = {true, limit > 0 ? clock_seconds() + limit : 0, .context = n,
                           .around = around, n->options->stop};
    interpreter machine;
    TRY(interpreter_open(pool, program, &options, &machine));
    TRY(frame_feed(&machine.frame, inputs));
    TRY(interpreter_run(&machine));
    for (size_t i = 0; i < program->main->outputs.count; i++) {
        const op_slot *slot = program->main->outputs.items[i];
        TRY(value_to_tensors(pool, &machine.frame.values[slot->index], slot->name,
                             (exchange_form){true}, into));
    }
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
        TRY(run_shaken(pool, program, inputs, &(noise){options, side ? -1 : 1, 1}, out[side]));
    }
    return NULL;
}
