/* A study as one page. */
#include <math.h>

#include "base/text.h"
#include "measure/records.h"
#include "report/html.h"
#include "report/study_phrases.h"
#include "report/study_report.h"

static const char style[] =
    "<style>\n"
    "figure{margin:8px 0}small,.note{color:#5b6572}.note{font-size:13px}.gain{font-size:16px}\n"
    ".cards{display:flex;flex-wrap:wrap;gap:12px;margin:10px 0}\n"
    ".card{flex:1 1 340px;border:1px solid #dde1e6;border-radius:6px;padding:8px 14px}\n"
    ".card.winner{border-color:#17692f;background:#f5fbf6}.card b{font-size:18px}\n"
    ".card dl{grid-template-columns:fit-content(40%) 1fr;align-items:baseline;margin:4px 0}\n"
    "h3{font-size:14px;margin:0}h3 small{font-weight:400}\n"
    "i{display:inline-block;width:10px;height:10px;border-radius:5px;margin-right:6px}\n"
    ".legend{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,500px),1fr));"
    "gap:0 16px;max-height:180px;overflow-y:auto;font-size:13px}\n"
    ".legend div,.breakdown div{white-space:nowrap;overflow:hidden;text-overflow:ellipsis}\n"
    ".legend div{height:20px;cursor:default}.legend div:hover{background:#f1f3f5}\n"
    ".dim{opacity:.1}.point:hover{stroke-width:5}.key span{margin-right:14px;white-space:nowrap}\n"
    ".breakdown{display:grid;grid-template-columns:fit-content(35%) 1fr max-content;gap:3px 12px;"
    "font-size:13px}.stack{display:flex}\n"
    ".reasons{grid-template-columns:fit-content(40%) 1fr}\n"
    "td{vertical-align:top}td small{display:block;font-size:12px}td.name{min-width:240px}\n"
    "tr.winner{background:#f5fbf6}\n"
    "</style>\n";

/* Pointing at a line of a legend picks out its series. */
static const char script[] =
    "<script>\n"
    "for (const name of ['mouseover', 'focusin']) document.addEventListener(name, event => {\n"
    "  const line = event.target.closest('.legend div');\n"
    "  for (const group of document.querySelectorAll('g[data-series]'))\n"
    "    group.classList.toggle('dim', !!line && line.closest('figure').contains(group) &&\n"
    "      group.dataset.series !== line.dataset.series);\n"
    "});\n"
    "</script>\n";

static void add_method(buffer *out, const study_method *method)
{
    static const char *const loads[] = {"A set number of requests in flight", "A constant rate",
                                        "Poisson arrivals", "Replayed intervals"};
    static const char *const paths[] = {"over HTTP", "over gRPC", "within the process"};
    buffer_printf(out, "<dt>Load</dt><dd>%s, %s</dd>\n", loads[method->load], paths[method->via]);
}

static void add_facts(buffer *out, const plumb_study *study)
{
    html_element(out,
                 study->kind == STUDY_IMPORTED ? "<dl><dt>Read from</dt><dd>"
                                               : "<dl><dt>Measured</dt><dd>",
                 study->subject, "</dd>\n");
    if (study->kind == STUDY_BENCH)
        add_method(out, &study->method);
    if (study->machine)
        html_element(out, "<dt>Machine</dt><dd>", study->machine, "</dd>\n");
    if (study->kind == STUDY_TUNE) {
        html_element(out, "<dt>Search</dt><dd>", study->mode, study->mode ? ": " : "");
        phrase_effort(out, study);
        buffer_puts(out, "</dd>\n");
    }
    for (size_t i = 0; i < study->written.count; i++)
        html_element(out, i ? "<dt></dt><dd>" : "<dt>Written</dt><dd>", study->written.items[i],
                     "</dd>\n");
    buffer_puts(out, "</dl>");
    html_warnings(out, names_of(&study->warnings));
}

static void add_headline(buffer *out, const char *label, plumb_estimate figure, const char *unit)
{
    buffer_printf(out, "<dt>%s</dt><dd><b>", label);
    phrase_number(out, figure.value);
    buffer_printf(out, "</b> %s <small>", isnan(figure.value) ? "" : unit);
    if (!isnan(figure.low))
        phrase_interval(out, figure, "");
    buffer_puts(out, "</small></dd>\n");
}

