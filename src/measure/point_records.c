/* A point's figures, by type of record. */
#include <math.h>

#include "measure/goal.h"
#include "measure/records.h"

static plumb_estimate plain(double value)
{
    return (plumb_estimate){value, NAN, NAN};
}

static plumb_estimate latency(const plumb_point *point, plumb_estimate figure)
{
    if (isinf(figure.high) && !isnan(point->max_ms))
        figure.high = fmax(point->max_ms, figure.value);
    return figure;
}

/* For the kinds that are not usage. */
static plumb_estimate own_figure(const plumb_point *p, record_kind kind)
{
    static const plumb_server_times none = {.queue_ms = NAN, NAN, NAN, NAN};
    const plumb_server_times *server = p->server_count ? p->server[0] : &none;
    const plumb_estimate figures[RECORD_GPU_USED_MEMORY] = {
        [RECORD_THROUGHPUT] = p->throughput,
        [RECORD_LATENCY_AVG] = latency(p, p->mean_ms),
        [RECORD_LATENCY_P50] = latency(p, p->p50_ms),
        [RECORD_LATENCY_P90] = latency(p, p->p90_ms),
        [RECORD_LATENCY_P95] = latency(p, p->p95_ms),
        [RECORD_LATENCY_P99] = latency(p, p->p99_ms),
        /* perf_analyzer may give only the sum, which is then in the first. */
        [RECORD_SEND_RECEIVE] = plain(p->send_ms + (isnan(p->receive_ms) ? 0 : p->receive_ms)),
        [RECORD_RESPONSE_WAIT] = plain(p->wait_ms),
        [RECORD_SERVER_QUEUE] = plain(server->queue_ms),
        [RECORD_SERVER_INPUT] = plain(server->input_ms),
        [RECORD_SERVER_INFER] = plain(server->infer_ms),
        [RECORD_SERVER_OUTPUT] = plain(server->output_ms),
    };
    return figures[kind];
}

plumb_estimate point_figure(const void *context, size_t model, const plumb_record_type *type)
{
    const plumb_point *point = context;
    for (record_kind kind = 0; kind < RECORD_GPU_USED_MEMORY; kind++)
        if (type == record_type(kind))
            return own_figure(model < point->part_count ? point->parts[model] : point, kind);
    reduction merged = {type->merge};
    for (size_t i = 0; i < point->usage_count; i++)
        if (point->usage[i].type == type)
            reduction_add(&merged, point->usage[i].value);
    return plain(reduction_result(&merged));
}

static plumb_error *add_known(plumb_records *records, plumb_record record)
{
    return isfinite(record.value) ? plumb_records_insert(records, &record) : NULL;
}

plumb_error *records_add_point(plumb_records *records, const plumb_point *point)
{
    for (record_kind kind = 0; kind < RECORD_GPU_USED_MEMORY; kind++)
        TRY(add_known(records, (plumb_record){record_type(kind), own_figure(point, kind).value}));
    for (size_t i = 0; i < point->usage_count; i++)
        TRY(add_known(records, point->usage[i]));
    return NULL;
}

plumb_error *plumb_point_records(const plumb_point *point, plumb_records **out)
{
    TRY(plumb_records_new(out));
    return records_hand_over(records_add_point(*out, point), out);
}
