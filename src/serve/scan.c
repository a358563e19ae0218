/* Looking over a repository for what is to be loaded. */
#include <unistd.h>

#include "serve/repository.h"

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
