/* Functions of one element. */
#include <float.h>

#include "ops/rule.h"
#include "ops/walk.h"

typedef struct {
    line_function *real;
    line_function *integer; /* NULL goes through `real`, and cuts the fraction off. */
    /* The attributes that it reads as a and b. */
    const char *first, *second;
    float first_default, second_default;
} unary;

typedef struct {
    double a, b;
} parameters;

#define REAL(name, result) \
    static void name(const walk_line *line) \
    { \
        const parameters p = *(const parameters *)line->context; \
        const op_cell *in = line->in[0]; \
        op_cell *out = line->out; \
        (void)p; \
        for (size_t i = 0, count = line->count; i < count; i++) { \
            double x = in[i].real; \
            out[i] = (op_cell){result}; \
        } \
    }

#define INTEGER(name, result) \
    static void name(const walk_line *line) \
    { \
        for (size_t i = 0; i < line->count; i++) { \
            uint64_t x = (uint64_t)line->in[0][i].integer; \
            line->out[i].integer = (int64_t)(result); \
        } \
    }

/* NaN stays. */
static double clamp(double x, double low, double high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* clang-format off */
REAL(real_abs, fabs(x))
REAL(real_acos, acos(x))
REAL(real_acosh, acosh(x))
REAL(real_asin, asin(x))
REAL(real_asinh, asinh(x))
REAL(real_atan, atan(x))
REAL(real_atanh, atanh(x))
REAL(real_ceil, ceil(x))
REAL(real_celu, x > 0 ? x : p.a * expm1(x / p.a))
REAL(real_clip, clamp(x, p.a, p.b))
REAL(real_cos, cos(x))
REAL(real_cosh, cosh(x))
REAL(real_elu, x < 0 ? p.a * expm1(x) : x)
REAL(real_erf, erf(x))
REAL(real_exp, exp(x))
REAL(real_floor, floor(x))
REAL(real_gelu, p.a != 0 ? gelu_by_tanh(x) : gelu(x))
REAL(real_hard_sigmoid, clamp(p.a * x + p.b, 0, 1))
REAL(real_hard_swish, x * clamp(x / 6 + 0.5, 0, 1))
REAL(real_is_inf, .integer = (x == INFINITY && p.a != 0) || (x == -INFINITY && p.b != 0))
REAL(real_is_nan, .integer = isnan(x) != 0)
REAL(real_leaky_relu, x < 0 ? p.a * x : x)
REAL(real_log, log(x))
REAL(real_mish, x * tanh(softplus(x)))
REAL(real_neg, -x)
REAL(real_reciprocal, 1 / x)
REAL(real_relu, x < 0 ? 0 : x)
REAL(real_round, nearbyint(x))
REAL(real_selu, p.b * (x > 0 ? x : p.a * expm1(x)))
REAL(real_shrink, fabs(x) > p.b ? x - (x < -p.b ? -p.a : p.a) : 0)
REAL(real_sigmoid, sigmoid(x))
REAL(real_sign, isnan(x) ? x : (x > 0) - (x < 0))
REAL(real_sin, sin(x))
REAL(real_sinh, sinh(x))
REAL(real_softplus, softplus(x))
REAL(real_softsign, x / (1 + fabs(x)))
REAL(real_sqrt, sqrt(x))
REAL(real_swish, x * sigmoid(p.a * x))
REAL(real_tan, tan(x))
REAL(real_tanh, tanh(x))
REAL(real_threshold, x > p.a ? x : 0)
INTEGER(integer_abs, (int64_t)x < 0 ? -x : x)
INTEGER(integer_flip, ~x)
INTEGER(integer_neg, -x)
INTEGER(integer_not, !x)
INTEGER(integer_relu, (int64_t)x < 0 ? 0 : x)
INTEGER(integer_same, x)
INTEGER(integer_sign, ((int64_t)x > 0) - ((int64_t)x < 0))
/* clang-format on */

static void map_with(op_value *out, const op_value *in, line_function *line, parameters p)
{
    walk_broadcast(out, &in, 1, line, &p);
}

static plumb_error *map_reference(op_call *c)
{
    const unary *row = c->def->data;
    op_value *x = &c->in[0], *y = &c->out[0], *real;
    parameters p = {row->first ? op_real(c, row->first, row->first_default) : 0,
                    row->second ? op_real(c, row->second, row->second_default) : 0};
    line_function *line = value_is_float(x) ? row->real : row->integer;
    if (x->dtype == PLUMB_UINT64 && line == integer_abs)
        line = integer_same;
    if (line && !(x->dtype == PLUMB_UINT64 && line == integer_sign)) {
        map_with(y, x, line, p);
        return NULL;
    }
    TRY(op_temporary(c, PLUMB_FLOAT64, x->rank, x->dims, &real));
    for (size_t i = 0; i < x->count; i++)
        real->f64[i] = value_real(x, i);
    map_with(real, real, row->real, p);
    for (size_t i = 0; i < x->count; i++)
        y->i64[i] = value_integer(real, i);
    return NULL;
}

static plumb_error *gelu_reference(op_call *c)
{
    map_with(c->out, c->in, real_gelu, (parameters){op_choice(c, "approximate")});
    return NULL;
}

static plumb_error *is_inf_reference(op_call *c)
{
    parameters p = {(double)op_int(c, "detect_positive", 1),
                    (double)op_int(c, "detect_negative", 1)};
    map_with(c->out, c->in, real_is_inf, p);
    return NULL;
}

static plumb_error *clip_shape(op_call *c)
{
    TRY(op_need_broadcast(c, 1, DIMS(1)));
    TRY(op_need_broadcast(c, 2, DIMS(1)));
    return op_shape_like_input(c);
}

static plumb_error *clip_reference(op_call *c)
{
    const op_value *low = &c->in[1], *high = &c->in[2];
    if (value_is_float(c->in)) {
        parameters p = {low->cells ? *low->f64 : -INFINITY, high->cells ? *high->f64 : INFINITY};
        map_with(c->out, c->in, real_clip, p);
        return NULL;
    }
    /* Flipping the top bit puts unsigned numbers in the order of signed ones. */
    int64_t flip = c->in[0].dtype == PLUMB_UINT64 ? INT64_MIN : 0;
    int64_t least = low->cells ? *low->i64 ^ flip : INT64_MIN;
    int64_t most = high->cells ? *high->i64 ^ flip : INT64_MAX;
    for (size_t i = 0; i < c->out[0].count; i++)
        c->out[0].i64[i] = MIN(MAX(c->in[0].i64[i] ^ flip, least), most) ^ flip;
    return NULL;
}

static plumb_error *neg_symbolic(op_call *c)
{
    for (size_t i = 0; i < c->out[0].count; i++)
        c->out[0].i64[i] = dim_sub(c->dims, 0, c->in[0].i64[i]);
    return NULL;
}

#define MAP(name, since, types, attributes, flags, ...) \
    { \
        name, since, types, attributes, op_shape_like_input, map_reference, flags, &(const unary) \
        { \
            __VA_ARGS__ \
        } \
    }

const op_def unary_rows[] = {
    MAP("Abs", 6, "N>N", NULL, 0, real_abs, integer_abs),
    MAP("Acos", 7, "F>F", NULL, 0, real_acos),
    MAP("Acosh", 9, "F>F", NULL, 0, real_acosh),
    MAP("Asin", 7, "F>F", NULL, 0, real_asin),
    MAP("Asinh", 9, "F>F", NULL, 0, real_asinh),
    MAP("Atan", 7, "F>F", NULL, 0, real_atan),
    MAP("Atanh", 9, "F>F", NULL, 0, real_atanh),
    MAP("BitwiseNot", 18, "I>I", NULL, 0, NULL, integer_flip),
    MAP("Ceil", 6, "F>F", NULL, 0, real_ceil),
    MAP("Celu", 12, "f>f", "alpha:f", 0, real_celu, NULL, "alpha", NULL, 1),
    MAP("Clip", 6, "F>F", "min:f max:f", 0, real_clip, NULL, "min", "max", -FLT_MAX, FLT_MAX),
    {"Clip", 11, "NN?N?>N", NULL, clip_shape, clip_reference},
    MAP("Cos", 7, "F>F", NULL, 0, real_cos),
    MAP("Cosh", 9, "F>F", NULL, 0, real_cosh),
    MAP("Elu", 6, "F>F", "alpha:f", 0, real_elu, NULL, "alpha", NULL, 1),
    MAP("Erf", 9, "N>N", NULL, 0, real_erf),
    MAP("Exp", 6, "F>F", NULL, 0, real_exp),
    MAP("Floor", 6, "F>F", NULL, 0, real_floor),
    {"Gelu", 20, "F>F", "approximate:none|tanh", op_shape_like_input, gelu_reference},
    MAP("HardSigmoid", 6, "F>F", "alpha:f beta:f", 0, real_hard_sigmoid, NULL, "alpha", "beta",
        0.2F, 0.5F),
    MAP("HardSwish", 14, "F>F", NULL, 0, real_hard_swish),
    {"IsInf", 10, "F>b", "detect_negative:i detect_positive:i", op_shape_like_input,
     is_inf_reference, OP_NO_FLOAT16},
    MAP("IsNaN", 9, "F>b", NULL, 0, real_is_nan),
    MAP("LeakyRelu", 6, "F>F", "alpha:f", 0, real_leaky_relu, NULL, "alpha", NULL, 0.01F),
    MAP("Log", 6, "F>F", NULL, 0, real_log),
    MAP("Mish", 18, "F>F", NULL, 0, real_mish),
    {"Neg", 6, "N>N", NULL, op_shape_like_input, map_reference, 0,
     &(const unary){real_neg, integer_neg}, neg_symbolic},
    MAP("Not", 1, "b>b", NULL, 0, NULL, integer_not),
    MAP("Reciprocal", 6, "F>F", NULL, 0, real_reciprocal),
    MAP("Relu", 6, "F>F", NULL, 0, real_relu),
    MAP("Relu", 14, "N>N", NULL, 0, real_relu, integer_relu),
    MAP("Round", 11, "F>F", NULL, 0, real_round),
    MAP("Selu", 6, "F>F", "alpha:f gamma:f", 0, real_selu, NULL, "alpha", "gamma", 1.67326319F,
        1.05070102F),
    MAP("Shrink", 9, "N>N", "bias:f lambd:f", OP_NO_BFLOAT16, real_shrink, NULL, "bias", "lambd", 0,
        0.5F),
    MAP("Sigmoid", 6, "F>F", NULL, 0, real_sigmoid),
    MAP("Sign", 9, "N>N", NULL, 0, real_sign, integer_sign),
    MAP("Sin", 7, "F>F", NULL, 0, real_sin),
    MAP("Sinh", 9, "F>F", NULL, 0, real_sinh),
    MAP("Softplus", 1, "F>F", NULL, 0, real_softplus),
    MAP("Softsign", 1, "F>F", NULL, 0, real_softsign),
    MAP("Sqrt", 6, "F>F", NULL, 0, real_sqrt),
    MAP("Swish", 24, "F>F", "alpha:f", 0, real_swish, NULL, "alpha", NULL, 1),
    MAP("Tan", 7, "F>F", NULL, 0, real_tan),
    MAP("Tanh", 6, "F>F", NULL, 0, real_tanh),
    MAP("ThresholdedRelu", 10, "F>F", "alpha:f", 0, real_threshold, NULL, "alpha", NULL, 1),
    MAP("com.microsoft:Gelu", 1, "F>F", NULL, 0, real_gelu),
    MAP("com.microsoft:QuickGelu", 1, "F>F", "alpha:f", 0, real_swish, NULL, "alpha", NULL, 1.702F),
    {0},
};
