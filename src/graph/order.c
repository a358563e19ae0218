#include "graph/order.h"

#include <stdio.h>

typedef struct {
    name_list reads;
    size_t next; /* How many of them have been visited. */
    bool entered;
    size_t rank, depth;
} visit;

/* A subgraph may read any value around it without its node listing that. */
static plumb_error *collect_reads(arena *pool, const onnx_node *node, name_list *out)
{
    for (size_t i = 0; i < node->inputs.count; i++)
        TRY(LIST_ADD(pool, out, node->inputs.items[i]));
    for (size_t a = 0; a < node->attributes.count; a++) {
        const onnx_graph *graph;
        for (size_t g = 0; (graph = onnx_subgraph(node->attributes.items[a], g)); g++) {
            for (size_t i = 0; i < graph->nodes.count; i++)
                TRY(collect_reads(pool, graph->nodes.items[i], out));
            for (size_t i = 0; i < graph->outputs.count; i++)
                TRY(LIST_ADD(pool, out, graph->outputs.items[i]->name));
        }
    }
    return NULL;
}

/* Depth first, on a stack of its own: a chain can be longer than the call stack is deep. */
static void rank_nodes(const graph_order *order, const node_list *nodes, visit *visits,
                       size_t *stack)
{
    size_t ranked = 0, height = 0;
    for (size_t root = 0; root < nodes->count; root++) {
        if (!visits[root].entered)
            stack[height++] = root;
        while (height) {
            visit *top = &visits[stack[height - 1]];
            top->entered = true;
            if (top->next == top->reads.count) {
                top->rank = ranked++;
                top->depth += !onnx_is_constant(nodes->items[stack[--height]]);
                continue;
            }
            size_t source = map_get(&order->places, top->reads.items[top->next]);
            if (source != NOT_FOUND && !visits[source].entered) {
                stack[height++] = source;
                continue;
            }
            if (source != NOT_FOUND)
                top->depth = MAX(top->depth, visits[source].depth);
            top->next++;
        }
    }
}

plumb_error *graph_order_build(arena *pool, const plumb_model *model, graph_order *out)
{
    const node_list *nodes = &model->proto->graph->nodes;
    visit *visits;
    size_t *stack;
    *out = (graph_order){0};
    TRY(ARENA_NEW(pool, visits, nodes->count));
    TRY(ARENA_NEW(pool, stack, nodes->count));
    for (size_t i = 0; i < nodes->count; i++) {
        const onnx_node *node = nodes->items[i];
        TRY(collect_reads(pool, node, &visits[i].reads));
        TRY(LIST_ADD(pool, &out->origins, (value_origin){node, i}));
        for (size_t k = 0; k < node->outputs.count; k++)
            if (*node->outputs.items[k])
                TRY(map_set(pool, &out->places, node->outputs.items[k], i));
    }
    rank_nodes(out, nodes, visits, stack);
    for (size_t i = 0; i < out->origins.count; i++) {
        out->origins.items[i].rank = visits[i].rank;
        out->origins.items[i].depth = visits[i].depth;
    }
    return NULL;
}

size_t map_get_whole(const name_map *map, const char *name)
{
    size_t place = map_get(map, name);
    char whole[1024];
    snprintf(whole, sizeof whole, "%s", name);
    for (int parts = 0; place == NOT_FOUND && parts < 2; parts++) {
        char *dot = strrchr(whole, '.'), *bracket = strrchr(whole, '[');
        bool part = dot && (strcmp(dot, ".length") == 0 || strcmp(dot, ".keys") == 0 ||
                            strcmp(dot, ".values") == 0);
        if (!part && !bracket)
            break;
        *(part ? dot : bracket) = 0;
        place = map_get(map, whole);
    }
    return place;
}

const value_origin *graph_order_find(const graph_order *order, const char *name)
{
    size_t place = map_get_whole(&order->places, name);
    return place == NOT_FOUND ? NULL : &order->origins.items[place];
}

plumb_error *graph_inputs_meet(arena *pool, const plumb_model *model, bool *out)
{
    const node_list *nodes = &model->proto->graph->nodes;
    name_map sources = {0}; /* The input that each value comes from. */
    *out = false;
    for (size_t i = 0; i < model->inputs.count; i++)
        TRY(map_set(pool, &sources, model->inputs.items[i]->name, i));
    for (size_t i = 0; i < nodes->count && !*out; i++) {
        name_list reads = {0};
        size_t source = NOT_FOUND;
        TRY(collect_reads(pool, nodes->items[i], &reads));
        for (size_t k = 0; k < reads.count; k++) {
            size_t other = map_get(&sources, reads.items[k]);
            *out |= source != NOT_FOUND && other != NOT_FOUND && other != source;
            source = MIN(source, other);
        }
        for (size_t k = 0; source != NOT_FOUND && k < nodes->items[i]->outputs.count; k++)
            TRY(map_set(pool, &sources, nodes->items[i]->outputs.items[k], source));
    }
    return NULL;
}
