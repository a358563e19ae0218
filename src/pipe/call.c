/* Calling a pipe, and submitting to it. */
#include <math.h>

#include "base/process.h"
#include "pipe/pipe.h"

#define ASKING_INTERVAL_S 0.05

/* While the pipe drains, only its stages may go on calling. */
static bool is_open(const plumb_pipe *pipe, const pipe_frame *within)
{
    return pipe->state == PIPE_OPEN || (within && within->node);
}

static plumb_error *error_closed(void)
{
    return plumb_error_new(PLUMB_STOPPED, "the pipe is closed");
}

/* A thread of the pipe must not wait for what only it could do. */
static plumb_error *check_nesting(const pipe_frame *within, const flight *f)
{
    for (const pipe_frame *e = within; e; e = e->outer) {
        if (e->pipe != within->pipe)
            continue;
        if (!e->node)
            return error_invalid("a callback cannot call its own pipe, and can only submit to it");
        for (size_t i = 0; i < f->entry->route.count; i++)
            if (f->entry->route.items[i]->node == e->node)
                return error_invalid("node '%s' calls itself in a cycle", e->node->home->name);
    }
    return NULL;
}

static plumb_error *error_given_up(void)
{
    return plumb_error_new(PLUMB_STOPPED,
                           "the call was interrupted; the request can be sent again");
}

static void admit_what_fits(plumb_pipe *pipe, pipe_call *call, double now)
{
    for (flight *f; (f = call->unadmitted) && !scheduler_full_node(f);) {
        call->unadmitted = f->next;
        if ((f->next_flying = call->flying))
            f->next_flying->flying_link = &f->next_flying;
        *(f->flying_link = &call->flying) = f;
        scheduler_admit(pipe, f, now);
    }
    scheduler_dispatch(pipe, call, now);
}

static void wait_for_room(plumb_pipe *pipe, pipe_call *call)
{
    pipe_call **link = &pipe->starved;
    while (*link)
        link = &(*link)->next_starved;
    *link = call;
    call->next_starved = NULL;
    scheduler_wait(pipe, &call->wake, fmin(call->unadmitted->deadline, call->ask_at));
    for (link = &pipe->starved; *link != call;)
        link = &(*link)->next_starved;
    *link = call->next_starved;
}

static void land_all(flight *landed)
{
    for (flight *f; (f = landed);) {
        landed = f->next;
        flight_land(f);
    }
}

/* With the lock. The pipe keeps each flight until its jobs have left the queues or run, and so
 * counts it as a call. A job has a request of its own, so the caller's is free at once. */
static void give_up(plumb_pipe *pipe, pipe_call *call)
{
    if (call->held) {
        call->held->for_thread = true;
        pthread_cond_signal(&call->held->wake);
    }
    for (flight *f = call->flying; f; f = f->next_flying) {
        request_refuse(f->request, error_given_up());
        f->request = NULL;
        f->call = NULL;
        pipe->calls++;
        f->deadline = -1;
        scheduler_set_alarm(pipe, -1);
    }
    call->flying = NULL;
}

/* It leaves the lock meanwhile. */
static void ask_caller(plumb_pipe *pipe, pipe_call *call)
{
    pthread_mutex_unlock(&pipe->lock);
    bool gives_up = call->gives_up(call->context);
    pthread_mutex_lock(&pipe->lock);
    call->ask_at = clock_seconds() + ASKING_INTERVAL_S;
    if ((call->gave_up = gives_up))
        give_up(pipe, call);
}

