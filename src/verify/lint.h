/* What the two halves of lint share. The sources are Polygraphy's names for its stages. */
#ifndef VERIFY_LINT_H
#define VERIFY_LINT_H

#include "ops/infer.h"
#include "verify/findings.h"

#define BY_LOADING "onnx_loader"
#define BY_RULES "onnx_checker"
#define BY_STRUCTURE "onnx_graphsurgeon"
#define BY_RUNNING "onnxruntime"

typedef enum { NODE_UNSEEN, NODE_PASSED, NODE_SET_ASIDE, NODE_FAILED } node_outcome;

typedef struct {
    arena pool;
    plumb_check_options options;
    plumb_findings *findings;
    plumb_model *model;
    op_program *program;
    inference *found;
    node_outcome *outcomes; /* For each step. Only those of the main graph are used. */
} linter;

/* The step of the main graph that is it, or holds it. */
const op_step *outermost_step(const op_step *step);
/* Notes a fault of a step, and that its node has failed. */
plumb_error *lint_fail(linter *l, const char *source, const op_step *step, const char *message);
/* All that can be told without a run, but for the faults of single nodes. */
plumb_error *lint_graph(linter *l);
plumb_error *lint_unused(linter *l);

#endif
