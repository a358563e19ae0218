/* perf_analyzer's standard output. Scripts parse it, so its spaces and its slips are kept. */
#include <math.h>

#include "report/perf.h"
#include "report/study.h"
#include "report/study_phrases.h"

#define SAY(...) page_printf(out, TONE_PLAIN, __VA_ARGS__)

const perf_metric perf_metrics[PERF_METRICS] = {
    {"Avg GPU Utilization", "gpu_utilization", "%", 1, 0.01},
    {"Avg GPU Power Usage", "gpu_power_usage", " watts", 1, 1},
    {"Max GPU Memory Usage", "gpu_used_memory", " bytes", 1e6, 1e6, true},
    {"Total GPU Memory", "gpu_total_memory", " bytes", 1e6, 1e6, true},
};

bool perf_metric_is(const perf_metric *metric, const plumb_record *record)
{
    return record->device && strcmp(record->type->tag, metric->tag) == 0;
}

bool perf_has_metrics(const plumb_study *study)
{
    bool any = study->method.collects_metrics;
    for (size_t i = 0; i < study->points.count; i++)
        for (size_t k = 0; k < study->points.items[i]->usage_count; k++)
            any |= study->points.items[i]->usage[k].device != NULL;
    return any;
}

bool perf_has_figures(const plumb_point *point)
{
    return isfinite(point->throughput.value) && isfinite(point->p50_ms.value);
}

double perf_us(double ms)
{
    /* A whole number of microseconds may be a hair less after its trip through milliseconds. */
    return ms > 0 ? floor(ms * 1e3 + 1e-6) : 0;
}

size_t perf_percentiles(const plumb_study *study, const plumb_point *point,
                        perf_percentile out[PERF_PERCENTILES])
{
    const perf_percentile usual[] = {{50, point->p50_ms.value},
                                     {90, point->p90_ms.value},
                                     {95, point->p95_ms.value},
                                     {99, point->p99_ms.value}};
    double asked = study->method.percentile;
    size_t count = 0, next = 0;
    while (next < COUNT_OF(usual) && usual[next].percent < asked)
        out[count++] = usual[next++];
    if (asked > 0)
        out[count++] = (perf_percentile){asked, point->percentile_ms.value};
    for (; next < COUNT_OF(usual); next++)
        if (usual[next].percent > asked)
            out[count++] = usual[next];
    return count;
}

void perf_write_level(buffer *out, const plumb_study *study, const plumb_point *point)
{
    double rate = point->request_rate;
    if (study->method.load == LOAD_CLOSED)
        buffer_printf(out, "%zu", point->concurrency);
    else
        buffer_printf(out, "%g",
                      study->method.load == LOAD_REPLAYED && rate > 1 ? floor(rate) : rate);
}

static void show_windows(const study_method *method, page *out)
{
    const char *judged = method->asynchronous || method->streaming ? "" : "latency and ";
    if (method->request_count) {
        SAY("  Sending %zu benchmark request%s", method->request_count,
            method->request_count == 1 ? "" : "s");
        return;
    }
    SAY("  Using \"%s_windows\" mode for stabilization", method->least_requests ? "count" : "time");
    if (method->percentile > 0)
        SAY("  Stabilizing using p%g%sthroughput", method->percentile, judged);
    else
        SAY("  Stabilizing using average %sthroughput", judged);
    if (method->least_requests)
        SAY("  Minimum number of samples in each window: %zu", method->least_requests);
    else
        SAY("  Measurement window: %.0f msec", method->least_s * 1e3);
}

void perf_show_settings(const plumb_study *study, page *out)
{
    const study_method *method = &study->method;
    bool ends = method->last_level > 0 && isfinite(method->last_level);
    SAY("*** Measurement Settings ***");
    SAY("  Batch size: %zu", method->batch_size);
    SAY("  Service Kind: %s", method->via == VIA_CALL ? "TRITON_C_API" : "TRITON");
    show_windows(method, out);
    if (method->last_level > 0 || method->latency_limit_ms > 0)
        SAY("  Latency limit: %.15g msec", method->latency_limit_ms);
    if (ends && method->load == LOAD_CLOSED)
        SAY("  Concurrency limit: %.0f concurrent requests", method->last_level);
    else if (ends)
        SAY("  Request Rate limit: %g requests per seconds", method->last_level);
    if (method->load == LOAD_CONSTANT || method->load == LOAD_POISSON)
        SAY("  Using %s distribution on request generation",
            method->load == LOAD_POISSON ? "poisson" : "uniform");
    if (method->binary_search)
        SAY("  Using Binary Search algorithm");
    SAY("  Using %ssynchronous calls for inference",
        method->asynchronous || method->streaming ? "a" : "");
    page_end_line(out, TONE_PLAIN);
}

static void add_interval(buffer *line, const char *label, plumb_estimate figure, const char *unit)
{
    if (isnan(figure.low))
        return;
    buffer_printf(line, "%s%s ", line->size ? ", " : "    95% intervals: ", label);
    phrase_interval(line, figure, unit);
}

/* Plumb's own lines have none of the words that a parser looks for: throughput, latency, p99. */
static void show_doubts(const plumb_point *point, page *out)
{
    add_interval(&out->line, "rate", point->throughput, "/s");
    add_interval(&out->line, "mean", point->mean_ms, " ms");
    add_interval(&out->line, "median", point->p50_ms, " ms");
    add_interval(&out->line, "99th percentile", point->p99_ms, " ms");
    if (out->line.size)
        page_end_line(out, TONE_PLAIN);
    if (point->errors || point->checked)
        SAY("    Replies: %llu failed, %llu checked, %llu wrong", (unsigned long long)point->errors,
            (unsigned long long)point->checked, (unsigned long long)point->mismatches);
}

