/* The file that spares a build from timing a tactic twice. */
#ifndef FORMAT_TIMING_CACHE_H
#define FORMAT_TIMING_CACHE_H

#include "base/map.h"

/* Seconds by the digest of machine, layer and tactic. Starts as {0}, and lives in one arena. */
typedef struct {
    name_map places;
    name_list keys;
    LIST(double) seconds;
} timing_cache;

/* A key that is there keeps its time. */
plumb_error *timing_cache_add(arena *pool, timing_cache *cache, const char *key, double seconds);
/* Adds what the file holds, if there is one. */
plumb_error *timing_cache_load(arena *pool, timing_cache *cache, const char *path);
/* With what the file holds by now, so that builds can share one. */
plumb_error *timing_cache_save(arena *pool, timing_cache *cache, const char *path);

#endif
