#include <float.h>
#include <math.h>

#include "debug/rounding.h"
#include "plumb/compare.h"
#include "tensor/transform.h"

/* Masks use numbers from the first up for infinity, and those from the second up mean nothing else.
 */
static const double MASK_FLOOR = 1e4, STAND_IN = 1e30;

static bool is_float(plumb_dtype dtype)
{
    return dtype_of(dtype)->kind == KIND_FLOAT;
}

double unit_roundoff(plumb_dtype dtype)
{
    return is_float(dtype) ? ldexp(1, -dtype_of(dtype)->mantissa_bits - 1) : 0;
}

plumb_dtype coarser_type(plumb_dtype dtype, plumb_dtype assumed)
{
    return is_float(dtype) && unit_roundoff(assumed) > unit_roundoff(dtype) ? assumed : dtype;
}

/* The wide types' kernels sum in their own type and approximate functions to a few units. Those of
 * the narrow types do both in float32, and round once. */
double plain_rounding(plumb_dtype dtype, size_t depth)
{
    return (dtype_of(dtype)->bits >= 32 ? 128 : 2) * unit_roundoff(dtype) *
           sqrt((double)MAX(depth, 1));
}

static plumb_error *same_bytes(const plumb_tensor *a, const plumb_tensor *b, bool *same)
{
    plumb_diff diff = {sizeof diff};
    block_room rooms[2];
    *same = a->dtype == b->dtype;
    if (!dtype_is_real(a->dtype) || !dtype_is_real(b->dtype)) {
        TRY(plumb_tensor_compare(a, b, NULL, NULL, &diff));
        *same = diff.passed;
        return NULL;
    }
    for (size_t done = 0; *same && done < a->count; done += TENSOR_BLOCK) {
        size_t count = MIN(a->count - done, TENSOR_BLOCK);
        const uint8_t *left = tensor_block(a, done, count, &rooms[0]),
                      *right = tensor_block(b, done, count, &rooms[1]);
        if (!left || !right)
            return error_damaged_tensor();
        *same = memcmp(left, right, (count * (size_t)dtype_of(a->dtype)->bits + 7) / 8) == 0;
    }
    return NULL;
}

static plumb_error *usual_size(const plumb_tensor *truth, double *out)
{
    double values[TENSOR_BLOCK], small = 0, large = 0;
    size_t smalls = 0, larges = 0;
    for (size_t done = 0; done < truth->count; done += TENSOR_BLOCK) {
        size_t count = MIN(truth->count - done, TENSOR_BLOCK);
        if (!tensor_block_doubles(truth, done, count, values))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            double size = fabs(values[i]);
            if (size < MASK_FLOOR) {
                small += size;
                smalls += size > 0;
            } else if (size < STAND_IN) {
                large += size;
                larges++;
            }
        }
    }
    *out = larges ? large / (double)larges : 1;
    *out = smalls ? small / (double)smalls : *out;
    return NULL;
}

static double distance_of(double a, double b, bool clamped)
{
    double distance = fabs(a - b);
    if (distance < MASK_FLOOR)
        return distance < FLT_MIN ? 0 : distance; /* Runtimes may flush those to zero. */
    if (a == b || (isnan(a) && isnan(b)) ||
        (clamped && fabs(b) >= STAND_IN && isfinite(b) && a * copysign(1, b) >= MASK_FLOOR))
        return 0;
    return isnan(distance) ? INFINITY : distance;
}

plumb_error *deviation_of(const plumb_tensor *a, const plumb_tensor *b, const plumb_tensor *truth,
                          measuring how, deviation *out)
{
    double x[TENSOR_BLOCK], y[TENSOR_BLOCK], z[TENSOR_BLOCK], sum = 0;
    truth = tensor_same_shape(b, truth) ? truth : b;
    const double *sizes = truth == b ? y : z;
    bool same, real = is_float(truth->dtype);
    *out = (deviation){INFINITY, INFINITY, NAN, 1};
    if (!tensor_same_shape(a, b))
        return NULL;
    TRY(same_bytes(a, b, &same));
    *out = (deviation){!same, !same, !same, 1};
    if (same || !dtype_is_real(a->dtype) || !dtype_is_real(b->dtype))
        return NULL;
    *out = (deviation){0};
    TRY(usual_size(truth, &out->scale));
    out->scale /= how.relative ? 256 : 1;
    for (size_t done = 0; done < a->count; done += TENSOR_BLOCK) {
        size_t count = MIN(a->count - done, TENSOR_BLOCK);
        if (!tensor_block_doubles(a, done, count, x) || !tensor_block_doubles(b, done, count, y) ||
            (truth != b && !tensor_block_doubles(truth, done, count, z)))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            double distance = distance_of(x[i], y[i], how.clamped), size = fabs(sizes[i]);
            double error =
                real ? distance / ((size <= DBL_MAX ? size : 0) + out->scale) : distance > 0;
            out->largest = MAX(out->largest, distance);
            out->worst = MAX(out->worst, error);
            sum += error * error;
        }
    }
    /* Integers past 2^53 may differ where their doubles do not. */
    sum = !real && a->dtype == b->dtype ? MAX(sum, 1) : sum;
    out->mean = real ? sqrt(sum / (double)MAX(a->count, 1)) : sum / (double)MAX(a->count, 1);
    if (!real)
        out->worst = dtype_of(truth->dtype)->bits <= 8 ? out->largest : out->mean;
    return NULL;
}

plumb_error *tensor_magnitudes(const plumb_tensor *tensor, double *least, double *most)
{
    double values[TENSOR_BLOCK], low = INFINITY, high = 0;
    for (size_t done = 0; is_float(tensor->dtype) && done < tensor->count; done += TENSOR_BLOCK) {
        size_t count = MIN(tensor->count - done, TENSOR_BLOCK);
        if (!tensor_block_doubles(tensor, done, count, values))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            double size = fabs(values[i]);
            low = size > 0 && size < low ? size : low;
            high = size <= DBL_MAX && size > high ? size : high;
        }
    }
    *least = high > 0 ? low : NAN;
    *most = high > 0 ? high : NAN;
    return NULL;
}

plumb_error *tensor_narrow(arena *pool, const plumb_tensor *tensor, plumb_dtype dtype,
                           const plumb_tensor **out, bool *fits)
{
    double values[TENSOR_BLOCK];
    long double lowest, highest;
    plumb_tensor *made;
    uint8_t *data;
    *out = tensor;
    *fits = true;
    if (tensor->dtype == dtype)
        return NULL;
    if (!is_float(dtype) || !is_float(tensor->dtype)) {
        TRY(tensor_cast(tensor, dtype, &made));
        return tensor_keep(pool, (plumb_tensor *)(*out = made));
    }
    dtype_limits(dtype, &lowest, &highest);
    TRY(tensor_alloc(dtype, tensor->rank, tensor->dims, &made, &data));
    TRY(tensor_keep(pool, (plumb_tensor *)(*out = made)));
    for (size_t done = 0; done < tensor->count; done += TENSOR_BLOCK) {
        size_t count = MIN(tensor->count - done, TENSOR_BLOCK);
        double most = (double)highest;
        if (!tensor_block_doubles(tensor, done, count, values))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            if (fabs(values[i]) <= most || !isfinite(values[i]))
                continue;
            *fits &= fabs(values[i]) >= STAND_IN;
            values[i] = copysign(most, values[i]);
        }
        elements_from_double(dtype, values, count, data + done * (size_t)dtype_of(dtype)->bits / 8);
    }
    return NULL;
}
