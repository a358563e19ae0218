/* Messages to bytes and back, over HTTP or gRPC, for the server and the client alike. */
#ifndef PROTOCOL_CODEC_H
#define PROTOCOL_CODEC_H

#include "base/buffer.h"
#include "protocol/messages.h"

/* The size of the JSON in a body that is all JSON. */
#define ALL_JSON SIZE_MAX

typedef struct {
    rpc call;
    bool grpc, reply;
} message_kind;

/* The message and its tensors' values borrow from the body, which must outlive the arena. Over gRPC
 * that comes without its prefix. A `json_size` of 0 leaves one input with the body as its `data`.
 */
plumb_error *message_read(arena *pool, message_kind kind, blob *body, size_t json_size, void **out);

/* Requests with binary data mostly repeat their JSON. This keeps the last one's. Starts as {0}. */
typedef struct {
    arena pool;
    span text; /* Empty unless `message` is whole. */
    void *message;
} known_request;

/* message_read for a request. The message may be that of `known`, so it lasts only until the next
 * call, and nothing in it may be changed but its inputs' values. */
plumb_error *message_read_again(arena *pool, message_kind kind, known_request *known, blob *body,
                                size_t json_size, void **out);

/* Appends it, over gRPC with its prefix. Tensors are written from their values. */
plumb_error *message_write(arena *pool, message_kind kind, void *message, buffer *out,
                           size_t *json_size);
/* A tensor for a message. It borrows the name and the value. */
plumb_error *wire_tensor_add(arena *pool, wire_list *list, const char *name,
                             const plumb_tensor *value);

/* compression.c */
typedef enum { CODING_NONE, CODING_GZIP, CODING_DEFLATE, CODING_UNKNOWN } coding;

extern const char *const coding_names[CODING_UNKNOWN];

coding coding_named(span name);
/* Both replace the bytes. */
plumb_error *coding_expand(coding how, size_t most, buffer *bytes);
plumb_error *coding_compress(coding how, buffer *bytes);

/* percent.c */
/* What gRPC does to an error's text, and a URL to a name. Decoding gives NULL if memory ran out,
 * and leaves %00 as it is. */
void percent_encode(buffer *out, const char *text, const char *also_plain);
char *percent_decode(arena *pool, span text);

#endif
