/* Pipes: many callers batched onto a model, or onto a graph of stages. docs/pipes.md is the guide.
 */
#ifndef PLUMB_PIPE_H
#define PLUMB_PIPE_H

#include "plumb/module.h"
#include "plumb/request.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PLUMB_MAX_BATCH 4096

/* Any number of threads may call one pipe. A child of fork() must open its own. */
typedef struct plumb_pipe plumb_pipe;

typedef struct {
    const char *node;        /* NULL for a default. With no node at all, the defaults are one. */
    const char *key, *value; /* A NULL key only says that the node exists. */
} plumb_pipe_setting;

/* What one instance of a stage is opened with. It is lent for that call. */
typedef struct {
    size_t size;
    const char *node;
    const plumb_option *options; /* The node's keys and the defaults, each once. */
    size_t option_count;
    size_t instance;  /* Its number in its group. */
    size_t instances; /* In all of the node's groups. */
    void *first;      /* The group's first instance, which is closed last. NULL for that one. */
    const plumb_observer *observer;
    /* The stage may change these from 1, to the sizes of batch that it wants. A request that is run
     * again comes alone all the same. */
    size_t min, max;
} plumb_stage_setup;

/* The value of a key, or NULL. */
PLUMB_API const char *plumb_stage_option(const plumb_stage_setup *setup, const char *key);

/* A backend. One thread at a time uses an instance, and not always the same one. */
typedef struct {
    size_t size;
    const char *name;
    const char *const *keys; /* Those that it knows, and then NULL. Without a list it takes any. */
    void *context;
    /* Both may be NULL. `run` is then given the context. */
    plumb_error *(*open)(void *context, plumb_stage_setup *setup, void **instance);
    void (*close)(void *instance);
    /* Sets each "result" from the "data". A request that it leaves without one has failed softly,
     * for the cause in its "error". After an error, each request is run again alone. */
    plumb_error *(*run)(void *instance, plumb_request *const *requests, size_t count);
} plumb_stage;

typedef enum {
    PLUMB_FILTER_RUN,
    PLUMB_FILTER_SKIP,
    PLUMB_FILTER_SERIAL_SKIP,   /* Also the unbranched chain that follows. */
    PLUMB_FILTER_SUBGRAPH_SKIP, /* Also all that hangs only from this node. */
    PLUMB_FILTER_BREAK,
    PLUMB_FILTER_ERROR,
} plumb_filter_choice;

/* Decides whether a node or a stage runs. Several threads may ask at once. */
typedef struct {
    size_t size;
    const char *name;
    void *context;
    plumb_error *(*decide)(void *context, plumb_request *request, plumb_filter_choice *out);
} plumb_filter;

typedef struct {
    size_t size;
    const plumb_pipe_setting *settings; /* A later one wins. */
    size_t setting_count;
    const char *file; /* YAML or JSON, whose settings come before those. */
    /* The caller's own, which are NAME or Python[NAME] in a configuration. What they point to must
     * outlive the pipe. */
    const plumb_stage *const *stages;
    size_t stage_count;
    const plumb_filter *const *filters;
    size_t filter_count;
    const plumb_observer *observer; /* Must outlive the pipe, whose threads may tell it too. */
    /* Each thread of the pipe calls these first and last, and hands on what the first gives. */
    void *(*thread_start)(void);
    void (*thread_end)(void *started);
    /* Stops the opening, as for a runner. It must outlive the pipe, and be 0 once that is open. */
    const volatile int *stop;
} plumb_pipe_options;

/* Opens every instance and builds the engines. PLUMB_INVALID is for a model that cannot be batched,
 * a range that contradicts it, a key that is unknown or missing, and bad syntax. The caller owns
 * *out, which is NULL on failure. */
PLUMB_API plumb_error *plumb_pipe_open(const plumb_pipe_options *options, plumb_pipe **out);
/* Refuses further calls, waits for those in flight, and closes the instances. Any thread may call
 * it at any time, but for one in a stage or a callback of this pipe, which gets an error. */
PLUMB_API plumb_error *plumb_pipe_close(plumb_pipe *pipe);
/* Closes it too. No call may start once this has. */
PLUMB_API void plumb_pipe_free(plumb_pipe *pipe);

/* Answers each request in place, and waits for room in the queues. It returns when all are done,
 * with a copy of the first one's error if any failed. */
PLUMB_API plumb_error *plumb_pipe_call(plumb_pipe *pipe, plumb_request *const *requests,
                                       size_t count);
/* The same, but it asks `gives_up` some twenty times a second, on this thread. Once that says so,
 * as it must from then on, each request that is not yet answered fails with PLUMB_STOPPED, and the
 * call returns. A batch that has begun runs on for the others in it, so lent bytes must then last
 * until the pipe is closed. */
PLUMB_API plumb_error *plumb_pipe_call_unless(plumb_pipe *pipe, plumb_request *const *requests,
                                              size_t count, bool (*gives_up)(void *context),
                                              void *context);
/* Comes on a thread of the pipe, which it holds up. It may submit, and must not call. */
typedef void plumb_pipe_done(void *context, plumb_request *request);
/* Returns at once, with PLUMB_BUSY if a queue is full. Unless it fails, the request is the pipe's
 * until `done` is called, which happens exactly once. */
PLUMB_API plumb_error *plumb_pipe_submit(plumb_pipe *pipe, plumb_request *request,
                                         plumb_pipe_done *done, void *context);

typedef struct {
    size_t size;
    /* May be NULL. Its element n counts the batches of n requests, as far as there is room. */
    uint64_t *batch_sizes;
    size_t batch_size_room;
    /* The pipe fills in the rest. */
    const char *node; /* Borrowed. */
    size_t instances, max;
    size_t queued; /* Now. */
    uint64_t requests, batches;
    uint64_t failures; /* Requests that it ran and left without a result. */
    uint64_t expired;  /* Requests whose deadline passed in its queue. */
    double queue_s;    /* Summed over the requests. */
    double run_s;      /* Summed over the batches. */
} plumb_node_stats;

PLUMB_API size_t plumb_pipe_node_count(const plumb_pipe *pipe);
/* What a node has done since the pipe was opened. */
PLUMB_API plumb_error *plumb_pipe_stats(plumb_pipe *pipe, size_t node, plumb_node_stats *out);

#ifdef __cplusplus
}
#endif

#endif
