/* Writing a fault down: its nodes, what shows it, and its surroundings. */
#include <math.h>

#include "debug/blame.h"

enum { HOPS = 2, MOST_NEIGHBOURS = 4, MOST_EXPLAINED = 8 };

static plumb_error *name_step(plumb_diagnosis *d, const op_step *step, const char **node,
                              const char **op)
{
    TRY(diagnosis_say(d, node, "%s", step_label(step)));
    return diagnosis_say(d, op, "%s", step->node->op);
}

/* A Cast that only the suspect's graph has does as it is told, unless there is nothing else. */
static bool is_guilty(const hunt *h, const step_list *steps, const op_step *step)
{
    const op_slot *twin = step_is(step, "Cast") && step->out.items[0]
                              ? program_find(h->sources[TRUSTED].program, step->out.items[0]->name)
                              : NULL;
    bool only_casts = true;
    for (size_t i = 0; i < steps->count; i++)
        only_casts &= step_is(steps->items[i], "Cast");
    return only_casts || !step_is(step, "Cast") ||
           (twin && twin->producer && step_is(twin->producer, "Cast"));
}

enum { ABOVE = 1, BELOW = 2, GUILTY = ABOVE | BELOW };

static op_step *source_of(const op_step *step, size_t read)
{
    const op_slot *slot = step_read(step, read);
    return slot && !slot_is_constant(slot) ? slot->producer : NULL;
}

static plumb_error *add_neighbours(arena *pool, const op_block *block, uint8_t *sides,
                                   step_list *steps)
{
    size_t known = steps->count, above = 0, below = 0;
    for (size_t i = 0; i < block->steps.count && below < MOST_NEIGHBOURS; i++) {
        op_step *step = block->steps.items[i];
        bool reads = false;
        for (size_t k = 0; !sides[step->index] && k < step_read_count(step); k++)
            reads |= source_of(step, k) && sides[source_of(step, k)->index] & BELOW;
        below += reads;
        if (reads)
            TRY(LIST_ADD(pool, steps, step));
    }
    for (size_t i = known; i < steps->count; i++)
        sides[steps->items[i]->index] = BELOW;
    for (size_t i = 0; i < known; i++) {
        const op_step *step = steps->items[i];
        for (size_t k = 0; sides[step->index] & ABOVE && k < step_read_count(step); k++) {
            op_step *source = source_of(step, k);
            if (!source || sides[source->index] || above++ >= MOST_NEIGHBOURS)
                continue;
            sides[source->index] = ABOVE;
            TRY(LIST_ADD(pool, steps, source));
        }
    }
    return NULL;
}

static plumb_error *draw_around(hunt *h, step_list steps, sketch *out)
{
    plumb_diagnosis *d = h->s->d;
    const part_source *source = suspect_of(h);
    uint8_t *sides;
    TRY(ARENA_NEW(&h->sample, sides, source->program->steps.count));
    for (size_t i = 0; i < steps.count; i++)
        sides[steps.items[i]->index] = GUILTY;
    for (int hop = 0; hop < HOPS; hop++)
        TRY(add_neighbours(&h->sample, source->program->main, sides, &steps));
    source_sort(source, &steps);
    for (size_t i = 0; i < steps.count; i++) {
        const op_step *step = steps.items[i];
        sketch_node node = {.guilty = sides[step->index] == GUILTY};
        TRY(name_step(d, step, &node.node, &node.op));
        for (size_t before = 0; before < i; before++) {
            bool reads = false;
            for (size_t k = 0; k < step_read_count(step); k++)
                reads |= source_of(step, k) == steps.items[before];
            if (reads)
                TRY(LIST_ADD(&d->pool, &node.sources, before));
            node.row = reads ? MAX(node.row, out->items[before].row + 1) : node.row;
        }
        TRY(LIST_ADD(&d->pool, out, node));
    }
    /* What reads from nothing in the sketch goes just above its first reader. */
    for (size_t i = out->count; i-- > 0;) {
        size_t first = SIZE_MAX;
        for (size_t later = i + 1; later < out->count; later++)
            for (size_t k = 0; k < out->items[later].sources.count; k++)
                first = out->items[later].sources.items[k] == i ? MIN(first, out->items[later].row)
                                                                : first;
        out->items[i].row = first == SIZE_MAX ? out->items[i].row : first - 1;
    }
    return NULL;
}

