/* What `tune` says in a terminal. */
#include <math.h>

#include "base/path.h"
#include "base/text.h"
#include "report/study.h"
#include "report/study_phrases.h"

void tune_show_point(const plumb_study *study, const plumb_point *point, page *out)
{
    buffer *line = &out->line;
    if (study->searches.count > 1)
        buffer_printf(line, "%s: ", point->model);
    phrase_config(line, point->config);
    buffer_puts(line, point->config ? " | " : "");
    if (point->failure) {
        page_printf(out, TONE_WARNING, "failed: %s", point->failure);
        return;
    }
    phrase_load(line, point);
    buffer_puts(line, " | ");
    phrase_estimate(line, point->throughput, "/s");
    buffer_puts(line, ", p99 ");
    phrase_number(line, point->p99_ms.value);
    page_printf(out, TONE_INFO, " ms | %s%s%s", point->standing.passed ? "pass" : "miss",
                point->confirms ? ", measured again" : "", point->reused ? ", reused" : "");
}

static void show_settings(const plumb_point *point, page *out)
{
    for (size_t i = 0; point->config && i < point->config->stage_count; i++) {
        buffer_printf(&out->line, "    %s: ", point->config->stages[i]->name);
        phrase_stage(&out->line, point->config->stages[i]);
        page_end_line(out, TONE_PLAIN);
    }
}

static void show_figures(const char *label, const plumb_point *point, page *out)
{
    buffer doubts = {0};
    buffer_printf(&out->line, "    %-9s", label);
    phrase_figures(&out->line, point);
    phrase_doubts(&doubts, point);
    page_printf(out, TONE_PLAIN, "%s%s", doubts.size ? "; " : "", buffer_text(&doubts));
    out->failed |= doubts.failed;
    buffer_free(&doubts);
    for (size_t i = 0; i < point->part_count; i++) {
        buffer_printf(&out->line, "      %s: ", point->parts[i]->model);
        phrase_figures(&out->line, point->parts[i]);
        page_end_line(out, TONE_PLAIN);
    }
}

static void show_search(const search_outcome *search, page *out)
{
    const plumb_point *shown = search->best ? search->best : search->nearest;
    buffer_printf(&out->line, "%s%s%s: ", search->best ? "Found" : "Not found",
                  *search->name ? " for " : "", search->name);
    phrase_goals(&out->line, search);
    page_end_line(out, search->best ? TONE_GOOD : TONE_BAD);
    if (!shown) {
        page_printf(out, TONE_PLAIN, "    No setting could be measured.");
        return;
    }
    show_settings(shown, out);
    show_figures(search->best ? "Winner:" : "Nearest:", shown, out);
    if (search->baseline && search->baseline != shown && !search->baseline->failure)
        show_figures("Default:", search->baseline, out);
    if (!search->best) {
        buffer_puts(&out->line, "    The nearest does not pass: ");
        phrase_miss(&out->line, search, shown);
        page_printf(out, TONE_PLAIN, ".");
    } else if (search->baseline) {
        buffer_puts(&out->line, "    ");
        phrase_gain(&out->line, search);
        page_end_line(out, TONE_PLAIN);
    }
}

/* The YAML file if only one model was tuned and it has one, and else the repository. */
static const char *servable(const plumb_study *study, char repository[PATH_MAX])
{
    const char *first = study->written.items[0],
               *last = study->written.items[study->written.count - 1];
    char model[PATH_MAX];
    if (study->written.count <= 2 && !path_has_extension(first, ".pbtxt"))
        return first;
    path_folder(last, model);
    path_folder(model, repository);
    return repository;
}

void phrase_serving(buffer *out, const plumb_study *study)
{
    char repository[PATH_MAX];
    buffer_puts(out, "plumb serve ");
    text_shell_path(out, servable(study, repository));
}

static void show_bench_command(const plumb_point *point, const char *own, const char *more,
                               page *out)
{
    buffer_puts(&out->line, *point->model == '-' ? "    plumb bench -m=" : "    plumb bench -m ");
    text_shell_word(&out->line, point->model);
    if (point->batch_size > 1)
        buffer_printf(&out->line, " -b %zu", point->batch_size);
    if (point->request_rate > 0)
        page_printf(out, TONE_PLAIN, " --request-rate-range %g%s%s", point->request_rate, own,
                    more);
    else
        page_printf(out, TONE_PLAIN, " --concurrency-range %zu%s%s", point->concurrency, own, more);
}

static void show_next(const plumb_study *study, const char *more, page *out)
{
    if (!study->written.count)
        return;
    page_printf(out, TONE_INFO, "To serve it, and then to check it:");
    buffer_puts(&out->line, "    ");
    phrase_serving(&out->line, study);
    page_end_line(out, TONE_PLAIN);
    for (size_t k = 0; k < study->searches.count; k++) {
        const name_list *own = &study->searches.items[k]->bench_words;
        const plumb_point *best = study->searches.items[k]->best;
        for (size_t i = 0; best && i < MAX(best->part_count, 1); i++)
            show_bench_command(best->part_count ? best->parts[i] : best,
                               i < own->count ? own->items[i] : "", more, out);
    }
}

void tune_show_outcome(const plumb_study *study, const char *bench_words, page *out)
{
    enum { MOST_REJECTIONS = 6 };
    if (study->unfinished)
        page_printf(out, TONE_WARNING,
                    "The search was cut short. The same command goes on where it stopped.");
    if (study->kind == STUDY_TUNE) {
        phrase_effort(&out->line, study);
        page_printf(out, TONE_INFO, ". In brackets are 95%% intervals.");
    }
    for (size_t i = 0; i < MIN(study->rejected.count, MOST_REJECTIONS); i++)
        page_printf(out, TONE_INFO, "Left out %s: %s", study->rejected.items[i].what,
                    study->rejected.items[i].why);
    if (study->rejected.count > MOST_REJECTIONS)
        page_printf(out, TONE_PLAIN, "    and %zu more, which the report lists",
                    study->rejected.count - MOST_REJECTIONS);
    for (size_t i = 0; i < study->searches.count; i++)
        show_search(study->searches.items[i], out);
    for (size_t i = 0; i < study->warnings.count; i++)
        page_printf(out, TONE_WARNING, "%s", study->warnings.items[i]);
    for (size_t i = 0; i < study->written.count; i++)
        page_printf(out, TONE_INFO, "Wrote %s", study->written.items[i]);
    show_next(study, bench_words, out);
}
