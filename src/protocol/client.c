#include "protocol/client.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/library.h"
#include "base/memory.h"
#include "base/text.h"
#include "format/json.h"
#include "protocol/codec.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo
#define FUNCTIONS(X) \
    X(curl_global_init) \
    X(curl_easy_init) \
    X(curl_easy_cleanup) \
    X(curl_easy_setopt) \
    X(curl_easy_getinfo) \
    X(curl_easy_perform) \
    X(curl_version_info) X(curl_easy_strerror) X(curl_slist_append) X(curl_slist_free_all)

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} curl;

#define SET(option, value) curl.curl_easy_setopt(client->handle, CURLOPT_##option, value)

enum { CONNECT_SECONDS = 10, MOST_SHOWN = 2000 };

struct kserve_client {
    const client_options *options;
    CURL *handle;
    char cause[CURL_ERROR_SIZE];
};

typedef struct {
    arena *pool;
    struct curl_slist *headers;
    buffer sent, body;
    size_t json_size;
    long grpc_status;
    const char *grpc_message;
} transfer;

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    transfer *t = context;
    buffer_add(&t->body, bytes, size * count);
    return t->body.failed || t->body.size > memory_total() / 4 ? 0 : size * count;
}

/* Trailers come here too. */
static size_t take_header(char *line, size_t size, size_t count, void *context)
{
    transfer *t = context;
    const char *colon = memchr(line, ':', size * count), *end = line + size * count;
    /* Debian 12's libcurl may wait for ever after a refusal that overtakes its request. */
    if (!colon)
        return t->grpc_status > 0 ? 0 : size * count;
    span name = {(const uint8_t *)line, (size_t)(colon++ - line)};
    while (colon < end && json_is_space((uint8_t)*colon))
        colon++;
    while (colon < end && json_is_space((uint8_t)end[-1]))
        end--;
    const char *value =
        percent_decode(t->pool, (span){(const uint8_t *)colon, (size_t)(end - colon)});
    if (value && span_is_word(name, JSON_SIZE_HEADER))
        t->json_size = strtoull(value, NULL, 10);
    else if (value && span_is_word(name, "grpc-status"))
        t->grpc_status = strtol(value, NULL, 10);
    else if (value && span_is_word(name, "grpc-message"))
        t->grpc_message = value;
    return value ? size * count : 0;
}

static int watch_stop(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    return *((const kserve_client *)context)->options->stop;
}

static void release_client(void *client)
{
    curl.curl_easy_cleanup(((kserve_client *)client)->handle);
}

static bool is_loopback(const char *host)
{
    span name = {(const uint8_t *)host, strcspn(host, ":")};
    return span_is_word(name, "localhost") || span_starts(name, "127.") ||
           span_starts(span_of(host), "[::1]");
}

/* Left to curl_easy_init, this is not safe among threads before libcurl 7.84. */
static void start_library(void)
{
    curl.curl_global_init(CURL_GLOBAL_DEFAULT);
}

plumb_error *client_open(arena *pool, const client_options *options, kserve_client **out)
{
    static const char *const names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    /* The system's libcurl knows its certificates, and gets its security updates. */
    TRY(library_bind_system("libcurl.so.4", "libcurl", names, &curl));
    pthread_once(&once, start_library);
    TRY(ARENA_NEW(pool, *out, 1));
    kserve_client *client = *out;
    *client = (kserve_client){options, curl.curl_easy_init()};
    if (!client->handle)
        return error_no_memory();
    TRY(arena_own(pool, release_client, client));
    SET(NOSIGNAL, 1L);
    SET(PATH_AS_IS, 1L);
    SET(ERRORBUFFER, client->cause);
    SET(USERAGENT, "plumb/" PLUMB_VERSION);
    SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    SET(TIMEOUT_MS, (long)ceil(MIN(options->timeout_s, 1e6) * 1000));
    SET(WRITEFUNCTION, take_body);
    SET(HEADERFUNCTION, take_header);
    SET(XFERINFOFUNCTION, watch_stop);
    SET(XFERINFODATA, client);
    SET(NOPROGRESS, (long)!options->stop);
    if (is_loopback(options->address.host))
        SET(PROXY, "");
    /* Through a proxy, libcurl would else speak HTTP/1.1. */
    SET(HTTPPROXYTUNNEL, (long)options->address.grpc);
    const curl_version_info_data *about = curl.curl_version_info(CURLVERSION_NOW);
    /* The copy that goes along with Plumb comes without its file of certificates. */
    if (about->age >= CURLVERSION_SEVENTH && about->cainfo && access(about->cainfo, R_OK) != 0) {
        SET(CAINFO, (const char *)NULL);
        SET(CAPATH, "/etc/ssl/certs");
    }
    /* Debian 12's fails every call after the first on a connection that began as HTTP/2. */
    if (options->address.grpc && about->version_num >> 8 == 0x0758)
        SET(FORBID_REUSE, 1L);
    if (options->address.grpc && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE))
        return plumb_error_new(PLUMB_NOT_INSTALLED, "this libcurl has no HTTP/2, which gRPC needs");
    return NULL;
}

