/* `plumb debug fuzz`. */
#include "cli/debug.h"
#include "cli/reporting.h"
#include "cli/values.h"

/* No graph of this size takes a sound runtime so long. */
static const double USUAL_TIMEOUT_S = 20;

static const flag_group fuzz_flags = {
    "The graphs",
    (const flag[]){
        {"--seed", TAKES_ONE, "N",
         "Of the first graph. Each further one has the next. Default: 0."},
        {"--graphs", TAKES_ONE, "N", "How many. Default: 1000, or as many as the time allows."},
        {"--time-limit", TAKES_ONE, "SECONDS", "End after about that long."},
        {"--nodes", TAKES_ONE, "N", "A graph has from half as many to about as many. Default: 12."},
        {"--ops", TAKES_SOME, "OP", "Only these operators,"},
        {"--exclude-ops", TAKES_SOME, "OP", "or all but these."},
        {"--types", TAKES_SOME, "TYPE",
         "Only these types for inputs and results, such as float32,"},
        {"--exclude-types", TAKES_SOME, "TYPE", "or all but these."},
        {"--passes", TAKES_SOME, "none|cleanup|fold|shapes|extract|fp16|bf16|int8",
         "The passes that each graph goes through. Default: all."},
        {0},
    },
};

static const flag_group finding_flags = {
    "The search; `plumb run`'s flags for runners apply, and the first one named is the trusted one",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "DIR",
         "Write a bug report for each finding: the small model, its data and a script."},
        {"--save-graphs", TAKES_ONE, "DIR", "Keep every graph, with its inputs."},
        {"--jobs|-j", TAKES_ONE, "N", "How many graphs at once. Default: one for each core."},
        SAVE_REPORT_FLAG(".json, .html"),
        {0},
    },
};

static plumb_error *read_graphs(const arguments *args, plumb_fuzz_options *out)
{
    long double seconds = 0;
    TRY(flag_count(args, "--seed", 0, INT64_MAX, &out->seed));
    TRY(flag_count(args, "--graphs", 1, INT64_MAX, &out->graphs));
    TRY(flag_count(args, "--nodes", 1, INT64_MAX, &out->nodes));
    if (args_has(args, "--time-limit"))
        TRY(plumb_error_wrap(parse_number(args_text(args, "--time-limit"), &seconds),
                             "--time-limit"));
    out->time_limit_s = (double)seconds;
    out->ops = args_values(args, "--ops");
    out->exclude_ops = args_values(args, "--exclude-ops");
    out->types = args_values(args, "--types");
    out->exclude_types = args_values(args, "--exclude-types");
    out->passes = args_values(args, "--passes");
    out->save_graphs = args_text(args, "--save-graphs");
    return NULL;
}

static plumb_error *fuzz(arguments *args, int *exit_code)
{
    const char *folder = args_text(args, "--output");
    debugging job;
    plumb_fuzz_options options = {sizeof options, &job.search};
    plumb_run_options run = {0};
    TRY(read_graphs(args, &options));
    TRY(read_runners(args, NULL, &run));
    for (size_t i = 0; i < run.runners.count; i++)
        TRY(autoinstall_runtime(&args->pool, run.runners.items[i]));
    plumb_runner_options running = *run.runner_options;
    running.timeout_s = args_has(args, "--timeout") ? running.timeout_s : USUAL_TIMEOUT_S;
    if (folder)
        TRY(debug_check_folder(args, folder));
    TRY(debug_begin(args, false, &job));
    job.search.runners = run.runners;
    job.search.runner_options = &running;
    TRY(debug_show(&job, plumb_debug_fuzz(&options, &job.found)));
    TRY(debug_save_faults(&job, folder));
    return debug_end(&job, exit_code);
}

const command fuzz_command = {
    .name = "debug fuzz",
    .operands = "[TRUSTED] [SUSPECT...]",
    .summary = "Look for faults in runtimes, on random graphs. Each fault is cut down to its nodes "
               "and shown once. With no runner named, the reference is held against ONNX Runtime, "
               "OpenVINO and the CPU engine, as far as they are installed.",
    .groups = (const flag_group *const[]){&fuzz_flags, &finding_flags, &log_flags, &unlisted_groups,
                                          &runner_flags, NULL},
    .examples = "  plumb debug fuzz --time-limit 60 -o findings\n"
                "  plumb debug fuzz --runner onnxrt:opt=none --onnxrt --graphs 500 --passes none\n"
                "  plumb debug fuzz --openvino --ops Conv Add Relu --types float32 --nodes 4\n",
    .run = fuzz,
};
