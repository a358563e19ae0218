/* Lowering precision, with the runs that int8 needs. */
#ifndef VERIFY_CALIBRATE_H
#define VERIFY_CALIBRATE_H

#include "plumb/rewrite.h"
#include "runner/runner.h"

plumb_error *lower_with(const runner_registry *registry, const plumb_model *model,
                        const plumb_precision_options *options, plumb_model **out);

/* Gives each of the model's tensors its scale, from the options' inputs or their cache. */
plumb_error *calibrate_with(const runner_registry *registry, const plumb_model *model,
                            const plumb_precision_options *options, plumb_names tensors,
                            float *scales);

/* As runner_choose_model, with int8 calibrated on these inputs. */
plumb_error *runner_lower_model(arena *pool, const runner_registry *registry, runner_spec *spec,
                                const plumb_data *inputs, const plumb_runner_options *running,
                                const plumb_model **model);

#endif
