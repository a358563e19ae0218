/* The rules that a model as a whole must keep. */
#include "verify/lint.h"

#define FAULT(l, step, ...) \
    findings_add((l)->findings, PLUMB_FINDING_FAULT, BY_RULES, step, __VA_ARGS__)

const op_step *outermost_step(const op_step *step)
{
    while (step->block->owner)
        step = step->block->owner;
    return step;
}

plumb_error *lint_fail(linter *l, const char *source, const op_step *step, const char *message)
{
    const op_step *outer = outermost_step(step);
    buffer inner = {0};
    if (outer != step) {
        step_describe(&inner, step);
        buffer_puts(&inner, ", which is inside it: ");
    }
    l->outcomes[outer->index] = NODE_FAILED;
    plumb_error *err = findings_add(l->findings, PLUMB_FINDING_FAULT, source, outer, "%s%s",
                                    buffer_text(&inner), message);
    buffer_free(&inner);
    return err;
}

static plumb_error *lint_header(linter *l)
{
    const onnx_model *proto = l->model->proto;
    if (proto->ir_version < 1)
        TRY(FAULT(l, NULL, "the model has no IR version; export it again"));
    if (proto->ir_version >= 3 && !proto->opsets.count)
        TRY(FAULT(
            l, NULL,
            "the model has no opset_import, so its operators have no meaning; export it again"));
    if (!*proto->graph->name)
        TRY(FAULT(l, NULL,
                  "the graph's field 'name' is empty, which ONNX does not allow; `surgeon "
                  "sanitize` fills it in"));
    return NULL;
}

static plumb_error *lint_node_names(linter *l)
{
    const step_list *steps = &l->program->main->steps;
    name_map first = {0};
    for (size_t i = 0; i < steps->count; i++) {
        const op_step *step = steps->items[i];
        size_t other = *step->node->name ? map_get(&first, step->node->name) : NOT_FOUND;
        if (other == NOT_FOUND) {
            TRY(map_set(&l->pool, &first, step->node->name, i));
            continue;
        }
        l->outcomes[step->index] = l->outcomes[steps->items[other]->index] = NODE_FAILED;
        TRY(findings_add(l->findings, PLUMB_FINDING_FAULT, BY_STRUCTURE, step,
                         "Duplicate node name: nodes %zu and %zu both have it; give each its own",
                         steps->items[other]->place, step->place));
    }
    return NULL;
}

static plumb_error *lint_edges(linter *l)
{
    const op_program *program = l->program;
    bool cyclic = false;
    for (size_t i = 0; i < program->flaws.count; i++) {
        const graph_flaw *flaw = &program->flaws.items[i];
        cyclic |= flaw->kind == FLAW_CYCLE;
        TRY(flaw->step ? lint_fail(l, BY_RULES, flaw->step, flaw->message)
                       : FAULT(l, NULL, "%s", flaw->message));
    }
    for (size_t i = 0, said = cyclic; i < program->steps.count; i++) {
        const op_step *step = program->steps.items[i];
        buffer text = {0};
        if (step->misplaced && !l->outcomes[outermost_step(step)->index])
            l->outcomes[outermost_step(step)->index] = NODE_SET_ASIDE;
        if (!step->misplaced || said++)
            continue;
        step_describe(&text, step);
        plumb_error *err = FAULT(l, NULL,
                                 "the nodes are not topologically sorted: %s stands before one "
                                 "that it reads from; `surgeon sanitize --toposort` sorts them",
                                 buffer_text(&text));
        buffer_free(&text);
        TRY(err);
    }
    return NULL;
}

static plumb_error *lint_weight(linter *l, const op_slot *slot)
{
    arena pool = {0};
    op_value value = {0};
    plumb_error *cause = slot->sparse || slot->weight->file
                             ? weight_value(&pool, slot->weight, slot->sparse, &value)
                             : NULL;
    value_release(&value);
    arena_free(&pool);
    if (!cause || error_is_out_of_memory(cause))
        return cause;
    plumb_error *err =
        plumb_error_code(cause) == PLUMB_INVALID
            ? FAULT(l, NULL, "the weight '%s': %s", slot->name, plumb_error_message(cause))
            : NULL;
    plumb_error_free(cause);
    return err;
}

