/* gRPC on one HTTP/2 connection: a stream for each request, or with `streaming` one for all. */
#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/ascii.h"
#include "base/library.h"
#include "base/process.h"
#include "measure/link.h"
#include "protocol/codec.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(nghttp2_session_callbacks_new) X(nghttp2_session_callbacks_del) \
    X(nghttp2_session_callbacks_set_on_header_callback) \
    X(nghttp2_session_callbacks_set_on_data_chunk_recv_callback) \
    X(nghttp2_session_callbacks_set_on_stream_close_callback) \
    X(nghttp2_session_client_new) X(nghttp2_session_del) \
    X(nghttp2_session_mem_recv) X(nghttp2_session_mem_send) X(nghttp2_session_want_read) \
    X(nghttp2_session_get_stream_user_data) X(nghttp2_session_set_local_window_size) \
    X(nghttp2_session_resume_data) X(nghttp2_submit_settings) X(nghttp2_submit_goaway) \
    X(nghttp2_submit_request) X(nghttp2_session_check_request_allowed) X(nghttp2_strerror)
/* clang-format on */

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} lib;

enum { MOST_REFUSALS = 3, WINDOW = 1 << 30, LARGEST_FRAME = 1 << 20, MOST_AT_ONCE = 256 << 10 };
/* In a shared stream a request ends with an id: its field's tag, its size and its digits. */
enum { ID_TAG = 3 << 3 | 2, ID_DIGITS = 8, ID_BYTES = 2 + ID_DIGITS, ID_NUMBERS = 1 << 16 };

/* What comes in on a stream. */
typedef struct {
    buffer in;
    long status; /* -1 until it has come. */
    char message[1000];
} intake;

typedef struct call {
    struct call *next_idle, *next_unsent;
    sent_request *request;
    size_t written;
    uint32_t id; /* Its number, and above that how often it has been used. */
    int refusals;
    bool is_held; /* For the next connection, as the server is winding this one up. */
    intake intake;
} call;

typedef struct {
    load_link link;
    watcher watcher;
    arena pool;
    const workload *work;
    peer peer;
    LIST(nghttp2_nv) headers;
    int fd;
    nghttp2_session *session;
    buffer out;
    uint8_t *inbox;
    LIST(call *) calls;
    call *idle;
    plumb_error *failure; /* Of a callback. */
    /* With `streaming`. */
    int32_t stream;
    intake shared;
    call *unsent, *last_unsent;
} grpc_link;

static void finish(grpc_link *link, call *c, plumb_error *refusal, reply *answer)
{
    sent_request *r = c->request;
    c->request = NULL;
    c->next_idle = link->idle;
    link->idle = c;
    sent_request_end(r, refusal, answer);
}

/* Takes the error. */
static void fail_all(grpc_link *link, plumb_error *why)
{
    for (size_t i = 0; i < link->calls.count; i++)
        if (link->calls.items[i]->request && !link->calls.items[i]->is_held)
            finish(link, link->calls.items[i], error_copy(why), NULL);
    link->unsent = NULL;
    link->stream = 0;
    buffer_clear(&link->shared.in);
    plumb_error_free(why);
}

static void hang_up(grpc_link *link)
{
    if (link->session)
        lib.nghttp2_session_del(link->session);
    if (link->fd >= 0)
        close(link->fd);
    link->session = NULL;
    link->fd = -1;
    buffer_clear(&link->out);
}

static plumb_error *submit(grpc_link *link, call *c);

static plumb_error *lose(grpc_link *link, int cause)
{
    bool is_fatal;
    plumb_error *err = peer_error(&link->peer, cause, &is_fatal);
    hang_up(link);
    if (is_fatal)
        return err;
    fail_all(link, err);
    for (size_t i = 0; i < link->calls.count; i++)
        if (link->calls.items[i]->is_held)
            TRY(submit(link, link->calls.items[i]));
    return NULL;
}

