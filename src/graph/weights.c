/* From ONNX's ways of storing a tensor to its value. */
#include "base/memory.h"
#include "base/text.h"
#include "graph/model.h"

static int rank_of(const int_list *dims)
{
    return (int)MIN(dims->count, INT32_MAX);
}

size_t onnx_tensor_size(const onnx_tensor *tensor)
{
    size_t count, size = 0;
    plumb_error_free(shape_measure(onnx_dtype(tensor->dtype), rank_of(&tensor->dims),
                                   tensor->dims.items, &count, &size));
    return tensor->dtype == PLUMB_STRING ? 0 : size;
}

static plumb_error *wrong_amount(void)
{
    return error_invalid("its values are more or fewer than its shape calls for");
}

static plumb_error *read_strings(const onnx_tensor *tensor, size_t count, plumb_tensor **out)
{
    size_t given = tensor->strings.count;
    if (tensor->repeats_last ? given > count : given != count)
        return wrong_amount();
    plumb_string *strings = memory_zeroed(count, sizeof *strings);
    if (!strings)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        span text = given ? tensor->strings.items[MIN(i, given - 1)] : span_of("");
        strings[i] = (plumb_string){(const char *)text.data, text.size};
    }
    plumb_error *err =
        plumb_tensor_new(PLUMB_STRING, rank_of(&tensor->dims), tensor->dims.items, strings, out);
    memory_free(strings);
    return err;
}

/* A varint holds one element's bits, or for a type below 8 bits one packed byte. With `width` 0
 * the field is the bytes themselves. */
static bool unpack(const span_list *field, size_t width, uint8_t *out, size_t size, size_t *filled)
{
    *filled = 0;
    for (size_t i = 0; i < field->count; i++) {
        for (span rest = field->items[i]; rest.size;) {
            uint64_t number;
            span piece = width ? (span){(const uint8_t *)&number, width} : rest;
            if ((width && !pb_varint(&rest, &number)) || piece.size > size - *filled)
                return false;
            rest.size = width ? rest.size : 0;
            memcpy(out + *filled, piece.data, piece.size);
            *filled += piece.size;
        }
    }
    return true;
}

static bool fill_up(const onnx_tensor *tensor, uint8_t *data, size_t size, size_t filled)
{
    size_t element = (size_t)MAX(dtype_of(onnx_dtype(tensor->dtype))->bits / 8, 1);
    if (!tensor->repeats_last || filled % element)
        return filled == size;
    for (; filled && filled < size; filled += element)
        memcpy(data + filled, data + filled - element, element);
    return true;
}

static const span_list *typed_field(const onnx_tensor *tensor, size_t *width)
{
    *width = 0;
    if (tensor->dtype == PLUMB_FLOAT32 || tensor->dtype == PLUMB_COMPLEX64)
        return &tensor->floats;
    if (tensor->dtype == PLUMB_FLOAT64 || tensor->dtype == PLUMB_COMPLEX128)
        return &tensor->doubles;
    *width = (size_t)MAX(dtype_of(onnx_dtype(tensor->dtype))->bits / 8, 1);
    if (tensor->dtype == PLUMB_UINT32 || tensor->dtype == PLUMB_UINT64)
        return &tensor->uint64s;
    return tensor->dtype == PLUMB_INT64 ? &tensor->int64s : &tensor->int32s;
}

plumb_error *onnx_tensor_value(const onnx_tensor *tensor, plumb_tensor **out)
{
    plumb_dtype dtype = onnx_dtype(tensor->dtype);
    int rank = rank_of(&tensor->dims);
    size_t count, size, width, stored = 0;
    uint8_t *data;
    *out = NULL;
    TRY(shape_measure(dtype, rank, tensor->dims.items, &count, &size));
    if (!tensor->bytes.size && size && span_starts(tensor->doc, STRIPPED_MARK))
        return error_invalid("it has been stripped; `surgeon weight-reconstruct` fills it in");
    if (tensor->repeats_last && size > INT32_MAX)
        return error_invalid("its shape calls for more than protobuf's 2 GB");
    const span_list *texts = &tensor->strings;
    size_t repeated =
        dtype == PLUMB_STRING && texts->count ? texts->items[texts->count - 1].size : 0;
    if (tensor->repeats_last && memory_lacks(size + count * repeated))
        return error_no_memory();
    if (dtype == PLUMB_STRING)
        return read_strings(tensor, count, out);
    if (!tensor->file)
        return error_invalid("its external data was left unopened");
    const span_list *field = typed_field(tensor, &width);
    span bytes =
        !tensor->bytes.size && !width && field->count == 1 ? field->items[0] : tensor->bytes;
    const span_list whole = {&bytes, 1};
    if (tensor->repeats_last && bytes.size && bytes.size < size) {
        field = &whole;
        width = 0;
    } else if (bytes.size) {
        return bytes.size != size ? wrong_amount()
                                  : tensor_view(dtype, rank, tensor->dims.items,
                                                &(tensor_source){tensor->file->bytes, bytes}, out);
    }
    for (size_t i = 0; i < field->count; i++)
        stored += field->items[i].size;
    if (stored * MAX(width, 1) < size && !tensor->repeats_last)
        return wrong_amount();
    TRY(tensor_alloc(dtype, rank, tensor->dims.items, out, &data));
    if (unpack(field, width, data, size, &stored) && fill_up(tensor, data, size, stored))
        return NULL;
    plumb_tensor_free(*out);
    *out = NULL;
    return wrong_amount();
}

