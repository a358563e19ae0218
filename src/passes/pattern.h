/* Finding a small graph inside a large one. */
#ifndef PASSES_PATTERN_H
#define PASSES_PATTERN_H

#include "ops/infer.h"

/* What each of the pattern's steps and slots stands for, by their numbers. Its constants have none.
 */
typedef struct {
    const op_step **steps;
    const op_slot **slots;
} pattern_match;

/* Says whether to take a match. Its nodes are then part of no later one. */
typedef plumb_error *match_taker(void *context, const pattern_match *match, bool *taken);

/* Offers every part of the main graph that has the pattern's operators, edges, constants and listed
 * attributes, and that one node could replace. `used` has a flag for each step of the model. */
plumb_error *pattern_find(arena *pool, const inference *pattern, const inference *model, bool *used,
                          match_taker *take, void *context);

#endif