/* Copies what is next of a request, and says whether that was its end. */
static size_t give_bytes(const grpc_link *link, call *c, uint8_t *room, size_t size, bool *ended)
{
    span body = link->work->payloads[c->request->timing.step].body;
    uint8_t prefix[GRPC_PREFIX] = {0}, id[ID_BYTES + 1] = {ID_TAG, ID_DIGITS};
    span parts[] = {
        {prefix, GRPC_PREFIX}, span_from(body, GRPC_PREFIX), {id, link->stream ? ID_BYTES : 0}};
    size_t given = 0, skipped = c->written;
    memcpy(prefix + 1, &(uint32_t){__builtin_bswap32((uint32_t)(parts[1].size + parts[2].size))},
           4);
    if (link->stream)
        snprintf((char *)id + 2, ID_DIGITS + 1, "%08x", c->id);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        size_t from = MIN(skipped, parts[i].size), count = MIN(parts[i].size - from, size - given);
        memcpy(room + given, parts[i].data + from, count);
        skipped -= from;
        given += count;
    }
    *ended = (c->written += given) == body.size + parts[2].size;
    c->request->timing.written = clock_seconds();
    return given;
}

static ssize_t on_read(nghttp2_session *session, int32_t stream, uint8_t *room, size_t size,
                       uint32_t *flags, nghttp2_data_source *source, void *context)
{
    grpc_link *link = context;
    call *c = source->ptr ? source->ptr : link->unsent;
    bool ended;
    (void)session, (void)stream;
    if (!c)
        return NGHTTP2_ERR_DEFERRED;
    size_t given = give_bytes(link, c, room, size, &ended);
    *flags |= ended && source->ptr ? NGHTTP2_DATA_FLAG_EOF : 0;
    if (ended && !source->ptr)
        link->unsent = c->next_unsent;
    return (ssize_t)given;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t size, uint8_t flags,
                     void *context)
{
    call *c = lib.nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    intake *to = c ? &c->intake : &((grpc_link *)context)->shared;
    (void)flags;
    if (c && !c->request->timing.answered)
        c->request->timing.answered = clock_seconds();
    if (span_is_word((span){name, name_size}, "grpc-status"))
        to->status = strtol((const char *)value, NULL, 10);
    else if (span_is_word((span){name, name_size}, "grpc-message"))
        snprintf(to->message, sizeof to->message, "%.*s", (int)size, (const char *)value);
    return 0;
}

static bool is_written(const grpc_link *link, const call *c)
{
    return c->written == link->work->payloads[c->request->timing.step].body.size + ID_BYTES;
}

/* A failure may come without an id, and then the oldest request stands for it. If that one is
 * answered after all, the answer stands for the one that failed. */
static call *call_of_reply(const grpc_link *link, const stream_reply *message, bool *is_its_own)
{
    const char *text = message->infer_response ? message->infer_response->id : "";
    size_t id = strtoul(text, NULL, 16);
    call *found =
        *text && id % ID_NUMBERS < link->calls.count ? link->calls.items[id % ID_NUMBERS] : NULL;
    if ((*is_its_own = found && found->request && found->id == id && is_written(link, found)))
        return found;
    found = NULL;
    for (size_t i = 0; i < link->calls.count; i++) {
        call *c = link->calls.items[i];
        if (c->request && is_written(link, c) &&
            (!found || c->request->timing.sent < found->request->timing.sent))
            found = c;
    }
    return found;
}

static plumb_error *take_message(grpc_link *link, arena *pool, span bytes)
{
    stream_reply *message = pb_new(pool, rpcs[RPC_STREAM].reply);
    reply answer = {0};
    TRY(message ? pb_decode(&(pb_decoder){pool}, rpcs[RPC_STREAM].reply, bytes, message)
                : error_no_memory());
    bool is_its_own;
    call *c = call_of_reply(link, message, &is_its_own);
    if (!c)
        return plumb_error_new(PLUMB_IO, "the stream has more replies than there were requests");
    bool failed = *message->error_message, gives = !failed && is_its_own && c->request->is_checked;
    if (gives)
        buffer_take(&answer.body, bytes);
    finish(link, c,
           failed ? plumb_error_new(PLUMB_RUNTIME, "the server answers: %.2000s",
                                    message->error_message)
                  : NULL,
           gives ? &answer : NULL);
    return NULL;
}

