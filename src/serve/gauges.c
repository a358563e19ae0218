#include "serve/gauges.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/nvml.h"
#include "base/text.h"

enum { LEAST_TICKS = 20 };

typedef struct {
    unsigned long long busy, all;
} cpu_ticks;

struct gauges {
    pthread_mutex_t lock;
    cpu_ticks before;
    double utilization;
};

void metric_declare(buffer *out, const char *name, const char *help, bool is_counter)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
                  is_counter ? "counter" : "gauge");
}

static cpu_ticks read_ticks(void)
{
    enum { IDLE = 3, WAITING = 4, FIELDS = 8 };
    char line[256] = "", *next = line + strlen("cpu");
    cpu_ticks ticks = {0};
    FILE *file = fopen("/proc/stat", "re");
    for (int i = file && fgets(line, sizeof line, file) ? 0 : FIELDS; i < FIELDS; i++) {
        unsigned long long count = strtoull(next, &next, 10);
        ticks.all += count;
        ticks.busy += i == IDLE || i == WAITING ? 0 : count;
    }
    if (file)
        fclose(file);
    return ticks;
}

plumb_error *gauges_new(arena *pool, struct gauges **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    **out = (struct gauges){PTHREAD_MUTEX_INITIALIZER, read_ticks()};
    return NULL;
}

static void add_cpu(struct gauges *g, cpu_ticks now, buffer *out)
{
    size_t total = memory_installed();
    if (now.all >= g->before.all + LEAST_TICKS && now.busy >= g->before.busy) {
        g->utilization =
            MIN((double)(now.busy - g->before.busy) / (double)(now.all - g->before.all), 1);
        g->before = now;
    }
    metric_declare(out, "nv_cpu_utilization", "The share of the machine's CPU time that is used",
                   false);
    buffer_printf(out, "nv_cpu_utilization %.4f\n", g->utilization);
    metric_declare(out, "nv_cpu_memory_total_bytes", "The machine's memory", false);
    buffer_printf(out, "nv_cpu_memory_total_bytes %zu\n", total);
    metric_declare(out, "nv_cpu_memory_used_bytes", "The part of it that cannot be had", false);
    buffer_printf(out, "nv_cpu_memory_used_bytes %zu\n", total - MIN(total, memory_available()));
}

static void add_gpus(buffer *out)
{
    static const char *const metrics[NVML_FIGURES][2] = {
        {"nv_gpu_utilization", "The share of the time in which a kernel ran"},
        {"nv_gpu_memory_used_bytes", "The GPU's memory that is taken"},
        {"nv_gpu_memory_total_bytes", "The GPU's memory"},
        {"nv_gpu_power_usage", "The power that it draws, in watts"},
        {"nv_gpu_power_limit", "The power that it may draw, in watts"},
        {"nv_energy_consumption", "The energy that it has drawn, in joules"}};
    nvml_gpu gpus[NVML_MOST_GPUS];
    unsigned count = 0;
    while (count < NVML_MOST_GPUS && nvml_gpu_at(count, &gpus[count]))
        count++;
    for (nvml_figure m = 0; count && m < NVML_FIGURES; m++) {
        metric_declare(out, metrics[m][0], metrics[m][1], m == NVML_JOULES);
        for (size_t i = 0; i < count; i++) {
            double figure = nvml_read(&gpus[i], m);
            /* perf_analyzer reads no exponent. */
            if (figure >= 0)
                buffer_printf(out, "%s{gpu_uuid=\"%s\"} %.3f\n", metrics[m][0], gpus[i].uuid,
                              figure);
        }
    }
}

void gauges_add(struct gauges *g, buffer *out)
{
    void *locale = text_locale_enter();
    cpu_ticks now = read_ticks();
    pthread_mutex_lock(&g->lock);
    add_cpu(g, now, out);
    pthread_mutex_unlock(&g->lock);
    add_gpus(out);
    text_locale_leave(locale);
}
