#include "serve/exchange.h"

#include "base/memory.h"
#include "base/text.h"

enum {
    LARGE_BODY = 64 << 10,   /* From here on, handing it to a helper costs less than it holds up. */
    MOST_RESERVED = 4 << 20, /* On a client's word. */
    LEAST_COMPRESSED = 512,
    MOST_SPARES = 256,
    EXCHANGE_BYTES = 4 << 10, /* What one takes beside its body. */
};

exchange *exchange_new(plumb_server *server, rpc call, bool grpc, void (*deliver)(exchange *),
                       void *carrier)
{
    exchange *x = server->spares ? server->spares : memory_zeroed(1, sizeof *x);
    if (!x)
        return NULL;
    server->spare_count -= x == server->spares;
    server->spares = x->next;
    *x = (exchange){.pool = x->pool,
                    .known = x->known,
                    .server = server,
                    .call = call,
                    .grpc = grpc,
                    .name = "",
                    .version = "",
                    .json_size = ALL_JSON,
                    .deliver = deliver,
                    .carrier = carrier,
                    .reply = x->reply,
                    .held = EXCHANGE_BYTES};
    server->held_bytes += x->held;
    server->exchange_count++;
    return x;
}

plumb_error *check_token(const plumb_server *server, rpc call, span authorization)
{
    const char *token = server->options.token;
    const size_t skip = strlen("Bearer ");
    if (!token || call == RPC_LIVE || call == RPC_READY || call == RPC_HEALTH)
        return NULL;
    size_t size = strlen(token);
    bool fits = authorization.size == skip + size &&
                span_is_word((span){authorization.data, skip}, "Bearer ");
    /* The time that this takes does not tell how much of it was right. */
    volatile uint8_t differs = !fits;
    for (size_t i = 0; fits && i < size; i++)
        differs |= authorization.data[skip + i] ^ (uint8_t)token[i];
    return differs ? plumb_error_new(PLUMB_DENIED, "this server needs its token in the header "
                                                   "`Authorization: Bearer TOKEN`")
                   : NULL;
}

static plumb_error *error_full(void)
{
    return plumb_error_new(PLUMB_BUSY, "the server holds too many bytes of requests and "
                                       "replies; try again later, or raise --max-held-bytes");
}

static void hold(exchange *x, size_t size)
{
    x->held += size;
    x->server->held_bytes += size;
}

plumb_error *exchange_hold_outputs(exchange *x, size_t size)
{
    if (size > LARGE_BODY && x->server->held_bytes - x->held > x->server->options.max_held_bytes)
        return error_full();
    hold(x, x->output_bytes = size);
    return NULL;
}

static bool asks_for_health(rpc call)
{
    return call == RPC_LIVE || call == RPC_READY || call == RPC_HEALTH || call == RPC_MODEL_READY ||
           call == RPC_METRICS;
}

/* When large requests have taken all the room, small ones still get in, and those for health
 * always. */
plumb_error *exchange_hold(exchange *x, size_t size)
{
    plumb_server *server = x->server;
    size_t most = server->options.max_held_bytes;
    bool is_small = x->held + size <= LARGE_BODY;
    if (is_small)
        most += MIN(most, SIZE_MAX - most);
    bool fits = size <= most && server->held_bytes <= most - size;
    if (!fits && !(is_small && asks_for_health(x->call)))
        return error_full();
    hold(x, size);
    return NULL;
}

static plumb_error *check_size(const exchange *x, size_t more)
{
    size_t most = x->server->options.max_request_bytes;
    return more > most - x->body.size
               ? plumb_error_new(PLUMB_TOO_LARGE,
                                 "the request is past the limit of %zu bytes; send less at a "
                                 "time, or raise --max-request-bytes",
                                 most)
               : NULL;
}

plumb_error *exchange_expect(exchange *x, size_t size)
{
    TRY(check_size(x, size));
    if (size > LARGE_BODY && !x->body.size && buffer_extend(&x->body, MIN(size, MOST_RESERVED)))
        buffer_clear(&x->body);
    return NULL;
}

plumb_error *exchange_add_body(exchange *x, span bytes)
{
    TRY(check_size(x, bytes.size));
    TRY(exchange_hold(x, bytes.size));
    buffer_take(&x->body, bytes);
    return buffer_error(&x->body);
}

void exchanges_trim(plumb_server *server, size_t most)
{
    for (exchange *x; server->spare_count > most; server->spare_count--) {
        server->spares = (x = server->spares)->next;
        arena_free(&x->pool);
        arena_free(&x->known.pool);
        buffer_free(&x->reply);
        memory_free(x);
    }
}

