#include "serve/grpc_stream.h"

#include "serve/http_head.h"

/* Past this, a stream's sender is held back by its window, and not refused by a full queue. */
enum { MOST_OWED = 256 };

static double seconds_of(span timeout)
{
    static const char units[] = {'H', 'M', 'S', 'm', 'u', 'n'};
    static const double seconds[] = {3600, 60, 1, 1e-3, 1e-6, 1e-9};
    const char *unit =
        timeout.size ? memchr(units, timeout.data[--timeout.size], sizeof units) : NULL;
    size_t count;
    return unit && span_to_size(timeout, 10, &count) ? (double)count * seconds[unit - units] : -1;
}

void stream_take_header(grpc_stream *s, span name, span value)
{
    const plumb_server *server = s->connection->server;
    if (span_is_word(name, ":path")) {
        s->call = 0;
        while (s->call < RPC_COUNT &&
               !(rpcs[s->call].grpc && span_is_word(value, rpcs[s->call].grpc)))
            s->call++;
    } else if (span_is_word(name, "content-type")) {
        s->is_grpc = span_is_word(value, "application/grpc") ||
                     span_starts(value, "application/grpc+proto") ||
                     span_starts(value, "application/grpc;");
    } else if (span_is_word(name, "grpc-encoding")) {
        s->coding = coding_named(value);
    } else if (span_is_word(name, "grpc-timeout") && seconds_of(value) >= 0) {
        s->deadline = server->now + seconds_of(value);
    } else if (span_is_word(name, "authorization")) {
        plumb_error *err = check_token(server, RPC_INFER, value);
        s->has_token = !err;
        plumb_error_free(err);
    }
}

static void drop_backlog(grpc_stream *s, size_t size)
{
    s->connection->server->held_bytes -= size;
    buffer_drop(&s->backlog, size);
    if (!s->backlog.size)
        buffer_free(&s->backlog);
}

void stream_fail(grpc_stream *s, plumb_error *err)
{
    if (!err)
        return;
    s->failure = error_first(s->failure, err);
    exchange_free(s->reading);
    s->reading = NULL;
    s->receiving = (client_wait){0};
    s->wake(s);
}

void stream_end_headers(grpc_stream *s)
{
    const plumb_server *server = s->connection->server;
    if (!s->is_grpc)
        stream_fail(s,
                    error_invalid("this port takes gRPC, whose content-type is application/grpc"));
    else if (s->call == RPC_COUNT)
        stream_fail(s, plumb_error_new(PLUMB_UNSUPPORTED, "Plumb has no such method"));
    else if (s->coding == CODING_UNKNOWN)
        stream_fail(s, plumb_error_new(PLUMB_UNSUPPORTED, "grpc-encoding must be gzip or deflate"));
    else if (!s->has_token)
        stream_fail(s, check_token(server, s->call, span_of("")));
    if (!s->failure && s->call != RPC_STREAM)
        wait_note(&s->receiving, server, 0);
}

static void wake(exchange *x)
{
    grpc_stream *s = x->carrier;
    if (x == s->first)
        s->wake(s);
}

/* A stream goes on, so the rest of the message is passed over. Takes the error, which may be NULL.
 */
static void refuse_message(grpc_stream *s, plumb_error *err)
{
    if (s->call != RPC_STREAM)
        stream_fail(s, err);
    else if ((s->reading->error = err))
        buffer_free(&s->reading->body);
}

static plumb_error *begin_message(grpc_stream *s)
{
    bool compressed = s->prefix[0];
    s->missing = __builtin_bswap32((uint32_t)load_le(s->prefix + 1, 4));
    if (s->prefix[0] > 1 || (compressed && !s->coding))
        return error_invalid("a message's first byte is %d, and must be 0, or 1 with grpc-encoding",
                             s->prefix[0]);
    if (s->messages++ && s->call != RPC_STREAM)
        return error_invalid("this method takes one message");
    if (!(s->reading = exchange_new(s->connection->server, s->call, true, wake, s)))
        return error_no_memory();
    s->reading->body_coding = compressed ? s->coding : CODING_NONE;
    s->reading->deadline = s->deadline;
    refuse_message(
        s, error_first(exchange_hold(s->reading, 0), exchange_expect(s->reading, s->missing)));
    return NULL;
}

