/* A client's socket, and what a protocol has to do for one. All of it is the loop's. */
#ifndef SERVE_CONNECTION_H
#define SERVE_CONNECTION_H

#include "serve/server.h"

/* A wait for a client to send the rest of a request, or to take a reply. Starts as {0}. */
typedef struct {
    double since, moved_at;
    size_t moved;
} client_wait;

/* It starts one if there is none. */
void wait_note(client_wait *wait, const plumb_server *server, size_t bytes);
/* Whether it has stalled, or only trickles. */
bool wait_is_over(const client_wait *wait, const plumb_server *server);

typedef struct {
    size_t size; /* Of its struct, which starts with the connection and is otherwise cleared. */
    bool (*open)(connection *c);
    void (*receive)(connection *c, span bytes);
    /* Adds to `out`, which is empty. It is called again once that has been sent. */
    void (*produce)(connection *c);
    /* A few times a second, to end what has waited too long and to wind down in a drain. */
    void (*sweep)(connection *c);
    /* Whether closing it would lose no request that has come whole. */
    bool (*is_idle)(const connection *c);
    void (*close)(connection *c);
} transport;

struct connection {
    plumb_server *server;
    const transport *protocol;
    plumb_service service;
    int fd;
    struct event *reading, *writing;
    buffer out;
    size_t sent;
    client_wait sending;
    double heard_at;
    /* A socket that is closed with bytes unread is reset, and the client loses the last reply. So
     * it lingers: it stops writing, and drops what comes until the client has closed. */
    enum { CONNECTION_OPEN, CONNECTION_ENDING, CONNECTION_LINGERING, CONNECTION_BROKEN } state;
    double ended_at;
    bool hung_up; /* The client will send no more. */
    bool paused, is_touched;
    connection *previous, *next, *next_touched;
};

extern const transport http_transport, grpc_transport;
plumb_error *grpc_load_library(void);

/* Takes the descriptor. */
void connection_open(plumb_server *server, int fd, plumb_service service);
/* Has it produce and send at the end of the round. Only then is one ever closed. */
void connection_touch(connection *c);
/* The first sends what is in `out` before it closes. */
void connection_end(connection *c);
void connection_break(connection *c);
void connection_pause(connection *c, bool paused);

void connections_flush(plumb_server *server);
void connections_sweep(plumb_server *server);

/* Whether a drain has gone on for so long that no new request is to be expected. */
static inline bool is_past_grace(const plumb_server *server)
{
    return server->drain_began && server->now >= server->drain_began + DRAIN_GRACE_S;
}

#endif
