/* Model Analyzer's two searches, which measure all that they consider. */
#include <math.h>
#include <stdlib.h>

#include "tune/search.h"

enum { PLATEAU = 4, MOST_SETTINGS = 100000 };

#define PLATEAU_GAIN 1.05

/* To be asked only when there is something to try. */
static bool has_time(search *s)
{
    s->is_cut |= search_time_left(s) <= 0 && s->trials.count >= 2;
    return !s->is_cut;
}

static bool passes(const trial *t)
{
    return !t->point->failure && t->point->standing.passed;
}

/* Between a level that passes and a higher one that does not. */
static plumb_error *bisect(search *s, const trial *low, const trial *high)
{
    double levels[s->endpoint_count];
    for (size_t step = 0; step < s->params->bisections && has_time(s); step++) {
        trial *middle;
        for (size_t i = 0; i < s->endpoint_count; i++) {
            double between = floor((low->levels[i] + high->levels[i]) / 2);
            /* Rates below 1 would be rounded to none. */
            levels[i] =
                s->endpoints[i].lists_levels ? low->levels[i] : fmax(between, low->levels[i]);
        }
        if (trial_lookup(s, low->setting, levels))
            break;
        TRY(trial_make(s, low->setting, levels, false, &middle));
        *(passes(middle) ? &low : &high) = middle;
    }
    return NULL;
}

/* An endpoint's listed levels, or else its least and then twice that and so on. False past the
 * last. */
static bool levels_at(const search *s, size_t step, double *out)
{
    bool is_new = false;
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const level_list *all = &s->endpoints[i].levels;
        double last = all->items[all->count - 1], doubled = ldexp(all->items[0], (int)step);
        bool listed = s->endpoints[i].lists_levels;
        out[i] = listed ? all->items[MIN(step, all->count - 1)] : fmin(doubled, last);
        is_new |= listed ? step < all->count : doubled < 2 * last;
    }
    return is_new;
}

static bool is_flat(const trial *const *made, size_t count)
{
    double best = 0;
    for (size_t i = count - MIN(count, PLATEAU); i < count; i++)
        best = fmax(best, made[i]->point->throughput.value);
    return count >= PLATEAU &&
           best <= PLATEAU_GAIN * made[count - PLATEAU]->point->throughput.value;
}

static plumb_error *prefetch_steps(search *s, const setting *at, size_t first, size_t end)
{
    double levels[s->endpoint_count];
    for (size_t step = first; step < end && workers_have_room(s) && levels_at(s, step, levels);
         step++)
        TRY(trial_prefetch(s, at, levels, false));
    return NULL;
}

static plumb_error *sweep_load(search *s, setting *at)
{
    bool may_end = !s->endpoints->lists_levels || s->params->early_exit;
    double levels[s->endpoint_count];
    LIST(const trial *) made = {0};
    while (setting_is_legal(s, at) && levels_at(s, made.count, levels) && has_time(s)) {
        const trial *before = made.count ? made.items[made.count - 1] : NULL;
        trial *t;
        TRY(prefetch_steps(s, at, made.count + 1, SIZE_MAX));
        TRY(trial_make(s, at, levels, false, &t));
        TRY(LIST_ADD(&s->pool, &made, t));
        if (t->point->failure)
            break;
        if (before && passes(before) && !passes(t))
            TRY(bisect(s, before, t));
        /* Twice past the budget and rising, it will not come back. */
        bool is_lost =
            before && !passes(before) && t->point->standing.miss > before->point->standing.miss;
        if (may_end && (is_flat(made.items, made.count) || is_lost || t->point->overloaded))
            break;
    }
    return NULL;
}

static plumb_error *sweep_batches(search *s, const stage_choice *const *choices)
{
    for (size_t i = 0; i < batch_index_count(s); i++) {
        setting *at;
        TRY(setting_find(s, choices, i, &at));
        TRY(sweep_load(s, at));
    }
    return NULL;
}

static bool is_of_one_kind(const stage_choice *a, const stage_choice *b)
{
    return !a->variant && !b->variant && !a->is_usual && !b->is_usual &&
           a->config.instances == b->config.instances && a->config.runner &&
           strcmp(a->config.runner, b->config.runner) == 0;
}

