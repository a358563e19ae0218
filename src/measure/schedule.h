/* When requests are sent. */
#ifndef MEASURE_SCHEDULE_H
#define MEASURE_SCHEDULE_H

#include "measure/study.h"

enum { MOST_IN_FLIGHT = 16384 };
#define LOWEST_RATE 1e-3
#define HIGHEST_RATE 1e7

typedef LIST(double) gap_list;

typedef struct {
    load_kind kind;
    double level;  /* The concurrency, or requests per second. */
    gap_list gaps; /* For LOAD_REPLAYED: the seconds before each request, taken round and round. */
    uint32_t seed;
} schedule;

/* Starts as {plan}. */
typedef struct {
    const schedule *plan;
    uint64_t count;
    unsigned short random[3];
} schedule_cursor;

/* The seconds from one request of an open loop to the next. */
double schedule_next_gap(schedule_cursor *at);
/* From a file with a gap in microseconds on each line. */
plumb_error *schedule_read(arena *pool, const char *path, schedule *out);
/* From the times of the requests, in seconds from the start. */
plumb_error *schedule_of_times(arena *pool, const gap_list *times, schedule *out);

#endif
