/* Which vector instructions the kernels may use. */
#ifndef BASE_CPU_H
#define BASE_CPU_H

typedef enum { CPU_PORTABLE, CPU_AVX2, CPU_AVX512 } cpu_level;

/* The best this CPU has, lowered by PLUMB_SIMD=portable or avx2. */
cpu_level cpu_best_level(void);

#endif
