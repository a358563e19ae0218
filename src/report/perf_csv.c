/* perf_analyzer's CSV. */
#include <math.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/writer.h"
#include "report/csv.h"
#include "report/perf.h"
#include "report/study.h"

typedef struct {
    const plumb_study *study;
    LIST(const plumb_point *) rows; /* By rising throughput. */
    const plumb_point *fullest;     /* The one with the most of the server's counts, or NULL. */
    bool verbose, has_metrics;
} perf_table;

static int by_throughput(const void *a, const void *b)
{
    double x = (*(const plumb_point *const *)a)->throughput.value,
           y = (*(const plumb_point *const *)b)->throughput.value;
    return (x > y) - (x < y);
}

static void add_us(buffer *out, double ms)
{
    buffer_printf(out, "%.0f,", perf_us(ms));
}

static void add_first_titles(buffer *out, const perf_table *table)
{
    buffer_printf(out, "%s,Inferences/Second,Client Send,%sClient Recv,",
                  table->study->method.load == LOAD_CLOSED ? "Concurrency" : "Request Rate",
                  table->fullest ? "Network+Server Send/Recv,Server Queue,Server Compute Input,"
                                   "Server Compute Infer,Server Compute Output,"
                                 : "");
}

static void add_titles(buffer *out, const perf_table *table)
{
    perf_percentile percentiles[PERF_PERCENTILES];
    size_t count = perf_percentiles(table->study, &(plumb_point){0}, percentiles);
    add_first_titles(out, table);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "p%g latency,", percentiles[i].percent);
    if (table->verbose)
        buffer_printf(out, "%srequest/response,response wait,",
                      table->study->method.percentile > 0 ? "" : "Avg latency,");
    for (size_t i = 0; table->has_metrics && i < PERF_METRICS; i++)
        csv_text(out, perf_metrics[i].title);
    csv_end_row(out);
}

/* What the other columns leave of `total_ms` is put down to the network. */
static void add_first_cells(buffer *out, const perf_table *table, const plumb_point *point,
                            const plumb_server_times *times, double total_ms, double send_ms,
                            double receive_ms)
{
    perf_write_level(out, table->study, point);
    buffer_printf(out, ",%g,", point->throughput.value);
    add_us(out, send_ms);
    if (times) {
        add_us(out, total_ms - fmax(send_ms, 0) - fmax(receive_ms, 0) - times->queue_ms -
                        times->input_ms - times->infer_ms - times->output_ms);
        add_us(out, times->queue_ms);
        add_us(out, times->input_ms);
        add_us(out, times->infer_ms);
        add_us(out, times->output_ms);
    } else if (table->fullest) {
        buffer_puts(out, ",,,,,");
    }
    add_us(out, receive_ms);
}

static void add_metric(buffer *out, const plumb_point *point, const perf_metric *metric)
{
    buffer cell = {0};
    for (size_t i = 0; i < point->usage_count; i++)
        if (perf_metric_is(metric, &point->usage[i]))
            buffer_printf(&cell, metric->whole ? "%s:%.0f;" : "%s:%g;", point->usage[i].device,
                          point->usage[i].value * metric->csv_scale);
    csv_phrase(out, &cell);
}

static void add_row(buffer *out, const perf_table *table, const plumb_point *point)
{
    perf_percentile percentiles[PERF_PERCENTILES];
    size_t count = perf_percentiles(table->study, point, percentiles);
    add_first_cells(out, table, point, point->server_count ? point->server[0] : NULL,
                    point->mean_ms.value, point->send_ms, point->receive_ms);
    for (size_t i = 0; i < count; i++)
        add_us(out, percentiles[i].ms);
    if (table->verbose && !(table->study->method.percentile > 0))
        add_us(out, point->mean_ms.value);
    if (table->verbose)
        buffer_printf(out, "%.0f,%.0f,", perf_us(point->send_ms) + perf_us(point->receive_ms),
                      perf_us(point->wait_ms));
    for (size_t i = 0; table->has_metrics && i < PERF_METRICS; i++)
        add_metric(out, point, &perf_metrics[i]);
    csv_end_row(out);
}

static plumb_error *save_step(arena *pool, const perf_table *table, size_t step, const char *path)
{
    const plumb_server_times *named = table->fullest->server[step];
    const char *file = path_name(path);
    char *own = arena_printf(pool, "%.*s%s_v%s.%s", (int)(file - path), path, named->name,
                             named->version ? named->version : "", file);
    buffer text = {0};
    if (!own)
        return error_no_memory();
    /* The server chose the name, and must not choose the folder. */
    for (char *c = own + (file - path); (c = strchr(c, '/'));)
        *c = '_';
    add_first_titles(&text, table);
    csv_end_row(&text);
    for (size_t i = 0; i < table->rows.count; i++) {
        const plumb_point *point = table->rows.items[i];
        const plumb_server_times *times = step < point->server_count ? point->server[step] : NULL;
        add_first_cells(&text, table, point, times, times ? times->total_ms : 0, 0, 0);
        csv_end_row(&text);
    }
    return buffer_save(&text, own);
}

static plumb_error *save_tables(arena *pool, perf_table *table, const char *path)
{
    buffer text = {0};
    size_t models = 0;
    for (size_t i = 0; i < table->study->points.count; i++) {
        const plumb_point *point = table->study->points.items[i];
        if (perf_has_figures(point))
            TRY(LIST_ADD(pool, &table->rows, point));
        if (point->server_count > models) {
            models = point->server_count;
            table->fullest = point;
        }
    }
    if (table->rows.count)
        qsort(table->rows.items, table->rows.count, sizeof(void *), by_throughput);
    add_titles(&text, table);
    for (size_t i = 0; i < table->rows.count; i++)
        add_row(&text, table, table->rows.items[i]);
    TRY(buffer_save(&text, path));
    for (size_t step = 1; step < models; step++)
        TRY(save_step(pool, table, step, path));
    return NULL;
}

plumb_error *perf_save_csv(const plumb_study *study, bool verbose, const char *path)
{
    arena pool = {0};
    perf_table table = {study, .verbose = verbose,
                        .has_metrics = verbose && perf_has_metrics(study)};
    plumb_error *err = save_tables(&pool, &table, path);
    arena_free(&pool);
    return err;
}
