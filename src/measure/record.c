/* The types of record, and arithmetic on records. */
#include <math.h>

#include "base/ascii.h"
#include "base/text.h"
#include "measure/records.h"

#define DURATION(tag, header) {tag, header " (ms)", false, PLUMB_COMBINE_MAX, PLUMB_COMBINE_MEAN}
#define AMOUNT(tag, header, high) {tag, header, high, PLUMB_COMBINE_MAX, PLUMB_COMBINE_SUM}
#define LEVEL(tag, header, high) {tag, header, high, PLUMB_COMBINE_MEAN, PLUMB_COMBINE_MEAN}
#define RAM(tag, header, high) {tag, header, high, PLUMB_COMBINE_MAX, PLUMB_COMBINE_MEAN}
#define SPREAD(tag, header) \
    DURATION(tag "_avg", "Avg " header), DURATION(tag "_min", "Min " header), \
        DURATION(tag "_max", "Max " header), DURATION(tag "_p25", "p25 " header), \
        DURATION(tag "_p50", "p50 " header), DURATION(tag "_p75", "p75 " header), \
        DURATION(tag "_p90", "p90 " header), DURATION(tag "_p95", "p95 " header), \
        DURATION(tag "_p99", "p99 " header)

static const plumb_record_type types[] = {
    [RECORD_THROUGHPUT] = AMOUNT("perf_throughput", "Throughput (infer/sec)", true),
    [RECORD_LATENCY_AVG] = DURATION("perf_latency_avg", "Avg Latency"),
    [RECORD_LATENCY_P50] = DURATION("perf_latency_p50", "p50 Latency"),
    [RECORD_LATENCY_P90] = DURATION("perf_latency_p90", "p90 Latency"),
    [RECORD_LATENCY_P95] = DURATION("perf_latency_p95", "p95 Latency"),
    [RECORD_LATENCY_P99] = DURATION("perf_latency_p99", "p99 Latency"),
    [RECORD_SEND_RECEIVE] = DURATION("perf_client_send_recv", "Client Send/Recv"),
    [RECORD_RESPONSE_WAIT] = DURATION("perf_client_response_wait", "Response Wait Time"),
    [RECORD_SERVER_QUEUE] = DURATION("perf_server_queue", "Server Queue time"),
    [RECORD_SERVER_INPUT] = DURATION("perf_server_compute_input", "Server Compute Input time"),
    [RECORD_SERVER_INFER] = DURATION("perf_server_compute_infer", "Server Compute Infer time"),
    [RECORD_SERVER_OUTPUT] = DURATION("perf_server_compute_output", "Server Compute Output time"),
    [RECORD_GPU_USED_MEMORY] = AMOUNT("gpu_used_memory", "GPU Memory Usage (MB)", false),
    [RECORD_GPU_FREE_MEMORY] = AMOUNT("gpu_free_memory", "GPU Memory Available (MB)", true),
    [RECORD_GPU_TOTAL_MEMORY] = AMOUNT("gpu_total_memory", "GPU Memory Available (MB)", true),
    [RECORD_GPU_UTILIZATION] = LEVEL("gpu_utilization", "GPU Utilization (%)", true),
    [RECORD_GPU_POWER] = LEVEL("gpu_power_usage", "GPU Power Usage (W)", false),
    [RECORD_CPU_USED_RAM] = RAM("cpu_used_ram", "RAM Usage (MB)", false),
    [RECORD_CPU_AVAILABLE_RAM] = RAM("cpu_available_ram", "RAM Available (MB)", true),
    [RECORD_CPU_UTILIZATION] = LEVEL("cpu_utilization", "CPU Utilization (%)", false),
    SPREAD("time_to_first_token", "Time To First Token"),
    SPREAD("inter_token_latency", "Inter Token Latency"),
    AMOUNT("output_token_throughput", "Output Token Throughput (infer/sec)", true),
};

const plumb_record_type *plumb_record_type_at(size_t index)
{
    return index < COUNT_OF(types) ? &types[index] : NULL;
}

plumb_error *plumb_record_type_find(const char *tag, const plumb_record_type **out)
{
    const char *tags[COUNT_OF(types)];
    *out = tag && ascii_strcasecmp(tag, "perf_latency") == 0 ? &types[RECORD_LATENCY_P99] : NULL;
    for (size_t i = 0; i < COUNT_OF(types) && !*out; i++) {
        tags[i] = types[i].tag;
        *out = tag && ascii_strcasecmp(tag, tags[i]) == 0 ? &types[i] : NULL;
    }
    return *out ? NULL
                : error_unknown_name("metric", tag ? tag : "", (plumb_names){tags, COUNT_OF(tags)});
}

/* A record of the type that both have, with no value yet. */
static plumb_error *common_ground(const plumb_record *a, const plumb_record *b, plumb_record *out)
{
    if (!a->type || !b->type)
        return error_invalid("a record has no type; get one from plumb_record_type_find");
    if (a->type != b->type)
        return error_invalid("%s and %s measure different things; use two records of one type",
                             a->type->tag, b->type->tag);
    bool same_device = a->device && b->device && strcmp(a->device, b->device) == 0;
    *out = (plumb_record){a->type, .device = same_device ? a->device : NULL};
    return NULL;
}

plumb_error *plumb_record_add(const plumb_record *a, const plumb_record *b, plumb_record *out)
{
    double sum = a->value + b->value;
    TRY(common_ground(a, b, out));
    out->value = sum;
    return NULL;
}

plumb_error *plumb_record_subtract(const plumb_record *a, const plumb_record *b, plumb_record *out)
{
    double first = a->value, second = b->value;
    TRY(common_ground(a, b, out));
    out->value = out->type->higher_is_better ? first - second : second - first;
    return NULL;
}

plumb_error *plumb_record_compare(const plumb_record *a, const plumb_record *b, int *out)
{
    plumb_record gain;
    TRY(plumb_record_subtract(a, b, &gain));
    if (isnan(a->value) || isnan(b->value))
        return error_invalid("a record of %s is NaN, which has no order", a->type->tag);
    *out = (gain.value > 0) - (gain.value < 0);
    return NULL;
}

plumb_record plumb_record_scale(const plumb_record *record, double factor)
{
    return (plumb_record){record->type, record->value * factor, 0, record->device};
}

void reduction_add(reduction *r, double value)
{
    r->value = !r->count++                   ? value
               : r->how == PLUMB_COMBINE_MAX ? MAX(r->value, value)
                                             : r->value + value;
}

double reduction_result(const reduction *r)
{
    return !r->count ? NAN : r->how == PLUMB_COMBINE_MEAN ? r->value / (double)r->count : r->value;
}
