/* OpenVINO, through whichever libopenvino_c the user has. */
#include <ctype.h>
#include <dlfcn.h>
#include <openvino/c/openvino.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plumb/module.h"

#define TRY(call) \
    do { \
        plumb_error *try_error = (call); \
        if (try_error) \
            return try_error; \
    } while (0)

/* Calls a function of OpenVINO, and evaluates to NULL or an error. */
#define OV(runtime, function, ...) check(runtime, (runtime)->function(__VA_ARGS__))

/* clang-format off */
#define FUNCTIONS(X) \
    X(get_openvino_version) X(version_free) X(get_last_err_msg) X(get_error_info) X(free) \
    X(core_create) X(core_free) X(core_get_available_devices) X(available_devices_free) \
    X(core_read_model) X(model_free) X(core_compile_model) X(compiled_model_free) \
    X(compiled_model_inputs_size) X(compiled_model_outputs_size) \
    X(compiled_model_input_by_index) X(port_get_any_name) X(output_const_port_free) \
    X(compiled_model_create_infer_request) \
    X(infer_request_set_input_tensor_by_index) X(infer_request_infer) X(infer_request_free) \
    X(infer_request_get_output_tensor_by_index) X(tensor_create) X(tensor_free) X(tensor_data) \
    X(tensor_get_size) X(tensor_get_byte_size) X(tensor_get_shape) X(tensor_get_element_type) \
    X(shape_free)
/* clang-format on */

enum { FIRST_SUPPORTED_YEAR = 2026, MOST_PROPERTIES = 12 };

typedef struct {
#define DECLARE(name) __typeof__(ov_##name) *name; /* NOLINT(bugprone-macro-parentheses) */
    FUNCTIONS(DECLARE)
    __typeof__(ov_core_add_extension) *core_add_extension; /* NULL in older versions. */
    const plumb_host *host;
    ov_core_t *core;
    char version[64], devices[256];
} vino_runtime;

typedef struct {
    const vino_runtime *runtime;
    ov_compiled_model_t *compiled;
    size_t declared_inputs;
    /* The name of each of its inputs, and then of each output. */
    size_t input_count, name_count;
    char *names[];
} vino_model;

typedef struct {
    const vino_model *model;
    ov_infer_request_t *request;
} vino_context;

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
enum { TYPE_COUNT = sizeof types / sizeof *types };

static plumb_error *check(const vino_runtime *runtime, ov_status_e status)
{
    if (status == OK)
        return NULL;
    const char *last = runtime->get_last_err_msg();
    const char *message = last ? last : runtime->get_error_info(status);
    /* Each layer that passed the exception on put a line with its source file in front. */
    while (strncmp(message, "Exception from ", 15) == 0 && strchr(message, '\n'))
        message = strchr(message, '\n') + 1;
    size_t size = strlen(message);
    while (size && message[size - 1] == '\n')
        size--;
    plumb_error *err = runtime->host->error(PLUMB_RUNTIME, "%.*s", (int)size, message);
    runtime->free(last);
    return err;
}

static void close_runtime(void *object)
{
    vino_runtime *runtime = object;
    if (runtime->core)
        runtime->core_free(runtime->core);
    free(runtime);
}

/* Versions have numbered the types differently, and the wrong one would misread every tensor. */
static plumb_error *check_type_numbers(const vino_runtime *runtime)
{
    ov_tensor_t *probe = NULL;
    size_t size = 0;
    TRY(OV(runtime, tensor_create, F64, (ov_shape_t){1, &(int64_t){1}}, &probe));
    runtime->tensor_get_byte_size(probe, &size);
    runtime->tensor_free(probe);
    if (size != sizeof(double))
        return runtime->host->error(PLUMB_UNSUPPORTED,
                                    "OpenVINO %s has another C interface than "
                                    "Plumb was built for; install %d",
                                    runtime->version, FIRST_SUPPORTED_YEAR);
    return NULL;
}

