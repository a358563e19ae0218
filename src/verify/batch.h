/* What the two halves of the batch check share. */
#ifndef VERIFY_BATCH_H
#define VERIFY_BATCH_H

#include "ops/infer.h"
#include "verify/findings.h"

typedef struct {
    arena pool;
    const runner_registry *registry;
    plumb_check_options options;
    plumb_findings *findings;
    plumb_model *model; /* With axis 0 of the batched inputs left open. */
    op_program *program;
    name_map batched; /* The inputs that have a row for each sample. */
    /* For each slot, the first tensor behind it that is made from the samples and is no larger for
     * many than for one. Or NULL. */
    const op_slot **pooled;
} batch_check;

/* Infers batches of one and of many such samples, adds what their shapes show, and sets `pooled`.
 */
plumb_error *batch_check_sizes(batch_check *b, const plumb_tensors *sample);

/* Runs a batch and its samples alone, and adds what that shows. */
plumb_error *batch_compare(batch_check *b);

#endif
