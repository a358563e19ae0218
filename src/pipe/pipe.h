/* What the files of a pipe share.
 *
 * A *node* is a queue and its instances, and has one or more *positions* in the graph. A request in
 * the pipe is a *flight*, with a *job* for each position. One lock guards every queue and count.
 * Stages, filters and callbacks run outside it, and values are freed outside it, since any of those
 * may need Python's lock. */
#ifndef PIPE_PIPE_H
#define PIPE_PIPE_H

#include <pthread.h>
#include <stdatomic.h>

#include "format/protobuf.h"
#include "pipe/chain.h"
#include "runner/runner.h"

enum { PIPE_MOST_INSTANCES = 1024, PIPE_MOST_QUEUED = 1 << 24 }; /* For each node. */

typedef struct pipe_node pipe_node;
typedef struct position position;
typedef struct flight flight;
typedef struct job job;
typedef struct pipe_call pipe_call;

typedef LIST(position *) position_list;

typedef struct {
    const position *source;
    const char *from, *to;
} map_pair;

struct position {
    const char *name;
    const node_config *config;
    size_t index; /* Among the pipe's, where each comes after its ancestors. */
    pipe_node *node;
    position *root;
    position_list previous, next;
    position_list route; /* Itself and all that follow, in order. */
    bool *reaches;       /* The same, by index. */
    size_t repeats;      /* How many of those that follow are at the same node. */
    const plumb_filter *filter;
    LIST(map_pair) map;
    /* For a root: the callers that have just been answered, and are likely to come again. */
    size_t returning;
    double answered_at;
};

struct job {
    flight *flight;
    position *at;
    job *next;
    plumb_request request;
    atomic_size_t pending; /* Positions before it that are not done. */
    plumb_filter_choice choice;
    bool reached;   /* The request did not end before it. */
    uint64_t group; /* Of those that may share a batch. */
    double queued_at;
};

typedef struct {
    job *first, **end;
    size_t count;
} job_list;

struct flight {
    flight *next;
    pipe_call *call;                    /* NULL if it was submitted, or its caller has given up. */
    flight *next_flying, **flying_link; /* Its place among its call's. */
    plumb_pipe_done *done;              /* NULL if nobody is left to answer. */
    void *context;
    plumb_request *request; /* The caller's, which is not touched until the flight lands. NULL once
                               the caller has given up. */
    position *entry;
    _Atomic double deadline; /* Negative once it is withdrawn. */
    double queue_s;
    _Atomic(job *) failed; /* The first with an error. */
    size_t left;           /* Jobs that are not done. */
    job jobs[];
};

typedef struct {
    pipe_node *node;
    chain *chain;
    bool busy;
    job_list batch;
    plumb_request **requests; /* Room for those of a batch. */
    bool for_thread;          /* Its thread is to run the batch. */
    pthread_cond_t wake;
} instance;

typedef struct pipe_thread {
    plumb_pipe *pipe;
    void (*body)(void *argument); /* With the lock. */
    void *argument;
    pthread_t handle;
    const struct pipe_thread *next;
} pipe_thread;

struct pipe_node {
    plumb_pipe *pipe;
    position *home; /* The one that has its name and its keys. */
    LIST(instance *) instances;
    size_t max, queue_size;
    double timeout, deadline; /* In seconds. The second is 0 for none. */
    double delay;             /* Likewise. Unless it is negative, it takes the timeout's place. */
    int_list preferred;       /* The sizes of batch that do not wait for the delay. */
    bool joins_data;
    position_list jumps; /* The roots that its stages call. */

    job_list queue;
    size_t coming;     /* Jobs that have yet to reach it. */
    size_t behind;     /* Of those, the ones that come only after a job in the queue. */
    size_t idle;       /* Instances. */
    double idle_since; /* When one last became so, with none before. */
    double usual_run;  /* In seconds. */
    size_t awaiting;   /* The queue's length when it began to wait for callers to return, or 0. */
    size_t misses;     /* Such waits in a row that have brought no one. */
    size_t impatience; /* Batches that are therefore still to leave without one. */

    plumb_node_stats stats;
};

/* A blocking call. It lives on its caller's stack. */
struct pipe_call {
    pthread_cond_t wake;
    flight *unadmitted, *flying, *landed;
    bool (*gives_up)(void *context); /* May be NULL. */
    void *context;
    double ask_at;
    bool gave_up;
    bool nested;    /* It comes from a stage, whose own requests may be what takes up the room. */
    instance *held; /* It is to run this one's batch. */
    pipe_call *next_starved;
};

struct plumb_pipe {
    arena pool;
    arena opened; /* Owns the instances' stages. */
    const runner_registry *registry;
    plumb_pipe_options options;
    unsigned generation; /* Of the process: it rises in each child. */
    catalog own;
    pipe_config config;
    position_list positions, roots;
    name_map places; /* Of the positions. */
    LIST(pipe_node *) nodes;
    name_map caches; /* How many models have named each file. */

