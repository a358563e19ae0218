/* Searching for the best settings to serve with. docs/tune.md is the guide. */
#ifndef PLUMB_TUNE_H
#define PLUMB_TUNE_H

#include "plumb/bench.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Like machines have the same texts, which name no host. */
typedef struct {
    char description[2048]; /* The CPU, the cores, the memory and the GPUs. */
    char software[64];      /* A digest of the builds of Plumb and of its runtimes. */
    int cores;
} plumb_machine;

PLUMB_API plumb_error *plumb_machine_describe(plumb_machine *out);

/* One measurement of a search, which needs nothing but these two. */
typedef struct {
    const char *order; /* JSON, for the same version of Plumb. */
    /* The paths of the files that it reads. None changes during a search, so a machine needs each
     * only once. */
    plumb_names files;
} plumb_measurement;

/* Makes a measurement on this machine, which should do nothing else meanwhile. Its files are copies
 * of the search's, in the same order and under any names. A setting that fails or crashes is told
 * in the reply, so an error is this machine's own. `stop` may be NULL. The caller frees *out with
 * plumb_text_free. */
PLUMB_API plumb_error *plumb_measurement_make(const plumb_measurement *measurement,
                                              const volatile int *stop, char **out);

/* Other machines, which make the measurements of a search. */
typedef struct {
    size_t size;
    const plumb_machine *machine; /* What each of them is. A reply from another kind is an error. */
    size_t count;                 /* How many can measure at the same time. Default: 1. */
    /* Has plumb_measurement_make called for each, and sets its reply, which must last until the
     * next call or the end of the search. It gets up to `count`, on the thread of the search. What
     * was lost with a machine is to be made again, since an error ends the search. */
    plumb_error *(*measure)(void *context, const plumb_measurement *measurements, size_t count,
                            const char **replies);
    void *context;
} plumb_tune_workers;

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

    /* Default: this machine measures. With them it only serves the default, for its answers. */
    const plumb_tune_workers *workers;
} plumb_tune_options;

/* Each setting is served by a plumb-worker process, so its crash is a result. Constraints that
 * nothing meets are no error. The caller owns *out, which after a failure holds the points until
 * then, or is NULL. */
PLUMB_API plumb_error *plumb_tune(const plumb_tune_options *options, plumb_study **out);

#ifdef __cplusplus
}
#endif

#endif
