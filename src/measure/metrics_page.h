/* The figures of a server's machine, from its Prometheus page. */
#ifndef MEASURE_METRICS_PAGE_H
#define MEASURE_METRICS_PAGE_H

#include "base/blob.h"
#include "base/nvml.h"

/* What is not known is NaN. */
typedef struct {
    const char *uuid;
    double figures[NVML_WATTS + 1];
} gpu_reading;

typedef struct {
    double cpu_busy; /* Of all its cores, from 0 to 1. */
    double used_bytes, total_bytes;
    LIST(gpu_reading) gpus; /* In the page's order. */
} metrics_page;

/* A page that has none of them is an error. */
plumb_error *metrics_page_read(arena *pool, const char *text, metrics_page *out);

#endif
