/* A pipe's configuration: keys for each node, and the lists that one value can stand for. */
#ifndef PIPE_CONFIG_H
#define PIPE_CONFIG_H

#include "base/map.h"
#include "format/engine_file.h"
#include "plumb/pipe.h"

/* What TorchPipe does not count as a bad value. In Python it is a RuntimeError. */
#define error_refused(...) plumb_error_new(PLUMB_UNSUPPORTED, __VA_ARGS__)

enum { MOST_NODES = 1024 };

typedef struct {
    const char *name;
    option_list own;
    option_list all; /* With the defaults. */
} node_config;

typedef struct {
    option_list defaults;
    LIST(node_config) nodes;
    name_map places;
    bool unnamed; /* The keys that had no node are its one node. */
} pipe_config;

/* Copies every text into the arena. */
plumb_error *pipe_config_read(arena *pool, const plumb_pipe_options *options, pipe_config *out);

const char *options_get(const option_list *options, const char *key);
/* In the place of any other value. Borrows both texts. */
plumb_error *options_set(arena *pool, option_list *options, const char *key, const char *value);
/* The same for each of the others. */
plumb_error *options_update(arena *pool, option_list *options, const option_list *others);

/* settings.c */
/* The parts between separators, without the spaces around them. There is at least one. An & or
 * a | divides nothing where it is in the name of a file or folder that exists, such as R&D. */
plumb_error *setting_split(arena *pool, const char *text, char separator, name_list *out);
/* Part `index`, or the last if there are fewer. */
plumb_error *setting_part(arena *pool, const char *text, char separator, size_t index,
                          const char **out);
/* Whether it is 0 or false. Accepts NULL. */
bool setting_is_off(const char *text);
/* These leave *out alone if `text` is NULL. */
plumb_error *setting_to_integer(const char *key, const char *text, int64_t least, int64_t most,
                                int64_t *out);
plumb_error *setting_to_milliseconds(const char *key, const char *text, double *seconds);

#endif
