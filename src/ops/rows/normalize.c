/* Softmax and its kin, and the normalizations. */
#include "ops/rule.h"
#include "ops/walk.h"

typedef struct {
    void (*apply)(double *x, size_t count, size_t stride, int64_t power);
    bool flattens; /* Before opset 13, a line runs over every axis from the given one on. */
} line_rule;

static void soft_line(double *x, size_t count, size_t stride, int64_t power)
{
    (void)power;
    softmax_line(x, count, stride);
}

static size_t peak_of(const double *x, size_t count, size_t stride)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = x[i * stride] > x[best * stride] ? i : best;
    return best;
}

static void log_line(double *x, size_t count, size_t stride, int64_t power)
{
    double peak = x[peak_of(x, count, stride) * stride], sum = 0;
    (void)power;
    for (size_t i = 0; i < count; i++)
        sum += exp(x[i * stride] -= peak);
    for (size_t i = 0; i < count; i++)
        x[i * stride] -= log(sum);
}

static void hard_line(double *x, size_t count, size_t stride, int64_t power)
{
    size_t best = peak_of(x, count, stride);
    (void)power;
    for (size_t i = 0; i < count; i++)
        x[i * stride] = i == best;
}

static void norm_line(double *x, size_t count, size_t stride, int64_t power)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += power == 1 ? fabs(x[i * stride]) : x[i * stride] * x[i * stride];
    for (size_t i = 0; i < count && sum != 0; i++)
        x[i * stride] /= power == 1 ? sum : sqrt(sum);
}

static plumb_error *line_axis(const op_call *c, int *axis)
{
    const line_rule *rule = c->def->data;
    return op_axis(op_int(c, "axis", rule && rule->flattens ? 1 : -1), c->in[0].rank, axis);
}

static plumb_error *lines_shape(op_call *c)
{
    int axis;
    TRY(line_axis(c, &axis));
    if (op_int(c, "p", 2) != 1 && op_int(c, "p", 2) != 2)
        return error_invalid("'p' must be 1 or 2");
    return op_shape_like_input(c);
}

typedef struct {
    const op_call *c;
    op_split s;
    double epsilon;
    int64_t power;
} lines;

static void apply_to_line(const void *context, size_t line)
{
    const lines *all = context;
    op_split s = all->s;
    double *x = all->c->out[0].f64 + line / s.inner * s.length * s.inner + line % s.inner;
    ((const line_rule *)all->c->def->data)->apply(x, s.length, s.inner, all->power);
}

static op_split flat_from(const op_value *x, int axis)
{
    return (op_split){op_count(x, 0, axis), op_count(x, axis, x->rank), 1};
}

static plumb_error *lines_reference(op_call *c)
{
    int axis;
    TRY(line_axis(c, &axis));
    bool flattens = ((const line_rule *)c->def->data)->flattens;
    lines all = {c, flattens ? flat_from(c->in, axis) : op_split_at(c->in, axis), 0,
                 op_int(c, "p", 2)};
    walk_expand(c->out, c->in);
    walk_each(all.s.outer * all.s.inner, all.s.length, apply_to_line, &all);
    return NULL;
}

static void scale_line(const walk_line *line)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)line->count; i++)
        line->out[i].real =
            line->in[0][i * line->step[0]].real * line->in[1][i * line->step[1]].real +
            line->in[2][i * line->step[2]].real;
}

/* y = x * scale + bias, which may be absent. */
static void scale_and_shift(op_value *y, const op_value *x, const op_value *scale,
                            const op_value *bias)
{
    const op_value zero = {.cells = &(op_cell){-0.0}};
    walk_broadcast(y, (const op_value *[]){x, scale, bias->cells ? bias : &zero}, 3, scale_line,
                   NULL);
}

/* Root mean square leaves the mean in. */
static bool is_centred(const op_call *c)
{
    return op_letter_count(c->def, true) == 3;
}

static plumb_error *layer_shape(op_call *c)
{
    const op_value *x = c->in;
    int axis;
    TRY(line_axis(c, &axis));
    TRY(op_need_broadcast(c, 1, x->rank, x->dims));
    TRY(op_need_broadcast(c, 2, x->rank, x->dims));
    TRY(op_shape_like_input(c));
    for (size_t i = 1; i < op_letter_count(c->def, true); i++) {
        c->out[i].dtype =
            op_int(c, "stash_type", 1) == PLUMB_BFLOAT16 ? PLUMB_BFLOAT16 : PLUMB_FLOAT32;
        for (int k = axis; k < x->rank; k++)
            c->out[i].dims[k] = 1;
    }
    return NULL;
}

static void layer_line(const void *context, size_t line)
{
    const lines *all = context;
    const op_call *c = all->c;
    op_value *inverse = &c->out[1 + is_centred(c)];
    size_t start = line * all->s.length;
    double found = normalize_line(c->in[0].f64 + start, c->out[0].f64 + start, all->s.length,
                                  all->epsilon, is_centred(c) ? &c->out[1].f64[line] : NULL);
    if (inverse->cells)
        inverse->f64[line] = found;
}