static plumb_error *start(vino_runtime *runtime, const char *library)
{
    ov_version_t version = {0};
    ov_available_devices_t devices = {0};
    /* Never closed: the library leaves threads and exit handlers behind. */
    void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
#define FIND(name) &&(*(void **)&runtime->name = dlsym(handle, "ov_" #name))
    if (!(handle FUNCTIONS(FIND)))
        return runtime->host->error(PLUMB_NOT_INSTALLED, "cannot load OpenVINO: %s", dlerror());
    *(void **)&runtime->core_add_extension = dlsym(handle, "ov_core_add_extension");
    TRY(OV(runtime, get_openvino_version, &version));
    snprintf(runtime->version, sizeof runtime->version, "%.*s",
             (int)strcspn(version.buildNumber, "-"), version.buildNumber);
    runtime->version_free(&version);
    TRY(check_type_numbers(runtime));
    TRY(OV(runtime, core_create, &runtime->core));
    TRY(OV(runtime, core_get_available_devices, runtime->core, &devices));
    for (size_t i = 0; i < devices.size; i++) {
        size_t used = strlen(runtime->devices);
        snprintf(runtime->devices + used, sizeof runtime->devices - used, "%s%s", i ? ", " : "",
                 devices.devices[i]);
    }
    runtime->available_devices_free(&devices);
    return NULL;
}

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **out)
{
    vino_runtime *runtime = calloc(1, sizeof *runtime);
    if (!runtime)
        return host->error(PLUMB_NO_MEMORY, "out of memory");
    runtime->host = host;
    plumb_error *err = start(runtime, library);
    if (err) {
        close_runtime(runtime);
        return err;
    }
    info->version = runtime->version;
    info->devices = runtime->devices;
    info->needs_file = true;
    if (strtol(runtime->version, NULL, 10) < FIRST_SUPPORTED_YEAR)
        info->warning = "Plumb is tested with 2026 and later; upgrade it";
    *out = runtime;
    return NULL;
}

typedef struct {
    const char *device;
    const char *words[2 * MOST_PROPERTIES]; /* Keys and values in turn. */
    size_t count;
    char threads[16];
} settings;

/* Leaves a property that is already there as it is. */
static void add_property(settings *chosen, const char *key, const char *value)
{
    for (size_t i = 0; i < chosen->count; i += 2)
        if (strcmp(chosen->words[i], key) == 0)
            return;
    chosen->words[chosen->count++] = key;
    chosen->words[chosen->count++] = value;
}

static plumb_error *read_settings(const vino_runtime *runtime, const plumb_load_request *request,
                                  settings *chosen)
{
    enum { MOST_GIVEN = MOST_PROPERTIES - 3 };
    for (size_t i = request->option_count; i-- > 0;) {
        const char *key = request->options[i].key, *value = request->options[i].value;
        if (strcmp(key, "device") == 0)
            chosen->device = chosen->device ? chosen->device : value;
        else if (strcmp(key, "custom_ops") == 0 && runtime->core_add_extension)
            TRY(OV(runtime, core_add_extension, runtime->core, value));
        else if (isupper((unsigned char)*key) && chosen->count / 2 < MOST_GIVEN)
            add_property(chosen, key, value);
        else
            return runtime->host->error(PLUMB_INVALID,
                                        "there is no key '%s'; use device, custom_ops, "
                                        "threads, library, model, or up to %d of OpenVINO's "
                                        "properties, in capitals",
                                        key, MOST_GIVEN);
    }
    chosen->device = chosen->device ? chosen->device : "CPU";
    snprintf(chosen->threads, sizeof chosen->threads, "%d", request->threads);
    /* Left to itself it picks bfloat16 on some CPUs, and quantizes activations. */
    add_property(chosen, "EXECUTION_MODE_HINT", "ACCURACY");
    if (strcmp(chosen->device, "CPU") == 0) {
        add_property(chosen, "INFERENCE_PRECISION_HINT", "f32");
        add_property(chosen, "INFERENCE_NUM_THREADS", chosen->threads);
    }
    return NULL;
}

static plumb_error *add_name(vino_model *model, const char *name)
{
    if (!(model->names[model->name_count] = strdup(name)))
        return model->runtime->host->error(PLUMB_NO_MEMORY, "out of memory");
    model->name_count++;
    return NULL;
}

static bool is_among(const char *name, plumb_names names)
{
    bool found = false;
    for (size_t i = 0; i < names.count; i++)
        found |= strcmp(name, names.items[i]) == 0;
    return found;
}

static plumb_error *add_port_by_name(vino_model *model, size_t index, plumb_names inputs)
{
    const vino_runtime *runtime = model->runtime;
    ov_output_const_port_t *port = NULL;
    char *name = NULL;
    TRY(OV(runtime, compiled_model_input_by_index, model->compiled, index, &port));
    plumb_error *err = OV(runtime, port_get_any_name, port, &name);
    if (!err && is_among(name, inputs))
        err = add_name(model, name);
    else if (!err)
        err = runtime->host->error(PLUMB_RUNTIME,
                                   "OpenVINO drops one of the model's inputs and renames another "
                                   "to '%s'; remove the input that no node needs",
                                   name);
    runtime->free(name);
    runtime->output_const_port_free(port);
    return err;
}

/* Tensors go by position, since OpenVINO renames them where it drops a node. An input that is also
 * an output becomes two inputs in a row, and the second is the one that the nodes read. Only where
 * it has dropped an input, such as the second one of CastLike, must the names serve. */
