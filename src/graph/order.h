/* Where each value stands in the main graph. */
#ifndef GRAPH_ORDER_H
#define GRAPH_ORDER_H

#include "graph/model.h"

typedef struct {
    const onnx_node *node; /* What computes it. */
    size_t node_index;     /* In the file. */
    size_t rank;           /* Above that of any value it depends on; else the file's order. */
    size_t depth;          /* The nodes on the longest path to it, constants aside. */
} value_origin;

typedef struct {
    LIST(value_origin) origins;
    name_map places;
} graph_order;

/* The result borrows from the model. */
plumb_error *graph_order_build(arena *pool, const plumb_model *model, graph_order *out);
/* Also knows the parts of a sequence or a map, such as `s[0]`. NULL if no node computes it. */
const value_origin *graph_order_find(const graph_order *order, const char *name);

/* map_get, where a part such as `s[0]` or `s.length` also finds its whole. */
size_t map_get_whole(const name_map *map, const char *name);

/* Whether any node depends on two of the inputs. Takes the nodes to be sorted, as ONNX requires. */
plumb_error *graph_inputs_meet(arena *pool, const plumb_model *model, bool *out);

#endif
