/* From TensorFlow's messages to a model. */
#include "graph/build.h"
#include "graph/graphdef_proto.h"

/* Before this version, a placeholder's empty shape meant any shape. */
enum { FIRST_WITH_SCALAR_PLACEHOLDERS = 22 };
/* Each is looked up among the others. No operator has a tenth of this. */
enum { MOST_ATTRIBUTES = 512 };

typedef struct {
    plumb_model *model;
    struct graphdef *facts;
    tf_graph *graph;
    tf_links *links;
    const tf_shape **shapes; /* Of each node's first output, where that is known. */
} reader;

bool graphdef_is_likely(span bytes)
{
    uint64_t size = 0;
    /* A node, its name, and then its operator. */
    for (int field = 0; field < 2; field++) {
        if (!span_starts(bytes, "\n"))
            return false;
        bytes = span_from(bytes, 1);
        if (!pb_varint(&bytes, &size))
            return false;
    }
    return size < bytes.size && bytes.data[size] == (2 << 3 | 2);
}

static plumb_error *type_new(plumb_model *model, int64_t type, const tf_shape *shape,
                             onnx_type **out)
{
    int_list dims = {0};
    for (size_t i = 0; shape && i < shape->dims.count; i++)
        TRY(LIST_ADD(&model->pool, &dims, shape->dims.items[i]->value));
    int rank = shape && !shape->unknown_rank ? (int)dims.count : -1;
    return tensor_type_new(model, tf_dtype(type), rank, dims.items, NULL, out);
}

static plumb_error *tensor_new(plumb_model *model, const char *name, const tf_tensor *from,
                               onnx_tensor **out)
{
    plumb_dtype dtype = tf_dtype(from->type);
    const onnx_tensor values = {
        /* TensorFlow does not pack the narrow types, so their bytes are not ONNX's. */
        .dtype = dtype >= PLUMB_UINT4 ? PLUMB_UNDEFINED : dtype,
        .raw = from->content.size ? from->content : from->float8s,
        .floats = from->floats,
        .doubles = from->doubles,
        .int32s = from->int32s,
        .int64s = from->int64s,
        .uint64s = from->uint64s,
        .strings = from->strings,
        .repeats_last = !from->content.size,
    };
    TRY(weight_alias(model, name, &values, out));
    for (size_t i = 0; from->shape && i < from->shape->dims.count; i++)
        TRY(LIST_ADD(&model->pool, &(*out)->dims, from->shape->dims.items[i]->value));
    if (!from->content.size || !(*out)->dtype || dtype == PLUMB_STRING ||
        from->content.size == onnx_tensor_size(*out))
        return NULL;
    return error_invalid("its values are more or fewer than its shape calls for");
}

static plumb_error *add_shape_text(plumb_model *model, const tf_shape *shape, span_list *texts)
{
    onnx_type *type;
    buffer text = {0};
    TRY(type_new(model, 0, shape, &type));
    onnx_shape_text(&text, type->tensor->shape);
    const char *kept = buffer_finish(&text, &model->pool);
    return kept ? LIST_ADD(&model->pool, texts, span_of(kept)) : error_no_memory();
}

static const char *type_name(int64_t type)
{
    return type == TF_RESOURCE  ? "resource"
           : type == TF_VARIANT ? "variant"
                                : plumb_dtype_name(tf_dtype(type));
}

/* ONNX has no attributes for types, shapes and functions, so those become text. */
static plumb_error *fill_lists(plumb_model *model, const tf_value *from, onnx_attribute *to)
{
    arena *pool = &model->pool;
    to->texts = from->texts;
    to->integers = from->integers;
    for (size_t i = 0; i < from->reals.count; i++)
        TRY(LIST_ADD(pool, &to->reals, from->reals.items[i]));
    for (size_t i = 0; i < from->types.count; i++)
        TRY(LIST_ADD(pool, &to->texts, span_of(type_name(from->types.items[i]))));
    for (size_t i = 0; i < from->functions.count; i++)
        TRY(LIST_ADD(pool, &to->texts, span_of(from->functions.items[i]->name)));
    for (size_t i = 0; i < from->shapes.count; i++)
        TRY(add_shape_text(model, from->shapes.items[i], &to->texts));
    for (size_t i = 0; i < from->tensors.count; i++) {
        onnx_tensor *tensor;
        TRY(tensor_new(model, "", from->tensors.items[i], &tensor));
        TRY(LIST_ADD(pool, &to->tensors, tensor));
    }
    return NULL;
}