/* Whether, with all else the same, the largest batch so far has failed to beat the smaller ones. */
static bool is_past_its_best(const search *s, const stage_choice *const *choices)
{
    for (size_t i = 0; i < s->stage_count; i++) {
        const trial *best = NULL;
        int largest = 0;
        for (size_t k = 0; k < s->trials.count; k++) {
            const trial *t = s->trials.items[k];
            const stage_choice *own = t->setting->choices[i];
            bool is_kin = is_of_one_kind(own, choices[i]) &&
                          own->config.max_batch_size < choices[i]->config.max_batch_size;
            for (size_t n = 0; n < s->stage_count; n++)
                is_kin &= n == i || t->setting->choices[n] == choices[n];
            largest = is_kin ? MAX(largest, own->config.max_batch_size) : largest;
            best = is_kin && trial_compare_hope(t, best) > 0 ? t : best;
        }
        if (best && best->setting->choices[i]->config.max_batch_size < largest)
            return true;
    }
    return false;
}

/* False if the setting with that number is not worth a trial. */
static bool choose(const search *s, size_t number, const stage_choice **out)
{
    for (size_t i = s->stage_count, rest = number; i-- > 0; rest /= s->stages[i].choices.count)
        out[i] = s->stages[i].choices.items[rest % s->stages[i].choices.count];
    return !is_past_its_best(s, out);
}

/* The first level of each that follows. */
static plumb_error *prefetch_settings(search *s, size_t first, size_t end)
{
    const stage_choice *choices[s->stage_count];
    setting *at;
    for (size_t number = first; number < end && workers_have_room(s); number++) {
        if (!choose(s, number, choices))
            continue;
        TRY(setting_find(s, choices, 0, &at));
        TRY(prefetch_steps(s, at, 0, 1));
    }
    return NULL;
}

plumb_error *search_by_brute_force(search *s)
{
    const stage_choice *choices[s->stage_count];
    double count = 1;
    for (size_t i = 0; i < s->stage_count; i++)
        count *= (double)s->stages[i].choices.count;
    if (count > MOST_SETTINGS)
        return error_invalid(
            "its stages have %.3g settings together, and brute force takes up to %d; narrow "
            "the ranges, or leave the mode at predict",
            count, MOST_SETTINGS);
    for (size_t number = 0; (double)number < count && has_time(s); number++) {
        if (!choose(s, number, choices))
            continue;
        TRY(prefetch_settings(s, number + 1, (size_t)count));
        TRY(sweep_batches(s, choices));
    }
    return NULL;
}

/* Twice what fills every instance, as Model Analyzer has it, within what the endpoint allows. */
static void levels_to_fill(const search *s, const setting *at, double share, double *out)
{
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const endpoint_plan *ep = &s->endpoints[i];
        double wanted = share * endpoint_fill(ep, at);
        out[i] = ep->levels.items[0];
        for (size_t k = 0; k < ep->levels.count && ep->levels.items[k] <= wanted; k++)
            out[i] = ep->levels.items[k];
    }
}

/* A queue doubles latency, so where that misses the budget the load that just fills is tried. */
static plumb_error *try_filled(search *s, setting *at, const trial **out)
{
    double levels[s->endpoint_count];
    trial *t = NULL;
    if (s->endpoints->kind != LOAD_CLOSED)
        TRY(sweep_load(s, at));
    for (int share = 2;
         s->endpoints->kind == LOAD_CLOSED && share && setting_is_legal(s, at) && !(t && passes(t));
         share--) {
        levels_to_fill(s, at, share, levels);
        TRY(trial_make(s, at, levels, false, &t));
    }
    *out = NULL;
    for (size_t i = 0; i < s->trials.count; i++)
        if (s->trials.items[i]->setting == at && trial_compare_hope(s->trials.items[i], *out) > 0)
            *out = s->trials.items[i];
    return NULL;
}

