/* Fourier transforms, windows and the mel scale. */
#include <complex.h>

#include "ops/rule.h"

typedef struct {
    size_t length;
    double complex *turns, *in, *out, *room;
} transform;

static plumb_error *transform_new(op_call *c, size_t length, bool inverse, transform *t)
{
    double *all;
    TRY(op_doubles(c, 8 * length, &all));
    double complex *turns = (double complex *)all;
    *t = (transform){length, turns, turns + length, turns + 2 * length, turns + 3 * length};
    for (size_t i = 0; i < length; i++)
        turns[i] = cexp((inverse ? 2 : -2) * M_PI * I * (double)i / (double)length);
    return NULL;
}

/* Cooley and Tukey's, by the smallest factor each time. */
static void fourier(const transform *t, const double complex *in, size_t stride,
                    double complex *out)
{
    size_t count = t->length / stride, factor = 2;
    if (count <= 1) {
        *out = *in;
        return;
    }
    while (count % factor)
        factor++;
    size_t part = count / factor;
    for (size_t i = 0; i < factor; i++)
        fourier(t, in + i * stride, stride * factor, out + i * part);
    for (size_t k = 0; k < part; k++) {
        for (size_t i = 0; i < factor; i++)
            t->room[i] = out[i * part + k];
        for (size_t at = k; at < count; at += part) {
            out[at] = 0;
            for (size_t i = 0; i < factor; i++)
                out[at] += t->room[i] * t->turns[i * at % count * stride];
        }
    }
}

/* The last axis holds a real part, and perhaps an imaginary one. */
static double complex complex_at(const op_value *x, size_t index)
{
    return x->dims[x->rank - 1] == 1 ? x->f64[index]
                                     : x->f64[2 * index] + x->f64[2 * index + 1] * I;
}

static void complex_set(op_value *y, size_t index, double complex value)
{
    size_t parts = (size_t)y->dims[y->rank - 1];
    y->f64[parts * index] = creal(value);
    if (parts == 2)
        y->f64[2 * index + 1] = cimag(value);
}

static plumb_error *check_parts(const op_value *x)
{
    if (x->rank < 2 || (dim_differ(x->dims[x->rank - 1], 1) && dim_differ(x->dims[x->rank - 1], 2)))
        return error_invalid(
            "the input's last axis must be 1 for real numbers, or 2 for complex ones");
    return NULL;
}

static int64_t half_spectrum(op_call *c, int64_t length)
{
    return dim_add(c->dims, dim_div(c->dims, length, 2), 1);
}

/* *axis is -1 if it is not known. */
static plumb_error *dft_plan(op_call *c, int *axis, int64_t *length)
{
    const op_value *x = c->in;
    int64_t given;
    *axis = -1;
    TRY(check_parts(x));
    TRY(op_scalar(c, 2, op_int(c, "axis", c->opset < 20 ? 1 : -2), &given));
    if (!dim_known(given))
        return NULL;
    TRY(op_axis(given, x->rank, axis));
    *length = x->dims[*axis];
    if (op_int(c, "onesided", 0) && op_int(c, "inverse", 0))
        *length = dim_mul(c->dims, 2, dim_sub(c->dims, *length, 1));
    TRY(op_scalar(c, 1, *length, length));
    if (*axis == x->rank - 1 || (dim_known(*length) && *length < 1))
        return error_invalid("it needs a length of at least 1, on another axis than the last");
    return NULL;
}

static plumb_error *dft_shape(op_call *c)
{
    bool onesided = op_int(c, "onesided", 0), inverse = op_int(c, "inverse", 0);
    op_value *y = c->out;
    int64_t length = 0;
    int axis;
    TRY(dft_plan(c, &axis, &length));
    TRY(op_set_rank(y, (size_t)c->in[0].rank));
    if (axis >= 0) {
        op_set_shape(y, y->rank, c->in[0].dims);
        y->dims[axis] = onesided && !inverse ? half_spectrum(c, length) : length;
    }
    y->dims[y->rank - 1] = onesided && inverse ? 1 : 2;
    return NULL;
}

static plumb_error *dft_reference(op_call *c)
{
    const op_value *x = c->in;
    bool inverse = op_int(c, "inverse", 0), mirrored = inverse && op_int(c, "onesided", 0);
    int64_t length = 1;
    transform t;
    int axis;
    TRY(dft_plan(c, &axis, &length));
    TRY(transform_new(c, (size_t)length, inverse, &t));
    size_t inner = op_count(x, axis + 1, x->rank - 1), given = (size_t)x->dims[axis];
    size_t wanted = (size_t)c->out[0].dims[axis];
    for (size_t line = 0; line < op_count(x, 0, axis) * inner; line++) {
        for (size_t i = 0; i < t.length; i++) {
            size_t from = mirrored ? MIN(i, t.length - i) : i;
            t.in[i] = from < given
                          ? complex_at(x, (line / inner * given + from) * inner + line % inner)
                          : 0;
            t.in[i] = from == i ? t.in[i] : conj(t.in[i]);
        }
        fourier(&t, t.in, 1, t.out);
        for (size_t i = 0; i < wanted; i++)
            complex_set(c->out, (line / inner * wanted + i) * inner + line % inner,
                        t.out[i] / (inverse ? (double)length : 1));
    }
    return NULL;
}

