/* A device that is open for its memory alone. It stays open, since buffers outlive engines. Any
 * number of threads may use one. */
#ifndef ENGINE_SPACE_H
#define ENGINE_SPACE_H

#include <pthread.h>

#include "base/arena.h"
#include "plumb/device.h"

enum { LONGEST_SPACE_NAME = 32 };

typedef struct {
    void *memory;
    size_t size;
} spare_block;

typedef struct {
    char name[LONGEST_SPACE_NAME];
    plumb_device api;
    plumb_device_info info;
    void *device;
    pthread_mutex_t lock; /* Of the rest. It is never held while the device is called. */
    arena pool;
    LIST(void *) idle_streams;
    LIST(spare_block) spares; /* The oldest comes first. */
    size_t spare_bytes;
} space;

/* By a name such as "cuda" or "cuda:1". */
plumb_error *space_find(const char *name, space **out);

plumb_error *space_allocate(space *s, size_t size, void **out);
/* Another may be given the block at once, so all work on it must have ended. */
void space_release(space *s, void *memory, size_t size);

/* Lends a stream that has no work and no other user. */
plumb_error *space_begin(space *s, void **stream);
/* Waits for the stream, after an error too, and takes it back. Returns the first error. */
plumb_error *space_end(space *s, void *stream, plumb_error *err);

#endif
