/* `plumb bench`. Its flags and its standard output are perf_analyzer's. */
#include "measure/bench.h"
#include "base/writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/reporting.h"
#include "cli/run.h"
#include "cli/serving.h"
#include "protocol/client.h"
#include "report/study.h"

static flag_group peer_flags = {"The server and the load, as in perf_analyzer"};

static const flag_group own_flags = {
    "Checking and saving",
    (const flag[]){
        {"--check", TAKES_MAYBE_ONE, "RUNNER|alone",
         "Check replies under load against a runner of MODEL, or against the server's own answers "
         "to "
         "lone requests. Default: onnxrt if there is an ONNX file."},
        {"--atol", TAKES_ONE, "X",
         "For that, and for validation_data. Default: 1e-4 of each output's largest value."},
        {"--rtol", TAKES_ONE, "X", "Likewise."},
        {"--latency-report-file|-f", TAKES_ONE, "FILE", "perf_analyzer's CSV."},
        {"--verbose-csv", TAKES_NONE, NULL, "With more columns."},
        SAVE_REPORT_FLAG(".json, .html, .csv"),
        {"--token-file", TAKES_ONE, "FILE", "The server's bearer token. Default: PLUMB_TOKEN."},
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]"},
        {0},
    },
};

static const flag_group *const groups[] = {
    &peer_flags, &input_flags, &own_flags, &lone_flags, &served_runner_flags, &log_flags, NULL};

static plumb_error *list_flags(arena *pool)
{
    LIST(flag) all = {0};
    for (const bench_flag *f = bench_flags; f->names; f++) {
        flag_kind kind = !f->apply    ? REFUSED
                         : !f->value  ? TAKES_NONE
                         : f->repeats ? TAKES_ONE_EACH
                                      : TAKES_ONE;
        TRY(LIST_ADD(pool, &all, (flag){f->names, kind, f->value, f->help}));
    }
    TRY(LIST_ADD(pool, &all, (flag){0}));
    peer_flags.flags = all.items;
    return NULL;
}

static void show_point(void *context, const plumb_study *study, const plumb_point *point)
{
    if (!point) {
        perf_show_settings(study, context);
        return;
    }
    perf_show_point(study, point, context);
    for (size_t i = 0; i < point->warnings.count; i++)
        console_printf(!i && (point->mismatches || point->errors) ? TONE_BAD : TONE_WARNING, "%s",
                       point->warnings.items[i]);
}

static plumb_error *read_server(arguments *args, plumb_bench_options *out)
{
    const char *lone = args_any_of(args, &lone_flags);
    plumb_server_options *serving;
    lone = lone ? lone : args_any_of(args, &served_runner_flags);
    out->path = args->operands.count ? args->operands.items[0] : NULL;
    if (!out->path && !out->url && !out->model)
        return error_invalid(
            "name a model to measure in process, as in plumb bench model.onnx, or a "
            "server's, as in plumb bench -m NAME -u localhost:8000");
    if (lone && (out->url || !out->path))
        return error_invalid("%s sets up a model in process, and a server has its own settings",
                             lone);
    TRY(ARENA_NEW(&args->pool, serving, 1));
    *serving = (plumb_server_options){sizeof *serving};
    out->serving = serving;
    TRY(read_serving(args, serving));
    return token_read(&args->pool, args_text(args, "--token-file"), &out->token);
}

static plumb_error *read_options(arguments *args, bench_settings *out)
{
    for (const flag_use *use = args->uses.items; use < args->uses.items + args->uses.count; use++) {
        if (!flag_is_in(use->flag, &peer_flags))
            continue;
        const char *name =
            arena_text(&args->pool, use->flag->names, strcspn(use->flag->names, "|"));
        TRY(name ? bench_set_flag(&args->pool, name,
                                  use->values.count ? use->values.items[0] : "true", out)
                 : error_no_memory());
    }
    TRY(read_server(args, &out->options));
    TRY(read_requests(args, &out->requests));
    out->inputs = *out->requests.input_options;
    if (args_has(args, "--check"))
        out->options.check = args_text(args, "--check") ? args_text(args, "--check") : "";
    if (out->options.trace)
        TRY(args_check_target(args, out->options.trace));
    return bench_settings_finish(&args->pool, out);
}

static plumb_error *save(const arguments *args, const plumb_study *study, name_list reports,
                         bool cut_short)
{
    const char *csv = args_text(args, "--latency-report-file");
    if (csv)
        TRY(perf_save_csv(study, args_has(args, "--verbose-csv"), csv));
    return save_study(args, study, reports, cut_short);
}

static plumb_error *bench(arguments *args, int *exit_code)
{
    const char *csv = args_text(args, "--latency-report-file");
    bench_settings settings = {0};
    name_list reports = {0};
    plumb_study *study;
    page out = console_page();
    console_reserve_output();
    TRY(read_options(args, &settings));
    TRY(list_study_reports(args, &reports));
    if (csv)
        TRY(error_first(args_check_target(args, csv), file_check_writable(csv)));
    settings.options.on_point = show_point;
    settings.options.context = &out;
    settings.options.observer = &console_observer;
    settings.options.stop = &stopped_by;
    raise_descriptor_limit();
    catch_signals();
    plumb_error *err = plumb_bench(&settings.options, &study);
    restore_signals();
    if (study) {
        perf_show_summary(study, &out);
        err = error_first(save(args, study, reports, err != NULL), err);
        *exit_code = !plumb_study_passed(study);
    }
    plumb_study_free(study);
    return end_if_stopped(page_finish(&out, err), exit_code);
}

const command bench_command = {
    .name = "bench",
    .operands = "[MODEL|PIPELINE.yaml|REPOSITORY]",
    .most_operands = 1,
    .summary =
        "Measure throughput and latency under load, with intervals. It takes a model in "
        "process, or any KServe v2 server, with perf_analyzer's flags. With -u, MODEL is the "
        "served file, which gives valid inputs.",
    .groups = groups,
    .examples = "  plumb bench model.onnx --concurrency-range 1:8\n"
                "  plumb bench -m resnet -u localhost:8001 -i grpc --request-rate-range "
                "100:400:100 -f out.csv\n"
                "  plumb bench model.onnx -u localhost:8000 --shape input_ids:64 --check\n",
    .run = bench,
    .prepare = list_flags,
};
