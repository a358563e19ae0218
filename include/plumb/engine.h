/* Engines: a model fused, tuned and planned for one device. docs/engines.md describes them. */
#ifndef PLUMB_ENGINE_H
#define PLUMB_ENGINE_H

#include "plumb/device_buffer.h"
#include "plumb/rewrite.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Threads may share an engine, each with an execution of its own. All share the weights. */
typedef struct plumb_engine plumb_engine;
typedef struct plumb_execution plumb_execution;

typedef struct {
    const plumb_input_shape *items;
    size_t count;
} plumb_shapes;

/* An input that one of the three leaves out has the shape that it had in the one before, and in the
 * first profile's `min` its open sizes are 1. For a shape tensor the numbers are its values. */
typedef struct {
    plumb_shapes min, opt, max;
} plumb_profile;

typedef struct {
    size_t size;
    const char *device; /* Default: that of an engine file, and else "cpu". */
    const plumb_option *device_options;
    size_t device_option_count;
    int threads; /* Default: one for each core. */
    const plumb_profile *profiles;
    size_t profile_count;
    const char *load_tactics; /* A replay file. Nothing is timed then. */
    /* A file to be loaded that is not there counts as empty. They may be one file. */
    const char *load_timing_cache, *save_timing_cache;
    bool must_be_cached; /* A timing that the cache lacks is an error. */
    bool verify_tactics; /* Check each against the reference, and drop those that are wrong. */
    const plumb_observer *observer; /* Must outlive the engine. */
    const volatile int *stop;       /* As for a runner. */
    bool device_outputs;            /* On a GPU, plumb_execution_run leaves its outputs there. */
} plumb_engine_options;

/* A model that was loaded from an engine file brings its profiles and tactics along. The model may
 * be freed afterwards. The caller owns *out, which is NULL on failure. */
PLUMB_API plumb_error *plumb_engine_build(const plumb_model *model,
                                          const plumb_engine_options *options, plumb_engine **out);
/* plumb_model_load and then plumb_engine_build, for an engine file only. It stays verified if the
 * machine, the libraries and the tactics are those of its build. */
PLUMB_API plumb_error *plumb_engine_load(const char *path, const plumb_engine_options *options,
                                         plumb_engine **out);
/* Free its executions first. */
PLUMB_API void plumb_engine_free(plumb_engine *engine);

/* Compares it with `original` at each profile's smallest, usual and largest shapes, or on the
 * options' inputs too. The errors are those of plumb_model_verify. */
PLUMB_API plumb_error *plumb_engine_verify(plumb_engine *engine, const plumb_model *original,
                                           const plumb_verify_options *options, plumb_result **out);
PLUMB_API plumb_error *plumb_engine_save(const plumb_engine *engine, const char *path);
/* As Polygraphy's replay JSON. */
PLUMB_API plumb_error *plumb_engine_save_tactics(const plumb_engine *engine, const char *path);

typedef struct {
    const char *name;
    const char *kind; /* Such as "convolution", or "reference" for what the device does not run. */
    plumb_names nodes;
    const char
        *tactic_name; /* NULL if none is chosen ahead, as for shapes that the data decides. */
    int64_t implementation, tactic;
    const char *layout;
    plumb_dtype dtype; /* That it computes from. */
    double seconds;    /* NaN if it was not timed. */
} plumb_engine_layer;

/* In the order in which they run. Borrowed; NULL past the last layer or profile. */
PLUMB_API const plumb_engine_layer *plumb_engine_layer_at(const plumb_engine *engine,
                                                          size_t profile, size_t index);
/* What `verify_tactics` dropped, a sentence for each. Borrowed. */
PLUMB_API plumb_names plumb_engine_wrong_tactics(const plumb_engine *engine);

PLUMB_API plumb_error *plumb_execution_new(plumb_engine *engine, plumb_execution **out);
PLUMB_API void plumb_execution_free(plumb_execution *execution);
/* Its runs then watch this flag in the place of the engine's, so one thread's can be stopped alone.
 * The flag must outlive them, and may be NULL. */
PLUMB_API void plumb_execution_set_stop(plumb_execution *execution, const volatile int *stop);
/* As plumb_context_run. The first profile that holds the shapes is used. */
PLUMB_API plumb_error *plumb_execution_run(plumb_execution *execution, const plumb_tensors *inputs,
                                           plumb_tensors **out);

/* Outputs that have no buffer are not copied. At shapes that it has met before, Plumb allocates
 * nothing for this, unless a layer runs on the reference. */
PLUMB_API plumb_error *plumb_execution_run_buffers(plumb_execution *execution,
                                                   const plumb_buffer *inputs, size_t input_count,
                                                   plumb_buffer *outputs, size_t output_count);

#ifdef __cplusplus
}
#endif

#endif
