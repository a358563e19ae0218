/* A result as one page. */
#include <math.h>

#include "report/phrases.h"
#include "report/report.h"
#include "report/svg.h"

static void add_fact(void *context, const char *label, const char *text)
{
    html_element(context, "<dt>", label, "</dt>");
    html_element(context, "<dd>", text, "</dd>\n");
}

static void add_summary(buffer *out, const plumb_result *result)
{
    size_t failed = 0;
    for (size_t i = 0; i < result->tensors.count; i++)
        failed += !result->tensors.items[i]->summary.passed;
    buffer_puts(out, "<p>");
    if (result->tensors.count)
        buffer_printf(out, "%zu of %zu tensors pass.", result->tensors.count - failed,
                      result->tensors.count);
    buffer_printf(out, "%s</p><dl>", result->pairs.count ? "" : " Nothing was compared.");
    if (result->model)
        add_fact(out, "Model", result->model);
    for (size_t i = 0; i < result->series.count; i++) {
        const series_row *series = &result->series.items[i];
        html_element(out, "<dt>Results</dt><dd>", series->name, ": ");
        html_element(out, "", series->runtime ? series->runtime : "loaded", "</dd>\n");
        for (size_t k = 0; k < series->handed_over.count; k++)
            add_fact(out, "By ONNX Runtime", series->handed_over.items[k]);
    }
    for (const pair_row *pair = result->pairs.items;
         pair && pair < result->pairs.items + result->pairs.count; pair++) {
        html_element(out, "<dt>Pass rate</dt><dd>", result->series.items[pair->a].name,
                     " against ");
        html_element(out, "", result->series.items[pair->b].name, "");
        buffer_printf(out, ": %zu of %zu %s", pair->passed_samples, pair->samples,
                      pair->samples == pair->iterations ? "iterations" : "rows");
        if (result->min_pass_rate > 0)
            buffer_printf(out, ", where %.6g%% are needed", 100 * result->min_pass_rate);
        buffer_puts(out, "</dd>\n");
    }
    buffer_puts(out, "</dl>");
    if (result->passed)
        html_unchecked(out, names_of(&result->unchecked));
    html_warnings(out, names_of(&result->warnings));
}

static void add_hints(buffer *out, const plumb_result *result)
{
    buffer text = {0};
    phrase_passing_all(&text, result);
    html_phrase(out, "<p>", &text, "</p>\n");
    const tensor_row *row = result_first_mismatch(result);
    if (!row && result->tensors.count)
        row = result->tensors.items[result->tensors.count - 1];
    if (row && row->distances) {
        buffer_printf(&text, "In '%s', ", row->summary.name);
        phrase_closeness(&text, result, row);
        html_phrase(out, "<p>", &text, ".</p>\n");
    }
    for (size_t i = 0; i < result->hints.count; i++)
        html_element(out, "<p>", result->hints.items[i], "</p>\n");
}

static plumb_error *add_failures(buffer *out, const plumb_result *result)
{
    const tensor_row *mismatch = result_first_mismatch(result),
                     *invalid = result_first_invalid(result);
    buffer text = {0};
    if (mismatch) {
        html_element(out, "<h2>First mismatch: ", mismatch->summary.name, "</h2>\n");
        phrase_verdict(&text, mismatch);
        html_phrase(out, "<p class='failed'>", &text, "</p><dl>");
        TRY(mismatch_facts(result, mismatch, add_fact, out));
        buffer_puts(out, "</dl>\n");
        if (mismatch->diff && mismatch->diff->detail)
            svg_histogram(out, "", mismatch->diff->detail);
    }
    if (invalid) {
        html_element(out, "<h2>First NaN or Inf: ", invalid->summary.name, "</h2>\n");
        phrase_invalid(&text, result, invalid);
        html_phrase(out, "<p class='failed'>", &text, "</p>\n");
    }
    return NULL;
}

static void number_cell(buffer *out, const char *format, double value, double missing)
{
    html_number_cell(out, value, missing);
    if (isfinite(value))
        buffer_printf(out, format, value);
    else
        buffer_puts(out, isnan(value) ? "&#8211;" : value > 0 ? "&#8734;" : "-&#8734;");
    buffer_puts(out, "</td>");
}

static void add_row(buffer *out, const tensor_row *row, size_t index)
{
    const plumb_diff *figures =
        row->diff && row->diff->kind == DIFF_VALUES ? &row->diff->figures : NULL;
    double worst = row->summary.passed ? -1 : INFINITY;
    buffer text = {0};
    buffer_puts(out, "<tr>");
    number_cell(out, "%.0f", (double)index, 0);
    buffer_puts(out, row->summary.passed ? "<td class='passed'>passed</td>"
                                         : "<td class='failed'>failed</td>");
    html_element(out, "<td class='name'>", row->summary.name, "</td>");
    html_element(out, "<td title='", row->summary.node, "'>");
    html_element(out, "", row->summary.op, "</td>");
    number_cell(out, "%.0f", row->summary.op ? (double)row->depth : NAN, 0);
    if (row->diff)
        tensor_describe(&text, row->diff->pair.a);
    html_phrase(out, "<td>", &text, "</td>");
    number_cell(out, "%.0f", row->diff ? (double)row->diff->figures.mismatches : NAN, worst);
    number_cell(out, "%.3g", row->summary.max_abs_diff, worst);
    number_cell(out, "%.3g", row->summary.max_rel_diff, worst);
    number_cell(out, "%.7f", figures ? figures->cosine : NAN, -INFINITY);
    number_cell(out, "%.1f", figures ? figures->snr_db : NAN, -INFINITY);
    buffer_puts(out, "</tr>\n");
}

static void add_table(buffer *out, const plumb_result *result)
{
    static const html_column columns[] = {
        {"#", true},       {"Verdict"},        {"Tensor"},           {"Op"},
        {"Depth", true},   {"Type and shape"}, {"Mismatches", true}, {"Max abs", true},
        {"Max rel", true}, {"Cosine", true},   {"SNR, dB", true}};
    html_table_begin(out, "Tensors", columns, COUNT_OF(columns));
    for (size_t i = 0; i < result->tensors.count; i++)
        add_row(out, result->tensors.items[i], i);
    html_table_end(out);
}

plumb_error *report_html(const plumb_result *result, buffer *out)
{
    html_begin(out, result->passed, result->model ? result->model : "saved results");
    add_summary(out, result);
    add_hints(out, result);
    TRY(add_failures(out, result));
    if (result->pairs.count && result->tensors.count > 1) {
        buffer_puts(out, "<h2>Error against depth</h2>\n");
        svg_error_by_depth(out, result);
    }
    if (result->tensors.count)
        add_table(out, result);
    html_end(out);
    return NULL;
}
