/* The interface that every kind of runner implements. */
#ifndef RUNNER_RUNNER_H
#define RUNNER_RUNNER_H

#include "graph/model.h"
#include "plumb/rewrite.h"
#include "runner/spec.h"

typedef struct {
    /* Both may be NULL. `run` is then given the runner's state. */
    plumb_error *(*context_new)(void *state, void **context);
    void (*context_free)(void *context);
    /* Fills empty `outputs`, and their `seconds` if it knows them. */
    plumb_error *(*run)(void *context, const plumb_tensors *inputs, plumb_tensors *outputs);
} runner_methods;

/* A runtime that stays open from one runner to the next, which saves starting it. Only the newest
 * of those runners may be used. Starts as {0}; close it when done. */
typedef struct {
    arena pool;
    const char *name, *library;
    bool poisoned;
    struct runtime *opened;
} kept_runtime;

/* The next runner then starts the runtime anew. */
void kept_runtime_close(kept_runtime *kept);

struct plumb_runner {
    arena pool; /* Owns the state. */
    const runner_methods *methods;
    void *state;
    const char *runtime;
    unsigned capabilities, generation;
    bool warms_up; /* Though it runs no graph, a first run may be slower than the rest. */
    bool tf32;     /* It was asked to round float32 products' factors to float16's digits. */
    name_list handed_over; /* The nodes that it has had ONNX Runtime compute for it. */
    size_t
        on_reference; /* How many nodes an engine has no kernel for, and leaves to the reference. */
    plumb_runner_options options;
    kept_runtime *kept; /* These two may be NULL. */
    struct tactic_memory *tactics;
};

/* Takes its keys out of `spec`, and fills in the runner. `model` may be NULL. */
typedef plumb_error *runner_opener(runner_spec *spec, const plumb_model *model,
                                   plumb_runner *runner);

typedef struct {
    const char *name;
    runner_opener *open;
} runner_kind;

/* The runners that are built in. Any other name is looked for among the modules and devices. */
typedef struct {
    const runner_kind *kinds;
    size_t count;
    runner_opener *open_device;
    kept_runtime *kept; /* These two may be NULL. */
    struct tactic_memory *tactics;
} runner_registry;

runner_opener reference_runner_open, saved_runner_open, tensorrt_runner_open, module_runner_open;

/* NULL if the caller has no runner of that name. The opener is only for one that it has. */
const plumb_own_runner *own_runner_find(const plumb_runner_options *options, const char *name);
runner_opener own_runner_open;

/* int8 needs runs on real inputs, which only a caller has. */
typedef struct {
    plumb_error *(*quantize)(const void *context, const plumb_model *model,
                             plumb_precision_options *options, plumb_model **out);
    const void *context;
} quantizer;

/* Takes the keys model=, precision= and layer_precision= out of a spec, and puts the model that
 * they ask for in the place of *model. The arena owns it. `int8` may be NULL. */
plumb_error *runner_choose_model(arena *pool, runner_spec *spec, const plumb_observer *observer,
                                 const quantizer *int8, const plumb_model **model);
/* The same from the text of a spec, for a runner that the arena frees. */
plumb_error *runner_open_in(arena *pool, const runner_registry *registry, const char *spec,
                            const plumb_model *model, const plumb_runner_options *options,
                            plumb_runner **out);
/* One inference in a context of its own. The arena owns the outputs. */
plumb_error *runner_run_once(arena *pool, plumb_runner *runner, const plumb_tensors *inputs,
                             plumb_tensors **out);
/* The spec must live until this returns. */
plumb_error *runner_open(const runner_registry *registry, runner_spec *spec,
                         const plumb_model *model, const plumb_runner_options *options,
                         plumb_runner **out);

#endif
