#include "base/arena.h"

#include <stdarg.h>
#include <string.h>

#include "base/fault.h"
#include "base/memory.h"
#include "base/text.h"

/* Under ASan every block gets a chunk of its own, so that overruns are seen. */
#ifdef __SANITIZE_ADDRESS__
enum { FIRST_CHUNK = 1, LARGEST_CHUNK = 1, LARGEST_KEPT = 0 };
#else
enum { FIRST_CHUNK = 1024, LARGEST_CHUNK = 16 << 20, LARGEST_KEPT = 16 << 10 };
#endif

/* The kernel grants memory that it lacks, and kills the process that fills it. A small file can
 * decode to a hundred times its size, so a large arena stops this far short of that. */
enum { SMALLEST_CHECKED = 16 << 20, LEFT_FREE = 32 << 20 };

struct arena_chunk {
    struct arena_chunk *previous;
    size_t size;
    max_align_t data[];
};

struct arena_cleanup {
    struct arena_cleanup *previous;
    void (*release)(void *);
    void *object;
};

void arena_free(arena *pool)
{
    /* The arena may itself live in one of its chunks. */
    arena old = *pool;
    *pool = (arena){0};
    for (struct arena_cleanup *c = old.cleanups; c; c = c->previous)
        c->release(c->object);
    while (old.chunks) {
        struct arena_chunk *previous = old.chunks->previous;
        memory_free(old.chunks);
        old.chunks = previous;
    }
}

void arena_reset(arena *pool)
{
    struct arena_chunk *kept = pool->chunks;
    if (!kept || kept->size > LARGEST_KEPT) {
        arena_free(pool);
        return;
    }
    size_t used = kept->size - pool->left;
    pool->chunks = kept->previous;
    arena_free(pool);
    kept->previous = NULL;
    *pool = (arena){kept, NULL, memset(kept->data, 0, used), kept->size};
}

size_t arena_size(const arena *pool)
{
    size_t size = 0;
    for (const struct arena_chunk *chunk = pool->chunks; chunk; chunk = chunk->previous)
        size += chunk->size;
    return size;
}

__attribute__((noinline)) static bool add_chunk(arena *pool, size_t bytes)
{
    size_t usual = pool->chunks ? MIN(2 * pool->chunks->size, LARGEST_CHUNK) : FIRST_CHUNK;
    size_t room = MAX(bytes, usual);
    if (room >= SMALLEST_CHECKED && room + LEFT_FREE > memory_available())
        return false;
    struct arena_chunk *chunk = memory_zeroed(1, sizeof *chunk + room);
    if (!chunk)
        return false;
    memory_prefer_huge_pages(chunk, room);
    chunk->previous = pool->chunks;
    chunk->size = room;
    pool->chunks = chunk;
    pool->next = (char *)chunk->data;
    pool->left = room;
    return true;
}

void *arena_array(arena *pool, size_t count, size_t size)
{
    const size_t align = _Alignof(max_align_t);
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2 ||
        fault_strikes(FAULT_ALLOC))
        return NULL;
    bytes = MAX((bytes + align - 1) / align * align, align);
    if (bytes > pool->left && !add_chunk(pool, bytes))
        return NULL;
    void *block = pool->next;
    pool->next += bytes;
    pool->left -= bytes;
    return block;
}

char *arena_text(arena *pool, const void *text, size_t size)
{
    char *copy = arena_array(pool, size + 1, 1);
    if (copy && size)
        memcpy(copy, text, size);
    return copy;
}

char *arena_string(arena *pool, const char *text)
{
    return arena_text(pool, text, strlen(text));
}

char *arena_printf(arena *pool, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = text_format(NULL, 0, format, args);
    va_end(args);
    char *text = size < 0 ? NULL : arena_array(pool, (size_t)size + 1, 1);
    if (text) {
        va_start(args, format);
        text_format(text, (size_t)size + 1, format, args);
        va_end(args);
    }
    return text;
}

plumb_error *arena_own(arena *pool, void (*release)(void *), void *object)
{
    struct arena_cleanup *cleanup = arena_array(pool, 1, sizeof *cleanup);
    if (!cleanup) {
        release(object);
        return error_no_memory();
    }
    *cleanup = (struct arena_cleanup){pool->cleanups, release, object};
    pool->cleanups = cleanup;
    return NULL;
}

bool list_reserve(arena *pool, void *list, size_t item_size)
{
    LIST(void) any;
    memcpy(&any, list, sizeof any);
    if (any.count < any.capacity)
        return true;
    any.capacity = MAX(2 * any.count, 2);
    void *items = arena_array(pool, any.capacity, item_size);
    if (!items)
        return false;
    if (any.count)
        memcpy(items, any.items, any.count * item_size);
    any.items = items;
    memcpy(list, &any, sizeof any);
    return true;
}

bool names_contain(plumb_names names, const char *name)
{
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}
