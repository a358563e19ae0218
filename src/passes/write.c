#include "passes/write.h"

#include "graph/build.h"

typedef struct {
    plumb_model *model;
    arena *pool;
    bool only_live;
} graph_writer;

/* The way is shortened for the next, since each link of a long chain may have its readers. */
static const char *name_of(const op_slot *slot)
{
    op_slot *last = (op_slot *)slot;
    while (last && last->same_as)
        last = last->same_as;
    for (op_slot *link = (op_slot *)slot, *next; link != last; link = next) {
        next = link->same_as;
        link->same_as = last;
    }
    return last ? last->name : "";
}

static plumb_error *write_names(const graph_writer *w, const slot_list *slots, name_list *names)
{
    if (slots->count != names->count) {
        *names = (name_list){NULL, slots->count, slots->count};
        TRY(ARENA_NEW(w->pool, names->items, slots->count));
    }
    for (size_t i = 0; i < slots->count; i++)
        names->items[i] = name_of(slots->items[i]);
    return NULL;
}

/* `like` may be NULL. */
static plumb_error *write_declaration(const graph_writer *w, const op_slot *slot, onnx_value *like,
                                      value_list *into)
{
    onnx_value *value = like;
    if (!like || strcmp(like->name, name_of(slot)) != 0) {
        TRY(declaration_new(w->model, name_of(slot), &value));
        value->head = like ? like->head : value->head;
        value->type = like ? like->type : NULL;
    }
    return LIST_ADD(w->pool, into, value);
}

static plumb_error *write_block(const graph_writer *w, const op_block *block, onnx_graph **out);

/* A function's nodes are shared by its calls, so each call gets copies. */
static plumb_error *own_node(const graph_writer *w, const op_step *step, onnx_node **out)
{
    const onnx_node *shared = step->node;
    TRY(ARENA_NEW(w->pool, *out, 1));
    **out = (onnx_node){shared->head, shared->name, shared->op, shared->domain, shared->overload};
    for (size_t i = 0; i < shared->attributes.count; i++) {
        onnx_attribute *copy;
        TRY(ARENA_NEW(w->pool, copy, 1));
        *copy = *shared->attributes.items[i];
        TRY(LIST_ADD(w->pool, &(*out)->attributes, copy));
    }
    return NULL;
}

static plumb_error *write_step(const graph_writer *w, const op_step *step, onnx_graph *graph)
{
    onnx_node *node = step->node;
    if (step->is_copy)
        TRY(own_node(w, step, &node));
    TRY(write_names(w, &step->in, &node->inputs));
    TRY(write_names(w, &step->out, &node->outputs));
    for (size_t a = 0, next = 0;
         !step->function && step->bodies.count && a < node->attributes.count; a++) {
        onnx_attribute *attribute = node->attributes.items[a];
        size_t count = attribute->graphs.count;
        if (attribute->graph)
            TRY(write_block(w, step->bodies.items[next++], &attribute->graph));
        if (count)
            TRY(ARENA_NEW(w->pool, attribute->graphs.items, attribute->graphs.capacity = count));
        for (size_t g = 0; g < count; g++)
            TRY(write_block(w, step->bodies.items[next++], &attribute->graphs.items[g]));
    }
    return LIST_ADD(w->pool, &graph->nodes, node);
}

/* Up to IR version 3 a weight must be an input too, which one in a body cannot be. */
static plumb_error *write_old_weight(const graph_writer *w, const op_slot *slot,
                                     onnx_tensor *weight, onnx_graph *graph, value_list *listed)
{
    onnx_value *input;
    onnx_node *node;
    onnx_attribute *value;
    if (slot->block->owner) {
        TRY(node_new(w->model, "Constant", "", &node));
        TRY(node_set(w->model, node, "value", ATTRIBUTE_TENSOR, &value));
        value->tensor = weight;
        TRY(LIST_ADD(w->pool, &node->outputs, slot->name));
        return LIST_ADD(w->pool, &graph->nodes, node);
    }
    TRY(declaration_new(w->model, slot->name, &input));
    TRY(tensor_type_new(w->model, onnx_dtype(weight->dtype), (int)weight->dims.count,
                        weight->dims.items, NULL, &input->type));
    TRY(LIST_ADD(w->pool, listed, input));
    return LIST_ADD(w->pool, &graph->initializers, weight);
}

static bool is_kept(const graph_writer *w, const op_slot *slot)
{
    bool old = w->model->proto->ir_version < 4 && !slot->block->owner;
    bool part_of_interface = slot->is_input && !(old && slot->weight);
    if (slot->same_as)
        return false;
    return !w->only_live || slot->live || part_of_interface ||
           (slot->producer && slot->producer->live);
}

static plumb_error *write_slot(const graph_writer *w, const op_slot *slot, onnx_graph *graph,
                               value_list *listed)
{
    onnx_tensor *weight = slot->weight;
    if (slot->declared && !slot->is_input && !slot->is_output && (slot->producer || weight))
        TRY(write_declaration(w, slot, slot->declared, &graph->values));
    if (slot->sparse && slot->sparse->values)
        slot->sparse->values->name = slot->name;
    if (slot->sparse)
        return LIST_ADD(w->pool, &graph->sparse_initializers, slot->sparse);
    if (!weight)
        return NULL;
    if (strcmp(weight->name, slot->name) != 0)
        TRY(weight_alias(w->model, slot->name, slot->weight, &weight));
    if (w->model->proto->ir_version < 4 && !slot->is_input)
        return write_old_weight(w, slot, weight, graph, listed);
    return LIST_ADD(w->pool, &graph->initializers, weight);
}

static plumb_error *write_block(const graph_writer *w, const op_block *block, onnx_graph **out)
{
    const onnx_graph *old = block->graph;
    value_list listed = {0};
    onnx_graph *graph;
    TRY(ARENA_NEW(w->pool, graph, 1));
    *graph = (onnx_graph){old->head, *old->name ? old->name : "graph"};
    for (size_t i = 0; i < block->slots.count; i++)
        if (is_kept(w, block->slots.items[i]))
            TRY(write_slot(w, block->slots.items[i], graph, &listed));
    for (size_t i = 0; i < block->steps.count; i++)
        if (block->steps.items[i]->block == block && (!w->only_live || block->steps.items[i]->live))
            TRY(write_step(w, block->steps.items[i], graph));
    for (size_t i = 0; i < block->inputs.count; i++)
        if (is_kept(w, block->inputs.items[i]))
            TRY(write_declaration(w, block->inputs.items[i], block->inputs.items[i]->declared,
                                  &graph->inputs));
    for (size_t i = 0; i < listed.count; i++)
        TRY(LIST_ADD(w->pool, &graph->inputs, listed.items[i]));
    for (size_t i = 0; i < block->outputs.count; i++) {
        const op_slot *slot = block->outputs.items[i];
        bool as_before = i < old->outputs.count &&
                         (block->owner || strcmp(old->outputs.items[i]->name, slot->name) == 0);
        TRY(write_declaration(w, slot, as_before ? old->outputs.items[i] : slot->declared,
                              &graph->outputs));
    }
    *out = graph;
    return NULL;
}

plumb_error *program_write(const op_program *program, bool only_live, plumb_model *model)
{
    return write_block(&(graph_writer){model, &model->pool, only_live}, program->main,
                       &model->proto->graph);
}
