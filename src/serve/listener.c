/* The sockets on which a server waits for connections. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "serve/connection.h"

enum { ACCEPTS_IN_A_ROW = 64, BACKLOG = 4096 };

static const char *const titles[] = {"HTTP", "gRPC", "metrics"};
static const char *const flags[] = {"http", "grpc", "metrics"};

static plumb_error *cannot_listen(const listener *l)
{
    return errno == EADDRINUSE
               ? plumb_error_new(PLUMB_IO,
                                 "%s is in use; choose another port for %s with --%s-port",
                                 l->shown, titles[l->service], flags[l->service])
               : error_errno("cannot listen on %s for %s", l->shown, titles[l->service]);
}

static plumb_error *name_socket(listener *l, const struct sockaddr *address, socklen_t size)
{
    char host[NI_MAXHOST] = "";
    getnameinfo(address, size, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    l->port = ntohs(((const struct sockaddr_in *)address)->sin_port);
    l->shown =
        arena_printf(&l->server->pool, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, l->port);
    return l->shown ? NULL : error_no_memory();
}

static plumb_error *bind_to(listener *l, const struct addrinfo *place)
{
    static const int on = 1;
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    TRY(name_socket(l, place->ai_addr, place->ai_addrlen));
    if ((l->fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0)
        return cannot_listen(l);
    /* Each connection inherits the last two. */
    setsockopt(l->fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(l->fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(l->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(l->fd, place->ai_addr, place->ai_addrlen) != 0 ||
        getsockname(l->fd, (struct sockaddr *)&bound, &size) != 0)
        return cannot_listen(l);
    return name_socket(l, (struct sockaddr *)&bound, size);
}

plumb_error *listener_bind(listener *l, plumb_listener where)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    const char *host = where.address ? where.address : "127.0.0.1";
    struct addrinfo *found;
    char port[16];
    if (where.port == PLUMB_PORT_OFF)
        return NULL;
    if (where.port < PLUMB_PORT_ANY || where.port > UINT16_MAX)
        return error_invalid("%d is no port; use one up to %d", where.port, UINT16_MAX);
    snprintf(port, sizeof port, "%d", MAX(where.port, 0));
    int failure = getaddrinfo(host, port, &hints, &found);
    if (failure)
        return error_invalid("cannot listen on '%s': %s; give an address such as 0.0.0.0", host,
                             gai_strerror(failure));
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *next = found->ai_next; next && chosen->ai_family != AF_INET;
         next = next->ai_next)
        chosen = next->ai_family == AF_INET ? next : chosen;
    plumb_error *err = bind_to(l, chosen);
    freeaddrinfo(found);
    return err;
}

static void accept_up_to(listener *l, size_t most)
{
    while (most--) {
        int fd = accept4(l->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        /* Out of descriptors, it would be woken again at once. */
        if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED)
            libevent.event_del(l->accepting);
        if (fd < 0)
            return;
        connection_open(l->server, fd, l->service);
    }
}

static void accept_some(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    accept_up_to(context, ACCEPTS_IN_A_ROW);
}

plumb_error *listener_listen(listener *l)
{
    const plumb_server *server = l->server;
    if (l->fd < 0)
        return NULL;
    if (listen(l->fd, BACKLOG) != 0)
        return cannot_listen(l);
    l->accepting =
        libevent.event_new(server->loop.base, l->fd, EV_READ | EV_PERSIST, accept_some, l);
    if (!l->accepting)
        return error_no_memory();
    listener_resume(l);
    observe_log(&server->observer, PLUMB_LOG_INFO, "Listening on %s for %s", l->shown,
                titles[l->service]);
    if (!server->options.token && l->service != PLUMB_METRICS &&
        !span_starts(span_of(l->shown), "127.") && !span_starts(span_of(l->shown), "[::1]"))
        observe_log(&server->observer, PLUMB_LOG_WARNING,
                    "Anyone who can reach that port may use it; --token-file asks for a token");
    return NULL;
}

void listener_resume(listener *l)
{
    if (l->accepting)
        libevent.event_add(l->accepting, NULL);
}

void listener_close(listener *l)
{
    if (l->accepting) {
        accept_up_to(l, BACKLOG);
        libevent.event_free(l->accepting);
    }
    if (l->fd >= 0)
        socket_close(l->fd);
    l->accepting = NULL;
    l->fd = -1;
}
