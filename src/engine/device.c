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

const plumb_host device_services = {sizeof device_services, plumb_error_new, plumb_error_free};

plumb_error *device_load(arena *pool, const char *name, plumb_device *out)
{
    const char *path;
    TRY(device_locate(pool, name, &path));
    if (!path)
        return plumb_error_new(
            PLUMB_NOT_INSTALLED,
            "this build of Plumb has no device '%s'; `make` builds every one "
            "whose %s it finds",
            name, strcmp(name, "cuda") == 0 ? "headers, CUDA's and cuDNN's," : "library");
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

/* Those that an engine file has kept go first, so that the caller's win. */
static plumb_error *gather_options(plumb_engine *e, const engine_record *saved, option_list *out)
{
    for (size_t i = 0; saved && i < saved->options.count; i++)
        TRY(LIST_ADD(&e->pool, out, saved->options.items[i]));
    for (size_t i = 0; i < e->options.device_option_count; i++)
        TRY(LIST_ADD(&e->pool, out, e->options.device_options[i]));
    return NULL;
}

plumb_error *device_open(plumb_engine *e, const engine_record *saved)
{
    const plumb_engine_options *o = &e->options;
    const char *name = o->device ? o->device : saved ? saved->device : "cpu";
    int threads = o->threads > 0 ? o->threads : parallel_cores();
    option_list options = {0};
    saved = saved && strcmp(saved->device, name) == 0 ? saved : NULL;
    if (threads > MOST_THREADS)
        return error_invalid("%d threads are past the limit of %d", threads, MOST_THREADS);
    TRY(device_load(&e->pool, name, &e->api));
    TRY(gather_options(e, saved, &options));
    plumb_device_request request = {sizeof request, threads, options.items, options.count};
    e->info = (plumb_device_info){sizeof e->info};
    TRY(e->api.open(&device_services, &request, &e->info, &e->device));
    TRY(arena_own(&e->pool, close_device, e));
    if (saved && e->info.card_bound && !e->hints.afresh &&
        strcmp(saved->hardware, e->info.hardware) != 0)
        return error_invalid("the engine was built for the %s, and this is the %s; rebuild it here "
                             "with `plumb convert FILE -o FILE`",
                             saved->hardware, e->info.hardware);

    /* The host's threads make no difference to a device that works beside it. */
    e->record = (engine_record){PLUMB_VERSION,
                                arena_string(&e->pool, name),
                                e->info.hardware,
                                e->info.version,
                                .threads = e->api.wait ? 0 : (size_t)threads,
                                {(plumb_option *)e->info.kept, e->info.kept_count}};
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
