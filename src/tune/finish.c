/* The best of many noisy measurements is partly luck. So the winner is measured again, from the
 * files that the user will get, and counts only if its whole interval then meets the constraints.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "tune/search.h"

enum { MOST_ATTEMPTS = 6 };

static bool is_lone_file(const tune_brief *brief)
{
    return path_has_extension(brief->output, ".yaml") || path_has_extension(brief->output, ".yml");
}

static plumb_error *locate_outputs(arena *pool, const tune_brief *brief, const char **folder,
                                   const char **repository)
{
    char beside[PATH_MAX];
    path_folder(brief->output, beside);
    *folder = is_lone_file(brief) ? arena_string(pool, beside) : brief->output;
    *repository =
        brief->repository ? brief->repository
        : is_lone_file(brief)
            ? arena_printf(pool, "%.*s_repository",
                           (int)(strrchr(brief->output, '.') - brief->output), brief->output)
            : arena_printf(pool, "%s/repository", brief->output);
    return *folder && *repository ? NULL : error_no_memory();
}

/* The nearest folder on its way that exists must take a new file. */
static plumb_error *check_folder(const char *path)
{
    char known[PATH_MAX], above[PATH_MAX];
    snprintf(known, sizeof known, "%s", path);
    while (access(known, F_OK) != 0 && strcmp(known, ".") != 0) {
        path_folder(known, above);
        memcpy(known, above, sizeof known);
    }
    return path_is_folder(known) && access(known, W_OK) == 0
               ? NULL
               : error_invalid("cannot write into %s; name another folder with --output", path);
}

static plumb_error *check_places(arena *pool, const tune_brief *brief, const subject_list *subjects)
{
    char source[PATH_MAX], destination[PATH_MAX];
    const char *folder, *repository;
    name_list held = {0};
    TRY(locate_outputs(pool, brief, &folder, &repository));
    TRY(check_folder(folder));
    TRY(check_folder(repository));
    if (realpath(brief->path, source) && realpath(repository, destination) &&
        (strcmp(source, destination) == 0 || path_is_inside(source, destination)))
        return error_invalid(
            "the result would replace %s, which is being tuned; name another --output",
            brief->path);
    for (size_t i = 0; i < subjects->count; i++)
        TRY(subject_check_folder(subjects->items[i], repository));
    if (brief->repository && !brief->overrides_repository && path_is_folder(repository))
        TRY(path_glob(pool, repository, "*", &held));
    return held.count
               ? error_invalid(
                     "%s is not empty; give --override-output-model-repository, or another path",
                     repository)
               : NULL;
}

/* Whether `plumb tune` wrote it. */
static bool is_ours(const char *path)
{
    blob *file = NULL;
    plumb_error_free(blob_open(path, &file));
    bool ours = file && span_starts(blob_span(file), TUNED_HEADING);
    blob_free(file);
    return ours;
}

static const char *yaml_path(arena *pool, const tune_brief *brief, const entrance *e)
{
    return is_lone_file(brief) ? brief->output
                               : arena_printf(pool, "%s/%s.yaml", brief->output, e->name);
}

static plumb_error *check_yaml(const tune_brief *brief, const char *config_file, const char *path)
{
    if (!path)
        return error_no_memory();
    if (path_same_file(path, brief->path) || (config_file && path_same_file(path, config_file)))
        return error_invalid(
            "the result would replace %s, which this search reads; name another --output", path);
    return is_lone_file(brief) || access(path, F_OK) != 0 || is_ours(path)
               ? NULL
               : error_invalid("the result would replace %s, which `plumb tune` did not write; "
                               "name another --output",
                               path);
}

plumb_error *outputs_check(const tune_brief *brief, const char *config_file,
                           const subject_list *subjects)
{
    arena pool = {0};
    plumb_error *err = check_places(&pool, brief, subjects);
    if (!err && is_lone_file(brief) &&
        (subjects->count > 1 || subjects->items[0]->entrances.count > 1))
        err = error_invalid("one YAML file holds one model; give --output a folder");
    for (size_t i = 0; i < subjects->count; i++)
        for (size_t k = 0; !err && k < subjects->items[i]->entrances.count; k++)
            err = check_yaml(brief, config_file,
                             yaml_path(&pool, brief, &subjects->items[i]->entrances.items[k]));
    arena_free(&pool);
    return err;
}

