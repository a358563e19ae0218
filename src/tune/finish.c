/* The best of many noisy measurements is partly luck. So the winner is measured again, from the
 * files that the user will get, and counts only if it then meets the constraints beyond doubt. */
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
    if (path_same_file(brief->output, brief->path) ||
        (realpath(brief->path, source) && realpath(repository, destination) &&
         (strcmp(source, destination) == 0 || path_is_inside(source, destination))))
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

plumb_error *outputs_check(const tune_brief *brief, const subject_list *subjects)
{
    arena pool = {0};
    plumb_error *err = check_places(&pool, brief, subjects);
    if (!err && is_lone_file(brief) &&
        (subjects->count > 1 || subjects->items[0]->entrances.count > 1))
        err = error_invalid("one YAML file holds one model; give --output a folder");
    for (size_t i = 0; !err && !is_lone_file(brief) && i < subjects->count; i++) {
        const char *file =
            arena_printf(&pool, "%s/%s.yaml", brief->output, subjects->items[i]->name);
        if (file && path_same_file(file, brief->path))
            err = error_invalid(
                "the result would replace %s, which is being tuned; name another --output", file);
    }
    arena_free(&pool);
    return err;
}

/* One step down on each door's ladder. False if they are all at the foot. */
static bool step_down(const search *s, const double *levels, double *out)
{
    bool has_moved = false;
    for (size_t i = 0; i < s->door_count; i++) {
        const level_list *all = &s->doors[i].levels;
        out[i] = levels[i];
        for (size_t k = 0; k < all->count && all->items[k] < levels[i]; k++)
            out[i] = all->items[k];
        has_moved |= out[i] < levels[i];
    }
    return has_moved;
}

static bool is_hopeful(const trial *t)
{
    return t && !t->point->failure && (t->point->standing.passed || t->is_undecided);
}

/* Where the model will not be batched, no larger batch of it is worth another try. */
static void learn_from(search *s, const trial *failed)
{
    const char *why = failed->point->failure;
    for (size_t i = 0; why && i < s->stage_count; i++)
        s->stages[i].refuses_batches |=
            strstr(why, "batch") && failed->setting->choices[i]->config.max_batch_size > 1;
}

/* Among one setting's trials, or with NULL among all. *out is NULL if none holds. */
static plumb_error *confirm_best(search *s, const setting *of, size_t attempts, trial **out)
{
    double lower[s->door_count];
    const trial *missed = NULL;
    for (*out = NULL; attempts--;) {
        trial *next = trial_best(s, of), *again;
        /* A lighter load on what has just missed may still beat the next best. */
        bool steps = missed && !missed->point->failure && !missed->point->standing.passed &&
                     step_down(s, missed->levels, lower) &&
                     (!is_hopeful(next) ||
                      next->point->standing.score <
                          missed->point->standing.score + log(lower[0] / missed->levels[0]) / 2);
        if (!steps && !is_hopeful(next))
            return NULL;
        if (!steps)
            next->is_refuted = true;
        TRY(trial_make(s, steps ? missed->setting : next->setting, steps ? lower : next->levels,
                       true, &again));
        if (is_hopeful(again)) {
            *out = again;
            return NULL;
        }
        learn_from(s, missed = again);
    }
    return NULL;
}

static plumb_error *note_written(search *s, const char *path)
{
    const char *kept = path ? arena_string(&s->study->pool, path) : NULL;
    return kept ? LIST_ADD(&s->study->pool, &s->study->written, kept) : error_no_memory();
}

static plumb_error *write_yaml(search *s, size_t index, const deployment *how, const char *folder)
{
    const char *path = is_lone_file(s->brief) ? s->brief->output
                                              : arena_printf(&s->pool, "%s/%s.yaml", folder,
                                                             s->doors[index].entrance->name);
    buffer text = {0};
    plumb_error *err =
        path ? subject_to_yaml(s->subject, index, how, folder, &text) : error_no_memory();
    if (!err && !(err = buffer_error(&text)) && text.size &&
        !(err = file_save(path, text.data, text.size)))
        err = note_written(s, path);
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
        TRY(write_yaml(s, i, &how, folder));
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

plumb_error *search_finish(search *s)
{
    const setting *usual = s->settings.items[0];
    trial *winner, *baseline = NULL;
    TRY(confirm_best(s, NULL, MOST_ATTEMPTS, &winner));
    if (winner && !settings_serve_alike(s, winner->setting, usual))
        TRY(confirm_best(s, usual, s->trials.count + 2 <= USUAL_TRIALS ? 2 : 1, &baseline));
    serving_stop(&s->current);
    serving_stop(&s->usual);
    /* The default itself may turn out the better of the two. */
    if (baseline &&
        plumb_standing_compare(&baseline->point->standing, &winner->point->standing) > 0)
        winner = baseline;
    bool is_usual = winner && settings_serve_alike(s, winner->setting, usual);
    s->outcome->baseline = is_usual   ? winner->point
                           : baseline ? baseline->point
                                      : nearest_of(s, usual);
    s->outcome->best = winner ? winner->point : NULL;
    s->outcome->nearest = winner ? NULL : nearest_of(s, NULL);
    if (winner)
        return write_winner(s, winner->setting);
    if (s->outcome->nearest)
        return NULL;
    return error_invalid(
        "no setting could be measured%s%s",
        s->trials.count ? "; the first failed: " : "; is batch_sizes above max_batch_size?",
        s->trials.count && s->trials.items[0]->point->failure ? s->trials.items[0]->point->failure
                                                              : "");
}
