/* The outline of a comparison: a case for each tensor. */
#include <math.h>

#include "report/outline.h"
#include "report/phrases.h"

static const outline_column columns[] = {{"Result"},
                                         {"Tensor", COLUMN_NAME},
                                         {"Operator", COLUMN_NAME},
                                         {"Max abs diff", COLUMN_NUMBER},
                                         {"Max rel diff", COLUMN_NUMBER},
                                         {0}};

static bool is_validated(const plumb_result *result)
{
    return result->checked_nan || result->checked_inf;
}

static void add_fact(void *o, const char *label, const char *text)
{
    outline_detail(o, label, text);
}

static plumb_error *describe(const plumb_result *result, const tensor_row *row, outline *o,
                             outline_case *out)
{
    bool bad = row->failures || row->invalid;
    *out = (outline_case){row->summary.name, bad ? VERDICT_FAILED : VERDICT_PASSED};
    if (row->invalid) {
        phrase_invalid(&o->text, result, row);
    } else if (row->comparisons) {
        buffer_puts(&o->text, bad && result->passed ? "Allowed by the pass rate: " : "");
        phrase_verdict(&o->text, row);
    } else if (is_validated(result)) {
        buffer_printf(&o->text, "It was not compared, and holds no %s", phrase_forbidden(result));
    } else {
        buffer_puts(&o->text, "It was not compared");
        out->verdict = VERDICT_NONE;
    }
    out->message = outline_take(o);
    if (row->failures) {
        TRY(mismatch_facts(result, row, add_fact, o));
        out->details = outline_take(o);
    } else if (row->invalid && row->summary.op) {
        phrase_node(&o->text, row);
        outline_detail(o, "Node", outline_take(o));
        out->details = outline_take(o);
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

static const char *figure(outline *o, const tensor_row *row, double value)
{
    if (!row->diff || row->diff->kind != DIFF_VALUES)
        return NULL;
    return isnan(value) ? "NaN" : outline_printf(o, "%.3g", value);
}

static const char *summarize(const plumb_result *result, const tensor_row *worst, outline *o)
{
    size_t compared = 0, failed = 0, invalid = 0;
    for (size_t i = 0; i < result->tensors.count; i++) {
        compared += result->tensors.items[i]->comparisons > 0;
        failed += result->tensors.items[i]->failures > 0;
        invalid += result->tensors.items[i]->invalid != NULL;
    }
    if (!result->pairs.count)
        buffer_puts(&o->text, "Nothing was compared.");
    else
        buffer_printf(&o->text, "Tensors that %s: %zu of %zu%s.", failed ? "differ" : "match",
                      failed ? failed : compared, compared,
                      failed && result->passed ? ", which the pass rate allows" : "");
    if (worst && !failed && compared > 1)
        buffer_printf(&o->text, " The largest difference is %.3g, in '%s'.",
                      worst->summary.max_abs_diff, worst->summary.name);
    if (result->stopped_early)
        buffer_puts(&o->text, " The run stopped at the first mismatch.");
    for (size_t i = 0; result->min_pass_rate > 0 && i < result->pairs.count; i++)
        buffer_printf(&o->text, " %zu of %zu samples agree, and %.6g%% must.",
                      result->pairs.items[i].passed_samples, result->pairs.items[i].samples,
                      100 * result->min_pass_rate);
    if (is_validated(result))
        buffer_printf(&o->text, " Tensors with %s: %zu of %zu.", phrase_forbidden(result), invalid,
                      result->tensors.count);
    if (result->passed && result->unchecked.count) {
        buffer_puts(&o->text, " Not checked: ");
        result_tell_unchecked(result, &o->text);
        buffer_puts(&o->text, ".");
    }
    return outline_take(o);
}

/* A hint such as "To name the faulty node: plumb debug blame ..." ends in a command. */
static void add_hints(const plumb_result *result, outline *o)
{
    phrase_passing_all(&o->text, result);
    if (o->text.size)
        OUTLINE_ADD(o, hints, outline_take(o));
    for (size_t i = 0; i < result->hints.count; i++) {
        const char *hint = result->hints.items[i], *command = strstr(hint, ": plumb ");
        if (command) {
            o->next_why = outline_printf(o, "%.*s", (int)(command - hint), hint);
            o->next_command = command + strlen(": ");
        } else {
            OUTLINE_ADD(o, hints, hint);
        }
    }
}

plumb_error *outline_result(const plumb_result *result, outline *o)
{
    const tensor_row *worst = result_largest_difference(result);
    o->command = "run";
    o->subject = result->model;
    o->verdict = result->passed ? VERDICT_PASSED : VERDICT_FAILED;
    o->columns = columns;
    for (size_t i = 0; i < result->series.count; i++)
        buffer_printf(&o->text, "%s%s", i ? " vs " : "", result->series.items[i].name);
    o->runners = result->series.count ? outline_take(o) : NULL;
    /* A rewrite that nothing has run has only the warning that says why. */
    if (!result->series.count && result->warnings.count == 1) {
        o->headline = result->warnings.items[0];
        return NULL;
    }
    o->headline = summarize(result, worst, o);
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        outline_case described;
        TRY(describe(result, row, o, &described));
        OUTLINE_ADD(o, cases, described);
        OUTLINE_ADD(o, rows,
                    (outline_row){described.verdict == VERDICT_FAILED || row == worst,
                                  {label_of(result, row), row->summary.name, row->summary.op,
                                   figure(o, row, row->summary.max_abs_diff),
                                   figure(o, row, row->summary.max_rel_diff)}});
    }
    for (size_t i = 0; result->passed && i < result->unchecked.count; i++)
        OUTLINE_ADD(o, cases,
                    (outline_case){"not checked", VERDICT_NONE, result->unchecked.items[i]});
    outline_add_warnings(o, names_of(&result->warnings));
    add_hints(result, o);
    return NULL;
}
