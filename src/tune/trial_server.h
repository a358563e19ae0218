/* A setting's server, and what is done to it. None of this knows of a search, so another machine
 * can do it too. */
#ifndef TUNE_TRIAL_SERVER_H
#define TUNE_TRIAL_SERVER_H

#include "measure/point.h"
#include "tune/child.h"

/* The load on one endpoint. */
typedef struct {
    const char *model;
    bool streaming;
    plumb_request_options requests;
    sample_set samples;
    const plumb_criteria *criteria; /* NULL unless the samples have answers. */
    schedule plan;
    size_t rows;
    size_t burst; /* So many callers first fill its batches. 0 for none. */
} endpoint_load;

typedef struct {
    LIST(endpoint_load) endpoints;
    plumb_point_options point_options; /* With the defaults filled in. */
    bool grpc;
    double timeout_s, monitoring_s;
    plumb_names gpus;
    const plumb_observer *observer;
    const volatile int *stop;
} load_plan;

typedef struct {
    child *child;
    target *targets; /* One for each endpoint. */
} trial_server;

typedef struct {
    const char *name; /* MODEL/NODE, or MODEL/ outside a pipeline. */
    double seconds;
    int most_rows; /* 0 if it fails the batch check. */
} node_time;

typedef LIST(node_time) node_times;

/* What a lone request takes. */
typedef struct {
    node_times nodes;
    double overhead_s; /* Outside them all. */
} lone_times;

/* Serves until the arena is freed. Of each endpoint it needs only `model` and `streaming`. */
plumb_error *trial_server_open(arena *pool, const load_plan *plan, const char *repository,
                               trial_server *out);
/* The point is in the arena. */
plumb_error *trial_server_measure(const trial_server *server, const load_plan *plan, arena *pool,
                                  plumb_point **out);
/* How long each has run so far. */
plumb_error *trial_server_node_times(const trial_server *server, arena *pool, node_times *out);
/* *out has one for each endpoint. */
plumb_error *trial_server_time_lone(const trial_server *server, const load_plan *plan, arena *pool,
                                    lone_times **out);

#endif
