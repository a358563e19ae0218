/* Model Analyzer's tables. */
#include <math.h>
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "measure/goal.h"
#include "measure/records.h"
#include "report/csv.h"
#include "report/files.h"
#include "report/study.h"
#include "report/study_phrases.h"
#include "report/study_report.h"

typedef enum {
    MODEL,
    GPU,
    BATCH,
    CONCURRENCY,
    RATE,
    CONFIG,
    INSTANCES,
    MAX_BATCH,
    SATISFIES,
    PARAMETERS,
    PREFERRED_BATCHES,
    FIGURE,
} column_kind;

static const struct {
    const char *key, *title;
} settings[FIGURE] = {
    [MODEL] = {"model_name", "Model"},
    [GPU] = {"gpu_uuid", "GPU UUID"},
    [BATCH] = {"batch_size", "Batch"},
    [CONCURRENCY] = {"concurrency", "Concurrency"},
    [RATE] = {"request_rate", "Request Rate"},
    [CONFIG] = {"model_config_path", "Model Config Path"},
    [INSTANCES] = {"instance_group", "Instance Group"},
    [MAX_BATCH] = {"max_batch_size", "Max Batch Size"},
    [SATISFIES] = {"satisfies_constraints", "Satisfies Constraints"},
    [PARAMETERS] = {"backend_parameters", "Backend Parameters"},
    [PREFERRED_BATCHES] = {"dynamic_batch_sizes", "Preferred Batch Sizes"},
};

static const char *const inference_keys[] = {
    "model_name",      "batch_size",     "concurrency",           "model_config_path",
    "instance_group",  "max_batch_size", "satisfies_constraints", "perf_throughput",
    "perf_latency_p99"};
static const char *const gpu_keys[] = {"model_name",
                                       "gpu_uuid",
                                       "batch_size",
                                       "concurrency",
                                       "model_config_path",
                                       "instance_group",
                                       "satisfies_constraints",
                                       "gpu_used_memory",
                                       "gpu_utilization",
                                       "gpu_power_usage"};

typedef struct {
    column_kind kind;
    const plumb_record_type *type;
} column;

typedef struct {
    const plumb_point *point;
    size_t search, index;
    bool wins, judged;
} row;

typedef struct {
    arena pool;
    LIST(row) rows;
    bool by_rate;
} exporter;

/* Each search's rows are together, and the best come first. */
static int by_rank(const void *first, const void *second)
{
    const row *a = first, *b = second;
    if (a->search != b->search)
        return a->search < b->search ? -1 : 1;
    if (a->wins != b->wins)
        return a->wins ? -1 : 1;
    if (a->point->standing.passed != b->point->standing.passed)
        return a->point->standing.passed ? -1 : 1;
    int order = plumb_standing_compare(&b->point->standing, &a->point->standing);
    return order ? order : (a->index > b->index) - (a->index < b->index);
}

static plumb_error *list_rows(exporter *e, const plumb_study *study)
{
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        const search_outcome *own = search_of(study, point);
        size_t search = 0;
        while (search < study->searches.count && study->searches.items[search] != own)
            search++;
        e->by_rate |= point->request_rate > 0;
        if (!point->failure)
            TRY(LIST_ADD(&e->pool, &e->rows,
                         (row){point, search, i, own && own->best == point, own != NULL}));
    }
    if (e->rows.count)
        qsort(e->rows.items, e->rows.count, sizeof(row), by_rank);
    return NULL;
}

static plumb_error *find_column(const char *key, column *out)
{
    for (out->kind = 0; out->kind < FIGURE; out->kind++)
        if (names_match(key, settings[out->kind].key))
            return NULL;
    return plumb_record_type_find(key, &out->type);
}

static void add_loads(buffer *cell, const plumb_point *point, column_kind kind)
{
    for (size_t i = 0; i < MAX(point->part_count, 1); i++) {
        const plumb_point *part = point->part_count ? point->parts[i] : point;
        buffer_puts(cell, i ? "," : "");
        text_number(cell, kind == RATE
                              ? part->request_rate
                              : (double)(kind == BATCH ? part->batch_size : part->concurrency));
    }
}

static void add_stages(buffer *cell, const plumb_config *config, column_kind kind)
{
    for (size_t i = 0; config && i < config->stage_count; i++) {
        const plumb_stage_config *stage = config->stages[i];
        buffer_puts(cell, i ? "," : "");
        if (kind == INSTANCES)
            buffer_printf(cell, "%d:%s", stage->instances, stage->on_gpu ? "GPU" : "CPU");
        else if (kind == MAX_BATCH)
            buffer_printf(cell, "%d", stage->max_batch_size);
        else if (stage->runner)
            buffer_printf(cell, "runner=%s threads=%d", stage->runner, stage->threads);
    }
}

