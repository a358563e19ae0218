/* `debug reduce`. The first two passes take Polygraphy's steps under its keys, so that each reads
 * the other's replays. The third drops what those have left. */
#include "debug/reduce.h"

#include <math.h>

#include "base/path.h"
#include "base/text.h"
#include "debug/checker.h"

typedef struct {
    search *s;
    plumb_reduce_options options;
    reducible r;
    checker check;
    candidate whole, best;
    trial shown; /* The best one's. */
    LIST(candidate) good;
    name_map outcomes; /* Of the candidates so far, by their steps and outputs. */
    name_map foreseen; /* By the same. */
    size_t single_steps;
    bool known_bad;
} reducer;

typedef struct {
    reducer *red;
    candidate c;
    bool is_original;
} attempt;

static plumb_error *build(arena *pool, const attempt *a, plumb_model **model, plumb_data **inputs)
{
    TRY(candidate_build(pool, &a->red->r, &a->c, model, inputs));
    if (a->is_original && !a->c.p.fixed_sizes)
        TRY(model_copy_in(pool, a->red->r.source.model, model));
    return NULL;
}

static plumb_error *run_check(trial *t, trial_lane *lane)
{
    const attempt *a = t->subject;
    const char *path = a->red->options.candidate_inputs;
    plumb_model *model;
    plumb_data *inputs;
    TRY(build(&lane->scratch, a, &model, &inputs));
    return checker_judge(&a->red->check, t, &lane->scratch,
                         &(check_subject){model, path ? inputs : NULL, path}, t->key);
}

static const char *identity_of(reducer *red, const candidate *c)
{
    digest hash = {0};
    for (size_t i = 0; i < c->p.steps.count; i++)
        digest_add_number(&hash, c->p.steps.items[i]->index);
    for (size_t i = 0; i < c->p.outputs.count; i++)
        digest_add_text(&hash, c->p.outputs.items[i]->name);
    return digest_text(&red->s->pool, &hash);
}

static plumb_error *candidate_trial(reducer *red, const candidate *c, const char *pass,
                                    size_t iteration, trial *out)
{
    attempt *a;
    TRY(ARENA_NEW(&red->s->pool, a, 1));
    *a = (attempt){red, *c};
    *out = (trial){arena_printf(&red->s->d->pool, "_N%zu_%s", iteration, pass), run_check, a,
                   .result = {.plain = true, .iteration = iteration, c->nodes}};
    return NULL;
}

/* The candidates that may come next, for checks that run elsewhere. */
typedef struct {
    LIST(trial) trials;
    bool closed; /* It is full, or the very next one has been sent off before. */
} forecast;

static forecast forecast_new(const reducer *red)
{
    return (forecast){.closed = !trials_foresight(&red->s->loop)};
}

static plumb_error *forecast_add(reducer *red, forecast *f, const candidate *c, const char *pass,
                                 size_t iteration)
{
    const char *identity = identity_of(red, c);
    trial t;
    if (!identity || !c->nodes)
        return identity ? NULL : error_no_memory();
    if (map_has(&red->foreseen, identity)) {
        f->closed = !f->trials.count;
        return NULL;
    }
    TRY(map_set(&red->s->pool, &red->foreseen, identity, 0));
    TRY(candidate_trial(red, c, pass, iteration, &t));
    TRY(LIST_ADD(&red->s->pool, &f->trials, t));
    f->closed = f->trials.count == trials_foresight(&red->s->loop);
    return NULL;
}

static plumb_error *forecast_send(reducer *red, const forecast *f)
{
    return f->trials.count ? trials_foresee(&red->s->loop, f->trials.items, f->trials.count) : NULL;
}

static plumb_error *try_candidate(reducer *red, const candidate *c, const char *pass,
                                  size_t iteration, bool *bad)
{
    search *s = red->s;
    const char *identity = identity_of(red, c);
    trial t;
    *bad = false;
    if (!c->nodes)
        return NULL;
    TRY(candidate_trial(red, c, pass, iteration, &t));
    TRY(trials_run(&s->loop, &t, 1));
    *bad = outcome_of(&t) != TRIAL_GOOD;
    TRY(LIST_ADD(&s->d->pool, &s->d->log, (trial_row){t.key, c->nodes, outcome_of(&t), NAN}));
    observe_log(s->observer, PLUMB_LOG_INFO, "Cutting %s, step %zu | %zu node%s | %s%s", pass,
                iteration, c->nodes, text_plural(c->nodes), trial_outcome_name(outcome_of(&t)),
                t.recalled ? ", from the replay" : "");
    TRY(identity ? map_set(&s->pool, &red->outcomes, identity, *bad) : error_no_memory());
    if (!*bad)
        return LIST_ADD(&s->pool, &red->good, *c);
    if (c->nodes <= red->best.nodes) {
        red->best = *c;
        red->shown = t;
    }
    return NULL;
}