static plumb_error *add_attribute(plumb_model *model, const char *name, const tf_value *from,
                                  onnx_node *node)
{
    onnx_attribute lists = {0}, *to;
    TRY(fill_lists(model, from->list ? from->list : from, &lists));
    attribute_type type = lists.texts.count   ? ATTRIBUTE_STRINGS
                          : lists.reals.count ? ATTRIBUTE_FLOATS
                                              : ATTRIBUTE_INTS;
    TRY(node_set(model, node, name, type, &to));
    to->reference = from->reference;
    if (from->list) {
        lists.name = to->name;
        lists.reference = "";
        lists.type = type;
        *to = lists;
    } else if (lists.tensors.count) {
        to->type = ATTRIBUTE_TENSOR;
        to->tensor = lists.tensors.items[0];
    } else if (lists.texts.count) {
        to->type = ATTRIBUTE_STRING;
        to->text = lists.texts.items[0];
    } else if (lists.reals.count) {
        to->type = ATTRIBUTE_FLOAT;
        to->real = lists.reals.items[0];
    } else if (lists.integers.count) {
        to->type = ATTRIBUTE_INT;
        to->integer = lists.integers.items[0];
    }
    return NULL;
}

/* It has no inputs and outputs yet. */
static plumb_error *add_node(plumb_model *model, const tf_node *from, node_list *nodes,
                             onnx_node **out)
{
    if (from->attributes.count > MOST_ATTRIBUTES)
        return error_invalid("it has more than %d attributes", MOST_ATTRIBUTES);
    TRY(node_new(model, from->op, from->name, out));
    for (size_t i = 0; i < from->attributes.count; i++) {
        const tf_attribute *attribute = from->attributes.items[i];
        if (attribute->value)
            TRY(add_attribute(model, attribute->name, attribute->value, *out));
    }
    return LIST_ADD(&model->pool, nodes, *out);
}

static plumb_error *port_name(const reader *r, tf_port port, const char **out)
{
    const char *node = r->graph->nodes.items[port.node]->name;
    *out = port.index < 0 ? arena_printf(&r->model->pool, "^%s", node)
                          : arena_printf(&r->model->pool, "%s:%d", node, (int)port.index);
    return *out ? NULL : error_no_memory();
}

static bool is_placeholder(const tf_node *node)
{
    return strcmp(node->op, "Placeholder") == 0 || strcmp(node->op, "PlaceholderV2") == 0;
}

static const tf_shape *shape_in(const tf_node *node, const char *attribute, size_t index)
{
    const tf_value *value = tf_values(node, attribute);
    return index < value->shapes.count ? value->shapes.items[index] : NULL;
}

static const tf_shape *first_shape(const reader *r, size_t index)
{
    const tf_node *node = r->graph->nodes.items[index];
    const tf_links *links = &r->links[index];
    const tf_shape *shape = shape_in(node, is_placeholder(node) ? "shape" : "_output_shapes", 0);
    if (is_placeholder(node) && shape && !shape->dims.count &&
        r->facts->producer < FIRST_WITH_SCALAR_PLACEHOLDERS)
        return NULL;
    if (!shape && strcmp(node->op, "Identity") == 0 && links->inputs.count &&
        links->inputs.items[0].index == 0)
        return r->shapes[links->inputs.items[0].node];
    return shape;
}

static plumb_error *declare(const reader *r, tf_port port, value_list *values)
{
    const tf_node *node = r->graph->nodes.items[port.node];
    size_t index = (size_t)port.index;
    const tf_shape *shape = index ? shape_in(node, "_output_shapes", index) : r->shapes[port.node];
    int64_t type = tf_output_type(node, index);
    const char *name;
    onnx_value *value;
    TRY(port_name(r, port, &name));
    TRY(declaration_new(r->model, name, &value));
    if (shape || tf_dtype(type))
        TRY(type_new(r->model, type, shape, &value->type));
    return LIST_ADD(&r->model->pool, values, value);
}

static plumb_error *add_weight(const reader *r, size_t index)
{
    const tf_value *value = tf_values(r->graph->nodes.items[index], "value");
    const char *name;
    onnx_tensor *tensor;
    if (!value->tensors.count)
        return error_invalid("it is a Const without a value");
    TRY(port_name(r, (tf_port){index}, &name));
    TRY(tensor_new(r->model, name, value->tensors.items[0], &tensor));
    return LIST_ADD(&r->model->pool, &r->model->proto->graph->initializers, tensor);
}

/* A GraphDef lists no outputs, so they are those of the nodes that nothing reads. */
static plumb_error *add_outputs(const reader *r, size_t index, onnx_node *node)
{
    onnx_graph *graph = r->model->proto->graph;
    const tf_links *links = &r->links[index];
    for (size_t k = 0; k < links->output_count; k++) {
        tf_port port = {index, (int64_t)k};
        int64_t type = tf_output_type(r->graph->nodes.items[index], k);
        bool hidden = links->nesting || type == TF_RESOURCE || type == TF_VARIANT;
        const char *name;
        TRY(port_name(r, port, &name));
        TRY(LIST_ADD(&r->model->pool, &node->outputs, name));
        if (hidden)
            TRY(map_set(&r->model->pool, &r->facts->hidden, name, 0));
        TRY(declare(r, port, hidden || links->is_read ? &graph->values : &graph->outputs));
    }
    return NULL;
}

