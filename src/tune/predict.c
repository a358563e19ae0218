/* The default search: every setting is simulated, and only the best few are measured. Each
 * measurement then corrects the forecasts of the settings that are like it. */
#include <math.h>

#include "measure/goal.h"
#include "tune/search.h"

enum {
    DEFAULT_TRIALS = 2,
    LAST_TRIALS = 4,
    MOST_TRIALS = USUAL_TRIALS - DEFAULT_TRIALS - LAST_TRIALS
};
enum { LEAST_TRIALS = 2, MOST_PASSES = 3, PLATEAU = 4 };

#define HEADROOM 1.05 /* On latency, so that the budget holds on another day. */
#define AMPLE 1.6     /* The same, for a load that is heavier than it seems to need. */
#define TIE 0.01      /* A lighter load that comes this near is the better. */
#define HOPE 0.08     /* A setting that is forecast to come this near to the best may beat it. */
#define RESERVED_S 15 /* For the end. */
/* A probe is so brief that a slow spell of the machine can cost it this much. So a setting that is
 * forecast to come this near is tried too, if that leaves SPARE_S beyond what is reserved. Those
 * seconds are for a rematch, and only one that is forecast to draw level may take them. */
#define DOUBT 0.25
#define SPARE_S 8
#define TRIAL_S 2
/* The server's and the generator's own work on a request, where many come at once. */
#define READING_S 8e-6
#define BYTE_S 4e-10

typedef struct prediction {
    const double *levels;
    forecast *each;
} prediction;

/* What was measured, over what was forecast. */
typedef struct {
    double throughput, latency, tail;
} correction;

typedef struct {
    search *search;
    plumb_goal *goals; /* Less what the simulation cannot tell. */
    bool is_blind;     /* There was some of that. */
} planner;

typedef struct {
    setting *setting;
    const double *levels;
    plumb_standing standing;
} plan;

typedef struct {
    const forecast *each;
    const correction *by;
} corrected;

static plumb_estimate forecast_figure(const void *context, size_t model,
                                      const plumb_record_type *type)
{
    const corrected *c = context;
    const forecast *f = &c->each[model];
    const correction *by = &c->by[model];
    const struct {
        const char *tag;
        double value;
    } figures[] = {{"perf_throughput", f->throughput * by->throughput},
                   {"perf_latency_avg", f->mean_s * by->latency},
                   {"perf_latency_p50", f->p50_s * by->latency},
                   {"perf_latency_p90", f->p90_s * by->tail},
                   {"perf_latency_p95", f->p95_s * by->tail},
                   {"perf_latency_p99", f->p99_s * by->tail}};
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        double value = figures[i].value * (i ? 1e3 : 1);
        if (strcmp(type->tag, figures[i].tag) == 0)
            return (plumb_estimate){value, value, value * (i ? HEADROOM : 1)};
    }
    return (plumb_estimate){NAN, NAN, NAN};
}

static bool can_tell(const char *tag)
{
    const plumb_record_type type = {tag};
    return !isnan(forecast_figure(&(corrected){&(forecast){0}, &(correction){0}}, 0, &type).value);
}

static plumb_error *narrow_goals(planner *p)
{
    search *s = p->search;
    TRY(ARENA_NEW(&s->pool, p->goals, s->endpoint_count));
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const plumb_goal *whole = &s->outcome->goals.items[i];
        LIST(plumb_objective) objectives = {0};
        LIST(plumb_constraint) constraints = {0};
        for (size_t k = 0; k < whole->objective_count; k++)
            if (can_tell(whole->objectives[k].tag))
                TRY(LIST_ADD(&s->pool, &objectives, whole->objectives[k]));
        for (size_t k = 0; k < whole->constraint_count; k++)
            if (can_tell(whole->constraints[k].tag))
                TRY(LIST_ADD(&s->pool, &constraints, whole->constraints[k]));
        p->is_blind |= objectives.count < whole->objective_count ||
                       constraints.count < whole->constraint_count;
        p->goals[i] = (plumb_goal){sizeof *whole,     objectives.items,  objectives.count,
                                   constraints.items, constraints.count, whole->weighting};
    }
    return NULL;
}

