#include "engine/plan.h"

#include "base/memory.h"

/* What a device would compute is never computed here, even if its inputs are known. */
static bool computes(void *context, const op_call *c)
{
    const stage *s = context;
    const layer *l = s->e->owners[c->step->index];
    return c->step->block->owner ? step_is(c->step, "Constant") || c->step->flags & OP_SHAPE_ONLY
                                 : l->role == ROLE_SIZES;
}

static bool is_empty(const op_value *value)
{
    bool empty = false;
    for (int axis = 0; axis < value->rank; axis++)
        empty |= value->dims[axis] == 0;
    return empty && value->kind == VALUE_TENSOR && value_has_shape(value);
}

static plumb_error *plan_output(stage *s, const op_slot *slot)
{
    placement linear = {0};
    if (!slot || !s->e->output_places[slot->index])
        return NULL;
    if (s->slots[slot->index].placed && !value_is_constant(inferred_value(s->found, slot)))
        TRY(stage_fetch(s, slot, (operand_form){0}, PLUMB_LINEAR, &linear));
    return stage_give(s, slot, linear.at);
}

static plumb_error *plan_reference(stage *s, const layer *l)
{
    for (size_t i = 0; i < l->steps.count; i++) {
        const op_step *step = l->steps.items[i];
        for (size_t k = 0; k < step_read_count(step); k++)
            if (step_read(step, k))
                TRY(stage_bring_to_host(s, step_read(step, k)));
    }
    for (size_t i = 0; i < l->root->out.count; i++)
        if (l->root->out.items[i])
            s->slots[l->root->out.items[i]->index].on_host = true;
    s->uses_reference = true;
    if (!atomic_exchange(&s->e->owners[l->root->index]->fell_back, true))
        s->e->nodes_fallen_back += l->steps.count;
    return stage_add(s, (action){DO_REFERENCE, l});
}

static bool layouts_suit(const plumb_layer *described, const plumb_tactic *tactic)
{
    bool suit = operand_can_be_in(&described->output, tactic->output);
    for (size_t i = 0; i < described->input_count; i++)
        suit &= !described->inputs[i].dtype || described->inputs[i].constant ||
                operand_can_be_in(&described->inputs[i], tactic_input(tactic, i));
    return suit;
}

static plumb_error *plan_tactic(stage *s, const layer *l, plumb_layer described,
                                const plumb_tactic *tactic)
{
    plumb_operand *operands, result = operand_of(inferred_value(s->found, layer_output(l)));
    address *inputs, output;
    if (!layouts_suit(&described, tactic))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the tactic's layouts do not suit these shapes");
    TRY(ARENA_NEW(&s->pool, inputs, l->inputs.count));
    TRY(ARENA_NEW(&s->pool, operands, l->inputs.count));
    for (size_t i = 0; i < l->inputs.count; i++) {
        placement at = {.view = described.inputs[i]};
        if (at.view.dtype && !at.view.constant)
            TRY(stage_fetch(s, l->inputs.items[i].slot, l->inputs.items[i].form,
                            tactic_input(tactic, i), &at));
        inputs[i] = at.at;
        operands[i] = at.view;
        operands[i].skew = skew_of(at.at);
    }
    described.inputs = operands;
    operand_lay_out(&described.output, tactic->output);
    operand_lay_out(&result, tactic->output);
    TRY(stage_launch(s, l, &described, tactic, inputs, &output));
    /* The device has packed what it keeps of them. */
    for (size_t i = 0; i < l->inputs.count; i++)
        if (l->inputs.items[i].constant && l->inputs.items[i].constant->count > OP_SMALL)
            tensor_evict(l->inputs.items[i].constant, 0, l->inputs.items[i].constant->count);
    return stage_place(s, layer_output(l), output, &result);
}