static plumb_error *stft_plan(op_call *c, int64_t *step, int64_t *length)
{
    TRY(op_need_rank(c, 0, 2, 3));
    TRY(op_need_rank(c, 2, 1, 1));
    TRY(op_scalar(c, 1, 0, step));
    TRY(op_scalar(c, 3, op_given(c, 2) ? c->in[2].dims[0] : c->in[0].dims[1], length));
    TRY(op_need_shape(c, 2, DIMS(*length)));
    if ((dim_known(*step) && *step < 1) || (dim_known(*length) && *length < 1))
        return error_invalid("a frame's step and length must be at least 1");
    return c->in[0].rank == 3 ? check_parts(c->in) : NULL;
}

static plumb_error *stft_shape(op_call *c)
{
    int64_t step, length;
    TRY(stft_plan(c, &step, &length));
    int64_t frames =
        dim_add(c->dims, dim_div(c->dims, dim_sub(c->dims, c->in[0].dims[1], length), step), 1);
    op_set_shape(c->out, DIMS(c->in[0].dims[0], frames,
                              op_int(c, "onesided", 1) ? half_spectrum(c, length) : length, 2));
    return NULL;
}

static plumb_error *stft_reference(op_call *c)
{
    op_value x = c->in[0], *y = c->out;
    int64_t step, length;
    transform t;
    TRY(stft_plan(c, &step, &length));
    TRY(transform_new(c, (size_t)length, false, &t));
    if (x.rank == 2)
        x.dims[x.rank++] = 1;
    for (int64_t frame = 0; frame < y->dims[0] * y->dims[1]; frame++) {
        size_t start = (size_t)(frame / y->dims[1] * x.dims[1] + frame % y->dims[1] * step);
        for (size_t i = 0; i < t.length; i++)
            t.in[i] = complex_at(&x, start + i) * (op_given(c, 2) ? c->in[2].f64[i] : 1);
        fourier(&t, t.in, 1, t.out);
        for (int64_t i = 0; i < y->dims[2]; i++)
            complex_set(y, (size_t)(frame * y->dims[2] + i), t.out[i]);
    }
    return NULL;
}

static plumb_error *output_type(op_call *c)
{
    TRY(op_dtype_from(c, "output_datatype", PLUMB_FLOAT32));
    if (!value_is_float(c->out))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the reference makes only floating-point weights");
    return NULL;
}

static plumb_error *window_shape(op_call *c)
{
    TRY(output_type(c));
    c->out[0].rank = 1;
    return op_scalar(c, 0, 0, &c->out[0].dims[0]);
}

static plumb_error *window_reference(op_call *c)
{
    const double *a = c->def->data;
    double period = (double)c->out[0].count - !op_int(c, "periodic", 1);
    for (size_t i = 0; i < c->out[0].count; i++) {
        double angle = 2 * M_PI * (double)i / period;
        c->out[0].f64[i] = a[0] - a[1] * cos(angle) + a[2] * cos(2 * angle);
    }
    return NULL;
}

static plumb_error *mel_shape(op_call *c)
{
    int64_t numbers[5];
    TRY(output_type(c));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        TRY(op_scalar(c, i, 0, &numbers[i]));
    op_set_shape(c->out, DIMS(half_spectrum(c, numbers[1]), numbers[0]));
    return NULL;
}

static plumb_error *mel_reference(op_call *c)
{
    op_value *y = c->out;
    int64_t bands = y->dims[1];
    double low = log1p(*c->in[3].f64 / 700),
           step = (log1p(*c->in[4].f64 / 700) - low) / (double)(bands + 2);
    for (int64_t band = 0; band < bands; band++) {
        double edges[3]; /* The bins where its triangle starts, peaks and ends. */
        for (int k = 0; k < 3; k++)
            edges[k] = floor((value_real(&c->in[1], 0) + 1) * 700 *
                             expm1(low + (double)(band + k) * step) / value_real(&c->in[2], 0));
        for (int64_t bin = 0; bin < y->dims[0]; bin++) {
            double at = (double)bin, foot = edges[at < edges[1] ? 0 : 2];
            if (at >= edges[0] && at <= edges[2])
                y->f64[bin * bands + band] =
                    at == edges[1] ? 1 : fabs((at - foot) / (edges[1] - foot));
        }
    }
    return NULL;
}

#define WINDOW(name, ...) \
    { \
        name, 17, "x>_", "output_datatype:i periodic:i", window_shape, window_reference, \
            OP_ANY_RANK, (const double[]) \
        { \
            __VA_ARGS__ \
        } \
    }

const op_def signal_rows[] = {
    WINDOW("BlackmanWindow", 0.42, 0.5, 0.08),
    {"DFT", 17, "Fx?>F", "axis:i inverse:i onesided:i", dft_shape, dft_reference},
    {"DFT", 20, "Fx?l?>F", "inverse:i onesided:i", dft_shape, dft_reference},
    WINDOW("HammingWindow", 25.0 / 46, 21.0 / 46, 0),
    WINDOW("HannWindow", 0.5, 0.5, 0),
    {"MelWeightMatrix", 17, "xxxFF>_", "output_datatype:i", mel_shape, mel_reference, OP_ANY_RANK},
    {"STFT", 17, "FxF?x?>F", "onesided:i", stft_shape, stft_reference},
    {0},
};
