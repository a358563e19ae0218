#include "base/path.h"
#include "cli/precision_flags.h"
#include "cli/rewrite.h"
#include "engine/runner.h"

static const flag_group convert_flags = {
    "Outputs",
    (const flag[]){
        {"--convert-to", TAKES_ONE, "onnx|plumb",
         "Default: an engine with --cpu or --cuda or for FILE.plumb, and else ONNX."},
        {"--onnx-outputs", TAKES_SOME, "NAME", "The new outputs, or `mark all`."},
        {"--onnx-exclude-outputs", TAKES_SOME, "NAME", "Tensors to leave out of those."},
        {0},
    },
};

bool converts_to_engine(const arguments *args)
{
    const char *format = args_text(args, "--convert-to"), *target = args_text(args, "--output");
    return format ? strcmp(format, "plumb") == 0 : target && path_has_extension(target, ".plumb");
}

static plumb_error *check_format(const rewrite *job)
{
    const char *format = args_text(job->args, "--convert-to");
    bool onnx = format ? strcmp(format, "onnx") == 0 : path_has_extension(job->target, ".onnx");
    if (job->builder && onnx)
        return error_invalid(
            "an engine is no ONNX file; end its name in .plumb, or drop --cpu or --cuda");
    if (job->builder && job->saving.external_data)
        return error_invalid("an engine file holds its weights; drop the flags for external data");
    if (onnx || (job->builder && (!format || converts_to_engine(job->args))))
        return NULL;
    return plumb_error_new(PLUMB_UNSUPPORTED,
                           "Plumb converts to ONNX and to its own engines, and not to TensorRT's; "
                           "end the name in .onnx, or give --cpu -o model.plumb");
}

static plumb_error *read_engine(const rewrite *job, engine_request *request,
                                plumb_convert_options *options)
{
    runner_spec spec;
    TRY(spec_parse(&job->args->pool, job->builder, &spec));
    TRY(engine_request_read(&job->args->pool, &spec, job->original, request));
    if (request->save_engine)
        return error_invalid("-o names the engine's file here; drop --save-engine");
    request->options.observer = &console_observer;
    options->engine = &request->options;
    options->only_profile = request->hints.profile;
    options->save_tactics = request->save_tactics;
    return NULL;
}

static plumb_error *convert(arguments *args, int *exit_code)
{
    plumb_marks marks = marks_from(args_values(args, "--onnx-outputs"),
                                   args_values(args, "--onnx-exclude-outputs"));
    plumb_precision_options precision;
    plumb_convert_options options = {
        sizeof options, marks.all || marks.names.count || marks.exclude.count ? &marks : NULL,
        &precision, args_values(args, "--layer-precisions")};
    engine_request request;
    plumb_rewritten *made;
    rewrite job;
    TRY(read_lowering(args, &precision, NULL));
    TRY(rewrite_begin(args, NULL, &job));
    TRY(check_format(&job));
    if (job.builder)
        TRY(read_engine(&job, &request, &options));
    TRY(plumb_convert(job.original, &options, &job.checking, &made));
    return rewrite_end_checked(&job, made, exit_code);
}

const command convert_command = {
    .name = "convert",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary =
        "Build an engine from a model, or lower it to float16, bfloat16 or int8 as plain ONNX. "
        "The result is compared with the original.",
    .groups =
        (const flag_group *const[]){&convert_flags, &profile_flags, &builder_flags, &lowering_flags,
                                    &calibration_flags, WRITING_GROUPS, VERIFYING_GROUPS,
                                    &refused_building_flags, &refused_run_flags, NULL},
    .examples =
        "  plumb convert model.onnx --cpu -o model.plumb --save-tactics replay.json \\\n"
        "      --min-shapes 'ids:[1,1]' --opt-shapes 'ids:[8,128]' --max-shapes 'ids:[32,512]'\n"
        "  plumb convert model.onnx --cuda --fp16 -o model.plumb\n"
        "  plumb convert model.onnx --fp16 -o half.onnx\n"
        "  plumb convert model.onnx --fp16 --keep '*/LayerNorm/*' --keep-ops Softmax -o half.onnx\n"
        "  plumb convert model.onnx --int8 --load-inputs samples.npz --calibration entropy -o "
        "int8.onnx\n",
    .run = convert,
};
