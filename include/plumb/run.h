/* The main job: run a model on several runners and judge whether they agree. */
#ifndef PLUMB_RUN_H
#define PLUMB_RUN_H

#include "plumb/compare.h"
#include "plumb/inputs.h"
#include "plumb/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Indices of two series of results; `b` is the reference. */
typedef struct {
    size_t a, b;
} plumb_pair;

/* Where a caller's compare function puts its verdicts. */
typedef struct plumb_verdicts plumb_verdicts;
PLUMB_API plumb_error *plumb_verdicts_add(plumb_verdicts *verdicts, const char *name, bool passed);

typedef struct {
    size_t size;
    const plumb_criteria *criteria;
    const plumb_pair *pairs;   /* Default: neighbours, (0,1), (1,2) and so on. */
    size_t pair_count;         /* With `pairs` set, 0 has results only checked for NaN and Inf. */
    bool check_nan, check_inf; /* Fail if any result holds one. */
    bool fail_fast;            /* Stop at the first mismatch. */
    bool exact_names;          /* Never pair outputs by a part of the name or by position. */
    /* Pass if at least this share, up to 1, of the samples match. A sample is an iteration, or
     * with top-k or index comparison each row of one. Default: all must. */
    double min_pass_rate;
    /* Names the outputs of `b` that the output `name` of the first series must match, all of them.
     * With none it goes uncompared. The list must last until the next call. */
    plumb_error *(*map_output)(void *context, const char *name, const plumb_tensors *b,
                               plumb_names *out);
    /* Judges one iteration, in place of Plumb's pairing and criteria. */
    plumb_error *(*compare)(void *context, const plumb_tensors *a, const plumb_tensors *b,
                            plumb_verdicts *out);
    void *context;
    const plumb_observer *observer;
    /* Once it is not 0, the call ends with PLUMB_STOPPED. In a run, the default is the runners'. */
    const volatile int *stop;
    /* Integers of 32 and 64 bits must be within the absolute tolerance, and a pass that leaves
     * anything unchecked is PLUMB_INVALID. */
    bool strict;
} plumb_judge_options;

typedef struct plumb_result plumb_result;

/* Judges results that are at hand. `model` may be NULL; with it, tensors come in graph order and
 * name their nodes. A mismatch is no error; having nothing to compare or check is one. */
PLUMB_API plumb_error *plumb_judge(const plumb_data *results, const plumb_model *model,
                                   const plumb_judge_options *options, plumb_result **out);

typedef struct {
    size_t size;
    const char *model; /* May be NULL if no runner needs it, as one with a `model=` key. */
    const plumb_model_options *model_options;
    const plumb_marks *marks;
    plumb_names runners; /* Specs as for plumb_runner_open, run one after another. */
    const plumb_runner_options *runner_options;
    size_t warm_up;
    /* Inputs are `inputs` if set, else these files one after another, else generated. */
    const plumb_data *inputs;
    plumb_names load_inputs;
    const plumb_input_options *input_options;
    plumb_names load_outputs; /* Saved results, judged after the runners' own. */
    const char *save_inputs, *save_outputs;
    const char *save_model; /* With its outputs as marked. */
    const plumb_save_options *save_options;
    const plumb_judge_options *judge_options;
    const plumb_observer *observer; /* Stands in for those of the nested options. */
    plumb_dtype precision; /* PLUMB_FLOAT16 or PLUMB_BFLOAT16 lowers `model` for every runner. */
    bool infer_shapes;     /* Declare every value's shape in the model that is saved. */
    const plumb_model *loaded_model; /* In the place of `model`. It is left as it is. */
    const plumb_data *outputs;       /* Results at hand, judged after those that are loaded. */
    bool keep_data;                  /* For plumb_result_inputs and plumb_result_outputs. */
    const char *save_graphdef;       /* A copy of the TensorFlow graph that a runner has. */
} plumb_run_options;

/* All of `plumb run`. One runner with nothing to compare passes if it ran. */
PLUMB_API plumb_error *plumb_run(const plumb_run_options *options, plumb_result **out);

/* One tensor, over every pair and iteration. */
typedef struct {
    const char *name;
    const char *node, *op; /* What computes it. NULL if not known. */
    bool passed;
    double max_abs_diff, max_rel_diff; /* NaN if it holds one, or was only checked for them. */
} plumb_tensor_result;

PLUMB_API void plumb_result_free(plumb_result *result);
PLUMB_API bool plumb_result_passed(const plumb_result *result);
/* In graph order. Borrowed; NULL past the last one. */
PLUMB_API const plumb_tensor_result *plumb_result_tensor(const plumb_result *result, size_t index);
PLUMB_API size_t plumb_result_tensor_count(const plumb_result *result);
/* What the first runner was fed, and every series that was judged. Borrowed. NULL unless the run
 * had `keep_data`, and the inputs also if it had no runner. */
PLUMB_API const plumb_data *plumb_result_inputs(const plumb_result *result);
PLUMB_API const plumb_data *plumb_result_outputs(const plumb_result *result);
/* Why the verdict may say less than it seems to. Borrowed. */
PLUMB_API plumb_names plumb_result_warnings(const plumb_result *result);

/* Writes a .json, .html, .xml (JUnit) or .md report. */
PLUMB_API plumb_error *plumb_result_save(const plumb_result *result, const char *path);

#ifdef __cplusplus
}
#endif

#endif
