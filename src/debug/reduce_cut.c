/* The ways to make a candidate smaller. */
#include "debug/reduce.h"
#include "debug/rounding.h"
#include "verify/stopped.h"

/* Without its optimizer, ONNX Runtime is seldom what the search is about. */
static const char *const usual_runners[] = {"onnxrt:opt=none", "ref"};

static plumb_error *run_marked(search *s, reducible *r)
{
    const slot_list *slots = &r->source.program->main->slots;
    plumb_names runners = s->options.runners.count
                              ? s->options.runners
                              : (plumb_names){usual_runners, COUNT_OF(usual_runners)};
    name_list names = {0};
    plumb_model *marked;
    for (size_t i = 0; i < slots->count; i++)
        if (slots->items[i]->producer && !slot_is_constant(slots->items[i]))
            TRY(LIST_ADD(r->pool, &names, slots->items[i]->name));
    TRY(model_copy_in(r->pool, r->source.model, &marked));
    TRY(plumb_model_mark_outputs(marked,
                                 &(plumb_marks){sizeof(plumb_marks), .names = names_of(&names)}));
    for (size_t i = 0; i < runners.count; i++) {
        plumb_error *err = search_collect(s, 0, runners.items[i], marked, r->inputs, &r->values);
        if (!err || s->options.runners.count || error_ends_check(err))
            return plumb_error_wrap(err, "%s cannot give the model's tensors", runners.items[i]);
        if (i + 1 == runners.count)
            observe_log(s->observer, PLUMB_LOG_WARNING,
                        "Nothing at hand runs the model, so a tensor that is cut becomes an input "
                        "with no known values: %s",
                        plumb_error_message(err));
        plumb_error_free(err);
    }
    r->values = NULL;
    return NULL;
}

static const plumb_tensors *values_of(const reducible *r, const op_slot *slot, size_t iteration)
{
    const plumb_data *data = slot->producer ? r->values : r->inputs;
    return data ? plumb_data_iteration(data, 0, iteration) : NULL;
}

static plumb_error *learn_slot(const reducible *r, const op_slot *slot)
{
    const plumb_tensor **steady = &r->steady[slot->index];
    for (size_t i = 0; values_of(r, slot, i); i++) {
        const plumb_tensor *tensor = plumb_tensors_find(values_of(r, slot, i), slot->name);
        deviation change = {0};
        if (tensor)
            source_fix_shape(&r->source, slot, tensor, i == 0);
        if (tensor && *steady)
            TRY(deviation_of(tensor, *steady, *steady, (measuring){0}, &change));
        *steady = !i || (tensor && *steady && change.mean == 0) ? tensor : NULL;
    }
    return NULL;
}

/* A node that follows from weights alone may be the faulty one, and so is cut like any other. Its
 * result is then frozen, as a shape is. */
static plumb_error *detach_constants(reducible *r)
{
    const step_list *steps = &r->source.program->main->steps;
    TRY(ARENA_NEW(r->pool, r->from_weights, r->source.program->steps.count));
    for (size_t i = 0; i < steps->count; i++) {
        const op_step *step = steps->items[i];
        r->from_weights[step->index] = step_is_constant(step) && !step_is(step, "Constant");
        for (size_t k = 0; r->from_weights[step->index] && k < step->out.count; k++)
            if (step->out.items[k])
                step->out.items[k]->depends = ON_SHAPES;
    }
    return NULL;
}

plumb_error *reducible_open(search *s, const plumb_model *model, reducible *out)
{
    *out = (reducible){&s->pool};
    if (s->options.runners.count > 1)
        return error_invalid("reducing takes at most one runner, for the values of what is cut; "
                             "the check does the comparing");
    TRY(source_open(out->pool, model, &out->source));
    TRY(detach_constants(out));
    TRY(search_inputs(s, model, false, (plumb_data **)&out->inputs));
    TRY(run_marked(s, out));
    const op_program *program = out->source.program;
    TRY(ARENA_NEW(out->pool, out->steady, program->slots.count));
    for (size_t i = 0; i < program->main->slots.count; i++)
        if (!slot_is_constant(program->main->slots.items[i]))
            TRY(learn_slot(out, program->main->slots.items[i]));
    return NULL;
}

