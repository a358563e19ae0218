/* Protobuf's wire format, to and from structs that tables describe. Bytes fields stay views of
 * the source, and fields that a table lacks are kept and written again. */
#ifndef FORMAT_PROTOBUF_H
#define FORMAT_PROTOBUF_H

#include "base/blob.h"

/* The C type of a field, or of the items of its LIST if it is repeated. */
typedef enum {
    PB_INT,     /* int64_t */
    PB_FLOAT,   /* float */
    PB_STRING,  /* const char *, never NULL once decoded. NULL is written as "" is. */
    PB_BYTES,   /* span */
    PB_MESSAGE, /* A pointer to the struct, NULL if absent. */
    /* Always repeated: spans of numbers left as they are on the wire. */
    PB_PACKED_VARINT,
    PB_PACKED_32,
    PB_PACKED_64,
} pb_type;

typedef LIST(span) span_list;
typedef LIST(int64_t) int_list;

/* The first member of every message's struct. */
typedef struct {
    uint64_t present; /* A bit for each field number that was read. Others are written if not 0. */
    span_list unknown;
} pb_head;

typedef struct pb_schema pb_schema;

typedef struct {
    uint32_t number; /* Below 64. */
    pb_type type;
    bool repeated;
    size_t offset;
    const pb_schema *schema;
    /* These two are for the forms that format/protobuf_text.h reads and writes. */
    const char *name;
    const char *const *labels; /* An enum's, from 0 and then NULL, or pb_booleans. */
} pb_field;

extern const char *const pb_booleans[];

struct pb_schema {
    size_t size;
    const pb_field *fields; /* Ends with number 0. */
    enum {
        PB_PLAIN,
        PB_ENTRY,  /* A key and a value, of which a list is a map. */
        PB_CHOICE, /* A oneof. One of a boolean, a number and a string is bare in JSON. */
        PB_OPEN,   /* It has more fields than the table, and those are passed over in text too. */
    } kind;
};

#define PB_ONE(type, number, kind, member, ...) \
    {number, kind, false, offsetof(type, member), __VA_ARGS__}
#define PB_MANY(type, number, kind, member, ...) \
    {number, kind, true, offsetof(type, member), __VA_ARGS__}
#define PB_FIELDS(...) ((const pb_field[]){__VA_ARGS__, {0}})
#define PB_SCHEMA(type, ...) {sizeof(type), PB_FIELDS(__VA_ARGS__)}

/* Any one value of a field. */
typedef union {
    int64_t integer;
    float real;
    const char *text;
    span bytes;
    void *message;
} pb_value;

/* Sets a field, or adds to one that is repeated. */
plumb_error *pb_store(arena *pool, const pb_field *field, void *message, pb_value value);
/* How many values a field has: one if it is not repeated. */
size_t pb_count(const pb_field *field, const void *message);
pb_value pb_load(const pb_field *field, const void *message, size_t index);

static inline bool pb_has(const pb_head *head, uint32_t number)
{
    return head->present >> number & 1;
}

/* Takes a varint off the front. False if it is cut short or too long. */
bool pb_varint(span *rest, uint64_t *out);

/* An empty message, or NULL if memory ran out. */
void *pb_new(arena *pool, const pb_schema *schema);

typedef struct {
    arena *pool;
    const blob *source; /* What is passed over in it is evicted. May be NULL. */
    /* Told of each nested message as it is made, before it is filled. May be NULL. */
    plumb_error *(*created)(void *context, const pb_schema *schema, void *message);
    void *context;
    /* How many more bytes of memory the message may take, which is counted down. May be NULL. */
    size_t *allowance;
} pb_decoder;

/* Merges `bytes` into a message from pb_new. */
plumb_error *pb_decode(const pb_decoder *decoder, const pb_schema *schema, span bytes,
                       void *message);

/* A deep copy that shares only strings and bytes with the original. `created` is told of every
 * message in it, the outermost too, once that is filled. */
plumb_error *pb_clone(const pb_decoder *cloner, const pb_schema *schema, const void *message,
                      void **out);

typedef struct {
    byte_sink *take; /* NULL only counts. */
    void *sink;
    /* Gives the message to write in place of a nested one. May be NULL. */
    const void *(*replace)(void *context, const pb_schema *schema, const void *message);
    void *context;
    bool proto3; /* Its readers refuse a string that is not UTF-8, so each such byte becomes '?'. */
} pb_encoder;

/* Returns the size. */
uint64_t pb_encode(const pb_encoder *encoder, const pb_schema *schema, const void *message);

#endif
