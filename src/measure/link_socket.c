/* Finding a server's address and connecting to it, for the HTTP and gRPC links. */
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "measure/link.h"

enum { CONNECT_MS = 10000, LONGEST_HOST = 300 };

static int begin_connection(const struct sockaddr *address, socklen_t size)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(fd, address, size) == 0 || errno == EINPROGRESS)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* 0, or an errno. */
static int try_address(const struct addrinfo *candidate)
{
    struct pollfd watch = {begin_connection(candidate->ai_addr, candidate->ai_addrlen), POLLOUT};
    int cause = ETIMEDOUT;
    if (watch.fd < 0)
        return errno;
    if (TEMP_FAILURE_RETRY(poll(&watch, 1, CONNECT_MS)) > 0)
        getsockopt(watch.fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    close(watch.fd);
    return cause;
}

plumb_error *peer_find(const target *to, int poller, peer *out)
{
    const server_address *address = &to->client_options.address;
    const char *host = address->host, *end = *host == '[' ? strchrnul(host, ']') : host;
    const char *colon = strchrnul(end, ':');
    char name[LONGEST_HOST];
    struct addrinfo *found;
    *out = (peer){.host = host, strstr(address->base, "://") + 3 + strlen(host), poller};
    snprintf(name, sizeof name, "%.*s", (int)(*host == '[' ? end - host - 1 : colon - host),
             host + (*host == '['));
    int failure = getaddrinfo(name, *colon ? colon + 1 : "80",
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return plumb_error_new(PLUMB_IO, "cannot find %s: %s", host, gai_strerror(failure));
    for (const struct addrinfo *at = found; at && !out->size; at = at->ai_next)
        if (!(failure = try_address(at)))
            memcpy(&out->address, at->ai_addr, out->size = at->ai_addrlen);
    freeaddrinfo(found);
    return out->size ? NULL : peer_error(out, failure, &(bool){false});
}

plumb_error *peer_connect(const peer *p, watcher *w, int *fd)
{
    struct epoll_event wanted = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {w}};
    *fd = begin_connection((const struct sockaddr *)&p->address, p->size);
    if (*fd >= 0 && epoll_ctl(p->poller, EPOLL_CTL_ADD, *fd, &wanted) == 0)
        return NULL;
    return errno == EMFILE
               ? plumb_error_new(PLUMB_IO, "no more connections can be opened; raise `ulimit -n`")
               : peer_error(p, errno, &(bool){false});
}

plumb_error *peer_error(const peer *p, int cause, bool *is_fatal)
{
    *is_fatal = cause && cause != ECONNRESET && cause != EPIPE;
    errno = cause;
    return !cause      ? plumb_error_new(PLUMB_IO, "%s closed the connection", p->host)
           : *is_fatal ? error_errno("the server at %s has gone", p->host)
                       : error_errno("the connection to %s was lost", p->host);
}