static const prediction *recall(const search *s, const setting *at, const double *levels)
{
    for (size_t i = 0; i < at->forecasts.count; i++)
        if (memcmp(at->forecasts.items[i]->levels, levels, s->endpoint_count * sizeof *levels) == 0)
            return at->forecasts.items[i];
    return NULL;
}

double predicted_throughput(const search *s, const setting *at, const double *levels)
{
    const prediction *found = recall(s, at, levels);
    double sum = found ? 0 : NAN;
    for (size_t i = 0; found && i < s->endpoint_count; i++)
        sum += found->each[i].throughput;
    return sum;
}

static plumb_error *predict(search *s, setting *at, const double *levels, const prediction **out)
{
    simulated_stage *stages;
    simulated_load *loads;
    prediction *made;
    double *kept;
    if ((*out = recall(s, at, levels)))
        return NULL;
    TRY(error_if_stopped(s->options->stop));
    TRY(ARENA_NEW(&s->pool, kept, s->endpoint_count));
    memcpy(kept, levels, s->endpoint_count * sizeof *kept);
    TRY(ARENA_NEW(&s->pool, stages, s->stage_count));
    TRY(ARENA_NEW(&s->pool, loads, s->endpoint_count));
    TRY(ARENA_NEW(&s->pool, made, 1));
    TRY(ARENA_NEW(&s->pool, made->each, s->endpoint_count));
    for (size_t i = 0; i < s->stage_count; i++) {
        const stage_plan *own = &s->stages[i];
        const cost_curve *curve = curve_of(own, &at->choices[i]->config);
        stages[i] =
            (simulated_stage){&at->choices[i]->config, curve, curve ? own->extra_s : own->lone_s};
    }
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const endpoint_plan *ep = &s->endpoints[i];
        double reading_s = READING_S + BYTE_S * ep->bytes * (double)endpoint_rows(ep, at);
        loads[i] =
            (simulated_load){ep->endpoint,          ep->kind,  kept[i],
                             endpoint_rows(ep, at), reading_s, fmax(ep->overhead_s - reading_s, 0)};
    }
    made->levels = kept;
    *out = made;
    s->study->predictions++;
    TRY(simulate(stages, s->stage_count, loads, s->endpoint_count, made->each));
    return LIST_ADD(&s->pool, &at->forecasts, made);
}

typedef enum { UNLIKE, SAME_RUNNERS, SAME_THREADS, SAME_BUT_DELAYS, SAME_SETTING } likeness;

static likeness likeness_of(const search *s, const setting *a, const setting *b)
{
    likeness least = a == b                             ? SAME_SETTING
                     : a->batch_index == b->batch_index ? SAME_BUT_DELAYS
                                                        : SAME_THREADS;
    for (size_t i = 0; i < s->stage_count; i++) {
        const plumb_stage_config *x = &a->choices[i]->config, *y = &b->choices[i]->config;
        if (x->runner && strcmp(x->runner, y->runner) != 0)
            return UNLIKE;
        if (x->threads != y->threads)
            least = SAME_RUNNERS;
        if (x->instances != y->instances || x->max_batch_size != y->max_batch_size ||
            a->choices[i]->variant != b->choices[i]->variant)
            least = MIN(least, SAME_THREADS);
    }
    return least;
}

/* One slow request in a short trial says little of the tail, so with few requests p95 stands in. */
static correction correction_of(const trial *t, const forecast *f, size_t index)
{
    const plumb_point *p = t->point->part_count ? t->point->parts[index] : t->point;
    return (correction){
        p->throughput.value / f->throughput, p->mean_ms.value / 1e3 / f->mean_s,
        (isfinite(p->p99_ms.high) ? p->p99_ms.high / f->p99_s : p->p95_ms.value / f->p95_s) / 1e3};
}

