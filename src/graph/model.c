#include "graph/model.h"

#include "base/memory.h"

plumb_error *model_note_tensor(void *context, const pb_schema *schema, void *message)
{
    plumb_model *model = context;
    if (schema != &onnx_tensor_schema)
        return NULL;
    ((onnx_tensor *)message)->index = model->tensors.count;
    return LIST_ADD(&model->pool, &model->tensors, message);
}

static plumb_error *note_value(plumb_model *model, const char *name, onnx_value *declaration)
{
    size_t place = map_get(&model->value_places, name);
    if (!*name)
        return NULL;
    if (place >= model->declarations.count) {
        TRY(map_set(&model->pool, &model->value_places, name, model->value_names.count));
        TRY(LIST_ADD(&model->pool, &model->value_names, name));
        return LIST_ADD(&model->pool, &model->declarations, declaration);
    }
    onnx_value **known = &model->declarations.items[place];
    if (declaration && !(*known && (*known)->type))
        *known = declaration;
    return NULL;
}

plumb_error *model_index(plumb_model *model)
{
    const onnx_graph *graph = model->proto->graph;
    arena *pool = &model->pool;
    model->inputs = model->declarations = (value_list){0};
    model->input_names = model->output_names = model->value_names = (name_list){0};
    model->value_places = model->input_places = (name_map){0};
    for (size_t i = 0; i < graph->initializers.count; i++)
        TRY(note_value(model, graph->initializers.items[i]->name, NULL));
    for (size_t i = 0; i < graph->sparse_initializers.count; i++)
        TRY(note_value(model, onnx_sparse_name(graph->sparse_initializers.items[i]), NULL));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        onnx_value *input = graph->inputs.items[i];
        if (!map_has(&model->value_places, input->name)) {
            TRY(map_set(pool, &model->input_places, input->name, model->inputs.count));
            TRY(LIST_ADD(pool, &model->inputs, input));
            TRY(LIST_ADD(pool, &model->input_names, input->name));
        }
        TRY(note_value(model, input->name, input));
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        for (size_t k = 0; k < graph->nodes.items[i]->outputs.count; k++)
            TRY(note_value(model, graph->nodes.items[i]->outputs.items[k], NULL));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        TRY(note_value(model, graph->outputs.items[i]->name, graph->outputs.items[i]));
        TRY(LIST_ADD(pool, &model->output_names, graph->outputs.items[i]->name));
    }
    model->declared_outputs = model->output_names;
    for (size_t i = 0; i < graph->values.count; i++)
        if (map_has(&model->value_places, graph->values.items[i]->name))
            TRY(note_value(model, graph->values.items[i]->name, graph->values.items[i]));
    return NULL;
}

const char *plumb_model_name(const plumb_model *model)
{
    return model->path;
}

void plumb_model_free(plumb_model *model)
{
    while (model && --model->references == 0) {
        plumb_model *origin = model->origin;
        arena_free(&model->pool);
        memory_free(model);
        model = origin;
    }
}

static void release_model(void *model)
{
    plumb_model_free(model);
}

plumb_error *model_keep(arena *pool, plumb_model *model)
{
    return arena_own(pool, release_model, model);
}

static plumb_error *fill_copy(plumb_model *copy, const onnx_model *proto)
{
    pb_decoder cloner = {&copy->pool, NULL, model_note_tensor, copy};
    TRY(pb_clone(&cloner, &onnx_model_schema, proto, (void **)&copy->proto));
    return model_index(copy);
}

plumb_error *model_copy(const plumb_model *model, const onnx_model *proto, plumb_model **out)
{
    plumb_model *copy = *out = memory_zeroed(1, sizeof **out);
    if (!copy)
        return error_no_memory();
    *copy = (plumb_model){.references = 1, (plumb_model *)model, model->path, model->file};
    copy->inner_marks = model->inner_marks;
    copy->engine = model->engine;
    copy->graphdef = model->graphdef;
    copy->origin->references++;
    plumb_error *err = fill_copy(copy, proto);
    if (err) {
        plumb_model_free(copy);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_model_copy(const plumb_model *model, plumb_model **out)
{
    TRY(model_copy(model, model->proto, out));
    (*out)->declared_outputs = model->declared_outputs;
    return NULL;
}

plumb_error *model_copy_in(arena *pool, const plumb_model *model, plumb_model **out)
{
    TRY(model_copy(model, model->proto, out));
    return model_keep(pool, *out);
}

plumb_names plumb_model_inputs(const plumb_model *model)
{
    return names_of(&model->input_names);
}

plumb_names plumb_model_outputs(const plumb_model *model)
{
    return names_of(&model->output_names);
}

onnx_value *model_declaration(const plumb_model *model, const char *name)
{
    size_t place = map_get(&model->value_places, name);
    return place == NOT_FOUND ? NULL : model->declarations.items[place];
}

onnx_value *model_fed_input(const plumb_model *model, const char *name)
{
    size_t place = map_get(&model->input_places, name);
    return place == NOT_FOUND ? NULL : model->inputs.items[place];
}
