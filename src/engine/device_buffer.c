#include "engine/device_buffer.h"

#include <stdio.h>

#include "base/memory.h"
#include "engine/engine.h"

enum { MOST_SPACES = 64, MOST_SPARES = 16, MOST_SPARE_BYTES = 256 << 20, LONGEST_NAME = 32 };

/* A device that is open for its memory alone. It stays open, since buffers outlive engines. */
typedef struct space {
    char name[LONGEST_NAME];
    plumb_device api;
    plumb_device_info info;
    void *device, *stream;
    pthread_mutex_t lock; /* Of the stream and the spares. */
    /* Freeing waits for the whole GPU, so the last few blocks are kept for the next run's outputs.
     */
    struct {
        void *memory;
        size_t size;
    } spares[MOST_SPARES];
    size_t next_spare;
} space;

static plumb_error *space_open(const char *name, space *out)
{
    char device[LONGEST_NAME];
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
    if ((err = out->api.stream_new(out->device, &out->stream)))
        out->api.close(out->device);
    else
        snprintf(out->name, sizeof out->name, "%s", name);
    return err;
}

static plumb_error *space_find(const char *name, space **out)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static space spaces[MOST_SPACES];
    if (!name || !*name || strlen(name) >= LONGEST_NAME)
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

/* The caller holds the lock. */
static void drop_spare(space *s, size_t i)
{
    if (s->spares[i].memory)
        s->api.memory_free(s->device, s->spares[i].memory, s->spares[i].size);
    s->spares[i].memory = NULL;
}

static plumb_error *space_allocate(space *s, size_t size, void **out)
{
    plumb_error *err = NULL;
    *out = NULL;
    pthread_mutex_lock(&s->lock);
    for (size_t i = 0; i < MOST_SPARES && !*out; i++) {
        if (s->spares[i].size == size) {
            *out = s->spares[i].memory;
            s->spares[i].memory = NULL;
        }
    }
    if (!*out && (err = s->api.memory_new(s->device, size, out))) {
        for (size_t i = 0; i < MOST_SPARES; i++)
            drop_spare(s, i);
        plumb_error_free(err);
        err = s->api.memory_new(s->device, size, out);
    }
    pthread_mutex_unlock(&s->lock);
    return err;
}

static void release(remote *bytes)
{
    plumb_device_buffer *b = (plumb_device_buffer *)bytes;
    space *s = b->space;
    if (!b->wrapped) {
        pthread_mutex_lock(&s->lock);
        size_t i = 0;
        while (i < MOST_SPARES && s->spares[i].memory)
            i++;
        drop_spare(s, i = i < MOST_SPARES ? i : s->next_spare++ % MOST_SPARES);
        s->spares[i].memory = bytes->address;
        if ((s->spares[i].size = MAX(b->room, 1)) > MOST_SPARE_BYTES)
            drop_spare(s, i);
        pthread_mutex_unlock(&s->lock);
    }
    if (b->release)
        b->release(b->owner);
    memory_free(b);
}

static plumb_error *transfer(space *s, bool up, void *to, const void *from, size_t size)
{
    if (!size)
        return NULL;
    pthread_mutex_lock(&s->lock);
    plumb_error *err = (up ? s->api.upload : s->api.download)(s->stream, to, from, size);
    err = error_first(err, s->api.wait(s->stream, NULL));
    pthread_mutex_unlock(&s->lock);
    return err;
}

static plumb_error *fetch(const remote *from, void *to, size_t size)
{
    return transfer(((const plumb_device_buffer *)from)->space, false, to, from->address, size);
}

static plumb_error *compare(const remote *either, const plumb_comparison *what, plumb_sums *out)
{
    space *s = ((const plumb_device_buffer *)either)->space;
    pthread_mutex_lock(&s->lock);
    plumb_error *err = s->api.compare(s->stream, what, out);
    pthread_mutex_unlock(&s->lock);
    return err;
}

