/* Types, symbolic shapes and constants, found in one sweep without running the model. */
#ifndef OPS_INFER_H
#define OPS_INFER_H

#include "ops/interpret.h"

typedef struct inference inference;

typedef struct {
    /* What the main graph's inputs are, in its order. One that is VALUE_ABSENT is as declared. May
     * be NULL. */
    const op_value *inputs;
    bool use_defaults; /* Take a weight that a caller could override as it is. */
    /* Whether to compute a step whose shape rule has run, and whose inputs are constant or only
     * looked at for their shapes. Without it, small ones are. */
    bool (*computes)(void *context, const op_call *c);
    /* Is told of each step that has been inferred. May be NULL. */
    plumb_error *(*inferred)(void *context, inference *found, const op_step *step);
    void *context;
} infer_options;

struct inference {
    op_frame frame;
    infer_options options;
    /* For each step, why it cannot run on what it is given, or NULL. In a body that may be no fault
     * of the model, since the body need never run on that. */
    const char **faults;
    interpreter *machine; /* For control flow on constants. */
};

/* The arena owns the result. `options` may be NULL. */
plumb_error *infer_program(arena *pool, const op_program *program, const infer_options *options,
                           inference **out);

/* For a caller that puts the main graph's weights and inputs into the frame, and goes through its
 * steps itself. */
plumb_error *inference_open(arena *pool, const op_program *program, const infer_options *options,
                            inference **out);
plumb_error *inference_step(inference *found, const op_step *step);

static inline op_value *inferred_value(const inference *found, const op_slot *slot)
{
    return &found->frame.values[slot->index];
}

/* The first step of the main graph that has a fault, or NULL. */
const op_step *inference_first_fault(const inference *found);

#endif
