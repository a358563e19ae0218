#include "serve/gauges.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/library.h"
#include "base/memory.h"
#include "base/text.h"

enum { MOST_GPUS = 64, LEAST_TICKS = 20, GPU_FIGURES = 6 };

/* NVML's own declarations. It comes with the driver, and 0 is its success. */
typedef struct nvml_device *nvml_device;

static struct {
    int (*nvmlInit_v2)(void);
    int (*nvmlDeviceGetHandleByIndex_v2)(unsigned index, nvml_device *out);
    int (*nvmlDeviceGetUUID)(nvml_device device, char *out, unsigned size);
    int (*nvmlDeviceGetUtilizationRates)(nvml_device device, unsigned gpu_and_memory[2]);
    int (*nvmlDeviceGetMemoryInfo)(nvml_device device, unsigned long long total_free_used[3]);
    int (*nvmlDeviceGetPowerUsage)(nvml_device device, unsigned *milliwatts);
    int (*nvmlDeviceGetEnforcedPowerLimit)(nvml_device device, unsigned *milliwatts);
    int (*nvmlDeviceGetTotalEnergyConsumption)(nvml_device device, unsigned long long *millijoules);
} nvml;

typedef struct {
    unsigned long long busy, all;
} cpu_ticks;

struct gauges {
    pthread_mutex_t lock;
    cpu_ticks before;
    double utilization;
    enum { GPUS_UNKNOWN, GPUS_ABSENT, GPUS_THERE } gpus;
};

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
    size_t total = memory_total();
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

static bool find_nvml(void)
{
    static const char *const names[] = {"nvmlInit_v2",
                                        "nvmlDeviceGetHandleByIndex_v2",
                                        "nvmlDeviceGetUUID",
                                        "nvmlDeviceGetUtilizationRates",
                                        "nvmlDeviceGetMemoryInfo",
                                        "nvmlDeviceGetPowerUsage",
                                        "nvmlDeviceGetEnforcedPowerLimit",
                                        "nvmlDeviceGetTotalEnergyConsumption",
                                        NULL};
    plumb_error *err = library_bind("libnvidia-ml.so.1", "NVIDIA's driver", names, &nvml);
    bool found = !err && nvml.nvmlInit_v2() == 0;
    plumb_error_free(err);
    return found;
}

/* Negative where the card does not say. */
static void read_gpu(nvml_device device, double out[GPU_FIGURES])
{
    unsigned rates[2], power, limit;
    unsigned long long memory[3], energy;
    bool has_memory = nvml.nvmlDeviceGetMemoryInfo(device, memory) == 0;
    out[0] = nvml.nvmlDeviceGetUtilizationRates(device, rates) ? -1 : rates[0] / 100.0;
    out[1] = has_memory ? (double)memory[2] : -1;
    out[2] = has_memory ? (double)memory[0] : -1;
    out[3] = nvml.nvmlDeviceGetPowerUsage(device, &power) ? -1 : power / 1000.0;
    out[4] = nvml.nvmlDeviceGetEnforcedPowerLimit(device, &limit) ? -1 : limit / 1000.0;
    out[5] = nvml.nvmlDeviceGetTotalEnergyConsumption(device, &energy) ? -1 : (double)energy / 1000;
}

static void add_gpus(buffer *out)
{
    static const char *const metrics[GPU_FIGURES][2] = {
        {"nv_gpu_utilization", "The share of the time in which a kernel ran"},
        {"nv_gpu_memory_used_bytes", "The GPU's memory that is taken"},
        {"nv_gpu_memory_total_bytes", "The GPU's memory"},
        {"nv_gpu_power_usage", "The power that it draws, in watts"},
        {"nv_gpu_power_limit", "The power that it may draw, in watts"},
        {"nv_energy_consumption", "The energy that it has drawn, in joules"}};
    char names[MOST_GPUS][96];
    double figures[MOST_GPUS][GPU_FIGURES];
    unsigned count = 0;
    for (nvml_device device; count < MOST_GPUS &&
                             !nvml.nvmlDeviceGetHandleByIndex_v2(count, &device) &&
                             !nvml.nvmlDeviceGetUUID(device, names[count], sizeof *names);)
        read_gpu(device, figures[count++]);
    for (size_t m = 0; count && m < GPU_FIGURES; m++) {
        metric_declare(out, metrics[m][0], metrics[m][1], m == GPU_FIGURES - 1);
        /* perf_analyzer reads no exponent. */
        for (size_t i = 0; i < count; i++)
            if (figures[i][m] >= 0)
                buffer_printf(out, "%s{gpu_uuid=\"%s\"} %.3f\n", metrics[m][0], names[i],
                              figures[i][m]);
    }
}

void gauges_add(struct gauges *g, buffer *out)
{
    void *locale = text_locale_enter();
    cpu_ticks now = read_ticks();
    pthread_mutex_lock(&g->lock);
    add_cpu(g, now, out);
    if (g->gpus == GPUS_UNKNOWN)
        g->gpus = find_nvml() ? GPUS_THERE : GPUS_ABSENT;
    if (g->gpus == GPUS_THERE)
        add_gpus(out);
    pthread_mutex_unlock(&g->lock);
    text_locale_leave(locale);
}
