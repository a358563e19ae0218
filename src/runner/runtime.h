/* A module with its runtime opened, in this process or in a worker. */
#ifndef RUNNER_RUNTIME_H
#define RUNNER_RUNTIME_H

#include "runner/worker.h"

typedef struct runtime {
    plumb_module module; /* Cleared if the module could not be loaded. */
    const char *library;
    plumb_runtime_info info;
    worker *child; /* NULL in this process. */
    module_host host;
} runtime;

/* `library` may be NULL, and `poisoned` is for a worker. The arena closes the runtime. On failure,
 * *out holds what was learnt before it, or is NULL. */
plumb_error *runtime_open(arena *pool, const char *name, const char *library,
                          const plumb_runner_options *options, bool poisoned, runtime **out);

#endif