static void end_message(grpc_stream *s)
{
    exchange *x = s->reading;
    *(s->first ? &s->last->next : &s->first) = x;
    s->last = x;
    s->owed++;
    s->reading = NULL;
    s->prefix_size = 0;
    s->receiving = (client_wait){0};
    exchange_start(x);
}

/* Returns how many it has used. After a failure, all are dropped. */
static size_t consume(grpc_stream *s, span bytes)
{
    span rest = bytes;
    while (rest.size && !s->failure && s->owed < MOST_OWED) {
        span part = {rest.data,
                     MIN(rest.size, s->reading ? s->missing : GRPC_PREFIX - s->prefix_size)};
        wait_note(&s->receiving, s->connection->server, part.size);
        rest = span_from(rest, part.size);
        if (s->reading) {
            s->missing -= part.size;
            if (!s->reading->error)
                refuse_message(s, exchange_add_body(s->reading, part));
        } else {
            memcpy(s->prefix + s->prefix_size, part.data, part.size);
            if ((s->prefix_size += part.size) == GRPC_PREFIX)
                stream_fail(s, begin_message(s));
        }
        if (s->reading && !s->missing)
            end_message(s);
    }
    size_t used = s->failure ? bytes.size : bytes.size - rest.size;
    s->taken += used;
    return used;
}

void stream_take_data(grpc_stream *s, span bytes)
{
    plumb_server *server = s->connection->server;
    if (!s->backlog.size || s->failure)
        bytes = span_from(bytes, consume(s, bytes));
    if (!bytes.size)
        return;
    buffer_take(&s->backlog, bytes);
    server->held_bytes += s->backlog.failed ? 0 : bytes.size;
    if (s->backlog.failed || server->held_bytes / 2 > server->options.max_held_bytes)
        stream_fail(s, plumb_error_new(PLUMB_BUSY, "the server holds too many bytes of requests"));
}

void stream_end_data(grpc_stream *s)
{
    s->ended = true;
    if (s->backlog.size || s->failure)
        return;
    if (s->prefix_size || (!s->messages && s->call != RPC_STREAM))
        stream_fail(s,
                    error_invalid("the call ends where a message, or the rest of one, should be"));
    if (s->call == RPC_STREAM)
        s->wake(s);
}

static void next_reply(grpc_stream *s)
{
    exchange *done = s->first;
    s->first = done->next;
    s->owed--;
    s->sent = 0;
    s->sending = (client_wait){0};
    exchange_free(done);
    if (!s->backlog.size || s->owed > MOST_OWED / 2)
        return;
    drop_backlog(s, consume(s, buffer_span(&s->backlog)));
    if (s->ended)
        stream_end_data(s);
}

bool stream_has_reply(grpc_stream *s)
{
    exchange *x;
    while ((x = s->first) && x->state == EXCHANGE_DONE && (!x->reply.size || x->reply.failed)) {
        s->failure = error_first(s->failure, x->error ? x->error : error_no_memory());
        x->error = NULL;
        next_reply(s);
    }
    if (!x || x->state != EXCHANGE_DONE)
        return false;
    if (!s->sending.since)
        wait_note(&s->sending, s->connection->server, 0);
    return true;
}

size_t stream_copy_replies(grpc_stream *s, uint8_t *to, size_t room)
{
    size_t copied = 0;
    while (copied < room && stream_has_reply(s)) {
        size_t size = MIN(room - copied, s->first->reply.size - s->sent);
        memcpy(to + copied, s->first->reply.data + s->sent, size);
        wait_note(&s->sending, s->connection->server, size);
        copied += size;
        if ((s->sent += size) == s->first->reply.size)
            next_reply(s);
    }
    return copied;
}

bool stream_is_over(grpc_stream *s)
{
    return !stream_has_reply(s) && !s->first &&
           (s->failure || (s->call == RPC_STREAM ? s->ended : s->messages && !s->reading));
}

void stream_clear(grpc_stream *s)
{
    exchange_free(s->reading);
    for (exchange *x; (x = s->first);) {
        s->first = x->next;
        exchange_free(x);
    }
    drop_backlog(s, s->backlog.size);
    plumb_error_free(s->failure);
}
