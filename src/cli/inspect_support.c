/* `plumb inspect capability` and `sparsity`. */
#include "api/inspect.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"

static const flag_group capability_flags = {
    "What to save",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "DIR", "For results.txt. Default: polygraphy_capability_dumps."},
        {"--with-partitioning", TAKES_NONE, NULL,
         "Also each run of supported or unsupported nodes, as a model."},
        {0},
    },
};

static plumb_error *ask_runner(arguments *args, int *exit_code)
{
    plumb_run_options run = {0};
    plumb_capability_options options = {sizeof options,
                                        .folder = args_has(args, "--output")
                                                      ? args_text(args, "--output")
                                                      : "polygraphy_capability_dumps",
                                        args_has(args, "--with-partitioning")};
    plumb_model *model;
    buffer unused = {0};
    (void)exit_code;
    TRY(read_runners(args, "onnxrt", &run));
    TRY(the_one_runner(&run, &options.runner));
    plumb_runner_options running = *run.runner_options;
    running.observer = &console_observer;
    options.runner_options = &running;
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    page out = console_page();
    plumb_error *err = show_capability(&args->pool, model, &options,
                                       !args_any_of(args, &capability_flags), &out, &unused);
    buffer_free(&unused);
    return page_finish(&out, err);
}

const command inspect_capability_command = {
    .name = "inspect capability",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show which nodes a runner does not support, and why. It asks one runner; the "
               "default is --onnxrt.",
    .groups = (const flag_group *const[]){&capability_flags, &runner_flags, &model_flags,
                                          &log_flags, NULL},
    .examples = "  plumb inspect capability model.onnx --openvino --with-partitioning -o parts\n",
    .run = ask_runner,
};

static plumb_error *show_sparsity(arguments *args, int *exit_code)
{
    plumb_model *model;
    (void)exit_code;
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    page out = console_page();
    return page_finish(&out, inspect_sparsity(&args->pool, model, &out, (name_list[2]){{0}}));
}

const command inspect_sparsity_command = {
    .name = "inspect sparsity",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show which weights are 2:4 sparse.",
    .groups = (const flag_group *const[]){&model_flags, &log_flags, NULL},
    .examples = "  plumb inspect sparsity model.onnx\n",
    .run = show_sparsity,
};
