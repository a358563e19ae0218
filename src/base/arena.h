/* Memory that is freed all at once, and lists that grow in it. Not safe across threads. */
#ifndef BASE_ARENA_H
#define BASE_ARENA_H

#include "base/error.h"

/* Starts as {0}. */
typedef struct {
    struct arena_chunk *chunks;
    struct arena_cleanup *cleanups;
    char *next;
    size_t left;
} arena;

/* Runs the cleanups, last first, and leaves the arena empty and usable. */
void arena_free(arena *pool);
/* The same, but it keeps a little memory for its next use, and so must still be freed. */
void arena_reset(arena *pool);

size_t arena_size(const arena *pool);

/* These return NULL when memory runs out. Blocks are cleared. */
void *arena_array(arena *pool, size_t count, size_t size);
char *arena_text(arena *pool, const void *text, size_t size);
char *arena_string(arena *pool, const char *text);
char *arena_printf(arena *pool, const char *format, ...) PLUMB_PRINTF(2);

/* Has `release(object)` called when the arena is freed, or at once if that cannot be noted. */
plumb_error *arena_own(arena *pool, void (*release)(void *), void *object);

/* Points `pointer` at `count` new elements, or evaluates to an error. */
#define ARENA_NEW(pool, pointer, count) \
    (((pointer) = arena_array(pool, count, sizeof *(pointer))) ? NULL : error_no_memory())

#define LIST(type) \
    struct { \
        type *items; \
        size_t count, capacity; \
    }

typedef LIST(const char *) name_list;

/* Appends a value, or evaluates to an error. Earlier items may move. */
#define LIST_ADD(pool, list, ...) \
    (list_reserve(pool, list, sizeof *(list)->items) \
         ? ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count++, (plumb_error *)NULL) \
         : error_no_memory())

/* Makes room for one more item in any LIST. */
bool list_reserve(arena *pool, void *list, size_t item_size);

/* Looks at each in turn. For many look-ups there is base/map.h. */
bool names_contain(plumb_names names, const char *name);

static inline plumb_names names_of(const name_list *list)
{
    return (plumb_names){list->items, list->count};
}

#endif
