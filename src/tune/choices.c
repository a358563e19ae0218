/* The space that is searched. */
#include <math.h>

#include "base/parallel.h"
#include "tune/search.h"

enum { USUAL_MOST_INSTANCES = 5, PREDICTED_ON_GPU = 3, USUAL_DELAY_US = 1000 };

#define THREADS_HANDICAP 0.05

static bool is_same(const stage_choice *a, const stage_choice *b)
{
    const plumb_stage_config *x = &a->config, *y = &b->config;
    return a->variant == b->variant && x->threads == y->threads && x->instances == y->instances &&
           MAX(x->max_batch_size, 1) == MAX(y->max_batch_size, 1) &&
           x->max_queue_delay_us == y->max_queue_delay_us &&
           (x->runner && y->runner ? strcmp(x->runner, y->runner) == 0 : x->runner == y->runner);
}

static plumb_error *add_choice(search *s, stage_plan *plan, stage_choice choice)
{
    stage_choice *kept;
    for (size_t i = 0; i < plan->choices.count; i++)
        if (is_same(plan->choices.items[i], &choice))
            return NULL;
    TRY(ARENA_NEW(&s->pool, kept, 1));
    *kept = choice;
    return LIST_ADD(&s->pool, &plan->choices, kept);
}

static plumb_error *add_delays(search *s, stage_plan *plan, const cost_curve *curve,
                               plumb_stage_config c)
{
    static const double shares[] = {0.125, 0.5};
    c.max_queue_delay_us = 0;
    TRY(add_choice(s, plan, (stage_choice){c}));
    for (size_t i = 0; c.max_batch_size > 1 && i < COUNT_OF(shares); i++) {
        double us = USUAL_DELAY_US;
        if (s->params->mode == SEARCH_PREDICT)
            us = 1e6 * fmin(shares[i] * curve_seconds(curve, (size_t)c.max_batch_size, 1),
                            endpoints_budget_s(s) / 4);
        /* One digit is as much as a probe can tell. */
        double unit = pow(10, floor(log10(fmax(us, 100))));
        c.max_queue_delay_us = (int)(fmax(floor(us / unit), 1) * unit);
        TRY(add_choice(s, plan, (stage_choice){c}));
    }
    return NULL;
}

static plumb_error *add_batches(search *s, stage_plan *plan, const cost_curve *curve,
                                plumb_stage_config c)
{
    level_range range = s->params->batch_size;
    int least = (int)fmax(range.least, 1),
        most = range.most ? (int)range.most : MAX(USUAL_MOST_ROWS, least);
    most = plan->stage->largest_batch ? MIN(most, (int)plan->stage->largest_batch) : most;
    if (!curve || !plan->stage->may_batch)
        return add_choice(s, plan, (stage_choice){c});
    if (s->params->mode == SEARCH_PREDICT) {
        int probed = (int)curve->costs.items[curve->costs.count - 1].rows;
        for (const endpoint_plan *ep = s->endpoints; ep < s->endpoints + s->endpoint_count; ep++)
            probed = MAX(probed, 2 * (int)ep->batch_sizes.items[ep->batch_sizes.count - 1] - 1);
        most = MIN(most, MAX(probed, least));
    }
    for (c.max_batch_size = least; c.max_batch_size <= most; c.max_batch_size *= 2)
        TRY(add_delays(s, plan, curve, c));
    return NULL;
}

/* Instances times threads stay within the cores, unless the user asks for more instances. */
static int most_instances(const tune_params *params, const cost_curve *curve, bool on_gpu)
{
    int cores = parallel_cores(), asked = (int)params->instances.most;
    if (params->mode != SEARCH_PREDICT)
        return asked ? asked : on_gpu ? USUAL_MOST_INSTANCES : MIN(cores, USUAL_MOST_INSTANCES);
    int room = on_gpu ? PREDICTED_ON_GPU : MAX(cores / (curve ? curve->threads : 1), 1);
    return asked ? MIN(room, asked) : room;
}

static plumb_error *add_instances(search *s, stage_plan *plan, const cost_curve *curve)
{
    plumb_stage_config c = plan->stage->usual;
    bool predicts = s->params->mode == SEARCH_PREDICT;
    if (curve) {
        c.runner = curve->runner;
        c.on_gpu = curve->on_gpu;
        c.threads = curve->threads;
    }
    int least = (int)fmax(s->params->instances.least, 1);
    int most = MAX(most_instances(s->params, curve, c.on_gpu), least);
    for (c.instances = least;;) {
        if (c.runner && !c.on_gpu && (!curve || !predicts))
            c.threads = MAX(parallel_cores() / c.instances, 1);
        TRY(add_batches(s, plan, curve, c));
        if (c.instances == most)
            return NULL;
        int next = predicts && c.instances >= 4 ? c.instances * 3 / 2 : c.instances + 1;
        c.instances = MIN(next, most);
    }
}

