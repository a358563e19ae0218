/* 2:4 sparsity: at least two zeros in every aligned four weights along the axis that is summed
 * over. */
#ifndef PASSES_SPARSITY_H
#define PASSES_SPARSITY_H

#include "ops/program.h"

/* For each slot of the program, that axis, or -1 if it is no weight that could be sparse. */
plumb_error *sparsity_axes(arena *pool, const op_program *program, int **out);
plumb_error *weight_is_sparse(const onnx_tensor *weight, int axis, bool *out);
/* The caller owns *out. */
plumb_error *tensor_prune(const plumb_tensor *tensor, int axis, plumb_tensor **out);

#endif
