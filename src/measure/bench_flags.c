/* perf_analyzer's flags, as one table for the command line, Python and Model Analyzer's YAML. */
#include <math.h>

#include "base/text.h"
#include "measure/bench.h"
#include "pipe/config.h"

#define APPLY(name) static plumb_error *name(arena *pool, const char *value, bench_settings *to)

static plumb_error *to_number(const char *text, double least, double most, double *out)
{
    long double number;
    if (!text_to_number(text, &number) || !(number >= least && number <= most))
        return error_invalid("'%.40s' must be a number from %g to %g", text, least, most);
    *out = (double)number;
    return NULL;
}

static plumb_error *to_count(const char *text, int64_t least, int64_t most, size_t *out)
{
    int64_t number = 0;
    TRY(error_recode(setting_to_integer("it", text, least, most, &number), PLUMB_INVALID));
    *out = (size_t)number;
    return NULL;
}

/* Whether it is the second of two words. */
static plumb_error *to_choice(const char *text, const char *first, const char *second, bool *out)
{
    *out = names_match(text, second);
    return *out || names_match(text, first)
               ? NULL
               : error_invalid("'%.40s' must be %s or %s", text, first, second);
}

static plumb_error *to_truth(const char *text, bool *out)
{
    return to_choice(text, "false", "true", out);
}

static plumb_error *to_sweep(arena *pool, const char *text, bool whole, plumb_sweep *out)
{
    double *fields[] = {&out->start, &out->end, &out->step};
    double least = whole ? 1 : LOWEST_RATE, most = whole ? MOST_IN_FLIGHT : HIGHEST_RATE;
    name_list parts;
    *out = (plumb_sweep){0};
    TRY(setting_split(pool, text, ':', &parts));
    if (parts.count > COUNT_OF(fields))
        return error_invalid("write START, START:END or START:END:STEP");
    for (size_t i = 0; i < parts.count; i++) {
        /* An end of 0 is none. */
        TRY(to_number(parts.items[i], fields[i] == &out->end ? 0 : least, most, fields[i]));
        if (whole && *fields[i] != floor(*fields[i]))
            return error_invalid("'%s' must be a whole number", parts.items[i]);
    }
    out->end = parts.count > 1 && !out->end ? INFINITY : out->end;
    return NULL;
}

APPLY(set_shape)
{
    const char *colon = strrchr(value, ':');
    plumb_input_shape shape = {colon ? arena_text(pool, value, (size_t)(colon - value)) : ""};
    int_list dims = {0};
    name_list sizes;
    if (!colon || colon == value)
        return error_invalid("write NAME:3,224,224");
    TRY(shape.name ? setting_split(pool, colon + 1, ',', &sizes) : error_no_memory());
    for (size_t i = 0, size; i < sizes.count; i++) {
        TRY(to_count(sizes.items[i], 0, INT32_MAX, &size));
        TRY(LIST_ADD(pool, &dims, (int64_t)size));
    }
    shape.rank = (int)MIN(dims.count, PLUMB_MAX_RANK + 1);
    shape.dims = dims.items;
    return LIST_ADD(pool, &to->shapes, shape);
}

APPLY(set_protocol)
{
    (void)pool;
    TRY(to_choice(value, "http", "grpc", &to->options.grpc));
    to->options.http = !to->options.grpc;
    return NULL;
}

APPLY(set_shared_memory)
{
    (void)pool;
    if (names_match(value, "cuda"))
        return plumb_error_new(PLUMB_UNSUPPORTED, "cuda is not offered; give system");
    return to_choice(value, "none", "system", &to->requests.shared_memory);
}

APPLY(set_service)
{
    (void)pool, (void)to;
    return names_match(value, "triton")
               ? NULL
               : plumb_error_new(PLUMB_UNSUPPORTED,
                                 "only triton, which is any KServe v2 server, is "
                                 "offered; to measure in process, write plumb bench MODEL");
}

/* A number in the flag's own unit, which is `unit` of the field's. */
#define NUMBER(name, field, least, most, unit) \
    APPLY(name) \
    { \
        (void)pool; \
        TRY(to_number(value, least, most, &to->field)); \
        to->field *= (unit); \
        return NULL; \
    }
#define SIMPLE(name, expression) \
    APPLY(name) \
    { \
        (void)pool, (void)to; \
        return expression; \
    }
#define TEXT(name, field) SIMPLE(name, (to->field = value, NULL))

