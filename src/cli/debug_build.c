/* `plumb debug build`. */
#include "cli/debug.h"
#include "debug/diagnosis.h"
#include "engine/naming.h"
#include "runner/spec.h"

/* There is no doubt here about which runner is the suspect, so any order will do. */
static plumb_error *put_engine_last(arguments *args, plumb_names runners)
{
    const char **specs = (const char **)runners.items, *last = specs[runners.count - 1];
    runner_spec spec;
    bool engine;
    TRY(spec_parse(&args->pool, last, &spec));
    TRY(runner_is_engine(&args->pool, spec.name, &engine));
    if (!engine) {
        specs[runners.count - 1] = specs[0];
        specs[0] = last;
    }
    return NULL;
}

static plumb_error *build(arguments *args, int *exit_code)
{
    static const char *const states[] = {"--state", "--load-debug-replay", "--save-debug-replay",
                                         "--save-engine"};
    bool checked = args_any_of(args, &candidate_flags);
    debugging job;
    plumb_build_search_options options = {sizeof options, &job.search,
                                          .artifacts_dir = args_text(args, "--art-dir")};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (args_has(args, states[i]))
            return error_invalid("%s does not apply here: what is kept of each build is its "
                                 "replay, for --load-tactics",
                                 states[i]);
    /* Where the replays go matters without a check too. */
    for (size_t i = 0; i < args->uses.count; i++)
        checked |= flag_is_in(args->uses.items[i].flag, &check_command_flags) &&
                   !flag_is(args->uses.items[i].flag, "--art-dir") &&
                   !flag_is(args->uses.items[i].flag, "--artifacts");
    plumb_names artifacts = args_values(args, "--artifacts");
    for (size_t i = 0; !checked && i < artifacts.count; i++)
        if (!args_has(args, "--save-tactics") ||
            strcmp(artifacts.items[i], args_text(args, "--save-tactics")) != 0)
            return error_invalid(
                "without --check nothing makes the artifact %s; the replays are sorted anyway",
                artifacts.items[i]);
    for (const flag_use *use = args->uses.items;
         checked && use < args->uses.items + args->uses.count; use++)
        if (flag_is_in(use->flag, &compare_flags) && !flag_is(use->flag, "--strict"))
            return error_invalid(
                "a check judges the builds, so %.*s would not be used; give it to the check",
                (int)strcspn(use->flag->names, "|"), use->flag->names);
    TRY(debug_read_until(args, &options.iterations, &options.until_good, &options.until_bad));
    TRY(debug_begin(args, checked, &job));
    job.search.save_state = NULL;
    TRY(put_engine_last(args, job.search.runners));
    TRY(debug_show(&job, plumb_debug_build(job.model, &options, &job.found)));
    /* With a check the exit code is Polygraphy's, which says only that the builds were made. */
    job.found->passed |= checked && !job.found->stopped && !args_has(args, "--strict");
    return debug_end(&job, exit_code);
}

static const flag_group rebuilding_flags = {
    "Rebuilding; `plumb run`'s flags for runners, inputs and comparing apply",
    (const flag[]){
        {"--until", TAKES_ONE, "N|good|bad",
         "That many builds, or up to the first such. Default: as many as try every tactic."},
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes for open dimensions, which are otherwise 1."},
        {0},
    },
};

const command build_command = {
    .name = "debug build",
    .operands = "MODEL [TRUSTED] [--cpu|--cuda]",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Name the tactic that makes an engine wrong. It builds with other tactics each "
               "time, and sorts the replays into good and bad. Each build is compared with --ref "
               "or the runner that you name, or is given to --check as polygraphy_debug.engine.",
    .groups = (const flag_group *const[]){&rebuilding_flags, &check_command_flags, &log_flags,
                                          &unlisted_groups, &candidate_flags, &search_flags,
                                          &runner_flags, &input_flags, &compare_flags, &model_flags,
                                          &profile_flags, &built_precision_flags, &builder_flags,
                                          &refused_run_flags, NULL},
    .examples =
        "  plumb debug build model.onnx --cpu --load-inputs in.npz --art-dir replays\n"
        "  plumb debug build model.onnx --until 20 --check \\\n"
        "      plumb run polygraphy_debug.engine --load-inputs in.npz --load-outputs golden.npz\n",
    .run = build,
};
