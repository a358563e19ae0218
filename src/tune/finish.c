/* The best of many noisy measurements is partly luck. So the winner is measured again, from the
 * files that the user will get, and counts only if its whole interval then meets the constraints.
 */
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "tune/search.h"

enum { MOST_ATTEMPTS = 6 };

#define CLEAR_LEAD 0.03
#define TRIAL_NOISE 0.12
#define NEAR_BUDGET 0.9
#define TWO_MORE_S 14 /* For two of these longer measurements. */

/* One step down on each endpoint's ladder. False if they are all at the foot. */
static bool step_down(const search *s, const double *levels, double *out)
{
    bool has_moved = false;
    for (size_t i = 0; i < s->endpoint_count; i++) {
        const level_list *all = &s->endpoints[i].levels;
        double level = out[i] = levels[i];
        for (size_t k = 0; k < all->count && all->items[k] < level; k++)
            out[i] = all->items[k];
        has_moved |= out[i] < level;
    }
    return has_moved;
}

static bool is_hopeful(const trial *t)
{
    return t && !t->point->failure && (t->point->standing.passed || t->is_undecided);
}

static bool is_too_loaded(const search *s, const trial *t)
{
    return t && !t->point->failure &&
           (t->point->overloaded || t->point->max_ms > endpoints_budget_s(s) * 1e3);
}

/* Callers who keep an instance from idling gain less than a trial's noise, but they do gain. So of
 * two loads on a setting, the fuller stands unless it is clearly behind or close to the budget. */
static trial *fuller_load(const search *s, trial *of)
{
    trial *found = of;
    for (size_t i = 0; s->params->mode == SEARCH_PREDICT && i < s->trials.count; i++) {
        trial *t = s->trials.items[i];
        if (t->setting == of->setting && t->levels[0] > found->levels[0] && !t->is_refuted &&
            t->point->standing.passed && endpoints_can_idle(s, of->setting, found->levels) &&
            t->point->p99_ms.value < NEAR_BUDGET * endpoints_budget_s(s) * 1e3 &&
            t->point->throughput.value > (1 - TRIAL_NOISE) * of->point->throughput.value)
            found = t;
    }
    return found;
}

/* After one has failed, those that were as doubtful are likely to fail too. Nor is a sole attempt
 * spent on them. */
static trial *next_to_confirm(const search *s, const setting *of, bool is_wary)
{
    trial *next = trial_best(s, of);
    for (; is_wary && next && next->is_undecided; next = trial_best(s, of))
        next->is_undecided = false;
    return !is_hopeful(next) ? NULL : is_wary ? next : fuller_load(s, next);
}

/* Over both of its measurements. */
static double mean_score(const search *s, const trial *of)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < s->trials.count; i++) {
        const trial *t = s->trials.items[i];
        if (t->setting == of->setting && !t->point->failure &&
            memcmp(t->levels, of->levels, s->endpoint_count * sizeof *t->levels) == 0) {
            sum += t->point->standing.score;
            count++;
        }
    }
    return sum / count;
}

static double mean_merit(const search *s, const trial *of)
{
    return mean_score(s, of) - of->setting->handicap;
}

/* Where the simulation has not said what a lighter load costs, that is taken as its square root. */
static double merit_at(const search *s, const trial *of, const double *lower)
{
    double share = predicted_throughput(s, of->setting, lower) / of->point->predicted_throughput;
    return mean_merit(s, of) + log(isfinite(share) ? share : sqrt(lower[0] / of->levels[0]));
}

/* Among one setting's trials, or with NULL among all. *out is NULL if none holds. */
static plumb_error *confirm_best(search *s, const setting *of, size_t attempts, trial **out)
{
    double lower[s->endpoint_count];
    const trial *missed = trial_best(s, of);
    *out = NULL;
    for (size_t attempt = 0; attempt < attempts; attempt++) {
        trial *next = next_to_confirm(s, of, attempt > 0 || attempts == 1), *again;
        /* A lighter load on what has just missed may still beat the next best. */
        bool lightens =
            (attempt || !next) && is_too_loaded(s, missed) && step_down(s, missed->levels, lower);
        for (size_t i = 1; lightens && i < attempt; i++)
            step_down(s, lower, lower);
        lightens = lightens && (!next || trial_merit(next) < merit_at(s, missed, lower));
        if (!lightens && !next)
            return NULL;
        if (!lightens)
            next->is_refuted = true;
        TRY(trial_make(s, lightens ? missed->setting : next->setting,
                       lightens ? lower : next->levels, true, &again));
        if (is_hopeful(again)) {
            *out = again;
            return NULL;
        }
        missed = again;
    }
    return NULL;
}

