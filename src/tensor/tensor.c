#include "tensor/tensor.h"

#include <inttypes.h>
#include <math.h>

#include "base/memory.h"
#include "base/text.h"

plumb_error *shape_measure(plumb_dtype dtype, int rank, const int64_t *dims, size_t *count,
                           size_t *size)
{
    const uint64_t most = (uint64_t)1 << 48;
    if (dtype_of(dtype)->kind == KIND_NONE)
        return plumb_error_new(PLUMB_UNSUPPORTED, "%d is not a data type of ONNX 1.22", dtype);
    if (rank < 0 || rank > PLUMB_MAX_RANK)
        return error_invalid("a rank of %d is past the limit of %d", rank, PLUMB_MAX_RANK);
    /* Zeros are left out of the limit, so that no product of dimensions can overflow. */
    uint64_t product = 1;
    bool empty = false;
    for (int i = 0; i < rank; i++) {
        if (dims[i] < 0)
            return error_invalid("dimension %d is %" PRId64 ", and cannot be negative", i, dims[i]);
        empty |= dims[i] == 0;
        if (__builtin_mul_overflow(product, MAX(dims[i], 1), &product) || product > most)
            return error_invalid("the shape has more than 2^48 elements");
    }
    *count = empty ? 0 : product;
    *size = (*count * (size_t)dtype_of(dtype)->bits + 7) / 8;
    return NULL;
}

void shape_text(buffer *out, int rank, const int64_t *dims)
{
    buffer_puts(out, "(");
    for (int i = 0; i < rank; i++)
        buffer_printf(out, "%s%" PRId64, i ? ", " : "", dims[i]);
    buffer_puts(out, rank == 1 ? ",)" : ")");
}

void position_indices(int rank, const int64_t *dims, size_t position, int64_t *indices)
{
    for (int i = rank - 1; i >= 0; i--) {
        size_t length = (size_t)MAX(dims[i], 1);
        indices[i] = (int64_t)(position % length);
        position /= length;
    }
}

void position_text(buffer *out, int rank, const int64_t *dims, size_t position)
{
    int64_t indices[PLUMB_MAX_RANK];
    position_indices(rank, dims, position, indices);
    shape_text(out, rank, indices);
}

void tensor_describe(buffer *out, const plumb_tensor *tensor)
{
    buffer_printf(out, "%s ", plumb_dtype_name(tensor->dtype));
    shape_text(out, tensor->rank, tensor->dims);
}

