/* One node as a model of its own, to be run or tried out by a runtime. */
#ifndef PASSES_LONE_H
#define PASSES_LONE_H

#include "ops/program.h"

/* The step's inputs become "i0", "i1"..., what its bodies read keeps its name, and the outputs are
 * "o0", "o1".... `reads` has a value for each of step_read's, and gives their types: a size that is
 * not known, or with `open` any size, is left open. With `constants` a value that is constant
 * becomes a weight. The arena owns the model. */
plumb_error *lone_model(arena *pool, const op_program *program, const op_step *step,
                        const op_value *reads, bool open, bool constants, plumb_model **out);
/* The name of one of those reads, or with `output` of an output. NULL if memory ran out. */
const char *lone_name(arena *pool, const op_step *step, size_t index, bool output);
/* A text that is equal for equal models, but for the values of large weights. */
plumb_error *lone_key(arena *pool, const plumb_model *model, const char **out);

#endif
