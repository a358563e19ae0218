/* Sequences and optionals. In inference a sequence is known by what its elements have in common. */
#include "ops/rows/common.h"

static op_value as_kind(value_kind kind, const op_value *value)
{
    op_value type = value_type(value);
    type.kind = kind;
    type.optional = false;
    return type;
}

static plumb_error *empty_shape(op_call *c)
{
    TRY(op_dtype_from(c, "dtype", PLUMB_FLOAT32));
    c->out[0].kind = VALUE_SEQUENCE;
    return NULL;
}

static plumb_error *empty_reference(op_call *c)
{
    TRY(empty_shape(c));
    return value_new_sequence(c->out[0].dtype, 0, c->out);
}

static plumb_error *construct_shape(op_call *c)
{
    op_value common = c->in[0];
    for (size_t i = 1; i < c->inputs; i++)
        common = value_union(&common, &c->in[i]);
    c->out[0] = as_kind(VALUE_SEQUENCE, &common);
    return NULL;
}

static plumb_error *construct_reference(op_call *c)
{
    TRY(value_new_sequence(c->in[0].dtype, c->inputs, c->out));
    for (size_t i = 0; i < c->inputs; i++)
        c->out[0].list->items[i] = value_retain(&c->in[i]);
    return NULL;
}

static plumb_error *position_in(const op_call *c, size_t input, int64_t last, size_t *out)
{
    int64_t count = (int64_t)c->in[0].list->count, given;
    TRY(op_scalar(c, input, last, &given));
    if (given < -count || given > last || last < 0)
        return error_invalid("position %" PRId64 " is outside a sequence of %" PRId64, given,
                             count);
    *out = (size_t)(given < 0 ? given + count : given);
    return NULL;
}

static plumb_error *insert_shape(op_call *c)
{
    bool first = c->in[0].list && !c->in[0].list->count;
    op_value common = value_union(first ? &c->in[1] : c->in, &c->in[1]);
    c->out[0] = as_kind(VALUE_SEQUENCE, &common);
    return NULL;
}

static plumb_error *insert_reference(op_call *c)
{
    const value_items *old = c->in[0].list;
    size_t at = 0;
    TRY(position_in(c, 2, (int64_t)old->count, &at));
    if (at == old->count)
        return value_append(c->in, &c->in[1], c->out);
    TRY(value_new_sequence(c->in[1].dtype, old->count + 1, c->out));
    for (size_t i = 0; i <= old->count; i++)
        c->out[0].list->items[i] = value_retain(i == at ? &c->in[1] : &old->items[i - (i > at)]);
    return NULL;
}

static plumb_error *erase_shape(op_call *c)
{
    c->out[0] = as_kind(VALUE_SEQUENCE, c->in);
    return NULL;
}

static plumb_error *erase_reference(op_call *c)
{
    const value_items *old = c->in[0].list;
    size_t at = 0;
    TRY(position_in(c, 1, (int64_t)old->count - 1, &at));
    TRY(value_new_sequence(c->in[0].dtype, old->count - 1, c->out));
    for (size_t i = 0; i + 1 < old->count; i++)
        c->out[0].list->items[i] = value_retain(&old->items[i + (i >= at)]);
    return NULL;
}

static plumb_error *at_shape(op_call *c)
{
    c->out[0] = as_kind(VALUE_TENSOR, c->in);
    return NULL;
}

static plumb_error *at_reference(op_call *c)
{
    size_t at = 0;
    TRY(position_in(c, 1, (int64_t)c->in[0].list->count - 1, &at));
    c->out[0] = value_retain(&c->in[0].list->items[at]);
    return NULL;
}

static plumb_error *scalar_shape(op_call *c)
{
    return op_set_rank(c->out, 0);
}

static plumb_error *length_reference(op_call *c)
{
    return value_new_scalar(PLUMB_INT64, (int64_t)c->in[0].list->count, c->out);
}

void drop_axis(op_value *value, int axis)
{
    memmove(value->dims + axis, value->dims + axis + 1,
            (size_t)(--value->rank - axis) * sizeof *value->dims);
}

static plumb_error *split_shape(op_call *c)
{
    int axis;
    TRY(op_axis(op_int(c, "axis", 0), c->in[0].rank, &axis));
    TRY(op_need_rank(c, 1, 0, 1));
    c->out[0] = as_kind(VALUE_SEQUENCE, c->in);
    c->out[0].dims[axis] = op_given(c, 1) ? DIM_UNKNOWN : 1;
    if (!op_given(c, 1) && !op_int(c, "keepdims", 1))
        drop_axis(c->out, axis);
    return NULL;
}

static plumb_error *split_reference(op_call *c)
{
    const op_value *x = c->in, *sizes = &c->in[1];
    TRY(split_shape(c));
    TRY(value_widen(&c->in[1]));
    int axis = op_checked_axis(op_int(c, "axis", 0), x->rank);
    int64_t length = x->dims[axis], each = sizes->cells && !sizes->rank ? *sizes->i64 : 1,
            start = 0;
    if (each < 1)
        return error_invalid("the size of a part must be at least 1");
    TRY(value_new_sequence(
        x->dtype, sizes->rank ? sizes->count : (size_t)(length / each + (length % each > 0)),
        c->out));
    for (size_t i = 0; i < c->out[0].list->count; i++) {
        op_value *part = &c->out[0].list->items[i];
        *part = as_kind(VALUE_TENSOR, x);
        part->dims[axis] = sizes->rank && sizes->cells ? sizes->i64[i] : MIN(each, length - start);
        if (part->dims[axis] > length - start)
            return error_invalid("the parts are longer than the axis, which has %" PRId64, length);
        TRY(value_allocate(part));
        take_range(x, axis, (size_t)start, (size_t)part->dims[axis], part->cells);
        start += part->dims[axis];
        if (!op_given(c, 1) && !op_int(c, "keepdims", 1))
            drop_axis(part, axis);
    }
    return op_unify("the axis and the sum of its parts", &length, start);
}

