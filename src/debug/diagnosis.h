/* What a search found. Every report is drawn from this. */
#ifndef DEBUG_DIAGNOSIS_H
#define DEBUG_DIAGNOSIS_H

#include "debug/trial.h"
#include "plumb/debug.h"

/* A few nodes of a graph, in rows, each below those that it reads from. */
typedef struct {
    const char *node, *op;
    size_t row;
    bool guilty;
    LIST(size_t) sources;
} sketch_node;

typedef LIST(sketch_node) sketch;

/* How a runner or a pass did on a random graph. */
typedef enum {
    GRADE_AGREED,
    GRADE_ROUNDING,
    GRADE_REFUSED,
    GRADE_UNEXPLAINED,
    GRADE_FAULT,
    GRADE_COUNT,
} fuzz_grade;

typedef struct {
    const char *name, *runtime; /* A runner's spec, or a pass, which has no runtime. */
    size_t models[GRADE_COUNT];
    size_t compared; /* The graphs of which it gave elements. */
    bool poisoned;   /* It ran with poison=1. */
} fuzz_tally;

/* Where random graphs have shown a fault. */
typedef struct {
    const fuzz_tally *tally;
    fuzz_grade grade;
    const char *pass; /* That the first had been through, or NULL. */
    const char *replay;
    LIST(uint64_t) seeds;
} fuzz_origin;

/* A group of nodes that is wrong together, and no smaller one is. */
typedef struct {
    trial_outcome outcome;
    const char *finding; /* What goes wrong. */
    const char *inside;  /* The bodies that it is in, or NULL. */
    const char *level; /* ONNX Runtime's lowest that has it, or NULL if that was not looked for. */
    name_list optimizers; /* Turning off any one of them mends it. */
    size_t iteration;     /* Of the inputs. */
    sketch around;
    /* What shows it. An element is wrong if it is off by more than atol + rtol * |expected|. */
    plumb_model *model;
    plumb_tensors *inputs, *expected;
    plumb_tensors *earlier; /* NULL, or inputs on which the model must have been run before. */
    double atol, rtol;
    double excess;       /* The largest error, over what rounding explains. */
    fuzz_origin *origin; /* NULL but for `debug fuzz`, whose faults may have no nodes. */
} fault;

/* A runtime may lack an operator that a random graph has. */
static inline bool fault_fails(const fault *f)
{
    return !f->origin || f->origin->grade != GRADE_REFUSED;
}

/* A tensor in the charts. What is not known is NaN. */
typedef struct {
    const char *name;
    size_t depth;
    bool marked;         /* Its node is a culprit, or is kept. */
    double alone, whole; /* Its error from its own node, and from all before it too. */
    double least, most;  /* Its magnitudes, leaving out zero. */
} tensor_point;

typedef struct {
    const char *key;
    size_t nodes; /* In the candidate, or kept in it. */
    trial_outcome outcome;
    double atol; /* That it would need. NaN if none would do, or a check judged. */
} trial_row;

struct plumb_diagnosis {
    arena pool;
    const char *command, *model;
    bool passed, stopped;
    /* For blame "sound", "fault", "rounding" or "unexplained". For the others "found" or "none". */
    const char *verdict;
    const char *summary;
    name_list hints, warnings;
    name_list unchecked; /* What a pass does not cover. Empty for any other outcome. */
    const char *specs[2], *runtimes[2]; /* The trusted runner and the other. NULL if none ran. */
    size_t trials;
    const char *state; /* The file that it was saved to, or NULL. */
    double passing_atol, passing_rtol;
    LIST(plumb_named_node) nodes;
    LIST(fault) faults;
    LIST(tensor_point) points;
    plumb_dtype limits; /* The type that the ranges are held against. */
    LIST(trial_row) log;
    size_t graphs;
    LIST(fuzz_tally) tallies;
    plumb_model *result, *good;
    plumb_data *inputs;
};

/* Sets a text from a format. */
plumb_error *diagnosis_say(plumb_diagnosis *d, const char **text, const char *format, ...)
    PLUMB_PRINTF(3);
plumb_error *diagnosis_hint(plumb_diagnosis *d, const char *format, ...) PLUMB_PRINTF(2);

#endif
