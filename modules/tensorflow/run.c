/* One inference. */
#include <stdlib.h>
#include <string.h>

#include "flow.h"

typedef struct {
    plumb_dtype ours;
    unsigned size;
    unsigned bits; /* If Plumb packs it. TensorFlow gives each element a byte. */
} element;

/* By TensorFlow's numbers. Its quantized types are plain integers here. */
/* clang-format off */
static const element elements[] = {
    [1] = {PLUMB_FLOAT32, 4},         [2] = {PLUMB_FLOAT64, 8},       [3] = {PLUMB_INT32, 4},
    [4] = {PLUMB_UINT8, 1},           [5] = {PLUMB_INT16, 2},         [6] = {PLUMB_INT8, 1},
    [7] = {PLUMB_STRING, sizeof(TF_TString)},                         [8] = {PLUMB_COMPLEX64, 8},
    [9] = {PLUMB_INT64, 8},           [10] = {PLUMB_BOOL, 1},         [11] = {PLUMB_INT8, 1},
    [12] = {PLUMB_UINT8, 1},          [13] = {PLUMB_INT32, 4},        [14] = {PLUMB_BFLOAT16, 2},
    [15] = {PLUMB_INT16, 2},          [16] = {PLUMB_UINT16, 2},       [17] = {PLUMB_UINT16, 2},
    [18] = {PLUMB_COMPLEX128, 16},    [19] = {PLUMB_FLOAT16, 2},      [22] = {PLUMB_UINT32, 4},
    [23] = {PLUMB_UINT64, 8},         [24] = {PLUMB_FLOAT8E5M2, 1},   [25] = {PLUMB_FLOAT8E4M3FN, 1},
    [26] = {PLUMB_FLOAT8E4M3FNUZ, 1}, [28] = {PLUMB_FLOAT8E5M2FNUZ, 1},
    [29] = {PLUMB_INT4, 1, 4},        [30] = {PLUMB_UINT4, 1, 4},
    [31] = {PLUMB_INT2, 1, 2},        [32] = {PLUMB_UINT2, 1, 2},
};
/* clang-format on */

static plumb_error *find_element(const flow_runtime *runtime, int type, const char *name,
                                 element *out)
{
    *out = (size_t)type < COUNT_OF(elements) ? elements[type] : (element){0};
    if (!out->ours)
        return runtime->host->error(
            PLUMB_UNSUPPORTED,
            "'%s' is a resource, a variant or of another type that cannot leave or enter "
            "TensorFlow; as an output, leave it out with --tf-exclude-outputs",
            name);
    return NULL;
}

static void fill(const flow_runtime *runtime, const plumb_view *input, element type, size_t count,
                 void *data)
{
    const plumb_string *strings = input->data;
    const uint8_t *packed = input->data;
    if (type.ours == PLUMB_STRING) {
        for (size_t i = 0; i < count; i++) {
            runtime->StringInit((TF_TString *)data + i);
            if (strings[i].size)
                runtime->StringCopy((TF_TString *)data + i, strings[i].data, strings[i].size);
        }
    } else if (type.bits) {
        for (size_t i = 0, at = 0; i < count; i++, at += type.bits)
            ((uint8_t *)data)[i] = (uint8_t)(packed[at / 8] >> at % 8 & ((1U << type.bits) - 1));
    } else if (count) {
        memcpy(data, input->data, count * type.size);
    }
}

/* Copies the data, which TensorFlow wants aligned to 64 bytes. */
static plumb_error *make_input(const flow_model *model, const plumb_view *input, TF_Output *place,
                               TF_Tensor **out)
{
    const flow_runtime *runtime = model->runtime;
    size_t count = view_count(input);
    element type;
    TRY(flow_find(model, input->name, place));
    int theirs = runtime->OperationOutputType(*place);
    TRY(find_element(runtime, theirs, input->name, &type));
    if (type.ours != input->dtype)
        return runtime->host->error(
            PLUMB_INVALID,
            "the input '%s' is not of its placeholder's type, which `plumb inspect model` shows",
            input->name);
    if (!(*out = runtime->AllocateTensor(theirs, input->dims, input->rank, count * type.size)))
        return host_no_memory(runtime->host);
    fill(runtime, input, type, count, runtime->TensorData(*out));
    return NULL;
}

