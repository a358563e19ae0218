/* Searching for the best settings to serve with. docs/tune.md is the guide. */
#ifndef PLUMB_TUNE_H
#define PLUMB_TUNE_H

#include "plumb/bench.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t size;
    const char *path;        /* A model, a pipeline or a repository. */
    const char *config_file; /* Model Analyzer's YAML. One of the two may be NULL. */
    /* That file's scalar keys, such as latency_budget and output. They win over it. */
    const plumb_option *settings;
    size_t setting_count;
    plumb_names runners;    /* Those to try. Default: all that are installed. */
    plumb_dtype lowered_to; /* PLUMB_FLOAT16 or PLUMB_BFLOAT16 lets the engines try that too. */
    const plumb_request_options *requests; /* For every model. */
    const plumb_option *bench_flags;       /* Likewise, as in perf_analyzer_flags. */
    size_t bench_flag_count;

    /* Is told of each point. May be NULL. */
    void (*on_point)(void *context, const plumb_study *study, const plumb_point *point);
    void *context;
    const plumb_observer *observer;
    const volatile int *stop; /* Once it is not 0, the call ends with PLUMB_STOPPED. */
} plumb_tune_options;

/* Each setting is served by a plumb-worker process, so its crash is a result. Constraints that
 * nothing meets are no error. The caller owns *out, which after a failure holds the points until
 * then, or is NULL. */
PLUMB_API plumb_error *plumb_tune(const plumb_tune_options *options, plumb_study **out);

#ifdef __cplusplus
}
#endif

#endif
