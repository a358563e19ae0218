/* Writing elements by index. */
#include "ops/rows/indexing.h"

enum { REPLACE, ADD, MULTIPLY, LARGEST, SMALLEST };

static op_cell merge(int how, const op_value *type, op_cell old, op_cell given)
{
    if (how == REPLACE)
        return given;
    if (how == LARGEST || how == SMALLEST) {
        if (value_is_float(type) && (isnan(old.real) || isnan(given.real)))
            return (op_cell){NAN};
        return (cell_order(type->dtype, old, given) < 0) == (how == LARGEST) ? given : old;
    }
    if (value_is_float(type))
        return (op_cell){how == ADD ? old.real + given.real : old.real * given.real};
    uint64_t a = (uint64_t)old.integer, b = (uint64_t)given.integer,
             both = how == ADD ? a + b : a * b;
    return (op_cell){.integer = type->dtype == PLUMB_BOOL ? both != 0 : (int64_t)both};
}

static plumb_error *scatter_elements_shape(op_call *c)
{
    TRY(elements_check(c));
    TRY(op_need_shape(c, 2, c->in[1].rank, c->in[1].dims));
    return op_shape_like_input(c);
}

static plumb_error *scatter_nd_shape(op_call *c)
{
    op_value updates;
    TRY(tuples_shape(c, &updates));
    if (updates.rank >= 0)
        TRY(op_need_shape(c, 2, updates.rank, updates.dims));
    return op_shape_like_input(c);
}

static plumb_error *scatter_reference(op_call *c)
{
    op_value *y = c->out;
    const op_cell *next = c->in[2].cells;
    int how = op_choice(c, "reduction");
    index_places places;
    if (how != REPLACE && y->dtype == PLUMB_STRING)
        return error_invalid("strings can only be replaced; drop 'reduction'");
    TRY((*(place_finder *const *)c->def->data)(c, &places));
    value_read(c->in, 0, y->count, y->cells);
    for (size_t i = 0; i < places.count; i++)
        for (op_cell *at = y->cells + places.starts[i], *end = at + places.length; at < end; at++)
            *at = merge(how, y, *at, *next++);
    return NULL;
}

static plumb_error *cache_shape(op_call *c)
{
    op_value update = value_type(c->in);
    int axis;
    TRY(op_axis(op_int(c, "axis", -2), update.rank, &axis));
    if (!axis)
        return error_invalid("axis 0 is the batch; name another");
    update.dims[axis] = DIM_UNKNOWN;
    TRY(op_need_shape(c, 1, update.rank, update.dims));
    TRY(op_need_shape(c, 2, 1, update.dims));
    return op_shape_like_input(c);
}

static plumb_error *cache_reference(op_call *c)
{
    op_value *y = c->out;
    int axis = op_checked_axis(op_int(c, "axis", -2), y->rank);
    op_split s = op_split_at(y, axis);
    size_t length = (size_t)c->in[1].dims[axis], a_sample = s.outer / (size_t)y->dims[0];
    value_read(c->in, 0, y->count, y->cells);
    for (size_t outer = 0; outer < s.outer; outer++) {
        int64_t start = op_given(c, 2) ? c->in[2].i64[outer / a_sample] : 0;
        if (start < 0 || (!op_choice(c, "mode") && (size_t)start + length > s.length))
            return error_invalid("%zu positions from %" PRId64 " on do not fit a cache of %zu",
                                 length, start, s.length);
        for (size_t i = 0; i < length; i++)
            value_read(&c->in[1], (outer * length + i) * s.inner, s.inner,
                       y->cells + (outer * s.length + ((size_t)start + i) % s.length) * s.inner);
    }
    return NULL;
}

#define REDUCTION "reduction:none|add|mul|max|min"

const op_def scatter_rows[] = {
    {"Scatter", 9, "TxT>T", "axis:i", scatter_elements_shape, scatter_reference, OP_NO_BFLOAT16,
     &by_elements},
    {"ScatterElements", 11, "TxT>T", "axis:i " REDUCTION, scatter_elements_shape, scatter_reference,
     0, &by_elements},
    {"ScatterND", 11, "TlT>T", REDUCTION, scatter_nd_shape, scatter_reference, 0, &by_tuples},
    {"TensorScatter", 24, "TTl?>T", "axis:i mode:linear|circular", cache_shape, cache_reference,
     OP_MOVES},
    {0},
};
