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
/* Between two collections. Checking more would take the cores that are being measured. */
enum { MOST_REPLIES = 256, MOST_REPLY_BYTES = 16 << 20 };

typedef struct load_state {
    generator *owner;
    load load;
    load_link *link;
    schedule_cursor cursor;
    double next_due;
    uint64_t issued;
    sent_request *oldest, *newest, *spare;
    size_t in_flight;
    atomic_bool wants_replies;
    /* Under the lock. */
    load_progress shared;
    size_t reply_bytes;
} load_state;

struct generator {
    arena pool; /* Its thread's, while that runs. */
    load_state *states;
    size_t count;
    int poller, timer, bell;
    double alarm;
    pthread_t thread;
    bool started;
    atomic_bool sends_no_more, ended;
    pthread_mutex_t lock;
    plumb_error *failure; /* Under the lock. */
};

static void reply_free(reply *answer)
{
    buffer_free(&answer->body);
    plumb_tensors_free(answer->outputs);
}

static void keep_reply(load_state *l, reply *answer)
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
static void publish(load_state *l)
{
    l->shared.in_flight = l->in_flight;
    l->shared.oldest_due = l->oldest ? l->oldest->timing.due : 0;
    l->shared.has_sent_all =
        l->owner->sends_no_more || (l->issued && l->issued == l->load.most_requests);
}

void sent_request_end(sent_request *r, plumb_error *refusal, reply *answer)
{
    load_state *l = r->state;
    timing *t = &r->timing;
    t->done = clock_seconds();
    t->written = fmax(t->written, t->sent);
    t->answered = t->answered ? t->answered : t->done;
    t->issued = l->issued;
    *(r->older ? &r->older->newer : &l->oldest) = r->newer;
    *(r->newer ? &r->newer->older : &l->newest) = r->older;
    l->in_flight--;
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
    r->newer = l->spare;
    l->spare = r;
}

void sent_request_repeat(sent_request *r)
{
    pthread_mutex_lock(&r->state->owner->lock);
    r->state->shared.resent++;
    pthread_mutex_unlock(&r->state->owner->lock);
}

static plumb_error *send_one(load_state *l, double due, double now)
{
    sent_request *r = l->spare;
    if (r)
        l->spare = r->newer;
    else
        TRY(ARENA_NEW(&l->owner->pool, r, 1));
    *r = (sent_request){l->newest,
                        NULL,
                        l,
                        {due, now, .step = l->issued++ % l->load.work->requests.inputs.count},
                        l->wants_replies && !l->load.work->options->shared_memory};
    /* Without anything to compare with, one now and then shows whether they are answers at all. */
    if (r->is_checked && !l->load.work->criteria)
        l->wants_replies = false;
    *(l->newest ? &l->newest->newer : &l->oldest) = r;
    l->newest = r;
    l->in_flight++;
    return l->link->send(l->link, r);
}

/* Lowers *again to when there will be more to send, unless that waits for a reply. */
static plumb_error *send_due(load_state *l, double *again)
{
    bool closed = l->load.plan.kind == LOAD_CLOSED, was_idle = !l->in_flight, is_full = false;
    size_t most = closed ? (size_t)l->load.plan.level : MOST_OUT_AT_A_RATE;
    double now = clock_seconds();
    for (size_t sent = 0;
         !l->owner->sends_no_more && (!l->issued || l->issued != l->load.most_requests); sent++) {
        if ((is_full = l->in_flight >= most))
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
    if (is_full && l->in_flight < most)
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
        TRY(send_due(&g->states[i], &again));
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
    for (load_state *l = g->states; l < g->states + g->count; l++)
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
        load_progress_free(&g->states[i].shared);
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
    load_state *states;
    TRY(ARENA_NEW(pool, states, count));
    TRY(ARENA_NEW(pool, *out, 1));
    generator *g = *out;
    *g = (generator){.states = states,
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
        states[i] =
            (load_state){g, loads[i], .cursor = {&states[i].load.plan}, .wants_replies = true};
        TRY(openers[loads[i].work->to->via](&g->pool, loads[i].work, g->poller, &states[i].link));
    }
    g->started = thread_start("plumb-load", run, g, &g->thread);
    return g->started ? NULL : plumb_error_new(PLUMB_NO_MEMORY, "no more threads can be started");
}

static void load_progress_clear(load_progress *progress)
{
    for (size_t i = 0; i < progress->replies.size / sizeof(reply); i++)
        reply_free((reply *)progress->replies.data + i);
    buffer_clear(&progress->replies);
    buffer_clear(&progress->timings);
}

void load_progress_free(load_progress *progress)
{
    load_progress_clear(progress);
    buffer_free(&progress->replies);
    buffer_free(&progress->timings);
    plumb_error_free(progress->first_error);
    *progress = (load_progress){0};
}

plumb_error *generator_collect(generator *g, size_t index, load_progress *into)
{
    load_state *l = &g->states[index];
    load_progress_clear(into);
    load_progress before = *into;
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

double generator_stop_sending(generator *g)
{
    struct timespec used = {0};
    clockid_t clock;
    if (pthread_getcpuclockid(g->thread, &clock) == 0)
        clock_gettime(clock, &used);
    g->sends_no_more = true;
    eventfd_write(g->bell, 1);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}
