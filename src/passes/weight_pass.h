/* What pruning, stripping and reconstructing start from. They change weights, and no node. */
#ifndef PASSES_WEIGHT_PASS_H
#define PASSES_WEIGHT_PASS_H

#include "passes/edit.h"
#include "plumb/rewrite.h"

/* The arrays have an item for each slot. */
typedef struct {
    editor *e;
    plumb_weight_options options;
    bool *excluded; /* By the options. */
    int *axes;      /* As sparsity_axes gives them. */
} weight_pass;

typedef plumb_error *weight_pass_body(const weight_pass *pass);

/* Runs the body on a copy of a model, which the caller then owns. Excluding a name that no weight
 * has is an error. */
plumb_error *weight_pass_run(const plumb_model *model, weight_pass_body *body,
                             const plumb_weight_options *options, plumb_model **out);

#endif
