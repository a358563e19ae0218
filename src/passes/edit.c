#include "passes/edit.h"

#include "base/text.h"
#include "passes/write.h"

static plumb_error *count_name(editor *e, name_map *names, const char *name)
{
    size_t uses = map_get(names, name);
    return map_set(&e->pool, names, name, uses == NOT_FOUND ? 1 : uses + 1);
}

/* Most passes make no name, so they are counted only when one is needed. */
static plumb_error *count_names(editor *e)
{
    if (e->value_names.count)
        return NULL;
    for (size_t i = 0; i < e->program->slots.count; i++)
        TRY(count_name(e, &e->value_names, e->program->slots.items[i]->name));
    for (size_t i = 0; i < e->program->steps.count; i++)
        TRY(count_name(e, &e->node_names, e->program->steps.items[i]->node->name));
    return NULL;
}

static plumb_error *unique_name(editor *e, name_map *names, const char *base, const char *suffix,
                                const char **out)
{
    TRY(count_names(e));
    const char *stem = *out = arena_printf(&e->model->pool, "%s%s", base, suffix);
    while (*out && map_has(names, *out)) {
        *out = arena_printf(&e->model->pool, "%s_%zu", stem, map_get(names, stem));
        TRY(count_name(e, names, stem));
    }
    return *out ? count_name(e, names, *out) : error_no_memory();
}

plumb_error *editor_open(editor *e, plumb_model *model)
{
    e->model = model;
    e->value_names = e->node_names = (name_map){0};
    TRY(program_read(&e->pool, model, &e->program));
    return program_check(e->program, true);
}

static plumb_error *check_sources(const op_program *program, bool cleanup)
{
    for (size_t i = 0; i < program->flaws.count; i++) {
        const graph_flaw *flaw = &program->flaws.items[i];
        if (!flaw->step)
            return error_invalid("%s", flaw->message);
        if (flaw->step->live || !cleanup)
            return step_error(error_invalid("%s", flaw->message), flaw->step);
    }
    return NULL;
}

static plumb_error *write_and_reopen(editor *e, bool cleanup)
{
    TRY(program_write(e->program, cleanup, e->model));
    arena_free(&e->pool);
    e->program = NULL;
    return editor_open(e, e->model);
}

/* A body may reuse the name of a value that comes later, but edits move values to the front. */
static plumb_error *rename_hiding(editor *e)
{
    for (size_t i = 0; i < e->program->slots.count; i++) {
        op_slot *slot = e->program->slots.items[i];
        const op_step *holder;
        if (slot->producer && !slot->block->call && slot_hidden_by(slot, &holder))
            TRY(unique_name(e, &e->value_names, slot->name, "", &slot->name));
    }
    return NULL;
}

plumb_error *editor_commit(editor *e, bool cleanup)
{
    TRY(write_and_reopen(e, false));
    program_mark_live(e->program);
    TRY(check_sources(e->program, cleanup));
    TRY(rename_hiding(e));
    TRY(write_and_reopen(e, cleanup));
    return model_index(e->model);
}