/* Where the search for a cut at one end stands. */
typedef struct {
    bool inputs, linear, done;
    size_t count, iteration, place, good, bad;
} cutting;

static cutting cutting_after(cutting c, bool failed)
{
    c.iteration++;
    if (c.linear) {
        c.done = c.iteration == c.count;
        c.place = c.inputs ? c.iteration : c.count - 1 - c.iteration;
        return c;
    }
    *(failed ? &c.bad : &c.good) = c.place;
    c.place = (c.good + c.bad + !failed) / 2;
    c.done = MAX(c.good, c.bad) - MIN(c.good, c.bad) <= 1;
    return c;
}

static plumb_error *cut_at(reducer *red, const candidate *from, cutting at, candidate *out)
{
    return (at.inputs ? candidate_from : candidate_up_to)(&red->r, from, at.place, out);
}

/* The nearer steps first, after either outcome. */
static plumb_error *foresee_cuts(reducer *red, const candidate *from, cutting now, const char *pass)
{
    LIST(cutting) queue = {0};
    forecast f = forecast_new(red);
    TRY(LIST_ADD(&red->s->pool, &queue, now));
    for (size_t i = 0; i < queue.count && !f.closed; i++) {
        cutting at = queue.items[i];
        candidate c;
        TRY(cut_at(red, from, at, &c));
        TRY(forecast_add(red, &f, &c, pass, at.iteration));
        for (int failed = 1; failed >= (int)at.linear; failed--)
            if (!cutting_after(at, failed).done)
                TRY(LIST_ADD(&red->s->pool, &queue, cutting_after(at, failed)));
    }
    return forecast_send(red, &f);
}

static plumb_error *cut_one_end(reducer *red, bool inputs)
{
    const char *pass = inputs ? "inputs" : "outputs";
    candidate from = red->best, c;
    size_t count = from.p.steps.count;
    bool linear = red->options.mode == PLUMB_SEARCH_LINEAR, failed;
    cutting at = {inputs,
                  linear,
                  linear && !count,
                  count,
                  .place = count / 2,
                  inputs ? count : 0,
                  inputs ? 0 : count};
    if (linear)
        at.place = inputs ? 0 : count - 1;
    for (; !at.done; at = cutting_after(at, failed)) {
        TRY(foresee_cuts(red, &from, at, pass));
        TRY(cut_at(red, &from, at, &c));
        TRY(try_candidate(red, &c, pass, at.iteration, &failed));
    }
    return NULL;
}

/* It has no nodes if that one cannot go, or if it is known to be good. */
static plumb_error *best_without(reducer *red, size_t place, candidate *out)
{
    TRY(candidate_without(&red->r, &red->best, place, !red->options.keep_inputs,
                          !red->options.keep_outputs, out));
    const char *identity = identity_of(red, out);
    if (identity && map_get(&red->outcomes, identity) == 0)
        out->nodes = 0;
    return identity ? NULL : error_no_memory();
}

/* As if none of them could go. */
static plumb_error *foresee_drops(reducer *red, size_t end)
{
    forecast f = forecast_new(red);
    for (size_t place = end; !f.closed && place-- > 0;) {
        candidate c;
        TRY(best_without(red, place, &c));
        TRY(forecast_add(red, &f, &c, "nodes", red->single_steps + f.trials.count));
    }
    return forecast_send(red, &f);
}

/* Until no node at either end can go. */
static plumb_error *drop_single_nodes(reducer *red)
{
    for (size_t place = red->best.p.steps.count; red->best.p.steps.count > 1 && place-- > 0;) {
        size_t before = red->best.p.steps.count;
        candidate c;
        bool bad;
        TRY(best_without(red, place, &c));
        if (!c.nodes)
            continue;
        TRY(foresee_drops(red, place + 1));
        TRY(try_candidate(red, &c, "nodes", red->single_steps++, &bad));
        place = red->best.p.steps.count < before ? red->best.p.steps.count : place;
    }
    return NULL;
}

