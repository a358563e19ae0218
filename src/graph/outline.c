/* What the public interface shows of a model. */
#include "base/memory.h"
#include "graph/model.h"

typedef struct {
    plumb_outline shown;
    arena pool; /* Holds a copy of the model, from which the names are borrowed. */
} outline;

typedef LIST(onnx_entry *) entry_list;

/* No other code reads a node's metadata, so it stays among the fields that a load leaves unread. */
typedef struct {
    pb_head head;
    entry_list metadata;
} node_notes;

static const pb_schema node_notes_schema =
    PB_SCHEMA(node_notes, PB_MANY(node_notes, 9, PB_MESSAGE, metadata, &onnx_entry_schema));

static plumb_error *show_metadata(arena *pool, onnx_entry *const *entries, size_t count,
                                  plumb_metadata *out)
{
    name_list keys = {0}, values = {0};
    for (size_t i = 0; i < count; i++) {
        TRY(LIST_ADD(pool, &keys, entries[i]->key));
        TRY(LIST_ADD(pool, &values, entries[i]->value));
    }
    *out = (plumb_metadata){names_of(&keys), names_of(&values)};
    return NULL;
}

static plumb_error *show_node(arena *pool, const onnx_node *node, plumb_node *out)
{
    node_notes notes = {0};
    *out = (plumb_node){node->name, node->op, onnx_domain(node->domain), names_of(&node->inputs),
                        names_of(&node->outputs)};
    for (size_t i = 0; i < node->head.unknown.count; i++)
        TRY(plumb_error_wrap(
            pb_decode(&(pb_decoder){pool}, &node_notes_schema, node->head.unknown.items[i], &notes),
            "the metadata of node '%s'", node->name));
    return show_metadata(pool, notes.metadata.items, notes.metadata.count, &out->metadata);
}

static plumb_error *show_declaration(arena *pool, const onnx_value *value, plumb_declaration *out)
{
    const onnx_tensor_type *type = onnx_element_type(value->type, &out->is_sequence);
    int64_t *dims;
    const char **symbols;
    out->name = value->name;
    out->dtype = type ? onnx_dtype(type->dtype) : PLUMB_UNDEFINED;
    if (!type || !type->shape)
        return NULL;
    out->has_shape = true;
    out->rank = type->shape->dims.count;
    TRY(ARENA_NEW(pool, dims, out->rank));
    TRY(ARENA_NEW(pool, symbols, out->rank));
    for (size_t axis = 0; axis < out->rank; axis++) {
        dims[axis] = onnx_dim_size(type->shape->dims.items[axis]);
        symbols[axis] = dims[axis] < 0 ? onnx_dim_symbol(type->shape->dims.items[axis]) : NULL;
    }
    out->dims = dims;
    out->symbols = symbols;
    return NULL;
}

static plumb_error *show_declarations(arena *pool, const value_list *values,
                                      const plumb_declaration **out, size_t *count)
{
    plumb_declaration *shown;
    TRY(ARENA_NEW(pool, shown, values->count));
    for (size_t i = 0; i < values->count; i++)
        TRY(show_declaration(pool, values->items[i], &shown[i]));
    *out = shown;
    *count = values->count;
    return NULL;
}

static plumb_error *show_graph(arena *pool, const plumb_model *model, plumb_outline *out)
{
    const onnx_graph *graph = model->proto->graph;
    plumb_node *nodes;
    name_list weights = {0};
    TRY(show_declarations(pool, &model->inputs, &out->inputs, &out->input_count));
    TRY(show_declarations(pool, &graph->outputs, &out->outputs, &out->output_count));
    TRY(ARENA_NEW(pool, nodes, graph->nodes.count));
    for (size_t i = 0; i < graph->nodes.count; i++)
        TRY(show_node(pool, graph->nodes.items[i], &nodes[i]));
    out->nodes = nodes;
    out->node_count = graph->nodes.count;
    for (size_t i = 0; i < graph->initializers.count; i++)
        TRY(LIST_ADD(pool, &weights, graph->initializers.items[i]->name));
    for (size_t i = 0; i < graph->sparse_initializers.count; i++)
        TRY(LIST_ADD(pool, &weights, onnx_sparse_name(graph->sparse_initializers.items[i])));
    out->weights = names_of(&weights);
    return NULL;
}

static plumb_error *show_text(arena *pool, span text, const char **out)
{
    *out = text.size ? arena_text(pool, text.data, text.size) : "";
    return *out ? NULL : error_no_memory();
}

static plumb_error *show_model(arena *pool, const plumb_model *original, plumb_outline *out)
{
    plumb_model *model;
    plumb_opset *opsets;
    TRY(model_copy_in(pool, original, &model));
    const onnx_model *proto = model->proto;
    TRY(ARENA_NEW(pool, opsets, proto->opsets.count));
    for (size_t i = 0; i < proto->opsets.count; i++)
        opsets[i] = (plumb_opset){onnx_domain(proto->opsets.items[i]->domain),
                                  proto->opsets.items[i]->version};
    out->opsets = opsets;
    out->opset_count = proto->opsets.count;
    TRY(show_text(pool, proto->producer, &out->producer));
    TRY(show_text(pool, proto->producer_version, &out->producer_version));
    TRY(show_metadata(pool, proto->metadata.items, proto->metadata.count, &out->metadata));
    return show_graph(pool, model, out);
}

plumb_error *plumb_model_outline(const plumb_model *model, plumb_outline **out)
{
    outline *made = memory_zeroed(1, sizeof *made);
    *out = NULL;
    if (!made)
        return error_no_memory();
    plumb_error *err = show_model(&made->pool, model, &made->shown);
    if (err)
        plumb_outline_free(&made->shown);
    else
        *out = &made->shown;
    return plumb_error_wrap(err, "%s", model->path);
}

void plumb_outline_free(plumb_outline *shown)
{
    outline *made = (outline *)shown;
    if (made)
        arena_free(&made->pool);
    memory_free(made);
}
