/* The CI report of a comparison: a case for each tensor. */
#include <math.h>

#include "report/ci_report.h"
#include "report/phrases.h"

static const ci_column columns[] = {{"Result"},
                                    {"Tensor", COLUMN_NAME},
                                    {"Operator", COLUMN_NAME},
                                    {"Max abs diff", COLUMN_NUMBER},
                                    {"Max rel diff", COLUMN_NUMBER},
                                    {0}};

static bool is_validated(const plumb_result *result)
{
    return result->checked_nan || result->checked_inf;
}

static void add_fact(void *ci, const char *label, const char *text)
{
    ci_detail(ci, label, text);
}

static plumb_error *describe(const plumb_result *result, const tensor_row *row, ci_report *ci,
                             ci_case *out)
{
    bool bad = row->failures || row->invalid;
    *out = (ci_case){row->summary.name, bad ? VERDICT_FAILED : VERDICT_PASSED};
    if (row->invalid) {
        phrase_invalid(&ci->text, result, row);
    } else if (row->comparisons) {
        buffer_puts(&ci->text, bad && result->passed ? "Allowed by the pass rate: " : "");
        phrase_verdict(&ci->text, row);
    } else if (is_validated(result)) {
        buffer_printf(&ci->text, "It was not compared, and holds no %s", phrase_forbidden(result));
    } else {
        buffer_puts(&ci->text, "It was not compared");
        out->verdict = VERDICT_NONE;
    }
    out->message = ci_take(ci);
    if (row->failures) {
        TRY(mismatch_facts(result, row, add_fact, ci));
        out->details = ci_take(ci);
    } else if (row->invalid && row->summary.op) {
        phrase_node(&ci->text, row);
        ci_detail(ci, "Node", ci_take(ci));
        out->details = ci_take(ci);
    }
    return NULL;
}

static const char *label_of(const plumb_result *result, const tensor_row *row)
{
    if (row->invalid)
        return row->invalid->counts.nans ? "NaN" : "Inf";
    if (row->failures)
        return result->passed ? "allowed" : "FAILED";
    return row->comparisons ? "passed" : "not compared";
}

static const char *figure(ci_report *ci, const tensor_row *row, double value)
{
    if (!row->diff || row->diff->kind != DIFF_VALUES)
        return NULL;
    return isnan(value) ? "NaN" : ci_printf(ci, "%.3g", value);
}

static const char *summarize(const plumb_result *result, const tensor_row *worst, ci_report *ci)
{
    size_t compared = 0, failed = 0, invalid = 0;
    for (size_t i = 0; i < result->tensors.count; i++) {
        compared += result->tensors.items[i]->comparisons > 0;
        failed += result->tensors.items[i]->failures > 0;
        invalid += result->tensors.items[i]->invalid != NULL;
    }
    if (!result->pairs.count)
        buffer_puts(&ci->text, "Nothing was compared.");
    else
        buffer_printf(&ci->text, "Tensors that %s: %zu of %zu%s.", failed ? "differ" : "match",
                      failed ? failed : compared, compared,
                      failed && result->passed ? ", which the pass rate allows" : "");
    if (worst && !failed && compared > 1)
        buffer_printf(&ci->text, " The largest difference is %.3g, in '%s'.",
                      worst->summary.max_abs_diff, worst->summary.name);
    if (result->stopped_early)
        buffer_puts(&ci->text, " The run stopped at the first mismatch.");
    for (size_t i = 0; result->min_pass_rate > 0 && i < result->pairs.count; i++)
        buffer_printf(&ci->text, " %zu of %zu samples agree, and %.6g%% must.",
                      result->pairs.items[i].passed_samples, result->pairs.items[i].samples,
                      100 * result->min_pass_rate);
    if (is_validated(result))
        buffer_printf(&ci->text, " Tensors with %s: %zu of %zu.", phrase_forbidden(result), invalid,
                      result->tensors.count);
    return ci_take(ci);
}

/* A hint such as "To name the faulty node: plumb debug blame ..." ends in a command. */
static void add_hints(const plumb_result *result, ci_report *ci)
{
    phrase_passing_all(&ci->text, result);
    if (ci->text.size)
        CI_ADD(ci, hints, ci_take(ci));
    for (size_t i = 0; i < result->hints.count; i++) {
        const char *hint = result->hints.items[i], *command = strstr(hint, ": plumb ");
        if (command) {
            ci->next_why = ci_printf(ci, "%.*s", (int)(command - hint), hint);
            ci->next_command = command + strlen(": ");
        } else {
            CI_ADD(ci, hints, hint);
        }
    }
}

plumb_error *ci_from_result(const plumb_result *result, ci_report *ci)
{
    const tensor_row *worst = result_largest_difference(result);
    ci->command = "run";
    ci->subject = result->model;
    ci->verdict = result->passed ? VERDICT_PASSED : VERDICT_FAILED;
    ci->columns = columns;
    for (size_t i = 0; i < result->series.count; i++)
        buffer_printf(&ci->text, "%s%s", i ? " vs " : "", result->series.items[i].name);
    ci->runners = result->series.count ? ci_take(ci) : NULL;
    /* A rewrite that nothing has run has only the warning that says why. */
    if (!result->series.count && result->warnings.count == 1) {
        ci->headline = result->warnings.items[0];
        return NULL;
    }
    ci->headline = summarize(result, worst, ci);
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        ci_case described;
        TRY(describe(result, row, ci, &described));
        CI_ADD(ci, cases, described);
        CI_ADD(ci, rows,
               (ci_row){described.verdict == VERDICT_FAILED || row == worst,
                        {label_of(result, row), row->summary.name, row->summary.op,
                         figure(ci, row, row->summary.max_abs_diff),
                         figure(ci, row, row->summary.max_rel_diff)}});
    }
    if (result->passed)
        ci_add_unchecked(ci, &result->unchecked);
    ci_add_warnings(ci, names_of(&result->warnings));
    add_hints(result, ci);
    return NULL;
}
