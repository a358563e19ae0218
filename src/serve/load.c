/* Loading and unloading: which versions a model has, and putting them in service all or none. */
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "serve/repository.h"

typedef struct load {
    arena pool;
    plumb_server *server;
    model_source source;
    served_version_list versions;
    const struct load *outer; /* The ensemble that needs it. */
    bool step_failed;
} load;

static plumb_error *load_model(plumb_server *server, const char *name, const entry_list *parameters,
                               const load *outer);

static plumb_error *save_upload(load *l, const char *path, const parameter *content)
{
    char folder[PATH_MAX];
    name_list parts;
    TRY(setting_split(&l->pool, path, '/', &parts));
    for (size_t i = 0; i < parts.count; i++)
        if (!is_plain_name(parts.items[i]) || parts.count > DEEPEST_FOLDER)
            return error_invalid(
                "'%.200s' is no path inside the model's folder, such as 1/model.onnx", path);
    const char *target = arena_printf(&l->pool, "%s/%s", l->source.folder, path);
    if (!target)
        return error_no_memory();
    path_folder(target, folder);
    TRY(path_make_folders(folder));
    return file_save(target, content->bytes.data, content->bytes.size);
}

static plumb_error *take_parameters(load *l, const entry_list *parameters)
{
    const parameter *config = parameter_get(parameters, "config");
    bool uploads = false;
    for (size_t i = 0; i < parameters->count; i++) {
        const map_entry *given = parameters->items[i];
        bool is_file = span_starts(span_of(given->key), "file:");
        if (!given->message || (!is_file && strcmp(given->key, "config") != 0))
            return error_invalid("a load takes the parameters `config` and `file:PATH`, and not "
                                 "'%.200s'",
                                 given->key);
        if (is_file && !config)
            return error_invalid("files need the parameter `config` too");
        if (is_file && !uploads)
            TRY(scratch_new(&l->pool, &l->source.folder));
        if (is_file)
            TRY(save_upload(l, given->key + strlen("file:"), given->message));
        uploads |= is_file;
    }
    if (!config)
        return NULL;
    l->source.from_client = true;
    return plumb_error_wrap(json_parse(&l->pool, span_of(config->text),
                                       &(json_options){.most_values = MOST_CONFIG_BYTES / 8},
                                       (json **)&l->source.config),
                            "the parameter `config`");
}

/* Through what is in service too, since a reload could close a circle there. */
static plumb_error *check_no_cycle(const load *l, const char *name, size_t depth)
{
    served_version *s;
    plumb_server *server = l->server;
    for (const load *outer = l; outer; outer = outer->outer)
        if (strcmp(outer->source.name, name) == 0)
            return error_invalid("the ensemble '%s' is a step of itself", name);
    if (depth > DEEPEST_ENSEMBLE)
        return error_invalid("ensembles can be nested %d deep", DEEPEST_ENSEMBLE);
    plumb_error_free(repository_find(server, name, "", &s));
    const config_ensemble *steps = s ? s->config->ensemble_scheduling : NULL;
    plumb_error *err = NULL;
    for (size_t i = 0; steps && i < steps->step.count && !err; i++)
        err = check_no_cycle(l, steps->step.items[i]->model_name, depth + 1);
    served_version_release(s);
    return err;
}

/* A step's own changes come first, since the ensemble's may be for them. */
static plumb_error *load_step(const load *l, const char *name)
{
    plumb_server *server = l->server;
    bool serves = repository_serves(server, name);
    if (serves &&
        (repository_entry(server, name)->overridden || !source_has_changed(server, name, NULL)))
        return NULL;
    TRY(load_model(server, name, &(entry_list){0}, l));
    repository_entry(server, name)->is_step |= !serves;
    return NULL;
}

static plumb_error *load_steps(load *l, const served_version *s)
{
    const config_ensemble *steps = s->config->ensemble_scheduling;
    size_t depth = 1;
    for (const load *outer = l->outer; outer; outer = outer->outer)
        depth++;
    l->step_failed = true;
    for (size_t i = 0; i < steps->step.count; i++) {
        const char *name = steps->step.items[i]->model_name;
        TRY(check_no_cycle(l, name, depth));
        TRY(plumb_error_wrap(load_step(l, name), "step %zu", i));
    }
    TRY(ensemble_check_steps(s));
    l->step_failed = false;
    return NULL;
}

static plumb_error *open_version(load *l)
{
    model_source *source = &l->source;
    served_version *s;
    if (source->folder && !(source->version_folder =
                                arena_printf(&l->pool, "%s/%s", source->folder, source->version)))
        return error_no_memory();
    plumb_error *err = served_version_open(l->server, source, &s);
    TRY(error_first(err, served_version_keep(&l->pool, s)));
    if (s->kind == SERVES_ENSEMBLE)
        TRY(load_steps(l, s));
    TRY(trial_run(s, source));
    return LIST_ADD(&l->pool, &l->versions, s);
}

static plumb_error *open_versions(load *l)
{
    model_config *config;
    name_list versions = {0};
    if (l->source.folder && !l->source.from_client)
        TRY(source_read_config(&l->pool, &l->source, &(span){0}));
    TRY(config_of(&l->pool, &l->source, &config));
    TRY(source_versions(&l->pool, &l->source, config, &versions));
    for (size_t i = 0; i < versions.count; i++) {
        l->source.version = versions.items[i];
        plumb_error *err = open_version(l);
        TRY(l->source.folder ? plumb_error_wrap(err, "version %s", versions.items[i]) : err);
    }
    l->source.version = NULL;
    return NULL;
}

