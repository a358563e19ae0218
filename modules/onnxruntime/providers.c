/* Adding execution providers to a session. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort.h"

#define TF32_VARIABLE "NVIDIA_TF32_OVERRIDE"

plumb_error *ort_set_provider_option(const ort_runtime *runtime, ort_providers *providers,
                                     const char *key, const char *value)
{
    size_t i = 0;
    while (i < providers->count && strcmp(providers->keys[i], key) != 0)
        i++;
    if (i == MOST_PROVIDER_OPTIONS)
        return runtime->host->error(PLUMB_INVALID, "a provider takes up to %d options",
                                    MOST_PROVIDER_OPTIONS);
    providers->keys[i] = key;
    providers->values[i] = value;
    providers->count += i == providers->count;
    return NULL;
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
                                    const char *name, const ort_providers *o)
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

/* TensorRT's provider splits NAME:1x3,... at each entry's first colon, and drops the whole profile
 * without an error if an entry has no sizes. `out` has room for `shapes`. */
static plumb_error *fit_profile(const ort_runtime *runtime, const char *shapes, char *out)
{
    char *end = out;
    *out = 0;
    for (size_t size; *shapes; shapes += size + (shapes[size] == ',')) {
        size = strcspn(shapes, ",");
        const char *colon = memrchr(shapes, ':', size);
        if (colon == shapes + size - 1)
            continue;
        if (!colon || colon != strchr(shapes, ':'))
            return runtime->host->error(
                PLUMB_UNSUPPORTED,
                "TensorRT's provider cannot read '%.*s' in a profile, where a name may hold no "
                "colon or comma; rename the input, or give no profile",
                (int)size, shapes);
        end += sprintf(end, "%s%.*s", end > out ? "," : "", (int)size, shapes);
    }
    return NULL;
}

static plumb_error *append_tensorrt(const ort_runtime *runtime, OrtSessionOptions *session,
                                    const char *name, ort_providers o)
{
    char *profiles[MOST_PROVIDER_OPTIONS] = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; i < o.count && !err; i++) {
        if (strcmp(o.keys[i], "trt_engine_cache_enable") == 0 && !strchr("0Ff", *o.values[i]))
            err = runtime->host->error(
                PLUMB_UNSUPPORTED,
                "TensorRT's engine cache tells models apart by names and not by weights, so one "
                "could run in another's place; use provider.trt_timing_cache_enable=1");
        if (!starts_with(o.keys[i], "trt_profile_"))
            continue;
        profiles[i] = malloc(strlen(o.values[i]) + 1);
        err = profiles[i] ? fit_profile(runtime, o.values[i], profiles[i])
                          : host_no_memory(runtime->host);
        o.values[i] = profiles[i];
    }
    err = err ? err : append_provider(runtime, session, name, &o);
    for (size_t i = 0; i < o.count; i++)
        free(profiles[i]);
    /* It has no option against TF32, and reads this when it builds. */
    if (!err && !o.tf32 && setenv(TF32_VARIABLE, "0", true) != 0)
        err = host_no_memory(runtime->host);
    return err;
}

static plumb_error *add_provider(const ort_runtime *runtime, OrtSessionOptions *session,
                                 const char *name, ort_providers *o)
{
    bool cuda = starts_with(name, "CUDA"), tensorrt = starts_with(name, "Tensorrt");
    const char *override = getenv(TF32_VARIABLE);
    if ((cuda || tensorrt) && o->tf32 && override && strcmp(override, "0") == 0)
        return runtime->host->error(PLUMB_UNSUPPORTED,
                                    "TF32 is asked for, but " TF32_VARIABLE
                                    " is 0 in this process, as it is after any TensorRT runner "
                                    "without TF32; unset it, or use another process");
    /* It would round float32 products to 10 bits unasked. */
    if (cuda)
        TRY(ort_set_provider_option(runtime, o, "use_tf32", o->tf32 ? "1" : "0"));
    return tensorrt ? append_tensorrt(runtime, session, name, *o)
                    : append_provider(runtime, session, name, o);
}

plumb_error *ort_add_providers(const ort_runtime *runtime, ort_providers *providers,
                               OrtSessionOptions *session)
{
    for (const char *rest = providers->names;; providers->count = 0) {
        char part[128];
        size_t size = strcspn(rest, "+");
        snprintf(part, sizeof part, "%.*s", (int)size, rest);
        const char *name = find_provider(runtime, part);
        if (!name)
            return runtime->host->error(PLUMB_NOT_INSTALLED,
                                        "this ONNX Runtime has no provider '%s', only %s; name "
                                        "another build with library=PATH",
                                        part, runtime->provider_list);
        TRY(add_provider(runtime, session, name, providers));
        /* The CPU provider takes every node, so none after it would get any. */
        if (!rest[size] || starts_with(name, "CPU"))
            return NULL;
        rest += size + 1;
    }
}
