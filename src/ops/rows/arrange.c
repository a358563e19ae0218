/* Elements moved, repeated, joined and parted. */
#include "ops/rows/common.h"

static plumb_error *transpose_order(const op_call *c, int *order)
{
    op_ints perm = op_attribute_ints(c, "perm");
    int rank = c->in[0].rank;
    unsigned mask;
    for (int i = 0; i < rank; i++)
        order[i] = rank - 1 - i;
    if (perm.given && perm.count != (size_t)rank)
        return error_invalid("'perm' has %zu axes, and the input %d", perm.count, rank);
    return perm.known ? op_axes(&perm, rank, order, &mask) : NULL;
}

static plumb_error *transpose_shape(op_call *c)
{
    int order[OP_MAX_RANK];
    TRY(transpose_order(c, order));
    c->out[0].rank = c->in[0].rank;
    for (int i = 0; i < c->in[0].rank; i++)
        c->out[0].dims[i] = c->in[0].dims[order[i]];
    return NULL;
}

static plumb_error *transpose_reference(op_call *c)
{
    int order[OP_MAX_RANK];
    TRY(transpose_order(c, order));
    walk_transpose(c->out[0].cells, c->in[0].cells, c->in[0].rank, c->in[0].dims, order);
    return NULL;
}

static plumb_error *expand_shape(op_call *c)
{
    op_ints sizes = op_input_ints(c, 1);
    op_value target;
    TRY(op_need_rank(c, 1, 1, 1));
    if (sizes.count == SIZE_MAX)
        return NULL;
    TRY(op_set_rank(&target, sizes.count));
    for (int i = 0; i < target.rank; i++)
        target.dims[i] = op_ints_at(&sizes, (size_t)i);
    op_set_shape(c->out, c->in[0].rank, c->in[0].dims);
    return op_broadcast_into(c, c->out, target.rank, target.dims);
}

static plumb_error *expand_reference(op_call *c)
{
    walk_expand(c->out, c->in);
    return NULL;
}

static plumb_error *tile_shape(op_call *c)
{
    op_ints repeats = op_input_ints(c, 1);
    TRY(op_need_shape(c, 1, DIMS(c->in[0].rank)));
    c->out[0].rank = c->in[0].rank;
    for (int i = 0; i < c->in[0].rank; i++)
        c->out[0].dims[i] = dim_mul(c->dims, c->in[0].dims[i], op_ints_at(&repeats, (size_t)i));
    return NULL;
}

static plumb_error *tile_reference(op_call *c)
{
    int64_t *maps[OP_MAX_RANK];
    for (int axis = 0; axis < c->out[0].rank; axis++) {
        TRY(op_integers(c, (size_t)c->out[0].dims[axis], &maps[axis]));
        for (int64_t i = 0; i < c->out[0].dims[axis]; i++)
            maps[axis][i] = i % c->in[0].dims[axis];
    }
    walk_remap(c->out, c->in, maps, (op_cell){0});
    return NULL;
}

static plumb_error *concat_shape(op_call *c)
{
    op_value *y = c->out;
    int axis;
    TRY(op_axis(op_int(c, "axis", 0), c->in[0].rank, &axis));
    op_set_shape(y, c->in[0].rank, c->in[0].dims);
    for (size_t k = 1; k < c->inputs; k++) {
        TRY(op_need_rank(c, k, y->rank, y->rank));
        for (int i = 0; i < y->rank; i++)
            if (i != axis)
                TRY(op_unify("the sizes of the other axes", &y->dims[i], c->in[k].dims[i]));
        y->dims[axis] = dim_add(c->dims, y->dims[axis], c->in[k].dims[axis]);
    }
    return NULL;
}

void concatenate(op_value *out, int axis, const op_value *parts, size_t count)
{
    size_t outer = op_count(out, 0, axis);
    op_cell *next = out->cells;
    for (size_t i = 0; out->count && i < outer; i++) {
        for (const op_value *part = parts; part < parts + count; part++) {
            size_t share = part->count / outer;
            value_read(part, i * share, share, next);
            next += share;
        }
    }
}

