/* What the two files of `debug precision` share. */
#ifndef DEBUG_PRECISION_H
#define DEBUG_PRECISION_H

#include "debug/checker.h"
#include "debug/survey.h"

typedef struct {
    search *s;
    plumb_precision_search_options options;
    plumb_precision_options lowering;
    plumb_judge_options judging;
    plumb_model *model; /* With its opset raised and its functions inlined. */
    plumb_data *inputs, *expected;
    const char *spec; /* Of the runner for the candidates. NULL with a check. */
    bool hopeless;    /* The original fails too. */
    checker check;
    const char *stamp;
    digest identity;
    layer_set layers;
    name_map calibrated; /* Places in `scales`, by tensor. */
    LIST(float) scales;
} mixer;

/* Which layers stay in float32. */
typedef struct {
    mixer *m;
    const bool *kept;
    size_t count;
    trial t;
} mix;

/* Prepares the model, finds its layers, and gets what the candidates are held against. */
plumb_error *mixer_open(mixer *m, const plumb_model *model);
/* The arena owns the model. */
plumb_error *mix_build(arena *pool, const mix *x, const plumb_observer *observer,
                       plumb_model **out);
/* Runs and logs each one's trial. With `numbered`, it has Polygraphy's key for the next step. */
plumb_error *mixes_try(mix *mixes, size_t count, bool numbered);
/* As trials_foresee, for mixes that a check will judge in this order. */
plumb_error *mixes_foresee(mix *mixes, size_t count);
/* How many may be given to mixes_try at once. */
size_t mixer_lanes(const mixer *m);

#endif
