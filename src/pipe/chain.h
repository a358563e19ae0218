/* What one instance of a node runs: a stage, or a sequence of chains. */
#ifndef PIPE_CHAIN_H
#define PIPE_CHAIN_H

#include "pipe/catalog.h"
#include "pipe/expression.h"

typedef struct chain chain;
struct chain {
    const plumb_filter *filter; /* Comes before it in a sequence. */
    const plumb_stage *stage;   /* NULL for a sequence. */
    LIST(chain *) parts;
    bool built_in;
    option_list options;
    /* Once it is open. */
    void *state;
    size_t min, max;
    bool joins_data; /* The stage that takes batches is the first, so shapes should be alike. */
};

/* The keys that some stages know. Starts as {0}. */
typedef struct {
    name_map known;
    name_list names;
    bool any;
} key_set;

/* Refuses the first of the options that is not in the set. */
plumb_error *keys_check(const key_set *keys, const option_list *options);
plumb_error *keys_add(arena *pool, key_set *keys, const char *const *names);

/* Finds each stage and gives it its keys, without opening it. */
plumb_error *chain_plan(arena *pool, const catalog *own, const term *expression,
                        const option_list *options, key_set *keys, chain **out);
/* Opens a copy of a plan, which the arena closes. `first` is the group's first, or NULL. */
plumb_error *chain_open(arena *pool, const chain *plan, const chain *first, plumb_pipe *pipe,
                        const plumb_stage_setup *setup, chain **out);
/* Leaves each request with a result, an error, or the cause of a soft failure. */
void chain_run(const chain *c, plumb_request *const *requests, size_t count);

#endif