static plumb_error *take_messages(grpc_link *link)
{
    span rest = buffer_span(&link->shared.in);
    plumb_error *err = buffer_error(&link->shared.in);
    while (!err && rest.size >= GRPC_PREFIX) {
        size_t size = __builtin_bswap32((uint32_t)load_le(rest.data + 1, 4));
        arena pool = {0};
        if (size > rest.size - GRPC_PREFIX)
            break;
        err = take_message(link, &pool, (span){rest.data + GRPC_PREFIX, size});
        arena_free(&pool);
        rest = span_from(rest, GRPC_PREFIX + size);
    }
    if (rest.size < link->shared.in.size)
        buffer_drop(&link->shared.in, link->shared.in.size - rest.size);
    return err;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *context)
{
    grpc_link *link = context;
    call *c = lib.nghttp2_session_get_stream_user_data(session, stream);
    (void)flags;
    if (!c || c->request->is_checked)
        buffer_add(c ? &c->intake.in : &link->shared.in, data, size);
    if (!c && (link->failure = take_messages(link)))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return 0;
}

static plumb_error *refusal_of(const intake *from)
{
    arena pool = {0};
    const char *text = from->status > 0 ? percent_decode(&pool, span_of(from->message)) : NULL;
    plumb_error *err = from->status > 0
                           ? error_of_status(from->status, true, span_of(text ? text : ""))
                           : plumb_error_new(PLUMB_IO, "the server ended a call with no answer");
    arena_free(&pool);
    return err;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t code, void *context)
{
    grpc_link *link = context;
    call *c = lib.nghttp2_session_get_stream_user_data(session, stream);
    if (!c) {
        fail_all(link, refusal_of(&link->shared));
    } else if (code == NGHTTP2_REFUSED_STREAM && c->refusals++ < MOST_REFUSALS &&
               !lib.nghttp2_session_check_request_allowed(session)) {
        c->is_held = true;
    } else if (c->intake.status || !c->request->is_checked) {
        finish(link, c, c->intake.status ? refusal_of(&c->intake) : NULL, NULL);
    } else {
        reply answer = {.body = c->intake.in};
        c->intake.in = (buffer){0};
        if (answer.body.size >= GRPC_PREFIX)
            buffer_drop(&answer.body, GRPC_PREFIX);
        finish(link, c, NULL, &answer);
    }
    return 0;
}

static plumb_error *flush(load_link *self)
{
    grpc_link *link = (grpc_link *)self;
    while (link->session) {
        const uint8_t *bytes;
        ssize_t size = 1;
        while (link->out.size < MOST_AT_ONCE &&
               (size = lib.nghttp2_session_mem_send(link->session, &bytes)) > 0)
            buffer_add(&link->out, bytes, (size_t)size);
        TRY(size < 0 ? error_no_memory() : buffer_error(&link->out));
        if (!link->out.size)
            return lib.nghttp2_session_want_read(link->session) ? NULL : lose(link, 0);
        if ((size = send(link->fd, link->out.data, link->out.size, MSG_NOSIGNAL)) < 0)
            return errno == EAGAIN ? NULL : lose(link, errno);
        buffer_drop(&link->out, (size_t)size);
    }
    return NULL;
}