/* With the lock, until every flight is done or the caller gives up. */
static void wait_for_flights(plumb_pipe *pipe, pipe_call *call)
{
    double now = clock_seconds();
    bool fresh = true; /* A lone caller has the clock read once. */
    call->ask_at = call->gives_up ? now + ASKING_INTERVAL_S : INFINITY;
    while (!call->gave_up && (call->flying || call->unadmitted)) {
        flight *first = call->unadmitted, *landed = call->landed;
        instance *held = call->held;
        if (!fresh && (first || call->gives_up))
            now = clock_seconds();
        fresh = false;
        bool late = first && first->deadline <= now;
        if (call->gives_up && now >= call->ask_at) {
            ask_caller(pipe, call);
        } else if (held) {
            call->held = NULL;
            scheduler_run(held, call);
        } else if (late || (first && landed)) {
            call->unadmitted = late ? first->next : first;
            call->landed = NULL;
            pthread_mutex_unlock(&pipe->lock);
            land_all(landed);
            if (late)
                flight_refuse(first, error_late(first));
            pthread_mutex_lock(&pipe->lock);
        } else if (!first) {
            scheduler_wait(pipe, &call->wake, call->ask_at);
        } else if (scheduler_full_node(first)) {
            wait_for_room(pipe, call);
        } else {
            admit_what_fits(pipe, call, now);
            fresh = !call->unadmitted;
        }
    }
}

static void run_call(plumb_pipe *pipe, pipe_call *call)
{
    condition_init(&call->wake);
    callers_arrive(call->unadmitted->entry->root);
    wait_for_flights(pipe, call);
    pthread_cond_destroy(&call->wake);
}

/* It leaves the lock meanwhile. Flights are unadmitted only if the pipe is closed, or the caller
 * gave up. */
static void finish(plumb_pipe *pipe, pipe_call *call)
{
    pthread_mutex_unlock(&pipe->lock);
    land_all(call->landed);
    for (flight *f; (f = call->unadmitted);) {
        call->unadmitted = f->next;
        flight_refuse(f, call->gave_up ? error_given_up() : error_closed());
    }
    pthread_mutex_lock(&pipe->lock);
}

static plumb_error *first_error(plumb_request *const *requests, size_t count)
{
    size_t first = 0, failed = 0;
    for (size_t i = count; i-- > 0;) {
        first = requests[i]->error ? i : first;
        failed += requests[i]->error != NULL;
    }
    if (!failed)
        return NULL;
    plumb_error *err = error_copy(requests[first]->error);
    return count == 1 ? err
                      : plumb_error_wrap(err, "%zu of %zu requests failed, first the one at %zu",
                                         failed, count, first);
}

/* After a fork the lock may be held for ever, so the requests are refused without it. */
static plumb_error *check_process(const plumb_pipe *pipe, plumb_request *const *requests,
                                  size_t count)
{
    plumb_error *err = pipe_check_process(pipe);
    for (size_t i = 0; err && i < count; i++)
        request_refuse(requests[i], pipe_check_process(pipe));
    return err;
}

plumb_error *plumb_pipe_call(plumb_pipe *pipe, plumb_request *const *requests, size_t count)
{
    /* A stage that works for one caller gives up with it. */
    const pipe_frame *within = pipe_frame_in(pipe);
    const pipe_call *outer = within ? within->caller : NULL;
    return plumb_pipe_call_unless(pipe, requests, count, outer ? outer->gives_up : NULL,
                                  outer ? outer->context : NULL);
}

plumb_error *plumb_pipe_call_unless(plumb_pipe *pipe, plumb_request *const *requests, size_t count,
                                    bool (*gives_up)(void *context), void *context)
{
    const pipe_frame *within = pipe_frame_in(pipe);
    pipe_call call = {.gives_up = gives_up, context, .nested = within != NULL};
    flight **end = &call.unadmitted;
    TRY(check_process(pipe, requests, count));
    pipe->calls++;
    for (size_t i = 0; i < count; i++) {
        plumb_error *err = flight_new(pipe, requests[i], end);
        if (err) {
            request_refuse(requests[i], err);
        } else if (within && (err = check_nesting(within, *end))) {
            flight_refuse(*end, err);
            *end = NULL;
        } else {
            (*end)->call = &call;
            end = &(*end)->next;
        }
    }
    pthread_mutex_lock(&pipe->lock);
    if (call.unadmitted && is_open(pipe, within))
        run_call(pipe, &call);
    if (call.unadmitted || call.landed)
        finish(pipe, &call);
    scheduler_end_call(pipe);
    pthread_mutex_unlock(&pipe->lock);
    return first_error(requests, count);
}

