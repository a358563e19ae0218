/* A hash table from names to indices, in an arena. It borrows its keys. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include "base/arena.h"

#define NOT_FOUND SIZE_MAX

/* Starts as {0}. */
typedef struct {
    struct name_slot *slots;
    size_t count, capacity;
} name_map;

plumb_error *map_set(arena *pool, name_map *map, const char *name, size_t value);
/* For a map that is not empty. */
size_t map_search(const name_map *map, const char *name);

static inline size_t map_get(const name_map *map, const char *name)
{
    return map->count ? map_search(map, name) : NOT_FOUND;
}

static inline bool map_has(const name_map *map, const char *name)
{
    return map_get(map, name) != NOT_FOUND;
}

#endif
