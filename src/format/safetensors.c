#include "format/data_file.h"
#include "format/json.h"

bool safetensors_is_likely(span bytes)
{
    /* The high half of the header's length is zero, which no text is. */
    return bytes.size > 8 && load_le(bytes.data + 4, 4) == 0 && bytes.data[8] == '{';
}

static plumb_error *read_tensor(blob *file, span body, const json *entry, plumb_tensor **out)
{
    const json *type = json_get(entry, "dtype", JSON_STRING);
    const json *shape = json_get(entry, "shape", JSON_ARRAY);
    const json *offsets = json_get(entry, "data_offsets", JSON_ARRAY);
    int64_t dims[PLUMB_MAX_RANK];
    size_t start, end, length = 0;
    int rank = 0;
    bool valid = type && shape && shape->count <= PLUMB_MAX_RANK && offsets &&
                 offsets->count == 2 && json_to_size(offsets->first, &start) &&
                 json_to_size(offsets->first->next, &end) && start <= end;
    for (const json *dim = valid ? shape->first : NULL; dim; dim = dim->next) {
        valid &= json_to_size(dim, &length);
        dims[rank++] = (int64_t)length;
    }
    if (!valid)
        return error_invalid("its entry in the header is not valid");
    if (end > body.size)
        return error_invalid("the file ends before its data does: it is cut short");
    for (int i = 1; i < DTYPE_COUNT; i++) {
        const char *name = dtype_of((plumb_dtype)i)->safetensors;
        size_t count, size;
        if (!name || !json_is_text(type, name))
            continue;
        TRY(shape_measure((plumb_dtype)i, rank, dims, &count, &size));
        if (size != end - start)
            return error_invalid("its type and shape take %zu bytes, and its data_offsets span %zu",
                                 size, end - start);
        return tensor_view((plumb_dtype)i, rank, dims,
                           &(tensor_source){file, {body.data + start, size}}, out);
    }
    return plumb_error_new(PLUMB_UNSUPPORTED, "its type %.*s is no ONNX type",
                           (int)MIN(type->text.size, 32), type->text.data);
}

plumb_error *safetensors_read(arena *pool, blob *file, plumb_data *data)
{
    span rest = span_from(blob_span(file), 8);
    size_t header_size = load_le(file->data, 8);
    json *header;
    plumb_tensors *tensors;
    if (header_size > rest.size)
        return error_invalid("the file ends inside its header: it is cut short");
    TRY(json_parse(pool, (span){rest.data, header_size}, NULL, &header));
    TRY(data_next_iteration(data, &tensors));
    for (const json *entry = header->first; entry; entry = entry->next) {
        plumb_tensor *tensor = NULL;
        if (strcmp(entry->key, "__metadata__") == 0)
            continue;
        TRY(plumb_error_wrap(read_tensor(file, span_from(rest, header_size), entry, &tensor),
                             "tensor '%s'", entry->key));
        TRY(tensors_take(tensors, entry->key, tensor));
    }
    return NULL;
}
