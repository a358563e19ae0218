#include "verify/closeness.h"

#include <math.h>

/* NaN if the series lacks the tensor, and infinite if it is not finite where the truth is. */
static plumb_error *distance_of(const plumb_data *results, size_t series, const plumb_data *truth,
                                const char *name, const plumb_criteria *criteria, double *out)
{
    size_t count =
        MIN(plumb_data_iteration_count(results, series), plumb_data_iteration_count(truth, 0));
    *out = 0;
    for (size_t i = 0; i < count; i++) {
        const plumb_tensor *own =
            plumb_tensors_find(plumb_data_iteration(results, series, i), name);
        const plumb_tensor *exact = plumb_tensors_find(plumb_data_iteration(truth, 0, i), name);
        plumb_diff diff = {sizeof diff};
        if (!own || !exact || !exact->count || !dtype_is_real(own->dtype) ||
            !dtype_is_real(exact->dtype)) {
            *out = NAN;
            return NULL;
        }
        TRY(plumb_tensor_compare(own, exact, criteria, NULL, &diff));
        *out += isnan(diff.mean_abs_diff) || !diff.count ? INFINITY
                                                         : diff.mean_abs_diff / (double)count;
    }
    return NULL;
}

static plumb_error *measure_row(plumb_result *result, tensor_row *row, const plumb_data *results,
                                size_t reference, const plumb_data *truth,
                                const plumb_criteria *criteria)
{
    size_t measured = 0;
    double *distances;
    TRY(ARENA_NEW(&result->pool, distances, result->series.count));
    for (size_t s = 0; s < result->series.count; s++) {
        distances[s] = NAN;
        if (s != reference)
            TRY(distance_of(results, s, truth, row->summary.name, criteria, &distances[s]));
        measured += !isnan(distances[s]);
    }
    row->distances = measured > 1 ? distances : NULL;
    return NULL;
}

plumb_error *closeness_measure(plumb_result *result, const plumb_data *results, size_t reference,
                               const plumb_data *truth)
{
    plumb_criteria *criteria;
    TRY(criteria_new_in(&result->pool, &criteria));
    TRY(criteria_accept_non_finite(criteria));
    for (size_t i = 0; i < result->tensors.count; i++)
        TRY(measure_row(result, result->tensors.items[i], results, reference, truth, criteria));
    return NULL;
}
