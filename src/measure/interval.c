#include "measure/interval.h"

#include <math.h>
#include <stdlib.h>

#define TAIL 0.025
#define NORMAL_BOUND 1.96

/* Student's t, by the number of batches. */
static const double bounds[MOST_BATCHES + 1] = {NAN,   NAN,   12.706, 4.303, 3.182, 2.776,
                                                2.571, 2.447, 2.365,  2.306, 2.262};

static int rising(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void doubles_sort(double *values, size_t count)
{
    qsort(values, count, sizeof *values, rising);
}

static double sum(const double *values, size_t count)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += values[i];
    return total;
}

plumb_estimate interval_of_ratio(const double *above, const double *below, size_t batches)
{
    double whole = sum(below, batches), squares = 0, n = (double)batches;
    if (!(whole > 0))
        return (plumb_estimate){NAN, NAN, NAN};
    double ratio = sum(above, batches) / whole;
    if (batches < 2)
        return (plumb_estimate){ratio, NAN, NAN};
    for (size_t i = 0; i < batches; i++)
        squares += pow(above[i] - ratio * below[i], 2);
    double reach = bounds[batches] * sqrt(squares * n / (n - 1)) / whole;
    return (plumb_estimate){ratio, fmax(ratio - reach, 0), ratio + reach};
}

double interval_clustering(double share, const double *beyond, const double *counts, size_t batches)
{
    plumb_estimate tail = interval_of_ratio(beyond, counts, batches);
    double if_independent = NORMAL_BOUND * sqrt(share * (1 - share) / sum(counts, batches));
    return fmax(pow((tail.high - tail.value) / if_independent, 2), 1);
}

/* Woodruff's method. */
plumb_estimate interval_of_rank(double share, double count, double clustering)
{
    double independent = count / clustering;
    double reach = NORMAL_BOUND * sqrt(share * (1 - share) / independent) + 1 / count;
    return (plumb_estimate){share, fmax(share - reach, 0),
                            pow(share, independent) > TAIL ? INFINITY : fmin(share + reach, 1)};
}

double interval_width(plumb_estimate figure)
{
    return (figure.high - figure.low) / figure.value;
}
