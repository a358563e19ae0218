/* A device that takes every layer and computes nothing, so that an engine is fused, laid out and
 * planned in no time. */
#include <stdlib.h>
#include <string.h>

#include "plumb/device.h"

enum { MOST_BYTES = 1 << 20 };

static const plumb_host *host;

static plumb_error *open_device(const plumb_host *given, const plumb_device_request *request,
                                plumb_device_info *info, void **device)
{
    host = given;
    info->hardware = info->version = "blank";
    return NULL;
}

static void let_go(void *object)
{
}

static plumb_error *tactics(void *device, const plumb_layer *layer, plumb_tactic *out,
                            size_t *count)
{
    *out = (plumb_tactic){.name = "blank"};
    *count = 1;
    return NULL;
}

static plumb_error *kernel_new(void *device, const plumb_layer *layer, const plumb_tactic *tactic,
                               void **kernel, size_t *scratch_size)
{
    *kernel = (void *)&host;
    *scratch_size = 0;
    return NULL;
}

static plumb_error *memory_new(void *device, size_t size, void **memory)
{
    *memory = size <= MOST_BYTES ? calloc(size, 1) : NULL;
    return *memory ? NULL : host->error(PLUMB_NO_MEMORY, "the device is small");
}

static void memory_free(void *device, void *memory, size_t size)
{
    free(memory);
}

static plumb_error *stream_new(void *device, void **stream)
{
    *stream = (void *)&host;
    return NULL;
}

static plumb_error *copy(void *stream, void *to, const void *from, size_t size)
{
    if (size)
        memcpy(to, from, size);
    return NULL;
}

static plumb_error *launch(void *stream, void *kernel, const plumb_launch *where)
{
    return NULL;
}

static plumb_error *time_launch(void *stream, void *kernel, const plumb_launch *where,
                                size_t weight_bytes, double *seconds)
{
    *seconds = 1;
    return NULL;
}

const plumb_device *plumb_device_entry(void)
{
    static const plumb_device device = {
        sizeof device, PLUMB_DEVICE_ABI, "blank",     open_device, let_go, tactics, kernel_new,
        let_go,        memory_new,       memory_free, stream_new,  let_go, copy,    copy,
        launch,        time_launch};
    return &device;
}
