/* Reading elements by index. */
#include "ops/rows/indexing.h"

static plumb_error *gather_shape(op_call *c)
{
    const op_value *x = c->in, *indices = &c->in[1];
    int axis;
    TRY(op_axis(op_int(c, "axis", 0), x->rank, &axis));
    TRY(op_set_rank(c->out, (size_t)(x->rank - 1 + indices->rank)));
    for (int i = 0; i < c->out[0].rank; i++) {
        if (i >= axis && i < axis + indices->rank)
            c->out[0].dims[i] = indices->dims[i - axis];
        else
            c->out[0].dims[i] = x->dims[i < axis ? i : i - indices->rank + 1];
    }
    int64_t index;
    for (size_t i = 0;
         indices->cells && !indices->symbolic && dim_known(x->dims[axis]) && i < indices->count;
         i++)
        TRY(op_index(indices->i64[i], x->dims[axis], &index));
    return NULL;
}

static void take(const op_value *source, int axis, const int64_t *indices, size_t count,
                 op_cell *out)
{
    op_split s = op_split_at(source, axis);
    for (size_t outer = 0; s.inner && count && outer < s.outer; outer++) {
        for (size_t i = 0; i < count; i++, out += s.inner) {
            size_t index = (size_t)indices[i] + (indices[i] < 0 ? s.length : 0);
            value_read(source, (outer * s.length + index) * s.inner, s.inner, out);
        }
    }
}

plumb_error *take_indices(const op_value *source, int axis, const int64_t *indices, size_t count,
                          op_value *out)
{
    op_set_shape(out, source->rank, source->dims);
    out->dims[axis] = (int64_t)count;
    value_release(out);
    TRY(value_allocate(out));
    take(source, axis, indices, count, out->cells);
    return NULL;
}

static plumb_error *gather_reference(op_call *c)
{
    int axis = op_checked_axis(op_int(c, "axis", 0), c->in[0].rank);
    take(c->in, axis, c->in[1].i64, c->in[1].count, c->out[0].cells);
    return NULL;
}

plumb_error *elements_check(op_call *c)
{
    const op_value *x = c->in, *indices = &c->in[1];
    int axis;
    TRY(op_axis(op_int(c, "axis", 0), x->rank, &axis));
    TRY(op_need_rank(c, 1, x->rank, x->rank));
    for (int i = 0; i < x->rank; i++)
        if (i != axis && dim_known(x->dims[i]) && indices->dims[i] > x->dims[i])
            return error_invalid("the indices are longer than the data on axis %d", i);
    return NULL;
}

static plumb_error *elements_places(op_call *c, index_places *out)
{
    const op_value *x = c->in, *indices = &c->in[1];
    int axis = op_checked_axis(op_int(c, "axis", 0), x->rank);
    int64_t at[OP_MAX_RANK] = {0}, index;
    ptrdiff_t strides[OP_MAX_RANK];
    *out = (index_places){NULL, indices->count, 1};
    TRY(op_integers(c, out->count, &out->starts));
    strides_of(x->rank, x->dims, strides);
    for (size_t i = 0; i < out->count; i++, index_next(x->rank, indices->dims, at)) {
        TRY(op_index(indices->i64[i], x->dims[axis], &index));
        for (int k = 0; k < x->rank; k++)
            out->starts[i] += (k == axis ? index : at[k]) * strides[k];
    }
    return NULL;
}

static plumb_error *gather_elements_shape(op_call *c)
{
    op_set_shape(c->out, c->in[1].rank, c->in[1].dims);
    return elements_check(c);
}

plumb_error *tuples_shape(op_call *c, op_value *out)
{
    const op_value *x = c->in, *indices = &c->in[1];
    int64_t batch = op_int(c, "batch_dims", 0);
    TRY(op_need_rank(c, 1, 1, OP_MAX_RANK));
    int last = indices->rank - 1;
    int64_t length = indices->dims[last];
    out->rank = -1;
    if (batch < 0 || batch > MIN(last, x->rank))
        return error_invalid("batch_dims is %" PRId64 ", and must be below both ranks", batch);
    if (!dim_known(length))
        return NULL;
    if (length > x->rank - batch)
        return error_invalid("an index has %" PRId64 " numbers, and the data too few axes", length);
    TRY(op_set_rank(out, (size_t)(last + x->rank - batch - length)));
    for (int i = 0; i < out->rank; i++)
        out->dims[i] = i < last ? indices->dims[i] : x->dims[i - last + batch + length];
    for (int i = 0; i < batch; i++)
        TRY(op_unify("the batch's sizes", &out->dims[i], x->dims[i]));
    return NULL;
}

static plumb_error *tuples_places(op_call *c, index_places *out)
{
    const op_value *x = c->in, *indices = &c->in[1];
    int batch = (int)op_int(c, "batch_dims", 0), last = indices->rank - 1;
    int length = (int)indices->dims[last];
    size_t a_batch = op_count(indices, batch, last);
    const int64_t *next = indices->i64;
    *out = (index_places){NULL, op_count(indices, 0, last), op_count(x, batch + length, x->rank)};
    TRY(op_integers(c, out->count, &out->starts));
    for (size_t i = 0; i < out->count; i++) {
        int64_t place = (int64_t)(i / a_batch), index;
        for (int k = batch; k < batch + length; k++) {
            TRY(op_index(*next++, x->dims[k], &index));
            place = place * x->dims[k] + index;
        }
        out->starts[i] = place * (int64_t)out->length;
    }
    return NULL;
}

static plumb_error *gather_nd_shape(op_call *c)
{
    return tuples_shape(c, c->out);
}

static plumb_error *gather_places(op_call *c)
{
    index_places places;
    TRY((*(place_finder *const *)c->def->data)(c, &places));
    for (size_t i = 0; i < places.count; i++)
        value_read(c->in, (size_t)places.starts[i], places.length,
                   c->out[0].cells + i * places.length);
    return NULL;
}

place_finder *const by_elements = elements_places, *const by_tuples = tuples_places;

const op_def gather_rows[] = {
    {"Gather", 1, "Tx>T", "axis:i", gather_shape, gather_reference, OP_MOVES, .stored = 1},
    {"GatherElements", 11, "Tx>T", "axis:i", gather_elements_shape, gather_places, OP_MOVES,
     &by_elements, .stored = 1},
    {"GatherND", 11, "Tl>T", "batch_dims:i", gather_nd_shape, gather_places, OP_MOVES, &by_tuples,
     .stored = 1},
    {0},
};
