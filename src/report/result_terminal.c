/* A result on the terminal. */
#include <math.h>

#include "base/text.h"
#include "report/phrases.h"
#include "report/report.h"

enum { FEW_TENSORS = 8 };

static line_tone mismatch_tone(const plumb_result *result)
{
    return result->passed ? TONE_WARNING : TONE_BAD;
}

static void show_series(const plumb_result *result, page *out)
{
    for (size_t i = 0; i < result->series.count; i++) {
        const series_row *series = &result->series.items[i];
        buffer_printf(&out->line, "%s | %s | %zu output%s, %zu iteration%s", series->name,
                      series->runtime ? series->runtime : "loaded", series->outputs,
                      text_plural(series->outputs), series->iterations,
                      text_plural(series->iterations));
        if (series->runtime && isfinite(series->seconds))
            buffer_printf(&out->line, " | Average inference time: %.4g ms", series->seconds * 1e3);
        page_end_line(out, TONE_INFO);
    }
}

static void show_fact(void *context, const char *label, const char *text)
{
    page_printf(context, TONE_PLAIN, "    %-12s %s", label, text);
}

static void show_histogram(const diff_detail *detail, page *out)
{
    size_t largest = 0;
    for (size_t bin = 0; bin < ERROR_BINS; bin++)
        largest = MAX(largest, detail->bins[bin]);
    page_printf(out, TONE_PLAIN, "    Histogram of absolute errors");
    for (size_t bin = 0; bin < ERROR_BINS; bin++) {
        if (!detail->bins[bin])
            continue;
        buffer_puts(&out->line, "      ");
        phrase_bin(&out->line, bin);
        buffer_repeat(&out->line, ' ', 20 - MIN(out->line.size, 20));
        page_bar(out, detail->bins[bin], largest);
    }
}

static plumb_error *show_heatmap(const tensor_diff *diff, page *out)
{
    static const char shades[] = " .:-=+*#%@";
    diff_heatmap map;
    double largest = diff->figures.max_abs_diff;
    TRY(pair_heatmap(&diff->pair, &map));
    page_printf(out, TONE_PLAIN,
                "    Heatmap of absolute errors, %zu rows by %zu columns; '@' is %.3g",
                map.tensor_rows, map.tensor_columns, largest);
    for (size_t row = 0; row < map.rows; row++) {
        buffer_puts(&out->line, "      |");
        for (size_t column = 0; column < map.columns; column++) {
            double share =
                map.cells[row][column] > 0 ? fmin(map.cells[row][column] / largest, 1) : 0;
            if (isfinite(map.cells[row][column]) && !isfinite(largest))
                share = 0;
            buffer_add(&out->line, &shades[(size_t)ceil(share * (sizeof shades - 2))], 1);
        }
        page_printf(out, TONE_PLAIN, "|");
    }
    return NULL;
}

static plumb_error *show_positions(const tensor_diff *diff, page *out)
{
    for (size_t i = 0; i < diff->detail->listed; i++) {
        buffer_puts(&out->line, "    Mismatch ");
        TRY(phrase_element(&out->line, diff, diff->detail->mismatches[i]));
        page_end_line(out, TONE_PLAIN);
    }
    if (diff->figures.mismatches > diff->detail->listed)
        page_printf(out, TONE_PLAIN, "    and %zu more",
                    diff->figures.mismatches - diff->detail->listed);
    return NULL;
}

static plumb_error *show_comparison(const plumb_result *result, const tensor_row *row, bool first,
                                    const terminal_options *options, page *out)
{
    const tensor_diff *diff = row->diff;
    /* Scripts look for FAILED, and a mismatch that the pass rate allows is no failure. */
    const char *mismatch = result->passed ? "ALLOWED" : "FAILED";
    buffer_printf(&out->line, "%s | Output: '%s' | ", row->failures ? mismatch : "PASSED",
                  row->summary.name);
    phrase_verdict(&out->line, row);
    page_end_line(out, row->failures ? mismatch_tone(result) : TONE_GOOD);
    if (first || options->verbosity > 0)
        TRY(mismatch_facts(result, row, show_fact, out));
    if (!diff || diff->kind != DIFF_VALUES)
        return NULL;
    if (diff->detail && (first || options->histograms || (options->verbosity > 1 && row->failures)))
        show_histogram(diff->detail, out);
    if (diff->detail && options->verbosity > 1 && row->failures)
        TRY(show_positions(diff, out));
    return options->heatmaps ? show_heatmap(diff, out) : NULL;
}

