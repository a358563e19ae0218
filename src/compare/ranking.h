/* Comparing the order of values rather than the values. */
#ifndef COMPARE_RANKING_H
#define COMPARE_RANKING_H

#include "tensor/tensor.h"

/* The first index of a row that is all NaN. It matches nothing. */
enum { NO_RANKING = -1 };

/* The int64 indices of the k largest values along an axis: ties to the lower index, NaN last.
 * `axis` may count from the end, and is made absolute. The caller owns *out. */
plumb_error *tensor_top_k(const plumb_tensor *tensor, size_t k, int *axis, plumb_tensor **out);

typedef struct {
    size_t rows, mismatches, first_mismatch;
    bool *row_failed; /* In the arena. */
} ranking_diff;

/* Along `axis` of two real tensors of one shape, each entry of `a` but the last `tolerance` must
 * stand in `b` within that many places. */
plumb_error *rankings_compare(arena *pool, const plumb_tensor *a, const plumb_tensor *b, int axis,
                              size_t tolerance, bool from_top_k, ranking_diff *out);

#endif
