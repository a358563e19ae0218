/* `plumb tune`. Each scalar key of Model Analyzer's YAML is also a flag. */
#include "plumb/tune.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/reporting.h"
#include "cli/run.h"
#include "cli/serving.h"
#include "report/study.h"

/* Those of them that the help shows, or that have short names. */
static const flag shown_keys[] = {
    {"--latency-budget", TAKES_ONE, "MS", "The most that p99 may be."},
    {"--min-throughput", TAKES_ONE, "N", "Samples per second."},
    {"--output|-o", TAKES_ONE, "FOLDER|FILE.yaml",
     "For the winner's YAML and repository. Default: tuned."},
    {"--run-config-search-mode|--mode", TAKES_ONE, "predict|quick|brute",
     "Default: predict, which simulates all and measures few."},
    {"--time-limit", TAKES_ONE, "SECONDS",
     "No trial is begun that would pass it. Default: 60 for predict."},
    {"--request-rate-search-enable", TAKES_NONE, NULL,
     "Search for a request rate, and not a concurrency."},
    {"--profile-models", TAKES_ONE, "NAME,...",
     "Those of a repository to tune, one at a time. Default: all, together."},
    {"--checkpoint-directory|-s", TAKES_ONE, "FOLDER",
     "Where measurements are kept. Default: checkpoints."},
    {"--export-path|-e", TAKES_ONE, "FOLDER", "For Model Analyzer's tables, and the report."},
    {"--model-repository|-m", TAKES_ONE, "FOLDER"},
    {"--batch-sizes|-b", TAKES_ONE, "N,..."},
    {"--concurrency|-c", TAKES_ONE, "N,..."},
    {"--monitoring-interval|-i", TAKES_ONE, "SECONDS"},
    {"--duration-seconds|-d", TAKES_ONE, "SECONDS"},
};

static flag_group key_flags = {
    "The search. Any other scalar key of the YAML is a flag too, with dashes"};

static const flag_group load_flags = {
    "Requests, as for `plumb bench`",
    (const flag[]){
        {"--shape", TAKES_ONE_EACH, "NAME:3,224,224",
         "The sizes of one sample, where the model leaves them open; may repeat."},
        {"--input-data", TAKES_ONE_EACH, "FILE|FOLDER",
         "perf_analyzer's JSON or folder, or images; may repeat."},
        {"--request-distribution", TAKES_ONE, "constant|poisson",
         "With poisson, a rate is searched for."},
        {"--string-length", TAKES_ONE, "N"},
        {"--string-data", TAKES_ONE, "TEXT"},
        {0},
    },
};

static const flag_group own_flags = {
    "What may be changed",
    (const flag[]){
        {"--config-file|-f", TAKES_ONE, "FILE", "Model Analyzer's YAML."},
        {"--runner", TAKES_ONE_EACH, "NAME[:KEY=VALUE,...]",
         "One to try; may repeat. --onnxrt, --openvino, --cpu, --cuda and --trt are short for it. "
         "Default: all that are installed."},
        {"--onnxrt", TAKES_NONE},
        {"--openvino", TAKES_NONE},
        {"--cpu", TAKES_NONE},
        {"--cuda", TAKES_NONE},
        {"--trt", TAKES_NONE},
        {"--fp16", TAKES_NONE, NULL,
         "Let the engines try float16, or with --bf16 bfloat16. It must pass the comparison."},
        {"--bf16", TAKES_NONE},
        {"--int8", REFUSED, NULL,
         "needs calibration; make the model with `plumb convert --int8`, and tune that"},
        {"--atol", TAKES_ONE, "X",
         "For that comparison. Default: 1e-4 of each output's largest value, or 35 dB in float16."},
        {"--rtol", TAKES_ONE, "X", "Likewise."},
        SAVE_REPORT_FLAG(".json, .html, .csv"),
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]"},
        {0},
    },
};

static const flag_group *const groups[] = {&key_flags,   &own_flags, &load_flags,
                                           &input_flags, &log_flags, NULL};

/* With one character in the place of another, and only up to a bar. */
static char *respelt(arena *pool, const char *prefix, const char *name, char from, char to)
{
    char *text = arena_printf(pool, "%s%.*s", prefix, (int)strcspn(name, "|"), name);
    for (char *c = text ? text + strlen(prefix) : NULL; c && *c; c++)
        *c = (char)(*c == from ? to : *c);
    return text;
}

typedef LIST(flag) flag_list;

static plumb_error *add_hidden_keys(arena *pool, name_list keys, flag_kind kind, flag_list *out)
{
    for (size_t i = 0; i < keys.count; i++) {
        const char *name = respelt(pool, "--", keys.items[i], '_', '-');
        bool is_shown = false;
        if (!name)
            return error_no_memory();
        for (size_t k = 0; k < COUNT_OF(shown_keys); k++)
            is_shown |= flag_is(&shown_keys[k], name);
        if (!is_shown)
            TRY(LIST_ADD(pool, out, (flag){name, kind, "VALUE"}));
    }
    return NULL;
}

