/* Choosing a model's outputs. */
#include "base/text.h"
#include "graph/model.h"

typedef struct {
    plumb_model *model;
    name_map settled; /* Chosen already, or excluded. */
    value_list outputs;
    name_list names;
} choice;

static plumb_error *check_known(const plumb_model *model, const char *name)
{
    if (map_has(&model->value_places, name))
        return NULL;
    return error_unknown_name("tensor", name, names_of(&model->value_names));
}

static plumb_error *choose(choice *chosen, const char *name)
{
    plumb_model *model = chosen->model;
    if (!*name || map_has(&chosen->settled, name))
        return NULL;
    /* Runtimes infer the type of an output that declares none. */
    onnx_value *value = model_declaration(model, name);
    if (!value) {
        if (!(value = pb_new(&model->pool, &onnx_value_schema)))
            return error_no_memory();
        value->name = model->value_names.items[map_get(&model->value_places, name)];
    }
    TRY(map_set(&model->pool, &chosen->settled, name, 0));
    TRY(LIST_ADD(&model->pool, &chosen->names, value->name));
    return LIST_ADD(&model->pool, &chosen->outputs, value);
}

plumb_error *plumb_model_mark_outputs(plumb_model *model, const plumb_marks *marks)
{
    onnx_graph *graph = model->proto->graph;
    choice chosen = {model};
    plumb_marks ours;
    TRY(options_copy(&ours, sizeof ours, marks));
    for (size_t i = 0; i < ours.exclude.count; i++) {
        TRY(check_known(model, ours.exclude.items[i]));
        TRY(map_set(&model->pool, &chosen.settled, ours.exclude.items[i], 0));
    }
    for (size_t i = 0; ours.all && i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        for (size_t k = 0; !onnx_is_constant(node) && k < node->outputs.count; k++)
            TRY(choose(&chosen, node->outputs.items[k]));
    }
    /* Marking all never drops an output, though it be a constant or an input. */
    plumb_names names = ours.all || !ours.names.count ? plumb_model_outputs(model) : ours.names;
    for (size_t i = 0; i < names.count; i++) {
        TRY(check_known(model, names.items[i]));
        TRY(choose(&chosen, names.items[i]));
    }
    if (!chosen.outputs.count && ours.exclude.count)
        return error_invalid("every output is excluded; keep at least one");
    graph->outputs = chosen.outputs;
    model->output_names = chosen.names;
    return NULL;
}

static plumb_error *type_of_tensor(arena *pool, const plumb_tensor *tensor, bool ranked,
                                   onnx_type **out)
{
    onnx_tensor_type *type;
    TRY(ARENA_NEW(pool, type, 1));
    type->dtype = tensor->dtype;
    if (ranked)
        TRY(ARENA_NEW(pool, type->shape, 1));
    /* The sizes are left open: they may be true of these inputs only. */
    for (int axis = 0; ranked && axis < tensor->rank; axis++) {
        onnx_dim *dim;
        TRY(ARENA_NEW(pool, dim, 1));
        dim->symbol = "";
        TRY(LIST_ADD(pool, &type->shape->dims, dim));
    }
    TRY(ARENA_NEW(pool, *out, 1));
    (*out)->tensor = type;
    return NULL;
}

plumb_error *model_type_outputs(plumb_model *model, const plumb_tensors *seen)
{
    const value_list *outputs = &model->proto->graph->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        onnx_value *output = outputs->items[i];
        const char *first = arena_printf(&model->pool, "%s[0]", output->name);
        if (!first)
            return error_no_memory();
        const plumb_tensor *tensor = plumb_tensors_find(seen, output->name);
        const plumb_tensor *element = plumb_tensors_find(seen, first);
        if (!output->type && tensor) {
            TRY(type_of_tensor(&model->pool, tensor, true, &output->type));
        } else if (!output->type && element) {
            onnx_container *sequence;
            TRY(ARENA_NEW(&model->pool, sequence, 1));
            TRY(type_of_tensor(&model->pool, element, false, &sequence->element));
            TRY(ARENA_NEW(&model->pool, output->type, 1));
            output->type->sequence = sequence;
        }
    }
    return NULL;
}
