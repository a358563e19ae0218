/* The field numbers are those of onnx.proto. */
#include "graph/onnx.h"

#include <inttypes.h>

#include "base/text.h"

static const pb_schema type_schema;

/* clang-format off */
const pb_schema onnx_entry_schema = PB_SCHEMA(onnx_entry,
    PB_ONE(onnx_entry, 1, PB_STRING, key, NULL),
    PB_ONE(onnx_entry, 2, PB_STRING, value, NULL));

static const pb_schema opset_schema = PB_SCHEMA(onnx_opset,
    PB_ONE(onnx_opset, 1, PB_STRING, domain, NULL),
    PB_ONE(onnx_opset, 2, PB_INT, version, NULL));

static const pb_schema dim_schema = {sizeof(onnx_dim), PB_FIELDS(
    PB_ONE(onnx_dim, ONNX_DIM_VALUE, PB_INT, value, NULL),
    PB_ONE(onnx_dim, 2, PB_STRING, symbol, NULL)), PB_CHOICE};

static const pb_schema shape_schema = PB_SCHEMA(onnx_shape,
    PB_MANY(onnx_shape, 1, PB_MESSAGE, dims, &dim_schema));

static const pb_schema tensor_type_schema = PB_SCHEMA(onnx_tensor_type,
    PB_ONE(onnx_tensor_type, 1, PB_INT, dtype, NULL),
    PB_ONE(onnx_tensor_type, 2, PB_MESSAGE, shape, &shape_schema));

static const pb_schema container_schema = PB_SCHEMA(onnx_container,
    PB_ONE(onnx_container, 1, PB_MESSAGE, element, &type_schema));

static const pb_schema map_schema = PB_SCHEMA(onnx_container,
    PB_ONE(onnx_container, 1, PB_INT, key_dtype, NULL),
    PB_ONE(onnx_container, 2, PB_MESSAGE, element, &type_schema));

static const pb_schema type_schema = {sizeof(onnx_type), PB_FIELDS(
    PB_ONE(onnx_type, 1, PB_MESSAGE, tensor, &tensor_type_schema),
    PB_ONE(onnx_type, 4, PB_MESSAGE, sequence, &container_schema),
    PB_ONE(onnx_type, 5, PB_MESSAGE, map, &map_schema),
    PB_ONE(onnx_type, 8, PB_MESSAGE, sparse, &tensor_type_schema),
    PB_ONE(onnx_type, 9, PB_MESSAGE, optional, &container_schema)), PB_CHOICE};

const pb_schema onnx_value_schema = PB_SCHEMA(onnx_value,
    PB_ONE(onnx_value, 1, PB_STRING, name, NULL),
    PB_ONE(onnx_value, 2, PB_MESSAGE, type, &type_schema));

const pb_schema onnx_tensor_schema = PB_SCHEMA(onnx_tensor,
    PB_MANY(onnx_tensor, 1, PB_INT, dims, NULL),
    PB_ONE(onnx_tensor, 2, PB_INT, dtype, NULL),
    PB_MANY(onnx_tensor, 4, PB_PACKED_32, floats, NULL),
    PB_MANY(onnx_tensor, 5, PB_PACKED_VARINT, int32s, NULL),
    PB_MANY(onnx_tensor, 6, PB_BYTES, strings, NULL),
    PB_MANY(onnx_tensor, 7, PB_PACKED_VARINT, int64s, NULL),
    PB_ONE(onnx_tensor, ONNX_TENSOR_NAME, PB_STRING, name, NULL),
    PB_ONE(onnx_tensor, ONNX_TENSOR_RAW, PB_BYTES, raw, NULL),
    PB_MANY(onnx_tensor, 10, PB_PACKED_64, doubles, NULL),
    PB_MANY(onnx_tensor, 11, PB_PACKED_VARINT, uint64s, NULL),
    PB_ONE(onnx_tensor, ONNX_TENSOR_DOC, PB_BYTES, doc, NULL),
    PB_MANY(onnx_tensor, 13, PB_MESSAGE, external, &onnx_entry_schema),
    PB_ONE(onnx_tensor, ONNX_TENSOR_LOCATION, PB_INT, is_external, NULL));

const pb_schema onnx_sequence_schema = PB_SCHEMA(onnx_sequence,
    PB_ONE(onnx_sequence, 1, PB_STRING, name, NULL),
    PB_MANY(onnx_sequence, 3, PB_MESSAGE, tensors, &onnx_tensor_schema),
    PB_ONE(onnx_sequence, 5, PB_MESSAGE, inner, &onnx_sequence_schema));

static const pb_schema sparse_schema = PB_SCHEMA(onnx_sparse,
    PB_ONE(onnx_sparse, 1, PB_MESSAGE, values, &onnx_tensor_schema),
    PB_ONE(onnx_sparse, 2, PB_MESSAGE, indices, &onnx_tensor_schema),
    PB_MANY(onnx_sparse, 3, PB_INT, dims, NULL));

