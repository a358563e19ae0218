/* The text of every diff_kernel. The file that includes it defines KERNEL (its name), the vector
 * types `floats`, `ints` and `doubles` of one size, and larger(), low_half() and high_half(). */
#include <string.h>

#include "base/error.h"
#include "compare/kernel.h"

enum { LANES = sizeof(floats) / sizeof(float) };

static inline floats load(const uint8_t *bytes)
{
    floats values;
    memcpy(&values, bytes, sizeof values);
    return values;
}

static inline floats where(ints mask, floats values)
{
    return (floats)(mask & (ints)values);
}

static inline floats magnitude(floats values)
{
    return (floats)((ints)values & INT32_MAX);
}

static double largest_lane(floats values)
{
    float largest = 0;
    for (int i = 0; i < LANES; i++)
        largest = MAX(largest, values[i]);
    return largest;
}

static double lane_sum(doubles values)
{
    double sum = 0;
    for (int i = 0; i < LANES / 2; i++)
        sum += values[i];
    return sum;
}

void KERNEL(const uint8_t *a, const uint8_t *b, size_t count, float atol, float rtol,
            diff_sums *out)
{
    const floats zero = {0}, stand_in = zero + (float)ZERO_STAND_IN;
    floats max_abs = zero, max_rel = zero, mismatch_abs = zero, mismatch_rel = zero;
    doubles sum_abs = {0}, sum_rel = {0}, sum_aa = {0}, sum_bb = {0}, sum_ab = {0}, sum_dd = {0};
    ints mismatches = {0};
    for (size_t at = 0; at < count * sizeof(float); at += sizeof(floats)) {
        floats x = load(a + at), y = load(b + at), abs = magnitude(x - y);
        floats rel = abs / (magnitude(y) + where(y == zero, stand_in));
        ints bad = (abs > atol) & (rel > rtol);
        mismatches -= bad;
        max_abs = larger(max_abs, abs);
        max_rel = larger(max_rel, rel);
        mismatch_abs = larger(mismatch_abs, where(bad, abs));
        mismatch_rel = larger(mismatch_rel, where(bad, rel));
        /* In double, where no square of a float overflows or vanishes. */
        doubles x0 = low_half(x), x1 = high_half(x), y0 = low_half(y), y1 = high_half(y);
        doubles d0 = low_half(abs), d1 = high_half(abs);
        sum_abs += d0 + d1;
        sum_rel += low_half(rel) + high_half(rel);
        sum_aa += x0 * x0 + x1 * x1;
        sum_bb += y0 * y0 + y1 * y1;
        sum_ab += x0 * y0 + x1 * y1;
        sum_dd += d0 * d0 + d1 * d1;
    }
    *out = (diff_sums){
        .max_abs = largest_lane(max_abs),
        .max_rel = largest_lane(max_rel),
        .sum_abs = lane_sum(sum_abs),
        .sum_rel = lane_sum(sum_rel),
        .sum_aa = lane_sum(sum_aa),
        .sum_bb = lane_sum(sum_bb),
        .sum_ab = lane_sum(sum_ab),
        .sum_squared_abs = lane_sum(sum_dd),
        .mismatch_abs = largest_lane(mismatch_abs),
        .mismatch_rel = largest_lane(mismatch_rel),
    };
    for (int i = 0; i < LANES; i++)
        out->mismatches += (size_t)mismatches[i];
}