static plumb_error *list_flags(arena *pool)
{
    name_list scalars, switches;
    flag_list all = {0};
    TRY(params_keys(pool, &scalars, &switches));
    for (size_t i = 0; i < COUNT_OF(shown_keys); i++)
        TRY(LIST_ADD(pool, &all, shown_keys[i]));
    TRY(add_hidden_keys(pool, scalars, TAKES_ONE, &all));
    TRY(add_hidden_keys(pool, switches, TAKES_NONE, &all));
    TRY(LIST_ADD(pool, &all, (flag){0}));
    key_flags.flags = all.items;
    return NULL;
}

static plumb_error *read_options(arguments *args, plumb_tune_options *out)
{
    option_list settings = {0}, flags = {0};
    name_list runners = {0};
    plumb_request_options *requests;
    for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count; use++) {
        const char *name = use->flag->names + strlen("--"),
                   *value = use->values.count ? use->values.items[0] : "true";
        const char *key = respelt(&args->pool, "", name, '-', '_');
        if (!key)
            return error_no_memory();
        if (flag_is_in(use->flag, &key_flags))
            TRY(LIST_ADD(&args->pool, &settings, (plumb_option){key, value}));
        else if (flag_is_in(use->flag, &load_flags))
            TRY(LIST_ADD(&args->pool, &flags, (plumb_option){name, value}));
        else if (flag_is(use->flag, "--runner") || runner_has_flag(name))
            TRY(LIST_ADD(&args->pool, &runners, use->values.count ? value : name));
    }
    if (args_has(args, "--fp16") && args_has(args, "--bf16"))
        return error_invalid("give either --fp16 or --bf16, not both");
    TRY(ARENA_NEW(&args->pool, requests, 1));
    *out = (plumb_tune_options){sizeof *out,
                                args->operands.count ? args->operands.items[0] : NULL,
                                args_text(args, "--config-file"),
                                settings.items,
                                settings.count,
                                names_of(&runners),
                                args_has(args, "--fp16")   ? PLUMB_FLOAT16
                                : args_has(args, "--bf16") ? PLUMB_BFLOAT16
                                                           : PLUMB_UNDEFINED,
                                requests,
                                flags.items,
                                flags.count};
    return read_requests(args, requests);
}

/* The figures hold only for the same requests. */
static void show_outcome(const arguments *args, const plumb_study *study, page *out)
{
    buffer words = {0};
    for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count; use++) {
        if (!flag_is_in(use->flag, &load_flags) && !flag_is_in(use->flag, &input_flags) &&
            !flag_is(use->flag, "--input-shapes"))
            continue;
        if (!flag_is(use->flag, "--infer-inputs"))
            flag_use_text(&words, use);
    }
    tune_show_outcome(study, buffer_text(&words), out);
    out->failed |= words.failed;
    buffer_free(&words);
}

static void show_point(void *context, const plumb_study *study, const plumb_point *point)
{
    tune_show_point(study, point, context);
    console_flush();
}

static plumb_error *tune(arguments *args, int *exit_code)
{
    plumb_tune_options options;
    name_list reports = {0};
    plumb_study *study;
    page out = console_page();
    TRY(read_options(args, &options));
    TRY(list_study_reports(args, &reports));
    options.on_point = show_point;
    options.context = &out;
    options.observer = &console_observer;
    options.stop = &stopped_by;
    raise_descriptor_limit();
    catch_signals();
    plumb_error *err = plumb_tune(&options, &study);
    restore_signals();
    if (!err)
        show_outcome(args, study, &out);
    if (study)
        err = error_first(save_study(args, study, reports, err != NULL), err);
    if (!err) {
        *exit_code = !plumb_study_passed(study);
        console_verdict(plumb_study_passed(study));
    }
    plumb_study_free(study);
    return end_if_stopped(page_finish(&out, err), exit_code);
}

const command tune_command = {
    .name = "tune",
    .operands = "MODEL|PIPELINE.yaml|REPOSITORY",
    .most_operands = 1,
    .summary = "Find the settings that serve the most within a latency budget. It searches runner, "
               "threads, instances, batch size, batching delay and load, and writes the winner for "
               "`plumb serve`.",
    .groups = groups,
    .examples = "  plumb tune model.onnx --latency-budget 50 --shape input_ids:64\n"
                "  plumb serve tuned/model.yaml\n"
                "  plumb tune pipeline.yaml --latency-budget 100 --input-data photos/\n"
                "  plumb tune -f analyzer.yaml\n",
    .run = tune,
    .prepare = list_flags,
};
