/* Tensors as views of shared bytes, read a block at a time. */
#ifndef TENSOR_TENSOR_H
#define TENSOR_TENSOR_H

#include "base/blob.h"
#include "base/buffer.h"
#include "tensor/device_bytes.h"
#include "tensor/dtype.h"

/* For elements that lie in a file in another form, or under a checksum. Either may be NULL. */
typedef struct {
    /* Decodes `size` bytes from `offset`, which counts the skipped ones. False if damaged. */
    bool (*decode)(span stored, size_t offset, size_t size, uint8_t *out);
    bool (*verify)(span stored, uint32_t checksum);
    size_t stored_bytes, plain_bytes; /* The ratio of the two sizes. */
} tensor_codec;

typedef struct {
    blob *owner;
    span stored;
    size_t skip; /* Decoded bytes ahead of the elements. */
    const tensor_codec *codec;
    uint32_t checksum;
} tensor_source;

struct plumb_tensor {
    atomic_size_t references;
    plumb_dtype dtype;
    int rank;
    size_t count, size; /* Elements and bytes. */
    tensor_source source;
    _Atomic(blob *) copy; /* Decoded and aligned, once that has been asked for. */
    device_bytes
        *on_device; /* Where its elements are if not in `source`. They are read from the copy. */
    int64_t dims[];
};

/* Checks a type and shape that came from outside, and gives the elements and bytes they take. */
plumb_error *shape_measure(plumb_dtype dtype, int rank, const int64_t *dims, size_t *count,
                           size_t *size);
/* As Python writes a tuple. */
void shape_text(buffer *out, int rank, const int64_t *dims);
/* The indices of the element at a row-major position, and those as a tuple. */
void position_indices(int rank, const int64_t *dims, size_t position, int64_t *indices);
void position_text(buffer *out, int rank, const int64_t *dims, size_t position);
/* "float32 (2, 3)". */
void tensor_describe(buffer *out, const plumb_tensor *tensor);
bool tensor_same_shape(const plumb_tensor *a, const plumb_tensor *b);

/* Retains the source's owner. Too few stored bytes are an error. */
plumb_error *tensor_view(plumb_dtype dtype, int rank, const int64_t *dims,
                         const tensor_source *source, plumb_tensor **out);
/* Retains the bytes. */
plumb_error *tensor_on_device(plumb_dtype dtype, int rank, const int64_t *dims, device_bytes *bytes,
                              plumb_tensor **out);
/* A cleared tensor of numbers, to be filled through *data before it is shared. */
plumb_error *tensor_alloc(plumb_dtype dtype, int rank, const int64_t *dims, plumb_tensor **out,
                          uint8_t **data);
/* Whether its one owner could write to its elements, and no one else see that. */
bool tensor_is_unshared(const plumb_tensor *tensor);
/* Hands the caller's reference to the arena. */
plumb_error *tensor_keep(arena *pool, plumb_tensor *tensor);

/* A block starts at a multiple of TENSOR_BLOCK elements and holds at most that many. Between two
 * evictions a thread reads a chunk. */
enum { TENSOR_BLOCK = 2048, TENSOR_CHUNK = 512 * TENSOR_BLOCK };

static inline size_t chunks_in(size_t count)
{
    return (count + TENSOR_CHUNK - 1) / TENSOR_CHUNK;
}

typedef struct {
    _Alignas(64) uint8_t bytes[TENSOR_BLOCK * 16];
} block_room;

/* The elements' bytes, at any alignment and perhaps in `room`. NULL if the file is damaged. */
const uint8_t *tensor_block(const plumb_tensor *tensor, size_t start, size_t count,
                            block_room *room);
/* A block of a real type as doubles. False if the file is damaged. */
bool tensor_block_doubles(const plumb_tensor *tensor, size_t start, size_t count, double *out);
/* Where the elements lie, at any alignment. Only for a tensor that is on the host and not encoded.
 */
static inline const uint8_t *tensor_plain_bytes(const plumb_tensor *tensor)
{
    return tensor->source.stored.data + tensor->source.skip;
}

/* Says that these elements have been read: see blob_evict_around. */
void tensor_evict(const plumb_tensor *tensor, size_t start, size_t count);
/* Hands all the bytes of a tensor of numbers to `take`, in order, and keeps none resident. */
plumb_error *tensor_stream(const plumb_tensor *tensor, byte_sink *take, void *context);
/* Checks the checksum, if there is one. */
plumb_error *tensor_verify(const plumb_tensor *tensor);
__attribute__((returns_nonnull)) plumb_error *error_damaged_tensor(void);

/* One element, with all the digits that its type can tell apart. */
plumb_error *tensor_element_text(buffer *out, const plumb_tensor *tensor, size_t index);

#endif
