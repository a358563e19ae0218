/* One setting under one load: measured or recalled, judged, and kept. */
#include <assert.h>
#include <math.h>

#include "measure/goal.h"
#include "tune/search.h"

#define TRIAL_S 1.5
#define CONFIRMING_S 3.0
#define LONGEST_CONFIRMING_S 6.0
#define TIGHT 0.06
#define WATCHING_S 0.25

enum { TRIALS = 2 };

const trial *trial_lookup(const search *s, const setting *at, const double *levels)
{
    for (size_t i = s->trials.count; i-- > 0;) {
        const trial *t = s->trials.items[i];
        if (t->setting == at && memcmp(t->levels, levels, s->door_count * sizeof *levels) == 0)
            return t;
    }
    return NULL;
}

static plumb_standing hope_of(const trial *t)
{
    plumb_standing hope = t->point->standing;
    return t->is_undecided ? (plumb_standing){true, 0, hope.score} : hope;
}

int trial_compare_hope(const trial *a, const trial *b)
{
    bool has_a = a && !a->point->failure, has_b = b && !b->point->failure;
    if (!has_a || !has_b)
        return has_a - has_b;
    plumb_standing x = hope_of(a), y = hope_of(b);
    return plumb_standing_compare(&x, &y);
}

trial *trial_best(const search *s, const setting *of)
{
    trial *best = NULL;
    for (size_t i = 0; i < s->trials.count; i++) {
        trial *t = s->trials.items[i];
        if ((!of || settings_serve_alike(s, t->setting, of)) && !t->is_refuted &&
            setting_is_legal(s, t->setting) && trial_compare_hope(t, best) > 0)
            best = t;
    }
    return best;
}

static plumb_error *name_config(search *s, setting *at)
{
    arena *pool = &s->study->pool;
    plumb_stage_config *configs;
    const plumb_stage_config **stages;
    for (size_t i = 0; !at->config && i < s->settings.count; i++)
        if (settings_serve_alike(s, at, s->settings.items[i]))
            at->config = s->settings.items[i]->config;
    if (at->config)
        return NULL;
    TRY(ARENA_NEW(pool, at->config, 1));
    TRY(ARENA_NEW(pool, configs, s->stage_count));
    TRY(ARENA_NEW(pool, stages, s->stage_count));
    for (size_t i = 0; i < s->stage_count; i++) {
        plumb_stage_config *c = &configs[i];
        *c = at->choices[i]->config;
        stages[i] = c;
        if (!(c->name = arena_string(pool, s->stages[i].stage->name)) ||
            (c->runner && !(c->runner = arena_string(pool, c->runner))))
            return error_no_memory();
    }
    *at->config =
        (plumb_config){settings_serve_alike(s, at, s->settings.items[0])
                           ? arena_printf(pool, "%s_config_default", s->subject->name)
                           : arena_printf(pool, "%s_config_%zu", s->subject->name, s->named++),
                       stages, s->stage_count};
    return at->config->name ? NULL : error_no_memory();
}

static plumb_error *choose_terms(const search *s, const trial *earlier, bool confirms,
                                 plumb_point_options *out)
{
    plumb_point_options o = s->doors->settings.points;
    o.least_s = o.least_s ? o.least_s : s->brief->least_s ? s->brief->least_s : TRIAL_S;
    if (confirms) {
        const plumb_point *p = earlier ? earlier->point : NULL;
        double rate =
            p && p->requests ? (double)p->requests / (double)s->door_count / p->seconds : INFINITY;
        double wanted = fmin(fmax(ENOUGH_FOR_P99 / rate, CONFIRMING_S), LONGEST_CONFIRMING_S);
        o.least_s = fmax(2 * o.least_s, wanted * fmin(o.least_s / TRIAL_S, 1));
    }
    o.max_trials = o.max_trials ? o.max_trials : confirms ? 1 : TRIALS;
    o.stability = o.stability || confirms ? o.stability : TIGHT;
    return point_options_fill(&o, out);
}

static plumb_dtype lowering_in(const setting *at, const entrance *e)
{
    plumb_dtype lowest = PLUMB_UNDEFINED;
    for (size_t i = 0; i < e->route.count; i++) {
        const stage_choice *choice = at->choices[e->route.items[i].stage];
        lowest = MAX(lowest, lowering_of(choice->config.runner));
    }

    return lowest;
}

