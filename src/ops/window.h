/* A window that slides over the spatial axes, for convolution and pooling. */
#ifndef OPS_WINDOW_H
#define OPS_WINDOW_H

#include "ops/op.h"

#define WINDOW_ATTRIBUTES "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID pads:I strides:I "
#define CONV_ATTRIBUTES WINDOW_ATTRIBUTES "dilations:I group:i kernel_shape:I "

typedef struct {
    int rank; /* Of the spatial axes. */
    int64_t in[OP_MAX_RANK], out[OP_MAX_RANK], kernel[OP_MAX_RANK];
    int64_t strides[OP_MAX_RANK], dilations[OP_MAX_RANK];
    int64_t before[OP_MAX_RANK], after[OP_MAX_RANK]; /* The padding. */
    size_t in_count, out_count, kernel_count;        /* For kernels. */
} window;

/* From the node's attributes. `in` are the spatial sizes. `kernel` is NULL where only the attribute
 * kernel_shape gives it. */
plumb_error *window_read(op_call *c, int rank, const int64_t *in, const int64_t *kernel,
                         window *out);
/* For an operator that undoes such a window: it is given `out`, and `in` is what it makes. */
plumb_error *window_read_transposed(op_call *c, int rank, const int64_t *sizes,
                                    const int64_t *kernel, window *out);
/* Where each of `count` output positions from `first` on has one tap of the window, as an index
 * into the input plane. -1 is padding. */
void window_sources(const window *w, size_t tap, size_t first, size_t count, int64_t *out);
/* The shape (batch, channels, sizes...). */
void window_set_shape(op_value *value, int64_t batch, int64_t channels, int rank,
                      const int64_t *sizes);

#endif