/* From the trials that are most like it: their mean for throughput, and their best for latency. */
static void correct(const search *s, const setting *at, correction *out)
{
    for (size_t index = 0; index < s->endpoint_count; index++) {
        correction sum = {1, 1, 1};
        int nearest = -1, count = 1;
        for (size_t i = 0; i < s->trials.count; i++) {
            const trial *t = s->trials.items[i];
            const prediction *said = recall(s, t->setting, t->levels);
            int near = (int)likeness_of(s, at, t->setting);
            if (t->point->failure || t->point->overloaded || !said ||
                said->each[index].overloaded || near < nearest)
                continue;
            correction own = correction_of(t, &said->each[index], index);
            count = near > nearest || near == SAME_SETTING ? 1 : count + 1;
            sum = count == 1
                      ? own
                      : (correction){sum.throughput + own.throughput,
                                     fmin(sum.latency, own.latency), fmin(sum.tail, own.tail)};
            nearest = near;
        }
        out[index] = (correction){sum.throughput / count, sum.latency, sum.tail};
    }
}

/* Of two that tie, the plainer is safer under traffic that was not measured. */
static double cost_of_complexity(const search *s, const setting *at)
{
    double cost = 0;
    for (size_t i = 0; i < s->stage_count; i++) {
        const plumb_stage_config *c = &at->choices[i]->config;
        cost += 0.002 * log2(MAX(c->max_batch_size, 1) * c->instances) +
                0.001 * log10(1 + c->max_queue_delay_us);
    }
    return cost;
}

/* What has missed by its latency will miss under any heavier load. */
static double known_miss(const planner *p, const setting *at, const double *levels)
{
    const search *s = p->search;
    double miss = 0;
    for (size_t k = 0; k < s->trials.count; k++) {
        const trial *t = s->trials.items[k];
        bool is_heavier = t->setting == at && !t->is_undecided &&
                          (t->point->failure || t->point->overloaded ||
                           t->point->p99_ms.value > endpoints_budget_s(s) * 1e3);
        for (size_t i = 0; i < s->endpoint_count; i++)
            is_heavier &= levels[i] >= t->levels[i];
        miss = is_heavier ? fmax(miss, t->point->failure ? 1 : t->point->standing.miss) : miss;
    }
    return miss;
}

static plumb_error *rate(const planner *p, setting *at, const double *levels, const correction *by,
                         plan *out)
{
    const search *s = p->search;
    const prediction *said;
    TRY(predict(p->search, at, levels, &said));
    *out = (plan){at, said->levels};
    TRY(goals_judge(p->goals, s->endpoint_count, forecast_figure, &(corrected){said->each, by},
                    &out->standing));
    out->standing.score -= cost_of_complexity(s, at) + at->handicap;
    for (size_t i = 0; i < s->endpoint_count; i++)
        out->standing.miss += said->each[i].overloaded;
    out->standing.miss = fmax(out->standing.miss, known_miss(p, at, levels));
    out->standing.passed = !out->standing.miss;
    return NULL;
}

