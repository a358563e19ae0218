/* Telling a runner which cores and which GPU are an instance's. Keys of its own win. */
#ifndef PIPE_PLACEMENT_H
#define PIPE_PLACEMENT_H

#include "runner/spec.h"

enum { NO_GPU = -1 };

/* Leaves a runner alone that has no threads of its own. */
plumb_error *place_on_threads(arena *pool, runner_spec *spec, int64_t threads);
/* Accepts NO_GPU. */
plumb_error *place_on_gpu(arena *pool, runner_spec *spec, int64_t gpu);

#endif
