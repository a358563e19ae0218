/* Looking over a repository for what is to be loaded. */
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/path.h"
#include "serve/repository.h"

/* A poll leaves files alone that are younger than this, or than its period: more may be coming. */
#define SETTLING_S 2.0

static plumb_error *stamp_path(arena *pool, const char *path, int depth, file_stamp *out)
{
    struct stat status;
    name_list inside = {0};
    digest_add_text(&out->hash, path);
    if (stat(path, &status) != 0)
        return NULL;
    if (S_ISDIR(status.st_mode) && depth < DEEPEST_FOLDER)
        TRY(path_glob(pool, path, "*", &inside));
    for (size_t i = 0; i < inside.count; i++)
        TRY(stamp_path(pool, inside.items[i], depth + 1, out));
    const int64_t facts[] = {status.st_size, (int64_t)status.st_ino, status.st_ctim.tv_sec,
                             status.st_ctim.tv_nsec};
    if (!S_ISDIR(status.st_mode))
        digest_take(&out->hash, (span){(const uint8_t *)facts, sizeof facts});
    out->newest = MAX(out->newest, (double)facts[2] + (double)facts[3] / 1e9);
    return NULL;
}

plumb_error *source_locate(plumb_server *server, arena *pool, const char *name, model_source *out,
                           file_stamp *stamp)
{
    const char *root = server->repository->root, *saved[2] = {0};
    *out = (model_source){name, .file = root ? NULL : server->options.path};
    *stamp = (file_stamp){0};
    if (root && !(out->home = out->folder = arena_printf(pool, "%s/%s", root, name)))
        return error_no_memory();
    if (!root)
        plumb_error_free(trial_find(pool, out, &saved[0], &saved[1]));
    for (size_t i = 0; i < COUNT_OF(saved); i++)
        TRY(saved[i] ? stamp_path(pool, saved[i], 0, stamp) : NULL);
    return stamp_path(pool, root ? out->folder : out->file, 0, stamp);
}

plumb_error *source_stamp_models(arena *pool, const model_entry *entry, file_stamp *out)
{
    *out = (file_stamp){0};
    for (size_t v = 0; entry && v < entry->versions.count; v++) {
        const service *s = entry->versions.items[v]->current;
        for (size_t i = 0; s && i < s->files.count; i++)
            TRY(stamp_path(pool, s->files.items[i], 0, out));
    }
    return NULL;
}

bool source_has_changed(plumb_server *server, const char *name, bool *is_settling)
{
    const model_entry *entry = repository_entry(server, name);
    file_stamp own = {0}, models = {0};
    arena pool = {0};
    model_source source;
    struct timespec now;
    plumb_error *err = source_locate(server, &pool, name, &source, &own);
    err = err ? err : source_stamp_models(&pool, entry, &models);
    bool changed = err || !entry || memcmp(&own.hash, &entry->stamp, sizeof own.hash) != 0 ||
                   memcmp(&models.hash, &entry->others, sizeof own.hash) != 0;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (double)now.tv_sec + (double)now.tv_nsec / 1e9 - MAX(own.newest, models.newest);
    if (is_settling)
        *is_settling = age > -SETTLING_S && age < MIN(server->options.poll_s, SETTLING_S);
    plumb_error_free(err);
    arena_free(&pool);
    return changed;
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
        if (starting || (!entry->overridden && repository_serves(server, entry->name)))
            TRY(LIST_ADD(pool, out, entry->name));
    }
    return NULL;
}

static plumb_error *refresh(plumb_server *server, arena *pool, const char *name, bool starting)
{
    const model_entry *entry = repository_entry(server, name);
    const char *before =
        entry && entry->fault ? arena_string(pool, plumb_error_message(entry->fault)) : NULL;
    plumb_error *err = repository_load(server, name, &(entry_list){0});
    if (!err || (starting && !server->options.keep_going))
        return err;
    if (!server->draining && !(before && strstr(plumb_error_message(err), before)))
        repository_warn(server, name, err);
    plumb_error_free(err);
    return NULL;
}

static plumb_error *scan(plumb_server *server, arena *pool, scan_kind kind)
{
    const plumb_server_options *o = &server->options;
    const struct repository *r = server->repository;
    bool starting = kind == SCAN_FIRST;
    name_list due = {0};
    TRY(list_due(server, pool, starting, &due));
    if (starting && !due.count && o->control == PLUMB_CONTROL_NONE)
        return error_invalid("%s has no model; each has a folder, as in NAME/1/model.onnx",
                             o->path);
    for (size_t i = 0; i < due.count; i++) {
        const model_entry *entry = repository_entry(server, due.items[i]);
        bool is_settling;
        if ((source_has_changed(server, due.items[i], &is_settling) ||
             (entry && entry->step_failed)) &&
            !(kind == SCAN_POLL && is_settling))
            TRY(refresh(server, pool, due.items[i], starting));
        /* One that is added later, and fails, must not take the others out of a load balancer. */
        if (starting && repository_entry(server, due.items[i]))
            repository_entry(server, due.items[i])->is_wanted = true;
    }
    /* A repository that is out of reach has not been emptied. */
    if (!r->root || o->control == PLUMB_CONTROL_EXPLICIT || access(r->root, R_OK | X_OK) != 0)
        return NULL;
    name_map present = {0};
    for (size_t i = 0; i < due.count; i++)
        TRY(map_set(pool, &present, due.items[i], i));
    for (size_t i = 0; i < r->entries.count; i++)
        if (!map_has(&present, r->entries.items[i]->name))
            TRY(repository_unload(server, r->entries.items[i]->name, false));
    return NULL;
}

plumb_error *repository_scan(plumb_server *server, scan_kind kind)
{
    arena pool = {0};
    plumb_error *err = scan(server, &pool, kind);
    arena_free(&pool);
    return err;
}