TEXT(set_model, options.model)
TEXT(set_version, options.version)
TEXT(set_url, options.url)
TEXT(set_intervals, options.intervals)
TEXT(set_string_data, requests.string_data)
TEXT(set_metrics_url, options.metrics_url)
TEXT(set_trace, options.trace)
NUMBER(set_limit, options.latency_limit_ms, 0, 1e9, 1)
NUMBER(set_interval, points.least_s, 1, 1e9, 1e-3)
NUMBER(set_stability, points.stability, 1e-3, 1e6, 1e-2)
NUMBER(set_rank, points.percentile, 1, 99.999, 1)
NUMBER(set_metrics_interval, options.metrics_interval_s, 1, 1e9, 1e-3)
NUMBER(set_timeout, points.timeout_s, 1e-3, 1e6, 1)
SIMPLE(set_percentile, strcmp(value, "-1") == 0 ? NULL : set_rank(pool, value, to))
SIMPLE(set_batch, to_count(value, 1, PLUMB_MAX_BATCH, &to->options.batch_size))
SIMPLE(set_header, LIST_ADD(pool, &to->headers, value))
SIMPLE(set_streaming, to_truth(value, &to->options.streaming))
SIMPLE(set_concurrency, to_sweep(pool, value, true, &to->options.concurrency))
SIMPLE(set_rate, to_sweep(pool, value, false, &to->options.request_rate))
SIMPLE(set_distribution, to_choice(value, "constant", "poisson", &to->options.poisson))
SIMPLE(set_fixed, to_truth(value, &to->options.fixed_schedule))
SIMPLE(set_binary_search, to_truth(value, &to->options.binary_search))
SIMPLE(set_mode, to_choice(value, "time_windows", "count_windows", &to->counts_windows))
SIMPLE(set_window_count, to_count(value, 1, INT32_MAX, &to->window_requests))
SIMPLE(set_trials, to_count(value, 1, INT32_MAX, &to->points.max_trials))
SIMPLE(set_count, to_count(value, 0, INT64_MAX / 4, &to->points.request_count))
SIMPLE(set_warm_up, to_count(value, 0, INT64_MAX / 4, &to->points.warm_up_requests))
SIMPLE(set_data, LIST_ADD(pool, &to->input_data, value))
SIMPLE(set_length, to_count(value, 1, 1 << 30, &to->requests.string_length))
SIMPLE(set_input_format, to_choice(value, "binary", "json", &to->requests.json_inputs))
SIMPLE(set_output_format, to_choice(value, "binary", "json", &to->requests.json_outputs))
SIMPLE(set_region, to_count(value, 1, INT64_MAX / 4, &to->requests.output_region_bytes))
SIMPLE(set_collect, to_truth(value, &to->options.collect_metrics))
/* These three choose how perf_analyzer spends threads. One thread never waits here. */
SIMPLE(set_waiting, to_truth(value, &(bool){false}))
SIMPLE(set_threads, to_count(value, 1, INT32_MAX, &(size_t){0}))

