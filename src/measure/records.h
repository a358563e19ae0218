/* The types of record that Plumb itself fills in, and reducing lists of records. */
#ifndef MEASURE_RECORDS_H
#define MEASURE_RECORDS_H

#include "base/error.h"
#include "plumb/study.h"

typedef enum {
    RECORD_THROUGHPUT,
    RECORD_LATENCY_AVG,
    RECORD_LATENCY_P50,
    RECORD_LATENCY_P90,
    RECORD_LATENCY_P95,
    RECORD_LATENCY_P99,
    RECORD_SEND_RECEIVE,
    RECORD_RESPONSE_WAIT,
    RECORD_SERVER_QUEUE,
    RECORD_SERVER_INPUT,
    RECORD_SERVER_INFER,
    RECORD_SERVER_OUTPUT,
    RECORD_GPU_USED_MEMORY, /* From here on they are a point's usage. */
    RECORD_GPU_FREE_MEMORY,
    RECORD_GPU_TOTAL_MEMORY,
    RECORD_GPU_UTILIZATION,
    RECORD_GPU_POWER,
    RECORD_CPU_USED_RAM,
    RECORD_CPU_AVAILABLE_RAM,
    RECORD_CPU_UTILIZATION,
} record_kind;

static inline const plumb_record_type *record_type(record_kind kind)
{
    return plumb_record_type_at(kind);
}

/* A reduction in progress. Starts as {how}. */
typedef struct {
    plumb_combination how;
    size_t count;
    double value;
} reduction;

void reduction_add(reduction *r, double value);
/* NaN if nothing was added. */
double reduction_result(const reduction *r);

/* As plumb_records_merge, but of the records that have no device only one model's count. */
double records_of_model(const plumb_records *const *models, size_t count, size_t model,
                        const plumb_record_type *type);
/* Gives a new aggregator to the caller, or if there is an error frees it. Returns the error. */
plumb_error *records_hand_over(plumb_error *err, plumb_records **records);
/* Inserts what plumb_point_records gives. */
plumb_error *records_add_point(plumb_records *records, const plumb_point *point);

#endif
