/* What a search is asked to do: Model Analyzer's configuration, and a few keys of Plumb's own. */
#ifndef TUNE_PARAMS_H
#define TUNE_PARAMS_H

#include "format/engine_file.h"
#include "format/json.h"
#include "plumb/records.h"

enum { MOST_INSTANCES = 1024 }; /* Of a stage, as in the server. */

typedef enum { SEARCH_PREDICT, SEARCH_BRUTE, SEARCH_QUICK } search_mode;

typedef LIST(double) level_list;

/* `most` is 0 unless it was given, and so is `least`. */
typedef struct {
    double least, most;
} level_range;

/* With the global keys filled in where the model has none of its own. */
typedef struct {
    const char *name; /* NULL in `params.usual`. */
    plumb_goal goal;
    bool cpu_only;
    level_list concurrency, request_rate, batch_sizes; /* Rising. Empty unless they are listed. */
    /* model_config_parameters, multiplied out: each is an object with no sweep left in it, as
     * pbtxt_parse would give it and pbtxt_add takes it. */
    LIST(const json *) variants;
    /* perf_analyzer_flags, without dashes in front. One with a list comes once for each item. */
    option_list bench_flags;
} model_params;

typedef LIST(model_params) model_params_list;

/* A picture of `plumb report`. */
typedef struct {
    const char *config; /* Whose points it shows, or NULL for all. */
    const char *title;
    const plumb_record_type *x, *y;
    bool monotonic;
} plot_params;

typedef struct {
    const char *path;         /* A model, a pipeline or a repository. NULL if none is named. */
    model_params_list models; /* Those to be loaded with requests. None for all that there are. */
    model_params_list
        steps;          /* What is said of the steps of ensembles, and the nodes of pipelines. */
    model_params usual; /* For any other. */
    bool together;

    search_mode mode;
    bool search_disabled, early_exit, by_rate, no_final_sweep;
    level_range concurrency, request_rate, batch_size, instances;
    size_t bisections;
    double least_s;      /* duration_seconds, or 0. */
    double timeout_s;    /* perf_analyzer_timeout: for a server to start, and for each point. */
    double time_limit_s; /* For the whole search, or 0. */
    double monitoring_s;
    plumb_names gpus; /* None for all. */
    bool grpc;

    const char *store;      /* The SQLite file, in checkpoint_directory. */
    const char *output;     /* The folder for the winners, or the YAML file of a lone one. */
    const char *repository; /* output_model_repository_path, or NULL. */
    bool overrides_repository;
    const char *export_path; /* For Model Analyzer's tables and the report, or NULL. */
    bool skips_reports;
    size_t top_configs;
    plumb_names inference_fields, gpu_fields; /* None for the usual columns. */
    plumb_names report_configs;
    LIST(plot_params) plots;
    name_list warnings; /* Of keys that have no effect here. */
} tune_params;

/* The settings are the file's scalar keys, and win over it. `file` may be NULL. Everything is
 * copied into the arena. */
plumb_error *params_read(arena *pool, const char *file, const plumb_option *settings, size_t count,
                         tune_params *out);
/* The keys that a setting can have, with underscores. The second list takes `true` or `false`.
 * Those that are refused, or have no effect, are among them, so that their users are told why. */
plumb_error *params_keys(arena *pool, name_list *scalar_keys, name_list *boolean_keys);
/* Its own, or the usual one. */
const model_params *params_of(const tune_params *params, const char *model);

#endif