/* An ensemble whose own files have changed is about to be checked anyway. */
static plumb_error *check_ensembles_of(plumb_server *server, served_version_list all,
                                       const char *name, size_t depth)
{
    for (size_t i = 0; i < all.count && depth <= DEEPEST_ENSEMBLE; i++) {
        served_version *s = all.items[i];
        if (!ensemble_has_step(s, name, NULL) || !ensemble_is_ready_on_trial(s) ||
            (!repository_entry(server, s->name)->overridden &&
             source_has_changed(server, s->name, NULL)))
            continue;
        plumb_error *err = ensemble_check_steps(s);
        TRY(plumb_error_wrap(err ? err : trial_compare(s), "it would break the ensemble '%s'",
                             s->name));
        TRY(check_ensembles_of(server, all, s->name, depth + 1));
    }
    return NULL;
}

/* A comparison that is missing, or has not arrived yet, must not let a version in. */
static plumb_error *check_still_compared(served_version_list all, const served_version *next)
{
    const char *passed = NULL;
    for (size_t i = 0; i < all.count && !next->saved_outputs; i++) {
        const served_version *s = all.items[i];
        if (strcmp(s->name, next->name) != 0)
            continue;
        if (!s->saved_outputs && strcmp(s->version, next->version) == 0)
            return NULL;
        passed = s->saved_outputs ? s->saved_outputs : passed;
    }
    return passed ? error_invalid("version %s has no saved comparison, and the one in service has "
                                  "passed %s; save one, or start afresh",
                                  next->version, passed)
                  : NULL;
}

static plumb_error *check_against_service(load *l)
{
    struct repository *r = l->server->repository;
    served_version_list all;
    TRY(repository_list(l->server, &l->pool, "", &all));
    for (size_t i = 0; i < l->versions.count; i++)
        TRY(check_still_compared(all, l->versions.items[i]));
    r->on_trial = l->versions;
    plumb_error *err = check_ensembles_of(l->server, all, l->source.name, 0);
    r->on_trial = (served_version_list){0};
    return err;
}

static void announce(const load *l, double seconds)
{
    for (size_t i = 0; i < l->versions.count; i++) {
        served_version *s = l->versions.items[i];
        observe_log(&l->server->observer, PLUMB_LOG_INFO, "Loaded '%s', version %s, in %.2f s",
                    s->name, s->version, seconds);
        batch_check_later(s);
    }
}

static plumb_error *run_load(load *l, const char *name, const entry_list *parameters)
{
    plumb_server *server = l->server;
    double start = clock_seconds();
    model_entry *entry = repository_entry(server, name);
    file_stamp stamp, models;
    if (server->draining)
        return plumb_error_new(PLUMB_BUSY, "the server is stopping");
    if (!is_plain_name(name))
        return error_invalid("a model's name is that of one folder; " PLAIN_NAME_RULE);
    TRY(source_locate(server, &l->pool, name, &l->source, &stamp));
    if (!l->source.folder && (!entry || parameters->count))
        return error_invalid(
            "this server has one file and no repository, so it can only load that again");
    TRY(take_parameters(l, parameters));
    if (l->source.folder && !path_is_folder(l->source.folder))
        return plumb_error_new(PLUMB_NOT_FOUND, "the repository has no such folder");
    TRY(repository_add(server, name, &entry));
    repository_note(server, entry, true, NULL, NULL);
    plumb_error *err = open_versions(l);
    if (!err && !(err = check_against_service(l)) &&
        !(err = repository_commit(server, entry, l->versions)))
        announce(l, clock_seconds() - start);
    entry->stamp = stamp.hash;
    entry->step_failed = l->step_failed;
    plumb_error_free(source_stamp_models(&l->pool, entry, &models));
    entry->others = models.hash;
    repository_note(server, entry, false, l->source.version, error_copy(err));
    return err;
}

static plumb_error *load_model(plumb_server *server, const char *name, const entry_list *parameters,
                               const load *outer)
{
    load l = {.server = server, .outer = outer};
    plumb_error *err = run_load(&l, name, parameters);
    arena_free(&l.pool);
    return plumb_error_wrap(err, "failed to load '%.200s'", name);
}

plumb_error *repository_load(plumb_server *server, const char *name, const entry_list *parameters)
{
    TRY(load_model(server, name, parameters, NULL));
    repository_entry(server, name)->overridden = parameters->count;
    return NULL;
}

void repository_warn(plumb_server *server, const char *name, const plumb_error *err)
{
    observe_log(&server->observer, PLUMB_LOG_WARNING, "%s%s", plumb_error_message(err),
                repository_serves(server, name) ? ". What was in service stays" : "");
}

plumb_error *repository_unload(plumb_server *server, const char *name, bool with_steps)
{
    model_entry *entry = repository_entry(server, name);
    served_version *s;
    if (!entry)
        return NULL;
    entry->is_wanted = entry->is_step = false;
    plumb_error_free(repository_find(server, name, "", &s));
    plumb_error *err = repository_commit(server, entry, (served_version_list){0});
    const config_ensemble *steps = s && with_steps ? s->config->ensemble_scheduling : NULL;
    repository_note(server, entry, false, NULL, NULL);
    entry->stamp = (digest){0};
    if (s)
        observe_log(&server->observer, PLUMB_LOG_INFO, "Unloaded '%s'", name);
    for (size_t i = 0; steps && i < steps->step.count && !err; i++) {
        const model_entry *step = repository_entry(server, steps->step.items[i]->model_name);
        if (step && step->is_step && !step->is_wanted &&
            !repository_is_step(server, step->name, NULL))
            err = repository_unload(server, step->name, true);
    }
    served_version_release(s);
    return err;
}
