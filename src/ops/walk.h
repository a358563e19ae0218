/* Loops over the elements of tensors with known shapes, on all threads. */
#ifndef OPS_WALK_H
#define OPS_WALK_H

#include "ops/op.h"

enum { WALK_MOST = 3 };

/* A run of `count` consecutive elements of the output, and where each source has them. */
typedef struct {
    size_t count;
    op_cell *out;
    const op_cell *in[WALK_MOST];
    ptrdiff_t step[WALK_MOST];
    const void *context;
} walk_line;

typedef void line_function(const walk_line *line);

/* The sources are broadcast to the shape of `out`, which may be one of them. */
void walk_broadcast(op_value *out, const op_value *const *sources, size_t count,
                    line_function *function, const void *context);
/* Element (i, j...) of a row-major `out` becomes source[i * strides[0] + j * strides[1]...]. */
void walk_copy(op_cell *out, int rank, const int64_t *dims, const op_cell *source,
               const ptrdiff_t *strides);
void walk_expand(op_value *out, const op_value *source);
/* Axis i of the result is axis order[i] of a source with the shape `dims`. */
void walk_transpose(op_cell *out, const op_cell *source, int rank, const int64_t *dims,
                    const int *order);
/* maps[axis][i] is where index i of the output comes from, or negative for `fill`. */
void walk_remap(op_value *out, const op_value *source, int64_t *const *maps, op_cell fill);

/* Calls `body` for each index below `count`. `cost` is about how many elements one call visits. */
void walk_each(size_t count, size_t cost, void (*body)(const void *context, size_t index),
               const void *context);

/* Those of a row-major tensor. */
void strides_of(int rank, const int64_t *dims, ptrdiff_t *strides);
/* The same, for reading a value as if it were broadcast to `rank`. */
void broadcast_strides(const op_value *value, int rank, ptrdiff_t *strides);
/* Steps to the next index in row-major order. False once it has wrapped around to zeros. */
bool index_next(int rank, const int64_t *dims, int64_t *index);

#endif
