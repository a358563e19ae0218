#include "measure/generator.h"

#include <errno.h>
#include <math.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/parallel.h"
#include "base/process.h"

enum { MOST_EVENTS = 256, MOST_SENT_IN_A_ROUND = 64 };
/* Between two harvests. Checking more would take the cores that are being measured. */
enum { MOST_REPLIES = 256, MOST_REPLY_BYTES = 16 << 20 };

typedef struct lane {
    generator *owner;
    load load;
    load_link *link;
    schedule_cursor cursor;
    double next_due;
    uint64_t issued;
    shot *oldest, *newest, *spare;
    size_t flying;
    atomic_bool wants_replies;
    /* Under the lock. */
    harvest shared;
    size_t reply_bytes;
} lane;

struct generator {
    arena pool; /* Its thread's, while that runs. */
    lane *lanes;
    size_t count;
    int poller, timer, bell;
    double alarm;
    pthread_t thread;
    bool started;
    atomic_bool ceased, ended;
    pthread_mutex_t lock;
    plumb_error *failure; /* Under the lock. */
};

static void reply_free(reply *answer)
{
    buffer_free(&answer->body);
    plumb_tensors_free(answer->outputs);
}

static void keep_reply(lane *l, reply *answer)
{
    buffer_add(&l->shared.replies, answer, sizeof *answer);
    l->reply_bytes += answer->body.size;
    for (size_t i = 0; answer->outputs && i < answer->outputs->values.count; i++)
        l->reply_bytes += answer->outputs->values.items[i]->size;
    if (l->shared.replies.failed)
        reply_free(answer);
    if (l->shared.replies.size >= MOST_REPLIES * sizeof *answer ||
        l->reply_bytes >= MOST_REPLY_BYTES)
        l->wants_replies = false;
}

/* With the lock. */
static void publish(lane *l)
{
    l->shared.flying = l->flying;
    l->shared.oldest_due = l->oldest ? l->oldest->timing.due : 0;
    l->shared.has_sent_all = l->owner->ceased || (l->issued && l->issued == l->load.most_requests);
}

void shot_end(shot *s, plumb_error *refusal, reply *answer)
{
    lane *l = s->lane;
    timing *t = &s->timing;
    t->done = clock_seconds();
    t->written = fmax(t->written, t->sent);
    t->answered = t->answered ? t->answered : t->done;
    t->issued = l->issued;
    *(s->older ? &s->older->newer : &l->oldest) = s->newer;
    *(s->newer ? &s->newer->older : &l->newest) = s->older;
    l->flying--;
    pthread_mutex_lock(&l->owner->lock);
    if (refusal) {
        l->shared.errors++;
        l->shared.first_error = error_first(l->shared.first_error, refusal);
    } else {
        buffer_add(&l->shared.timings, t, sizeof *t);
    }
    if (answer) {
        answer->step = t->step;
        keep_reply(l, answer);
    }
    l->shared.waiting_since = t->done;
    pthread_mutex_unlock(&l->owner->lock);
    s->newer = l->spare;
    l->spare = s;
}

void shot_repeat(shot *s)
{
    pthread_mutex_lock(&s->lane->owner->lock);
    s->lane->shared.resent++;
    pthread_mutex_unlock(&s->lane->owner->lock);
}

static plumb_error *send_one(lane *l, double due, double now)
{
    shot *s = l->spare;
    if (s)
        l->spare = s->newer;
    else
        TRY(ARENA_NEW(&l->owner->pool, s, 1));
    *s = (shot){l->newest,
                NULL,
                l,
                {due, now, .step = l->issued++ % l->load.work->requests.inputs.count},
                l->wants_replies && !l->load.work->options->shared_memory};
    /* Without anything to compare with, one now and then shows whether they are answers at all. */
    if (s->is_checked && !l->load.work->criteria)
        l->wants_replies = false;
    *(l->newest ? &l->newest->newer : &l->oldest) = s;
    l->newest = s;
    l->flying++;
    return l->link->send(l->link, s);
}

/* Lowers *again to when there will be more to send, unless that waits for a reply. */
static plumb_error *send_due(lane *l, double *again)
{
    bool closed = l->load.plan.kind == LOAD_CLOSED, was_idle = !l->flying, is_full = false;
    size_t most = closed ? (size_t)l->load.plan.level : MOST_OUT_AT_A_RATE;
    double now = clock_seconds();
    for (size_t sent = 0; !l->owner->ceased && (!l->issued || l->issued != l->load.most_requests);
         sent++) {
        if ((is_full = l->flying >= most))
            break;
        now = sent ? clock_seconds() : now;
        if (sent == MOST_SENT_IN_A_ROUND || (!closed && l->next_due > now)) {
            *again = fmin(*again, closed ? now : l->next_due);
            break;
        }
        TRY(send_one(l, closed ? now : l->next_due, now));
        l->next_due += closed ? 0 : schedule_next_gap(&l->cursor);
    }
    if (l->link->flush)
        TRY(l->link->flush(l->link));
    /* A link that has lost its connection has ended them all, and no event will come. */
    if (is_full && l->flying < most)
        *again = now;
    pthread_mutex_lock(&l->owner->lock);
    publish(l);
    l->shared.was_full |= is_full && !closed;
    l->shared.waiting_since = was_idle ? now : l->shared.waiting_since;
    pthread_mutex_unlock(&l->owner->lock);
    return NULL;
}

