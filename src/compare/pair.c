#include "compare/pair.h"

#include <math.h>

_Static_assert(KERNEL_MOST - TENSOR_BLOCK >= 0, "a kernel takes a whole block");

/* Such errors are computed in float32, as NumPy computes them. */
static bool is_narrow(const tensor_pair *pair)
{
    return dtype_fits_float32(pair->a->dtype) && dtype_fits_float32(pair->b->dtype);
}

static bool exceeds_double(const plumb_tensor *tensor)
{
    return tensor->dtype == PLUMB_INT64 || tensor->dtype == PLUMB_UINT64;
}

/* Rounded up, so that a difference never slips under a tolerance. */
static double exact_distance(long double a, long double b)
{
    long double distance = fabsl(a - b);
    double rounded = (double)distance;
    return rounded < distance ? nextafter(rounded, INFINITY) : rounded;
}

static double zero_stand_in(const tensor_pair *pair)
{
    return dtype_of(pair->b->dtype)->kind == KIND_FLOAT ? ZERO_STAND_IN : 0;
}

bool pair_read(const tensor_pair *pair, size_t start, size_t count, pair_block *out)
{
    block_room room_a, room_b;
    const uint8_t *a = tensor_block(pair->a, start, count, &room_a);
    const uint8_t *b = tensor_block(pair->b, start, count, &room_b);
    if (!a || !b)
        return false;
    elements_to_double(pair->a->dtype, a, count, out->a);
    elements_to_double(pair->b->dtype, b, count, out->b);
    bool narrow = is_narrow(pair), wide = exceeds_double(pair->a) || exceeds_double(pair->b);
    double zero = zero_stand_in(pair);
    for (size_t i = 0; i < count; i++) {
        double x = out->a[i], y = out->b[i], abs = fabs(x - y), base = fabs(y) + (y == 0) * zero;
        if (wide && fabs(x) + fabs(y) >= 0x1p53)
            abs = exact_distance(element_get(pair->a->dtype, a, i),
                                 element_get(pair->b->dtype, b, i));
        if (narrow)
            abs = fabsf((float)x - (float)y);
        if ((pair->infinities_equal && isinf(x) && x == y) ||
            (pair->nans_equal && isnan(x) && isnan(y)))
            abs = 0;
        double rel = narrow ? (float)abs / (float)base : abs / base;
        out->abs[i] = abs;
        out->rel[i] = abs == 0 ? 0 : rel;
    }
    return true;
}

/* Keeps `kept` if `other` is NaN. */
static double larger(double kept, double other)
{
    return other > kept ? other : kept;
}

void sums_merge(plumb_sums *total, const plumb_sums *part)
{
    total->mismatches += part->mismatches;
    total->non_finite += part->non_finite;
    total->max_abs = larger(total->max_abs, part->max_abs);
    total->max_rel = larger(total->max_rel, part->max_rel);
    total->sum_abs += part->sum_abs;
    total->sum_rel += part->sum_rel;
    total->sum_aa += part->sum_aa;
    total->sum_bb += part->sum_bb;
    total->sum_ab += part->sum_ab;
    total->sum_squared_abs += part->sum_squared_abs;
    total->mismatch_abs = larger(total->mismatch_abs, part->mismatch_abs);
    total->mismatch_rel = larger(total->mismatch_rel, part->mismatch_rel);
}

static bool sum_plainly(const tensor_pair *pair, size_t start, size_t count, plumb_sums *total)
{
    pair_block block;
    if (!pair_read(pair, start, count, &block))
        return false;
    plumb_sums sums = {0};
    for (size_t i = 0; i < count; i++) {
        double x = block.a[i], y = block.b[i], abs = block.abs[i], rel = block.rel[i];
        bool bad = pair_mismatches(pair, abs, rel), finite = isfinite(x) && isfinite(y);
        if (!finite && abs == 0)
            x = y = 0; /* Those that count as equal stay out of the cosine. */
        sums_merge(&sums, &(plumb_sums){bad, !finite, abs, rel, abs, rel, x * x, y * y, x * y,
                                        abs * abs, bad ? abs : 0, bad ? rel : 0});
    }
    sums_merge(total, &sums);
    return true;
}

/* A float is above the result exactly when it is above `tolerance`. */
static float round_down(double tolerance)
{
    float rounded = (float)tolerance;
    return rounded > tolerance ? nextafterf(rounded, 0) : rounded;
}

