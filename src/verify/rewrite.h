/* Checking a rewrite's work. */
#ifndef VERIFY_REWRITE_H
#define VERIFY_REWRITE_H

#include "plumb/rewrite.h"
#include "runner/runner.h"

/* `own` has the rewritten model loaded. With NULL, both run on the options' runner. */
plumb_error *verify_runner(const runner_registry *registry, const plumb_model *original,
                           const plumb_model *rewritten, plumb_runner *own,
                           const plumb_verify_options *options, plumb_result **out);
/* Runs a model once, on the first runner that can, and gives the tensors of those names. */
plumb_error *sample_tensors(arena *pool, const runner_registry *registry, const plumb_model *model,
                            plumb_names names, const plumb_verify_options *options,
                            const plumb_tensors **out);
/* Sets an absolute tolerance of `share` times the tensor's largest finite value, if it has floats,
 * and a relative one of `share`. */
plumb_error *criteria_by_scale(plumb_criteria *criteria, const char *name,
                               const plumb_tensor *tensor, double share);

/* What verifying asks of an engine for the model, given the outputs that it should have. */
plumb_error *criteria_for_engine(arena *pool, const plumb_model *model, const plumb_data *expected,
                                 const plumb_observer *observer, const plumb_criteria **out);

/* In dB: what a model in that precision is asked for, unless the user says otherwise. */
double usual_snr(plumb_dtype dtype);

#endif