static void show_client(const plumb_study *study, const plumb_point *point, page *out)
{
    perf_percentile percentiles[PERF_PERCENTILES];
    size_t count = perf_percentiles(study, point, percentiles);
    double moving = perf_us(point->send_ms) + perf_us(point->receive_ms);
    bool grpc = study->method.via == VIA_GRPC;
    SAY("    Throughput: %g infer/sec", point->throughput.value);
    if (!(study->method.percentile > 0))
        SAY("    Avg latency: %.0f usec (standard deviation %.0f usec)",
            perf_us(point->mean_ms.value), perf_us(point->deviation_ms));
    for (size_t i = 0; i < count; i++)
        SAY("    p%g latency: %.0f usec", percentiles[i].percent, perf_us(percentiles[i].ms));
    if (study->method.via != VIA_CALL && !isnan(point->wait_ms))
        SAY("    Avg %s time: %.0f usec (%s %.0f usec + response wait %.0f usec)",
            grpc ? "gRPC" : "HTTP", moving + perf_us(point->wait_ms),
            grpc ? "(un)marshal request/response" : "send/recv", moving, perf_us(point->wait_ms));
}

static double compute_us(const plumb_server_times *times)
{
    return perf_us(times->input_ms + times->infer_ms + times->output_ms);
}

/* An ensemble's queue and compute times are the sums of its steps'. */
static void show_times(const plumb_server_times *times, const plumb_server_times *const *steps,
                       size_t step_count, const char *indent, page *out)
{
    double total = perf_us(times->total_ms), queue = step_count ? 0 : perf_us(times->queue_ms),
           compute = step_count ? 0 : compute_us(times);
    if (!times->requests) {
        SAY("%sRequest count: 0", indent);
        return;
    }
    for (size_t i = 0; i < step_count; i++) {
        queue += perf_us(steps[i]->queue_ms);
        compute += compute_us(steps[i]);
    }
    SAY("%sInference count: %llu", indent, (unsigned long long)times->inferences);
    SAY("%sExecution count: %llu", indent, (unsigned long long)times->executions);
    SAY("%sSuccessful request count: %llu", indent, (unsigned long long)times->requests);
    buffer_printf(&out->line,
                  "%sAvg request latency: %.0f usec (overhead %.0f usec + queue %.0f usec + ",
                  indent, total, fmax(total - queue - compute, 0), queue);
    if (step_count)
        SAY("compute %.0f usec)", compute);
    else
        SAY("compute input %.0f usec + compute infer %.0f usec + compute output %.0f usec)",
            perf_us(times->input_ms), perf_us(times->infer_ms), perf_us(times->output_ms));
}

static void show_server(const plumb_point *point, page *out)
{
    SAY("  Server: ");
    show_times(point->server[0], point->server + 1, point->server_count - 1, "    ", out);
    if (point->server_count > 1) {
        page_end_line(out, TONE_PLAIN);
        SAY("  Composing models: ");
    }
    for (size_t i = 1; i < point->server_count; i++) {
        const char *version = point->server[i]->version;
        SAY("  %s, version: %s", point->server[i]->name, version ? version : "");
        show_times(point->server[i], NULL, 0, "      ", out);
    }
}

static void show_metrics(const plumb_point *point, page *out)
{
    SAY("  Server Prometheus Metrics: ");
    for (const perf_metric *metric = perf_metrics; metric < perf_metrics + PERF_METRICS; metric++) {
        SAY("    %s:", metric->title);
        for (size_t i = 0; i < point->usage_count; i++)
            if (perf_metric_is(metric, &point->usage[i]))
                SAY(metric->whole ? "      %s : %.0f%s" : "      %s : %g%s", point->usage[i].device,
                    point->usage[i].value * metric->text_scale, metric->unit);
    }
}

void perf_show_point(const plumb_study *study, const plumb_point *point, page *out)
{
    if (study->method.load == LOAD_CLOSED)
        SAY("Request concurrency: %zu", point->concurrency);
    else if (study->method.load != LOAD_REPLAYED)
        SAY("Request Rate: %g inference requests per second", point->request_rate);
    SAY("  Client: ");
    SAY("    Request count: %llu", (unsigned long long)point->requests);
    if (perf_has_figures(point))
        show_client(study, point, out);
    show_doubts(point, out);
    if (point->server_count)
        show_server(point, out);
    if (perf_has_metrics(study))
        show_metrics(point, out);
}

void perf_show_summary(const plumb_study *study, page *out)
{
    double percentile = study->method.percentile;
    if (percentile > 0)
        SAY("Inferences/Second vs. Client p%g Batch Latency", percentile);
    else
        SAY("Inferences/Second vs. Client Average Batch Latency");
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        if (!perf_has_figures(point))
            continue;
        buffer_puts(&out->line,
                    study->method.load == LOAD_CLOSED ? "Concurrency: " : "Request Rate: ");
        perf_write_level(&out->line, study, point);
        SAY(", throughput: %g infer/sec, latency %.0f usec", point->throughput.value,
            perf_us(percentile > 0 ? point->percentile_ms.value : point->mean_ms.value));
    }
}
