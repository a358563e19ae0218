#include "report/study_phrases.h"

#include <math.h>

#include "base/ascii.h"
#include "base/text.h"
#include "measure/goal.h"

void phrase_number(buffer *out, double value)
{
    double size = fabs(value);
    if (isnan(value))
        buffer_puts(out, "unknown");
    else if (size >= 1e-6 && size < 1e12)
        buffer_printf(out, "%.*f", MAX(2 - (int)floor(log10(size)), 0), value);
    else
        buffer_printf(out, "%.3g", value);
}

void phrase_interval(buffer *out, plumb_estimate figure, const char *unit)
{
    phrase_number(out, figure.low);
    if (isfinite(figure.high)) {
        buffer_puts(out, " to ");
        phrase_number(out, figure.high);
    }
    buffer_printf(out, "%s%s", unit, isfinite(figure.high) ? "" : " or more");
}

void phrase_estimate(buffer *out, plumb_estimate figure, const char *unit)
{
    phrase_number(out, figure.value);
    buffer_puts(out, isnan(figure.value) ? "" : unit);
    if (isnan(figure.value) || isnan(figure.low))
        return;
    buffer_puts(out, " (");
    phrase_interval(out, figure, "");
    buffer_puts(out, ")");
}

void phrase_load(buffer *out, const plumb_point *point)
{
    if (point->request_rate > 0)
        buffer_printf(out, "%.6g requests/s", point->request_rate);
    else
        buffer_printf(out, "concurrency %zu", point->concurrency);
    if (point->batch_size > 1)
        buffer_printf(out, " with %zu rows each", point->batch_size);
}

void phrase_figures(buffer *out, const plumb_point *point)
{
    phrase_estimate(out, point->throughput, " infer/s");
    buffer_puts(out, ", p99 ");
    phrase_estimate(out, point->p99_ms, " ms");
    buffer_puts(out, ", at ");
    phrase_load(out, point);
}

void phrase_stage(buffer *out, const plumb_stage_config *stage)
{
    if (stage->runner)
        buffer_printf(out, "%s, ", stage->runner);
    buffer_printf(out, "%d instance%s", stage->instances, text_plural((size_t)stage->instances));
    if (stage->runner && stage->threads > 0)
        buffer_printf(out, " of %d thread%s", stage->threads, text_plural((size_t)stage->threads));
    if (stage->max_batch_size > 1)
        buffer_printf(out, ", batches of up to %d", stage->max_batch_size);
    else if (stage->runner)
        buffer_puts(out, ", no batching");
    if (stage->max_queue_delay_us > 0)
        buffer_printf(out, " that wait %d us to fill", stage->max_queue_delay_us);
}

void phrase_config(buffer *out, const plumb_config *config)
{
    for (size_t i = 0; config && i < config->stage_count; i++) {
        const plumb_stage_config *stage = config->stages[i];
        if (config->stage_count > 1)
            buffer_printf(out, "%s%s ", i ? "; " : "", stage->name);
        if (stage->runner)
            buffer_printf(out, "%s ", stage->runner);
        buffer_printf(out, "x%d", stage->instances);
        if (stage->runner && stage->threads > 0)
            buffer_printf(out, ", %d thread%s", stage->threads,
                          text_plural((size_t)stage->threads));
        if (stage->max_batch_size > 1)
            buffer_printf(out, ", batch %d", stage->max_batch_size);
        if (stage->max_queue_delay_us > 0)
            buffer_printf(out, ", delay %d us", stage->max_queue_delay_us);
    }
}

/* NULL if there is none. */
static const plumb_record_type *type_of(const char *tag)
{
    const plumb_record_type *type = NULL;
    plumb_error *err = plumb_record_type_find(tag, &type);
    bool found = !err;
    plumb_error_free(err);
    return found ? type : NULL;
}

