/* Measuring a served model under load. docs/bench.md is the guide. */
#ifndef PLUMB_BENCH_H
#define PLUMB_BENCH_H

#include "plumb/inputs.h"
#include "plumb/serve.h"
#include "plumb/study.h"

#ifdef __cplusplus
extern "C" {
#endif

/* From `start` to `end` in steps. An `end` of 0 is `start`, and an infinite one goes on up to the
 * latency limit. The default step is 1. */
typedef struct {
    double start, end, step;
} plumb_sweep;

/* What is sent, and how the replies are judged. */
typedef struct {
    size_t size;
    /* Samples are `inputs` if set, else from these two lists, else generated. */
    const plumb_data *inputs;
    plumb_names load_inputs; /* As for plumb_data_load. */
    /* perf_analyzer's: "random", "zero", JSON files or a folder. Or files such as images, each of
     * which is one sample of a model that takes bytes. */
    plumb_names input_data;
    const plumb_input_options *input_options; /* A shape may leave the batch's axis out. */
    size_t string_length;                     /* Default: 128. */
    const char *string_data;
    bool json_inputs, json_outputs; /* Over HTTP. */
    bool shared_memory;
    size_t output_region_bytes;     /* For each output. Default: 102,400. */
    const plumb_criteria *criteria; /* Default: what rounding explains. */
} plumb_request_options;

/* When a point ends. */
typedef struct {
    size_t size;
    double least_s;          /* Default: 2. */
    size_t least_requests;   /* After the warm-up. */
    size_t max_trials;       /* It gives up after that many times `least_s`. Default: 10. */
    double stability;        /* The widest interval, as a share of its figure. Default: 0.1. */
    double percentile;       /* The latency that is judged. Default: the mean. */
    size_t request_count;    /* In the place of all that: send so many, and count them all. */
    size_t warm_up_requests; /* That many are left out at least. */
    double timeout_s;        /* For a server that answers nothing. Default: 30. */
} plumb_point_options;

typedef struct {
    size_t size;
    /* A server. Without one, `path` is served in this process, as by plumb_server_start. With one,
     * `path` may be the served ONNX file, which gives valid inputs and expected outputs. */
    const char *url, *path;
    const plumb_server_options *serving;
    bool http, grpc; /* Default: what the URL says, or HTTP, or in this process neither. */
    bool streaming;
    const char *model, *version; /* Default: the server's only model. */
    plumb_names headers;         /* NAME:VALUE. */
    const char *token;

    size_t batch_size;       /* Default: 1. */
    plumb_sweep concurrency; /* Default: 1. */
    plumb_sweep request_rate;
    const char *intervals; /* A file with a gap in microseconds on each line. */
    double latency_limit_ms;
    bool poisson, binary_search;
    bool fixed_schedule; /* Each sample is sent once, at its `timestamp`. */

    const plumb_request_options *requests;
    const plumb_point_options *points;
    /* Checks replies under load against this runner, or with "alone" against those that the server
     * gives to one request at a time. "" is ONNX Runtime if there is a graph, and else "alone". */
    const char *check;
    bool collect_metrics;
    const char *metrics_url;   /* Default: port 8002 of the server. */
    double metrics_interval_s; /* Default: 1. */
    const char *trace;         /* A file for perf_analyzer's export of every request. */

    /* Is told once before the first point, with NULL, and then of each. May be NULL. */
    void (*on_point)(void *context, const plumb_study *study, const plumb_point *point);
    void *context;
    const plumb_observer *observer;
    const volatile int *stop; /* Once it is not 0, the call ends with PLUMB_STOPPED. */

    /* perf_analyzer's flags, such as concurrency-range. They win over the fields above. */
    const plumb_option *flags;
    size_t flag_count;
} plumb_bench_options;

/* The caller owns *out. After a failure that holds the points until then, or is NULL. */
PLUMB_API plumb_error *plumb_bench(const plumb_bench_options *options, plumb_study **out);

#ifdef __cplusplus
}
#endif

#endif