static void release(exchange *x)
{
    plumb_server *server = x->server;
    server->held_bytes -= x->held;
    server->exchange_count--;
    query_clear(&x->query);
    arena_reset(&x->pool);
    blob_free(x->bytes);
    buffer_free(&x->body);
    exchange_drop_reply(x);
    plumb_error_free(x->error);
    x->next = server->spares;
    server->spares = x;
    server->spare_count++;
    exchanges_trim(server, MOST_SPARES);
}

void exchange_drop_reply(exchange *x)
{
    (x->reply.capacity > EXCHANGE_BYTES || x->reply.failed ? buffer_free : buffer_clear)(&x->reply);
}

void exchange_free(exchange *x)
{
    if (x && x->state == EXCHANGE_WORKING) {
        x->deliver = NULL;
        query_cancel(&x->query);
    } else if (x) {
        release(x);
    }
}

static plumb_error *read_request(exchange *x)
{
    if (x->body_coding)
        TRY(coding_expand(x->body_coding, x->server->options.max_request_bytes, &x->body));
    span bytes = buffer_span(&x->body);
    char *owned = x->body.data;
    x->body = (buffer){0};
    TRY(blob_borrow(bytes, memory_free, owned, &x->bytes));
    return message_read_again(&x->pool, (message_kind){x->call, x->grpc}, &x->known, x->bytes,
                              x->json_size, &x->request);
}

static void answer(task *self)
{
    exchange *x = (exchange *)self;
    size_t decoded = arena_size(&x->pool);
    if (x->request == x->known.message)
        decoded += arena_size(&x->known.pool);
    if (!x->error)
        x->error = exchange_hold(x, decoded + (x->body_coding ? x->bytes->size : 0));
    if (!x->deliver)
        release(x);
    else if (x->error)
        exchange_finish(x, NULL);
    else
        call_answer(x);
}

static void read_aside(task *self)
{
    exchange *x = (exchange *)self;
    x->error = read_request(x);
    loop_post(&x->server->loop, self, answer);
}

void exchange_start(exchange *x)
{
    x->state = EXCHANGE_WORKING;
    if (x->error || (x->body.size <= LARGE_BODY && !x->body_coding)) {
        x->error = x->error ? x->error : read_request(x);
        answer(&x->task);
    } else if (!infer_refuse_unread(x)) {
        work_queue_post(&x->server->helpers, &x->task, read_aside);
    }
}

static plumb_error *write_message(exchange *x, void *message)
{
    return message_write(&x->pool, (message_kind){x->call, x->grpc, true}, message, &x->reply,
                         &x->json_size);
}

static plumb_error *write_answer(exchange *x)
{
    if (x->call == RPC_INFER || x->call == RPC_STREAM)
        TRY(infer_make_reply(x));
    TRY(write_message(x, x->call == RPC_STREAM ? &(stream_reply){.infer_response = x->answer}
                                               : x->answer));
    if (x->reply.size < LEAST_COMPRESSED)
        x->reply_coding = CODING_NONE;
    return x->reply_coding ? coding_compress(x->reply_coding, &x->reply) : NULL;
}

static void write_reply(exchange *x)
{
    if (!x->error && (x->error = write_answer(x)))
        buffer_free(&x->reply);
    if (!x->error || x->call != RPC_STREAM)
        return;
    const infer_message *request = x->request;
    infer_message reply = {.id = request ? request->id : NULL};
    buffer text = {0};
    text_printable(&text, plumb_error_message(x->error), strlen(plumb_error_message(x->error)));
    plumb_error *err = write_message(x, &(stream_reply){.error_message = text.data, &reply});
    x->reply.failed |= err || text.failed;
    plumb_error_free(err);
    buffer_free(&text);
}

static void deliver(task *self)
{
    exchange *x = (exchange *)self;
    x->state = EXCHANGE_DONE;
    hold(x, x->reply.size - MIN(x->reply.size, x->output_bytes));
    if (x->error)
        observe_log(&x->server->observer, PLUMB_LOG_DETAIL, "A request failed: %s",
                    plumb_error_message(x->error));
    /* A client that is slow to take its reply must not keep an old model in memory. */
    query_clear(&x->query);
    (x->deliver ? x->deliver : release)(x);
}

static void write_aside(task *self)
{
    write_reply((exchange *)self);
    loop_post(&((exchange *)self)->server->loop, self, deliver);
}

void exchange_finish(exchange *x, plumb_error *err)
{
    x->error = error_first(x->error, err);
    if (x->deliver && x->large_reply && !x->error) {
        work_queue_post(&x->server->helpers, &x->task, write_aside);
        return;
    }
    if (x->deliver)
        write_reply(x);
    deliver(&x->task);
}

static void finish(task *self)
{
    exchange_finish((exchange *)self, NULL);
}

void exchange_finish_on_loop(exchange *x)
{
    loop_post(&x->server->loop, &x->task, finish);
}
