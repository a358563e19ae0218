/* What one family of rows lends to another. */
#ifndef OPS_ROWS_COMMON_H
#define OPS_ROWS_COMMON_H

#include "ops/gemm.h"
#include "ops/rule.h"
#include "ops/walk.h"

/* The nearest finite value of a floating-point type, before rounding. NaN stays. */
double saturate_float(plumb_dtype dtype, double value);
/* Keys' cubic kernel, with the slope `a` at a distance of 1. */
double cubic_weight(double distance, double a);
/* Copies the text. */
plumb_error *cell_from_text(op_call *c, const void *text, size_t size, op_cell *out);
/* Negative, zero or positive. NaN is the largest. */
int cell_order(plumb_dtype dtype, op_cell a, op_cell b);

/* Joins values along an axis of `out`. Each gives the same share of every outer index. */
void concatenate(op_value *out, int axis, const op_value *parts, size_t count);
/* Allocates `out` as at least one part, joined along an axis or stacked along a new one. */
plumb_error *join_values(const op_value *parts, size_t count, int64_t place, bool stacks,
                         op_value *out);
/* Adds an axis to a shape. */
plumb_error *insert_axis(op_value *value, int64_t place, int64_t size, int *axis);
void drop_axis(op_value *value, int axis);
/* Copies `length` indices of an axis, from `start` on. */
void take_range(const op_value *source, int axis, size_t start, size_t length, op_cell *out);
/* Allocates `out` as the source with only the given indices along an axis. */
plumb_error *take_indices(const op_value *source, int axis, const int64_t *indices, size_t count,
                          op_value *out);

/* NumPy's matmul. The product is added to `out`, and both operands are floating-point. */
plumb_error *matmul_shape_of(op_call *c, const op_value *a, const op_value *b, op_value *out);
plumb_error *matmul_into(op_call *c, const op_value *a, const op_value *b, op_value *out);
/* The same for a convolution with the node's attributes. `bias` is an input's number. */
plumb_error *conv_shape_of(op_call *c, const op_value *x, const op_value *w, size_t bias);
plumb_error *conv_into(op_call *c, const op_value *x, const op_value *w, op_value *out);

#endif
