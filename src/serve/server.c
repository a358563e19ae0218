/* Starting a server, keeping its time, and draining it. */
#include <sys/resource.h>

#include "base/fork.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/process.h"
#include "serve/connection.h"
#include "serve/exchange.h"
#include "serve/gauges.h"
#include "serve/regions.h"
#include "serve/repository.h"

enum { FIRST_PORT = 8000, TICK_US = 250000, DRAINING_TICK_US = 10000, SPARE_DESCRIPTORS = 128 };

static void log_message(void *context, plumb_log_level level, const char *message)
{
    plumb_server *server = context;
    pthread_mutex_lock(&server->log_lock);
    observe_log(server->options.observer, level, "%s", message);
    pthread_mutex_unlock(&server->log_lock);
}

static void scan_again(task *self)
{
    rescan *again = (rescan *)self;
    again->posted = false;
    plumb_error_free(repository_scan(
        again->server, atomic_exchange(&again->asked, false) ? SCAN_ASKED : SCAN_POLL));
}

static void post_scan(plumb_server *server)
{
    if (!atomic_exchange(&server->rescan.posted, true))
        work_queue_post(&server->loader, &server->rescan.task, scan_again);
}

void plumb_server_reload(plumb_server *server)
{
    if (fork_came_after(server->generation))
        return;
    server->rescan.asked = true;
    post_scan(server);
}

static void keep_time(evutil_socket_t fd, short what, void *context)
{
    plumb_server *server = context;
    (void)fd, (void)what;
    server->now = clock_seconds();
    connections_sweep(server);
    for (size_t i = 0; i < SERVICE_COUNT; i++)
        listener_resume(&server->listeners[i]);
    if (server->options.control == PLUMB_CONTROL_POLL && !server->draining &&
        server->now >= server->polled_at + server->options.poll_s) {
        server->polled_at = server->now;
        post_scan(server);
    }
}

static void after_round(task *self)
{
    plumb_server *server = (plumb_server *)self;
    queries_dispatch(server);
    connections_flush(server);
    queries_dispatch(server); /* Those that had waited behind a reply. */
    if (server->drain_began && !server->drained && !server->connection_count &&
        !server->exchange_count) {
        server->drained = true;
        libevent.event_del(server->clock);
        sem_post(&server->stepped);
    }
}

static void load_first(task *self)
{
    plumb_server *server = (plumb_server *)self;
    server->failure = repository_scan(server, SCAN_FIRST);
    server->has_started = true;
    sem_post(&server->stepped);
}

static void begin_listening(task *self)
{
    plumb_server *server = (plumb_server *)self;
    server->polled_at = server->now = clock_seconds();
    for (size_t i = 0; i < SERVICE_COUNT && !server->failure; i++)
        server->failure = listener_listen(&server->listeners[i]);
    libevent.event_add(server->clock, &(struct timeval){0, TICK_US});
    sem_post(&server->stepped);
}

static void begin_draining(task *self)
{
    plumb_server *server = (plumb_server *)self;
    server->drain_began = server->now = clock_seconds();
    repository_hurry(server);
    for (size_t i = 0; i < SERVICE_COUNT; i++)
        listener_close(&server->listeners[i]);
    libevent.event_add(server->clock, &(struct timeval){0, DRAINING_TICK_US});
    connections_sweep(server);
}

static plumb_error *fill_in_defaults(plumb_server_options *o)
{
    struct rlimit descriptors = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    size_t room = MAX(descriptors.rlim_cur / 2,
                      descriptors.rlim_cur - MIN(descriptors.rlim_cur, SPARE_DESCRIPTORS));
    if (!o->path)
        return error_invalid("name a model, a pipeline or a repository to serve");
    if (o->load.count && o->control != PLUMB_CONTROL_EXPLICIT)
        return error_invalid("--load-model needs --model-control-mode explicit; without it every "
                             "model is loaded");
    if (o->token && !*o->token)
        return error_invalid("the token is empty");
    o->poll_s = o->poll_s > 0 ? o->poll_s : 15;
    o->queue_size = o->queue_size ? o->queue_size : 1024;
    o->max_request_bytes = MIN(o->max_request_bytes ? o->max_request_bytes : 64 << 20, INT32_MAX);
    o->max_held_bytes =
        o->max_held_bytes ? o->max_held_bytes : 16 * MAX(o->max_request_bytes, 64 << 20);
    o->max_request_bytes = MIN(o->max_request_bytes, o->max_held_bytes);
    o->max_connections = MIN(o->max_connections ? o->max_connections : 10000, room);
    o->client_timeout_s = o->client_timeout_s > 0 ? o->client_timeout_s : 30;
    o->exit_timeout_s = o->exit_timeout_s > 0 ? o->exit_timeout_s : 30;
    return NULL;
}

