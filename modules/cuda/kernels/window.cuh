/* Pools, and convolutions of any kind. A thread has LANES channels of one pixel of the output. The
 * WINDOW's sizes are compiled in, so that a small one's loads are all under way at once. */
#include "values.cuh"

enum { MEAN = 1, MAXIMUM, PADDED_MEAN = 4 }; /* As plumb_reduction. */

/* Where a tap of the window reads the input, or -1. */
INLINE int tapped(const window_arguments &p, int axis, int place, int tap)
{
    int at = place * p.strides[axis] - p.padding[axis] + tap * p.dilations[axis];
    if constexpr (TRANSPOSED) {
        at = place + p.padding[axis] - tap * p.dilations[axis];
        at = at % p.strides[axis] ? -1 : at / p.strides[axis];
    }
    return at >= 0 && at < p.input.dims[2 + axis] ? at : -1;
}

/* `visit` gets the offsets in the input and the weights, and whether the tap is inside. */
template <class F> INLINE void each_tap(const window_arguments &p, const int *place, F visit)
{
    constexpr int sizes[] = {WINDOW}, taps = sizes[0] * sizes[1] * sizes[2];
    constexpr int unrolled = taps <= 9 ? taps : 1;
#pragma unroll unrolled
    for (int i = 0; i < taps; i++) {
        int tap[] = {i / (sizes[1] * sizes[2]), i / sizes[2] % sizes[1], i % sizes[2]};
        i64 in_input = 0, in_weights = 0;
        bool inside = true;
        unrolled_for (int axis = 0; axis < WINDOW_AXES; axis++) {
            int at = tapped(p, axis, place[2 + axis], tap[axis]);
            inside &= at >= 0;
            in_input += at * p.input.strides[2 + axis];
            in_weights += tap[axis] * p.weights.strides[2 + axis];
        }
        visit(inside ? in_input : 0, in_weights, inside);
    }
}

#ifdef REDUCTION

INLINE lanes<T, LANES> compute(const window_arguments &p, const int *place, i64)
{
    const T *input =
        (const T *)p.input.data + place[0] * p.input.strides[0] + place[1] * p.input.strides[1];
    float totals[LANES], count = 0;
    lanes<T, LANES> results;
    unrolled_for (int lane = 0; lane < LANES; lane++)
        totals[lane] = REDUCTION == MAXIMUM ? -ENDLESS : 0;
    each_tap(p, place, [&](i64 at, i64, bool inside) {
        auto values = load<T, LANES, ADJACENT>(input + at);
        count += inside || REDUCTION == PADDED_MEAN;
        unrolled_for (int lane = 0; lane < LANES; lane++) {
            float v = widen(values.at[lane]);
            v = REDUCTION == MAXIMUM ? larger(totals[lane], v) : totals[lane] + v;
            totals[lane] = inside ? v : totals[lane];
        }
    });
    unrolled_for (int lane = 0; lane < LANES; lane++)
        results.at[lane] = narrow<T>(REDUCTION == MAXIMUM ? totals[lane] : totals[lane] / count);
    return results;
}

#else

INLINE lanes<OUTPUT, 1> compute(const window_arguments &p, const int *place, i64 offset)
{
    int depth = p.input.dims[1] / p.groups, width = p.output.dims[1] / p.groups;
    int first = place[1] / width * depth;
    const T *input =
        (const T *)p.input.data + place[0] * p.input.strides[0] + first * p.input.strides[1];
    const WEIGHT *weights =
        (const WEIGHT *)p.weights.data +
        (TRANSPOSED ? first * p.weights.strides[0] + place[1] % width * p.weights.strides[1]
                    : place[1] * p.weights.strides[0]);
    V sum = 0;
    each_tap(p, place, [&](i64 at, i64 tap, bool inside) {
        for (int c = 0; inside && c < depth; c++)
            sum += ((V)widen(input[at + c * p.input.strides[1]]) - p.finish.zero_point) *
                   (V)widen(weights[tap + c * p.weights.strides[!TRANSPOSED]]);
    });
    return {finished<OUTPUT>(p.finish, (float)sum, place[1], offset)};
}

#endif

KERNEL(THREADS, window_arguments)
{
    u32 rest = blockIdx.x * THREADS + threadIdx.x;
    bool inside = rest < p.count;
    int place[IMAGE_AXES];
    i64 offset = 0;
    let_next_start();
    /* In the output's order. */
    unrolled_for (int i = 0; i < IMAGE_AXES; i++) {
        int axis = !CHANNELS_LAST || i == 4 ? 4 - i : i ? 5 - i : 1, each = axis == 1 ? LANES : 1;
        u32 size = p.output.dims[axis] / each;
        place[axis] = rest % size * each;
        rest /= size;
        offset += place[axis] * p.output.strides[axis];
    }
    wait_for_previous();
    if (inside)
        store<ADJACENT>((OUTPUT *)p.output.data + offset, compute(p, place, offset));
}
