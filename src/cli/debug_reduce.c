/* `plumb debug reduce`. */
#include <strings.h>

#include "cli/debug.h"
#include "cli/values.h"

static const flag_group reduce_flags = {
    "Reducing; `plumb run`'s flags for inputs, and for one runner, give the values of what is cut",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "FILE", "Where to save the smallest model that fails."},
        {"--min-good|--minimal-good", TAKES_ONE, "FILE",
         "And the one nearest to it that does not."},
        {"--save-inputs", TAKES_ONE, "FILE", "The true inputs of the first, for every iteration."},
        {"--iter-inputs", TAKES_ONE, "FILE",
         "Where the check finds those of each candidate. Default: polygraphy_debug_inputs.npz."},
        {"--mode", TAKES_ONE, "bisect|linear", "Default: bisect."},
        {"--no-reduce-inputs", TAKES_NONE, NULL, "Cut nothing off the start,"},
        {"--no-reduce-outputs", TAKES_NONE, NULL, "or nothing off the end."},
        {"--input-shapes|--model-input-shapes|--model-inputs", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes that the inputs are fixed to."},
        /* Shapes always come from a run, and from inference where nothing runs the model. */
        {"--no-shape-inference|--force-fallback-shape-inference", TAKES_NONE},
        {0},
    },
};

static plumb_error *save_inputs(const debugging *job, const char *path)
{
    const plumb_data *inputs = plumb_diagnosis_inputs(job->found);
    if (path && inputs)
        return plumb_data_save(inputs, path);
    if (path && plumb_diagnosis_model(job->found))
        console_printf(TONE_WARNING, "The true inputs are not known, so %s is not written", path);
    return NULL;
}

static plumb_error *reduce(arguments *args, int *exit_code)
{
    const char *bad = args_text(args, "--output"), *good = args_text(args, "--min-good"),
               *inputs = args_text(args, "--save-inputs");
    size_t linear = 0;
    debugging job;
    if (!bad && !good)
        return error_invalid("say where the reduced model goes, with -o FILE");
    if (args_has(args, "--no-reduce-inputs") && args_has(args, "--no-reduce-outputs"))
        return error_invalid(
            "with both --no-reduce-inputs and --no-reduce-outputs nothing can be cut; drop one");
    TRY(flag_choice(args, "--mode", CHOICES("bisect", "linear"), &linear));
    plumb_reduce_options options = {sizeof options,
                                    &job.search,
                                    linear ? PLUMB_SEARCH_LINEAR : PLUMB_SEARCH_BISECT,
                                    args_has(args, "--no-reduce-inputs"),
                                    args_has(args, "--no-reduce-outputs"),
                                    args_has(args, "--input-shapes"),
                                    args_has(args, "--iter-inputs")
                                        ? args_text(args, "--iter-inputs")
                                        : "polygraphy_debug_inputs.npz"};
    TRY(debug_begin(args, true, &job));
    if (bad && good && job.saving.external_data && *job.saving.external_data)
        return error_invalid(
            "the two models cannot share one file of weights; give --save-external-data no name");
    TRY(debug_check_target(&job, bad));
    TRY(debug_check_target(&job, good));
    TRY(debug_check_target(&job, inputs));
    TRY(debug_show(&job, plumb_debug_reduce(job.model, &options, &job.found)));
    TRY(debug_save_model(&job, plumb_diagnosis_model(job.found), bad));
    TRY(debug_save_model(&job, plumb_diagnosis_good_model(job.found), good));
    if (good && !plumb_diagnosis_good_model(job.found))
        console_printf(TONE_WARNING, "No candidate was good, so %s is not written", good);
    TRY(save_inputs(&job, inputs));
    return debug_end(&job, exit_code);
}

const command reduce_command = {
    .name = "debug reduce",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Cut a model down to the least on which a check of your own still fails. Without "
               "--check, you are asked.",
    .groups = (const flag_group *const[]){&reduce_flags, &check_command_flags, &candidate_flags,
                                          &search_flags, &external_data_flags, &log_flags,
                                          &unlisted_groups, &runner_flags, &input_flags,
                                          &model_flags, NULL},
    .examples =
        "  plumb debug reduce model.onnx -o small.onnx --check ./load-it polygraphy_debug.onnx\n"
        "  plumb debug reduce model.onnx -o small.onnx --load-inputs in.npz --fail-code 1 --check "
        "\\\n"
        "      plumb run polygraphy_debug.onnx --onnxrt --validate --load-inputs "
        "polygraphy_debug_inputs.npz\n",
    .run = reduce,
};
