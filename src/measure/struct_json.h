/* Structs to JSON and back, by tables of their fields. */
#ifndef MEASURE_STRUCT_JSON_H
#define MEASURE_STRUCT_JSON_H

#include <stddef.h>

#include "format/json.h"
#include "plumb/study.h"

typedef enum {
    AS_TEXT, /* Null reads as "". */
    AS_TEXT_OR_NULL,
    AS_NUMBER,
    AS_COUNT,
    AS_INT,
    AS_TIME,
    AS_TRUTH,
    AS_CHOICE,
    AS_RECORD_TYPE,
    AS_ESTIMATE,
    AS_STRUCT,
    AS_POINTER,
    /* These are a pointer and then a count. */
    AS_NAMES,
    AS_STRUCTS,
    AS_POINTERS,
} field_kind;

typedef struct struct_schema struct_schema;

typedef struct {
    const char *key;
    size_t offset;
    field_kind kind;
    const struct_schema *schema;
    const char *const *choices; /* Ends with NULL. */
    double null;                /* What a number that is null stands for, if that is not NaN. */
    const char *indent; /* Gives each item a line, so that reports can be read and diffed. */
    bool (*is_shown)(const void *object); /* NULL for always. One that is not reads back as 0. */
} field;

struct struct_schema {
    size_t size;
    const field *fields; /* Ends with {0}. */
    /* Adds keys that follow from the others, and are not read. */
    void (*add_derived)(buffer *out, const void *object);
};

#define FIELD_AS(key, type, member, ...) {key, offsetof(type, member), __VA_ARGS__}
#define FIELD(type, member, ...) FIELD_AS(#member, type, member, __VA_ARGS__)

extern const struct_schema point_schema; /* In study_json.c. */

/* NULL becomes null. */
void schema_add_object(buffer *out, const struct_schema *schema, const void *object);
/* These add keys to an object that is open. An estimate has KEY and KEY_interval. */
void schema_add_fields(buffer *out, const field *fields, const void *object);
void schema_add_estimate(buffer *out, const char *key, const plumb_estimate *figure);
/* Into an object of zeros. A key may be absent, but not of the wrong type. Borrows nothing. */
plumb_error *schema_read_fields(arena *pool, const field *fields, const json *tree, void *object);

#endif
