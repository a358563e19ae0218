#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "cli/precision_flags.h"
#include "cli/rewrite.h"
#include "engine/runner.h"
#include "passes/declare.h"
#include "verify/feed.h"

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

static plumb_error *build_engine(rewrite *job)
{
    arena *pool = &job->args->pool;
    double start = clock_seconds();
    engine_request request;
    runner_spec spec;
    TRY(spec_parse(pool, job->builder, &spec));
    TRY(engine_request_read(pool, &spec, job->original, &request));
    if (request.save_engine)
        return error_invalid("-o names the engine's file here; drop --save-engine");
    if (job->verifying.inputs)
        TRY(inputs_fit_in(pool, job->rewritten, job->verifying.inputs, NULL,
                          (plumb_data **)&request.hints.samples));
    request.hints.drawing = job->verifying.input_options;
    request.options.observer = &console_observer;
    request.hints.isolates = job->verifying.runner_options->isolate;
    request.hints.afresh = true;
    TRY(engine_build(job->rewritten, &request.options, &request.hints, &job->engine));
    TRY(engine_keep(pool, job->engine));
    engine_announce(job->engine, clock_seconds() - start);
    return request.save_tactics ? plumb_engine_save_tactics(job->engine, request.save_tactics)
                                : NULL;
}

/* The caller owns job->rewritten, unless this fails. */
static plumb_error *make(rewrite *job, const plumb_precision_options *options,
                         const precisions *layers)
{
    arena *pool = &job->args->pool;
    const plumb_model *model = job->original;
    TRY(precisions_check(model, layers));
    if (options->dtype) {
        TRY(plumb_model_lower(model, options, (plumb_model **)&model));
        TRY(model_keep(pool, (plumb_model *)model));
    }
    TRY(precisions_apply(pool, layers, &console_observer, &model));
    job->rewritten = (plumb_model *)model;
    if (job->builder)
        TRY(build_engine(job));
    return model_copy(model, model->proto, &job->rewritten);
}

static plumb_error *convert(arguments *args, int *exit_code)
{
    plumb_marks marks = marks_from(args_values(args, "--onnx-outputs"),
                                   args_values(args, "--onnx-exclude-outputs"));
    plumb_precision_options options;
    precisions layers;
    rewrite job;
    TRY(read_lowering(args, &options, &layers));
    TRY(rewrite_begin(args, NULL, &job));
    TRY(check_format(&job));
    if (marks.all || marks.names.count || marks.exclude.count) {
        TRY(plumb_model_mark_outputs(job.original, &marks));
        TRY(model_declare(job.original, DECLARE_OUTPUTS));
    }
    if (options.dtype == PLUMB_INT8)
        TRY(calibration_inputs(&job, &options));
    job.verifying.lowered_to =
        !options.dtype && layers.halves[0].count ? PLUMB_FLOAT16 : options.dtype;
    if (options.dtype != PLUMB_INT8 && layers.halves[1].count)
        job.verifying.lowered_to = PLUMB_BFLOAT16;
    return rewrite_end(&job, make(&job, &options, &layers), exit_code);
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
