/* A runtime in a process of its own, so that its crash or hang is an error. */
#ifndef RUNNER_WORKER_H
#define RUNNER_WORKER_H

#include "runner/host.h"

typedef struct worker worker;

/* Starts plumb-worker and opens the runtime in it. The arena owns the worker and the strings of
 * `info`. A time limit of 0 is none. In a poisoned worker, memory that the runtime has not written
 * holds a pattern, so reading it goes wrong in the same way each time, and touching an empty block
 * crashes. */
plumb_error *worker_start(arena *pool, const char *module_path, const char *library,
                          const plumb_runner_options *options, bool poisoned,
                          plumb_runtime_info *info, worker **out);
/* Gives it other options. False if it has ended. */
bool worker_reuse(worker *child, const plumb_runner_options *options);
/* Takes the place of any model that it has. */
plumb_error *worker_load(worker *child, const plumb_load_request *request);
/* Takes a worker. Calls from several threads take turns. */
plumb_error *worker_run(void *context, const plumb_tensors *inputs, plumb_tensors *outputs);

/* The other side: answers until the channel closes. */
void worker_serve(int channel);

#endif