static void show_count(const plumb_result *result, const tensor_row *first, page *out)
{
    const tensor_row *worst = result_largest_difference(result);
    size_t compared = 0, failed = 0, before = 0;
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        before = row == first ? compared : before;
        compared += row->comparisons > 0;
        failed += row->failures > 0;
    }
    if (first && !result->stopped_early)
        page_printf(out, mismatch_tone(result),
                    "%zu of %zu tensors fail; %zu pass before the first, which is shown above. -v "
                    "shows them all",
                    failed, compared, before);
    else if (!first && worst)
        page_printf(out, TONE_GOOD, "All %zu tensors pass; the largest difference is %.3g, in '%s'",
                    compared, worst->summary.max_abs_diff, worst->summary.name);
    else if (!first)
        page_printf(out, TONE_GOOD, "All %zu tensors pass", compared);
}

static plumb_error *show_comparisons(const plumb_result *result, const terminal_options *options,
                                     page *out)
{
    const tensor_row *first = result_first_mismatch(result);
    bool all = result->tensors.count <= FEW_TENSORS || options->verbosity > 0 ||
               options->histograms || options->heatmaps;
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        if (row->comparisons && (all || row == first))
            TRY(show_comparison(result, row, row == first, options, out));
    }
    if (!all)
        show_count(result, first, out);
    if (result->stopped_early)
        page_printf(out, TONE_INFO, "Stopped at the first mismatch");
    return NULL;
}

/* The rate that is shown is the one that decides. It is rounded down, so only a full pass is
 * 100.0%. */
static void show_pair(const plumb_result *result, const pair_row *pair, page *out)
{
    bool has_rows = pair->samples != pair->iterations,
         by_rows = has_rows && result->min_pass_rate > 0;
    size_t passed = by_rows ? pair->passed_samples : pair->passed_iterations;
    size_t total = by_rows ? pair->samples : pair->iterations, per_mille = 1000 * passed / total;
    buffer_printf(&out->line,
                  "Accuracy Summary | %s vs. %s | Passed: %zu/%zu %s | Pass Rate: %zu.%zu%%",
                  result->series.items[pair->a].name, result->series.items[pair->b].name, passed,
                  total, by_rows ? "rows" : "iterations", per_mille / 10, per_mille % 10);
    if (result->min_pass_rate > 0)
        buffer_printf(&out->line, " | Needed: %.6g%%", 100 * result->min_pass_rate);
    else if (has_rows)
        buffer_printf(&out->line, " | Rows that agree: %zu/%zu", pair->passed_samples,
                      pair->samples);
    page_end_line(out, pair->passed ? TONE_GOOD : TONE_BAD);
}

static void show_validation(const plumb_result *result, const terminal_options *options, page *out)
{
    size_t invalid = 0;
    for (size_t i = 0; i < result->tensors.count; i++) {
        const tensor_row *row = result->tensors.items[i];
        if (!row->invalid || (invalid++ && options->verbosity < 1))
            continue;
        buffer_printf(&out->line, "FAILED | Output: '%s' | ", row->summary.name);
        phrase_invalid(&out->line, result, row);
        page_end_line(out, TONE_BAD);
        if (row->summary.op) {
            buffer_printf(&out->line, "    %-12s ", "Node");
            phrase_node(&out->line, row);
            page_end_line(out, TONE_PLAIN);
        }
    }
    page_printf(out, invalid ? TONE_BAD : TONE_GOOD,
                "%s | Output Validation | %s in %zu of %zu tensor%s", invalid ? "FAILED" : "PASSED",
                phrase_forbidden(result), invalid, result->tensors.count,
                text_plural(result->tensors.count));
}

static void show_closeness(const plumb_result *result, const terminal_options *options, page *out)
{
    const tensor_row *first = result_first_mismatch(result);
    size_t count = result->tensors.count;
    for (size_t i = 0; i < count; i++) {
        const tensor_row *row = result->tensors.items[i];
        if (!row->distances || !(count <= FEW_TENSORS || options->verbosity > 0 || row == first ||
                                 (!first && i + 1 == count)))
            continue;
        buffer_printf(&out->line, "Closeness | Output: '%s' | ", row->summary.name);
        phrase_closeness(&out->line, result, row);
        page_end_line(out, TONE_INFO);
    }
}

static void show_hints(const plumb_result *result, page *out)
{
    phrase_passing_all(&out->line, result);
    if (out->line.size)
        page_end_line(out, TONE_INFO);
    for (size_t i = 0; i < result->hints.count; i++)
        page_printf(out, TONE_INFO, "%s", result->hints.items[i]);
}

plumb_error *report_terminal(const plumb_result *result, const terminal_options *options, page *out)
{
    show_series(result, out);
    if (result->pairs.count)
        TRY(show_comparisons(result, options, out));
    else
        page_printf(out, TONE_INFO,
                    "Nothing was compared; for that, add a runner or --load-outputs");
    for (size_t i = 0; i < result->pairs.count; i++)
        show_pair(result, &result->pairs.items[i], out);
    show_closeness(result, options, out);
    if (result->checked_nan || result->checked_inf)
        show_validation(result, options, out);
    show_hints(result, out);
    if (result->passed)
        page_unchecked(out, &result->unchecked);
    return NULL;
}
