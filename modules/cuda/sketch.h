/* An operation graph of cuDNN's while it is put together, and the tactics and steps that come of
 * it. */
#ifndef CUDA_SKETCH_H
#define CUDA_SKETCH_H

#include "gpu.h"

typedef cudnnBackendDescriptor_t descriptor;

enum { MOST_DESCRIPTORS = 384, MOST_OPERATIONS = 12, SKETCH_KEY_BYTES = 4096, SKETCH_VARIANTS = 4 };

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
    char key[SKETCH_KEY_BYTES]; /* All that has been said of it. */
    size_t key_size;
} sketch;

descriptor sketch_start(sketch *s, cudnnBackendDescriptorType_t type);
void sketch_set(sketch *s, descriptor d, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values);
void sketch_link(sketch *s, descriptor d, cudnnBackendAttributeName_t name, descriptor other);
descriptor sketch_finish(sketch *s, descriptor d);
/* Finishes it too. */
void sketch_add_operation(sketch *s, descriptor d);

/* These are numbered as they are made, which is the order of a step's places. */
descriptor sketch_tensor(sketch *s, const plumb_operand *operand);
descriptor sketch_scalar(sketch *s, float value);
/* One that is never stored. */
descriptor sketch_virtual(sketch *s, const plumb_operand *like, plumb_dtype dtype);
/* `b` may be NULL. Returns `y`. */
descriptor sketch_pointwise(sketch *s, cudnnPointwiseMode_t mode, descriptor x, descriptor b,
                            descriptor y);

/* These two take the sketch. A tactic's number tells its variant, by the rest after dividing by
 * SKETCH_VARIANTS. The offers are copies of `like`, whose name is put at the end of theirs. */
plumb_error *sketch_offer(sketch *s, int variant, size_t most, const plumb_tactic *like,
                          offers *out);
plumb_error *sketch_add_step(sketch *s, kernel *k, int64_t tactic, const place *places);

#endif