static plumb_error *count_nodes(const reducible *r, candidate *c)
{
    arena pool = {0};
    part_model built;
    plumb_error *err = c->p.outputs.count ? part_build(&pool, &r->source, &c->p, &built) : NULL;
    c->nodes = c->p.outputs.count && !err ? built.model->proto->graph->nodes.count : 0;
    arena_free(&pool);
    if (err && plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    plumb_error_free(err);
    return NULL;
}

static plumb_error *slot_marks(const reducible *r, bool **out)
{
    return ARENA_NEW(r->pool, *out, r->source.program->slots.count);
}

static bool gives_any(const op_step *step, const bool *marks)
{
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i] && marks[step->out.items[i]->index])
            return true;
    return false;
}

static bool reads_any(const op_step *step, const bool *marks)
{
    for (size_t i = 0; i < step_read_count(step); i++)
        if (step_read(step, i) && marks[step_read(step, i)->index])
            return true;
    return false;
}

static void mark_given(const op_step *step, bool *marks)
{
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i])
            marks[step->out.items[i]->index] = true;
}

static void mark_read(const op_step *step, bool *marks)
{
    for (size_t i = 0; i < step_read_count(step); i++)
        if (step_read(step, i) && !slot_is_constant(step_read(step, i)))
            marks[step_read(step, i)->index] = true;
}

/* Gives a candidate those of the steps that its outputs need, looking no further back than `ends`.
 */
static plumb_error *take_needed(const reducible *r, const step_list *steps, const bool *ends,
                                candidate *c)
{
    bool *needed;
    TRY(slot_marks(r, &needed));
    for (size_t i = 0; i < c->p.outputs.count; i++)
        needed[c->p.outputs.items[i]->index] = true;
    c->p.steps = (step_list){0};
    for (size_t i = steps->count; i-- > 0;) {
        op_step *step = steps->items[i];
        bool wanted = false;
        for (size_t k = 0; k < step->out.count; k++)
            wanted |= step->out.items[k] && needed[step->out.items[k]->index] &&
                      !(ends && ends[step->out.items[k]->index]);
        if (!wanted || step_is_constant(step))
            continue;
        mark_read(step, needed);
        TRY(LIST_ADD(r->pool, &c->p.steps, step));
    }
    source_sort(&r->source, &c->p.steps);
    return NULL;
}

plumb_error *candidate_whole(const reducible *r, bool fixed_sizes, candidate *out)
{
    const op_block *main = r->source.program->main;
    bool *listed;
    *out = (candidate){{.fixed_sizes = fixed_sizes}};
    TRY(slot_marks(r, &listed));
    for (size_t i = 0; i < main->outputs.count; i++) {
        op_slot *slot = main->outputs.items[i];
        if (slot->producer && !listed[slot->index])
            TRY(LIST_ADD(r->pool, &out->p.outputs, slot));
        listed[slot->index] = true;
    }
    /* A runtime may fail on a node that no output needs. */
    for (size_t i = 0; i < main->slots.count; i++) {
        op_slot *slot = main->slots.items[i];
        if (slot->producer && !slot->producer->live && !slot->last_reader &&
            !slot_is_constant(slot))
            TRY(LIST_ADD(r->pool, &out->p.outputs, slot));
    }
    TRY(take_needed(r, &main->steps, NULL, out));
    return count_nodes(r, out);
}

plumb_error *candidate_up_to(const reducible *r, const candidate *from, size_t place,
                             candidate *out)
{
    const op_step *step = from->p.steps.items[place];
    *out = *from;
    out->p.outputs = (slot_list){0};
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i])
            TRY(LIST_ADD(r->pool, &out->p.outputs, step->out.items[i]));
    TRY(take_needed(r, &from->p.steps, NULL, out));
    return count_nodes(r, out);
}

/* A tensor that is cut off, and is not one of the `open` ones, is frozen if one value is true of it
 * in every iteration. So is any such shape, which no random input could stand in for. Others become
 * inputs. */
