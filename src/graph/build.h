/* Making the parts of a model, in its arena. Names are copied. */
#ifndef GRAPH_BUILD_H
#define GRAPH_BUILD_H

#include "graph/model.h"

plumb_error *node_new(plumb_model *model, const char *op, const char *name, onnx_node **out);
/* An empty attribute of that type, in the place of any that had the name. */
plumb_error *node_set(plumb_model *model, onnx_node *node, const char *name, attribute_type type,
                      onnx_attribute **out);
plumb_error *node_set_int(plumb_model *model, onnx_node *node, const char *name, int64_t value);
plumb_error *node_set_text(plumb_model *model, onnx_node *node, const char *name, const char *text);
void node_unset(onnx_node *node, const char *name);

/* Shares the tensor's bytes. */
plumb_error *weight_new(plumb_model *model, const char *name, const plumb_tensor *value,
                        onnx_tensor **out);
/* Gives a weight other values, or with NULL none, and keeps what describes it. */
plumb_error *weight_set(plumb_model *model, onnx_tensor *weight, const plumb_tensor *value);
/* A second weight that shares the first one's data. */
plumb_error *weight_alias(plumb_model *model, const char *name, const onnx_tensor *weight,
                          onnx_tensor **out);

/* It has no type yet. */
plumb_error *declaration_new(plumb_model *model, const char *name, onnx_value **out);
/* A negative rank or size is left open. `symbols` and any of its items may be NULL. */
plumb_error *tensor_type_new(plumb_model *model, plumb_dtype dtype, int rank, const int64_t *dims,
                             const char *const *symbols, onnx_type **out);
/* Imports the domain at that version, in the place of any other. */
plumb_error *model_set_opset(plumb_model *model, const char *domain, int version);

#endif