static plumb_error *name_ports(vino_model *model, const plumb_load_request *request)
{
    const vino_runtime *runtime = model->runtime;
    plumb_names inputs = request->inputs, outputs = request->outputs;
    size_t expected = inputs.count, output_count = 0;
    TRY(OV(runtime, compiled_model_inputs_size, model->compiled, &model->input_count));
    TRY(OV(runtime, compiled_model_outputs_size, model->compiled, &output_count));
    for (size_t i = 0; i < inputs.count; i++)
        expected += is_among(inputs.items[i], outputs);
    if (model->input_count > expected || output_count != outputs.count)
        return runtime->host->error(PLUMB_RUNTIME,
                                    "OpenVINO makes %zu inputs and %zu outputs of the model's %zu "
                                    "and %zu; choose other outputs with --onnx-outputs",
                                    model->input_count, output_count, inputs.count, outputs.count);
    for (size_t i = 0; model->input_count == expected && i < inputs.count; i++)
        for (int copy = 0; copy <= is_among(inputs.items[i], outputs); copy++)
            TRY(add_name(model, inputs.items[i]));
    for (size_t i = 0; model->input_count < expected && i < model->input_count; i++)
        TRY(add_port_by_name(model, i, inputs));
    for (size_t i = 0; i < outputs.count; i++)
        TRY(add_name(model, outputs.items[i]));
    model->declared_inputs = inputs.count;
    return NULL;
}

static plumb_error *compile(vino_model *model, const plumb_load_request *request)
{
    const vino_runtime *runtime = model->runtime;
    settings chosen = {0};
    ov_model_t *graph = NULL;
    TRY(read_settings(runtime, request, &chosen));
    TRY(OV(runtime, core_read_model, runtime->core, request->path, NULL, &graph));
    const char **w = chosen.words; /* The function is variadic, and reads the first `count`. */
    plumb_error *err = OV(runtime, core_compile_model, runtime->core, graph, chosen.device,
                          chosen.count, &model->compiled, w[0], w[1], w[2], w[3], w[4], w[5], w[6],
                          w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17],
                          w[18], w[19], w[20], w[21], w[22], w[23]);
    runtime->model_free(graph);
    return err ? err : name_ports(model, request);
}

static void unload(void *object)
{
    vino_model *model = object;
    for (size_t i = 0; i < model->name_count; i++)
        free(model->names[i]);
    if (model->compiled)
        model->runtime->compiled_model_free(model->compiled);
    free(model);
}

static plumb_error *load(void *object, const plumb_load_request *request, void **out)
{
    const vino_runtime *runtime = object;
    size_t most_names = 2 * request->inputs.count + request->outputs.count;
    vino_model *model = calloc(1, sizeof *model + most_names * sizeof *model->names);
    if (!model)
        return runtime->host->error(PLUMB_NO_MEMORY, "out of memory");
    model->runtime = runtime;
    plumb_error *err = compile(model, request);
    if (err)
        unload(model);
    else
        *out = model;
    return err;
}

static plumb_error *context_new(void *object, void **out)
{
    const vino_model *model = object;
    vino_context *context = calloc(1, sizeof *context);
    if (!context)
        return model->runtime->host->error(PLUMB_NO_MEMORY, "out of memory");
    context->model = model;
    plumb_error *err =
        OV(model->runtime, compiled_model_create_infer_request, model->compiled, &context->request);
    if (err)
        free(context);
    else
        *out = context;
    return err;
}

static void context_free(void *object)
{
    vino_context *context = object;
    context->model->runtime->infer_request_free(context->request);
    free(context);
}

static plumb_error *unsupported_type(const vino_runtime *runtime, const char *name)
{
    return runtime->host->error(PLUMB_UNSUPPORTED,
                                "the type of '%s' cannot pass through OpenVINO's C "
                                "interface; cast it inside the model",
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
        TRY(check(runtime, status));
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

static plumb_error *run(void *object, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const vino_context *context = object;
    const vino_runtime *runtime = context->model->runtime;
    plumb_error *err = set_inputs(context, inputs, count);
    if (!err)
        err = OV(runtime, infer_request_infer, context->request);
    for (size_t i = 0; i < context->model->name_count - context->model->input_count && !err; i++) {
        ov_tensor_t *tensor = NULL;
        err = emit_output(context, i, &tensor, sink);
        runtime->tensor_free(tensor);
    }
    return err;
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "OpenVINO",
        .capabilities = PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .library_variable = "PLUMB_OPENVINO",
        .library_name = "libopenvino_c.so",
        .wheel_dir = "openvino/libs",
        .wheel = "openvino>=2026.0",
        .open = open_runtime,
        .close = close_runtime,
        .load = load,
        .unload = unload,
        .context_new = context_new,
        .context_free = context_free,
        .run = run,
    };
    return &module;
}
