/* `plumb bench`: from its options to a workload, and a sweep over loads. */
#include "measure/bench.h"

#include <math.h>
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "base/writer.h"
#include "measure/point.h"
#include "measure/private_server.h"
#include "serve/repository.h"

enum { MOST_LEVELS = 10000 };

typedef struct {
    arena pool;
    const runner_registry *registry;
    plumb_bench_options options;
    plumb_request_options requests;
    plumb_point_options points;
    plumb_server_options serving;
    plumb_study *study;
    target target;
    const plumb_model *graph; /* May be NULL. */
    workload work;
    schedule plan;
    plumb_sweep sweep;
    watch_list watched;
    trace trace;
    bool is_stuck;
} bench;

static plumb_error *check_headers(plumb_names headers)
{
    for (size_t i = 0; i < headers.count; i++) {
        const char *header = headers.items[i], *colon = strchr(header, ':');
        bool sound = colon && colon > header;
        for (const char *c = header; sound && *c; c++)
            sound = c < colon ? *c > ' ' && *c <= '~' : (uint8_t)*c >= ' ';
        if (!sound)
            return error_invalid("a header is NAME:VALUE, on one line");
    }
    return NULL;
}

static plumb_error *choose_load(bench *b)
{
    const plumb_bench_options *o = &b->options;
    bool by_rate = o->request_rate.start > 0;
    if ((o->concurrency.start > 0) + by_rate + !!o->intervals + o->fixed_schedule > 1)
        return error_invalid("give only one of --concurrency-range, --request-rate-range, "
                             "--request-intervals and --fixed-schedule");
    if (o->poisson && !by_rate)
        observe_log(o->observer, PLUMB_LOG_WARNING,
                    "--request-distribution has no effect without --request-rate-range");
    plumb_sweep *s = &b->sweep;
    *s = by_rate ? o->request_rate : o->concurrency;
    s->start = s->start > 0 ? s->start : 1;
    s->end = s->end > 0 ? s->end : s->start;
    s->step = s->step > 0 ? s->step : 1;
    if (s->end < s->start || s->start > (by_rate ? HIGHEST_RATE : MOST_IN_FLIGHT) ||
        (!by_rate && (s->start != floor(s->start) || s->step != floor(s->step))))
        return error_invalid("a range must rise, and a concurrency be a whole number up to %d",
                             MOST_IN_FLIGHT);
    if ((isinf(s->end) || o->binary_search) && !(o->latency_limit_ms > 0))
        return error_invalid("%s needs a latency at which to stop; give -l",
                             o->binary_search ? "--binary-search" : "a range with no end");
    if (o->binary_search && isinf(s->end))
        return error_invalid("--binary-search needs a range with an end");
    if (!o->binary_search && !o->latency_limit_ms && (s->end - s->start) / s->step > MOST_LEVELS)
        return error_invalid("the range has more than %d levels; give a STEP", MOST_LEVELS);
    b->plan.kind = !by_rate ? LOAD_CLOSED : o->poisson ? LOAD_POISSON : LOAD_CONSTANT;
    b->plan.seed = b->requests.input_options ? b->requests.input_options->seed : 0;
    if (!o->intervals)
        return NULL;
    TRY(schedule_read(&b->pool, o->intervals, &b->plan));
    /* A part of it could be the calm before its burst. */
    double pass_s = (double)b->plan.gaps.count / b->plan.level;
    if (!b->points.request_count && pass_s > b->points.least_s / 10)
        b->points.request_count = b->plan.gaps.count * (size_t)ceil(b->points.least_s / pass_s);
    return NULL;
}

static void release_server(void *server)
{
    plumb_server_stop(server);
}

static plumb_error *start_server(bench *b)
{
    const plumb_bench_options *o = &b->options;
    target *t = &b->target;
    TRY(options_copy(&b->serving, sizeof b->serving, o->serving));
    b->serving.size = sizeof b->serving;
    b->serving.path = o->path;
    b->serving.observer = o->observer;
    if (o->model && path_is_folder(o->path)) {
        b->serving.control = PLUMB_CONTROL_EXPLICIT;
        b->serving.load = (plumb_names){&o->model, 1};
    }
    TRY(server_keep_private(&b->pool, o->grpc, &b->serving));
    TRY(server_start_with(b->registry, &b->serving, &t->server));
    TRY(arena_own(&b->pool, release_server, t->server));
    server_settle(t->server);
    t->is_stuck = &b->is_stuck;
    t->via = o->grpc ? VIA_GRPC : o->http ? VIA_HTTP : VIA_CALL;
    b->watched = (watch_list){getpid(), true};
    return target_of_port(&b->pool, plumb_server_port(t->server, o->grpc ? PLUMB_GRPC : PLUMB_HTTP),
                          b->serving.token, o->grpc, t);
}

