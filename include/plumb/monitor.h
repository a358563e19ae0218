/* Sampling the CPU, the memory and the GPUs while something runs. docs/records.md is the guide. */
#ifndef PLUMB_MONITOR_H
#define PLUMB_MONITOR_H

#include "plumb/records.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t size;
    double interval_s; /* Default: 1. */
    int process;       /* Whose CPU time and memory are watched. Default: the caller's. */
    bool skip_cpu, skip_gpus;
    plumb_names gpus; /* Their UUIDs or indices. Default: all, which may be none. */
    /* A server's Prometheus page, such as localhost:8002/metrics, in the place of this machine. */
    const char *metrics_url;
    const char *token; /* For that page. */
} plumb_monitor_options;

typedef struct plumb_monitor plumb_monitor;

/* Takes the first sample at once, and the others on a thread of its own. The caller owns *out. */
PLUMB_API plumb_error *plumb_monitor_start(const plumb_monitor_options *options,
                                           plumb_monitor **out);
/* Takes the last sample and stops. The caller owns *out, which has every sample with its time.
 * There are none from after a process has ended, or from while a page did not answer. */
PLUMB_API plumb_error *plumb_monitor_stop(plumb_monitor *monitor, plumb_records **out);
/* Stops it if it still runs. */
PLUMB_API void plumb_monitor_free(plumb_monitor *monitor);

#ifdef __cplusplus
}
#endif

#endif
