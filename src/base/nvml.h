/* NVIDIA's GPUs, as the driver's NVML sees them. Without that there are none. For any thread. */
#ifndef BASE_NVML_H
#define BASE_NVML_H

#include <stdbool.h>

enum { NVML_MOST_GPUS = 64, NVML_TEXT_SIZE = 96 };

typedef enum {
    NVML_BUSY, /* The share of the time in which a kernel ran, from 0 to 1. */
    NVML_USED_BYTES,
    NVML_TOTAL_BYTES,
    NVML_WATTS,
    NVML_LIMIT_WATTS,
    NVML_JOULES,
    NVML_FIGURES
} nvml_figure;

typedef struct {
    struct nvml_device *handle;
    char uuid[NVML_TEXT_SIZE];
} nvml_gpu;

/* Of those that this process may use. False past the last. */
bool nvml_gpu_at(unsigned index, nvml_gpu *out);
/* NaN where the card does not say. */
double nvml_read(const nvml_gpu *gpu, nvml_figure figure);
/* Empty where it does not say. */
void nvml_describe(const nvml_gpu *gpu, char model[NVML_TEXT_SIZE], char driver[NVML_TEXT_SIZE]);

#endif