static plumb_error *find_server(bench *b)
{
    const plumb_bench_options *o = &b->options;
    const char *url = o->url ? o->url : o->grpc ? "localhost:8001" : "localhost:8000";
    server_address *address = &b->target.client_options.address;
    if (o->grpc && !strstr(url, "://") && !(url = arena_printf(&b->pool, "grpc://%s", url)))
        return error_no_memory();
    TRY(address_parse(&b->pool, url, address));
    if (address->grpc ? o->http : o->grpc)
        return error_invalid("-i and the URL name different protocols");
    b->target.via = address->grpc ? VIA_GRPC : VIA_HTTP;
    b->target.client_options.token = o->token;
    if (o->path)
        TRY(model_load_in(&b->pool, o->path, NULL, (plumb_model **)&b->graph));
    if (!o->collect_metrics)
        return NULL;
    const char *colon = strrchr(address->host, ':');
    int size = (int)(colon && !strchr(colon, ']') ? (size_t)(colon - address->host)
                                                  : strlen(address->host));
    /* The token is the server's, and another host is not to see it. */
    b->watched.token = o->metrics_url ? NULL : o->token;
    b->watched.metrics_url = o->metrics_url
                                 ? o->metrics_url
                                 : arena_printf(&b->pool, "%.*s:8002/metrics", size, address->host);
    return b->watched.metrics_url ? NULL : error_no_memory();
}

static plumb_error *open_target(bench *b)
{
    const plumb_bench_options *o = &b->options;
    target *t = &b->target;
    client_options *client = &t->client_options;
    served_version *served;
    TRY(check_headers(o->headers));
    TRY(o->path && !o->url ? start_server(b) : find_server(b));
    if ((t->streaming = o->streaming) && t->via != VIA_GRPC)
        return error_invalid("--streaming needs -i grpc");
    client->address.model = o->model ? o->model : client->address.model;
    client->address.version = o->version ? o->version : client->address.version;
    client->headers = o->headers;
    client->timeout_s = b->points.timeout_s;
    client->stop = o->stop;
    b->watched.interval_s = o->metrics_interval_s > 0 ? o->metrics_interval_s : 1;
    TRY(target_open(&b->pool, t));
    if (!t->server)
        return NULL;
    TRY(repository_find(t->server, client->address.model, client->address.version, &served));
    b->graph = served->graph;
    return served_version_keep(&b->pool, served);
}

/* Leaves out what the server does not offer, such as an output that its configuration lacks. */
static plumb_error *keep_served(arena *pool, const wire_list *ports, tensors_list *outputs)
{
    for (size_t i = 0; ports->count && i < outputs->count; i++) {
        plumb_tensors *kept;
        TRY(tensors_new_in(pool, &kept));
        for (size_t k = 0; k < ports->count; k++) {
            const plumb_tensor *value =
                plumb_tensors_find(outputs->items[i], ports->items[k]->name);
            TRY(value ? plumb_tensors_set(kept, ports->items[k]->name, value)
                      : error_invalid(
                            "the server has the output '%s', and this model has not; name the "
                            "file that it serves",
                            ports->items[k]->name));
        }
        outputs->items[i] = kept;
    }
    return NULL;
}

static plumb_error *expect(bench *b, sample_set *samples)
{
    const plumb_bench_options *o = &b->options;
    const char *runner = *o->check ? o->check : b->graph ? "onnxrt" : "alone";
    plumb_runner_options options = {sizeof options, true, .observer = o->observer, o->stop};
    if (strcmp(runner, "alone") == 0) {
        observe_log(o->observer, PLUMB_LOG_INFO,
                    "Replies are checked against the server's own to one request at a time");
        return expect_of_server(&b->pool, &b->target, samples);
    }
    if (!b->graph)
        return error_invalid(
            "a runner needs the model's ONNX file, as in plumb bench model.onnx -u URL; "
            "without one, give --check alone");
    TRY(expect_of_runner(&b->pool, b->registry, runner, b->graph, &options, samples));
    return keep_served(&b->pool, &b->target.metadata->outputs, &samples->outputs);
}

