/* One setting under one load: measured or recalled, judged, and kept. */
#include <assert.h>
#include <math.h>

#include "measure/goal.h"
#include "tune/search.h"

#define TRIAL_S 1.5
#define CONFIRMING_S 3.0
#define LONGEST_CONFIRMING_S 6.0
#define TIGHT 0.06
#define IDLING 0.25 /* What a setting can lose while its instances wait for their batches. */

enum { TRIALS = 2 };

const trial *trial_lookup(const search *s, const setting *at, const double *levels)
{
    for (size_t i = s->trials.count; i-- > 0;) {
        const trial *t = s->trials.items[i];
        if (t->setting == at && memcmp(t->levels, levels, s->endpoint_count * sizeof *levels) == 0)
            return t;
    }
    return NULL;
}

double trial_merit(const trial *t)
{
    return t->point->standing.score - t->setting->handicap;
}

static plumb_standing hope_of(const trial *t)
{
    plumb_standing hope = t->point->standing;
    hope.score = trial_merit(t);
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

const trial *trial_underloaded(const search *s)
{
    const trial *best = trial_best(s, NULL), *found = NULL;
    for (size_t i = 0; best && i < s->trials.count; i++) {
        const trial *t = s->trials.items[i];
        bool may_lead = t->setting != best->setting && t->point->standing.passed &&
                        setting_is_legal(s, t->setting) &&
                        endpoints_can_idle(s, t->setting, t->levels) &&
                        trial_merit(t) + IDLING > trial_merit(best);
        for (size_t k = 0; k < s->trials.count; k++)
            may_lead &= s->trials.items[k]->setting != t->setting ||
                        s->trials.items[k]->levels[0] <= t->levels[0];
        found = may_lead && trial_compare_hope(t, found) > 0 ? t : found;
    }
    return found;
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
                           ? arena_printf(pool, "%s_config_default", s->set->name)
                           : arena_printf(pool, "%s_config_%zu", s->set->name, s->named++),
                       stages, s->stage_count};
    return at->config->name ? NULL : error_no_memory();
}

static plumb_error *choose_point_options(const search *s, const trial *earlier, bool confirms,
                                         plumb_point_options *out)
{
    plumb_point_options o = s->endpoints->settings.points;
    o.least_s = o.least_s ? o.least_s : s->params->least_s ? s->params->least_s : TRIAL_S;
    if (confirms) {
        const plumb_point *p = earlier ? earlier->point : NULL;
        double rate = p && p->requests
                          ? (double)p->requests / (double)s->endpoint_count / p->seconds
                          : INFINITY;
        double wanted = fmin(fmax(ENOUGH_FOR_P99 / rate, CONFIRMING_S), LONGEST_CONFIRMING_S);
        o.least_s = fmax(2 * o.least_s, wanted * fmin(o.least_s / TRIAL_S, 1));
    }
    o.max_trials = o.max_trials ? o.max_trials : confirms ? 1 : TRIALS;
    o.stability = o.stability || confirms ? o.stability : TIGHT;
    return point_options_fill(&o, out);
}

static plumb_error *usual_criteria(search *s, const setting *at, const endpoint_plan *ep,
                                   const plumb_criteria **out)
{
    const endpoint *e = ep->endpoint;
    plumb_dtype lowest = PLUMB_UNDEFINED;
    for (size_t i = 0; i < e->route.count; i++)
        TRY(note_lowering(&s->pool, at->choices[e->route.items[i].stage]->config.runner, &lowest));
    return expect_criteria(&s->pool, &ep->samples.outputs, e->graph, lowest, out);
}

/* Only the files that are handed over meet the batch check. */
static bool is_final(const search *s, const setting *at, bool confirms)
{
    return confirms && !settings_serve_alike(s, at, s->settings.items[0]);
}

static plumb_error *plan_load(search *s, const setting *at, const double *levels,
                              const plumb_point_options *point_options, bool bursts, load_plan *out)
{
    TRY(serving_plan(s, out));
    out->point_options = *point_options;
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const endpoint_plan *ep = &s->endpoints[i];
        endpoint_load *to = &out->endpoints.items[i];
        to->plan = (schedule){ep->kind, levels[i], .seed = ep->settings.inputs.seed + (uint32_t)i};
        to->rows = endpoint_rows(ep, at);
        to->burst = bursts ? (size_t)fmin(2 * endpoint_fill(ep, at) + 1, MOST_OUT_AT_A_RATE) : 0;
        to->criteria = ep->samples.outputs.count ? to->requests.criteria : NULL;
        if (ep->samples.outputs.count && !to->criteria)
            TRY(usual_criteria(s, at, ep, &to->criteria));
    }
    return NULL;
}

static plumb_error *plan_task(search *s, const setting *at, const double *levels,
                              const plumb_point_options *point_options, bool confirms,
                              remote_task **out)
{
    load_plan plan;
    TRY(plan_load(s, at, levels, point_options, true, &plan));
    return remote_task_of_server(s, at, is_final(s, at, confirms), &plan, out);
}

static void note_refusal(search *s, const setting *at, const plumb_error *err)
{
    for (size_t i = 0; err && i < s->stage_count; i++)
        if (strstr(plumb_error_message(err), "batch") && at->choices[i]->config.max_batch_size > 1)
            s->stages[i].fails_batch_check = true;
}

/* An error is the setting's fault. */
static plumb_error *measure_here(search *s, trial *t, const plumb_point_options *point_options,
                                 bool confirms)
{
    load_plan plan;
    running_setting *r;
    plumb_error *err = serving_start(s, t->setting, confirms, &r);
    note_refusal(s, t->setting, confirms ? err : NULL);
    TRY(err);
    err = plan_load(s, t->setting, t->levels, point_options,
                    !t->setting->is_checked_full || r->is_final, &plan);
    err = err ? err : trial_server_measure(&r->server, &plan, &s->study->pool, &t->point);
    t->setting->is_checked_full |= !err;
    if (err)
        serving_stop(r);
    return err;
}

