#include "base/cpu.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/ascii.h"

static cpu_level level;

static void detect(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        level = CPU_AVX2;
    if (level == CPU_AVX2 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq"))
        level = CPU_AVX512;
#endif
    const char *limit = getenv("PLUMB_SIMD");
    if (limit && ascii_strcasecmp(limit, "portable") == 0)
        level = CPU_PORTABLE;
    if (limit && ascii_strcasecmp(limit, "avx2") == 0 && level > CPU_AVX2)
        level = CPU_AVX2;
}

cpu_level cpu_best_level(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return level;
}
