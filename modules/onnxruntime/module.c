/* ONNX Runtime, through whichever libonnxruntime the user has. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort.h"

/* No later function is called, so any library from 1.17 on loads. */
enum { API_VERSION = 17, FIRST_SUPPORTED_MINOR = 21 };

typedef struct {
    const ort_runtime *runtime;
    OrtSession *session;
    char **inputs, **outputs;
    size_t input_count, output_count;
} ort_model;

plumb_error *ort_error(const ort_runtime *runtime, OrtStatus *status)
{
    if (!status)
        return NULL;
    const char *message = runtime->api->GetErrorMessage(status);
    /* A build lists a provider whether or not the vendor's libraries are there. */
    const char *provider = strstr(message, "libonnxruntime_providers_");
    plumb_error *err =
        provider && strstr(message, "Failed to load library")
            ? runtime->host->error(PLUMB_NOT_INSTALLED,
                                   "ONNX Runtime cannot load %.*s; install what it needs, and name "
                                   "that folder in LD_LIBRARY_PATH",
                                   message_size(provider), provider)
            : runtime->host->error(PLUMB_RUNTIME, "%.*s", message_size(message), message);
    runtime->api->ReleaseStatus(status);
    return err;
}

static void close_runtime(void *object)
{
    ort_runtime *runtime = object;
    if (runtime->providers)
        runtime->api->ReleaseStatus(
            runtime->api->ReleaseAvailableProviders(runtime->providers, runtime->provider_count));
    runtime->api->ReleaseEnv(runtime->env);
    free(runtime);
}

static plumb_error *start(ort_runtime *runtime)
{
    TRY(ORT(runtime, CreateEnv, ORT_LOGGING_LEVEL_ERROR, "plumb", &runtime->env));
    TRY(ORT(runtime, DisableTelemetryEvents, runtime->env));
    TRY(ORT(runtime, GetAllocatorWithDefaultOptions, &runtime->allocator));
    TRY(ORT(runtime, AllocatorGetInfo, runtime->allocator, &runtime->memory));
    TRY(ORT(runtime, GetAvailableProviders, &runtime->providers, &runtime->provider_count));
    for (int i = 0; i < runtime->provider_count; i++) {
        const char *name = runtime->providers[i], *suffix = strstr(name, "ExecutionProvider");
        list_add(runtime->provider_list, sizeof runtime->provider_list, name,
                 suffix ? (size_t)(suffix - name) : strlen(name));
    }
    return NULL;
}

static plumb_error *open_runtime(const plumb_host *host, const char *library,
                                 plumb_runtime_info *info, void **out)
{
    const OrtApiBase *(*get_base)(void) = NULL;
    void *handle = runtime_library_open(library);
    if (handle)
        *(void **)&get_base = dlsym(handle, "OrtGetApiBase");
    if (!get_base)
        return host->error(PLUMB_NOT_INSTALLED, "cannot load ONNX Runtime: %s", dlerror());
    info->version = get_base()->GetVersionString();
    long minor = starts_with(info->version, "1.") ? strtol(info->version + 2, NULL, 10) : 99;
    const OrtApi *api = minor >= API_VERSION ? get_base()->GetApi(API_VERSION) : NULL;
    if (!api)
        return host->error(PLUMB_UNSUPPORTED, "ONNX Runtime %s is too old; install 1.%d or later",
                           info->version, FIRST_SUPPORTED_MINOR);
    if (minor < FIRST_SUPPORTED_MINOR) {
        info->needs_file = true;
        info->warning = "before 1.21 it may refuse newer models and types; upgrade it";
    }
    ort_runtime *runtime = calloc(1, sizeof *runtime);
    if (!runtime)
        return host_no_memory(host);
    *runtime = (ort_runtime){host, api};
    plumb_error *err = start(runtime);
    if (err) {
        close_runtime(runtime);
        return err;
    }
    info->devices = runtime->provider_list;
    *out = runtime;
    return NULL;
}

static void unload(void *object)
{
    ort_model *model = object;
    OrtAllocator *allocator = model->runtime->allocator;
    for (size_t i = 0; model->inputs && i < model->input_count; i++)
        allocator->Free(allocator, model->inputs[i]);
    for (size_t i = 0; model->outputs && i < model->output_count; i++)
        allocator->Free(allocator, model->outputs[i]);
    model->runtime->api->ReleaseSession(model->session);
    free((void *)model->inputs);
    free((void *)model->outputs);
    free(model);
}

static plumb_error *read_names(ort_model *model)
{
    const ort_runtime *runtime = model->runtime;
    TRY(ORT(runtime, SessionGetInputCount, model->session, &model->input_count));
    TRY(ORT(runtime, SessionGetOutputCount, model->session, &model->output_count));
    model->inputs = (char **)calloc(model->input_count + 1, sizeof *model->inputs);
    model->outputs = (char **)calloc(model->output_count + 1, sizeof *model->outputs);
    if (!model->inputs || !model->outputs)
        return host_no_memory(runtime->host);
    for (size_t i = 0; i < model->input_count; i++)
        TRY(ORT(runtime, SessionGetInputName, model->session, i, runtime->allocator,
                &model->inputs[i]));
    for (size_t i = 0; i < model->output_count; i++)
        TRY(ORT(runtime, SessionGetOutputName, model->session, i, runtime->allocator,
                &model->outputs[i]));
    return NULL;
}