static plumb_error *concat_reference(op_call *c)
{
    concatenate(c->out, op_checked_axis(op_int(c, "axis", 0), c->out[0].rank), c->in, c->inputs);
    return NULL;
}

static plumb_error *split_shape(op_call *c)
{
    op_ints sizes = op_either_ints(c, "split", 1);
    int64_t parts = (int64_t)c->outputs, each = 0, total = 0;
    int axis;
    TRY(op_axis(op_int(c, "axis", 0), c->in[0].rank, &axis));
    int64_t length = c->in[0].dims[axis];
    bool listed = sizes.count > 0;
    if ((listed && sizes.count != SIZE_MAX && sizes.count != c->outputs) ||
        op_int(c, "num_outputs", parts) != parts)
        return error_invalid("it has %zu outputs, and is told to make another number", c->outputs);
    if (!listed && op_has(c, "num_outputs"))
        each = dim_div_up(c->dims, length, parts);
    else if (!listed)
        TRY(op_divide(c, "the axis", length, parts, &each));
    for (size_t i = 0; i < c->outputs; i++) {
        int64_t size = listed ? op_ints_at(&sizes, i) : each;
        if (!listed && op_has(c, "num_outputs") && i + 1 == c->outputs)
            size = dim_sub(c->dims, length, total);
        op_set_shape(&c->out[i], c->in[0].rank, c->in[0].dims);
        c->out[i].dims[axis] = size;
        total = dim_add(c->dims, total, size);
    }
    return op_unify("the axis and the sum of its parts", &length, total);
}

void take_range(const op_value *source, int axis, size_t start, size_t length, op_cell *out)
{
    op_split s = op_split_at(source, axis);
    for (size_t i = 0; length * s.inner > 0 && i < s.outer; i++)
        value_read(source, (i * s.length + start) * s.inner, length * s.inner,
                   out + i * length * s.inner);
}

static plumb_error *split_reference(op_call *c)
{
    int axis = op_checked_axis(op_int(c, "axis", 0), c->in[0].rank);
    size_t start = 0;
    for (op_value *part = c->out; part < c->out + c->outputs; part++) {
        take_range(c->in, axis, start, (size_t)part->dims[axis], part->cells);
        start += (size_t)part->dims[axis];
    }
    return NULL;
}

static plumb_error *depth_to_space_shape(op_call *c)
{
    const int64_t *in = c->in[0].dims;
    int64_t block = op_int(c, "blocksize", 0), channels;
    TRY(op_need_rank(c, 0, 4, 4));
    TRY(op_divide(c, "the channels", in[1], block, &channels));
    TRY(op_divide(c, "the channels by the block size", channels, block, &channels));
    op_set_shape(c->out, DIMS(in[0], channels, dim_mul(c->dims, in[2], block),
                              dim_mul(c->dims, in[3], block)));
    return NULL;
}

static plumb_error *depth_to_space_reference(op_call *c)
{
    const int64_t *in = c->in[0].dims;
    int64_t block = op_int(c, "blocksize", 0), channels = c->out[0].dims[1];
    if (op_choice(c, "mode"))
        walk_transpose(c->out[0].cells, c->in[0].cells,
                       DIMS(in[0], channels, block, block, in[2], in[3]),
                       (const int[]){0, 1, 4, 2, 5, 3});
    else
        walk_transpose(c->out[0].cells, c->in[0].cells,
                       DIMS(in[0], block, block, channels, in[2], in[3]),
                       (const int[]){0, 3, 4, 1, 5, 2});
    return NULL;
}

static plumb_error *space_to_depth_shape(op_call *c)
{
    const int64_t *in = c->in[0].dims;
    int64_t block = op_int(c, "blocksize", 0), height, width;
    TRY(op_need_rank(c, 0, 4, 4));
    TRY(op_divide(c, "the height", in[2], block, &height));
    TRY(op_divide(c, "the width", in[3], block, &width));
    op_set_shape(c->out, DIMS(in[0], dim_mul(c->dims, in[1], dim_mul(c->dims, block, block)),
                              height, width));
    return NULL;
}

