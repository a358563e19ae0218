/* Chooses where each run of a sweep fails. To fail every operation of a job in turn takes the
 * square of its time, and most are the same step on another node or name. So an operation fails
 * only if its call stack holds a chain of calls that no failure has come back through yet. */
#ifndef INJECTOR_SWEEP_H
#define INJECTOR_SWEEP_H

#include <execinfo.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DEEPEST_STACK = 64, KNOWN_CHAINS = 1 << 17 };

/* Starts cleared. Several threads and processes may share one. */
typedef struct {
    long chain; /* How many calls in a row make one. With 0, every operation fails in turn. */
    long lasts; /* Whether all operations after the chosen one fail too. */
    long skip;  /* Earlier runs have dealt with so many. */
    atomic_long passed, struck_at;
    uint64_t stack[DEEPEST_STACK]; /* Of the chosen one, for addr2line. It ends with 0. */
    _Atomic uint32_t known[KNOWN_CHAINS];
} sweep;

/* The linker's names for where the program's own code lies. */
extern const char program_start[] __asm__("__executable_start"), program_end[] __asm__("etext");

static inline bool sweep_learns(sweep *s, const uint64_t *calls, size_t count)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = ((hash ^ hash >> 29) + calls[i]) * 0x9e3779b97f4a7c15U;
    for (size_t slot = hash >> 40;; slot++) {
        uint32_t held = 0, mark = (uint32_t)(hash >> 8) | 1;
        if (atomic_compare_exchange_strong(&s->known[slot % KNOWN_CHAINS], &held, mark))
            return true;
        if (held == mark)
            return false;
    }
}

static inline bool sweep_strikes(sweep *s)
{
    if (s->struck_at)
        return s->lasts;
    long nth = ++s->passed, none = 0;
    if (nth <= s->skip)
        return false;
    void *frames[DEEPEST_STACK];
    uint64_t calls[DEEPEST_STACK] = {0};
    size_t count = 0, found = (size_t)backtrace(frames, DEEPEST_STACK - 1);
    for (size_t i = 0; i < found; i++)
        if ((const char *)frames[i] >= program_start && (const char *)frames[i] < program_end)
            calls[count++] = (uint64_t)((const char *)frames[i] - program_start - 1);
    size_t chain = (size_t)s->chain < count ? (size_t)s->chain : count;
    bool is_new = !s->chain;
    for (size_t i = 0; s->chain && i + chain <= count; i++)
        is_new |= sweep_learns(s, calls + i, chain);
    if (!is_new || !atomic_compare_exchange_strong(&s->struck_at, &none, nth))
        return false;
    for (size_t i = 0; i < DEEPEST_STACK; i++)
        s->stack[i] = calls[i];
    return true;
}

#endif
