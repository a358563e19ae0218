#include "format/timing_cache.h"

#include <unistd.h>

#include "base/writer.h"
#include "format/json.h"

enum { CACHE_VERSION = 1 };

plumb_error *timing_cache_add(arena *pool, timing_cache *cache, const char *key, double seconds)
{
    if (map_has(&cache->places, key))
        return NULL;
    if (!(key = arena_string(pool, key)))
        return error_no_memory();
    TRY(LIST_ADD(pool, &cache->keys, key));
    TRY(LIST_ADD(pool, &cache->seconds, seconds));
    return map_set(pool, &cache->places, key, cache->keys.count - 1);
}

static plumb_error *read_cache(arena *pool, timing_cache *cache, arena *scratch, const char *path)
{
    json *root = NULL;
    size_t version = 0;
    blob *file;
    TRY(blob_open(path, &file));
    TRY(blob_keep(scratch, file));
    if (!file->size)
        return NULL;
    if (json_is_likely(blob_span(file)))
        TRY(json_parse(scratch, blob_span(file), NULL, &root));
    const json *timings = json_get(root, "timings", JSON_OBJECT);
    if (!timings || !json_to_size(json_get(root, "plumb_timing_cache", JSON_NUMBER), &version))
        return error_invalid("it is not a timing cache of Plumb's, and TensorRT's are of no use to "
                             "it; name another file");
    if (version != CACHE_VERSION)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the timing cache has version %zu, and this Plumb reads %d; use a "
                               "later release, or another file",
                               version, CACHE_VERSION);
    for (const json *entry = timings->first; entry; entry = entry->next) {
        if (entry->type != JSON_NUMBER || !(entry->number >= 0 && entry->number < 1e9))
            return error_invalid("the timing '%s' is no time; remove the file", entry->key);
        TRY(timing_cache_add(pool, cache, entry->key, (double)entry->number));
    }
    return NULL;
}

plumb_error *timing_cache_load(arena *pool, timing_cache *cache, const char *path)
{
    arena scratch = {0};
    plumb_error *err = access(path, F_OK) == 0 ? read_cache(pool, cache, &scratch, path) : NULL;
    arena_free(&scratch);
    return plumb_error_wrap(err, "loading %s", path);
}

plumb_error *timing_cache_save(arena *pool, timing_cache *cache, const char *path)
{
    buffer out = {0};
    TRY(timing_cache_load(pool, cache, path));
    buffer_printf(&out, "{\"plumb_timing_cache\": %d, \"timings\": {", CACHE_VERSION);
    for (size_t i = 0; i < cache->keys.count; i++) {
        buffer_puts(&out, i ? ",\n " : "\n ");
        json_add_string(&out, cache->keys.items[i]);
        buffer_puts(&out, ": ");
        json_add_number(&out, cache->seconds.items[i]);
    }
    buffer_puts(&out, "}}\n");
    return buffer_save(&out, path);
}