typedef struct {
    block_room stored;
    float widened[TENSOR_BLOCK];
} float_room;

/* As floats, with zeros after them up to a whole step. Zeros change no sum. */
static const uint8_t *read_floats(const plumb_tensor *tensor, size_t start, size_t count,
                                  float_room *room)
{
    const uint8_t *bytes = tensor_block(tensor, start, count, &room->stored);
    if (!bytes || (tensor->dtype == PLUMB_FLOAT32 && count % KERNEL_STEP == 0))
        return bytes;
    elements_to_float(tensor->dtype, bytes, count, room->widened);
    memset(room->widened + count, 0, -count % KERNEL_STEP * sizeof(float));
    return (const uint8_t *)room->widened;
}

/* Each of these two gives false if the block is one for the plain path. */
static bool sum_floats(const tensor_pair *pair, size_t start, size_t count,
                       const diff_kernel *kernel, const float tolerances[2], plumb_sums *total)
{
    float_room room_a, room_b;
    plumb_sums sums;
    const uint8_t *a = read_floats(pair->a, start, count, &room_a);
    const uint8_t *b = read_floats(pair->b, start, count, &room_b);
    if (!a || !b)
        return false;
    count += -count % KERNEL_STEP;
    if (pair->counts_only && kernel->floats_agree(a, b, count, tolerances[0], tolerances[1]))
        return true;
    kernel->of_floats(a, b, count, tolerances[0], tolerances[1], &sums);
    if (!isfinite(sums.sum_aa + sums.sum_bb))
        return false;
    sums_merge(total, &sums);
    return true;
}

typedef struct {
    block_room stored;
    double widened[TENSOR_BLOCK];
} double_room;

static const uint8_t *read_doubles(const plumb_tensor *tensor, size_t start, size_t count,
                                   double_room *room)
{
    const uint8_t *bytes = tensor_block(tensor, start, count, &room->stored);
    if (!bytes || (tensor->dtype == PLUMB_FLOAT64 && count % KERNEL_STEP == 0))
        return bytes;
    elements_to_double(tensor->dtype, bytes, count, room->widened);
    memset(room->widened + count, 0, -count % KERNEL_STEP * sizeof(double));
    return (const uint8_t *)room->widened;
}

static bool sum_doubles(const tensor_pair *pair, size_t start, size_t count,
                        const diff_kernel *kernel, plumb_sums *total)
{
    double_room room_a, room_b;
    plumb_sums sums;
    const uint8_t *a = read_doubles(pair->a, start, count, &room_a);
    const uint8_t *b = read_doubles(pair->b, start, count, &room_b);
    if (!a || !b)
        return false;
    kernel->of_doubles(a, b, count + -count % KERNEL_STEP, pair->atol, pair->rtol,
                       zero_stand_in(pair), &sums);
    /* Below this no element reaches 2^50, so a double holds every integer and difference. */
    double limit = exceeds_double(pair->a) || exceeds_double(pair->b) ? 0x1p100 : INFINITY;
    if (!(sums.sum_aa + sums.sum_bb < limit))
        return false;
    sums_merge(total, &sums);
    return true;
}

static bool sum_slice(const tensor_pair *pair, size_t first, size_t end, const diff_kernel *kernel,
                      plumb_sums *out)
{
    const float tolerances[] = {round_down(pair->atol), round_down(pair->rtol)};
    bool narrow = is_narrow(pair);
    *out = (plumb_sums){0};
    for (size_t start = first; start < end; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, end - start);
        bool done = kernel && (narrow ? sum_floats(pair, start, count, kernel, tolerances, out)
                                      : sum_doubles(pair, start, count, kernel, out));
        if (!done && !sum_plainly(pair, start, count, out))
            return false;
    }
    return true;
}

bool pair_sum(const tensor_pair *pair, size_t start, size_t count, const diff_kernel *kernel,
              plumb_sums *out)
{
    *out = (plumb_sums){0};
    for (size_t end = start + count; start < end; start += PAIR_SLICE) {
        plumb_sums slice;
        if (!sum_slice(pair, start, MIN(start + PAIR_SLICE, end), kernel, &slice))
            return false;
        sums_merge(out, &slice);
    }
    return true;
}

void pair_evict_chunk(const tensor_pair *pair, size_t chunk)
{
    size_t start = chunk * TENSOR_CHUNK, count = MIN(TENSOR_CHUNK, pair->a->count - start);
    tensor_evict(pair->a, start, count);
    tensor_evict(pair->b, start, count);
}
