/* 95% intervals from batch means. Neighbouring requests wait in one queue and so are not
 * independent, but long runs of them nearly are. */
#ifndef MEASURE_INTERVAL_H
#define MEASURE_INTERVAL_H

#include "plumb/study.h"

enum { MOST_BATCHES = 10 };

/* Rising. */
void doubles_sort(double *values, size_t count);

/* Of sum(above) / sum(below). With one batch it has no interval. */
plumb_estimate interval_of_ratio(const double *above, const double *below, size_t batches);
/* Slow requests come in clusters. This is how many requests tell as much of a quantile as one
 * independent one would, and at least 1. `beyond` counts each batch's values above the estimate. */
double interval_clustering(double share, const double *beyond, const double *counts,
                           size_t batches);
/* The shares of the sorted sample between which a quantile lies. `high` is infinite if even the
 * largest value may be too low. */
plumb_estimate interval_of_rank(double share, double count, double clustering);
/* As a share of the value. NaN or infinite if it is not bounded. */
double interval_width(plumb_estimate figure);

#endif
