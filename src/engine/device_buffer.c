#include "engine/device_buffer.h"

#include "base/memory.h"
#include "engine/engine.h"

static void release(device_bytes *bytes)
{
    plumb_device_buffer *b = (plumb_device_buffer *)bytes;
    if (!b->wrapped)
        space_release(b->space, bytes->address, b->room);
    if (b->release)
        b->release(b->owner);
    memory_free(b);
}

static plumb_error *transfer(space *s, bool up, void *to, const void *from, size_t size)
{
    void *stream;
    if (!size)
        return NULL;
    TRY(space_begin(s, &stream));
    return space_end(s, stream, (up ? s->api.upload : s->api.download)(stream, to, from, size));
}

static plumb_error *fetch(const device_bytes *from, void *to, size_t size)
{
    return transfer(((const plumb_device_buffer *)from)->space, false, to, from->address, size);
}

static plumb_error *compare(const device_bytes *either, const plumb_comparison *what,
                            plumb_sums *out)
{
    space *s = ((const plumb_device_buffer *)either)->space;
    void *stream;
    TRY(space_begin(s, &stream));
    return space_end(s, stream, s->api.compare(stream, what, out));
}

/* Fills in its shape and size. */
static plumb_error *measure(plumb_buffer *view, const int64_t *dims)
{
    size_t count;
    TRY(shape_measure(view->dtype, view->rank, dims, &count, &view->size));
    if (view->rank > PLUMB_OPERAND_RANK || !dtype_is_real(view->dtype) ||
        dtype_of(view->dtype)->bits < 8)
        return error_invalid(
            "a device buffer holds real numbers of whole bytes, of a rank up to %d",
            PLUMB_OPERAND_RANK);
    for (int axis = 0; axis < view->rank; axis++)
        view->dims[axis] = dims[axis];
    return NULL;
}

static plumb_error *make_in(space *s, plumb_buffer view, bool wrapped, plumb_device_buffer **out)
{
    static const device_bytes_methods methods = {fetch, compare, release};
    if (!(*out = memory_alloc(sizeof **out)))
        return error_no_memory();
    plumb_error *err = wrapped ? NULL : space_allocate(s, view.size, &view.data);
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

static plumb_error *make(const char *memory, plumb_buffer view, const int64_t *dims, bool wrapped,
                         plumb_device_buffer **out)
{
    space *s;
    *out = NULL;
    TRY(measure(&view, dims));
    TRY(space_find(memory, &s));
    if (wrapped && view.size)
        TRY(s->api.check_memory(s->device, view.data, view.size));
    return make_in(s, view, wrapped, out);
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
    device_bytes_free(b ? &b->bytes : NULL);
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
    return tensor_on_device(b->view.dtype, b->view.rank, b->view.dims, (device_bytes *)&b->bytes,
                            out);
}

const plumb_device_buffer *plumb_tensor_device_buffer(const plumb_tensor *tensor)
{
    return (const plumb_device_buffer *)tensor->on_device;
}

/* Takes the buffer. */
static plumb_error *as_tensor(plumb_device_buffer *b, plumb_tensor **out)
{
    plumb_error *err = plumb_device_buffer_tensor(b, out);
    plumb_device_buffer_free(b);
    return err;
}

plumb_error *device_tensor_new(space *s, plumb_dtype dtype, int rank, const int64_t *dims,
                               plumb_tensor **out)
{
    plumb_buffer view = {.dtype = dtype, .rank = rank};
    plumb_device_buffer *b;
    *out = NULL;
    TRY(measure(&view, dims));
    TRY(make_in(s, view, false, &b));
    return as_tensor(b, out);
}

plumb_error *device_tensor_upload(space *s, const plumb_tensor *from, plumb_tensor **out)
{
    const void *elements;
    *out = NULL;
    TRY(plumb_tensor_data(from, &elements));
    TRY(device_tensor_new(s, from->dtype, from->rank, from->dims, out));
    plumb_error *err = transfer(s, true, (*out)->on_device->address, elements, from->size);
    if (err) {
        plumb_tensor_free(*out);
        *out = NULL;
    }
    return err;
}

static void release_whole(void *bytes)
{
    device_bytes_free(bytes);
}

plumb_error *device_tensor_part(const plumb_tensor *whole, size_t offset, const int64_t *dims,
                                plumb_tensor **out)
{
    plumb_buffer view = {NULL, whole->dtype, whole->on_device->address + offset,
                         .rank = whole->rank};
    plumb_device_buffer *part;
    TRY(measure(&view, dims));
    TRY(make_in(tensor_space(whole), view, true, &part));
    whole->on_device->references++;
    plumb_device_buffer_set_owner(part, release_whole, whole->on_device);
    return as_tensor(part, out);
}
