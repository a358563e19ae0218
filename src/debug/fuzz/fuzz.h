/* What the files of `debug fuzz` share. */
#ifndef DEBUG_FUZZ_FUZZ_H
#define DEBUG_FUZZ_FUZZ_H

#include "debug/fuzz/generate.h"
#include "debug/search.h"

enum { PASS_COUNT = 7 };

typedef struct {
    search *s;
    plumb_fuzz_options options;
    graph_options drawing;
    name_list runners;   /* The trusted one first. */
    LIST(size_t) passes; /* Those that are chosen. */
    kept_runtime *kept;  /* For each lane, one for each runner. */
    /* The place of each fault, by what it has in common with its like. Trials only read it. */
    name_map known;
} fuzzing;

/* How one runner or pass did on one model. */
typedef struct {
    size_t tally;
    fuzz_grade grade;
    bool compared;       /* It was the graph itself, and the runner has computed elements of it. */
    const char *pass;    /* That made the model, or NULL. */
    const char *refusal; /* The key of what the runner said, if it refused the model. */
    /* Has the faults, if there are any. Whoever keeps it puts NULL here. */
    plumb_diagnosis *found;
} grading;

/* All that is done with one seed. Free its pool when done. */
typedef struct {
    arena pool;
    const fuzzing *f;
    uint64_t seed;
    LIST(grading *) gradings;
} examination;

/* examine.c */

/* The function of a trial whose subject is an examination. */
plumb_error *examine_graph(trial *t, trial_lane *lane);
/* Runs a graph of one node, so that a runner that can run nothing is an error. */
plumb_error *examine_runner(fuzzing *f, size_t runner, fuzz_tally *tally);

/* rewrites.c */

const char *pass_name(size_t pass);

/* A graph after a pass. */
typedef struct {
    plumb_model *model;     /* NULL if the pass has nothing to do there. */
    size_t samples;         /* How many of the iterations it takes. */
    plumb_dtype lowered_to; /* PLUMB_UNDEFINED if it computes the same. */
} rewritten;

/* The arena owns the model. */
plumb_error *pass_apply(arena *pool, size_t pass, const random_graph *graph, uint64_t seed,
                        rewritten *out);
/* The values that a model's inputs or outputs have in the graph that it was made of. */
plumb_error *values_named(arena *pool, const random_graph *graph, plumb_names names, size_t samples,
                          plumb_data **out);
/* PLUMB_INVALID if the model declares a type or a shape that one of those values does not have. */
plumb_error *check_declarations(arena *pool, const random_graph *graph, const rewritten *after);

/* gather.c */

/* What is left of a runner's refusal without names and numbers. NULL if memory ran out. */
const char *refusal_key(arena *pool, size_t tally, const char *message);
/* Counts an examination into the diagnosis, and adds the faults that are new. */
plumb_error *fuzz_gather(fuzzing *f, examination *e);
plumb_error *fuzz_conclude(fuzzing *f);

#endif
