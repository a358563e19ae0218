/* Samples that lie on the model's GPU, joined into a batch there. */
#include "base/memory.h"
#include "engine/device_buffer.h"
#include "pipe/model.h"

bool sample_stays_on_device(const plumb_tensor *given, bool channels_last, plumb_dtype dtype,
                            const char *memory)
{
    const space *s = tensor_space(given);
    bool converts = (given->dtype == PLUMB_UINT8 || given->dtype == PLUMB_FLOAT32) &&
                    (dtype == given->dtype || dtype == PLUMB_FLOAT32 || dtype == PLUMB_FLOAT16);
    return s && memory && strcmp(s->info.memory, memory) == 0 && s->api.join &&
           (converts || (dtype == given->dtype && !channels_last));
}

/* An engine's recordings hold the address of its input, so a batch takes the last one's place. */
static plumb_error *place_batch(space *s, plumb_dtype dtype, int rank, const int64_t *dims,
                                plumb_tensor **batch)
{
    plumb_tensor *last = *batch;
    const plumb_device_buffer *b = last ? plumb_tensor_device_buffer(last) : NULL;
    size_t count, size;
    TRY(shape_measure(dtype, rank, dims, &count, &size));
    bool is_free = b && !b->wrapped && last->references == 1 && b->bytes.references == 1;
    plumb_error *err = is_free && b->room >= size
                           ? tensor_on_device(dtype, rank, dims, last->on_device, batch)
                           : device_tensor_new(s, dtype, rank, dims, batch);
    plumb_tensor_free(last);
    *batch = err ? NULL : *batch;
    return err;
}

static plumb_error *join(space *s, const plumb_piece *pieces, size_t count,
                         const plumb_tensor *batch)
{
    plumb_joining what = {sizeof what, pieces, count, batch->on_device->address, batch->dtype};
    void *stream;
    if (batch->rank == 4) {
        what.channels = (size_t)batch->dims[1];
        what.pixels = (size_t)(batch->dims[2] * batch->dims[3]);
    }
    TRY(space_begin(s, &stream));
    return space_end(s, stream, s->api.join(stream, &what));
}

plumb_error *samples_join_on_device(const sample_input *const *samples, size_t count, size_t input,
                                    plumb_dtype dtype, const int64_t *dims, plumb_tensor **out)
{
    const plumb_tensor *first = samples[0][input].tensor;
    space *s = tensor_space(first);
    TRY(place_batch(s, dtype, first->rank, dims, out));
    plumb_piece *pieces = memory_zeroed(count, sizeof *pieces);
    if (!pieces)
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        const plumb_tensor *t = samples[i][input].tensor;
        pieces[i] = (plumb_piece){t->on_device->address, t->dtype, t->count,
                                  samples[i][input].channels_last};
    }
    plumb_error *err = join(s, pieces, count, *out);
    memory_free(pieces);
    return err;
}
