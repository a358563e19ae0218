/* From a runner's keys to session options and execution providers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort.h"

#define PROVIDER_KEY "provider."
enum { MOST_PROVIDER_OPTIONS = 64 };

typedef struct {
    const char *keys[MOST_PROVIDER_OPTIONS + 1], *values[MOST_PROVIDER_OPTIONS + 1];
    size_t count;
} provider_options;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void set_option(provider_options *options, const char *key, const char *value)
{
    size_t i = 0;
    while (i < options->count && strcmp(options->keys[i], key) != 0)
        i++;
    options->keys[i] = key;
    options->values[i] = value;
    options->count += i == options->count;
}

/* The older providers each have four functions of their own. */
#define APPEND_WITH(Name, Options, append) \
    do { \
        Options *own = NULL; /* NOLINT(bugprone-macro-parentheses) */ \
        plumb_error *err = ORT(runtime, Create##Name##ProviderOptions, &own); \
        if (!err) \
            err = ORT(runtime, Update##Name##ProviderOptions, own, o->keys, o->values, o->count); \
        if (!err) \
            err = ORT(runtime, SessionOptionsAppendExecutionProvider_##append, session, own); \
        runtime->api->Release##Name##ProviderOptions(own); \
        return err; \
    } while (0)

static plumb_error *append_provider(const ort_runtime *runtime, OrtSessionOptions *session,
                                    const char *name, const provider_options *o)
{
    if (starts_with(name, "CPU"))
        return o->count ? runtime->host->error(PLUMB_INVALID, "the CPU provider has no option '%s'",
                                               o->keys[0])
                        : NULL;
    if (starts_with(name, "CUDA"))
        APPEND_WITH(CUDA, OrtCUDAProviderOptionsV2, CUDA_V2);
    if (starts_with(name, "Tensorrt"))
        APPEND_WITH(TensorRT, OrtTensorRTProviderOptionsV2, TensorRT_V2);
    if (starts_with(name, "ROCM"))
        APPEND_WITH(ROCM, OrtROCMProviderOptions, ROCM);
    if (starts_with(name, "Dnnl"))
        APPEND_WITH(Dnnl, OrtDnnlProviderOptions, Dnnl);
    if (starts_with(name, "CANN"))
        APPEND_WITH(CANN, OrtCANNProviderOptions, CANN);
    if (starts_with(name, "OpenVINO"))
        return ORT(runtime, SessionOptionsAppendExecutionProvider_OpenVINO_V2, session, o->keys,
                   o->values, o->count);
    return ORT(runtime, SessionOptionsAppendExecutionProvider, session, name, o->keys, o->values,
               o->count);
}

/* The first whose name starts with `part`, or else holds it. */
static const char *find_provider(const ort_runtime *runtime, const char *part)
{
    const char *found = NULL;
    for (int i = 0; *part && i < runtime->provider_count; i++) {
        const char *name = runtime->providers[i], *at = strcasestr(name, part);
        if (at == name)
            return name;
        found = at && !found ? name : found;
    }
    return found;
}

static plumb_error *add_provider(const ort_runtime *runtime, OrtSessionOptions *session,
                                 const char *part, provider_options *options, bool tf32)
{
    const char *name = find_provider(runtime, part);
    if (!name)
        return runtime->host->error(
            PLUMB_NOT_INSTALLED,
            "this ONNX Runtime has no provider '%s', only %s; name another build with library=PATH",
            part, runtime->provider_list);
    /* Both would round float32 products to 10 bits unasked. TensorRT has no option for it. */
    if (starts_with(name, "CUDA"))
        set_option(options, "use_tf32", tf32 ? "1" : "0");
    if (starts_with(name, "Tensorrt") && !tf32)
        setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
    return append_provider(runtime, session, name, options);
}

static plumb_error *set_level(const ort_runtime *runtime, OrtSessionOptions *session,
                              const char *value)
{
    static const struct {
        const char *name;
        GraphOptimizationLevel level;
    } levels[] = {{"none", ORT_DISABLE_ALL},
                  {"basic", ORT_ENABLE_BASIC},
                  {"extended", ORT_ENABLE_EXTENDED},
                  {"all", ORT_ENABLE_ALL}};
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++)
        if (strcasecmp(value, levels[i].name) == 0)
            return ORT(runtime, SetSessionGraphOptimizationLevel, session, levels[i].level);
    return runtime->host->error(PLUMB_INVALID, "opt=%s is not none, basic, extended or all", value);
}

static plumb_error *apply_key(const ort_runtime *runtime, OrtSessionOptions *session,
                              const char *key, const char *value)
{
    if (strcmp(key, "opt") == 0)
        return set_level(runtime, session, value);
    if (strcmp(key, "arena") == 0 && (strcmp(value, "0") == 0 || strcmp(value, "1") == 0))
        return *value == '1' ? ORT(runtime, EnableCpuMemArena, session)
                             : ORT(runtime, DisableCpuMemArena, session);
    if (strcmp(key, "arena") == 0)
        return runtime->host->error(PLUMB_INVALID, "arena=%s is not 0 or 1", value);
    if (strcmp(key, "custom_ops") == 0)
        return ORT(runtime, RegisterCustomOpsLibrary_V2, session, value);
    if (strchr(key, '.'))
        return ORT(runtime, AddSessionConfigEntry, session, key, value);
    return runtime->host->error(PLUMB_INVALID,
                                "there is no key '%s'; use opt, arena, providers, provider.OPTION, "
                                "tf32, custom_ops, threads, "
                                "library, model, or a session setting with a dot in its name",
                                key);
}

static plumb_error *set_defaults(const ort_runtime *runtime, int threads,
                                 OrtSessionOptions *session)
{
    TRY(ORT(runtime, SetIntraOpNumThreads, session, threads));
    /* The arena never gives memory back, so outputs would count twice once they are copied. */
    TRY(ORT(runtime, DisableCpuMemArena, session));
    /* Its errors come back as statuses; it need not print them too. */
    TRY(ORT(runtime, SetSessionLogSeverityLevel, session, ORT_LOGGING_LEVEL_FATAL));
    return ORT(runtime, AddSessionConfigEntry, session, "session.force_spinning_stop", "1");
}

plumb_error *ort_configure(const ort_runtime *runtime, const plumb_load_request *request,
                           OrtSessionOptions *session)
{
    const char *providers = "cpu";
    provider_options options = {0};
    bool tf32 = false;
    TRY(set_defaults(runtime, request->threads, session));
    for (size_t i = 0; i < request->option_count; i++) {
        const char *key = request->options[i].key, *value = request->options[i].value;
        if (options.count == MOST_PROVIDER_OPTIONS)
            return runtime->host->error(PLUMB_INVALID, "a provider takes fewer than %d options",
                                        MOST_PROVIDER_OPTIONS);
        if (strcmp(key, "providers") == 0)
            providers = value;
        else if (strcmp(key, "tf32") == 0 && strcmp(value, "0") != 0 && strcmp(value, "1") != 0)
            return runtime->host->error(PLUMB_INVALID, "tf32=%s is not 0 or 1", value);
        else if (strcmp(key, "tf32") == 0 || strcmp(key, PROVIDER_KEY "use_tf32") == 0)
            tf32 = strcmp(value, "0") != 0;
        else if (starts_with(key, PROVIDER_KEY))
            set_option(&options, key + strlen(PROVIDER_KEY), value);
        else
            TRY(apply_key(runtime, session, key, value));
    }
    for (bool more = true; more; options.count = 0) {
        char part[128];
        size_t size = strcspn(providers, "+");
        snprintf(part, sizeof part, "%.*s", (int)size, providers);
        TRY(add_provider(runtime, session, part, &options, tf32));
        /* The CPU provider takes every node, so none after it would get any. */
        more = providers[size] && strcasecmp(part, "cpu") != 0 &&
               strcasecmp(part, "CPUExecutionProvider") != 0;
        providers += size + 1;
    }
    return NULL;
}