static plumb_error *add_header(transfer *t, const char *line)
{
    struct curl_slist *longer = line ? curl.curl_slist_append(t->headers, line) : NULL;
    t->headers = longer ? longer : t->headers;
    return longer ? NULL : error_no_memory();
}

static plumb_error *add_token(transfer *t, const char *token)
{
    return token ? add_header(t, arena_printf(t->pool, "Authorization: Bearer %s", token)) : NULL;
}

static plumb_error *prepare(kserve_client *client, transfer *t, rpc call, void *request)
{
    const client_options *options = client->options;
    bool grpc = options->address.grpc, posts = grpc || *rpcs[call].verb == 'P';
    const infer_message *infer = request;
    const plain_request *plain = request;
    const char *name = call == RPC_INFER ? infer->model_name : plain->name;
    const char *version = call == RPC_INFER ? infer->model_version : plain->version;
    size_t json_size = ALL_JSON;
    buffer url = {0};
    buffer_printf(&url, "%s%s", options->address.base, grpc ? rpcs[call].grpc : "");
    route_add(&url, grpc ? "" : rpcs[call].route, name ? name : "", version ? version : "");
    const char *whole = buffer_finish(&url, t->pool);
    if (posts)
        TRY(message_write(t->pool, (message_kind){call, grpc}, request, &t->sent, &json_size));
    TRY(add_header(t, "Expect:"));
    TRY(add_header(t, grpc                    ? "Content-Type: application/grpc"
                      : json_size == ALL_JSON ? "Content-Type: application/json"
                                              : "Content-Type: application/octet-stream"));
    if (grpc)
        TRY(add_header(t, "TE: trailers"));
    if (json_size != ALL_JSON)
        TRY(add_header(t, arena_printf(t->pool, JSON_SIZE_HEADER ": %zu", json_size)));
    TRY(add_token(t, options->token));
    for (size_t i = 0; i < options->headers.count; i++)
        TRY(add_header(t, options->headers.items[i]));
    if (!whole || SET(URL, whole))
        return error_no_memory();
    SET(POSTFIELDS, buffer_text(&t->sent));
    SET(POSTFIELDSIZE_LARGE, (curl_off_t)t->sent.size);
    if (!posts)
        SET(HTTPGET, 1L);
    SET(HTTPHEADER, t->headers);
    SET(WRITEDATA, t);
    SET(HEADERDATA, t);
    return NULL;
}

static plumb_error *failed_transfer(const kserve_client *client, CURLcode result)
{
    const server_address *address = &client->options->address;
    const char *remedy =
        result == CURLE_COULDNT_CONNECT ? "; is a server running there?"
        : result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_OPERATION_TIMEDOUT ? ""
        : address->grpc ? "; if that port is for HTTP, write http://"
                        : "; if that port is for gRPC, write grpc://";
    TRY(error_if_stopped(client->options->stop));
    return plumb_error_new(
        result == CURLE_OPERATION_TIMEDOUT ? PLUMB_TIMED_OUT : PLUMB_IO, "no answer from %s: %s%s",
        address->host, *client->cause ? client->cause : curl.curl_easy_strerror(result), remedy);
}

plumb_error *error_of_status(long status, bool grpc, span text)
{
    plumb_code code = code_of_status((int)status, grpc);
    arena pool = {0};
    json *tree = NULL;
    if (!grpc)
        plumb_error_free(json_parse(&pool, text, &(json_options){.most_values = 100}, &tree));
    const json *error = json_get(tree, "error", JSON_STRING);
    text = error ? error->text : text;
    plumb_error *err =
        plumb_error_new(code, "the server answers %s status %ld: %.*s%s", grpc ? "gRPC" : "HTTP",
                        status, (int)MIN(text.size, MOST_SHOWN), (const char *)text.data,
                        code == PLUMB_DENIED ? "; put the token in PLUMB_TOKEN" : "");
    arena_free(&pool);
    return err;
}

