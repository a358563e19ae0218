/* From the requests of one load to its figures, in memory that does not grow. */
#ifndef MEASURE_TALLY_H
#define MEASURE_TALLY_H

#include "base/arena.h"
#include "plumb/bench.h"

/* An answered request. The times are clock_seconds. */
typedef struct {
    double due, sent, written, answered, done;
    uint64_t issued; /* How many had been sent when it was done. */
    size_t step;
} timing;

typedef struct {
    const plumb_point_options *options; /* With the defaults filled in. */
    size_t concurrency;                 /* Or 0, */
    double rate;                        /* and then the mean rate. */
    size_t rows;                        /* In each request. */
    size_t replayed;                    /* How many gaps go round, or 0. */
} tally_setup;

typedef struct tally tally;

/* Loads HdrHistogram. The arena owns it. */
plumb_error *tally_new(arena *pool, const tally_setup *setup, tally **out);
/* In the order in which they were done. */
plumb_error *tally_take(tally *t, const timing *request);
/* For one that was still out when the load ended. It counts if it had by then been out for longer
 * than any other, since leaving it out would hide a stall. */
plumb_error *tally_take_straggler(tally *t, const timing *request, double ended);
/* Time in which next to nothing was answered counts too. */
void tally_end(tally *t, double ended);
/* Drops what has turned out to be warm-up. It is cheap, and is meant to be called often. True if
 * the measured part now starts later than at the last call. */
bool tally_trim(tally *t);

typedef enum { TALLY_ROUGH, TALLY_STEADY, TALLY_OVERLOADED } tally_state;

/* `oldest_s` is the age of the oldest request that is still out. */
plumb_error *tally_judge(tally *t, double oldest_s, tally_state *out);
/* Whether there is enough for every figure to have an interval, however wide. */
bool tally_has_enough(const tally *t);

typedef struct {
    double late_ms;        /* The mean time from being due to being sent. */
    double warm_up_max_ms; /* The longest request that was left out. */
} tally_notes;

/* Sets the point's throughput, latencies, times and counts of requests. */
plumb_error *tally_finish(tally *t, plumb_point *out, tally_notes *notes);

#endif
