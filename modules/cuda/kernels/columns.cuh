/* A reduction or a softmax along the middle of [outer, length, inner]. A block takes WIDTH pieces
 * of LANES columns, and its threads share their length. Sums are of type V. */
#include "values.cuh"

enum { SUM, MEAN, MAXIMUM, MINIMUM }; /* As plumb_reduction. */
enum { DEPTH = THREADS / WIDTH };

typedef lanes<V, LANES> totals;

template <int how> INLINE V combine(V a, V b)
{
    return how == MAXIMUM ? larger(a, b) : how == MINIMUM ? smaller(a, b) : plus(a, b);
}

template <int how, class F> INLINE totals total(const T *column, const line_arguments &p, F term)
{
    totals *parts = (totals *)shared_memory(), mine;
    int depth = threadIdx.x / WIDTH;
    unrolled_for (int lane = 0; lane < LANES; lane++)
        mine.at[lane] = how >= MAXIMUM ? term(widen(column[lane]), lane) : 0;
#pragma unroll 4
    for (i64 at = depth; at < p.length; at += DEPTH) {
        auto values = load<T, LANES, ADJACENT>(column + at * p.inner);
        unrolled_for (int lane = 0; lane < LANES; lane++)
            mine.at[lane] = combine<how>(mine.at[lane], term(widen(values.at[lane]), lane));
    }
    if constexpr (DEPTH == 1)
        return mine;
    __syncthreads();
    for (int half = DEPTH / 2; half; half /= 2) {
        if (depth >= half && depth < 2 * half)
            parts[threadIdx.x] = mine;
        __syncthreads();
        unrolled_for (int lane = 0; lane < LANES; lane++)
            if (depth < half)
                mine.at[lane] =
                    combine<how>(mine.at[lane], parts[threadIdx.x + half * WIDTH].at[lane]);
    }
    if (depth == 0)
        parts[threadIdx.x] = mine;
    __syncthreads();
    return parts[threadIdx.x % WIDTH];
}

KERNEL(THREADS, line_arguments)
{
    i64 first = ((i64)blockIdx.x * WIDTH + threadIdx.x % WIDTH) * LANES;
    bool inside = first < p.outer * p.inner;
    i64 start = inside ? first / p.inner * p.length * p.inner + first % p.inner : 0;
    const T *column = (const T *)p.input + start;
    lanes<OUTPUT, LANES> results;
    let_next_start();
    wait_for_previous();
#if SOFTMAX
    totals peak = total<MAXIMUM>(column, p, [](V v, int) { return v; });
    totals sum = total<SUM>(column, p, [&](V v, int lane) { return expf(v - peak.at[lane]); });
    for (i64 at = threadIdx.x / WIDTH; inside && at < p.length; at += DEPTH) {
        unrolled_for (int lane = 0; lane < LANES; lane++) {
            float v = widen(column[at * p.inner + lane]) - peak.at[lane];
            results.at[lane] =
                narrow<OUTPUT>(LOGARITHM ? v - logf(sum.at[lane]) : expf(v) / sum.at[lane]);
        }
        store<ADJACENT>((OUTPUT *)p.output + start + at * p.inner, results);
    }
#else
    totals all = total<REDUCTION>(column, p, [](V v, int) { return v; });
    unrolled_for (int lane = 0; lane < LANES; lane++)
        results.at[lane] =
            narrow<OUTPUT>(REDUCTION == MEAN ? all.at[lane] / (V)p.length : all.at[lane]);
    if (inside && threadIdx.x < WIDTH)
        store<ADJACENT>((OUTPUT *)p.output + first, results);
#endif
}
