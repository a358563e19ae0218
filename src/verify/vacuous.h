/* Warning when a run can say less than it seems to. */
#ifndef VERIFY_VACUOUS_H
#define VERIFY_VACUOUS_H

#include "graph/model.h"
#include "tensor/data.h"
#include "verify/result.h"

plumb_error *warn_of_empty_masks(const plumb_data *inputs, const plumb_observer *observer);
/* Looks at the outputs that the model declares, or without a model at the likely ones. Unless
 * `any_value` was compared, that they are empty has been said. */
plumb_error *warn_of_flat_outputs(const data_series *series, const plumb_model *model,
                                  bool any_value, plumb_result *result);

#endif