    pthread_mutex_t lock;
    pthread_cond_t tick, quiet;
    const pipe_thread *threads;
    double alarm;
    atomic_size_t calls; /* In flight. It is raised without the lock. */
    pipe_call *starved;  /* Those that wait for room. */
    enum { PIPE_OPEN, PIPE_DRAINING, PIPE_STOPPING, PIPE_CLOSED } state;
};

static inline void jobs_add(job_list *list, job *j)
{
    j->next = NULL;
    *(list->first ? list->end : &list->first) = j;
    list->end = &j->next;
    list->count++;
}

/* Instances that are alike. */
typedef struct {
    pipe_node *node;
    chain *plan;
    size_t count, in_node;
} instance_group;

typedef LIST(instance_group) group_list;

static inline plumb_error *error_in_node(plumb_error *err, const pipe_node *node)
{
    return plumb_error_wrap(err, "node '%s'", node->home->name);
}

/* plan.c */
/* Reads the configuration, makes the graph and checks every key, in a pipe that starts as {0}. It
 * opens no stage, so there is only its `pool` to free. */
plumb_error *pipe_plan(plumb_pipe *pipe, const plumb_pipe_options *options, group_list *out);

/* open.c */
plumb_error *pipe_open_with(const runner_registry *registry, const plumb_pipe_options *options,
                            plumb_pipe **out);
/* An error in a child of the process that opened it, where its threads are gone. */
plumb_error *pipe_check_process(const plumb_pipe *pipe);

/* call.c */
/* This thread runs a batch of the first node itself, if those usually take less than `brief_s`. */
void pipe_dispatch(plumb_pipe *pipe, double brief_s);
/* From now on no batch waits for a batching_delay. */
void pipe_hurry(plumb_pipe *pipe);
/* Ends a submitted request that is waiting, with PLUMB_STOPPED. Any other goes on. */
void pipe_withdraw(plumb_pipe *pipe, const plumb_request *request);
/* How many wait in all its queues, and whether any of those is full. */
size_t pipe_backlog(plumb_pipe *pipe, bool *full);

/* graph.c */
/* Makes the positions, and for each node an empty one. */
plumb_error *pipe_graph_build(plumb_pipe *pipe);
/* Notes that a node calls the graph of a root, which must not lead back to it. */
plumb_error *graph_add_jump(plumb_pipe *pipe, const char *node, const char *root);

/* flight.c, without the lock */
/* The flight's first job is ready to be queued. */
plumb_error *flight_new(plumb_pipe *pipe, plumb_request *request, flight **out);
/* Takes a job that is done on through the graph. Each that thereby comes to its position is added
 * to `arrived`, and is done too unless its choice is PLUMB_FILTER_RUN. */
void flight_advance(job *done, job_list *arrived);
void flight_free(flight *f);
/* Answers the caller's request, and frees the flight. */
void flight_land(flight *f);
/* The same for one that never started. Takes the error. */
void flight_refuse(flight *f, plumb_error *err);
__attribute__((returns_nonnull)) plumb_error *error_late(const flight *f);

/* queue.c, with the lock */
bool queue_is_full(const pipe_node *node, const request_scheduling *scheduling);
void queue_add(pipe_node *node, job *j, double now);
/* Gives an idle instance a batch that is ready. Else NULL, and *again is lowered to when one may
 * be. */
instance *queue_take(pipe_node *node, double now, double *again);
/* Moves the jobs that are past their deadlines, and lowers *again to the next of those. */
void queue_expire(pipe_node *node, double now, job_list *expired, double *again);
/* `count` is how many of its batch were not too late to run. */
void queue_release(instance *ran, size_t count, double started, double now);
void callers_arrive(position *root);
void callers_leave(position *root, double now);

/* scheduler.c */
plumb_error *scheduler_start(plumb_pipe *pipe);
/* Hands out the batches that are ready, with the lock. `caller` may be NULL. */
void scheduler_dispatch(plumb_pipe *pipe, pipe_call *caller, double now);
/* These three with the lock. The first gives a node on its way that has no room, or NULL. */
const pipe_node *scheduler_full_node(const flight *f);
void scheduler_admit(plumb_pipe *pipe, flight *f, double now);
void scheduler_end_call(plumb_pipe *pipe);
/* Has the queues looked at by then, with the lock. */
void scheduler_set_alarm(plumb_pipe *pipe, double when);
/* Runs an instance's batch. It is entered and left with the lock. */
void scheduler_run(instance *i, pipe_call *caller);
/* Ends the threads of a pipe that is quiet. It is entered and left with the lock. */
void scheduler_stop(plumb_pipe *pipe);
/* Waits until a time of clock_seconds, which may be infinite. */
void scheduler_wait(plumb_pipe *pipe, pthread_cond_t *condition, double until);
void condition_init(pthread_cond_t *condition);

/* A stage or a callback that this thread is inside of. They nest, as on its stack. */
typedef struct pipe_frame {
    const plumb_pipe *pipe;
    const pipe_node *node; /* NULL outside a stage. */
    const struct pipe_frame *outer;
    const pipe_call *caller; /* Whose own batch it is running. May be NULL. */
} pipe_frame;

/* NULL unless this thread is inside one of that pipe's stages or callbacks. */
const pipe_frame *pipe_frame_in(const plumb_pipe *pipe);

#endif