/* A tensor that was allocated from C does not free its strings. */
static void free_input(const flow_runtime *runtime, TF_Tensor *tensor, plumb_dtype dtype)
{
    if (!tensor)
        return;
    for (int64_t i = 0; dtype == PLUMB_STRING && i < runtime->TensorElementCount(tensor); i++)
        runtime->StringDealloc((TF_TString *)runtime->TensorData(tensor) + i);
    runtime->DeleteTensor(tensor);
}

/* Strings and packed types in Plumb's form, which the caller frees. */
static void *converted(const flow_runtime *runtime, element type, size_t count, const void *data)
{
    if (type.bits) {
        uint8_t *packed = calloc(count + 1, 1);
        for (size_t i = 0, at = 0; packed && i < count; i++, at += type.bits)
            packed[at / 8] |= (((const uint8_t *)data)[i] & ((1U << type.bits) - 1)) << at % 8;
        return packed;
    }
    plumb_string *strings = calloc(count + 1, sizeof *strings);
    for (size_t i = 0; strings && i < count; i++) {
        const TF_TString *text = (const TF_TString *)data + i;
        strings[i] =
            (plumb_string){runtime->StringGetDataPointer(text), runtime->StringGetSize(text)};
    }
    return strings;
}

static plumb_error *emit_output(const flow_runtime *runtime, const char *name,
                                const TF_Tensor *tensor, plumb_sink *sink)
{
    int64_t dims[PLUMB_MAX_RANK];
    void *own = NULL;
    element type;
    TRY(find_element(runtime, runtime->TensorType(tensor), name, &type));
    plumb_view view = {name, type.ours, runtime->NumDims(tensor), dims,
                       runtime->TensorData(tensor)};
    if (view.rank > PLUMB_MAX_RANK)
        return rank_error(runtime->host, name, (size_t)view.rank);
    for (int i = 0; i < view.rank; i++)
        dims[i] = runtime->Dim(tensor, i);
    if (type.bits || type.ours == PLUMB_STRING) {
        size_t count = (size_t)runtime->TensorElementCount(tensor);
        if (!(view.data = own = converted(runtime, type, count, view.data)))
            return host_no_memory(runtime->host);
    }
    plumb_error *err = sink->emit(sink, &view);
    free(own);
    return err;
}

/* `tensors` has room for the inputs and then the outputs, and the caller frees those. */
static plumb_error *compute(const flow_model *model, const plumb_view *inputs, size_t count,
                            TF_Output *places, TF_Tensor **tensors, plumb_sink *sink)
{
    const flow_runtime *runtime = model->runtime;
    for (size_t i = 0; i < count; i++)
        TRY(make_input(model, &inputs[i], &places[i], &tensors[i]));
    TF_Status *status = runtime->NewStatus();
    runtime->SessionRun(model->session, NULL, places, tensors, (int)count, model->outputs,
                        tensors + count, (int)model->output_count, NULL, 0, NULL, status);
    plumb_error *err = flow_error(runtime, status);
    runtime->DeleteStatus(status);
    for (size_t i = 0; i < model->output_count && !err; i++)
        err = emit_output(runtime, model->output_names[i], tensors[count + i], sink);
    return err;
}

plumb_error *flow_run(void *object, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const flow_model *model = object;
    const flow_runtime *runtime = model->runtime;
    TF_Output *places = calloc(count + 1, sizeof *places);
    TF_Tensor **tensors = calloc(count + model->output_count + 1, sizeof(TF_Tensor *));
    plumb_error *err = places && tensors ? compute(model, inputs, count, places, tensors, sink)
                                         : host_no_memory(runtime->host);
    for (size_t i = 0; tensors && i < model->output_count; i++)
        if (tensors[count + i])
            runtime->DeleteTensor(tensors[count + i]);
    for (size_t i = 0; tensors && i < count; i++)
        free_input(runtime, tensors[i], inputs[i].dtype);
    free(tensors);
    free(places);
    return err;
}