static plumb_error *add_expected(const hunt *h, const fed_part *shown, const trial *t, fault *f)
{
    arena *pool = &h->s->d->pool;
    bool chosen = false;
    TRY(tensors_new_in(pool, &f->expected));
    for (size_t i = 0; i < shown->p.outputs.count; i++) {
        const plumb_tensor *truth =
            plumb_tensors_find(h->truth, h->true_names[shown->p.outputs.items[i]->index]);
        verdict v = i < verdict_count(t) ? verdict_at(t, i) : (verdict){0};
        if (outcome_of(t) != TRIAL_BAD || v.error > v.allowed)
            TRY(truth ? plumb_tensors_set(f->expected, shown->built.outputs.items[i], truth)
                      : tensors_pick(h->truth, shown->built.outputs.items[i], true, f->expected,
                                     NULL));
        f->excess = v.error > v.allowed ? fmax(f->excess, v.error / v.allowed) : f->excess;
        if (chosen || !(v.error > v.allowed) ||
            (truth && dtype_of(truth->dtype)->kind != KIND_FLOAT))
            continue;
        chosen = true;
        f->rtol = v.allowed;
        f->atol = isfinite(v.scale) ? v.allowed * v.scale : 0;
    }
    return NULL;
}

/* If the reference is as far from the trusted runner as the suspect is, trust may be misplaced. */
static plumb_error *ask_reference(hunt *h, const group *g, const fault *f)
{
    group third = *g;
    third.spec = "ref";
    trial t = group_trial(&h->sample, &third);
    if (f->outcome != TRIAL_BAD || has_two_models(h) || strncmp(h->specs[TRUSTED], "ref", 3) == 0 ||
        strncmp(h->specs[SUSPECT], "ref", 3) == 0)
        return NULL;
    h->s->loop.task = "Asking the reference";
    TRY(trials_run(&h->s->loop, &t, 1));
    if (outcome_of(&t) == TRIAL_BAD)
        observe_log(h->s->observer, PLUMB_LOG_WARNING,
                    "At '%s' the reference does not agree with the trusted runner either, so that "
                    "may be the one at fault; try --ref in its place",
                    step_label(g->units.items[0]));
    return NULL;
}

plumb_error *fault_add(hunt *h, const group *g, const trial *t)
{
    plumb_diagnosis *d = h->s->d;
    fault f = {outcome_of(t), .iteration = h->iteration};
    step_list guilty = {0};
    fed_part shown;
    TRY(group_build(&d->pool, g, &shown));
    f.model = shown.built.model;
    f.inputs = shown.inputs;
    f.earlier = shown.earlier;
    TRY(add_expected(h, &shown, t, &f));
    TRY(diagnosis_say(d, &f.finding, "%s%s%s", t->result.note ? t->result.note : "it fails",
                      g->probed ? ". That shows only while the tensor is no output of the model"
                                : "",
                      f.earlier ? ". That shows only after a run on the iteration before" : ""));
    if (h->inside)
        TRY(diagnosis_say(d, &f.inside, "%s", h->inside));
    for (size_t i = 0; i < shown.p.steps.count; i++) {
        plumb_named_node node = {.fault = d->faults.count, .detail = f.finding};
        if (!is_guilty(h, &shown.p.steps, shown.p.steps.items[i]))
            continue;
        TRY(name_step(d, shown.p.steps.items[i], &node.node, &node.op));
        TRY(LIST_ADD(&d->pool, &d->nodes, node));
        TRY(LIST_ADD(&h->sample, &guilty, shown.p.steps.items[i]));
    }
    TRY(draw_around(h, guilty, &f.around));
    TRY(LIST_ADD(&d->pool, &d->faults, f));
    d->verdict = "fault";
    if (d->faults.count > MOST_EXPLAINED)
        return NULL;
    TRY(ask_reference(h, g, &f));
    return fault_find_optimizer(g, &d->faults.items[d->faults.count - 1]);
}
