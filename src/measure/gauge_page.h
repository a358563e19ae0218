/* The figures of a server's machine, from its Prometheus page. */
#ifndef MEASURE_GAUGE_PAGE_H
#define MEASURE_GAUGE_PAGE_H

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
} gauge_page;

/* A page that has none of them is an error. */
plumb_error *gauge_page_read(arena *pool, const char *text, gauge_page *out);

#endif
