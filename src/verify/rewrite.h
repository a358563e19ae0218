/* Checking a rewrite's work. */
#ifndef VERIFY_REWRITE_H
#define VERIFY_REWRITE_H

#include "plumb/rewrite.h"
#include "runner/runner.h"
#include "verify/tolerance.h"

/* `own` has the rewritten model loaded. With NULL, both run on the options' runner. */
plumb_error *verify_runner(const runner_registry *registry, const plumb_model *original,
                           const plumb_model *rewritten, plumb_runner *own,
                           const plumb_verify_options *options, plumb_result **out);
/* Runs a model once, on the first runner that can, and gives the tensors of those names. */
plumb_error *sample_tensors(arena *pool, const runner_registry *registry, const plumb_model *model,
                            plumb_names names, const plumb_verify_options *options,
                            const plumb_tensors **out);

#endif
