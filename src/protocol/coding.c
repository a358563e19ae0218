/* Compressed bodies, and percent signs. */
#include <ctype.h>
#include <libdeflate.h>
#include <stdlib.h>

#include "protocol/codec.h"

const char *const coding_names[] = {"identity", "gzip", "deflate"};

coding coding_named(span name)
{
    coding how = CODING_NONE;
    while (how < CODING_UNKNOWN && !span_is_word(name, coding_names[how]))
        how++;
    return how;
}

static plumb_error *replace(buffer *bytes, buffer *made, size_t size, plumb_error *err)
{
    if (!err && !(err = buffer_error(made)) && made->data) {
        buffer old = *bytes;
        made->data[made->size = size] = 0;
        *bytes = *made;
        *made = old;
    }
    buffer_free(made);
    return err;
}

/* A gzip body is any number of members, and the library stops after one. This goes on from those
 * that `used` and `size` have counted. */
static enum libdeflate_result expand_members(struct libdeflate_decompressor *inflater, coding how,
                                             const buffer *packed, size_t *used, buffer *plain,
                                             size_t *size)
{
    do {
        size_t taken, made;
        enum libdeflate_result result =
            (how == CODING_GZIP ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex)(
                inflater, buffer_text(packed) + *used, packed->size - *used, plain->data + *size,
                plain->size - *size, &taken, &made);
        if (result != LIBDEFLATE_SUCCESS)
            return result;
        *used += taken;
        *size += made;
    } while (how == CODING_GZIP && *used < packed->size);
    return *used < packed->size ? LIBDEFLATE_BAD_DATA : LIBDEFLATE_SUCCESS;
}

plumb_error *coding_expand(coding how, size_t most, buffer *bytes)
{
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    enum libdeflate_result result = LIBDEFLATE_INSUFFICIENT_SPACE;
    buffer plain = {.failed = !inflater};
    size_t size = 0, used = 0;
    /* The library needs all the room at once, and nothing says truly how much that is. */
    while (result == LIBDEFLATE_INSUFFICIENT_SPACE && plain.size < most &&
           buffer_extend(&plain, MIN(3 * MAX(plain.size, bytes->size) + 1024, most - plain.size)))
        result = expand_members(inflater, how, bytes, &used, &plain, &size);
    libdeflate_free_decompressor(inflater);
    return replace(
        bytes, &plain, size,
        plain.failed || result == LIBDEFLATE_SUCCESS ? NULL
        : result == LIBDEFLATE_INSUFFICIENT_SPACE
            ? plumb_error_new(PLUMB_TOO_LARGE, "the body expands past the limit of %zu bytes", most)
            : error_invalid("the body is not valid %s", coding_names[how]));
}

plumb_error *coding_compress(coding how, buffer *bytes)
{
    struct libdeflate_compressor *deflater = libdeflate_alloc_compressor(1);
    buffer packed = {.failed = !deflater};
    size_t size = 0;
    if (buffer_extend(&packed, libdeflate_gzip_compress_bound(deflater, bytes->size)))
        size = (how == CODING_GZIP ? libdeflate_gzip_compress : libdeflate_zlib_compress)(
            deflater, buffer_text(bytes), bytes->size, packed.data, packed.size);
    libdeflate_free_compressor(deflater);
    return replace(bytes, &packed, size, NULL);
}

void percent_encode(buffer *out, const char *text, const char *also_plain)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < 128 && (isalnum(*c) || strchr("-_.~", *c) || strchr(also_plain, *c)))
            buffer_add(out, c, 1);
        else
            buffer_printf(out, "%%%02X", *c);
    }
}

char *percent_decode(arena *pool, span text)
{
    char *decoded = arena_text(pool, text.data, text.size), *to = decoded;
    for (const char *from = decoded; from && *from; from++) {
        long code = *from == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2])
                        ? strtol((char[]){from[1], from[2], 0}, NULL, 16)
                        : 0;
        *to++ = (char)(code ? code : *from);
        from += code ? 2 : 0;
    }
    if (to)
        *to = 0;
    return decoded;
}
