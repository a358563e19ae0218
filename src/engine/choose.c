/* Choosing tactics for all layers together, since a layout that suits one costs its neighbour a
 * reorder. It is dynamic programming along the layers: a state is the layouts that the live tensors
 * are in. That is exact while there are few states, and past that keeps the cheapest. */
#include <math.h>

#include "engine/tune.h"

enum { MOST_STATES = 48, TRACKED = 32, LAYOUTS = PLUMB_ROWS };

/* Timings are no more exact than this, and an earlier tactic then wins, so that builds agree. */
#define MARGIN 1.02

typedef struct decision {
    const struct decision *before;
    layer_choice *choice;
    const plumb_tactic *tactic;
} decision;

typedef struct {
    double seconds;
    uint8_t layouts[TRACKED]; /* A bit for each that the tensor is in. 0 for a free place. */
    decision last;
} state;

/* A live tensor. One that finds no place counts as linear. */
typedef struct {
    const op_slot *slot;
    double reorders[LAYOUTS][LAYOUTS]; /* NaN until it is needed. */
} tracked;

typedef struct {
    tuning *t;
    tracked live[TRACKED];
    state *now, *next;
    size_t count, next_count;
} chooser;

static int place_of(const chooser *c, const op_slot *slot)
{
    for (int i = 0; i < TRACKED; i++)
        if (c->live[i].slot == slot)
            return i;
    return -1;
}

static void track(chooser *c, const op_slot *slot)
{
    const op_value *value = slot ? inferred_value(c->t->found, slot) : NULL;
    int place = place_of(c, NULL);
    if (!value || value->rank < 3 || !value_has_elements(value) || place < 0 ||
        place_of(c, slot) >= 0)
        return;
    c->live[place].slot = slot;
    for (int from = 0; from < LAYOUTS; from++)
        for (int to = 0; to < LAYOUTS; to++)
            c->live[place].reorders[from][to] = NAN;
    for (size_t i = 0; i < c->count; i++)
        c->now[i].layouts[place] = 1 << PLUMB_LINEAR;
}

static plumb_error *need(chooser *c, state *s, const op_slot *slot, plumb_layout layout)
{
    const unsigned rows = 1 << PLUMB_LINEAR | 1 << PLUMB_HEADS_INSIDE;
    unsigned accepted = layout == PLUMB_STRIDED ? rows | 1 << PLUMB_CHANNELS_LAST
                        : layout == PLUMB_ROWS  ? rows
                                                : 1U << layout;
    int place = slot ? place_of(c, slot) : -1;
    if (place < 0 || s->layouts[place] & accepted)
        return NULL;
    plumb_layout from = (plumb_layout)__builtin_ctz(s->layouts[place]);
    plumb_layout to = layout < PLUMB_ROWS ? layout : PLUMB_LINEAR;
    double *seconds = &c->live[place].reorders[from][to];
    if (isnan(*seconds))
        TRY(time_reorder(c->t, inferred_value(c->t->found, slot), from, to, seconds));
    s->seconds += *seconds;
    s->layouts[place] |= 1 << to;
    return NULL;
}

static void keep_if_cheap(chooser *c, const state *s)
{
    size_t place = 0, dearest = 0;
    for (; place < c->next_count && memcmp(c->next[place].layouts, s->layouts, TRACKED) != 0;
         place++)
        dearest = c->next[place].seconds > c->next[dearest].seconds ? place : dearest;
    if (place == c->next_count && place < MOST_STATES)
        c->next[c->next_count++] = *s;
    else if (s->seconds < c->next[place = place < MOST_STATES ? place : dearest].seconds)
        c->next[place] = *s;
}

/* `tactic` is NULL for a layer that has none. */
static plumb_error *advance(chooser *c, state s, layer *l, const plumb_tactic *tactic)
{
    const plumb_engine *e = c->t->e;
    bool strided = l->role == ROLE_VIEW && !(l->root->flags & OP_VIEW);
    int place = place_of(c, layer_output(l));
    for (size_t i = 0; tactic && i < l->inputs.count; i++)
        if (!l->inputs.items[i].constant)
            TRY(need(c, &s, l->inputs.items[i].slot, tactic_input(tactic, i)));
    for (size_t i = 0; !tactic && l->role != ROLE_SIZES && i < l->head->in.count; i++)
        TRY(need(c, &s, l->head->in.items[i], strided ? PLUMB_STRIDED : PLUMB_LINEAR));
    if (tactic && place >= 0)
        s.layouts[place] = (uint8_t)(1 << tactic->output);
    if (tactic && layer_output(l)->is_output)
        TRY(need(c, &s, layer_output(l), PLUMB_LINEAR));
    for (int i = 0; i < TRACKED; i++)
        if (c->live[i].slot && e->last_use[c->live[i].slot->index] <= e->places[l->root->index] + 1)
            s.layouts[i] = 0;
    keep_if_cheap(c, &s);
    return NULL;
}

static plumb_error *try_tactics(chooser *c, const state *from, layer *l)
{
    layer_choice *choice = &l->choices[c->t->profile];
    decision *before;
    bool any = false;
    if (choice->chosen || !choice->count)
        return advance(c, *from, l, choice->chosen);
    TRY(ARENA_NEW(&c->t->pool, before, 1));
    *before = from->last;
    for (size_t i = 0; i < choice->count; i++) {
        state s = *from;
        if (!isfinite(choice->seconds[i]))
            continue;
        s.seconds += choice->seconds[i] * (any ? MARGIN : 1);
        s.last = (decision){before, choice, &choice->offered[i]};
        any = true;
        TRY(advance(c, s, l, s.last.tactic));
    }
    return any ? NULL : advance(c, *from, l, NULL);
}

static plumb_error *take_layer(chooser *c, layer *l)
{
    const plumb_engine *e = c->t->e;
    for (size_t i = 0; l->choices[c->t->profile].count && i <= l->inputs.count; i++)
        if (i == l->inputs.count || !l->inputs.items[i].constant)
            track(c, i < l->inputs.count ? l->inputs.items[i].slot : layer_output(l));
    c->next_count = 0;
    for (size_t i = 0; i < c->count; i++)
        TRY(try_tactics(c, &c->now[i], l));
    for (int i = 0; i < TRACKED; i++)
        if (c->live[i].slot && e->last_use[c->live[i].slot->index] <= e->places[l->root->index] + 1)
            c->live[i].slot = NULL;
    state *spare = c->now;
    c->now = c->next;
    c->next = spare;
    c->count = c->next_count;
    return NULL;
}

plumb_error *choose_tactics(tuning *t)
{
    chooser *c;
    TRY(ARENA_NEW(&t->pool, c, 1));
    TRY(ARENA_NEW(&t->pool, c->now, MOST_STATES));
    TRY(ARENA_NEW(&t->pool, c->next, MOST_STATES));
    c->t = t;
    c->count = 1;
    for (size_t i = 0; i < t->e->layers.count; i++)
        TRY(take_layer(c, t->e->layers.items[i]));
    const state *best = c->now;
    for (size_t i = 1; i < c->count; i++)
        best = c->now[i].seconds < best->seconds ? &c->now[i] : best;
    for (const decision *d = &best->last; d->choice; d = d->before)
        d->choice->chosen = d->tactic;
    return NULL;
}
