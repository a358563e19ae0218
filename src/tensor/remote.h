/* Bytes in a device's memory, as far as a tensor and a comparison need to know them. */
#ifndef TENSOR_REMOTE_H
#define TENSOR_REMOTE_H

#include <pthread.h>
#include <stdatomic.h>

#include "plumb/device.h"

typedef struct remote remote;

typedef struct {
    plumb_error *(*fetch)(const remote *from, void *to, size_t size);
    /* As a device's `compare`. */
    plumb_error *(*compare)(const remote *either, const plumb_comparison *what, plumb_sums *out);
    void (*release)(remote *last);
} remote_methods;

struct remote {
    atomic_size_t references;
    const remote_methods *methods;
    const char *memory;
    char *address;
    pthread_mutex_t lock; /* So that it is fetched once. */
};

static inline void remote_free(remote *bytes)
{
    if (bytes && --bytes->references == 0)
        bytes->methods->release(bytes);
}

#endif
