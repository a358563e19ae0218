/* From a program back to its model. */
#ifndef PASSES_WRITE_H
#define PASSES_WRITE_H

#include "ops/program.h"

/* Replaces the model's graph. With `only_live`, nodes and weights that are not marked are left out.
 */
plumb_error *program_write(const op_program *program, bool only_live, plumb_model *model);

#endif