static plumb_error *on_ready(watcher *self, uint32_t events)
{
    grpc_link *link = (grpc_link *)((char *)self - offsetof(grpc_link, watcher));
    while (link->session && events & ~(uint32_t)EPOLLOUT) {
        ssize_t size = recv(link->fd, link->inbox, INBOX_BYTES, 0);
        if (size <= 0)
            return size < 0 && errno == EAGAIN ? NULL : lose(link, size ? errno : 0);
        ssize_t used = lib.nghttp2_session_mem_recv(link->session, link->inbox, (size_t)size);
        if (used < 0)
            return link->failure ? link->failure
                                 : error_invalid("the reply is not gRPC: %s",
                                                 lib.nghttp2_strerror((int)used));
        if (size < INBOX_BYTES && !(events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
            break;
    }
    return NULL;
}

static plumb_error *open_session(grpc_link *link)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
    nghttp2_session_callbacks *callbacks;
    TRY(peer_connect(&link->peer, &link->watcher, &link->fd));
    if (lib.nghttp2_session_callbacks_new(&callbacks))
        return error_no_memory();
    lib.nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    lib.nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    lib.nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    bool failed = lib.nghttp2_session_client_new(&link->session, callbacks, link) ||
                  lib.nghttp2_submit_settings(link->session, 0, settings, COUNT_OF(settings)) ||
                  lib.nghttp2_session_set_local_window_size(link->session, 0, 0, WINDOW);
    lib.nghttp2_session_callbacks_del(callbacks);
    return failed ? error_no_memory() : NULL;
}

/* `c` is NULL for the shared one. */
static plumb_error *open_stream(grpc_link *link, call *c)
{
    intake *answer = c ? &c->intake : &link->shared;
    int32_t stream =
        lib.nghttp2_submit_request(link->session, NULL, link->headers.items, link->headers.count,
                                   &(nghttp2_data_provider){{.ptr = c}, on_read}, c);
    buffer_clear(&answer->in);
    answer->status = -1;
    *answer->message = 0;
    link->stream = c ? 0 : stream;
    /* That was the last number. The connection ends with its calls, and another is opened. */
    if (c && stream == INT32_MAX &&
        lib.nghttp2_submit_goaway(link->session, 0, 0, NGHTTP2_NO_ERROR, NULL, 0))
        return error_no_memory();
    return stream > 0 ? NULL
                      : plumb_error_new(PLUMB_IO, "cannot call: %s", lib.nghttp2_strerror(stream));
}

static plumb_error *submit(grpc_link *link, call *c)
{
    if (!link->session)
        TRY(open_session(link));
    c->written = 0;
    if ((c->is_held = !link->stream && !lib.nghttp2_session_check_request_allowed(link->session)))
        return NULL;
    if (!link->work->to->streaming)
        return open_stream(link, c);
    c->next_unsent = NULL;
    *(link->unsent ? &link->last_unsent->next_unsent : &link->unsent) = c;
    link->last_unsent = c;
    if (link->stream)
        lib.nghttp2_session_resume_data(link->session, link->stream);
    return link->stream ? NULL : open_stream(link, NULL);
}

static plumb_error *send_request(load_link *self, sent_request *r)
{
    grpc_link *link = (grpc_link *)self;
    call *c = link->idle;
    if (c) {
        link->idle = c->next_idle;
    } else {
        TRY(ARENA_NEW(&link->pool, c, 1));
        c->id = (uint32_t)link->calls.count;
        TRY(LIST_ADD(&link->pool, &link->calls, c));
    }
    c->request = r;
    c->id += ID_NUMBERS;
    c->refusals = 0;
    return submit(link, c);
}

static void release_link(void *object)
{
    grpc_link *link = object;
    hang_up(link);
    for (size_t i = 0; i < link->calls.count; i++)
        buffer_free(&link->calls.items[i]->intake.in);
    buffer_free(&link->shared.in);
    buffer_free(&link->out);
    arena_free(&link->pool);
}

static plumb_error *add_header(grpc_link *link, const char *name, const char *value)
{
    if (!name || !value)
        return error_no_memory();
    return LIST_ADD(&link->pool, &link->headers,
                    (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                                 NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE});
}

static plumb_error *make_headers(grpc_link *link)
{
    const target *to = link->work->to;
    const client_options *client = &to->client_options;
    arena *pool = &link->pool;
    TRY(add_header(link, ":method", "POST"));
    TRY(add_header(link, ":scheme", "http"));
    TRY(add_header(link, ":authority", link->peer.host));
    TRY(add_header(link, ":path",
                   arena_printf(pool, "%s%s", link->peer.prefix,
                                rpcs[to->streaming ? RPC_STREAM : RPC_INFER].grpc)));
    TRY(add_header(link, "content-type", "application/grpc"));
    TRY(add_header(link, "te", "trailers"));
    if (client->token)
        TRY(add_header(link, "authorization", arena_printf(pool, "Bearer %s", client->token)));
    for (size_t i = 0; i < client->headers.count; i++) {
        const char *whole = client->headers.items[i], *value = strchr(whole, ':') + 1;
        char *name = arena_text(pool, whole, (size_t)(value - 1 - whole));
        for (char *c = name; c && *c; c++)
            *c = (char)ascii_tolower((unsigned char)*c);
        TRY(add_header(link, name, value + strspn(value, " ")));
    }
    return NULL;
}

plumb_error *grpc_link_open(arena *pool, const workload *w, int poller, load_link **out)
{
    static const char *const names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    grpc_link *link;
    TRY(library_bind("libnghttp2.so.14", "nghttp2, or give -i http", names, &lib));
    TRY(ARENA_NEW(pool, link, 1));
    *link = (grpc_link){{send_request, flush}, {on_ready}, .work = w, .fd = -1};
    *out = &link->link;
    TRY(arena_own(pool, release_link, link));
    TRY(peer_find(w->to, poller, &link->peer));
    TRY(ARENA_NEW(pool, link->inbox, INBOX_BYTES));
    return make_headers(link);
}
