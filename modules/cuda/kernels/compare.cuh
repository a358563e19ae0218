/* The sums of a comparison, by the definition that the host's kernels meet. Errors are computed in
 * float32 if both types fit that, which NARROW says. */
#include "values.cuh"

enum { MISMATCHES, NON_FINITE, MAX_ABS, MAX_REL, MISMATCH_ABS = 10, MISMATCH_REL };

INLINE double merged(int which, double kept, double other)
{
    bool largest = which == MAX_ABS || which == MAX_REL || which >= MISMATCH_ABS;
    return !largest ? kept + other : other > kept ? other : kept;
}

/* Of two int64, rounded up, so that a difference never slips under a tolerance. */
template <class X, class Y> INLINE double distance(X x, Y y)
{
    if constexpr (NARROW)
        return fabsf((float)x - (float)y);
    else if constexpr (sizeof(X) == 8 && !same<X, f64>)
        return __ull2double_ru(x > y ? (u64)x - (u64)y : (u64)y - (u64)x);
    else
        return fabs((double)x - (double)y);
}

KERNEL(THREADS, compare_arguments)
{
    double sums[SUM_COUNT] = {}, *parts = (double *)shared_memory();
    wait_for_previous();
#pragma unroll 4
    for (i64 i = blockIdx.x * THREADS + threadIdx.x; i < p.count; i += gridDim.x * THREADS) {
        auto a = widen(((const A *)p.a)[i]);
        auto b = widen(((const B *)p.b)[i]);
        double x = a, y = b, abs = distance(a, b), base = fabs(y) + (y == 0) * ZERO;
        bool finite = fabs(x) < ENDLESS && fabs(y) < ENDLESS;
        if (!finite && (x == y ? p.infinities_equal : p.nans_equal && x != x && y != y))
            x = y = abs = 0;
        double rel = abs == 0 ? 0 : NARROW ? (float)abs / (float)base : abs / base;
        bool bad = !(abs <= p.atol) && !(rel <= p.rtol);
        double terms[] = {(double)bad,   (double)!finite, abs,   rel,   abs,
                          rel,           x * x,           y * y, x * y, abs * abs,
                          bad ? abs : 0, bad ? rel : 0};
        unrolled_for (int k = 0; k < SUM_COUNT; k++)
            sums[k] = merged(k, sums[k], terms[k]);
    }
    unrolled_for (int k = 0; k < SUM_COUNT; k++)
        parts[k * THREADS + threadIdx.x] = sums[k];
    __syncthreads();
    if (threadIdx.x >= SUM_COUNT)
        return;
    double total = 0;
    for (int i = 0; i < THREADS; i++)
        total = merged(threadIdx.x, total, parts[threadIdx.x * THREADS + i]);
    p.sums[blockIdx.x * SUM_COUNT + threadIdx.x] = total;
}
