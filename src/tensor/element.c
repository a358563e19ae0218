/* Reading and writing the elements of every real type. */
#include <float.h>
#include <math.h>
#include <pthread.h>

#include "base/blob.h"
#include "tensor/dtype.h"

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

static uint64_t sign_bit(const dtype_info *type)
{
    return (uint64_t)1 << (type->bits - 1);
}

/* The pattern of the largest finite value. */
static uint64_t largest_code(const dtype_info *type)
{
    uint64_t ones = sign_bit(type) - 1;
    switch (type->style) {
    case FLOAT_IEEE:
        return ones - ((uint64_t)1 << type->mantissa_bits);
    case FLOAT_FN:
        return ones - 1;
    case FLOAT_POWER:
        return 0xfe;
    default:
        return ones;
    }
}

static double float_decode(const dtype_info *type, uint64_t code)
{
    if (type->style == FLOAT_POWER)
        return code > largest_code(type) ? NAN : ldexp(1, (int)code - type->bias);
    if (type->style == FLOAT_FNUZ && code == sign_bit(type))
        return NAN;
    uint64_t size = code & (sign_bit(type) - 1), one = (uint64_t)1 << type->mantissa_bits;
    int exponent = (int)(size >> type->mantissa_bits);
    double value;
    if (size > largest_code(type))
        value = type->style == FLOAT_IEEE && size % one == 0 ? INFINITY : NAN;
    else
        value = ldexp((double)(size % one + (exponent ? one : 0)),
                      MAX(exponent, 1) - type->bias - type->mantissa_bits);
    return code & sign_bit(type) ? -value : value;
}

/* The pattern nearest to a finite magnitude, as if the exponent had no upper end. */
static uint64_t magnitude_code(const dtype_info *type, double size)
{
    if (type->style == FLOAT_POWER)
        return size > 0
                   ? (uint64_t)MAX(ilogb(size) + type->bias + (ldexp(size, -ilogb(size)) >= 1.5), 0)
                   : 0;
    int exponent = size > 0 ? MAX(ilogb(size), 1 - type->bias) : 1 - type->bias;
    uint64_t steps = (uint64_t)nearbyint(ldexp(size, type->mantissa_bits - exponent));
    return ((uint64_t)(exponent + type->bias - 1) << type->mantissa_bits) + steps;
}

static uint64_t float_encode(const dtype_info *type, double value)
{
    uint64_t code = isfinite(value) ? magnitude_code(type, fabs(value)) : UINT64_MAX;
    uint64_t sign = signbit(value) ? sign_bit(type) : 0, largest = largest_code(type);
    switch (type->style) {
    case FLOAT_POWER:
        return code > largest || value < 0 ? largest + 1 : code;
    case FLOAT_FNUZ:
        if (code > largest)
            return sign_bit(type);
        return code ? sign | code : 0;
    case FLOAT_FINITE:
        return sign | MIN(code, largest);
    default:
        return isnan(value) ? sign_bit(type) - 1 : sign | MIN(code, largest + 1);
    }
}

int64_t float_ordinal(plumb_dtype dtype, double value)
{
    const dtype_info *type = dtype_of(dtype);
    uint64_t code;
    if (dtype == PLUMB_FLOAT32)
        code = load_le(&(float){fabsf((float)value)}, 4);
    else
        code = isfinite(value) ? magnitude_code(type, fabs(value)) : largest_code(type) + 1;
    return value < 0 ? -(int64_t)code : (int64_t)code;
}

void dtype_limits(plumb_dtype dtype, long double *lowest, long double *highest)
{
    const dtype_info *type = dtype_of(dtype);
    if (type->kind == KIND_FLOAT) {
        *highest = float_decode(type, largest_code(type));
        *lowest = type->style == FLOAT_POWER ? 0 : -*highest;
    } else if (type->kind == KIND_SIGNED) {
        *lowest = -ldexpl(1, type->bits - 1);
        *highest = -*lowest - 1;
    } else {
        *lowest = 0;
        *highest = type->kind == KIND_BOOL ? 1 : ldexpl(1, type->bits) - 1;
    }
}

