#include "cli/precision_flags.h"

#include "base/ascii.h"
#include "cli/console.h"
#include "cli/values.h"

const flag_group lowering_flags = {
    "Precision",
    (const flag[]){
        {"--fp16", TAKES_NONE, NULL, "Compute in float16. The inputs and outputs stay float32."},
        {"--bf16", TAKES_NONE, NULL, "The same in bfloat16."},
        {"--int8", TAKES_NONE, NULL, "Quantize the inputs of convolutions and matrix products."},
        {"--keep|--keep-nodes", TAKES_SOME, "NODE",
         "Nodes that stay float32, by name or output, with wildcards."},
        {"--keep-ops", TAKES_SOME, "OP", "Operators that do."},
        {"--layer-precisions", TAKES_SOME, "NODE:TYPE",
         "Another type for these nodes, or an engine's layers."},
        {0},
    },
};

const flag_group refused_building_flags = {
    NULL,
    (const flag[]){
        {"--engine-capability|--direct-io|--tensor-formats|--sparse-weights|--pool-limit|--"
         "workspace|"
         "--builder-optimization-level|--max-aux-streams|--plugins|--trt-outputs",
         REFUSED, NULL,
         "is for TensorRT's builder, and means nothing to Plumb's; drop it, or use `plumb run "
         "MODEL "
         "--trt`"},
        {0},
    },
};

const flag_group calibration_flags = {
    "With --int8, which calibrates on --load-inputs or --data-loader-script",
    (const flag[]){
        {"--calibration|--calib-base-cls|--calibration-base-class", TAKES_ONE,
         "max|percentile|entropy", "How the range of a tensor is chosen. Default: max."},
        {"--quantile", TAKES_ONE, "Q", "For a percentile. Default: 0.9999."},
        {"--calibration-cache", TAKES_ONE, "FILE",
         "The scales: read if it exists, and else written."},
        {0},
    },
};

static plumb_error *read_calibration(const arguments *args, plumb_precision_options *options)
{
    const char *method = args_text(args, "--calibration"),
               *quantile = args_text(args, "--quantile");
    size_t chosen = quantile ? PLUMB_CALIBRATE_PERCENTILE : PLUMB_CALIBRATE_MAX;
    long double share = 0;
    /* TensorRT's classes stand in the same order, and its older one for entropy comes last. */
    if (method)
        TRY(plumb_error_wrap(
            parse_choice(method,
                         ascii_strncasecmp(method, "IInt8", 5) != 0
                             ? CHOICES("max", "percentile", "entropy")
                             : CHOICES("IInt8MinMaxCalibrator", "IInt8LegacyCalibrator",
                                       "IInt8EntropyCalibrator2", "IInt8EntropyCalibrator"),
                         &chosen),
            "--calibration"));
    if (quantile)
        TRY(plumb_error_wrap(parse_number(quantile, &share), "--quantile"));
    if (quantile && (chosen != PLUMB_CALIBRATE_PERCENTILE || !(share > 0 && share <= 1)))
        return error_invalid("--quantile goes with --calibration percentile, and takes a share up "
                             "to 1, such as 0.9999");
    options->calibration = (plumb_calibration)MIN(chosen, PLUMB_CALIBRATE_ENTROPY);
    options->quantile = (double)share;
    options->calibration_cache = args_text(args, "--calibration-cache");
    return options->calibration_cache ? args_check_target(args, options->calibration_cache) : NULL;
}

plumb_error *read_lowering(arguments *args, plumb_precision_options *options, precisions *layers)
{
    bool half = args_has(args, "--fp16") || args_has(args, "--fp-to-fp16"),
         brain = args_has(args, "--bf16"), bytes = args_has(args, "--int8");
    *options = (plumb_precision_options){sizeof *options, .observer = &console_observer};
    if (half + brain + bytes > 1)
        return error_invalid("give one of --fp16, --bf16 and --int8; to mix them, convert to int8 "
                             "and then convert that");
    options->dtype = half ? PLUMB_FLOAT16 : PLUMB_UNDEFINED;
    options->dtype = brain ? PLUMB_BFLOAT16 : options->dtype;
    options->dtype = bytes ? PLUMB_INT8 : options->dtype;
    options->keep_nodes = args_values(args, "--keep");
    options->keep_ops = args_values(args, "--keep-ops");
    if (layers)
        TRY(precisions_read(&args->pool, args_values(args, "--layer-precisions"), options, layers));
    if (!bytes && args_any_of(args, &calibration_flags))
        return error_invalid("%s applies only with --int8; add that",
                             args_any_of(args, &calibration_flags));
    return read_calibration(args, options);
}
