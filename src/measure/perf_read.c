#include "measure/perf_read.h"

#include <math.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/text.h"
#include "base/text_file.h"

const char *const perf_gpu_columns[GPU_COLUMNS] = {"Avg GPU Utilization", "Avg GPU Power Usage",
                                                   "Max GPU Memory Usage", "Total GPU Memory"};

char *perf_trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size && strchr(" \t", text[size - 1]); size--)
        text[size - 1] = 0;
    return text;
}

const char *perf_number(const char *text, double *out)
{
    char *end;
    text += strspn(text, " \t");
    *out = strtod(text, &end);
    return *text >= '0' && *text <= '9' && isfinite(*out) ? end + strspn(end, " \t") : NULL;
}

bool perf_is_percentile(const char *label, double *out)
{
    const char *rest = *label == 'p' || *label == 'P' ? perf_number(label + 1, out) : NULL;
    return rest && ascii_strcasecmp(rest, "latency") == 0 && *out <= 100;
}

plumb_error *perf_add_level(perf_reader *reader, perf_level **out)
{
    arena *pool = &reader->study->pool;
    TRY(ARENA_NEW(pool, *out, 1));
    TRY(point_new(pool, &(*out)->point));
    (*out)->point->batch_size = reader->study->method.batch_size;
    /* It reports a level once that is stable, and says so where it is not. */
    (*out)->point->steady = true;
    return LIST_ADD(pool, &reader->levels, *out);
}

plumb_error *perf_add_server(perf_reader *reader, perf_level *level, plumb_server_times **out)
{
    TRY(ARENA_NEW(&reader->study->pool, *out, 1));
    **out = (plumb_server_times){"", "", .total_ms = NAN, NAN, NAN, NAN, NAN};
    return LIST_ADD(&reader->study->pool, &level->server, *out);
}

plumb_error *perf_set_gpu(perf_reader *reader, perf_level *level, const char *name, size_t column,
                          double value)
{
    enum { MOST_GPUS = 1024 };
    size_t i = 0;
    while (i < level->gpus.count && strcmp(level->gpus.items[i].name, name) != 0)
        i++;
    if (i == MOST_GPUS)
        return error_invalid("it names more than %d GPUs", MOST_GPUS);
    if (i == level->gpus.count)
        TRY(LIST_ADD(&reader->study->pool, &level->gpus, (perf_gpu){name, {NAN, NAN, NAN, NAN}}));
    level->gpus.items[i].figures[column] = value;
    return NULL;
}

plumb_error *perf_set_load(perf_reader *reader, perf_level *level, bool is_rate, double load)
{
    study_method *method = &reader->study->method;
    if (is_rate) {
        level->point->request_rate = load;
        method->load = method->load == LOAD_CLOSED ? LOAD_CONSTANT : method->load;
    } else if (load == floor(load) && load <= UINT32_MAX) {
        level->point->concurrency = (size_t)load;
    } else {
        return error_invalid("%g is not a number of concurrent requests", load);
    }
    return NULL;
}

void perf_set_percentile(const perf_reader *reader, plumb_point *point, double percentile,
                         double ms)
{
    const double which[] = {50, 90, 95, 99, reader->study->method.percentile};
    plumb_estimate *figures[] = {&point->p50_ms, &point->p90_ms, &point->p95_ms, &point->p99_ms,
                                 &point->percentile_ms};
    for (size_t i = 0; i < COUNT_OF(which); i++)
        if (percentile && which[i] == percentile && isnan(figures[i]->value))
            figures[i]->value = ms;
}

static plumb_error *finish_level(arena *pool, const perf_level *level)
{
    static const record_kind kinds[] = {RECORD_GPU_UTILIZATION, RECORD_GPU_POWER,
                                        RECORD_GPU_USED_MEMORY, RECORD_GPU_FREE_MEMORY,
                                        RECORD_GPU_TOTAL_MEMORY};
    LIST(plumb_record) usage = {0};
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        for (size_t i = 0; i < level->gpus.count; i++) {
            const double *f = level->gpus.items[i].figures;
            /* Model Analyzer makes nothing of a total without the part that is used. */
            double used = f[GPU_USED_BYTES], total = isnan(used) ? NAN : f[GPU_TOTAL_BYTES];
            double values[] = {f[GPU_BUSY], f[GPU_WATTS], used / 1e6, (total - used) / 1e6,
                               total / 1e6};
            plumb_record record = {record_type(kinds[k]), values[k], 0, level->gpus.items[i].name};
            if (isfinite(record.value))
                TRY(LIST_ADD(pool, &usage, record));
        }
    }
    plumb_point *point = level->point;
    point->usage = usage.items;
    point->usage_count = usage.count;
    point->server = (const plumb_server_times *const *)level->server.items;
    point->server_count = level->server.count;
    point->warnings = names_of(&level->warnings);
    return NULL;
}

