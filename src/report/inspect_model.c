#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "graph/graphdef.h"
#include "report/inspect.h"

enum { INDENT = 4, EDGE_ITEMS = 3, LINE_WIDTH = 75 };

/* What a graph knows of its values, and through `outer` of those around it. */
typedef struct scope {
    const struct scope *outer;
    const onnx_graph *graph;
    name_map weights, places;
    value_list values;
} scope;

typedef struct {
    arena pool;
    const model_view *view;
    page *out;
    size_t indent;
} printer;

static buffer *start_line(printer *p)
{
    buffer_repeat(&p->out->line, ' ', p->indent);
    return &p->out->line;
}

static void heading(printer *p, size_t count, const char *kind, const char *noun)
{
    page_end_line(p->out, TONE_PLAIN);
    start_line(p);
    page_printf(p->out, TONE_PLAIN, "---- %zu %s%s(s) ----", count, kind, noun);
}

static void add_type(buffer *line, const onnx_type *type)
{
    const onnx_tensor_type *tensor = type && type->sparse ? type->sparse
                                     : type               ? type->tensor
                                                          : NULL;
    if (tensor) {
        buffer_printf(line, "%sdtype=%s, shape=", type->sparse ? "sparse, " : "",
                      plumb_dtype_name(onnx_dtype(tensor->dtype)));
        onnx_shape_text(line, tensor->shape);
    } else if (type && type->map) {
        buffer_printf(line, "map from %s to ", plumb_dtype_name(onnx_dtype(type->map->key_dtype)));
        add_type(line, type->map->element);
    } else if (type && (type->sequence || type->optional)) {
        buffer_puts(line, type->sequence ? "sequence of " : "optional ");
        add_type(line, (type->sequence ? type->sequence : type->optional)->element);
    } else {
        buffer_puts(line, "unknown");
    }
}

static void add_value(buffer *line, const char *name, const onnx_type *type)
{
    buffer_puts(line, name);
    if (type) {
        buffer_puts(line, " [");
        add_type(line, type);
        buffer_puts(line, "]");
    }
}

static void add_weight(buffer *line, const char *name, int64_t dtype, const int_list *dims)
{
    add_tensor_label(line, name, onnx_dtype(dtype), (int)MIN(dims->count, PLUMB_MAX_RANK),
                     dims->items);
}

static void add_named(buffer *line, const scope *around, const char *name)
{
    for (; around; around = around->outer) {
        size_t weight = map_get(&around->weights, name), value = map_get(&around->places, name);
        if (weight != NOT_FOUND) {
            const onnx_tensor *tensor = around->graph->initializers.items[weight];
            buffer_puts(line, "Initializer | ");
            add_weight(line, name, tensor->dtype, &tensor->dims);
            return;
        }
        if (value != NOT_FOUND) {
            add_value(line, name, around->values.items[value]->type);
            return;
        }
    }
    buffer_puts(line, name);
}

/* A list is written {a, then b} on a line each. `lead` goes before the first. */
static buffer *start_item(printer *p, const char *lead, size_t index)
{
    buffer *line = start_line(p);
    buffer_printf(line, "%*s%c", (int)strlen(lead), index ? "" : lead, index ? ' ' : '{');
    return line;
}

static void end_item(printer *p, size_t index, size_t count)
{
    page_printf(p->out, TONE_PLAIN, "%s", index + 1 < count ? "," : "}");
}

static void show_names(printer *p, const scope *around, const char *lead, const name_list *names)
{
    for (size_t i = 0; i < MAX(names->count, 1); i++) {
        add_named(start_item(p, lead, i), around, names->count ? names->items[i] : "");
        end_item(p, i, names->count);
    }
}

static void show_declared(printer *p, const char *kind, const char *noun, const value_list *values)
{
    heading(p, values->count, kind, noun);
    for (size_t i = 0; i < values->count; i++) {
        add_value(start_item(p, "", i), values->items[i]->name, values->items[i]->type);
        end_item(p, i, values->count);
    }
}

