/* RNN, GRU and LSTM. */

#include "base/ascii.h"
#include "ops/rows/common.h"

enum { X, W, R, BIAS, LENGTHS, FIRST_H, FIRST_C, PEEPHOLES };
enum { FORWARD, REVERSE, BOTH };
typedef enum {
    RELU,
    TANH,
    SIGMOID,
    AFFINE,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    SCALED_TANH,
    HARD_SIGMOID,
    ELU,
    SOFTSIGN,
    SOFTPLUS
} curve;

static const struct {
    const char *name;
    int parameters;
    float alpha, beta;
} curves[] = {
    {"Relu"},
    {"Tanh"},
    {"Sigmoid"},
    {"Affine", 2, 1, 0},
    {"LeakyRelu", 1, 0.01F},
    {"ThresholdedRelu", 1, 1},
    {"ScaledTanh", 2, 1, 1},
    {"HardSigmoid", 2, 0.2F, 0.5F},
    {"Elu", 1, 1},
    {"Softsign"},
    {"Softplus"},
};

typedef struct {
    curve kind;
    double alpha, beta, clip;
} activation;

/* One direction, for one sample. */
typedef struct {
    const op_call *c;
    size_t size;
    const activation *f;
    const double *r, *r_bias, *peepholes; /* The last two may be NULL. */
    double *h, *cell, *room;
} state;

typedef struct {
    size_t gates, activations;
    curve usual[3];
    /* `x` is the input times the weights, plus their bias. It may be overwritten. */
    void (*step)(const state *s, double *x);
} cell_kind;

static double activate(const activation *f, double x)
{
    x = fabs(x) > f->clip ? copysign(f->clip, x) : x;
    switch (f->kind) {
    case RELU:
        return x < 0 ? 0 : x;
    case TANH:
        return tanh(x);
    case SIGMOID:
        return sigmoid(x);
    case AFFINE:
        return f->alpha * x + f->beta;
    case LEAKY_RELU:
        return x < 0 ? f->alpha * x : x;
    case THRESHOLDED_RELU:
        return x > f->alpha ? x : 0;
    case SCALED_TANH:
        return f->alpha * tanh(f->beta * x);
    case HARD_SIGMOID:
        return isnan(x) ? x : fmin(fmax(f->alpha * x + f->beta, 0), 1);
    case ELU:
        return x < 0 ? f->alpha * expm1(x) : x;
    case SOFTSIGN:
        return x / (1 + fabs(x));
    default:
        return softplus(x);
    }
}

static double recurrence(const state *s, size_t row, const double *h)
{
    double sum = s->r_bias ? s->r_bias[row] : 0;
    for (size_t k = 0; k < s->size; k++)
        sum += s->r[row * s->size + k] * h[k];
    return sum;
}

static void plain_step(const state *s, double *x)
{
    for (size_t i = 0; i < s->size; i++)
        x[i] = activate(s->f, x[i] + recurrence(s, i, s->h));
    memcpy(s->h, x, s->size * sizeof *x);
}

static void gru_step(const state *s, double *x)
{
    size_t n = s->size;
    double *update = x, *reset = x + n, *fresh = x + 2 * n;
    bool linear_first = op_int(s->c, "linear_before_reset", 0);
    for (size_t i = 0; i < 2 * n; i++)
        x[i] = activate(s->f, x[i] + recurrence(s, i, s->h));
    for (size_t i = 0; i < n; i++)
        s->room[i] = reset[i] * s->h[i];
    for (size_t i = 0; i < n; i++)
        fresh[i] += linear_first ? reset[i] * recurrence(s, 2 * n + i, s->h)
                                 : recurrence(s, 2 * n + i, s->room);
    for (size_t i = 0; i < n; i++)
        s->h[i] = (1 - update[i]) * activate(&s->f[1], fresh[i]) + update[i] * s->h[i];
}

