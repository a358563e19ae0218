/* The search, as the C API calls it. */
#ifndef TUNE_TUNE_H
#define TUNE_TUNE_H

#include "plumb/tune.h"
#include "runner/runner.h"
#include "tune/params.h"

/* As plumb_tune, for options that have been read. It exports nothing. */
plumb_error *tune_with(const runner_registry *registry, const tune_params *params,
                       const plumb_tune_options *options, plumb_study **out);

#endif