static plumb_error *check_original(reducer *red)
{
    const replay *known = &red->s->loop.known;
    attempt a = {red, red->whole, true};
    trial t = {"_original", run_check, &a, true};
    for (size_t i = 0; i < known->entries.count; i++)
        red->known_bad |= known->entries.items[i].plain && known->entries.items[i].outcome;
    if (red->known_bad)
        return NULL;
    TRY(trials_run(&red->s->loop, &t, 1));
    TRY(checker_confirm(&red->check, &t));
    if (outcome_of(&t) == TRIAL_GOOD)
        return error_invalid("the check calls the whole model good, so there is nothing to reduce; "
                             "it must fail on %s, where each candidate is put",
                             red->check.options.candidate);
    observe_log(red->s->observer, PLUMB_LOG_INFO, "The whole model | %zu node%s | %s", a.c.nodes,
                text_plural(a.c.nodes), trial_outcome_name(outcome_of(&t)));
    red->known_bad = true;
    return NULL;
}

static plumb_error *run_passes(reducer *red)
{
    TRY(check_original(red));
    if (!red->options.keep_outputs)
        TRY(cut_one_end(red, false));
    if (!red->options.keep_inputs)
        TRY(cut_one_end(red, true));
    TRY(drop_single_nodes(red));
    const plumb_search_options *o = &red->s->options;
    /* Polygraphy's replay is taken at its word. A file that is gone on with may be a stale one. */
    bool doubted =
        !red->shown.recalled || (o->save_state && path_same_file(o->load_state, o->save_state));
    return red->shown.key && doubted ? checker_confirm(&red->check, &red->shown) : NULL;
}

/* The largest that is smaller than the bad one, or else the smallest. */
static const candidate *nearest_good(const reducer *red)
{
    const candidate *below = NULL, *smallest = NULL;
    for (size_t i = 0; i < red->good.count; i++) {
        const candidate *c = &red->good.items[i];
        below = c->nodes < red->best.nodes && (!below || c->nodes >= below->nodes) ? c : below;
        smallest = !smallest || c->nodes <= smallest->nodes ? c : smallest;
    }
    return below ? below : smallest;
}

static plumb_error *conclude(void *context)
{
    reducer *red = context;
    plumb_diagnosis *d = red->s->d;
    const step_list *steps = &red->best.p.steps;
    plumb_data *unused;
    TRY(build(&d->pool, &(attempt){red, red->best, !red->shown.key}, &d->result, &d->inputs));
    if (nearest_good(red))
        TRY(candidate_build(&d->pool, &red->r, nearest_good(red), &d->good, &unused));
    for (size_t i = 0; i < steps->count; i++) {
        plumb_named_node node = {0};
        TRY(diagnosis_say(d, &node.node, "%s", step_label(steps->items[i])));
        TRY(diagnosis_say(d, &node.op, "%s", steps->items[i]->node->op));
        TRY(LIST_ADD(&d->pool, &d->nodes, node));
    }
    d->passed = true;
    d->verdict = "found";
    if (!red->good.count && d->log.count > 2)
        observe_log(red->s->observer, PLUMB_LOG_WARNING,
                    "The check called every candidate bad. See that it reads %s, and fails for the "
                    "reason that you are after",
                    red->check.options.candidate);
    return diagnosis_say(d, &d->summary, "The smallest model that fails has %zu of the %zu node%s",
                         red->best.nodes, red->whole.nodes, text_plural(red->whole.nodes));
}

static plumb_error *reduce(search *s, const plumb_model *model, const void *options)
{
    reducer red = {s, *(const plumb_reduce_options *)options};
    TRY(checker_open(s, true, &red.check));
    TRY(checker_claim(s, red.options.candidate_inputs, "--iter-inputs"));
    TRY(checker_keep_local(s, red.options.candidate_inputs));
    TRY(reducible_open(s, model, &red.r));
    TRY(candidate_whole(&red.r, red.options.fix_input_shapes, &red.whole));
    if (!red.whole.nodes)
        return error_invalid(
            "no output of the model comes from a node, so there is nothing to reduce");
    red.best = red.whole;
    return search_conclude(run_passes(&red), &red.known_bad, conclude, &red);
}

plumb_error *reduce_with(const runner_registry *registry, const plumb_model *model,
                         const plumb_reduce_options *options, plumb_diagnosis **out)
{
    plumb_reduce_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return search_run(registry, "reduce", ours.search, reduce, model, &ours, out);
}
