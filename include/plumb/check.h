/* Is a model sound, and can it be batched? docs/check.md describes both checks. */
#ifndef PLUMB_CHECK_H
#define PLUMB_CHECK_H

#include "plumb/run.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t size;
    const plumb_model_options *model_options;
    /* Default: "onnxrt" for lint, if it is installed, and "ref" for the batch check. */
    const char *runner;
    const plumb_runner_options *runner_options;
    /* Inputs are `inputs` if set, else these files, else generated with inferred ranges. */
    const plumb_data *inputs;
    plumb_names load_inputs;
    const plumb_input_options *input_options;
    const plumb_criteria *criteria; /* For the batch check. Default: what rounding explains. */
    const plumb_observer *observer;
    /* A node that lint cannot run is a fault, and an output that the batch check cannot judge an
     * error. */
    bool strict;
} plumb_check_options;

typedef enum { PLUMB_FINDING_INFO, PLUMB_FINDING_WARNING, PLUMB_FINDING_FAULT } plumb_finding_level;

typedef struct {
    plumb_finding_level level;
    const char *source;    /* The stage that found it. */
    const char *node, *op; /* NULL if it is about no one node. */
    const char *message;
} plumb_finding;

typedef struct plumb_findings plumb_findings;

/* A file that is there but is no model is a finding, not an error. The caller owns *out. */
PLUMB_API plumb_error *plumb_check_lint(const char *path, const plumb_check_options *options,
                                        plumb_findings **out);
/* The same for a model that is loaded. */
PLUMB_API plumb_error *plumb_check_lint_model(const plumb_model *model,
                                              const plumb_check_options *options,
                                              plumb_findings **out);
/* Whether each sample along axis 0 gets the answer that it would get alone. */
PLUMB_API plumb_error *plumb_check_batch(const plumb_model *model,
                                         const plumb_check_options *options, plumb_findings **out);

PLUMB_API void plumb_findings_free(plumb_findings *findings);
/* Whether none is a fault. */
PLUMB_API bool plumb_findings_passed(const plumb_findings *findings);
/* Borrowed. NULL past the last one. */
PLUMB_API const plumb_finding *plumb_findings_at(const plumb_findings *findings, size_t index);
/* Writes a .json, .html, .xml (JUnit) or .md report. */
PLUMB_API plumb_error *plumb_findings_save(const plumb_findings *findings, const char *path);

#ifdef __cplusplus
}
#endif

#endif
