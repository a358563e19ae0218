/* `plumb check`. */
#include "base/writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/reporting.h"
#include "cli/run.h"
#include "report/findings.h"

static const flag_group check_flags = {
    "Inputs and reports; the flags of `plumb run` for a runner and for inputs apply too",
    (const flag[]){
        {"--input-shapes|--inputs|--input-shape", TAKES_SOME, "NAME:[SHAPE]",
         "Sizes for open dimensions."},
        SAVE_REPORT_FLAG(".json, .html"),
        {0},
    },
};

static const flag_group lint_flags = {
    "For scripts",
    (const flag[]){
        {"--output|-o", TAKES_ONE, "FILE", "The findings, as Polygraphy's JSON."},
        {"--strict", TAKES_NONE, NULL, "A node that cannot be run here is a fault."},
        {0},
    },
};

static plumb_error *read_check(arguments *args, const char *usual, plumb_check_options *options,
                               name_list *reports)
{
    plumb_run_options run = {0};
    TRY(read_runners(args, usual, &run));
    TRY(read_inputs(args, &run));
    if (args_offers(args, &compare_flags))
        TRY(read_judging(args, &run));
    TRY(list_reports(args, reports));
    *options = (plumb_check_options){sizeof *options,
                                     NULL,
                                     NULL,
                                     run.runner_options,
                                     run.inputs,
                                     run.load_inputs,
                                     run.input_options,
                                     run.judge_options ? run.judge_options->criteria : NULL,
                                     &console_observer,
                                     args_has(args, "--strict")};
    return the_one_runner(&run, &options->runner);
}

/* Frees the findings. */
static plumb_error *present(const arguments *args, plumb_findings *findings,
                            const char *plain_report, const name_list *reports, int *exit_code)
{
    page out = console_page();
    buffer text = {0};
    *exit_code = !plumb_findings_passed(findings);
    findings_terminal(findings, console_verbosity(), &out);
    plumb_error *err = page_finish(&out, NULL);
    if (!err && plain_report) {
        findings_json(findings, false, &text);
        err =
            buffer_any_failed() ? error_no_memory() : file_save(plain_report, text.data, text.size);
    }
    if (!err)
        err = save_reports(args, *reports, (report_source){.findings = findings}, *exit_code);
    if (!err)
        console_verdict(!*exit_code);
    buffer_free(&text);
    plumb_findings_free(findings);
    return err;
}

static plumb_error *lint(arguments *args, int *exit_code)
{
    const char *path = args->operands.items[0], *report = args_text(args, "--output");
    plumb_check_options options;
    plumb_model_options loading;
    plumb_findings *findings;
    name_list reports = {0};
    if (args_has(args, "--fp-to-fp16"))
        return error_invalid("lint checks a file as it is; drop --fp-to-fp16, and check what "
                             "`plumb convert --fp16` writes");
    TRY(read_model_flags(args, path, &loading));
    TRY(read_check(args, "onnxrt:opt=none", &options, &reports));
    options.model_options = &loading;
    if (report) {
        TRY(args_check_target(args, report));
        TRY(file_check_writable(report));
    }
    TRY(plumb_check_lint(path, &options, &findings));
    return present(args, findings, report, &reports, exit_code);
}

const command lint_command = {
    .name = "check lint",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Find everything that is wrong with a model, each fault with its node and cause.",
    .groups = (const flag_group *const[]){&check_flags, &lint_flags, &model_flags, &log_flags,
                                          &unlisted_groups, &runner_flags, &input_flags, NULL},
    .examples =
        "  plumb check lint model.onnx\n"
        "  plumb check lint model.onnx --input-shapes 'images:[1,3,224,224]' -o lint.json\n",
    .run = lint,
};

static plumb_error *batch(arguments *args, int *exit_code)
{
    plumb_check_options options;
    plumb_findings *findings;
    plumb_model *model;
    name_list reports = {0};
    static const char *const unused[] = {"--min-pass-rate", "--compare-func-script", "--validate",
                                         "--check-nan", "--check-inf"};
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        if (args_has(args, unused[i]))
            return error_invalid("the batch check takes tolerances and measures, and not %s; give "
                                 "that to `plumb run`",
                                 unused[i]);
    TRY(read_check(args, "ref", &options, &reports));
    TRY(load_model_by_flags(args, args->operands.items[0], &model));
    TRY(plumb_error_wrap(plumb_check_batch(model, &options, &findings), "%s", model->path));
    return present(args, findings, NULL, &reports, exit_code);
}

const command batch_command = {
    .name = "check batch",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Say whether a model keeps samples apart along axis 0, or which node mixes them. It "
               "reads the shapes, and then compares a batch with its samples alone.",
    .groups = (const flag_group *const[]){&check_flags, &model_flags, &log_flags, &unlisted_groups,
                                          &runner_flags, &input_flags, &compare_flags, NULL},
    .examples = "  plumb check batch model.onnx\n"
                "  plumb check batch model.onnx --load-inputs samples.npz\n",
    .run = batch,
};
