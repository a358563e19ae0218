/* `debug precision`: which candidates to try. */
#include "debug/precision.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/text.h"

typedef LIST(size_t) place_list;

typedef struct {
    mixer m;
    place_list best; /* The layers of the smallest mix that has passed, the most urgent first. */
    bool found;
    double atol;  /* That it needs. */
    mix deciding; /* That one, or if there is none the last. */
} searcher;

/* The layers of a list, but for a range of it. */
static plumb_error *mix_of(searcher *x, const place_list *places, size_t first, size_t end,
                           mix *out)
{
    bool *kept;
    TRY(ARENA_NEW(&x->m.s->pool, kept, x->m.layers.list.count));
    for (size_t i = 0; i < places->count; i++)
        kept[places->items[i]] = i < first || i >= end;
    *out = (mix){&x->m, kept, places->count - (end - first)};
    return NULL;
}

static plumb_error *accept(searcher *x, place_list places, const mix *passed)
{
    x->best = (place_list){0};
    for (size_t i = 0; i < places.count; i++)
        if (passed->kept[places.items[i]])
            TRY(LIST_ADD(&x->m.s->pool, &x->best, places.items[i]));
    x->found = true;
    x->deciding = *passed;
    x->atol = passed->t.result.figures.count ? passed->t.result.figures.items[0] : NAN;
    return NULL;
}

/* If it passes it becomes the best. */
static plumb_error *try_without(searcher *x, const place_list *places, size_t first, size_t end,
                                bool *passed)
{
    mix candidate;
    TRY(mix_of(x, places, first, end, &candidate));
    TRY(mixes_try(&candidate, 1, x->m.options.mode != PLUMB_SEARCH_USUAL));
    *passed = outcome_of(&candidate.t) == TRIAL_GOOD;
    x->deciding = x->found ? x->deciding : candidate;
    return *passed ? accept(x, *places, &candidate) : NULL;
}

static plumb_error *try_first(searcher *x, const place_list *order, size_t count, bool *passed)
{
    return try_without(x, order, count, order->count, passed);
}

static plumb_error *search_linear(searcher *x, const place_list *order)
{
    bool passed = false;
    for (size_t count = 0; count <= order->count && !passed; count++)
        TRY(try_first(x, order, count, &passed));
    return NULL;
}

/* Polygraphy's steps, and then the one that it leaves out: no layer at all. */
static plumb_error *search_bisect(searcher *x, const place_list *order)
{
    size_t good = order->count + 1, bad = 0;
    bool passed;
    for (size_t count = order->count; good - bad > 1;) {
        TRY(try_first(x, order, count, &passed));
        *(passed ? &good : &bad) = count;
        count = (good + bad + !passed) / 2;
    }
    return good == 1 ? try_first(x, order, 0, &passed) : NULL;
}

static int more_urgent_first(const void *a, const void *b, void *context)
{
    const layer *layers = context;
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    if (layers[left].urgency != layers[right].urgency)
        return layers[left].urgency < layers[right].urgency ? 1 : -1;
    return (left > right) - (left < right);
}

/* Tries halves, then quarters and so on, from the least urgent, for as long as that pays. The
 * layers that overflow are left for later, since few of them can go. */
static plumb_error *drop_runs(searcher *x, size_t overflowing)
{
    enum { FEWEST_RUNS = 8 };
    for (size_t size = SIZE_MAX; x->best.count > overflowing + 1;) {
        size_t before = x->best.count;
        size = MIN(size, before - overflowing) / 2;
        for (size_t end = before; size && end > overflowing; end -= MIN(size, end - overflowing)) {
            bool passed;
            TRY(try_without(x, &x->best, end - MIN(size, end - overflowing), end, &passed));
        }
        if (size < 4 || (x->best.count == before && FEWEST_RUNS * size <= before - overflowing))
            break;
    }
    return NULL;
}

/* The best mix without each of `count` layers, from the `next` least urgent on. */
static plumb_error *mixes_without_one(searcher *x, size_t next, size_t count, mix *out)
{
    for (size_t i = 0, kept = x->best.count; i < count; i++) {
        size_t place = kept - 1 - (next + i) % kept;
        TRY(mix_of(x, &x->best, place, place + 1, &out[i]));
    }
    return NULL;
}

/* Errors can cancel, so a layer that was needed beside others may not be now. */
static plumb_error *drop_singles(searcher *x)
{
    size_t lanes = mixer_lanes(&x->m), sight = x->m.spec ? 0 : trials_foresight(&x->m.s->loop);
    mix *mixes;
    TRY(ARENA_NEW(&x->m.s->pool, mixes, MAX(lanes, sight)));
    for (size_t next = 0, needed = 0; needed < x->best.count;) {
        size_t kept = x->best.count, count = MIN(lanes, kept - needed), failed = 0;
        if (sight && needed % sight == 0) {
            TRY(mixes_without_one(x, next, MIN(sight, kept - needed), mixes));
            TRY(mixes_foresee(mixes, MIN(sight, kept - needed)));
        }
        TRY(mixes_without_one(x, next, count, mixes));
        TRY(mixes_try(mixes, count, false));
        while (failed < count && outcome_of(&mixes[failed].t) != TRIAL_GOOD)
            failed++;
        next = (next + failed) % kept;
        needed = failed < count ? 0 : needed + count;
        if (failed < count)
            TRY(accept(x, x->best, &mixes[failed]));
    }
    return NULL;
}

