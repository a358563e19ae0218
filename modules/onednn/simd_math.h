/* Vectors of LANES floats, and functions of them. The polynomials are minimax fits. */
#ifndef ONEDNN_SIMD_MATH_H
#define ONEDNN_SIMD_MATH_H

#include <math.h>
#include <string.h>

#include "simd.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

typedef float vector __attribute__((vector_size(LANES * 4)));
typedef int32_t mask __attribute__((vector_size(LANES * 4)));

INLINE vector all(float x)
{
    return x - (vector){0};
}

INLINE vector get(const float *from)
{
    vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void put(float *to, vector x)
{
    memcpy(to, &x, sizeof x);
}

/* These two take any count, and move no more than a vector. */
INLINE vector get_some(const float *from, size_t count, float padding)
{
    if (__builtin_expect(count >= LANES, 1))
        return get(from);
    float some[LANES];
    for (size_t i = 0; i < LANES; i++)
        some[i] = i < count ? from[i] : padding;
    return get(some);
}

INLINE void put_some(float *to, vector x, size_t count)
{
    if (__builtin_expect(count >= LANES, 1)) {
        put(to, x);
        return;
    }
    float some[LANES];
    put(some, x);
    memcpy(to, some, count * sizeof *to);
}

INLINE vector pick(mask chosen, vector a, vector b)
{
    return (vector)((chosen & (mask)a) | (~chosen & (mask)b));
}

/* A NaN in `x` stays. */
INLINE vector at_least(vector x, vector low)
{
#ifdef LARGER
    return LARGER(low, x);
#else
    return pick(low > x, low, x);
#endif
}

INLINE vector at_most(vector x, vector high)
{
#ifdef SMALLER
    return SMALLER(high, x);
#else
    return pick(high < x, high, x);
#endif
}

INLINE vector magnitude(vector x)
{
    return (vector)((mask)x & INT32_MAX);
}

INLINE vector with_sign(vector size, vector from)
{
    return (vector)((mask)size | ((mask)from & INT32_MIN));
}

INLINE vector truth(mask chosen)
{
    return (vector)(chosen & (mask)all(1));
}

typedef float quad __attribute__((vector_size(16)));

INLINE quad quarter_of(vector x, int index)
{
    quad part;
    memcpy(&part, (const char *)&x + (size_t)index * sizeof part, sizeof part);
    return part;
}

INLINE float sum_of(vector x)
{
    quad sum = quarter_of(x, 0);
    UNROLLED for (int i = 1; i < LANES / 4; i++) sum += quarter_of(x, i);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* It passes over NaN. */
INLINE float peak_of(vector x)
{
    float peak = -INFINITY;
    UNROLLED for (int i = 0; i < LANES; i++) peak = x[i] > peak ? x[i] : peak;
    return peak;
}

/* Adding it leaves a small number's nearest integer in the lowest bits. */
#define ROUNDER 0x1.8p23F

/* e^x is the result times 2^*power. */
INLINE vector exp_parts(vector x, mask *power)
{
    vector shifted = x * 1.44269504F + ROUNDER, n = shifted - ROUNDER;
    vector r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    vector p = all(0.00138146093F);
    p = (((p * r + 0.00836871751F) * r + 0.041668389F) * r + 0.166665211F) * r + 0.49999994F;
    *power = (mask)shifted - (mask)all(ROUNDER);
    return p * (r * r) + r + 1;
}

INLINE vector two_to(mask power)
{
    typedef uint32_t bits __attribute__((vector_size(LANES * 4)));
    return (vector)((bits)(power + 127) << 23);
}

/* For x up to 0. What would be subnormal is 0, since those numbers slow some CPUs down. */
INLINE vector exp_negative(vector x)
{
    mask power;
    vector rest = exp_parts(at_least(x, all(-87)), &power);
    return (vector)(~(x < -87.0F) & (mask)(rest * two_to(power)));
}

INLINE vector exp_any(vector x)
{
    mask power;
    vector rest = exp_parts(at_most(at_least(x, all(-104)), all(89)), &power);
    return rest * two_to(power >> 1) * two_to(power - (power >> 1));
}

INLINE vector sigmoid(vector x)
{
    vector e = exp_negative(-magnitude(x));
    return pick(x < 0.0F, e, all(1)) / (1 + e);
}

INLINE vector tangent(vector x)
{
    vector size = magnitude(x), e = exp_negative(-2 * size), s = x * x;
    vector near =
        (((-0.00570494635F * s + 0.0206390526F) * s - 0.0537397042F) * s + 0.133314416F) * s -
        0.333332807F;
    return with_sign(pick(size < 0.625F, near * s * size + size, (1 - e) / (1 + e)), x);
}

/* 1 - erf(t) for t from 0 up, to within 1e-7. */
INLINE vector erf_tail(vector t)
{
    vector u = at_most(t, all(4.2F)), p = all(-2.81380635e-05F);
    p = (((p * u + 0.000284954847F) * u - 0.000965005369F) * u - 0.000632079958F) * u +
        0.0196549166F;
    p = ((p * u - 0.102946736F) * u - 0.636593044F) * u - 1.12838054F;
    mask power;
    vector rest = exp_parts(p * u, &power);
    return (vector)(~(t > 4.2F) & (mask)(rest * two_to(power)));
}

INLINE vector error_function(vector x)
{
    vector size = magnitude(x), s = x * x;
    vector near =
        (((0.00471797446F * s - 0.026757177F) * s + 0.112828225F) * s - 0.376126081F) * s +
        1.12837911F;
    return with_sign(pick(size < 0.5F, near * size, 1 - erf_tail(size)), x);
}

/* One long chain of steps leaves most of a core idle, so these two take several vectors in turn. */
#define EACH_OF(count) UNROLLED for (int i = 0; i < (count); i++)

/* 2^x in place, for x from -126 to 126. */
INLINE void powers_of_two(const int count, vector *x)
{
    typedef uint32_t bits __attribute__((vector_size(LANES * 4)));
    static const float terms[] = {0.00967151672F, 0.0555073358F, 0.240222424F, 0.693147004F, 1};
    vector shifted[4], p[4];
    EACH_OF(count) shifted[i] = x[i] + (ROUNDER + 127);
    EACH_OF(count) x[i] -= shifted[i] - (ROUNDER + 127);
    EACH_OF(count) p[i] = all(0.0013264739F);
    UNROLLED for (int k = 0; k < 5; k++) EACH_OF(count) p[i] = p[i] * x[i] + terms[k];
    EACH_OF(count) x[i] = p[i] * (vector)((bits)shifted[i] << 23);
}

/* max(x, 0) less |x| times the normal distribution's tail, whose logarithm is nearly a polynomial.
 */
INLINE void gelus(const int count, vector *x)
{
    static const float terms[] = {-3.61706843e-05F,
                                  -0.000479509472F,
                                  0.00747761503F,
                                  -0.0527529866F,
                                  -0.459136248F,
                                  -1.15111172F,
                                  -1};
    vector size[4], tail[4];
    EACH_OF(count) size[i] = at_most(magnitude(x[i]), all(6));
    EACH_OF(count) tail[i] = all(6.46582794e-06F);
    UNROLLED for (int k = 0; k < 7; k++) EACH_OF(count) tail[i] = tail[i] * size[i] + terms[k];
    powers_of_two(count, tail);
    EACH_OF(count) x[i] = at_least(x[i], all(0)) - size[i] * tail[i];
}

INLINE vector gelu(vector x)
{
    gelus(1, &x);
    return x;
}

INLINE vector hard_sigmoid(vector x, float slope, float middle)
{
    return at_most(at_least(x * slope + middle, all(0)), all(1));
}

#endif
