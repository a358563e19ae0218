#include "debug/part.h"

#include <stdlib.h>

#include "graph/build.h"
#include "passes/declare.h"

static void number_steps(part_source *source, const op_block *block, size_t *next)
{
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        size_t depth = 0;
        source->order[step->index] = (*next)++;
        for (size_t k = 0; k < step_read_count(step); k++)
            depth = MAX(depth, step_read(step, k) ? source->depths[step_read(step, k)->index] : 0);
        for (size_t b = 0; b < step->bodies.count; b++) {
            for (size_t k = 0; k < step->bodies.items[b]->inputs.count; k++)
                source->depths[step->bodies.items[b]->inputs.items[k]->index] = depth;
            number_steps(source, step->bodies.items[b], next);
        }
        for (size_t k = 0; k < step->out.count; k++)
            if (step->out.items[k] && step->out.items[k]->depends)
                source->depths[step->out.items[k]->index] = depth + 1;
    }
}

plumb_error *source_open(arena *pool, const plumb_model *model, part_source *out)
{
    *out = (part_source){model};
    TRY(program_build(pool, model, &out->program));
    program_mark_live(out->program);
    TRY(infer_program(pool, out->program, &(infer_options){.use_defaults = true}, &out->found));
    TRY(ARENA_NEW(pool, out->order, out->program->steps.count));
    TRY(ARENA_NEW(pool, out->depths, out->program->slots.count));
    number_steps(out, out->program->main, &(size_t){0});
    return NULL;
}

void source_learn(const part_source *source, const op_slot *slot, const plumb_tensor *tensor)
{
    op_value *value = inferred_value(source->found, slot);
    bool fits = value->rank == tensor->rank;
    value->kind = VALUE_TENSOR;
    value->dtype = value->dtype ? value->dtype : tensor->dtype;
    for (int axis = 0; fits && axis < value->rank; axis++)
        fits = !dim_differ(value->dims[axis], tensor->dims[axis]);
    if (fits || tensor->rank > OP_MAX_RANK)
        return;
    value_release(value);
    value->rank = tensor->rank;
    for (int axis = 0; axis < value->rank; axis++)
        value->dims[axis] = DIM_UNKNOWN;
}

void source_fix_shape(const part_source *source, const op_slot *slot, const plumb_tensor *tensor,
                      bool first)
{
    op_value *value = inferred_value(source->found, slot);
    value_release(value);
    if (first)
        value->rank = -1;
    source_learn(source, slot, tensor);
    for (int axis = 0; axis < value->rank; axis++) {
        bool same = axis < tensor->rank && (first || value->dims[axis] == tensor->dims[axis]);
        value->dims[axis] = same ? tensor->dims[axis] : DIM_UNKNOWN;
    }
}

static int by_order(const void *a, const void *b, void *context)
{
    const size_t *order = context;
    size_t left = order[(*(op_step *const *)a)->index],
           right = order[(*(op_step *const *)b)->index];
    return (left > right) - (left < right);
}

void source_sort(const part_source *source, step_list *steps)
{
    if (steps->count)
        qsort_r((void *)steps->items, steps->count, sizeof(op_step *), by_order, source->order);
}

bool step_is_constant(const op_step *step)
{
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i] && !slot_is_constant(step->out.items[i]))
            return false;
    return true;
}

enum { IN_PART = 1, READ = 2, GIVEN = 4 };

typedef struct {
    arena *pool;
    const part_source *source;
    const part *p;
    part_model *out;
    step_list steps; /* With the constant ones. */
    slot_list frozen;
    uint8_t *step_marks, *slot_marks;
    onnx_graph graph;
} cutter;

static plumb_error *add_step(cutter *c, op_step *step)
{
    if (c->step_marks[step->index])
        return NULL;
    c->step_marks[step->index] = IN_PART;
    return LIST_ADD(c->pool, &c->steps, step);
}

static plumb_error *add_weight(cutter *c, const op_slot *slot, const onnx_tensor *weight)
{
    onnx_tensor *named;
    TRY(ARENA_NEW(c->pool, named, 1));
    *named = *weight;
    named->name = slot->name;
    if (slot_is_overridable(c->source->program, slot) && slot->declared)
        TRY(LIST_ADD(c->pool, &c->graph.inputs, slot->declared));
    return LIST_ADD(c->pool, &c->graph.initializers, named);
}

