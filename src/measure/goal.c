#include "measure/goal.h"

#include <float.h>
#include <math.h>

#include "base/arena.h"
#include "measure/records.h"

static plumb_error *check_constraint(const plumb_goal *goal, size_t index)
{
    const plumb_record_type *type, *other;
    double min = -INFINITY, max = INFINITY;
    TRY(plumb_record_type_find(goal->constraints[index].tag, &type));
    for (const plumb_constraint *c = goal->constraints; c <= &goal->constraints[index]; c++) {
        TRY(plumb_record_type_find(c->tag, &other));
        if (other == type && (isnan(c->min) || isnan(c->max)))
            return error_invalid("a bound of %s is not a number", type->tag);
        min = other == type ? MAX(min, c->min) : min;
        max = other == type ? MIN(max, c->max) : max;
    }
    if (min > max || min == INFINITY || max < 0)
        return error_invalid("no %s can be at least %g and at most %g; mend its constraint",
                             type->tag, MAX(min, 0), max);
    return NULL;
}

static double total_weight(const plumb_goal *goal)
{
    double total = 0;
    for (size_t i = 0; i < goal->objective_count; i++)
        total += goal->objectives[i].weight;
    return total;
}

plumb_error *goal_check(const plumb_goal *goal)
{
    if (!isfinite(goal->weighting) || goal->weighting < 0)
        return error_invalid("a model's weighting is %g; give a number above 0", goal->weighting);
    for (size_t i = 0; i < goal->objective_count; i++) {
        const plumb_record_type *type;
        double weight = goal->objectives[i].weight;
        TRY(plumb_record_type_find(goal->objectives[i].tag, &type));
        if (!isfinite(weight) || weight < 0)
            return error_invalid("the weight of %s is %g; give a number above 0", type->tag,
                                 weight);
    }
    if (goal->objective_count && !isnormal(total_weight(goal)))
        return error_invalid("the objectives' weights add up to %g; give numbers such as 1 and 2",
                             total_weight(goal));
    for (size_t i = 0; i < goal->constraint_count; i++)
        TRY(check_constraint(goal, i));
    return NULL;
}

/* The logarithm, bent below a millionth so that it stays finite and goes on rising through 0. */
static double soft_log(double value)
{
    const double bend = 1e-6, half = MIN(fabs(value), DBL_MAX / 2) / 2;
    /* hypot() alone would make the wheel need glibc 2.35. */
    double rising = log(half + (half < 1e100 ? sqrt(half * half + bend * bend / 4) : half));
    return value < 0 ? 2 * log(bend / 2) - rising : rising;
}

typedef struct {
    figure_source *figure;
    const void *context;
    size_t model;
} figures;

static plumb_error *needed(const figures *from, const char *tag, const plumb_record_type **type,
                           plumb_estimate *out)
{
    TRY(plumb_record_type_find(tag, type));
    *out = from->figure(from->context, from->model, *type);
    if (isnan(out->value))
        return plumb_error_new(PLUMB_NOT_FOUND,
                               "%s was not measured; take it out of the objectives and constraints",
                               (*type)->tag);
    return NULL;
}

static plumb_error *score_model(const plumb_goal *goal, const figures *from, double *out)
{
    static const plumb_objective throughput = {"perf_throughput", 1};
    static const plumb_goal usual = {sizeof usual, &throughput, 1};
    goal = goal->objective_count ? goal : &usual;
    double total = total_weight(goal);
    *out = 0;
    for (size_t i = 0; i < goal->objective_count; i++) {
        const plumb_record_type *type;
        plumb_estimate figure;
        TRY(needed(from, goal->objectives[i].tag, &type, &figure));
        double term = goal->objectives[i].weight / total * soft_log(figure.value);
        *out += type->higher_is_better ? term : -term;
    }
    return NULL;
}

static void add_miss(plumb_standing *standing, double excess, double bound)
{
    standing->passed = false;
    standing->miss += bound == 0 ? excess : excess / fabs(bound);
}

static plumb_error *apply_constraints(const plumb_goal *goal, const figures *from,
                                      plumb_standing *out)
{
    for (size_t i = 0; i < goal->constraint_count; i++) {
        const plumb_constraint *c = &goal->constraints[i];
        const plumb_record_type *type;
        plumb_estimate figure;
        TRY(needed(from, c->tag, &type, &figure));
        double low = fmin(figure.low, figure.value), high = fmax(figure.high, figure.value);
        if (low < c->min)
            add_miss(out, c->min - low, c->min);
        if (high > c->max)
            add_miss(out, high - c->max, c->max);
    }
    return NULL;
}

static const plumb_standing unjudged = {false, INFINITY, -INFINITY};

plumb_error *goals_judge(const plumb_goal *goals, size_t count, figure_source *figure,
                         const void *context, plumb_standing *out)
{
    plumb_standing standing = {.passed = true};
    double total = 0, score;
    *out = unjudged;
    if (!count)
        return error_invalid("a measurement needs the records of at least one model");
    for (size_t m = 0; m < count; m++) {
        TRY(goal_check(&goals[m]));
        total += goals[m].weighting ? goals[m].weighting : 1;
    }
    for (figures from = {figure, context}; from.model < count; from.model++) {
        const plumb_goal *goal = &goals[from.model];
        plumb_error *err = score_model(goal, &from, &score);
        if (err || (err = apply_constraints(goal, &from, &standing)))
            return count > 1 ? plumb_error_wrap(err, "model %zu of %zu", from.model + 1, count)
                             : err;
        standing.score += (goal->weighting ? goal->weighting : 1) / total * score;
    }
    *out = standing;
    return NULL;
}

/* NaN is the least, so that the order is total whatever it is given. */
static int compare_numbers(double a, double b)
{
    return isnan(a) || isnan(b) ? !isnan(a) - !isnan(b) : (a > b) - (a < b);
}

int plumb_standing_compare(const plumb_standing *a, const plumb_standing *b)
{
    int order =
        a->passed != b->passed ? a->passed - b->passed : compare_numbers(-a->miss, -b->miss);
    return order ? order : compare_numbers(a->score, b->score);
}

typedef struct {
    const plumb_records *const *models;
    size_t count;
} measurement;

static plumb_estimate measured_figure(const void *context, size_t model,
                                      const plumb_record_type *type)
{
    const measurement *m = context;
    return (plumb_estimate){records_of_model(m->models, m->count, model, type), NAN, NAN};
}

plumb_error *plumb_records_judge(const plumb_records *const *models, const plumb_goal *const *goals,
                                 size_t count, plumb_standing *out)
{
    arena pool = {0};
    plumb_goal *ours;
    plumb_error *err = ARENA_NEW(&pool, ours, count);
    *out = unjudged;
    for (size_t m = 0; m < count && !err; m++)
        err = options_copy(&ours[m], sizeof *ours, goals ? goals[m] : NULL);
    if (!err)
        err = goals_judge(ours, count, measured_figure, &(measurement){models, count}, out);
    arena_free(&pool);
    return err;
}
