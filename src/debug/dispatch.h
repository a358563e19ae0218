/* A search's end of its errands: it writes the orders, has the caller's executor deliver them, and
 * reads the replies. site.c is the other end. Threads may share a dispatcher.
 *
 * What goes wrong on the way is PLUMB_IO, which no search takes for the outcome of a trial. */
#ifndef DEBUG_DISPATCH_H
#define DEBUG_DISPATCH_H

#include "base/command.h"
#include "plumb/debug.h"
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

/* What a check is given. The first two may be NULL. */
typedef struct {
    const plumb_model *candidate;
    const plumb_data *inputs;
    const char *inputs_path;
    const char *info; /* What goes into its file about the iteration. The checker writes it. */
} check_subject;

/* Writes the files that a check reads. `info_path` may be NULL. */
plumb_error *check_files_save(const check_subject *subject, const char *candidate,
                              const char *info_path);

/* Runs a check, and puts its artifacts where it would have left them here. A function's answer is
 * the exit code 0 or 1. With `out` NULL, the reply is only kept for the next call that asks the
 * same. `label` tells calls apart that have no candidate. */
plumb_error *dispatch_check(dispatcher *d, arena *pool, const plumb_debug_check *check,
                            const check_subject *subject, const char *label, command_end *out);

plumb_error *site_run_with(const runner_registry *registry, plumb_site *site,
                           const plumb_site_options *options);

#endif