static plumb_error *make_workload(bench *b)
{
    const plumb_bench_options *o = &b->options;
    workload *w = &b->work;
    sample_set single;
    *w = (workload){&b->target, &b->requests, MAX(o->batch_size, 1)};
    TRY(samples_make(&(sample_source){&b->pool, w->to, w->options, b->graph, o->observer},
                     &single));
    w->is_flat = single.outputs.count;
    if (w->is_flat && o->check && *o->check)
        return error_invalid(
            "the inputs have validation_data, which replies are checked against; drop --check");
    if (o->check && !w->is_flat)
        TRY(plumb_error_wrap(expect(b, &single), "--check"));
    if (b->requests.criteria && !single.outputs.count)
        return error_invalid("a tolerance is given, and no reply would be checked; add --check");
    if (single.outputs.count && !(w->criteria = b->requests.criteria))
        TRY(plumb_error_wrap(
            expect_criteria(&b->pool, &single.outputs, b->graph, PLUMB_UNDEFINED, &w->criteria),
            "replies cannot be checked"));
    TRY(samples_batch(&b->pool, w->to, &single, w->rows, &w->requests));
    if (o->fixed_schedule && (single.times.count != single.inputs.count || w->rows > 1 ||
                              b->points.request_count || b->points.warm_up_requests))
        return error_invalid(
            "--fixed-schedule needs a \"timestamp\" in each step of --input-data, and takes "
            "no -b and no count of requests");
    if (o->fixed_schedule) {
        b->points.request_count = single.times.count;
        TRY(schedule_of_times(&b->pool, &single.times, &b->plan));
    }
    return payloads_make(&b->pool, w);
}

static plumb_error *describe_method(bench *b)
{
    const plumb_bench_options *o = &b->options;
    const target *t = &b->target;
    plumb_study *study = b->study;
    if (b->plan.kind == LOAD_REPLAYED)
        b->sweep = (plumb_sweep){b->plan.level, b->plan.level, 1};
    study->method = (study_method){t->via,
                                   b->plan.kind,
                                   b->work.rows,
                                   b->points.percentile,
                                   b->points.least_s,
                                   b->points.least_requests,
                                   b->points.request_count,
                                   o->latency_limit_ms,
                                   b->sweep.end > b->sweep.start ? b->sweep.end : 0,
                                   o->binary_search,
                                   o->streaming,
                                   t->models.count > 1};
    study->method.asynchronous = b->plan.kind != LOAD_CLOSED;
    study->method.collects_metrics = o->collect_metrics;
    if (t->server)
        return machine_describe(&study->pool, &study->machine);
    study->subject =
        arena_printf(&study->pool, "%s at %s", t->metadata->name, t->client_options.address.host);
    return study->subject ? NULL : error_no_memory();
}

/* It waits out whatever the server still has of an overload. */
static plumb_error *send_alone(const bench *b)
{
    arena pool = {0};
    plumb_tensors *outputs;
    plumb_error *err = target_infer(&b->target, &pool, b->work.requests.inputs.items[0], &outputs);
    arena_free(&pool);
    return err;
}

/* *is_within: it is known to be within the latency limit, if there is one. */
static plumb_error *measure_level(bench *b, double level, bool *is_within)
{
    const plumb_bench_options *o = &b->options;
    plumb_study *study = b->study;
    buffer timings = {0};
    plumb_point *p;
    load one = {&b->work, b->plan};
    one.plan.level = level;
    if (study->points.count && study->points.items[study->points.count - 1]->overloaded)
        TRY(send_alone(b));
    plumb_error *err = point_measure(
        &study->pool,
        &(point_request){&one, 1, &b->points,
                         b->watched.process || b->watched.metrics_url ? &b->watched : NULL,
                         o->trace ? &timings : NULL, o->observer, o->stop},
        &p);
    if (!err && o->trace)
        err = trace_add(&b->trace, &b->work, p, &timings);
    buffer_free(&timings);
    TRY(plumb_error_wrap(samples_explain(&b->requests, err), "at a %s of %g",
                         b->plan.kind == LOAD_CLOSED ? "concurrency" : "rate", level));
    p->machine = study->machine;
    TRY(LIST_ADD(&study->pool, &study->points, p));
    study->passed &=
        !p->errors && !p->mismatches && (p->steady || p->overloaded || b->points.request_count);
    double latency = b->points.percentile ? p->percentile_ms.value : p->mean_ms.value;
    *is_within =
        !o->latency_limit_ms || (latency <= o->latency_limit_ms && !p->overloaded && !p->errors);
    if (o->on_point)
        o->on_point(o->context, study, p);
    return NULL;
}

