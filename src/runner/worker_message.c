/* The memory holds each tensor's bytes, then an index, then the index's offset. So the receiver
 * touches no data until it needs it. Strings are stored as a length and the bytes. */
#include "runner/worker_message.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/process.h"

/* In the index, followed by the dimensions and the name. */
typedef struct {
    uint64_t offset, size, name_size;
    int32_t dtype, rank;
} index_entry;

/* A packet with no descriptor. */
typedef struct {
    worker_message_header header;
    char message[256];
} error_packet;

static plumb_error *start(worker_message *out)
{
    if (out->file)
        return NULL;
    if ((out->fd = memfd_create("plumb-tensors", MFD_CLOEXEC)) < 0)
        return error_errno("cannot make shared memory");
    plumb_error *err = writer_on_fd(out->fd, &out->file);
    if (err)
        close(out->fd);
    return err;
}

void worker_message_add(worker_message *out, const plumb_view *view)
{
    const plumb_string *strings = view->data;
    size_t count, size;
    if (out->err || (out->err = start(out)) ||
        (out->err = shape_measure(view->dtype, view->rank, view->dims, &count, &size)))
        return;
    writer_align(out->file, 64);
    index_entry entry = {writer_offset(out->file), 0, strlen(view->name), (int32_t)view->dtype,
                         view->rank};
    if (view->dtype != PLUMB_STRING)
        writer_add(out->file, view->data, size);
    for (size_t i = 0; view->dtype == PLUMB_STRING && i < count; i++) {
        writer_add(out->file, &(uint64_t){strings[i].size}, 8);
        writer_add(out->file, strings[i].data, strings[i].size);
    }
    entry.size = writer_offset(out->file) - entry.offset;
    buffer_add(&out->index, &entry, sizeof entry);
    buffer_add(&out->index, view->dims, (size_t)view->rank * sizeof *view->dims);
    buffer_add(&out->index, view->name, entry.name_size + 1);
}

void worker_message_add_names(worker_message *out, const char *name, plumb_names names)
{
    plumb_string *strings = memory_zeroed(names.count, sizeof *strings);
    for (size_t i = 0; strings && i < names.count; i++)
        strings[i] = (plumb_string){names.items[i], strlen(names.items[i])};
    if (strings)
        worker_message_add(
            out, &(plumb_view){name, PLUMB_STRING, 1, &(int64_t){(int64_t)names.count}, strings});
    else if (!out->err)
        out->err = error_no_memory();
    memory_free(strings);
}

void worker_message_add_text(worker_message *out, const char *name, const char *text)
{
    if (text)
        worker_message_add_names(out, name, (plumb_names){&text, 1});
}

void worker_message_free(worker_message *out)
{
    if (out->file)
        close(out->fd);
    writer_free(out->file);
    buffer_free(&out->index);
    plumb_error_free(out->err);
    *out = (worker_message){0};
}

static plumb_error *finish(worker_message *out)
{
    plumb_error *err = out->err;
    out->err = NULL;
    if (!err && !(err = start(out)) && !(err = buffer_error(&out->index))) {
        uint64_t index_at = writer_offset(out->file);
        writer_add(out->file, out->index.data, out->index.size);
        writer_add(out->file, &index_at, sizeof index_at);
        err = plumb_error_wrap(writer_flush(out->file), "shared memory");
    }
    return err;
}

plumb_error *worker_message_send(worker_message *out, int channel, worker_message_header header)
{
    plumb_error *err = finish(out);
    if (!err)
        channel_send(channel, &header, sizeof header, out->fd);
    worker_message_free(out);
    return err;
}

void worker_message_send_error(int channel, const plumb_error *err)
{
    error_packet packet = {{WORKER_FAILED, plumb_error_code(err)}};
    snprintf(packet.message, sizeof packet.message, "%s", plumb_error_message(err));
    channel_send(channel, &packet, sizeof packet, -1);
}

plumb_error *worker_message_save(worker_message *out, const char *path)
{
    blob *memory = NULL;
    plumb_error *err = finish(out);
    if (!err && !(err = blob_from_fd(out->fd, &memory)))
        err = file_save(path, memory->data, memory->size);
    blob_free(memory);
    worker_message_free(out);
    return err;
}

/* A runtime with a stray pointer can have written anything. */
static plumb_error *garbled(void)
{
    return plumb_error_new(PLUMB_RUNTIME, "the worker's reply is garbled");
}