/* By what it has been shown to do, and not by what it may. */
static const plumb_point *nearest_of(const search *s, const setting *of)
{
    const plumb_point *best = NULL;
    for (size_t i = 0; i < s->trials.count; i++) {
        const trial *t = s->trials.items[i];
        if (!t->point->failure && !t->is_refuted && !t->setting->has_failed &&
            (!of || settings_serve_alike(s, of, t->setting)) &&
            (!best || plumb_standing_compare(&t->point->standing, &best->standing) > 0))
            best = t->point;
    }
    return best;
}

/* Even one that cannot pass is measured beside the winner, since the machine may have drifted. */
static plumb_error *confirm_default(search *s, trial **out)
{
    size_t before = s->trials.count;
    bool may_retry = before + 2 <= USUAL_TRIALS && search_time_left(s) >= TWO_MORE_S;
    TRY(confirm_best(s, s->settings.items[0], may_retry ? 2 : 1, out));
    const trial *best = trial_best(s, s->settings.items[0]);
    if (s->trials.count == before && best)
        TRY(trial_make(s, best->setting, best->levels, true, out));
    *out = s->trials.count > before ? s->trials.items[s->trials.count - 1] : NULL;
    *out = *out && !(*out)->point->failure ? *out : NULL;
    return NULL;
}

/* The best trial that has passed on another setting, or NULL. */
static trial *runner_up(const search *s, const trial *winner)
{
    trial *best = NULL;
    for (size_t i = 0; i < s->trials.count; i++) {
        trial *t = s->trials.items[i];
        if (t->setting != winner->setting && t->point->standing.passed && !t->is_refuted &&
            setting_is_legal(s, t->setting) && trial_compare_hope(t, best) > 0)
            best = t;
    }
    return best;
}

/* A winner whose second measurement falls behind another's first may have won by luck. */
static plumb_error *rematch(search *s, trial **winner)
{
    trial *rival = runner_up(s, *winner), *again;
    if (s->params->mode != SEARCH_PREDICT || s->trials.count + 2 > USUAL_TRIALS ||
        search_time_left(s) < TWO_MORE_S || !rival ||
        settings_serve_alike(s, rival->setting, s->settings.items[0]) ||
        trial_merit(rival) < trial_merit(*winner) + CLEAR_LEAD)
        return NULL;
    rival->is_refuted = true;
    TRY(trial_make(s, rival->setting, rival->levels, true, &again));
    if (is_hopeful(again) && mean_merit(s, again) > mean_merit(s, *winner))
        *winner = again;
    return NULL;
}

plumb_error *search_finish(search *s)
{
    const setting *usual = s->settings.items[0];
    trial *winner, *baseline = NULL;
    const trial *likely = trial_best(s, NULL), *rival = trial_best(s, usual);
    if (is_hopeful(likely) && rival && !settings_serve_alike(s, likely->setting, usual))
        TRY(trial_prefetch(s, rival->setting, rival->levels, true));
    TRY(confirm_best(s, NULL, MOST_ATTEMPTS, &winner));
    TRY(winner ? rematch(s, &winner) : NULL);
    if (winner && !settings_serve_alike(s, winner->setting, usual))
        TRY(confirm_default(s, &baseline));
    serving_stop(&s->current);
    serving_stop(&s->usual);
    /* The default itself may turn out the better of the two. */
    if (baseline && baseline->point->standing.passed &&
        mean_score(s, baseline) > mean_score(s, winner))
        winner = baseline;
    bool is_usual = winner && settings_serve_alike(s, winner->setting, usual);
    s->outcome->baseline = is_usual   ? winner->point
                           : baseline ? baseline->point
                                      : nearest_of(s, usual);
    s->outcome->best = winner ? winner->point : NULL;
    s->outcome->nearest = winner ? NULL : nearest_of(s, NULL);
    if (winner && isfinite(endpoints_budget_s(s)) && winner->point->requests < ENOUGH_FOR_P99 / 2)
        TRY(search_warn(s,
                        "The winner's latency rests on %" PRIu64
                        " requests, of which the slowest met the budget; a p99 takes some %d to "
                        "bound, so raise --duration-seconds",
                        winner->point->requests, ENOUGH_FOR_P99));
    if (winner)
        return outputs_write(s, winner->setting);
    if (s->outcome->nearest)
        return access(s->params->output, F_OK) == 0
                   ? search_warn(s,
                                 "Nothing was written for %s, so what %s holds of it is from an "
                                 "earlier search",
                                 s->set->name, s->params->output)
                   : NULL;
    return error_invalid(
        "no setting could be measured%s%s",
        s->trials.count ? "; the first failed: " : "; is batch_sizes above max_batch_size?",
        s->trials.count && s->trials.items[0]->point->failure ? s->trials.items[0]->point->failure
                                                              : "");
}
