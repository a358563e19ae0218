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
        {"--ckpt", REFUSED, NULL,
         "is not offered, as Plumb reads no checkpoints; freeze the graph as docs/tensorflow.md "
         "shows"},
        {"--opset", REFUSED, NULL,
         "is for converting a TensorFlow graph, which Plumb leaves to tf2onnx; give it to `python "
         "-m tf2onnx.convert`"},
        {"--save-tensorboard|--save-timeline", REFUSED, NULL,
         "is not offered; `plumb inspect model --show layers` lists a graph, and TensorFlow's own "
         "profiler times its nodes"},
        {"--tftrt|--use-tftrt|--minimum-segment-size|--dynamic-op", REFUSED, NULL,
         "is for TF-TRT, which Plumb does not drive; convert the graph with tf2onnx, and use "
         "--trt"},
        {"--gpu-memory-fraction|--allow-growth", REFUSED, NULL,
         "means nothing here, as --tf runs on the CPU; drop it"},
        {"--gen|--gen-script", REFUSED, NULL,
         "is not offered, as Plumb writes no scripts; call it from Python or C"},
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
