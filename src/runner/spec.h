/* NAME[:key=value,...]. In a value, a backslash goes before a comma or a backslash. */
#ifndef RUNNER_SPEC_H
#define RUNNER_SPEC_H

#include "base/buffer.h"
#include "plumb/module.h"

typedef struct {
    const char *name;
    LIST(plumb_option) options;
} runner_spec;

plumb_error *spec_parse(arena *pool, const char *text, runner_spec *out);
/* Removes a key and gives its last value, or NULL. */
const char *spec_take(runner_spec *spec, const char *key);
/* The same for a whole number of at least `lowest`. Leaves *out alone if the key is not there. */
plumb_error *spec_take_number(runner_spec *spec, const char *key, int lowest, int *out);
/* These two add a key ahead of the user's own, which therefore win. */
plumb_error *spec_add_default(arena *pool, runner_spec *spec, const char *key, const char *value);
plumb_error *spec_add_number(arena *pool, runner_spec *spec, const char *key, int64_t number);
/* Appends a key to the text of a spec. */
void spec_text_add(buffer *text, const char *key, const char *value);

/* The same for several values, if there are any. */
void spec_text_add_joined(buffer *spec, const char *key, plumb_names values, const char *separator);

/* A value such as x:1x3x224. */
void spec_add_shape(buffer *text, const char *name, int rank, const int64_t *dims);

/* The last value of a key, or NULL. */
const char *spec_get(const runner_spec *spec, const char *key);
bool spec_says(const runner_spec *spec, const char *key, const char *value);
/* The text that spec_parse would read it from. NULL if memory ran out. */
const char *spec_text(arena *pool, const runner_spec *spec);
/* Has ONNX Runtime leave its weights unpacked: packing takes longer than the one run that it
 * would speed up. */
plumb_error *spec_for_one_run(arena *pool, const char *text, const char **out);
/* Refuses a runner that answers the same whatever model it is given, and so would pass any.
 * NULL, the default runner, is fine. */
plumb_error *spec_require_any_model(arena *pool, const char *text);

#endif