plumb_error *plumb_pipe_submit(plumb_pipe *pipe, plumb_request *request, plumb_pipe_done *done,
                               void *context)
{
    flight *f = NULL;
    TRY(check_process(pipe, &request, 1));
    pipe->calls++;
    plumb_error *err = done ? flight_new(pipe, request, &f) : error_invalid("`done` is NULL");
    pthread_mutex_lock(&pipe->lock);
    bool defers = request->scheduling.more_to_come;
    if (!err && defers && scheduler_full_node(f))
        scheduler_dispatch(pipe, NULL, clock_seconds());
    const pipe_node *full = err ? NULL : scheduler_full_node(f);
    if (!err && !is_open(pipe, pipe_frame_in(pipe)))
        err = error_closed();
    else if (full)
        err = plumb_error_new(PLUMB_BUSY,
                              "node '%s' has %zu requests waiting; try again later, or raise "
                              "queue_size",
                              full->home->name, full->queue.count + full->coming);
    if (!err) {
        double now = clock_seconds();
        f->done = done;
        f->context = context;
        callers_arrive(f->entry->root);
        scheduler_admit(pipe, f, now);
        if (!defers)
            scheduler_dispatch(pipe, NULL, now);
        pthread_mutex_unlock(&pipe->lock);
        return NULL;
    }
    pthread_mutex_unlock(&pipe->lock);
    if (f)
        flight_refuse(f, err);
    else
        request_refuse(request, err);
    pthread_mutex_lock(&pipe->lock);
    scheduler_end_call(pipe);
    pthread_mutex_unlock(&pipe->lock);
    return first_error(&request, 1);
}

void pipe_dispatch(plumb_pipe *pipe, double brief_s)
{
    pipe_node *node = pipe->nodes.items[0];
    double now = clock_seconds(), again = INFINITY;
    pthread_mutex_lock(&pipe->lock);
    instance *taken =
        node->stats.batches && node->usual_run < brief_s ? queue_take(node, now, &again) : NULL;
    if (taken)
        scheduler_run(taken, NULL);
    else
        scheduler_dispatch(pipe, NULL, now);
    pthread_mutex_unlock(&pipe->lock);
}

void pipe_hurry(plumb_pipe *pipe)
{
    pthread_mutex_lock(&pipe->lock);
    for (size_t n = 0; n < pipe->nodes.count; n++)
        pipe->nodes.items[n]->delay = fmin(pipe->nodes.items[n]->delay, 0);
    scheduler_dispatch(pipe, NULL, clock_seconds());
    pthread_mutex_unlock(&pipe->lock);
}

void pipe_withdraw(plumb_pipe *pipe, const plumb_request *request)
{
    pthread_mutex_lock(&pipe->lock);
    for (size_t n = 0; n < pipe->nodes.count; n++) {
        for (job *j = pipe->nodes.items[n]->queue.first; j; j = j->next) {
            if (j->flight->request == request) {
                j->flight->deadline = -1;
                scheduler_set_alarm(pipe, -1);
            }
        }
    }
    pthread_mutex_unlock(&pipe->lock);
}

size_t pipe_backlog(plumb_pipe *pipe, bool *full)
{
    size_t count = 0;
    *full = false;
    pthread_mutex_lock(&pipe->lock);
    scheduler_dispatch(pipe, NULL, clock_seconds());
    for (size_t n = 0; n < pipe->nodes.count; n++) {
        count += pipe->nodes.items[n]->queue.count;
        *full |= queue_is_full(pipe->nodes.items[n], &(request_scheduling){0});
    }
    pthread_mutex_unlock(&pipe->lock);
    return count;
}