/* Ends the line that describes the weight. One that cannot be read is still worth listing. */
static plumb_error *show_contents(printer *p, const onnx_tensor *dense, const onnx_sparse *sparse)
{
    plumb_tensor *tensor = NULL;
    plumb_error *err = NULL;
    if (p->view->weights)
        err = dense ? onnx_tensor_value(dense, &tensor) : onnx_sparse_value(sparse, &tensor);
    if (err && plumb_error_code(err) != PLUMB_NO_MEMORY) {
        buffer_printf(&p->out->line, " | No values: %s", plumb_error_message(err));
        plumb_error_free(err);
        err = NULL;
    }
    page_printf(p->out, TONE_PLAIN, "%s", tensor ? " | Values:" : "");
    if (tensor)
        err = show_values(tensor, p->indent + INDENT, EDGE_ITEMS, LINE_WIDTH, p->out);
    plumb_tensor_free(tensor);
    return err;
}

static void add_sparse(buffer *line, const onnx_sparse *sparse)
{
    add_weight(line, onnx_sparse_name(sparse), sparse->values ? sparse->values->dtype : 0,
               &sparse->dims);
}

static plumb_error *show_initializers(printer *p, const onnx_graph *graph)
{
    size_t dense = graph->initializers.count, count = dense + graph->sparse_initializers.count;
    heading(p, count, "", "Initializer");
    for (size_t i = 0; i < count && (p->view->layers || p->view->weights); i++) {
        const onnx_tensor *tensor = i < dense ? graph->initializers.items[i] : NULL;
        const onnx_sparse *sparse = tensor ? NULL : graph->sparse_initializers.items[i - dense];
        buffer *line = start_line(p);
        buffer_puts(line, tensor ? "Initializer | " : "Sparse initializer | ");
        if (tensor)
            add_weight(line, tensor->name, tensor->dtype, &tensor->dims);
        else
            add_sparse(line, sparse);
        TRY(show_contents(p, tensor, sparse));
    }
    return NULL;
}

static void add_quoted(buffer *line, span text)
{
    buffer_puts(line, "'");
    buffer_add(line, text.data, text.size);
    buffer_puts(line, "'");
}

static void add_lists(buffer *line, const onnx_attribute *attribute)
{
    size_t count = attribute->integers.count + attribute->reals.count + attribute->texts.count +
                   attribute->tensors.count + attribute->sparses.count;
    buffer_puts(line, "[");
    for (size_t i = 0; i < count; i++) {
        buffer_puts(line, i ? ", " : "");
        if (i < attribute->integers.count)
            buffer_printf(line, "%" PRId64, attribute->integers.items[i]);
        else if (i < attribute->reals.count)
            text_float(line, attribute->reals.items[i]);
        else if (i < attribute->texts.count)
            add_quoted(line, attribute->texts.items[i]);
        else if (i < attribute->tensors.count)
            add_weight(line, "Tensor:", attribute->tensors.items[i]->dtype,
                       &attribute->tensors.items[i]->dims);
        else if (i < attribute->sparses.count)
            add_sparse(line, attribute->sparses.items[i]);
    }
    buffer_puts(line, "]");
}

static plumb_error *show_graph(printer *p, const scope *outer, const onnx_graph *graph,
                               const value_list *inputs);

