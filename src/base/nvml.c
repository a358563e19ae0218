#include "base/nvml.h"

#include <math.h>
#include <pthread.h>

#include "base/library.h"

/* NVML's own declarations. 0 is its success. */
typedef struct nvml_device *nvml_device;

static struct {
    int (*nvmlInit_v2)(void);
    int (*nvmlSystemGetDriverVersion)(char *out, unsigned size);
    int (*nvmlDeviceGetCount_v2)(unsigned *out);
    int (*nvmlDeviceGetHandleByIndex_v2)(unsigned index, nvml_device *out);
    int (*nvmlDeviceGetUUID)(nvml_device device, char *out, unsigned size);
    int (*nvmlDeviceGetName)(nvml_device device, char *out, unsigned size);
    int (*nvmlDeviceGetUtilizationRates)(nvml_device device, unsigned gpu_and_memory[2]);
    int (*nvmlDeviceGetMemoryInfo)(nvml_device device, unsigned long long total_free_used[3]);
    int (*nvmlDeviceGetPowerUsage)(nvml_device device, unsigned *milliwatts);
    int (*nvmlDeviceGetEnforcedPowerLimit)(nvml_device device, unsigned *milliwatts);
    int (*nvmlDeviceGetTotalEnergyConsumption)(nvml_device device, unsigned long long *millijoules);
} nvml;

static nvml_gpu gpus[NVML_MOST_GPUS];
static unsigned gpu_count;

static void find_gpus(void)
{
    static const char *const names[] = {"nvmlInit_v2",
                                        "nvmlSystemGetDriverVersion",
                                        "nvmlDeviceGetCount_v2",
                                        "nvmlDeviceGetHandleByIndex_v2",
                                        "nvmlDeviceGetUUID",
                                        "nvmlDeviceGetName",
                                        "nvmlDeviceGetUtilizationRates",
                                        "nvmlDeviceGetMemoryInfo",
                                        "nvmlDeviceGetPowerUsage",
                                        "nvmlDeviceGetEnforcedPowerLimit",
                                        "nvmlDeviceGetTotalEnergyConsumption",
                                        NULL};
    plumb_error *err = library_bind("libnvidia-ml.so.1", "NVIDIA's driver", names, &nvml);
    unsigned count;
    if (err || nvml.nvmlInit_v2() || nvml.nvmlDeviceGetCount_v2(&count))
        count = 0;
    plumb_error_free(err);
    /* It also counts the cards that this process may not use, and those that have failed. */
    for (unsigned i = 0; i < count && gpu_count < NVML_MOST_GPUS; i++) {
        nvml_gpu *gpu = &gpus[gpu_count];
        gpu_count += !nvml.nvmlDeviceGetHandleByIndex_v2(i, &gpu->handle) &&
                     !nvml.nvmlDeviceGetUUID(gpu->handle, gpu->uuid, sizeof gpu->uuid);
    }
}

bool nvml_gpu_at(unsigned index, nvml_gpu *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_gpus);
    if (index < gpu_count)
        *out = gpus[index];
    return index < gpu_count;
}

double nvml_read(const nvml_gpu *gpu, nvml_figure figure)
{
    unsigned small[2];
    unsigned long long large[3];
    nvml_device device = gpu->handle;
    switch (figure) {
    case NVML_BUSY:
        return nvml.nvmlDeviceGetUtilizationRates(device, small) ? NAN : small[0] / 100.0;
    case NVML_USED_BYTES:
        return nvml.nvmlDeviceGetMemoryInfo(device, large) ? NAN : (double)large[2];
    case NVML_TOTAL_BYTES:
        return nvml.nvmlDeviceGetMemoryInfo(device, large) ? NAN : (double)large[0];
    case NVML_WATTS:
        return nvml.nvmlDeviceGetPowerUsage(device, small) ? NAN : small[0] / 1000.0;
    case NVML_LIMIT_WATTS:
        return nvml.nvmlDeviceGetEnforcedPowerLimit(device, small) ? NAN : small[0] / 1000.0;
    default:
        return nvml.nvmlDeviceGetTotalEnergyConsumption(device, large) ? NAN
                                                                       : (double)large[0] / 1000;
    }
}

void nvml_describe(const nvml_gpu *gpu, char model[NVML_TEXT_SIZE], char driver[NVML_TEXT_SIZE])
{
    if (nvml.nvmlDeviceGetName(gpu->handle, model, NVML_TEXT_SIZE))
        *model = 0;
    if (nvml.nvmlSystemGetDriverVersion(driver, NVML_TEXT_SIZE))
        *driver = 0;
}