static uint64_t code_get(size_t bits, const uint8_t *bytes, size_t index)
{
    if (bits >= 8)
        return load_le(bytes + index * (bits / 8), bits / 8);
    return (bytes[index * bits / 8] >> (index * bits % 8)) & ((1U << bits) - 1);
}

#define LOAD(type, bytes, index) \
    (*(type *)memcpy(&(type){0}, (bytes) + (index) * sizeof(type), sizeof(type)))

long double element_get(plumb_dtype dtype, const uint8_t *bytes, size_t index)
{
    if (dtype == PLUMB_FLOAT32)
        return LOAD(float, bytes, index);
    if (dtype == PLUMB_FLOAT64)
        return LOAD(double, bytes, index);
    const dtype_info *type = dtype_of(dtype);
    uint64_t code = code_get((size_t)type->bits, bytes, index);
    switch (type->kind) {
    case KIND_FLOAT:
        return float_decode(type, code);
    case KIND_SIGNED:
        return (int64_t)((code ^ sign_bit(type)) - sign_bit(type));
    case KIND_BOOL:
        return code != 0;
    default:
        return code;
    }
}

void element_set(plumb_dtype dtype, uint8_t *bytes, size_t index, long double value)
{
    const dtype_info *type = dtype_of(dtype);
    size_t bits = (size_t)type->bits;
    uint64_t code;
    if (dtype == PLUMB_FLOAT32)
        code = load_le(&(float){(float)value}, 4);
    else if (dtype == PLUMB_FLOAT64)
        code = load_le(&(double){(double)value}, 8);
    else if (type->kind == KIND_FLOAT)
        code = float_encode(type, (double)value);
    else if (type->kind == KIND_BOOL)
        code = value != 0;
    else
        code = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    if (bits >= 8) {
        memcpy(bytes + index * (bits / 8), &code, bits / 8);
        return;
    }
    unsigned shift = index * bits % 8, mask = ((1U << bits) - 1) << shift;
    bytes += index * bits / 8;
    *bytes = (uint8_t)((*bytes & ~mask) | ((code << shift) & mask));
}

static float small_floats[DTYPE_COUNT][256];

static void fill_small_floats(void)
{
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        const dtype_info *type = dtype_of((plumb_dtype)dtype);
        for (unsigned code = 0; type->kind == KIND_FLOAT && type->bits <= 8 && code < 256; code++)
            small_floats[dtype][code] = (float)float_decode(type, code);
    }
}

/* Without branches, so that the compiler vectorises the loop around it. */
static uint32_t half_to_float_bits(uint32_t half)
{
    uint32_t size = half & 0x7fff;
    uint32_t normal = (size << 13) + (112U << 23) + (-(uint32_t)(size >= 0x7c00) & (112U << 23));
    uint32_t tiny = (uint32_t)load_le(&(float){(float)(int32_t)size * 0x1p-24F}, 4);
    uint32_t is_tiny = -(uint32_t)(size < 0x400);
    return (tiny & is_tiny) | (normal & ~is_tiny) | (half & 0x8000) << 16;
}

void elements_to_float(plumb_dtype dtype, const uint8_t *bytes, size_t count, float *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (dtype == PLUMB_FLOAT32) {
        memcpy(out, bytes, count * sizeof *out);
    } else if (dtype == PLUMB_FLOAT16) {
        for (size_t i = 0; i < count; i++)
            memcpy(&out[i], &(uint32_t){half_to_float_bits(LOAD(uint16_t, bytes, i))}, 4);
    } else if (dtype == PLUMB_BFLOAT16) {
        for (size_t i = 0; i < count; i++)
            memcpy(&out[i], &(uint32_t){(uint32_t)LOAD(uint16_t, bytes, i) << 16}, 4);
    } else {
        size_t bits = (size_t)dtype_of(dtype)->bits;
        pthread_once(&once, fill_small_floats);
        for (size_t i = 0; i < count; i++)
            out[i] = small_floats[dtype][bits == 8 ? bytes[i] : code_get(4, bytes, i)];
    }
}

