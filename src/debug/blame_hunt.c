/* The search proper, in three sweeps. Every unit runs alone, which finds faulty kernels and
 * weights. Overlapping runs of units find what needs its neighbours, as a fusion does. The whole
 * graph finds what needs more than that. */
#include <math.h>

#include "debug/blame.h"

enum {
    UNITS_APART = 48,
    WINDOW = 128, /* They overlap by half, so any fusion of up to half as many lies inside one. */
    MOST_FAULTS = 50,
};

static bool has_enough(const hunt *h)
{
    return h->s->d->faults.count >= MOST_FAULTS;
}

static plumb_error *try_one(hunt *h, const group *g, trial *out)
{
    *out = group_trial(&h->sample, g);
    return trials_run(&h->s->loop, out, 1);
}

/* The units of `from` that are outside a range, or with `inside` in it. None that is cleared. */
static plumb_error *select_units(hunt *h, const step_list *from, size_t first, size_t end,
                                 bool inside, step_list *out)
{
    *out = (step_list){0};
    for (size_t i = inside ? first : 0; i < (inside ? MIN(end, from->count) : from->count); i++)
        if ((inside || i < first || i >= end) && !h->cleared[from->items[i]->index])
            TRY(LIST_ADD(&h->sample, out, from->items[i]));
    return NULL;
}

/* Tries the group without each run of `size` units, from *at on, as many at once as there are
 * lanes. Takes the first that is still at fault. */
static plumb_error *drop_a_run(hunt *h, size_t size, size_t *at, group *g, trial *shown)
{
    size_t lanes = h->s->loop.lane_count, count = 0;
    group *groups;
    trial *trials;
    TRY(ARENA_NEW(&h->sample, groups, lanes));
    TRY(ARENA_NEW(&h->sample, trials, lanes));
    for (; count < lanes && *at + count * size < g->units.count; count++) {
        groups[count] = *g;
        TRY(select_units(h, &g->units, *at + count * size, *at + (count + 1) * size, false,
                         &groups[count].units));
        trials[count] = group_trial(&h->sample, &groups[count]);
    }
    TRY(trials_run(&h->s->loop, trials, count));
    for (size_t i = 0; i < count; i++, *at += size) {
        if (trial_shows_fault(h, &trials[i])) {
            *g = groups[i];
            *shown = trials[i];
            break;
        }
    }
    return NULL;
}

/* Until no unit can be dropped. */
static plumb_error *shrink(hunt *h, group *g, trial *shown)
{
    h->s->loop.task = "Narrowing a fault down";
    for (size_t size = g->units.count; g->units.count > 1;) {
        size_t before = g->units.count;
        size = (MIN(size, before) + 1) / 2;
        for (size_t at = 0; at < g->units.count && g->units.count > size;)
            TRY(drop_a_run(h, size, &at, g, shown));
        if (size == 1 && g->units.count == before)
            break;
    }
    return NULL;
}

static bool can_be_probed(const hunt *h, const op_step *step)
{
    for (size_t i = 0; i < step->out.count; i++) {
        const op_slot *slot = step->out.items[i];
        if (slot && h->true_names[slot->index] &&
            (!h->cut[slot->index] || !value_is_float(inferred_value(suspect_of(h)->found, slot))))
            return false;
    }
    return true;
}

/* A node may need a reader only so that its result is no output. Then any reader will do. */
static plumb_error *probe(hunt *h, group *g, trial *shown)
{
    for (size_t i = 0; i + 1 < g->units.count; i++) {
        group lone = {h, {&g->units.items[i], 1}, .probed = true};
        trial t;
        if (!can_be_probed(h, g->units.items[i]))
            continue;
        TRY(try_one(h, &lone, &t));
        if (outcome_of(&t) == outcome_of(shown)) {
            *g = lone;
            *shown = t;
        }
    }
    return NULL;
}

static bool is_named(const op_step *step, const char *op)
{
    return step && strcmp(step->node->op, op) == 0;
}

/* Whether a unit is, or ends, the DequantizeLinear before one of the group or the QuantizeLinear
 * after. */
