/* Joining studies, judging them anew, and choosing among their configs. */
#include <math.h>

#include "base/text.h"
#include "measure/goal.h"
#include "measure/records.h"
#include "report/study_phrases.h"
#include "report/study_report.h"

static void release_study(void *study)
{
    plumb_study_free(study);
}

static plumb_error *put_label(arena *pool, const char *label, const char **text)
{
    *text = **text ? arena_printf(pool, "%s: %s", label, *text) : arena_string(pool, label);
    return *text ? NULL : error_no_memory();
}

/* A config's name makes a series. A model's name makes a search, so those of plain measurements
 * stay, and one budget picks one winner among all the files. */
static plumb_error *absorb_point(plumb_study *study, plumb_point *point, bool in_search,
                                 const char *label)
{
    plumb_config *config;
    TRY(ARENA_NEW(&study->pool, config, 1));
    *config = point->config ? *point->config : (plumb_config){""};
    TRY(put_label(&study->pool, label, &config->name));
    point->config = config;
    if (in_search)
        TRY(put_label(&study->pool, label, &point->model));
    return LIST_ADD(&study->pool, &study->points, point);
}

plumb_error *study_absorb(plumb_study *study, plumb_study *other, const char *label)
{
    arena *pool = &study->pool;
    TRY(arena_own(pool, release_study, other));
    study->passed &= other->passed;
    study->unfinished |= other->unfinished;
    for (size_t i = 0; i < other->points.count; i++) {
        plumb_point *point = other->points.items[i];
        TRY(absorb_point(study, point, search_of(other, point), label));
    }
    for (size_t i = 0; i < other->searches.count; i++) {
        TRY(put_label(pool, label, &other->searches.items[i]->name));
        TRY(LIST_ADD(pool, &study->searches, other->searches.items[i]));
    }
    for (size_t i = 0; i < other->rejected.count; i++) {
        TRY(put_label(pool, label, &other->rejected.items[i].what));
        TRY(LIST_ADD(pool, &study->rejected, other->rejected.items[i]));
    }
    for (size_t i = 0; i < other->warnings.count; i++) {
        TRY(put_label(pool, label, &other->warnings.items[i]));
        TRY(LIST_ADD(pool, &study->warnings, other->warnings.items[i]));
    }
    return NULL;
}

/* Puts a limit in the place of the goal's own on that figure. Sets *looser if it lets more pass. */
static plumb_error *set_limit(arena *pool, plumb_goal *goal, plumb_constraint limit, bool *looser)
{
    const plumb_record_type *limited, *type;
    LIST(plumb_constraint) constraints = {0};
    TRY(plumb_record_type_find(limit.tag, &limited));
    for (const plumb_constraint *c = goal->constraints;
         c && c < goal->constraints + goal->constraint_count; c++) {
        TRY(plumb_record_type_find(c->tag, &type));
        if (type == limited)
            *looser |= limit.max > c->max || limit.min < c->min;
        else
            TRY(LIST_ADD(pool, &constraints, *c));
    }
    TRY(LIST_ADD(pool, &constraints, (plumb_constraint){limited->tag, limit.min, limit.max}));
    goal->constraints = constraints.items;
    goal->constraint_count = constraints.count;
    return goal_check(goal);
}

/* The model that one goal of a search is for, without the label of its file. */
static const char *model_of(const plumb_study *study, const search_outcome *search, size_t goal)
{
    const char *name = search->name;
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_point *point = study->points.items[i];
        if (goal < point->part_count && search_of(study, point) == search)
            return point->parts[goal]->model;
    }
    for (const char *label; (label = strstr(name, ": "));)
        name = label + strlen(": ");
    return name;
}

static plumb_error *set_limits(plumb_study *study, search_outcome *search,
                               const tune_params *params, double budget_ms, bool *looser)
{
    const plumb_record_type *p99 = record_type(RECORD_LATENCY_P99);
    if (!search->goals.count)
        TRY(LIST_ADD(&study->pool, &search->goals, (plumb_goal){sizeof(plumb_goal)}));
    for (size_t i = 0; i < search->goals.count; i++) {
        const plumb_goal *asked = &params_of(params, model_of(study, search, i))->goal;
        plumb_goal *goal = &search->goals.items[i];
        for (size_t k = 0; k < asked->constraint_count; k++) {
            plumb_constraint limit = asked->constraints[k];
            /* A figure may be bounded more than once. */
            for (const plumb_constraint *c = asked->constraints;
                 c < asked->constraints + asked->constraint_count; c++)
                if (strcmp(c->tag, limit.tag) == 0)
                    limit = (plumb_constraint){c->tag, fmax(limit.min, c->min),
                                               fmin(limit.max, c->max)};
            if (!(budget_ms > 0 && strcmp(limit.tag, p99->tag) == 0))
                TRY(set_limit(&study->pool, goal, limit, looser));
        }
        if (budget_ms > 0)
            TRY(set_limit(&study->pool, goal, (plumb_constraint){p99->tag, -INFINITY, budget_ms},
                          looser));
    }
    return NULL;
}

static const char *config_name(const plumb_point *point)
{
    return point->config ? point->config->name : "";
}

