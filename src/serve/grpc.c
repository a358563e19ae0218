/* gRPC's calls as streams of an HTTP/2 session, on nghttp2. */
#include <nghttp2/nghttp2.h>
#include <stdio.h>

#include "base/memory.h"
#include "serve/grpc_stream.h"

/* clang-format off */
#define FUNCTIONS(X) \
    X(nghttp2_session_callbacks_new) X(nghttp2_session_callbacks_del) \
    X(nghttp2_session_callbacks_set_on_begin_headers_callback) \
    X(nghttp2_session_callbacks_set_on_header_callback) \
    X(nghttp2_session_callbacks_set_on_data_chunk_recv_callback) \
    X(nghttp2_session_callbacks_set_on_frame_recv_callback) \
    X(nghttp2_session_callbacks_set_on_stream_close_callback) \
    X(nghttp2_option_new) X(nghttp2_option_del) X(nghttp2_option_set_no_auto_window_update) \
    X(nghttp2_option_set_no_closed_streams) \
    X(nghttp2_session_server_new2) X(nghttp2_session_del) \
    X(nghttp2_session_mem_recv) X(nghttp2_session_mem_send) \
    X(nghttp2_session_want_read) X(nghttp2_session_want_write) \
    X(nghttp2_session_get_stream_user_data) X(nghttp2_session_set_stream_user_data) \
    X(nghttp2_session_consume_connection) X(nghttp2_session_consume_stream) \
    X(nghttp2_session_set_local_window_size) X(nghttp2_session_resume_data) \
    X(nghttp2_session_get_last_proc_stream_id) \
    X(nghttp2_submit_settings) X(nghttp2_submit_response) X(nghttp2_submit_trailer) \
    X(nghttp2_submit_rst_stream) X(nghttp2_submit_shutdown_notice) X(nghttp2_submit_goaway)
/* clang-format on */

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} lib;

enum {
    MOST_STREAMS = 1024,
    STREAM_WINDOW = 4 << 20,
    SESSION_WINDOW = 16 << 20,
    LARGEST_FRAME = 1 << 20,
    MOST_AT_ONCE = 256 << 10,
    MOST_MESSAGE_BYTES = 2000, /* Clients refuse headers past 8 KB, and encoding may triple it. */
};

#define CODINGS "identity,deflate,gzip"

typedef struct {
    connection base;
    nghttp2_session *session;
    grpc_stream *streams, *ready;
    client_wait next_frame;
    enum { SESSION_OPEN, SESSION_WARNED, SESSION_LEAVING } state;
} grpc_connection;

plumb_error *grpc_load_library(void)
{
    static const char *const names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    return library_bind("libnghttp2.so.14", "nghttp2, or give --allow-grpc false", names, &lib);
}

static void wake_stream(grpc_stream *s)
{
    grpc_connection *g = (grpc_connection *)s->connection;
    if (!s->is_ready) {
        s->is_ready = true;
        s->next_ready = g->ready;
        g->ready = s;
    }
    connection_touch(&g->base);
}