static plumb_error *freeze(const reducible *r, const bool *open, candidate *c)
{
    const slot_list *slots = &r->source.program->main->slots;
    const plumb_tensor **frozen;
    bool *given, *read;
    TRY(ARENA_NEW(r->pool, frozen, r->source.program->slots.count));
    TRY(slot_marks(r, &given));
    TRY(slot_marks(r, &read));
    for (size_t i = 0; i < c->p.steps.count; i++) {
        mark_given(c->p.steps.items[i], given);
        mark_read(c->p.steps.items[i], read);
    }
    for (size_t i = 0; i < slots->count; i++) {
        size_t at = slots->items[i]->index;
        bool was_frozen = c->p.frozen && c->p.frozen[at];
        if (read[at] && !given[at] &&
            (was_frozen || (open && !open[at]) || slots->items[i]->depends == ON_SHAPES))
            frozen[at] = r->steady[at];
    }
    c->p.frozen = frozen;
    return count_nodes(r, c);
}

plumb_error *candidate_from(const reducible *r, const candidate *from, size_t place, candidate *out)
{
    step_list following = {0};
    bool *open, *reached;
    TRY(slot_marks(r, &open));
    TRY(slot_marks(r, &reached));
    const op_step *first = from->p.steps.items[place];
    for (size_t i = 0; i < step_read_count(first); i++) {
        const op_slot *slot = step_read(first, i);
        if (slot && !slot_is_constant(slot) &&
            !(slot->producer && r->from_weights[slot->producer->index]))
            open[slot->index] = reached[slot->index] = true;
    }
    /* What prepares a weight stays, since a fault may need it, as in a pair of quantizing nodes. */
    for (size_t i = 0; i < from->p.steps.count; i++) {
        op_step *step = from->p.steps.items[i];
        bool follows = i == place || reads_any(step, reached);
        if (follows)
            mark_given(step, reached);
        if (follows || r->from_weights[step->index])
            TRY(LIST_ADD(r->pool, &following, step));
    }
    *out = *from;
    out->p.outputs = (slot_list){0};
    for (size_t i = 0; i < from->p.outputs.count; i++)
        if (reached[from->p.outputs.items[i]->index] && !open[from->p.outputs.items[i]->index])
            TRY(LIST_ADD(r->pool, &out->p.outputs, from->p.outputs.items[i]));
    TRY(take_needed(r, &following, open, out));
    return freeze(r, open, out);
}

plumb_error *candidate_without(const reducible *r, const candidate *from, size_t place, bool first,
                               bool last, candidate *out)
{
    const op_step *dropped = from->p.steps.items[place];
    bool *given, *read;
    *out = (candidate){{.frozen = from->p.frozen, .fixed_sizes = from->p.fixed_sizes}};
    TRY(slot_marks(r, &given));
    TRY(slot_marks(r, &read));
    for (size_t i = 0; i < from->p.steps.count; i++) {
        if (i == place)
            continue;
        mark_given(from->p.steps.items[i], given);
        mark_read(from->p.steps.items[i], read);
        TRY(LIST_ADD(r->pool, &out->p.steps, from->p.steps.items[i]));
    }
    if ((!first || reads_any(dropped, given)) && (!last || gives_any(dropped, read)))
        return NULL;
    for (size_t i = 0; i < from->p.outputs.count + step_read_count(dropped); i++) {
        bool was_output = i < from->p.outputs.count;
        op_slot *slot =
            was_output ? from->p.outputs.items[i] : step_read(dropped, i - from->p.outputs.count);
        if (!slot || !given[slot->index] || (!was_output && read[slot->index]))
            continue;
        given[slot->index] = false;
        TRY(LIST_ADD(r->pool, &out->p.outputs, slot));
    }
    return freeze(r, NULL, out);
}

plumb_error *candidate_build(arena *pool, const reducible *r, const candidate *c,
                             plumb_model **model, plumb_data **inputs)
{
    part_model built;
    TRY(part_build(pool, &r->source, &c->p, &built));
    *model = built.model;
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, inputs));
    for (size_t i = 0; i < plumb_data_iteration_count(r->inputs, 0); i++) {
        plumb_tensors *tensors;
        TRY(data_next_iteration(*inputs, &tensors));
        for (size_t k = 0; k < built.inputs.count; k++) {
            const op_slot *slot = built.inputs.items[k];
            if (!values_of(r, slot, i)) {
                *inputs = NULL;
                return NULL;
            }
            TRY(tensors_pick(values_of(r, slot, i), slot->name, false, tensors, NULL));
        }
    }
    return NULL;
}
