/* The threads of a pipe: one for each instance, and one that keeps the time. */
#include <math.h>
#include <time.h>

#include "base/parallel.h"
#include "base/process.h"
#include "pipe/pipe.h"

static _Thread_local const pipe_frame *frames;

const pipe_frame *pipe_frame_in(const plumb_pipe *pipe)
{
    const pipe_frame *e = frames;
    while (e && e->pipe != pipe)
        e = e->outer;
    return e;
}

void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void scheduler_wait(plumb_pipe *pipe, pthread_cond_t *condition, double until)
{
    double whole;
    long nanoseconds = (long)(modf(fmin(until, 1e12), &whole) * 1e9);
    if (isinf(until))
        pthread_cond_wait(condition, &pipe->lock);
    else
        pthread_cond_timedwait(condition, &pipe->lock,
                               &(struct timespec){(time_t)whole, nanoseconds});
}

void scheduler_set_alarm(plumb_pipe *pipe, double when)
{
    if (when < pipe->alarm) {
        pipe->alarm = when;
        pthread_cond_signal(&pipe->tick);
    }
}

static bool is_all_of(const job_list *batch, const pipe_call *caller)
{
    const job *j = batch->first;
    while (j && j->flight->call == caller)
        j = j->next;
    return !j;
}

void scheduler_dispatch(plumb_pipe *pipe, pipe_call *caller, double now)
{
    double again = INFINITY;
    for (size_t n = 0; n < pipe->nodes.count; n++) {
        for (instance *i; (i = queue_take(pipe->nodes.items[n], now, &again));) {
            if (caller && !caller->held && is_all_of(&i->batch, caller)) {
                caller->held = i;
            } else {
                i->for_thread = true;
                pthread_cond_signal(&i->wake);
            }
        }
    }
    scheduler_set_alarm(pipe, again);
    for (pipe_call *c = pipe->starved; c; c = c->next_starved)
        if (!scheduler_full_node(c->unadmitted))
            pthread_cond_signal(&c->wake);
}

const pipe_node *scheduler_full_node(const flight *f)
{
    if (f->call && f->call->nested)
        return NULL;
    for (size_t i = 0; i < f->entry->route.count; i++) {
        const pipe_node *node = f->entry->route.items[i]->node;
        if (queue_is_full(node, &f->request->scheduling))
            return node;
    }
    return NULL;
}

static void enqueue(plumb_pipe *pipe, job *j, double now)
{
    queue_add(j->at->node, j, now);
    scheduler_set_alarm(pipe, j->flight->deadline);
}

void scheduler_admit(plumb_pipe *pipe, flight *f, double now)
{
    for (size_t i = 1; i < f->entry->route.count; i++)
        f->entry->route.items[i]->node->coming++;
    enqueue(pipe, f->jobs, now);
}

void scheduler_end_call(plumb_pipe *pipe)
{
    if (--pipe->calls == 0 && pipe->state != PIPE_OPEN)
        pthread_cond_broadcast(&pipe->quiet);
}

/* A flight whose last job this is goes to its caller, or if it was submitted to `landed`. */
static void end_job(job *j, double now, flight **landed)
{
    flight *f = j->flight;
    pipe_call *call = f->call;
    if (--f->left)
        return;
    if (call && (*f->flying_link = f->next_flying))
        f->next_flying->flying_link = f->flying_link;
    if (call ? !call->flying && !call->unadmitted : f->done != NULL)
        callers_leave(f->entry->root, now);
    f->next = call ? call->landed : *landed;
    *(call ? &call->landed : landed) = f;
    if (call && (!call->flying || call->unadmitted))
        pthread_cond_signal(&call->wake);
}

static void call_back(plumb_pipe *pipe, flight *landed)
{
    pipe_frame mine = {pipe, NULL, frames};
    flight *in_order = NULL;
    size_t count = 0;
    for (flight *f; (f = landed); in_order = f) {
        landed = f->next;
        f->next = in_order;
    }
    pthread_mutex_unlock(&pipe->lock);
    frames = &mine;
    for (flight *f; (f = in_order); count++) {
        plumb_pipe_done *done = f->done;
        plumb_request *request = f->request;
        void *context = f->context;
        in_order = f->next;
        (done ? flight_land : flight_free)(f);
        if (done)
            done(context, request);
    }
    frames = mine.outer;
    pthread_mutex_lock(&pipe->lock);
    while (count--)
        scheduler_end_call(pipe);
}

/* With the lock, for jobs that flight_advance has seen. */
static void settle(plumb_pipe *pipe, job *done, job *arrived, pipe_call *caller, double now)
{
    flight *landed = NULL;
    for (job *j; (j = arrived);) {
        arrived = j->next;
        j->at->node->coming--;
        if (j->choice == PLUMB_FILTER_RUN)
            enqueue(pipe, j, now);
        else
            end_job(j, now, &landed);
    }
    for (job *j = done; j; j = j->next)
        end_job(j, now, &landed);
    /* A caller that is to make callbacks first would keep the next batch waiting. */
    scheduler_dispatch(pipe, landed ? NULL : caller, now);
    if (landed)
        call_back(pipe, landed);
}