/* Takes the error, unless it is more than that the tactic does not suit. */
static plumb_error *unless_unsuited(plumb_error *err, bool *planned)
{
    *planned = !err;
    if (!err || plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    plumb_error_free(err);
    return NULL;
}

/* Where the chosen tactic does not suit the shapes, the first that does stands in. */
static plumb_error *plan_on_device(stage *s, const layer *l, arena *scratch, bool *planned)
{
    const layer_choice *choice = &l->choices[s->profile];
    const plumb_tactic *others;
    plumb_layer described;
    size_t count;
    bool fits;
    *planned = false;
    TRY(layer_describe(l, &s->found->frame, scratch, &described, &fits));
    if (fits && choice->chosen)
        TRY(unless_unsuited(plan_tactic(s, l, described, choice->chosen), planned));
    if (!fits || *planned)
        return NULL;
    TRY(device_tactics(s->e, scratch, &described, &others, &count));
    for (size_t i = 0; i < count && !*planned; i++)
        if (!tactic_is_wrong(choice, &others[i]))
            TRY(unless_unsuited(plan_tactic(s, l, described, &others[i]), planned));
    return NULL;
}

static bool can_view(const stage *s, const layer *l)
{
    const op_step *step = l->root;
    const op_value *source = inferred_value(s->found, step->in.items[0]);
    bool can = value_has_elements(source);
    for (size_t i = 0; i < (step_is(step, "Split") ? step->out.count : 1); i++) {
        const op_value *value = inferred_value(s->found, step->out.items[i]);
        can &= value_suits_device(value) && value_has_shape(value);
    }
    for (size_t i = 1; step_is(step, "Slice") && i < step->in.count; i++)
        can &= !step->in.items[i] || value_is_constant(inferred_value(s->found, step->in.items[i]));
    return can;
}

/* An empty tensor needs no computing, and so is known. */
static plumb_error *settle_outputs(stage *s, const layer *l, bool *all_known)
{
    *all_known = true;
    for (size_t i = 0; i < l->root->out.count; i++) {
        const op_slot *slot = l->root->out.items[i];
        op_value *value = slot ? inferred_value(s->found, slot) : NULL;
        if (!slot || !slot->live)
            continue;
        if (!value_is_constant(value) && is_empty(value) && value_suits_device(value))
            TRY(value_allocate(value));
        *all_known &= value_is_constant(value);
    }
    return NULL;
}

static plumb_error *plan_layer(stage *s, const layer *l)
{
    arena scratch = {0};
    bool planned;
    TRY(settle_outputs(s, l, &planned));
    if (!planned && l->role == ROLE_VIEW && (planned = can_view(s, l)))
        TRY(stage_view(s, l));
    plumb_error *err =
        !planned && l->role == ROLE_DEVICE ? plan_on_device(s, l, &scratch, &planned) : NULL;
    arena_free(&scratch);
    TRY(err);
    if (!planned)
        TRY(plan_reference(s, l));
    for (size_t i = 0; i < l->root->out.count; i++)
        TRY(plan_output(s, l->root->out.items[i]));
    return NULL;
}

/* Whether the run must get this far before the step can be planned. */
static bool waits_for_data(const stage *s, const op_step *step)
{
    bool unknown = false;
    for (size_t i = 0; i < step->in.count; i++)
        unknown |=
            step->in.items[i] && !value_has_shape(inferred_value(s->found, step->in.items[i]));
    return unknown && s->uses_reference &&
           (s->e->owners[step->index]->role != ROLE_REFERENCE || step->flags & OP_SHAPE_ONLY);
}

/* What a later stage reads must last, and it sees only the first placement of each. */
static void keep_for_later(stage *s)
{
    for (size_t i = 0; i < s->e->program->slots.count; i++)
        if (s->slots[i].placed && s->e->last_use[i] > s->end)
            stage_touch(s, s->slots[i].placed->at);
}

static plumb_error *plan_steps(stage *s, size_t first)
{
    const step_list *steps = engine_steps(s->e);
    for (size_t at = first; at < steps->count; at++) {
        const op_step *step = steps->items[at];
        if (!step_varies(s->e, step))
            continue;
        if (waits_for_data(s, step)) {
            s->end = at;
            keep_for_later(s);
            break;
        }
        const layer *l = s->e->owners[step->index];
        TRY(engine_infer_step(s->found, step));
        if (l->root == step)
            TRY(step_error(plan_layer(s, l), l->head));
    }
    return stage_lay_out(s);
}

/* `slots` may be NULL, for a table of its own. */
static plumb_error *stage_new(plumb_engine *e, size_t profile, whereabouts *slots, stage **out)
{
    stage *s = *out = memory_zeroed(1, sizeof **out);
    if (!s)
        return error_no_memory();
    *s = (stage){.e = e, profile, .slots = slots, .end = SIZE_MAX};
    return slots ? NULL : ARENA_NEW(&s->pool, s->slots, e->program->slots.count);
}

plumb_error *stage_first(plumb_engine *e, size_t profile, const op_value *inputs, stage **out)
{
    const slot_list *outputs = &e->program->main->outputs;
    TRY(stage_new(e, profile, NULL, out));
    stage *s = *out;
    TRY(engine_start_inference(e, &s->pool, inputs,
                               &(infer_options){.computes = computes, .context = s}, &s->found));
    for (size_t i = 0; i < outputs->count; i++) {
        const op_slot *slot = outputs->items[i];
        if (e->output_places[slot->index] == i + 1 && (slot->is_input || !e->varies[slot->index]))
            TRY(plan_output(s, slot));
    }
    return plan_steps(s, 0);
}

/* Sizes that were symbols may belong to another table, so they become unknown. */
static op_value carried_over(const op_value *planned, const op_value *run)
{
    if (value_is_constant(run))
        return value_retain(run);
    op_value value = planned->symbolic ? value_type(planned) : value_retain(planned);
    value.symbolic = false;
    for (int axis = 0; axis < value.rank; axis++)
        value.dims[axis] = dim_known(value.dims[axis]) ? value.dims[axis] : DIM_UNKNOWN;
    return value;
}

/* A stage that will not run again hands its tables on, since they are as large as the graph. */
plumb_error *stage_next(const stage *before, const op_frame *run, stage **out)
{
    plumb_engine *e = before->e;
    bool inherits = !before->is_kept;
    TRY(stage_new(e, before->profile, inherits ? before->slots : NULL, out));
    stage *s = *out;
    if (inherits)
        s->found = before->found;
    else
        TRY(inference_open(&s->pool, e->program,
                           &(infer_options){.computes = computes, .context = s}, &s->found));
    for (size_t i = 0; i < e->program->slots.count; i++) {
        const op_slot *slot = e->program->slots.items[i];
        whereabouts was = before->slots[i];
        if (e->last_use[i] <= before->end ||
            (inherits && !was.placed && (!e->varies[i] || !inferred_value(s->found, slot)->kind)))
            continue;
        op_value value = carried_over(inferred_value(before->found, slot), &run->values[i]);
        frame_put(&s->found->frame, slot, &value);
        s->slots[i] = (whereabouts){NULL, was.on_host};
        if (was.placed)
            TRY(stage_place(s, slot, was.placed->at, &was.placed->view));
    }
    return plan_steps(s, before->end);
}

plumb_error *stage_of_layer(plumb_engine *e, const layer *l, const plumb_tactic *tactic,
                            const op_frame *known, stage **out)
{
    plumb_layer described;
    bool fits;
    TRY(stage_new(e, 0, NULL, out));
    stage *s = *out;
    TRY(inference_open(&s->pool, e->program, NULL, &s->found));
    for (size_t i = 0; i < l->steps.count; i++) {
        const op_step *step = l->steps.items[i];
        for (size_t k = 0; k < step->in.count; k++) {
            op_value value = step->in.items[k]
                                 ? value_retain(&known->values[step->in.items[k]->index])
                                 : (op_value){0};
            frame_put(&s->found->frame, step->in.items[k], &value);
        }
    }
    *inferred_value(s->found, layer_output(l)) = value_type(&known->values[layer_output(l)->index]);
    TRY(layer_describe(l, &s->found->frame, &s->pool, &described, &fits));
    TRY(fits ? plan_tactic(s, l, described, tactic)
             : plumb_error_new(PLUMB_UNSUPPORTED, "the device cannot be given the layer"));
    TRY(stage_bring_to_host(s, layer_output(l)));
    return stage_lay_out(s);
}

void stage_free(stage *s)
{
    if (s)
        arena_free(&s->pool);
    memory_free(s);
}