/* The study outlives the search. */
static plumb_error *read_point(search *s, const char *text, trial *t)
{
    json *tree;
    TRY(text ? json_parse(&s->pool, span_of(text), NULL, &tree) : error_no_memory());
    return point_from_json(&s->study->pool, tree, &t->point);
}

static const char *point_text(search *s, const plumb_point *point)
{
    buffer text = {0};
    point_to_json(point, &text);
    return buffer_finish(&text, &s->pool);
}

static plumb_error *measure_remotely(search *s, trial *t, const plumb_point_options *point_options,
                                     bool confirms, plumb_error **fault)
{
    const work_reply *made;
    remote_task *task;
    if ((*fault = plan_task(s, t->setting, t->levels, point_options, confirms, &task)))
        return NULL;
    TRY(remote_task_finish(s, task, &made, fault));
    note_refusal(s, t->setting, confirms && !made->has_started ? *fault : NULL);
    return *fault ? NULL : read_point(s, point_text(s, made->point), t);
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
    for (size_t i = 0; !err && i < s->endpoint_count; i++) {
        t->point->concurrency += s->endpoints[i].kind == LOAD_CLOSED ? (size_t)t->levels[i] : 0;
        t->point->request_rate += s->endpoints[i].kind == LOAD_CLOSED ? 0 : t->levels[i];
    }
    return err;
}

/* *stored is NULL if it has to be measured. */
static plumb_error *look_up(search *s, const setting *at, const double *levels, bool confirms,
                            plumb_point_options *point_options, store_key *key, const char **stored)
{
    *stored = NULL;
    TRY(choose_point_options(s, trial_lookup(s, at, levels), confirms, point_options));
    TRY(key_of_trial(s, at, levels, point_options, key));
    return confirms ? NULL : store_get(s->store, &s->pool, key, stored);
}

/* What has failed is not kept, since the cause may have gone by the next time. */
static plumb_error *obtain(search *s, trial *t, bool confirms)
{
    plumb_point_options point_options;
    plumb_error *fault = NULL;
    const char *text;
    store_key key;
    TRY(look_up(s, t->setting, t->levels, confirms, &point_options, &key, &text));
    if (text) {
        TRY(read_point(s, text, t));
        t->point->reused = true;
        return t->point->part_count == (s->endpoint_count > 1 ? s->endpoint_count : 0)
                   ? NULL
                   : error_invalid("a point in the store is damaged; delete the store");
    }
    if (s->workers)
        TRY(measure_remotely(s, t, &point_options, confirms, &fault));
    else
        fault = measure_here(s, t, &point_options, confirms);
    if (fault)
        return note_failure(s, t, fault);
    assert(t->point);
    if (confirms || t->point->errors || t->point->mismatches)
        return NULL;
    text = point_text(s, t->point);
    return text ? store_put(s->store, &key, text) : error_no_memory();
}

plumb_error *trial_prefetch(search *s, const setting *at, const double *levels, bool confirms)
{
    plumb_point_options point_options;
    const char *stored;
    store_key key;
    remote_task *task;
    if (!workers_have_room(s) || !setting_is_legal(s, at) ||
        (!confirms && trial_lookup(s, at, levels)))
        return NULL;
    TRY(look_up(s, at, levels, confirms, &point_options, &key, &stored));
    plumb_error *fault = stored ? NULL : plan_task(s, at, levels, &point_options, confirms, &task);
    if (!fault || is_fatal(fault))
        return fault || stored ? fault : remote_task_prefetch(s, task);
    /* It is told when its turn comes. */
    plumb_error_free(fault);
    return NULL;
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
    /* Requests that only failed may succeed under another load. Nothing else gets better so. */
    bool blames_setting = p->failure && (p->mismatches || !p->errors);
    for (size_t i = 0; blames_setting && i < s->settings.count; i++)
        if (settings_serve_alike(s, t->setting, s->settings.items[i]))
            s->settings.items[i]->has_failed = true;
    if (p->failure) {
        p->standing = (plumb_standing){false, INFINITY, -INFINITY};
        return NULL;
    }
    for (size_t i = 0; i < MAX(p->part_count, 1); i++)
        cap_throughput(p->part_count ? (plumb_point *)p->parts[i] : p);
    TRY(goals_judge(goals, s->endpoint_count, point_figure, p, &p->standing));
    TRY(goals_judge(goals, s->endpoint_count, hopeful_figure, p, &hope));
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
    double *kept;
    if ((*out = (trial *)trial_lookup(s, at, levels)) && !confirms)
        return NULL;
    TRY(error_if_stopped(s->options->stop));
    TRY(ARENA_NEW(&s->pool, kept, s->endpoint_count));
    TRY(ARENA_NEW(&s->pool, *out, 1));
    memcpy(kept, levels, s->endpoint_count * sizeof *levels);
    trial *t = *out;
    *t = (trial){at, kept};
    TRY(name_config(s, at));
    TRY(obtain(s, t, confirms));
    plumb_point *p = t->point;
    assert(p);
    p->model = s->outcome->name;
    p->config = at->config;
    p->confirms = confirms;
    p->machine = s->study->machine;
    p->predicted_throughput = predicted_throughput(s, at, levels);
    TRY(judge(s, t));
    TRY(LIST_ADD(&s->pool, &s->trials, t));
    TRY(LIST_ADD(&s->study->pool, &s->study->points, p));
    if (s->options->on_point)
        s->options->on_point(s->options->context, s->study, p);
    return p->reused ? NULL : search_keep_report(s);
}
