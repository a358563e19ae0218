/* What one tensor holds. */
#ifndef COMPARE_SUMMARY_H
#define COMPARE_SUMMARY_H

#include "tensor/tensor.h"

typedef struct {
    size_t nans, infinities;
    size_t first_nan, first_infinity;
} non_finite_count;

/* Takes any type. Positions count the elements of tensor_as_real. */
plumb_error *tensor_count_non_finite(const plumb_tensor *tensor, non_finite_count *out);
/* Whether all elements are stored alike. */
plumb_error *tensor_is_constant(const plumb_tensor *tensor, bool *out);

enum { VALUE_BINS = 10 };

/* Over the finite values, except that the quantiles count infinities and are NaN with a NaN. */
typedef struct {
    size_t finite;
    double mean, variance, mean_magnitude, min, max;
    size_t min_at, max_at;
    double median, p90, p95, p99;
    size_t bins[VALUE_BINS]; /* Of equal width, from min to max. */
} value_summary;

/* For a tensor of a real type. */
plumb_error *tensor_summarise(const plumb_tensor *tensor, value_summary *out);

#endif
