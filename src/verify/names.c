#include "verify/names.h"

#include <fnmatch.h>
#include <string.h>

#include "base/ascii.h"
#include "graph/graphdef.h"
#include "graph/onnx.h"

/* Each name that is left on one side is held against each on the other. */
enum { MOST_GUESSED_PAIRS = 1 << 20 };

typedef LIST(size_t) index_list;
typedef enum { BY_LETTERS, BY_PART, BY_POSITION } likeness;

/* What numpy.savez, or the loader of ONNX's test data, calls an array that has no name. */
static bool is_made_up(const char *name)
{
    return fnmatch("arr_[0-9]*", name, 0) == 0 || fnmatch(TEST_DATA_FILE, name, 0) == 0;
}

static size_t find_like(likeness kind, const char *name, size_t index, plumb_names b,
                        const bool *taken, const index_list *candidates)
{
    if (kind == BY_POSITION)
        return index < b.count && !taken[index] ? index : NOT_FOUND;
    if (is_made_up(name))
        return NOT_FOUND;
    for (size_t k = 0; k < candidates->count; k++) {
        size_t i = candidates->items[k];
        if (taken[i])
            continue;
        if (kind == BY_LETTERS
                ? ascii_strcasecmp(name, b.items[i]) == 0
                : ascii_strcasestr(name, b.items[i]) || ascii_strcasestr(b.items[i], name))
            return i;
    }
    return NOT_FOUND;
}

plumb_error *names_pair(arena *pool, plumb_names a, plumb_names b, const bool *exact, size_t **out)
{
    name_map places = {0};
    bool *taken;
    size_t *partners;
    TRY(ARENA_NEW(pool, taken, b.count));
    TRY(ARENA_NEW(pool, partners, a.count));
    for (size_t i = 0; i < b.count; i++)
        TRY(map_set(pool, &places, b.items[i], i));
    for (size_t i = 0; i < a.count; i++)
        if ((partners[i] = map_get(&places, a.items[i])) != NOT_FOUND)
            taken[partners[i]] = true;
    for (size_t i = 0; i < a.count; i++) {
        size_t other = partners[i] == NOT_FOUND ? map_get_any_port(&places, a.items[i]) : NOT_FOUND;
        if (other != NOT_FOUND && !taken[other])
            taken[partners[i] = other] = true;
    }
    index_list candidates = {0};
    size_t unpaired = 0;
    for (size_t i = 0; i < b.count; i++)
        if (!taken[i] && !is_made_up(b.items[i]))
            TRY(LIST_ADD(pool, &candidates, i));
    for (size_t i = 0; i < a.count; i++)
        unpaired += partners[i] == NOT_FOUND && !(exact && exact[i]);
    if (unpaired * candidates.count > MOST_GUESSED_PAIRS)
        candidates.count = 0;
    for (int kind = BY_LETTERS; kind <= BY_POSITION; kind++) {
        for (size_t i = 0; i < a.count; i++) {
            if (partners[i] == NOT_FOUND && !(exact && exact[i]))
                partners[i] = find_like((likeness)kind, a.items[i], i, b, taken, &candidates);
            if (partners[i] != NOT_FOUND)
                taken[partners[i]] = true;
        }
    }
    *out = partners;
    return NULL;
}

plumb_error *names_left_over(arena *pool, plumb_names b, const size_t *partners, size_t count,
                             name_list *out)
{
    bool *taken;
    TRY(ARENA_NEW(pool, taken, b.count));
    for (size_t i = 0; i < count; i++)
        if (partners[i] != NOT_FOUND)
            taken[partners[i]] = true;
    for (size_t i = 0; i < b.count; i++)
        if (!taken[i])
            TRY(LIST_ADD(pool, out, b.items[i]));
    return NULL;
}
