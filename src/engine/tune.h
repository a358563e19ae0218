/* What the files share that choose tactics. */
#ifndef ENGINE_TUNE_H
#define ENGINE_TUNE_H

#include "engine/engine.h"
#include "format/timing_cache.h"

typedef struct {
    arena pool;
    plumb_engine *e;
    size_t profile;
    inference *found; /* At its usual shapes. */
    timing_cache cache;
    void *stream;
} tuning;

/* timing.c */

/* Fills in each of `seconds` that is NaN, from the cache or by timing. One that does not suit the
 * layer becomes infinite. */
plumb_error *time_tactics(tuning *t, const plumb_layer *described, const plumb_tactic *tactics,
                          size_t count, double *seconds);
plumb_error *time_reorder(tuning *t, const op_value *value, plumb_layout from, plumb_layout to,
                          double *out);

/* choose.c */

/* Chooses for each layer that has none yet, so that layers and reorders together take least. */
plumb_error *choose_tactics(tuning *t);

/* tactic_check.c */

/* Runs every tactic on the reference's values, and drops those that differ from it. */
plumb_error *check_tactics(tuning *t);

#endif
