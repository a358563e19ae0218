/* `plumb report`: saved measurements as a table, a page or Model Analyzer's files. */
#include <math.h>

#include "base/writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/reporting.h"
#include "cli/values.h"
#include "report/study.h"
#include "report/study_report.h"

static const flag_group report_flags = {
    "The report",
    (const flag[]){
        {"--output|-o|--save-report", TAKES_ONE_EACH, "FILE",
         "A .html, .csv, .json, .xml (JUnit) or .md file; may be repeated. Default: report.html, "
         "and a table here."},
        {"--latency-budget", TAKES_ONE, "MS",
         "Judge every point by this limit on p99, and pick the winner under it."},
        {0},
    },
};

static const flag_group analyzer_flags = {
    "As in Model Analyzer",
    (const flag[]){
        {"--config-file|-f", TAKES_ONE, "FILE",
         "Its YAML, for these keys, `plots`, and the constraints to judge by."},
        {"--report-model-configs|-n", TAKES_ONE, "NAME,...",
         "Show only these configs, beside the winner and the default."},
        {"--checkpoint-directory|-s", TAKES_ONE, "FOLDER",
         "What is read if no file is named. Default: checkpoints."},
        {"--export-path|-e", TAKES_ONE, "FOLDER",
         "Write its tables under results/, and the page under reports/."},
        {0},
    },
};

static const flag_group *const groups[] = {&report_flags, &analyzer_flags, &log_flags, NULL};

static plumb_error *read_options(arguments *args, plumb_gather_options *out)
{
    static const char *const keys[][2] = {{"--report-model-configs", "report_model_configs"},
                                          {"--checkpoint-directory", "checkpoint_directory"},
                                          {"--export-path", "export_path"}};
    option_list settings = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (args_has(args, keys[i][0]))
            TRY(LIST_ADD(&args->pool, &settings,
                         (plumb_option){keys[i][1], args_text(args, keys[i][0])}));
    *out = (plumb_gather_options){sizeof *out,
                                  names_of(&args->operands),
                                  args_text(args, "--config-file"),
                                  settings.items,
                                  settings.count,
                                  .observer = &console_observer};
    return NULL;
}

/* 0 if there is none. */
static plumb_error *read_budget(const arguments *args, double *out)
{
    const char *text = args_text(args, "--latency-budget");
    long double ms = 0;
    if (text)
        TRY(plumb_error_wrap(parse_number(text, &ms), "--latency-budget"));
    *out = (double)ms;
    if (text && !(*out > 0 && isfinite(*out)))
        return error_invalid("--latency-budget takes milliseconds above 0, and not %s", text);
    return NULL;
}

static plumb_error *show(const plumb_study *study, bool with_table)
{
    page out = console_page();
    if (with_table)
        study_show_table(study, &out);
    tune_show_outcome(study, "", &out);
    return page_finish(&out, NULL);
}

static plumb_error *make_reports(arguments *args, plumb_study **study, int *exit_code)
{
    name_list outputs = {0};
    tune_params params;
    plumb_gather_options options;
    TRY(read_options(args, &options));
    TRY(read_budget(args, &options.latency_budget_ms));
    TRY(list_targets(args, "--output", study_check_path, &outputs));
    TRY(study_gather(&args->pool, &options, &params, study));
    TRY(show(*study, !outputs.count));
    if (!outputs.count && !params.export_path) {
        TRY(args_check_target(args, "report.html"));
        TRY(LIST_ADD(&args->pool, &outputs, "report.html"));
    }
    *exit_code =
        study_has_limits(&params, options.latency_budget_ms) && !plumb_study_passed(*study);
    if (*exit_code && plumb_study_best(*study, 0) && (*study)->searches.count == 1)
        console_printf(
            TONE_BAD,
            "A point meets the limits, but its measurement as a whole failed or was cut short");
    TRY(save_reports(args, outputs, (report_source){.study = *study, .params = &params},
                     *exit_code));
    TRY(analyzer_export(*study, &params));
    if (params.export_path)
        console_printf(TONE_INFO, "Exported to %s", params.export_path);
    return NULL;
}

static plumb_error *report(arguments *args, int *exit_code)
{
    plumb_study *study = NULL;
    plumb_error *err = make_reports(args, &study, exit_code);
    plumb_study_free(study);
    return err;
}

const command report_command = {
    .name = "report",
    .operands = "[FILE...]",
    .most_operands = SIZE_MAX,
    .summary = "Draw throughput against latency, from measurements that were saved. A file is the "
               "JSON of `bench` or `tune`, a checkpoint folder, or perf_analyzer's output or CSV.",
    .groups = groups,
    .examples = "  plumb report\n"
                "  plumb report before.json after.json -o compared.html\n"
                "  plumb report perf.csv --latency-budget 20 -o sweep.html -o sweep.json\n",
    .run = report,
};
