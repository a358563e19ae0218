/* Quantized numbers. Products of 8-bit integers are exact in a double, so the float kernels serve.
 */
#include "ops/rows/common.h"
#include "ops/window.h"

/* Which scale each element has: one for all, one for each index of an axis, or one for each block
 * of indices. */
typedef struct {
    op_split s;
    size_t block, blocks; /* A block of 0 is one for each index. */
} scaling;

static bool is_single(const op_value *value)
{
    return value->rank == 0 || (value->rank == 1 && value->dims[0] == 1);
}

static plumb_error *check_scales(op_call *c)
{
    op_value shape = value_type(c->in);
    const op_value *scale = &c->in[1];
    int64_t block = op_int(c, "block_size", 0);
    int axis;
    if (shape.rank < 0 || scale->rank < 0)
        return NULL;
    if (is_single(scale))
        return op_need_broadcast(c, 2, DIMS(1));
    TRY(op_need_shape(c, 2, scale->rank, scale->dims));
    if (scale->rank == 1 && !dim_known(scale->dims[0]))
        return NULL;
    TRY(op_axis(op_int(c, "axis", 1), shape.rank, &axis));
    if (block <= 0)
        return op_need_shape(c, 1, DIMS(shape.dims[axis]));
    shape.dims[axis] = dim_div_up(c->dims, shape.dims[axis], block);
    return op_need_shape(c, 1, shape.rank, shape.dims);
}

static scaling scaling_of(const op_call *c)
{
    if (is_single(&c->in[1]))
        return (scaling){{1, 1, c->in[0].count}};
    int axis = op_checked_axis(op_int(c, "axis", 1), c->in[0].rank);
    return (scaling){op_split_at(c->in, axis), (size_t)MAX(op_int(c, "block_size", 0), 0),
                     (size_t)c->in[1].dims[axis]};
}

static size_t scale_place(const scaling *by, size_t row, size_t inner)
{
    size_t index = row % by->s.length;
    return by->block ? (row / by->s.length * by->blocks + index / by->block) * by->s.inner + inner
                     : index;
}

typedef struct {
    plumb_dtype dtype;
    bool integer, saturates;
    double lowest, highest;
} grid;

static grid grid_of(plumb_dtype dtype, bool saturates)
{
    long double lowest, highest;
    dtype_limits(dtype, &lowest, &highest);
    return (grid){dtype, dtype_is_integer(dtype), saturates, (double)lowest,
                  fmin((double)highest, 0x1p62)};
}

static op_cell to_grid(const grid *g, double steps, double zero)
{
    double value = (g->integer ? nearbyint(steps) : steps) + zero;
    if (g->integer)
        return (op_cell){.integer = (int64_t)fmin(fmax(value, g->lowest), g->highest)};
    value = g->saturates ? saturate_float(g->dtype, zero == 0 ? steps : value) : value;
    doubles_round(g->dtype, &value, 1);
    return (op_cell){value};
}

static plumb_error *quantize_shape(op_call *c)
{
    c->out[0].dtype = op_given(c, 2) ? c->in[2].dtype : PLUMB_UINT8;
    if (op_int(c, "output_dtype", 0))
        TRY(op_dtype_from(c, "output_dtype", PLUMB_UNDEFINED));
    if (c->out[0].dtype && !value_is_float(c->out) && !dtype_is_integer(c->out[0].dtype))
        return error_invalid("'output_dtype' must be a type of numbers");
    TRY(check_scales(c));
    return op_shape_like_input(c);
}

static plumb_error *quantize_reference(op_call *c)
{
    scaling by = scaling_of(c);
    grid g = grid_of(c->out[0].dtype, op_int(c, "saturate", 1));
    plumb_dtype precision = onnx_dtype(op_int(c, "precision", 0));
    if (dtype_of(precision)->kind != KIND_FLOAT)
        precision = dtype_of(c->in[1].dtype)->bits >= 16 && value_is_float(&c->in[1])
                        ? c->in[1].dtype
                        : PLUMB_FLOAT32;
    for (size_t row = 0, i = 0; row < by.s.outer * by.s.length; row++) {
        for (size_t inner = 0; inner < by.s.inner; inner++, i++) {
            size_t place = scale_place(&by, row, inner);
            /* The precision of this division is part of the operator's definition. */
            double steps = value_real(c->in, i) / value_real(&c->in[1], place);
            doubles_round(precision, &steps, 1);
            c->out[0].cells[i] =
                to_grid(&g, steps, op_given(c, 2) ? value_real(&c->in[2], place) : 0);
        }
    }
    return NULL;
}

