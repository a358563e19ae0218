#include "ops/rows/heads.h"

static const int swap_middle[] = {0, 2, 1, 3};

plumb_error *heads_shape(op_call *c, size_t input, int64_t heads, op_value *out)
{
    const op_value *x = &c->in[input];
    int64_t size;
    *out = value_type(x);
    TRY(op_need_rank(c, input, 3, 4));
    if (x->rank == 4)
        return NULL;
    TRY(op_divide(c, "the hidden size, among the heads that the attributes give,", x->dims[2],
                  heads, &size));
    op_set_shape(out, DIMS(x->dims[0], heads, x->dims[1], size));
    return NULL;
}

plumb_error *heads_split(op_call *c, const op_value *x, int64_t first, int64_t heads, int64_t size,
                         op_value **out)
{
    if (x->rank == 4) {
        TRY(op_temporary(c, x->dtype, 4, x->dims, out));
        value_read(x, 0, x->count, (*out)->cells);
        return NULL;
    }
    TRY(op_temporary(c, x->dtype, DIMS(x->dims[0], heads, x->dims[1], size), out));
    if ((*out)->count)
        walk_copy((*out)->cells, 4, (*out)->dims, x->cells + first,
                  (const ptrdiff_t[]){x->dims[1] * x->dims[2], size, x->dims[2], 1});
    return NULL;
}

void heads_merge(const op_value *x, op_value *out)
{
    if (out->rank == 4)
        value_read(x, 0, x->count, out->cells);
    else
        walk_transpose(out->cells, x->cells, 4, x->dims, swap_middle);
}

plumb_error *heads_extend(op_call *c, const op_value *past, op_value **x)
{
    const op_value parts[] = {*past, **x};
    const int64_t *dims = parts[1].dims;
    if (past->kind == VALUE_ABSENT)
        return NULL;
    TRY(op_temporary(c, past->dtype, DIMS(dims[0], dims[1], past->dims[2] + dims[2], dims[3]), x));
    concatenate(*x, 2, parts, 2);
    return NULL;
}

plumb_error *heads_check(op_call *c, const op_value *q, const op_value *k, const op_value *v)
{
    op_value keys = value_type(k);
    int64_t group;
    TRY(op_unify("the batches of queries and keys", &keys.dims[0], q->dims[0]));
    TRY(op_unify("the head sizes of queries and keys", &keys.dims[3], q->dims[3]));
    for (int i = 0; i < 3; i++)
        TRY(op_unify("the batch, heads and positions of keys and values", &keys.dims[i],
                     v->dims[i]));
    return op_divide(c, "the number of query heads", q->dims[1], keys.dims[1], &group);
}

/* For each head of the queries, the one of `x` that it shares. */
static plumb_error *shared_heads(op_call *c, const op_value *x, int64_t heads, bool transposed,
                                 matrix *out)
{
    int64_t *starts;
    TRY(op_integers(c, (size_t)(x->dims[0] * heads), &starts));
    for (int64_t i = 0; i < x->dims[0] * heads; i++)
        starts[i] = i / (heads / x->dims[1]) * x->dims[2] * x->dims[3];
    *out = (matrix){.value = x, (size_t)x->dims[3], .starts = starts, transposed};
    return NULL;
}

static plumb_error *multiply_heads(op_call *c, const op_value *a, const op_value *b,
                                   bool transposed, op_value **out)
{
    TRY(op_temporary(c, a->dtype,
                     DIMS(a->dims[0], a->dims[1], a->dims[2], b->dims[transposed ? 2 : 3]), out));
    gemm_job job = {op_count(a, 0, 2),
                    (size_t)a->dims[2],
                    (size_t)(*out)->dims[3],
                    (size_t)a->dims[3],
                    {.value = a, (size_t)a->dims[3], 0, op_count(a, 2, 4)},
                    .c = (*out)->f64};
    TRY(shared_heads(c, b, a->dims[1], transposed, &job.b));
    return gemm(&job);
}

plumb_error *attention_scores(op_call *c, const op_value *q, const op_value *k, double scale,
                              op_value **out)
{
    scale = scale != 0 ? scale : 1 / sqrt((double)q->dims[3]);
    TRY(multiply_heads(c, q, k, true, out));
    for (size_t i = 0; i < (*out)->count; i++)
        (*out)->f64[i] *= scale;
    return NULL;
}

void scores_cap(op_value *scores, double cap)
{
    for (size_t i = 0; cap != 0 && i < scores->count; i++)
        scores->f64[i] = cap * tanh(scores->f64[i] / cap);
}

static void add_line(const walk_line *line)
{
    for (size_t i = 0; i < line->count; i++)
        line->out[i].real += line->in[0][(ptrdiff_t)i * line->step[0]].real;
}

void add_bias(op_value *x, const op_value *bias)
{
    if (bias->cells)
        walk_broadcast(x, &bias, 1, add_line, NULL);
}

static void softmax_row(const void *context, size_t row)
{
    const op_value *scores = context;
    softmax_line(scores->f64 + row * (size_t)scores->dims[3], (size_t)scores->dims[3], 1);
}

void scores_softmax(op_value *scores)
{
    walk_each(op_count(scores, 0, 3), (size_t)scores->dims[3], softmax_row, scores);
}

plumb_error *attention_output(op_call *c, const op_value *weights, const op_value *v, op_value *out)
{
    op_value *by_heads;
    TRY(multiply_heads(c, weights, v, false, &by_heads));
    heads_merge(by_heads, out);
    return NULL;
}

static void rotate_head(double *x, size_t pairs, bool interleaved, const double *cosines,
                        const double *sines)
{
    for (size_t i = 0; i < pairs; i++) {
        double *a = x + (interleaved ? 2 * i : i), *b = a + (interleaved ? 1 : pairs), first = *a;
        *a = cosines[i] * first - sines[i] * *b;
        *b = sines[i] * first + cosines[i] * *b;
    }
}

plumb_error *rotate_at(double *x, size_t pairs, bool interleaved, const op_value *tables,
                       int64_t position, double *room)
{
    TRY(op_index(position, tables->dims[0], &position));
    for (size_t i = 0; i < 2; i++)
        value_read(&tables[i], (size_t)(position * tables->dims[1]), pairs,
                   (op_cell *)room + i * pairs);
    rotate_head(x, pairs, interleaved, room, room + pairs);
    return NULL;
}
