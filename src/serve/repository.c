#include "serve/repository.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

static plumb_error *add_lone_file(plumb_server *server, const char *path)
{
    const plumb_server_options *o = &server->options;
    const char *name = path_name(path), *dot = strrchr(name, '.');
    model_entry *entry;
    if (o->load.count && strcmp(o->load.items[0], "*") != 0)
        return error_invalid("--load-model is for a repository, and %s is one model", path);
    name = arena_text(&server->pool, name, dot && dot > name ? (size_t)(dot - name) : strlen(name));
    return name ? repository_add(server, name, &entry) : error_no_memory();
}

plumb_error *repository_open(plumb_server *server)
{
    const plumb_server_options *o = &server->options;
    if (access(o->path, R_OK) != 0)
        return error_errno("cannot open %s", o->path);
    TRY(ARENA_NEW(&server->pool, server->repository, 1));
    /* Whether an ensemble is ready is asked with the lock, and looks up its steps. */
    server->repository->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    if (!path_is_folder(o->path))
        return add_lone_file(server, o->path);
    const char *config = arena_printf(&server->pool, "%s/config.pbtxt", o->path);
    name_list own = {0};
    TRY(path_glob(&server->pool, o->path, "[0-9]*/model.*", &own));
    if (own.count || (config && access(config, F_OK) == 0))
        return error_invalid("%s is one model's folder; serve the folder above it", o->path);
    if (o->max_batch_size || o->instances || o->max_queue_delay_s > 0)
        return error_invalid("the flags for batching and instances are for a lone model; in a "
                             "repository each config.pbtxt says those");
    server->repository->root = o->path;
    return config ? NULL : error_no_memory();
}

void repository_close(plumb_server *server)
{
    struct repository *r = server->repository;
    for (size_t i = 0; r && i < r->entries.count; i++) {
        model_entry *entry = r->entries.items[i];
        for (size_t v = 0; v < entry->versions.count; v++) {
            served_version_release(entry->versions.items[v]->current);
            plumb_error_free(entry->versions.items[v]->fault);
            arena_free(&entry->versions.items[v]->pool);
        }
        plumb_error_free(entry->fault);
    }
    if (r)
        arena_free(&r->pool);
}

model_entry *repository_entry(plumb_server *server, const char *name)
{
    const struct repository *r = server->repository;
    size_t place = map_get(&r->places, name);
    return place == NOT_FOUND ? NULL : r->entries.items[place];
}

static plumb_error *add_entry(struct repository *r, const char *name, model_entry **out)
{
    TRY(ARENA_NEW(&r->pool, *out, 1));
    if (!((*out)->name = arena_string(&r->pool, name)))
        return error_no_memory();
    TRY(LIST_ADD(&r->pool, &r->entries, *out));
    return map_set(&r->pool, &r->places, (*out)->name, r->entries.count - 1);
}

plumb_error *repository_add(plumb_server *server, const char *name, model_entry **out)
{
    if ((*out = repository_entry(server, name)))
        return NULL;
    pthread_mutex_lock(&server->repository->lock);
    plumb_error *err = add_entry(server->repository, name, out);
    pthread_mutex_unlock(&server->repository->lock);
    return err;
}

static plumb_error *find_record(arena *pool, model_entry *entry, const char *version,
                                version_record **out)
{
    int64_t number = strtoll(version, NULL, 10);
    for (size_t i = 0; i < entry->versions.count; i++)
        if ((*out = entry->versions.items[i])->number == number)
            return NULL;
    TRY(ARENA_NEW(pool, *out, 1));
    (*out)->number = number;
    if (!((*out)->version = arena_string(pool, version)))
        return error_no_memory();
    TRY(LIST_ADD(pool, &entry->versions, *out));
    size_t at = entry->versions.count - 1;
    for (; at && entry->versions.items[at - 1]->number > number; at--)
        entry->versions.items[at] = entry->versions.items[at - 1];
    entry->versions.items[at] = *out;
    return NULL;
}

bool repository_is_step(const plumb_server *server, const char *name, const char *version)
{
    const struct repository *r = server->repository;
    bool found = false;
    for (size_t i = 0; i < r->entries.count; i++) {
        for (size_t v = 0; v < r->entries.items[i]->versions.count; v++) {
            const served_version *s = r->entries.items[i]->versions.items[v]->current;
            found |= s && ensemble_has_step(s, name, version);
        }
    }
    return found;
}

