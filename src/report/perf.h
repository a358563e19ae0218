/* What perf_analyzer's text and CSV have in common. */
#ifndef REPORT_PERF_H
#define REPORT_PERF_H

#include "measure/study.h"

typedef struct {
    double percent, ms;
} perf_percentile;

enum { PERF_PERCENTILES = 5 };

/* The usual four and the one that was asked for, rising. Returns how many. */
size_t perf_percentiles(const plumb_study *study, const plumb_point *point,
                        perf_percentile out[PERF_PERCENTILES]);
/* Whole microseconds, cut short. 0 for what is negative or not known. */
double perf_us(double ms);
/* The concurrency or the rate. */
void perf_write_level(buffer *out, const plumb_study *study, const plumb_point *point);
/* Whether any request was answered. */
bool perf_has_figures(const plumb_point *point);
/* Whether GPUs are spoken of at all. */
bool perf_has_metrics(const plumb_study *study);

typedef struct {
    const char *title, *tag, *unit;
    double text_scale, csv_scale; /* From the record's unit. */
    bool whole;
} perf_metric;

enum { PERF_METRICS = 4 };
extern const perf_metric perf_metrics[PERF_METRICS];

bool perf_metric_is(const perf_metric *metric, const plumb_record *record);

#endif