static bool wraps(const group *g, const op_step *unit)
{
    const op_step *before = is_named(unit, "DequantizeLinear") ? unit->in.items[0]->producer : unit;
    const op_step *quantized =
        is_named(before, "QuantizeLinear") ? before->in.items[0]->producer : NULL;
    for (size_t i = 0; i < g->units.count; i++) {
        const op_step *step = g->units.items[i];
        bool reads = false;
        for (size_t k = 0; k < step->in.count; k++)
            reads |= step->in.items[k] && step->in.items[k]->producer == unit;
        if (step == unit || step == quantized || (reads && is_named(unit, "DequantizeLinear")))
            return true;
    }
    return false;
}

/* Cut out of its quantizing nodes, a product gets a kernel that the model never runs. */
static plumb_error *shows_when_wrapped(hunt *h, const group *g, bool *shows)
{
    group wrapped = {h};
    trial t;
    *shows = true;
    for (size_t i = 0; i < h->units.count; i++)
        if (!h->cleared[h->units.items[i]->index] && wraps(g, h->units.items[i]))
            TRY(LIST_ADD(&h->sample, &wrapped.units, h->units.items[i]));
    if (wrapped.units.count <= g->units.count || step_quantizes(g->units.items[g->units.count - 1]))
        return NULL;
    TRY(try_one(h, &wrapped, &t));
    *shows = outcome_of(&t) != TRIAL_GOOD;
    return NULL;
}

/* Where haste was wrong, nothing is cleared, and the caller comes to the group again. */
static plumb_error *convict(hunt *h, group g, trial shown)
{
    size_t before = h->s->d->faults.count;
    bool real;
    g.hasty |= !h->wary && !g.apart && g.units.count > 1;
    TRY(shrink(h, &g, &shown));
    if (g.hasty) {
        g.hasty = false;
        TRY(try_one(h, &g, &shown));
        h->wary |= !trial_shows_fault(h, &shown);
        if (!trial_shows_fault(h, &shown))
            return NULL;
    }
    TRY(shows_when_wrapped(h, &g, &real));
    h->excused |= !real;
    TRY(probe(h, &g, &shown));
    note_errors(h, &shown);
    if (g.units.count == 1 && g.units.items[0]->bodies.count)
        TRY(hunt_inside(h, g.units.items[0]));
    if (real && h->s->d->faults.count == before)
        TRY(fault_add(h, &g, &shown));
    for (size_t i = 0; i < g.units.count; i++)
        hunt_clear(h, g.units.items[i]);
    return NULL;
}

/* Convicts each unit that was wrong among others that ran apart. *all is whether each is so alone.
 */
static plumb_error *convict_each(hunt *h, const trial *t, bool *all)
{
    *all = outcome_of(t) == TRIAL_BAD;
    for (size_t i = 0; *all && i < verdict_count(t) && !has_enough(h); i++) {
        verdict v = verdict_at(t, i);
        op_slot *slot = verdict_slot(h, v);
        trial alone;
        if (!slot || !(v.error > v.allowed) || h->cleared[slot->producer->index])
            continue;
        group lone = {h, {&slot->producer, 1}};
        TRY(try_one(h, &lone, &alone));
        if ((*all = trial_shows_fault(h, &alone)))
            TRY(convict(h, lone, alone));
    }
    return NULL;
}

typedef struct {
    size_t first, end;
} range;

typedef LIST(range) range_list;

typedef struct {
    hunt *h;
    const step_list *units;
    bool apart;

    range_list again;
    bool partial;
} sweep;

static bool holds_cleared(const hunt *h, const group *g)
{
    for (size_t i = 0; i < g->units.count; i++)
        if (h->cleared[g->units.items[i]->index])
            return true;
    return false;
}

static plumb_error *split(sweep *w, range r, const group *g, const trial *t)
{
    hunt *h = w->h;
    size_t middle = r.first + (r.end - r.first) / 2;
    if (g->units.count > (w->apart ? 1 : 4)) {
        TRY(LIST_ADD(&h->sample, &w->again, (range){r.first, middle}));
        return LIST_ADD(&h->sample, &w->again, (range){middle, r.end});
    }
    if (w->apart && !w->partial)
        observe_log(h->s->observer, PLUMB_LOG_WARNING,
                    "The suspect does not run every node alone, so a fault may be named with its "
                    "neighbours. Of '%s' it says: %s",
                    step_label(g->units.items[0]), t->result.note ? t->result.note : "");
    w->partial = true;
    return NULL;
}