static grpc_stream *stream_at(const grpc_connection *g, int32_t id)
{
    return lib.nghttp2_session_get_stream_user_data(g->session, id);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    grpc_connection *g = context;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    grpc_stream *s = memory_alloc(sizeof *s);
    if (!s)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    *s = (grpc_stream){&g->base, frame->hd.stream_id, RPC_COUNT, .next = g->streams,
                       .wake = wake_stream};
    if (s->next)
        s->next->previous = s;
    g->streams = s;
    wait_note(&g->next_frame, g->base.server, 0);
    return lib.nghttp2_session_set_stream_user_data(session, s->id, s);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    grpc_stream *s = stream_at(context, frame->hd.stream_id);
    (void)session, (void)flags;
    if (s && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        stream_take_header(s, (span){name, name_size}, (span){value, value_size});
    return 0;
}

static void reopen_window(nghttp2_session *session, grpc_stream *s)
{
    if (s->taken)
        lib.nghttp2_session_consume_stream(session, s->id, s->taken);
    s->taken = 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t size, void *context)
{
    grpc_stream *s = stream_at(context, id);
    (void)flags;
    if (s) {
        stream_take_data(s, (span){bytes, size});
        reopen_window(session, s);
    }
    return lib.nghttp2_session_consume_connection(session, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    grpc_stream *s = stream_at(context, frame->hd.stream_id);
    bool is_headers = frame->hd.type == NGHTTP2_HEADERS;
    (void)session;
    ((grpc_connection *)context)->next_frame = (client_wait){0};
    if (s && is_headers && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        stream_end_headers(s);
    if (s && (is_headers || frame->hd.type == NGHTTP2_DATA) &&
        frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        stream_end_data(s);
    return 0;
}

static void free_stream(grpc_connection *g, grpc_stream *s)
{
    for (grpc_stream **link = &g->ready; s->is_ready && *link; link = &(*link)->next_ready) {
        if (*link == s) {
            *link = s->next_ready;
            break;
        }
    }
    *(s->previous ? &s->previous->next : &g->streams) = s->next;
    if (s->next)
        s->next->previous = s->previous;
    stream_clear(s);
    memory_free(s);
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    grpc_stream *s = stream_at(context, id);
    (void)session, (void)code;
    if (s)
        free_stream(context, s);
    return 0;
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

/* A call that has sent nothing has its status in the same frame as its headers. */
static int submit_status(nghttp2_session *session, grpc_stream *s)
{
    char number[8] = "0", cause[MOST_MESSAGE_BYTES];
    buffer text = {0};
    if (s->failure) {
        snprintf(number, sizeof number, "%d", grpc_status_of(s->failure));
        snprintf(cause, sizeof cause, "%s", plumb_error_message(s->failure));
        /* HTTP/2 has a value that ends in a space refused. */
        for (size_t size = strlen(cause); size && cause[size - 1] == ' ';)
            cause[--size] = 0;
        percent_encode(&text, cause, " '\"(),;:[]/`");
    }
    const nghttp2_nv headers[] = {
        header(":status", s->is_grpc ? "200" : "415"), header("content-type", "application/grpc"),
        header("grpc-accept-encoding", CODINGS), header("grpc-status", number),
        header("grpc-message", buffer_text(&text))};
    size_t count = COUNT_OF(headers) - !s->failure;
    int failure = s->state == STREAM_SILENT
                      ? lib.nghttp2_submit_response(session, s->id, headers, count, NULL)
                      : lib.nghttp2_submit_trailer(session, s->id, headers + 3, count - 3);
    s->state = STREAM_FINISHED;
    if (!s->ended)
        wait_note(&s->receiving, s->connection->server, 0);
    buffer_free(&text);
    return failure;
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *to, size_t room,
                       uint32_t *flags, nghttp2_data_source *source, void *context)
{
    grpc_stream *s = source->ptr;
    size_t size = stream_copy_replies(s, to, room);
    (void)id, (void)context;
    if (s->taken)
        wake_stream(s);
    if (!stream_is_over(s))
        return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return submit_status(session, s) ? NGHTTP2_ERR_CALLBACK_FAILURE : (ssize_t)size;
}

static bool advance(nghttp2_session *session, grpc_stream *s)
{
    const nghttp2_nv headers[] = {header(":status", "200"),
                                  header("content-type", "application/grpc"),
                                  header("grpc-accept-encoding", CODINGS)};
    reopen_window(session, s);
    if (s->state == STREAM_REPLYING)
        lib.nghttp2_session_resume_data(session, s->id);
    if (s->state != STREAM_SILENT)
        return true;
    if (stream_is_over(s))
        return submit_status(session, s) == 0;
    if (!stream_has_reply(s))
        return true;
    s->state = STREAM_REPLYING;
    return lib.nghttp2_submit_response(session, s->id, headers, COUNT_OF(headers),
                                       &(nghttp2_data_provider){{.ptr = s}, provide}) == 0;
}

static void grpc_produce(connection *c)
{
    grpc_connection *g = (grpc_connection *)c;
    const uint8_t *bytes;
    ssize_t size = c->hung_up ? -1 : 1;
    while (size >= 0 && (size || g->ready) && c->out.size < MOST_AT_ONCE) {
        grpc_stream *s = g->ready;
        if (s) {
            g->ready = s->next_ready;
            s->is_ready = false;
            size = advance(g->session, s) ? 1 : -1;
        } else if ((size = lib.nghttp2_session_mem_send(g->session, &bytes)) > 0) {
            buffer_add(&c->out, bytes, (size_t)size);
        }
    }
    if (size < 0)
        connection_break(c);
    else if (!lib.nghttp2_session_want_read(g->session) &&
             !lib.nghttp2_session_want_write(g->session))
        connection_end(c);
}

static void grpc_receive(connection *c, span bytes)
{
    if (lib.nghttp2_session_mem_recv(((grpc_connection *)c)->session, bytes.data, bytes.size) < 0)
        connection_break(c);
}

static void sweep_stream(grpc_connection *g, grpc_stream *s)
{
    const plumb_server *server = g->base.server;
    bool late = wait_is_over(&s->receiving, server);
    if (wait_is_over(&s->sending, server) ||
        (s->state == STREAM_FINISHED && !s->ended && (late || g->state == SESSION_LEAVING))) {
        lib.nghttp2_submit_rst_stream(g->session, NGHTTP2_FLAG_NONE, s->id,
                                      s->first ? NGHTTP2_CANCEL : NGHTTP2_NO_ERROR);
        s->receiving = s->sending = (client_wait){0};
        connection_touch(&g->base);
    } else if (late) {
        stream_fail(s, plumb_error_new(PLUMB_TIMED_OUT, "the request came too slowly"));
    } else if (g->state == SESSION_LEAVING && s->call == RPC_STREAM && !s->ended && !s->failure &&
               !s->backlog.size) {
        stream_fail(s, plumb_error_new(PLUMB_BUSY, "the server is stopping"));
    }
}

/* A drain first warns the client, so that the calls that are on their way still count. */
static void grpc_sweep(connection *c)
{
    grpc_connection *g = (grpc_connection *)c;
    if (wait_is_over(&g->next_frame, c->server)) {
        connection_break(c);
    } else if (c->server->drain_began && g->state == SESSION_OPEN) {
        g->state = SESSION_WARNED;
        lib.nghttp2_submit_shutdown_notice(g->session);
        connection_touch(c);
    } else if (is_past_grace(c->server) && g->state == SESSION_WARNED) {
        g->state = SESSION_LEAVING;
        lib.nghttp2_submit_goaway(g->session, NGHTTP2_FLAG_NONE,
                                  lib.nghttp2_session_get_last_proc_stream_id(g->session),
                                  NGHTTP2_NO_ERROR, NULL, 0);
        connection_touch(c);
    }
    for (grpc_stream *s = g->streams; s; s = s->next)
        sweep_stream(g, s);
}

static bool new_session(grpc_connection *g)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (!lib.nghttp2_session_callbacks_new(&callbacks) && !lib.nghttp2_option_new(&options)) {
        lib.nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        lib.nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        lib.nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        lib.nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        lib.nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
        lib.nghttp2_option_set_no_auto_window_update(options, true);
        lib.nghttp2_option_set_no_closed_streams(options, true);
        if (lib.nghttp2_session_server_new2(&g->session, callbacks, g, options))
            g->session = NULL;
    }
    lib.nghttp2_option_del(options);
    lib.nghttp2_session_callbacks_del(callbacks);
    return g->session;
}

static bool grpc_open(connection *c)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MOST_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME},
    };
    grpc_connection *g = (grpc_connection *)c;
    wait_note(&g->next_frame, c->server, 0);
    connection_touch(c);
    return new_session(g) &&
           !lib.nghttp2_submit_settings(g->session, NGHTTP2_FLAG_NONE, settings,
                                        COUNT_OF(settings)) &&
           !lib.nghttp2_session_set_local_window_size(g->session, NGHTTP2_FLAG_NONE, 0,
                                                      SESSION_WINDOW);
}

static bool grpc_is_idle(const connection *c)
{
    const grpc_stream *s = ((const grpc_connection *)c)->streams;
    while (s && !s->first)
        s = s->next;
    return !s;
}

static void grpc_close(connection *c)
{
    grpc_connection *g = (grpc_connection *)c;
    lib.nghttp2_session_del(g->session);
    g->ready = NULL;
    for (grpc_stream *s = g->streams, *next; s; s = next) {
        next = s->next;
        stream_clear(s);
        memory_free(s);
    }
}

const transport grpc_transport = {sizeof(grpc_connection),
                                  grpc_open,
                                  grpc_receive,
                                  grpc_produce,
                                  grpc_sweep,
                                  grpc_is_idle,
                                  grpc_close};