static bool is_cut(const cutter *c, const op_slot *slot)
{
    return c->p->cut && c->p->cut[slot->index];
}

static plumb_error *add_read(cutter *c, op_slot *slot)
{
    op_step *producer = slot->producer;
    const onnx_attribute *constant = producer && step_is(producer, "Constant")
                                         ? onnx_find_attribute(producer->node, "value")
                                         : NULL;
    bool inside = producer && c->step_marks[producer->index];
    c->slot_marks[slot->index] |= READ;
    if (inside && !is_cut(c, slot))
        return NULL;
    if (slot->sparse)
        return LIST_ADD(c->pool, &c->graph.sparse_initializers, slot->sparse);
    if (slot->weight || (constant && !inside))
        return add_weight(c, slot, slot->weight ? slot->weight : constant->tensor);
    bool frozen = c->p->frozen && c->p->frozen[slot->index];
    if (slot_is_constant(slot) && !frozen)
        return add_step(c, producer);
    c->slot_marks[slot->index] |= GIVEN;
    return LIST_ADD(c->pool, frozen ? &c->frozen : &c->out->inputs, slot);
}

static plumb_error *gather(cutter *c)
{
    for (size_t i = 0; i < c->p->steps.count; i++)
        TRY(add_step(c, c->p->steps.items[i]));
    for (size_t i = 0; i < c->steps.count; i++) {
        for (size_t k = 0; k < step_read_count(c->steps.items[i]); k++) {
            op_slot *slot = step_read(c->steps.items[i], k);
            if (slot && !(c->slot_marks[slot->index] & READ))
                TRY(add_read(c, slot));
        }
    }
    source_sort(c->source, &c->steps);
    for (size_t i = 0; i < c->p->outputs.count; i++) {
        op_slot *slot = c->p->outputs.items[i];
        if (!slot->producer && !(c->slot_marks[slot->index] & READ))
            TRY(add_read(c, slot));
        c->slot_marks[slot->index] |= IN_PART;
    }
    for (size_t i = 0; i < c->steps.count; i++) {
        const op_step *step = c->steps.items[i];
        TRY(LIST_ADD(c->pool, &c->graph.nodes, step->node));
        for (size_t k = 0; k < step->out.count; k++) {
            const op_slot *slot = step->out.items[k];
            if (slot && slot->declared && c->slot_marks[slot->index] == READ)
                TRY(LIST_ADD(c->pool, &c->graph.values, slot->declared));
        }
    }
    return NULL;
}

static plumb_error *declare(const cutter *c, const op_slot *slot, const char *name,
                            value_list *into)
{
    plumb_model *model = c->out->model;
    const op_value *value = inferred_value(c->source->found, slot);
    bool own = slot->declared && (slot->is_input || slot->is_output) && !slot->block->owner;
    onnx_value *declaration;
    TRY(declaration_new(model, name, &declaration));
    if (own && !c->p->fixed_sizes && (slot->is_input || value->rank < 0))
        TRY(pb_clone(&(pb_decoder){&model->pool}, &onnx_value_schema, slot->declared,
                     (void **)&declaration));
    else
        TRY(type_of_value(model, &c->source->found->frame.dims, value, &declaration->type));
    declaration->name = name;
    if (!declaration->type && into == &model->proto->graph->inputs)
        return plumb_error_new(PLUMB_UNSUPPORTED, "the type of '%s' is not known", slot->name);
    return LIST_ADD(&model->pool, into, declaration);
}

/* A name that no value of the source has. NULL if memory ran out. */
static const char *new_name(const cutter *c, const op_slot *slot, const char *suffix)
{
    const char *name = slot->name;
    do
        name = arena_printf(&c->out->model->pool, "%s%s", name, suffix);
    while (name && map_has(&slot->block->names, name));
    return name;
}

