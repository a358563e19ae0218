#include "serve/connection.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/process.h"

enum { SLOWEST_RATE = 16 << 10, KEPT_BUFFER = 32 << 10, SENDS_IN_A_ROW = 16 };

#define LINGER_S 0.5

void wait_note(client_wait *wait, const plumb_server *server, size_t bytes)
{
    *wait =
        (client_wait){wait->since ? wait->since : server->now, server->now, wait->moved + bytes};
}

bool wait_is_over(const client_wait *wait, const plumb_server *server)
{
    double earned = wait->since + (double)wait->moved / SLOWEST_RATE;
    return wait->since &&
           server->now > MIN(earned, wait->moved_at) + server->options.client_timeout_s;
}

void socket_close(int fd)
{
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

void connection_touch(connection *c)
{
    if (c->is_touched)
        return;
    c->is_touched = true;
    c->next_touched = c->server->touched;
    c->server->touched = c;
}

void connection_end(connection *c)
{
    c->state = MAX(c->state, CONNECTION_ENDING);
    connection_touch(c);
}

void connection_break(connection *c)
{
    c->state = CONNECTION_BROKEN;
    connection_touch(c);
}

void connection_pause(connection *c, bool paused)
{
    paused |= c->hung_up;
    if (paused != c->paused &&
        (paused ? libevent.event_del(c->reading) : libevent.event_add(c->reading, NULL)))
        connection_break(c);
    c->paused = paused;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    connection *c = context;
    ssize_t size = recv(fd, c->server->inbox, INBOX_SIZE, 0);
    (void)what;
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    c->heard_at = c->server->now = clock_seconds();
    c->hung_up = size <= 0;
    if (size < 0 || (!size && c->state == CONNECTION_LINGERING))
        connection_break(c);
    else if (!size)
        connection_pause(c, true);
    else if (c->state == CONNECTION_OPEN)
        c->protocol->receive(c, (span){c->server->inbox, (size_t)size});
    connection_touch(c);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    connection_touch(context);
}

/* At the limit, the one that has been quiet for longest makes room. */
static bool make_room(plumb_server *server)
{
    connection *oldest = NULL;
    size_t open = 0;
    for (connection *c = server->connections; c; c = c->next) {
        open += c->state != CONNECTION_BROKEN;
        if (c->state != CONNECTION_BROKEN && c->protocol->is_idle(c) &&
            (!oldest || c->heard_at <= oldest->heard_at))
            oldest = c;
    }
    if (open >= server->options.max_connections && oldest)
        connection_break(oldest);
    return open < server->options.max_connections || oldest;
}

void connection_open(plumb_server *server, int fd, plumb_service service)
{
    const transport *protocol = service == PLUMB_GRPC ? &grpc_transport : &http_transport;
    bool has_room = server->connection_count < server->options.max_connections || make_room(server);
    connection *c = has_room ? memory_zeroed(1, protocol->size) : NULL;
    if (!c) {
        close(fd);
        return;
    }
    *c = (connection){server,
                      protocol,
                      service,
                      fd,
                      .heard_at = server->now = clock_seconds(),
                      .next = server->connections};
    if (c->next)
        c->next->previous = c;
    server->connections = c;
    server->connection_count++;
    c->reading = libevent.event_new(server->loop.base, fd, EV_READ | EV_PERSIST, on_readable, c);
    c->writing = libevent.event_new(server->loop.base, fd, EV_WRITE, on_writable, c);
    if (!c->reading || !c->writing || libevent.event_add(c->reading, NULL) || !protocol->open(c))
        connection_break(c);
}

static void connection_free(connection *c)
{
    c->is_touched = true; /* So that nothing that it does in closing lists it again. */
    c->protocol->close(c);
    *(c->previous ? &c->previous->next : &c->server->connections) = c->next;
    if (c->next)
        c->next->previous = c->previous;
    c->server->connection_count--;
    if (c->reading)
        libevent.event_free(c->reading);
    if (c->writing)
        libevent.event_free(c->writing);
    socket_close(c->fd);
    buffer_free(&c->out);
    memory_free(c);
}

/* False if some is left. */
static bool send_out(connection *c)
{
    ssize_t size = c->out.failed
                       ? -1
                       : send(c->fd, c->out.data + c->sent, c->out.size - c->sent, MSG_NOSIGNAL);
    if (size < 0 && (c->out.failed || (errno != EAGAIN && errno != EINTR)))
        c->state = CONNECTION_BROKEN;
    if (size > 0 || !c->sending.since)
        wait_note(&c->sending, c->server, (size_t)MAX(size, 0));
    if ((c->sent += (size_t)MAX(size, 0)) < c->out.size || size < 0)
        return false;
    (c->out.capacity > KEPT_BUFFER ? buffer_free : buffer_clear)(&c->out);
    c->sent = 0;
    c->sending = (client_wait){0};
    return true;
}

static void flush(connection *c)
{
    for (size_t sends = 0; c->state < CONNECTION_LINGERING; sends++) {
        if (!c->out.size && c->state == CONNECTION_OPEN)
            c->protocol->produce(c);
        if (!c->out.size && !c->out.failed)
            break;
        if (sends == SENDS_IN_A_ROW || !send_out(c)) {
            if (libevent.event_add(c->writing, NULL))
                c->state = CONNECTION_BROKEN;
            return;
        }
    }
    if (c->state != CONNECTION_ENDING)
        return;
    c->state = c->hung_up || shutdown(c->fd, SHUT_WR) ? CONNECTION_BROKEN : CONNECTION_LINGERING;
    c->ended_at = c->heard_at = c->server->now;
    connection_pause(c, false);
}

void connections_flush(plumb_server *server)
{
    if (server->touched)
        server->now = clock_seconds();
    for (connection *c; (c = server->touched);) {
        server->touched = c->next_touched;
        /* What touches it meanwhile is seen by its next turn to produce. */
        flush(c);
        c->is_touched = false;
        if (c->state == CONNECTION_BROKEN)
            connection_free(c);
    }
}

void connections_sweep(plumb_server *server)
{
    const plumb_server_options *options = &server->options;
    bool out_of_time =
        server->drain_began && server->now > server->drain_began + options->exit_timeout_s;
    if (out_of_time && server->connections)
        observe_log(&server->observer, PLUMB_LOG_WARNING,
                    "After %g s of draining, %zu connection(s) are cut off",
                    options->exit_timeout_s, server->connection_count);
    for (connection *c = server->connections; c; c = c->next) {
        bool lingered =
            c->state == CONNECTION_LINGERING &&
            server->now > MIN(c->heard_at + LINGER_S, c->ended_at + options->client_timeout_s);
        if (out_of_time || lingered || wait_is_over(&c->sending, server))
            connection_break(c);
        else if (c->state == CONNECTION_OPEN)
            c->protocol->sweep(c);
    }
}
