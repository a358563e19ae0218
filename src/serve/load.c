/* Loading and unloading: which versions a model has, and putting them in service all or none. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "format/protobuf_text.h"
#include "serve/repository.h"

enum { MOST_CONFIG_BYTES = 1 << 20, DEEPEST_FOLDER = 4, MOST_DIGITS = 18 };

typedef struct load {
    arena pool;
    plumb_server *server;
    model_source source;
    service_list versions;
    const struct load *outer; /* The ensemble that needs it. */
    bool step_failed;
} load;

static plumb_error *load_model(plumb_server *server, const char *name, const entry_list *parameters,
                               const load *outer);

static plumb_error *stamp_path(arena *pool, const char *path, int depth, digest *stamp)
{
    struct stat status;
    name_list inside = {0};
    digest_add_text(stamp, path);
    if (stat(path, &status) != 0)
        return NULL;
    if (S_ISDIR(status.st_mode) && depth < DEEPEST_FOLDER)
        TRY(path_glob(pool, path, "*", &inside));
    for (size_t i = 0; i < inside.count; i++)
        TRY(stamp_path(pool, inside.items[i], depth + 1, stamp));
    const int64_t facts[] = {status.st_size, (int64_t)status.st_ino, status.st_ctim.tv_sec,
                             status.st_ctim.tv_nsec};
    if (!S_ISDIR(status.st_mode))
        digest_take(stamp, (span){(const uint8_t *)facts, sizeof facts});
    return NULL;
}

static plumb_error *locate(plumb_server *server, arena *pool, const char *name, model_source *out,
                           digest *stamp)
{
    const char *root = server->repository->root, *inputs, *outputs;
    *out = (model_source){name, .file = root ? NULL : server->options.path};
    *stamp = (digest){0};
    if (root && !(out->folder = arena_printf(pool, "%s/%s", root, name)))
        return error_no_memory();
    TRY(stamp_path(pool, root ? out->folder : out->file, 0, stamp));
    if (root)
        return NULL;
    plumb_error_free(trial_find(pool, out, &inputs, &outputs));
    TRY(inputs ? stamp_path(pool, inputs, 0, stamp) : NULL);
    return outputs ? stamp_path(pool, outputs, 0, stamp) : NULL;
}

/* Also if it has never been tried. */
static bool has_changed(plumb_server *server, const char *name)
{
    const model_entry *entry = repository_entry(server, name);
    arena pool = {0};
    model_source source;
    digest stamp;
    plumb_error *err = locate(server, &pool, name, &source, &stamp);
    bool changed = err || !entry || memcmp(&stamp, &entry->stamp, sizeof stamp) != 0;
    plumb_error_free(err);
    arena_free(&pool);
    return changed;
}

static plumb_error *read_config(load *l)
{
    const char *path = arena_printf(&l->pool, "%s/config.pbtxt", l->source.folder);
    struct stat status;
    blob *file;
    if (!path)
        return error_no_memory();
    if (lstat(path, &status) != 0)
        return NULL;
    if (status.st_size > MOST_CONFIG_BYTES)
        return error_invalid("%s is past the limit of %d bytes", path, MOST_CONFIG_BYTES);
    TRY(plumb_error_wrap(blob_open(path, &file), "%s", path));
    TRY(blob_keep(&l->pool, file));
    return plumb_error_wrap(pbtxt_parse(&l->pool, blob_span(file), (json **)&l->source.config),
                            "config.pbtxt");
}

