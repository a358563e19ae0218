/* What a server sends to the client and to the load generator. */
#include <sys/epoll.h>
#include <unistd.h>

#include "canned_curl.h"
#include "fuzz.h"
#include "measure/link.h"
#include "protocol/codec.h"

enum { REQUESTS = 3 };

static plumb_error *decode(arena *pool, message_kind kind, span bytes, size_t json_size, void **out)
{
    blob *body;
    MUST(blob_borrow(fuzz_copy(pool, bytes), NULL, NULL, &body));
    MUST(blob_keep(pool, body));
    return message_read(pool, kind, body, json_size, out);
}

/* Tensors come through being sent again, as bytes and as JSON. */
static void check_tensors(arena *pool, const infer_message *given, bool as_json)
{
    const message_kind kind = {RPC_INFER, .reply = true};
    infer_message sent = {.model_name = "", .model_version = ""}, *again;
    buffer out = {0};
    size_t json_size;
    for (size_t i = 0; i < given->outputs.count; i++) {
        const plumb_tensor *value = given->outputs.items[i]->value;
        if (!value || (as_json && value->dtype == PLUMB_STRING))
            continue;
        MUST(wire_tensor_add(pool, &sent.outputs, "y", value));
        sent.outputs.items[sent.outputs.count - 1]->as_json = as_json;
    }
    bool is_written = fuzz_went_well(message_write(pool, kind, &sent, &out, &json_size));
    span bytes = fuzz_finish(pool, &out);
    EXPECT(is_written || as_json);
    if (!is_written)
        return;
    MUST(decode(pool, kind, bytes, json_size, (void **)&again));
    EXPECT(again->outputs.count == sent.outputs.count);
    for (size_t i = 0; i < sent.outputs.count; i++)
        EXPECT(tensors_equal(sent.outputs.items[i]->value, again->outputs.items[i]->value));
}

/* The first byte picks the call. Over HTTP, binary data follows a line. */
static plumb_error *read_message(arena *pool, span input, bool grpc)
{
    static const rpc calls[] = {RPC_INFER,      RPC_METADATA, RPC_CONFIG,
                                RPC_STATISTICS, RPC_INDEX,    RPC_SERVER_METADATA};
    const message_kind kind = {calls[input.size ? *input.data % COUNT_OF(calls) : 0], grpc, true};
    size_t json_size = ALL_JSON;
    plumb_tensors *outputs;
    buffer body = {0};
    void *message;
    input = span_from(input, !!input.size);
    if (!grpc) {
        buffer_take(&body, fuzz_take(&input, "\n--\n"));
        json_size = input.size && body.size ? body.size : ALL_JSON;
    }
    buffer_take(&body, input);
    span bytes = fuzz_finish(pool, &body);
    fuzz_went_well(error_of_status(400, grpc, bytes));
    TRY(decode(pool, kind, bytes, json_size, &message));
    if (kind.call != RPC_INFER) {
        MUST(message_write(pool, (message_kind){kind.call, false, true}, message, &body,
                           &json_size));
        expect_json(pool, fuzz_finish(pool, &body));
        return NULL;
    }
    check_tensors(pool, message, false);
    check_tensors(pool, message, true);
    return outputs_of_reply(pool, message, &outputs);
}

static plumb_error *read_json(arena *pool, span input)
{
    return read_message(pool, input, false);
}

static plumb_error *read_proto(arena *pool, span input)
{
    return read_message(pool, input, true);
}

/* The far end of the link's newest connection, and what has become of its requests. */
static struct {
    int fd;
    watcher *watcher;
    sent_request requests[REQUESTS];
    bool is_out[REQUESTS];
    size_t answered;
} far;

WRAP(client_open);
WRAP(peer_find);
WRAP(peer_connect);
WRAP(sent_request_end);
WRAP(sent_request_repeat);

plumb_error *__wrap_peer_find(const target *to, int poller, peer *out)
{
    *out = (peer){.host = "fuzz", ""};
    return NULL;
}

