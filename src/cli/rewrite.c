#include "cli/rewrite.h"

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "cli/reporting.h"
#include "cli/values.h"
#include "graph/model.h"
#include "report/report.h"
#include "runner/spec.h"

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
    job->checking =
        (plumb_checking){sizeof job->checking, &job->verifying, args_has(args, "--no-verify")};
    TRY(read_runners(args, "onnxrt:opt=none", &run));
    TRY(take_builder(job, &run));
    TRY(read_judging(args, &run));
    TRY(read_inputs(args, &run));
    TRY(list_reports(args, &job->reports));
    if (job->reports.count && job->checking.skip_verify)
        return error_invalid("--save-report saves the verification; drop it, or --no-verify");
    job->checking.load_inputs = run.load_inputs;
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

static plumb_error *show_verdict(const plumb_rewritten *made)
{
    static const line_tone tones[] = {TONE_INFO, TONE_GOOD, TONE_WARNING, TONE_BAD, TONE_BAD};
    bool details = made->outcome == PLUMB_CHECK_PASSED && console_verbosity() > 0;
    if (!details && made->outcome != PLUMB_CHECK_DIFFERS) {
        console_printf(tones[made->outcome], "%s", made->verdict);
        return NULL;
    }
    if (console_verbosity() > 0)
        TRY(result_add_details(made->result, &console_observer));
    page out = console_page();
    return page_finish(
        &out, report_terminal(made->result, &(terminal_options){console_verbosity()}, &out));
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

static plumb_error *save(const rewrite *job, const plumb_model *model, const plumb_engine *engine)
{
    size_t nodes = nodes_in(model->proto->graph);
    struct stat status;
    buffer size = {0};
    TRY(engine ? plumb_engine_save(engine, job->target)
               : plumb_model_save(model, job->target, &job->saving));
    text_bytes(&size, stat(job->target, &status) == 0 ? (uint64_t)status.st_size : 0);
    if (engine)
        console_printf(TONE_INFO, "Saved %s | %s | `plumb inspect engine` shows its layers",
                       job->target, buffer_text(&size));
    else
        console_printf(TONE_INFO, "Saved %s | %s | %zu node%s, where the original has %zu",
                       job->target, buffer_text(&size), nodes, text_plural(nodes),
                       nodes_in(job->original->proto->graph));
    buffer_free(&size);
    return NULL;
}

plumb_error *rewrite_end(rewrite *job, plumb_error *err)
{
    TRY(plumb_error_wrap(err, "%s", job->original->path));
    TRY(model_keep(&job->args->pool, job->rewritten));
    TRY(save(job, job->rewritten, NULL));
    console_verdict(true);
    return NULL;
}

static void release_rewritten(void *made)
{
    plumb_rewritten_free(made);
}

plumb_error *rewrite_end_checked(rewrite *job, plumb_rewritten *made, int *exit_code)
{
    bool passed = made->passed;
    TRY(arena_own(&job->args->pool, release_rewritten, made));
    TRY(show_verdict(made));
    TRY(save_reports(job->args, job->reports, (report_source){.result = made->result}, !passed));
    /* A model in a lower precision that misses is the start of a search, and so is kept. */
    bool keeps = passed || (made->lowered_to && !args_has(job->args, "--strict") &&
                            !path_same_file(job->target, job->original->path));
    if (keeps)
        TRY(save(job, made->model, made->engine));
    if (!passed && made->lowered_to)
        console_printf(keeps ? TONE_INFO : TONE_BAD,
                       "%s`plumb debug precision` with the same flags finds the nodes "
                       "that must stay float32, and --keep names them",
                       keeps ? "" : "Nothing was saved. ");
    else if (!passed && made->engine)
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
