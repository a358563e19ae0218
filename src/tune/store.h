/* Measurements that outlast a search, in SQLite. Each change is on disk when its call returns. */
#ifndef TUNE_STORE_H
#define TUNE_STORE_H

#include "base/blob.h"

#define STORE_NAME "measurements.db"

typedef struct store store;

/* Digests of the model's contents, of all else that was set, and of the machine and its software.
 */
typedef struct {
    const char *model, *settings, *machine;
} store_key;

/* The arena closes it. With `create`, it and its folder are made if they are missing. */
plumb_error *store_open(arena *pool, const char *path, bool create, store **out);
/* Whether a file starts as SQLite's do. */
bool store_is_likely(span file);

/* The text is JSON, and in the arena. It is NULL if there is none. */
plumb_error *store_get(store *s, arena *pool, const store_key *key, const char **out);
plumb_error *store_put(store *s, const store_key *key, const char *text);

/* The JSON report of the search so far, which replaces the last one of that subject. */
plumb_error *store_put_report(store *s, const char *subject, const char *text);
/* The one that was put last, or NULL. */
plumb_error *store_last_report(store *s, arena *pool, const char **out);

#endif
