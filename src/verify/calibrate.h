/* Lowering precision, with the runs that int8 needs. */
#ifndef VERIFY_CALIBRATE_H
#define VERIFY_CALIBRATE_H

#include "plumb/rewrite.h"
#include "runner/runner.h"

plumb_error *lower_with(const runner_registry *registry, const plumb_model *model,
                        const plumb_precision_options *options, plumb_model **out);

#endif
