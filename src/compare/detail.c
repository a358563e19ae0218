#include "compare/detail.h"

#include <math.h>

#include "base/memory.h"
#include "base/parallel.h"

static size_t bin_of(double abs)
{
    static const double ends[] = {1e-12, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7,    1e-6,
                                  1e-5,  1e-4,  1e-3,  1e-2, 1e-1, 1,       1e1,
                                  1e2,   1e3,   1e4,   1e5,  1e6,  INFINITY};
    _Static_assert(COUNT_OF(ends) == ERROR_BINS - 2, "a bin for each end");
    if (abs == 0 || !isfinite(abs))
        return abs == 0 ? 0 : ERROR_BINS - 1;
    /* The binary exponent gives the decade, or the one below it. 1233/4096 is log10(2). */
    int exponent = (int)(load_le(&abs, sizeof abs) >> 52) - 1023;
    int guess = (exponent + 4096) * 1233 / 4096 - 1233 - LOWEST_DECADE;
    size_t index = (size_t)MIN(MAX(guess, 0), ERROR_BINS - 4);
    return index + 1 + (abs >= ends[index]);
}

/* PLUMB_UNDEFINED if neither is a floating-point type. */
static plumb_dtype coarser_type(const tensor_pair *pair)
{
    const dtype_info *a = dtype_of(pair->a->dtype), *b = dtype_of(pair->b->dtype);
    if (a->kind == KIND_FLOAT && (b->kind != KIND_FLOAT || a->mantissa_bits <= b->mantissa_bits))
        return pair->a->dtype;
    return b->kind == KIND_FLOAT ? pair->b->dtype : PLUMB_UNDEFINED;
}

static double ulps_between(plumb_dtype dtype, double a, double b, double abs)
{
    if (abs == 0 || dtype == PLUMB_UNDEFINED)
        return abs;
    if (!isfinite(a) || !isfinite(b))
        return INFINITY;
    int64_t from = float_ordinal(dtype, a), to = float_ordinal(dtype, b);
    return (double)((uint64_t)MAX(from, to) - (uint64_t)MIN(from, to));
}

static void offer_worst(diff_detail *detail, size_t position, bool mismatches, double abs,
                        double rel)
{
    bool larger = exceeds(abs, detail->worst_abs) && !isnan(detail->worst_abs);
    if (mismatches == detail->worst_mismatches ? larger : mismatches) {
        detail->worst = position;
        detail->worst_mismatches = mismatches;
        detail->worst_abs = abs;
        detail->worst_rel = rel;
    }
}

typedef struct {
    const tensor_pair *pair;
    diff_detail *chunks;
    atomic_bool damaged;
} detail_job;

static void look_at_chunk(void *context, size_t chunk, int thread)
{
    detail_job *job = context;
    diff_detail found = {0};
    pair_block block;
    plumb_dtype dtype = coarser_type(job->pair);
    size_t end = MIN((chunk + 1) * TENSOR_CHUNK, job->pair->a->count);
    (void)thread;
    for (size_t start = chunk * TENSOR_CHUNK; start < end; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, end - start);
        if (!pair_read(job->pair, start, count, &block)) {
            job->damaged = true;
            return;
        }
        for (size_t i = 0; i < count; i++) {
            bool mismatches = pair_mismatches(job->pair, block.abs[i], block.rel[i]);
            double ulps = ulps_between(dtype, block.a[i], block.b[i], block.abs[i]);
            offer_worst(&found, start + i, mismatches, block.abs[i], block.rel[i]);
            found.max_ulps = MAX(found.max_ulps, ulps);
            found.bins[bin_of(block.abs[i])]++;
            if (found.listed < LISTED_MISMATCHES && mismatches)
                found.mismatches[found.listed++] = start + i;
        }
    }
    job->chunks[chunk] = found;
    pair_evict_chunk(job->pair, chunk);
}

plumb_error *pair_detail(const tensor_pair *pair, diff_detail *out)
{
    size_t chunks = chunks_in(pair->a->count);
    detail_job job = {pair, memory_zeroed(chunks, sizeof *job.chunks)};
    if (!job.chunks)
        return error_no_memory();
    parallel_for(chunks, look_at_chunk, &job);
    *out = (diff_detail){0};
    for (const diff_detail *part = job.chunks; part < job.chunks + chunks; part++) {
        offer_worst(out, part->worst, part->worst_mismatches, part->worst_abs, part->worst_rel);
        out->max_ulps = MAX(out->max_ulps, part->max_ulps);
        for (size_t i = 0; i < ERROR_BINS; i++)
            out->bins[i] += part->bins[i];
        for (size_t i = 0; i < part->listed && out->listed < LISTED_MISMATCHES; i++)
            out->mismatches[out->listed++] = part->mismatches[i];
    }
    memory_free(job.chunks);
    return job.damaged ? error_damaged_tensor() : NULL;
}

plumb_error *pair_heatmap(const tensor_pair *pair, diff_heatmap *out)
{
    pair_block block;
    size_t width = 1, total = pair->a->count;
    for (int axis = pair->a->rank - 1; axis >= 0 && width == 1; axis--)
        width = (size_t)MAX(pair->a->dims[axis], 1);
    size_t height = MAX(total / width, 1);
    *out = (diff_heatmap){MIN(height, HEATMAP_SIDE), MIN(width, HEATMAP_SIDE), height, width};
    for (size_t start = 0; start < total; start += TENSOR_BLOCK) {
        size_t count = MIN(TENSOR_BLOCK, total - start);
        if (!pair_read(pair, start, count, &block))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            size_t row = (start + i) / width, column = (start + i) % width;
            float *cell = &out->cells[row * out->rows / height][column * out->columns / width];
            *cell = isnan(block.abs[i]) ? INFINITY : MAX(*cell, (float)block.abs[i]);
        }
    }
    tensor_evict(pair->a, 0, total);
    tensor_evict(pair->b, 0, total);
    return NULL;
}
