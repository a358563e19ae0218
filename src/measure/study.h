/* What `bench`, `tune` and `report` have in hand. */
#ifndef MEASURE_STUDY_H
#define MEASURE_STUDY_H

#include "base/buffer.h"
#include "format/json.h"
#include "plumb/study.h"

typedef enum { STUDY_BENCH, STUDY_TUNE, STUDY_IMPORTED } study_kind;
typedef enum { VIA_HTTP, VIA_GRPC, VIA_CALL } load_path;
typedef enum { LOAD_CLOSED, LOAD_CONSTANT, LOAD_POISSON, LOAD_REPLAYED } load_kind;

/* How the points were measured. */
typedef struct {
    load_path via;
    load_kind load;
    size_t batch_size;
    double percentile; /* The latency that is judged, or 0 for the mean. */
    double least_s;
    size_t least_requests; /* With count_windows, and else 0. */
    size_t request_count;  /* If that many were sent and no more, and else 0. */
    double latency_limit_ms;
    double last_level; /* Where a sweep of more than one level ends, and else 0. */
    bool binary_search, streaming;
    bool is_ensemble;
    bool asynchronous, collects_metrics; /* As perf_analyzer's flags, which change its output. */
} study_method;

/* What one search came to. */
typedef struct {
    const char *name;       /* The model, or with commas those that ran together. */
    LIST(plumb_goal) goals; /* One for each of those. */
    /* These are among the study's points, or NULL. The second is there only without the first. */
    const plumb_point *best, *nearest;
    const plumb_point *baseline; /* The default's best, which may miss the constraints too. */
    /* For each model, what `plumb bench` needs to send the same requests. It is not saved. */
    name_list bench_words;
} search_outcome;

/* A runner or a setting that was left out. */
typedef struct {
    const char *what, *why;
} rejection;

struct plumb_study {
    arena pool;
    study_kind kind;
    const char *subject; /* A path, or a server. */
    const char *machine; /* In words. May be NULL. */
    study_method method;
    LIST(plumb_point *) points;
    name_list warnings;
    bool passed;
    double seconds;
    /* Of `tune`. A point belongs to the search whose name is its `model`. */
    const char *mode;
    LIST(search_outcome *) searches;
    LIST(rejection) rejected;
    size_t probes, predictions;
    name_list written; /* The files that hold the winners. */
    bool unfinished;   /* It is what a store holds of a search that was cut short. */
};

/* study.c */
/* The caller owns *out. */
plumb_error *study_new(study_kind kind, const char *subject, plumb_study **out);
/* With every figure NaN. It is not added to a study. */
plumb_error *point_new(arena *pool, plumb_point **out);
/* A ratio of two figures. Its interval holds 1 exactly when theirs overlap. */
plumb_estimate estimate_ratio(plumb_estimate a, plumb_estimate b);

/* The point of several that ran together, whose list it borrows. That of one is itself. */
plumb_error *point_of_parts(arena *pool, plumb_point *const *parts, size_t count,
                            plumb_point **out);

/* study_json.c: the JSON report, and a point as it stands in that and in a store. */
void study_to_json(const plumb_study *study, buffer *out);
/* Fills a new study, and borrows nothing from the tree. */
plumb_error *study_from_json(const json *tree, plumb_study *out);
void point_to_json(const plumb_point *point, buffer *out);
plumb_error *point_from_json(arena *pool, const json *tree, plumb_point **out);

/* perf_read.c: adds the points of perf_analyzer's standard output or CSV. */
plumb_error *perf_read(span text, plumb_study *out);

#endif
