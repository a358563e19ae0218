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

static inline doubles low_half(floats values)
{
    return _mm512_cvtps_pd(_mm512_castps512_ps256(values));
}

static inline doubles high_half(floats values)
{
    return _mm512_cvtps_pd(_mm512_extractf32x8_ps(values, 1));
}

#include "compare/kernel_body.h"
