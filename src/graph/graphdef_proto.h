/* TensorFlow's messages, with the fields that Plumb reads, and the steps of reading them. */
#ifndef GRAPH_GRAPHDEF_PROTO_H
#define GRAPH_GRAPHDEF_PROTO_H

#include "graph/graphdef.h"

/* Any message of which only the name is read. */
typedef struct {
    pb_head head;
    const char *name;
} tf_named;

typedef struct {
    pb_head head;
    int64_t value;
} tf_number;

typedef struct {
    pb_head head;
    LIST(tf_number *) dims;
    int64_t unknown_rank;
} tf_shape;

typedef struct {
    pb_head head;
    int64_t type;
    tf_shape *shape;
    span content, float8s;
    span_list floats, doubles, int32s, int64s, uint64s, strings;
} tf_tensor;

/* An AttrValue, or the ListValue in one. */
typedef struct tf_value {
    pb_head head;
    struct tf_value *list;
    span_list texts;
    int_list integers, types;
    LIST(float) reals;
    LIST(tf_shape *) shapes;
    LIST(tf_tensor *) tensors;
    LIST(tf_named *) functions;
    const char *reference;
} tf_value;

typedef struct {
    pb_head head;
    const char *name;
    tf_value *value;
} tf_attribute;

typedef struct {
    pb_head head;
    const char *name, *op;
    name_list inputs;
    LIST(tf_attribute *) attributes;
} tf_node;

typedef struct {
    pb_head head;
    const char *name;
    LIST(tf_named *) inputs, outputs;
} tf_signature;

typedef struct {
    pb_head head;
    tf_signature *signature;
    LIST(tf_node *) nodes;
} tf_function;

typedef struct {
    pb_head head;
    LIST(tf_function *) functions;
} tf_library;

typedef struct {
    pb_head head;
    LIST(tf_node *) nodes;
    tf_library *library;
    tf_number *producer;
} tf_graph;

enum { TF_RESOURCE = 20, TF_VARIANT = 21 };

extern const pb_schema tf_graph_schema;

/* PLUMB_UNDEFINED for a type that Plumb lacks. */
plumb_dtype tf_dtype(int64_t type);
/* An attribute's values, whether it is a list or not. They are none if the node lacks it. */
const tf_value *tf_values(const tf_node *node, const char *name);

/* A reference to a tensor, or with an index of -1 to a node that must run first. */
typedef struct {
    size_t node;
    int64_t index;
} tf_port;

/* How a node is joined to the others, which a GraphDef leaves to TensorFlow's operators to say. */
typedef struct {
    LIST(tf_port) inputs;
    size_t output_count;
    bool is_read;
    size_t nesting; /* Not 0 inside a loop or a branch. */
} tf_links;

/* Gives one for each node, and the nodes in an order in which each follows its inputs. */
plumb_error *tf_link(arena *pool, const tf_graph *graph, tf_links **out, size_t **order);
/* TensorFlow's number for the type of an output, or 0 if only TensorFlow knows. */
int64_t tf_output_type(const tf_node *node, size_t index);

#endif