static plumb_error *read_node(const reader *r, size_t index)
{
    const tf_node *from = r->graph->nodes.items[index];
    onnx_graph *graph = r->model->proto->graph;
    onnx_node *node;
    /* Freezing leaves such placeholders behind, and TensorFlow does not ask for them. */
    if (is_placeholder(from) && !r->links[index].is_read)
        return NULL;
    /* A function that was traced and not frozen takes its variables so. */
    bool captures = is_placeholder(from) && tf_output_type(from, 0) == TF_RESOURCE;
    if (is_placeholder(from) && !captures)
        return tf_output_type(from, 0) ? declare(r, (tf_port){index}, &graph->inputs)
                                       : error_invalid("it is a Placeholder without a type");
    if (strcmp(from->op, "Const") == 0)
        return add_weight(r, index);
    if (captures || strcmp(from->op, "Variable") == 0 || strcmp(from->op, "VariableV2") == 0 ||
        strcmp(from->op, "VarHandleOp") == 0)
        r->facts->variable = from->name;
    TRY(add_node(r->model, from, &graph->nodes, &node));
    for (size_t i = 0; i < r->links[index].inputs.count; i++) {
        const char *name;
        TRY(port_name(r, r->links[index].inputs.items[i], &name));
        TRY(LIST_ADD(&r->model->pool, &node->inputs, name));
    }
    return add_outputs(r, index, node);
}

static plumb_error *read_function(plumb_model *model, const tf_function *from)
{
    const tf_signature *signature = from->signature;
    onnx_function *function;
    if (!signature)
        return error_invalid("a function has no signature");
    TRY(ARENA_NEW(&model->pool, function, 1));
    *function = (onnx_function){.name = signature->name, .domain = "tensorflow", .overload = ""};
    for (size_t i = 0; i < signature->inputs.count; i++)
        TRY(LIST_ADD(&model->pool, &function->inputs, signature->inputs.items[i]->name));
    for (size_t i = 0; i < signature->outputs.count; i++)
        TRY(LIST_ADD(&model->pool, &function->outputs, signature->outputs.items[i]->name));
    for (size_t i = 0; i < from->nodes.count; i++) {
        onnx_node *node;
        TRY(add_node(model, from->nodes.items[i], &function->nodes, &node));
        node->inputs = from->nodes.items[i]->inputs;
        TRY(LIST_ADD(&model->pool, &node->outputs, node->name));
    }
    return LIST_ADD(&model->pool, &model->proto->functions, function);
}

static plumb_error *read_graph(reader *r)
{
    plumb_model *model = r->model;
    arena *pool = &model->pool;
    size_t *order;
    r->graph = pb_new(pool, &tf_graph_schema);
    model->proto = pb_new(pool, &onnx_model_schema);
    if (!r->graph || !model->proto || !(model->proto->graph = pb_new(pool, &onnx_graph_schema)))
        return error_no_memory();
    model->proto->producer = span_of("TensorFlow");
    TRY(ARENA_NEW(pool, r->facts, 1));
    model->graphdef = r->facts;
    TRY(pb_decode(&(pb_decoder){pool, model->file.bytes}, &tf_graph_schema,
                  blob_span(model->file.bytes), r->graph));
    const tf_graph *graph = r->graph;
    r->facts->producer = graph->producer ? graph->producer->value : 0;
    TRY(tf_link(pool, graph, &r->links, &order));
    if (!(r->shapes = arena_array(pool, graph->nodes.count, sizeof(tf_shape *))))
        return error_no_memory();
    for (size_t i = 0; i < graph->nodes.count; i++)
        r->shapes[order[i]] = first_shape(r, order[i]);
    for (size_t i = 0; i < graph->nodes.count; i++)
        TRY(plumb_error_wrap(read_node(r, i), "node '%s'", graph->nodes.items[i]->name));
    for (size_t i = 0; graph->library && i < graph->library->functions.count; i++)
        TRY(read_function(model, graph->library->functions.items[i]));
    return NULL;
}

plumb_error *graphdef_read(plumb_model *model)
{
    plumb_error *cause = read_graph(&(reader){model});
    if (!cause || plumb_error_code(cause) != PLUMB_INVALID)
        return cause;
    plumb_error *err = error_invalid(
        "the TensorFlow graph is cut short or damaged (%s); freeze or download it again",
        plumb_error_message(cause));
    plumb_error_free(cause);
    return err;
}