/* "GPU Memory Usage (MB)" becomes "GPU memory usage". */
static void add_name(buffer *out, const plumb_record_type *type)
{
    for (const char *c = type->header; *c && strncmp(c, " (", 2) != 0; c++)
        buffer_printf(out, "%c", ascii_islower(c[1]) ? ascii_tolower((unsigned char)*c) : *c);
}

static void add_unit(buffer *out, const plumb_record_type *type)
{
    const char *unit = strstr(type->header, " (");
    if (unit)
        buffer_printf(out, " %.*s", (int)strcspn(unit + 2, ")"), unit + 2);
}

static void add_goal(buffer *out, const plumb_goal *goal)
{
    const char *joint = " with ";
    buffer_puts(out, goal->objective_count ? "the best " : "the best throughput");
    for (size_t i = 0; i < goal->objective_count; i++) {
        const plumb_record_type *type = type_of(goal->objectives[i].tag);
        buffer_puts(out, i ? " and " : "");
        if (type)
            add_name(out, type);
        if (goal->objective_count > 1)
            buffer_printf(out, " (weight %g)", goal->objectives[i].weight);
    }
    for (size_t i = 0; i < 2 * goal->constraint_count; i++) {
        const plumb_constraint *constraint = &goal->constraints[i / 2];
        const plumb_record_type *type = type_of(constraint->tag);
        double bound = i % 2 ? constraint->max : constraint->min;
        if (!type || !isfinite(bound))
            continue;
        buffer_puts(out, joint);
        add_name(out, type);
        buffer_printf(out, " at %s %.15g", i % 2 ? "most" : "least", bound);
        add_unit(out, type);
        joint = " and ";
    }
}

void phrase_goals(buffer *out, const search_outcome *search)
{
    const char *name = search->name;
    if (search->goals.count <= 1) {
        add_goal(out, search->goals.count ? search->goals.items : &(plumb_goal){0});
        return;
    }
    for (size_t i = 0; i < search->goals.count; i++) {
        size_t size = strcspn(name, ",");
        buffer_printf(out, "%sfor %.*s ", i ? "; " : "", (int)size, name);
        add_goal(out, &search->goals.items[i]);
        name += size + (name[size] != 0);
    }
}

static void add_miss(buffer *out, size_t start, const plumb_point *point, size_t model,
                     const plumb_constraint *constraint)
{
    const plumb_record_type *type = type_of(constraint->tag);
    if (!type)
        return;
    plumb_estimate figure = point_figure(point, model, type);
    double high = isnan(figure.high) ? figure.value : figure.high,
           low = isnan(figure.low) ? figure.value : figure.low;
    bool over = high > constraint->max;
    double end = over ? high : low, bound = over ? constraint->max : constraint->min;
    if (!over && low >= constraint->min)
        return;
    buffer_puts(out, out->size > start ? "; " : "");
    if (model < point->part_count)
        buffer_printf(out, "for %s, ", point->parts[model]->model);
    add_name(out, type);
    if (!isfinite(end)) {
        buffer_puts(out, isnan(end) ? " was not measured" : " has no upper bound");
        return;
    }
    buffer_puts(out, end == figure.value ? " is " : " may be ");
    phrase_number(out, end);
    add_unit(out, type);
    buffer_puts(out, ", ");
    phrase_number(out, 100 * fabs(end / bound - 1));
    buffer_printf(out, "%% %s the limit of %.15g", over ? "over" : "under", bound);
}

void phrase_miss(buffer *out, const search_outcome *search, const plumb_point *point)
{
    size_t start = out->size;
    if (point->failure) {
        buffer_puts(out, point->failure);
        return;
    }
    for (size_t model = 0; model < search->goals.count; model++)
        for (size_t i = 0; i < search->goals.items[model].constraint_count; i++)
            add_miss(out, start, point, model, &search->goals.items[model].constraints[i]);
    if (out->size == start)
        phrase_doubts(out, point);
    if (out->size == start)
        buffer_puts(out, "it misses the constraints");
}

