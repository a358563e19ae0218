/* Bytes in a device's memory, as far as a tensor and a comparison need to know them. */
#ifndef TENSOR_DEVICE_BYTES_H
#define TENSOR_DEVICE_BYTES_H

#include <pthread.h>
#include <stdatomic.h>

#include "plumb/device.h"

typedef struct device_bytes device_bytes;

typedef struct {
    plumb_error *(*fetch)(const device_bytes *from, void *to, size_t size);
    /* As a device's `compare`. */
    plumb_error *(*compare)(const device_bytes *either, const plumb_comparison *what,
                            plumb_sums *out);
    void (*release)(device_bytes *last);
} device_bytes_methods;

struct device_bytes {
    atomic_size_t references;
    const device_bytes_methods *methods;
    const char *memory;
    char *address;
    pthread_mutex_t lock; /* So that it is fetched once. */
};

static inline void device_bytes_free(device_bytes *bytes)
{
    if (bytes && --bytes->references == 0)
        bytes->methods->release(bytes);
}

#endif
