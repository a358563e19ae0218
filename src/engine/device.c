/* The caller of the device ABI. */
#include <dlfcn.h>

#include "base/parallel.h"
#include "engine/engine.h"
#include "runner/locate.h"

enum { MOST_THREADS = 1024 };

static void close_device(void *engine)
{
    plumb_engine *e = engine;
    e->api.close(e->device);
}

static plumb_error *device_load(const char *path, plumb_device *out)
{
    const plumb_device *(*entry)(void) = NULL;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return plumb_error_new(PLUMB_NOT_INSTALLED, "cannot load a device: %s", dlerror());
    *(void **)&entry = dlsym(handle, "plumb_device_entry");
    TRY(options_copy(out, sizeof *out, entry ? entry() : NULL));
    if (out->abi != PLUMB_DEVICE_ABI || !out->title || !out->time)
        return plumb_error_new(
            PLUMB_UNSUPPORTED,
            "%s is not a device of ABI %d; build it against this release's plumb/device.h", path,
            PLUMB_DEVICE_ABI);
    return NULL;
}

plumb_error *device_open(plumb_engine *e, const char *name)
{
    static const plumb_host services = {sizeof services, plumb_error_new};
    const plumb_engine_options *o = &e->options;
    plumb_device_request request = {sizeof request, o->threads > 0 ? o->threads : parallel_cores(),
                                    o->device_options, o->device_option_count};
    const char *path;
    TRY(device_locate(&e->pool, name, &path));
    if (!path)
        return plumb_error_new(PLUMB_NOT_INSTALLED,
                               "this build of Plumb has no device '%s'; `make` builds every one "
                               "whose library it finds",
                               name);
    if (request.threads > MOST_THREADS)
        return error_invalid("%d threads are past the limit of %d", request.threads, MOST_THREADS);
    TRY(device_load(path, &e->api));
    e->info = (plumb_device_info){sizeof e->info};
    TRY(e->api.open(&services, &request, &e->info, &e->device));
    TRY(arena_own(&e->pool, close_device, e));
    e->record = (engine_record){PLUMB_VERSION, arena_string(&e->pool, name), e->info.hardware,
                                e->info.version, .threads = (size_t)request.threads};
    return e->record.device ? NULL : error_no_memory();
}

plumb_error *device_tactics(const plumb_engine *e, arena *pool, const plumb_layer *described,
                            const plumb_tactic **out, size_t *count)
{
    plumb_tactic all[PLUMB_MOST_TACTICS], *kept;
    *count = 0;
    TRY(e->api.tactics(e->device, described, all, count));
    TRY(ARENA_NEW(pool, kept, *count));
    *out = memcpy(kept, all, *count * sizeof *all);
    return NULL;
}

plumb_error *device_kernel(const plumb_engine *e, arena *pool, const plumb_layer *described,
                           const plumb_tactic *tactic, void **kernel, size_t *scratch_size)
{
    TRY(e->api.kernel_new(e->device, described, tactic, kernel, scratch_size));
    return arena_own(pool, e->api.kernel_free, *kernel);
}

typedef struct {
    const plumb_engine *e;
    void *memory;
    size_t size;
} allocation;

static void free_memory(void *object)
{
    const allocation *a = object;
    a->e->api.memory_free(a->e->device, a->memory, a->size);
}

plumb_error *device_memory(const plumb_engine *e, arena *pool, size_t size, char **out)
{
    allocation *a;
    TRY(ARENA_NEW(pool, a, 1));
    *a = (allocation){e, NULL, MAX(size, 1)};
    TRY(e->api.memory_new(e->device, a->size, &a->memory));
    *out = a->memory;
    return arena_own(pool, free_memory, a);
}

plumb_error *device_stream(const plumb_engine *e, arena *pool, void **out)
{
    TRY(e->api.stream_new(e->device, out));
    return arena_own(pool, e->api.stream_free, *out);
}
