#include "measure/metrics_page.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"

/* NAME{LABEL="TEXT",...} VALUE [TIME] */
typedef struct {
    span name, uuid;
    double value;
} metric;

static span span_between(const char *start, const char *end)
{
    return (span){(const uint8_t *)start, (size_t)(end - start)};
}

/* Returns what follows the labels, or NULL. */
static const char *read_labels(const char *c, span *uuid)
{
    for (c++; *(c += strspn(c, " ,")) != '}'; c++) {
        const char *label = c, *text = c + strcspn(c, "\"\n");
        if (*text != '"')
            return NULL;
        for (c = ++text; *c != '"'; c += *c == '\\' && c[1] ? 2 : 1)
            if (!*c || *c == '\n')
                return NULL;
        if (span_is_word(span_between(label, text), "gpu_uuid=\""))
            *uuid = span_between(text, c);
    }
    return c + 1;
}

static bool read_metric(const char *line, metric *out)
{
    char *end;
    const char *rest = line + strcspn(line, "{ \t\n");
    *out = (metric){span_between(line, rest)};
    if (*rest == '{' && !(rest = read_labels(rest, &out->uuid)))
        return false;
    out->value = strtod(rest, &end);
    return end > rest && !memchr(rest, '\n', (size_t)(end - rest)) && isfinite(out->value) &&
           out->value >= 0;
}

static plumb_error *set_gpu(arena *pool, const metric *m, nvml_figure figure, metrics_page *page)
{
    size_t i = 0;
    while (i < page->gpus.count && !span_is_word(m->uuid, page->gpus.items[i].uuid))
        i++;
    if (i == NVML_MOST_GPUS)
        return NULL;
    if (i == page->gpus.count) {
        gpu_reading gpu = {arena_text(pool, m->uuid.data, m->uuid.size), {NAN, NAN, NAN, NAN}};
        TRY(gpu.uuid ? LIST_ADD(pool, &page->gpus, gpu) : error_no_memory());
    }
    page->gpus.items[i].figures[figure] = m->value;
    return NULL;
}

static plumb_error *take_metric(arena *pool, const metric *m, metrics_page *page)
{
    static const char *const names[] = {[NVML_BUSY] = "nv_gpu_utilization",
                                        [NVML_USED_BYTES] = "nv_gpu_memory_used_bytes",
                                        [NVML_TOTAL_BYTES] = "nv_gpu_memory_total_bytes",
                                        [NVML_WATTS] = "nv_gpu_power_usage"};
    for (nvml_figure figure = 0; figure < COUNT_OF(names) && m->uuid.size; figure++)
        if (span_is_word(m->name, names[figure]))
            return set_gpu(pool, m, figure, page);
    if (span_is_word(m->name, "nv_cpu_utilization"))
        page->cpu_busy = m->value;
    else if (span_is_word(m->name, "nv_cpu_memory_used_bytes"))
        page->used_bytes = m->value;
    else if (span_is_word(m->name, "nv_cpu_memory_total_bytes"))
        page->total_bytes = m->value;
    return NULL;
}

plumb_error *metrics_page_read(arena *pool, const char *text, metrics_page *out)
{
    plumb_error *err = NULL;
    void *locale = text_locale_enter();
    *out = (metrics_page){NAN, NAN, NAN};
    for (const char *line = text; *line && !err; line = strchrnul(line, '\n')) {
        metric m;
        line += strspn(line, " \t\n");
        if (strncmp(line, "nv_", 3) == 0 && read_metric(line, &m))
            err = take_metric(pool, &m, out);
    }
    text_locale_leave(locale);
    if (err || out->gpus.count || !isnan(out->cpu_busy) || !isnan(out->used_bytes))
        return err;
    return error_invalid("it has no nv_cpu or nv_gpu metrics; name a page such as "
                         "localhost:8002/metrics");
}
