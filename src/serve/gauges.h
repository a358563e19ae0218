/* The metrics of the machine: its CPU, its memory and its GPUs. */
#ifndef SERVE_GAUGES_H
#define SERVE_GAUGES_H

#include "base/buffer.h"

struct gauges;

plumb_error *gauges_new(arena *pool, struct gauges **out);
/* On any thread. The CPU's utilization is that since an earlier call. */
void gauges_add(struct gauges *g, buffer *out);

void metric_declare(buffer *out, const char *name, const char *help, bool is_counter);

#endif
