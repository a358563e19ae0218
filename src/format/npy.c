#include "format/npy.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "tensor/transform.h"

enum { MAX_HEADER = 4096 };

typedef struct {
    plumb_dtype dtype;
    int rank;
    int64_t dims[PLUMB_MAX_RANK];
    bool fortran, big_endian, unicode;
    size_t item_size, count, offset, data_size;
} npy_header;

static bool read_start(const tensor_source *source, size_t size, uint8_t *out)
{
    if (source->codec && source->codec->decode)
        return source->codec->decode(source->stored, 0, size, out);
    if (size <= source->stored.size)
        memcpy(out, source->stored.data, size);
    return size <= source->stored.size;
}

/* What follows a key of the header's Python dictionary, or an empty string. */
static const char *value_of(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static plumb_error *parse_dtype(const char *text, npy_header *header)
{
    char code[24];
    header->big_endian = *text == '>';
    text += strspn(text, "<>|=");
    snprintf(code, sizeof code, "%.*s", (int)strcspn(text, "'\""), text);
    if (code[0] == '[')
        return plumb_error_new(PLUMB_UNSUPPORTED, "it is a structured array, which ONNX lacks; "
                                                  "save each field as an array of its own");
    if (code[0] == 'O')
        return plumb_error_new(PLUMB_UNSUPPORTED, "it holds pickled Python objects, which Plumb "
                                                  "does not run; save arrays of numbers or of str");
    if (code[0] == 'U' || code[0] == 'S') {
        size_t length = strtoul(code + 1, NULL, 10);
        header->dtype = PLUMB_STRING;
        header->unicode = code[0] == 'U';
        header->item_size = length * (header->unicode ? 4 : 1);
        if (length > 0 && length < (1 << 28))
            return NULL;
    }
    for (int i = 1; i < DTYPE_COUNT; i++) {
        const dtype_info *type = dtype_of((plumb_dtype)i);
        if (type->numpy && type->kind != KIND_STRING && strcmp(type->numpy, code) == 0) {
            header->dtype = (plumb_dtype)i;
            header->item_size = (size_t)type->bits / 8;
            return NULL;
        }
    }
    return plumb_error_new(PLUMB_UNSUPPORTED,
                           "NumPy's type '%s' is no ONNX type; convert the array, such as with "
                           ".astype('float32'), and save it again",
                           code);
}

static bool parse_shape(const char *text, npy_header *header)
{
    if (*text++ != '(')
        return false;
    while (text += strspn(text, " ,L"), *text != ')') {
        char *end;
        if (header->rank == PLUMB_MAX_RANK)
            return false;
        header->dims[header->rank++] = strtoll(text, &end, 10);
        if (end == text)
            return false;
        text = end;
    }
    return true;
}

static plumb_error *read_header(const tensor_source *source, npy_header *header)
{
    uint8_t start[MAX_HEADER + 1];
    size_t unused;
    *header = (npy_header){0};
    if (!read_start(source, 12, start) || memcmp(start, NPY_MAGIC, 6) != 0)
        return error_invalid("it is not a NumPy array");
    size_t text_at = start[6] == 1 ? 10 : 12;
    header->offset = text_at + load_le(start + 8, text_at - 8);
    if (header->offset > MAX_HEADER || !read_start(source, header->offset, start))
        return error_invalid("its .npy header is cut short, or longer than %d bytes", MAX_HEADER);
    start[header->offset] = 0;
    const char *text = (const char *)start + text_at;
    TRY(parse_dtype(value_of(text, "descr"), header));
    header->fortran = *value_of(text, "fortran_order") == 'T';
    if (!parse_shape(value_of(text, "shape"), header))
        return error_invalid("its .npy header has no valid shape");
    TRY(shape_measure(header->dtype, header->rank, header->dims, &header->count, &unused));
    if (__builtin_mul_overflow(header->count, header->item_size, &header->data_size) ||
        header->data_size > SIZE_MAX / 4)
        return error_invalid("its .npy header gives a size that no file can have");
    return NULL;
}

size_t npy_measure(const tensor_source *source)
{
    npy_header header;
    plumb_error *err = read_header(source, &header);
    size_t size = err ? 0 : header.offset + header.data_size;
    plumb_error_free(err);
    return size;
}

static plumb_error *read_strings(const npy_header *header, const uint8_t *bytes, arena *pool,
                                 plumb_tensor **out)
{
    plumb_string *strings;
    TRY(ARENA_NEW(pool, strings, header->count));
    for (size_t i = 0; i < header->count; i++, bytes += header->item_size) {
        buffer text = {0};
        for (size_t at = 0; header->unicode && at < header->item_size; at += 4) {
            uint32_t c = (uint32_t)load_le(bytes + at, 4);
            c = header->big_endian ? __builtin_bswap32(c) : c;
            utf8_add(&text, c > 0x10ffff ? 0xfffd : c);
        }
        if (!header->unicode)
            buffer_add(&text, bytes, header->item_size);
        while (text.size && !text.data[text.size - 1])
            text.size--;
        strings[i].size = text.size;
        if (!(strings[i].data = buffer_finish(&text, pool)))
            return error_no_memory();
    }
    return plumb_tensor_new(PLUMB_STRING, header->rank, header->dims, strings, out);
}

static plumb_error *read_converted(const npy_header *header, const tensor_source *source,
                                   arena *pool, plumb_tensor **out)
{
    plumb_tensor *raw;
    const void *data;
    uint8_t *swapped;
    TRY(tensor_view(PLUMB_UINT8, 1, &(int64_t){(int64_t)header->data_size}, source, &raw));
    TRY(tensor_keep(pool, raw));
    TRY(plumb_tensor_data(raw, &data));
    if (header->dtype == PLUMB_STRING)
        return read_strings(header, data, pool, out);
    TRY(tensor_alloc(header->dtype, header->rank, header->dims, out, &swapped));
    size_t part = header->item_size / (dtype_of(header->dtype)->kind == KIND_COMPLEX ? 2 : 1);
    for (size_t i = 0; i < header->data_size; i++)
        swapped[i] = ((const uint8_t *)data)[i ^ (part - 1)];
    return NULL;
}

plumb_error *npy_read(const tensor_source *source, plumb_tensor **out)
{
    npy_header header;
    int reversed[PLUMB_MAX_RANK];
    arena pool = {0};
    *out = NULL;
    TRY(read_header(source, &header));
    blob_evict(source->owner, source->stored);
    tensor_source data = *source;
    data.skip = header.offset;
    const npy_header stated = header;
    for (int i = 0; header.fortran && i < header.rank; i++) {
        reversed[i] = header.rank - 1 - i;
        header.dims[i] = stated.dims[reversed[i]];
    }
    plumb_error *err = header.big_endian || header.dtype == PLUMB_STRING
                           ? read_converted(&header, &data, &pool, out)
                           : tensor_view(header.dtype, header.rank, header.dims, &data, out);
    arena_free(&pool);
    if (!err && header.fortran) {
        plumb_tensor *stored = *out;
        err = tensor_transpose(stored, reversed, out);
        plumb_tensor_free(stored);
    }
    return err;
}

static plumb_error *write_header(const plumb_tensor *tensor, const char *descr, byte_sink *take,
                                 void *context)
{
    buffer text = {0};
    buffer_add(&text, NPY_MAGIC "\1\0\0\0", 10);
    buffer_printf(&text, "{'descr': '%s', 'fortran_order': False, 'shape': ", descr);
    shape_text(&text, tensor->rank, tensor->dims);
    buffer_puts(&text, ", }");
    buffer_repeat(&text, ' ', 63 - text.size % 64);
    buffer_puts(&text, "\n");
    plumb_error *err = buffer_error(&text);
    if (!err) {
        memcpy(text.data + 8, &(uint16_t){(uint16_t)(text.size - 10)}, 2);
        take(context, (span){(const uint8_t *)text.data, text.size});
    }
    buffer_free(&text);
    return err;
}

/* As str where every element is UTF-8, and else as bytes. */
static plumb_error *write_strings(const plumb_tensor *tensor, byte_sink *take, void *context)
{
    const void *data;
    size_t most_bytes = 1, most_characters = 1;
    bool unicode = true;
    char descr[32];
    TRY(plumb_tensor_data(tensor, &data));
    const plumb_string *strings = data;
    for (size_t i = 0; i < tensor->count; i++) {
        size_t characters = 0;
        if (strings[i].size && !strings[i].data[strings[i].size - 1])
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "string %zu ends in a zero byte, which NumPy's format would "
                                   "drop; keep such bytes in a tensor of uint8",
                                   i);
        for (size_t at = 0; at < strings[i].size; at++)
            characters += (strings[i].data[at] & 0xc0) != 0x80;
        most_characters = MAX(most_characters, characters);
        most_bytes = MAX(most_bytes, strings[i].size);
        unicode &= utf8_is_valid((span){(const uint8_t *)strings[i].data, strings[i].size});
    }
    size_t width = unicode ? most_characters : most_bytes;
    snprintf(descr, sizeof descr, "%s%zu", unicode ? "<U" : "|S", width);
    TRY(write_header(tensor, descr, take, context));
    for (size_t i = 0; i < tensor->count; i++) {
        span rest = {(const uint8_t *)strings[i].data, strings[i].size};
        for (size_t at = 0; at < width; at++) {
            uint32_t c = 0;
            if (unicode && rest.size)
                c = utf8_next(&rest);
            else if (!unicode && at < rest.size)
                c = rest.data[at];
            take(context, (span){(const uint8_t *)&c, unicode ? 4 : 1});
        }
    }
    return NULL;
}

plumb_error *npy_write(const plumb_tensor *tensor, byte_sink *take, void *context)
{
    plumb_tensor *plain;
    char descr[8];
    if (tensor->dtype == PLUMB_STRING)
        return write_strings(tensor, take, context);
    TRY(tensor_cast(tensor, dtype_for_numpy(tensor->dtype), &plain));
    const dtype_info *type = dtype_of(plain->dtype);
    snprintf(descr, sizeof descr, "%c%s", type->bits == 8 ? '|' : '<', type->numpy);
    plumb_error *err = write_header(plain, descr, take, context);
    if (!err)
        err = tensor_stream(plain, take, context);
    plumb_tensor_free(plain);
    return err;
}

plumb_error *npy_restore_dtype(span name, plumb_tensor **tensor)
{
    char text[32];
    plumb_dtype dtype;
    plumb_tensor *wide = *tensor;
    *tensor = NULL;
    snprintf(text, sizeof text, "%.*s", (int)MIN(name.size, sizeof text), name.data);
    plumb_error *err = plumb_dtype_parse(text, &dtype);
    if (!err)
        err = tensor_cast(wide, dtype, tensor);
    plumb_tensor_free(wide);
    return err;
}
