/* One iteration of one pair of results. */
#ifndef VERIFY_JUDGE_ITERATION_H
#define VERIFY_JUDGE_ITERATION_H

#include "verify/judge.h"

typedef struct {
    const char *name, *partner;
    size_t rank, position;
    tensor_diff diff;
} match;

typedef struct {
    judge *judge;
    arena *scratch;
    size_t pair, index;
    pair_row *totals;
    const plumb_tensors *a, *b;
    LIST(match *) matches;
} judged_iteration;

static inline const char *series_name(const judged_iteration *it, size_t series)
{
    return it->judge->result->series.items[series].name;
}

/* Whether a tensor says how long a sequence is, or that an optional is missing. */
bool tensor_is_length(const plumb_tensors *tensors, const char *name);
/* Fills it->matches, in graph order. Finding none is an error. */
plumb_error *iteration_match_outputs(judged_iteration *it);

#endif
