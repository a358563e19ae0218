/* Between a runner's named tensors and the interpreter's values. A sequence `s` is `s[0]`, `s[1]`
 * and so on, and as an output also `s.length`. */
#ifndef RUNNER_EXCHANGE_H
#define RUNNER_EXCHANGE_H

#include "ops/frame.h"
#include "tensor/data.h"

/* The value of that name, or VALUE_ABSENT. It needs the tensors to stay. */
plumb_error *value_from_tensors(arena *pool, const plumb_tensors *tensors, const char *name,
                                op_value *out);
/* That a value has the type and shape that an input is declared with. */
plumb_error *value_check_fed(const op_value *value, const op_value *declared);
/* What is fed to an input of the main graph, checked against its declaration. */
plumb_error *value_from_input(arena *pool, const plumb_tensors *inputs, const op_slot *slot,
                              op_value *out);
/* Puts all of those into a new frame. */
plumb_error *frame_feed(op_frame *frame, const plumb_tensors *inputs);

typedef struct {
    bool unrounded; /* Floating-point values become float64. */
    bool as_input;  /* A sequence has no length then. */
} exchange_form;

plumb_error *value_to_tensors(arena *pool, const op_value *value, const char *name,
                              exchange_form form, plumb_tensors *into);

#endif