/* Whether a longer measurement of the same thing has the last word. */
static bool is_superseded(const plumb_study *study, size_t index)
{
    const plumb_point *a = study->points.items[index];
    for (size_t i = index + 1; i < study->points.count; i++) {
        const plumb_point *b = study->points.items[i];
        if (b->confirms && a->concurrency == b->concurrency && a->request_rate == b->request_rate &&
            a->batch_size == b->batch_size && strcmp(a->model, b->model) == 0 &&
            strcmp(config_name(a), config_name(b)) == 0)
            return true;
    }
    return false;
}

static plumb_error *judge(const search_outcome *search, plumb_point *point)
{
    plumb_error *err = goals_judge(search->goals.items, search->goals.count, point_figure, point,
                                   &point->standing);
    if (error_is_out_of_memory(err))
        return err;
    if (err || !point_is_sound(point))
        point->standing = (plumb_standing){false, INFINITY, -INFINITY};
    plumb_error_free(err);
    return NULL;
}

static const plumb_point *better(const plumb_point *so_far, const plumb_point *point)
{
    return !so_far || plumb_standing_compare(&point->standing, &so_far->standing) > 0 ? point
                                                                                      : so_far;
}

static plumb_error *judge_search(plumb_study *study, search_outcome *search,
                                 const tune_params *params, double budget_ms)
{
    const plumb_point *top = NULL, *usual = NULL;
    bool looser = false, found_none = search->goals.count && search->nearest;
    TRY(set_limits(study, search, params, budget_ms, &looser));
    for (size_t i = 0; i < study->points.count; i++) {
        plumb_point *point = study->points.items[i];
        if (search_of(study, point) != search)
            continue;
        TRY(judge(search, point));
        if (!isfinite(point->standing.score) || is_superseded(study, i))
            continue;
        top = better(top, point);
        if (search->baseline && strcmp(config_name(point), config_name(search->baseline)) == 0)
            usual = better(usual, point);
    }
    /* What won among more candidates, and was confirmed, does not lose to a lucky short run. */
    if (!looser && search->best && search->best->standing.passed)
        top = search->best;
    if (!looser && search->baseline && search->baseline->standing.passed)
        usual = search->baseline;
    if (top != search->best || (top && !top->standing.passed))
        study->written.count = 0;
    /* Nor does such a run win where the search could confirm none. */
    search->best = top && top->standing.passed && (looser || !found_none) ? top : NULL;
    search->nearest = search->best ? NULL : top;
    search->baseline = usual;
    return NULL;
}

bool study_has_limits(const tune_params *params, double budget_ms)
{
    bool any = budget_ms > 0 || params->usual.goal.constraint_count;
    for (size_t i = 0; i < params->models.count; i++)
        any |= params->models.items[i].goal.constraint_count > 0;
    return any;
}

/* Constraints under a name that no measurement has would otherwise be met by all. */
static plumb_error *check_limited_models(plumb_study *study, const tune_params *params)
{
    name_list measured = {0};
    for (size_t i = 0; i < study->searches.count; i++)
        for (size_t k = 0; k < MAX(study->searches.items[i]->goals.count, 1); k++)
            TRY(LIST_ADD(&study->pool, &measured, model_of(study, study->searches.items[i], k)));
    for (const model_params *m = params->models.items;
         m && m < params->models.items + params->models.count; m++)
        if (m->goal.constraint_count && !names_contain(names_of(&measured), m->name))
            return plumb_error_wrap(
                error_unknown_name("measured model", m->name, names_of(&measured)),
                "applying the YAML's constraints");
    return NULL;
}

plumb_error *study_apply_limits(plumb_study *study, const tune_params *params, double budget_ms)
{
    size_t written = study->written.count;
    for (size_t i = 0; i < study->points.count; i++) {
        search_outcome *search;
        if (search_of(study, study->points.items[i]))
            continue;
        TRY(ARENA_NEW(&study->pool, search, 1));
        search->name = study->points.items[i]->model;
        TRY(LIST_ADD(&study->pool, &study->searches, search));
    }
    TRY(check_limited_models(study, params));
    /* A `bench` that failed for its own reasons stays failed. */
    study->passed |= study->kind == STUDY_TUNE && !study->unfinished;
    study->passed &= study->searches.count > 0;
    for (size_t i = 0; i < study->searches.count; i++) {
        TRY(judge_search(study, study->searches.items[i], params, budget_ms));
        study->passed &= study->searches.items[i]->best != NULL;
    }
    if (written == study->written.count)
        return NULL;
    return LIST_ADD(&study->pool, &study->warnings,
                    "The files that `plumb tune` wrote are for other limits; run it with these "
                    "to replace them");
}

plumb_error *study_keep_configs(plumb_study *study, plumb_names configs)
{
    name_list known = {0};
    size_t kept = 0;
    if (!configs.count)
        return NULL;
    for (size_t i = 0; i < study->points.count; i++) {
        const plumb_config *config = study->points.items[i]->config;
        if (config && !names_contain(names_of(&known), config->name))
            TRY(LIST_ADD(&study->pool, &known, config->name));
    }
    for (size_t i = 0; i < configs.count; i++)
        if (!names_contain(names_of(&known), configs.items[i]))
            return error_unknown_name("config", configs.items[i], names_of(&known));
    for (size_t i = 0; i < study->points.count; i++) {
        plumb_point *point = study->points.items[i];
        if (names_contain(configs, config_name(point)) || point_role(study, point))
            study->points.items[kept++] = point;
    }
    study->points.count = kept;
    return NULL;
}