static void small_floats_to_double(plumb_dtype dtype, const uint8_t *bytes, size_t count,
                                   double *out)
{
    float part[256];
    for (size_t done = 0; done < count; done += COUNT_OF(part)) {
        size_t step = MIN(count - done, COUNT_OF(part));
        elements_to_float(dtype, bytes + done * (size_t)dtype_of(dtype)->bits / 8, step, part);
        for (size_t i = 0; i < step; i++)
            out[done + i] = part[i];
    }
}

#define WIDEN(dtype, type) \
    case dtype: \
        for (size_t i = 0; i < count; i++) \
            out[i] = (double)LOAD(type, bytes, i); \
        return

void elements_to_double(plumb_dtype dtype, const uint8_t *bytes, size_t count, double *out)
{
    switch (dtype) {
        WIDEN(PLUMB_FLOAT32, float);
        WIDEN(PLUMB_FLOAT64, double);
        WIDEN(PLUMB_INT8, int8_t);
        WIDEN(PLUMB_UINT8, uint8_t);
        WIDEN(PLUMB_INT32, int32_t);
        WIDEN(PLUMB_INT64, int64_t);
    default:
        break;
    }
    if (dtype_fits_float32(dtype)) {
        small_floats_to_double(dtype, bytes, count, out);
        return;
    }
    for (size_t i = 0; i < count; i++)
        out[i] = (double)element_get(dtype, bytes, i);
}

/* Adding a number whose last bit is as large as the type's makes the processor do the rounding. */
static double round_to_ieee(double value, int mantissa_bits, int bias, double largest)
{
    int64_t exponent = (int64_t)(load_le(&value, 8) >> 52 & 0x7ff) - 1023;
    uint64_t bits = (uint64_t)(MIN(MAX(exponent, 1 - bias), bias + 1) + 1023 + 52 - mantissa_bits)
                    << 52;
    double shift, size = fabs(value);
    memcpy(&shift, &bits, sizeof shift);
    size = (size + shift) - shift;
    return copysign(size > largest ? INFINITY : size, value);
}

void doubles_round(plumb_dtype dtype, double *values, size_t count)
{
    const dtype_info *type = dtype_of(dtype);
    if (dtype == PLUMB_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            values[i] = (float)values[i];
    } else if (type->bits == 16) {
        double largest = float_decode(type, largest_code(type));
        for (size_t i = 0; i < count; i++)
            values[i] = round_to_ieee(values[i], type->mantissa_bits, type->bias, largest);
    } else if (dtype != PLUMB_FLOAT64) {
        for (size_t i = 0; i < count; i++)
            values[i] = float_decode(type, float_encode(type, values[i]));
    }
}

/* The value is one that the 16-bit type holds. */
static uint16_t exact_16_bits(plumb_dtype dtype, float value)
{
    uint32_t bits = (uint32_t)load_le(&value, 4), size = bits & 0x7fffffff;
    if (dtype == PLUMB_BFLOAT16)
        return (uint16_t)(bits >> 16);
    if (size >= 0x7f800000)
        size = size == 0x7f800000 ? 0x7c00 : 0x7e00;
    else
        size = size < 113U << 23 ? (uint32_t)(fabsf(value) * 0x1p24F) : (size - (112U << 23)) >> 13;
    return (uint16_t)(size | (bits >> 16 & 0x8000));
}

void elements_from_double(plumb_dtype dtype, const double *values, size_t count, uint8_t *bytes)
{
    const dtype_info *type = dtype_of(dtype);
    if (dtype == PLUMB_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            memcpy(bytes + 4 * i, &(float){(float)values[i]}, 4);
    } else if (type->bits == 16) {
        double largest = float_decode(type, largest_code(type));
        for (size_t i = 0; i < count; i++) {
            double rounded = round_to_ieee(values[i], type->mantissa_bits, type->bias, largest);
            memcpy(bytes + 2 * i, &(uint16_t){exact_16_bits(dtype, (float)rounded)}, 2);
        }
    } else {
        for (size_t i = 0; i < count; i++)
            element_set(dtype, bytes, i, values[i]);
    }
}
