/* Which nodes a runner supports, learnt by having it load them one at a time. */
#ifndef VERIFY_CAPABILITY_H
#define VERIFY_CAPABILITY_H

#include "ops/infer.h"
#include "runner/runner.h"

/* Starts with its first five members. */
typedef struct {
    arena *pool;
    const runner_registry *registry;
    const char *spec;
    const plumb_runner_options *options;
    const inference *found;
    name_map places; /* Nodes that are alike are tried once. */
    name_list reasons;
} prober;

/* *reason is NULL if the runner loads the node. An input of unknown type is taken to be float32. */
plumb_error *probe_step(prober *probe, const op_step *step, const char **reason);
bool step_has_known_types(const inference *found, const op_step *step);

/* Nodes in a row, in an order that can run, that are all supported or all not. */
typedef struct {
    size_t first, last;
    bool supported;
} graph_part;

typedef struct {
    const plumb_model *model;
    const op_program *program;
    const inference *found;
    const char *refusal;  /* Of the whole model. NULL if it loads. */
    const char **reasons; /* For each step of the main graph, in order. */
    LIST(graph_part) parts;
} capability;

plumb_error *capability_find(arena *pool, const runner_registry *registry, const char *spec,
                             const plumb_model *model, const plumb_runner_options *options,
                             capability *out);
/* The arena owns *out, which is NULL if nothing that the part computes is used. */
plumb_error *capability_cut(arena *pool, const capability *found, graph_part part,
                            plumb_model **out);

#endif