/* Indices are either positions in the flattened tensor, or a row of coordinates each. */
static plumb_error *scatter(const plumb_tensor *values, const plumb_tensor *indices,
                            const plumb_tensor *dense, uint8_t *data)
{
    const void *from, *places;
    size_t size = (size_t)dtype_of(values->dtype)->bits / 8;
    size_t axes = indices->rank == 2 ? (size_t)dense->rank : 1;
    if (!dtype_is_integer(indices->dtype) || indices->count != values->count * axes)
        return error_invalid("its indices do not go with its values");
    TRY(plumb_tensor_data(values, &from));
    TRY(plumb_tensor_data(indices, &places));
    for (size_t i = 0; i < values->count; i++) {
        size_t position = 0;
        for (size_t axis = 0; axis < axes; axis++) {
            long double index = element_get(indices->dtype, places, i * axes + axis);
            size_t length = indices->rank == 2 ? (size_t)dense->dims[axis] : dense->count;
            if (index < 0 || index >= length)
                return error_invalid("index %zu is outside its shape", i);
            position = position * length + (size_t)index;
        }
        if (size)
            memcpy(data + position * size, (const uint8_t *)from + i * size, size);
        else
            element_set(values->dtype, data, position, element_get(values->dtype, from, i));
    }
    return NULL;
}

plumb_error *onnx_sparse_value(const onnx_sparse *sparse, plumb_tensor **out)
{
    plumb_tensor *values = NULL, *indices = NULL, *dense = NULL;
    plumb_error *err;
    uint8_t *data;
    *out = NULL;
    if (!sparse->values || !sparse->indices)
        return error_invalid("it is sparse, and lacks its values or its indices");
    if ((err = onnx_tensor_value(sparse->values, &values)) ||
        (err = onnx_tensor_value(sparse->indices, &indices)) ||
        (err = tensor_alloc(values->dtype, rank_of(&sparse->dims), sparse->dims.items, &dense,
                            &data)) ||
        (err = scatter(values, indices, dense, data)))
        goto done;
    if (dense->dtype == PLUMB_STRING) /* These still point into `values`. */
        err = plumb_tensor_new(PLUMB_STRING, dense->rank, dense->dims, data, out);
    else
        *out = plumb_tensor_retain(dense);
done:
    plumb_tensor_free(values);
    plumb_tensor_free(indices);
    plumb_tensor_free(dense);
    return err;
}

plumb_error *plumb_model_weight(const plumb_model *model, const char *name, plumb_tensor **out)
{
    const onnx_graph *graph = model->proto->graph;
    *out = NULL;
    for (size_t i = 0; i < graph->initializers.count; i++)
        if (strcmp(graph->initializers.items[i]->name, name) == 0)
            return plumb_error_wrap(onnx_tensor_value(graph->initializers.items[i], out),
                                    "weight '%s'", name);
    for (size_t i = 0; i < graph->sparse_initializers.count; i++)
        if (strcmp(onnx_sparse_name(graph->sparse_initializers.items[i]), name) == 0)
            return plumb_error_wrap(onnx_sparse_value(graph->sparse_initializers.items[i], out),
                                    "weight '%s'", name);
    /* The weights come first among the names. */
    size_t weights = graph->initializers.count + graph->sparse_initializers.count;
    return error_unknown_name(
        "weight", name,
        (plumb_names){model->value_names.items, MIN(weights, model->value_names.count)});
}
