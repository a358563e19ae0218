#include "graph/graphdef_proto.h"

static const pb_schema named_schema = PB_SCHEMA(tf_named, PB_ONE(tf_named, 1, PB_STRING, name));
static const pb_schema number_schema = PB_SCHEMA(tf_number, PB_ONE(tf_number, 1, PB_INT, value));

/* clang-format off */
static const pb_schema shape_schema = PB_SCHEMA(tf_shape,
    PB_MANY(tf_shape, 2, PB_MESSAGE, dims, &number_schema),
    PB_ONE(tf_shape, 3, PB_INT, unknown_rank));

/* A tensor fills only its type's field, so those that ONNX stores alike share a list. */
static const pb_schema tensor_schema = PB_SCHEMA(tf_tensor,
    PB_ONE(tf_tensor, 1, PB_INT, type),
    PB_ONE(tf_tensor, 2, PB_MESSAGE, shape, &shape_schema),
    PB_ONE(tf_tensor, 4, PB_BYTES, content),
    PB_MANY(tf_tensor, 5, PB_PACKED_32, floats),
    PB_MANY(tf_tensor, 6, PB_PACKED_64, doubles),
    PB_MANY(tf_tensor, 7, PB_PACKED_VARINT, int32s),
    PB_MANY(tf_tensor, 8, PB_BYTES, strings),
    PB_MANY(tf_tensor, 9, PB_PACKED_32, floats),
    PB_MANY(tf_tensor, 10, PB_PACKED_VARINT, int64s),
    PB_MANY(tf_tensor, 11, PB_PACKED_VARINT, int32s),
    PB_MANY(tf_tensor, 12, PB_PACKED_64, doubles),
    PB_MANY(tf_tensor, 13, PB_PACKED_VARINT, int32s),
    PB_MANY(tf_tensor, 16, PB_PACKED_VARINT, uint64s),
    PB_MANY(tf_tensor, 17, PB_PACKED_VARINT, uint64s),
    PB_ONE(tf_tensor, 18, PB_BYTES, float8s));

#define VALUE_FIELDS \
    PB_MANY(tf_value, 2, PB_BYTES, texts), \
    PB_MANY(tf_value, 3, PB_INT, integers), \
    PB_MANY(tf_value, 4, PB_FLOAT, reals), \
    PB_MANY(tf_value, 5, PB_INT, integers), \
    PB_MANY(tf_value, 6, PB_INT, types), \
    PB_MANY(tf_value, 7, PB_MESSAGE, shapes, &shape_schema), \
    PB_MANY(tf_value, 8, PB_MESSAGE, tensors, &tensor_schema)

static const pb_schema list_schema = PB_SCHEMA(tf_value, VALUE_FIELDS,
    PB_MANY(tf_value, 9, PB_MESSAGE, functions, &named_schema));

static const pb_schema value_schema = PB_SCHEMA(tf_value, VALUE_FIELDS,
    PB_ONE(tf_value, 1, PB_MESSAGE, list, &list_schema),
    PB_ONE(tf_value, 9, PB_STRING, reference),
    PB_MANY(tf_value, 10, PB_MESSAGE, functions, &named_schema));

static const pb_schema attribute_schema = PB_SCHEMA(tf_attribute,
    PB_ONE(tf_attribute, 1, PB_STRING, name),
    PB_ONE(tf_attribute, 2, PB_MESSAGE, value, &value_schema));

static const pb_schema node_schema = PB_SCHEMA(tf_node,
    PB_ONE(tf_node, 1, PB_STRING, name),
    PB_ONE(tf_node, 2, PB_STRING, op),
    PB_MANY(tf_node, 3, PB_STRING, inputs),
    PB_MANY(tf_node, 5, PB_MESSAGE, attributes, &attribute_schema));

static const pb_schema signature_schema = PB_SCHEMA(tf_signature,
    PB_ONE(tf_signature, 1, PB_STRING, name),
    PB_MANY(tf_signature, 2, PB_MESSAGE, inputs, &named_schema),
    PB_MANY(tf_signature, 3, PB_MESSAGE, outputs, &named_schema));

static const pb_schema function_schema = PB_SCHEMA(tf_function,
    PB_ONE(tf_function, 1, PB_MESSAGE, signature, &signature_schema),
    PB_MANY(tf_function, 3, PB_MESSAGE, nodes, &node_schema));

static const pb_schema library_schema = PB_SCHEMA(tf_library,
    PB_MANY(tf_library, 1, PB_MESSAGE, functions, &function_schema));

const pb_schema tf_graph_schema = PB_SCHEMA(tf_graph,
    PB_MANY(tf_graph, 1, PB_MESSAGE, nodes, &node_schema),
    PB_ONE(tf_graph, 2, PB_MESSAGE, library, &library_schema),
    PB_ONE(tf_graph, 4, PB_MESSAGE, producer, &number_schema));
/* clang-format on */

plumb_dtype tf_dtype(int64_t type)
{
    /* Its quantized types, 11 to 13, 15 and 16, are plain integers here. */
    static const plumb_dtype dtypes[] = {
        [1] = PLUMB_FLOAT32,
        PLUMB_FLOAT64,
        PLUMB_INT32,
        PLUMB_UINT8,
        PLUMB_INT16,
        PLUMB_INT8,
        PLUMB_STRING,
        PLUMB_COMPLEX64,
        PLUMB_INT64,
        PLUMB_BOOL,
        PLUMB_INT8,
        PLUMB_UINT8,
        PLUMB_INT32,
        PLUMB_BFLOAT16,
        PLUMB_INT16,
        PLUMB_UINT16,
        PLUMB_UINT16,
        PLUMB_COMPLEX128,
        PLUMB_FLOAT16,
        [22] = PLUMB_UINT32,
        PLUMB_UINT64,
        PLUMB_FLOAT8E5M2,
        PLUMB_FLOAT8E4M3FN,
        PLUMB_FLOAT8E4M3FNUZ,
        [28] = PLUMB_FLOAT8E5M2FNUZ,
        PLUMB_INT4,
        PLUMB_UINT4,
        PLUMB_INT2,
        PLUMB_UINT2,
    };
    return (uint64_t)type < COUNT_OF(dtypes) ? dtypes[type] : PLUMB_UNDEFINED;
}

const tf_value *tf_values(const tf_node *node, const char *name)
{
    static const tf_value none;
    /* They are a map, in which the last of a name counts. */
    for (size_t i = node->attributes.count; i-- > 0;) {
        const tf_value *value = node->attributes.items[i]->value;
        if (value && strcmp(node->attributes.items[i]->name, name) == 0)
            return value->list ? value->list : value;
    }
    return &none;
}
