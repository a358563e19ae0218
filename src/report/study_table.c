/* A study's points as a table, for a terminal and as CSV. */
#include <math.h>
#include <stddef.h>

#include "measure/goal.h"
#include "measure/records.h"
#include "report/csv.h"
#include "report/study_phrases.h"
#include "report/study_report.h"

static void pad_to(buffer *line, size_t column)
{
    buffer_repeat(line, ' ', line->size + 2 > column ? 2 : column - line->size);
}

static void add_column(buffer *line, size_t column, plumb_estimate figure)
{
    pad_to(line, column);
    if (isnan(figure.value))
        buffer_puts(line, "-");
    else
        phrase_estimate(line, figure, "");
}

static void show_row(const plumb_study *study, const plumb_point *point, page *out)
{
    buffer *line = &out->line, doubts = {0};
    if (point->request_rate > 0)
        buffer_printf(line, "%g/s", point->request_rate);
    else
        buffer_printf(line, "%zu", point->concurrency);
    add_column(line, 9, point->throughput);
    add_column(line, 35, (plumb_estimate){point->p50_ms.value, NAN, NAN});
    add_column(line, 44, point->p99_ms);
    pad_to(line, 71);
    if (study->searches.count)
        buffer_printf(line, "%-9s", point_verdict(study, point));
    if (point->config)
        buffer_printf(line, "%s  ", point->config->name);
    phrase_doubts(&doubts, point);
    buffer_puts(line, point->failure ? point->failure : buffer_text(&doubts));
    while (line->size && line->data[line->size - 1] == ' ')
        line->data[--line->size] = 0;
    page_end_line(out, TONE_PLAIN);
    out->failed |= doubts.failed;
    buffer_free(&doubts);
}

void study_show_table(const plumb_study *study, page *out)
{
    page_printf(out, TONE_INFO, "%s", study->subject);
    page_printf(out, TONE_PLAIN, "%-9s%-26s%-9s%s", "Load", "Throughput, infer/s", "p50, ms",
                "p99, ms");
    for (size_t i = 0; i < study->points.count; i++)
        show_row(study, study->points.items[i], out);
}

typedef enum { ESTIMATE, NUMBER, COUNT, TRUTH } cell_kind;

#define COLUMN(member, kind) {#member, offsetof(plumb_point, member), kind}

static const struct {
    const char *title;
    size_t offset;
    cell_kind kind;
} figures[] = {
    COLUMN(throughput, ESTIMATE),
    COLUMN(mean_ms, ESTIMATE),
    COLUMN(p50_ms, ESTIMATE),
    COLUMN(p90_ms, ESTIMATE),
    COLUMN(p95_ms, ESTIMATE),
    COLUMN(p99_ms, ESTIMATE),
    COLUMN(percentile_ms, ESTIMATE),
    COLUMN(deviation_ms, NUMBER),
    COLUMN(max_ms, NUMBER),
    COLUMN(send_ms, NUMBER),
    COLUMN(wait_ms, NUMBER),
    COLUMN(receive_ms, NUMBER),
    COLUMN(seconds, NUMBER),
    COLUMN(warm_up_s, NUMBER),
    COLUMN(generator_cpu_us, NUMBER),
    COLUMN(predicted_throughput, NUMBER),
    COLUMN(requests, COUNT),
    COLUMN(errors, COUNT),
    COLUMN(delayed, COUNT),
    COLUMN(checked, COUNT),
    COLUMN(mismatches, COUNT),
    COLUMN(steady, TRUTH),
    COLUMN(overloaded, TRUTH),
    COLUMN(generator_limited, TRUTH),
    COLUMN(reused, TRUTH),
    COLUMN(confirms, TRUTH),
};

enum { STAGE_COLUMNS = 6 };

static void add_titles(buffer *out)
{
    buffer_puts(out, "model,config,stage,runner,threads,instances,max_batch_size,"
                     "max_queue_delay_us,concurrency,request_rate,batch_size,verdict,");
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        csv_text(out, figures[i].title);
        if (figures[i].kind == ESTIMATE)
            buffer_printf(out, "%s_low,%s_high,", figures[i].title, figures[i].title);
    }
    for (record_kind kind = RECORD_SERVER_QUEUE; kind <= RECORD_CPU_UTILIZATION; kind++)
        csv_text(out, record_type(kind)->tag);
    buffer_puts(out, "failure,warnings\n");
}

/* A cell has a value for each stage, with semicolons between. */
static void add_settings(buffer *out, const plumb_config *config)
{
    for (size_t column = 0; column < STAGE_COLUMNS; column++) {
        buffer cell = {0};
        for (size_t i = 0; config && i < config->stage_count; i++) {
            const plumb_stage_config *s = config->stages[i];
            const int numbers[] = {s->threads, s->instances, s->max_batch_size,
                                   s->max_queue_delay_us};
            buffer_puts(&cell, i ? ";" : "");
            if (column >= 2)
                buffer_signed(&cell, numbers[column - 2]);
            else
                buffer_puts(&cell, column == 0 ? s->name : s->runner ? s->runner : "");
        }
        csv_phrase(out, &cell);
    }
}

static void add_figure(buffer *out, cell_kind kind, const void *at)
{
    const plumb_estimate *estimate = at;
    switch (kind) {
    case ESTIMATE:
        csv_number(out, estimate->value);
        csv_number(out, estimate->low);
        csv_number(out, estimate->high);
        break;
    case NUMBER:
        csv_number(out, *(const double *)at);
        break;
    case COUNT:
        csv_number(out, (double)*(const uint64_t *)at);
        break;
    case TRUTH:
        csv_text(out, *(const bool *)at ? "true" : "false");
        break;
    }
}

static void add_row(buffer *out, const plumb_study *study, const plumb_point *point)
{
    bool by_rate = point->request_rate > 0;
    buffer warnings = {0};
    plumb_point whole = *point;
    whole.part_count = 0;
    csv_text(out, point->model);
    csv_text(out, point->config ? point->config->name : NULL);
    add_settings(out, point->config);
    csv_number(out, by_rate ? NAN : (double)point->concurrency);
    csv_number(out, by_rate ? point->request_rate : NAN);
    csv_number(out, (double)point->batch_size);
    csv_text(out, point_verdict(study, point));
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        add_figure(out, figures[i].kind, (const char *)point + figures[i].offset);
    for (record_kind kind = RECORD_SERVER_QUEUE; kind <= RECORD_CPU_UTILIZATION; kind++)
        csv_number(out, point_figure(&whole, 0, record_type(kind)).value);
    csv_text(out, point->failure);
    for (size_t i = 0; i < point->warnings.count; i++)
        buffer_printf(&warnings, "%s%s", i ? " | " : "", point->warnings.items[i]);
    csv_phrase(out, &warnings);
    csv_end_row(out);
}

void study_csv(const plumb_study *study, buffer *out)
{
    add_titles(out);
    for (size_t i = 0; i < study->points.count; i++)
        add_row(out, study, study->points.items[i]);
}
