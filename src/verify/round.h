/* One iteration of one pair of results. */
#ifndef VERIFY_ROUND_H
#define VERIFY_ROUND_H

#include "verify/judge.h"

typedef struct {
    const char *name, *partner;
    size_t rank, position;
    tensor_diff diff;
} match;

typedef struct {
    judge *judge;
    arena *scratch;
    size_t pair, iteration;
    pair_row *totals;
    const plumb_tensors *a, *b;
    LIST(match *) matches;
} round_state;

static inline const char *series_name(const round_state *r, size_t series)
{
    return r->judge->result->series.items[series].name;
}

/* Whether a tensor says how long a sequence is, or that an optional is missing. */
bool is_length(const plumb_tensors *tensors, const char *name);
/* Fills r->matches, in graph order. Finding none is an error. */
plumb_error *round_match_outputs(round_state *r);

#endif
