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
} batch_check;

/* Runs a batch and its samples alone, and adds what that shows. */
plumb_error *batch_compare(batch_check *b);

#endif
