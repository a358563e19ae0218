#include "ops/rule.h"

bool op_wants(const op_call *c, size_t output)
{
    return output < c->node->outputs.count && *c->node->outputs.items[output];
}

bool op_has(const op_call *c, const char *name)
{
    return onnx_find_attribute(c->node, name) != NULL;
}

int64_t op_int(const op_call *c, const char *name, int64_t otherwise)
{
    const onnx_attribute *attribute = onnx_find_attribute(c->node, name);
    if (!attribute)
        return otherwise;
    return dim_known(attribute->integer) ? attribute->integer : DIM_BAND_END;
}

double op_real(const op_call *c, const char *name, float otherwise)
{
    const onnx_attribute *attribute = onnx_find_attribute(c->node, name);
    return attribute ? attribute->real : otherwise;
}

span op_text(const op_call *c, const char *name)
{
    const onnx_attribute *attribute = onnx_find_attribute(c->node, name);
    return attribute && attribute->text.size ? attribute->text : span_of("");
}

plumb_error *op_dtype_from(op_call *c, const char *name, plumb_dtype otherwise)
{
    int64_t number = op_int(c, name, otherwise);
    if (op_has(c, name) && dtype_of(onnx_dtype(number))->kind == KIND_NONE)
        return error_invalid("the attribute '%s' is %" PRId64 ", which is no type; use 1 to %d",
                             name, number, DTYPE_COUNT - 1);
    c->out[0].kind = VALUE_TENSOR;
    c->out[0].dtype = onnx_dtype(number);
    return NULL;
}

/* A real number that lies in the band of expressions is as far out of range as the band's end. */
static op_ints known_ints(const op_call *c, const int64_t *items, size_t count)
{
    int64_t *copy = NULL;
    for (size_t i = 0; i < count; i++) {
        if (dim_known(items[i]))
            continue;
        if (!copy && !(copy = arena_array(c->scratch, count, sizeof *copy))) {
            c->dims->out_of_memory = true;
            return (op_ints){NULL, count, true, false};
        }
        if (items != copy)
            items = memcpy(copy, items, count * sizeof *copy);
        copy[i] = DIM_BAND_END;
    }
    return (op_ints){items, count, true, true};
}

op_ints op_attribute_ints(const op_call *c, const char *name)
{
    const onnx_attribute *attribute = onnx_find_attribute(c->node, name);
    if (!attribute)
        return (op_ints){.known = true};
    return known_ints(c, attribute->integers.items, attribute->integers.count);
}

op_ints op_input_ints(const op_call *c, size_t input)
{
    const op_value *value = &c->in[input];
    if (!op_given(c, input))
        return (op_ints){.known = true};
    if (value->cells && !value_is_float(value))
        return value->symbolic ? (op_ints){value->i64, value->count, true, false}
                               : known_ints(c, value->i64, value->count);
    int64_t count = value->rank < 0 ? -1 : dim_product(c->dims, value->dims, value->rank);
    return (op_ints){NULL, count >= 0 ? (size_t)count : SIZE_MAX, true, count == 0};
}

op_ints op_either_ints(const op_call *c, const char *name, size_t input)
{
    return op_has(c, name) ? op_attribute_ints(c, name) : op_input_ints(c, input);
}

int64_t op_ints_at(const op_ints *list, size_t index)
{
    return list->items ? list->items[index] : DIM_UNKNOWN;
}

plumb_error *op_scalar(const op_call *c, size_t input, int64_t otherwise, int64_t *out)
{
    op_ints list = op_input_ints(c, input);
    *out = otherwise;
    if (!list.given)
        return NULL;
    if (list.count != 1 && list.count != SIZE_MAX)
        return error_invalid("input %zu has %zu elements, and must have one", input, list.count);
    *out = op_ints_at(&list, 0);
    if (c->in[input].cells && value_is_float(&c->in[input]))
        *out = MAX(value_integer(&c->in[input], 0), DIM_BAND_END);
    return NULL;
}

