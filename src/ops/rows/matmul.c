/* Matrices. */
#include "ops/rows/common.h"

/* A vector is a row on the left, and a column on the right. */
static op_value as_matrix(const op_value *value, bool left)
{
    op_value shaped = *value;
    if (value->rank == 1)
        op_set_shape(&shaped, DIMS(left ? 1 : value->dims[0], left ? value->dims[0] : 1));
    return shaped;
}

static int64_t last_size(const op_value *value, int from_end)
{
    return value->dims[value->rank - 1 - from_end];
}

static plumb_error *product_shape(op_call *c, const op_value *left, const op_value *right,
                                  bool turn_left, bool turn_right, op_value *out)
{
    if (left->rank < 1 || right->rank < 1)
        return error_invalid("a scalar cannot be multiplied as a matrix; if it is an input, give "
                             "that a shape with --input-shapes");
    op_value a = as_matrix(left, true), b = as_matrix(right, false);
    int64_t depth = last_size(&a, turn_left);
    TRY(op_unify("the inner dimensions of a matrix multiplication", &depth,
                 last_size(&b, !turn_right)));
    op_set_shape(out, a.rank - 2, a.dims);
    TRY(op_broadcast_into(c, out, b.rank - 2, b.dims));
    if (left->rank > 1)
        out->dims[out->rank++] = last_size(&a, !turn_left);
    if (right->rank > 1)
        out->dims[out->rank++] = last_size(&b, turn_right);
    return NULL;
}

plumb_error *matmul_shape_of(op_call *c, const op_value *a, const op_value *b, op_value *out)
{
    return product_shape(c, a, b, false, false, out);
}

static plumb_error *operand(op_call *c, const op_value *value, bool turned, const op_value *batch,
                            matrix *out)
{
    ptrdiff_t strides[OP_MAX_RANK];
    int64_t at[OP_MAX_RANK] = {0}, *starts;
    TRY(op_integers(c, batch->count, &starts));
    broadcast_strides(value, batch->rank + 2, strides);
    for (size_t i = 0; i < batch->count; i++, index_next(batch->rank, batch->dims, at))
        for (int axis = 0; axis < batch->rank; axis++)
            starts[i] += at[axis] * strides[axis];
    *out = (matrix){.value = value, (size_t)last_size(value, 0), .starts = starts, turned};
    return NULL;
}

static void multiply_integers(const gemm_job *job, int64_t *out)
{
    const matrix *a = &job->a, *b = &job->b;
    for (size_t batch = 0; batch < job->batches; batch++) {
        const int64_t *left = a->value->i64 + a->starts[batch],
                      *right = b->value->i64 + b->starts[batch];
        for (size_t i = 0; i < job->rows * job->columns; i++) {
            size_t row = i / job->columns, column = i % job->columns;
            uint64_t sum = 0;
            for (size_t k = 0; k < job->depth; k++)
                sum += (uint64_t)
                           left[a->transposed ? k * a->row_stride + row : row * a->row_stride + k] *
                       (uint64_t)right[b->transposed ? column * b->row_stride + k
                                                     : k * b->row_stride + column];
            *out++ = (int64_t)sum;
        }
    }
}

static plumb_error *multiply(op_call *c, const op_value *left, const op_value *right,
                             bool turn_left, bool turn_right, op_value *out)
{
    op_value a = as_matrix(left, true), b = as_matrix(right, false), batch = value_type(out);
    batch.rank = MAX(a.rank, b.rank) - 2;
    batch.count = op_count(&batch, 0, batch.rank);
    gemm_job job = {batch.count, (size_t)last_size(&a, !turn_left),
                    (size_t)last_size(&b, turn_right), (size_t)last_size(&a, turn_left),
                    .c = out->f64};
    TRY(operand(c, &a, turn_left, &batch, &job.a));
    TRY(operand(c, &b, turn_right, &batch, &job.b));
    /* One matrix on the right is packed once for the whole batch. */
    if (b.rank == 2 && !turn_left) {
        job.rows *= job.batches;
        job.batches = 1;
    }
    if (value_is_float(left))
        return gemm(&job);
    multiply_integers(&job, out->i64);
    return NULL;
}

