/* Adding nodes by the names of tensors. */
#ifndef PASSES_INSERT_H
#define PASSES_INSERT_H

#include "passes/edit.h"
#include "plumb/rewrite.h"

/* Does not commit. The node is left without attributes if `options` has none. */
plumb_error *editor_insert(editor *e, const plumb_insert_options *options, onnx_node **out);
/* An attribute from words: one for a single value, or with `is_list` any number. They are integers
 * if all can be, else floats if all can be, else strings. `as_text` makes them strings anyway. */
plumb_error *node_set_words(plumb_model *model, onnx_node *node, const char *name,
                            plumb_names words, bool is_list, bool as_text);
/* Commits, and refuses a node of ONNX's own that has become invalid. */
plumb_error *editor_finish_inserting(editor *e, const onnx_node *inserted);

#endif
