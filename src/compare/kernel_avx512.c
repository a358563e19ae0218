#include <immintrin.h>
#include <stdint.h>

#define KERNEL diff_kernel_avx512

typedef float floats __attribute__((vector_size(64)));
typedef int32_t ints __attribute__((vector_size(64)));
typedef double doubles __attribute__((vector_size(64)));

static inline floats larger(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

static inline doubles larger_doubles(doubles a, doubles b)
{
    return _mm512_max_pd(a, b);
}

static inline doubles widen(const uint8_t *bytes)
{
    return _mm512_cvtps_pd(_mm256_loadu_ps((const void *)bytes));
}

#include "compare/kernel_body.h"
