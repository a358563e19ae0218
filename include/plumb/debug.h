/* Searches: for the faulty node, the nodes that need float32, and the smallest model that fails.
 * docs/debug.md describes each. The caller owns *out, which is NULL on failure. */
#ifndef PLUMB_DEBUG_H
#define PLUMB_DEBUG_H

#include "plumb/cluster.h"
#include "plumb/rewrite.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Something outside Plumb that calls each candidate good or bad. */
typedef struct {
    size_t size;
    plumb_names command; /* Run without a shell. With none, `ask` answers. */
    /* Bad is any exit code but 0, or with these one of them, or with patterns one found in what it
     * printed, or with both of those both. */
    const int *fail_codes;
    size_t fail_code_count;
    plumb_names fail_patterns;
    const int *good_codes; /* Never bad. */
    size_t good_code_count;
    double timeout_s; /* A command that takes longer is bad. Default: no limit. */
    plumb_error *(*ask)(void *context, const char *candidate, bool *good);
    /* Is shown what the command printed. May be NULL. */
    void (*show)(void *context, bool good, plumb_string out, plumb_string err);
    void *context;

    const char *candidate; /* Where the model is put for it. Default: polygraphy_debug.onnx. */
    bool keep_candidate;
    const char *iteration_info; /* A file that says which iteration it is. May be NULL. */
    plumb_names artifacts;      /* Files that are moved after each iteration, */
    const char *artifacts_dir;  /* into good/ or bad/ in here. Default: polygraphy_artifacts. */
} plumb_debug_check;

/* What every search takes. */
typedef struct {
    size_t size;
    plumb_names runners; /* The trusted one first. */
    const plumb_runner_options *runner_options;
    /* Inputs are `inputs` if set, else these files, else generated. */
    const plumb_data *inputs;
    plumb_names load_inputs;
    const plumb_input_options *input_options;
    const plumb_judge_options *judge_options;
    const plumb_debug_check *check;
    /* Trials that are found in the first file are not run again. If the two are one file, the
     * result is checked once more. */
    const char *load_state, *save_state;
    bool save_only_if_stopped;
    int jobs; /* How many trials may run at once. Default: one for each core. */
    /* Once this is not 0 the search ends, and gives the best that it has found. May be NULL. */
    const volatile int *stop;
    const plumb_observer *observer;
    /* Runs the suspect, the candidates or the check elsewhere, and `jobs` may then pass the cores.
     * The trusted runner and the judging stay here. plumb_debug_build takes none. May be NULL. */
    const plumb_executor *executor;
} plumb_search_options;

typedef struct plumb_diagnosis plumb_diagnosis;

typedef struct {
    size_t size;
    const plumb_search_options *search; /* With two runners. */
    /* A type that the suspect computes in where the graph says a wider one. */
    plumb_dtype rounding;
    const plumb_marks *marks; /* The outputs that are compared, in the place of the model's own. */
    bool charts; /* Also measure what an HTML report draws, at the cost of one more run. */
} plumb_blame_options;

PLUMB_API plumb_error *plumb_debug_blame(const plumb_model *model,
                                         const plumb_blame_options *options, plumb_diagnosis **out);

typedef enum {
    PLUMB_SEARCH_USUAL, /* For precision any set of nodes, and for reducing bisection. */
    PLUMB_SEARCH_BISECT,
    PLUMB_SEARCH_LINEAR,
} plumb_search_mode;

typedef struct {
    size_t size;
    /* Its last runner runs the candidates, and its first the original. Default: "ref". */
    const plumb_search_options *search;
    const plumb_precision_options *lowering; /* Its inputs default to those of the search. */
    plumb_search_mode mode;                  /* The other modes keep the first nodes, */
    bool reverse;                            /* or the last. */
    bool keep_in_float16;                    /* With int8: in that, and not in float32. */
    plumb_names load_outputs;                /* Saved results, in the place of the original's. */
    const char *save_trials;                 /* A folder for every candidate. May be NULL. */
} plumb_precision_search_options;

PLUMB_API plumb_error *plumb_debug_precision(const plumb_model *model,
                                             const plumb_precision_search_options *options,
                                             plumb_diagnosis **out);

typedef struct {
    size_t size;
    const plumb_search_options
        *search; /* With a check. A runner, if named, gives the true values. */
    plumb_search_mode mode;
    bool keep_inputs, keep_outputs; /* Cut nothing off at that end. */
    bool fix_input_shapes;        /* Declare the model's own inputs with the sizes that are fed. */
    const char *candidate_inputs; /* Where each candidate's true inputs are put. May be NULL. */
} plumb_reduce_options;

