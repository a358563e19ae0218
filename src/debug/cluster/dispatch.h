/* Running a search's trials on other machines. The words are those of plumb/cluster.h.
 *
 * An errand is one run of a runner or of a check. For each, the dispatcher writes an order, which
 * is a file with the graph, the inputs and what to do. The caller's executor, such as Ray, takes
 * that to a site (site.c), which is a process that runs it and writes a reply. Large weights are in
 * neither file: see shared_weights.h. Threads may share a dispatcher.
 *
 * What goes wrong on the way is PLUMB_IO, which no search takes for the outcome of a trial. */
#ifndef DEBUG_CLUSTER_DISPATCH_H
#define DEBUG_CLUSTER_DISPATCH_H

#include "base/command.h"
#include "debug/check_files.h"
#include "runner/runner.h"

typedef struct dispatcher dispatcher;

plumb_error *dispatcher_new(arena *pool, const plumb_executor *executor, dispatcher **out);

/* A runner's work, and then what the runner has said of itself. */
typedef struct {
    const char *spec;
    const plumb_model *model;
    double timeout_s;
    plumb_runner ran;
} remote_run;

/* As plumb_runner_collect and runner_run_once. The arena owns the texts of `ran`. */
plumb_error *dispatch_collect(dispatcher *d, arena *pool, remote_run *run, const plumb_data *inputs,
                              const char *name, plumb_data *results);
plumb_error *dispatch_once(dispatcher *d, arena *pool, remote_run *run, const plumb_tensors *inputs,
                           plumb_tensors **out);
/* As tactic_memory_about, for the engine that was built first. NULL if that is not known. */
const char *dispatch_layer_of(const dispatcher *d, const char *node);

/* Runs a check, and puts its artifacts where it would have left them here. A function's answer is
 * the exit code 0 or 1. With `out` NULL, the reply is only kept for the next call that asks the
 * same. `label` tells calls apart that have no candidate. */
plumb_error *dispatch_check(dispatcher *d, arena *pool, const plumb_debug_check *check,
                            const check_subject *subject, const char *label, command_end *out);

#endif
