/* Elements chosen by their values. */
#include <stdlib.h>

#include "ops/rows/common.h"

int cell_order(plumb_dtype dtype, op_cell a, op_cell b)
{
    if (dtype == PLUMB_STRING) {
        plumb_string x = cell_text(a), y = cell_text(b);
        int order = memcmp(x.data, y.data, MIN(x.size, y.size));
        return order ? order : (x.size > y.size) - (x.size < y.size);
    }
    if (dtype_of(dtype)->kind == KIND_FLOAT && (isnan(a.real) || isnan(b.real)))
        return (isnan(a.real) != 0) - (isnan(b.real) != 0);
    if (dtype_of(dtype)->kind == KIND_FLOAT)
        return (a.real > b.real) - (a.real < b.real);
    int64_t flip = dtype == PLUMB_UINT64 ? INT64_MIN : 0;
    return ((a.integer ^ flip) > (b.integer ^ flip)) - ((a.integer ^ flip) < (b.integer ^ flip));
}

/* The slices along an axis, which are compared element by element. */
typedef struct {
    plumb_dtype dtype;
    const op_cell *cells;
    op_split s;
    size_t stride; /* From one slice to the next. */
    int direction;
} slices;

static int slice_order(const slices *all, int64_t a, int64_t b)
{
    int order = 0;
    for (size_t outer = 0; !order && outer < all->s.outer; outer++) {
        const op_cell *base = all->cells + outer * all->s.length * all->stride;
        for (size_t i = 0; !order && i < all->s.inner; i++)
            order = cell_order(all->dtype, base[(size_t)a * all->stride + i],
                               base[(size_t)b * all->stride + i]);
    }
    return order < 0 ? -all->direction : (order > 0) * all->direction;
}

static int by_value_then_place(const void *first, const void *second, void *all)
{
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    int order = slice_order(all, a, b);
    return order ? order : (a > b) - (a < b);
}

static void rank_slices(slices *all, int64_t *order)
{
    for (size_t i = 0; i < all->s.length; i++)
        order[i] = (int64_t)i;
    qsort_r(order, all->s.length, sizeof *order, by_value_then_place, all);
}

static plumb_error *top_k_shape(op_call *c)
{
    int64_t k;
    int axis;
    TRY(op_axis(op_int(c, "axis", -1), c->in[0].rank, &axis));
    TRY(op_scalar(c, 1, op_int(c, "k", 0), &k));
    if (dim_known(c->in[0].dims[axis]) && k > c->in[0].dims[axis])
        return error_invalid("K is %" PRId64 ", and the axis has only %" PRId64 " elements", k,
                             c->in[0].dims[axis]);
    TRY(op_shape_like_input(c));
    c->out[0].dims[axis] = c->out[1].dims[axis] = k;
    return NULL;
}

static plumb_error *top_k_reference(op_call *c)
{
    int axis = op_checked_axis(op_int(c, "axis", -1), c->in[0].rank);
    op_split s = op_split_at(c->in, axis);
    size_t k = (size_t)c->out[0].dims[axis];
    int64_t *order;
    TRY(op_integers(c, s.length, &order));
    for (size_t line = 0; line < s.outer * s.inner; line++) {
        size_t outer = line / s.inner, inner = line % s.inner;
        slices all = {c->in[0].dtype,
                      c->in[0].cells + outer * s.length * s.inner + inner,
                      {1, s.length, 1},
                      s.inner,
                      op_int(c, "largest", 1) ? -1 : 1};
        rank_slices(&all, order);
        for (size_t i = 0; i < k; i++) {
            size_t at = (outer * k + i) * s.inner + inner;
            c->out[0].cells[at] = all.cells[(size_t)order[i] * s.inner];
            c->out[1].i64[at] = order[i];
        }
    }
    return NULL;
}

/* Without an axis the input is flat. */
static plumb_error *along_axis(const op_call *c, op_value *x, int *axis)
{
    *x = c->in[0];
    *axis = 0;
    if (op_has(c, "axis"))
        return op_axis(op_int(c, "axis", 0), x->rank, axis);
    op_set_shape(x, DIMS(dim_product(c->dims, c->in[0].dims, x->rank)));
    return NULL;
}

static plumb_error *some_slices_shape(op_call *c, int64_t *length, int64_t *count)
{
    op_value x;
    int axis;
    TRY(along_axis(c, &x, &axis));
    *length = x.dims[axis];
    *count = x.dims[axis] = c->in[0].cells ? DIM_UNKNOWN : dim_fresh(c->dims);
    op_set_shape(c->out, x.rank, x.dims);
    return NULL;
}

