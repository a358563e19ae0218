/* What `plumb inspect` shows. The caller owns *out of each call, which is NULL on failure. */
#ifndef PLUMB_INSPECT_H
#define PLUMB_INSPECT_H

#include "plumb/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *text; /* As on the terminal. */
    const char *json; /* Each call says what it holds. */
} plumb_inspection;

PLUMB_API void plumb_inspection_free(plumb_inspection *inspection);

typedef struct {
    size_t size;
    bool layers, attributes, weights;
    bool unbounded_sizes; /* The lengths of Range and TopK that the data decides. */
} plumb_model_view;

/* {unbounded_sizes: [name]}, if those are asked for. plumb/model.h tells the rest. */
PLUMB_API plumb_error *plumb_inspect_model(const plumb_model *model, const plumb_model_view *view,
                                           plumb_inspection **out);

typedef struct {
    size_t size;
    bool all_iterations, values, histogram;
    size_t edge_items; /* Shown at each end of a long axis. Default: 3. */
    size_t line_width; /* Default: 75. */
} plumb_data_view;

/* [{series, iteration, name, dtype, shape, non_finite, min, max, mean, std, median}], for the
 * tensors that are shown. A figure that a tensor lacks is null. */
PLUMB_API plumb_error *plumb_inspect_data(const plumb_data *data, const plumb_data_view *view,
                                          plumb_inspection **out);

/* The graph that it computes, as it was lowered. Borrowed. */
PLUMB_API const plumb_model *plumb_engine_model(const plumb_engine *engine);
/* The record of its build, as docs/reports.md gives it. */
PLUMB_API plumb_error *plumb_inspect_engine(const plumb_engine *engine, plumb_inspection **out);
/* The same, without loading it onto a device. */
PLUMB_API plumb_error *plumb_inspect_engine_file(const char *path, plumb_inspection **out);

/* [{layer, implementation, tactic, name, algorithm}], for a replay file. */
PLUMB_API plumb_error *plumb_inspect_tactics(const char *path, plumb_inspection **out);
/* The same, for the tactics that bad replays have and no good one has. Each place is a file, or a
 * folder with all below it. */
PLUMB_API plumb_error *plumb_inspect_tactic_differences(const char *good, const char *bad,
                                                        const plumb_observer *observer,
                                                        plumb_inspection **out);

/* {dense: [name], sparse: [name]}, of the weights that could be 2:4 sparse. */
PLUMB_API plumb_error *plumb_inspect_sparsity(const plumb_model *model, plumb_inspection **out);

typedef struct {
    size_t size;
    const char *runner; /* Default: "onnxrt". */
    const plumb_runner_options *runner_options;
    const char *folder; /* For results.txt. May be NULL. */
    bool partitioning;  /* Also save there each run of supported or unsupported nodes. */
} plumb_capability_options;

/* {runner, refusal, nodes, unsupported: [{index, node, op, reason}], parts: [{first, last,
 * supported, file}]}. `refusal` is that of the whole model, or null if it loads. */
PLUMB_API plumb_error *plumb_inspect_capability(const plumb_model *model,
                                                const plumb_capability_options *options,
                                                plumb_inspection **out);

#ifdef __cplusplus
}
#endif

#endif
