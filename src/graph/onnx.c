/* The field numbers are those of onnx.proto. */
#include "graph/onnx.h"

#include <inttypes.h>

#include "base/text.h"

#define ONE(type, number, kind, member, ...) \
    {number, kind, false, offsetof(type, member), __VA_ARGS__}
#define MANY(type, number, kind, member, ...) \
    {number, kind, true, offsetof(type, member), __VA_ARGS__}
#define SCHEMA(type, ...) \
    { \
        sizeof(type), (const pb_field[]) \
        { \
            __VA_ARGS__, {0} \
        } \
    }

static const pb_schema type_schema;

/* clang-format off */
const pb_schema onnx_entry_schema = SCHEMA(onnx_entry,
    ONE(onnx_entry, 1, PB_STRING, key, NULL),
    ONE(onnx_entry, 2, PB_STRING, value, NULL));

static const pb_schema opset_schema = SCHEMA(onnx_opset,
    ONE(onnx_opset, 1, PB_STRING, domain, NULL),
    ONE(onnx_opset, 2, PB_INT, version, NULL));

static const pb_schema dim_schema = SCHEMA(onnx_dim,
    ONE(onnx_dim, ONNX_DIM_VALUE, PB_INT, value, NULL),
    ONE(onnx_dim, 2, PB_STRING, symbol, NULL));

static const pb_schema shape_schema = SCHEMA(onnx_shape,
    MANY(onnx_shape, 1, PB_MESSAGE, dims, &dim_schema));

static const pb_schema tensor_type_schema = SCHEMA(onnx_tensor_type,
    ONE(onnx_tensor_type, 1, PB_INT, dtype, NULL),
    ONE(onnx_tensor_type, 2, PB_MESSAGE, shape, &shape_schema));

static const pb_schema container_schema = SCHEMA(onnx_container,
    ONE(onnx_container, 1, PB_MESSAGE, element, &type_schema));

static const pb_schema map_schema = SCHEMA(onnx_container,
    ONE(onnx_container, 1, PB_INT, key_dtype, NULL),
    ONE(onnx_container, 2, PB_MESSAGE, element, &type_schema));

static const pb_schema type_schema = SCHEMA(onnx_type,
    ONE(onnx_type, 1, PB_MESSAGE, tensor, &tensor_type_schema),
    ONE(onnx_type, 4, PB_MESSAGE, sequence, &container_schema),
    ONE(onnx_type, 5, PB_MESSAGE, map, &map_schema),
    ONE(onnx_type, 8, PB_MESSAGE, sparse, &tensor_type_schema),
    ONE(onnx_type, 9, PB_MESSAGE, optional, &container_schema));

const pb_schema onnx_value_schema = SCHEMA(onnx_value,
    ONE(onnx_value, 1, PB_STRING, name, NULL),
    ONE(onnx_value, 2, PB_MESSAGE, type, &type_schema));

const pb_schema onnx_tensor_schema = SCHEMA(onnx_tensor,
    MANY(onnx_tensor, 1, PB_INT, dims, NULL),
    ONE(onnx_tensor, 2, PB_INT, dtype, NULL),
    MANY(onnx_tensor, 4, PB_PACKED_32, floats, NULL),
    MANY(onnx_tensor, 5, PB_PACKED_VARINT, int32s, NULL),
    MANY(onnx_tensor, 6, PB_BYTES, strings, NULL),
    MANY(onnx_tensor, 7, PB_PACKED_VARINT, int64s, NULL),
    ONE(onnx_tensor, ONNX_TENSOR_NAME, PB_STRING, name, NULL),
    ONE(onnx_tensor, ONNX_TENSOR_RAW, PB_BYTES, raw, NULL),
    MANY(onnx_tensor, 10, PB_PACKED_64, doubles, NULL),
    MANY(onnx_tensor, 11, PB_PACKED_VARINT, uint64s, NULL),
    ONE(onnx_tensor, ONNX_TENSOR_DOC, PB_BYTES, doc, NULL),
    MANY(onnx_tensor, 13, PB_MESSAGE, external, &onnx_entry_schema),
    ONE(onnx_tensor, ONNX_TENSOR_LOCATION, PB_INT, is_external, NULL));