static plumb_error *space_to_depth_reference(op_call *c)
{
    const int64_t *out = c->out[0].dims;
    int64_t block = op_int(c, "blocksize", 0);
    walk_transpose(c->out[0].cells, c->in[0].cells,
                   DIMS(out[0], c->in[0].dims[1], out[2], block, out[3], block),
                   (const int[]){0, 3, 5, 1, 2, 4});
    return NULL;
}

static plumb_error *trilu_shape(op_call *c)
{
    int64_t k;
    TRY(op_need_rank(c, 0, 2, OP_MAX_RANK));
    TRY(op_scalar(c, 1, 0, &k));
    return op_shape_like_input(c);
}

static plumb_error *trilu_reference(op_call *c)
{
    op_value *y = c->out;
    int64_t rows = y->dims[y->rank - 2], columns = y->dims[y->rank - 1];
    int64_t k = op_given(c, 1) ? *c->in[1].i64 : 0;
    bool upper = op_int(c, "upper", 1);
    for (int64_t i = 0; i < (int64_t)y->count; i++) {
        int64_t diagonal = i % columns - i / columns % rows;
        if (upper ? diagonal >= k : diagonal <= k)
            y->cells[i] = c->in[0].cells[i];
    }
    return NULL;
}

static plumb_error *reverse_shape(op_call *c)
{
    int64_t batch = op_int(c, "batch_axis", 1), time = op_int(c, "time_axis", 0);
    TRY(op_need_rank(c, 0, 2, OP_MAX_RANK));
    if (!(batch == 0 && time == 1) && !(batch == 1 && time == 0))
        return error_invalid("of batch_axis and time_axis, one must be 0 and the other 1");
    TRY(op_need_shape(c, 1, DIMS(c->in[0].dims[batch])));
    return op_shape_like_input(c);
}

static plumb_error *reverse_reference(op_call *c)
{
    const op_value *x = c->in;
    int time = (int)op_int(c, "time_axis", 0);
    ptrdiff_t strides[OP_MAX_RANK];
    strides_of(x->rank, x->dims, strides);
    for (int64_t b = 0; b < x->dims[!time]; b++) {
        int64_t length = c->in[1].i64[b];
        if (length < 0 || length > x->dims[time])
            return error_invalid("a length is %" PRId64 "; use 0 to %" PRId64, length,
                                 x->dims[time]);
        for (int64_t t = 0; t < x->dims[time]; t++)
            value_read(
                x, (size_t)(b * strides[!time] + (t < length ? length - 1 - t : t) * strides[time]),
                (size_t)strides[1], c->out[0].cells + b * strides[!time] + t * strides[time]);
    }
    return NULL;
}

const op_def arrange_rows[] = {
    {"Concat", 4, "T*>T", "axis:i!", concat_shape, concat_reference, OP_MOVES, .stored = ~0U},
    {"DepthToSpace", 1, "T>T", "blocksize:i! mode:DCR|CRD", depth_to_space_shape,
     depth_to_space_reference, OP_MOVES},
    {"Expand", 8, "Tl>T", NULL, expand_shape, expand_reference, OP_MOVES},
    {"ReverseSequence", 10, "Tl>T", "batch_axis:i time_axis:i", reverse_shape, reverse_reference,
     OP_MOVES | OP_NO_BFLOAT16},
    {"SpaceToDepth", 1, "T>T", "blocksize:i!", space_to_depth_shape, space_to_depth_reference,
     OP_MOVES},
    {"Split", 2, "T>T*", "axis:i split:I", split_shape, split_reference, OP_MOVES, .stored = 1},
    {"Split", 13, "Tl?>T*", "axis:i", split_shape, split_reference, OP_MOVES, .stored = 1},
    {"Split", 18, "Tl?>T*", "axis:i num_outputs:i", split_shape, split_reference, OP_MOVES,
     .stored = 1},
    {"Tile", 6, "Tl>T", NULL, tile_shape, tile_reference, OP_MOVES},
    {"Transpose", 1, "T>T", "perm:I", transpose_shape, transpose_reference, OP_MOVES},
    {"Trilu", 14, "Tl?>T", "upper:i", trilu_shape, trilu_reference, OP_MOVES},
    {0},
};
