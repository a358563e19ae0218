/* The text of every diff_kernel. The file that includes it defines KERNEL (its name), the vector
 * types `floats`, `ints` and `doubles` of one size, larger(), larger_doubles(), and widen(), which
 * loads half a vector of floats as doubles. */
#include <float.h>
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

static inline floats relative(floats abs, floats reference)
{
    const floats zero = {0};
    return abs / (magnitude(reference) + where(reference == zero, zero + (float)ZERO_STAND_IN));
}

static void find_mismatches(const floats *abs, const floats *rel, size_t vectors, float atol,
                            float rtol, plumb_sums *out)
{
    floats largest_abs = {0}, largest_rel = {0};
    ints count = {0};
    for (size_t i = 0; i < vectors; i++) {
        ints bad = (abs[i] > atol) & (rel[i] > rtol);
        count -= bad;
        largest_abs = larger(largest_abs, where(bad, abs[i]));
        largest_rel = larger(largest_rel, where(bad, rel[i]));
    }
    out->mismatch_abs = largest_lane(largest_abs);
    out->mismatch_rel = largest_lane(largest_rel);
    for (int i = 0; i < LANES; i++)
        out->mismatches += (size_t)count[i];
}

static void of_floats(const uint8_t *a, const uint8_t *b, size_t count, float atol, float rtol,
                      plumb_sums *out)
{
    floats abs[KERNEL_MOST / LANES], rel[KERNEL_MOST / LANES], max_abs = {0}, max_rel = {0};
    /* In double, where no square of a float overflows or vanishes. */
    doubles sum_abs = {0}, sum_rel = {0}, squares = {0}, aa = {0}, bb = {0}, ab = {0};
    size_t vectors = count / LANES;
    for (size_t i = 0, at = 0; i < vectors; i++, at += sizeof(floats)) {
        floats reference = load(b + at);
        abs[i] = magnitude(load(a + at) - reference);
        rel[i] = relative(abs[i], reference);
        max_abs = larger(max_abs, abs[i]);
        max_rel = larger(max_rel, rel[i]);
        for (size_t half = 0; half < sizeof(floats); half += sizeof(floats) / 2) {
            doubles x = widen(a + at + half), y = widen(b + at + half);
            doubles error = widen((const uint8_t *)&abs[i] + half);
            aa += x * x;
            bb += y * y;
            ab += x * y;
            sum_abs += error;
            squares += error * error;
            sum_rel += widen((const uint8_t *)&rel[i] + half);
        }
    }
    *out = (plumb_sums){
        .max_abs = largest_lane(max_abs),
        .max_rel = largest_lane(max_rel),
        .sum_abs = lane_sum(sum_abs),
        .sum_rel = lane_sum(sum_rel),
        .sum_aa = lane_sum(aa),
        .sum_bb = lane_sum(bb),
        .sum_ab = lane_sum(ab),
        .sum_squared_abs = lane_sum(squares),
    };
    if (out->max_abs > atol && out->max_rel > rtol)
        find_mismatches(abs, rel, vectors, atol, rtol, out);
}

/* A float below the rounded product is below the exact one, so its quotient is at most rtol. */
static bool floats_agree(const uint8_t *a, const uint8_t *b, size_t count, float atol, float rtol)
{
    const float finite_atol = MIN(atol, FLT_MAX);
    ints all = ~(ints){0};
    for (size_t at = 0; at < count * sizeof(float); at += sizeof(floats)) {
        floats reference = load(b + at), abs = magnitude(load(a + at) - reference);
        all &= (abs <= finite_atol) | (abs < rtol * magnitude(reference));
    }
    int32_t every = -1;
    for (int i = 0; i < LANES; i++)
        every &= all[i];
    return every != 0;
}

typedef int64_t longs __attribute__((vector_size(sizeof(doubles))));

typedef struct {
    doubles a, b, abs, rel;
} double_errors;

static inline doubles doubles_where(longs mask, doubles values)
{
    return (doubles)(mask & (longs)values);
}

static double largest_double(doubles values)
{
    double largest = 0;
    for (int i = 0; i < LANES / 2; i++)
        largest = MAX(largest, values[i]);
    return largest;
}

static inline double_errors errors_at(const uint8_t *a, const uint8_t *b, double stand_in)
{
    const doubles zero = {0};
    doubles x, y;
    memcpy(&x, a, sizeof x);
    memcpy(&y, b, sizeof y);
    doubles abs = (doubles)((longs)(x - y) & INT64_MAX), base = (doubles)((longs)y & INT64_MAX);
    doubles rel = abs / (base + doubles_where((longs)(y == zero), zero + stand_in));
    return (double_errors){x, y, abs, doubles_where((longs)(abs != zero), rel)};
}

static void find_double_mismatches(const uint8_t *a, const uint8_t *b, size_t count, double atol,
                                   double rtol, double stand_in, plumb_sums *out)
{
    doubles largest_abs = {0}, largest_rel = {0};
    longs mismatches = {0};
    for (size_t at = 0; at < count * sizeof(double); at += sizeof(doubles)) {
        double_errors e = errors_at(a + at, b + at, stand_in);
        longs bad = (longs)((e.abs > atol) & (e.rel > rtol));
        mismatches -= bad;
        largest_abs = larger_doubles(largest_abs, doubles_where(bad, e.abs));
        largest_rel = larger_doubles(largest_rel, doubles_where(bad, e.rel));
    }
    out->mismatch_abs = largest_double(largest_abs);
    out->mismatch_rel = largest_double(largest_rel);
    for (int i = 0; i < LANES / 2; i++)
        out->mismatches += (size_t)mismatches[i];
}

static void of_doubles(const uint8_t *a, const uint8_t *b, size_t count, double atol, double rtol,
                       double stand_in, plumb_sums *out)
{
    doubles max_abs = {0}, max_rel = {0};
    doubles sum_abs = {0}, sum_rel = {0}, squares = {0}, aa = {0}, bb = {0}, ab = {0};
    for (size_t at = 0; at < count * sizeof(double); at += sizeof(doubles)) {
        double_errors e = errors_at(a + at, b + at, stand_in);
        max_abs = larger_doubles(max_abs, e.abs);
        max_rel = larger_doubles(max_rel, e.rel);
        aa += e.a * e.a;
        bb += e.b * e.b;
        ab += e.a * e.b;
        sum_abs += e.abs;
        sum_rel += e.rel;
        squares += e.abs * e.abs;
    }
    *out = (plumb_sums){
        .max_abs = largest_double(max_abs),
        .max_rel = largest_double(max_rel),
        .sum_abs = lane_sum(sum_abs),
        .sum_rel = lane_sum(sum_rel),
        .sum_aa = lane_sum(aa),
        .sum_bb = lane_sum(bb),
        .sum_ab = lane_sum(ab),
        .sum_squared_abs = lane_sum(squares),
    };
    if (out->max_abs > atol && out->max_rel > rtol)
        find_double_mismatches(a, b, count, atol, rtol, stand_in, out);
}

const diff_kernel KERNEL = {of_floats, of_doubles, floats_agree};