static void hurry(const served_version *s)
{
    if (s && s->pipe)
        pipe_hurry(s->pipe);
}

void repository_hurry(plumb_server *server)
{
    struct repository *r = server->repository;
    pthread_mutex_lock(&r->lock);
    for (size_t i = 0; i < r->entries.count; i++)
        for (size_t v = 0; v < r->entries.items[i]->versions.count; v++)
            hurry(r->entries.items[i]->versions.items[v]->current);
    pthread_mutex_unlock(&r->lock);
}

plumb_error *repository_commit(plumb_server *server, model_entry *entry,
                               served_version_list versions)
{
    struct repository *r = server->repository;
    plumb_error *err = NULL;
    pthread_mutex_lock(&r->lock);
    for (size_t i = 0; i < versions.count && !err; i++)
        err = find_record(&r->pool, entry, versions.items[i]->version, &versions.items[i]->record);
    for (size_t i = 0; i < entry->versions.count && !err; i++) {
        version_record *record = entry->versions.items[i];
        served_version *next = NULL;
        for (size_t k = 0; k < versions.count; k++)
            next = versions.items[k]->record == record ? versions.items[k] : next;
        if (!next && versions.count && repository_is_step(server, entry->name, record->version))
            continue;
        hurry(record->current);
        served_version_release(record->current);
        plumb_error_free(record->fault);
        record->current = served_version_retain(next);
        record->fault = NULL;
    }
    pthread_mutex_unlock(&r->lock);
    return err;
}

void repository_note(plumb_server *server, model_entry *entry, bool loading, const char *version,
                     plumb_error *fault)
{
    struct repository *r = server->repository;
    version_record *record = NULL;
    pthread_mutex_lock(&r->lock);
    entry->loading = loading;
    if (!loading) {
        plumb_error_free(entry->fault);
        entry->fault = fault;
    }
    plumb_error *err = version && fault ? find_record(&r->pool, entry, version, &record) : NULL;
    if (record && !err) {
        plumb_error_free(record->fault);
        record->fault = error_copy(fault);
    }
    pthread_mutex_unlock(&r->lock);
    plumb_error_free(err);
}

static served_version *highest(const model_entry *entry, const char *version)
{
    served_version *found = NULL;
    for (size_t i = 0; entry && i < entry->versions.count; i++) {
        const version_record *record = entry->versions.items[i];
        if (record->current && (!*version || strcmp(record->version, version) == 0))
            found = record->current;
    }
    return found;
}

/* Scripts that were written for Triton look for its first words. */
static plumb_error *unknown_model(const model_entry *entry, const char *name, const char *version)
{
    const char *format = !entry ? "Request for unknown model: '%.200s' is not found"
                         : highest(entry, "")
                             ? "Request for unknown model: '%.200s' version %.20s is not found"
                             : "Request for unknown model: '%.200s' has no available versions";
    return plumb_error_new(PLUMB_NOT_FOUND, format, name, version);
}

plumb_error *repository_find(plumb_server *server, const char *name, const char *version,
                             served_version **out)
{
    pthread_mutex_lock(&server->repository->lock);
    const model_entry *entry = repository_entry(server, name);
    *out = served_version_retain(highest(entry, version));
    plumb_error *err = *out ? NULL : unknown_model(entry, name, version);
    pthread_mutex_unlock(&server->repository->lock);
    return err;
}

plumb_error *repository_find_on_trial(plumb_server *server, const char *name, const char *version,
                                      served_version **out)
{
    served_version_list trial = server->repository->on_trial;
    served_version *found = NULL;
    for (size_t i = 0; i < trial.count; i++) {
        served_version *s = trial.items[i];
        if (strcmp(s->name, name) == 0 &&
            (*version ? strcmp(s->version, version) == 0
                      : !found || strverscmp(s->version, found->version) > 0))
            found = s;
    }
    *out = served_version_retain(found);
    return found ? NULL : repository_find(server, name, version, out);
}