static plumb_error *unique_shape(op_call *c)
{
    int64_t length, count;
    TRY(some_slices_shape(c, &length, &count));
    op_set_shape(&c->out[1], DIMS(count));
    op_set_shape(&c->out[2], DIMS(length));
    op_set_shape(&c->out[3], DIMS(count));
    return NULL;
}

static plumb_error *unique_reference(op_call *c)
{
    int64_t *order, *first, *place, count = 0;
    bool sorted = op_int(c, "sorted", 1);
    op_value x;
    int axis;
    TRY(along_axis(c, &x, &axis));
    slices all = {x.dtype, x.cells, op_split_at(&x, axis), op_count(&x, axis + 1, x.rank), 1};
    size_t length = all.s.length;
    TRY(op_integers(c, length, &order));
    TRY(op_integers(c, length, &first)); /* For each slice, the first that equals it. */
    TRY(op_integers(c, length, &place)); /* For each of those, where it stands in the output. */
    rank_slices(&all, order);
    for (size_t i = 0; i < length; i++)
        first[order[i]] =
            i && !slice_order(&all, order[i - 1], order[i]) ? first[order[i - 1]] : order[i];
    for (size_t i = 0; i < length; i++) {
        int64_t slice = sorted ? order[i] : (int64_t)i;
        if (first[slice] == slice)
            place[slice] = count++;
    }
    c->out[1].dims[0] = c->out[3].dims[0] = count;
    TRY(value_allocate(&c->out[1]));
    TRY(value_allocate(&c->out[3]));
    for (size_t i = 0; i < length; i++) {
        int64_t at = c->out[2].i64[i] = place[first[i]];
        c->out[1].i64[at] = first[i];
        c->out[3].i64[at]++;
    }
    return take_indices(&x, axis, c->out[1].i64, (size_t)count, c->out);
}

static plumb_error *compress_shape(op_call *c)
{
    int64_t length, count;
    TRY(op_need_rank(c, 1, 1, 1));
    return some_slices_shape(c, &length, &count);
}

static plumb_error *compress_reference(op_call *c)
{
    int64_t *chosen;
    size_t count = 0;
    op_value x;
    int axis;
    TRY(along_axis(c, &x, &axis));
    TRY(op_integers(c, c->in[1].count, &chosen));
    for (size_t i = 0; i < MIN(c->in[1].count, (size_t)x.dims[axis]); i++)
        if (c->in[1].i64[i])
            chosen[count++] = (int64_t)i;
    return take_indices(&x, axis, chosen, count, c->out);
}

static plumb_error *non_zero_shape(op_call *c)
{
    op_set_shape(c->out,
                 DIMS(c->in[0].rank < 0 ? DIM_UNKNOWN : MAX(c->in[0].rank, 1), DIM_UNKNOWN));
    return NULL;
}

static plumb_error *non_zero_reference(op_call *c)
{
    const op_value *x = c->in;
    op_value *y = c->out;
    int64_t at[OP_MAX_RANK] = {0}, count = 0, next = 0;
    for (size_t i = 0; i < x->count; i++)
        count += cell_order(x->dtype, x->cells[i], (op_cell){0}) != 0;
    y->dims[1] = count;
    TRY(value_allocate(y));
    for (size_t i = 0; i < x->count; i++, index_next(x->rank, x->dims, at)) {
        if (!cell_order(x->dtype, x->cells[i], (op_cell){0}))
            continue;
        for (int axis = 0; axis < x->rank; axis++)
            y->i64[axis * count + next] = at[axis];
        next++;
    }
    return NULL;
}

const op_def select_rows[] = {
    {"Compress", 9, "Tb>T", "axis:i", compress_shape, compress_reference,
     OP_ALLOCATES | OP_MOVES | OP_NO_BFLOAT16},
    {"NonZero", 9, "T>l", NULL, non_zero_shape, non_zero_reference, OP_ALLOCATES | OP_ANY_RANK},
    {"TopK", 1, "F>Fl", "axis:i k:i!", top_k_shape, top_k_reference, OP_NO_BFLOAT16},
    {"TopK", 10, "Nl>Nl", "axis:i largest:i sorted:i", top_k_shape, top_k_reference,
     OP_NO_BFLOAT16},
    {"Unique", 11, "T>Tl?l?l?", "axis:i sorted:i", unique_shape, unique_reference,
     OP_ALLOCATES | OP_NO_BFLOAT16},
    {0},
};
