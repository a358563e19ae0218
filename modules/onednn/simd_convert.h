/* Between float32 and the narrower types. The loops are plain enough for the compiler to vectorise.
 */
#include "simd_math.h"

INLINE uint32_t bits_of(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE float from_half(uint32_t half)
{
    uint32_t size = half & 0x7fff, normal = (size << 13) + ((size >= 0x7c00 ? 224U : 112U) << 23);
    uint32_t tiny = bits_of((float)(int32_t)size * 0x1p-24F);
    return float_of((size < 0x400 ? tiny : normal) | (half & 0x8000) << 16);
}

INLINE uint16_t to_half(float x)
{
    uint32_t size = bits_of(x) & INT32_MAX;
    /* The last bit of 0.5 is worth that of a subnormal half, so the addition does the rounding. */
    uint32_t tiny = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
    uint32_t half = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    half = size < 113U << 23 ? tiny : half;
    half = size >= 143U << 23 ? 0x7c00 : half;
    half = size > 255U << 23 ? 0x7e00 : half;
    return (uint16_t)(half | (bits_of(x) >> 16 & 0x8000));
}

INLINE uint16_t to_brain(float x)
{
    uint32_t bits = bits_of(x);
    return (uint16_t)((bits & INT32_MAX) > 255U << 23 ? 0x7fc0
                                                      : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Towards zero. NaN is 0, and what is out of range wraps around or is the nearest int32. */
INLINE int32_t to_integer(float x)
{
    x = x < -0x1p31F ? -0x1p31F : x;
    x = x > 0x1.fffffep30F ? 0x1.fffffep30F : x;
    return (int32_t)(x >= -0x1p31F ? x : 0);
}

#define BY_STRIDE(step) \
    if (stride == 1) \
        for (ptrdiff_t i = 0, at = 0; i < (ptrdiff_t)count; i++, at++) \
            (void)(step); \
    else \
        for (ptrdiff_t i = 0, at = 0; i < (ptrdiff_t)count; i++, at += stride) \
        (void)(step)

/* A weight may lie at any address. */
#define LOAD(dtype, type, result) \
    case dtype: { \
        type x; \
        BY_STRIDE((memcpy(&x, (const char *)from + at * (ptrdiff_t)sizeof x, sizeof x), \
                   to[i] = (result))); \
        return; \
    }

static void load(plumb_dtype dtype, const void *from, ptrdiff_t stride, float *restrict to,
                 size_t count)
{
    if (!stride && count > 1) {
        load(dtype, from, 1, to, 1);
        vector same = all(to[0]);
        for (size_t i = 0; i < count; i += LANES)
            put_some(to + i, same, count - i);
        return;
    }
    switch (dtype) {
    default:
        LOAD(PLUMB_FLOAT32, float, x)
        LOAD(PLUMB_FLOAT16, uint16_t, from_half(x))
        LOAD(PLUMB_BFLOAT16, uint16_t, float_of((uint32_t)x << 16))
        LOAD(PLUMB_BOOL, uint8_t, x ? 1.0F : 0.0F)
        LOAD(PLUMB_UINT8, uint8_t, (float)x)
        LOAD(PLUMB_INT8, int8_t, (float)x)
        LOAD(PLUMB_UINT16, uint16_t, (float)x)
        LOAD(PLUMB_INT16, int16_t, (float)x)
    }
}

static void widen_bytes(plumb_dtype dtype, const void *from, int zero_point, int16_t *restrict to,
                        size_t count)
{
    const uint8_t *bytes = from, flip = dtype == PLUMB_INT8 ? 128 : 0;
    const int16_t offset = (int16_t)(zero_point + flip);
    for (size_t i = 0; i < count; i++)
        to[i] = (int16_t)((bytes[i] ^ flip) - offset);
}

#define STORE(type, result) \
    BY_STRIDE(((type *)to)[at] = (type)(result)); \
    return

static void store(plumb_dtype dtype, const float *restrict from, void *to, ptrdiff_t stride,
                  size_t count)
{
    switch (dtype) {
    case PLUMB_FLOAT16:
        STORE(uint16_t, to_half(from[i]));
    case PLUMB_BFLOAT16:
        STORE(uint16_t, to_brain(from[i]));
    case PLUMB_BOOL:
        STORE(uint8_t, from[i] != 0);
    case PLUMB_UINT8:
    case PLUMB_INT8:
        STORE(uint8_t, to_integer(from[i]));
    case PLUMB_UINT16:
    case PLUMB_INT16:
        STORE(uint16_t, to_integer(from[i]));
    default:
        STORE(float, from[i]);
    }
}
