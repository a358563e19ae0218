/* Making one model from another. docs/surgeon.md and docs/convert.md describe each rewrite.
 *
 * The original is left as it is and may be freed first; the two share their weights. The caller
 * owns *out, which is NULL on failure. */
#ifndef PLUMB_REWRITE_H
#define PLUMB_REWRITE_H

#include "plumb/run.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor, and what is said of it. What is not said is found out. */
typedef struct {
    const char *name;
    plumb_dtype dtype; /* PLUMB_UNDEFINED says nothing. */
    bool has_shape;
    int rank;
    const int64_t *dims;        /* A negative one is left open, */
    const char *const *symbols; /* and may have a name here. The list and its items may be NULL. */
} plumb_tensor_spec;

typedef struct {
    const char *name; /* NULL stands for every size that the data decides. */
    int64_t most;
} plumb_size_bound;

typedef struct {
    size_t size;
    /* New shapes and types for inputs. Names may hold wildcards. A new type gets a Cast. */
    const plumb_tensor_spec *inputs;
    size_t input_count;
    const plumb_marks *marks;
    const plumb_size_bound *bounds; /* Caps for the lengths of Range and TopK. */
    size_t bound_count;
    bool cleanup; /* Remove what no output needs. Folding does that too. */
    bool fold_constants;
    bool keep_shape_nodes; /* Fold nothing that comes from Shape or Size. */
    /* Fold every tensor up to this size and none above it. Default: fold what does not bloat. */
    size_t fold_max_bytes;
    bool skip_inference; /* Declare only the outputs. */
    const plumb_observer *observer;
    const volatile int *stop; /* As for a runner. */
} plumb_sanitize_options;

/* The nodes always come out sorted. */
PLUMB_API plumb_error *plumb_model_sanitize(const plumb_model *model,
                                            const plumb_sanitize_options *options,
                                            plumb_model **out);

typedef struct {
    size_t size;
    /* With none, the model's own. Any of its inputs that the part still needs is added. */
    const plumb_tensor_spec *inputs, *outputs;
    size_t input_count, output_count;
    /* Values from a run, for what inference cannot tell. May be NULL. With them, even if they are
     * none, an input whose rank stays unknown is declared without one. */
    const plumb_tensors *seen;
    const plumb_observer *observer;
} plumb_extract_options;

/* PLUMB_UNSUPPORTED means that a type is not known. */
PLUMB_API plumb_error *plumb_model_extract(const plumb_model *model,
                                           const plumb_extract_options *options, plumb_model **out);

typedef struct {
    size_t size;
    const char *op, *domain, *name; /* Only `op` is needed. */
    plumb_names inputs, outputs;    /* Tensors of the main graph. One may be in both. */
    plumb_names attributes;         /* NAME=VALUE: 1, 2.0, [1,2], [a,b] or text. */
} plumb_insert_options;

/* Adds a node in the place of those that gave its outputs. */
PLUMB_API plumb_error *plumb_model_insert(const plumb_model *model,
                                          const plumb_insert_options *options, plumb_model **out);

typedef struct {
    size_t size;
    plumb_names exclude; /* Weights to leave as they are. */
    const plumb_observer *observer;
    const volatile int *stop; /* As for a runner. */
} plumb_weight_options;

/* Zeroes the two smallest of every four weights along the axis that a product sums over. */
PLUMB_API plumb_error *plumb_model_prune(const plumb_model *model,
                                         const plumb_weight_options *options, plumb_model **out);
/* Empties the large weights, and marks them as TensorRT does. */
PLUMB_API plumb_error *plumb_model_strip(const plumb_model *model,
                                         const plumb_weight_options *options, plumb_model **out);
/* Fills those with random numbers. */
PLUMB_API plumb_error *plumb_model_reconstruct(const plumb_model *model,
                                               const plumb_weight_options *options,
                                               plumb_model **out);

typedef enum {
    PLUMB_CALIBRATE_MAX,
    PLUMB_CALIBRATE_PERCENTILE,
    PLUMB_CALIBRATE_ENTROPY
} plumb_calibration;

typedef struct {
    size_t size;
    plumb_dtype dtype; /* PLUMB_FLOAT16, PLUMB_BFLOAT16 or PLUMB_INT8. */
    /* What stays float32: nodes by their name or an output's, with wildcards, and operators. */
    plumb_names keep_nodes, keep_ops;
    /* For int8 only. */
    const plumb_data *inputs; /* To calibrate on. Not needed if the cache is there. */
    plumb_calibration calibration;
    double quantile;               /* For a percentile. Default: 0.9999. */
    const char *calibration_cache; /* Read if it exists, and else written. May be NULL. */
    const plumb_runner_options *runner_options;
    const plumb_observer *observer;
    plumb_names only_nodes; /* If there are any, every other node stays as it is. */
} plumb_precision_options;

/* The inputs and outputs keep their types. */
PLUMB_API plumb_error *plumb_model_lower(const plumb_model *model,
                                         const plumb_precision_options *options, plumb_model **out);

typedef struct {
    size_t size;
    /* Default: ONNX Runtime without its optimizer, and where that cannot run the original, "ref".
     */
    const char *runner;
    const plumb_runner_options *runner_options;
    const plumb_data *inputs; /* For the original. Default: generated, with inferred ranges. */
    const plumb_input_options *input_options;
    /* Default criteria: what rounding explains, in the coarsest type that the models use. */
    const plumb_judge_options *judge_options;
    plumb_dtype lowered_to; /* Asks instead for the signal-to-noise ratio usual for that type. */
    const plumb_observer *observer;
} plumb_verify_options;

/* Runs both models and compares the rewritten one's outputs with the original's tensors of the same
 * names. PLUMB_UNSUPPORTED means that nothing could be verified, as when the original cannot run;
 * PLUMB_RUNTIME that only the rewritten model cannot. */
PLUMB_API plumb_error *plumb_model_verify(const plumb_model *original, const plumb_model *rewritten,
                                          const plumb_verify_options *options, plumb_result **out);

#ifdef __cplusplus
}
#endif

#endif
