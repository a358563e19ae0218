#include "passes/declare.h"

#include "graph/build.h"

static plumb_error *wrap_type(plumb_model *model, bool optional, onnx_type **type)
{
    onnx_container *container;
    TRY(ARENA_NEW(&model->pool, container, 1));
    container->element = *type;
    TRY(ARENA_NEW(&model->pool, *type, 1));
    *(optional ? &(*type)->optional : &(*type)->sequence) = container;
    return NULL;
}

static plumb_error *make_type(plumb_model *model, const op_value *value, const char *const *symbols,
                              onnx_type **out)
{
    *out = NULL;
    if (!value->dtype || (value->kind != VALUE_TENSOR && value->kind != VALUE_SEQUENCE))
        return NULL;
    TRY(tensor_type_new(model, value->dtype, value->rank, value->dims, symbols, out));
    if (value->kind == VALUE_SEQUENCE)
        TRY(wrap_type(model, false, out));
    return value->optional ? wrap_type(model, true, out) : NULL;
}

plumb_error *type_of_value(plumb_model *model, const dim_table *table, const op_value *value,
                           onnx_type **out)
{
    const char *symbols[OP_MAX_RANK] = {0};
    for (int axis = 0; table && axis < value->rank; axis++)
        symbols[axis] = dim_name(table, value->dims[axis]);
    return make_type(model, value, symbols, out);
}

static onnx_tensor_type *element_of(const onnx_type *type)
{
    bool in_sequence;
    return (onnx_tensor_type *)onnx_element_type(type, &in_sequence);
}

static bool lacks_type(const onnx_value *value)
{
    const onnx_type *type = value->type;
    if (type && type->tensor)
        return !type->tensor->dtype || !type->tensor->shape;
    return !type || (!type->sequence && !type->optional && !type->map && !type->sparse);
}

/* The names that a model gives to open sizes are part of its interface, and so they stay. */
static void merge_shapes(const onnx_shape *old, onnx_shape *found)
{
    for (size_t axis = 0; axis < found->dims.count; axis++) {
        onnx_dim *was = old->dims.items[axis], *now = found->dims.items[axis];
        if (onnx_dim_size(now) < 0 && (onnx_dim_size(was) >= 0 || onnx_dim_symbol(was)))
            found->dims.items[axis] = was;
        else
            now->head.unknown = was->head.unknown;
    }
}

static plumb_error *declare(plumb_model *model, const inference *found, const op_slot *slot,
                            onnx_value *declaration)
{
    onnx_tensor_type *old = element_of(declaration->type);
    onnx_type *type;
    TRY(type_of_value(model, &found->frame.dims, inferred_value(found, slot), &type));
    onnx_tensor_type *now = element_of(type);
    if (!now || !old) {
        declaration->type = type ? type : declaration->type;
        return NULL;
    }
    old->dtype = now->dtype;
    if (old->shape && now->shape && old->shape->dims.count == now->shape->dims.count)
        merge_shapes(old->shape, now->shape);
    old->shape = now->shape ? now->shape : old->shape;
    return NULL;
}

static plumb_error *declare_block(plumb_model *model, const inference *found, const op_block *block,
                                  declaring how)
{
    onnx_graph *graph = block->graph;
    value_list values = {0};
    for (size_t i = 0; i < block->outputs.count; i++)
        if (how != DECLARE_OUTPUTS || lacks_type(graph->outputs.items[i]))
            TRY(declare(model, found, block->outputs.items[i], graph->outputs.items[i]));
    if (how == DECLARE_OUTPUTS)
        return NULL;
    for (size_t i = 0; block->owner && how == DECLARE_AFRESH && i < block->inputs.count; i++)
        TRY(declare(model, found, block->inputs.items[i], graph->inputs.items[i]));
    for (size_t i = 0; i < block->slots.count; i++) {
        const op_slot *slot = block->slots.items[i];
        onnx_value *declaration = slot->declared;
        if (slot->is_input || slot->is_output || (!slot->producer && !declaration))
            continue;
        if (!declaration)
            TRY(declaration_new(model, slot->name, &declaration));
        TRY(declare(model, found, slot, declaration));
        if (declaration->type)
            TRY(LIST_ADD(&model->pool, &values, declaration));
    }
    graph->values = values;
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        for (size_t b = 0; !step->function && b < step->bodies.count; b++)
            TRY(declare_block(model, found, step->bodies.items[b], how));
    }
    return NULL;
}

/* Sizes that follow from the inputs may no longer hold. Ranks and names do. */
static void forget_sizes(const op_program *program)
{
    for (size_t i = 0; i < program->slots.count; i++) {
        const op_slot *slot = program->slots.items[i];
        bool given = slot->is_input && !slot->block->owner;
        onnx_tensor_type *type = slot->declared && !given && !slot->block->call
                                     ? element_of(slot->declared->type)
                                     : NULL;
        for (size_t axis = 0;
             type && type->shape && slot->depends && axis < type->shape->dims.count; axis++) {
            type->shape->dims.items[axis]->head.present &= ~(uint64_t)(1 << ONNX_DIM_VALUE);
            type->shape->dims.items[axis]->value = 0;
        }
    }
}

static plumb_error *declare_all(arena *pool, plumb_model *model, declaring how)
{
    op_program *program;
    inference *found;
    TRY(program_read(pool, model, &program));
    if (how == DECLARE_AFRESH)
        forget_sizes(program);
    TRY(infer_program(pool, program, NULL, &found));
    TRY(declare_block(model, found, program->main, how));
    name_list declared_outputs = model->declared_outputs;
    TRY(model_index(model));
    model->declared_outputs = declared_outputs;
    return NULL;
}

plumb_error *model_declare(plumb_model *model, declaring how)
{
    arena pool = {0};
    plumb_error *err = how != DECLARE_OUTPUTS || model_lacks_output_types(model)
                           ? declare_all(&pool, model, how)
                           : NULL;
    arena_free(&pool);
    return err;
}

bool model_lacks_output_types(const plumb_model *model)
{
    const value_list *outputs = &model->proto->graph->outputs;
    for (size_t i = 0; i < outputs->count; i++)
        if (lacks_type(outputs->items[i]))
            return true;
    return false;
}

plumb_error *model_declare_seen(plumb_model *model, const plumb_tensors *seen)
{
    const value_list *outputs = &model->proto->graph->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        onnx_value *output = outputs->items[i];
        const char *first = arena_printf(&model->pool, "%s[0]", output->name);
        if (!first)
            return error_no_memory();
        const plumb_tensor *whole = plumb_tensors_find(seen, output->name);
        const plumb_tensor *tensor = whole ? whole : plumb_tensors_find(seen, first);
        if (!lacks_type(output) || !tensor || tensor->rank > OP_MAX_RANK)
            continue;
        /* The sizes are left open: they may be true of these inputs only. */
        op_value value = value_from_type(NULL, output->type);
        value = (op_value){whole ? VALUE_TENSOR : VALUE_SEQUENCE,
                           .dtype = value.dtype ? value.dtype : tensor->dtype,
                           .rank = whole ? tensor->rank : -1};
        for (int axis = 0; axis < value.rank; axis++)
            value.dims[axis] = DIM_UNKNOWN;
        TRY(make_type(model, &value, NULL, &output->type));
    }
    return NULL;
}
