/* Usage: run_cases RUNNER [MODEL CASE]...
 * Runs each model on the inputs of one of ONNX's node tests, and compares with its outputs. Prints
 * what fails, and then how many passed. */
#include <stdio.h>
#include <string.h>

#include "plumb/plumb.h"

static void report_wrong_tactic(void *model, plumb_log_level level, const char *message)
{
    if (level == PLUMB_LOG_WARNING && strstr(message, "is wrong"))
        printf("%s: %s\n", (const char *)model, message);
}

static plumb_error *run_case(char **runner, char **pair, plumb_criteria *criteria,
                             plumb_result **out)
{
    /* An engine sums in float32, so a result near zero is further off than ONNX's own 1e-7. */
    PLUMB_TRY(plumb_criteria_set(criteria, NULL, PLUMB_ATOL, 2e-6));
    PLUMB_TRY(plumb_criteria_set(criteria, NULL, PLUMB_RTOL, 1e-3));
    PLUMB_TRY(plumb_criteria_set(criteria, NULL, PLUMB_NANS_EQUAL, 1));
    PLUMB_TRY(plumb_criteria_set(criteria, NULL, PLUMB_INFINITIES_EQUAL, 1));
    plumb_names data = {(const char *const *)pair + 1, 1};
    plumb_run_options options = {
        sizeof options,
        pair[0],
        .runners = {(const char *const *)runner, 1},
        .load_inputs = data,
        .load_outputs = data,
        .judge_options = &(plumb_judge_options){sizeof(plumb_judge_options), criteria},
        .observer = &(plumb_observer){.log = report_wrong_tactic, .context = pair[0]}};
    return plumb_run(&options, out);
}

int main(int argc, char **argv)
{
    plumb_criteria *criteria;
    int passed = 0;
    if (plumb_criteria_new(&criteria))
        return 2;
    for (int i = 2; i + 1 < argc; i += 2) {
        plumb_result *result = NULL;
        plumb_error *err = run_case(argv + 1, argv + i, criteria, &result);
        if (err || !plumb_result_passed(result))
            printf("%s: %s\n", argv[i], err ? plumb_error_message(err) : "it differs");
        else
            passed++;
        fflush(stdout);
        plumb_result_free(result);
        plumb_error_free(err);
    }
    plumb_criteria_free(criteria);
    printf("%d passed\n", passed);
    return 0;
}