static plumb_error *add_variant(search *s, stage_plan *plan, const json *variant)
{
    stage_choice choice = {plan->stage->usual};
    plumb_error *err = variant ? choice_of_variant(&s->pool, plan->stage, variant, &choice) : NULL;
    if (err)
        return search_reject(s, arena_printf(&s->pool, "A variant of %s", plan->stage->name), err);
    if (!s->options->runners.count || !plan->offered)
        return add_choice(s, plan, choice);
    for (size_t i = 0; i < plan->offered; i++) {
        choice.config.runner = plan->curves.items[i]->runner;
        choice.config.on_gpu = plan->curves.items[i]->on_gpu;
        TRY(add_choice(s, plan, choice));
    }
    return NULL;
}

static plumb_error *list_stage(search *s, stage_plan *plan)
{
    const stage *own = plan->stage;
    for (size_t i = 0; i < own->params->variants.count; i++)
        TRY(add_variant(s, plan, own->params->variants.items[i]));
    if (own->params->variants.count)
        return NULL;
    if (s->params->search_disabled)
        return add_variant(s, plan, NULL);
    for (size_t i = 0; i < plan->offered; i++)
        TRY(add_instances(s, plan, plan->curves.items[i]));
    if (plan->offered)
        return NULL;
    const cost_curve usual = {own->usual.runner, own->usual.threads, .on_gpu = own->usual.on_gpu};
    return add_instances(s, plan, own->graph && s->params->mode != SEARCH_PREDICT ? &usual : NULL);
}

plumb_error *choices_list(search *s)
{
    for (size_t i = 0; i < s->stage_count; i++)
        TRY(list_stage(s, &s->stages[i]));
    return NULL;
}

/* An instance's threads wait for each other after every layer, so it goes at the pace of its
 * slowest core. Instances of one thread lose only that core's share. */
static double handicap_of(const search *s, const setting *at)
{
    for (size_t i = 0; s->params->mode == SEARCH_PREDICT && i < s->stage_count; i++) {
        const plumb_stage_config *c = &at->choices[i]->config;
        if (c->runner && !c->on_gpu && c->threads > 1)
            return THREADS_HANDICAP;
    }
    return 0;
}

plumb_error *setting_find(search *s, const stage_choice *const *choices, size_t batch_index,
                          setting **out)
{
    size_t size = s->stage_count * sizeof(const stage_choice *);
    for (size_t i = 0; i < s->settings.count; i++) {
        *out = s->settings.items[i];
        if ((*out)->batch_index == batch_index &&
            memcmp((const void *)(*out)->choices, (const void *)choices, size) == 0)
            return NULL;
    }
    TRY(ARENA_NEW(&s->pool, *out, 1));
    TRY(ARENA_NEW(&s->pool, (*out)->choices, s->stage_count));
    memcpy((void *)(*out)->choices, (const void *)choices, size);
    (*out)->batch_index = batch_index;
    (*out)->handicap = handicap_of(s, *out);
    return LIST_ADD(&s->pool, &s->settings, *out);
}

plumb_error *setting_vary(search *s, const setting *from, size_t index, const stage_choice *choice,
                          setting **out)
{
    const stage_choice *choices[s->stage_count];
    for (size_t i = 0; i < s->stage_count; i++)
        choices[i] = i == index ? choice : from->choices[i];
    return setting_find(s, choices, from->batch_index, out);
}

bool settings_serve_alike(const search *s, const setting *a, const setting *b)
{
    return a && b &&
           memcmp((const void *)a->choices, (const void *)b->choices,
                  s->stage_count * sizeof(const stage_choice *)) == 0;
}

size_t batch_index_count(const search *s)
{
    size_t count = 1;
    for (size_t i = 0; i < s->endpoint_count; i++)
        count = MAX(count, s->endpoints[i].batch_sizes.count);
    return count;
}

bool setting_is_legal(const search *s, const setting *at)
{
    bool legal = !at->has_failed;
    for (const endpoint_plan *ep = s->endpoints; ep < s->endpoints + s->endpoint_count; ep++) {
        for (size_t i = 0; i < ep->endpoint->route.count; i++) {
            size_t index = ep->endpoint->route.items[i].stage;
            const stage_choice *choice = at->choices[index];
            int most = (choice->is_usual ? &s->stages[index].stage->usual : &choice->config)
                           ->max_batch_size;
            legal &= endpoint_rows(ep, at) <= (size_t)MAX(most, 1);
        }
    }
    for (size_t i = 0; i < s->stage_count; i++)
        legal &= !s->stages[i].fails_batch_check || at->choices[i]->is_usual ||
                 at->choices[i]->config.max_batch_size <= 1;
    return legal;
}
