#include "ops/program.h"

#include <assert.h>

#include "base/text.h"
#include "graph/graphdef.h"
#include "ops/functions.h"
#include "ops/rule.h"

enum { MOST_SUGGESTIONS = 100 };

typedef struct {
    op_program *program;
    arena *pool;
    function_table functions;
    name_map known_rows; /* Places in `rows`, for ONNX's own domain. */
    LIST(const op_def *) rows;
    size_t suggestions;
} builder;

void step_describe(buffer *out, const op_step *step)
{
    const onnx_node *node = step->node;
    if (*node->name)
        buffer_printf(out, "node '%s' (%s)", node->name, node->op);
    else if (node->outputs.count)
        buffer_printf(out, "node %zu (%s, giving '%s')", step->place, node->op,
                      node->outputs.items[0]);
    else
        buffer_printf(out, "node %zu (%s)", step->place, node->op);
}

const char *step_label(const op_step *step)
{
    const onnx_node *node = step->node;
    for (size_t i = 0; !*node->name && i < node->outputs.count; i++)
        if (*node->outputs.items[i])
            return node->outputs.items[i];
    return node->name;
}

plumb_error *step_error(plumb_error *err, const op_step *step)
{
    buffer text = {0};
    if (!err || error_is_out_of_memory(err))
        return err;
    step_describe(&text, step);
    err = plumb_error_wrap(err, "%s", buffer_text(&text));
    buffer_free(&text);
    return err;
}

op_block *step_body(const op_step *step, const char *attribute)
{
    for (size_t i = 0; i < step->bodies.count; i++)
        if (strcmp(step->bodies.items[i]->attribute, attribute) == 0)
            return step->bodies.items[i];
    return NULL;
}

static op_slot *block_find(const op_block *block, const char *name)
{
    size_t place = map_get(&block->names, name);
    return place < block->slots.count ? block->slots.items[place] : NULL;
}

op_slot *program_find(const op_program *program, const char *name)
{
    return block_find(program->main, name);
}

const op_slot *slot_hidden_by(const op_slot *slot, const op_step **holder)
{
    for (const op_block *scope = slot->block; scope->owner && scope->graph;
         scope = (*holder)->block) {
        const op_slot *outer = block_find((*holder = scope->owner)->block, slot->name);
        if (outer)
            return outer;
    }
    return NULL;
}

bool slot_is_overridable(const op_program *program, const op_slot *slot)
{
    /* Up to IR version 3 every weight had to be listed as an input, and is constant all the same.
     */
    return slot->is_input && (slot->weight || slot->sparse) &&
           (program->model->proto->ir_version > 3 || slot->block != program->main);
}

plumb_error *program_add_slot(op_program *program, op_block *block, const char *name, op_slot **out)
{
    arena *pool = program->pool;
    TRY(ARENA_NEW(pool, *out, 1));
    **out = (op_slot){name, program->slots.count, block};
    if (!block_find(block, name))
        TRY(map_set(pool, &block->names, name, block->slots.count));
    TRY(LIST_ADD(pool, &block->slots, *out));
    return LIST_ADD(pool, &program->slots, *out);
}

static plumb_error *add_flaw(builder *b, graph_flaw flaw)
{
    return flaw.message ? LIST_ADD(b->pool, &b->program->flaws, flaw) : error_no_memory();
}

static plumb_error *define(builder *b, op_block *block, op_step *step, const char *name,
                           op_slot **out)
{
    const op_slot *first = block_find(block, name);
    buffer text = {0};
    if (first) {
        buffer_printf(&text, "'%s' is defined twice, and first ", name);
        buffer_puts(&text, first->producer ? "by " : "as ");
        if (first->producer)
            step_describe(&text, first->producer);
        else
            buffer_puts(&text, first->is_input ? "an input" : "a weight");
        buffer_puts(&text, "; give each value a name of its own");
        TRY(add_flaw(b, (graph_flaw){FLAW_DUPLICATE, step, buffer_finish(&text, b->pool)}));
    }
    TRY(program_add_slot(b->program, block, name, out));
    (*out)->producer = step;
    return NULL;
}

