/* Where a search's results go, checked before it starts and written when it ends. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "base/writer.h"
#include "tune/search.h"

static bool is_lone_file(const tune_params *params)
{
    return path_has_extension(params->output, ".yaml") ||
           path_has_extension(params->output, ".yml");
}

static plumb_error *locate_outputs(arena *pool, const tune_params *params, const char **folder,
                                   const char **repository)
{
    char beside[PATH_MAX];
    path_folder(params->output, beside);
    *folder = is_lone_file(params) ? arena_string(pool, beside) : params->output;
    *repository =
        params->repository ? params->repository
        : is_lone_file(params)
            ? arena_printf(pool, "%.*s_repository",
                           (int)(strrchr(params->output, '.') - params->output), params->output)
            : arena_printf(pool, "%s/repository", params->output);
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

static plumb_error *check_places(arena *pool, const tune_params *params, const model_set_list *sets)
{
    char source[PATH_MAX], destination[PATH_MAX];
    const char *folder, *repository;
    name_list held = {0};
    TRY(locate_outputs(pool, params, &folder, &repository));
    TRY(check_folder(folder));
    TRY(check_folder(repository));
    if (realpath(params->path, source) && realpath(repository, destination) &&
        (strcmp(source, destination) == 0 || path_is_inside(source, destination)))
        return error_invalid(
            "the result would replace %s, which is being tuned; name another --output",
            params->path);
    for (size_t i = 0; i < sets->count; i++)
        TRY(model_set_check_folder(sets->items[i], repository));
    if (params->repository && !params->overrides_repository && path_is_folder(repository))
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

static const char *yaml_path(arena *pool, const tune_params *params, const endpoint *e)
{
    return is_lone_file(params) ? params->output
                                : arena_printf(pool, "%s/%s.yaml", params->output, e->name);
}

static plumb_error *check_yaml(const tune_params *params, const char *config_file, const char *path)
{
    if (!path)
        return error_no_memory();
    if (path_same_file(path, params->path) || (config_file && path_same_file(path, config_file)))
        return error_invalid(
            "the result would replace %s, which this search reads; name another --output", path);
    return is_lone_file(params) || access(path, F_OK) != 0 || is_ours(path)
               ? NULL
               : error_invalid("the result would replace %s, which `plumb tune` did not write; "
                               "name another --output",
                               path);
}

plumb_error *outputs_check(const tune_params *params, const char *config_file,
                           const model_set_list *sets)
{
    arena pool = {0};
    plumb_error *err = check_places(&pool, params, sets);
    if (!err && is_lone_file(params) && (sets->count > 1 || sets->items[0]->endpoints.count > 1))
        err = error_invalid("one YAML file holds one model; give --output a folder");
    for (size_t i = 0; i < sets->count; i++)
        for (size_t k = 0; !err && k < sets->items[i]->endpoints.count; k++)
            err = check_yaml(params, config_file,
                             yaml_path(&pool, params, &sets->items[i]->endpoints.items[k]));
    arena_free(&pool);
    return err;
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
    const endpoint_plan *ep = &s->endpoints[index];
    const char *path = yaml_path(&s->pool, s->params, ep->endpoint);
    buffer text = {0};
    if (!path)
        return error_no_memory();
    plumb_error *err =
        endpoint_rows(ep, at) == 1 ? model_set_to_yaml(s->set, index, how, folder, &text) : NULL;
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

plumb_error *outputs_write(search *s, const setting *at)
{
    const char *folder, *repository;
    deployment how;
    TRY(locate_outputs(&s->pool, s->params, &folder, &repository));
    TRY(path_make_folders(folder));
    TRY(path_make_folders(repository));
    TRY(deployment_of(s, at, false, &how));
    TRY(hand_over_timings(s, folder, &how));
    for (size_t i = 0; i < s->endpoint_count; i++)
        TRY(write_yaml(s, i, at, &how, folder));
    TRY(model_set_write(s->set, &how, repository));
    for (size_t i = 0; i < s->endpoint_count; i++)
        TRY(note_written(s, arena_printf(&s->pool, "%s/%s/config.pbtxt", repository,
                                         s->endpoints[i].endpoint->name)));
    return NULL;
}
