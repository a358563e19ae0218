/* Tensors made from attributes, shapes and a few numbers. */
#include "ops/frame.h"
#include "ops/rows/common.h"

static plumb_error *constant_list(op_call *c, const onnx_attribute *from)
{
    op_value *y = c->out;
    bool single = from->type <= ATTRIBUTE_STRING;
    TRY(value_allocate(y));
    for (size_t i = 0; i < y->count; i++) {
        if (y->dtype == PLUMB_FLOAT32) {
            y->f64[i] = single ? from->real : from->reals.items[i];
        } else if (y->dtype == PLUMB_INT64) {
            y->i64[i] = single ? from->integer : from->integers.items[i];
        } else {
            span text = single ? from->text : from->texts.items[i];
            TRY(cell_from_text(c, text.data, text.size, &y->cells[i]));
        }
    }
    return NULL;
}

static plumb_error *constant_shape(op_call *c)
{
    static const plumb_dtype types[] = {
        [ATTRIBUTE_FLOAT] = PLUMB_FLOAT32, [ATTRIBUTE_INT] = PLUMB_INT64,
        [ATTRIBUTE_STRING] = PLUMB_STRING, [ATTRIBUTE_FLOATS] = PLUMB_FLOAT32,
        [ATTRIBUTE_INTS] = PLUMB_INT64,    [ATTRIBUTE_STRINGS] = PLUMB_STRING};
    if (c->node->attributes.count != 1 || *c->node->attributes.items[0]->name == '_')
        return error_invalid("it must have exactly one attribute, which holds its value");
    const onnx_attribute *from = c->node->attributes.items[0];
    if (from->type == ATTRIBUTE_TENSOR || from->type == ATTRIBUTE_SPARSE) {
        c->out[0] = weight_type(from->type == ATTRIBUTE_TENSOR ? from->tensor : NULL, from->sparse);
        return NULL;
    }
    size_t count = from->type == ATTRIBUTE_FLOATS ? from->reals.count : from->integers.count;
    c->out[0] = (op_value){
        VALUE_TENSOR, .dtype = types[from->type], .rank = from->type > ATTRIBUTE_STRING,
        .dims = {(int64_t)(from->type == ATTRIBUTE_STRINGS ? from->texts.count : count)}};
    return NULL;
}

static plumb_error *constant_reference(op_call *c)
{
    TRY(constant_shape(c));
    const onnx_attribute *from = c->node->attributes.items[0];
    if (from->type != ATTRIBUTE_TENSOR && from->type != ATTRIBUTE_SPARSE)
        return constant_list(c, from);
    return weight_value(c->lasting, from->type == ATTRIBUTE_TENSOR ? from->tensor : NULL,
                        from->sparse, c->out);
}

static plumb_error *filled_shape(op_call *c)
{
    const onnx_attribute *value = onnx_find_attribute(c->node, "value");
    op_ints sizes = op_input_ints(c, 0);
    c->out[0].kind = VALUE_TENSOR;
    c->out[0].dtype = value ? weight_type(value->tensor, NULL).dtype : PLUMB_FLOAT32;
    TRY(op_need_rank(c, 0, 1, 1));
    if (sizes.count != SIZE_MAX)
        TRY(op_set_rank(c->out, sizes.count));
    for (int i = 0; i < c->out[0].rank; i++)
        c->out[0].dims[i] = op_ints_at(&sizes, (size_t)i);
    return NULL;
}

static plumb_error *filled_reference(op_call *c)
{
    const onnx_attribute *attribute = onnx_find_attribute(c->node, "value");
    op_value *value;
    if (!attribute)
        return NULL;
    TRY(values_new(c->scratch, 1, &value));
    TRY(weight_value(c->lasting, attribute->tensor, NULL, value));
    if (value->count != 1)
        return error_invalid("'value' has %zu elements, and must have one", value->count);
    for (size_t i = 0; i < c->out[0].count; i++)
        c->out[0].cells[i] = value->cells[0];
    return NULL;
}

static int shape_bound(const op_call *c, const char *name, int otherwise)
{
    int rank = c->in[0].rank;
    int64_t bound = op_int(c, name, otherwise);
    return (int)MIN(MAX(bound < 0 ? bound + rank : bound, 0), rank);
}

static plumb_error *shape_shape(op_call *c)
{
    int count = shape_bound(c, "end", c->in[0].rank) - shape_bound(c, "start", 0);
    op_set_shape(c->out, DIMS(c->in[0].rank < 0 ? DIM_UNKNOWN : MAX(count, 0)));
    return NULL;
}

static plumb_error *shape_reference(op_call *c)
{
    memcpy(c->out[0].i64, c->in[0].dims + shape_bound(c, "start", 0),
           c->out[0].count * sizeof(int64_t));
    return NULL;
}

static plumb_error *size_shape(op_call *c)
{
    return op_set_rank(c->out, 0);
}

static plumb_error *size_reference(op_call *c)
{
    c->out[0].i64[0] = dim_product(c->dims, c->in[0].dims, c->in[0].rank);
    return NULL;
}