/* epoll's own timeout counts whole milliseconds. */
static int set_alarm(generator *g, double when)
{
    if (when <= clock_seconds())
        return 0;
    if (isfinite(when) && when != g->alarm) {
        struct itimerspec at = {.it_value = {(time_t)when, (long)((when - floor(when)) * 1e9)}};
        timerfd_settime(g->timer, TFD_TIMER_ABSTIME, &at, NULL);
        g->alarm = when;
    } else if (isfinite(when) && when - clock_seconds() < 1e-6) {
        return 0; /* It may have rung already, within the rounding. */
    }
    return -1;
}

static plumb_error *run_round(generator *g)
{
    struct epoll_event events[MOST_EVENTS];
    double again = INFINITY;
    for (size_t i = 0; i < g->count; i++)
        TRY(send_due(&g->lanes[i], &again));
    int count = epoll_wait(g->poller, events, MOST_EVENTS, set_alarm(g, again));
    if (count < 0 && errno != EINTR)
        return error_errno("cannot wait for replies");
    for (int i = 0; i < count; i++) {
        watcher *w = events[i].data.ptr;
        if (w)
            TRY(w->ready(w, events[i].events));
    }
    return NULL;
}

static void *run(void *argument)
{
    generator *g = argument;
    plumb_error *err = NULL;
    double now = clock_seconds();
    for (lane *l = g->lanes; l < g->lanes + g->count; l++)
        l->next_due = now + (l->load.plan.kind == LOAD_CLOSED ? 0 : schedule_next_gap(&l->cursor));
    while (!err && !g->ended)
        err = run_round(g);
    pthread_mutex_lock(&g->lock);
    g->failure = err;
    pthread_mutex_unlock(&g->lock);
    return NULL;
}

static void release_generator(void *object)
{
    generator *g = object;
    g->ended = true;
    if (g->started) {
        eventfd_write(g->bell, 1);
        pthread_join(g->thread, NULL);
    }
    arena_free(&g->pool);
    for (size_t i = 0; i < g->count; i++)
        harvest_free(&g->lanes[i].shared);
    const int descriptors[] = {g->poller, g->timer, g->bell};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    plumb_error_free(g->failure);
}

plumb_error *generator_start(arena *pool, const load *loads, size_t count, generator **out)
{
    static link_opener *const openers[] = {
        [VIA_HTTP] = http_link_open, [VIA_GRPC] = grpc_link_open, [VIA_CALL] = call_link_open};
    struct epoll_event wake = {EPOLLIN | EPOLLET};
    lane *lanes;
    TRY(ARENA_NEW(pool, lanes, count));
    TRY(ARENA_NEW(pool, *out, 1));
    generator *g = *out;
    *g = (generator){.lanes = lanes,
                     count,
                     epoll_create1(EPOLL_CLOEXEC),
                     timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                     eventfd(0, EFD_CLOEXEC),
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(arena_own(pool, release_generator, g));
    if (epoll_ctl(g->poller, EPOLL_CTL_ADD, g->timer, &wake) != 0 ||
        epoll_ctl(g->poller, EPOLL_CTL_ADD, g->bell, &wake) != 0)
        return error_errno("cannot wait for replies");
    for (size_t i = 0; i < count; i++) {
        lanes[i] = (lane){g, loads[i], .cursor = {&lanes[i].load.plan}, .wants_replies = true};
        TRY(openers[loads[i].work->to->via](&g->pool, loads[i].work, g->poller, &lanes[i].link));
    }
    g->started = thread_start("plumb-load", run, g, &g->thread);
    return g->started ? NULL : plumb_error_new(PLUMB_NO_MEMORY, "no more threads can be started");
}

static void harvest_clear(harvest *h)
{
    for (size_t i = 0; i < h->replies.size / sizeof(reply); i++)
        reply_free((reply *)h->replies.data + i);
    buffer_clear(&h->replies);
    buffer_clear(&h->timings);
}

void harvest_free(harvest *h)
{
    harvest_clear(h);
    buffer_free(&h->replies);
    buffer_free(&h->timings);
    plumb_error_free(h->first_error);
    *h = (harvest){0};
}

plumb_error *generator_harvest(generator *g, size_t index, harvest *into)
{
    lane *l = &g->lanes[index];
    harvest_clear(into);
    harvest before = *into;
    pthread_mutex_lock(&g->lock);
    *into = l->shared;
    l->shared.timings = before.timings;
    l->shared.replies = before.replies;
    l->shared.first_error = NULL;
    l->reply_bytes = 0;
    l->wants_replies = true;
    plumb_error *err = error_copy(g->failure);
    pthread_mutex_unlock(&g->lock);
    into->first_error = error_first(before.first_error, into->first_error);
    return err ? err : error_first(buffer_error(&into->timings), buffer_error(&into->replies));
}

double generator_cease(generator *g)
{
    struct timespec used = {0};
    clockid_t clock;
    if (pthread_getcpuclockid(g->thread, &clock) == 0)
        clock_gettime(clock, &used);
    g->ceased = true;
    eventfd_write(g->bell, 1);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}
