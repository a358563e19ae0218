/* A stand-in for a GPU build of ONNX Runtime: the library that REAL_ONNXRUNTIME names, which also
 * lists the TensorRT and CUDA providers. They take no node, and append what they are told to the
 * file "told". With MISSING_LIBRARY they fail as the real ones do without NVIDIA's libraries. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApiBase *real;
static OrtApi api;

static OrtStatus *list_providers(char ***names, int *count)
{
    static char *all[] = {"TensorrtExecutionProvider", "CUDAExecutionProvider",
                          "CPUExecutionProvider"};
    *names = all;
    *count = 3;
    return NULL;
}

static OrtStatus *release_providers(char **names, int count)
{
    (void)names, (void)count;
    return NULL;
}

static OrtStatus *update(const char *provider, const char *const *keys, const char *const *values,
                         size_t count)
{
    if (getenv("MISSING_LIBRARY"))
        return api.CreateStatus(ORT_FAIL,
                                "Provider& Get() [ONNXRuntimeError] : 1 : FAIL : Failed to load "
                                "library /lib/libonnxruntime_providers_tensorrt.so with error: "
                                "libnvinfer.so.10: cannot open shared object file\n");
    FILE *file = fopen("told", "ae");
    if (!file)
        abort();
    for (size_t i = 0; i < count; i++)
        fprintf(file, "%s %s=%s\n", provider, keys[i], values[i]);
    fclose(file);
    return NULL;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `Options` is a type. */
#define PROVIDER(name, Options) \
    static OrtStatus *create_##name(Options **out) \
    { \
        *out = NULL; \
        return NULL; \
    } \
    static OrtStatus *update_##name(Options *options, const char *const *keys, \
                                    const char *const *values, size_t count) \
    { \
        (void)options; \
        return update(#name, keys, values, count); \
    } \
    static OrtStatus *append_##name(OrtSessionOptions *session, const Options *options) \
    { \
        (void)session, (void)options; \
        return NULL; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

PROVIDER(tensorrt, OrtTensorRTProviderOptionsV2)
PROVIDER(cuda, OrtCUDAProviderOptionsV2)

static const OrtApi *get_api(uint32_t version)
{
    api = *real->GetApi(version);
    api.GetAvailableProviders = list_providers;
    api.ReleaseAvailableProviders = release_providers;
    api.CreateTensorRTProviderOptions = create_tensorrt;
    api.UpdateTensorRTProviderOptions = update_tensorrt;
    api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = append_tensorrt;
    api.CreateCUDAProviderOptions = create_cuda;
    api.UpdateCUDAProviderOptions = update_cuda;
    api.SessionOptionsAppendExecutionProvider_CUDA_V2 = append_cuda;
    return &api;
}

__attribute__((visibility("default"))) const OrtApiBase *OrtGetApiBase(void)
{
    static OrtApiBase base = {get_api};
    const OrtApiBase *(*get_real)(void);
    void *library = dlopen(getenv("REAL_ONNXRUNTIME"), RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        abort();
    *(void **)&get_real = dlsym(library, "OrtGetApiBase");
    real = get_real();
    base.GetVersionString = real->GetVersionString;
    return &base;
}