static plumb_error *read_strings(const index_entry *entry, const int64_t *dims, span bytes,
                                 plumb_tensor **out)
{
    size_t count, size, done = 0;
    TRY(shape_measure(PLUMB_STRING, entry->rank, dims, &count, &size));
    if (count > bytes.size / 8)
        return garbled();
    plumb_string *strings = memory_zeroed(count, sizeof *strings);
    if (!strings)
        return error_no_memory();
    for (; done < count && bytes.size >= 8 && load_le(bytes.data, 8) <= bytes.size - 8; done++) {
        strings[done] = (plumb_string){(const char *)bytes.data + 8, load_le(bytes.data, 8)};
        bytes = span_from(bytes, 8 + strings[done].size);
    }
    plumb_error *err =
        done < count ? garbled() : plumb_tensor_new(PLUMB_STRING, entry->rank, dims, strings, out);
    memory_free(strings);
    return err;
}

static plumb_error *unpack(blob *memory, plumb_tensors *tensors)
{
    uint64_t index_at = memory->size < 8 ? UINT64_MAX : load_le(memory->data + memory->size - 8, 8);
    if (memory->size < 8 || index_at > memory->size - 8)
        return garbled();
    for (span index = {memory->data + index_at, memory->size - 8 - index_at}; index.size;) {
        index_entry entry;
        int64_t dims[PLUMB_MAX_RANK];
        plumb_tensor *tensor = NULL;
        if (index.size < sizeof entry)
            return garbled();
        memcpy(&entry, index.data, sizeof entry);
        size_t name_at = sizeof entry + (uint32_t)entry.rank * sizeof *dims;
        if ((uint32_t)entry.rank > PLUMB_MAX_RANK || name_at > index.size ||
            entry.name_size >= index.size - name_at || index.data[name_at + entry.name_size] ||
            entry.offset > index_at || entry.size > index_at - entry.offset)
            return garbled();
        memcpy(dims, index.data + sizeof entry, name_at - sizeof entry);
        tensor_source source = {memory, {memory->data + entry.offset, entry.size}};
        TRY(entry.dtype == PLUMB_STRING
                ? read_strings(&entry, dims, source.stored, &tensor)
                : tensor_view((plumb_dtype)entry.dtype, entry.rank, dims, &source, &tensor));
        TRY(tensors_take(tensors, (const char *)index.data + name_at, tensor));
        index = span_from(index, name_at + entry.name_size + 1);
    }
    return NULL;
}

plumb_error *worker_message_receive(int channel, worker_message_header *header,
                                    plumb_tensors *tensors)
{
    blob *memory = NULL;
    error_packet packet = {0};
    int fd;
    size_t size = channel_receive(channel, &packet, sizeof packet, &fd);
    *header = packet.header;
    plumb_error *err = size ? NULL : plumb_error_new(PLUMB_CRASHED, "the other process has gone");
    if (size == sizeof packet)
        err = plumb_error_new(header->code, "%.*s", (int)sizeof packet.message, packet.message);
    if (!err)
        err = size == sizeof *header && fd >= 0 ? blob_from_fd(fd, &memory) : garbled();
    if (!err)
        err = unpack(memory, tensors);
    blob_free(memory);
    if (fd >= 0)
        close(fd);
    return err;
}

plumb_error *worker_message_load(const char *path, plumb_tensors *tensors)
{
    blob *file;
    TRY(blob_open(path, &file));
    plumb_error *err = unpack(file, tensors);
    blob_free(file);
    return err;
}

static const plumb_string *strings_of(const plumb_tensor *tensor)
{
    bool any = tensor && tensor->dtype == PLUMB_STRING && tensor->count;
    return any ? (const void *)tensor->source.stored.data : NULL;
}

plumb_error *worker_message_names(plumb_tensors *tensors, const char *name, name_list *out)
{
    const plumb_tensor *tensor = plumb_tensors_find(tensors, name);
    *out = (name_list){0};
    for (size_t i = 0; strings_of(tensor) && i < tensor->count; i++)
        TRY(LIST_ADD(&tensors->pool, out, strings_of(tensor)[i].data));
    return NULL;
}

const char *worker_message_text(const plumb_tensors *tensors, const char *name)
{
    const plumb_string *strings = strings_of(plumb_tensors_find(tensors, name));
    return strings ? strings->data : NULL;
}