static void lstm_step(const state *s, double *x)
{
    size_t n = s->size;
    const double *p = s->peepholes;
    bool coupled = op_int(s->c, "input_forget", 0);
    activation last = s->f[2];
    last.clip = INFINITY;
    for (size_t i = 0; i < 4 * n; i++)
        x[i] += recurrence(s, i, s->h);
    for (size_t i = 0; i < n; i++) {
        double input = activate(s->f, x[i] + (p ? p[i] * s->cell[i] : 0));
        double forget = coupled
                            ? 1 - input
                            : activate(s->f, x[2 * n + i] + (p ? p[2 * n + i] * s->cell[i] : 0));
        s->cell[i] = forget * s->cell[i] + input * activate(&s->f[1], x[3 * n + i]);
        s->h[i] = activate(s->f, x[n + i] + (p ? p[n + i] * s->cell[i] : 0)) *
                  activate(&last, s->cell[i]);
    }
}

static size_t directions_of(const op_call *c)
{
    return op_choice(c, "direction") == BOTH ? 2 : 1;
}

static plumb_error *read_activations(const op_call *c, activation out[6])
{
    const cell_kind *kind = c->def->data;
    const onnx_attribute *names = onnx_find_attribute(c->node, "activations");
    const onnx_attribute *lists[] = {onnx_find_attribute(c->node, "activation_alpha"),
                                     onnx_find_attribute(c->node, "activation_beta")};
    size_t count = directions_of(c) * kind->activations, used[2] = {0};
    if (names && names->texts.count < count)
        return error_invalid("'activations' must have %zu names", count);
    for (size_t i = 0; i < count; i++) {
        size_t which = names ? 0 : kind->usual[i % kind->activations];
        while (names && which < COUNT_OF(curves) &&
               (names->texts.items[i].size != strlen(curves[which].name) ||
                ascii_strncasecmp(curves[which].name, (const char *)names->texts.items[i].data,
                                  strlen(curves[which].name)) != 0))
            which++;
        if (which == COUNT_OF(curves))
            return error_invalid("activation %zu is none that ONNX names", i);
        double values[] = {curves[which].alpha, curves[which].beta};
        for (int k = 0; k < MIN(curves[which].parameters, 2); k++)
            if (lists[k] && used[k] < lists[k]->reals.count)
                values[k] = lists[k]->reals.items[used[k]++];
        out[i] = (activation){(curve)which, values[0], values[1], op_real(c, "clip", INFINITY)};
    }
    return NULL;
}

static plumb_error *recurrent_shape(op_call *c)
{
    const cell_kind *kind = c->def->data;
    bool batch_first = op_int(c, "layout", 0);
    int64_t ways = (int64_t)directions_of(c), size = op_int(c, "hidden_size", c->in[R].dims[2]);
    int64_t steps = c->in[X].dims[batch_first], batch = c->in[X].dims[!batch_first];
    int64_t rows = dim_mul(c->dims, (int64_t)kind->gates, size);
    activation functions[6];
    TRY(read_activations(c, functions));
    TRY(op_need_rank(c, X, 3, 3));
    TRY(op_need_shape(c, W, DIMS(ways, rows, c->in[X].dims[2])));
    TRY(op_need_shape(c, R, DIMS(ways, rows, size)));
    TRY(op_need_shape(c, BIAS, DIMS(ways, dim_mul(c->dims, 2, rows))));
    TRY(op_need_shape(c, LENGTHS, DIMS(batch)));
    TRY(op_need_shape(c, PEEPHOLES, DIMS(ways, dim_mul(c->dims, 3, size))));
    if (batch_first)
        op_set_shape(c->out, DIMS(batch, steps, ways, size));
    else
        op_set_shape(c->out, DIMS(steps, ways, batch, size));
    for (size_t i = 1; i < op_letter_count(c->def, true); i++) {
        op_set_shape(&c->out[i],
                     DIMS(batch_first ? batch : ways, batch_first ? ways : batch, size));
        TRY(op_need_shape(c, LENGTHS + i, 3, c->out[i].dims));
    }
    return NULL;
}