static plumb_error *dequantize_shape(op_call *c)
{
    c->out[0].dtype = c->in[1].dtype;
    if (op_int(c, "output_dtype", 0))
        TRY(op_dtype_from(c, "output_dtype", PLUMB_UNDEFINED));
    if (c->out[0].dtype && !value_is_float(c->out))
        return error_invalid("'output_dtype' must be a floating-point type");
    TRY(check_scales(c));
    return op_shape_like_input(c);
}

static plumb_error *dequantize_reference(op_call *c)
{
    scaling by = scaling_of(c);
    bool real = value_is_float(c->in);
    for (size_t row = 0, i = 0; row < by.s.outer * by.s.length; row++) {
        size_t place = 0;
        double scale = 0, zero = 0;
        for (size_t inner = 0; inner < by.s.inner; inner++, i++) {
            if (!inner || by.block) {
                scale = c->in[1].f64[place = scale_place(&by, row, inner)];
                zero = op_given(c, 2) ? value_real(&c->in[2], place) : 0;
            }
            c->out[0].f64[i] = ((real ? c->in[0].f64[i] : (double)c->in[0].i64[i]) - zero) * scale;
        }
    }
    return NULL;
}

static plumb_error *dynamic_shape(op_call *c)
{
    op_set_shape(c->out, c->in[0].rank, c->in[0].dims);
    c->out[1].rank = c->out[2].rank = 0;
    return NULL;
}

/* In float32, as the operator's own definition is. */
static void quantize_by_range(const op_value *x, op_cell *out, double *scale, int64_t *zero)
{
    grid g = grid_of(PLUMB_UINT8, true);
    float low = 0, high = 0;
    for (size_t i = 0; i < x->count; i++) {
        low = fminf(low, (float)x->f64[i]);
        high = fmaxf(high, (float)x->f64[i]);
    }
    float step = high == low ? 1 : (high - low) / 255;
    *scale = step;
    *zero = to_grid(&g, -low / step, 0).integer;
    for (size_t i = 0; i < x->count; i++)
        out[i] = to_grid(&g, (float)x->f64[i] / step, (double)*zero);
}

static plumb_error *dynamic_reference(op_call *c)
{
    quantize_by_range(c->in, c->out[0].cells, c->out[1].f64, c->out[2].i64);
    return NULL;
}

/* Where each form has its inputs. 0 is none, but for `a`. */
typedef struct {
    bool convolves;
    size_t b, zeros[2], scales[2], output_scale, bias;
} operands;

/* A scale or zero point as it broadcasts: a vector is along the rows of A, the columns of B, or the
 * filters. `rank` is that of what it is applied to, and `filter_axis` where that has its filters.
 */
static op_value aligned(const op_call *c, size_t input, size_t operand, int rank, int filter_axis)
{
    const operands *at = c->def->data;
    op_value value = input ? c->in[input] : (op_value){0};
    if (is_single(&value)) {
        value.rank = 0;
    } else if (value.rank == 1 && (at->convolves || !operand)) {
        value.rank = at->convolves ? rank - filter_axis : 2;
        for (int i = 1; i < value.rank; i++)
            value.dims[i] = 1;
    }
    return value;
}

static plumb_error *check_aligned(op_call *c, size_t input, size_t operand, const op_value *target,
                                  int filter_axis)
{
    op_value given = c->in[input];
    if (!input)
        return NULL;
    c->in[input] = aligned(c, input, operand, target->rank, filter_axis);
    plumb_error *err = op_need_broadcast(c, input, target->rank, target->dims);
    c->in[input] = given;
    return err;
}

static plumb_error *product_shape(op_call *c)
{
    const operands *at = c->def->data;
    const op_value *b = &c->in[at->b];
    if (at->convolves)
        TRY(conv_shape_of(c, c->in, b, at->bias ? at->bias : 7));
    else
        TRY(matmul_shape_of(c, c->in, b, c->out));
    for (size_t i = 0; i < 2; i++) {
        TRY(check_aligned(c, at->zeros[i], i, i ? b : c->in, !i));
        TRY(check_aligned(c, at->scales[i], i, c->out, 1));
        if (at->output_scale)
            TRY(op_need_broadcast(c, at->output_scale + i, DIMS(1)));
    }
    return check_aligned(c, at->bias, 1, c->out, 1);
}

/* A value, broadcast to a shape, as doubles. */
static plumb_error *spread(op_call *c, const op_value *value, const op_value *shape, op_value **out)
{
    TRY(op_temporary(c, value->dtype, shape->rank, shape->dims, out));
    walk_expand(*out, value);
    for (size_t i = 0; !value_is_float(value) && i < (*out)->count; i++)
        (*out)->cells[i].real = (double)(*out)->cells[i].integer;
    (*out)->dtype = PLUMB_FLOAT64;
    return NULL;
}

