/* `plumb debug repeat`. */
#include "cli/debug.h"

static const flag_group repeat_flags = {
    "Repeating",
    (const flag[]){
        {"--until", TAKES_ONE, "N|good|bad", "That many iterations, or up to the first such."},
        {"--strict", TAKES_NONE, NULL, "Exit with 1 if any iteration is bad."},
        {0},
    },
};

static plumb_error *repeat(arguments *args, int *exit_code)
{
    debugging job;
    plumb_repeat_options options = {sizeof options, &job.search,
                                    .fail_if_bad = args_has(args, "--strict")};
    if (!args_has(args, "--until"))
        return error_invalid("say how long to repeat, with --until N, --until good or --until bad");
    TRY(debug_read_until(args, &options.iterations, &options.until_good, &options.until_bad));
    TRY(debug_begin(args, true, &job));
    TRY(debug_show(&job, plumb_debug_repeat(&options, &job.found)));
    return debug_end(&job, exit_code);
}

const command repeat_command = {
    .name = "debug repeat",
    .operands = "--until N|good|bad",
    .summary = "Run a check again and again, and sort what it leaves into good and bad. Without "
               "--check, you are asked.",
    .groups = (const flag_group *const[]){&repeat_flags, &check_command_flags, &search_flags,
                                          &log_flags, NULL},
    .examples =
        "  plumb debug repeat --until 20 --artifacts out.npz --check \\\n"
        "      plumb run model.onnx --onnxrt --load-outputs golden.npz --save-outputs out.npz\n",
    .run = repeat,
};
