/* The kernels that go along one run of numbers. */
#include "simd_math.h"

/* `rows` runs of `count`, `stride` apart. */
static void map_rows(const plumb_instruction *what, const float *from, float *to, size_t rows,
                     ptrdiff_t stride, size_t count)
{
    const float alpha = what->alpha, beta = what->beta;
#define EACH(op, result) \
    case op: \
        for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) { \
            for (size_t i = 0; i < count; i += LANES) { \
                vector x = get_some(from + row * stride + i, count - i, 0); \
                put_some(to + row * stride + i, result, count - i); \
            } \
        } \
        return
#define ONE_BY_ONE(op, result) \
    case op: \
        for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) { \
            for (size_t i = 0; i < count; i++) { \
                float x = from[row * stride + (ptrdiff_t)i]; \
                to[row * stride + (ptrdiff_t)i] = result; \
            } \
        } \
        return
    switch (what->op) {
    default:
        EACH(PLUMB_OP_NONE, x);
        EACH(PLUMB_OP_NOT, truth(x == 0.0F));
        EACH(PLUMB_OP_NEG, -x);
        EACH(PLUMB_OP_ABS, magnitude(x));
        EACH(PLUMB_OP_AFFINE, x * alpha + beta);
        EACH(PLUMB_OP_EXP, exp_any(x));
        EACH(PLUMB_OP_RECIPROCAL, 1 / x);
        EACH(PLUMB_OP_ERF, error_function(x));
        EACH(PLUMB_OP_IS_NAN, truth(~(magnitude(x) <= INFINITY)));
        EACH(PLUMB_OP_RELU, at_least(x, all(0)));
        EACH(PLUMB_OP_LEAKY_RELU, pick(x < 0.0F, x * alpha, x));
        EACH(PLUMB_OP_CLIP, at_most(at_least(x, all(alpha)), all(beta)));
        EACH(PLUMB_OP_SIGMOID, sigmoid(x));
        EACH(PLUMB_OP_TANH, tangent(x));
        EACH(PLUMB_OP_GELU, gelu(x));
        EACH(PLUMB_OP_GELU_TANH, x * sigmoid(x * (1.59576912F + 0.0713548163F * x * x)));
        EACH(PLUMB_OP_SWISH, x * sigmoid(x * alpha));
        EACH(PLUMB_OP_HARD_SIGMOID, hard_sigmoid(x, alpha, beta));
        EACH(PLUMB_OP_HARD_SWISH, x * hard_sigmoid(x, 1.0F / 6, 0.5F));
        ONE_BY_ONE(PLUMB_OP_LOG, logf(x));
        ONE_BY_ONE(PLUMB_OP_SQRT, sqrtf(x));
        ONE_BY_ONE(PLUMB_OP_SIN, sinf(x));
        ONE_BY_ONE(PLUMB_OP_COS, cosf(x));
        ONE_BY_ONE(PLUMB_OP_FLOOR, floorf(x));
        ONE_BY_ONE(PLUMB_OP_CEIL, ceilf(x));
        ONE_BY_ONE(PLUMB_OP_ROUND, rintf(x));
        ONE_BY_ONE(PLUMB_OP_ELU, x < 0 ? alpha * expm1f(x) : x);
        ONE_BY_ONE(PLUMB_OP_SOFTPLUS, x > 20 ? x : log1pf(expf(x)));
    }
#undef EACH
#undef ONE_BY_ONE
}

static void unary(const plumb_instruction *what, const float *x, float *y, size_t count)
{
    map_rows(what, x, y, 1, 0, count);
}

static void binary(plumb_op op, const float *left, const float *right, float *y, size_t count)
{
#define EACH(op, result) \
    case op: \
        for (size_t i = 0; i < count; i += LANES) { \
            vector a = get_some(left + i, count - i, 1), b = get_some(right + i, count - i, 1); \
            put_some(y + i, result, count - i); \
        } \
        return
    switch (op) {
        EACH(PLUMB_OP_ADD, a + b);
        EACH(PLUMB_OP_SUB, a - b);
        EACH(PLUMB_OP_MUL, (a) * (b));
        EACH(PLUMB_OP_DIV, a / b);
        EACH(PLUMB_OP_MIN, pick(b <= INFINITY, at_most(a, b), b));
        EACH(PLUMB_OP_MAX, pick(b <= INFINITY, at_least(a, b), b));
        EACH(PLUMB_OP_PRELU, pick(a < 0.0F, (a) * (b), a));
        EACH(PLUMB_OP_EQUAL, truth(a == b));
        EACH(PLUMB_OP_LESS, truth(a < b));
        EACH(PLUMB_OP_LESS_OR_EQUAL, truth(a <= b));
        EACH(PLUMB_OP_AND, truth((a != 0.0F) & (b != 0.0F)));
        EACH(PLUMB_OP_OR, truth((a != 0.0F) | (b != 0.0F)));
        EACH(PLUMB_OP_XOR, truth((a != 0.0F) ^ (b != 0.0F)));
    default:
        for (size_t i = 0; i < count; i++)
            y[i] = powf(left[i], right[i]);
    }
#undef EACH
}