static void add_card(buffer *out, const char *title, bool wins, const plumb_point *point)
{
    buffer text = {0};
    buffer_printf(out, "<div class='card%s'><h3>%s ", wins ? " winner" : "", title);
    html_element(out, "<small>", point->config ? point->config->name : NULL, "</small></h3><dl>");
    add_headline(out, "Throughput", point->throughput, "infer/s");
    add_headline(out, "p99 latency", point->p99_ms, "ms");
    phrase_load(&text, point);
    html_phrase(out, "<dt>Load</dt><dd>", &text, "</dd>\n");
    for (size_t i = 0; i < point->part_count; i++) {
        html_element(out, "<dt>", point->parts[i]->model, "</dt>");
        phrase_figures(&text, point->parts[i]);
        html_phrase(out, "<dd>", &text, "</dd>\n");
    }
    for (size_t i = 0; point->config && i < point->config->stage_count; i++) {
        html_element(out, "<dt>", point->config->stages[i]->name, "</dt>");
        phrase_stage(&text, point->config->stages[i]);
        html_phrase(out, "<dd>", &text, "</dd>\n");
    }
    phrase_doubts(&text, point);
    if (text.size || text.failed)
        html_phrase(out, "<dt>Doubts</dt><dd class='failed'>", &text, "</dd>\n");
    buffer_puts(out, "</dl></div>\n");
}

static void add_search(buffer *out, const search_outcome *search)
{
    const plumb_point *shown = search->best ? search->best : search->nearest;
    buffer text = {0};
    html_element(out, "<h2>", *search->name ? search->name : "Against the budget", "</h2>\n");
    phrase_goals(&text, search);
    html_phrase(out, "<p>Wanted: ", &text, ".</p>\n");
    if (search->best && search->baseline) {
        phrase_gain(&text, search);
        html_phrase(out, "<p class='gain'>", &text, "</p>\n");
    } else if (!search->best && shown) {
        phrase_miss(&text, search, shown);
        html_phrase(out, "<p class='gain failed'>Nothing passes. At the nearest, ", &text,
                    ".</p>\n");
    } else if (!shown) {
        buffer_puts(out, "<p class='gain failed'>No measurement counts.</p>\n");
    }
    buffer_puts(out, "<div class='cards'>");
    if (shown)
        add_card(out, search->best ? "Winner" : "Nearest", search->best, shown);
    if (search->baseline && search->baseline != shown && !search->baseline->failure)
        add_card(out, "Default", false, search->baseline);
    buffer_puts(out, "</div>\n");
}

/* Searches of different models get a chart each. Files are joined in order to be compared. */
static plumb_error *add_charts(buffer *out, const plumb_study *study, const tune_params *params)
{
    const plot_params usual = {.x = record_type(RECORD_LATENCY_P99),
                               .y = record_type(RECORD_THROUGHPUT)};
    bool apart = study->kind == STUDY_TUNE && study->searches.count > 1;
    for (size_t i = 0; i < study->searches.count; i++) {
        add_search(out, study->searches.items[i]);
        if (apart)
            TRY(study_chart(study, study->searches.items[i], &usual, out));
    }
    if (!apart) {
        buffer_puts(out, "<h2>Throughput against latency</h2>\n");
        TRY(study_chart(study, NULL, &usual, out));
    }
    for (size_t i = 0; params && i < params->plots.count; i++) {
        const plot_params *plot = &params->plots.items[i];
        html_element(out, "<h2>", plot->title, plot->config ? ": " : "");
        html_element(out, "", plot->config, "</h2>\n");
        TRY(study_chart(study, NULL, plot, out));
    }
    return NULL;
}

static void add_reasons(buffer *out, const plumb_study *study)
{
    const char *start = "<h2>What was left out</h2><dl class='reasons'>\n";
    for (size_t i = 0; i < study->rejected.count; i++, start = "") {
        buffer_puts(out, start);
        html_element(out, "<dt>", study->rejected.items[i].what, "</dt>");
        html_element(out, "<dd>", study->rejected.items[i].why, "</dd>\n");
    }
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        buffer text = {0};
        if (!point->failure)
            continue;
        buffer_printf(out, "%s<dt>#%zu ", start, i + 1);
        start = "";
        phrase_config(&text, point->config);
        html_phrase(out, "", &text, "</dt>");
        html_element(out, "<dd>", point->failure, "</dd>\n");
    }
    buffer_puts(out, *start ? "" : "</dl>\n");
}

static void add_estimate_cell(buffer *out, plumb_estimate figure, double missing)
{
    html_number_cell(out, figure.value, missing);
    if (isnan(figure.value))
        buffer_puts(out, "&#8211;");
    else
        phrase_number(out, figure.value);
    if (!isnan(figure.value) && !isnan(figure.low)) {
        buffer_puts(out, "<small>");
        phrase_interval(out, figure, "");
        buffer_puts(out, "</small>");
    }
    buffer_puts(out, "</td>");
}

