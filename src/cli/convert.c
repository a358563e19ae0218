#include <unistd.h>

#include "base/path.h"
#include "cli/precision_flags.h"
#include "cli/rewrite.h"
#include "passes/declare.h"
#include "verify/feed.h"

static const flag_group convert_flags = {
    "Outputs",
    (const flag[]){
        {"--convert-to", TAKES_ONE, "onnx"},
        {"--onnx-outputs", TAKES_SOME, "NAME", "The new outputs, or `mark all`."},
        {"--onnx-exclude-outputs", TAKES_SOME, "NAME", "Tensors to leave out of those."},
        {0},
    },
};

static plumb_error *check_format(const arguments *args)
{
    const char *format = args_text(args, "--convert-to"), *target = args_text(args, "--output");
    if (format ? strcmp(format, "onnx") == 0 : !target || path_has_extension(target, ".onnx"))
        return NULL;
    return plumb_error_new(
        PLUMB_UNSUPPORTED,
        "this release converts only to ONNX; end the name in .onnx, or give --convert-to onnx");
}

static plumb_error *calibration_inputs(rewrite *job, plumb_precision_options *options)
{
    plumb_input_options drawing = *job->verifying.input_options;
    options->runner_options = job->verifying.runner_options;
    options->inputs = job->verifying.inputs;
    if (options->inputs ||
        (options->calibration_cache && access(options->calibration_cache, F_OK) == 0))
        return NULL;
    console_printf(TONE_WARNING, "Calibrating on random inputs, so the scales will not suit real "
                                 "ones; give those with --load-inputs");
    drawing.infer = true;
    drawing.iterations = drawing.iterations ? drawing.iterations : 8;
    return inputs_generate_in(&job->args->pool, job->original, &drawing, true,
                              (plumb_data **)&options->inputs);
}

static plumb_error *convert(arguments *args, int *exit_code)
{
    plumb_marks marks = marks_from(args_values(args, "--onnx-outputs"),
                                   args_values(args, "--onnx-exclude-outputs"));
    plumb_precision_options options;
    rewrite job;
    TRY(check_format(args));
    TRY(read_lowering(args, &options));
    TRY(rewrite_begin(args, NULL, &job));
    if (marks.all || marks.names.count || marks.exclude.count) {
        TRY(plumb_model_mark_outputs(job.original, &marks));
        TRY(model_declare(job.original, DECLARE_OUTPUTS));
    }
    if (options.dtype == PLUMB_INT8)
        TRY(calibration_inputs(&job, &options));
    job.verifying.lowered_to = options.dtype;
    return rewrite_end(&job,
                       options.dtype
                           ? plumb_model_lower(job.original, &options, &job.rewritten)
                           : model_copy(job.original, job.original->proto, &job.rewritten),
                       exit_code);
}

const command convert_command = {
    .name = "convert",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Lower a model to float16, bfloat16 or int8, as plain ONNX. The result is compared "
               "with the original on the reference, which hides no overflow.",
    .groups = (const flag_group *const[]){&lowering_flags, &calibration_flags, &convert_flags,
                                          WRITING_GROUPS, VERIFYING_GROUPS, &engine_flags,
                                          &refused_run_flags, NULL},
    .examples =
        "  plumb convert model.onnx --fp16 -o half.onnx\n"
        "  plumb convert model.onnx --fp16 --keep '*/LayerNorm/*' --keep-ops Softmax -o half.onnx\n"
        "  plumb convert model.onnx --int8 --load-inputs samples.npz --calibration entropy -o "
        "int8.onnx\n",
    .run = convert,
};