static plumb_error *take_outcome(sweep *w, range r, const group *g, const trial *t)
{
    hunt *h = w->h;
    bool settled = false;
    if (w->apart)
        note_errors(h, t);
    if (!trial_shows_fault(h, t))
        return outcome_of(t) == TRIAL_REFUSED ? split(w, r, g, t) : NULL;
    if (w->apart)
        TRY(convict_each(h, t, &settled));
    /* The fault may be the one that has just been found in the window before. */
    if (!settled && !holds_cleared(h, g) && !(g->hasty && h->wary))
        TRY(convict(h, *g, *t));
    return settled ? NULL : LIST_ADD(&h->sample, &w->again, r);
}

static plumb_error *sweep_once(sweep *w, const range_list *ranges)
{
    hunt *h = w->h;
    size_t count = 0;
    group *groups;
    trial *trials;
    TRY(ARENA_NEW(&h->sample, groups, ranges->count));
    TRY(ARENA_NEW(&h->sample, trials, ranges->count));
    for (size_t i = 0; i < ranges->count; i++) {
        groups[count] = (group){h, .apart = w->apart, .hasty = !w->apart && !h->wary};
        TRY(select_units(h, w->units, ranges->items[i].first, ranges->items[i].end, true,
                         &groups[count].units));
        trials[count] = group_trial(&h->sample, &groups[count]);
        ranges->items[count] = ranges->items[i];
        count += groups[count].units.count > 0;
    }
    h->s->loop.task = w->apart ? "Trying each node alone" : "Trying nodes with their neighbours";
    TRY(trials_run(&h->s->loop, trials, count));
    for (size_t i = 0; i < count && !has_enough(h); i++)
        TRY(take_outcome(w, ranges->items[i], &groups[i], &trials[i]));
    return NULL;
}

static plumb_error *sweep_all(sweep w, size_t size, size_t stride)
{
    hunt *h = w.h;
    for (size_t first = 0; !first || first + size - stride < w.units->count; first += stride)
        TRY(LIST_ADD(&h->sample, &w.again, (range){first, MIN(first + size, w.units->count)}));
    while (w.again.count && !has_enough(h)) {
        range_list ranges = w.again;
        w.again = (range_list){0};
        TRY(sweep_once(&w, &ranges));
    }
    return NULL;
}

static plumb_error *try_all(hunt *h, group *g, trial *t)
{
    *g = (group){h};
    *t = (trial){0};
    TRY(select_units(h, &h->units, 0, SIZE_MAX, true, &g->units));
    h->s->loop.task = "Trying the whole model";
    return g->units.count ? try_one(h, g, t) : NULL;
}

static hunt_rest what_is_left(const hunt *h, const trial *t)
{
    hunt_rest rest = {.partial = outcome_of(t) != TRIAL_GOOD};
    for (size_t i = 0; i < verdict_count(t); i++) {
        verdict v = verdict_at(t, i);
        rest.partial |= isnan(v.error);
        if (!verdict_slot(h, v) || !verdict_slot(h, v)->is_output)
            continue;
        rest.largest = fmax(rest.largest, v.largest);
        rest.allowed = fmax(rest.allowed, v.allowed);
    }
    return rest;
}

plumb_error *hunt_faults(hunt *h, bool thorough, hunt_rest *out)
{
    group all;
    trial t = {0};
    *out = (hunt_rest){.partial = true};
    if (!thorough && !has_enough(h))
        TRY(try_all(h, &all, &t));
    if (thorough || trial_shows_fault(h, &t)) {
        TRY(sweep_all((sweep){h, &h->constants, true}, UNITS_APART, UNITS_APART));
        TRY(sweep_all((sweep){h, &h->units, true}, UNITS_APART, UNITS_APART));
        TRY(sweep_all((sweep){h, &h->units}, WINDOW, WINDOW / 2));
    }
    while (!has_enough(h)) {
        TRY(try_all(h, &all, &t));
        if (!trial_shows_fault(h, &t)) {
            *out = what_is_left(h, &t);
            return NULL;
        }
        TRY(convict(h, all, t));
    }
    observe_log(h->s->observer, PLUMB_LOG_WARNING,
                "The search ends at %d faults. If the suspect computes in a lower precision than "
                "the graph says, give that with --rounding",
                MOST_FAULTS);
    return NULL;
}