/* The first request may build an engine, so it is sent and checked outside the load. */
static plumb_error *prepare(arena *pool, const door *d, const setting *at, workload *w)
{
    plumb_tensors *outputs;
    buffer fault = {0};
    TRY(samples_batch(pool, w->to, &d->samples, w->rows, &w->requests));
    w->criteria = d->samples.outputs.count ? w->options->criteria : NULL;
    if (d->samples.outputs.count && !w->criteria)
        TRY(expect_criteria(pool, &d->samples.outputs, d->entrance->graph,
                            lowering_in(at, d->entrance), &w->criteria));
    TRY(target_infer(w->to, pool, w->requests.inputs.items[0], &outputs));
    if (w->criteria)
        TRY(expect_compare(outputs, w->requests.outputs.items[0], w->criteria, false, &fault));
    if (fault.size)
        return plumb_error_wrap(buffer_to_error(&fault, PLUMB_INVALID),
                                "it fails the comparison with the default");
    return NULL;
}

/* The load may never fill a batch, and traffic one day will. */
static plumb_error *check_full(const search *s, arena *pool, const door *d, const setting *at,
                               workload w)
{
    plumb_request_options plain = *w.options;
    plumb_point_options terms;
    plumb_point *p;
    double callers = fmin(2 * door_fill(d, at) + 1, MOST_OUT_AT_A_RATE);
    plain.shared_memory = false;
    w.options = &plain;
    TRY(point_options_fill(&(plumb_point_options){sizeof terms, .request_count = (size_t)callers,
                                                  .timeout_s = fmin(s->brief->timeout_s, 60)},
                           &terms));
    TRY(payloads_make(pool, &w));
    TRY(point_measure(
        pool,
        &(point_request){&(load){&w, {LOAD_CLOSED, callers}}, 1, &terms, .stop = s->options->stop},
        &p));
    return p->mismatches || p->errors ? error_invalid("with full batches, %s", p->warnings.items[0])
                                      : NULL;
}

static plumb_error *put_load(search *s, arena *pool, const running *r, const trial *t,
                             const plumb_point_options *terms, plumb_point **out)
{
    watch_list watched = {r->child->process.pid, true, s->brief->gpus,
                          .interval_s = fmin(s->brief->monitoring_s, WATCHING_S)};
    workload *works;
    load *loads;
    TRY(ARENA_NEW(pool, works, s->door_count));
    TRY(ARENA_NEW(pool, loads, s->door_count));
    for (size_t i = 0; i < s->door_count; i++) {
        const door *d = &s->doors[i];
        works[i] = (workload){&r->targets[i], &d->settings.requests, door_rows(d, t->setting)};
        loads[i] = (load){&works[i],
                          {d->kind, t->levels[i], .seed = d->settings.inputs.seed + (uint32_t)i}};
        TRY(prepare(pool, d, t->setting, &works[i]));
        if (!t->setting->is_checked_full || r->is_final)
            TRY(check_full(s, pool, d, t->setting, works[i]));
        works[i].criteria = works[i].options->shared_memory ? NULL : works[i].criteria;
        TRY(payloads_make(pool, &works[i]));
    }
    t->setting->is_checked_full = true;
    return point_measure(&s->study->pool,
                         &(point_request){loads, s->door_count, terms, &watched, NULL,
                                          s->options->observer, s->options->stop, true},
                         out);
}

static plumb_error *measure(search *s, const trial *t, const plumb_point_options *terms,
                            bool confirms, plumb_point **out)
{
    arena pool = {0};
    running *r;
    plumb_error *err = serving_start(s, t->setting, confirms, &r);
    /* Only the files that are handed over meet the batch check. */
    for (size_t i = 0; err && confirms && i < s->stage_count; i++)
        if (strstr(plumb_error_message(err), "batch") &&
            t->setting->choices[i]->config.max_batch_size > 1)
            s->stages[i].refused_batch = 2;
    TRY(err);
    err = child_explain(r->child, put_load(s, &pool, r, t, terms, out));
    arena_free(&pool);
    if (err)
        serving_stop(r);
    return err;
}

/* Takes the error. */
static plumb_error *note_failure(search *s, trial *t, plumb_error *why)
{
    arena *pool = &s->study->pool;
    if (is_fatal(why))
        return why;
    plumb_error *err = point_new(pool, &t->point);
    if (!err && !(t->point->failure = arena_string(pool, plumb_error_message(why))))
        err = error_no_memory();
    plumb_error_free(why);
    for (size_t i = 0; !err && i < s->door_count; i++) {
        t->point->concurrency += s->doors[i].kind == LOAD_CLOSED ? (size_t)t->levels[i] : 0;
        t->point->request_rate += s->doors[i].kind == LOAD_CLOSED ? 0 : t->levels[i];
    }
    return err;
}

