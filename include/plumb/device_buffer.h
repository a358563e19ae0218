/* Arrays in a GPU's memory, which engines read and write without a copy. docs/cuda.md is the guide.
 */
#ifndef PLUMB_DEVICE_BUFFER_H
#define PLUMB_DEVICE_BUFFER_H

#include "plumb/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Row-major numbers of one type and shape. Each call has finished with the memory when it returns,
 * and other work on it must be finished before one. */
typedef struct plumb_device_buffer plumb_device_buffer;

/* The caller's memory, row-major. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of a reader. */
typedef struct {
    const char *name;
    plumb_dtype dtype;
    void *data;
    size_t size; /* In bytes: an input's own, and at least an output's. */
    int rank;    /* A run sets these for an output. */
    int64_t dims[PLUMB_OPERAND_RANK];
    /* In a run, this stands for all the above but the name. As an output it must have the type and
     * the room, and is given the shape. */
    plumb_device_buffer *on_device;
} plumb_buffer;

/* `memory` is "cuda", or "cuda:1" for another GPU. The elements are not cleared. The caller owns
 * *out, which is NULL on failure. */
PLUMB_API plumb_error *plumb_device_buffer_new(const char *memory, plumb_dtype dtype, int rank,
                                               const int64_t *dims, plumb_device_buffer **out);
/* The same for memory that stays the caller's, such as a PyTorch tensor's. */
PLUMB_API plumb_error *plumb_device_buffer_wrap(const char *memory, plumb_dtype dtype, int rank,
                                                const int64_t *dims, void *address,
                                                plumb_device_buffer **out);
/* Has `release(owner)` called when a wrapped buffer and every tensor of it are freed. */
PLUMB_API void plumb_device_buffer_set_owner(plumb_device_buffer *buffer, plumb_release *release,
                                             void *owner);
/* Waits for what others have queued on the GPU's default stream, which Plumb's do not. */
PLUMB_API plumb_error *plumb_device_buffer_wait(const plumb_device_buffer *buffer);
PLUMB_API void plumb_device_buffer_free(plumb_device_buffer *buffer);

/* Its type, shape and size, with its address on the device as `data`. */
PLUMB_API plumb_buffer plumb_device_buffer_view(const plumb_device_buffer *buffer);
/* Such as "cuda:0". */
PLUMB_API const char *plumb_device_buffer_memory(const plumb_device_buffer *buffer);
/* These refuse a host buffer of another type, shape or size. */
PLUMB_API plumb_error *plumb_device_buffer_upload(plumb_device_buffer *to,
                                                  const plumb_buffer *from);
PLUMB_API plumb_error *plumb_device_buffer_download(const plumb_device_buffer *from,
                                                    const plumb_buffer *to);

/* A tensor that shares the buffer, which must not change while the tensor lives. Any runner takes
 * it: one on that GPU as it is, and any other after a copy. Two on one GPU are compared there. */
PLUMB_API plumb_error *plumb_device_buffer_tensor(const plumb_device_buffer *buffer,
                                                  plumb_tensor **out);
/* Borrowed. NULL for a tensor in the host's memory. */
PLUMB_API const plumb_device_buffer *plumb_tensor_device_buffer(const plumb_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