static plumb_error *lint_declaration(linter *l, const op_slot *slot)
{
    const onnx_type *type = slot->declared->type;
    op_value declared = value_from_type(NULL, type);
    const op_value *real = inferred_value(l->found, slot);
    bool shapes_differ = declared.rank >= 0 && real->rank >= 0 && declared.rank != real->rank;
    bool types_differ = declared.dtype && real->dtype && declared.dtype != real->dtype;
    buffer text = {0};
    if (!slot->block->owner && slot->is_input && (!type || (type->tensor && !declared.dtype)))
        return FAULT(l, NULL, "the input '%s' has no valid type; export the model again",
                     slot->name);
    for (int i = 0; declared.rank == real->rank && i < real->rank; i++)
        shapes_differ |= dim_differ(declared.dims[i], real->dims[i]);
    if (!slot->block->owner && (slot->is_input || slot->is_output) && declared.dtype &&
        type->tensor && declared.rank < 0)
        TRY(findings_add(l->findings, PLUMB_FINDING_WARNING, BY_RULES, NULL,
                         "'%s' is declared without a shape, which onnx.checker refuses; `surgeon "
                         "sanitize` declares one",
                         slot->name));
    if (!types_differ && !shapes_differ)
        return NULL;
    buffer_printf(&text, "'%s' is declared as ", slot->name);
    value_describe(&text, NULL, &declared);
    buffer_puts(&text, ", and is ");
    value_describe(&text, &l->found->frame.dims, real);
    plumb_error *err =
        findings_add(l->findings,
                     types_differ || (slot->is_input && slot->weight) ? PLUMB_FINDING_FAULT
                                                                      : PLUMB_FINDING_WARNING,
                     BY_RULES, slot->producer ? outermost_step(slot->producer) : NULL,
                     "%s; `surgeon sanitize` declares it anew", buffer_text(&text));
    buffer_free(&text);
    return err;
}

static plumb_error *lint_hiding(linter *l, const op_slot *slot)
{
    const op_step *holder;
    const op_slot *outer = slot_hidden_by(slot, &holder);
    if (!outer || (outer->producer && outer->producer->place >= holder->place))
        return NULL;
    const char *message = arena_printf(
        &l->pool,
        "'%s' is defined twice, and first outside the body; give each value a name of its own",
        slot->name);
    return message ? lint_fail(l, BY_RULES, slot->producer, message) : error_no_memory();
}

plumb_error *lint_graph(linter *l)
{
    TRY(lint_header(l));
    TRY(lint_node_names(l));
    TRY(lint_edges(l));
    for (size_t i = 0; i < l->program->slots.count; i++) {
        const op_slot *slot = l->program->slots.items[i];
        if (slot->weight || slot->sparse)
            TRY(lint_weight(l, slot));
        if (slot->declared)
            TRY(lint_declaration(l, slot));
        if (slot->producer)
            TRY(lint_hiding(l, slot));
    }
    return NULL;
}

plumb_error *lint_unused(linter *l)
{
    const op_block *main = l->program->main;
    for (size_t i = 0; i < main->inputs.count; i++) {
        const op_slot *slot = main->inputs.items[i];
        if (!slot->live && !slot->weight && program_find(l->program, slot->name) == slot)
            TRY(findings_add(l->findings, PLUMB_FINDING_WARNING, BY_STRUCTURE, NULL,
                             "Input: '%s' does not affect outputs, and can be removed",
                             slot->name));
    }
    for (size_t i = 0; i < main->steps.count; i++)
        if (!main->steps.items[i]->live)
            TRY(findings_add(l->findings, PLUMB_FINDING_WARNING, BY_STRUCTURE, main->steps.items[i],
                             "Does not affect outputs; `surgeon sanitize --cleanup` removes it"));
    return NULL;
}