static plumb_error *search_any_set(searcher *x, place_list *order)
{
    const layer *layers = x->m.layers.list.items;
    size_t overflowing = 0, failed = 0;
    bool passed;
    assert(order->items);
    qsort_r(order->items, order->count, sizeof *order->items, more_urgent_first, (void *)layers);
    TRY(try_first(x, order, 0, &passed));
    while (overflowing < order->count &&
           strcmp(layers[order->items[overflowing]].reason, "overflow") == 0)
        overflowing++;
    for (size_t more = !overflowing; !passed && failed < order->count; more = MAX(2 * more, 1)) {
        size_t count = MIN(overflowing + more, order->count);
        TRY(try_first(x, order, count, &passed));
        failed = passed ? failed : count;
    }
    while (failed && x->best.count > failed + 1) {
        size_t count = (failed + x->best.count) / 2;
        TRY(try_first(x, order, count, &passed));
        failed = passed ? failed : count;
    }
    TRY(drop_runs(x, overflowing));
    return drop_singles(x);
}

static plumb_error *run_search(searcher *x)
{
    const plumb_precision_search_options *options = &x->m.options;
    size_t count = x->m.layers.list.count;
    place_list order = {0};
    for (size_t i = 0; i < count; i++)
        TRY(LIST_ADD(&x->m.s->pool, &order, options->reverse ? count - 1 - i : i));
    if (options->mode == PLUMB_SEARCH_USUAL)
        TRY(search_any_set(x, &order));
    else
        TRY(options->mode == PLUMB_SEARCH_LINEAR ? search_linear(x, &order)
                                                 : search_bisect(x, &order));
    /* A state cannot know whether the check has changed. */
    x->deciding.t.subject = &x->deciding;
    return x->m.spec || !x->deciding.t.recalled ? NULL
                                                : checker_confirm(&x->m.check, &x->deciding.t);
}

static plumb_error *conclude(void *context)
{
    searcher *x = context;
    plumb_diagnosis *d = x->m.s->d;
    const layer_set *layers = &x->m.layers;
    const char *type = plumb_dtype_name(x->m.lowering.dtype),
               *wide = x->m.options.keep_in_float16 ? "float16" : "float32";
    mix best;
    TRY(mix_of(x, &x->best, 0, 0, &best));
    for (size_t i = 0; i < layers->list.count; i++) {
        const layer *l = &layers->list.items[i];
        if (l->reason)
            TRY(LIST_ADD(
                &d->pool, &d->points,
                (tensor_point){l->id, l->depth, best.kept[i], l->error, NAN, l->least, l->most}));
        if (best.kept[i])
            TRY(LIST_ADD(&d->pool, &d->nodes,
                         (plumb_named_node){l->node, l->op, 0, l->reason, l->detail}));
    }
    d->limits = x->m.lowering.dtype;
    if (!x->found) {
        d->passing_atol = d->log.count ? d->log.items[d->log.count - 1].atol : NAN;
        return diagnosis_say(d, &d->summary,
                             "Nothing passes, not even with every node in %s, so %s is not the "
                             "cause. `plumb debug blame` finds where two runners part",
                             wide, type);
    }
    TRY(mix_build(&d->pool, &best, NULL, &d->result));
    d->passed = true;
    d->verdict = "found";
    d->passing_atol = x->atol;
    if (!best.count)
        return diagnosis_say(d, &d->summary, "The model passes with every node in %s", type);
    if (best.count == layers->list.count && x->m.options.mode == PLUMB_SEARCH_USUAL)
        return diagnosis_say(
            d, &d->summary,
            "The model passes only with every node in %s: at this tolerance none can be %s", wide,
            type);
    if (x->m.options.mode != PLUMB_SEARCH_USUAL)
        return diagnosis_say(d, &d->summary, "The model passes with the %s %zu of %zu nodes in %s",
                             x->m.options.reverse ? "last" : "first", best.count,
                             layers->list.count, wide);
    return diagnosis_say(d, &d->summary,
                         "The model passes with %zu of %zu nodes in %s and the others in %s, and "
                         "fails without any one of those",
                         best.count, layers->list.count, wide, type);
}

static plumb_error *precision(search *s, const plumb_model *model, const void *options)
{
    searcher x = {{s, *(const plumb_precision_search_options *)options}};
    TRY(mixer_open(&x.m, model));
    if (x.m.hopeless)
        return conclude(&x);
    TRY(survey_layers(s, x.m.model, x.m.inputs, x.m.lowering.dtype, &x.m.layers));
    return search_conclude(run_search(&x), &x.found, conclude, &x);
}

plumb_error *precision_with(const runner_registry *registry, const plumb_model *model,
                            const plumb_precision_search_options *options, plumb_diagnosis **out)
{
    plumb_precision_search_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return search_run(registry, "precision", ours.search, precision, model, &ours, out);
}
