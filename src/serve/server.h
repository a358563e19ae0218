/* A server, and its threads.
 *
 * The *loop* owns the sockets, the shared memory and the counts. The *loader* is one thread, and
 * the only one that changes which models there are. The *helpers* read and write large messages and
 * free old models. Each model has the threads of its pipe. */
#ifndef SERVE_SERVER_H
#define SERVE_SERVER_H

#include "plumb/serve.h"
#include "protocol/messages.h"
#include "runner/runner.h"
#include "serve/loop.h"

enum { SERVICE_COUNT = PLUMB_METRICS + 1 };

typedef struct connection connection;

typedef struct {
    plumb_server *server;
    plumb_service service;
    const char *shown; /* Its address and port. */
    int fd, port;
    struct event *accepting;
} listener;

typedef struct {
    task task;
    plumb_server *server;
    atomic_bool posted, asked;
} rescan;

struct plumb_server {
    task task;
    arena pool;
    plumb_server_options options; /* With the defaults filled in. */
    plumb_pipe_options pipes;
    const runner_registry *registry;
    unsigned generation;
    plumb_observer observer;
    pthread_mutex_t log_lock;
    event_loop loop;
    work_queue loader, helpers;
    struct repository *repository;
    struct gauges *gauges;
    rescan rescan;
    bool has_started; /* The loader's. */
    atomic_int draining;
    sem_t stepped;        /* A step of starting or stopping is done, */
    plumb_error *failure; /* with this. */

    /* The rest is the loop's. */
    listener listeners[SERVICE_COUNT];
    struct event *clock;
    double now; /* To a round of events. */
    double polled_at, drain_began;
    bool drained;
    connection *connections, *touched;
    size_t connection_count, exchange_count, held_bytes;
    struct served_version *queried;
    struct exchange *spares;
    size_t spare_count;
    struct region *regions;
    uint8_t *inbox; /* For each read. */
};

enum { INBOX_SIZE = 256 << 10 };

/* A request that has been sent before its sender can know of a drain has this long to arrive. */
#define DRAIN_GRACE_S 0.25

plumb_error *server_start_with(const runner_registry *registry, const plumb_server_options *options,
                               plumb_server **out);

/* connection.c. It ends the socket even if a child of fork() still has it. */
void socket_close(int fd);

/* listener.c. Binding comes first, so that a port that is taken fails before a long load. */
plumb_error *listener_bind(listener *l, plumb_listener where);
/* These three on the loop. The second takes the connections that are waiting. */
plumb_error *listener_listen(listener *l);
void listener_resume(listener *l);
void listener_close(listener *l);

#endif
