/* Offsets and signatures are those of PKWARE's APPNOTE, section 4.3. */
#include "format/zip.h"

#include <libdeflate.h>

#include "base/memory.h"
#include "base/text.h"

#define LOCAL_HEADER "PK\3\4"
#define DIRECTORY_ENTRY "PK\1\2"
#define END_RECORD "PK\5\6"
#define END_RECORD_64 "PK\6\6"
#define END_LOCATOR_64 "PK\6\7"

enum { LOCAL_SIZE = 30, ENTRY_SIZE = 46, END_SIZE = 22, END_64_SIZE = 56, LOCATOR_SIZE = 20 };
enum { STORED = 0, DEFLATED = 8, ENCRYPTED_FLAG = 1, UTF8_FLAG = 1 << 11, ZIP64_VERSION = 45 };
enum { DEFLATE_BEST_RATIO = 1032 };

static bool checksum_holds(span stored, uint32_t checksum)
{
    return libdeflate_crc32(0, stored.data, stored.size) == checksum;
}

static const tensor_codec checked = {.verify = checksum_holds};

static plumb_error *damaged(void)
{
    return error_invalid("the archive is cut short or damaged; save or copy it again");
}

/* The record of that signature and size at `offset`, or NULL. */
static const uint8_t *record_at(span bytes, uint64_t offset, const char *signature, size_t size)
{
    bool fits = offset <= bytes.size && size <= bytes.size - offset;
    return fits && span_starts(span_from(bytes, offset), signature) ? bytes.data + offset : NULL;
}

bool zip_is_likely(span bytes)
{
    return span_starts(bytes, LOCAL_HEADER) || span_starts(bytes, END_RECORD) ||
           span_starts(bytes, END_RECORD_64);
}

static plumb_error *inflate_member(arena *pool, uint64_t size, tensor_source *source)
{
    blob *plain;
    TRY(blob_new(size, &plain));
    TRY(blob_keep(pool, plain));
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    if (!inflater)
        return error_no_memory();
    bool sound = libdeflate_deflate_decompress(inflater, source->stored.data, source->stored.size,
                                               plain->data, size, NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    blob_evict(source->owner, source->stored);
    sound = sound && checksum_holds(blob_span(plain), source->checksum);
    *source = (tensor_source){plain, blob_span(plain)};
    return sound ? NULL : damaged();
}

/* Size, stored size and offset: each that does not fit 32 bits is in the ZIP64 extra field. */
static void widen_numbers(span extra, uint64_t numbers[3])
{
    while (extra.size >= 4) {
        size_t size = MIN(load_le(extra.data + 2, 2), extra.size - 4), at = 0;
        for (int i = 0; i < 3 && load_le(extra.data, 2) == 1; i++) {
            if (numbers[i] == UINT32_MAX && at + 8 <= size) {
                numbers[i] = load_le(extra.data + 4 + at, 8);
                at += 8;
            }
        }
        extra = span_from(extra, 4 + size);
    }
}

static plumb_error *read_member(arena *pool, blob *owner, span bytes, uint64_t *offset,
                                zip_member *out)
{
    const uint8_t *entry = record_at(bytes, *offset, DIRECTORY_ENTRY, ENTRY_SIZE);
    if (!entry)
        return damaged();
    span name = {entry + ENTRY_SIZE, load_le(entry + 28, 2)};
    size_t extra_size = load_le(entry + 30, 2), comment_size = load_le(entry + 32, 2);
    *offset += ENTRY_SIZE + name.size + extra_size + comment_size;
    if (*offset > bytes.size)
        return damaged();
    out->comment = (span){name.data + name.size + extra_size, comment_size};
    if (!(out->name = arena_text(pool, name.data, name.size)))
        return error_no_memory();

    uint64_t numbers[] = {load_le(entry + 24, 4), load_le(entry + 20, 4), load_le(entry + 42, 4)};
    widen_numbers((span){name.data + name.size, extra_size}, numbers);
    const uint8_t *local = record_at(bytes, numbers[2], LOCAL_HEADER, LOCAL_SIZE);
    if (!local)
        return damaged();
    uint64_t start = numbers[2] + LOCAL_SIZE + load_le(local + 26, 2) + load_le(local + 28, 2);
    if (start > bytes.size || numbers[1] > bytes.size - start)
        return damaged();
    out->source = (tensor_source){
        owner, {bytes.data + start, numbers[1]}, 0, &checked, (uint32_t)load_le(entry + 16, 4)};
    blob_evict(owner, (span){local, start - numbers[2] + numbers[1]});
    uint64_t method = load_le(entry + 10, 2);
    if ((load_le(entry + 8, 2) & ENCRYPTED_FLAG) || (method != STORED && method != DEFLATED))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "'%s' is encrypted, or compressed by another method than deflate; "
                               "save it with numpy.savez",
                               out->name);
    out->deflated = method == DEFLATED;
    out->size = out->deflated ? numbers[0] : numbers[1];
    return out->size / DEFLATE_BEST_RATIO > numbers[1] ? damaged() : NULL;
}

