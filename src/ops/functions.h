/* A model's functions: which one a node calls, and how much the calls stand for. */
#ifndef OPS_FUNCTIONS_H
#define OPS_FUNCTIONS_H

#include "base/map.h"
#include "graph/onnx.h"

typedef struct {
    const onnx_model *model;
    name_map places;
    char *key; /* Room for the longest. */
    size_t key_size;
} function_table;

/* Refuses a model whose graphs and calls nest too deep or expand to too much, before any of that
 * is built. */
plumb_error *functions_read(arena *pool, const onnx_model *model, function_table *out);
/* NULL if the model defines none for the node. */
const onnx_function *function_of(const function_table *table, const onnx_node *node);
/* NULL if the function has no default of that name. */
const onnx_attribute *function_default(const onnx_function *function, const char *name);

#endif
