/* Between a runner's named tensors and the interpreter's values. A sequence `s` is `s[0]`, `s[1]`
 * and so on, and as an output also `s.length`. */
#ifndef RUNNER_EXCHANGE_H
#define RUNNER_EXCHANGE_H

#include "ops/frame.h"
#include "tensor/data.h"

/* The value of that name, or VALUE_ABSENT. It needs the tensors to stay. */
plumb_error *value_from_tensors(arena *pool, const plumb_tensors *tensors, const char *name,
                                op_value *out);
/* Puts the inputs of the main graph into a new frame, and checks them against their declarations.
 */
plumb_error *frame_feed(op_frame *frame, const plumb_tensors *inputs);

typedef struct {
    bool unrounded; /* Floating-point values become float64. */
    bool as_input;  /* A sequence has no length then. */
} exchange_form;

plumb_error *value_to_tensors(arena *pool, const op_value *value, const char *name,
                              exchange_form form, plumb_tensors *into);

#endif
