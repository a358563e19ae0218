/* ONNX's messages, with the fields that Plumb reads. The others ride along in each `head`. */
#ifndef GRAPH_ONNX_H
#define GRAPH_ONNX_H

#include <sys/stat.h>

#include "base/buffer.h"
#include "format/protobuf.h"
#include "plumb/tensor.h"

typedef struct {
    pb_head head;
    const char *key, *value;
} onnx_entry;

typedef struct {
    pb_head head;
    const char *domain;
    int64_t version;
} onnx_opset;

typedef struct {
    pb_head head;
    int64_t value;
    const char *symbol;
} onnx_dim;

typedef struct {
    pb_head head;
    LIST(onnx_dim *) dims;
} onnx_shape;

typedef struct {
    pb_head head;
    int64_t dtype;
    onnx_shape *shape;
} onnx_tensor_type;

typedef struct onnx_type onnx_type;

/* A sequence, an optional or a map. */
typedef struct {
    pb_head head;
    int64_t key_dtype;
    onnx_type *element;
} onnx_container;

struct onnx_type {
    pb_head head;
    onnx_tensor_type *tensor, *sparse;
    onnx_container *sequence, *optional, *map;
};

typedef struct {
    pb_head head;
    const char *name;
    onnx_type *type;
} onnx_value;

/* A file that weights lie in, and what it was when it was mapped. */
typedef struct {
    blob *bytes;
    const char *path; /* With links resolved. NULL for a pipe. */
    struct stat status;
} weight_file;

typedef struct {
    pb_head head;
    const char *name;
    int_list dims;
    int64_t dtype, is_external;
    span doc, raw;
    span_list floats, int32s, strings, int64s, doubles, uint64s;
    LIST(onnx_entry *) external;
    /* Not in the message. */
    size_t index;            /* Among the model's tensors. */
    const weight_file *file; /* Holds `bytes`. NULL for external data that was left unopened. */
    span bytes;              /* Raw or external data. */
    bool repeats_last; /* As in TensorFlow, missing values equal the last, or zero if all are. */
} onnx_tensor;

typedef struct {
    pb_head head;
    onnx_tensor *values, *indices;
    int_list dims;
} onnx_sparse;

typedef struct onnx_graph onnx_graph;

typedef enum {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT = 2,
    ATTRIBUTE_STRING = 3,
    ATTRIBUTE_TENSOR = 4,
    ATTRIBUTE_GRAPH = 5,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS = 7,
    ATTRIBUTE_STRINGS = 8,
    ATTRIBUTE_SPARSE = 11,
    ATTRIBUTE_TYPE = 13,
} attribute_type;

typedef struct {
    pb_head head;
    const char *name, *reference;
    int64_t type, integer;
    float real;
    span text;
    onnx_tensor *tensor;
    onnx_sparse *sparse;
    onnx_graph *graph;
    onnx_type *value_type;
    LIST(float) reals;
    int_list integers;
    span_list texts;
    LIST(onnx_tensor *) tensors;
    LIST(onnx_sparse *) sparses;
    LIST(onnx_graph *) graphs;
} onnx_attribute;

typedef struct {
    pb_head head;
    const char *name, *op, *domain, *overload;
    name_list inputs, outputs;
    LIST(onnx_attribute *) attributes;
} onnx_node;

typedef LIST(onnx_node *) node_list;
typedef LIST(onnx_value *) value_list;
typedef LIST(onnx_opset *) opset_list;

struct onnx_graph {
    pb_head head;
    const char *name;
    node_list nodes;
    LIST(onnx_tensor *) initializers;
    LIST(onnx_sparse *) sparse_initializers;
    value_list inputs, outputs, values;
};

typedef struct {
    pb_head head;
    const char *name, *domain, *overload;
    name_list inputs, outputs;
    node_list nodes;
    opset_list opsets;
    LIST(onnx_attribute *) defaults;
} onnx_function;

typedef struct {
    pb_head head;
    int64_t ir_version;
    span producer, producer_version, doc;
    LIST(onnx_entry *) metadata;
    opset_list opsets;
    onnx_graph *graph;
    LIST(onnx_function *) functions;
} onnx_model;

/* SequenceProto and OptionalProto, as far as they hold tensors. Only test data has them. */
typedef struct onnx_sequence {
    pb_head head;
    const char *name;
    LIST(onnx_tensor *) tensors;
    struct onnx_sequence *inner; /* An optional's. */
} onnx_sequence;

/* The names of the files in a test_data_set folder, for fnmatch. */
#define TEST_DATA_FILE "*put_[0-9]*.pb"
/* How the doc string of a weight without its values starts. TensorRT reads the same. */
#define STRIPPED_MARK "TRT_WEIGHTLESS"

enum {
    ONNX_DIM_VALUE = 1,
    ONNX_TENSOR_NAME = 8,
    ONNX_TENSOR_RAW = 9,
    ONNX_TENSOR_DOC = 12,
    ONNX_TENSOR_LOCATION = 14,
    ONNX_MODEL_DOC = 6,
};

extern const pb_schema onnx_model_schema, onnx_tensor_schema, onnx_sequence_schema,
    onnx_value_schema, onnx_entry_schema, onnx_node_schema, onnx_attribute_schema,
    onnx_graph_schema;

/* A type number from a file, which may be no type: dtype_of takes any. */
plumb_dtype onnx_dtype(int64_t number);
/* The size, or -1 if it is symbolic or unknown. */
int64_t onnx_dim_size(const onnx_dim *dim);
/* The tensor type inside any optional and sequence, or NULL. `type` may be NULL. */
const onnx_tensor_type *onnx_element_type(const onnx_type *type, bool *in_sequence);
/* As a tuple, with symbols in quotes. */
void onnx_shape_text(buffer *out, const onnx_shape *shape);
/* NULL for a dimension that shares its size with no other. Some exporters write "?" for that. */
const char *onnx_dim_symbol(const onnx_dim *dim);
/* "" for ONNX's own domain, which has two names. */
const char *onnx_domain(const char *domain);
/* 0 if the domain is not imported. */
int onnx_opset_version(const opset_list *opsets, const char *domain);
bool onnx_is_constant(const onnx_node *node);
/* NULL if the node has none of that name. */
onnx_attribute *onnx_find_attribute(const onnx_node *node, const char *name);
/* The value of such an attribute, or `otherwise`. */
int64_t node_int(const onnx_node *node, const char *name, int64_t otherwise);
float node_real(const onnx_node *node, const char *name, float otherwise);
/* An attribute's subgraphs in turn, then NULL. */
const onnx_graph *onnx_subgraph(const onnx_attribute *attribute, size_t index);
const char *onnx_sparse_name(const onnx_sparse *sparse);

#endif