static plumb_error *resolve(builder *b, op_block *block, op_step *reader, const char *name,
                            op_slot **out)
{
    const op_block *scope = block;
    while (!(*out = block_find(scope, name)) && scope->owner && scope->graph)
        scope = scope->owner->block;
    if (!*out) {
        TRY(program_add_slot(b->program, block, name, out));
        (*out)->is_dangling = true;
    }
    if ((*out)->is_dangling)
        TRY(add_flaw(
            b,
            (graph_flaw){FLAW_DANGLING, reader ? reader : block->owner,
                         arena_printf(b->pool,
                                      "the %s '%s' comes from no node, input or weight; export the "
                                      "model again, or cut that part off with `surgeon extract`",
                                      reader ? "input" : "graph's output", name)}));
    for (const op_block *inner = block; inner->owner && inner != (*out)->block;
         inner = inner->owner->block)
        TRY(LIST_ADD(b->pool, &inner->owner->captured, *out));
    return NULL;
}

static const onnx_attribute *passed_attribute(const op_step *call, const char *name)
{
    const onnx_attribute *given = onnx_find_attribute(call->node, name);
    return given ? given : function_default(call->function, name);
}

static plumb_error *fill_in_attributes(builder *b, const op_step *call, onnx_node **node)
{
    const onnx_node *original = *node;
    TRY(ARENA_NEW(b->pool, *node, 1));
    **node = *original;
    memset(&(*node)->attributes, 0, sizeof(*node)->attributes);
    for (size_t i = 0; i < original->attributes.count; i++) {
        const onnx_attribute *own = original->attributes.items[i];
        const onnx_attribute *given =
            *own->reference ? passed_attribute(call, own->reference) : own;
        onnx_attribute *copy;
        if (!given)
            continue;
        TRY(ARENA_NEW(b->pool, copy, 1));
        *copy = *given;
        copy->name = own->name;
        TRY(LIST_ADD(b->pool, &(*node)->attributes, copy));
    }
    return NULL;
}

static plumb_error *find_rows(builder *b, const onnx_node *node, const op_def **out)
{
    size_t place = *node->domain ? NOT_FOUND : map_get(&b->known_rows, node->op);
    *out = place < b->rows.count ? b->rows.items[place] : op_rows(node->domain, node->op);
    if (*node->domain || place != NOT_FOUND)
        return NULL;
    TRY(map_set(b->pool, &b->known_rows, node->op, b->rows.count));
    return LIST_ADD(b->pool, &b->rows, *out);
}

static plumb_error *call_function(op_call *c)
{
    return c->enter(c, "", c->in, c->out);
}

static plumb_error *check_call(const op_step *step)
{
    for (const op_step *outer = step->block->call; outer; outer = outer->block->call)
        if (outer->function == step->function)
            return error_invalid("the function calls itself, which ONNX does not allow");
    if (step->node->inputs.count > step->function->inputs.count ||
        step->node->outputs.count > step->function->outputs.count)
        return error_invalid(
            "it has more inputs or outputs than its function, which has %zu and %zu",
            step->function->inputs.count, step->function->outputs.count);
    return NULL;
}

static plumb_error *no_such_operator(builder *b, const op_step *step, const op_def *rows)
{
    name_list names = {0};
    if (rows)
        return error_invalid("the operator came with opset %d, and the model imports %d",
                             rows->since, step->opset);
    /* The search is slow, and the first few are all that anyone reads. */
    if (b->suggestions++ < MOST_SUGGESTIONS)
        TRY(op_names(b->pool, &names));
    const char *closest = text_closest(step->node->op, names_of(&names));
    if (closest)
        return error_invalid("ONNX has no such operator; did you mean %s?", closest);
    return error_invalid("ONNX has no such operator; one of your own needs a domain of its own");
}