/* Members that overlap could make a file stand for the square of its size. */
static plumb_error *check_sizes(const zip_archive *archive, size_t file_size)
{
    size_t stored = 0, inflated = 0;
    for (size_t i = 0; i < archive->members.count; i++) {
        const zip_member *member = &archive->members.items[i];
        if ((stored += member->source.stored.size) > file_size)
            return error_invalid("its members overlap, so it is damaged; save or copy it again");
        inflated += member->deflated ? member->size : 0;
    }
    if (memory_lacks(inflated))
        return plumb_error_new(PLUMB_NO_MEMORY,
                               "it inflates to %.1f GB, and the machine has %.1f GB free; save it "
                               "with numpy.savez, whose arrays need not fit in memory",
                               (double)inflated / 1e9, (double)memory_available() / 1e9);
    return NULL;
}

plumb_error *zip_read(arena *pool, blob *owner, span bytes, zip_archive *out)
{
    const uint8_t *end = NULL;
    *out = (zip_archive){0};
    for (size_t back = END_SIZE; !end && back <= MIN(bytes.size, END_SIZE + UINT16_MAX); back++)
        end = record_at(bytes, bytes.size - back, END_RECORD, END_SIZE);
    if (!end)
        return damaged();
    size_t end_at = (size_t)(end - bytes.data);
    uint64_t count = load_le(end + 10, 2), offset = load_le(end + 16, 4);
    out->comment = (span){end + END_SIZE, load_le(end + 20, 2)};
    if (out->comment.size > bytes.size - end_at - END_SIZE)
        return damaged();
    const uint8_t *locator = record_at(bytes, end_at - LOCATOR_SIZE, END_LOCATOR_64, LOCATOR_SIZE);
    if (locator) {
        if (!(end = record_at(bytes, load_le(locator + 8, 8), END_RECORD_64, END_64_SIZE)))
            return damaged();
        count = load_le(end + 32, 8);
        offset = load_le(end + 48, 8);
    }
    for (uint64_t i = 0; i < count; i++) {
        zip_member member;
        TRY(read_member(pool, owner, bytes, &offset, &member));
        TRY(LIST_ADD(pool, &out->members, member));
    }
    TRY(check_sizes(out, bytes.size));
    for (size_t i = 0; i < out->members.count; i++)
        if (out->members.items[i].deflated)
            TRY(inflate_member(pool, out->members.items[i].size, &out->members.items[i].source));
    return NULL;
}

static void put(buffer *out, uint64_t value, size_t size)
{
    buffer_add(out, &value, size);
}

/* What a local header and a directory entry have in common. The date is 1980-01-01. */
static void put_description(buffer *out, const zip_writer *zip)
{
    put(out, ZIP64_VERSION, 2);
    put(out, utf8_is_valid(span_of(zip->name)) ? UTF8_FLAG : 0, 2);
    put(out, STORED, 2);
    put(out, 0x210000, 4);
    put(out, zip->checksum, 4);
    put(out, UINT64_MAX, 8);
    put(out, strlen(zip->name), 2);
}

