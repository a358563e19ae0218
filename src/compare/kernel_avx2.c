#include <immintrin.h>
#include <stdint.h>

#define KERNEL diff_kernel_avx2

typedef float floats __attribute__((vector_size(32)));
typedef int32_t ints __attribute__((vector_size(32)));
typedef double doubles __attribute__((vector_size(32)));

static inline floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

static inline doubles low_half(floats values)
{
    return _mm256_cvtps_pd(_mm256_castps256_ps128(values));
}

static inline doubles high_half(floats values)
{
    return _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1));
}

#include "compare/kernel_body.h"
