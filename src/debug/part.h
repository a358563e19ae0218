/* Any set of nodes as a model of its own. It costs time in those nodes, and copies no weight. */
#ifndef DEBUG_PART_H
#define DEBUG_PART_H

#include "ops/infer.h"
#include "tensor/data.h"

/* A model that parts are cut from. Any number of threads may do that at once. */
typedef struct {
    const plumb_model *model;
    op_program *program;
    inference *found; /* Its types and shapes are those that a part's ends are declared with. */
    size_t *order;    /* For each step: above those that it reads from. */
    size_t *depths;   /* For each slot: the nodes on the longest path to it. */
} part_source;

plumb_error *source_open(arena *pool, const plumb_model *model, part_source *out);
/* Declares a slot so that a tensor fits it: with that one's type if none is known, and if its shape
 * is not known or is another, with open sizes. */
void source_learn(const part_source *source, const op_slot *slot, const plumb_tensor *tensor);
/* Declares a slot with the sizes of a tensor, or if this is not the first with those that all
 * share. */
void source_fix_shape(const part_source *source, const op_slot *slot, const plumb_tensor *tensor,
                      bool first);
/* Sorts steps so that they can run. */
void source_sort(const part_source *source, step_list *steps);

/* Whether a slot follows from weights alone. What computes it goes into each part that reads it. */
static inline bool slot_is_constant(const op_slot *slot)
{
    return slot->weight || slot->sparse || (slot->producer && !slot->depends && !slot->is_output);
}

/* Whether all that a step gives is. */
bool step_is_constant(const op_step *step);

typedef struct {
    step_list steps; /* Of one block. */
    slot_list outputs;
    /* These two have an item for each slot, and may be NULL. What is cut is fed to its readers even
     * if the part computes it. What is frozen becomes a weight where it would be an input. */
    const bool *cut;
    const plumb_tensor *const *frozen;
    bool probed; /* Each output passes through two Neg nodes, and so is none of its own node. */
    bool fixed_sizes; /* The model's own inputs are declared as inferred, and not as in the file. */
} part;

typedef struct {
    plumb_model *model;
    slot_list inputs;
    name_list outputs; /* A name for each of the part's. */
} part_model;

/* The arena owns the model. PLUMB_UNSUPPORTED if the type of an input is not known. */
plumb_error *part_build(arena *pool, const part_source *source, const part *p, part_model *out);
/* Copies a tensor, or all the parts of a sequence. *any says whether there was one, and may be
 * NULL. */
plumb_error *tensors_pick(const plumb_tensors *from, const char *name, bool with_length,
                          plumb_tensors *into, bool *any);

#endif
