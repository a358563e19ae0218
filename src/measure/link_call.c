/* A server in this process, whose loop is handed each query with no network between. */
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"
#include "measure/link.h"
#include "serve/repository.h"

typedef struct call_link call_link;

typedef struct call {
    query query;
    arena pool;
    sent_request *request;
    struct call *next, *next_ended; /* The second also among the idle ones. */
} call;

struct call_link {
    task task;
    load_link link;
    watcher watcher;
    arena pool;
    const workload *work;
    served_version *model;
    call *calls, *idle;
    size_t in_flight;
    sem_t cancelled;
    pthread_mutex_t lock;
    call *ended; /* Under the lock. */
    int bell;
};

#define LINK_OF(pointer, member) ((call_link *)((char *)(pointer) - offsetof(call_link, member)))

static void start_on_loop(task *self)
{
    query_start((query *)self);
}

static void end_on_loop(query *i)
{
    call_link *link = i->context;
    pthread_mutex_lock(&link->lock);
    ((call *)i)->next_ended = link->ended;
    if (!link->ended)
        eventfd_write(link->bell, 1);
    link->ended = (call *)i;
    pthread_mutex_unlock(&link->lock);
}

static void put_away(call_link *link, call *c)
{
    query_clear(&c->query);
    arena_reset(&c->pool);
    c->request = NULL;
    c->next_ended = link->idle;
    link->idle = c;
}

static plumb_error *fill(call_link *link, call *c)
{
    const plumb_tensors *inputs = link->work->requests.inputs.items[c->request->timing.step];
    c->query = (query){.done = end_on_loop, .context = link};
    TRY(query_prepare(&c->query, &c->pool, served_version_retain(link->model)));
    for (size_t i = 0, place; i < inputs->names.count; i++) {
        TRY(port_find(link->model, true, inputs->names.items[i], &place));
        c->query.inputs[place] = inputs->values.items[i];
    }
    return NULL;
}

static plumb_error *send_request(load_link *self, sent_request *r)
{
    call_link *link = LINK_OF(self, link);
    call *c = link->idle;
    if (c) {
        link->idle = c->next_ended;
    } else {
        TRY(ARENA_NEW(&link->pool, c, 1));
        c->next = link->calls;
        link->calls = c;
    }
    c->request = r;
    plumb_error *err = fill(link, c);
    if (err) {
        put_away(link, c);
        return err;
    }
    link->in_flight++;
    loop_post(&link->model->server->loop, &c->query.task, start_on_loop);
    return NULL;
}

/* The oldest first. */
static call *take_ended(call_link *link)
{
    call *ordered = NULL;
    pthread_mutex_lock(&link->lock);
    eventfd_read(link->bell, &(eventfd_t){0});
    for (call *c; (c = link->ended); ordered = c, link->in_flight--) {
        link->ended = c->next_ended;
        c->next_ended = ordered;
    }
    pthread_mutex_unlock(&link->lock);
    return ordered;
}

static plumb_error *outputs_of(const query *i, plumb_tensors **out)
{
    TRY(plumb_tensors_new(out));
    for (size_t k = 0; k < i->model->outputs.count; k++)
        TRY(plumb_tensors_set(*out, i->model->outputs.items[k].name, i->outputs[k]));
    return NULL;
}

static plumb_error *on_ready(watcher *self, uint32_t events)
{
    call_link *link = LINK_OF(self, watcher);
    (void)events;
    for (call *next = take_ended(link), *c; (c = next);) {
        reply answer = {0};
        plumb_error *err = error_copy(c->query.error);
        next = c->next_ended;
        if (!err && c->request->is_checked && (err = outputs_of(&c->query, &answer.outputs)))
            plumb_tensors_free(answer.outputs);
        sent_request_end(c->request, err, !err && answer.outputs ? &answer : NULL);
        put_away(link, c);
    }
    return NULL;
}

static void cancel_on_loop(task *self)
{
    call_link *link = (call_link *)self;
    for (call *c = link->calls; c; c = c->next)
        query_cancel(&c->query);
    sem_post(&link->cancelled);
}

/* A run cannot be broken off, so those that have begun are waited for. One that hangs keeps the
 * link. */
static void release_link(void *object)
{
    call_link *link = object;
    if (link->in_flight) {
        loop_post(&link->model->server->loop, &link->task, cancel_on_loop);
        semaphore_wait(&link->cancelled);
    }
    int patience_ms = (int)(fmin(link->work->to->client_options.timeout_s, 1e6) * 1e3);
    while (link->in_flight &&
           TEMP_FAILURE_RETRY(poll(&(struct pollfd){link->bell, POLLIN}, 1, patience_ms)) > 0)
        take_ended(link);
    if (link->in_flight) {
        *link->work->to->is_stuck = true;
        return;
    }
    for (call *c = link->calls; c; c = c->next) {
        query_clear(&c->query);
        arena_free(&c->pool);
    }
    served_version_release(link->model);
    if (link->bell >= 0)
        close(link->bell);
    sem_destroy(&link->cancelled);
    arena_free(&link->pool);
    memory_free(link);
}

plumb_error *call_link_open(arena *pool, const workload *w, int poller, load_link **out)
{
    const server_address *address = &w->to->client_options.address;
    call_link *link = memory_zeroed(1, sizeof *link);
    if (!link)
        return error_no_memory();
    *link = (call_link){.link = {send_request},
                        {on_ready},
                        .work = w,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    *out = &link->link;
    sem_init(&link->cancelled, 0, 0);
    TRY(arena_own(pool, release_link, link));
    if (link->bell < 0 || epoll_ctl(poller, EPOLL_CTL_ADD, link->bell,
                                    &(struct epoll_event){EPOLLIN, {&link->watcher}}) != 0)
        return error_errno("cannot wait for replies");
    return repository_find(w->to->server, address->model, address->version, &link->model);
}
