#include "base/map.h"

#include <string.h>

struct name_slot {
    const char *name;
    uint64_t hash;
    size_t value;
};

/* FNV-1a, with the high half folded in because only the low bits pick the slot. It starts from an
 * address, which differs in each process, so that no file can be made of names that collide. */
static uint64_t hash_of(const char *name)
{
    static const uint64_t basis = 0xcbf29ce484222325;
    uint64_t hash = basis ^ (uintptr_t)&basis >> 12;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3;
    return hash ^ (hash >> 32);
}

static struct name_slot *slot_for(const name_map *map, const char *name, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct name_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->name || (slot->hash == hash && strcmp(slot->name, name) == 0))
            return slot;
    }
}

static plumb_error *map_grow(arena *pool, name_map *map)
{
    name_map grown = {.count = map->count, .capacity = MAX(2 * map->capacity, 4)};
    TRY(ARENA_NEW(pool, grown.slots, grown.capacity));
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].name)
            *slot_for(&grown, map->slots[i].name, map->slots[i].hash) = map->slots[i];
    }
    *map = grown;
    return NULL;
}

plumb_error *map_set(arena *pool, name_map *map, const char *name, size_t value)
{
    if (4 * (map->count + 1) > 3 * map->capacity)
        TRY(map_grow(pool, map));
    uint64_t hash = hash_of(name);
    struct name_slot *slot = slot_for(map, name, hash);
    map->count += !slot->name;
    *slot = (struct name_slot){name, hash, value};
    return NULL;
}

size_t map_search(const name_map *map, const char *name)
{
    const struct name_slot *slot = slot_for(map, name, hash_of(name));
    return slot->name ? slot->value : NOT_FOUND;
}