plumb_error *insert_axis(op_value *value, int64_t place, int64_t size, int *axis)
{
    op_value given = *value;
    TRY(op_axis(place, given.rank + 1, axis));
    TRY(op_set_rank(value, (size_t)given.rank + 1));
    for (int i = 0; i < value->rank; i++)
        value->dims[i] = i == *axis ? size : given.dims[i - (i > *axis)];
    return NULL;
}

plumb_error *join_values(const op_value *parts, size_t count, int64_t place, bool stacks,
                         op_value *out)
{
    int axis = -1;
    *out = as_kind(VALUE_TENSOR, parts);
    if (!stacks)
        TRY(op_axis(place, out->rank, &axis));
    for (const op_value *part = parts; part < parts + count; part++) {
        bool fits =
            part->kind == VALUE_TENSOR && part->dtype == out->dtype && part->rank == out->rank;
        for (int i = 0; fits && i < out->rank; i++)
            fits = i == axis || part->dims[i] == out->dims[i];
        if (!fits)
            return error_invalid(
                "part %zu cannot be joined to the first: its type or shape differs",
                (size_t)(part - parts));
        if (!stacks && part > parts)
            out->dims[axis] += part->dims[axis];
    }
    if (stacks)
        TRY(insert_axis(out, place, (int64_t)count, &axis));
    TRY(value_allocate(out));
    concatenate(out, axis, parts, count);
    return NULL;
}

static plumb_error *join_shape(op_call *c)
{
    int axis;
    c->out[0] = as_kind(VALUE_TENSOR, c->in);
    if (op_int(c, "new_axis", 0))
        return insert_axis(c->out, op_int(c, "axis", 0), DIM_UNKNOWN, &axis);
    TRY(op_axis(op_int(c, "axis", 0), c->in[0].rank, &axis));
    c->out[0].dims[axis] = DIM_UNKNOWN;
    return NULL;
}

static plumb_error *join_reference(op_call *c)
{
    const value_items *list = c->in[0].list;
    if (!list->count)
        return error_invalid("the sequence is empty, so there is nothing to join");
    return join_values(list->items, list->count, op_int(c, "axis", 0), op_int(c, "new_axis", 0),
                       c->out);
}

static plumb_error *optional_shape(op_call *c)
{
    const onnx_attribute *type = onnx_find_attribute(c->node, "type");
    c->out[0] =
        op_given(c, 0) ? value_type(c->in) : value_from_type(NULL, type ? type->value_type : NULL);
    c->out[0].optional = true;
    return NULL;
}

static plumb_error *optional_reference(op_call *c)
{
    TRY(optional_shape(c));
    if (op_given(c, 0))
        c->out[0] = value_retain(c->in);
    else
        c->out[0].kind = VALUE_EMPTY;
    c->out[0].optional = true;
    return NULL;
}

static plumb_error *has_reference(op_call *c)
{
    return value_new_scalar(PLUMB_BOOL, op_given(c, 0) && c->in[0].kind != VALUE_EMPTY, c->out);
}

static plumb_error *get_shape(op_call *c)
{
    c->out[0] = as_kind(c->in[0].kind == VALUE_EMPTY ? VALUE_UNKNOWN : c->in[0].kind, c->in);
    return NULL;
}

static plumb_error *get_reference(op_call *c)
{
    if (c->in[0].kind == VALUE_EMPTY)
        return error_invalid("the optional holds nothing; test it with OptionalHasElement first");
    c->out[0] = value_retain(c->in);
    c->out[0].optional = false;
    return NULL;
}

enum { RANKED = OP_WHOLE | OP_NO_BFLOAT16, ANY = RANKED | OP_ANY_RANK };

const op_def sequence_rows[] = {
    {"ConcatFromSequence", 11, "S>T", "axis:i! new_axis:i", join_shape, join_reference, RANKED},
    {"Optional", 15, "_?>_", "type:y", optional_shape, optional_reference, ANY},
    {"OptionalGetElement", 15, "_>_", NULL, get_shape, get_reference, ANY},
    {"OptionalHasElement", 15, "_?>b", NULL, scalar_shape, has_reference, ANY},
    {"SequenceAt", 11, "Sx>T", NULL, at_shape, at_reference, ANY},
    {"SequenceConstruct", 11, "T*>S", NULL, construct_shape, construct_reference, ANY},
    {"SequenceEmpty", 11, ">S", "dtype:i", empty_shape, empty_reference, ANY},
    {"SequenceErase", 11, "Sx?>S", NULL, erase_shape, erase_reference, ANY},
    {"SequenceInsert", 11, "STx?>S", NULL, insert_shape, insert_reference, ANY},
    {"SequenceLength", 11, "S>l", NULL, scalar_shape, length_reference, ANY},
    {"SplitToSequence", 11, "Tx?>S", "axis:i keepdims:i", split_shape, split_reference, RANKED},
    {0},
};
