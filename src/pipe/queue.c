/* A node's queue, and when a batch leaves it.
 *
 * A batch that is not full waits only while that can help: for requests that are on their way from
 * earlier nodes, or for callers that have just been answered. Without the second, two callers would
 * take turns for ever, and each would wait for the other's run as well as its own.
 *
 * A node with a delay follows Triton's rule instead: see take_after_delay. */
#include <math.h>

#include "pipe/pipe.h"

enum { GROUPS_IN_VIEW = 16, MOST_MISSES = 6 };

/* A shorter wait costs more in waking threads than it can save. */
#define LEAST_GRACE 100e-6

static const request_scheduling *scheduling_of(const job *j)
{
    static const request_scheduling usual;
    return j->flight->request ? &j->flight->request->scheduling : &usual;
}

bool queue_is_full(const pipe_node *node, const request_scheduling *scheduling)
{
    size_t alike = 0;
    for (const job *j = scheduling->most_queued ? node->queue.first : NULL; j; j = j->next)
        alike += scheduling_of(j)->priority == scheduling->priority;
    return node->queue.count + node->coming >= node->queue_size ||
           (scheduling->most_queued && alike >= scheduling->most_queued);
}

void queue_add(pipe_node *node, job *j, double now)
{
    size_t priority = scheduling_of(j)->priority;
    job **link = &node->queue.first;
    j->queued_at = now;
    node->behind += j->at->repeats;
    while (priority && *link && scheduling_of(*link)->priority <= priority)
        link = &(*link)->next;
    if (!priority || !*link) {
        jobs_add(&node->queue, j);
        return;
    }
    j->next = *link;
    *link = j;
    node->queue.count++;
}

/* Moves the job that *link points at. */
static void queue_move(pipe_node *node, job **link, job_list *to)
{
    job *j = *link;
    if (!(*link = j->next))
        node->queue.end = link;
    node->queue.count--;
    node->behind -= j->at->repeats;
    jobs_add(to, j);
}

void queue_expire(pipe_node *node, double now, job_list *expired, double *again)
{
    for (job **link = &node->queue.first; *link;) {
        if ((*link)->flight->deadline <= now) {
            queue_move(node, link, expired);
            node->stats.expired++;
        } else {
            *again = fmin(*again, (*link)->flight->deadline);
            link = &(*link)->next;
        }
    }
}

/* How long a caller may take to come again. Past half a run, it is better to start without it. */
static double grace_of(const pipe_node *node)
{
    return fmin(node->timeout, node->usual_run / 2);
}

void callers_arrive(position *root)
{
    root->returning -= root->returning > 0;
}

void callers_leave(position *root, double now)
{
    double grace = 0;
    for (size_t i = 0; root->returning && i < root->route.count; i++)
        grace = fmax(grace, grace_of(root->route.items[i]->node));
    root->returning = now - root->answered_at > grace ? 1 : root->returning + 1;
    root->answered_at = now;
}

/* Until when it may help to wait with this job. *for_callers says why. */
static double worth_waiting(const pipe_node *node, const job *oldest, double now, bool *for_callers)
{
    const position *root = oldest->at->root;
    double grace = grace_of(node), until = 0;
    *for_callers = false;
    if (node->pipe->state != PIPE_OPEN)
        return 0;
    if (node->coming > node->behind)
        until = oldest->queued_at + node->timeout;
    if (until <= now && root->returning && grace >= LEAST_GRACE && !node->impatience) {
        *for_callers = true;
        until = fmin(root->answered_at + grace,
                     fmax(oldest->queued_at, node->idle_since) + node->timeout);
    }
    /* Waiting must not be what makes it late. */
    return fmin(until, (oldest->queued_at + oldest->flight->deadline) / 2);
}

/* Each wait that brings no one doubles the number of batches that then leave without waiting. */
static void learn(pipe_node *node)
{
    if (node->awaiting) {
        node->misses = node->queue.count > node->awaiting ? 0 : MIN(node->misses + 1, MOST_MISSES);
        node->impatience = ((size_t)1 << node->misses) - 1;
    } else if (node->impatience) {
        node->impatience--;
    }
    node->awaiting = 0;
}

