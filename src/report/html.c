/* One page that needs no other file. Its script only sorts and filters the table. */
#include <math.h>

#include "report/phrases.h"
#include "report/report.h"
#include "report/svg.h"

static const char head[] =
    "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<style>\n"
    "body{font:14px/1.5 system-ui,sans-serif;color:#1c2127;background:#fff;max-width:1200px;"
    "margin:24px auto;padding:0 16px;overflow-wrap:anywhere}\n"
    "h1{font-size:24px;margin:0}h2{font-size:17px;margin:24px 0 8px}p{margin:4px 0}\n"
    "svg{max-width:100%;height:auto}.passed{color:#17692f}.failed{color:#b9241f}\n"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:2px 16px;margin:8px 0}\n"
    "dt{color:#5b6572}dd{margin:0}ul{background:#fff6df;margin:12px 0;padding:8px 8px 8px 28px}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;margin-top:8px;font-size:"
    "13px}\n"
    "th,td{padding:3px 8px;border-bottom:1px solid #dde1e6;text-align:left;white-space:nowrap}\n"
    "td.name{white-space:normal;min-width:220px}.n{text-align:right;font-variant-numeric:tabular-"
    "nums}\n"
    "th{background:#f1f3f5;cursor:pointer}th button{all:unset}th "
    "button:focus-visible{outline:auto}\n"
    "th[aria-sort=ascending] button::after{content:' \\25B4'}\n"
    "th[aria-sort=descending] button::after{content:' "
    "\\25BE'}input,label{font:inherit;margin-right:8px}\n"
    "</style>\n";

static const char script[] =
    "<script>\n"
    "const body = document.querySelector('tbody'), rows = [...body.rows];\n"
    "const heads = [...document.querySelectorAll('th')];\n"
    "heads.forEach((head, column) => head.addEventListener('click', () => {\n"
    "  const up = head.getAttribute('aria-sort') !== 'ascending';\n"
    "  const key = row => {\n"
    "    const cell = row.cells[column];\n"
    "    return 'value' in cell.dataset ? Number(cell.dataset.value) : cell.textContent;\n"
    "  };\n"
    "  heads.forEach(other => other.removeAttribute('aria-sort'));\n"
    "  head.setAttribute('aria-sort', up ? 'ascending' : 'descending');\n"
    "  rows.map(row => [key(row), row])\n"
    "    .sort(([a], [b]) => ((a > b) - (a < b)) * (up ? 1 : -1))\n"
    "    .forEach(([, row]) => body.append(row));\n"
    "}));\n"
    "const find = document.getElementById('find'), only = document.getElementById('only');\n"
    "document.addEventListener('input', () => rows.forEach(row => {\n"
    "  row.hidden = !row.textContent.toLowerCase().includes(find.value.toLowerCase()) ||\n"
    "    (only.checked && !row.querySelector('.failed'));\n"
    "}));\n"
    "</script>\n";

void html_element(buffer *out, const char *open, const char *text, const char *close)
{
    buffer_puts(out, open);
    markup_text(out, text ? text : "");
    buffer_puts(out, close);
}

void html_phrase(buffer *out, const char *open, buffer *text, const char *close)
{
    html_element(out, open, buffer_text(text), close);
    out->failed |= text->failed;
    buffer_free(text);
}

static void add_fact(void *context, const char *label, const char *text)
{
    html_element(context, "<dt>", label, "</dt>");
    html_element(context, "<dd>", text, "</dd>\n");
}

static void begin_page(buffer *out, const char *title, const char *style, const char *subject)
{
    buffer_printf(out, "%s<title>%s: ", head, title);
    html_element(out, "", subject, "</title></head><body>\n");
    buffer_printf(out, "<h1 class='%s'>%s</h1>", style, title);
}

void html_begin(buffer *out, bool passed, const char *subject)
{
    begin_page(out, passed ? "PASSED" : "FAILED", passed ? "passed" : "failed", subject);
}

void html_begin_titled(buffer *out, const char *title, const char *subject)
{
    begin_page(out, title, "", subject);
}

void html_end(buffer *out)
{
    buffer_puts(out, "<p>Made by Plumb " PLUMB_VERSION ".</p></body></html>\n");
}

void html_warnings(buffer *out, plumb_names warnings)
{
    for (size_t i = 0; i < warnings.count; i++)
        html_element(out, i ? "<li>" : "<ul><li>", warnings.items[i], "</li>\n");
    buffer_puts(out, warnings.count ? "</ul>\n" : "\n");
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
    for (size_t i = 0; result->passed && i < result->unchecked.count; i++)
        html_element(out, "<p>Not checked: ", result->unchecked.items[i], ".</p>\n");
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

void html_table_begin(buffer *out, const char *title, const html_column *columns, size_t count)
{
    buffer_printf(out,
                  "<h2>%s</h2><input id='find' type='search' placeholder='Filter' "
                  "aria-label='Filter'><label><input id='only' type='checkbox'>Failures only"
                  "</label>\n<div class='scroll'><table><thead><tr>",
                  title);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "<th%s%s><button>%s</button></th>",
                      columns[i].number ? " class='n'" : "", i ? "" : " aria-sort='ascending'",
                      columns[i].title);
    buffer_puts(out, "</tr></thead><tbody>\n");
}

void html_table_end(buffer *out)
{
    buffer_puts(out, "</tbody></table></div>\n");
    buffer_puts(out, script);
}

void html_number_cell(buffer *out, double value, double missing)
{
    double key = isnan(value) ? missing : value;
    buffer_printf(out, "<td class='n' data-value='%.17g'>", fmax(fmin(key, 1e308), -1e308));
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
