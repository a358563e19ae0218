/* What the two files of `debug reduce` share. */
#ifndef DEBUG_REDUCE_H
#define DEBUG_REDUCE_H

#include "debug/part.h"
#include "debug/search.h"

/* A model, with the true value of each tensor in each iteration. */
typedef struct {
    arena *pool;
    part_source source;
    const plumb_data *inputs;
    plumb_data *values;          /* NULL if nothing can run the model. */
    const plumb_tensor **steady; /* For each slot: its value, if every iteration has the same. */
    bool *from_weights;          /* For each step: no input reaches it. */
} reducible;

/* Its steps are in order, and none is a Constant. */
typedef struct {
    part p;
    size_t nodes; /* In its model. 0 if it cannot be built. */
} candidate;

plumb_error *reducible_open(search *s, const plumb_model *model, reducible *out);

plumb_error *candidate_whole(const reducible *r, bool fixed_sizes, candidate *out);
/* With the outputs of one of its steps as the model's. */
plumb_error *candidate_up_to(const reducible *r, const candidate *from, size_t place,
                             candidate *out);
/* With that step's inputs as the model's, and only what follows from them. */
plumb_error *candidate_from(const reducible *r, const candidate *from, size_t place,
                            candidate *out);
/* Without that step, if it reads from no other (with `first`) or none reads from it (with `last`).
 */
plumb_error *candidate_without(const reducible *r, const candidate *from, size_t place, bool first,
                               bool last, candidate *out);

/* The arena owns both. *inputs is NULL where the true values are not known. */
plumb_error *candidate_build(arena *pool, const reducible *r, const candidate *c,
                             plumb_model **model, plumb_data **inputs);

#endif
