/* The stages and filters that a configuration can name. */
#ifndef PIPE_CATALOG_H
#define PIPE_CATALOG_H

#include "base/text.h"
#include "pipe/config.h"
#include "pipe/request.h"

/* The caller's own. Starts as {0}. */
typedef struct {
    LIST(plumb_stage) stages;
    LIST(plumb_filter) filters;
} catalog;

plumb_error *catalog_read(arena *pool, const plumb_pipe_options *options, catalog *out);
/* With `own_only` the name was given as Python[NAME]. The context of a built-in stage is to be its
 * pipe. */
plumb_error *catalog_stage(arena *pool, const catalog *own, const char *name, bool own_only,
                           const plumb_stage **out, bool *built_in);
/* `text` is NAME or Python[NAME]. */
plumb_error *catalog_filter(arena *pool, const catalog *own, const char *text,
                            const plumb_filter **out);
/* A failure, and PLUMB_FILTER_ERROR, become the request's error and PLUMB_FILTER_BREAK. */
plumb_filter_choice filter_apply(const plumb_filter *filter, plumb_request *request);

#define KEYS(...) \
    (const char *const[]) \
    { \
        __VA_ARGS__ \
    }

/* Each list ends with a stage that has no name. */
extern const plumb_stage plain_stages[], image_stages[], model_stages[];

#define IDENTITY_STAGE (&plain_stages[0])

#endif
