/* Exact quantiles of values that are streamed, and neither stored nor sorted. */
#ifndef COMPARE_QUANTILE_H
#define COMPARE_QUANTILE_H

#include "tensor/tensor.h"

/* `read` gives a block, on any thread, or false if a file is damaged. No value may be NaN. */
typedef struct {
    size_t count; /* Not 0. */
    bool (*read)(const void *context, size_t start, size_t count, double *out);
    const void *context;
} value_stream;

/* Interpolates linearly at the sorted position q * (count - 1). */
plumb_error *stream_quantile(const value_stream *stream, double q, double *out);

#endif