/* Whether they differ in one thing, by one step. */
static bool are_neighbours(const stage_choice *a, const stage_choice *b)
{
    const plumb_stage_config *x = &a->config, *y = &b->config;
    int rows[] = {MAX(x->max_batch_size, 1), MAX(y->max_batch_size, 1)};
    bool same_runner = !x->runner || strcmp(x->runner, y->runner) == 0;
    if (a->variant || b->variant)
        return a != b;
    int steps = !same_runner + abs(x->instances - y->instances) +
                (int)ceil(fabs(log2((double)rows[0] / rows[1]))) +
                (x->max_queue_delay_us != y->max_queue_delay_us && MIN(rows[0], rows[1]) > 1) +
                2 * (rows[0] == 1 && y->max_queue_delay_us > 0);
    return a != b && steps <= 1;
}

static plumb_error *prefetch_neighbours(search *s, const setting *of, size_t index, size_t first)
{
    const stage_plan *own = &s->stages[index];
    double levels[s->endpoint_count];
    setting *other;
    for (size_t k = first;
         s->endpoints->kind == LOAD_CLOSED && k < own->choices.count && workers_have_room(s); k++) {
        if (!are_neighbours(of->choices[index], own->choices.items[k]))
            continue;
        TRY(setting_vary(s, of, index, own->choices.items[k], &other));
        levels_to_fill(s, other, 2, levels);
        TRY(trial_prefetch(s, other, levels, false));
    }
    return NULL;
}

plumb_error *climb(search *s, const trial *from, size_t most)
{
    size_t end = s->trials.count + MIN(most, SIZE_MAX / 2);
    for (const trial *here = NULL, *best = from; best != here;) {
        here = best;
        for (size_t i = 0; i < s->stage_count; i++) {
            for (size_t k = 0;
                 k < s->stages[i].choices.count && s->trials.count + 1 < end && has_time(s); k++) {
                const stage_choice *choice = s->stages[i].choices.items[k];
                const trial *found;
                setting *other;
                if (!are_neighbours(here->setting->choices[i], choice))
                    continue;
                TRY(setting_vary(s, here->setting, i, choice, &other));
                TRY(prefetch_neighbours(s, here->setting, i, k + 1));
                TRY(try_filled(s, other, &found));
                best = trial_compare_hope(found, best) > 0 ? found : best;
            }
        }
    }
    return NULL;
}

/* The best few settings, each once. */
static plumb_error *sweep_leaders(search *s)
{
    LIST(setting *) leaders = {0};
    while (leaders.count < MAX(s->params->top_configs, 1)) {
        const trial *best = NULL;
        for (size_t i = 0; i < s->trials.count; i++) {
            const trial *t = s->trials.items[i];
            bool is_taken = !setting_is_legal(s, t->setting);
            for (size_t k = 0; k < leaders.count; k++)
                is_taken |= settings_serve_alike(s, leaders.items[k], t->setting);
            best = !is_taken && trial_compare_hope(t, best) > 0 ? t : best;
        }
        if (!best)
            break;
        TRY(LIST_ADD(&s->pool, &leaders, best->setting));
    }
    for (size_t i = 0; i < leaders.count; i++)
        TRY(sweep_batches(s, leaders.items[i]->choices));
    return sweep_batches(s, s->settings.items[0]->choices);
}

static plumb_error *climb_from_least(search *s, size_t batch_index)
{
    const stage_choice *least[s->stage_count];
    const trial *start, *usual;
    setting *at;
    TRY(setting_find(s, s->settings.items[0]->choices, batch_index, &at));
    TRY(try_filled(s, at, &usual));
    for (size_t i = 0; i < s->stage_count; i++) {
        const stage_plan *own = &s->stages[i];
        least[i] = own->choices.items[0];
        for (size_t k = own->choices.count; k-- > 1;) {
            const plumb_stage_config *c = &own->choices.items[k]->config,
                                     *known = &least[i]->config;
            bool holds = (size_t)MAX(c->max_batch_size, 1) >= endpoint_rows(s->endpoints, at);
            if (holds &&
                c->instances * c->max_batch_size <= known->instances * known->max_batch_size)
                least[i] = own->choices.items[k];
        }
    }
    TRY(setting_find(s, least, batch_index, &at));
    TRY(try_filled(s, at, &start));
    return start || usual ? climb(s, start ? start : usual, SIZE_MAX) : NULL;
}

plumb_error *search_by_climbing(search *s)
{
    for (size_t i = 0; i < batch_index_count(s); i++)
        TRY(climb_from_least(s, i));
    return s->params->no_final_sweep ? NULL : sweep_leaders(s);
}