plumb_error *__wrap_peer_connect(const peer *p, watcher *w, int *fd)
{
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    if (far.watcher)
        close(far.fd);
    *fd = ends[0];
    far.fd = ends[1];
    far.watcher = w;
    return NULL;
}

void __wrap_sent_request_end(sent_request *r, plumb_error *refusal, reply *answer)
{
    EXPECT(far.is_out[r - far.requests]);
    far.is_out[r - far.requests] = false;
    far.answered += fuzz_went_well(refusal);
    if (answer)
        buffer_free(&answer->body);
}

void __wrap_sent_request_repeat(sent_request *r)
{
    EXPECT(far.is_out[r - far.requests]);
}

/* Keeps `at_once` requests out, of which every other is checked. Each must end at most once.
 * The bytes come in pieces, with a line between. */
static plumb_error *drive(load_link *link, span bytes, size_t at_once)
{
    for (size_t turn = 0; bytes.size;) {
        span piece = fuzz_take(&bytes, "\n--\n");
        char request[4096];
        for (size_t i = 0; i < at_once; i++) {
            if (far.is_out[i])
                continue;
            far.requests[i] = (sent_request){.is_checked = turn++ % 2 == 0};
            far.is_out[i] = true;
            TRY(link->send(link, &far.requests[i]));
        }
        TRY(link->flush ? link->flush(link) : NULL);
        while (recv(far.fd, request, sizeof request, 0) > 0)
            continue;
        send(far.fd, piece.data, piece.size, MSG_NOSIGNAL);
        TRY(far.watcher->ready(far.watcher, EPOLLIN));
    }
    if (!far.watcher)
        return NULL;
    shutdown(far.fd, SHUT_WR);
    return far.watcher->ready(far.watcher, EPOLLIN | EPOLLRDHUP);
}

static plumb_error *load(arena *pool, span input, link_opener *open_link, bool streaming)
{
    const target to = {{.address = {.model = "relu", ""}}, .streaming = streaming};
    payload request = {{(const uint8_t *)"\0\0\0\0\2\n", GRPC_PREFIX + 2}, ALL_JSON};
    const workload work = {&to, .requests = {.inputs = {.count = 1}}, &request};
    load_link *link;
    memset(&far, 0, sizeof far);
    MUST(open_link(pool, &work, -1, &link));
    plumb_error *err = drive(link, input, open_link == http_link_open ? 1 : REQUESTS);
    arena_free(pool);
    if (far.watcher)
        close(far.fd);
    return err || far.answered ? err : error_invalid("no request was answered");
}

static plumb_error *load_http(arena *pool, span input)
{
    return load(pool, input, http_link_open, false);
}

static plumb_error *load_grpc(arena *pool, span input)
{
    return load(pool, input, grpc_link_open, false);
}

static plumb_error *load_stream(arena *pool, span input)
{
    return load(pool, input, grpc_link_open, true);
}

static plumb_error *call_server(arena *pool, span input, const char *url)
{
    client_options options = {0};
    kserve_client *client;
    infer_message *answer;
    plumb_tensors *outputs;
    MUST(address_parse(pool, url, &options.address));
    MUST(__real_client_open(pool, &options, &client));
    curl_will_answer(pool, input);
    TRY(client_call(client, pool, RPC_INFER,
                    &(infer_message){.model_name = "m", .model_version = ""}, (void **)&answer));
    return outputs_of_reply(pool, answer, &outputs);
}

static plumb_error *call_http(arena *pool, span input)
{
    return call_server(pool, input, "http://fuzz.invalid");
}

static plumb_error *call_grpc(arena *pool, span input)
{
    return call_server(pool, input, "grpc://fuzz.invalid");
}

const fuzz_form replies_forms[] = {{"json", read_json},      {"proto", read_proto},
                                   {"http", load_http},      {"grpc", load_grpc},
                                   {"stream", load_stream},  {"curl-http", call_http},
                                   {"curl-grpc", call_grpc}, {0}};
