/* A model's files in the repository: where they are, what they say, and whether they have changed.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "base/path.h"
#include "format/protobuf_text.h"
#include "serve/repository.h"

enum { MOST_DIGITS = 18 };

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
        const served_version *s = entry->versions.items[v]->current;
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

/* Windows keeps no letter case, and Notepad adds .txt. The model would be served without it. */
static plumb_error *refuse_misnamed_config(arena *pool, const char *folder)
{
    name_list files = {0};
    TRY(path_glob(pool, folder, "*", &files));
    for (size_t i = 0; i < files.count; i++) {
        span name = span_of(path_name(files.items[i]));
        if (span_is_word(name, "config.pbtxt") || span_is_word(name, "config.pbtxt.txt"))
            return error_invalid("%s would not be read; name it config.pbtxt", files.items[i]);
    }
    return NULL;
}

plumb_error *source_read_config(arena *pool, model_source *source, span *text)
{
    const char *path = arena_printf(pool, "%s/config.pbtxt", source->folder);
    struct stat status;
    blob *file;
    if (!path)
        return error_no_memory();
    if (lstat(path, &status) != 0)
        return refuse_misnamed_config(pool, source->folder);
    if (status.st_size > MOST_CONFIG_BYTES)
        return error_invalid("%s is past the limit of %d bytes", path, MOST_CONFIG_BYTES);
    TRY(plumb_error_wrap(blob_open(path, &file), "%s", path));
    TRY(blob_keep(pool, file));
    *text = blob_span(file);
    return plumb_error_wrap(pbtxt_parse(pool, *text, (json **)&source->config), "config.pbtxt");
}

/* From the lowest. Like Triton it passes over a number that starts with 0. */
static plumb_error *list_versions(arena *pool, const model_source *source, name_list *out)
{
    name_list paths = {0};
    TRY(path_glob(pool, source->folder, "[0-9]*", &paths));
    for (size_t i = 0; i < paths.count; i++) {
        const char *name = path_name(paths.items[i]);
        size_t digits = strspn(name, "0123456789");
        if (!name[digits] && digits <= MOST_DIGITS && (*name != '0' || digits == 1) &&
            path_is_folder(paths.items[i]))
            TRY(LIST_ADD(pool, out, name));
    }
    return NULL;
}

static plumb_error *choose_versions(arena *pool, const name_list *all, const int_list *numbers,
                                    name_list *out)
{
    *out = (name_list){0};
    for (size_t i = 0; i < numbers->count; i++) {
        size_t at = 0;
        while (at < all->count && strtoll(all->items[at], NULL, 10) != numbers->items[i])
            at++;
        if (at == all->count)
            return error_invalid("version_policy names version %lld, which has no folder",
                                 (long long)numbers->items[i]);
        for (size_t k = 0; k < i; k++)
            if (numbers->items[k] == numbers->items[i])
                return error_invalid("version_policy names version %s twice", all->items[at]);
        TRY(LIST_ADD(pool, out, all->items[at]));
    }
    return NULL;
}

plumb_error *source_versions(arena *pool, const model_source *source, const model_config *config,
                             name_list *out)
{
    const config_versions *policy = config->version_policy;
    name_list all = {0};
    if (source->folder)
        TRY(list_versions(pool, source, &all));
    /* Without a folder the configuration's own faults are still told, and git keeps no empty one.
     */
    if (!all.count)
        TRY(LIST_ADD(pool, &all, "1"));
    if (!!policy->latest + !!policy->all + !!policy->specific > 1 ||
        (policy->latest && policy->latest->value < 1) ||
        (policy->specific && !policy->specific->values.count))
        return error_invalid("version_policy must be one of latest, all and specific, and choose "
                             "some version");
    if (policy->specific)
        return choose_versions(pool, &all, &policy->specific->values, out);
    size_t count = policy->latest ? MIN((size_t)policy->latest->value, all.count) : all.count;
    *out = (name_list){all.items + all.count - count, count};
    return NULL;
}
