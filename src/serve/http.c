/* HTTP/1.1. A connection has one request at a time, and the next waits in `in`. */
#include "format/json.h"
#include "serve/connection.h"
#include "serve/exchange.h"
#include "serve/http_head.h"

enum { MOST_WAITING = 64 << 10, MOST_CHUNK_LINE = 1024 };

typedef struct {
    connection base;
    buffer in;
    enum { HEAD, BODY, CHUNK_SIZE, CHUNK_END, TRAILERS, WORKING, WRITING } state;
    exchange *x;
    size_t missing; /* Of the body, or of a chunk. */
    client_wait reading;
    bool chunked, closes, is_http_1_0, head_only;
    /* The request has been refused, and the rest of its body is dropped so that the connection can
     * go on. */
    plumb_error *refusal;
    int status;
    rpc call;
} http_connection;

static const char *status_line(int status)
{
    static const struct {
        int status;
        const char *line;
    } lines[] = {
        {200, "200 OK"},
        {400, "400 Bad Request"},
        {401, "401 Unauthorized\r\nWWW-Authenticate: Bearer"},
        {403, "403 Forbidden"},
        {404, "404 Not Found"},
        {405, "405 Method Not Allowed"},
        {408, "408 Request Timeout"},
        {415, "415 Unsupported Media Type"},
        {431, "431 Request Header Fields Too Large"},
        {501, "501 Not Implemented"},
        {503, "503 Service Unavailable"},
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        if (lines[i].status == status)
            return lines[i].line;
    return "500 Internal Server Error";
}

static void add_head(http_connection *h, int status, const char *type, size_t size)
{
    buffer *out = &h->base.out;
    h->closes |= h->base.server->draining;
    buffer_puts(out, "HTTP/1.1 ");
    buffer_puts(out, status_line(status));
    if (status == 405)
        buffer_puts(out, *rpcs[h->call].verb == 'G' ? "\r\nAllow: GET, HEAD" : "\r\nAllow: POST");
    buffer_puts(out, h->closes        ? "\r\nConnection: close"
                     : h->is_http_1_0 ? "\r\nConnection: keep-alive"
                                      : "");
    buffer_puts(out, "\r\nContent-Type: ");
    buffer_puts(out, type);
    buffer_puts(out, "\r\nContent-Length: ");
    buffer_integer(out, size, false);
}

static void add_body(http_connection *h, const buffer *body)
{
    buffer_puts(&h->base.out, "\r\n\r\n");
    buffer_add(&h->base.out, body->data, h->head_only ? 0 : body->size);
    h->base.out.failed |= body->failed;
    h->state = WRITING;
    h->reading = (client_wait){0};
    (h->closes ? connection_end : connection_touch)(&h->base);
}

static void send_error(http_connection *h, int status, const plumb_error *err)
{
    buffer body = {0};
    buffer_puts(&body, "{\"error\":");
    json_add_string(&body, plumb_error_message(err));
    buffer_puts(&body, "}");
    add_head(h, status ? status : http_status_of(err), "application/json", body.size);
    add_body(h, &body);
    buffer_free(&body);
}

/* For a request whose end cannot be found, or is too far off. Takes the error. */
static void give_up(http_connection *h, int status, plumb_error *err)
{
    h->closes = true;
    exchange_free(h->x);
    h->x = NULL;
    send_error(h, h->refusal ? h->status : status, h->refusal ? h->refusal : err);
    plumb_error_free(err);
}

static void send_reply(exchange *x)
{
    http_connection *h = x->carrier;
    buffer *out = &h->base.out;
    if (x->error) {
        send_error(h, 0, x->error);
        return;
    }
    bool untrue = rpcs[x->call].form == REPLY_STATUS && !((const one_number *)x->answer)->value;
    add_head(h, untrue ? 400 : 200,
             x->call == RPC_METRICS     ? "text/plain; version=0.0.4; charset=utf-8"
             : !x->reply.size           ? "text/plain"
             : x->json_size == ALL_JSON ? "application/json"
                                        : "application/octet-stream",
             x->reply.size);
    if (x->json_size != ALL_JSON) {
        buffer_puts(out, "\r\n" JSON_SIZE_HEADER ": ");
        buffer_integer(out, x->json_size, false);
    }
    if (x->reply_coding)
        buffer_printf(out, "\r\nContent-Encoding: %s", coding_names[x->reply_coding]);
    add_body(h, &x->reply);
    exchange_drop_reply(x);
}

static void end_request(http_connection *h)
{
    h->state = WORKING;
    h->reading = (client_wait){0};
    if (h->refusal)
        send_error(h, h->status, h->refusal);
    else
        exchange_start(h->x);
}

static plumb_error *open_exchange(http_connection *h, const http_head *head)
{
    plumb_server *server = h->base.server;
    span name, version;
    TRY(http_route(head, &h->call, &name, &version, &h->status));
    rpc call = h->call;
    if (h->base.service == PLUMB_METRICS && call != RPC_METRICS)
        return plumb_error_new(PLUMB_NOT_FOUND, "Not Found; this port has only /metrics");
    TRY(check_token(server, call, head->authorization));
    /* Any page that is open in a browser can post to a port on the user's machine. */
    bool changes_server = *rpcs[call].verb == 'P' && call != RPC_INFER && call != RPC_INDEX;
    if (head->has_origin && !server->options.token && changes_server) {
        h->status = 403;
        return error_invalid("without a token, a web page may not change what is served");
    }
    if (head->body_coding == CODING_UNKNOWN) {
        h->status = 415;
        return error_invalid("Content-Encoding must be gzip or deflate");
    }
    exchange *x = h->x = exchange_new(server, call, false, send_reply, h);
    if (!x || !(x->name = percent_decode(&x->pool, name)) ||
        !(x->version = percent_decode(&x->pool, version)))
        return error_no_memory();
    x->json_size = head->json_size;
    x->body_coding = head->body_coding;
    /* Triton's aio client asks for gzip on every call, and expands only these replies. */
    x->reply_coding = call == RPC_INFER ? head->reply_coding : CODING_NONE;
    return exchange_expect(x, head->body_size);
}

/* Each of these three returns how many bytes it has used, which is 0 if it needs more. */
static size_t read_head(http_connection *h, span bytes)
{
    http_head head = {0};
    if (*bytes.data == '\r' || *bytes.data == '\n')
        return 1;
    bool is_text = *bytes.data >= 'A' && *bytes.data <= 'Z';
    size_t size =
        http_head_size((span){bytes.data, is_text ? MIN(bytes.size, MOST_HEAD_BYTES) : 0});
    if (!size && is_text && bytes.size < MOST_HEAD_BYTES)
        return 0;
    plumb_error *err =
        size || !is_text
            ? http_head_parse((span){bytes.data, size}, &head)
            : error_invalid("the headers are past the limit of %d bytes", MOST_HEAD_BYTES);
    h->head_only = span_is_word(head.verb, "HEAD");
    if (err) {
        give_up(h, size || !is_text ? 0 : 431, err);
        return bytes.size;
    }
    h->chunked = head.chunked;
    h->closes = head.closes;
    h->is_http_1_0 = head.is_http_1_0;
    h->missing = head.body_size;
    h->state = head.chunked ? CHUNK_SIZE : BODY;
    h->refusal = open_exchange(h, &head);
    if (!head.chunked && !head.body_size)
        end_request(h);
    else if (h->refusal && (head.expects_continue || head.chunked || head.body_size > MOST_WAITING))
        give_up(h, 0, NULL);
    else if (head.expects_continue)
        buffer_puts(&h->base.out, "HTTP/1.1 100 Continue\r\n\r\n");
    return size;
}

static size_t read_body(http_connection *h, span bytes)
{
    bytes.size = MIN(bytes.size, h->missing);
    plumb_error *err = h->refusal ? NULL : exchange_add_body(h->x, bytes);
    h->missing -= bytes.size;
    if (err)
        give_up(h, 0, err);
    else if (!h->missing && h->chunked)
        h->state = CHUNK_END;
    else if (!h->missing)
        end_request(h);
    return bytes.size;
}

static size_t read_chunk_line(http_connection *h, span bytes)
{
    const uint8_t *end = memchr(bytes.data, '\n', MIN(bytes.size, MOST_CHUNK_LINE));
    if (!end && bytes.size < MOST_CHUNK_LINE)
        return 0;
    span line = {bytes.data, end && end > bytes.data ? (size_t)(end - bytes.data) - 1 : 0};
    plumb_error *err = NULL;
    if (!end || memchr(line.data, '\r', line.size + 1) != line.data + line.size ||
        (h->state == CHUNK_END && line.size) ||
        (h->state == CHUNK_SIZE && !chunk_line_size(line, &h->missing)))
        err = error_invalid("the body's chunks are not valid");
    else if (h->state == CHUNK_SIZE)
        err = exchange_expect(h->x, h->missing);
    else if (h->state == TRAILERS)
        err = exchange_hold(h->x, line.size);
    if (err)
        give_up(h, 0, err);
    else if (h->state != TRAILERS)
        h->state = h->state == CHUNK_END ? CHUNK_SIZE : h->missing ? BODY : TRAILERS;
    else if (!line.size)
        end_request(h);
    return err ? bytes.size : line.size + 2;
}

static size_t consume(http_connection *h, span bytes)
{
    size_t used = 0;
    for (size_t step = 1; step && used < bytes.size && h->state < WORKING; used += step)
        step = (h->state == HEAD   ? read_head
                : h->state == BODY ? read_body
                                   : read_chunk_line)(h, span_from(bytes, used));
    return used;
}

static void consume_waiting(http_connection *h)
{
    buffer_drop(&h->in, consume(h, buffer_span(&h->in)));
    if (h->in.failed)
        connection_break(&h->base);
    if (!h->in.size)
        buffer_free(&h->in);
    connection_pause(&h->base, h->in.size > MOST_WAITING);
}

static void http_receive(connection *c, span bytes)
{
    http_connection *h = (http_connection *)c;
    if (h->state < WORKING)
        wait_note(&h->reading, c->server, bytes.size);
    if (!h->in.size)
        bytes = span_from(bytes, consume(h, bytes));
    if (bytes.size) {
        buffer_take(&h->in, bytes);
        consume_waiting(h);
    }
    if (h->state == HEAD && !h->in.size)
        h->reading = (client_wait){0};
}

static void forget_request(http_connection *h)
{
    exchange_free(h->x);
    plumb_error_free(h->refusal);
    h->x = NULL;
    h->refusal = NULL;
    h->status = 0;
    h->head_only = false;
    h->state = HEAD;
}

static void http_produce(connection *c)
{
    http_connection *h = (http_connection *)c;
    if (h->state == WRITING) {
        forget_request(h);
        consume_waiting(h);
        if (h->state < WORKING && (h->state != HEAD || h->in.size))
            wait_note(&h->reading, c->server, 0);
    }
    /* One that has only closed its own side gets the reply to what is running. */
    if (c->hung_up && h->state == WORKING)
        query_cancel(&h->x->query);
    else if (c->hung_up && h->state != WRITING)
        connection_break(c);
}

static void http_sweep(connection *c)
{
    http_connection *h = (http_connection *)c;
    if (wait_is_over(&h->reading, c->server))
        give_up(h, 408, error_invalid("the request came too slowly"));
    else if (is_past_grace(c->server) && h->state == HEAD && !h->in.size)
        connection_break(c);
}

static bool http_open(connection *c)
{
    (void)c;
    return true;
}

static bool http_is_idle(const connection *c)
{
    return ((const http_connection *)c)->state < WORKING || c->state == CONNECTION_LINGERING;
}

static void http_close(connection *c)
{
    forget_request((http_connection *)c);
    buffer_free(&((http_connection *)c)->in);
}

const transport http_transport = {sizeof(http_connection),
                                  http_open,
                                  http_receive,
                                  http_produce,
                                  http_sweep,
                                  http_is_idle,
                                  http_close};