/* What has failed is not kept, since the cause may have gone by the next time. */
static plumb_error *obtain(search *s, trial *t, const trial *earlier, bool confirms)
{
    plumb_point_options terms;
    const char *text = NULL;
    buffer kept = {0};
    store_key key;
    json *tree;
    TRY(choose_terms(s, earlier, confirms, &terms));
    TRY(key_of_trial(s, t->setting, t->levels, &terms, &key));
    TRY(confirms ? NULL : store_get(s->store, &s->pool, &key, &text));
    if (text) {
        TRY(json_parse(&s->pool, span_of(text), NULL, &tree));
        TRY(point_from_json(&s->study->pool, tree, &t->point));
        t->point->reused = true;
        return t->point->part_count == (s->door_count > 1 ? s->door_count : 0)
                   ? NULL
                   : error_invalid("a point in the store is damaged; delete the store");
    }
    plumb_error *err = measure(s, t, &terms, confirms, &t->point);
    if (err)
        return note_failure(s, t, err);
    assert(t->point);
    if (confirms || t->point->errors || t->point->mismatches)
        return NULL;
    point_to_json(t->point, &kept);
    text = buffer_finish(&kept, &s->pool);
    return text ? store_put(s->store, &key, text) : error_no_memory();
}

/* Gives a latency the benefit of its interval. */
static plumb_estimate hopeful_figure(const void *point, size_t model, const plumb_record_type *type)
{
    plumb_estimate figure = point_figure(point, model, type);
    return (plumb_estimate){figure.value, figure.high, figure.low};
}

/* A server that catches up does more than the rate for a while, and cannot go on so. */
static void cap_throughput(plumb_point *p)
{
    double most = p->request_rate ? p->request_rate * (double)p->batch_size : INFINITY;
    p->throughput.value = fmin(p->throughput.value, most);
    p->throughput.low = fmin(p->throughput.low, most);
}

static plumb_error *judge(const search *s, trial *t)
{
    const plumb_goal *goals = s->outcome->goals.items;
    plumb_point *p = t->point;
    plumb_standing hope;
    if (!p->failure && (p->mismatches || p->errors))
        p->failure = p->warnings.count ? p->warnings.items[0] : "requests have failed";
    for (size_t i = 0; i < s->settings.count; i++)
        if (p->failure && !(p->errors && !p->mismatches) &&
            settings_serve_alike(s, t->setting, s->settings.items[i]))
            s->settings.items[i]->has_failed = true;
    if (p->failure) {
        p->standing = (plumb_standing){false, INFINITY, -INFINITY};
        return NULL;
    }
    for (size_t i = 0; i < MAX(p->part_count, 1); i++)
        cap_throughput(p->part_count ? (plumb_point *)p->parts[i] : p);
    TRY(goals_judge(goals, s->door_count, point_figure, p, &p->standing));
    TRY(goals_judge(goals, s->door_count, hopeful_figure, p, &hope));
    if (p->overloaded) {
        p->standing.passed = false;
        p->standing.miss +=
            fmax(p->request_rate * (double)p->batch_size / p->throughput.value - 1, 0.01);
    }
    t->is_undecided = !p->standing.passed && hope.passed && !p->overloaded && !p->confirms;
    return NULL;
}

plumb_error *trial_make(search *s, setting *at, const double *levels, bool confirms, trial **out)
{
    const trial *earlier = trial_lookup(s, at, levels);
    double *kept;
    if ((*out = (trial *)earlier) && !confirms)
        return NULL;
    TRY(error_if_stopped(s->options->stop));
    TRY(ARENA_NEW(&s->pool, kept, s->door_count));
    TRY(ARENA_NEW(&s->pool, *out, 1));
    memcpy(kept, levels, s->door_count * sizeof *levels);
    trial *t = *out;
    *t = (trial){at, kept};
    TRY(name_config(s, at));
    TRY(obtain(s, t, earlier, confirms));
    plumb_point *p = t->point;
    assert(p);
    p->model = s->outcome->name;
    p->config = at->config;
    p->confirms = confirms;
    p->predicted_throughput = predicted_throughput(s, at, levels);
    TRY(judge(s, t));
    TRY(LIST_ADD(&s->pool, &s->trials, t));
    TRY(LIST_ADD(&s->study->pool, &s->study->points, p));
    if (s->options->on_point)
        s->options->on_point(s->options->context, s->study, p);
    return p->reused ? NULL : search_keep_report(s);
}