static plumb_error *split_lines(arena *pool, span text, perf_lines *out)
{
    name_list all = {0};
    TRY(text_split_lines(pool, text, &all));
    for (size_t i = 0; i < all.count; i++) {
        char *line = perf_trim((char *)all.items[i]);
        if (*line)
            TRY(LIST_ADD(pool, out, (perf_line){line, i + 1, i + 1 == all.count}));
    }
    return NULL;
}

static bool has_figures(const plumb_point *p)
{
    return !isnan(p->throughput.value) || !isnan(p->mean_ms.value) || !isnan(p->p50_ms.value) ||
           !isnan(p->p90_ms.value) || !isnan(p->p95_ms.value) || !isnan(p->p99_ms.value);
}

/* Leaves in the reader the levels that have figures. */
static plumb_error *finish_levels(perf_reader *reader)
{
    plumb_study *study = reader->study;
    size_t kept = 0, count = reader->levels.count;
    study->passed = true;
    for (size_t i = 0; i < count; i++) {
        perf_level *level = reader->levels.items[i];
        study->passed &= level->point->steady;
        if (!has_figures(level->point))
            continue;
        TRY(finish_level(&study->pool, level));
        reader->levels.items[kept++] = level;
    }
    reader->levels.count = kept;
    if (!kept)
        return error_invalid(count ? "perf_analyzer measured nothing before this output ends"
                                   : "it has no throughput and no latency as perf_analyzer writes "
                                     "them; give its standard output, or the CSV of its -f");
    const char *warning =
        arena_printf(&study->pool, "the text has no figures for %zu of its %zu levels of load",
                     count - kept, count);
    return !warning       ? error_no_memory()
           : kept < count ? LIST_ADD(&study->pool, &study->warnings, warning)
                          : NULL;
}

static plumb_error *read_levels(span text, perf_reader *reader)
{
    perf_lines lines = {0};
    TRY(split_lines(&reader->study->pool, text, &lines));
    reader->study->method.batch_size = 1;
    void *locale = text_locale_enter();
    plumb_error *err =
        perf_is_csv(&lines) ? perf_read_csv(reader, &lines) : perf_read_stdout(reader, &lines);
    text_locale_leave(locale);
    return err ? err : finish_levels(reader);
}

plumb_error *perf_read(span text, plumb_study *out)
{
    perf_reader reader = {out};
    TRY(read_levels(text, &reader));
    for (size_t i = 0; i < reader.levels.count; i++)
        TRY(LIST_ADD(&out->pool, &out->points, reader.levels.items[i]->point));
    return NULL;
}

/* Model Analyzer does not read the summary, so that counts only where there is nothing else. */
static plumb_error *add_levels(const perf_reader *reader, plumb_records *records)
{
    bool any_in_full = false;
    for (size_t i = 0; i < reader->levels.count; i++)
        any_in_full |= !reader->levels.items[i]->only_summed_up;
    for (size_t i = 0; i < reader->levels.count; i++)
        if (!any_in_full || !reader->levels.items[i]->only_summed_up)
            TRY(records_add_point(records, reader->levels.items[i]->point));
    return NULL;
}

plumb_error *plumb_records_parse(const char *text, size_t size, plumb_records **out)
{
    plumb_study study = {0};
    perf_reader reader = {&study};
    plumb_error *err = plumb_records_new(out);
    if (!err && !(err = read_levels((span){(const uint8_t *)text, size}, &reader)))
        err = add_levels(&reader, *out);
    arena_free(&study.pool);
    return records_hand_over(err, out);
}