const pb_schema onnx_sequence_schema = SCHEMA(onnx_sequence,
    ONE(onnx_sequence, 1, PB_STRING, name, NULL),
    MANY(onnx_sequence, 3, PB_MESSAGE, tensors, &onnx_tensor_schema),
    ONE(onnx_sequence, 5, PB_MESSAGE, inner, &onnx_sequence_schema));

static const pb_schema sparse_schema = SCHEMA(onnx_sparse,
    ONE(onnx_sparse, 1, PB_MESSAGE, values, &onnx_tensor_schema),
    ONE(onnx_sparse, 2, PB_MESSAGE, indices, &onnx_tensor_schema),
    MANY(onnx_sparse, 3, PB_INT, dims, NULL));

const pb_schema onnx_attribute_schema = SCHEMA(onnx_attribute,
    ONE(onnx_attribute, 1, PB_STRING, name, NULL),
    ONE(onnx_attribute, 2, PB_FLOAT, real, NULL),
    ONE(onnx_attribute, 3, PB_INT, integer, NULL),
    ONE(onnx_attribute, 4, PB_BYTES, text, NULL),
    ONE(onnx_attribute, 5, PB_MESSAGE, tensor, &onnx_tensor_schema),
    ONE(onnx_attribute, 6, PB_MESSAGE, graph, &onnx_graph_schema),
    MANY(onnx_attribute, 7, PB_FLOAT, reals, NULL),
    MANY(onnx_attribute, 8, PB_INT, integers, NULL),
    MANY(onnx_attribute, 9, PB_BYTES, texts, NULL),
    MANY(onnx_attribute, 10, PB_MESSAGE, tensors, &onnx_tensor_schema),
    MANY(onnx_attribute, 11, PB_MESSAGE, graphs, &onnx_graph_schema),
    ONE(onnx_attribute, 14, PB_MESSAGE, value_type, &type_schema),
    ONE(onnx_attribute, 20, PB_INT, type, NULL),
    ONE(onnx_attribute, 21, PB_STRING, reference, NULL),
    ONE(onnx_attribute, 22, PB_MESSAGE, sparse, &sparse_schema),
    MANY(onnx_attribute, 23, PB_MESSAGE, sparses, &sparse_schema));

const pb_schema onnx_node_schema = SCHEMA(onnx_node,
    MANY(onnx_node, 1, PB_STRING, inputs, NULL),
    MANY(onnx_node, 2, PB_STRING, outputs, NULL),
    ONE(onnx_node, 3, PB_STRING, name, NULL),
    ONE(onnx_node, 4, PB_STRING, op, NULL),
    MANY(onnx_node, 5, PB_MESSAGE, attributes, &onnx_attribute_schema),
    ONE(onnx_node, 7, PB_STRING, domain, NULL),
    ONE(onnx_node, 8, PB_STRING, overload, NULL));

const pb_schema onnx_graph_schema = SCHEMA(onnx_graph,
    MANY(onnx_graph, 1, PB_MESSAGE, nodes, &onnx_node_schema),
    ONE(onnx_graph, 2, PB_STRING, name, NULL),
    MANY(onnx_graph, 5, PB_MESSAGE, initializers, &onnx_tensor_schema),
    MANY(onnx_graph, 11, PB_MESSAGE, inputs, &onnx_value_schema),
    MANY(onnx_graph, 12, PB_MESSAGE, outputs, &onnx_value_schema),
    MANY(onnx_graph, 13, PB_MESSAGE, values, &onnx_value_schema),
    MANY(onnx_graph, 15, PB_MESSAGE, sparse_initializers, &sparse_schema));

