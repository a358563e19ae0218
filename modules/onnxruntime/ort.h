/* What the files of the ONNX Runtime module share. */
#ifndef ONNXRUNTIME_ORT_H
#define ONNXRUNTIME_ORT_H

#include <onnxruntime_c_api.h>

#include "../common/runtime.h"

/* Calls a function of ONNX Runtime, and evaluates to NULL or an error. */
#define ORT(runtime, function, ...) ort_error(runtime, (runtime)->api->function(__VA_ARGS__))

typedef struct {
    const plumb_host *host;
    const OrtApi *api;
    OrtEnv *env;
    OrtAllocator *allocator;
    const OrtMemoryInfo *memory;
    char **providers;
    int provider_count;
    char provider_list[512];
} ort_runtime;

enum { MOST_PROVIDER_OPTIONS = 64 };

/* It borrows its strings. The options are for the first provider. */
typedef struct {
    const char *names; /* Parts of theirs, with + between. */
    bool tf32;
    const char *keys[MOST_PROVIDER_OPTIONS], *values[MOST_PROVIDER_OPTIONS];
    size_t count;
} ort_providers;

/* Releases the status. */
plumb_error *ort_error(const ort_runtime *runtime, OrtStatus *status);

plumb_error *ort_configure(const ort_runtime *runtime, const plumb_load_request *request,
                           OrtSessionOptions *session);
plumb_error *ort_set_provider_option(const ort_runtime *runtime, ort_providers *providers,
                                     const char *key, const char *value);
plumb_error *ort_add_providers(const ort_runtime *runtime, ort_providers *providers,
                               OrtSessionOptions *session);

/* The value borrows the view's numbers. The caller releases *out, even on failure. */
plumb_error *ort_value_new(const ort_runtime *runtime, const plumb_view *view, OrtValue **out);
plumb_error *ort_value_emit(const ort_runtime *runtime, const char *name, OrtValue *value,
                            plumb_sink *sink);

#endif
