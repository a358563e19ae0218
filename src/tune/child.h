/* What a search has a plumb-worker do, so that a crash, a hang or a lack of memory is a result. */
#ifndef TUNE_CHILD_H
#define TUNE_CHILD_H

#include "base/path.h"
#include "base/process.h"
#include "runner/runner.h"
#include "tune/simulate.h"

/* The one packet that the worker is sent. */
typedef struct {
    enum { CHILD_SERVE, CHILD_PROBE } kind;
    char path[PATH_MAX]; /* A repository, or a model. */
    bool grpc;
    /* For a probe. */
    char inputs[PATH_MAX], outputs[PATH_MAX], runner[2 * PATH_MAX];
    int crowd; /* How many instances run at once. */
    size_t tuned_rows, most_rows;
    double longest_s; /* No batch is tried that would take longer. */
} child_request;

/* A server answers with READY, and after each further packet with its NODEs and DONE. A probe
 * answers with READY, a COST for each size of batch, and DONE. */
typedef struct {
    enum { MESSAGE_FAILED, MESSAGE_READY, MESSAGE_NODE, MESSAGE_COST, MESSAGE_DONE } kind;
    char text[2048]; /* An error's message, the server's token, or MODEL/NODE. */
    int number; /* The error's code, the port, or the rows: 0 if a node fails the batch check. */
    /* Of a batch alone and in the crowd. Or the first is the time that a node has run, or that a
     * probe took to load. */
    double seconds[2];
} child_message;

typedef struct {
    process process;
    double timeout_s; /* For each message. */
    const volatile int *stop;
} child;

/* child.c. The arena kills it. */
plumb_error *child_start(arena *pool, const child_request *request, double timeout_s,
                         const volatile int *stop, child **out);
plumb_error *child_await(child *c, child_message *out);
/* Takes an error of talking to it, and if it has died gives that instead. */
plumb_error *child_explain(child *c, plumb_error *err);
/* Has one probe, and fills in the curve's load_s and its costs, which are in the arena. After a
 * failure it holds the sizes until then. */
plumb_error *child_find_costs(const child_request *request, double timeout_s,
                              const volatile int *stop, const plumb_observer *observer, arena *pool,
                              cost_curve *out);
/* Whether an error is the search's own, as against a result of what it tried. */
bool is_fatal(const plumb_error *err);

/* child_work.c: the other side. It returns only when the channel closes. */
void child_work(const runner_registry *registry, int channel);
/* child_probe.c */
plumb_error *child_probe(arena *pool, const runner_registry *registry, const child_request *request,
                         int channel);

#endif
