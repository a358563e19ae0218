/* Bytes that several owners share: on the heap, or a mapped file. Counted by reference. */
#ifndef BASE_BLOB_H
#define BASE_BLOB_H

#include <stdatomic.h>
#include <string.h>

#include "base/arena.h"
#include "base/ascii.h"

/* Borrowed bytes. */
typedef struct {
    const uint8_t *data;
    size_t size;
} span;

/* Takes bytes that come in pieces. */
typedef void byte_sink(void *context, span bytes);
/* Copies to a `uint8_t *`, given by address, and moves it on. */
byte_sink cursor_take;

typedef struct {
    atomic_size_t references;
    enum { BLOB_HEAP, BLOB_PAGES, BLOB_FILE, BLOB_LENT } kind;
    uint8_t *data;
    size_t size;
    plumb_release *release; /* Of the owner of lent bytes. May be NULL. */
    void *owner;
} blob;

/* Cleared, writable and aligned for any element type. */
plumb_error *blob_new(size_t size, blob **out);
/* A read-only mapping. What cannot be mapped, such as a pipe, is read to its end. */
plumb_error *blob_open(const char *path, blob **out);
plumb_error *blob_from_fd(int fd, blob **out);
/* On failure the owner is released at once. */
plumb_error *blob_borrow(span bytes, plumb_release *release, void *owner, blob **out);
blob *blob_retain(blob *bytes);
void blob_free(blob *bytes);
/* Hands the caller's reference to the arena. */
plumb_error *blob_keep(arena *pool, blob *bytes);
/* Says that part of a mapped file has been read, so that it stops counting as this process's
 * memory. It stays readable. Does nothing to other blobs. */
void blob_evict(const blob *bytes, span part);
/* The same for parts that are read in no order: what lies around the part goes too. */
void blob_evict_around(const blob *bytes, span part);

static inline span blob_span(const blob *bytes)
{
    return (span){bytes->data, bytes->size};
}

static inline span span_from(span whole, size_t offset)
{
    return (span){whole.data + offset, whole.size - offset};
}

static inline span span_of(const char *text)
{
    return (span){(const uint8_t *)text, strlen(text)};
}

static inline bool span_starts(span bytes, const char *prefix)
{
    size_t size = strlen(prefix);
    return bytes.size >= size && memcmp(bytes.data, prefix, size) == 0;
}

/* Whether it is all of that text, in any letter case. */
static inline bool span_is_word(span bytes, const char *word)
{
    return bytes.size == strlen(word) &&
           ascii_strncasecmp((const char *)bytes.data, word, bytes.size) == 0;
}

/* A little-endian number of up to 8 bytes, at any alignment. */
static inline uint64_t load_le(const void *bytes, size_t size)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they lie");
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

#endif
