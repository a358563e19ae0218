/* Do two runners agree on a model?
 *
 *     compare MODEL [RUNNER RUNNER [REPORT]]
 *
 * The exit code is that of `plumb run`: 0 if they agree, 1 if not, and 2 if it could not run. */
#include <plumb/plumb.h>
#include <stdio.h>

static plumb_error *show(const plumb_result *result, const char *report)
{
    char *text;
    PLUMB_TRY(plumb_result_render(result, PLUMB_FORMAT_TEXT, &text));
    fputs(text, stdout);
    plumb_text_free(text);
    return report ? plumb_result_save(result, report) : NULL;
}

static plumb_error *compare(const char *model, plumb_names runners, plumb_result **out)
{
    plumb_criteria *criteria;
    PLUMB_TRY(plumb_criteria_new(&criteria));
    /* In a process of its own, a runtime that crashes or hangs gives an error here. */
    plumb_runner_options isolated = {.size = sizeof isolated, .isolate = true, .timeout_s = 60};
    plumb_judge_options judging = {.size = sizeof judging, .criteria = criteria, .check_nan = true};
    plumb_run_options options = {
        .size = sizeof options,
        .model = model,
        .runners = runners,
        .runner_options = &isolated,
        .judge_options = &judging,
    };
    plumb_error *err = plumb_criteria_set(criteria, NULL, PLUMB_ATOL, 1e-4);
    if (!err)
        err = plumb_run(&options, out);
    plumb_criteria_free(criteria);
    return err;
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 4 && argc != 5) {
        fputs("Usage: compare MODEL [RUNNER RUNNER [REPORT]]\n", stderr);
        return 2;
    }
    const char *runners[] = {argc > 2 ? argv[2] : "onnxrt", argc > 2 ? argv[3] : "ref"};
    plumb_result *result = NULL;
    plumb_error *err = compare(argv[1], (plumb_names){runners, 2}, &result);
    if (!err)
        err = show(result, argc > 4 ? argv[4] : NULL);
    int status = err ? 2 : !plumb_result_passed(result);
    if (err)
        fprintf(stderr, "%s\n", plumb_error_message(err));
    plumb_error_free(err);
    plumb_result_free(result);
    return status;
}