plumb_error *edit_copy(const plumb_model *model, pass_function *pass, const void *options,
                       plumb_model **out)
{
    editor e = {0};
    plumb_error *err = model_copy(model, model->proto, out);
    if (!err && !(err = editor_open(&e, *out)))
        err = pass(&e, options);
    arena_free(&e.pool);
    if (err) {
        plumb_model_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *editor_find(const editor *e, const char *name, op_slot **out)
{
    if ((*out = program_find(e->program, name)))
        return NULL;
    return error_unknown_name("tensor in the main graph", name, names_of(&e->model->value_names));
}

plumb_error *editor_slot(editor *e, op_block *block, const char *base, const char *suffix,
                         op_slot **out)
{
    const char *name;
    TRY(unique_name(e, &e->value_names, base, suffix, &name));
    return program_add_slot(e->program, block, name, out);
}

plumb_error *editor_set_weight(editor *e, op_slot *slot, const plumb_tensor *value)
{
    return weight_new(e->model, slot->name, value, &slot->weight);
}

plumb_error *editor_derive_weight(editor *e, op_slot *slot, const plumb_tensor *value,
                                  const op_slot *from)
{
    if (!from->weight)
        return editor_set_weight(e, slot, value);
    TRY(weight_alias(e->model, slot->name, from->weight, &slot->weight));
    return weight_set(e->model, slot->weight, value);
}

plumb_error *editor_numbers(editor *e, const op_step *beside, const char *suffix, plumb_dtype dtype,
                            int rank, const double *numbers, size_t count, op_slot **out)
{
    const op_slot *named = beside->out.count ? beside->out.items[0] : NULL;
    plumb_tensor *tensor;
    uint8_t *data;
    TRY(tensor_alloc(dtype, rank, &(int64_t){(int64_t)count}, &tensor, &data));
    TRY(tensor_keep(&e->pool, tensor));
    for (size_t i = 0; i < count; i++)
        element_set(dtype, data, i, numbers[i]);
    TRY(editor_slot(e, beside->block, named ? named->name : "", suffix, out));
    return editor_set_weight(e, *out, tensor);
}

plumb_error *editor_step(editor *e, op_block *block, const char *op, op_slot *const *inputs,
                         size_t count, op_slot *output, op_step **out)
{
    const char *name = "";
    op_step *step;
    TRY(ARENA_NEW(&e->pool, step, 1));
    if (output)
        TRY(unique_name(e, &e->node_names, output->name, "_node", &name));
    *step = (op_step){.block = block};
    TRY(node_new(e->model, op, name, &step->node));
    for (size_t i = 0; i < count; i++)
        TRY(LIST_ADD(&e->pool, &step->in, inputs[i]));
    if (output) {
        output->producer = step;
        TRY(LIST_ADD(&e->pool, &step->out, output));
    }
    if (out)
        *out = step;
    return LIST_ADD(&e->pool, &block->steps, step);
}

plumb_error *editor_name_node(editor *e, onnx_node *node, const char *base)
{
    return unique_name(e, &e->node_names, base, "", &node->name);
}

plumb_error *editor_cast(editor *e, op_slot *from, plumb_dtype dtype, op_slot *to)
{
    op_step *step;
    TRY(editor_step(e, to->block, "Cast", &from, 1, to, &step));
    return node_set_int(e->model, step->node, "to", dtype);
}

plumb_error *editor_set_input(editor *e, op_step *step, size_t index, op_slot *slot)
{
    while (step->in.count <= index)
        TRY(LIST_ADD(&e->pool, &step->in, NULL));
    step->in.items[index] = slot;
    return NULL;
}

plumb_error *editor_detach(editor *e, op_slot *slot)
{
    op_step *producer = slot->producer;
    for (size_t i = 0; producer && i < producer->out.count; i++) {
        if (producer->out.items[i] != slot)
            continue;
        /* Nothing is left of a node that gave only this. */
        if (producer->out.count == 1)
            producer->block = NULL;
        else
            TRY(editor_slot(e, slot->block, slot->name, "_unused", &producer->out.items[i]));
    }
    slot->producer = NULL;
    slot->weight = NULL;
    slot->sparse = NULL;
    return NULL;
}

void slots_swap_names(op_slot *a, op_slot *b)
{
    op_slot was = *a;
    a->name = b->name;
    a->declared = b->declared;
    b->name = was.name;
    b->declared = was.declared;
}

plumb_error *editor_name_apart(editor *e)
{
    TRY(count_names(e));
    for (size_t i = 0; i < e->program->slots.count; i++) {
        op_slot *slot = e->program->slots.items[i];
        if (slot->producer && slot->block->owner && !slot->block->call &&
            map_get(&e->value_names, slot->name) > 1)
            TRY(unique_name(e, &e->value_names, slot->name, "", &slot->name));
    }
    return NULL;
}

/* Sibling bodies and the calls of one function reuse names. */
static plumb_error *make_names_unique(editor *e, const op_block *body)
{
    TRY(count_names(e));
    for (size_t i = 0; i < body->slots.count; i++) {
        op_slot *slot = body->slots.items[i];
        if (map_get(&e->value_names, slot->name) > 1)
            TRY(unique_name(e, &e->value_names, slot->name, "", &slot->name));
    }
    for (size_t i = 0; i < body->steps.count; i++) {
        const op_step *step = body->steps.items[i];
        if (*step->node->name && map_get(&e->node_names, step->node->name) > 1)
            TRY(unique_name(e, &e->node_names, step->node->name, "", &step->node->name));
        for (size_t b = 0; body->call && !step->function && b < step->bodies.count; b++)
            TRY(make_names_unique(e, step->bodies.items[b]));
    }
    return NULL;
}

plumb_error *editor_splice(editor *e, op_step *step, op_block *body)
{
    op_block *outer = step->block;
    TRY(make_names_unique(e, body));
    for (size_t i = 0; i < body->inputs.count; i++) {
        body->inputs.items[i]->same_as = i < step->in.count ? step->in.items[i] : NULL;
        body->inputs.items[i]->name = "";
    }
    for (size_t i = 0; i < step->out.count; i++) {
        op_slot *inner = body->outputs.items[i], *result = step->out.items[i];
        if (result && inner->block == body && inner->producer && !inner->same_as)
            inner->same_as = result;
        else if (result)
            TRY(editor_step(e, outer, "Identity", &inner, 1, result, NULL));
    }
    for (size_t i = 0; i < body->slots.count; i++) {
        op_slot *slot = body->slots.items[i];
        slot->block = outer;
        slot->is_input = slot->is_output = false;
        TRY(LIST_ADD(&e->pool, &outer->slots, slot));
    }
    for (size_t i = 0; i < body->steps.count; i++) {
        if (body->steps.items[i]->block != body)
            continue;
        body->steps.items[i]->block = outer;
        TRY(LIST_ADD(&e->pool, &outer->steps, body->steps.items[i]));
    }
    step->block = NULL;
    return NULL;
}

plumb_error *editor_inline_functions(editor *e)
{
    onnx_model *proto = e->model->proto;
    if (!proto->functions.count)
        return NULL;
    /* Steps are numbered from the outside in. */
    for (size_t i = 0; i < e->program->steps.count; i++) {
        op_step *step = e->program->steps.items[i];
        const char *domain = step->node->domain;
        int imported = onnx_opset_version(&proto->opsets, domain);
        if (step->fault && !step->def && *onnx_domain(domain))
            return step_error(error_invalid("%s", step->fault), step);
        if (step->function)
            TRY(editor_splice(e, step, step->bodies.items[0]));
        else if (!imported && step->opset)
            TRY(model_set_opset(e->model, domain, step->opset));
        else if (step->def &&
                 step->def != op_row_at(op_rows(domain, step->node->op), MAX(imported, 1)))
            return step_error(error_invalid("its function imports opset %d, and the model %d",
                                            step->opset, imported),
                              step);
    }
    proto->functions.count = 0;
    return editor_commit(e, false);
}
