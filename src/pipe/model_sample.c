/* A request's data as a model's inputs, and several of those as a batch. */
#include <inttypes.h>

#include "pipe/model.h"
#include "tensor/transform.h"

static const int channels_first[] = {0, 3, 1, 2};

static bool fits(const model_range *range, const model_input *input, const int64_t *dims,
                 bool channels_last)
{
    bool inside = !channels_last || (input->rank == 4 && input->min[1] == input->max[1]);
    for (int axis = 0; inside && axis < input->rank; axis++) {
        int64_t size = dims[channels_last ? channels_first[axis] : axis];
        inside = range->batched && !axis ? size == 1
                                         : size >= input->min[axis] && size <= input->max[axis];
    }
    return inside;
}

static plumb_error *wrong_shape(const model_range *range, const model_input *input,
                                const plumb_tensor *tensor)
{
    buffer text = {0};
    buffer_puts(&text, "its shape is ");
    shape_text(&text, tensor->rank, tensor->dims);
    buffer_puts(&text, ", and must be (");
    for (int axis = 0; axis < input->rank; axis++) {
        bool one = range->batched && !axis;
        buffer_printf(&text, "%s%" PRId64, axis ? ", " : "", one ? 1 : input->min[axis]);
        if (!one && input->max[axis] > input->min[axis])
            buffer_printf(&text, " to %" PRId64, input->max[axis]);
    }
    buffer_puts(&text, range->batched ? "), with or without the 1; a request is one sample" : ")");
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *to_tensor(arena *pool, const model_input *input, const plumb_value *value,
                              const plumb_tensor **out)
{
    plumb_string text = plumb_value_bytes(value);
    if ((*out = plumb_value_tensor(value)))
        return NULL;
    if (!text.data || input->dtype != PLUMB_STRING)
        return error_wrong_value("it", value,
                                 text.data ? "a tensor; put DecodeMat in front" : "a tensor");
    TRY(plumb_tensor_new(PLUMB_STRING, input->rank > 0, &(int64_t){1}, &text,
                         (plumb_tensor **)out));
    return tensor_keep(pool, (plumb_tensor *)*out);
}

static plumb_error *read_input(arena *pool, const model_range *range, const model_input *input,
                               const char *memory, const plumb_value *value, sample_input *out)
{
    int64_t dims[PLUMB_MAX_RANK + 1] = {1};
    const plumb_tensor *given;
    const void *elements;
    TRY(to_tensor(pool, input, value, &given));
    int added = input->rank - given->rank;
    if (added != 0 && added != 1)
        return wrong_shape(range, input, given);
    memcpy(dims + added, given->dims, (size_t)given->rank * sizeof *dims);
    out->channels_last = !fits(range, input, dims, false);
    if (out->channels_last && !fits(range, input, dims, true))
        return wrong_shape(range, input, given);
    if (sample_stays_on_device(given, out->channels_last, input->dtype, memory)) {
        TRY(tensor_reshape(given, input->rank, dims, &out->tensor));
        return tensor_keep(pool, out->tensor);
    }
    TRY(tensor_on_host(given, 0, input->rank, dims, &out->tensor));
    TRY(tensor_keep(pool, out->tensor));
    if (input->dtype == PLUMB_FLOAT32 &&
        (given->dtype == PLUMB_UINT8 || given->dtype == PLUMB_FLOAT32))
        return NULL;
    TRY(tensor_cast(out->tensor, input->dtype, &out->tensor));
    TRY(tensor_keep(pool, out->tensor));
    if (out->channels_last) {
        out->channels_last = false;
        TRY(tensor_transpose(out->tensor, channels_first, &out->tensor));
        TRY(tensor_keep(pool, out->tensor));
    }
    return plumb_tensor_data(out->tensor, &elements);
}

plumb_error *sample_read(arena *pool, const model_range *range, const char *memory,
                         const plumb_value *data, sample_input *out)
{
    bool listed = plumb_value_kind_of(data) == PLUMB_VALUE_LIST;
    if ((listed ? plumb_value_count(data) : 1) != range->count) {
        buffer text = {0};
        buffer_puts(&text, "data is ");
        value_describe_kind(&text, data);
        if (range->count == 1)
            buffer_puts(&text, ", and must be one array, for the input");
        else
            buffer_printf(&text, ", and must be a list of %zu arrays, for the inputs",
                          range->count);
        for (size_t i = 0; i < range->count; i++)
            buffer_printf(&text, "%s '%s'", i ? "," : "", range->inputs[i].name);
        return buffer_to_error(&text, PLUMB_INVALID);
    }
    for (size_t i = 0; i < range->count; i++)
        TRY(plumb_error_wrap(read_input(pool, range, &range->inputs[i], memory,
                                        listed ? plumb_value_at(data, i) : data, &out[i]),
                             "input '%s'", range->inputs[i].name));
    return NULL;
}

static int64_t size_on(const sample_input *input, int axis)
{
    return input->tensor->dims[input->channels_last ? channels_first[axis] : axis];
}

bool samples_match(const sample_input *a, const sample_input *b, size_t count)
{
    bool same = true;
    for (size_t i = 0; i < count; i++) {
        same &= !a[i].tensor->on_device == !b[i].tensor->on_device;
        for (int axis = 0; axis < a[i].tensor->rank; axis++)
            same &= size_on(&a[i], axis) == size_on(&b[i], axis);
    }
    return same;
}

#define SPREAD(type) \
    for (size_t c = 0; c < channels; c++) \
        for (size_t i = 0; i < pixels; i++) \
    to[c * pixels + i] = ((const type *)from)[i * channels + c]

static void to_float32(const sample_input *input, const void *from, float *restrict to)
{
    size_t channels = input->channels_last ? (size_t)input->tensor->dims[3] : 1;
    size_t pixels = input->tensor->count / MAX(channels, 1);
    if (input->tensor->dtype == PLUMB_FLOAT32)
        SPREAD(float);
    else if (channels == 1) /* The same loop, which the compiler can then vectorise. */
        SPREAD(uint8_t);
    else
        SPREAD(uint8_t);
}

/* Fresh memory costs more in page faults than the copy into it. */
static bool can_reuse(const plumb_tensor *old, int rank, const int64_t *dims)
{
    return old && tensor_is_unshared(old) && !old->on_device && old->rank == rank &&
           memcmp(old->dims, dims, (size_t)rank * sizeof *dims) == 0;
}

plumb_error *samples_join(const sample_input *const *samples, size_t rows, size_t input,
                          plumb_dtype dtype, plumb_tensor **out)
{
    const sample_input *first = &samples[0][input];
    int rank = first->tensor->rank;
    int64_t dims[PLUMB_MAX_RANK];
    uint8_t *to = NULL;
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = size_on(first, axis) * (axis ? 1 : (int64_t)rows);
    bool as_it_is = rows == 1 && !first->channels_last && first->tensor->dtype == dtype;
    if (!as_it_is && first->tensor->on_device)
        return samples_join_on_device(samples, rows, input, dtype, dims, out);
    if (!as_it_is && can_reuse(*out, rank, dims)) {
        to = (*out)->source.owner->data;
    } else {
        plumb_tensor_free(*out);
        *out = as_it_is ? plumb_tensor_retain(first->tensor) : NULL;
        if (as_it_is)
            return NULL;
        TRY(tensor_alloc(dtype, rank, dims, out, &to));
    }
    for (size_t i = 0, size = (*out)->size / rows; i < rows && size; i++, to += size) {
        const sample_input *one = &samples[i][input];
        const void *from;
        TRY(plumb_tensor_data(one->tensor, &from));
        if (one->channels_last || one->tensor->dtype != dtype)
            to_float32(one, from, (void *)to);
        else
            memcpy(to, from, size);
    }
    return NULL;
}