static void add_notes(buffer *out, const plumb_study *study, const plumb_point *point)
{
    const search_outcome *search = search_of(study, point);
    buffer text = {0};
    if (search && !point->standing.passed)
        phrase_miss(&text, search, point);
    else if (point->failure)
        buffer_puts(&text, point->failure);
    else
        phrase_doubts(&text, point);
    html_phrase(out, text.size && !search ? "<td class='name failed'>" : "<td class='name'>", &text,
                "");
    for (size_t i = 0; i < point->warnings.count; i++)
        html_element(out, "<small>", point->warnings.items[i], "</small>");
    if (point->errors || point->checked)
        buffer_printf(out, "<small>%llu failed, %llu checked, %llu wrong</small>",
                      (unsigned long long)point->errors, (unsigned long long)point->checked,
                      (unsigned long long)point->mismatches);
    buffer_puts(out,
                search && point == search->baseline ? "<small>The default's best</small>" : "");
    buffer_puts(out, point->confirms ? "<small>Measured again, for longer</small>" : "");
    buffer_puts(out, point->reused ? "<small>From the store</small>" : "");
    buffer_puts(out, "</td>");
}

static void add_row(buffer *out, const plumb_study *study, size_t index, bool has_settings)
{
    const plumb_point *point = study->points.items[index];
    const char *verdict = point_verdict(study, point);
    double load = point->request_rate > 0 ? point->request_rate : (double)point->concurrency;
    buffer text = {0};
    buffer_puts(out, strcmp(verdict, "winner") == 0 ? "<tr class='winner'>" : "<tr>");
    html_number_cell(out, (double)index, 0);
    buffer_printf(out, "%zu</td>", index + 1);
    if (study->searches.count)
        buffer_printf(out, "<td class='%s'>%s</td>",
                      !*verdict                                   ? ""
                      : point->standing.passed && !point->failure ? "passed"
                                                                  : "failed",
                      verdict);
    if (has_settings) {
        html_element(out, "<td class='name'>", point->config ? point->config->name : NULL, "");
        phrase_config(&text, point->config);
        html_phrase(out, "<small>", &text, "</small></td>");
    }
    html_number_cell(out, load, 0);
    buffer_printf(out, "%.6g%s", load, point->request_rate > 0 ? "/s" : " in flight");
    if (point->batch_size > 1)
        buffer_printf(out, "<small>of %zu rows</small>", point->batch_size);
    buffer_puts(out, "</td>");
    add_estimate_cell(out, point->throughput, -INFINITY);
    add_estimate_cell(out, point->mean_ms, INFINITY);
    add_estimate_cell(out, point->p50_ms, INFINITY);
    add_estimate_cell(out, point->p99_ms, INFINITY);
    html_number_cell(out, (double)point->requests, 0);
    buffer_printf(out, point->requests ? "%llu</td>" : "&#8211;</td>",
                  (unsigned long long)point->requests);
    add_notes(out, study, point);
    buffer_puts(out, "</tr>\n");
}

static void add_table(buffer *out, const plumb_study *study)
{
    static const html_column figures[] = {{"Load", true},     {"Throughput, infer/s", true},
                                          {"Mean, ms", true}, {"p50, ms", true},
                                          {"p99, ms", true},  {"Requests", true},
                                          {"Notes"}};
    html_column columns[3 + COUNT_OF(figures)] = {{"#", true}};
    size_t count = 1;
    bool has_settings = false;
    for (size_t i = 0; i < study->points.count; i++)
        has_settings |= study->points.items[i]->config != NULL;
    if (study->searches.count)
        columns[count++].title = "Verdict";
    if (has_settings)
        columns[count++].title = "Config";
    memcpy(columns + count, figures, sizeof figures);
    html_table_begin(out, "Measurements", columns, count + COUNT_OF(figures));
    for (size_t i = 0; i < study->points.count; i++)
        add_row(out, study, i, has_settings);
    html_table_end(out);
}

plumb_error *study_html(const plumb_study *study, const tune_params *params, buffer *out)
{
    if (study->unfinished)
        html_begin_titled(out, "Unfinished search", study->subject);
    else if (study->kind == STUDY_IMPORTED)
        html_begin_titled(out, "Measurements", study->subject);
    else
        html_begin(out, study->passed, study->subject);
    buffer_puts(out, style);
    add_facts(out, study);
    TRY(add_charts(out, study, params));
    add_reasons(out, study);
    study_breakdown(study, out);
    add_table(out, study);
    buffer_puts(out, script);
    html_end(out);
    return NULL;
}