static plumb_error *find_row(builder *b, op_step *step)
{
    static const op_def call = {
        "function", 1, "_?*>_?*", NULL, call_function, call_function, OP_WHOLE | OP_ANY_RANK};
    const onnx_node *node = step->node;
    bool standard = !*onnx_domain(node->domain);
    const op_def *rows;
    step->opset = onnx_opset_version(step->block->opsets, node->domain);
    if (!step->opset)
        step->opset = onnx_opset_version(&b->program->model->proto->opsets, node->domain);
    if (!step->opset && standard)
        return error_invalid("the model imports no opset for it; export the model again");
    TRY(find_rows(b, node, &rows));
    if (!standard || step->opset <= OP_NEWEST_OPSET)
        step->def = op_row_at(rows, MAX(step->opset, 1));
    if (step->def)
        return op_check_node(step->def, node);
    if ((step->function = function_of(&b->functions, node))) {
        step->def = &call;
        return check_call(step);
    }
    /* Outside these opsets the table cannot say what exists. */
    bool judged = standard && step->opset >= 7 && step->opset <= OP_NEWEST_OPSET;
    return judged ? no_such_operator(b, step, rows) : NULL;
}

static plumb_error *bind(builder *b, op_step *step)
{
    plumb_error *err = find_row(b, step);
    if (!err || plumb_error_code(err) == PLUMB_NO_MEMORY) {
        step->flags = step->def ? step->def->flags : 0;
        return err;
    }
    /* Other domains change without new opsets, so their own runtime is left to judge. */
    bool certain = !*onnx_domain(step->node->domain) || step->function;
    step->fault = certain ? arena_string(b->pool, plumb_error_message(err)) : NULL;
    step->def = NULL;
    step->function = NULL;
    plumb_error_free(err);
    return certain && !step->fault ? error_no_memory() : NULL;
}

static plumb_error *add_step(builder *b, op_block *block, onnx_node *node)
{
    op_step *step;
    if (block->call)
        TRY(fill_in_attributes(b, block->call, &node));
    TRY(ARENA_NEW(b->pool, step, 1));
    *step = (op_step){node, b->program->steps.count, block->steps.count, block};
    step->is_copy = block->call != NULL;
    TRY(LIST_ADD(b->pool, &b->program->steps, step));
    TRY(LIST_ADD(b->pool, &block->steps, step));
    for (size_t i = 0; i < node->outputs.count; i++) {
        op_slot *slot = NULL;
        if (*node->outputs.items[i])
            TRY(define(b, block, step, node->outputs.items[i], &slot));
        TRY(LIST_ADD(b->pool, &step->out, slot));
    }
    return bind(b, step);
}

static plumb_error *add_input(builder *b, op_block *block, const char *name, onnx_value *declared)
{
    op_slot *slot = block_find(block, name);
    if (!slot || slot->is_input)
        TRY(define(b, block, NULL, name, &slot));
    slot->is_input = true;
    slot->declared = declared;
    return LIST_ADD(b->pool, &block->inputs, slot);
}

static plumb_error *add_output(builder *b, op_block *block, const char *name, onnx_value *declared)
{
    op_slot *slot;
    TRY(resolve(b, block, NULL, name, &slot));
    slot->readers++;
    if (slot->block == block) {
        slot->is_output = true;
        slot->declared = slot->is_input ? slot->declared : declared;
    }
    return LIST_ADD(b->pool, &block->outputs, slot);
}

static plumb_error *add_body(builder *b, op_step *step, const char *attribute, onnx_graph *graph);

