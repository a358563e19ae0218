/* The state of a search: Polygraphy's debug replay, whose entries may hold more than it writes. */
#ifndef FORMAT_REPLAY_H
#define FORMAT_REPLAY_H

#include "base/map.h"

/* Of what Plumb adds to an entry. */
enum { REPLAY_VERSION = 1 };

typedef struct {
    const char *key;
    bool plain;  /* It holds only what Polygraphy's do. */
    int outcome; /* 0 is success. */
    size_t iteration;
    size_t nodes; /* 0 if it does not say. */
    LIST(double) figures;
    const char *note; /* May be NULL. */
} replay_entry;

/* Starts as {0}. */
typedef struct {
    LIST(replay_entry) entries;
    name_map places;
} replay;

/* Moves what an entry points to into the arena. */
plumb_error *replay_copy(arena *pool, replay_entry *entry);
/* Takes the place of any entry with its key. What it points to must last. */
plumb_error *replay_set(arena *pool, replay *all, const replay_entry *entry);
const replay_entry *replay_find(const replay *all, const char *key);

plumb_error *replay_load(arena *pool, const char *path, replay *out);
/* `extra`, which may be NULL, is written after the others. */
plumb_error *replay_save(const replay *all, const replay_entry *extra, const char *path);

#endif