static void expire(job *j)
{
    plumb_request_fail(&j->request, error_late(j->flight));
    request_wrap_error(&j->request, "node", j->at->name);
}

void scheduler_run(instance *i, pipe_call *caller)
{
    pipe_node *node = i->node;
    plumb_pipe *pipe = node->pipe;
    pipe_frame mine = {pipe, node, frames, caller};
    job_list arrived = {0};
    job *batch = i->batch.first;
    size_t count = 0, failures = 0;
    pthread_mutex_unlock(&pipe->lock);
    frames = &mine;
    double started = clock_seconds();
    for (job *j = batch; j; j = j->next) {
        if (j->flight->deadline <= started)
            plumb_request_fail(&j->request, error_late(j->flight));
        else
            i->requests[count++] = &j->request;
    }
    chain_run(i->chain, i->requests, count);
    double ended = clock_seconds();
    for (job *j = batch; j; j = j->next) {
        request_wrap_error(&j->request, "node", j->at->name);
        failures += !plumb_request_get(&j->request, "result");
        flight_advance(j, &arrived);
    }
    frames = mine.outer;
    pthread_mutex_lock(&pipe->lock);
    node->stats.expired += i->batch.count - count;
    node->stats.failures += failures - (i->batch.count - count);
    queue_release(i, count, started, ended);
    settle(pipe, batch, arrived.first, caller, arrived.first ? clock_seconds() : ended);
}

static void serve_instance(void *argument)
{
    instance *i = argument;
    plumb_pipe *pipe = i->node->pipe;
    while (pipe->state < PIPE_STOPPING) {
        if (!i->for_thread) {
            pthread_cond_wait(&i->wake, &pipe->lock);
            continue;
        }
        i->for_thread = false;
        scheduler_run(i, NULL);
    }
}

static void keep_time(void *argument)
{
    plumb_pipe *pipe = argument;
    while (pipe->state < PIPE_STOPPING) {
        double now = clock_seconds();
        job_list expired = {0}, arrived = {0};
        if (now < pipe->alarm) {
            scheduler_wait(pipe, &pipe->tick, pipe->alarm);
            continue;
        }
        pipe->alarm = INFINITY;
        for (size_t n = 0; n < pipe->nodes.count; n++)
            queue_expire(pipe->nodes.items[n], now, &expired, &pipe->alarm);
        pthread_mutex_unlock(&pipe->lock);
        for (job *j = expired.first; j; j = j->next) {
            expire(j);
            flight_advance(j, &arrived);
        }
        pthread_mutex_lock(&pipe->lock);
        settle(pipe, expired.first, arrived.first, NULL, now);
    }
}

static void *run_thread(void *argument)
{
    const pipe_thread *thread = argument;
    const plumb_pipe_options *options = &thread->pipe->options;
    void *started = options->thread_start ? options->thread_start() : NULL;
    pthread_mutex_lock(&thread->pipe->lock);
    thread->body(thread->argument);
    pthread_mutex_unlock(&thread->pipe->lock);
    if (options->thread_end)
        options->thread_end(started);
    return NULL;
}

static plumb_error *start_thread(plumb_pipe *pipe, void (*body)(void *), void *argument)
{
    pipe_thread *thread;
    TRY(ARENA_NEW(&pipe->pool, thread, 1));
    *thread = (pipe_thread){pipe, body, argument, .next = pipe->threads};
    if (!thread_start("plumb-pipe", run_thread, thread, &thread->handle))
        return plumb_error_new(PLUMB_NO_MEMORY,
                               "no more threads can be started; lower instance_num");
    pipe->threads = thread;
    return NULL;
}

plumb_error *scheduler_start(plumb_pipe *pipe)
{
    TRY(start_thread(pipe, keep_time, pipe));
    for (size_t n = 0; n < pipe->nodes.count; n++)
        for (size_t i = 0; i < pipe->nodes.items[n]->instances.count; i++)
            TRY(start_thread(pipe, serve_instance, pipe->nodes.items[n]->instances.items[i]));
    return NULL;
}

void scheduler_stop(plumb_pipe *pipe)
{
    pipe->state = PIPE_STOPPING;
    pthread_cond_signal(&pipe->tick);
    for (size_t n = 0; n < pipe->nodes.count; n++)
        for (size_t i = 0; i < pipe->nodes.items[n]->instances.count; i++)
            pthread_cond_signal(&pipe->nodes.items[n]->instances.items[i]->wake);
    pthread_mutex_unlock(&pipe->lock);
    for (const pipe_thread *thread = pipe->threads; thread; thread = thread->next)
        pthread_join(thread->handle, NULL);
    pthread_mutex_lock(&pipe->lock);
}