static plumb_error *layer_reference(op_call *c)
{
    int axis;
    TRY(line_axis(c, &axis));
    lines all = {c, flat_from(c->in, axis), op_real(c, "epsilon", 1e-5F)};
    walk_each(all.s.outer, all.s.length, layer_line, &all);
    scale_and_shift(c->out, c->out, &c->in[1], &c->in[2]);
    return NULL;
}

/* Before opset 21 a group has one scale, and not one for each channel. */
static int64_t scale_count(const op_call *c)
{
    return c->def->since == 18 ? op_int(c, "num_groups", 0) : c->in[0].dims[1];
}

static plumb_error *group_shape(op_call *c)
{
    int64_t each;
    TRY(op_need_rank(c, 0, 2, OP_MAX_RANK));
    TRY(op_divide(c, "the number of channels", c->in[0].dims[1], op_int(c, "num_groups", 1),
                  &each));
    TRY(op_need_shape(c, 1, DIMS(scale_count(c))));
    TRY(op_need_shape(c, 2, DIMS(scale_count(c))));
    return op_shape_like_input(c);
}

static void group_line(const void *context, size_t line)
{
    const lines *all = context;
    size_t start = line * all->s.length;
    double mean;
    normalize_line(all->c->in[0].f64 + start, all->c->out[0].f64 + start, all->s.length,
                   all->epsilon, &mean);
}

static void scale_channels(op_value *y, const op_value *x, int64_t channels, op_cell *scale,
                           op_cell *bias)
{
    op_value from = *x, to = *y, by = {.rank = 2, .dims = {channels, 1}, .cells = scale}, plus = by;
    op_set_shape(&from,
                 DIMS(x->dims[0], channels, (int64_t)x->count / MAX(x->dims[0] * channels, 1)));
    op_set_shape(&to, from.rank, from.dims);
    plus.cells = bias;
    scale_and_shift(&to, &from, &by, &plus);
}

static plumb_error *group_reference(op_call *c)
{
    const op_value *x = c->in;
    size_t count = (size_t)(x->dims[0] * op_int(c, "num_groups", x->dims[1]));
    lines all = {c, {count, x->count / count, 1}, op_real(c, "epsilon", 1e-5F)};
    walk_each(count, all.s.length, group_line, &all);
    scale_channels(c->out, c->out, scale_count(c), c->in[1].cells, c->in[2].cells);
    return NULL;
}

static plumb_error *batch_shape(op_call *c)
{
    const op_value *x = c->in;
    TRY(op_need_rank(c, 0, 1, OP_MAX_RANK));
    int64_t channels = x->rank > 1 ? x->dims[1] : 1;
    if (!op_int(c, "spatial", 1) || (c->opset < 14 && c->outputs > 1))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference lacks this older form of it");
    for (size_t i = 1; i < 5; i++)
        TRY(op_need_shape(c, i, DIMS(channels)));
    op_set_shape(c->out, x->rank, x->dims);
    for (size_t i = 1; i < 3 && op_int(c, "training_mode", 0); i++)
        op_set_shape(&c->out[i], DIMS(channels));
    return NULL;
}

static void channel_moments(const op_value *x, op_split s, size_t channel, double *mean,
                            double *variance)
{
    double count = (double)(s.outer * s.inner);
    *mean = *variance = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < s.outer * s.inner; i++) {
            double value = x->f64[(i / s.inner * s.length + channel) * s.inner + i % s.inner];
            if (pass)
                *variance += (value - *mean) * (value - *mean) / count;
            else
                *mean += value / count;
        }
    }
}

static plumb_error *batch_reference(op_call *c)
{
    const op_value *x = c->in;
    op_split s = x->rank > 1 ? op_split_at(x, 1) : (op_split){x->count, 1, 1};
    double momentum = op_real(c, "momentum", 0.9F), *scale, *bias;
    TRY(op_doubles(c, s.length, &scale));
    TRY(op_doubles(c, s.length, &bias));
    for (size_t i = 0; i < s.length; i++) {
        double mean = c->in[3].f64[i], variance = c->in[4].f64[i];
        if (op_int(c, "training_mode", 0)) {
            channel_moments(x, s, i, &mean, &variance);
            c->out[1].f64[i] = c->in[3].f64[i] * momentum + mean * (1 - momentum);
            c->out[2].f64[i] = c->in[4].f64[i] * momentum + variance * (1 - momentum);
        }
        scale[i] = c->in[1].f64[i] / sqrt(variance + op_real(c, "epsilon", 1e-5F));
        bias[i] = c->in[2].f64[i] - mean * scale[i];
    }
    if (x->count)
        scale_channels(c->out, x, (int64_t)s.length, (op_cell *)scale, (op_cell *)bias);
    return NULL;
}

