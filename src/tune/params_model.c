/* The keys that a model can have of its own, and how the global ones fill in for them. */
#include <math.h>

#include "base/text.h"
#include "measure/goal.h"
#include "pipe/config.h"
#include "tune/params_reader.h"

typedef LIST(plumb_constraint) constraint_list;

const char environment_remedy[] =
    "the server gets the environment of `plumb tune`, so set the variables there";

static plumb_error *find_tag(const char *name, const char **out)
{
    const plumb_record_type *type;
    TRY(plumb_record_type_find(name, &type));
    *out = type->tag;
    return NULL;
}

plumb_error *read_objectives(params_reader *r, const json *value, void *field)
{
    plumb_goal *goal = field;
    plumb_objective *objectives;
    tree_list named;
    TRY(named_read(r, value, &named));
    TRY(ARENA_NEW(r->pool, objectives, named.count));
    for (size_t i = 0; i < named.count; i++) {
        const json *weight = named.items[i];
        objectives[i].weight = 1;
        TRY(find_tag(weight->key, &objectives[i].tag));
        if (weight->type != JSON_NULL)
            TRY(plumb_error_wrap(read_number(r, weight, &objectives[i].weight), "%s", weight->key));
    }
    goal->objectives = objectives;
    goal->objective_count = named.count;
    return NULL;
}

plumb_error *read_constraints(params_reader *r, const json *value, void *field)
{
    static const params_key bounds[] = {
        ACTS(plumb_constraint, "max", max, read_number),
        ACTS(plumb_constraint, "min", min, read_number),
        {0},
    };
    plumb_goal *goal = field;
    constraint_list all = {0};
    TRY(mapping_check(value, "{perf_latency_p99: {max: 10}}"));
    for (const json *member = value->first; member; member = member->next) {
        plumb_constraint constraint = {NULL, -INFINITY, INFINITY};
        TRY(find_tag(member->key, &constraint.tag));
        TRY(plumb_error_wrap(keys_apply(r, bounds, member, &constraint), "%s", member->key));
        if (!member->first)
            return error_invalid("%s needs a min or a max", member->key);
        TRY(LIST_ADD(r->pool, &all, constraint));
    }
    goal->constraints = all.items;
    goal->constraint_count = all.count;
    return NULL;
}

plumb_error *read_bench_flags(params_reader *r, const json *value, void *field)
{
    option_list *flags = field;
    TRY(mapping_check(value, "{percentile: 95}"));
    for (const json *member = value->first; member; member = member->next) {
        bool listed = member->type == JSON_ARRAY;
        for (const json *item = listed ? member->first : member; item;
             item = listed ? item->next : NULL) {
            plumb_option flag = {member->key + strspn(member->key, "-"), "true"};
            if (item->type == JSON_BOOL)
                flag.value = item->number != 0 ? "true" : "false";
            else if (item->type != JSON_NULL)
                TRY(plumb_error_wrap(read_text(r, item, (void *)&flag.value), "%s", member->key));
            TRY(LIST_ADD(r->pool, flags, flag));
        }
    }
    return NULL;
}

plumb_error *read_server_flags(params_reader *r, const json *value, void *field)
{
    static const char *const ignored[] = {"strict-model-config",
                                          "disable-auto-complete-config",
                                          "log-verbose",
                                          "log-info",
                                          "log-warning",
                                          "log-error",
                                          "log-file",
                                          "log-format",
                                          "allow-gpu-metrics",
                                          "allow-cpu-metrics",
                                          "metrics-interval-ms",
                                          "http-thread-count",
                                          "model-load-thread-count",
                                          "pinned-memory-pool-byte-size",
                                          "backend-directory",
                                          "cuda-memory-pool-byte-size",
                                          "backend-config",
                                          "exit-timeout-secs",
                                          "exit-on-error",
                                          "strict-readiness",
                                          "buffer-manager-thread-count"};
    (void)field;
    TRY(mapping_check(value, "{log-verbose: 1}"));
    for (const json *member = value->first; member; member = member->next) {
        size_t i = 0;
        while (i < COUNT_OF(ignored) && !keys_match(ignored[i], member->key))
            i++;
        if (i == COUNT_OF(ignored))
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "%s is not offered, since a search starts its own servers; "
                                   "remove it, or start `plumb serve` with your flags and measure "
                                   "that with `plumb bench`",
                                   member->key);
        TRY(params_warn(r, ignored[i], "it concerns Triton's own workings"));
    }
    return NULL;
}

