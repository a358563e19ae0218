/* Operators that draw numbers. ONNX names no generator, so no two runtimes agree on the values. */
#include "ops/draw.h"
#include "ops/rule.h"

static uint64_t stream_of(const op_call *c)
{
    const onnx_attribute *seed = onnx_find_attribute(c->node, "seed");
    uint64_t given = seed ? (uint64_t)seed->integer ^ load_le(&seed->real, sizeof seed->real) : 0;
    return (given << 32) + c->draw * 0xd1342543de82ef95;
}

static plumb_error *drawn_shape(op_call *c)
{
    op_ints sizes = op_attribute_ints(c, "shape");
    TRY(op_dtype_from(c, "dtype", sizes.given ? PLUMB_FLOAT32 : c->in[0].dtype));
    if (c->out[0].dtype &&
        (c->def->data ? c->out[0].dtype == PLUMB_STRING : !value_is_float(c->out)))
        return error_invalid("it cannot draw %s; name another type in 'dtype'",
                             plumb_dtype_name(c->out[0].dtype));
    if (!sizes.given)
        return op_shape_like_input(c);
    TRY(op_set_rank(c->out, sizes.count));
    for (size_t i = 0; i < sizes.count; i++)
        c->out[0].dims[i] = op_ints_at(&sizes, i);
    return NULL;
}

static plumb_error *uniform_reference(op_call *c)
{
    double low = op_real(c, "low", 0), high = op_real(c, "high", 1);
    uint64_t stream = stream_of(c);
    for (size_t i = 0; i < c->out[0].count; i++)
        c->out[0].f64[i] = low + (high - low) * draw_uniform(&stream);
    return NULL;
}

static plumb_error *normal_reference(op_call *c)
{
    double mean = op_real(c, "mean", 0), scale = op_real(c, "scale", 1);
    uint64_t stream = stream_of(c);
    for (size_t i = 0; i < c->out[0].count; i++)
        c->out[0].f64[i] = mean + scale * draw_normal(&stream);
    return NULL;
}

static plumb_error *bernoulli_reference(op_call *c)
{
    uint64_t stream = stream_of(c);
    for (size_t i = 0; i < c->out[0].count; i++) {
        bool heads = draw_uniform(&stream) < c->in[0].f64[i];
        c->out[0].cells[i] =
            value_is_float(c->out) ? (op_cell){heads} : (op_cell){.integer = heads};
    }
    return NULL;
}

static plumb_error *multinomial_shape(op_call *c)
{
    TRY(op_dtype_from(c, "dtype", PLUMB_INT32));
    TRY(op_need_rank(c, 0, 2, 2));
    if (!dtype_is_integer(c->out[0].dtype) || c->in[0].dims[1] == 0)
        return error_invalid("it needs classes to choose from, and an integer 'dtype'");
    op_set_shape(c->out, DIMS(c->in[0].dims[0], op_int(c, "sample_size", 1)));
    return NULL;
}

static plumb_error *multinomial_reference(op_call *c)
{
    size_t classes = (size_t)c->in[0].dims[1], samples = (size_t)c->out[0].dims[1];
    uint64_t stream = stream_of(c);
    double *chances;
    TRY(op_doubles(c, classes, &chances));
    for (size_t i = 0; i < c->out[0].count; i++) {
        size_t chosen = 0;
        if (i % samples == 0) {
            value_read(c->in, i / samples * classes, classes, (op_cell *)chances);
            softmax_line(chances, classes, 1);
        }
        double left = draw_uniform(&stream);
        while (chosen + 1 < classes && left >= chances[chosen])
            left -= chances[chosen++];
        c->out[0].i64[i] = (int64_t)chosen;
    }
    return NULL;
}

static plumb_error *dropout_shape(op_call *c)
{
    TRY(op_need_broadcast(c, 1, DIMS(1)));
    TRY(op_need_broadcast(c, 2, DIMS(1)));
    return op_shape_like_input(c);
}

static plumb_error *dropout_reference(op_call *c)
{
    double ratio = op_given(c, 1) ? *c->in[1].f64 : 0.5;
    uint64_t stream = stream_of(c);
    if (!op_given(c, 2) || !*c->in[2].i64)
        ratio = 0;
    for (size_t i = 0; i < c->out[0].count; i++) {
        bool kept = draw_uniform(&stream) >= ratio;
        c->out[0].f64[i] = kept ? c->in[0].f64[i] / (1 - ratio) : 0;
        c->out[1].cells[i] =
            value_is_float(&c->out[1]) ? (op_cell){kept} : (op_cell){.integer = kept};
    }
    return NULL;
}

#define NORMAL "dtype:i mean:f scale:f seed:f"
#define UNIFORM "dtype:i high:f low:f seed:f"

const op_def random_rows[] = {
    {"Bernoulli", 15, "F>_", "dtype:i seed:f", drawn_shape, bernoulli_reference,
     OP_RANDOM | OP_ANY_RANK, "any number"},
    {"Dropout", 7, "F>FF?", "ratio:f", dropout_shape, dropout_reference},
    {"Dropout", 10, "F>Fb?", "ratio:f", dropout_shape, dropout_reference},
    {"Dropout", 12, "FG?b?>Fb?", "seed:i", dropout_shape, dropout_reference, OP_RANDOM},
    {"Multinomial", 7, "F>_", "dtype:i sample_size:i seed:f", multinomial_shape,
     multinomial_reference, OP_RANDOM},
    {"RandomNormal", 1, ">_", NORMAL " shape:I!", drawn_shape, normal_reference, OP_RANDOM},
    {"RandomNormalLike", 1, "T>_", NORMAL, drawn_shape, normal_reference, OP_RANDOM | OP_ANY_RANK},
    {"RandomUniform", 1, ">_", UNIFORM " shape:I!", drawn_shape, uniform_reference, OP_RANDOM},
    {"RandomUniformLike", 1, "T>_", UNIFORM, drawn_shape, uniform_reference,
     OP_RANDOM | OP_ANY_RANK},
    {0},
};