/* Climbs one endpoint's ladder until things only get worse. */
static plumb_error *best_level(const planner *p, size_t index, const correction *by, plan *best)
{
    const search *s = p->search;
    const endpoint_plan *ep = &s->endpoints[index];
    setting *at = best->setting;
    plan rungs[ep->levels.count];
    double levels[s->endpoint_count];
    size_t count = 0, top = 0;
    /* With more callers than this, they only wait. */
    double saturation =
        ep->kind == LOAD_CLOSED && !ep->lists_levels
            ? (double)(PLATEAU + ep->endpoint->route.count - 1) * endpoint_fill(ep, at)
            : INFINITY;
    memcpy(levels, best->levels, sizeof levels);
    for (size_t worse = 0; count < ep->levels.count && worse < PLATEAU; count++) {
        if ((levels[index] = ep->levels.items[count]) > saturation && count)
            break;
        TRY(rate(p, at, levels, by, &rungs[count]));
        top =
            plumb_standing_compare(&rungs[count].standing, &rungs[top].standing) > 0 ? count : top;
        worse = rungs[count].standing.miss > 1.2 * rungs[top].standing.miss ? worse + 1 : 0;
    }
    size_t first = 0;
    while (first < top && !(rungs[first].standing.passed &&
                            rungs[first].standing.score > rungs[top].standing.score - TIE))
        first++;
    /* A real instance idles more than a simulated one, unless the next batch is already waiting. */
    while (ep->kind == LOAD_CLOSED && first + 1 < count &&
           ep->levels.items[first + 1] <= 2 * endpoint_fill(ep, at) &&
           rungs[first + 1].standing.passed &&
           rungs[first + 1].standing.score > rungs[top].standing.score - TIE &&
           recall(s, at, rungs[first + 1].levels)->each[index].p99_s * by[index].tail * AMPLE <
               endpoints_budget_s(s))
        first++;
    *best = rungs[first];
    return NULL;
}

static plumb_error *best_plan(const planner *p, setting *at, plan *out)
{
    const search *s = p->search;
    correction by[s->endpoint_count];
    double levels[s->endpoint_count];
    correct(s, at, by);
    for (size_t i = 0; i < s->endpoint_count; i++)
        levels[i] = s->endpoints[i].levels.items[0];
    TRY(rate(p, at, levels, by, out));
    for (size_t turn = 0; turn < (s->endpoint_count > 1 ? 2 * s->endpoint_count : 1); turn++)
        TRY(best_level(p, turn % s->endpoint_count, by, out));
    return NULL;
}

static plumb_error *try_choices(const planner *p, size_t index, plan *best, bool *has_moved)
{
    search *s = p->search;
    const stage_plan *own = &s->stages[index];
    const setting *from = best->setting;
    for (size_t k = 0; k < own->choices.count; k++) {
        setting *other;
        plan found;
        TRY(setting_vary(s, from, index, own->choices.items[k], &other));
        if (!setting_is_legal(s, other))
            continue;
        TRY(best_plan(p, other, &found));
        observe_progress(s->options->observer, "Simulating", 0, 0);
        if (!best->levels || plumb_standing_compare(&found.standing, &best->standing) > 0) {
            *best = found;
            *has_moved = true;
        }
    }
    return NULL;
}

/* One stage at a time, which with one stage is everything. All that it meets become candidates. */
static plumb_error *explore(const planner *p, size_t batch_index)
{
    search *s = p->search;
    bool has_moved = true;
    plan best = {0};
    TRY(setting_find(s, s->settings.items[0]->choices, batch_index, &best.setting));
    for (size_t pass = 0; has_moved && pass < (s->stage_count > 1 ? MOST_PASSES : 1); pass++) {
        has_moved = false;
        for (size_t i = s->stage_count; i-- > 0;)
            TRY(try_choices(p, i, &best, &has_moved));
    }
    return NULL;
}

/* An engine is built by timing its layers at the largest batch, once for each number of threads. */
static double loading_s(const search *s, const setting *at)
{
    double seconds = 0;
    for (size_t i = 0; !at->config && i < s->stage_count; i++) {
        const plumb_stage_config *c = &at->choices[i]->config;
        const cost_curve *curve = curve_of(&s->stages[i], c);
        bool is_built =
            !curve || curve->on_gpu || !runner_builds(c->runner) || c->max_batch_size <= 1;
        for (size_t k = 0; !is_built && k < s->trials.count; k++) {
            const plumb_stage_config *tried = &s->trials.items[k]->setting->choices[i]->config;
            is_built = curve_of(&s->stages[i], tried) == curve &&
                       tried->max_batch_size == c->max_batch_size;
        }
        seconds += !curve     ? 0
                   : is_built ? fmin(curve->load_s, 2)
                              : curve->load_s * c->max_batch_size;
    }
    return seconds;
}

