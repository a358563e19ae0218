#ifndef ENGINE_DEVICE_BUFFER_H
#define ENGINE_DEVICE_BUFFER_H

#include "engine/space.h"
#include "plumb/device_buffer.h"
#include "tensor/device_bytes.h"

struct plumb_device_buffer {
    device_bytes bytes;
    space *space;
    plumb_buffer view;
    size_t room; /* In bytes. A run may give it a smaller shape. */
    bool wrapped;
    plumb_release *release; /* May be NULL. */
    void *owner;
};

/* NULL for a tensor on the host. */
static inline space *tensor_space(const plumb_tensor *tensor)
{
    const plumb_device_buffer *b = plumb_tensor_device_buffer(tensor);
    return b ? b->space : NULL;
}

/* It is not cleared, and is to be filled before it is shared. */
plumb_error *device_tensor_new(space *s, plumb_dtype dtype, int rank, const int64_t *dims,
                               plumb_tensor **out);
plumb_error *device_tensor_upload(space *s, const plumb_tensor *from, plumb_tensor **out);
/* Shares the elements from `offset` bytes on, with other sizes on as many axes. */
plumb_error *device_tensor_part(const plumb_tensor *whole, size_t offset, const int64_t *dims,
                                plumb_tensor **out);

#endif