bool tensor_same_shape(const plumb_tensor *a, const plumb_tensor *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

static bool is_encoded(const tensor_source *source)
{
    return source->codec && source->codec->decode;
}

plumb_error *tensor_view(plumb_dtype dtype, int rank, const int64_t *dims,
                         const tensor_source *source, plumb_tensor **out)
{
    size_t count, size, room = source->stored.size;
    *out = NULL;
    TRY(shape_measure(dtype, rank, dims, &count, &size));
    if (is_encoded(source))
        room = room / source->codec->stored_bytes * source->codec->plain_bytes;
    room -= MIN(room, source->skip);
    if (room < size)
        return error_invalid("its shape needs %zu bytes, and there are %zu: the data is cut short",
                             size, room);
    plumb_tensor *tensor = memory_alloc(sizeof *tensor + (size_t)rank * sizeof *dims);
    if (!tensor)
        return error_no_memory();
    *tensor = (plumb_tensor){1, dtype, rank, count, size, *source, NULL};
    for (int i = 0; i < rank; i++)
        tensor->dims[i] = dims[i];
    blob_retain(source->owner);
    *out = tensor;
    return NULL;
}

plumb_error *tensor_on_device(plumb_dtype dtype, int rank, const int64_t *dims, device_bytes *bytes,
                              plumb_tensor **out)
{
    /* A codec tells others that the elements are not to be had from the source. */
    static const tensor_codec elsewhere = {0};
    TRY(tensor_view(dtype, rank, dims,
                    &(tensor_source){.stored.size = SIZE_MAX, .codec = &elsewhere}, out));
    bytes->references++;
    (*out)->on_device = bytes;
    return NULL;
}

static plumb_error *fetch_from_device(const plumb_tensor *tensor)
{
    device_bytes *bytes = tensor->on_device;
    plumb_error *err = NULL;
    blob *copy = NULL;
    if (!bytes || tensor->copy)
        return NULL;
    pthread_mutex_lock(&bytes->lock);
    if (!tensor->copy && !(err = blob_new(tensor->size, &copy)) &&
        !(err = bytes->methods->fetch(bytes, copy->data, tensor->size)))
        ((plumb_tensor *)tensor)->copy = blob_retain(copy);
    pthread_mutex_unlock(&bytes->lock);
    blob_free(copy);
    return err;
}

static plumb_error *tensor_with_room(plumb_dtype dtype, int rank, const int64_t *dims, size_t extra,
                                     plumb_tensor **out, uint8_t **data)
{
    size_t count, size;
    blob *bytes;
    *out = NULL;
    TRY(shape_measure(dtype, rank, dims, &count, &size));
    TRY(blob_new(size + extra, &bytes));
    *data = bytes->data;
    plumb_error *err =
        tensor_view(dtype, rank, dims, &(tensor_source){bytes, {bytes->data, size}}, out);
    blob_free(bytes);
    return err;
}

plumb_error *tensor_alloc(plumb_dtype dtype, int rank, const int64_t *dims, plumb_tensor **out,
                          uint8_t **data)
{
    return tensor_with_room(dtype, rank, dims, 0, out, data);
}

plumb_error *plumb_tensor_new(plumb_dtype dtype, int rank, const int64_t *dims, const void *data,
                              plumb_tensor **out)
{
    const plumb_string *strings = data;
    size_t count, size, text_size = 0;
    uint8_t *bytes;
    *out = NULL;
    TRY(shape_measure(dtype, rank, dims, &count, &size));
    if (size && !data)
        return error_invalid("a tensor that has elements needs data");
    for (size_t i = 0; dtype == PLUMB_STRING && i < count; i++)
        text_size += strings[i].size + 1;
    TRY(tensor_with_room(dtype, rank, dims, text_size, out, &bytes));
    if (size)
        memcpy(bytes, data, size);
    char *text = (char *)bytes + size;
    for (size_t i = 0; dtype == PLUMB_STRING && i < count; i++) {
        if (strings[i].size)
            memcpy(text, strings[i].data, strings[i].size);
        memcpy(bytes + i * sizeof *strings, &(plumb_string){text, strings[i].size},
               sizeof *strings);
        text += strings[i].size + 1;
    }
    return NULL;
}

plumb_error *plumb_tensor_wrap(plumb_dtype dtype, int rank, const int64_t *dims, const void *data,
                               plumb_release *release, void *owner, plumb_tensor **out)
{
    size_t count, size = 0;
    blob *bytes = NULL;
    plumb_error *err = shape_measure(dtype, rank, dims, &count, &size);
    *out = NULL;
    if (!err && (dtype == PLUMB_STRING || (size && !data)))
        err = error_invalid("only numbers can be wrapped, and they need an address");
    err = error_first(err, blob_borrow((span){data, size}, release, owner, &bytes));
    if (!err)
        err = tensor_view(dtype, rank, dims, &(tensor_source){bytes, blob_span(bytes)}, out);
    blob_free(bytes);
    return err;
}

bool tensor_is_unshared(const plumb_tensor *tensor)
{
    const blob *bytes = tensor->source.owner;
    return tensor->references == 1 && bytes && bytes->references == 1 &&
           (bytes->kind == BLOB_HEAP || bytes->kind == BLOB_PAGES);
}

plumb_tensor *plumb_tensor_retain(const plumb_tensor *tensor)
{
    plumb_tensor *shared = (plumb_tensor *)tensor;
    if (shared)
        shared->references++;
    return shared;
}

void plumb_tensor_free(plumb_tensor *tensor)
{
    if (!tensor || --tensor->references > 0)
        return;
    blob_free(tensor->source.owner);
    blob_free(tensor->copy);
    device_bytes_free(tensor->on_device);
    memory_free(tensor);
}

static void release_tensor(void *tensor)
{
    plumb_tensor_free(tensor);
}

plumb_error *tensor_keep(arena *pool, plumb_tensor *tensor)
{
    return arena_own(pool, release_tensor, tensor);
}

plumb_dtype plumb_tensor_dtype(const plumb_tensor *tensor)
{
    return tensor->dtype;
}

int plumb_tensor_rank(const plumb_tensor *tensor)
{
    return tensor->rank;
}

const int64_t *plumb_tensor_dims(const plumb_tensor *tensor)
{
    return tensor->dims;
}

size_t plumb_tensor_count(const plumb_tensor *tensor)
{
    return tensor->count;
}

plumb_error *error_damaged_tensor(void)
{
    return error_invalid("its saved data is damaged; save or copy the file again");
}

plumb_error *tensor_verify(const plumb_tensor *tensor)
{
    const tensor_source *source = &tensor->source;
    TRY(fetch_from_device(tensor));
    if (!source->codec || !source->codec->verify)
        return NULL;
    bool sound = source->codec->verify(source->stored, source->checksum);
    blob_evict(source->owner, source->stored);
    return sound ? NULL : error_damaged_tensor();
}

static const uint8_t *tensor_bytes(const plumb_tensor *tensor, size_t offset, size_t size,
                                   uint8_t *room)
{
    const tensor_source *source = &tensor->source;
    plumb_error_free(fetch_from_device(tensor));
    const blob *copy = tensor->copy;
    if (copy || tensor->on_device)
        return copy ? copy->data + offset : NULL;
    if (!size)
        return room;
    if (!is_encoded(source))
        return source->stored.data + source->skip + offset;
    return source->codec->decode(source->stored, source->skip + offset, size, room) ? room : NULL;
}

const uint8_t *tensor_block(const plumb_tensor *tensor, size_t start, size_t count,
                            block_room *room)
{
    size_t bits = (size_t)dtype_of(tensor->dtype)->bits;
    return tensor_bytes(tensor, start * bits / 8, (count * bits + 7) / 8, room->bytes);
}

bool tensor_block_doubles(const plumb_tensor *tensor, size_t start, size_t count, double *out)
{
    block_room room;
    const uint8_t *bytes = tensor_block(tensor, start, count, &room);
    if (bytes)
        elements_to_double(tensor->dtype, bytes, count, out);
    return bytes != NULL;
}

static span stored_part(const plumb_tensor *tensor, size_t start, size_t count)
{
    const tensor_source *source = &tensor->source;
    size_t bits = (size_t)dtype_of(tensor->dtype)->bits;
    size_t from = source->skip + start * bits / 8, to = from + count * bits / 8;
    if (is_encoded(source)) {
        from = from / source->codec->plain_bytes * source->codec->stored_bytes;
        to = to / source->codec->plain_bytes * source->codec->stored_bytes;
    }
    return (span){source->stored.data + from, to - from};
}

void tensor_evict(const plumb_tensor *tensor, size_t start, size_t count)
{
    if (count && !tensor->on_device)
        blob_evict_around(tensor->source.owner, stored_part(tensor, start, count));
}

plumb_error *tensor_stream(const plumb_tensor *tensor, byte_sink *take, void *context)
{
    block_room room;
    size_t bits = (size_t)dtype_of(tensor->dtype)->bits;
    size_t most = is_encoded(&tensor->source) ? TENSOR_BLOCK : TENSOR_CHUNK;
    TRY(tensor_verify(tensor));
    for (size_t start = 0; start < tensor->count; start += most) {
        size_t count = MIN(most, tensor->count - start);
        const uint8_t *bytes = tensor_block(tensor, start, count, &room);
        if (!bytes)
            return error_damaged_tensor();
        take(context, (span){bytes, (count * bits + 7) / 8});
        if (!tensor->on_device)
            blob_evict(tensor->source.owner, stored_part(tensor, start, count));
    }
    return NULL;
}

plumb_error *plumb_tensor_data(const plumb_tensor *tensor, const void **out)
{
    const tensor_source *source = &tensor->source;
    uintptr_t alignment = (uintptr_t)MIN(MAX(dtype_of(tensor->dtype)->bits / 8, 1), 8);
    TRY(fetch_from_device(tensor));
    if (tensor->size && !tensor->on_device && !is_encoded(source) &&
        ((uintptr_t)source->stored.data + source->skip) % alignment == 0) {
        *out = source->stored.data + source->skip;
        return tensor_verify(tensor);
    }
    if (!tensor->copy) {
        blob *copy, *none = NULL;
        TRY(blob_new(tensor->size, &copy));
        uint8_t *next = copy->data;
        plumb_error *err = tensor_stream(tensor, cursor_take, (void *)&next);
        if (err || !atomic_compare_exchange_strong(&((plumb_tensor *)tensor)->copy, &none, copy))
            blob_free(copy);
        TRY(err);
    }
    const blob *copy = tensor->copy;
    *out = copy->data;
    return NULL;
}

static void number_text(buffer *out, plumb_dtype dtype, long double value)
{
    if (dtype == PLUMB_BOOL)
        buffer_puts(out, value != 0 ? "True" : "False");
    else if (dtype_is_integer(dtype))
        buffer_printf(out, "%.0Lf", value);
    else if (dtype == PLUMB_FLOAT64 || !isfinite(value))
        text_number(out, (double)value);
    else
        text_float(out, (float)value);
}

plumb_error *tensor_element_text(buffer *out, const plumb_tensor *tensor, size_t index)
{
    block_room room;
    size_t within = index % 4; /* Four elements of any type fill whole bytes. */
    const uint8_t *bytes = tensor_block(tensor, index - within, within + 1, &room);
    if (!bytes)
        return error_damaged_tensor();
    if (tensor->dtype == PLUMB_STRING) {
        plumb_string text;
        memcpy(&text, bytes + within * sizeof text, sizeof text);
        buffer_puts(out, "'");
        text_printable(out, text.data, text.size);
        buffer_puts(out, "'");
    } else if (dtype_of(tensor->dtype)->kind == KIND_COMPLEX) {
        plumb_dtype part = tensor->dtype == PLUMB_COMPLEX64 ? PLUMB_FLOAT32 : PLUMB_FLOAT64;
        long double imaginary = element_get(part, bytes, 2 * within + 1);
        number_text(out, part, element_get(part, bytes, 2 * within));
        buffer_puts(out, signbit(imaginary) ? "" : "+");
        number_text(out, part, imaginary);
        buffer_puts(out, "j");
    } else {
        number_text(out, tensor->dtype, element_get(tensor->dtype, bytes, within));
    }
    return NULL;
}