static plumb_error *read_reply(transfer *t, message_kind kind, void **out)
{
    span bytes = buffer_span(&t->body);
    blob *body;
    if (kind.grpc && (bytes.size < GRPC_PREFIX || *bytes.data ||
                      __builtin_bswap32(load_le(bytes.data + 1, 4)) != bytes.size - GRPC_PREFIX))
        return error_invalid("the reply is not one plain gRPC message");
    char *owned = t->body.data;
    t->body = (buffer){0};
    TRY(blob_borrow(span_from(bytes, kind.grpc ? GRPC_PREFIX : 0), memory_free, owned, &body));
    TRY(blob_keep(t->pool, body));
    return message_read(t->pool, kind, body, t->json_size ? t->json_size : ALL_JSON, out);
}

static plumb_error *perform(kserve_client *client, transfer *t, rpc call, void *request,
                            void **reply)
{
    bool grpc = client->options->address.grpc;
    long status = 0;
    TRY(prepare(client, t, call, request));
    CURLcode result = curl.curl_easy_perform(client->handle);
    curl.curl_easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    /* A server may refuse, and hang up, before it has been sent everything. */
    if (grpc && t->grpc_status > 0)
        return error_of_status(t->grpc_status, true, span_of(t->grpc_message));
    if (status && status != 200 && (!result || !grpc))
        return error_of_status(status, false, buffer_span(&t->body));
    if (result)
        return failed_transfer(client, result);
    if (grpc && t->grpc_status)
        return error_invalid("the reply has no gRPC status");
    return read_reply(t, (message_kind){call, grpc, true}, reply);
}

plumb_error *client_call(kserve_client *client, arena *pool, rpc call, void *request, void **reply)
{
    transfer t = {pool, .json_size = ALL_JSON, .grpc_status = -1, .grpc_message = ""};
    plumb_error *err = perform(client, &t, call, request, reply);
    curl.curl_slist_free_all(t.headers);
    buffer_free(&t.sent);
    buffer_free(&t.body);
    return err;
}

/* JSON has no form for these, so binary data is their only hope. */
static bool has_half_floats(const wire_list *tensors)
{
    bool found = false;
    for (size_t i = 0; i < tensors->count; i++) {
        plumb_dtype dtype = datatype_of_name(tensors->items[i]->datatype);
        found |= dtype == PLUMB_FLOAT16 || dtype == PLUMB_BFLOAT16;
    }
    return found;
}

plumb_error *request_choose_form(arena *pool, const server_metadata *server,
                                 const model_metadata *model, infer_message *request)
{
    bool binary = !server || has_half_floats(&request->inputs) || has_half_floats(&model->outputs);
    for (size_t i = 0; !binary && i < server->extensions.count; i++)
        binary = strcmp(server->extensions.items[i], "binary_tensor_data") == 0;
    for (size_t i = 0; i < request->inputs.count; i++)
        request->inputs.items[i]->as_json = !binary;
    return binary ? parameter_add(pool, &request->parameters, "binary_data_output",
                                  (parameter){.truth = 1})
                  : NULL;
}

plumb_error *client_list_models(kserve_client *client, arena *pool, name_list *out)
{
    part_list *index = NULL;
    TRY(client_call(client, pool, RPC_INDEX, &(plain_request){.ready = 1}, (void **)&index));
    for (size_t i = 0; index && i < index->values.count; i++) {
        const index_entry *entry = index->values.items[i];
        if (!out->count || strcmp(out->items[out->count - 1], entry->name) != 0)
            TRY(LIST_ADD(pool, out, entry->name));
    }
    return NULL;
}

static plumb_error *perform_get(kserve_client *client, transfer *t)
{
    const client_options *options = client->options;
    long status = 0;
    TRY(add_token(t, options->token));
    if (SET(URL, options->address.base))
        return error_no_memory();
    SET(HTTPGET, 1L);
    SET(HTTPHEADER, t->headers);
    SET(WRITEDATA, t);
    SET(HEADERDATA, t);
    CURLcode result = curl.curl_easy_perform(client->handle);
    curl.curl_easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    TRY(buffer_error(&t->body));
    if (status && status != 200)
        return error_of_status(status, false, buffer_span(&t->body));
    return result ? failed_transfer(client, result) : NULL;
}

plumb_error *client_get(kserve_client *client, arena *pool, buffer *out)
{
    transfer t = {pool, .body = *out, .grpc_status = -1};
    plumb_error *err = perform_get(client, &t);
    curl.curl_slist_free_all(t.headers);
    *out = t.body;
    return err;
}
