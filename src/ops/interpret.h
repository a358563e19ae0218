/* The reference interpreter. */
#ifndef OPS_INTERPRET_H
#define OPS_INTERPRET_H

#include "base/process.h"
#include "ops/frame.h"

/* Any function may be NULL. */
typedef struct {
    bool unrounded;
    double timeout_s;  /* From the opening on. 0 is none. */
    size_t most_steps; /* 0 is no limit. A step on large tensors counts as many. */
    /* Fills the outputs of a step for which the table has no kernel. `cause` says why it has none.
     */
    plumb_error *(*fall_back)(void *context, op_call *c, const char *cause);
    /* Sees each value as it is made. */
    plumb_error *(*watch)(void *context, const op_slot *slot, const op_value *value);
    /* Is told how each step of the main graph went, and takes the error. If it returns none, the
     * run goes on without the steps that need the one that failed. */
    plumb_error *(*outcome)(void *context, const op_step *step, plumb_error *err);
    void *context;
    const plumb_observer *observer;
    /* Sees each call before it is computed and again after, and may put other values into it. */
    plumb_error *(*around)(void *context, op_call *c, bool after);
    const volatile int *stop;
} run_options;

typedef struct {
    op_frame frame;
    run_options options;
    countdown time_left;
    size_t steps_run;
    uint64_t draws;
} interpreter;

/* The arena owns all that is computed. Only steps that are marked live are run. */
plumb_error *interpreter_open(arena *pool, const op_program *program, const run_options *options,
                              interpreter *out);
/* Runs the main graph on the inputs that have been put into the frame, and leaves its outputs
 * there.
 */
plumb_error *interpreter_run(interpreter *machine);
/* The same for one step, and what it reads. */
plumb_error *interpreter_run_step(interpreter *machine, const op_step *step);

#endif