static plumb_error *read_loads(params_reader *r, const json *value, void *model)
{
    static const params_key keys[] = {
        ACTS(model_params, "concurrency", concurrency, read_wholes),
        ACTS(model_params, "request_rate", request_rate, read_levels),
        ACTS(model_params, "batch_sizes", batch_sizes, read_wholes),
        {0},
    };
    return keys_apply(r, keys, value, model);
}

static const params_key model_keys[] = {
    {"model_config_parameters", read_variants, .value_kind = VALUE_MAPPING},
    {"parameters", read_loads, .value_kind = VALUE_MAPPING},
    ACTS_AS(VALUE_MAPPING, model_params, "objectives", goal, read_objectives),
    ACTS_AS(VALUE_MAPPING, model_params, "constraints", goal, read_constraints),
    ACTS(model_params, "weighting", goal.weighting, read_positive),
    ACTS(model_params, "cpu_only", cpu_only, read_boolean),
    ACTS_AS(VALUE_MAPPING, model_params, "perf_analyzer_flags", bench_flags, read_bench_flags),
    {"triton_server_flags", read_server_flags, .value_kind = VALUE_MAPPING},
    {"triton_server_environment", .effect = KEY_REFUSED, .why = environment_remedy},
    {"triton_docker_args", .effect = KEY_IGNORED, .why = "no container is started"},
    {0},
};

plumb_error *read_models(params_reader *r, const json *value, void *field)
{
    model_params_list *models = field;
    tree_list named;
    TRY(named_read(r, value, &named));
    model_params_list before = *models;
    *models = (model_params_list){0};
    for (size_t i = 0; i < named.count; i++) {
        model_params model = {named.items[i]->key};
        TRY(plumb_error_wrap(keys_apply(r, model_keys, named.items[i], &model), "%s", model.name));
        /* A setting chooses among the file's models, which keep their keys. */
        for (size_t k = 0; k < before.count; k++)
            model = strcmp(before.items[k].name, model.name) == 0 ? before.items[k] : model;
        TRY(LIST_ADD(r->pool, models, model));
    }
    return NULL;
}

/* One from the command line holds for every model. The file's gives way to a model's own bound. */
static plumb_error *add_shorthand(arena *pool, shorthand given, const char *tag, bool is_max,
                                  bool are_own, constraint_list *all)
{
    size_t at = 0;
    if (given.bound == 0)
        return NULL;
    while (at < all->count && strcmp(all->items[at].tag, tag) != 0)
        at++;
    if (at == all->count)
        TRY(LIST_ADD(pool, all, (plumb_constraint){tag, -INFINITY, INFINITY}));
    double *bound = is_max ? &all->items[at].max : &all->items[at].min;
    if (given.is_setting || isinf(*bound) ||
        (!are_own && (is_max ? given.bound < *bound : given.bound > *bound)))
        *bound = given.bound;
    return NULL;
}

static plumb_error *finish_goal(params_reader *r, const plumb_goal *usual, bool is_usual,
                                plumb_goal *goal)
{
    static const plumb_objective throughput = {"perf_throughput", 1};
    bool are_own = !is_usual && goal->constraint_count;
    const plumb_goal *bounding = are_own ? goal : usual;
    constraint_list all = {0};
    for (size_t i = 0; i < bounding->constraint_count; i++)
        TRY(LIST_ADD(r->pool, &all, bounding->constraints[i]));
    TRY(add_shorthand(r->pool, r->latency_budget, "perf_latency_p99", true, are_own, &all));
    TRY(add_shorthand(r->pool, r->min_throughput, "perf_throughput", false, are_own, &all));
    const plumb_goal *aiming = goal->objective_count ? goal : usual;
    *goal = (plumb_goal){sizeof *goal,
                         aiming->objective_count ? aiming->objectives : &throughput,
                         MAX(aiming->objective_count, 1),
                         all.items,
                         all.count,
                         goal->weighting > 0 ? goal->weighting : 1};
    return goal_check(goal);
}