static plumb_error *moment_axes(const op_call *c, unsigned *mask)
{
    static const int64_t usual[] = {0, 2, 3};
    op_ints axes = op_attribute_ints(c, "axes");
    if (!axes.given || !axes.known)
        axes = (op_ints){usual, COUNT_OF(usual)};
    return op_axes(&axes, c->in[0].rank, NULL, mask);
}

static plumb_error *mean_variance_shape(op_call *c)
{
    unsigned mask;
    TRY(moment_axes(c, &mask));
    return op_shape_like_input(c);
}

static plumb_error *mean_variance_reference(op_call *c)
{
    const op_value *x = c->in;
    int order[OP_MAX_RANK], back[OP_MAX_RANK], placed = 0;
    int64_t dims[OP_MAX_RANK];
    size_t length = 1;
    unsigned mask;
    double *moved, mean;
    TRY(moment_axes(c, &mask));
    TRY(op_doubles(c, x->count, &moved));
    for (int i = 0; i < 2 * x->rank; i++) {
        int axis = i % x->rank;
        if ((mask >> axis & 1) != (i >= x->rank))
            continue;
        length *= i >= x->rank ? (size_t)x->dims[axis] : 1;
        dims[placed] = x->dims[axis];
        order[placed] = axis;
        back[axis] = placed++;
    }
    walk_transpose((op_cell *)moved, x->cells, x->rank, x->dims, order);
    for (double *line = moved; line < moved + x->count; line += length) {
        /* The operator adds 1e-9 to the deviation, and not to the variance. */
        double inverse = normalize_line(line, line, length, 1e-300, &mean);
        for (size_t i = 0; i < length; i++)
            line[i] /= 1 + 1e-9 * inverse;
    }
    walk_transpose(c->out[0].cells, (op_cell *)moved, x->rank, dims, back);
    return NULL;
}

static plumb_error *response_shape(op_call *c)
{
    TRY(op_need_rank(c, 0, 2, OP_MAX_RANK));
    if (op_int(c, "size", 0) < 1)
        return error_invalid("'size' must be at least 1");
    return op_shape_like_input(c);
}

static plumb_error *response_reference(op_call *c)
{
    op_split s = op_split_at(c->in, 1);
    size_t size = (size_t)op_int(c, "size", 0);
    double alpha = op_real(c, "alpha", 1e-4F) / (double)size, beta = op_real(c, "beta", 0.75F);
    double bias = op_real(c, "bias", 1);
    for (size_t i = 0; i < c->out[0].count; i++) {
        size_t channel = i / s.inner % s.length;
        const double *line = c->in[0].f64 + i - channel * s.inner;
        double sum = 0;
        for (size_t k = channel - MIN(channel, (size - 1) / 2);
             k <= MIN(s.length - 1, channel + size / 2); k++)
            sum += line[k * s.inner] * line[k * s.inner];
        c->out[0].f64[i] = c->in[0].f64[i] / pow(bias + alpha * sum, beta);
    }
    return NULL;
}

#define LINES(name, apply) \
    {name, 1, "F>F", "axis:i", lines_shape, lines_reference, 0, &(const line_rule){apply, true}}, \
    { \
        name, 13, "F>F", "axis:i", lines_shape, lines_reference, 0, &(const line_rule) \
        { \
            apply \
        } \
    }
#define LAYER "axis:i epsilon:f stash_type:i", layer_shape, layer_reference

const op_def normalize_rows[] = {
    {"BatchNormalization", 7, "FFFFF>FF?F?F?F?", "epsilon:f momentum:f spatial:i", batch_shape,
     batch_reference},
    {"BatchNormalization", 14, "FGGHH>FH?H?", "epsilon:f momentum:f training_mode:i", batch_shape,
     batch_reference},
    {"GroupNormalization", 18, "FFF>F", "epsilon:f num_groups:i!", group_shape, group_reference},
    {"GroupNormalization", 21, "FFF>F", "epsilon:f num_groups:i! stash_type:i", group_shape,
     group_reference},
    LINES("Hardmax", hard_line),
    {"InstanceNormalization", 6, "FFF>F", "epsilon:f", group_shape, group_reference},
    /* ONNX Runtime's optimizer writes it in any opset, and likewise the simplified one. */
    {"LayerNormalization", 1, "FGG?>Gf?f?", LAYER},
    {"LayerNormalization", 17, "FFF?>Ff?f?", LAYER},
    LINES("LogSoftmax", log_line),
    {"LpNormalization", 1, "F>F", "axis:i p:i", lines_shape, lines_reference, 0,
     &(const line_rule){norm_line}},
    {"LRN", 1, "F>F", "alpha:f beta:f bias:f size:i!", response_shape, response_reference},
    /* ONNX defines it by a function whose constants are float32. */
    {"MeanVarianceNormalization", 9, "F>F", "axes:I", mean_variance_shape, mean_variance_reference,
     OP_NO_FLOAT16 | OP_NO_BFLOAT16},
    {"RMSNormalization", 23, "FG>G", LAYER},
    {"SimplifiedLayerNormalization", 1, "FG>Gf?", LAYER},
    LINES("Softmax", soft_line),
    {0},
};
