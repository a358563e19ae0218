/* What a check found. */
#ifndef VERIFY_FINDINGS_H
#define VERIFY_FINDINGS_H

#include "ops/program.h"
#include "plumb/check.h"
#include "runner/runner.h"

struct plumb_findings {
    arena pool;
    const char *check, *model;
    LIST(plumb_finding) list;
    name_list passing, failing; /* Nodes, for lint. */
};

plumb_error *findings_new(const char *check, const char *model, plumb_findings **out);
/* Gives the caller the findings, or if there is an error frees them. */
plumb_error *findings_finish(plumb_error *err, plumb_findings **findings);
/* `step` may be NULL. */
plumb_error *findings_add(plumb_findings *findings, plumb_finding_level level, const char *source,
                          const op_step *step, const char *format, ...) PLUMB_PRINTF(5);
/* A node's name, or for one that has none what Polygraphy calls it. NULL if memory ran out. */
const char *findings_node_name(plumb_findings *findings, const op_step *step);

/* The options' inputs, fitted to the model. The arena owns them. */
plumb_error *check_inputs(arena *pool, const plumb_model *model, const plumb_check_options *options,
                          plumb_input_options drawing, bool varied, plumb_data **out);

/* Without `loaded`, it reads the file. */
plumb_error *lint_with(const runner_registry *registry, const char *path, const plumb_model *loaded,
                       const plumb_check_options *options, plumb_findings **out);
plumb_error *batch_check_with(const runner_registry *registry, const plumb_model *model,
                              const plumb_check_options *options, plumb_findings **out);

#endif
