/* A queueing simulation of the server: what a setting would do under a load. */
#ifndef TUNE_SIMULATE_H
#define TUNE_SIMULATE_H

#include "measure/study.h"
#include "tune/model_set.h"

typedef struct {
    size_t rows;
    double alone_s, crowded_s;
} batch_cost;

/* What a probe has found of one runner with so many threads. */
typedef struct {
    const char *runner;
    int threads, crowd;
    bool on_gpu;
    double load_s;
    LIST(batch_cost) costs; /* Rising, from 1 row. */
} cost_curve;

/* Of a batch, while `busy` instances run, this one among them. */
double curve_seconds(const cost_curve *curve, size_t rows, int busy);

typedef struct {
    const plumb_stage_config *config;
    const cost_curve *curve; /* NULL if it runs no model. */
    double extra_s;          /* For each request, beyond that. */
} simulated_stage;

typedef struct {
    const endpoint *endpoint;
    load_kind kind;
    double level;
    size_t rows;
    /* Outside the stages, a request takes its turn to be read, and time in which others go on. */
    double reading_s, travel_s;
} simulated_load;

typedef struct {
    double throughput; /* Rows per second. */
    double mean_s, p50_s, p90_s, p95_s, p99_s;
    bool overloaded;
} forecast;

/* Gives a forecast for each load. The same arguments give the same result. */
plumb_error *simulate(const simulated_stage *stages, size_t stage_count,
                      const simulated_load *loads, size_t load_count, forecast *out);

#endif
