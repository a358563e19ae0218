/* Matrix products in float64, on all threads.
 *
 * Operands are read through a function, a row at a time, so that weights are used where they lie in
 * their own type, and the patches of a convolution are never laid out whole. Each sum is taken in
 * an order that depends on neither the threads nor the size of the other axes. */
#ifndef OPS_GEMM_H
#define OPS_GEMM_H

#include "ops/op.h"

typedef struct matrix matrix;
struct matrix {
    /* Gives `count` elements of a row, from a column on. NULL reads them from `value`. */
    void (*read)(const matrix *self, size_t batch, size_t row, size_t column, size_t count,
                 double *out);
    const void *context;
    const op_value *value; /* Floating-point, with cells or stored. */
    size_t row_stride;
    size_t start, batch_stride;
    const int64_t *starts; /* Of each batch, in place of the stride. May be NULL. */
    bool transposed;       /* The rows that are read are the operand's columns. */
};

typedef struct {
    size_t batches, rows, columns, depth;
    matrix a, b;
    double *c; /* Row-major, one batch after another. */
} gemm_job;

/* Adds a * b to c. */
plumb_error *gemm(const gemm_job *job);

#endif
