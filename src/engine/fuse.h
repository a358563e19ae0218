/* What the files of the lowering share. */
#ifndef ENGINE_FUSE_H
#define ENGINE_FUSE_H

#include "engine/engine.h"

/* One or more nodes that together are a function of one value. */
typedef struct {
    plumb_instruction what;
    op_slot *x;
    op_step *root;
    step_list steps;
} activation;

/* The arrays have an item for each slot, or for each step. */
typedef struct {
    plumb_engine *e;
    arena *pool;      /* The engine's. */
    arena scratch;    /* For the time of the lowering. */
    inference *found; /* At the first profile's largest shapes. */
    bool *on_data;
    size_t *uses;     /* By what needs its elements. An output has one more. */
    op_step **reader; /* The last of those. */

    activation **ends_at, **starts_at; /* By its last step, and by its value. */
} lowering;

static inline const op_value *type_of(const lowering *w, const op_slot *slot)
{
    return inferred_value(w->found, slot);
}

static inline op_slot *step_input(const op_step *step, size_t index)
{
    return index < step->in.count ? step->in.items[index] : NULL;
}

static inline bool is_constant(const lowering *w, const op_slot *slot)
{
    return slot && !w->e->varies[slot->index];
}

static inline bool has_float8(const lowering *w, plumb_dtype dtype)
{
    return dtype_is_float8(dtype) && w->e->info.float8;
}

/* lower.c */

/* Whether it is in no layer yet, and a device could hold all that it reads and gives. */
bool step_is_free(const lowering *w, const op_step *step);
/* The free step that alone reads a value, and only once. NULL if there is none. */
op_step *only_reader(const lowering *w, const op_slot *slot);
/* Whether it gives its first input as it is. */
bool step_does_nothing(const lowering *w, const op_step *step);
/* How often the steps read the slot. */
size_t reads_by(const step_list *steps, const op_slot *slot);
bool same_shape(const lowering *w, const op_slot *a, const op_slot *b);
/* False unless it is a constant of one element. Accepts NULL. */
bool scalar_of(const lowering *w, const op_slot *slot, double *out);

plumb_error *layer_new(lowering *w, layer_role role, plumb_layer_kind kind, op_step *head,
                       layer **out);
/* The step that comes last is the root. */
plumb_error *layer_take(lowering *w, layer *l, op_step *step);
/* Accepts a NULL slot. With `as_weight`, a constant is handed to the device once. */
plumb_error *layer_feed(lowering *w, layer *l, op_slot *slot, operand_form form, bool as_weight);
/* A new float32 weight. */
plumb_error *weight_from(lowering *w, const double *numbers, size_t count,
                         const plumb_tensor **out);
/* `count` numbers from a constant that has as many, or only one. */
plumb_error *numbers_of_constant(lowering *w, const op_slot *slot, size_t count, double **out);

/* fuse_match.c */

typedef struct {
    op_slot *slots[26]; /* By the pattern's letters. */
    op_step *steps[24];
    size_t count;
} matching;

/* A pattern is OP(PATTERN,...), a letter for any value, or a number for a constant near it. The
 * nodes that it finds are free, and nothing else reads what is between them. */
bool fuse_match(const lowering *w, const char *pattern, op_step *root, matching *out);

/* fuse_chain.c */

plumb_error *find_activations(lowering *w);
bool step_is_elementwise(const lowering *w, const op_step *step);
/* Adds the program that computes `result` from the steps, and the inputs that it reads. `given` is
 * the slot that stands as value 0, or NULL. *fits is false if it would be too large. */
plumb_error *program_emit(lowering *w, layer *l, const step_list *steps, const op_slot *given,
                          op_slot *result, bool *fits);
plumb_error *fuse_chain(lowering *w, op_step *root);
/* y = factor * x + shift for each channel, if it is a batch norm that can be put so. */
plumb_error *batch_norm_terms(lowering *w, const op_step *step, double **factor, double **shift);

/* These leave a step alone that is not the start of what they know. */

/* fuse_product.c */
plumb_error *fuse_product(lowering *w, op_step *step);
/* fuse_block.c */
plumb_error *fuse_norm(lowering *w, op_step *step);
plumb_error *fuse_attention(lowering *w, op_step *step);
/* The axes of a Softmax or a Reduce operator. 0 if they are not constant. */
plumb_error *axes_of(lowering *w, const op_step *step, unsigned *out);

#endif
