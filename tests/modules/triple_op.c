/* A library of custom operators for ONNX Runtime: test::Triple, on a float32 scalar. */
#include <onnxruntime_c_api.h>

static const OrtApi *api;

static void *create_kernel(const OrtCustomOp *op, const OrtApi *ort, const OrtKernelInfo *info)
{
    (void)ort, (void)info;
    return (void *)op;
}

static void destroy_kernel(void *kernel)
{
    (void)kernel;
}

static void compute(void *kernel, OrtKernelContext *context)
{
    const OrtValue *input;
    OrtValue *output;
    void *x, *y;
    (void)kernel;
    if (!api->KernelContext_GetInput(context, 0, &input) &&
        !api->KernelContext_GetOutput(context, 0, NULL, 0, &output) &&
        !api->GetTensorMutableData((OrtValue *)input, &x) && !api->GetTensorMutableData(output, &y))
        *(float *)y = 3 * *(float *)x;
}

static const char *name(const OrtCustomOp *op)
{
    (void)op;
    return "Triple";
}

static const char *any_provider(const OrtCustomOp *op)
{
    (void)op;
    return NULL;
}

static size_t one(const OrtCustomOp *op)
{
    (void)op;
    return 1;
}

static ONNXTensorElementDataType float32(const OrtCustomOp *op, size_t index)
{
    (void)op, (void)index;
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t index)
{
    (void)op, (void)index;
    return INPUT_OUTPUT_REQUIRED;
}

__attribute__((visibility("default"))) OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                                    const OrtApiBase *base)
{
    static const OrtCustomOp triple = {8,        create_kernel, name, any_provider, float32,
                                       one,      float32,       one,  compute,      destroy_kernel,
                                       required, required};
    static OrtCustomOpDomain *domain;
    api = base->GetApi(17);
    OrtStatus *status = api->CreateCustomOpDomain("test", &domain);
    if (!status)
        status = api->CustomOpDomain_Add(domain, &triple);
    return status ? status : api->AddCustomOpDomain(options, domain);
}