static plumb_error *bisect(bench *b)
{
    double low = b->sweep.start, high = b->sweep.end;
    bool is_within;
    TRY(measure_level(b, low, &is_within));
    if (!is_within || high == low)
        return NULL;
    TRY(measure_level(b, high, &is_within));
    for (bool ends = is_within; !ends && high - low > b->sweep.step;) {
        double middle = b->plan.kind == LOAD_CLOSED ? floor((low + high) / 2) : (low + high) / 2;
        TRY(measure_level(b, middle, &is_within));
        *(is_within ? &low : &high) = middle;
    }
    return NULL;
}

static plumb_error *sweep(bench *b)
{
    const plumb_sweep *s = &b->sweep;
    double last =
        fmin(s->end * (1 + 1e-12), b->plan.kind == LOAD_CLOSED ? MOST_IN_FLIGHT : HIGHEST_RATE);
    bool is_within = true;
    for (size_t i = 0; is_within && s->start + (double)i * s->step <= last; i++)
        TRY(measure_level(b, s->start + (double)i * s->step, &is_within));
    return NULL;
}

static plumb_error *apply_flags(bench *b)
{
    const plumb_bench_options *o = &b->options;
    bench_settings *s;
    TRY(ARENA_NEW(&b->pool, s, 1));
    s->options = *o;
    TRY(options_copy(&s->requests, sizeof s->requests, o->requests));
    TRY(options_copy(&s->inputs, sizeof s->inputs, s->requests.input_options));
    TRY(options_copy(&s->points, sizeof s->points, o->points));
    for (size_t i = 0; i < o->headers.count; i++)
        TRY(LIST_ADD(&b->pool, &s->headers, o->headers.items[i]));
    for (size_t i = 0; i < o->flag_count; i++)
        TRY(bench_set_flag(&b->pool, o->flags[i].key,
                           o->flags[i].value ? o->flags[i].value : "true", s));
    TRY(bench_settings_finish(&b->pool, s));
    b->options = s->options;
    return NULL;
}

static plumb_error *run(bench *b, const plumb_bench_options *options)
{
    const plumb_bench_options *o = &b->options;
    TRY(options_copy(&b->options, sizeof b->options, options));
    TRY(o->flag_count ? apply_flags(b) : NULL);
    TRY(options_copy(&b->requests, sizeof b->requests, o->requests));
    TRY(point_options_fill(o->points, &b->points));
    TRY(choose_load(b));
    if (o->trace)
        TRY(file_check_writable(o->trace));
    TRY(study_new(STUDY_BENCH, o->path ? o->path : "", &b->study));
    TRY(open_target(b));
    TRY(make_workload(b));
    TRY(describe_method(b));
    b->study->passed = true;
    if (o->on_point)
        o->on_point(o->context, b->study, NULL);
    plumb_error *err = o->binary_search ? bisect(b) : sweep(b);
    return error_first(err,
                       b->trace.text.size ? trace_save(&b->trace, &b->target, o->trace) : NULL);
}

plumb_error *bench_with(const runner_registry *registry, const plumb_bench_options *options,
                        plumb_study **out)
{
    bench b = {.registry = registry};
    double began = clock_seconds();
    plumb_error *err = run(&b, options);
    /* A model that hangs in this process can be neither stopped nor have its memory taken away. */
    if (!b.is_stuck && !(b.target.server && err && plumb_error_code(err) == PLUMB_TIMED_OUT))
        arena_free(&b.pool);
    buffer_free(&b.trace.text);
    *out = b.study && b.study->points.count ? b.study : NULL;
    if (!*out) {
        plumb_study_free(b.study);
        return err;
    }
    b.study->seconds = clock_seconds() - began;
    b.study->passed &= !err;
    if (!err)
        return NULL;
    const char *why =
        arena_printf(&b.study->pool, "It was cut short: %s", plumb_error_message(err));
    plumb_error_free(why ? LIST_ADD(&b.study->pool, &b.study->warnings, why) : NULL);
    return err;
}