plumb_error *op_axis(int64_t axis, int rank, int *out)
{
    *out = 0;
    if (!rank)
        return error_invalid("a scalar has no axis %" PRId64 "; give the input a shape", axis);
    if (axis < -rank || axis >= rank)
        return error_invalid("axis %" PRId64 " is outside a rank of %d; use %d to %d", axis, rank,
                             -rank, rank - 1);
    *out = op_checked_axis(axis, rank);
    return NULL;
}

plumb_error *op_axes(const op_ints *axes, int rank, int *places, unsigned *mask)
{
    *mask = 0;
    for (size_t i = 0; i < axes->count; i++) {
        int axis;
        TRY(op_axis(axes->items[i], rank, &axis));
        if (*mask >> axis & 1)
            return error_invalid("axis %d is named twice", axis);
        *mask |= 1U << axis;
        if (places)
            places[i] = axis;
    }
    return NULL;
}

plumb_error *op_index(int64_t index, int64_t size, int64_t *out)
{
    *out = 0;
    if (index < -size || index >= size)
        return error_invalid(
            "index %" PRId64 " is outside an axis of %" PRId64
            "; if it comes from an input, give that a range with --val-range or --infer-inputs",
            index, size);
    *out = index < 0 ? index + size : index;
    return NULL;
}

plumb_error *op_need_rank(const op_call *c, size_t input, int least, int most)
{
    int rank = c->in[input].rank;
    if (!op_given(c, input) || rank < 0 || (rank >= least && rank <= most))
        return NULL;
    if (least == most || most >= OP_MAX_RANK)
        return error_invalid("input %zu has rank %d, and must have %s%d", input, rank,
                             least == most ? "" : "at least ", least);
    return error_invalid("input %zu has rank %d, and must have %d to %d", input, rank, least, most);
}

static plumb_error *misfit(const op_call *c, size_t input, const char *must, int rank,
                           const int64_t *dims)
{
    buffer text = {0};
    buffer_printf(&text, "input %zu must %s ", input, must);
    dims_text(&text, c->dims, rank, dims);
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *op_need_shape(const op_call *c, size_t input, int rank, const int64_t *dims)
{
    const op_value *value = &c->in[input];
    bool fits = value->rank == rank;
    if (!op_given(c, input) || value->rank < 0)
        return NULL;
    for (int i = 0; fits && i < rank; i++)
        fits = !dim_differ(value->dims[i], dims[i]);
    return fits ? NULL : misfit(c, input, "have the shape", rank, dims);
}

plumb_error *op_need_broadcast(const op_call *c, size_t input, int rank, const int64_t *dims)
{
    const op_value *value = &c->in[input];
    bool fits = value->rank <= rank;
    for (int i = 1; fits && i <= value->rank; i++)
        fits = value->dims[value->rank - i] == 1 ||
               !dim_differ(value->dims[value->rank - i], dims[rank - i]);
    return fits ? NULL : misfit(c, input, "broadcast to", rank, dims);
}

plumb_error *op_unify(const char *what, int64_t *size, int64_t other)
{
    if (dim_differ(*size, other))
        return error_invalid("%s must be equal, and are %" PRId64 " and %" PRId64, what, *size,
                             other);
    if (dim_known(other) || *size == DIM_UNKNOWN)
        *size = other;
    return NULL;
}

plumb_error *op_divide(op_call *c, const char *what, int64_t size, int64_t parts, int64_t *out)
{
    *out = DIM_UNKNOWN;
    if (dim_known(parts) && parts <= 0)
        return error_invalid("%s cannot be divided by %" PRId64, what, parts);
    if (dim_known(parts) && dim_known(size) && size % parts)
        return error_invalid("%s, %" PRId64 ", must be a multiple of %" PRId64, what, size, parts);
    *out = dim_div(c->dims, size, parts);
    return NULL;
}

void op_set_shape(op_value *value, int rank, const int64_t *dims)
{
    value->rank = rank;
    for (int i = 0; i < rank; i++)
        value->dims[i] = dims[i];
}

plumb_error *op_set_rank(op_value *value, size_t rank)
{
    if (rank > OP_MAX_RANK)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "a rank of %zu is past the operators' limit of %d", rank,
                               OP_MAX_RANK);
    value->rank = (int)rank;
    for (size_t i = 0; i < rank; i++)
        value->dims[i] = DIM_UNKNOWN;
    return NULL;
}

