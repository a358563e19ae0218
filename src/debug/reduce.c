/* `debug reduce`. The first two passes take Polygraphy's steps under its keys, so that each reads
 * the other's replays. The third drops what those have left. */
#include "debug/reduce.h"

#include <math.h>
#include <unistd.h>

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
    if (path && inputs)
        TRY(plumb_data_save(inputs, path));
    plumb_error *err = checker_judge(&a->red->check, t, &lane->scratch, model, t->key);
    if (path && inputs && !a->red->check.options.keep_candidate)
        unlink(path);
    return err;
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

static plumb_error *try_candidate(reducer *red, const candidate *c, const char *pass,
                                  size_t iteration, bool *bad)
{
    search *s = red->s;
    const char *identity = identity_of(red, c);
    attempt *a;
    *bad = false;
    if (!c->nodes)
        return NULL;
    TRY(ARENA_NEW(&s->pool, a, 1));
    *a = (attempt){red, *c};
    trial t = {arena_printf(&s->d->pool, "_N%zu_%s", iteration, pass), run_check, a,
               .result = {.plain = true, .iteration = iteration, c->nodes}};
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

static plumb_error *try_cut(reducer *red, const candidate *from, bool inputs, size_t place,
                            size_t iteration, bool *bad)
{
    candidate c;
    TRY((inputs ? candidate_from : candidate_up_to)(&red->r, from, place, &c));
    return try_candidate(red, &c, inputs ? "inputs" : "outputs", iteration, bad);
}

static plumb_error *cut_one_end(reducer *red, bool inputs)
{
    candidate from = red->best;
    size_t count = from.p.steps.count, good = inputs ? count : 0, bad = count - good;
    bool failed;
    if (red->options.mode == PLUMB_SEARCH_LINEAR) {
        for (size_t i = 0; i < count; i++)
            TRY(try_cut(red, &from, inputs, inputs ? i : count - 1 - i, i, &failed));
        return NULL;
    }
    for (size_t i = 0, place = count / 2; !i || MAX(good, bad) - MIN(good, bad) > 1; i++) {
        TRY(try_cut(red, &from, inputs, place, i, &failed));
        *(failed ? &bad : &good) = place;
        place = (good + bad + !failed) / 2;
    }
    return NULL;
}

/* Until no node at either end can go. */
static plumb_error *drop_single_nodes(reducer *red)
{
    for (size_t place = red->best.p.steps.count; red->best.p.steps.count > 1 && place-- > 0;) {
        size_t before = red->best.p.steps.count;
        candidate c;
        bool bad;
        TRY(candidate_without(&red->r, &red->best, place, !red->options.keep_inputs,
                              !red->options.keep_outputs, &c));
        const char *identity = identity_of(red, &c);
        if (!identity)
            return error_no_memory();
        if (!c.nodes || map_get(&red->outcomes, identity) == 0)
            continue;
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
    TRY(checker_claim(red.options.candidate_inputs, "--iter-inputs"));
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
