/* The same elements in another shape. */
#include "ops/rule.h"

/* The rule serves as the kernel too. */
static plumb_error *identity(op_call *c)
{
    c->out[0] = value_retain(c->in);
    return NULL;
}

static plumb_error *identity_shape(op_call *c)
{
    c->out[0] = c->in[0].symbolic ? value_retain(c->in) : value_type(c->in);
    return NULL;
}

static plumb_error *wrong_count(const op_call *c, int64_t count)
{
    buffer text = {0};
    buffer_printf(&text, "%" PRId64 " elements cannot take the shape ", count);
    dims_text(&text, c->dims, c->out[0].rank, c->out[0].dims);
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *reshape_shape(op_call *c)
{
    const op_value *x = c->in;
    op_value *y = c->out;
    op_ints sizes = op_input_ints(c, 1);
    int64_t rest = 1, count = x->rank < 0 ? DIM_UNKNOWN : dim_product(c->dims, x->dims, x->rank);
    int open = -1;
    TRY(op_need_rank(c, 1, 1, 1));
    if (sizes.count == SIZE_MAX)
        return NULL;
    TRY(op_set_rank(y, sizes.count));
    for (int i = 0; i < y->rank; i++) {
        int64_t size = op_ints_at(&sizes, (size_t)i);
        bool copies = size == 0 && !op_int(c, "allowzero", 0);
        if (dim_known(size) && (size < -1 || (size == -1 && open >= 0)))
            return error_invalid("the new shape may hold one -1, and nothing lower");
        if (copies && x->rank >= 0 && i >= x->rank)
            return error_invalid("the 0 at place %d of the new shape has no size to copy", i);
        if (copies)
            size = x->rank < 0 ? DIM_UNKNOWN : x->dims[i];
        /* An expression that can be negative might turn out to be the -1. */
        y->dims[i] = size == -1 || dim_at_least(c->dims, size, 0) ? size : DIM_UNKNOWN;
        open = size == -1 ? i : open;
        rest = size == -1 ? rest : dim_mul(c->dims, rest, y->dims[i]);
    }
    if (dim_known(count) && dim_known(rest) && (open < 0 ? count != rest : !rest || count % rest))
        return wrong_count(c, count);
    if (open >= 0)
        y->dims[open] = rest ? dim_div(c->dims, count, rest) : DIM_UNKNOWN;
    return NULL;
}

static plumb_error *flatten_shape(op_call *c)
{
    const op_value *x = c->in;
    int axis = x->rank;
    if (x->rank < 0)
        return op_set_rank(c->out, 2);
    if (op_int(c, "axis", 1) != x->rank)
        TRY(op_axis(op_int(c, "axis", 1), x->rank, &axis));
    op_set_shape(c->out, DIMS(dim_product(c->dims, x->dims, axis),
                              dim_product(c->dims, x->dims + axis, x->rank - axis)));
    return NULL;
}

static plumb_error *squeeze_shape(op_call *c)
{
    const op_value *x = c->in;
    op_ints axes = op_either_ints(c, "axes", 1);
    unsigned mask = 0;
    int rank = 0;
    if (!axes.known)
        return axes.count <= (size_t)x->rank ? op_set_rank(c->out, (size_t)x->rank - axes.count)
                                             : NULL;
    if (!axes.count && !value_has_shape(x))
        return NULL;
    for (size_t i = 0; i < axes.count; i++) {
        int axis;
        TRY(op_axis(axes.items[i], x->rank, &axis));
        if (dim_differ(x->dims[axis], 1))
            return error_invalid("axis %d has the size %" PRId64 ", and only one of 1 can go", axis,
                                 x->dims[axis]);
        mask |= 1U << axis;
    }
    for (int i = 0; i < x->rank; i++)
        if (axes.count ? !(mask >> i & 1) : x->dims[i] != 1)
            c->out[0].dims[rank++] = x->dims[i];
    c->out[0].rank = rank;
    return NULL;
}

static plumb_error *unsqueeze_shape(op_call *c)
{
    op_ints axes = op_either_ints(c, "axes", 1);
    op_value *y = c->out;
    unsigned mask;
    if (axes.count == SIZE_MAX)
        return NULL;
    TRY(op_set_rank(y, (size_t)c->in[0].rank + axes.count));
    if (!axes.known)
        return NULL;
    TRY(op_axes(&axes, y->rank, NULL, &mask));
    for (int i = 0, from = 0; i < y->rank; i++)
        y->dims[i] = mask >> i & 1 ? 1 : c->in[0].dims[from++];
    return NULL;
}

const op_def reshape_rows[] = {
    {"Flatten", 1, "T>T", "axis:i", flatten_shape, NULL, OP_VIEW | OP_ANY_RANK},
    {"Identity", 1, "T>T", NULL, op_shape_like_input, NULL, OP_VIEW},
    {"Identity", 14, "_>_", NULL, identity_shape, identity, OP_WHOLE | OP_ANY_RANK},
    {"Reshape", 5, "Tl>T", NULL, reshape_shape, NULL, OP_VIEW | OP_ANY_RANK},
    {"Reshape", 14, "Tl>T", "allowzero:i", reshape_shape, NULL, OP_VIEW | OP_ANY_RANK},
    {"Squeeze", 1, "T>T", "axes:I", squeeze_shape, NULL, OP_VIEW},
    {"Squeeze", 13, "Tl?>T", NULL, squeeze_shape, NULL, OP_VIEW},
    {"Unsqueeze", 1, "T>T", "axes:I!", unsqueeze_shape, NULL, OP_VIEW},
    {"Unsqueeze", 13, "Tl>T", NULL, unsqueeze_shape, NULL, OP_VIEW},
    {0},
};
