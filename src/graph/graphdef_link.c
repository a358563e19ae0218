/* What can be told of a GraphDef's tensors without TensorFlow's registry of operators. */
#include <fnmatch.h>
#include <stdlib.h>

#include "graph/graphdef_proto.h"

/* Of one node. A graph may have only so many more than its size explains, since a few bytes can
 * claim thousands. */
enum { MOST_OUTPUTS = 65536 };

static bool op_is(const tf_node *node, const char *pattern)
{
    return fnmatch(pattern, node->op, FNM_EXTMATCH) == 0;
}

/* Any other node has one output, or as many as are read. */
static uint64_t own_output_count(const tf_node *node)
{
    static const struct {
        const char *ops, *attribute;
        size_t count;
    } rules[] = {
        {"@(NoOp|Assert|PrintV2|Save*|Assign*VariableOp|InitializeTable*|LookupTableI*)", NULL, 0},
        {"@(TopK?(V2)|Unique?(V2)|MaxPoolWithArgmax|NonMaxSuppressionV[45]|Qr|ListDiff)", NULL, 2},
        {"@(UniqueWithCounts?(V2)|Svd|StringSplit?(V2)|QuantizeV2|Requantize)", NULL, 3},
        {"CombinedNonMaxSuppression", NULL, 4},
        {"Split?(V)", "num_split"},
        {"Unpack", "num"},
        {"ShapeN", "N"},
        {"DynamicPartition", "num_partitions"},
        {"@(IdentityN|?(Stateless)While)", "T"},
        {"@(*PartitionedCall|?(Stateless)If|?(Stateless)Case)", "Tout"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (!op_is(node, rules[i].ops))
            continue;
        if (!rules[i].attribute)
            return rules[i].count;
        const tf_value *value = tf_values(node, rules[i].attribute);
        return value->integers.count ? (uint64_t)value->integers.items[0] : value->types.count;
    }
    return 1;
}

int64_t tf_output_type(const tf_node *node, size_t index)
{
    static const struct {
        const char *ops, *attribute;
    } rules[] = {
        {"@(Const|Placeholder*)", "dtype"},
        {"Cast", "DstT"},
        {"ArgM@(ax|in)", "output_type"},
        {"@(*PartitionedCall|?(Stateless)If|?(Stateless)Case)", "Tout"},
        {"@(Identity?(N)|?(Stateless)While|Enter|Exit|Merge|Add?(V2)|BiasAdd|Sub|Mul|RealDiv|Relu?("
         "6)|"
         "Sigmoid|Tanh|?(Log)Softmax|MatMul|Conv2D|@(Max|Avg)Pool|Mean|Reshape|Squeeze|Transpose|"
         "ConcatV2)",
         "T"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (!op_is(node, rules[i].ops))
            continue;
        const int_list *types = &tf_values(node, rules[i].attribute)->types;
        return index < types->count ? types->items[index] : 0;
    }
    if (op_is(node, "@(*HashTable*|VarHandleOp|TensorArrayV3|Iterator?(V2))"))
        return TF_RESOURCE;
    return op_is(node, "@(EmptyTensorList|TensorList@(Reserve|FromTensor|SetItem|PushBack|Scatter*|"
                       "Resize|Split)|Optional@(None|FromValue)|*Dataset?(V?))")
               ? TF_VARIANT
               : 0;
}

static plumb_error *read_port(arena *pool, const name_map *places, const char *text, tf_port *out)
{
    const char *name = text + (*text == '^'), *colon = strchr(name, ':');
    char *end = NULL;
    out->index = colon ? strtoll(colon + 1, &end, 10) : 0;
    if (colon && !(name = arena_text(pool, name, (size_t)(colon - name))))
        return error_no_memory();
    out->node = map_get(places, name);
    if (out->node == NOT_FOUND || (colon && (*end || end == colon + 1)) ||
        (uint64_t)out->index >= MOST_OUTPUTS)
        return error_invalid("it reads '%s', which no node gives", text);
    out->index = *text == '^' ? -1 : out->index;
    return NULL;
}

static plumb_error *link_node(arena *pool, const name_map *places, const tf_node *node,
                              tf_links *all, tf_links *own)
{
    uint64_t count = own_output_count(node);
    if (count > MOST_OUTPUTS)
        return error_invalid("it has more than %d outputs", MOST_OUTPUTS);
    own->output_count = MAX(own->output_count, count);
    for (size_t i = 0; i < node->inputs.count; i++) {
        tf_port port = {0};
        TRY(read_port(pool, places, node->inputs.items[i], &port));
        TRY(LIST_ADD(pool, &own->inputs, port));
        all[port.node].is_read = true;
        all[port.node].output_count = MAX(all[port.node].output_count, (size_t)(port.index + 1));
    }
    return NULL;
}

/* A branch lies between Switch and Merge, and a loop runs Enter, Merge, Switch, Exit. */
static size_t nesting_of(const tf_graph *graph, const tf_links *links, size_t index)
{
    const tf_node *node = graph->nodes.items[index];
    size_t nesting = 0;
    bool loops = false;
    for (size_t i = 0; i < links[index].inputs.count; i++) {
        size_t source = links[index].inputs.items[i].node;
        if (strstr(graph->nodes.items[source]->op, "NextIteration"))
            loops = true;
        else
            nesting = MAX(nesting, links[source].nesting);
    }
    if (op_is(node, "?(Ref|_)@(Switch?(N)|Enter)"))
        return nesting + 1;
    size_t left = op_is(node, "?(Ref)Exit") ? 2 : op_is(node, "?(Ref)Merge") && !loops;
    return nesting - MIN(nesting, left);
}

/* Depth first, on a stack of its own. The edges that close a loop are not followed. */
static plumb_error *sort_nodes(arena *pool, const tf_graph *graph, const tf_links *links,
                               size_t *order)
{
    size_t *stack, *steps, height = 0, sorted = 0; /* A node's steps are 0 until it is reached. */
    TRY(ARENA_NEW(pool, stack, graph->nodes.count));
    TRY(ARENA_NEW(pool, steps, graph->nodes.count));
    for (size_t root = 0; root < graph->nodes.count; root++) {
        if (!steps[root])
            stack[height++] = root;
        while (height) {
            size_t top = stack[height - 1], step = steps[top]++;
            if (step == links[top].inputs.count) {
                order[sorted++] = stack[--height];
                continue;
            }
            size_t source = links[top].inputs.items[step].node;
            if (!steps[source] && !strstr(graph->nodes.items[source]->op, "NextIteration"))
                stack[height++] = source;
        }
    }
    return NULL;
}

plumb_error *tf_link(arena *pool, const tf_graph *graph, tf_links **out, size_t **order)
{
    name_map places = {0};
    size_t inputs = 0;
    TRY(ARENA_NEW(pool, *out, graph->nodes.count));
    TRY(ARENA_NEW(pool, *order, graph->nodes.count));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const tf_node *node = graph->nodes.items[i];
        if (!*node->name || !*node->op)
            return error_invalid("node %zu lacks its name or its operator", i);
        if (map_has(&places, node->name))
            return error_invalid("two nodes are called '%s'", node->name);
        TRY(map_set(pool, &places, node->name, i));
        inputs += node->inputs.count;
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        TRY(plumb_error_wrap(link_node(pool, &places, graph->nodes.items[i], *out, *out + i),
                             "node '%s'", graph->nodes.items[i]->name));
    size_t outputs = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        outputs += (*out)[i].output_count;
    if (outputs > MOST_OUTPUTS + 8 * (graph->nodes.count + inputs))
        return error_invalid("its %zu nodes claim %zu outputs", graph->nodes.count, outputs);
    TRY(sort_nodes(pool, graph, *out, *order));
    for (size_t i = 0; i < graph->nodes.count; i++)
        (*out)[(*order)[i]].nesting = nesting_of(graph, *out, (*order)[i]);
    return NULL;
}
