/* Dealing a product out to the threads.
 *
 * Cores are seldom equally fast, least of all in a virtual machine, and small tasks would each copy
 * their rows again. So tasks are large, and a thread that runs out takes the last panels of
 * another's. No sum depends on who computes it. */
#include <omp.h>
#include <stdatomic.h>

#include "cpu.h"

enum { PRODUCTS_A_THREAD = 100000 };

int threads_for(const cpu *device, double products)
{
    return (int)MIN(device->threads, products / PRODUCTS_A_THREAD + 1);
}

division divide(size_t rows, size_t most_rows, size_t panels, size_t matrices, int threads)
{
    size_t team = (size_t)threads;
    division d = {matrices, rows, panels, parts_of(rows, most_rows), 1, 1, threads};
    /* With many blocks, one more keeps the threads even. With few, they share each. */
    if (d.blocks >= 2 * team && round_up(d.blocks, team) <= parts_of(rows, TILE_ROWS))
        d.blocks = round_up(d.blocks, team);
    while (d.blocks * matrices * d.parts < team && d.parts < panels)
        d.parts++;
    return d;
}

/* What is left of a thread's task: the panels from `next` in this phase, and from `first` later. */
typedef struct {
    _Alignas(2 * CACHE_LINE) atomic_flag lock;
    size_t task, phase, first, next, end;
} hand;

struct dealer {
    const division *d;
    hand *hands;
    int team;
    atomic_size_t next_task;
};

static void lock(hand *h)
{
    while (atomic_flag_test_and_set_explicit(&h->lock, memory_order_acquire))
        ;
}

static void unlock(hand *h)
{
    atomic_flag_clear_explicit(&h->lock, memory_order_release);
}

static void give(hand *h, size_t task, size_t phase, size_t first, size_t end)
{
    lock(h);
    h->task = task;
    h->phase = phase;
    h->first = h->next = first;
    h->end = end;
    unlock(h);
}

/* Only panels that this phase has not come to can go, since those are done with the one before. */
static bool steal(const division *d, hand *victim, hand *thief)
{
    lock(victim);
    size_t task = victim->task, phase = victim->phase, end = victim->end,
           later = d->phases - phase - 1;
    size_t left = end - victim->next + later * (end - victim->first);
    size_t count = MIN(left / (2 * (later + 1)), end - victim->next);
    victim->end -= count;
    unlock(victim);
    if (count)
        give(thief, task, phase, end - count, end);
    return count > 0;
}

static bool refill(dealer *table, int thread)
{
    const division *d = table->d;
    size_t task = table->next_task++, part = task / d->blocks % d->parts;
    if (task < d->matrices * d->blocks * d->parts) {
        give(&table->hands[thread], task, 0, d->panels * part / d->parts,
             d->panels * (part + 1) / d->parts);
        return true;
    }
    for (int other = 1; other < table->team; other++)
        if (steal(d, &table->hands[(thread + other) % table->team], &table->hands[thread]))
            return true;
    return false;
}

bool deal_next(dealer *table, int thread, share *out)
{
    const division *d = table->d;
    hand *h = &table->hands[thread];
    for (lock(h); h->next == h->end; lock(h)) {
        bool goes_on = h->first < h->end && h->phase + 1 < d->phases;
        h->phase += goes_on;
        h->next = h->first = goes_on ? h->first : h->end;
        unlock(h);
        if (!goes_on && !refill(table, thread))
            return false;
    }
    *out = (share){.phase = h->phase, h->next, h->first, h->end};
    size_t task = h->task;
    h->next++;
    unlock(h);
    size_t block = task % d->blocks, tiles = parts_of(d->rows, TILE_ROWS);
    out->matrix = task / d->blocks / d->parts;
    out->row = tiles * block / d->blocks * TILE_ROWS;
    out->rows = MIN(tiles * (block + 1) / d->blocks * TILE_ROWS, d->rows) - out->row;
    return true;
}

void deal(const kernel *k, const plumb_launch *where, const division *d, size_t room, worker *work)
{
    int team = (int)MIN((size_t)d->threads, d->matrices * d->blocks * d->parts);
    hand hands[team];
    dealer table = {d, hands, team};
    memset(hands, 0, sizeof hands);
#pragma omp parallel num_threads(team) if (team > 1)
    work(k, where, &table, omp_get_thread_num(),
         (float *)where->scratch + (size_t)omp_get_thread_num() * room);
}
