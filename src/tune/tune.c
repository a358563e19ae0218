/* `plumb tune`: one search for each set, into one study. */
#include <math.h>

#include "base/parallel.h"
#include "base/path.h"
#include "base/text.h"
#include "measure/goal.h"
#include "runner/locate.h"
#include "serve/repository.h"
#include "tune/search.h"

#define USUAL_TIME_LIMIT_S 60

enum { MOST_CORES = 1024 };

plumb_error *search_reject(search *s, const char *what, plumb_error *why)
{
    arena *pool = &s->study->pool;
    if (is_fatal(why))
        return why;
    rejection r = {what ? arena_string(pool, what) : NULL,
                   arena_string(pool, plumb_error_message(why))};
    plumb_error_free(why);
    return r.what && r.why ? LIST_ADD(pool, &s->study->rejected, r) : error_no_memory();
}

plumb_error *search_warn(search *s, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    plumb_error *err = names_add_vprintf(&s->study->pool, &s->study->warnings, format, args);
    va_end(args);
    return err;
}

double search_time_left(const search *s)
{
    const tune_params *params = s->params;
    double limit = params->time_limit_s             ? params->time_limit_s
                   : params->mode == SEARCH_PREDICT ? USUAL_TIME_LIMIT_S
                                                    : INFINITY;
    return s->began + limit - clock_seconds();
}

/* The study outlives the parameters. */
static plumb_error *copy_goal(arena *pool, const plumb_goal *goal, plumb_goal *out)
{
    plumb_objective *objectives;
    plumb_constraint *constraints;
    const plumb_record_type *type;
    TRY(goal_check(goal));
    TRY(ARENA_NEW(pool, objectives, goal->objective_count));
    TRY(ARENA_NEW(pool, constraints, goal->constraint_count));
    for (size_t i = 0; i < goal->objective_count; i++) {
        TRY(plumb_record_type_find(goal->objectives[i].tag, &type));
        objectives[i] = (plumb_objective){type->tag, goal->objectives[i].weight};
    }
    for (size_t i = 0; i < goal->constraint_count; i++) {
        TRY(plumb_record_type_find(goal->constraints[i].tag, &type));
        constraints[i] = goal->constraints[i];
        constraints[i].tag = type->tag;
    }
    *out = *goal;
    out->objectives = objectives;
    out->constraints = constraints;
    return NULL;
}

static plumb_error *begin_outcome(search *s)
{
    arena *pool = &s->study->pool;
    TRY(ARENA_NEW(pool, s->outcome, 1));
    if (!(s->outcome->name = arena_string(pool, s->set->name)))
        return error_no_memory();
    for (size_t i = 0; i < s->endpoint_count; i++) {
        plumb_goal goal;
        TRY(copy_goal(pool, &s->set->endpoints.items[i].params->goal, &goal));
        TRY(LIST_ADD(pool, &s->outcome->goals, goal));
    }
    return LIST_ADD(pool, &s->study->searches, s->outcome);
}

static plumb_error *begin_stages(search *s)
{
    const stage_choice **usual;
    TRY(ARENA_NEW(&s->pool, s->stages, s->stage_count));
    TRY(ARENA_NEW(&s->pool, usual, s->stage_count));
    for (size_t i = 0; i < s->stage_count; i++) {
        stage_plan *plan = &s->stages[i];
        stage_choice *choice;
        plan->stage = &s->set->stages.items[i];
        TRY(ARENA_NEW(&s->pool, choice, 1));
        *choice = (stage_choice){plan->stage->usual, .is_usual = true};
        TRY(LIST_ADD(&s->pool, &plan->choices, choice));
        usual[i] = choice;
    }
    return setting_find(s, usual, 0, &(setting *){NULL});
}

static plumb_error *run_search(search *s)
{
    static plumb_error *(*const modes[])(search *) = {[SEARCH_PREDICT] = search_by_prediction,
                                                      [SEARCH_BRUTE] = search_by_brute_force,
                                                      [SEARCH_QUICK] = search_by_climbing};
    search_mode mode = s->params->search_disabled ? SEARCH_BRUTE : s->params->mode;
    char folder[PATH_MAX];
    path_folder(s->params->store, folder);
    s->stage_count = s->set->stages.count;
    s->endpoint_count = s->set->endpoints.count;
    if (!(s->timing_cache = arena_printf(&s->pool, "%s/timings.cache", folder)))
        return error_no_memory();
    TRY(scratch_new(&s->pool, &s->scratch));
    TRY(begin_outcome(s));
    TRY(begin_stages(s));
    TRY(endpoints_plan(s));
    TRY(keys_of_machine(s));
    TRY(endpoints_open(s));
    TRY(probe_stages(s, mode == SEARCH_PREDICT));
    TRY(choices_list(s));
    TRY(modes[mode](s));
    if (s->is_cut)
        TRY(search_warn(s,
                        "The time ran out before all that may be better for %s was tried; run this "
                        "again, which goes on from here, or raise --time-limit",
                        s->set->name));
    return search_finish(s);
}

static plumb_error *keep_report(store *to, const plumb_study *study)
{
    buffer text = {0};
    study_to_json(study, &text);
    plumb_error *err =
        text.failed ? error_no_memory() : store_put_report(to, study->subject, text.data);
    buffer_free(&text);
    return err;
}

