/* `plumb debug precision`. */
#include "cli/debug.h"
#include "cli/precision_flags.h"
#include "cli/values.h"

static const flag_group mixing_flags = {
    "Mixing; `plumb run`'s flags for runners, inputs and comparing apply. The last runner "
    "(default: --ref) runs the candidates, and the first the original",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "FILE", "Where to save the mixed model."},
        {"--mode", TAKES_ONE, "bisect|linear",
         "Keep the first nodes, as Polygraphy does, and not any set."},
        {"--dir|--direction", TAKES_ONE, "forward|reverse", "The first, or the last."},
        {"--precision|-p", TAKES_ONE, "float32|float16",
         "What nodes are kept in. The second is for --int8."},
        {"--load-outputs|--load-results", TAKES_SOME, "FILE",
         "Saved results, in the place of the original's."},
        {"--save-trials", TAKES_ONE, "DIR", "Keep each candidate, in DIR/good or DIR/bad."},
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes for open dimensions, which are otherwise 1."},
        {0},
    },
};

static plumb_error *read_mixing(const arguments *args, plumb_precision_search_options *options)
{
    size_t mode = 0, direction = 0, type = 0;
    TRY(flag_choice(args, "--mode", CHOICES("bisect", "linear"), &mode));
    TRY(flag_choice(args, "--dir", CHOICES("forward", "reverse"), &direction));
    TRY(flag_choice(args, "--precision", CHOICES("float32", "float16", "fp32", "fp16"), &type));

    if (args_has(args, "--mode") || args_has(args, "--dir"))
        options->mode = mode ? PLUMB_SEARCH_LINEAR : PLUMB_SEARCH_BISECT;
    options->reverse = direction;
    options->keep_in_float16 = type % 2;
    options->load_outputs = args_values(args, "--load-outputs");
    options->save_trials = args_text(args, "--save-trials");
    return NULL;
}

static plumb_error *precision(arguments *args, int *exit_code)
{
    const char *target = args_text(args, "--output"),
               *for_check = args_any_of(args, &check_command_flags)
                                ? args_any_of(args, &check_command_flags)
                                : args_any_of(args, &candidate_flags);
    plumb_precision_options lowering;
    debugging job;
    plumb_precision_search_options options = {sizeof options, &job.search, &lowering};
    if (for_check && args_any_of(args, &compare_flags))
        return error_invalid(
            "with %s a check judges the candidates, so %s would not be used; give it to the check",
            for_check, args_any_of(args, &compare_flags));
    precisions layers;
    TRY(read_lowering(args, &lowering, &layers));
    if (layers.usual.count + layers.halves[0].count + layers.halves[1].count)
        return error_invalid("in a search --layer-precisions takes only NODE:float32, since the "
                             "search chooses what is lowered");
    TRY(read_mixing(args, &options));
    TRY(debug_begin(args, for_check != NULL, &job));
    TRY(debug_check_target(&job, target));
    TRY(debug_show(&job, plumb_debug_precision(job.model, &options, &job.found)));
    TRY(debug_save_model(&job, plumb_diagnosis_model(job.found), target));
    if (!target && plumb_diagnosis_model(job.found))
        console_printf(TONE_INFO, "-o FILE saves the mixed model");
    return debug_end(&job, exit_code);
}

const command precision_command = {
    .name = "debug precision",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Find the few nodes that must stay float32 for a lower precision to pass. It says "
               "why each must, and writes the mixed model as plain ONNX. With --artifacts or "
               "--iter-artifact and no --check, you are asked.",
    .groups = (const flag_group *const[]){&lowering_flags, &mixing_flags, &calibration_flags,
                                          &check_command_flags, &candidate_flags, &search_flags,
                                          &external_data_flags, &log_flags, &unlisted_groups,
                                          &runner_flags, &input_flags, &compare_flags, &model_flags,
                                          &profile_flags, &builder_flags, &refused_building_flags,
                                          &refused_run_flags, NULL},
    .examples =
        "  plumb debug precision model.onnx --fp16 --load-inputs samples.npz --atol 0.02 -o "
        "mixed.onnx\n"
        "  plumb debug precision model.onnx --int8 --load-inputs samples.npz -o mixed.onnx \\\n"
        "      --check python accuracy.py polygraphy_debug.onnx\n",
    .run = precision,
};