/* Of models that ran together, the merged figure and then each one's. */
static void add_figure(buffer *out, const plumb_point *point, const plumb_record_type *type,
                       const char *gpu)
{
    bool is_usage = false;
    double value = NAN;
    reduction merged = {type->merge};
    for (size_t i = 0; i < point->usage_count; i++) {
        const plumb_record *record = &point->usage[i];
        is_usage |= record->type == type;
        if (record->type == type && gpu && (!record->device || strcmp(record->device, gpu) == 0))
            value = record->value;
    }
    if (is_usage || !point->part_count) {
        csv_number(out, is_usage && gpu ? value : point_figure(point, 0, type).value);
        return;
    }
    for (size_t i = 0; i < point->part_count; i++)
        reduction_add(&merged, point_figure(point, i, type).value);
    if (isnan(reduction_result(&merged))) {
        csv_number(out, NAN);
        return;
    }
    buffer_puts(out, "\"");
    text_number(out, reduction_result(&merged));
    for (size_t i = 0; i < point->part_count; i++) {
        buffer_puts(out, i ? "," : ", [");
        text_number(out, point_figure(point, i, type).value);
    }
    buffer_puts(out, "]\",");
}

static void add_cell(buffer *out, const row *r, column c, const char *gpu)
{
    const plumb_point *point = r->point;
    buffer cell = {0};
    switch (c.kind) {
    case MODEL:
        csv_text(out, point->model);
        return;
    case GPU:
        csv_text(out, gpu);
        return;
    case CONFIG:
        csv_text(out, point->config ? point->config->name : NULL);
        return;
    case SATISFIES:
        csv_text(out, !r->judged ? NULL : point->standing.passed ? "Yes" : "No");
        return;
    case FIGURE:
        add_figure(out, point, c.type, gpu);
        return;
    case BATCH:
    case CONCURRENCY:
    case RATE:
        add_loads(&cell, point, c.kind);
        break;
    case INSTANCES:
    case MAX_BATCH:
    case PARAMETERS:
        add_stages(&cell, point->config, c.kind);
        break;
    case PREFERRED_BATCHES:
        break;
    }
    csv_phrase(out, &cell);
}

static void add_row(buffer *out, const row *r, const column *columns, size_t count, const char *gpu)
{
    for (size_t i = 0; i < count; i++)
        add_cell(out, r, columns[i], gpu);
    csv_end_row(out);
}

static bool starts_device(const plumb_point *point, size_t index)
{
    const char *device = point->usage[index].device;
    for (size_t i = 0; device && i < index; i++)
        if (point->usage[i].device && strcmp(point->usage[i].device, device) == 0)
            return false;
    return device;
}

static plumb_error *save_table(exporter *e, const char *folder, plumb_names keys, bool by_gpu)
{
    const char *path =
        arena_printf(&e->pool, "%s/metrics-model-%s.csv", folder, by_gpu ? "gpu" : "inference");
    buffer text = {0};
    column *columns;
    if (!path)
        return error_no_memory();
    if (!keys.count)
        keys = by_gpu ? (plumb_names){gpu_keys, COUNT_OF(gpu_keys)}
                      : (plumb_names){inference_keys, COUNT_OF(inference_keys)};
    TRY(ARENA_NEW(&e->pool, columns, keys.count));
    for (size_t i = 0; i < keys.count; i++) {
        TRY(plumb_error_wrap(find_column(keys.items[i], &columns[i]), "%s_output_fields",
                             by_gpu ? "gpu" : "inference"));
        if (columns[i].kind == CONCURRENCY && e->by_rate)
            columns[i].kind = RATE;
    }
    for (size_t i = 0; i < keys.count; i++)
        csv_text(&text, columns[i].kind == FIGURE ? columns[i].type->header
                                                  : settings[columns[i].kind].title);
    csv_end_row(&text);
    for (size_t i = 0; i < e->rows.count; i++) {
        const plumb_point *point = e->rows.items[i].point;
        if (!by_gpu)
            add_row(&text, &e->rows.items[i], columns, keys.count, NULL);
        for (size_t k = 0; by_gpu && k < point->usage_count; k++)
            if (starts_device(point, k))
                add_row(&text, &e->rows.items[i], columns, keys.count, point->usage[k].device);
    }
    return buffer_save(&text, path);
}

static plumb_error *save_all(exporter *e, const plumb_study *study, const tune_params *params)
{
    const char *results = arena_printf(&e->pool, "%s/results", params->export_path);
    const char *reports = arena_printf(&e->pool, "%s/reports", params->export_path);
    const char *summary =
        arena_printf(&e->pool, "%s/reports/result_summary.html", params->export_path);
    if (!results || !reports || !summary)
        return error_no_memory();
    TRY(list_rows(e, study));
    TRY(path_make_folders(results));
    TRY(save_table(e, results, params->inference_fields, false));
    TRY(save_table(e, results, params->gpu_fields, true));
    if (params->skips_reports)
        return NULL;
    TRY(path_make_folders(reports));
    return report_save(&(report_source){.study = study, .params = params}, summary);
}

plumb_error *analyzer_export(const plumb_study *study, const tune_params *params)
{
    exporter e = {0};
    plumb_error *err = params->export_path ? save_all(&e, study, params) : NULL;
    arena_free(&e.pool);
    return err;
}
