/* The far end of dispatch.h: it runs what an order says, and writes the reply. */
#ifndef DEBUG_CLUSTER_SITE_H
#define DEBUG_CLUSTER_SITE_H

#include "plumb/cluster.h"
#include "runner/runner.h"

/* plumb_site_run, with these runners. */
plumb_error *site_run_with(const runner_registry *registry, plumb_site *site,
                           const plumb_site_options *options);

#endif
