#include "engine/space.h"

#include <stdio.h>

#include "engine/engine.h"

enum { MOST_SPACES = 64 };
/* Freeing waits for the whole GPU, so blocks are kept for the next image or run. */
enum { MOST_SPARES = 1024, LARGEST_SPARE = 256 << 20, MOST_SPARE_BYTES = 1 << 30 };

static plumb_error *space_open(const char *name, space *out)
{
    char device[LONGEST_SPACE_NAME];
    arena pool = {0};
    snprintf(device, sizeof device, "%.*s", (int)strcspn(name, ":"), name);
    *out = (space){.info = {sizeof out->info}, .lock = PTHREAD_MUTEX_INITIALIZER};
    plumb_error *err = device_load(&pool, device, &out->api);
    arena_free(&pool);
    TRY(err);
    if (!out->api.wait)
        return error_invalid("'%s' has no memory of its own; use a plumb_buffer's `data`", name);
    TRY(out->api.open(&device_services,
                      &(plumb_device_request){sizeof(plumb_device_request), 1, .memory = name},
                      &out->info, &out->device));
    snprintf(out->name, sizeof out->name, "%s", name);
    return NULL;
}

plumb_error *space_find(const char *name, space **out)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static space spaces[MOST_SPACES];
    if (!name || !*name || strlen(name) >= LONGEST_SPACE_NAME)
        return error_invalid("name a device's memory, such as \"cuda\" or \"cuda:1\"");
    pthread_mutex_lock(&lock);
    for (*out = spaces; *out < spaces + MOST_SPACES - 1 && *(*out)->name; ++*out)
        if (strcmp((*out)->name, name) == 0)
            break;
    plumb_error *err = NULL;
    if (strcmp((*out)->name, name) != 0)
        err = *(*out)->name ? error_invalid("%d memories are open, which is the limit", MOST_SPACES)
                            : space_open(name, *out);
    pthread_mutex_unlock(&lock);
    return err;
}

/* Images come in every size, so a block has one of four between two powers of 2. */
static size_t block_size(size_t size)
{
    size_t step = PLUMB_DEVICE_ALIGNMENT;
    if (size > LARGEST_SPARE)
        return size;
    while (step * 8 < size)
        step *= 2;
    return (MAX(size, 1) + step - 1) / step * step;
}

/* The caller holds the lock. */
static spare_block take_spare(space *s, size_t i)
{
    spare_block *all = s->spares.items, taken = all[i];
    memmove(all + i, all + i + 1, (--s->spares.count - i) * sizeof *all);
    s->spare_bytes -= taken.size;
    return taken;
}

static void trim_spares(space *s, size_t most)
{
    pthread_mutex_lock(&s->lock);
    while (s->spares.count > most || s->spare_bytes > MOST_SPARE_BYTES) {
        spare_block oldest = take_spare(s, 0);
        pthread_mutex_unlock(&s->lock);
        s->api.memory_free(s->device, oldest.memory, oldest.size);
        pthread_mutex_lock(&s->lock);
    }
    pthread_mutex_unlock(&s->lock);
}

plumb_error *space_allocate(space *s, size_t size, void **out)
{
    size = block_size(size);
    *out = NULL;
    pthread_mutex_lock(&s->lock);
    /* The newest, so that runs meet few addresses, and have a recording for each. */
    for (size_t i = s->spares.count; !*out && i-- > 0;)
        if (s->spares.items[i].size == size)
            *out = take_spare(s, i).memory;
    pthread_mutex_unlock(&s->lock);
    plumb_error *err = *out ? NULL : s->api.memory_new(s->device, size, out);
    if (!err)
        return NULL;
    plumb_error_free(err);
    trim_spares(s, 0);
    return s->api.memory_new(s->device, size, out);
}

void space_release(space *s, void *memory, size_t size)
{
    size = block_size(size);
    pthread_mutex_lock(&s->lock);
    bool kept = size <= LARGEST_SPARE && list_reserve(&s->pool, &s->spares, sizeof(spare_block));
    if (kept) {
        s->spares.items[s->spares.count++] = (spare_block){memory, size};
        s->spare_bytes += size;
    }
    pthread_mutex_unlock(&s->lock);
    if (kept)
        trim_spares(s, MOST_SPARES);
    else
        s->api.memory_free(s->device, memory, size);
}

plumb_error *space_begin(space *s, void **stream)
{
    pthread_mutex_lock(&s->lock);
    *stream = s->idle_streams.count ? s->idle_streams.items[--s->idle_streams.count] : NULL;
    pthread_mutex_unlock(&s->lock);
    return *stream ? NULL : s->api.stream_new(s->device, stream);
}

plumb_error *space_end(space *s, void *stream, plumb_error *err)
{
    err = error_first(err, s->api.wait(stream, NULL));
    pthread_mutex_lock(&s->lock);
    plumb_error *lost = LIST_ADD(&s->pool, &s->idle_streams, stream);
    pthread_mutex_unlock(&s->lock);
    if (lost)
        s->api.stream_free(stream);
    return error_first(err, lost);
}
