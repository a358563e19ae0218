/* One inference. */
#include <stdlib.h>
#include <string.h>

#include "vino.h"

static const struct {
    plumb_dtype ours;
    ov_element_type_e theirs;
} types[] = {
    {PLUMB_FLOAT32, F32},       {PLUMB_FLOAT16, F16},
    {PLUMB_FLOAT64, F64},       {PLUMB_BFLOAT16, BF16},
    {PLUMB_BOOL, OV_BOOLEAN},   {PLUMB_INT4, I4},
    {PLUMB_INT8, I8},           {PLUMB_INT16, I16},
    {PLUMB_INT32, I32},         {PLUMB_INT64, I64},
    {PLUMB_UINT4, U4},          {PLUMB_UINT8, U8},
    {PLUMB_UINT16, U16},        {PLUMB_UINT32, U32},
    {PLUMB_UINT64, U64},        {PLUMB_FLOAT8E4M3FN, F8E4M3},
    {PLUMB_FLOAT8E5M2, F8E5M3}, /* The header's name for it is a slip. */
    {PLUMB_FLOAT4E2M1, F4E2M1}, {PLUMB_FLOAT8E8M0, F8E8M0},
};
enum { TYPE_COUNT = COUNT_OF(types) };

plumb_error *vino_context_new(void *object, void **out)
{
    const vino_model *model = object;
    vino_context *context = calloc(1, sizeof *context);
    if (!context)
        return host_no_memory(model->runtime->host);
    context->model = model;
    plumb_error *err =
        OV(model->runtime, compiled_model_create_infer_request, model->compiled, &context->request);
    if (err)
        free(context);
    else
        *out = context;
    return err;
}

void vino_context_free(void *object)
{
    vino_context *context = object;
    context->model->runtime->infer_request_free(context->request);
    free(context);
}

static plumb_error *unsupported_type(const vino_runtime *runtime, const char *name)
{
    return runtime->host->error(
        PLUMB_UNSUPPORTED,
        "the type of '%s' cannot pass through OpenVINO's C interface; cast it inside the model",
        name);
}

/* Copies the data: the request keeps its inputs after the run, and they are only lent. */
static plumb_error *set_input(const vino_context *context, size_t index, const plumb_view *input,
                              ov_tensor_t **tensor)
{
    const vino_runtime *runtime = context->model->runtime;
    int64_t dims[PLUMB_MAX_RANK] = {0};
    size_t type = 0, size = 0;
    void *data = NULL;
    while (type < TYPE_COUNT && types[type].ours != input->dtype)
        type++;
    if (type == TYPE_COUNT)
        return unsupported_type(runtime, input->name);
    for (int i = 0; i < input->rank; i++)
        dims[i] = input->dims[i];
    TRY(OV(runtime, tensor_create, types[type].theirs, (ov_shape_t){input->rank, dims}, tensor));
    TRY(OV(runtime, tensor_get_byte_size, *tensor, &size));
    TRY(OV(runtime, tensor_data, *tensor, &data));
    if (size)
        memcpy(data, input->data, size);
    return OV(runtime, infer_request_set_input_tensor_by_index, context->request, index, *tensor);
}

static plumb_error *emit_output(const vino_context *context, size_t index, ov_tensor_t **tensor,
                                plumb_sink *sink)
{
    const vino_runtime *runtime = context->model->runtime;
    const char *name = context->model->names[context->model->input_count + index];
    ov_element_type_e theirs;
    ov_shape_t shape = {0};
    size_t type = 0, count = 0;
    void *data = NULL;
    TRY(OV(runtime, infer_request_get_output_tensor_by_index, context->request, index, tensor));
    TRY(OV(runtime, tensor_get_element_type, *tensor, &theirs));
    while (type < TYPE_COUNT && types[type].theirs != theirs)
        type++;
    if (type == TYPE_COUNT)
        return unsupported_type(runtime, name);
    TRY(OV(runtime, tensor_data, *tensor, &data));
    TRY(OV(runtime, tensor_get_size, *tensor, &count));
    /* Its C interface cannot make a shape of rank 0, and says so in this way. */
    ov_status_e status = runtime->tensor_get_shape(*tensor, &shape);
    if (status != INVALID_C_PARAM || count != 1)
        TRY(vino_error(runtime, status));
    plumb_error *err =
        sink->emit(sink, &(plumb_view){name, types[type].ours, (int)shape.rank, shape.dims, data});
    runtime->shape_free(&shape);
    return err;
}

/* It would run without an input, on whatever its memory holds. */
static plumb_error *set_inputs(const vino_context *context, const plumb_view *inputs, size_t count)
{
    const vino_model *model = context->model;
    size_t filled = 0;
    for (const plumb_view *input = inputs; input < inputs + count; input++) {
        for (size_t i = 0; i < model->input_count; i++) {
            ov_tensor_t *tensor = NULL;
            if (strcmp(model->names[i], input->name) != 0)
                continue;
            plumb_error *err = set_input(context, i, input, &tensor);
            model->runtime->tensor_free(tensor);
            TRY(err);
            filled++;
        }
    }
    if (filled != model->input_count || count != model->declared_inputs)
        return model->runtime->host->error(
            PLUMB_INVALID,
            "OpenVINO takes exactly the model's %zu inputs, as tensors; it cannot be fed a "
            "sequence or an initializer, nor do without an optional",
            model->declared_inputs);
    return NULL;
}

static plumb_error *infer(const vino_context *context)
{
    const vino_runtime *runtime = context->model->runtime;
    if (!context->model->must_run_async)
        return OV(runtime, infer_request_infer, context->request);
    TRY(OV(runtime, infer_request_start_async, context->request));
    return OV(runtime, infer_request_wait, context->request);
}

plumb_error *vino_run(void *object, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const vino_context *context = object;
    const vino_runtime *runtime = context->model->runtime;
    plumb_error *err = set_inputs(context, inputs, count);
    if (!err)
        err = infer(context);
    for (size_t i = 0; i < context->model->name_count - context->model->input_count && !err; i++) {
        ov_tensor_t *tensor = NULL;
        err = emit_output(context, i, &tensor, sink);
        runtime->tensor_free(tensor);
    }
    return err;
}
