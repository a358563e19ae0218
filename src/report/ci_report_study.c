/* The CI report of measurements: a case for each search, and for each point that is in none. */
#include <math.h>

#include "report/ci_report.h"
#include "report/study.h"
#include "report/study_phrases.h"

static const ci_column columns[] = {{"Result"},
                                    {"Setting", COLUMN_NAME},
                                    {"Load"},
                                    {"Throughput, infer/s", COLUMN_NUMBER},
                                    {"p50, ms", COLUMN_NUMBER},
                                    {"p99, ms", COLUMN_NUMBER},
                                    {0}};

static const char *figure(ci_report *ci, plumb_estimate estimate)
{
    if (isnan(estimate.value))
        return NULL;
    phrase_estimate(&ci->text, estimate, "");
    return ci_take(ci);
}

static const char *setting_of(const plumb_point *point, ci_report *ci)
{
    if (point->config && point->config->stage_count)
        phrase_config(&ci->text, point->config);
    else
        buffer_puts(&ci->text, point->config ? point->config->name : point->model);
    return ci_take(ci);
}

/* As `bench` judges: overload is a finding, and a set number of requests need not settle. */
static bool has_failed(const plumb_study *study, const plumb_point *point)
{
    return point->failure || point->errors || point->mismatches ||
           !(point->steady || point->overloaded || study->method.request_count);
}

static void add_point(const plumb_study *study, const plumb_point *point, ci_report *ci)
{
    const char *setting = setting_of(point, ci), *label = point_verdict(study, point);
    bool notable = point_role(study, point);
    if (point->concurrency || point->request_rate > 0)
        phrase_load(&ci->text, point);
    const char *load = ci_take(ci);
    if (!search_of(study, point)) {
        notable = has_failed(study, point);
        phrase_doubts(&ci->text, point);
        const char *doubts = ci_take(ci);
        ci_case c = {ci_printf(ci, "%s at %s", setting, load),
                     notable ? VERDICT_FAILED : VERDICT_PASSED};
        buffer_printf(&ci->text, "%s%s", doubts, *doubts ? ": " : "");
        phrase_figures(&ci->text, point);
        c.message = ci_take(ci);
        for (size_t i = 0; i < point->warnings.count; i++)
            ci_detail(ci, NULL, point->warnings.items[i]);
        c.details = ci_take(ci);
        CI_ADD(ci, cases, c);
        label = *doubts ? doubts : "steady";
    }
    CI_ADD(ci, rows,
           (ci_row){notable,
                    {label, setting, load, figure(ci, point->throughput),
                     figure(ci, (plumb_estimate){point->p50_ms.value, NAN, NAN}),
                     figure(ci, point->p99_ms)}});
}

static void add_search(const search_outcome *search, ci_report *ci)
{
    const plumb_point *shown = search->best ? search->best : search->nearest;
    ci_case c = {*search->name ? search->name : "search",
                 search->best ? VERDICT_PASSED : VERDICT_FAILED};
    buffer_puts(&ci->text, search->best ? "Found " : "Not found: ");
    phrase_goals(&ci->text, search);
    c.message = ci_take(ci);
    if (shown) {
        const char *setting = setting_of(shown, ci);
        phrase_figures(&ci->text, shown);
        const char *figures = ci_take(ci);
        if (!search->best)
            phrase_miss(&ci->text, search, shown);
        const char *miss = ci_take(ci);
        ci_detail(ci, search->best ? "Winner" : "Nearest", setting);
        ci_detail(ci, "Figures", figures);
        if (*miss)
            ci_detail(ci, "Miss", miss);
        c.details = ci_take(ci);
    }
    CI_ADD(ci, cases, c);
}

static const char *summarize(const plumb_study *study, ci_report *ci)
{
    const search_outcome *only = study->searches.count == 1 ? study->searches.items[0] : NULL;
    if (study->unfinished)
        buffer_puts(&ci->text, "The search was cut short. ");
    if (only && only->best) {
        buffer_puts(&ci->text, "Found ");
        phrase_goals(&ci->text, only);
        buffer_puts(&ci->text, ". ");
    }
    if (only && only->best && only->baseline) {
        phrase_gain(&ci->text, only);
        buffer_puts(&ci->text, " ");
    }
    phrase_effort(&ci->text, study);
    return ci_printf(ci, ". In brackets are 95%% intervals.");
}

void ci_from_study(const plumb_study *study, ci_report *ci)
{
    static const char *const commands[] = {
        [STUDY_BENCH] = "bench", [STUDY_TUNE] = "tune", [STUDY_IMPORTED] = "report"};
    ci->command = commands[study->kind];
    ci->subject = study->subject;
    ci->verdict = study->unfinished ? VERDICT_ERROR
                  : study->passed   ? VERDICT_PASSED
                                    : VERDICT_FAILED;
    ci->headline = summarize(study, ci);
    ci->columns = columns;
    for (size_t i = 0; i < study->searches.count; i++)
        add_search(study->searches.items[i], ci);
    for (size_t i = 0; i < study->points.count; i++)
        add_point(study, study->points.items[i], ci);
    ci_add_warnings(ci, names_of(&study->warnings));
    if (study->written.count) {
        phrase_serving(&ci->text, study);
        ci->next_command = ci_take(ci);
        ci->next_why = "To serve the winner";
    }
}
