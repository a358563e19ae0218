/* A norm or a softmax of dense rows. TEAM threads share a row, and each keeps KEPT pieces of LANES
 * elements in registers. What a row has beyond those is read again in each pass. */
#include "values.cuh"

typedef lanes<T, LANES> piece;

template <bool largest> INLINE float combine(float a, float b)
{
    return largest ? larger(a, b) : a + b;
}

template <bool largest> INLINE float of_team(float x)
{
    unrolled_for (int mask = 16; mask; mask /= 2)
        x = combine<largest>(x, from_lane_xor(x, mask));
    if constexpr (TEAM > 32) {
        float *of_warps = (float *)shared_memory();
        __syncthreads();
        if (threadIdx.x % 32 == 0)
            of_warps[threadIdx.x / 32] = x;
        __syncthreads();
        x = of_warps[0];
        for (int warp = 1; warp < TEAM / 32; warp++)
            x = combine<largest>(x, of_warps[warp]);
    }
    return x;
}

struct row {
    const piece *pieces;
    i64 count;
    piece kept[KEPT];

    /* `visit` gets a piece, its place in the row, and its place among those kept or else -1. */
    template <class F> INLINE void each(F visit)
    {
        int first = threadIdx.x % TEAM;
        unrolled_for (int i = 0; i < KEPT; i++)
            if (first + i * TEAM < count)
                visit(kept[i], first + i * TEAM, i);
        if constexpr (LONG)
            for (i64 at = first + KEPT * TEAM; at < count; at += TEAM)
                visit(piece(pieces[at]), at, -1);
    }

    template <bool largest, class F> INLINE float total(F term)
    {
        float so_far = largest ? -ENDLESS : 0;
        each([&](const piece &values, i64, int) {
            unrolled_for (int lane = 0; lane < LANES; lane++)
                so_far = combine<largest>(so_far, term(widen(values.at[lane])));
        });
        return of_team<largest>(so_far);
    }
};

template <class Term> struct terms {
    const lanes<Term, LANES> *pieces;
    lanes<Term, LANES> kept[KEPT];

    INLINE void fetch(i64 count)
    {
        int first = threadIdx.x % TEAM;
        unrolled_for (int i = 0; i < KEPT; i++)
            if (first + i * TEAM < count)
                kept[i] = pieces[first + i * TEAM];
    }

    INLINE float at(i64 place, int i, int lane)
    {
        return widen(i < 0 ? pieces[place].at[lane] : kept[i].at[lane]);
    }
};

KERNEL(THREADS, line_arguments)
{
    i64 line = (i64)blockIdx.x * (THREADS / TEAM) + threadIdx.x / TEAM;
    row x = {(const piece *)p.input + line * (p.length / LANES), p.length / LANES};
    auto *out = (lanes<OUTPUT, LANES> *)p.output + line * x.count;
    let_next_start();
    /* Constants come from the card's memory, so they are fetched while the last kernel ends. */
    if (!TERMS_ARE_CONSTANT)
        wait_for_previous();
#if SCALED
    terms<FACTOR> factor = {(const lanes<FACTOR, LANES> *)p.factor};
    factor.fetch(x.count);
#endif
#if SHIFTED
    terms<SHIFT> shift = {(const lanes<SHIFT, LANES> *)p.shift};
    shift.fetch(x.count);
#endif
    wait_for_previous();
    if (line >= p.outer)
        return;
    x.each([&](const piece &, i64 place, int i) {
        if (i >= 0)
            x.kept[i] = x.pieces[place];
    });
#if SOFTMAX
    float centre = x.total<true>([](float v) { return v; });
    float sum = x.total<false>([&](float v) { return expf(v - centre); });
    float scale = LOGARITHM ? logf(sum) : 1 / sum;
#else
    float centre = CENTRED ? x.total<false>([](float v) { return v; }) / (float)p.length : 0;
    float squares = x.total<false>([&](float v) { return (v - centre) * (v - centre); });
    float scale = 1 / sqrtf(squares / (float)p.length + p.epsilon);
#endif
    x.each([&](const piece &values, i64 place, int i) {
        lanes<OUTPUT, LANES> results;
        unrolled_for (int lane = 0; lane < LANES; lane++) {
            float v = widen(values.at[lane]) - centre;
            v = !SOFTMAX ? v * scale : LOGARITHM ? v - scale : expf(v) * scale;
#if SCALED
            v *= factor.at(place, i, lane);
#endif
#if SHIFTED
            v += shift.at(place, i, lane);
#endif
            results.at[lane] = narrow<OUTPUT>(v);
        }
        out[place] = results;
    });
}
