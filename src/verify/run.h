/* The whole job: load, feed, run, save and judge. */
#ifndef VERIFY_RUN_H
#define VERIFY_RUN_H

#include "plumb/run.h"
#include "runner/runner.h"

plumb_error *run_with(const runner_registry *registry, const plumb_run_options *options,
                      plumb_result **out);

#endif
