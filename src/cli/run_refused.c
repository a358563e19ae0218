/* Polygraphy's flags that `run` does not honour. Ignoring one would change what a verdict means. */
#include "cli/commands.h"
#include "cli/run.h"

#define NO_ENGINE "is for TensorRT's own builder, which Plumb reaches only through ONNX Runtime; "
#define PROVIDER_OPTIONS "the provider's options go as --runner trt:provider.OPTION=VALUE"

const flag_group refused_run_flags = {
    NULL,
    (const flag[]){
        {"--pluginref", REFUSED, NULL,
         "is not offered, as Plumb runs no Python plug-ins; use --ref"},
        {"--tf|--tf-outputs|--ckpt|--freeze-graph|--opset|--save-pb|--save-tensorboard|"
         "--save-timeline|--tftrt|--use-tftrt|--minimum-segment-size|--dynamic-op|"
         "--gpu-memory-fraction|--allow-growth|--xla",
         REFUSED, NULL, NOT_YET "save TensorFlow's outputs as .npz, and use --load-outputs"},
        {"--gen|--gen-script", REFUSED, NULL,
         "is not offered, as Plumb writes no scripts; call its C API"},
        {"--load-runtime|--allocation-strategy|--version-compatible|--exclude-"
         "lean-runtime|"
         "--refittable|--strip-plan|--use-dla|--allow-gpu-fallback|--weight-streaming|"
         "--weight-streaming-budget|--disable-compilation-cache|--trt-safety-restricted|"
         "--preview-features|--hardware-compatibility-level|--profiling-verbosity|"
         "--runtime-platform|--tiling-optimization-level|--onnx-flags|--plugin-instancenorm",
         REFUSED, NULL, NO_ENGINE PROVIDER_OPTIONS},
        {"--fp8|--tensor-dtypes|--tensor-datatypes|--calib-base-cls|--calibration-base-class|"
         "--quantile|--regression-cutoff|--quantization-flags",
         REFUSED, NULL,
         NO_ENGINE "put the types in the model, with `plumb convert --fp16` or `--int8`"},
        {"--trt-config-script|--trt-config-func-name|--trt-config-postprocess-script|--trt-cpps|"
         "--trt-network-func-name|--trt-network-postprocess-script|--trt-npps",
         REFUSED, NULL, NO_ENGINE "change the ONNX model instead, and " PROVIDER_OPTIONS},
        {"--mark-debug|--mark-unfused-tensors-as-debug-tensors", REFUSED, NULL,
         NO_ENGINE "use --onnx-outputs"},
        {"--explicit-precision|--trt-legacy", REFUSED, NULL,
         "is gone from Polygraphy too; drop it"},
        {0},
    },
};