const pb_schema onnx_attribute_schema = PB_SCHEMA(onnx_attribute,
    PB_ONE(onnx_attribute, 1, PB_STRING, name, NULL),
    PB_ONE(onnx_attribute, 2, PB_FLOAT, real, NULL),
    PB_ONE(onnx_attribute, 3, PB_INT, integer, NULL),
    PB_ONE(onnx_attribute, 4, PB_BYTES, text, NULL),
    PB_ONE(onnx_attribute, 5, PB_MESSAGE, tensor, &onnx_tensor_schema),
    PB_ONE(onnx_attribute, 6, PB_MESSAGE, graph, &onnx_graph_schema),
    PB_MANY(onnx_attribute, 7, PB_FLOAT, reals, NULL),
    PB_MANY(onnx_attribute, 8, PB_INT, integers, NULL),
    PB_MANY(onnx_attribute, 9, PB_BYTES, texts, NULL),
    PB_MANY(onnx_attribute, 10, PB_MESSAGE, tensors, &onnx_tensor_schema),
    PB_MANY(onnx_attribute, 11, PB_MESSAGE, graphs, &onnx_graph_schema),
    PB_ONE(onnx_attribute, 14, PB_MESSAGE, value_type, &type_schema),
    PB_ONE(onnx_attribute, 20, PB_INT, type, NULL),
    PB_ONE(onnx_attribute, 21, PB_STRING, reference, NULL),
    PB_ONE(onnx_attribute, 22, PB_MESSAGE, sparse, &sparse_schema),
    PB_MANY(onnx_attribute, 23, PB_MESSAGE, sparses, &sparse_schema));

const pb_schema onnx_node_schema = PB_SCHEMA(onnx_node,
    PB_MANY(onnx_node, 1, PB_STRING, inputs, NULL),
    PB_MANY(onnx_node, 2, PB_STRING, outputs, NULL),
    PB_ONE(onnx_node, 3, PB_STRING, name, NULL),
    PB_ONE(onnx_node, 4, PB_STRING, op, NULL),
    PB_MANY(onnx_node, 5, PB_MESSAGE, attributes, &onnx_attribute_schema),
    PB_ONE(onnx_node, 7, PB_STRING, domain, NULL),
    PB_ONE(onnx_node, 8, PB_STRING, overload, NULL));

const pb_schema onnx_graph_schema = PB_SCHEMA(onnx_graph,
    PB_MANY(onnx_graph, 1, PB_MESSAGE, nodes, &onnx_node_schema),
    PB_ONE(onnx_graph, 2, PB_STRING, name, NULL),
    PB_MANY(onnx_graph, 5, PB_MESSAGE, initializers, &onnx_tensor_schema),
    PB_MANY(onnx_graph, 11, PB_MESSAGE, inputs, &onnx_value_schema),
    PB_MANY(onnx_graph, 12, PB_MESSAGE, outputs, &onnx_value_schema),
    PB_MANY(onnx_graph, 13, PB_MESSAGE, values, &onnx_value_schema),
    PB_MANY(onnx_graph, 15, PB_MESSAGE, sparse_initializers, &sparse_schema));

static const pb_schema function_schema = PB_SCHEMA(onnx_function,
    PB_ONE(onnx_function, 1, PB_STRING, name, NULL),
    PB_MANY(onnx_function, 4, PB_STRING, inputs, NULL),
    PB_MANY(onnx_function, 5, PB_STRING, outputs, NULL),
    PB_MANY(onnx_function, 7, PB_MESSAGE, nodes, &onnx_node_schema),
    PB_MANY(onnx_function, 9, PB_MESSAGE, opsets, &opset_schema),
    PB_ONE(onnx_function, 10, PB_STRING, domain, NULL),
    PB_MANY(onnx_function, 11, PB_MESSAGE, defaults, &onnx_attribute_schema),
    PB_ONE(onnx_function, 13, PB_STRING, overload, NULL));

const pb_schema onnx_model_schema = PB_SCHEMA(onnx_model,
    PB_ONE(onnx_model, 1, PB_INT, ir_version, NULL),
    PB_ONE(onnx_model, 2, PB_BYTES, producer, NULL),
    PB_ONE(onnx_model, 3, PB_BYTES, producer_version, NULL),
    PB_ONE(onnx_model, ONNX_MODEL_DOC, PB_BYTES, doc, NULL),
    PB_ONE(onnx_model, 7, PB_MESSAGE, graph, &onnx_graph_schema),
    PB_MANY(onnx_model, 8, PB_MESSAGE, opsets, &opset_schema),
    PB_MANY(onnx_model, 14, PB_MESSAGE, metadata, &onnx_entry_schema),
    PB_MANY(onnx_model, 25, PB_MESSAGE, functions, &function_schema));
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

int64_t node_int(const onnx_node *node, const char *name, int64_t otherwise)
{
    const onnx_attribute *attribute = onnx_find_attribute(node, name);
    return attribute ? attribute->integer : otherwise;
}

float node_real(const onnx_node *node, const char *name, float otherwise)
{
    const onnx_attribute *attribute = onnx_find_attribute(node, name);
    return attribute ? attribute->real : otherwise;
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
