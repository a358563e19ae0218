#include <stdint.h>
#include <string.h>

#define KERNEL diff_kernel_portable

typedef float floats __attribute__((vector_size(16)));
typedef int32_t ints __attribute__((vector_size(16)));
typedef double doubles __attribute__((vector_size(16)));

static inline floats larger(floats a, floats b)
{
    ints first = a > b;
    return (floats)((first & (ints)a) | (~first & (ints)b));
}

static inline doubles larger_doubles(doubles a, doubles b)
{
    return (doubles){a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1]};
}

static inline doubles widen(const uint8_t *bytes)
{
    float pair[2];
    memcpy(pair, bytes, sizeof pair);
    return (doubles){pair[0], pair[1]};
}

#include "compare/kernel_body.h"

const diff_kernel *diff_kernel_for(cpu_level level)
{
#ifdef __x86_64__
    if (level >= CPU_AVX2)
        return level == CPU_AVX2 ? &diff_kernel_avx2 : &diff_kernel_avx512;
#endif
    (void)level;
    return &diff_kernel_portable;
}
