/* The grammar of flags' values. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "cli/args.h"
#include "plumb/rewrite.h"

typedef struct {
    const char *name; /* NULL sets the default. */
    const char *value;
} named_value;

/* Splits [NAME:]VALUE at the last colon. */
plumb_error *parse_named(arena *pool, const char *word, named_value *out);
plumb_error *parse_number(const char *text, long double *out);
/* These read a flag's last value, and leave *out alone if the flag is absent. */
plumb_error *flag_number(const arguments *args, const char *name, long double *out);
plumb_error *flag_choice(const arguments *args, const char *name, plumb_names choices, size_t *out);
plumb_error *flag_count(const arguments *args, const char *name, size_t least, size_t most,
                        size_t *out);
/* An integer, or a number with K, M or G after it. */
plumb_error *parse_bytes(const char *text, size_t *out);
/* NAME:[1,3,-1], or the older NAME,1x3. */
plumb_error *parse_shape(arena *pool, const char *word, plumb_input_shape *out);
/* NAME:SHAPE:TYPE, or without `with_shape` NAME:TYPE. Either part may be `auto` or left out. */
plumb_error *parse_spec(arena *pool, const char *word, bool with_shape, plumb_tensor_spec *out);
/* [NAME:][LOW,HIGH]. */
plumb_error *parse_range(arena *pool, const char *word, plumb_input_range *out);
/* The index of a word among the choices, ignoring letter case. */
plumb_error *parse_choice(const char *word, plumb_names choices, size_t *out);

#define CHOICES(...) \
    ((plumb_names){(const char *const[]){__VA_ARGS__}, \
                   COUNT_OF(((const char *const[]){__VA_ARGS__}))})

#endif
