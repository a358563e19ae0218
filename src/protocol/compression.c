/* Compressed bodies: what HTTP calls content codings. */
#include <libdeflate.h>

#include "protocol/codec.h"

const char *const coding_names[] = {"identity", "gzip", "deflate"};

coding coding_named(span name)
{
    coding how = CODING_NONE;
    while (how < CODING_UNKNOWN && !span_is_word(name, coding_names[how]))
        how++;
    return how;
}

/* Unless there is an error, the first `size` bytes of `made` take the place of `bytes`. */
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
    plumb_error *err = buffer_error(&plain);
    if (!err && result == LIBDEFLATE_INSUFFICIENT_SPACE)
        err =
            plumb_error_new(PLUMB_TOO_LARGE, "the body expands past the limit of %zu bytes", most);
    else if (!err && result != LIBDEFLATE_SUCCESS)
        err = error_invalid("the body is not valid %s", coding_names[how]);
    return replace(bytes, &plain, size, err);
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