static plumb_error *describe(const tune_params *params, const plumb_observer *observer,
                             const plumb_tune_workers *workers, plumb_study *study)
{
    static const char *const modes[] = {
        [SEARCH_PREDICT] = "predict", [SEARCH_BRUTE] = "brute", [SEARCH_QUICK] = "quick"};
    study->mode = modes[params->search_disabled ? SEARCH_BRUTE : params->mode];
    study->method.via = params->grpc ? VIA_GRPC : VIA_HTTP;
    study->unfinished = true;
    for (size_t i = 0; i < params->warnings.count; i++)
        observe_log(observer, PLUMB_LOG_WARNING, "%s", params->warnings.items[i]);
    if (!workers)
        return machine_describe(&study->pool, &study->machine);
    study->machine = arena_string(&study->pool, workers->machine->description);
    return study->machine ? NULL : error_no_memory();
}

/* Files may leave the device to whichever machine serves them, and it is this one that reads them.
 * Those of a lone model do not. */
static plumb_error *check_devices(const char *path, const plumb_machine *theirs)
{
    plumb_machine own;
    TRY(plumb_machine_describe(&own));
    bool has_gpu = strchr(own.description, ';');
    if (has_gpu == !!strchr(theirs->description, ';') ||
        (!path_is_folder(path) && !is_pipeline_file(path)))
        return NULL;
    return error_invalid("this machine has %s GPU and the workers have %s, so %s would be served "
                         "otherwise here; start the search on one of them",
                         has_gpu ? "a" : "no", has_gpu ? "none" : "one", path);
}

static plumb_error *read_workers(arena *pool, search *s)
{
    plumb_tune_workers *workers;
    TRY(ARENA_NEW(pool, workers, 1));
    TRY(options_copy(workers, sizeof *workers, s->options->workers));
    const plumb_machine *m = workers->machine;
    if (!workers->measure || !m || m->cores < 1 || m->cores > MOST_CORES || !*m->description)
        return error_invalid("the workers need a function that measures, and their machine as "
                             "plumb_machine_describe gives it there");
    TRY(check_devices(s->params->path, m));
    s->workers = workers;
    parallel_assume_cores(m->cores);
    return NULL;
}

static plumb_error *check_runners(arena *pool, const runner_registry *registry, plumb_names specs)
{
    name_list known = {0};
    for (size_t i = 0; i < registry->count; i++)
        TRY(LIST_ADD(pool, &known, registry->kinds[i].name));
    TRY(modules_list(pool, &known));
    TRY(devices_list(pool, &known));
    for (size_t i = 0; i < specs.count; i++) {
        runner_spec spec;
        size_t at = 0;
        TRY(spec_parse(pool, specs.items[i], &spec));
        while (at < known.count && strcmp(known.items[at], spec.name) != 0)
            at++;
        if (at == known.count)
            return error_unknown_name("runner", spec.name, names_of(&known));
        if (spec_get(&spec, "threads") || spec_get(&spec, "model"))
            return error_invalid(
                "the search sets a runner's threads and model itself; remove that key");
    }
    return NULL;
}

/* NULL if there is none. */
static const char *common_model(const model_set *a, const model_set *b)
{
    for (size_t i = 0; i < a->stages.count; i++)
        for (size_t k = 0; k < b->stages.count; k++)
            if (strcmp(a->stages.items[i].model, b->stages.items[k].model) == 0)
                return a->stages.items[i].model;
    return NULL;
}

/* A model has one configuration in the repository that is written. */
static plumb_error *check_apart(const model_set_list *sets)
{
    for (size_t i = 0; i < sets->count; i++) {
        for (size_t k = i + 1; k < sets->count; k++) {
            const model_set *a = sets->items[i], *b = sets->items[k];
            const char *model = common_model(a, b);
            if (model)
                return error_invalid(
                    "'%s' and '%s' both run '%s', which can have only one setting; tune one of "
                    "them, or both together with --run-config-profile-models-concurrently-enable",
                    a->name, b->name, model);
        }
    }
    return NULL;
}

static plumb_error *run_all(arena *pool, search common, plumb_study **out)
{
    const tune_params *params = common.params;
    model_set_list sets = {0};
    if (!params->path)
        return error_invalid(
            "name a model, a pipeline or a repository: plumb tune model.onnx --latency-budget 50");
    TRY(common.options->workers ? read_workers(pool, &common) : NULL);
    TRY(check_runners(pool, common.registry, common.options->runners));
    TRY(model_sets_read(pool, params, &sets));
    TRY(check_apart(&sets));
    TRY(outputs_check(params, common.options->config_file, &sets));
    TRY(study_new(STUDY_TUNE, params->path, out));
    plumb_study *study = common.study = *out;
    TRY(describe(params, common.options->observer, common.workers, study));
    TRY(store_open(pool, params->store, true, &common.store));
    bool passed = true;
    for (size_t i = 0; i < sets.count; i++) {
        search s = common;
        s.set = sets.items[i];
        s.began = i ? clock_seconds() : common.began;
        plumb_error *err = run_search(&s);
        serving_stop(&s.current);
        serving_stop(&s.usual);
        arena_free(&s.pool);
        study->seconds = clock_seconds() - common.began;
        TRY(plumb_error_wrap(err, "tuning %s", s.set->name));
        passed &= s.outcome->best != NULL;
    }
    study->passed = passed;
    study->unfinished = false;
    return keep_report(common.store, study);
}

plumb_error *search_keep_report(const search *s)
{
    return keep_report(s->store, s->study);
}

plumb_error *tune_with(const runner_registry *registry, const tune_params *params,
                       const plumb_tune_options *options, plumb_study **out)
{
    arena pool = {0};
    *out = NULL;
    plumb_error *err = run_all(
        &pool, (search){.registry = registry, options, params, .began = clock_seconds()}, out);
    parallel_assume_cores(0);
    arena_free(&pool);
    if (*out && !(*out)->points.count) {
        plumb_study_free(*out);
        *out = NULL;
    }
    return err;
}
