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
};

#endif
