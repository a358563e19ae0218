/* Comparing two tensors where they are, by kernels/compare.cuh. */
#include <stdlib.h>

#include "gpu.h"

typedef double block_sums[SUM_COUNT];

static bool fits_float32(plumb_dtype dtype)
{
    return is_real(dtype) || dtype_size(dtype) <= 2;
}

static bool is_comparable(const gpu *device, plumb_dtype dtype, plumb_dtype other)
{
    bool wide = dtype == PLUMB_INT64 || dtype == PLUMB_UINT64;
    return *type_name(dtype) && (!wide || other == dtype) &&
           (!is_float8(dtype) || device->card->capability >= 89);
}

static plumb_error *sum_blocks(kernel *k, stream *on, const plumb_comparison *what, size_t blocks,
                               block_sums *out)
{
    bool real =
        is_real(what->b_dtype) || is_float8(what->b_dtype) || what->b_dtype == PLUMB_FLOAT64;
    text source = {0};
    step *s;
    text_define_type(&source, "A", what->a_dtype);
    text_define_type(&source, "B", what->b_dtype);
    text_define(&source, "NARROW", fits_float32(what->a_dtype) && fits_float32(what->b_dtype));
    text_add(&source, "#define ZERO %s\n", real ? "0x1p-52" : "0");
    TRY(launch_new(k, "compare", &source, sizeof(compare_arguments),
                   (int64_t)blocks * BLOCK_THREADS, &s));
    compare_arguments *p = (compare_arguments *)s->state;
    *p = (compare_arguments){(char *)what->a,        (char *)what->b, NULL,
                             (int64_t)what->count,   what->atol,      what->rtol,
                             what->infinities_equal, what->nans_equal};
    s->shared_bytes = BLOCK_THREADS * sizeof *out;
    if (!on->sums)
        TRY(card_allocate(COMPARE_BLOCKS * sizeof *out, &on->sums));
    p->sums = on->sums;
    TRY(kernel_run(k, on, &(plumb_launch){0}));
    TRY(stream_download(on, out, on->sums, blocks * sizeof *out));
    return stream_wait(on, NULL);
}

static double larger(double kept, double other)
{
    return other > kept ? other : kept;
}

plumb_error *compare_on_card(stream *s, const plumb_comparison *what, plumb_sums *out)
{
    size_t blocks = (size_t)MIN(parts_of((int64_t)what->count, 4L * BLOCK_THREADS), COMPARE_BLOCKS);
    block_sums all[COMPARE_BLOCKS] = {0};
    kernel k = {s->device};
    if (!blocks || !is_comparable(s->device, what->a_dtype, what->b_dtype) ||
        !is_comparable(s->device, what->b_dtype, what->a_dtype))
        return unsuited();
    plumb_error *err = sum_blocks(&k, s, what, blocks, all);
    kernel_clear(&k);
    *out = (plumb_sums){0};
    for (size_t i = 0; i < blocks; i++) {
        const double *part = all[i];
        *out = (plumb_sums){out->mismatches + (size_t)part[0],
                            out->non_finite + (size_t)part[1],
                            larger(out->max_abs, part[2]),
                            larger(out->max_rel, part[3]),
                            out->sum_abs + part[4],
                            out->sum_rel + part[5],
                            out->sum_aa + part[6],
                            out->sum_bb + part[7],
                            out->sum_ab + part[8],
                            out->sum_squared_abs + part[9],
                            larger(out->mismatch_abs, part[10]),
                            larger(out->mismatch_rel, part[11])};
    }
    return err;
}