static plumb_error *create_session(ort_model *model, const plumb_load_request *request,
                                   OrtSessionOptions *options)
{
    const ort_runtime *runtime = model->runtime;
    TRY(ort_configure(runtime, request, options));
    if (request->path)
        return ORT(runtime, CreateSession, runtime->env, request->path, options, &model->session);
    TRY(ORT(runtime, AddSessionConfigEntry, options,
            "session.model_external_initializers_file_folder_path", request->data_dir));
    return ORT(runtime, CreateSessionFromArray, runtime->env, request->graph, request->graph_size,
               options, &model->session);
}

static plumb_error *load(void *object, const plumb_load_request *request, void **out)
{
    const ort_runtime *runtime = object;
    OrtSessionOptions *options = NULL;
    ort_model *model = calloc(1, sizeof *model);
    if (!model)
        return host_no_memory(runtime->host);
    model->runtime = runtime;
    plumb_error *err = ORT(runtime, CreateSessionOptions, &options);
    if (!err && !(err = create_session(model, request, options)))
        err = read_names(model);
    runtime->api->ReleaseSessionOptions(options);
    if (err)
        unload(model);
    else
        *out = model;
    return err;
}

/* The model's input that `name`, written INPUT[INDEX], is an element of, or NULL. */
static const char *sequence_of(const ort_model *model, const char *name)
{
    const char *bracket = strrchr(name, '['), *found = NULL;
    for (size_t i = 0; bracket && i < model->input_count; i++) {
        const char *input = model->inputs[i];
        if (strcmp(input, name) == 0)
            return NULL;
        if (strlen(input) == (size_t)(bracket - name) && strncmp(input, name, strlen(input)) == 0)
            found = input;
    }
    return found;
}

typedef struct {
    const char **names;
    OrtValue **values, **elements, **results;
    size_t count;
} feed;

static plumb_error *fill_feed(const ort_model *model, const plumb_view *inputs, size_t count,
                              feed *f)
{
    for (size_t i = 0; i < count; f->count++) {
        const char *sequence = sequence_of(model, inputs[i].name);
        size_t first = i;
        f->names[f->count] = sequence ? sequence : inputs[i].name;
        if (!sequence) {
            TRY(ort_value_new(model->runtime, &inputs[i++], &f->values[f->count]));
            continue;
        }
        for (; i < count && sequence_of(model, inputs[i].name) == sequence; i++)
            TRY(ort_value_new(model->runtime, &inputs[i], &f->elements[i]));
        TRY(ORT(model->runtime, CreateValue, (const OrtValue *const *)f->elements + first,
                i - first, ONNX_TYPE_SEQUENCE, &f->values[f->count]));
    }
    return NULL;
}

/* Its optimizer can lose an output, which then looks like an optional that has no value. */
static plumb_error *check_given(const ort_model *model, size_t index, const OrtValue *value)
{
    const ort_runtime *runtime = model->runtime;
    OrtTypeInfo *info;
    ONNXType type;
    int present = 0;
    TRY(value ? ORT(runtime, HasValue, value, &present) : NULL);
    if (present)
        return NULL;
    TRY(ORT(runtime, SessionGetOutputTypeInfo, model->session, index, &info));
    plumb_error *err = ORT(runtime, GetOnnxTypeFromTypeInfo, info, &type);
    runtime->api->ReleaseTypeInfo(info);
    if (err || type == ONNX_TYPE_OPTIONAL)
        return err;
    return runtime->host->error(
        PLUMB_RUNTIME, "ONNX Runtime gives no value for the output '%s'; try the key opt=none",
        model->outputs[index]);
}

static plumb_error *run_feed(const ort_model *model, feed *f, plumb_sink *sink)
{
    const ort_runtime *runtime = model->runtime;
    TRY(ORT(runtime, Run, model->session, NULL, f->names, (const OrtValue *const *)f->values,
            f->count, (const char *const *)model->outputs, model->output_count, f->results));
    for (size_t i = 0; i < model->output_count; i++) {
        TRY(check_given(model, i, f->results[i]));
        TRY(ort_value_emit(runtime, model->outputs[i], f->results[i], sink));
        /* At once, so that all the outputs are never held twice. */
        runtime->api->ReleaseValue(f->results[i]);
        f->results[i] = NULL;
    }
    return NULL;
}

static plumb_error *run(void *object, const plumb_view *inputs, size_t count, plumb_sink *sink)
{
    const ort_model *model = object;
    size_t slots = 2 * count + model->output_count;
    feed f = {(const char **)calloc(count + 1, sizeof *f.names),
              (OrtValue **)calloc(slots + 1, sizeof(void *))};
    plumb_error *err;
    if (f.names && f.values) {
        f.elements = f.values + count;
        f.results = f.elements + count;
        if (!(err = fill_feed(model, inputs, count, &f)))
            err = run_feed(model, &f, sink);
        for (size_t i = 0; i < slots; i++)
            model->runtime->api->ReleaseValue(f.values[i]);
    } else {
        err = host_no_memory(model->runtime->host);
    }
    free((void *)f.names);
    free((void *)f.values);
    return err;
}

const plumb_module *plumb_module_entry(void)
{
    static const plumb_module module = {
        .size = sizeof module,
        .abi = PLUMB_MODULE_ABI,
        .title = "ONNX Runtime",
        .capabilities = PLUMB_CAN_RUN_GRAPHS | PLUMB_CAN_ISOLATE,
        .library_variable = "PLUMB_ONNXRUNTIME",
        .library_name = "libonnxruntime.so",
        .wheel_dir = "onnxruntime/capi",
        .wheel = "onnxruntime>=1.21",
        .open = open_runtime,
        .close = close_runtime,
        .load = load,
        .unload = unload,
        .run = run,
    };
    return &module;
}
