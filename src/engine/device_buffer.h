#ifndef ENGINE_DEVICE_BUFFER_H
#define ENGINE_DEVICE_BUFFER_H

#include "plumb/device_buffer.h"
#include "tensor/remote.h"

struct plumb_device_buffer {
    remote bytes;
    struct space *space;
    plumb_buffer view;
    size_t room; /* In bytes. A run may give it a smaller shape. */
    bool wrapped;
    plumb_release *release; /* May be NULL. */
    void *owner;
};

/* Tensors of one type and size in one device's memory, copied one after another into a new one. */
plumb_error *device_tensors_join(const plumb_tensor *const *parts, size_t count,
                                 const int64_t *dims, plumb_tensor **out);
/* Shares the elements from `offset` bytes on, with other sizes on as many axes. */
plumb_error *device_tensor_part(const plumb_tensor *whole, size_t offset, const int64_t *dims,
                                plumb_tensor **out);

#endif