static plumb_error *show_attribute(printer *p, const scope *around, const onnx_attribute *attribute)
{
    buffer *line = start_line(p);
    const onnx_graph *graph = onnx_subgraph(attribute, 0);
    buffer_printf(line, "%s =%s", attribute->name, graph ? "" : " ");
    if (attribute->tensor)
        add_weight(line, "Tensor:", attribute->tensor->dtype, &attribute->tensor->dims);
    else if (attribute->sparse)
        add_sparse(line, attribute->sparse);
    else if (*attribute->reference)
        buffer_printf(line, "@%s", attribute->reference);
    else if (attribute->value_type)
        add_type(line, attribute->value_type);
    else if (attribute->type == ATTRIBUTE_FLOAT)
        text_float(line, attribute->real);
    else if (attribute->type == ATTRIBUTE_INT)
        buffer_printf(line, "%" PRId64, attribute->integer);
    else if (attribute->type == ATTRIBUTE_STRING)
        add_quoted(line, attribute->text);
    else if (!graph)
        add_lists(line, attribute);
    if (attribute->tensor || attribute->sparse)
        return show_contents(p, attribute->tensor, attribute->sparse);
    if (!graph)
        page_end_line(p->out, TONE_PLAIN);
    p->indent += INDENT;
    for (size_t i = 0; (graph = onnx_subgraph(attribute, i)); i++)
        TRY(show_graph(p, around, graph, NULL));
    p->indent -= INDENT;
    return NULL;
}

static plumb_error *show_nodes(printer *p, const scope *around, const node_list *nodes)
{
    for (size_t i = 0; i < nodes->count; i++) {
        const onnx_node *node = nodes->items[i];
        start_line(p);
        page_printf(p->out, TONE_PLAIN, "Node %-4zu | %s [Op: %s%s%s]", i, node->name, node->domain,
                    *node->domain ? "::" : "", node->op);
        p->indent += INDENT;
        show_names(p, around, "", &node->inputs);
        show_names(p, around, " -> ", &node->outputs);
        if (p->view->attributes && node->attributes.count) {
            start_line(p);
            page_printf(p->out, TONE_PLAIN, "---- Attributes ----");
        }
        for (size_t a = 0; p->view->attributes && a < node->attributes.count; a++)
            TRY(show_attribute(p, around, node->attributes.items[a]));
        p->indent -= INDENT;
    }
    return NULL;
}

typedef struct {
    const char *op;
    size_t count;
} op_count;

static int by_count(const void *first, const void *second)
{
    const op_count *a = first, *b = second;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return strcmp(a->op, b->op);
}

static plumb_error *show_op_counts(printer *p, const node_list *nodes)
{
    name_map places = {0};
    op_count *counts;
    TRY(ARENA_NEW(&p->pool, counts, nodes->count));
    for (size_t i = 0; i < nodes->count; i++) {
        const char *op = nodes->items[i]->op;
        size_t place = MIN(map_get(&places, op), places.count);
        TRY(map_set(&p->pool, &places, op, place));
        counts[place] = (op_count){op, counts[place].count + 1};
    }
    qsort(counts, places.count, sizeof *counts, by_count);
    for (size_t i = 0; i < places.count; i++) {
        buffer *line = p->out->line.size ? &p->out->line : start_line(p);
        buffer_printf(line, "%s: %zu%s", counts[i].op, counts[i].count,
                      i + 1 < places.count ? "," : "");
        if (line->size > LINE_WIDTH || i + 1 == places.count)
            page_end_line(p->out, TONE_PLAIN);
        else
            buffer_puts(line, " ");
    }
    return NULL;
}

static plumb_error *fill_scope(arena *pool, scope *around)
{
    const onnx_graph *graph = around->graph;
    const value_list *lists[] = {&graph->values, &graph->outputs, &graph->inputs};
    for (size_t i = 0; i < graph->initializers.count; i++)
        TRY(map_set(pool, &around->weights, graph->initializers.items[i]->name, i));
    for (size_t k = 0; k < COUNT_OF(lists); k++) {
        for (size_t i = 0; i < lists[k]->count; i++) {
            TRY(map_set(pool, &around->places, lists[k]->items[i]->name, around->values.count));
            TRY(LIST_ADD(pool, &around->values, lists[k]->items[i]));
        }
    }
    return NULL;
}

