/* HTTP/1.1, with a connection for each request that is out. libcurl takes several times the CPU. */
#include <errno.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/ascii.h"
#include "base/process.h"
#include "measure/link.h"
#include "serve/http_head.h"

typedef struct http_link http_link;

typedef struct http_connection {
    watcher watcher;
    http_link *link;
    struct http_connection *next, *next_idle;
    int fd; /* -1 when it is closed. */
    bool is_used;
    sent_request *request;
    size_t written;
    buffer in; /* The head until that is whole, and then the body if it is wanted. */
    http_head head;
    size_t received; /* Of the body. */
    bool has_head;
} http_connection;

struct http_link {
    load_link link;
    arena pool;
    const workload *work;
    peer peer;
    span *heads; /* For each payload. */
    http_connection *connections, *idle;
    uint8_t *inbox;
};

static void hang_up(http_connection *c)
{
    if (c->fd >= 0)
        close(c->fd);
    c->fd = -1;
    c->is_used = false;
}

static void finish(http_connection *c, plumb_error *refusal)
{
    sent_request *r = c->request;
    reply answer = {.body = c->in, c->head.json_size};
    bool gives = !refusal && r->is_checked;
    c->request = NULL;
    c->has_head = false;
    c->is_used = c->fd >= 0;
    if (gives)
        c->in = (buffer){0};
    buffer_clear(&c->in);
    c->next_idle = c->link->idle;
    c->link->idle = c;
    sent_request_end(r, refusal, gives ? &answer : NULL);
}

static plumb_error *write_some(http_connection *c);

static plumb_error *begin_request(http_connection *c)
{
    c->written = 0;
    if (c->fd < 0)
        TRY(peer_connect(&c->link->peer, &c->watcher, &c->fd));
    return write_some(c);
}

/* A server may close a connection that it has answered on just as the next request leaves. That
 * request goes again, and its time runs on. One that the server has taken and dropped has failed.
 */
static plumb_error *lose(http_connection *c, int cause)
{
    int unread = 0;
    ioctl(c->fd, SIOCOUTQ, &unread);
    bool is_fatal, again = c->is_used && !c->has_head && !c->in.size && (cause || unread);
    hang_up(c);
    if (!c->request)
        return NULL;
    if (again) {
        sent_request_repeat(c->request);
        return begin_request(c);
    }
    plumb_error *err = peer_error(&c->link->peer, cause, &is_fatal);
    if (!is_fatal)
        finish(c, err);
    return is_fatal ? err : NULL;
}

static size_t size_of_request(const http_connection *c)
{
    size_t step = c->request->timing.step;
    return c->link->heads[step].size + c->link->work->payloads[step].body.size;
}