/* The idle one with the largest batch that `count` requests are enough for, or NULL. */
static instance *idle_for(const pipe_node *node, size_t count)
{
    instance *best = NULL;
    for (size_t i = 0; i < node->instances.count; i++) {
        instance *one = node->instances.items[i];
        if (!one->busy && one->chain->min <= count && (!best || one->chain->max > best->chain->max))
            best = one;
    }
    return best;
}

typedef struct {
    const job *oldest;
    size_t count;
} job_group;

/* In the order of their oldest jobs. It looks no further once the first is full. */
static size_t count_groups(const pipe_node *node, size_t full, job_group *groups)
{
    size_t count = 0;
    for (const job *j = node->queue.first; j && (!count || groups->count < full); j = j->next) {
        size_t i = 0;
        while (i < count && groups[i].oldest->group != j->group)
            i++;
        if (i == count && count < GROUPS_IN_VIEW)
            groups[count++] = (job_group){j};
        if (i < count)
            groups[i].count++;
    }
    return count;
}

static instance *fill_batch(pipe_node *node, instance *taker, uint64_t group, size_t most,
                            double now)
{
    learn(node);
    taker->batch = (job_list){0};
    taker->busy = true;
    node->idle--;
    for (job **link = &node->queue.first; *link && taker->batch.count < most;) {
        if ((*link)->group == group) {
            double waited = fmax(now - (*link)->queued_at, 0);
            node->stats.queue_s += waited;
            (*link)->flight->queue_s += waited;
            queue_move(node, link, &taker->batch);
        } else {
            link = &(*link)->next;
        }
    }
    return taker;
}

static bool is_preferred(const pipe_node *node, size_t rows)
{
    bool found = false;
    for (size_t i = 0; i < node->preferred.count; i++)
        found |= (size_t)node->preferred.items[i] == rows;
    return found;
}

/* The largest preferred size that can be reached leaves at once, and so does a batch to which the
 * next request cannot be added. Any other waits until its oldest has waited for the delay. */
static instance *take_after_delay(pipe_node *node, const job *first, size_t most, double now,
                                  double *again)
{
    size_t count = 0, rows = 0, preferred = 0;
    double until = INFINITY;
    for (const job *j = first; j && rows < most; j = j->next) {
        if (j->group != first->group)
            continue;
        rows += MAX(scheduling_of(j)->rows, 1);
        count += rows <= most || !count;
        preferred = rows <= most && is_preferred(node, rows) ? count : preferred;
        until = fmin(until, j->queued_at + node->delay);
    }
    if (!preferred && rows < most && until > now && node->pipe->state == PIPE_OPEN) {
        *again = fmin(*again, until);
        return NULL;
    }
    count = preferred ? preferred : count;
    instance *taker = idle_for(node, count);
    return taker ? fill_batch(node, taker, first->group, MIN(count, taker->chain->max), now) : NULL;
}

instance *queue_take(pipe_node *node, double now, double *again)
{
    job_group groups[GROUPS_IN_VIEW];
    if (!node->queue.count || !node->idle)
        return NULL;
    size_t full = idle_for(node, SIZE_MAX)->chain->max, count = count_groups(node, full, groups);
    bool awaits = false, for_callers = false;
    for (const job_group *g = groups; g < groups + count && g->oldest; g++) {
        instance *taker = node->delay >= 0 ? take_after_delay(node, g->oldest, full, now, again)
                                           : idle_for(node, g->count);
        if (!taker)
            continue;
        if (node->delay >= 0)
            return taker;
        /* A timeout of 0 turns batching off. */
        size_t most = node->timeout > 0 ? taker->chain->max : taker->chain->min;
        double until = g->count >= full ? 0 : worth_waiting(node, g->oldest, now, &for_callers);
        if (until <= now)
            return fill_batch(node, taker, g->oldest->group, most, now);
        awaits |= for_callers;
        *again = fmin(*again, until);
    }
    if (awaits && !node->awaiting)
        node->awaiting = node->queue.count;
    return NULL;
}

void queue_release(instance *ran, size_t count, double started, double now)
{
    pipe_node *node = ran->node;
    plumb_node_stats *stats = &node->stats;
    if (count) {
        node->usual_run += (now - started - node->usual_run) / (stats->batches ? 4 : 1);
        stats->batches++;
        stats->requests += count;
        stats->batch_sizes[count]++;
        stats->run_s += now - started;
    }
    ran->busy = false;
    if (node->idle++ == 0)
        node->idle_since = now;
}
