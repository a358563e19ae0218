/* The two losses. */
#include "ops/rule.h"

enum { MEAN, SUM, EACH };

static plumb_error *loss_shape(op_call *c)
{
    const op_value *x = c->in;
    op_value *y = c->out;
    TRY(op_need_rank(c, 0, 2, OP_MAX_RANK));
    op_set_shape(y, x->rank - 1, x->dims + 1);
    y->dims[0] = x->dims[0];
    TRY(op_need_shape(c, 1, y->rank, y->dims));
    TRY(op_need_shape(c, 2, DIMS(x->dims[1])));
    y->rank = op_choice(c, "reduction") == EACH ? y->rank : 0;
    if (c->def->data)
        op_set_shape(&c->out[1], x->rank, x->dims);
    return NULL;
}

static void log_softmax(const double *x, double *y, op_split s)
{
    for (size_t line = 0; s.length && line < s.outer * s.inner; line++) {
        size_t start = line / s.inner * s.length * s.inner + line % s.inner;
        double peak = -INFINITY, sum = 0;
        for (size_t i = 0; i < s.length; i++)
            peak = fmax(peak, x[start + i * s.inner]);
        for (size_t i = 0; i < s.length; i++)
            sum += exp(x[start + i * s.inner] - peak);
        for (size_t i = 0; i < s.length; i++)
            y[start + i * s.inner] = x[start + i * s.inner] - peak - log(sum);
    }
}

static plumb_error *loss_reference(op_call *c)
{
    op_split s = op_split_at(c->in, 1);
    const double *scores = c->def->data ? c->out[1].f64 : c->in[0].f64;
    int how = op_choice(c, "reduction");
    double weights = 0;
    if (c->def->data)
        log_softmax(c->in[0].f64, c->out[1].f64, s);
    for (size_t i = 0; i < c->in[1].count; i++) {
        int64_t label = c->in[1].i64[i];
        if (op_has(c, "ignore_index") && label == op_int(c, "ignore_index", 0))
            continue;
        TRY(op_index(label, (int64_t)s.length, &label));
        double weight = op_given(c, 2) ? c->in[2].f64[label] : 1;
        c->out[0].f64[how == EACH ? i : 0] -=
            weight * scores[(i / s.inner * s.length + (size_t)label) * s.inner + i % s.inner];
        weights += weight;
    }
    if (how == MEAN)
        c->out[0].f64[0] /= weights;
    return NULL;
}

#define LOSS "ignore_index:i reduction:mean|sum|none", loss_shape, loss_reference

const op_def loss_rows[] = {
    {"NegativeLogLikelihoodLoss", 12, "FxF?>F", LOSS, OP_NO_BFLOAT16},
    {"SoftmaxCrossEntropyLoss", 12, "FxF?>FF?", LOSS, 0, "takes scores"},
    {0},
};