/* `inputs` are the main graph's, and NULL for a subgraph. */
static plumb_error *show_graph(printer *p, const scope *outer, const onnx_graph *graph,
                               const value_list *inputs)
{
    const char *kind = inputs ? "Graph " : "Subgraph ";
    scope around = {outer, graph};
    show_declared(p, kind, "Input", inputs ? inputs : &graph->inputs);
    show_declared(p, kind, "Output", &graph->outputs);
    TRY(show_initializers(p, graph));
    heading(p, graph->nodes.count, "", "Node");
    if (!p->view->layers)
        return show_op_counts(p, &graph->nodes);
    TRY(fill_scope(&p->pool, &around));
    return show_nodes(p, &around, &graph->nodes);
}

/* These two leave their last line open. */
static void start_graphdef_header(printer *p, const struct graphdef *facts)
{
    page_printf(p->out, TONE_INFO, "==== TensorFlow Graph ====");
    buffer_printf(start_line(p), "GraphDef Version: %" PRId64 " | %s", facts->producer,
                  facts->variable ? "Not frozen" : "Frozen");
}

static void start_onnx_header(printer *p, const onnx_model *proto)
{
    page_printf(p->out, TONE_INFO, "==== ONNX Model ====");
    buffer *line = start_line(p);
    buffer_printf(line, "Name: %s", proto->graph->name);
    for (size_t i = 0; i < proto->opsets.count; i++) {
        const onnx_opset *opset = proto->opsets.items[i];
        bool standard = !*opset->domain || strcmp(opset->domain, "ai.onnx") == 0;
        buffer_printf(line, " | %s Opset: %" PRId64, standard ? "ONNX" : opset->domain,
                      opset->version);
    }
    page_end_line(p->out, TONE_PLAIN);
    buffer_printf(start_line(p), "IR Version: %" PRId64, proto->ir_version);
    if (proto->producer.size) {
        buffer_puts(line, " | Producer: ");
        buffer_add(line, proto->producer.data, proto->producer.size);
        buffer_puts(line, proto->producer_version.size ? " " : "");
        buffer_add(line, proto->producer_version.data, proto->producer_version.size);
    }
}

static void show_header(printer *p, const plumb_model *model)
{
    buffer *line = &p->out->line;
    uint64_t bytes = 0;
    size_t external = 0;
    if (model->graphdef)
        start_graphdef_header(p, model->graphdef);
    else
        start_onnx_header(p, model->proto);
    for (size_t i = 0; i < model->tensors.count; i++) {
        bytes += onnx_tensor_size(model->tensors.items[i]);
        external += model->tensors.items[i]->is_external != 0;
    }
    buffer_puts(line, " | Weights: ");
    text_bytes(line, bytes);
    if (external)
        buffer_printf(line, ", %zu of them external", external);
    page_end_line(p->out, TONE_PLAIN);
}

static plumb_error *show_model(printer *p, const plumb_model *model)
{
    const onnx_model *proto = model->proto;
    show_header(p, model);
    TRY(show_graph(p, NULL, proto->graph, &model->inputs));
    if (proto->functions.count)
        heading(p, proto->functions.count, "", "Function");
    for (size_t i = 0; i < proto->functions.count; i++) {
        const onnx_function *function = proto->functions.items[i];
        start_line(p);
        page_printf(p->out, TONE_PLAIN, "%s::%s | %zu Node(s)", function->domain, function->name,
                    function->nodes.count);
        p->indent += INDENT;
        if (p->view->layers) {
            show_names(p, NULL, "", &function->inputs);
            show_names(p, NULL, " -> ", &function->outputs);
            TRY(show_nodes(p, NULL, &function->nodes));
        }
        p->indent -= INDENT;
    }
    return NULL;
}

plumb_error *inspect_model(const plumb_model *model, const model_view *view, page *out)
{
    printer p = {.view = view, .out = out, .indent = INDENT};
    plumb_error *err = show_model(&p, model);
    arena_free(&p.pool);
    return err;
}
