/* The outline of measurements: a case for each search, and for each point that is in none. */
#include <math.h>

#include "report/outline.h"
#include "report/study.h"
#include "report/study_phrases.h"

static const outline_column columns[] = {{"Result"},
                                         {"Setting", COLUMN_NAME},
                                         {"Load"},
                                         {"Throughput, infer/s", COLUMN_NUMBER},
                                         {"p50, ms", COLUMN_NUMBER},
                                         {"p99, ms", COLUMN_NUMBER},
                                         {0}};

static const char *figure(outline *o, plumb_estimate estimate)
{
    if (isnan(estimate.value))
        return NULL;
    phrase_estimate(&o->text, estimate, "");
    return outline_take(o);
}

static const char *setting_of(const plumb_point *point, outline *o)
{
    if (point->config && point->config->stage_count)
        phrase_config(&o->text, point->config);
    else
        buffer_puts(&o->text, point->config ? point->config->name : point->model);
    return outline_take(o);
}

/* As `bench` judges: overload is a finding, and a set number of requests need not settle. */
static bool has_failed(const plumb_study *study, const plumb_point *point)
{
    return point->failure || point->errors || point->mismatches ||
           !(point->steady || point->overloaded || study->method.request_count);
}

static void add_point(const plumb_study *study, const plumb_point *point, outline *o)
{
    const char *setting = setting_of(point, o), *label = point_verdict(study, point);
    bool notable = point_role(study, point);
    if (point->concurrency || point->request_rate > 0)
        phrase_load(&o->text, point);
    const char *load = outline_take(o);
    if (!search_of(study, point)) {
        notable = has_failed(study, point);
        phrase_doubts(&o->text, point);
        const char *doubts = outline_take(o);
        outline_case c = {outline_printf(o, "%s at %s", setting, load),
                          notable ? VERDICT_FAILED : VERDICT_PASSED};
        buffer_printf(&o->text, "%s%s", doubts, *doubts ? ": " : "");
        phrase_figures(&o->text, point);
        c.message = outline_take(o);
        for (size_t i = 0; i < point->warnings.count; i++)
            outline_detail(o, NULL, point->warnings.items[i]);
        c.details = outline_take(o);
        OUTLINE_ADD(o, cases, c);
        label = *doubts ? doubts : "steady";
    }
    OUTLINE_ADD(o, rows,
                (outline_row){notable,
                              {label, setting, load, figure(o, point->throughput),
                               figure(o, (plumb_estimate){point->p50_ms.value, NAN, NAN}),
                               figure(o, point->p99_ms)}});
}

static void add_search(const search_outcome *search, outline *o)
{
    const plumb_point *shown = search->best ? search->best : search->nearest;
    outline_case c = {*search->name ? search->name : "search",
                      search->best ? VERDICT_PASSED : VERDICT_FAILED};
    buffer_puts(&o->text, search->best ? "Found " : "Not found: ");
    phrase_goals(&o->text, search);
    c.message = outline_take(o);
    if (shown) {
        const char *setting = setting_of(shown, o);
        phrase_figures(&o->text, shown);
        const char *figures = outline_take(o);
        if (!search->best)
            phrase_miss(&o->text, search, shown);
        const char *miss = outline_take(o);
        outline_detail(o, search->best ? "Winner" : "Nearest", setting);
        outline_detail(o, "Figures", figures);
        if (*miss)
            outline_detail(o, "Miss", miss);
        c.details = outline_take(o);
    }
    OUTLINE_ADD(o, cases, c);
}

static const char *summarize(const plumb_study *study, outline *o)
{
    const search_outcome *only = study->searches.count == 1 ? study->searches.items[0] : NULL;
    if (study->unfinished)
        buffer_puts(&o->text, "The search was cut short. ");
    if (only && only->best) {
        buffer_puts(&o->text, "Found ");
        phrase_goals(&o->text, only);
        buffer_puts(&o->text, ". ");
    }
    if (only && only->best && only->baseline) {
        phrase_gain(&o->text, only);
        buffer_puts(&o->text, " ");
    }
    phrase_effort(&o->text, study);
    return outline_printf(o, ". In brackets are 95%% intervals.");
}

void outline_study(const plumb_study *study, outline *o)
{
    static const char *const commands[] = {
        [STUDY_BENCH] = "bench", [STUDY_TUNE] = "tune", [STUDY_IMPORTED] = "report"};
    o->command = commands[study->kind];
    o->subject = study->subject;
    o->verdict = study->unfinished ? VERDICT_ERROR
                 : study->passed   ? VERDICT_PASSED
                                   : VERDICT_FAILED;
    o->headline = summarize(study, o);
    o->columns = columns;
    for (size_t i = 0; i < study->searches.count; i++)
        add_search(study->searches.items[i], o);
    for (size_t i = 0; i < study->points.count; i++)
        add_point(study, study->points.items[i], o);
    outline_add_warnings(o, names_of(&study->warnings));
    if (study->written.count) {
        phrase_serving(&o->text, study);
        o->next_command = outline_take(o);
        o->next_why = "To serve the winner";
    }
}
