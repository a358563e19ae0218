#include "compare/summary.h"

#include <math.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "compare/quantile.h"
#include "tensor/transform.h"

typedef struct {
    const plumb_tensor *tensor;
    non_finite_count *chunks;
    atomic_bool damaged;
} count_job;

/* A loop that the compiler vectorises. */
static bool floats_are_finite(const uint8_t *bytes, size_t count)
{
    uint32_t carries = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, bytes + i * sizeof bits, sizeof bits);
        carries |= (bits & 0x7f800000) + 0x800000;
    }
    return !(carries >> 31);
}

static void count_chunk(void *context, size_t chunk, int thread)
{
    count_job *job = context;
    const plumb_tensor *tensor = job->tensor;
    non_finite_count *found = &job->chunks[chunk];
    block_room room;
    double values[TENSOR_BLOCK];
    size_t first = chunk * TENSOR_CHUNK, end = MIN(first + TENSOR_CHUNK, tensor->count);
    (void)thread;
    for (size_t start = first; start < end; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, end - start);
        const uint8_t *bytes = tensor_block(tensor, start, count, &room);
        if (!bytes)
            job->damaged = true;
        if (!bytes || (tensor->dtype == PLUMB_FLOAT32 && floats_are_finite(bytes, count)))
            continue;
        elements_to_double(tensor->dtype, bytes, count, values);
        for (size_t i = 0; i < count; i++) {
            if (isnan(values[i]) && !found->nans++)
                found->first_nan = start + i;
            if (isinf(values[i]) && !found->infinities++)
                found->first_infinity = start + i;
        }
    }
    tensor_evict(tensor, first, end - first);
}

plumb_error *tensor_count_non_finite(const plumb_tensor *tensor, non_finite_count *out)
{
    plumb_tensor *real;
    *out = (non_finite_count){0};
    TRY(tensor_as_real(tensor, &real));
    size_t chunks = dtype_of(real->dtype)->kind == KIND_FLOAT ? chunks_in(real->count) : 0;
    count_job job = {real, memory_zeroed(chunks, sizeof *job.chunks)};
    if (job.chunks)
        parallel_for(chunks, count_chunk, &job);
    plumb_tensor_free(real);
    if (!job.chunks)
        return error_no_memory();
    for (const non_finite_count *part = job.chunks; part < job.chunks + chunks; part++) {
        out->first_nan = out->nans ? out->first_nan : part->first_nan;
        out->first_infinity = out->infinities ? out->first_infinity : part->first_infinity;
        out->nans += part->nans;
        out->infinities += part->infinities;
    }
    memory_free(job.chunks);
    return job.damaged ? error_damaged_tensor() : NULL;
}

plumb_error *tensor_is_constant(const plumb_tensor *tensor, bool *out)
{
    block_room room;
    uint8_t first[16];
    size_t size = (size_t)dtype_of(tensor->dtype)->bits / 8;
    *out = size && tensor->dtype != PLUMB_STRING;
    for (size_t start = 0; start < tensor->count && *out; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, tensor->count - start);
        const uint8_t *bytes = tensor_block(tensor, start, count, &room);
        if (!bytes)
            return error_damaged_tensor();
        if (!start)
            memcpy(first, bytes, size);
        *out =
            memcmp(first, bytes, size) == 0 && memcmp(bytes, bytes + size, (count - 1) * size) == 0;
    }
    tensor_evict(tensor, 0, tensor->count);
    return NULL;
}

static bool read_values(const void *tensor, size_t start, size_t count, double *out)
{
    return tensor_block_doubles(tensor, start, count, out);
}

static void add_to_totals(const double *values, size_t start, size_t count, value_summary *out)
{
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        out->finite++;
        out->mean += values[i];
        out->mean_magnitude += fabs(values[i]);
        if (values[i] < out->min) {
            out->min = values[i];
            out->min_at = start + i;
        }
        if (values[i] > out->max) {
            out->max = values[i];
            out->max_at = start + i;
        }
    }
}

static void add_to_spread(const double *values, size_t count, value_summary *out)
{
    double half_range = out->max / 2 - out->min / 2;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        double place = half_range > 0 ? (values[i] / 2 - out->min / 2) / half_range : 0;
        out->variance += (values[i] - out->mean) * (values[i] - out->mean);
        out->bins[MIN((size_t)(place * VALUE_BINS), VALUE_BINS - 1)]++;
    }
}

plumb_error *tensor_summarise(const plumb_tensor *tensor, value_summary *out)
{
    double values[TENSOR_BLOCK];
    non_finite_count odd;
    *out = (value_summary){.min = INFINITY, .max = -INFINITY};
    for (int pass = 0; pass < 2; pass++) {
        for (size_t start = 0; start < tensor->count; start += TENSOR_BLOCK) {
            size_t count = MIN(TENSOR_BLOCK, tensor->count - start);
            if (!tensor_block_doubles(tensor, start, count, values))
                return error_damaged_tensor();
            if (pass == 0)
                add_to_totals(values, start, count, out);
            else
                add_to_spread(values, count, out);
        }
        *(pass == 0 ? &out->mean : &out->variance) /= (double)out->finite;
    }
    out->mean_magnitude /= (double)out->finite;
    TRY(tensor_count_non_finite(tensor, &odd));
    const double levels[] = {0.5, 0.9, 0.95, 0.99};
    double *quantiles[] = {&out->median, &out->p90, &out->p95, &out->p99};
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        *quantiles[i] = NAN;
        if (tensor->count && !odd.nans)
            TRY(stream_quantile(&(value_stream){tensor->count, read_values, tensor}, levels[i],
                                quantiles[i]));
    }
    tensor_evict(tensor, 0, tensor->count);
    return NULL;
}
