/* What the files of `debug blame` share. */
#ifndef DEBUG_BLAME_H
#define DEBUG_BLAME_H

#include "debug/part.h"
#include "debug/rounding.h"
#include "debug/search.h"

enum { TRUSTED, SUSPECT };

/* The search in one graph: the model, or a body of it as a model of its own.
 *
 * A unit is a node of the suspect's graph that gives a tensor for which the trusted runner has a
 * value. The nodes between units go along with the units that read from them. */
typedef struct {
    arena pool;
    search *s;
    const char *specs[2];
    part_source sources[2];
    plumb_dtype rounding;
    /* How the suspect ends on the whole, if it gives no outputs. Only if it refuses that is a part
     * at fault that it refuses. */
    trial_outcome failure;
    const char *inside; /* NULL for the model itself. */
    digest identity;
    kept_runtime kept; /* The trusted runner's. */
    plumb_model *marked;
    bool quantized; /* Only the suspect's graph is. */
    bool excused;   /* Quantizing has explained an error, whose nodes are left out all the same. */
    bool wary;      /* Haste has misled it, or would. */
    bool *cleared;  /* For each step: it has been blamed, and is left out from here on. */
    bool *blamed_outputs; /* For each of the suspect's: no node computes it, and it has been blamed.
                           */

    /* For the iteration at hand. The arrays have an item for each of the suspect's slots. */
    arena sample;
    size_t iteration;
    digest sample_identity;
    const plumb_tensors *inputs;
    plumb_tensors *truth;
    /* NULL, or the same of the iteration before, on which each part is then run first. */
    const plumb_tensors *earlier_inputs, *earlier_truth;
    const char **true_names; /* NULL where the trusted runner has no value. */
    bool *cut;               /* It has one, and that is a tensor. */
    const plumb_tensor **frozen;
    step_list units;
    step_list
        constants;  /* Those that follow from weights alone. Their readers go on computing them. */
    size_t mended;  /* How many of those have been blamed, and are frozen at their true values. */
    double *errors; /* From its own node, or from the culprits that give it. May be NULL. */
    double timeout_s;
} hunt;

static inline const part_source *suspect_of(const hunt *h)
{
    return &h->sources[SUSPECT];
}

static inline bool has_two_models(const hunt *h)
{
    return h->sources[TRUSTED].model != h->sources[SUSPECT].model;
}

/* Some units, to be run by the suspect on the trusted runner's values. */
typedef struct {
    const hunt *h;
    step_list units;
    bool apart; /* Each is fed those values, and not what the others give. */
    bool probed;
    bool hasty; /* An error far past plain rounding counts without the costly measuring of noise. */
    const char *spec; /* NULL is the suspect's. */
} group;

/* A trial's figures are these, for each tensor that it judged. */
typedef struct {
    double slot;
    double error, allowed; /* NaN if it cannot be judged. */
    double largest, scale;
} verdict;

static inline size_t verdict_count(const trial *t)
{
    return t->result.figures.count / (sizeof(verdict) / sizeof(double));
}

verdict verdict_at(const trial *t, size_t index);
/* NULL if the figures, which may come from a file, name none. */
op_slot *verdict_slot(const hunt *h, verdict v);

/* Puts the errors of a trial into the hunt's `errors`. */
void note_errors(const hunt *h, const trial *t);

/* blame_truth.c */

/* The caller has set all up to `inside`, but for the sources. */
plumb_error *hunt_open(hunt *h, const plumb_model *trusted, const plumb_model *suspect);
/* Has the trusted runner give every tensor of an iteration. */
plumb_error *hunt_take_sample(hunt *h, size_t iteration, const plumb_tensors *trusted,
                              const plumb_tensors *suspect);
/* The same for the iteration before it, which is kept beside that. */
plumb_error *hunt_take_earlier(hunt *h, const plumb_tensors *trusted, const plumb_tensors *suspect);
/* Leaves a unit out from here on. */
void hunt_clear(hunt *h, const op_step *step);
void hunt_close(hunt *h);

/* blame_trial.c */

/* The group must last until the trial has run. */
trial group_trial(arena *pool, const group *g);
bool trial_shows_fault(const hunt *h, const trial *t);
/* "comes out as float32 (2,), and should be ..." */
void describe_other_shape(buffer *text, const plumb_tensor *found, const plumb_tensor *truth);

typedef struct {
    part p;
    part_model built;
    plumb_tensors *inputs, *earlier; /* The second may be NULL. */
    bool *unfit; /* For each slot: it is fed, and overflows the type that the suspect takes. */
} fed_part;

plumb_error *group_build(arena *pool, const group *g, fed_part *out);

/* blame_hunt.c */

typedef struct {
    double largest; /* The distance that is left at the outputs, once the culprits are mended. */
    double allowed; /* The error there that rounding explains. */
    bool partial;   /* Some of the model could not be judged. */
    const op_slot
        *changed; /* An output that no node computes, and that is wrong only in the whole. */
} hunt_rest;

/* Adds the faults that the iteration shows. Unless `thorough`, none is looked for if the whole
 * graph is within rounding.  */
plumb_error *hunt_faults(hunt *h, bool thorough, hunt_rest *out);

/* blame_given.c */

/* Adds a fault for each weight or input that is an output, and that the suspect hands back changed
 * even from a model of nothing else. `found` is what it gave for the whole model. */
plumb_error *hunt_given_outputs(hunt *h, const plumb_tensors *found, hunt_rest *rest);

/* blame_body.c */

/* Hunts in the bodies of a unit that is wrong alone. */
plumb_error *hunt_inside(hunt *h, op_step *step);

/* blame_fault.c */

/* Adds the fault that a group's trial has shown. */
plumb_error *fault_add(hunt *h, const group *g, const trial *t);

/* blame_optimizer.c */

/* If the suspect is ONNX Runtime, finds which of its optimizations bring the fault in. */
plumb_error *fault_find_optimizer(const group *g, fault *f);

#endif
