#include "cli/rewrite.h"

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "cli/reporting.h"
#include "cli/values.h"
#include "report/report.h"
#include "runner/spec.h"
#include "verify/feed.h"

const flag_group target_flags = {
    "The new model",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "FILE", "Where to save it. That may be the old one's file."},
        {0},
    },
};

const flag_group verify_flags = {
    "Verifying; the flags of `plumb run` for a runner, inputs and comparing apply too",
    (const flag[]){
        {"--no-verify", TAKES_NONE, NULL, "Do not check that the answers stay the same."},
        {"--input-shapes|--model-input-shapes|--model-inputs", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes to run the original with."},
        SAVE_REPORT_FLAG(".json, .html"),
        {0},
    },
};

/* Of the runners that `convert` is given, an engine is the job, and any other verifies it. */
static plumb_error *take_builder(rewrite *job, plumb_run_options *run)
{
    name_list others = {0};
    for (size_t i = 0; args_offers(job->args, &builder_flags) && i < run->runners.count; i++) {
        runner_spec spec;
        bool engine;
        TRY(spec_parse(&job->args->pool, run->runners.items[i], &spec));
        TRY(runner_is_engine(&job->args->pool, spec.name, &engine));
        if (engine && job->builder)
            return error_invalid("one engine cannot verify another; name one, and at most one "
                                 "other runner, such as --ref");
        if (engine)
            job->builder = run->runners.items[i];
        else
            TRY(LIST_ADD(&job->args->pool, &others, run->runners.items[i]));
    }
    run->runners = job->builder ? names_of(&others) : run->runners;
    return NULL;
}

static plumb_error *read_verifying(rewrite *job)
{
    arguments *args = job->args;
    plumb_run_options run = {0};
    job->verifies = !args_has(args, "--no-verify");
    TRY(read_runners(args, "onnxrt:opt=none", &run));
    TRY(take_builder(job, &run));
    TRY(read_judging(args, &run));
    TRY(read_inputs(args, &run));
    TRY(list_reports(args, &job->reports));
    if (job->reports.count && !job->verifies)
        return error_invalid("--save-report saves the verification; drop it, or --no-verify");
    if (run.load_inputs.count)
        TRY(inputs_load(&args->pool, run.load_inputs, job->original, (plumb_data **)&run.inputs));
    job->verifying = (plumb_verify_options){sizeof job->verifying,
                                            NULL,
                                            run.runner_options,
                                            run.inputs,
                                            run.input_options,
                                            run.judge_options,
                                            .observer = &console_observer};
    return the_one_runner(&run, &job->verifying.runner);
}

plumb_error *rewrite_begin(arguments *args, const char *target, rewrite *out)
{
    const char *source = args->operands.items[0];
    char folder[PATH_MAX];
    *out = (rewrite){args,
                     .target = args_has(args, "--output") ? args_text(args, "--output") : target};
    if (!out->target)
        return error_invalid("say where the new model goes, with -o FILE");
    if (!path_same_file(out->target, source))
        TRY(args_check_target(args, out->target));
    TRY(read_external_data(args, &out->saving));
    TRY(load_model_by_flags(args, source, &out->original));
    if (args_offers(args, &verify_flags))
        TRY(read_verifying(out));
    if (!out->builder)
        TRY(check_model_name(out->target));
    path_folder(out->target, folder);
    TRY(path_make_folders(folder));
    return file_check_writable(out->target);
}

/* A report that says why there was no comparison. */
static plumb_error *result_without_run(const rewrite *job, const char *why, plumb_result **out)
{
    TRY(result_new(NULL, out));
    (*out)->model = job->original->path;
    observe_log(&(*out)->observer, PLUMB_LOG_WARNING, "Not verified: %s", why);
    return NULL;
}

static plumb_error *show_verdict(const rewrite *job, plumb_result *result)
{
    page out = console_page();
    if (console_verbosity() > 0)
        TRY(result_add_details(result, &console_observer));
    if (!result->passed || console_verbosity() > 0)
        return page_finish(&out,
                           report_terminal(result, &(terminal_options){console_verbosity()}, &out));
    double largest = 0;
    for (size_t i = 0; i < result->tensors.count; i++)
        largest = MAX(largest, result->tensors.items[i]->summary.max_abs_diff);
    console_printf(TONE_GOOD, "Verified: %s %zu output%s; the largest difference is %.3g",
                   job->verifying.lowered_to || job->engine ? "close enough in"
                                                            : "the same answers in",
                   result->tensors.count, text_plural(result->tensors.count), largest);
    return NULL;
}

static plumb_error *verify(rewrite *job, bool *passed)
{
    plumb_result *result;
    plumb_error *err = job->engine ? plumb_engine_verify(job->engine, job->original,
                                                         &job->verifying, &result)
                                   : plumb_model_verify(job->original, job->rewritten,
                                                        &job->verifying, &result),
                *cause = err;
    if (cause && plumb_error_code(cause) != PLUMB_UNSUPPORTED &&
        plumb_error_code(cause) != PLUMB_RUNTIME)
        return plumb_error_wrap(cause, "verifying (--no-verify skips that)");
    *passed = cause ? plumb_error_code(cause) == PLUMB_UNSUPPORTED : result->passed;
    if (cause) {
        console_printf(*passed ? TONE_WARNING : TONE_BAD, "The %s is %s: %s",
                       job->engine ? "engine" : "new model", *passed ? "not verified" : "broken",
                       plumb_error_message(cause));
        err = result_without_run(job, plumb_error_message(cause), &result);
        plumb_error_free(cause);
    } else {
        err = show_verdict(job, result);
    }
    if (!err)
        err = save_reports(job->args, job->reports, (report_source){.result = result}, !*passed);
    plumb_result_free(result);
    return err;
}

static size_t nodes_in(const onnx_graph *graph)
{
    size_t count = graph->nodes.count;
    const onnx_graph *body;
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (size_t a = 0; a < graph->nodes.items[i]->attributes.count; a++)
            for (size_t g = 0;
                 (body = onnx_subgraph(graph->nodes.items[i]->attributes.items[a], g)); g++)
                count += nodes_in(body);
    return count;
}

static plumb_error *save(const rewrite *job)
{
    size_t nodes = nodes_in(job->rewritten->proto->graph);
    struct stat status;
    buffer size = {0};
    TRY(job->engine ? plumb_engine_save(job->engine, job->target)
                    : plumb_model_save(job->rewritten, job->target, &job->saving));
    text_bytes(&size, stat(job->target, &status) == 0 ? (uint64_t)status.st_size : 0);
    if (job->engine)
        console_printf(TONE_INFO, "Saved %s | %s | `plumb inspect engine` shows its layers",
                       job->target, buffer_text(&size));
    else
        console_printf(TONE_INFO, "Saved %s | %s | %zu node%s, where the original has %zu",
                       job->target, buffer_text(&size), nodes, text_plural(nodes),
                       nodes_in(job->original->proto->graph));
    buffer_free(&size);
    return NULL;
}

plumb_error *rewrite_end(rewrite *job, plumb_error *err, int *exit_code)
{
    bool passed = true;
    TRY(plumb_error_wrap(err, "%s", job->original->path));
    TRY(model_keep(&job->args->pool, job->rewritten));
    if (job->verifies)
        TRY(verify(job, &passed));
    else if (args_offers(job->args, &verify_flags))
        console_printf(TONE_INFO, "The %s is not verified, as asked",
                       job->engine ? "engine" : "new model");
    /* A model in a lower precision that misses is the start of a search, and so is kept. */
    bool keeps =
        passed || (job->verifying.lowered_to && !path_same_file(job->target, job->original->path));
    if (keeps)
        TRY(save(job));
    if (!passed && keeps)
        console_printf(TONE_INFO, "`plumb debug precision` with the same flags finds the nodes "
                                  "that must stay float32, and --keep names them");
    else if (!passed && job->engine)
        console_printf(
            TONE_BAD,
            "The engine was not saved. --verify-tactics finds and drops a wrong tactic, --atol "
            "and --rtol set another tolerance, and --no-verify saves it all the same");
    else if (!passed)
        console_printf(TONE_BAD, "Nothing was saved. If the runner may be at fault, verify on "
                                 "another, such as --ref; --no-verify saves it all the same");
    *exit_code = !passed;
    console_verdict(passed);
    return NULL;
}