static plumb_error *add_negation(const cutter *c, const op_slot *slot, const char *suffix,
                                 const char **name)
{
    plumb_model *model = c->out->model;
    onnx_node *node;
    const char *result = new_name(c, slot, suffix);
    TRY(result ? node_new(model, "Neg", result, &node) : error_no_memory());
    TRY(LIST_ADD(&model->pool, &node->inputs, *name));
    TRY(LIST_ADD(&model->pool, &node->outputs, *name = result));
    return LIST_ADD(&model->pool, &model->proto->graph->nodes, node);
}

/* What is both computed and fed keeps its name for the readers, which may be inside bodies. */
static plumb_error *rename_computed(const cutter *c)
{
    for (size_t i = 0; i < c->steps.count; i++) {
        const op_step *step = c->steps.items[i];
        const char **names = c->out->model->proto->graph->nodes.items[i]->outputs.items;
        for (size_t k = 0; k < step->out.count; k++)
            if (step->out.items[k] && c->slot_marks[step->out.items[k]->index] & GIVEN &&
                !(names[k] = new_name(c, step->out.items[k], "_computed")))
                return error_no_memory();
        if (step->opset && !onnx_opset_version(&c->out->model->proto->opsets, step->node->domain))
            TRY(model_set_opset(c->out->model, step->node->domain, step->opset));
    }
    return NULL;
}

static plumb_error *add_ends(cutter *c)
{
    plumb_model *model = c->out->model;
    onnx_graph *graph = model->proto->graph;
    for (size_t i = 0; i < c->out->inputs.count; i++)
        TRY(declare(c, c->out->inputs.items[i], c->out->inputs.items[i]->name, &graph->inputs));
    for (size_t i = 0; i < c->frozen.count; i++) {
        onnx_tensor *weight;
        TRY(weight_new(model, c->frozen.items[i]->name, c->p->frozen[c->frozen.items[i]->index],
                       &weight));
        TRY(LIST_ADD(&model->pool, &graph->initializers, weight));
    }
    for (size_t i = 0; i < c->p->outputs.count; i++) {
        const op_slot *slot = c->p->outputs.items[i];
        const char *name = slot->producer && c->slot_marks[slot->index] & GIVEN
                               ? new_name(c, slot, "_computed")
                               : slot->name;
        if (!name)
            return error_no_memory();
        if (c->p->probed) {
            TRY(add_negation(c, slot, "_negated", &name));
            TRY(add_negation(c, slot, "_probed", &name));
        }
        TRY(declare(c, slot, name, &graph->outputs));
        TRY(LIST_ADD(c->pool, &c->out->outputs, name));
    }
    return model_index(model);
}

plumb_error *part_build(arena *pool, const part_source *source, const part *p, part_model *out)
{
    onnx_model proto = *source->model->proto;
    cutter c = {pool, source, p, out,
                .graph = {proto.graph->head, *proto.graph->name ? proto.graph->name : "part"}};
    *out = (part_model){0};
    TRY(ARENA_NEW(pool, c.step_marks, source->program->steps.count));
    TRY(ARENA_NEW(pool, c.slot_marks, source->program->slots.count));
    TRY(gather(&c));
    proto.graph = &c.graph;
    proto.ir_version = MAX(proto.ir_version, 4); /* From which a weight need not be an input. */
    TRY(model_copy(source->model, &proto, &out->model));
    TRY(model_keep(pool, out->model));
    TRY(rename_computed(&c));
    return add_ends(&c);
}

plumb_error *tensors_pick(const plumb_tensors *from, const char *name, bool with_length,
                          plumb_tensors *into, bool *any)
{
    const plumb_tensor *whole = plumb_tensors_find(from, name);
    size_t size = strlen(name), before = into->names.count;
    if (whole)
        TRY(plumb_tensors_set(into, name, whole));
    for (size_t i = 0; !whole && i < from->names.count; i++) {
        const char *other = from->names.items[i];
        if (strncmp(other, name, size) == 0 &&
            (other[size] == '[' || (with_length && strcmp(other + size, ".length") == 0)))
            TRY(plumb_tensors_set(into, other, from->values.items[i]));
    }
    if (any)
        *any = whole || into->names.count > before;
    return NULL;
}
