/* What the programs share that run a model on request. */
#ifndef BENCH_LOOPING_H
#define BENCH_LOOPING_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "plumb/plumb.h"

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline void check(plumb_error *err)
{
    if (!err)
        return;
    fprintf(stderr, "%s\n", plumb_error_message(err));
    exit(2);
}

static inline plumb_tensor *on_device(const char *memory, const plumb_tensor *tensor)
{
    plumb_device_buffer *buffer;
    plumb_tensor *moved;
    check(plumb_device_buffer_new(memory, plumb_tensor_dtype(tensor), plumb_tensor_rank(tensor),
                                  plumb_tensor_dims(tensor), &buffer));
    plumb_buffer host = plumb_device_buffer_view(buffer);
    check(plumb_tensor_data(tensor, (const void **)&host.data));
    check(plumb_device_buffer_upload(buffer, &host));
    check(plumb_device_buffer_tensor(buffer, &moved));
    plumb_device_buffer_free(buffer);
    return moved;
}

#endif
