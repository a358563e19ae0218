/* Where a request's time goes, as a bar for each point. */
#include <math.h>

#include "report/html.h"
#include "report/study_phrases.h"
#include "report/study_report.h"

enum { PARTS = 6, MOST_BARS = 16 };

static const struct {
    const char *title, *colour;
} parts[PARTS] = {
    {"client", "#8d99a8"},    {"network and the rest", "#cfd5dd"},
    {"queue", "#e07b00"},     {"input", "#8fc1e8"},
    {"inference", "#1f6fb5"}, {"output", "#2b9348"},
};

static double known(double ms)
{
    return isfinite(ms) && ms > 0 ? ms : 0;
}

/* Frees the label. */
static void add_bar(buffer *out, buffer *label, const plumb_server_times *times, double client_ms,
                    double total_ms)
{
    double ms[PARTS] = {client_ms,
                        0,
                        known(times->queue_ms),
                        known(times->input_ms),
                        known(times->infer_ms),
                        known(times->output_ms)};
    double sum = ms[0] + ms[2] + ms[3] + ms[4] + ms[5];
    sum += ms[1] = known(total_ms - sum);
    html_element(out, "<div title='", buffer_text(label), "'>");
    html_phrase(out, "", label, "</div><div class='stack'>");
    for (size_t i = 0; i < PARTS; i++) {
        if (ms[i] == 0)
            continue;
        buffer_printf(out,
                      "<span style='width:%.2f%%;background:%s' title='%s: ", 100 * ms[i] / sum,
                      parts[i].colour, parts[i].title);
        phrase_number(out, ms[i]);
        buffer_puts(out, " ms'></span>");
    }
    buffer_printf(out, "</div><div class='n'>%s", isnan(total_ms) ? "&#8805; " : "");
    phrase_number(out, isnan(total_ms) ? sum : total_ms);
    buffer_puts(out, " ms</div>\n");
}

static void add_point(buffer *out, const plumb_study *study, size_t index, bool with_steps)
{
    const plumb_point *point = study->points.items[index];
    const char *role = point_role(study, point);
    buffer label = {0};
    buffer_printf(&label, "#%zu %s%s", index + 1, role ? role : "", role ? ", " : "");
    phrase_load(&label, point);
    if (point->config)
        buffer_printf(&label, ", %s", point->config->name);
    add_bar(out, &label, point->server[0], known(point->send_ms) + known(point->receive_ms),
            point->mean_ms.value);
    for (size_t i = 1; with_steps && i < point->server_count; i++) {
        buffer_printf(&label, "\u2003step %s", point->server[i]->name);
        add_bar(out, &label, point->server[i], 0, point->server[i]->total_ms);
    }
}

static bool has_times(const plumb_point *point)
{
    return !point->failure && point->server_count && !isnan(point->server[0]->queue_ms);
}

/* Whether it is a load of the config that a search chose, or there was no choice. */
static bool is_of_interest(const plumb_study *study, const plumb_point *point)
{
    const search_outcome *search = search_of(study, point);
    const plumb_point *chosen = !search ? NULL : search->best ? search->best : search->nearest;
    return !chosen || !chosen->config || !point->config ||
           strcmp(chosen->config->name, point->config->name) == 0;
}

void study_breakdown(const plumb_study *study, buffer *out)
{
    size_t count = 0, of_interest = 0, shown = 0;
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        count += has_times(point);
        of_interest += has_times(point) && is_of_interest(study, point);
    }
    if (!count)
        return;
    buffer_puts(out, "<h2>Where the mean latency goes</h2><p class='key'>");
    for (size_t i = 0; i < PARTS; i++)
        buffer_printf(out, "<span><i style='background:%s'></i>%s</span> ", parts[i].colour,
                      parts[i].title);
    buffer_puts(out, "</p><div class='breakdown'>\n");
    for (size_t i = 0, seen = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        bool chosen = point_role(study, point);
        if (!has_times(point))
            continue;
        if (count > MOST_BARS && !chosen &&
            (!is_of_interest(study, point) || seen++ % (of_interest / MOST_BARS + 1)))
            continue;
        add_point(out, study, i, chosen || count <= 4);
        shown++;
    }
    buffer_puts(out, "</div>");
    if (shown < count)
        buffer_printf(out, "<p class='note'>These are %zu of %zu points. The CSV has all.</p>\n",
                      shown, count);
}