static plumb_error *eye_shape(op_call *c)
{
    TRY(op_dtype_from(c, "dtype", c->in[0].dtype));
    if (c->out[0].dtype == PLUMB_STRING)
        return error_invalid("it makes numbers, and no strings");
    TRY(op_need_rank(c, 0, 2, 2));
    return op_shape_like_input(c);
}

static plumb_error *eye_reference(op_call *c)
{
    op_value *y = c->out;
    int64_t k = MIN(op_int(c, "k", 0), y->dims[1]);
    for (int64_t row = 0; row < y->dims[0]; row++)
        if (k >= -row && row + k < y->dims[1])
            y->cells[row * y->dims[1] + row + k] =
                value_is_float(y) ? (op_cell){1} : (op_cell){.integer = 1};
    return NULL;
}

static plumb_error *range_shape(op_call *c)
{
    int64_t start, limit, delta, count = DIM_UNKNOWN;
    TRY(op_scalar(c, 0, 0, &start));
    TRY(op_scalar(c, 1, 0, &limit));
    TRY(op_scalar(c, 2, 0, &delta));
    if (c->in[2].cells && value_real(&c->in[2], 0) == 0)
        return error_invalid("its step is 0");
    if (!value_is_float(c->in) && dim_known(delta)) {
        int64_t distance =
            delta > 0 ? dim_sub(c->dims, limit, start) : dim_sub(c->dims, start, limit);
        int64_t step = delta > 0 ? delta : dim_sub(c->dims, 0, delta);
        count = dim_max(c->dims, dim_div_up(c->dims, distance, step), 0);
    } else if (value_is_float(c->in) && c->in[0].cells && c->in[1].cells && c->in[2].cells) {
        /* ONNX's shape inference rounds the distance, so from 0.1 to 1.1 is 1 and no more. */
        double distance = *c->in[1].f64 - *c->in[0].f64;
        if (c->in[0].dtype != PLUMB_FLOAT64)
            doubles_round(PLUMB_FLOAT32, &distance, 1);
        double steps = ceil(distance / *c->in[2].f64);
        if (!(steps < 0x1p62))
            return error_invalid("it would have %g elements", steps);
        count = steps > 0 ? (int64_t)steps : 0;
    }
    op_set_shape(c->out, DIMS(count));
    return NULL;
}

static plumb_error *range_reference(op_call *c)
{
    for (size_t i = 0; i < c->out[0].count; i++) {
        if (value_is_float(c->out))
            c->out[0].f64[i] = *c->in[0].f64 + (double)i * *c->in[2].f64;
        else
            c->out[0].i64[i] = (int64_t)((uint64_t)*c->in[0].i64 + i * (uint64_t)*c->in[2].i64);
    }
    return NULL;
}

static plumb_error *one_hot_shape(op_call *c)
{
    const op_value *x = c->in;
    int64_t depth;
    int axis;
    TRY(op_scalar(c, 1, 0, &depth));
    TRY(op_need_shape(c, 2, DIMS(2)));
    TRY(op_axis(op_int(c, "axis", -1), x->rank + 1, &axis));
    TRY(op_set_rank(c->out, (size_t)x->rank + 1));
    for (int i = 0; i <= x->rank; i++)
        c->out[0].dims[i] = i == axis ? depth : x->dims[i - (i > axis)];
    return NULL;
}

static plumb_error *one_hot_reference(op_call *c)
{
    op_value *y = c->out;
    op_split s = op_split_at(y, op_checked_axis(op_int(c, "axis", -1), y->rank));
    for (size_t i = 0; i < y->count; i++)
        y->cells[i] = c->in[2].cells[0];
    for (size_t i = 0; i < c->in[0].count; i++) {
        int64_t index = value_integer(c->in, i);
        index += index < 0 && c->opset >= 11 ? (int64_t)s.length : 0;
        if ((uint64_t)index < s.length)
            y->cells[(i / s.inner * s.length + (size_t)index) * s.inner + i % s.inner] =
                c->in[2].cells[1];
    }
    return NULL;
}

const op_def generate_rows[] = {
    {"Constant", 1, ">_",
     "value:t sparse_value:p value_float:f value_floats:F value_int:i value_ints:I value_string:s "
     "value_strings:S",
     constant_shape, constant_reference, OP_WHOLE},
    {"ConstantOfShape", 9, "l>_", "value:t", filled_shape, filled_reference, OP_ANY_RANK},
    {"EyeLike", 9, "T>_", "dtype:i k:i", eye_shape, eye_reference, OP_ANY_RANK},
    {"OneHot", 9, "NMT>T", "axis:i", one_hot_shape, one_hot_reference,
     OP_NO_BFLOAT16 | OP_NO_FLOAT16},
    {"Range", 11, "NNN>N", "stash_type:i", range_shape, range_reference,
     OP_NO_BFLOAT16 | OP_NO_FLOAT16},
    {"Shape", 1, "T>l", NULL, shape_shape, shape_reference, OP_ANY_RANK | OP_SHAPE_ONLY},
    {"Shape", 15, "T>l", "start:i end:i", shape_shape, shape_reference,
     OP_ANY_RANK | OP_SHAPE_ONLY},
    {"Size", 1, "T>l", NULL, size_shape, size_reference, OP_ANY_RANK | OP_SHAPE_ONLY},
    {0},
};
