/* Changing a model through its program. Slots and steps are edited by pointer, in any order, and
 * the graph is then written anew from them: sorted, with names as the slots have them. */
#ifndef PASSES_EDIT_H
#define PASSES_EDIT_H

#include "graph/build.h"
#include "ops/infer.h"

/* Starts as {0}. Free its pool when done. */
typedef struct {
    arena pool;
    plumb_model *model;
    op_program *program;
    name_map value_names, node_names; /* How often each is in use, over all graphs. */
} editor;

plumb_error *editor_open(editor *e, plumb_model *model);
/* Writes the edits into the model, and opens it again. With `cleanup`, what no output needs goes.
 */
plumb_error *editor_commit(editor *e, bool cleanup);

/* Runs a pass on a copy of a model, which the caller then owns. */
typedef plumb_error *pass_function(editor *e, const void *options);
plumb_error *edit_copy(const plumb_model *model, pass_function *pass, const void *options,
                       plumb_model **out);

/* A convolution or a matrix product. */
static inline bool step_is_product(const op_step *step)
{
    return step_is(step, "Conv") || step_is(step, "ConvTranspose") || step_is(step, "Gemm") ||
           step_is(step, "MatMul");
}

/* A tensor of the main graph, or an error that suggests one. */
plumb_error *editor_find(const editor *e, const char *name, op_slot **out);
/* A new value named `base` and `suffix`, with a number after them if that is taken. */
plumb_error *editor_slot(editor *e, op_block *block, const char *base, const char *suffix,
                         op_slot **out);
/* Makes a slot a weight. It shares the tensor. */
plumb_error *editor_set_weight(editor *e, op_slot *slot, const plumb_tensor *value);
/* The same, described as the weight is that `from` has, if it has one. */
plumb_error *editor_derive_weight(editor *e, op_slot *slot, const plumb_tensor *value,
                                  const op_slot *from);
/* A new weight beside a step, from numbers of any real type. */
plumb_error *editor_numbers(editor *e, const op_step *beside, const char *suffix, plumb_dtype dtype,
                            int rank, const double *numbers, size_t count, op_slot **out);
/* A new node, named after its output, which may be NULL. */
plumb_error *editor_step(editor *e, op_block *block, const char *op, op_slot *const *inputs,
                         size_t count, op_slot *output, op_step **out);
/* Names a node `base`, with a number after it if that is taken. */
plumb_error *editor_name_node(editor *e, onnx_node *node, const char *base);
plumb_error *editor_cast(editor *e, op_slot *from, plumb_dtype dtype, op_slot *to);
/* Gives a step an input, and leaves out any between that and its last. */
plumb_error *editor_set_input(editor *e, op_step *step, size_t index, op_slot *slot);
/* Cuts a slot off from the node or weight that gave it. */
plumb_error *editor_detach(editor *e, op_slot *slot);
/* Swaps the names and declarations of two slots of one block. */
void slots_swap_names(op_slot *a, op_slot *b);

/* Renames each value in a body whose name another value has too. */
plumb_error *editor_name_apart(editor *e);
/* Puts a body's nodes in the place of its step. */
plumb_error *editor_splice(editor *e, op_step *step, op_block *body);
/* Does so for every call of a function, and commits. */
plumb_error *editor_inline_functions(editor *e);

#endif
