/* An axis of a chart, which is logarithmic if its values lie far apart. */
#ifndef REPORT_AXIS_H
#define REPORT_AXIS_H

#include "base/buffer.h"

enum { MOST_TICKS = 16 };

/* Starts as {from, to, is_ms}. */
typedef struct {
    double from, to; /* In pixels. */
    bool is_ms;
    double least, most; /* Of what is above 0. */
    bool is_log;
    double low, high;
    double ticks[MOST_TICKS];
    size_t tick_count;
} axis;

/* Makes room for a value, unless it is not finite. */
void axis_take(axis *a, double value);
/* Chooses the scale, once all values are in. */
void axis_settle(axis *a);
/* What lies beyond an end is put on it. */
double axis_at(const axis *a, double value);
/* Such as "20k", or "500 µs", as markup. */
void axis_label(buffer *out, const axis *a, double value);

#endif