/* Whether one that differs only in its delays has been measured, and was forecast to be as good. */
static plumb_error *has_twin(const planner *p, const plan *candidate, bool *out)
{
    const search *s = p->search;
    *out = false;
    for (size_t k = 0; !*out && !candidate->setting->config && k < s->trials.count; k++) {
        setting *tried = s->trials.items[k]->setting;
        bool is_twin = likeness_of(s, tried, candidate->setting) == SAME_BUT_DELAYS;
        plan other = {0};
        if (is_twin)
            TRY(best_plan(p, tried, &other));
        other.standing.score += TIE;
        *out = is_twin && !tried->has_failed &&
               plumb_standing_compare(&other.standing, &candidate->standing) >= 0;
    }
    return NULL;
}

static plumb_error *standing_of_best(const planner *p, plumb_standing *out)
{
    const trial *best = trial_best(p->search, NULL);
    *out = (plumb_standing){false, INFINITY};
    if (best)
        TRY(goals_judge(p->goals, p->search->endpoint_count, point_figure, best->point, out));
    if (best && best->is_undecided)
        *out = (plumb_standing){true, 0, out->score};
    out->miss += best && best->point->overloaded;
    out->score -= best ? best->setting->handicap : 0;
    return NULL;
}

static bool rests_on_probes_alone(const search *s, const setting *at)
{
    for (size_t k = 0; k < s->trials.count; k++)
        if (likeness_of(s, at, s->trials.items[k]->setting) >= SAME_THREADS)
            return false;
    return true;
}

/* A new setting whose callers cannot fill its batches gains little over a smaller one, and its
 * engine is built for a size that it seldom runs. So it waits for those that come near it. And
 * other runners or threads can surprise by more than one more size on those that are known. */
static plumb_standing priority_of(const search *s, const plan *of)
{
    plumb_standing priority = of->standing;
    for (size_t i = 0; !of->setting->config && i < s->endpoint_count; i++)
        if (s->endpoints[i].kind == LOAD_CLOSED &&
            of->levels[i] < endpoint_fill(&s->endpoints[i], of->setting))
            priority.score = of->standing.score - HOPE;
    priority.score += rests_on_probes_alone(s, of->setting) ? DOUBT : 0;
    return priority;
}

static bool goes_before(const search *s, const plan *a, const plan *b)
{
    plumb_standing first = priority_of(s, a), second = priority_of(s, b);
    return plumb_standing_compare(&first, &second) > 0;
}

/* *out has no setting if nothing is worth a trial. *is_cut: something would be, given the time. */
static plumb_error *choose_next(const planner *p, bool may_wait, plan *out, bool *is_cut)
{
    search *s = p->search;
    plumb_standing bar;
    double soonest = INFINITY;
    TRY(standing_of_best(p, &bar));
    /* Where nothing may pass, the nearest is still worth knowing. */
    bar.miss = may_wait && !bar.passed ? INFINITY : bar.miss;
    *out = (plan){0};
    *is_cut = false;
    for (size_t i = 0; i < s->settings.count; i++)
        if (i && setting_is_legal(s, s->settings.items[i]))
            soonest = fmin(soonest, loading_s(s, s->settings.items[i]));
    double room =
        fmax(search_time_left(s) - RESERVED_S - TRIAL_S, may_wait ? soonest + TRIAL_S : -INFINITY);
    for (size_t i = 0; i < s->settings.count; i++) {
        setting *at = s->settings.items[i];
        bool is_twin;
        plan found;
        if (!setting_is_legal(s, at))
            continue;
        TRY(best_plan(p, at, &found));
        plumb_standing hoped = found.standing;
        double hope = loading_s(s, at) + SPARE_S <= room ? DOUBT : may_wait ? HOPE : TIE;
        hoped.score += at->config ? -TIE : hope;
        hoped.miss = at->config ? hoped.miss : fmax(hoped.miss - HOPE, 0);
        if (trial_lookup(s, at, found.levels) || plumb_standing_compare(&hoped, &bar) <= 0 ||
            (out->setting && !goes_before(s, &found, out)))
            continue;
        TRY(has_twin(p, &found, &is_twin));
        if (!is_twin && loading_s(s, at) <= room)
            *out = found;
        else
            *is_cut |= !is_twin && found.standing.passed &&
                       (!bar.passed || found.standing.score > bar.score + HOPE);
    }
    return NULL;
}