static plumb_error *bind_all(plumb_server *server)
{
    const plumb_server_options *o = &server->options;
    plumb_listener places[] = {o->http, o->grpc, o->metrics};
    if (o->http.port == PLUMB_PORT_OFF && o->grpc.port == PLUMB_PORT_OFF)
        return error_invalid("with HTTP and gRPC both off, nothing could be asked");
    if (o->grpc.port != PLUMB_PORT_OFF)
        TRY(grpc_load_library());
    for (int i = 0; i < SERVICE_COUNT; i++) {
        places[i].port = places[i].port ? places[i].port : FIRST_PORT + i;
        TRY(listener_bind(&server->listeners[i], places[i]));
    }
    return NULL;
}

static plumb_error *await_step(plumb_server *server)
{
    semaphore_wait(&server->stepped);
    return server->failure;
}

static plumb_error *start(plumb_server *server, const plumb_server_options *options)
{
    TRY(options_copy(&server->options, sizeof server->options, options));
    TRY(options_copy(&server->pipes, sizeof server->pipes, server->options.pipes));
    TRY(fill_in_defaults(&server->options));
    TRY(ARENA_NEW(&server->pool, server->inbox, INBOX_SIZE));
    TRY(repository_open(server));
    TRY(gauges_new(&server->pool, &server->gauges));
    TRY(loop_open(&server->loop));
    if (!(server->clock = libevent.event_new(server->loop.base, -1, EV_PERSIST, keep_time, server)))
        return error_no_memory();
    TRY(bind_all(server));
    TRY(work_queue_start(&server->helpers, "plumb-helper", (size_t)MAX(parallel_cores() / 2, 2)));
    TRY(work_queue_start(&server->loader, "plumb-loader", 1));
    TRY(loop_start(&server->loop));
    work_queue_post(&server->loader, &server->task, load_first);
    TRY(await_step(server));
    loop_post(&server->loop, &server->task, begin_listening);
    return await_step(server);
}

plumb_error *server_start_with(const runner_registry *registry, const plumb_server_options *options,
                               plumb_server **out)
{
    plumb_server *server = *out = memory_zeroed(1, sizeof *server);
    if (!server)
        return error_no_memory();
    server->registry = registry;
    server->generation = fork_generation();
    server->observer = (plumb_observer){log_message, NULL, server};
    server->rescan.server = server;
    server->loop.after_round = after_round;
    server->loop.owner = &server->task;
    for (int i = 0; i < SERVICE_COUNT; i++)
        server->listeners[i] = (listener){server, (plumb_service)i, .fd = -1};
    pthread_mutex_init(&server->log_lock, NULL);
    sem_init(&server->stepped, 0, 0);
    plumb_error *err = start(server, options);
    if (err) {
        plumb_server_stop(server);
        *out = NULL;
    }
    return err;
}

int plumb_server_port(const plumb_server *server, plumb_service which)
{
    return (unsigned)which < SERVICE_COUNT ? server->listeners[which].port : 0;
}

void plumb_server_stop(plumb_server *server)
{
    if (!server || fork_came_after(server->generation))
        return;
    server->draining = true;
    if (server->loop.started) {
        loop_post(&server->loop, &server->task, begin_draining);
        semaphore_wait(&server->stepped);
    }
    /* A load needs the loop, and the loop gives the helpers models to free. */
    work_queue_stop(&server->loader);
    loop_stop(&server->loop);
    repository_close(server);
    work_queue_stop(&server->helpers);
    for (size_t i = 0; i < SERVICE_COUNT; i++)
        listener_close(&server->listeners[i]);
    regions_remove(server, "");
    exchanges_trim(server, 0);
    if (server->clock)
        libevent.event_free(server->clock);
    loop_free(&server->loop);
    sem_destroy(&server->stepped);
    arena_free(&server->pool);
    memory_free(server);
}
