/* Watching the CPU, the memory and the GPUs, on a thread of its own. */
#ifndef MEASURE_MONITOR_H
#define MEASURE_MONITOR_H

#include <sys/types.h>

#include "base/arena.h"
#include "plumb/monitor.h"
#include "plumb/study.h"

typedef struct {
    pid_t process; /* Gives cpu_used_ram, cpu_available_ram and cpu_utilization. 0 for none. */
    bool gpus;     /* Through NVML, if it is there. */
    plumb_names only_gpus;   /* Their UUIDs or indices. None for all. */
    const char *metrics_url; /* A server's Prometheus page, in the place of those. May be NULL. */
    const char *token;       /* For that. May be NULL. */
    double interval_s;       /* 0 for 1 s. */
} watch_list;

/* Takes the first sample at once, so a page that cannot be read fails here. The arena stops it. */
plumb_error *monitor_start(arena *pool, const watch_list *watched, plumb_monitor **out);
/* Takes the last sample, stops, and sets the point's usage. That is in the arena. A process that
 * has ended or a page that no longer answers is no error, and leaves the samples from before. */
plumb_error *monitor_finish(plumb_monitor *monitor, arena *pool, plumb_point *point);

/* The CPU's model, the cores that may be used, the memory, and each GPU's model and driver. It
 * names no host and no serial number, so like machines have the same text. */
plumb_error *machine_describe(arena *pool, const char **out);

#endif