static plumb_error *make(const char *memory, plumb_buffer view, const int64_t *dims, bool wrapped,
                         plumb_device_buffer **out)
{
    static const remote_methods methods = {fetch, compare, release};
    size_t count;
    space *s;
    *out = NULL;
    TRY(shape_measure(view.dtype, view.rank, dims, &count, &view.size));
    if (view.rank > PLUMB_OPERAND_RANK || !dtype_is_real(view.dtype) ||
        dtype_of(view.dtype)->bits < 8)
        return error_invalid(
            "a device buffer holds real numbers of whole bytes, of a rank up to %d",
            PLUMB_OPERAND_RANK);
    for (int axis = 0; axis < view.rank; axis++)
        view.dims[axis] = dims[axis];
    TRY(space_find(memory, &s));
    if (wrapped && view.size)
        TRY(s->api.check_memory(s->device, view.data, view.size));
    if (!(*out = memory_alloc(sizeof **out)))
        return error_no_memory();
    plumb_error *err = wrapped ? NULL : space_allocate(s, MAX(view.size, 1), &view.data);
    **out =
        (plumb_device_buffer){{1, &methods, s->info.memory, view.data, PTHREAD_MUTEX_INITIALIZER},
                              s,
                              view,
                              view.size,
                              wrapped};
    if (err) {
        memory_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_device_buffer_new(const char *memory, plumb_dtype dtype, int rank,
                                     const int64_t *dims, plumb_device_buffer **out)
{
    return make(memory, (plumb_buffer){.dtype = dtype, .rank = rank}, dims, false, out);
}

plumb_error *plumb_device_buffer_wrap(const char *memory, plumb_dtype dtype, int rank,
                                      const int64_t *dims, void *address, plumb_device_buffer **out)
{
    return make(memory, (plumb_buffer){NULL, dtype, address, .rank = rank}, dims, true, out);
}

void plumb_device_buffer_set_owner(plumb_device_buffer *b, plumb_release *give_back, void *owner)
{
    b->release = give_back;
    b->owner = owner;
}

plumb_error *plumb_device_buffer_wait(const plumb_device_buffer *b)
{
    return b->space->api.wait_for_others ? b->space->api.wait_for_others(b->space->device) : NULL;
}

void plumb_device_buffer_free(plumb_device_buffer *b)
{
    remote_free(b ? &b->bytes : NULL);
}

plumb_buffer plumb_device_buffer_view(const plumb_device_buffer *b)
{
    return b->view;
}

const char *plumb_device_buffer_memory(const plumb_device_buffer *b)
{
    return b->bytes.memory;
}

static plumb_error *check_match(const plumb_buffer *device, const plumb_buffer *given)
{
    const plumb_buffer *both[] = {given, device};
    buffer text = {0};
    if (given->dtype == device->dtype && given->rank == device->rank &&
        given->size == device->size &&
        memcmp(given->dims, device->dims, (size_t)device->rank * sizeof *device->dims) == 0 &&
        (given->data || !given->size))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        buffer_printf(&text, "%s buffer is %s ", i ? ", and the device's" : "the host's",
                      plumb_dtype_name(both[i]->dtype));
        shape_text(&text, MAX(MIN(both[i]->rank, PLUMB_OPERAND_RANK), 0), both[i]->dims);
        buffer_printf(&text, " in %zu bytes", both[i]->data ? both[i]->size : 0);
    }
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *plumb_device_buffer_upload(plumb_device_buffer *to, const plumb_buffer *from)
{
    TRY(check_match(&to->view, from));
    return transfer(to->space, true, to->view.data, from->data, from->size);
}

plumb_error *plumb_device_buffer_download(const plumb_device_buffer *from, const plumb_buffer *to)
{
    TRY(check_match(&from->view, to));
    return fetch(&from->bytes, to->data, to->size);
}

plumb_error *plumb_device_buffer_tensor(const plumb_device_buffer *b, plumb_tensor **out)
{
    return tensor_of_remote(b->view.dtype, b->view.rank, b->view.dims, (remote *)&b->bytes, out);
}

const plumb_device_buffer *plumb_tensor_device_buffer(const plumb_tensor *tensor)
{
    return (const plumb_device_buffer *)tensor->remote;
}

plumb_error *device_tensors_join(const plumb_tensor *const *parts, size_t count,
                                 const int64_t *dims, plumb_tensor **out)
{
    const plumb_tensor *first = parts[0];
    plumb_device_buffer *whole;
    plumb_error *err = NULL;
    TRY(plumb_device_buffer_new(first->remote->memory, first->dtype, first->rank, dims, &whole));
    space *s = whole->space;
    pthread_mutex_lock(&s->lock);
    for (size_t i = 0; i < count && first->size && !err; i++)
        err = s->api.copy(s->stream, whole->bytes.address + i * first->size,
                          parts[i]->remote->address, first->size);
    err = error_first(err, s->api.wait(s->stream, NULL));
    pthread_mutex_unlock(&s->lock);
    err = err ? err : plumb_device_buffer_tensor(whole, out);
    plumb_device_buffer_free(whole);
    return err;
}

static void release_whole(void *bytes)
{
    remote_free(bytes);
}

plumb_error *device_tensor_part(const plumb_tensor *whole, size_t offset, const int64_t *dims,
                                plumb_tensor **out)
{
    plumb_device_buffer *part;
    TRY(plumb_device_buffer_wrap(whole->remote->memory, whole->dtype, whole->rank, dims,
                                 whole->remote->address + offset, &part));
    whole->remote->references++;
    plumb_device_buffer_set_owner(part, release_whole, whole->remote);
    plumb_error *err = plumb_device_buffer_tensor(part, out);
    plumb_device_buffer_free(part);
    return err;
}
