/* What the passes share, and those that others are built from. Each of those commits its edits. */
#ifndef PASSES_PASSES_H
#define PASSES_PASSES_H

#include "passes/edit.h"
#include "plumb/rewrite.h"

plumb_error *fold_constants(editor *e, const plumb_sanitize_options *options);
/* Brings ONNX's own operators up to an opset, if they are below it. Functions are inlined. */
plumb_error *raise_opset(editor *e, int opset);
/* The type that a spec gives, with what it leaves unsaid from `known`. NULL if that is not enough.
 */
plumb_error *type_of_spec(plumb_model *model, const plumb_tensor_spec *spec, const onnx_type *known,
                          onnx_type **out);
/* Whether an input of a step is a length that the data decides, with no cap. */
bool is_unbounded_size(const op_step *step, size_t input);

/* For each step, whether the options keep it in float32. A name that matches nothing is an error.
 */
plumb_error *kept_steps(editor *e, const plumb_precision_options *options, bool **out);
/* Is asked, in the graph's order, about each node that would be lowered, and may keep it float32.
 */
typedef struct {
    plumb_error *(*keeps)(void *context, const op_step *step, bool *kept);
    void *context;
} step_choice;

/* The opset that a model is raised to for a type. */
int lowering_opset(const op_program *program, plumb_dtype dtype);
/* To float16 or bfloat16. `choice` may be NULL. */
plumb_error *model_to_half(const plumb_model *model, const plumb_precision_options *options,
                           const step_choice *choice, plumb_model **out);

/* Nodes that are given a type of their own, beside the usual one. Starts as {0}. */
typedef struct {
    name_list usual, kept; /* The second are all that have another. */
    name_list halves[2];   /* Of those, the ones for float16 and for bfloat16. */
} precisions;

/* `word` is NODE:TYPE, and `usual` PLUMB_UNDEFINED if the model is not lowered. */
plumb_error *precisions_add(arena *pool, const char *word, plumb_dtype usual, precisions *into);
/* Reads such words, and adds the nodes with another type to those that the options keep. */
plumb_error *precisions_read(arena *pool, plumb_names words, plumb_precision_options *options,
                             precisions *out);
/* That the model has each of the nodes. */
plumb_error *precisions_check(const plumb_model *model, const precisions *given);
/* Lowers those for the two half types. The arena owns the new model. */
plumb_error *precisions_apply(arena *pool, const precisions *given, const plumb_observer *observer,
                              const plumb_model **model);

typedef struct {
    const plumb_precision_options *options;
    /* Gives each of the tensors, which the model has, its scale. */
    plumb_error *(*calibrate)(void *context, const plumb_model *model, plumb_names tensors,
                              float *scales);
    void *context;
    const step_choice *choice; /* May be NULL. With it, keeping every node is no error. */
} quantizing;

plumb_error *model_to_int8(const plumb_model *model, const quantizing *how, plumb_model **out);

#endif
