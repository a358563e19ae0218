/* Writing a model with its weights somewhere else, and without changing it. */
#ifndef GRAPH_WEIGHT_PLAN_H
#define GRAPH_WEIGHT_PLAN_H

#include "graph/model.h"

/* What to write in place of each of a model's tensors. */
typedef struct {
    arena *pool;
    const plumb_model *model;
    const onnx_tensor **stand_ins; /* By index. NULL leaves a tensor as it is. */
} weight_plan;

/* Starts with all weights inside the model, but for external data that was left unopened. */
plumb_error *weight_plan_new(arena *pool, const plumb_model *model, weight_plan *out);
plumb_error *weight_plan_outside(weight_plan *plan, const onnx_tensor *tensor, const char *location,
                                 uint64_t offset, uint64_t length);
/* Returns the size. With `take` NULL it only counts. */
uint64_t weight_plan_encode(const weight_plan *plan, byte_sink *take, void *sink);

typedef LIST(const onnx_tensor *) weight_list;

/* The tensors that every runtime accepts as external data: initializers and the values of Constant
 * nodes, in the main graph and its subgraphs. */
plumb_error *model_movable_weights(arena *pool, const plumb_model *model, weight_list *out);

enum { PROTOBUF_LIMIT = INT32_MAX };

#endif
