/* Measuring one point: a load, until its figures are tight enough. */
#ifndef MEASURE_POINT_H
#define MEASURE_POINT_H

#include "measure/generator.h"
#include "measure/monitor.h"

typedef struct {
    const load *loads; /* They run together. */
    size_t count;
    const plumb_point_options *options; /* With the defaults filled in. */
    const watch_list *watched;          /* May be NULL. */
    buffer *trace; /* Gets the timing of each answered request of the first load. May be NULL. */
    const plumb_observer *observer;
    const volatile int *stop;
    bool may_be_rough; /* It gets no warning for not being steady. */
} point_request;

/* Takes a caller's, which may be NULL. */
plumb_error *point_options_fill(const plumb_point_options *given, plumb_point_options *out);
/* The point is in the arena, and for several loads has parts. Failed requests and wrong replies are
 * no error, unless nothing else came. */
plumb_error *point_measure(arena *pool, const point_request *request, plumb_point **out);

#endif
