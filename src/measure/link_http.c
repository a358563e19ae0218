/* HTTP/1.1, with a connection for each request that is out. libcurl takes several times the CPU. */
#include <errno.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/process.h"
#include "measure/link.h"
#include "serve/http_head.h"

typedef struct http_link http_link;

typedef struct line {
    watcher watcher;
    http_link *link;
    struct line *next, *next_idle;
    int fd; /* -1 when it is closed. */
    bool is_used;
    shot *shot;
    size_t written;
    buffer in; /* The head until that is whole, and then the body if it is wanted. */
    http_head head;
    size_t received; /* Of the body. */
    bool has_head;
} line;

struct http_link {
    load_link link;
    arena pool;
    const workload *work;
    peer peer;
    span *heads; /* For each payload. */
    line *lines, *idle;
    uint8_t *inbox;
};

static void hang_up(line *l)
{
    if (l->fd >= 0)
        close(l->fd);
    l->fd = -1;
    l->is_used = false;
}

static void finish(line *l, plumb_error *refusal)
{
    shot *s = l->shot;
    reply answer = {.body = l->in, l->head.json_size};
    bool gives = !refusal && s->is_checked;
    l->shot = NULL;
    l->has_head = false;
    l->is_used = l->fd >= 0;
    if (gives)
        l->in = (buffer){0};
    buffer_clear(&l->in);
    l->next_idle = l->link->idle;
    l->link->idle = l;
    shot_end(s, refusal, gives ? &answer : NULL);
}

static plumb_error *write_some(line *l);

static plumb_error *begin_request(line *l)
{
    l->written = 0;
    if (l->fd < 0)
        TRY(peer_connect(&l->link->peer, &l->watcher, &l->fd));
    return write_some(l);
}

/* A server may close a connection that it has answered on just as the next request leaves. That
 * request goes again, and its time runs on. One that the server has taken and dropped has failed.
 */
static plumb_error *lose(line *l, int cause)
{
    int unread = 0;
    ioctl(l->fd, SIOCOUTQ, &unread);
    bool is_fatal, again = l->is_used && !l->has_head && !l->in.size && (cause || unread);
    hang_up(l);
    if (!l->shot)
        return NULL;
    if (again) {
        shot_repeat(l->shot);
        return begin_request(l);
    }
    plumb_error *err = peer_error(&l->link->peer, cause, &is_fatal);
    if (!is_fatal)
        finish(l, err);
    return is_fatal ? err : NULL;
}

static size_t size_of_request(const line *l)
{
    size_t step = l->shot->timing.step;
    return l->link->heads[step].size + l->link->work->payloads[step].body.size;
}

static plumb_error *write_some(line *l)
{
    span head = l->link->heads[l->shot->timing.step],
         body = l->link->work->payloads[l->shot->timing.step].body;
    size_t in_head = MIN(l->written, head.size), in_body = l->written - in_head;
    struct iovec parts[] = {{(void *)(head.data + in_head), head.size - in_head},
                            {(void *)(body.data + in_body), body.size - in_body}};
    ssize_t size =
        sendmsg(l->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN ? NULL : lose(l, errno);
    l->written += (size_t)size;
    l->shot->timing.written = clock_seconds();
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

static plumb_error *end_reply(line *l)
{
    TRY(buffer_error(&l->in));
    if (l->head.closes || l->written < size_of_request(l))
        hang_up(l);
    finish(l, l->head.status == 200
                  ? NULL
                  : error_of_status((long)l->head.status, false, buffer_span(&l->in)));
    return NULL;
}

static plumb_error *take_body(line *l, span bytes)
{
    l->received += bytes.size;
    if (l->shot->is_checked || l->head.chunked ||
        (l->head.status != 200 && l->in.size < MOST_REFUSAL_BYTES))
        buffer_take(&l->in, bytes);
    if (l->received > INT32_MAX)
        return plumb_error_new(PLUMB_TOO_LARGE, "a reply is longer than 2 GB");
    bool is_whole = l->head.chunked ? walk_chunks(&l->in, false) && walk_chunks(&l->in, true)
                                    : l->received >= l->head.body_size;
    return is_whole ? end_reply(l) : NULL;
}

static plumb_error *take_bytes(line *l, span bytes)
{
    if (l->has_head)
        return take_body(l, bytes);
    size_t before = l->in.size;
    if (!before)
        l->shot->timing.answered = clock_seconds();
    else
        buffer_take(&l->in, bytes);
    span text = before ? buffer_span(&l->in) : bytes;
    size_t size = http_head_size(text);
    if (!size && !before)
        buffer_take(&l->in, bytes);
    TRY(buffer_error(&l->in));
    if (!size)
        return text.size > MOST_HEAD_BYTES ? error_invalid("the reply is not HTTP") : NULL;
    TRY(http_reply_parse((span){text.data, size}, &l->head));
    buffer_clear(&l->in);
    l->has_head = l->head.status >= 200;
    l->received = 0;
    return take_bytes(l, span_from(bytes, size - before));
}

static plumb_error *on_ready(watcher *self, uint32_t events)
{
    line *l = (line *)self;
    if (l->shot && events & EPOLLOUT && l->written < size_of_request(l) && !(events & EPOLLIN))
        return write_some(l);
    while (l->fd >= 0 && events & ~(uint32_t)EPOLLOUT) {
        ssize_t size = recv(l->fd, l->link->inbox, INBOX_BYTES, 0);
        if (size < 0 && errno == EAGAIN)
            break;
        if (!size && l->has_head && !l->head.chunked && l->head.body_size == SIZE_MAX) {
            hang_up(l);
            return end_reply(l);
        }
        if (size <= 0 || !l->shot)
            return lose(l, size < 0 ? errno : 0);
        TRY(take_bytes(l, (span){l->link->inbox, (size_t)size}));
        if (size < INBOX_BYTES && !(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
            break;
    }
    return l->shot && l->fd >= 0 && l->written < size_of_request(l) ? write_some(l) : NULL;
}

static plumb_error *send_shot(load_link *self, shot *s)
{
    http_link *link = (http_link *)self;
    line *l = link->idle;
    if (l) {
        link->idle = l->next_idle;
    } else {
        TRY(ARENA_NEW(&link->pool, l, 1));
        *l = (line){{on_ready}, link, link->lines, .fd = -1};
        link->lines = l;
    }
    l->shot = s;
    return begin_request(l);
}

static void release_link(void *object)
{
    http_link *link = object;
    for (line *l = link->lines; l; l = l->next) {
        hang_up(l);
        buffer_free(&l->in);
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
        names_host |= strncasecmp(client->headers.items[i], "Host:", strlen("Host:")) == 0;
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
    *link = (http_link){{send_shot}, .work = w};
    *out = &link->link;
    TRY(arena_own(pool, release_link, link));
    TRY(peer_find(w->to, poller, &link->peer));
    TRY(ARENA_NEW(pool, link->inbox, INBOX_BYTES));
    TRY(ARENA_NEW(pool, link->heads, w->requests.inputs.count));
    for (size_t i = 0; i < w->requests.inputs.count; i++)
        TRY(make_head(pool, link, &w->payloads[i], &link->heads[i]));
    return NULL;
}
