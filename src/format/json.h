/* JSON whose strings stay in the mapped file. A library would copy gigabytes of base64. */
#ifndef FORMAT_JSON_H
#define FORMAT_JSON_H

#include "base/blob.h"
#include "base/buffer.h"

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } json_type;

typedef struct json json;
struct json {
    json_type type;
    const char *key; /* In an object. */
    long double number;
    span text;
    blob *owner; /* Of `text`, if it is in the source; else that is in the arena. */
    size_t count;
    json *first, *next;
    bool bare; /* A string that has no quotes in protobuf's text, such as an enum's label. */
};

typedef struct {
    blob *owner; /* Of the text. May be NULL. */
    /* Guesses the length of the string that starts `rest`, or returns 0. If a quote is found
     * there, the string is taken unread. Asked only about members called `measured_key`. */
    size_t (*measure)(span rest);
    const char *measured_key;
    /* An array that is a member of this name has only its `text`, which has not been checked. */
    const char *unread_key;
    size_t most_values; /* 0 for no limit. */
} json_options;

/* Takes what text_decode does, and Python's NaN and Infinity. `options` may be NULL. */
plumb_error *json_parse(arena *pool, span text, const json_options *options, json **out);
/* Whether text starts as a JSON array or object does. */
bool json_is_likely(span text);

static inline bool json_is_space(uint8_t c)
{
    return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

/* The member of that name and type, or NULL. `object` may be NULL or of any type. */
const json *json_get(const json *object, const char *key, json_type type);
bool json_is_text(const json *value, const char *text);
/* Whether the value is a whole number from 0 to 2^62. Accepts NULL. */
bool json_to_size(const json *value, size_t *out);

/* The same for any that int64 holds. Leaves *out alone if it is not. */
bool json_to_integer(const json *value, int64_t *out);
/* *out is NULL unless the value is a string. Accepts NULL. */
plumb_error *json_copy_text(arena *pool, const json *value, const char **out);

/* A quoted string in ASCII, safe inside an HTML script too. NULL becomes null. */
void json_add_string(buffer *out, const char *text);
void json_add_bytes(buffer *out, span text);
void json_add_strings(buffer *out, plumb_names texts);
/* A key and its string, after `before`: the brace, comma or line end that comes first. */
void json_add_member(buffer *out, const char *before, const char *key, const char *text);
/* What is not finite becomes null. */
void json_add_number(buffer *out, double value);

#endif