static plumb_error *save_upload(load *l, const char *path, const parameter *content)
{
    char folder[PATH_MAX];
    name_list parts;
    TRY(text_split(&l->pool, path, '/', &parts));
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

/* From the lowest. Like Triton it passes over a number that starts with 0. */
static plumb_error *list_versions(load *l, name_list *out)
{
    name_list paths = {0};
    TRY(path_glob(&l->pool, l->source.folder, "[0-9]*", &paths));
    for (size_t i = 0; i < paths.count; i++) {
        const char *name = path_name(paths.items[i]);
        size_t digits = strspn(name, "0123456789");
        if (!name[digits] && digits <= MOST_DIGITS && (*name != '0' || digits == 1) &&
            path_is_folder(paths.items[i]))
            TRY(LIST_ADD(&l->pool, out, name));
    }
    return NULL;
}

static plumb_error *choose_versions(load *l, const model_config *config, name_list *out)
{
    const config_versions *policy = config->version_policy;
    name_list all = {0};
    if (l->source.folder)
        TRY(list_versions(l, &all));
    /* Without a folder the configuration's own faults are still told, and git keeps no empty one.
     */
    if (!all.count)
        TRY(LIST_ADD(&l->pool, &all, "1"));
    if (!!policy->latest + !!policy->all + !!policy->specific > 1 ||
        (policy->latest && policy->latest->value < 1) ||
        (policy->specific && !policy->specific->values.count))
        return error_invalid("version_policy must be one of latest, all and specific, and choose "
                             "some version");
    size_t count = policy->latest ? MIN((size_t)policy->latest->value, all.count) : all.count;
    *out = (name_list){all.items + all.count - count, policy->specific ? 0 : count};
    name_list chosen = {0};
    for (size_t i = 0; policy->specific && i < policy->specific->values.count; i++) {
        size_t at = 0;
        while (at < all.count &&
               strtoll(all.items[at], NULL, 10) != policy->specific->values.items[i])
            at++;
        if (at == all.count)
            return error_invalid("version_policy names version %lld, which has no folder",
                                 (long long)policy->specific->values.items[i]);
        for (size_t k = 0; k < chosen.count; k++)
            if (chosen.items[k] == all.items[at])
                return error_invalid("version_policy names version %s twice", all.items[at]);
        TRY(LIST_ADD(&l->pool, &chosen, all.items[at]));
        *out = chosen;
    }
    return NULL;
}

static bool is_in_service(plumb_server *server, const char *name)
{
    service *found;
    plumb_error_free(repository_find(server, name, "", &found));
    service_release(found);
    return found;
}

/* Through what is in service too, since a reload could close a circle there. */
static plumb_error *check_no_cycle(const load *l, const char *name, size_t depth)
{
    service *s;
    for (const load *outer = l; outer; outer = outer->outer)
        if (strcmp(outer->source.name, name) == 0)
            return error_invalid("the ensemble '%s' is a step of itself", name);
    if (depth > DEEPEST_ENSEMBLE)
        return error_invalid("ensembles can be nested %d deep", DEEPEST_ENSEMBLE);
    plumb_error_free(repository_find(l->server, name, "", &s));
    const config_ensemble *steps = s ? s->config->ensemble_scheduling : NULL;
    plumb_error *err = NULL;
    for (size_t i = 0; steps && i < steps->step.count && !err; i++)
        err = check_no_cycle(l, steps->step.items[i]->model_name, depth + 1);
    service_release(s);
    return err;
}

static plumb_error *load_steps(load *l, const service *s)
{
    const config_ensemble *steps = s->config->ensemble_scheduling;
    size_t depth = 1;
    for (const load *outer = l->outer; outer; outer = outer->outer)
        depth++;
    l->step_failed = true;
    for (size_t i = 0; i < steps->step.count; i++) {
        const char *name = steps->step.items[i]->model_name;
        TRY(check_no_cycle(l, name, depth));
        if (!is_in_service(l->server, name))
            TRY(plumb_error_wrap(load_model(l->server, name, &(entry_list){0}, l), "step %zu", i));
    }
    TRY(ensemble_check_steps(s));
    l->step_failed = false;
    return NULL;
}

static plumb_error *open_version(load *l)
{
    model_source *source = &l->source;
    service *s;
    if (source->folder && !(source->version_folder =
                                arena_printf(&l->pool, "%s/%s", source->folder, source->version)))
        return error_no_memory();
    plumb_error *err = service_open(l->server, source, &s);
    TRY(error_first(err, service_keep(&l->pool, s)));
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
        TRY(read_config(l));
    TRY(config_of(&l->pool, &l->source, &config));
    TRY(choose_versions(l, config, &versions));
    for (size_t i = 0; i < versions.count; i++) {
        l->source.version = versions.items[i];
        plumb_error *err = open_version(l);
        TRY(l->source.folder ? plumb_error_wrap(err, "version %s", versions.items[i]) : err);
    }
    l->source.version = NULL;
    return NULL;
}

static void announce(const load *l, double seconds)
{
    for (size_t i = 0; i < l->versions.count; i++) {
        service *s = l->versions.items[i];
        observe_log(&l->server->observer, PLUMB_LOG_INFO, "Loaded '%s', version %s, in %.2f s",
                    s->name, s->version, seconds);
        service_check_later(s);
    }
}

static plumb_error *run_load(load *l, const char *name, const entry_list *parameters)
{
    plumb_server *server = l->server;
    double start = clock_seconds();
    model_entry *entry = repository_entry(server, name);
    digest stamp;
    if (server->draining)
        return plumb_error_new(PLUMB_BUSY, "the server is stopping");
    if (!is_plain_name(name))
        return error_invalid(
            "a model's name is that of one folder, with no slash and no dot in front");
    TRY(locate(server, &l->pool, name, &l->source, &stamp));
    if (!l->source.folder && (!entry || parameters->count))
        return error_invalid(
            "this server has one file and no repository, so it can only load that again");
    TRY(take_parameters(l, parameters));
    if (l->source.folder && !path_is_folder(l->source.folder))
        return plumb_error_new(PLUMB_NOT_FOUND, "the repository has no such folder");
    TRY(repository_add(server, name, &entry));
    repository_note(server, entry, true, NULL, NULL);
    plumb_error *err = open_versions(l);
    if (!err && !(err = repository_commit(server, entry, l->versions)))
        announce(l, clock_seconds() - start);
    /* An ensemble is tried again, since what is wrong is in another model's files. */
    entry->stamp = l->step_failed ? (digest){0} : stamp;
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

static void warn(plumb_server *server, const char *name, const plumb_error *err)
{
    observe_log(&server->observer, PLUMB_LOG_WARNING, "%s%s", plumb_error_message(err),
                is_in_service(server, name) ? ". What was in service stays" : "");
}

plumb_error *repository_load(plumb_server *server, const char *name, const entry_list *parameters)
{
    plumb_error *err = load_model(server, name, parameters, NULL);
    model_entry *entry = repository_entry(server, name);
    if (err)
        warn(server, name, err);
    else if (entry)
        entry->overridden = parameters->count;
    return err;
}

plumb_error *repository_unload(plumb_server *server, const char *name, bool with_steps)
{
    model_entry *entry = repository_entry(server, name);
    service *s;
    if (!entry)
        return NULL;
    entry->is_wanted = false;
    plumb_error_free(repository_find(server, name, "", &s));
    plumb_error *err = repository_commit(server, entry, (service_list){0});
    const config_ensemble *steps = s && with_steps ? s->config->ensemble_scheduling : NULL;
    repository_note(server, entry, false, NULL, NULL);
    entry->stamp = (digest){0};
    if (s)
        observe_log(&server->observer, PLUMB_LOG_INFO, "Unloaded '%s'", name);
    for (size_t i = 0; steps && i < steps->step.count && !err; i++)
        err = repository_unload(server, steps->step.items[i]->model_name, true);
    service_release(s);
    return err;
}

/* Under explicit control, a later scan only loads again what is in service from its own files. */
static plumb_error *list_due(plumb_server *server, arena *pool, bool starting, name_list *out)
{
    const plumb_server_options *o = &server->options;
    const struct repository *r = server->repository;
    bool all = o->control != PLUMB_CONTROL_EXPLICIT;
    for (size_t i = 0; starting && i < o->load.count; i++)
        all |= strcmp(o->load.items[i], "*") == 0;
    if (all && r->root)
        return repository_folders(server, pool, out);
    for (size_t i = 0; starting && r->root && i < o->load.count; i++)
        TRY(LIST_ADD(pool, out, o->load.items[i]));
    for (size_t i = 0; i < r->entries.count; i++) {
        const model_entry *entry = r->entries.items[i];
        if (starting || (!entry->overridden && is_in_service(server, entry->name)))
            TRY(LIST_ADD(pool, out, entry->name));
    }
    return NULL;
}

static plumb_error *refresh(plumb_server *server, arena *pool, const char *name, bool starting)
{
    const model_entry *entry = repository_entry(server, name);
    const char *before =
        entry && entry->fault ? arena_string(pool, plumb_error_message(entry->fault)) : NULL;
    plumb_error *err = load_model(server, name, &(entry_list){0}, NULL);
    /* One that is added later, and fails, must not take the others out of a load balancer. */
    if (starting && repository_entry(server, name))
        repository_entry(server, name)->is_wanted = true;
    if (!err || (starting && !server->options.keep_going))
        return err;
    if (!server->draining && !(before && strstr(plumb_error_message(err), before)))
        warn(server, name, err);
    plumb_error_free(err);
    return NULL;
}

static plumb_error *scan(plumb_server *server, arena *pool, bool starting)
{
    const plumb_server_options *o = &server->options;
    const struct repository *r = server->repository;
    name_list due = {0};
    TRY(list_due(server, pool, starting, &due));
    if (starting && !due.count && o->control == PLUMB_CONTROL_NONE)
        return error_invalid("%s has no model; each has a folder, as in NAME/1/model.onnx",
                             o->path);
    for (size_t i = 0; i < due.count; i++)
        if (has_changed(server, due.items[i]))
            TRY(refresh(server, pool, due.items[i], starting));
    /* A repository that is out of reach has not been emptied. */
    if (!r->root || o->control == PLUMB_CONTROL_EXPLICIT || access(r->root, R_OK | X_OK) != 0)
        return NULL;
    for (size_t i = 0; i < r->entries.count; i++) {
        size_t at = 0;
        while (at < due.count && strcmp(due.items[at], r->entries.items[i]->name) != 0)
            at++;
        if (at == due.count)
            TRY(repository_unload(server, r->entries.items[i]->name, false));
    }
    return NULL;
}

plumb_error *repository_scan(plumb_server *server, bool starting)
{
    arena pool = {0};
    plumb_error *err = scan(server, &pool, starting);
    arena_free(&pool);
    return err;
}