/* A model that the check calls good is an error. */
PLUMB_API plumb_error *plumb_debug_reduce(const plumb_model *model,
                                          const plumb_reduce_options *options,
                                          plumb_diagnosis **out);

typedef struct {
    size_t size;
    const plumb_search_options *search; /* With a check. */
    size_t iterations;                  /* Default: 100,000. */
    bool until_good, until_bad;
    bool fail_if_bad; /* Without this it passes whatever the check says, as the command does. */
} plumb_repeat_options;

PLUMB_API plumb_error *plumb_debug_repeat(const plumb_repeat_options *options,
                                          plumb_diagnosis **out);

typedef struct {
    size_t size;
    /* Its last runner is the engine, by default "cpu". Without a check, each build is compared with
     * its first, by default "ref". A check is given the engine file as its candidate. */
    const plumb_search_options *search;
    size_t iterations; /* Default: as many as try every tactic. */
    bool until_good, until_bad;
    const char
        *artifacts_dir; /* The replays go into good/ or bad/ in here. Default: as a check's. */
} plumb_build_search_options;

/* Each named node is a layer, and its detail the tactic that is wrong for it. */
PLUMB_API plumb_error *plumb_debug_build(const plumb_model *model,
                                         const plumb_build_search_options *options,
                                         plumb_diagnosis **out);

typedef struct {
    size_t size;
    /* Only its runners, their options, `jobs`, `stop` and `observer` apply. One runner alone is
     * held against "ref", and with none those that are installed are. May be NULL. */
    const plumb_search_options *search;
    size_t seed;                  /* Of the first graph. Each further one has the next. */
    size_t graphs;                /* Default: 1,000, or with a time limit as many as that allows. */
    double time_limit_s;          /* Default: none. */
    size_t nodes;                 /* A graph has from half as many to about as many. Default: 12. */
    plumb_names ops, exclude_ops; /* Default: all that can be generated. */
    plumb_names types, exclude_types; /* Of inputs and results, such as "float32". */
    /* "cleanup", "fold", "shapes", "extract", "fp16", "bf16", "int8" or "none". Default: all. */
    plumb_names passes;
    const char *save_graphs; /* A folder for every graph and its inputs. May be NULL. */
} plumb_fuzz_options;

/* Runs random graphs. It passes if all that differs is rounding or a refusal, and each runner was
 * compared on at least half of them. The named nodes are the culprits. */
PLUMB_API plumb_error *plumb_debug_fuzz(const plumb_fuzz_options *options, plumb_diagnosis **out);

typedef struct {
    const char *node; /* Its name, or if it has none its first output's. */
    const char *op;
    size_t fault; /* For a culprit. Nodes with one number are wrong only together. */
    const char
        *reason; /* For a kept node: "overflow", "underflow", "cancellation" or "rounding". */
    const char *detail;
} plumb_named_node;

PLUMB_API void plumb_diagnosis_free(plumb_diagnosis *diagnosis);
/* For blame, whether the runners agree. For the others, whether the search came to a result. */
PLUMB_API bool plumb_diagnosis_passed(const plumb_diagnosis *diagnosis);
PLUMB_API bool plumb_diagnosis_stopped(const plumb_diagnosis *diagnosis);
PLUMB_API size_t plumb_diagnosis_trials(const plumb_diagnosis *diagnosis);
/* The culprits, or the kept nodes. Borrowed; NULL past the last one. */
PLUMB_API const plumb_named_node *plumb_diagnosis_node(const plumb_diagnosis *diagnosis,
                                                       size_t index);
/* The mixed or the reduced model, and that one's true inputs. Borrowed, and NULL if there is none.
 */
PLUMB_API const plumb_model *plumb_diagnosis_model(const plumb_diagnosis *diagnosis);
PLUMB_API const plumb_data *plumb_diagnosis_inputs(const plumb_diagnosis *diagnosis);
/* The good candidate that is nearest in size to the reduced model. The same holds for it. */
PLUMB_API const plumb_model *plumb_diagnosis_good_model(const plumb_diagnosis *diagnosis);
/* Writes a .json, .html, .xml (JUnit) or .md report. */
PLUMB_API plumb_error *plumb_diagnosis_save(const plumb_diagnosis *diagnosis, const char *path);
/* Writes a bug report that stands alone for each fault: the first into the folder, and the others
 * into fault-2 and so on inside it. */
PLUMB_API plumb_error *plumb_diagnosis_save_faults(const plumb_diagnosis *diagnosis,
                                                   const char *folder);

#ifdef __cplusplus
}
#endif

#endif
