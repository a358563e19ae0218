/* A study: the points that `bench` or `tune` has measured. docs/bench.md defines every figure. */
#ifndef PLUMB_STUDY_H
#define PLUMB_STUDY_H

#include "plumb/module.h"
#include "plumb/records.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A figure and its 95% interval. What is not known is NaN, and `high` is infinite where there were
 * too few requests to bound it. */
typedef struct {
    double value, low, high;
} plumb_estimate;

/* What the server counted for one model. The times are means over its requests. */
typedef struct {
    const char *name, *version;
    uint64_t inferences, executions, requests;
    double total_ms, queue_ms, input_ms, infer_ms, output_ms;
} plumb_server_times;

/* How one model, or one node of a pipeline, is served. */
typedef struct {
    const char *name;
    const char *runner; /* NULL for a node that runs no model. */
    int threads, instances, max_batch_size, max_queue_delay_us;
    bool on_gpu;
} plumb_stage_config;

typedef struct {
    const char *name; /* NAME_config_default, NAME_config_0 and so on. */
    const plumb_stage_config *const *stages;
    size_t stage_count;
} plumb_config;

typedef struct plumb_point plumb_point;

/* One load on one model. */
struct plumb_point {
    const char *model;
    size_t concurrency;  /* 0 at a set rate. */
    double request_rate; /* 0 at a set concurrency. */
    size_t batch_size;   /* Rows in each request. */

    plumb_estimate throughput; /* Rows that were answered, per second. */
    plumb_estimate mean_ms, p50_ms, p90_ms, p95_ms, p99_ms;
    plumb_estimate percentile_ms; /* The one that was asked for. */
    double deviation_ms, max_ms;
    double send_ms, wait_ms, receive_ms; /* The client's means. NaN without a network. */
    double seconds, warm_up_s;
    double generator_cpu_us; /* For each request. */

    uint64_t requests; /* Answered after the warm-up. */
    uint64_t errors;   /* Refused or lost, at any time. */
    uint64_t delayed;  /* Sent more than 1 ms after they were due. */
    uint64_t checked, mismatches;
    bool steady;            /* The intervals came to be as tight as was asked. */
    bool overloaded;        /* The server did not keep up with the rate, so latency only grew. */
    bool generator_limited; /* The figures are partly those of the load generator. */
    plumb_names warnings;   /* Those three and more, in words. */

    /* The model, and then each step of an ensemble. None if the server keeps no statistics. */
    const plumb_server_times *const *server;
    size_t server_count;
    /* CPU, memory and GPUs: one aggregated record for each type and device. */
    const plumb_record *usage;
    size_t usage_count;

    /* The rest is set by `tune`. */
    const plumb_config *config;
    /* For models that ran together, each one's own point. This one then has their total load and
     * throughput, and the worst of their latencies. */
    const plumb_point *const *parts;
    size_t part_count;
    const char *failure; /* Why this setting does not count, or NULL. Its figures may be NaN. */
    plumb_standing standing;
    double predicted_throughput; /* By the simulation, or NaN. */
    bool reused;                 /* It comes from the store. */
    bool confirms;               /* It is a second, longer measurement at the end. */
    const char *machine;         /* The kind that measured it, in words. May be NULL. */
};

typedef struct plumb_study plumb_study;

/* Reads a study's JSON report, the last search in a store, or perf_analyzer's standard output or
 * CSV, whichever the file holds. The caller owns *out. */
PLUMB_API plumb_error *plumb_study_load(const char *path, plumb_study **out);
/* The same from the text of a JSON report. */
PLUMB_API plumb_error *plumb_study_parse(const char *text, plumb_study **out);

typedef struct {
    size_t size;
    /* As for plumb_study_load. Several are set side by side. Default: the last search. */
    plumb_names paths;
    const char *config_file; /* Model Analyzer's YAML, for its plots and these keys: */
    /* checkpoint_directory, report_model_configs and export_path. They win over it. */
    const plumb_option *settings;
    size_t setting_count;
    /* Judges every point by this limit on p99, and picks the winner under it. */
    double latency_budget_ms;
    plumb_names outputs; /* Reports to write. */
    const plumb_observer *observer;
} plumb_gather_options;

/* What `plumb report` does. The caller owns *out, which is NULL on failure. */
PLUMB_API plumb_error *plumb_study_gather(const plumb_gather_options *options, plumb_study **out);

/* Writes a report in the form that the path's extension names. */
PLUMB_API plumb_error *plumb_study_save(const plumb_study *study, const char *path);
/* Fails now for the reasons that saving there would fail after a long run. */
PLUMB_API plumb_error *plumb_study_check_path(const char *path);
/* perf_analyzer's CSV, and beside it one for each step of an ensemble. */
PLUMB_API plumb_error *plumb_study_save_perf_csv(const plumb_study *study, bool verbose,
                                                 const char *path);
PLUMB_API void plumb_study_free(plumb_study *study);

/* For `bench`, whether every point settled with no request failed and no reply wrong. For `tune`,
 * whether some setting met the constraints. */
PLUMB_API bool plumb_study_passed(const plumb_study *study);
PLUMB_API size_t plumb_study_point_count(const plumb_study *study);
/* These lend, and give NULL where there is none. Points are in the order of measuring. */
PLUMB_API const plumb_point *plumb_study_point(const plumb_study *study, size_t index);
/* The winner of a search. Models that were tuned one at a time have one each. */
PLUMB_API const plumb_point *plumb_study_best(const plumb_study *study, size_t index);
PLUMB_API plumb_names plumb_study_warnings(const plumb_study *study);

/* As it stands in a JSON report. The caller frees *out with plumb_text_free. */
PLUMB_API plumb_error *plumb_point_json(const plumb_point *point, char **out);
/* A record for each figure that the point has. The caller owns *out. */
PLUMB_API plumb_error *plumb_point_records(const plumb_point *point, plumb_records **out);

#ifdef __cplusplus
}
#endif

#endif