plumb_error *repository_list(plumb_server *server, arena *pool, const char *name,
                             served_version_list *out)
{
    struct repository *r = server->repository;
    plumb_error *err = NULL;
    *out = (served_version_list){0};
    pthread_mutex_lock(&r->lock);
    for (size_t i = 0; i < r->entries.count; i++) {
        const model_entry *entry = r->entries.items[i];
        for (size_t v = 0; (!*name || strcmp(name, entry->name) == 0) && v < entry->versions.count;
             v++) {
            served_version *s = entry->versions.items[v]->current;
            if (s && !err && !(err = served_version_keep(pool, served_version_retain(s))))
                err = LIST_ADD(pool, out, s);
        }
    }
    if (!err && *name && !out->count)
        err = unknown_model(repository_entry(server, name), name, "");
    pthread_mutex_unlock(&r->lock);
    return err;
}

bool repository_is_ready(plumb_server *server)
{
    struct repository *r = server->repository;
    bool ready = true;
    pthread_mutex_lock(&r->lock);
    for (size_t i = 0; i < r->entries.count; i++) {
        const model_entry *entry = r->entries.items[i];
        const served_version *s = entry->is_wanted ? highest(entry, "") : NULL;
        ready &= s ? ensemble_is_ready(s) : !entry->is_wanted;
    }
    pthread_mutex_unlock(&r->lock);
    return !server->draining && (ready || server->options.always_ready);
}

plumb_error *repository_folders(const plumb_server *server, arena *pool, name_list *out)
{
    const struct repository *r = server->repository;
    name_list paths = {0};
    *out = (name_list){0};
    if (r->root)
        TRY(path_glob(pool, r->root, "*", &paths));
    for (size_t i = 0; i < paths.count; i++)
        if (path_is_folder(paths.items[i]) && strcmp(path_name(paths.items[i]), "lost+found") != 0)
            TRY(LIST_ADD(pool, out, path_name(paths.items[i])));
    return NULL;
}

static plumb_error *add_to_index(arena *pool, index_entry row, const plumb_error *fault,
                                 part_list *out)
{
    index_entry *copy;
    TRY(ARENA_NEW(pool, copy, 1));
    *copy = row;
    if (fault && !(copy->reason = arena_string(pool, plumb_error_message(fault))))
        return error_no_memory();
    return LIST_ADD(pool, &out->values, copy);
}

static plumb_error *index_entry_rows(arena *pool, const model_entry *entry, bool only_ready,
                                     part_list *out)
{
    const char *absent = entry->loading ? "LOADING" : "UNAVAILABLE";
    if (!entry->versions.count && !only_ready)
        TRY(add_to_index(pool, (index_entry){.name = entry->name, .state = absent}, entry->fault,
                         out));
    for (size_t i = 0; i < entry->versions.count; i++) {
        const version_record *record = entry->versions.items[i];
        bool ready = record->current && ensemble_is_ready(record->current);
        index_entry row = {.name = entry->name,
                           record->version,
                           ready ? "READY" : absent,
                           ready             ? ""
                           : record->current ? "one of its steps is not in service"
                                             : "unloaded"};
        if (ready || !only_ready)
            TRY(add_to_index(pool, row, record->current ? NULL : record->fault, out));
    }
    return NULL;
}

static int by_name(const void *a, const void *b)
{
    const index_entry *x = *(const index_entry *const *)a, *y = *(const index_entry *const *)b;
    int order = strcmp(x->name, y->name);
    return order || !x->version || !y->version ? order : strverscmp(x->version, y->version);
}

plumb_error *repository_index(plumb_server *server, arena *pool, bool only_ready, part_list *out)
{
    struct repository *r = server->repository;
    name_list folders = {0};
    plumb_error *err = only_ready ? NULL : repository_folders(server, pool, &folders);
    pthread_mutex_lock(&r->lock);
    for (size_t i = 0; i < r->entries.count && !err; i++)
        err = index_entry_rows(pool, r->entries.items[i], only_ready, out);
    for (size_t i = 0; i < folders.count && !err; i++)
        if (!repository_entry(server, folders.items[i]))
            err = add_to_index(pool, (index_entry){.name = folders.items[i]}, NULL, out);
    pthread_mutex_unlock(&r->lock);
    if (out->values.count)
        qsort((void *)out->values.items, out->values.count, sizeof(void *), by_name);
    return err;
}

bool repository_serves(plumb_server *server, const char *name)
{
    return highest(repository_entry(server, name), "");
}
