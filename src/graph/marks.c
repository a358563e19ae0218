/* Choosing a model's outputs. */
#include "base/text.h"
#include "graph/graphdef.h"
#include "graph/model.h"

typedef struct {
    plumb_model *model;
    name_map settled; /* Chosen already, or excluded. */
    value_list outputs;
    name_list names, inner;
    name_map inner_values; /* Filled when a name is not in the main graph. */
} choice;

/* The model's own spelling of a name. */
static const char *spelled(const plumb_model *model, const char *name)
{
    size_t place = map_get_any_port(&model->value_places, name);
    return place == NOT_FOUND ? name : model->value_names.items[place];
}

static plumb_error *check_known(const plumb_model *model, const char *name)
{
    if (map_has(&model->value_places, name))
        return NULL;
    return error_unknown_name("tensor", name, names_of(&model->value_names));
}

static plumb_error *note_inner_values(choice *chosen, const onnx_graph *graph, bool inside)
{
    arena *pool = &chosen->model->pool;
    for (size_t i = 0; inside && i < graph->inputs.count; i++)
        TRY(map_set(pool, &chosen->inner_values, graph->inputs.items[i]->name, 0));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        const onnx_graph *body;
        for (size_t k = 0; inside && k < node->outputs.count; k++)
            TRY(map_set(pool, &chosen->inner_values, node->outputs.items[k], 0));
        for (size_t a = 0; a < node->attributes.count; a++)
            for (size_t g = 0; (body = onnx_subgraph(node->attributes.items[a], g)); g++)
                TRY(note_inner_values(chosen, body, true));
    }
    return NULL;
}

static plumb_error *choose_inner(choice *chosen, const char *name)
{
    if (!chosen->inner_values.count)
        TRY(note_inner_values(chosen, chosen->model->proto->graph, false));
    if (!*name || !map_has(&chosen->inner_values, name))
        return check_known(chosen->model, name);
    const char *copy = arena_string(&chosen->model->pool, name);
    return copy ? LIST_ADD(&chosen->model->pool, &chosen->inner, copy) : error_no_memory();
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
        const char *name = spelled(model, ours.exclude.items[i]);
        TRY(check_known(model, name));
        TRY(map_set(&model->pool, &chosen.settled, name, 0));
    }
    for (size_t i = 0; ours.all && i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        for (size_t k = 0; !onnx_is_constant(node) && k < node->outputs.count; k++)
            if (!model->graphdef || !map_has(&model->graphdef->hidden, node->outputs.items[k]))
                TRY(choose(&chosen, node->outputs.items[k]));
    }
    /* Marking all never drops an output, though it be a constant or an input. */
    plumb_names names = ours.all || !ours.names.count ? plumb_model_outputs(model) : ours.names;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = spelled(model, names.items[i]);
        TRY((map_has(&model->value_places, name) ? choose : choose_inner)(&chosen, name));
    }
    /* A body runs only for an output that needs it. */
    for (size_t i = 0; chosen.inner.count == names.count && i < model->output_names.count; i++)
        TRY(choose(&chosen, model->output_names.items[i]));
    if (!chosen.outputs.count && ours.exclude.count)
        return error_invalid("every output is excluded; keep at least one");
    graph->outputs = chosen.outputs;
    model->output_names = chosen.names;
    model->inner_marks = chosen.inner;
    return NULL;
}
