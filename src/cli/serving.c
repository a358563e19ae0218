#include "cli/serving.h"

#include <sys/resource.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/reporting.h"
#include "cli/run.h"
#include "cli/values.h"
#include "compare/criteria.h"

const flag_group served_runner_flags = {
    NULL,
    (const flag[]){
        {"--runner", TAKES_ONE, "NAME[:KEY=VALUE,...]",
         "For models that name none. --onnxrt, --openvino, --cpu, --cuda and --trt are short for "
         "it."},
        {"--onnxrt", TAKES_NONE},
        {"--openvino", TAKES_NONE},
        {"--cpu", TAKES_NONE},
        {"--cuda", TAKES_NONE},
        {"--trt", TAKES_NONE},
        {"--ref", TAKES_NONE},
        {0},
    },
};

const flag_group lone_flags = {
    "A lone model, which has no config.pbtxt",
    (const flag[]){
        {"--max-batch-size", TAKES_ONE, "N",
         "The most rows in a batch, or 0 for no batching. Default: 8 if the model can be batched."},
        {"--max-queue-delay-us", TAKES_ONE, "N", "How long a batch waits to fill. Default: 0."},
        {"--instances", TAKES_ONE, "N", "Batches that run side by side. Default: 1."},
        {0},
    },
};

static plumb_error *read_runner(arguments *args, plumb_server_options *out)
{
    for (size_t i = 0; i < args->uses.count; i++) {
        const flag_use *use = &args->uses.items[i];
        const char *bare = use->flag->names + strlen("--");
        const char *spec = flag_is(use->flag, "--runner") ? use->values.items[0]
                           : runner_has_flag(bare)        ? bare
                                                          : NULL;
        if (spec && out->runner)
            return error_invalid("a model is served by one runner, and two are named");
        out->runner = spec ? spec : out->runner;
    }
    return out->runner ? autoinstall_runtime(&args->pool, out->runner) : NULL;
}

plumb_error *read_tolerances(arguments *args, const plumb_criteria **out)
{
    static const char *const names[] = {[PLUMB_ATOL] = "--atol", [PLUMB_RTOL] = "--rtol"};
    plumb_criteria *criteria;
    if (!args_has(args, "--atol") && !args_has(args, "--rtol"))
        return NULL;
    TRY(criteria_new_in(&args->pool, &criteria));
    *out = criteria;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        long double value;
        if (!args_has(args, names[i]))
            continue;
        TRY(plumb_error_wrap(parse_number(args_text(args, names[i]), &value), "%s", names[i]));
        TRY(plumb_criteria_set(criteria, NULL, (plumb_setting)i, (double)value));
    }
    return NULL;
}

plumb_error *read_serving(arguments *args, plumb_server_options *out)
{
    size_t batch = 0, delay = 0, instances = 0;
    TRY(flag_count(args, "--max-batch-size", 0, PLUMB_MAX_BATCH, &batch));
    TRY(flag_count(args, "--max-queue-delay-us", 0, 2000000000, &delay));
    TRY(flag_count(args, "--instances", 1, 1024, &instances));
    out->max_batch_size = !batch && args_has(args, "--max-batch-size") ? -1 : (int)batch;
    out->max_queue_delay_s = (double)delay / 1e6;
    out->instances = (int)instances;
    return read_runner(args, out);
}

plumb_error *read_requests(arguments *args, plumb_request_options *out)
{
    plumb_run_options run = {sizeof run};
    TRY(read_inputs(args, &run));
    out->size = sizeof *out;
    out->inputs = run.inputs;
    out->load_inputs = run.load_inputs;
    out->input_options = run.input_options;
    return read_tolerances(args, &out->criteria);
}

plumb_error *list_study_reports(arguments *args, name_list *out)
{
    return list_targets(args, "--save-report", study_check_path, out);
}

plumb_error *save_study(const arguments *args, const plumb_study *study, name_list paths,
                        bool cut_short)
{
    return save_reports(args, paths, (report_source){.study = study},
                        cut_short ? EXIT_COULD_NOT_RUN : !plumb_study_passed(study));
}

void raise_descriptor_limit(void)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = MAX(descriptors.rlim_cur, MIN(descriptors.rlim_max, 1 << 20));
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
}