/* `products` has a row for each step of each sample, in the input's order. */
static plumb_error *run_sample(state s, size_t way, size_t sample, double *products)
{
    const op_call *c = s.c;
    const cell_kind *kind = c->def->data;
    bool batch_first = op_int(c, "layout", 0),
         backwards = way || op_choice(c, "direction") == REVERSE;
    size_t steps = (size_t)c->in[X].dims[batch_first], batch = (size_t)c->in[X].dims[!batch_first];
    size_t ways = directions_of(c),
           place = (batch_first ? sample * ways + way : way * batch + sample) * s.size;
    size_t length = op_given(c, LENGTHS) ? (size_t)c->in[LENGTHS].i64[sample] : steps;
    if (length > steps)
        return error_invalid("a sequence's length must be from 0 to %zu", steps);
    s.h = c->out[1].f64 + place;
    s.cell = c->out[2].cells ? c->out[2].f64 + place : NULL;
    for (size_t i = 0; i < 2 && length; i++)
        if (op_given(c, FIRST_H + i))
            value_read(&c->in[FIRST_H + i], place, s.size, c->out[1 + i].cells + place);
    for (size_t i = 0; i < length; i++) {
        size_t t = backwards ? length - 1 - i : i,
               row = batch_first ? sample * steps + t : t * batch + sample;
        kind->step(&s, products + row * kind->gates * s.size);
        memcpy(c->out[0].f64 +
                   (batch_first ? row * ways + way : (t * ways + way) * batch + sample) * s.size,
               s.h, s.size * sizeof *s.h);
    }
    return NULL;
}

static plumb_error *recurrent_reference(op_call *c)
{
    const cell_kind *kind = c->def->data;
    size_t size = (size_t)c->in[R].dims[2], rows = kind->gates * size,
           depth = (size_t)c->in[X].dims[2];
    size_t tokens = op_count(c->in, 0, 2);
    activation functions[6];
    op_value *products;
    double *room;
    TRY(read_activations(c, functions));
    TRY(op_doubles(c, size, &room));
    for (size_t way = 0; way < directions_of(c); way++) {
        const double *bias = op_given(c, BIAS) ? c->in[BIAS].f64 + way * 2 * rows : NULL;
        state s = {c,
                   size,
                   functions + way * kind->activations,
                   c->in[R].f64 + way * rows * size,
                   bias ? bias + rows : NULL,
                   op_given(c, PEEPHOLES) ? c->in[PEEPHOLES].f64 + way * 3 * size : NULL,
                   .room = room};
        TRY(op_temporary(c, PLUMB_FLOAT64, DIMS((int64_t)tokens, (int64_t)rows), &products));
        for (size_t i = 0; bias && i < products->count; i++)
            products->f64[i] = bias[i % rows];
        TRY(gemm(&(gemm_job){1,
                             tokens,
                             rows,
                             depth,
                             {.value = c->in, depth},
                             {.value = &c->in[W], depth, way * rows * depth, .transposed = true},
                             products->f64}));
        for (int64_t sample = 0; sample < c->in[X].dims[!op_int(c, "layout", 0)]; sample++)
            TRY(run_sample(s, way, (size_t)sample, products->f64));
    }
    return NULL;
}

#define COMMON \
    "activation_alpha:F activation_beta:F activations:S clip:f " \
    "direction:forward|reverse|bidirectional hidden_size:i layout:i "
#define CELL(...) \
    recurrent_shape, recurrent_reference, 0, &(const cell_kind) \
    { \
        __VA_ARGS__ \
    }

const op_def recurrent_rows[] = {
    {"GRU", 7, "FFFF?i?F?>F?F?", COMMON "linear_before_reset:i",
     CELL(3, 2, {SIGMOID, TANH}, gru_step)},
    {"LSTM", 7, "FFFF?i?F?F?F?>F?F?F?", COMMON "input_forget:i",
     CELL(4, 3, {SIGMOID, TANH, TANH}, lstm_step)},
    {"RNN", 7, "FFFF?i?F?>F?F?", COMMON, CELL(1, 1, {TANH}, plain_step)},
    {0},
};