static void add_ratio(buffer *out, const plumb_record_type *type, plumb_estimate ratio)
{
    add_name(out, type);
    if (ratio.low <= 1 && ratio.high >= 1) {
        buffer_puts(out, " ties with the default's, since their intervals overlap");
        return;
    }
    if (!isfinite(ratio.value)) {
        buffer_puts(out, " cannot be compared with the default's");
        return;
    }
    buffer_puts(out, " is ");
    phrase_estimate(out, ratio, " times the default's");
}

void phrase_gain(buffer *out, const search_outcome *search)
{
    const plumb_point *best = search->best, *usual = search->baseline;
    const plumb_goal *goal = search->goals.count == 1 ? search->goals.items : NULL;
    size_t count = goal ? goal->objective_count : 0;
    if (best == usual ||
        (best->config && usual->config && strcmp(best->config->name, usual->config->name) == 0)) {
        buffer_puts(out, "No setting beat the default.");
        return;
    }
    for (size_t i = 0; i < MAX(count, 1); i++) {
        const plumb_record_type *type =
            type_of(count ? goal->objectives[i].tag : "perf_throughput");
        if (!type)
            continue;
        buffer_puts(out, i ? ", and its " : "The winner's ");
        add_ratio(out, type,
                  count ? estimate_ratio(point_figure(best, 0, type), point_figure(usual, 0, type))
                        : estimate_ratio(best->throughput, usual->throughput));
    }
    buffer_puts(out, ".");
    if (!usual->standing.passed) {
        buffer_puts(out, " The default does not pass: ");
        phrase_miss(out, search, usual);
        buffer_puts(out, ".");
    }
}

void phrase_effort(buffer *out, const plumb_study *study)
{
    size_t reused = 0, failed = 0;
    for (size_t i = 0; i < study->points.count; i++) {
        reused += study->points.items[i]->reused;
        failed += study->points.items[i]->failure != NULL;
    }
    buffer_printf(out, "%zu measurement%s", study->points.count, text_plural(study->points.count));
    if (reused)
        buffer_printf(out, ", %zu of them reused", reused);
    if (failed)
        buffer_printf(out, ", %zu failed", failed);
    if (study->predictions)
        buffer_printf(out, ", after %zu probe%s and %zu prediction%s", study->probes,
                      text_plural(study->probes), study->predictions,
                      text_plural(study->predictions));
    if (study->seconds > 0)
        buffer_printf(out, ", in %.1f s", study->seconds);
}

const search_outcome *search_of(const plumb_study *study, const plumb_point *point)
{
    for (size_t i = 0; i < study->searches.count; i++)
        if (strcmp(study->searches.items[i]->name, point->model) == 0)
            return study->searches.items[i];
    return NULL;
}

const char *point_role(const plumb_study *study, const plumb_point *point)
{
    const search_outcome *search = search_of(study, point);
    if (!search)
        return NULL;
    if (point == search->best || point == search->nearest)
        return point == search->best ? "winner" : "nearest";
    return point == search->baseline ? "default" : NULL;
}

const char *point_verdict(const plumb_study *study, const plumb_point *point)
{
    const search_outcome *search = search_of(study, point);
    if (point->failure || !search)
        return point->failure ? "failed" : "";
    if (point == search->best || point == search->nearest)
        return point_role(study, point);
    return point->standing.passed ? "pass" : "miss";
}

bool point_is_sound(const plumb_point *point)
{
    return !point->failure && !point->errors && !point->mismatches && !point->overloaded;
}

void phrase_doubts(buffer *out, const plumb_point *point)
{
    const struct {
        bool holds;
        const char *words;
    } doubts[] = {
        {point->errors > 0, "requests failed"},
        {point->mismatches > 0, "wrong replies"},
        {point->overloaded, "overloaded"},
        {point->generator_limited, "limited by the generator"},
        {!point->steady && !point->failure, "not steady"},
    };
    for (size_t i = 0, count = 0; i < COUNT_OF(doubts); i++)
        if (doubts[i].holds)
            buffer_printf(out, "%s%s", count++ ? ", " : "", doubts[i].words);
}