plumb_error *matmul_into(op_call *c, const op_value *a, const op_value *b, op_value *out)
{
    return multiply(c, a, b, false, false, out);
}

static bool is_turned(const op_call *c, size_t input)
{
    return op_int(c, input ? "transB" : "transA", 0) && c->in[input].rank > 1;
}

static plumb_error *matmul_shape(op_call *c)
{
    if (op_int(c, "transBatchA", 0) || op_int(c, "transBatchB", 0))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the reference has no transBatchA or transBatchB");
    return product_shape(c, c->in, c->in + 1, is_turned(c, 0), is_turned(c, 1), c->out);
}

static plumb_error *gemm_shape(op_call *c)
{
    TRY(op_need_rank(c, 0, 2, 2));
    TRY(op_need_rank(c, 1, 2, 2));
    TRY(matmul_shape(c));
    return op_need_broadcast(c, 2, 2, c->out[0].dims);
}

static plumb_error *matmul_reference(op_call *c)
{
    op_value *y = c->out, *added = NULL;
    double alpha = op_real(c, "alpha", 1), beta = op_real(c, "beta", 1);
    if (!value_is_float(y) && (alpha != 1 || beta != 1))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference does not scale integer products");
    for (size_t i = 0; i < 2 && !value_is_float(y); i++)
        TRY(value_widen(&c->in[i]));
    TRY(multiply(c, c->in, c->in + 1, is_turned(c, 0), is_turned(c, 1), y));
    for (size_t i = 0; alpha != 1 && i < y->count; i++)
        y->f64[i] *= alpha;
    if (!op_given(c, 2) || beta == 0)
        return NULL;
    TRY(op_temporary(c, y->dtype, y->rank, y->dims, &added));
    walk_expand(added, &c->in[2]);
    for (size_t i = 0; i < y->count; i++) {
        if (value_is_float(y))
            y->f64[i] += beta * added->f64[i];
        else
            y->i64[i] = (int64_t)((uint64_t)y->i64[i] + (uint64_t)added->i64[i]);
    }
    return NULL;
}

static plumb_error *det_shape(op_call *c)
{
    TRY(op_need_rank(c, 0, 2, OP_MAX_RANK));
    int64_t size = last_size(c->in, 0);
    op_set_shape(c->out, c->in[0].rank - 2, c->in[0].dims);
    return op_unify("the last two sizes", &size, last_size(c->in, 1));
}

/* By elimination with the largest pivot, in place. */
static double determinant(double *m, size_t n)
{
    double result = 1;
    for (size_t k = 0; k < n && result != 0; k++) {
        size_t pivot = k;
        for (size_t row = k; row < n; row++)
            pivot = fabs(m[row * n + k]) > fabs(m[pivot * n + k]) ? row : pivot;
        for (size_t column = k; pivot != k && column < n; column++) {
            double kept = m[k * n + column];
            m[k * n + column] = -m[pivot * n + column];
            m[pivot * n + column] = kept;
        }
        result *= m[k * n + k];
        for (size_t row = k + 1; row < n; row++)
            for (size_t column = k + 1; column < n; column++)
                m[row * n + column] -= m[row * n + k] / m[k * n + k] * m[k * n + column];
    }
    return result;
}

static plumb_error *det_reference(op_call *c)
{
    size_t n = (size_t)last_size(c->in, 0);
    double *room;
    TRY(op_doubles(c, n * n, &room));
    for (size_t i = 0; i < c->out[0].count; i++) {
        value_read(c->in, i * n * n, n * n, (op_cell *)room);
        c->out[0].f64[i] = determinant(room, n);
    }
    return NULL;
}

#define TURNS "alpha:f transA:i transB:i "

const op_def matmul_rows[] = {
    {"Det", 11, "F>F", NULL, det_shape, det_reference},
    {"Gemm", 7, "NNN?>N", TURNS "beta:f", gemm_shape, matmul_reference, .stored = 3},
    {"MatMul", 1, "NN>N", NULL, matmul_shape, matmul_reference, .stored = 3},
    {"com.microsoft:FusedMatMul", 1, "FF>F", TURNS "transBatchA:i transBatchB:i", matmul_shape,
     matmul_reference, .stored = 3},
    {0},
};