plumb_error *op_broadcast_into(op_call *c, op_value *value, int rank, const int64_t *dims)
{
    int64_t joint[OP_MAX_RANK];
    int most = MAX(value->rank, rank);
    for (int i = 1; i <= most; i++) {
        int64_t a = i <= value->rank ? value->dims[value->rank - i] : 1;
        int64_t b = i <= rank ? dims[rank - i] : 1;
        if (dim_differ(a, b) && a != 1 && b != 1)
            return error_invalid(
                "the sizes %" PRId64 " and %" PRId64
                " on axis %d cannot be broadcast; they must be equal, or one must be 1",
                a, b, most - i);
        joint[most - i] = dim_broadcast(c->dims, a, b);
    }
    op_set_shape(value, most, joint);
    return NULL;
}

plumb_error *op_shape_like_input(op_call *c)
{
    for (size_t i = 0; i < op_letter_count(c->def, true); i++)
        op_set_shape(&c->out[i], c->in[0].rank, c->in[0].dims);
    return NULL;
}

plumb_error *op_shape_broadcast(op_call *c)
{
    c->out[0].rank = 0;
    for (size_t i = 0; i < c->inputs; i++)
        TRY(op_broadcast_into(c, &c->out[0], c->in[i].rank, c->in[i].dims));
    return NULL;
}

size_t op_count(const op_value *value, int from, int to)
{
    size_t count = 1;
    for (int i = from; i < to; i++)
        count *= (size_t)value->dims[i];
    return count;
}

op_split op_split_at(const op_value *value, int axis)
{
    return (op_split){op_count(value, 0, axis), (size_t)value->dims[axis],
                      op_count(value, axis + 1, value->rank)};
}

plumb_error *op_temporary(op_call *c, plumb_dtype dtype, int rank, const int64_t *dims,
                          op_value **out)
{
    TRY(values_new(c->scratch, 1, out));
    **out = (op_value){VALUE_TENSOR, .dtype = dtype};
    op_set_shape(*out, rank, dims);
    return value_allocate(*out);
}

plumb_error *op_doubles(op_call *c, size_t count, double **out)
{
    op_value *room;
    TRY(op_temporary(c, PLUMB_FLOAT64, DIMS((int64_t)count), &room));
    *out = room->f64;
    return NULL;
}

plumb_error *op_integers(op_call *c, size_t count, int64_t **out)
{
    op_value *room;
    TRY(op_temporary(c, PLUMB_INT64, DIMS((int64_t)count), &room));
    *out = room->i64;
    return NULL;
}

double gelu(double x)
{
    return 0.5 * x * erfc(-x * M_SQRT1_2);
}

double gelu_by_tanh(double x)
{
    return x * sigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x));
}

double softplus(double x)
{
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

void softmax_line(double *x, size_t count, size_t stride)
{
    /* Shifting by the peak leaves the result as it is and keeps exp() finite. */
    double peak = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++)
        peak = MAX(x[i * stride], peak);
    for (size_t i = 0; i < count; i++)
        sum += x[i * stride] = exp(x[i * stride] - peak);
    for (size_t i = 0; i < count; i++)
        x[i * stride] /= sum;
}

double normalize_line(const double *x, double *y, size_t count, double epsilon, double *mean)
{
    double centre = 0, squares = 0;
    for (size_t i = 0; mean && i < count; i++)
        centre += x[i];
    if (mean)
        *mean = centre /= (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (x[i] - centre) * (x[i] - centre);
    double inverse = 1 / sqrt(squares / (double)count + epsilon);
    for (size_t i = 0; i < count; i++)
        y[i] = (x[i] - centre) * inverse;
    return inverse;
}