/* The highest level on each ladder up to so many times the trial's. False if that is no higher. */
static bool scale_load(const search *s, const trial *t, double times, double *out)
{
    bool is_higher = false;
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const level_list *all = &s->endpoints[i].levels;
        out[i] = t->levels[i];
        for (size_t k = 0; k < all->count && all->items[k] <= times * t->levels[i]; k++)
            out[i] = fmax(out[i], all->items[k]);
        is_higher |= out[i] > t->levels[i] && s->endpoints[i].kind == LOAD_CLOSED;
    }
    return is_higher && !trial_lookup(s, t->setting, out);
}

/* The simulation knows little of what a request costs outside the model, which for a small one is
 * most. So while the budget has room for it, the load is doubled for as long as that helps. A
 * smaller step is worth its trial only where instances still wait for their next batch. */
static plumb_error *raise_load(search *s, const trial *from, size_t most)
{
    double levels[s->endpoint_count], widest = 2;
    while (from && s->trials.count < most && search_time_left(s) > RESERVED_S + TRIAL_S &&
           from->point->standing.passed) {
        double times =
            fmin(widest, endpoints_budget_s(s) * 1e3 / (1.1 * from->point->p95_ms.value));
        trial *higher;
        if (!scale_load(s, from, times, levels) ||
            (times < 2 && !endpoints_can_idle(s, from->setting, from->levels)))
            break;
        TRY(predict(s, from->setting, levels, &(const prediction *){NULL}));
        TRY(trial_make(s, from->setting, levels, false, &higher));
        if (higher->point->standing.passed)
            from =
                higher->point->standing.score > from->point->standing.score + HOPE ? higher : NULL;
        else
            widest = 0.99 * levels[0] / from->levels[0];
    }
    return NULL;
}

static plumb_error *measure_default(const planner *p)
{
    search *s = p->search;
    setting *usual = s->settings.items[0];
    for (size_t i = 0; i < DEFAULT_TRIALS && setting_is_legal(s, usual); i++) {
        const trial *before = trial_best(s, usual);
        plan found;
        TRY(best_plan(p, usual, &found));
        if (before && before->point->standing.passed &&
            found.standing.score < trial_merit(before) + 3 * TIE)
            return raise_load(s, before, DEFAULT_TRIALS);
        TRY(trial_make(s, usual, found.levels, false, &(trial *){NULL}));
    }
    return NULL;
}

plumb_error *search_by_prediction(search *s)
{
    planner p = {s};
    TRY(narrow_goals(&p));
    TRY(measure_default(&p));
    for (size_t i = 0; i < batch_index_count(s); i++)
        TRY(explore(&p, i));
    size_t before = s->trials.count,
           most = before + (p.is_blind ? MOST_TRIALS / 3 : MOST_TRIALS - 2);
    while (s->trials.count < most) {
        plan next;
        TRY(choose_next(&p, s->trials.count < before + LEAST_TRIALS, &next, &s->is_cut));
        if (!next.setting)
            break;
        TRY(trial_make(s, next.setting, next.levels, false, &(trial *){NULL}));
    }
    TRY(raise_load(s, trial_best(s, NULL), most + 2));
    TRY(raise_load(s, trial_underloaded(s), most + 2));
    const trial *best = trial_best(s, NULL);
    return p.is_blind && best ? climb(s, best, before + MOST_TRIALS - s->trials.count) : NULL;
}
