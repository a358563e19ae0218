/* Prints the best rate of float32 operations a second that all the cores reach together, on
 * multiply-adds that need no memory. It is compiled for the machine that runs it. */
#include <omp.h>
#include <stdio.h>

#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
enum { CHAINS = 12, STEPS = 5000000, TRIES = 40 };

typedef float vector __attribute__((vector_size(LANES * 4)));

static volatile float factor = 0.999F, sink;

static void spin(void)
{
    vector sums[CHAINS], by = factor - (vector){0};
    for (int i = 0; i < CHAINS; i++)
        sums[i] = by + (float)i;
    for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * by + by;
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    for (int i = 0; i < LANES; i++)
        sink = sums[0][i];
}

int main(void)
{
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double start = omp_get_wtime();
#pragma omp parallel
        spin();
        double rate =
            2.0 * LANES * CHAINS * STEPS * omp_get_max_threads() / (omp_get_wtime() - start);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return 0;
}