static void where(const float *chosen, const float *a, const float *b, float *y, size_t count)
{
    for (size_t i = 0; i < count; i += LANES)
        put_some(y + i,
                 pick(get_some(chosen + i, count - i, 0) != 0.0F, get_some(a + i, count - i, 0),
                      get_some(b + i, count - i, 0)),
                 count - i);
}

/* A long sum goes into a double after each of these, so that its error does not grow. */
enum { SUMMED = 32 * LANES };

#define SUM(total, count, term) \
    for (size_t start = 0; start < (count); start += SUMMED) { \
        vector part = all(0); \
        for (size_t i = start; i < (count) && i < start + SUMMED; i += LANES) \
            part += (term); \
        (total) += sum_of(part); \
    }

INLINE vector put_and_give(float *to, vector x, size_t count)
{
    put_some(to, x, count);
    return x;
}

static void softmax(const float *x, float *y, size_t count, bool logarithm)
{
    vector peaks = all(-INFINITY);
    double sum = 0;
    for (size_t i = 0; i < count; i += LANES)
        peaks = at_least(peaks, get_some(x + i, count - i, -INFINITY));
    float peak = peak_of(peaks);
    if (logarithm) {
        SUM(sum, count, exp_negative(get_some(x + i, count - i, -INFINITY) - peak))
        float offset = (float)log(sum);
        for (size_t i = 0; i < count; i += LANES)
            put_some(y + i, (get_some(x + i, count - i, 0) - peak) - offset, count - i);
        return;
    }
    SUM(sum, count,
        put_and_give(y + i, exp_negative(get_some(x + i, count - i, -INFINITY) - peak), count - i))
    float inverse = (float)(1 / sum);
    for (size_t i = 0; i < count; i += LANES)
        put_some(y + i, get_some(y + i, count - i, 0) * inverse, count - i);
}

/* Powers of two below this count as 0, so that no product with them is subnormal. */
#define FAINTEST (-100.0F)

INLINE vector weigh_some(const int count, float *row, float peak)
{
    vector x[4], sum = all(0);
    mask faint[4];
    EACH_OF(count) x[i] = (get(row + (ptrdiff_t)i * LANES) - peak) * 1.44269504F;
    EACH_OF(count) faint[i] = x[i] < FAINTEST;
    EACH_OF(count) x[i] = at_least(x[i], all(FAINTEST));
    powers_of_two(count, x);
    EACH_OF(count)
    sum += put_and_give(row + (ptrdiff_t)i * LANES, (vector)(~faint[i] & (mask)x[i]), LANES);
    return sum;
}

/* Each pass goes over all the rows, so that one row's last steps overlap with the next one's first.
 */
static void weigh(const scores *given, float *inverses)
{
    const scores s = *given;
    const size_t whole = s.count / LANES * LANES;
    for (size_t r = 0; r < s.rows; r++) {
        float *row = s.first + r * s.width;
        const float *bias = s.bias ? s.bias + (ptrdiff_t)r * s.bias_stride : NULL;
        vector peaks = all(-INFINITY);
        for (size_t i = 0; i < whole; i += LANES) {
            vector x = get(row + i) * s.scale;
            peaks = at_least(peaks, put_and_give(row + i, bias ? x + get(bias + i) : x, LANES));
        }
        inverses[r] = peak_of(peaks);
        for (size_t i = whole; i < s.width; i++) {
            row[i] = i < s.count ? row[i] * s.scale + (bias ? bias[i] : 0) : -INFINITY;
            inverses[r] = row[i] > inverses[r] ? row[i] : inverses[r];
        }
    }
    for (size_t r = 0; r < s.rows; r++) {
        float *row = s.first + r * s.width;
        vector sum = all(0);
        size_t i = 0;
        for (; i + (size_t)4 * LANES <= s.width; i += (size_t)4 * LANES)
            sum += weigh_some(4, row + i, inverses[r]);
        for (; i < s.width; i += LANES)
            sum += weigh_some(1, row + i, inverses[r]);
        inverses[r] = 1 / sum_of(sum);
    }
}

INLINE vector squared(vector x)
{
    return x * x;
}

static void norm(const plumb_layer *layer, const float *x, const float *factor, const float *shift,
                 float *y, size_t count)
{
    double sum = 0, squares = 0;
    if (layer->centred)
        SUM(sum, count, get_some(x + i, count - i, 0))
    float mean = (float)(sum / (double)count);
    SUM(squares, count, squared(get_some(x + i, count - i, mean) - mean))
    float inverse = (float)(1 / sqrt(squares / (double)count + layer->epsilon));
    for (size_t i = 0; i < count; i += LANES) {
        vector z = (get_some(x + i, count - i, 0) - mean) * inverse;
        z = factor ? z * get_some(factor + i, count - i, 0) : z;
        put_some(y + i, shift ? z + get_some(shift + i, count - i, 0) : z, count - i);
    }
}
