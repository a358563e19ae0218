#include "ops/functions.h"

#include <stdio.h>

#include "graph/model.h"

/* Functions that call each other twice over can stand for more nodes than any machine holds. */
enum { MOST_DEPTH = 64, MOST_CALLED_NODES = 1000000 };
/* A node counts once more for each so many bytes that a copy of it takes or reads. */
enum { NODE_BYTES = 1024, NAME_BYTES = 32, ATTRIBUTE_BYTES = 128, LARGEST_COPIED = 8192 };

/* The lengths keep the parts apart. Returns the size that it needs, as snprintf does. */
static size_t write_key(char *out, size_t room, const char *domain, const char *name,
                        const char *overload)
{
    domain = onnx_domain(domain);
    return (size_t)snprintf(out, room, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name,
                            overload);
}

const onnx_function *function_of(const function_table *table, const onnx_node *node)
{
    if (!table->places.count || write_key(table->key, table->key_size, node->domain, node->op,
                                          node->overload) >= table->key_size)
        return NULL;
    size_t place = map_get(&table->places, table->key);
    return place == NOT_FOUND ? NULL : table->model->functions.items[place];
}

const onnx_attribute *function_default(const onnx_function *function, const char *name)
{
    for (size_t i = 0; i < function->defaults.count; i++)
        if (strcmp(function->defaults.items[i]->name, name) == 0)
            return function->defaults.items[i];
    return NULL;
}

/* A call that is being walked through, inside its outer ones. */
typedef struct call {
    const onnx_node *node;
    const onnx_function *function;
    const struct call *outer;
} call;

typedef struct {
    const function_table *table;
    size_t nodes;
} census;

/* NULL if it refers to one that the call leaves out. */
static const onnx_attribute *filled_in(const call *in, const onnx_attribute *own)
{
    if (!in || !own || !*own->reference)
        return own;
    const onnx_attribute *given =
        filled_in(in->outer, onnx_find_attribute(in->node, own->reference));
    return given ? given : function_default(in->function, own->reference);
}

static size_t bytes_of_names(const name_list *names)
{
    size_t bytes = 0;
    for (size_t i = 0; i < names->count; i++)
        bytes += NAME_BYTES + strlen(names->items[i]);
    return bytes;
}

/* A large tensor stays in the file, however often it is used. */
static size_t bytes_of_tensor(const onnx_tensor *tensor)
{
    if (!tensor)
        return 0;
    return tensor->bytes.size ? MIN(tensor->bytes.size, LARGEST_COPIED) : onnx_tensor_size(tensor);
}

static plumb_error *count(census *all, const call *in, size_t nodes, size_t bytes)
{
    all->nodes += in ? nodes + bytes / NODE_BYTES : 0;
    return all->nodes <= MOST_CALLED_NODES
               ? NULL
               : plumb_error_new(PLUMB_UNSUPPORTED,
                                 "its functions expand past the limit of %d nodes",
                                 MOST_CALLED_NODES);
}

static plumb_error *walk_nodes(census *all, const call *in, int depth, const node_list *nodes);

static plumb_error *walk_graph(census *all, const call *in, int depth, const onnx_graph *graph)
{
    size_t values = graph->inputs.count + graph->outputs.count + graph->values.count +
                    graph->initializers.count + graph->sparse_initializers.count;
    TRY(count(all, in, MAX(values / 2, !graph->nodes.count), 0));
    return walk_nodes(all, in, depth, &graph->nodes);
}

static plumb_error *walk_node(census *all, const call *in, int depth, const onnx_node *node)
{
    const onnx_function *function = function_of(all->table, node);
    size_t bytes = bytes_of_names(&node->inputs) + bytes_of_names(&node->outputs) +
                   strlen(node->name) + strlen(node->op) + strlen(node->domain);
    /* One that calls itself is a fault of that node alone. */
    for (const call *outer = in; function && outer; outer = outer->outer)
        function = outer->function == function ? NULL : function;
    for (size_t a = 0; a < node->attributes.count; a++) {
        const onnx_attribute *given = filled_in(in, node->attributes.items[a]);
        const onnx_graph *body;
        bytes += ATTRIBUTE_BYTES;
        if (!given)
            continue;
        bytes += sizeof(double) * (given->reals.count + given->integers.count + given->texts.count);
        bytes += given->text.size + bytes_of_tensor(given->tensor);
        for (size_t g = 0; (body = onnx_subgraph(given, g)); g++)
            TRY(walk_graph(all, in, depth + 1, body));
    }
    TRY(count(all, in, 1, bytes));
    if (!function)
        return NULL;
    const call inner = {node, function, in};
    TRY(count(all, &inner, 0,
              bytes_of_names(&function->inputs) + bytes_of_names(&function->outputs)));
    return walk_nodes(all, &inner, depth + 1, &function->nodes);
}

static plumb_error *walk_nodes(census *all, const call *in, int depth, const node_list *nodes)
{
    if (depth > MOST_DEPTH)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "its graphs and functions nest past the limit of %d levels",
                               MOST_DEPTH);
    for (size_t i = 0; i < nodes->count; i++)
        TRY(walk_node(all, in, depth, nodes->items[i]));
    return NULL;
}

plumb_error *functions_read(arena *pool, const onnx_model *model, function_table *out)
{
    *out = (function_table){model};
    /* Bodies alone cannot nest that deep in protobuf. */
    if (!model->functions.count)
        return NULL;
    /* Of two with one name, the first counts. */
    for (size_t i = model->functions.count; i-- > 0;) {
        const onnx_function *function = model->functions.items[i];
        size_t size = write_key(NULL, 0, function->domain, function->name, function->overload) + 1;
        char *key;
        TRY(ARENA_NEW(pool, key, size));
        write_key(key, size, function->domain, function->name, function->overload);
        TRY(map_set(pool, &out->places, key, i));
        out->key_size = MAX(out->key_size, size);
    }
    TRY(ARENA_NEW(pool, out->key, out->key_size));
    return walk_nodes(&(census){out}, NULL, 0, &model->graph->nodes);
}