/* One step down on each door's ladder. False if they are all at the foot. */
static bool step_down(const search *s, const double *levels, double *out)
{
    bool has_moved = false;
    for (size_t i = 0; i < s->door_count; i++) {
        const level_list *all = &s->doors[i].levels;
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
           (t->point->overloaded || t->point->max_ms > doors_budget_s(s) * 1e3);
}

/* After one has failed, those that were as doubtful are likely to fail too. */
static trial *next_to_confirm(const search *s, const setting *of, bool is_wary)
{
    trial *next = trial_best(s, of);
    for (; is_wary && next && next->is_undecided; next = trial_best(s, of))
        next->is_undecided = false;
    return is_hopeful(next) ? next : NULL;
}

/* Among one setting's trials, or with NULL among all. *out is NULL if none holds. */
static plumb_error *confirm_best(search *s, const setting *of, size_t attempts, trial **out)
{
    double lower[s->door_count];
    const trial *missed = trial_best(s, of);
    *out = NULL;
    for (size_t attempt = 0; attempt < attempts; attempt++) {
        trial *next = next_to_confirm(s, of, attempt > 0), *again;
        /* A lighter load on what has just missed may still beat the next best. */
        bool steps =
            (attempt || !next) && is_too_loaded(s, missed) && step_down(s, missed->levels, lower);
        for (size_t i = 1; steps && i < attempt; i++)
            step_down(s, lower, lower);
        steps = steps &&
                (!next || next->point->standing.score < missed->point->standing.score +
                                                            log(lower[0] / missed->levels[0]) / 2);
        if (!steps && !next)
            return NULL;
        if (!steps)
            next->is_refuted = true;
        TRY(trial_make(s, steps ? missed->setting : next->setting, steps ? lower : next->levels,
                       true, &again));
        if (is_hopeful(again)) {
            *out = again;
            return NULL;
        }
        missed = again;
    }
    return NULL;
}

static plumb_error *note_written(search *s, const char *path)
{
    const char *kept = path ? arena_string(&s->study->pool, path) : NULL;
    return kept ? LIST_ADD(&s->study->pool, &s->study->written, kept) : error_no_memory();
}

/* A pipeline takes one sample in each request, and an ensemble cannot be one. */
static plumb_error *write_yaml(search *s, size_t index, const setting *at, const deployment *how,
                               const char *folder)
{
    const door *d = &s->doors[index];
    const char *path = yaml_path(&s->pool, s->brief, d->entrance);
    buffer text = {0};
    if (!path)
        return error_no_memory();
    plumb_error *err =
        door_rows(d, at) == 1 ? subject_to_yaml(s->subject, index, how, folder, &text) : NULL;
    err = error_first(err, buffer_error(&text));
    if (!err && text.size && !(err = file_save(path, text.data, text.size)))
        err = note_written(s, path);
    if (!err && !text.size && access(path, F_OK) == 0)
        err = search_warn(s, "%s is not from this search, whose result only a repository can hold",
                          path);
    buffer_free(&text);
    return err;
}

/* With the timings that were measured, an engine gets the same tactics, and at once. */
static plumb_error *hand_over_timings(search *s, const char *folder, deployment *how)
{
    bool builds = false;
    blob *timings;
    for (size_t i = 0; i < s->stage_count; i++)
        builds |= !how->choices[i]->is_usual && runner_builds(how->choices[i]->config.runner);
    how->timing_cache = NULL;
    if (!builds || access(s->timing_cache, R_OK) != 0)
        return NULL;
    if (!(how->timing_cache = arena_printf(&s->pool, "%s/timings.cache", folder)))
        return error_no_memory();
    TRY(blob_open(s->timing_cache, &timings));
    TRY(blob_keep(&s->pool, timings));
    return file_save(how->timing_cache, timings->data, timings->size);
}

static plumb_error *write_winner(search *s, const setting *at)
{
    const char *folder, *repository;
    deployment how;
    TRY(locate_outputs(&s->pool, s->brief, &folder, &repository));
    TRY(path_make_folders(folder));
    TRY(path_make_folders(repository));
    TRY(deployment_of(s, at, false, &how));
    TRY(hand_over_timings(s, folder, &how));
    for (size_t i = 0; i < s->door_count; i++)
        TRY(write_yaml(s, i, at, &how, folder));
    TRY(subject_write(s->subject, &how, repository));
    for (size_t i = 0; i < s->door_count; i++)
        TRY(note_written(s, arena_printf(&s->pool, "%s/%s/config.pbtxt", repository,
                                         s->doors[i].entrance->name)));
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
    TRY(confirm_best(s, s->settings.items[0], before + 2 <= USUAL_TRIALS ? 2 : 1, out));
    const trial *best = trial_best(s, s->settings.items[0]);
    if (s->trials.count == before && best)
        TRY(trial_make(s, best->setting, best->levels, true, out));
    *out = s->trials.count > before ? s->trials.items[s->trials.count - 1] : NULL;
    *out = *out && !(*out)->point->failure ? *out : NULL;
    return NULL;
}

/* Over both of its measurements. */
static double mean_score(const search *s, const trial *of)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < s->trials.count; i++) {
        const trial *t = s->trials.items[i];
        if (t->setting == of->setting && !t->point->failure &&
            memcmp(t->levels, of->levels, s->door_count * sizeof *t->levels) == 0) {
            sum += t->point->standing.score;
            count++;
        }
    }
    return sum / count;
}

plumb_error *search_finish(search *s)
{
    const setting *usual = s->settings.items[0];
    trial *winner, *baseline = NULL;
    const trial *likely = trial_best(s, NULL), *rival = trial_best(s, usual);
    if (is_hopeful(likely) && rival && !settings_serve_alike(s, likely->setting, usual))
        TRY(trial_foresee(s, rival->setting, rival->levels, true));
    TRY(confirm_best(s, NULL, MOST_ATTEMPTS, &winner));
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
    if (winner && isfinite(doors_budget_s(s)) && winner->point->requests < ENOUGH_FOR_P99 / 2)
        TRY(search_warn(s,
                        "The winner's latency rests on %" PRIu64
                        " requests, of which the slowest met the budget; a p99 takes some %d to "
                        "bound, so raise --duration-seconds",
                        winner->point->requests, ENOUGH_FOR_P99));
    if (winner)
        return write_winner(s, winner->setting);
    if (s->outcome->nearest)
        return access(s->brief->output, F_OK) == 0
                   ? search_warn(s,
                                 "Nothing was written for %s, so what %s holds of it is from an "
                                 "earlier search",
                                 s->subject->name, s->brief->output)
                   : NULL;
    return error_invalid(
        "no setting could be measured%s%s",
        s->trials.count ? "; the first failed: " : "; is batch_sizes above max_batch_size?",
        s->trials.count && s->trials.items[0]->point->failure ? s->trials.items[0]->point->failure
                                                              : "");
}
