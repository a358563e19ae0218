/* Getting inputs for a model, from wherever they are to come. */
#ifndef VERIFY_FEED_H
#define VERIFY_FEED_H

#include "graph/model.h"
#include "plumb/inputs.h"

/* As plumb_inputs_generate, for data that the arena frees. With `varied`, open sizes are not all 1.
 */
plumb_error *inputs_generate_in(arena *pool, const plumb_model *model,
                                const plumb_input_options *options, bool varied, plumb_data **out);
/* Has the options give one bound of a profile, wherever they do not name a shape themselves. */
plumb_error *inputs_within(arena *pool, const profile_record *profile, int bound,
                           plumb_input_options *options);
/* The iterations of these files, one after another. */
plumb_error *inputs_load(arena *pool, plumb_names paths, const plumb_model *model,
                         plumb_data **out);
plumb_error *inputs_fit_in(arena *pool, const plumb_model *model, const plumb_data *given,
                           const plumb_observer *observer, plumb_data **out);
/* "x (2, 3) and 2 more, 4 iterations". */
void inputs_describe(buffer *out, const plumb_data *inputs);

#endif
