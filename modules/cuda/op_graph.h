/* An operation graph of cuDNN's while it is put together, and the tactics and steps that come of
 * it. */
#ifndef CUDA_OP_GRAPH_H
#define CUDA_OP_GRAPH_H

#include "gpu.h"

typedef cudnnBackendDescriptor_t descriptor;

enum {
    MOST_DESCRIPTORS = 384,
    MOST_OPERATIONS = 12,
    OP_GRAPH_KEY_BYTES = 4096,
    OP_GRAPH_VARIANTS = 4
};

/* Starts with the first three fields set. A failure sticks, and then nothing comes of it. */
typedef struct {
    gpu *device;
    bool tensor_cores, compiling; /* Which engines may be used. */
    bool clips;                   /* It has a ReLU, by which some engines turn a NaN into 0. */
    bool failed;
    descriptor all[MOST_DESCRIPTORS], operations[MOST_OPERATIONS];
    size_t count, operation_count, tensor_count, virtual_count;
    bool has_scalar; /* It is then the first of the tensors. */
    float scalar;
    char key[OP_GRAPH_KEY_BYTES]; /* All that has been said of it. */
    size_t key_size;
} op_graph;

descriptor op_graph_start(op_graph *g, cudnnBackendDescriptorType_t type);
void op_graph_set(op_graph *g, descriptor d, cudnnBackendAttributeName_t name,
                  cudnnBackendAttributeType_t type, int64_t count, const void *values);
void op_graph_link(op_graph *g, descriptor d, cudnnBackendAttributeName_t name, descriptor other);
descriptor op_graph_finish(op_graph *g, descriptor d);
/* Finishes it too. */
void op_graph_add_operation(op_graph *g, descriptor d);

/* These are numbered as they are made, which is the order of a step's places. */
descriptor op_graph_tensor(op_graph *g, const plumb_operand *operand);
descriptor op_graph_scalar(op_graph *g, float value);
/* One that is never stored. */
descriptor op_graph_virtual(op_graph *g, const plumb_operand *like, plumb_dtype dtype);
/* `b` may be NULL. Returns `y`. */
descriptor op_graph_pointwise(op_graph *g, cudnnPointwiseMode_t mode, descriptor x, descriptor b,
                              descriptor y);

/* These two, of cudnn_plan.c, take the graph. A tactic's number tells its variant, by the rest
 * after dividing by OP_GRAPH_VARIANTS. The offers are copies of `like`, whose name is put at the
 * end of theirs. */
plumb_error *op_graph_offer(op_graph *g, int variant, size_t most, const plumb_tactic *like,
                            offers *out);
plumb_error *op_graph_add_step(op_graph *g, kernel *k, int64_t tactic, const place *places);

#endif
