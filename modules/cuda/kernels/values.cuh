/* Loading and rounding elements, and the operations of a program on them. */
#pragma once

#include "arguments.h"
#include "hardware.cuh"
#include "types.cuh"

#define unrolled_for _Pragma("unroll") for
#define ENDLESS __int_as_float(0x7f800000)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

template <class T> INLINE auto widen(T x)
{
    if constexpr (same<T, f16>)
        return from_half(x.bits);
    else if constexpr (same<T, bf16>)
        return __int_as_float(x.bits << 16);
    else if constexpr (same<T, e4m3>)
        return from_e4m3(x.bits);
    else if constexpr (same<T, e5m2>)
        return from_half(x.bits << 8);
    else if constexpr (same<T, flag>)
        return x.bits != 0;
    else
        return x;
}

/* As float32, with the last bit set if any were lost, so that rounding it again is right. */
template <class V> INLINE float to_odd(V x)
{
    if constexpr (same<V, float> || sizeof(V) < 4) {
        return x;
    } else {
        u64 size = x < 0 ? 0 - (u64)x : (u64)x, lost = 0;
        for (u64 rest = size >> 24; rest; rest /= 2)
            lost = lost * 2 + 1;
        size = (size & ~lost) | (size & lost ? lost + 1 : 0);
        return x < 0 ? -(float)size : (float)size;
    }
}

template <class T, class V> INLINE T narrow(V x)
{
    if constexpr (same<T, f16>)
        return {to_half((float)x)};
    else if constexpr (same<T, bf16>)
        return {to_brain(to_odd(x))};
    else if constexpr (same<T, e4m3> || same<T, e5m2>)
        return {to_float8<same<T, e5m2>>((float)x)};
    else if constexpr (same<T, flag>)
        return {x != 0};
    else if constexpr (same<V, float> && sizeof(T) < 4)
        return (T)(i32)x;
    else
        return (T)x;
}

template <class T, class V> INLINE auto rounded(V x)
{
    return widen(narrow<T>(x));
}

template <class T, int count>
struct alignas(sizeof(T) * (count & -count) < 16 ? sizeof(T) * (count & -count) : 16) lanes {
    T at[count];
};

template <class T, int count, int lying> INLINE lanes<T, count> load(const T *from, i64 stride = 1)
{
    if constexpr (lying == ADJACENT)
        return *(const lanes<T, count> *)from;
    lanes<T, count> out;
    unrolled_for (int i = 0; i < count; i++)
        out.at[i] = from[lying == REPEATED ? 0 : i * stride];
    return out;
}

template <int lying, class T, int count>
INLINE void store(T *to, const lanes<T, count> &values, i64 stride = 1)
{
    if constexpr (lying == ADJACENT)
        *(lanes<T, count> *)to = values;
    else
        unrolled_for (int i = 0; i < count; i++)
            to[i * stride] = values.at[i];
}

/* The batch's `index`th matrix. */
template <class T, int axes> INLINE T *matrix_at(const matrices &all, const int *dims, u32 index)
{
    T *at = (T *)all.data;
    unrolled_for (int axis = 0; axis < axes; axis++) {
        at += (axis + 1 < axes ? index % dims[axis] : index) * all.batch[axis];
        index /= dims[axis];
    }
    return at;
}

/* Integers wrap. A sum is never fused with a product, since each result is rounded. */
#define ARITHMETIC(name, sign, exact) \
    template <class V> INLINE V name(V a, V b) \
    { \
        if constexpr (same<V, float>) \
            return exact(a, b); \
        else \
            return (V)((u64)a sign(u64) b); \
    }

ARITHMETIC(plus, +, __fadd_rn)
ARITHMETIC(minus, -, __fsub_rn)
ARITHMETIC(times, *, __fmul_rn)

template <class V> INLINE V larger(V a, V b)
{
    return a > b ? a : b;
}

template <class V> INLINE V smaller(V a, V b)
{
    return a < b ? a : b;
}

template <class V> INLINE V negated(V x)
{
    if constexpr (same<V, float>)
        return -x;
    else
        return minus((V)0, x);
}

template <class V> INLINE V magnitude(V x)
{
    if constexpr (same<V, float>)
        return fabsf(x);
    else
        return x > 0 ? x : negated(x);
}

INLINE float sigmoid(float x)
{
    float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

INLINE float quick_sigmoid(float x)
{
    return quick_reciprocal(1 + quick_exp2(-1.44269504f * x));
}

INLINE float softplus(float x)
{
    return larger(x, 0.f) + log1pf(expf(-fabsf(x)));
}

INLINE float gelu(float x)
{
    return 0.5f * x * erfcf(-0.70710678f * x);
}

/* For results of 16 bits. Abramowitz and Stegun's 7.1.26 gives the tail within 1e-7. */
INLINE float quick_gelu(float x)
{
    float t = quick_reciprocal(1 + 0.23164189f * fabsf(x));
    float series =
        0.127414796f +
        t * (-0.142248368f + t * (0.7107068705f + t * (-0.7265760135f + t * 0.5307027145f)));
    float tail = t * series * quick_exp2(-0.72134752f * x * x);
    return x * (x < 0 ? tail : 1 - tail);
}

INLINE float gelu_by_tanh(float x)
{
    return x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
}

INLINE float clip(float x, float low, float high)
{
    return smaller(larger(x, low), high);
}

#ifdef ACTIVATION
/* `at` is the element's place in the output. */
template <class T> INLINE T finished(const finishing &f, float x, int channel, i64 at)
{
    x = x * (f.scale ? f.scale[channel] : 1) + (f.bias ? f.bias[channel] : 0);
    if (f.residual)
        x += widen(((const T *)f.residual)[at]);
    return narrow<T>(ACTIVATION(x));
}
#endif