static plumb_error *write_some(http_connection *c)
{
    span head = c->link->heads[c->request->timing.step],
         body = c->link->work->payloads[c->request->timing.step].body;
    size_t in_head = MIN(c->written, head.size), in_body = c->written - in_head;
    struct iovec parts[] = {{(void *)(head.data + in_head), head.size - in_head},
                            {(void *)(body.data + in_body), body.size - in_body}};
    ssize_t size =
        sendmsg(c->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN ? NULL : lose(c, errno);
    c->written += (size_t)size;
    c->request->timing.written = clock_seconds();
    return NULL;
}

/* With `joins`, puts the chunks together in place. False unless the last has come. */
static bool walk_chunks(buffer *in, bool joins)
{
    span rest = buffer_span(in);
    size_t size = 1, total = 0;
    while (size) {
        const uint8_t *end = memchr(rest.data, '\n', rest.size);
        span digits = {rest.data, strcspn((const char *)rest.data, ";\r\n ")};
        if (!end || !span_to_size(digits, 16, &size))
            return false;
        rest = span_from(rest, (size_t)(end - rest.data) + !!size);
        if (size && (rest.size < 2 || size > rest.size - 2))
            return false;
        if (joins)
            memmove(in->data + total, rest.data, size);
        total += size;
        rest = span_from(rest, size ? size + 2 : 0);
    }
    in->size = joins ? total : in->size;
    return http_head_size(rest);
}

static plumb_error *end_reply(http_connection *c)
{
    TRY(buffer_error(&c->in));
    if (c->head.closes || c->written < size_of_request(c))
        hang_up(c);
    finish(c, c->head.status == 200
                  ? NULL
                  : error_of_status((long)c->head.status, false, buffer_span(&c->in)));
    return NULL;
}

static plumb_error *take_body(http_connection *c, span bytes)
{
    c->received += bytes.size;
    if (c->request->is_checked || c->head.chunked ||
        (c->head.status != 200 && c->in.size < MOST_REFUSAL_BYTES))
        buffer_take(&c->in, bytes);
    if (c->received > INT32_MAX)
        return plumb_error_new(PLUMB_TOO_LARGE, "a reply is longer than 2 GB");
    bool is_whole = c->head.chunked ? walk_chunks(&c->in, false) && walk_chunks(&c->in, true)
                                    : c->received >= c->head.body_size;
    return is_whole ? end_reply(c) : NULL;
}

static plumb_error *take_bytes(http_connection *c, span bytes)
{
    if (c->has_head)
        return take_body(c, bytes);
    size_t before = c->in.size;
    if (!before)
        c->request->timing.answered = clock_seconds();
    else
        buffer_take(&c->in, bytes);
    span text = before ? buffer_span(&c->in) : bytes;
    size_t size = http_head_size(text);
    if (!size && !before)
        buffer_take(&c->in, bytes);
    TRY(buffer_error(&c->in));
    if (!size)
        return text.size > MOST_HEAD_BYTES ? error_invalid("the reply is not HTTP") : NULL;
    TRY(http_reply_parse((span){text.data, size}, &c->head));
    buffer_clear(&c->in);
    c->has_head = c->head.status >= 200;
    c->received = 0;
    return take_bytes(c, span_from(bytes, size - before));
}

static plumb_error *on_ready(watcher *self, uint32_t events)
{
    http_connection *c = (http_connection *)self;
    if (c->request && events & EPOLLOUT && c->written < size_of_request(c) && !(events & EPOLLIN))
        return write_some(c);
    while (c->fd >= 0 && events & ~(uint32_t)EPOLLOUT) {
        ssize_t size = recv(c->fd, c->link->inbox, INBOX_BYTES, 0);
        if (size < 0 && errno == EAGAIN)
            break;
        if (!size && c->has_head && !c->head.chunked && c->head.body_size == SIZE_MAX) {
            hang_up(c);
            return end_reply(c);
        }
        if (size <= 0 || !c->request)
            return lose(c, size < 0 ? errno : 0);
        TRY(take_bytes(c, (span){c->link->inbox, (size_t)size}));
        if (size < INBOX_BYTES && !(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
            break;
    }
    return c->request && c->fd >= 0 && c->written < size_of_request(c) ? write_some(c) : NULL;
}

static plumb_error *send_request(load_link *self, sent_request *r)
{
    http_link *link = (http_link *)self;
    http_connection *c = link->idle;
    if (c) {
        link->idle = c->next_idle;
    } else {
        TRY(ARENA_NEW(&link->pool, c, 1));
        *c = (http_connection){{on_ready}, link, link->connections, .fd = -1};
        link->connections = c;
    }
    c->request = r;
    return begin_request(c);
}

static void release_link(void *object)
{
    http_link *link = object;
    for (http_connection *c = link->connections; c; c = c->next) {
        hang_up(c);
        buffer_free(&c->in);
    }
    arena_free(&link->pool);
}

static plumb_error *make_head(arena *pool, const http_link *link, const payload *p, span *out)
{
    const client_options *client = &link->work->to->client_options;
    buffer text = {0};
    bool names_host = false;
    buffer_printf(&text, "POST %s", link->peer.prefix);
    route_add(&text, rpcs[RPC_INFER].route, client->address.model, client->address.version);
    buffer_printf(&text, " HTTP/1.1\r\nContent-Length: %zu\r\nContent-Type: application/%s\r\n",
                  p->body.size, p->json_size == ALL_JSON ? "json" : "octet-stream");
    if (p->json_size != ALL_JSON)
        buffer_printf(&text, JSON_SIZE_HEADER ": %zu\r\n", p->json_size);
    if (client->token)
        buffer_printf(&text, "Authorization: Bearer %s\r\n", client->token);
    for (size_t i = 0; i < client->headers.count; i++) {
        names_host |= ascii_strncasecmp(client->headers.items[i], "Host:", strlen("Host:")) == 0;
        buffer_printf(&text, "%s\r\n", client->headers.items[i]);
    }
    if (!names_host)
        buffer_printf(&text, "Host: %s\r\n", link->peer.host);
    buffer_puts(&text, "\r\n");
    out->size = text.size;
    return (out->data = (const uint8_t *)buffer_finish(&text, pool)) ? NULL : error_no_memory();
}

plumb_error *http_link_open(arena *pool, const workload *w, int poller, load_link **out)
{
    http_link *link;
    TRY(ARENA_NEW(pool, link, 1));
    *link = (http_link){{send_request}, .work = w};
    *out = &link->link;
    TRY(arena_own(pool, release_link, link));
    TRY(peer_find(w->to, poller, &link->peer));
    TRY(ARENA_NEW(pool, link->inbox, INBOX_BYTES));
    TRY(ARENA_NEW(pool, link->heads, w->requests.inputs.count));
    for (size_t i = 0; i < w->requests.inputs.count; i++)
        TRY(make_head(pool, link, &w->payloads[i], &link->heads[i]));
    return NULL;
}
