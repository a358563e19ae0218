/* The thread that sends requests and times them. It does nothing else, so that it is not late. */
#ifndef MEASURE_GENERATOR_H
#define MEASURE_GENERATOR_H

#include "measure/link.h"

/* Further requests of an open loop wait in the generator, with their time running. */
enum { MOST_OUT_AT_A_RATE = 1024 };

/* One of the loads that run together. */
typedef struct {
    const workload *work;
    schedule plan;
    uint64_t most_requests; /* 0 for no end. */
} load;

/* What has happened to a load. Starts as {0}. */
typedef struct {
    buffer timings, replies; /* Of those two types, since the last collection. */
    uint64_t errors;         /* The rest is since the start. */
    uint64_t resent;
    plumb_error *first_error;
    size_t in_flight;
    double oldest_due;    /* Of those. */
    double waiting_since; /* For any answer at all, if some are out. */
    bool has_sent_all, was_full;
} load_progress;

typedef struct generator generator;

/* The arena ends it, and gives up whatever is still out. */
plumb_error *generator_start(arena *pool, const load *loads, size_t count, generator **out);
/* Brings `into` up to date, in the place of what it held. Fails if the generator has. */
plumb_error *generator_collect(generator *g, size_t index, load_progress *into);
/* Sends no more. Gives the CPU time that its thread has taken. */
double generator_stop_sending(generator *g);
void load_progress_free(load_progress *progress);

#endif