/* Adds `sign` times a value that may be absent, or with a sign of 0 multiplies by it. */
static plumb_error *adjust(op_call *c, op_value *x, op_value by, int sign)
{
    op_value *each;
    if (!by.cells)
        return NULL;
    TRY(spread(c, &by, x, &each));
    for (size_t i = 0; i < x->count; i++)
        x->f64[i] = sign ? x->f64[i] + sign * each->f64[i] : x->f64[i] * each->f64[i];
    return NULL;
}

static plumb_error *centred_operand(op_call *c, size_t operand, double *scale, op_value **out)
{
    const operands *at = c->def->data;
    const op_value *x = &c->in[operand ? at->b : 0];
    int64_t zero;
    TRY(spread(c, x, x, out));
    if (operand || at->zeros[0])
        return adjust(c, *out, aligned(c, at->zeros[operand], operand, x->rank, !operand), -1);
    quantize_by_range(x, (*out)->cells, scale, &zero);
    for (size_t i = 0; i < x->count; i++)
        (*out)->cells[i].real = (double)((*out)->cells[i].integer - zero);
    return NULL;
}

static plumb_error *product_reference(op_call *c)
{
    const operands *at = c->def->data;
    op_value *y = c->out, *a, *b, *sum;
    double scale = 1;
    TRY(centred_operand(c, 0, &scale, &a));
    TRY(centred_operand(c, 1, &scale, &b));
    TRY(op_temporary(c, PLUMB_FLOAT64, y->rank, y->dims, &sum));
    TRY((at->convolves ? conv_into : matmul_into)(c, a, b, sum));
    /* A convolution's bias is an integer, and so comes before the scales. */
    if (at->convolves)
        TRY(adjust(c, sum, aligned(c, at->bias, 1, y->rank, 1), 1));
    for (size_t i = 0; i < 2; i++)
        TRY(adjust(c, sum, aligned(c, at->scales[i], i, y->rank, 1), 0));
    TRY(adjust(c, sum, (op_value){.dtype = PLUMB_FLOAT64, .f64 = &scale}, 0));
    if (!at->convolves)
        TRY(adjust(c, sum, aligned(c, at->bias, 1, y->rank, 1), 1));
    grid g = grid_of(y->dtype, true);
    for (size_t i = 0; i < y->count; i++) {
        if (at->output_scale)
            y->cells[i] = to_grid(&g, sum->f64[i] / *c->in[at->output_scale].f64,
                                  value_real(&c->in[at->output_scale + 1], 0));
        else
            y->cells[i] = g.integer ? (op_cell){.integer = value_integer(sum, i)} : sum->cells[i];
    }
    return NULL;
}

#define PRODUCT(...) \
    product_shape, product_reference, OP_QUANTIZES, &(const operands) \
    { \
        __VA_ARGS__ \
    }
#define QUANTIZE \
    "axis:i block_size:i output_dtype:i precision:i saturate:i", quantize_shape, \
        quantize_reference, OP_QUANTIZES | OP_ANY_RANK
#define DEQUANTIZE \
    "axis:i block_size:i output_dtype:i", dequantize_shape, dequantize_reference, \
        OP_QUANTIZES | OP_ANY_RANK

const op_def quantize_rows[] = {
    {"ConvInteger", 10, "IJI?J?>i", CONV_ATTRIBUTES, PRODUCT(true, 1, {2, 3})},
    {"DequantizeLinear", 10, "NFN?>G", DEQUANTIZE},
    {"DynamicQuantizeLinear", 11, "f>ufu", NULL, dynamic_shape, dynamic_reference,
     OP_QUANTIZES | OP_ANY_RANK},
    {"MatMulInteger", 10, "IJI?J?>i", NULL, PRODUCT(false, 1, {2, 3})},
    {"QLinearConv", 10, "IfIJfJfKi?>K", CONV_ATTRIBUTES, PRODUCT(true, 3, {2, 5}, {1, 4}, 6, 8)},
    {"QLinearMatMul", 10, "NFNMFMFO>O", NULL, PRODUCT(false, 3, {2, 5}, {1, 4}, 6)},
    {"QuantizeLinear", 10, "NMO?>O", QUANTIZE},
    {"com.microsoft:DequantizeLinear", 1, "NFN?>G", DEQUANTIZE},
    {"com.microsoft:DynamicQuantizeMatMul", 1, "fIfI?f?>f", NULL,
     PRODUCT(false, 1, {0, 3}, {0, 2}, 0, 4)},
    {"com.microsoft:MatMulIntegerToFloat", 1, "IJFFI?J?F?>F", NULL,
     PRODUCT(false, 1, {4, 5}, {2, 3}, 0, 6)},
    {"com.microsoft:QuantizeLinear", 1, "NMO?>O", QUANTIZE},
    {0},
};
