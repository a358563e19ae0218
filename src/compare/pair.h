/* The errors between two real tensors of one shape, a block at a time. */
#ifndef COMPARE_PAIR_H
#define COMPARE_PAIR_H

#include "compare/kernel.h"
#include "tensor/tensor.h"

/* The least that is worth handing to another thread. */
enum { PAIR_SLICE = TENSOR_CHUNK / 16 };

typedef struct {
    const plumb_tensor *a, *b;
    double atol, rtol;
    bool infinities_equal, nans_equal;
    bool counts_only; /* Of the sums, only `mismatches` and `non_finite` need be right. */
} tensor_pair;

typedef struct {
    double a[TENSOR_BLOCK], b[TENSOR_BLOCK], abs[TENSOR_BLOCK], rel[TENSOR_BLOCK];
} pair_block;

static inline bool exceeds(double error, double tolerance)
{
    return !(error <= tolerance); /* NaN exceeds any. */
}

static inline bool pair_mismatches(const tensor_pair *pair, double abs, double rel)
{
    return exceeds(abs, pair->atol) && exceeds(rel, pair->rtol);
}

/* This is the definition that the kernels must meet. False if a file is damaged. */
bool pair_read(const tensor_pair *pair, size_t start, size_t count, pair_block *out);
/* Adds up `count` elements, on a kernel where that can be done. With `kernel` NULL, never. The
 * sums have the bits that merging those of each PAIR_SLICE in turn gives. */
bool pair_sum(const tensor_pair *pair, size_t start, size_t count, const diff_kernel *kernel,
              plumb_sums *out);
void pair_evict_chunk(const tensor_pair *pair, size_t chunk);
void sums_merge(plumb_sums *total, const plumb_sums *part);

#endif