plumb_error *zip_begin_member(zip_writer *zip, const char *name)
{
    enum { SIZES = 20, PADDING_ID = 0xd935 };
    buffer header = {0};
    if (strlen(name) > UINT16_MAX)
        return error_invalid("a name is longer than .npz allows; save to .json");
    zip->name = name;
    zip->checksum = 0;
    zip->header_at = writer_offset(zip->file);
    size_t padding = -(zip->header_at + LOCAL_SIZE + strlen(name) + SIZES + 4) % 64;
    buffer_puts(&header, LOCAL_HEADER);
    put_description(&header, zip);
    put(&header, SIZES + 4 + padding, 2);
    buffer_puts(&header, name);
    put(&header, 1 | (SIZES - 4) << 16, 4);
    buffer_repeat(&header, 0, SIZES - 4);
    put(&header, PADDING_ID | padding << 16, 4);
    buffer_repeat(&header, 0, padding);
    writer_add(zip->file, header.data, header.size);
    zip->data_at = writer_offset(zip->file);
    plumb_error *err = buffer_error(&header);
    buffer_free(&header);
    return err;
}

void zip_take(void *context, span bytes)
{
    zip_writer *zip = context;
    zip->checksum = libdeflate_crc32(zip->checksum, bytes.data, bytes.size);
    writer_add(zip->file, bytes.data, bytes.size);
}

void zip_end_member(zip_writer *zip, const char *comment)
{
    uint64_t size = writer_offset(zip->file) - zip->data_at,
             numbers[] = {size, size, zip->header_at};
    writer_patch(zip->file, zip->header_at + 14, &zip->checksum, 4);
    writer_patch(zip->file, zip->header_at + LOCAL_SIZE + strlen(zip->name) + 4, numbers, 16);
    buffer *out = &zip->directory;
    buffer_puts(out, DIRECTORY_ENTRY);
    put(out, ZIP64_VERSION, 2);
    put_description(out, zip);
    put(out, 4 + sizeof numbers, 2);
    put(out, strlen(comment), 2);
    put(out, 0, 8);
    put(out, UINT32_MAX, 4);
    buffer_puts(out, zip->name);
    put(out, 1 | sizeof numbers << 16, 4);
    buffer_add(out, numbers, sizeof numbers);
    buffer_puts(out, comment);
    zip->count++;
}

plumb_error *zip_finish(zip_writer *zip, const char *comment)
{
    buffer *out = &zip->directory;
    uint64_t start = writer_offset(zip->file), size = out->size;
    if (strlen(comment) > UINT16_MAX)
        return error_invalid("there are more runners than .npz can list; save to .json");
    if (zip->count) { /* NumPy knows an empty archive only by a plain end record. */
        uint64_t numbers[] = {END_64_SIZE - 12, zip->count, zip->count, size, start};
        buffer_puts(out, END_RECORD_64);
        put(out, numbers[0], 8);
        put(out, ZIP64_VERSION | ZIP64_VERSION << 16, 4);
        put(out, 0, 8);
        buffer_add(out, numbers + 1, sizeof numbers - 8);
        buffer_puts(out, END_LOCATOR_64);
        put(out, 0, 4);
        put(out, start + size, 8);
        put(out, 1, 4);
    }
    buffer_puts(out, END_RECORD);
    put(out, 0, 4);
    put(out, MIN(zip->count, UINT16_MAX) * 0x10001, 4);
    put(out, MIN(size, UINT32_MAX), 4);
    put(out, MIN(start, UINT32_MAX), 4);
    put(out, strlen(comment), 2);
    buffer_puts(out, comment);
    writer_add(zip->file, out->data, out->size);
    return buffer_error(out);
}

void zip_writer_free(zip_writer *zip)
{
    buffer_free(&zip->directory);
}