static plumb_error *finish_model(params_reader *r, model_params *model)
{
    const model_params *usual = &r->params.usual;
    const option_list own = model->bench_flags;
    model->cpu_only |= usual->cpu_only;
    model->concurrency = model->concurrency.count ? model->concurrency : usual->concurrency;
    model->request_rate = model->request_rate.count ? model->request_rate : usual->request_rate;
    model->batch_sizes = model->batch_sizes.count ? model->batch_sizes : usual->batch_sizes;
    for (size_t i = 0; i < usual->bench_flags.count; i++)
        if (!options_get(&own, usual->bench_flags.items[i].key))
            TRY(LIST_ADD(r->pool, &model->bench_flags, usual->bench_flags.items[i]));
    return plumb_error_wrap(finish_goal(r, &usual->goal, false, &model->goal), "%s", model->name);
}

static plumb_error *settle_load(tune_params *params)
{
    bool closed =
        params->usual.concurrency.count || params->concurrency.least + params->concurrency.most > 0;
    params->by_rate |= params->usual.request_rate.count ||
                       params->request_rate.least + params->request_rate.most > 0;
    for (size_t i = 0; i < params->models.count; i++) {
        closed |= params->models.items[i].concurrency.count > 0;
        params->by_rate |= params->models.items[i].request_rate.count > 0;
    }
    return closed && params->by_rate
               ? error_invalid("a search goes by concurrency or by request rate, and there are "
                               "keys for both; remove those of one")
               : NULL;
}

/* Only what requests are sent to is loaded and judged, so these keys would be passed over. */
static plumb_error *check_step(const model_params *step)
{
    const plumb_goal *goal = &step->goal;
    bool has_loads = step->concurrency.count || step->request_rate.count || step->batch_sizes.count;
    const char *key = goal->constraint_count    ? "constraints"
                      : goal->objective_count   ? "objectives"
                      : goal->weighting > 0     ? "weighting"
                      : has_loads               ? "parameters"
                      : step->bench_flags.count ? "perf_analyzer_flags"
                                                : NULL;
    return key ? error_invalid(
                     "'%s' in ensemble_composing_models is not measured by itself; give its %s "
                     "to the model that it is a part of",
                     step->name, key)
               : NULL;
}

plumb_error *models_finish(params_reader *r)
{
    tune_params *params = &r->params;
    for (size_t i = 0; i < r->cpu_only_steps.count; i++) {
        model_params *step = (model_params *)params_of(params, r->cpu_only_steps.items[i]);
        if (step->name)
            step->cpu_only = true;
        else
            TRY(LIST_ADD(r->pool, &params->steps,
                         (model_params){r->cpu_only_steps.items[i], .cpu_only = true}));
    }
    for (size_t i = 0; i < params->models.count; i++)
        TRY(finish_model(r, &params->models.items[i]));
    for (size_t i = 0; i < params->steps.count; i++) {
        if (params_of(params, params->steps.items[i].name) != &params->steps.items[i])
            return error_invalid("'%s' is in profile_models and in ensemble_composing_models; give "
                                 "all its keys in the first",
                                 params->steps.items[i].name);
        TRY(check_step(&params->steps.items[i]));
        TRY(finish_model(r, &params->steps.items[i]));
    }
    TRY(finish_goal(r, &params->usual.goal, true, &params->usual.goal));
    return settle_load(params);
}

const model_params *params_of(const tune_params *params, const char *model)
{
    const model_params_list *lists[] = {&params->models, &params->steps};
    for (size_t l = 0; l < COUNT_OF(lists); l++)
        for (size_t i = 0; i < lists[l]->count; i++)
            if (strcmp(lists[l]->items[i].name, model) == 0)
                return &lists[l]->items[i];
    return &params->usual;
}