static plumb_error *add_nodes(builder *b, op_block *block, const node_list *nodes)
{
    for (size_t i = 0; i < nodes->count; i++)
        TRY(add_step(b, block, nodes->items[i]));
    for (size_t i = 0; i < block->steps.count; i++) {
        op_step *step = block->steps.items[i];
        const onnx_node *node = step->node;
        for (size_t k = 0; k < node->inputs.count; k++) {
            op_slot *slot = NULL;
            if (*node->inputs.items[k])
                TRY(resolve(b, block, step, node->inputs.items[k], &slot));
            TRY(LIST_ADD(b->pool, &step->in, slot));
        }
        if (step->function)
            TRY(add_body(b, step, "", NULL));
        for (size_t a = 0; !step->function && a < node->attributes.count; a++) {
            const onnx_attribute *attribute = node->attributes.items[a];
            for (size_t g = 0; onnx_subgraph(attribute, g); g++)
                TRY(add_body(b, step, attribute->name, (onnx_graph *)onnx_subgraph(attribute, g)));
        }
    }
    return NULL;
}

static plumb_error *read_graph(builder *b, op_block *block)
{
    const onnx_graph *graph = block->graph;
    op_slot *slot;
    for (size_t i = 0; i < graph->initializers.count; i++) {
        TRY(define(b, block, NULL, graph->initializers.items[i]->name, &slot));
        slot->weight = graph->initializers.items[i];
    }
    for (size_t i = 0; i < graph->sparse_initializers.count; i++) {
        TRY(define(b, block, NULL, onnx_sparse_name(graph->sparse_initializers.items[i]), &slot));
        slot->sparse = graph->sparse_initializers.items[i];
    }
    for (size_t i = 0; i < graph->inputs.count; i++)
        TRY(add_input(b, block, graph->inputs.items[i]->name, graph->inputs.items[i]));
    TRY(add_nodes(b, block, &graph->nodes));
    for (size_t i = 0; i < graph->outputs.count; i++)
        TRY(add_output(b, block, graph->outputs.items[i]->name, graph->outputs.items[i]));
    for (size_t i = 0; i < graph->values.count; i++)
        if ((slot = block_find(block, graph->values.items[i]->name)) && !slot->declared)
            slot->declared = graph->values.items[i];
    return NULL;
}

static plumb_error *add_body(builder *b, op_step *step, const char *attribute, onnx_graph *graph)
{
    const onnx_function *function = step->function;
    op_block *block;
    TRY(ARENA_NEW(b->pool, block, 1));
    *block = (op_block){graph,
                        step,
                        attribute,
                        graph ? step->block->opsets : &function->opsets,
                        graph ? step->block->call : step,
                        step->block->depth + 1};
    TRY(LIST_ADD(b->pool, &step->bodies, block));
    if (graph)
        return read_graph(b, block);
    assert(function);
    for (size_t i = 0; i < function->inputs.count; i++)
        TRY(add_input(b, block, function->inputs.items[i], NULL));
    TRY(add_nodes(b, block, &function->nodes));
    for (size_t i = 0; i < function->outputs.count; i++)
        TRY(add_output(b, block, function->outputs.items[i], NULL));
    return NULL;
}

plumb_error *program_read(arena *pool, const plumb_model *model, op_program **out)
{
    const onnx_model *proto = model->proto;
    op_block *block;
    TRY(model_require_onnx(model));
    TRY(ARENA_NEW(pool, *out, 1));
    TRY(ARENA_NEW(pool, block, 1));
    *block = (op_block){proto->graph, .attribute = "", .opsets = &proto->opsets};
    **out = (op_program){pool, model, block};
    builder b = {*out, pool};
    TRY(functions_read(pool, proto, &b.functions));
    TRY(read_graph(&b, block));
    return program_analyse(*out);
}

plumb_error *program_check(const op_program *program, bool allow_dangling)
{
    for (size_t i = 0; i < program->flaws.count; i++) {
        const graph_flaw *flaw = &program->flaws.items[i];
        if (allow_dangling && flaw->kind == FLAW_DANGLING)
            continue;
        plumb_error *err = error_invalid("%s", flaw->message);
        return flaw->step ? step_error(err, flaw->step) : err;
    }
    return NULL;
}

plumb_error *program_build(arena *pool, const plumb_model *model, op_program **out)
{
    TRY(program_read(pool, model, out));
    return program_check(*out, false);
}