static const pb_schema function_schema = SCHEMA(onnx_function,
    ONE(onnx_function, 1, PB_STRING, name, NULL),
    MANY(onnx_function, 4, PB_STRING, inputs, NULL),
    MANY(onnx_function, 5, PB_STRING, outputs, NULL),
    MANY(onnx_function, 7, PB_MESSAGE, nodes, &onnx_node_schema),
    MANY(onnx_function, 9, PB_MESSAGE, opsets, &opset_schema),
    ONE(onnx_function, 10, PB_STRING, domain, NULL),
    MANY(onnx_function, 11, PB_MESSAGE, defaults, &onnx_attribute_schema),
    ONE(onnx_function, 13, PB_STRING, overload, NULL));

const pb_schema onnx_model_schema = SCHEMA(onnx_model,
    ONE(onnx_model, 1, PB_INT, ir_version, NULL),
    ONE(onnx_model, 2, PB_BYTES, producer, NULL),
    ONE(onnx_model, 3, PB_BYTES, producer_version, NULL),
    ONE(onnx_model, ONNX_MODEL_DOC, PB_BYTES, doc, NULL),
    ONE(onnx_model, 7, PB_MESSAGE, graph, &onnx_graph_schema),
    MANY(onnx_model, 8, PB_MESSAGE, opsets, &opset_schema),
    MANY(onnx_model, 14, PB_MESSAGE, metadata, &onnx_entry_schema),
    MANY(onnx_model, 25, PB_MESSAGE, functions, &function_schema));
/* clang-format on */

plumb_dtype onnx_dtype(int64_t number)
{
    return (plumb_dtype)MIN(MAX(number, 0), INT32_MAX);
}

int64_t onnx_dim_size(const onnx_dim *dim)
{
    return pb_has(&dim->head, ONNX_DIM_VALUE) && dim->value >= 0 ? dim->value : -1;
}

const onnx_tensor_type *onnx_element_type(const onnx_type *type, bool *in_sequence)
{
    if (type && type->optional)
        type = type->optional->element;
    *in_sequence = type && type->sequence;
    if (*in_sequence)
        type = type->sequence->element;
    return type ? type->tensor : NULL;
}

void onnx_shape_text(buffer *out, const onnx_shape *shape)
{
    if (!shape) {
        buffer_puts(out, "None");
        return;
    }
    buffer_puts(out, "(");
    for (size_t i = 0; i < shape->dims.count; i++) {
        const onnx_dim *dim = shape->dims.items[i];
        buffer_puts(out, i ? ", " : "");
        if (*dim->symbol) {
            buffer_puts(out, "'");
            text_printable(out, dim->symbol, strlen(dim->symbol));
            buffer_puts(out, "'");
        } else {
            buffer_printf(out, "%" PRId64, onnx_dim_size(dim));
        }
    }
    buffer_puts(out, shape->dims.count == 1 ? ",)" : ")");
}

const char *onnx_dim_symbol(const onnx_dim *dim)
{
    const char *symbol = dim->symbol;
    bool unnamed =
        !*symbol || strchr(symbol, '?') || strcmp(symbol, "None") == 0 || strcmp(symbol, "-1") == 0;
    return unnamed ? NULL : symbol;
}

const char *onnx_domain(const char *domain)
{
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

int onnx_opset_version(const opset_list *opsets, const char *domain)
{
    for (size_t i = opsets->count; i-- > 0;)
        if (strcmp(onnx_domain(opsets->items[i]->domain), onnx_domain(domain)) == 0)
            return (int)MIN(MAX(opsets->items[i]->version, 0), INT32_MAX);
    return 0;
}

bool onnx_is_constant(const onnx_node *node)
{
    return strcmp(node->op, "Constant") == 0 && !*onnx_domain(node->domain);
}

onnx_attribute *onnx_find_attribute(const onnx_node *node, const char *name)
{
    for (size_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i]->name, name) == 0)
            return node->attributes.items[i];
    return NULL;
}

const onnx_graph *onnx_subgraph(const onnx_attribute *attribute, size_t index)
{
    if (attribute->graph && index-- == 0)
        return attribute->graph;
    return index < attribute->graphs.count ? attribute->graphs.items[index] : NULL;
}

const char *onnx_sparse_name(const onnx_sparse *sparse)
{
    return sparse->values ? sparse->values->name : "";
}