const bench_flag bench_flags[] = {
    {"--model-name|-m", "NAME", "The model. Default: the server's only one.", false, set_model},
    {"--model-version|-x", "VERSION", "Default: the one that the server chooses.", false,
     set_version},
    {"--url|-u", "HOST:PORT", "The server. Default: localhost:8000, or :8001 for gRPC.", false,
     set_url},
    {"--protocol|-i", "http|grpc", "Default: http, or for a MODEL in process no network.", false,
     set_protocol},
    {"-H", "NAME:VALUE", "A header for each request; may repeat.", true, set_header},
    {"--streaming", NULL, "Send all requests in one gRPC stream.", false, set_streaming},
    {"--batch-size|-b", "N", "Samples in each request. Default: 1.", false, set_batch},
    {"--concurrency-range", "START[:END[:STEP]]",
     "Keep that many requests out. An END of 0 goes on up to -l. Default: 1.", false,
     set_concurrency},
    {"--request-rate-range", "START[:END[:STEP]]",
     "Send that many each second, whatever the server does.", false, set_rate},
    {"--request-distribution", "constant|poisson", "Of the gaps at a set rate. Default: constant.",
     false, set_distribution},
    {"--request-intervals", "FILE", "Replay these gaps, in microseconds, one to a line.", false,
     set_intervals},
    {"--fixed-schedule", NULL, "Send each step of --input-data once, at its timestamp.", false,
     set_fixed},
    {"--latency-threshold|-l", "MS", "End the sweep at a level that is slower.", false, set_limit},
    {"--binary-search", NULL, "Bisect the range for the last level within -l.", false,
     set_binary_search},
    {"--measurement-interval|-p", "MS", "The least time for a point. Default: 2000.", false,
     set_interval},
    {"--max-trials|-r", "N", "A point gives up after that many times -p. Default: 10.", false,
     set_trials},
    {"--stability-percentage|-s", "PERCENT",
     "A point ends when its 95% intervals are no wider. Default: 10.", false, set_stability},
    {"--percentile", "P", "Judge by this latency, and not by the mean.", false, set_percentile},
    {"--measurement-mode", "time_windows|count_windows",
     "With the second, a point also needs three times that many requests:", false, set_mode},
    {"--measurement-request-count", "N", "Default: 50.", false, set_window_count},
    {"--request-count", "N", "Send that many and count them all.", false, set_count},
    {"--warmup-request-count", "N", "Leave out at least that many first.", false, set_warm_up},
    {"--timeout", "SECONDS", "For a server that answers nothing. Default: 30.", false, set_timeout},
    {"--input-data", "random|zero|FILE|FOLDER",
     "perf_analyzer's JSON or folder, or images; may repeat.", true, set_data},
    {"--shape", "NAME:3,224,224",
     "The sizes of one sample, where the model leaves them open; may repeat.", true, set_shape},
    {"--string-length", "N", "Of random strings. Default: 128.", false, set_length},
    {"--string-data", "TEXT", "In the place of random strings.", false, set_string_data},
    {"--input-tensor-format", "binary|json", "Over HTTP. Default: binary.", false,
     set_input_format},
    {"--output-tensor-format", "binary|json", "Likewise.", false, set_output_format},
    {"--shared-memory", "none|system", "Pass the tensors in shared memory.", false,
     set_shared_memory},
    {"--output-shared-memory-size", "BYTES", "For an output of open size. Default: 102400.", false,
     set_region},
    {"--collect-metrics", NULL, "Read the GPUs' figures from the server.", false, set_collect},
    {"--metrics-url", "URL", "Default: port 8002 of the server, /metrics.", false, set_metrics_url},
    {"--metrics-interval", "MS", "Default: 1000.", false, set_metrics_interval},
    {"--profile-export-file", "FILE", "Save the times of every request as JSON.", false, set_trace},
    {"--async|-a|--sync", NULL, NULL, false, set_waiting},
    {"--max-threads", "N", NULL, false, set_threads},
    {"--service-kind", "triton", NULL, false, set_service},
    {"--sequence-length|--sequence-length-variation|--num-of-sequences|--sequence-id-range|--"
     "serial-sequences",
     NULL, "is for models of sequences, which are not offered; use perf_analyzer"},
    {"--ssl-grpc-use-ssl|--ssl-https-verify-peer|--ssl-https-verify-host|--ssl-https-ca-"
     "certificates-file",
     NULL, "is not offered; measure the server behind its proxy, or through a tunnel"},
    {"--grpc-compression-algorithm", NULL, "is not offered; requests go uncompressed"},
    {"--periodic-concurrency-range|--request-period|--request-parameter", NULL,
     "is for decoupled models, which are not offered; use perf_analyzer"},
    {"--triton-server-directory|--model-repository", NULL,
     "is for Triton's C API; to measure in process, write plumb bench REPOSITORY -m NAME"},
    {"--enable-mpi", NULL, "is not offered; `plumb tune REPOSITORY` loads several models together"},
    {0},
};

plumb_error *bench_set_flag(arena *pool, const char *name, const char *value, bench_settings *to)
{
    name_list known = {0}, own;
    name += strspn(name, "-");
    for (const bench_flag *f = bench_flags; f->names; f++) {
        TRY(setting_split(pool, f->names, '|', &own));
        for (size_t i = 0; i < own.count; i++) {
            const char *bare = own.items[i] + strspn(own.items[i], "-");
            if (strcmp(bare, name) == 0)
                return f->apply
                           ? plumb_error_wrap(f->apply(pool, value, to), "%s", own.items[i])
                           : plumb_error_new(PLUMB_UNSUPPORTED, "%s %s", own.items[i], f->help);
            TRY(LIST_ADD(pool, &known, bare));
        }
    }
    return error_unknown_name("flag of perf_analyzer's", name, names_of(&known));
}

plumb_error *bench_settings_finish(arena *pool, bench_settings *s)
{
    enum { USUAL_WINDOW = 50, POOLED_WINDOWS = 3 };
    for (size_t i = 0; i < s->inputs.shape_count; i++)
        TRY(LIST_ADD(pool, &s->shapes, s->inputs.shapes[i]));
    s->inputs.size = sizeof s->inputs;
    s->inputs.shapes = s->shapes.items;
    s->inputs.shape_count = s->shapes.count;
    s->requests.size = sizeof s->requests;
    s->requests.input_options = &s->inputs;
    s->requests.input_data =
        s->input_data.count ? names_of(&s->input_data) : s->requests.input_data;
    s->points.size = sizeof s->points;
    if (s->counts_windows)
        s->points.least_requests =
            POOLED_WINDOWS * (s->window_requests ? s->window_requests : USUAL_WINDOW);
    s->options.size = sizeof s->options;
    s->options.headers = names_of(&s->headers);
    s->options.requests = &s->requests;
    s->options.points = &s->points;
    return NULL;
}
