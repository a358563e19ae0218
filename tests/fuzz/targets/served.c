#include "served.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/path.h"
#include "serve/connection.h"

/* How long a gRPC reply may be owed, since a client can keep its window shut. */
enum { MOST_WAITS = 100, MOST_REQUEST_BYTES = 128 << 10 };

/* (float[N,3] x) => (float[N,3] y) { y = Relu(x) } */
#define VALUE(name) \
    "\x14\x0a\x01" name "\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01N\x0a\x02\x08\x03"
static const char relu[] = "\x08\x08\x42\x02\x10\x11\x3a\x3a\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
                           "\x5a" VALUE("x") "\x62" VALUE("y");

static void add_file(const char *path, const char *text)
{
    char folder[PATH_MAX];
    path_folder(path, folder);
    MUST(path_make_folders(folder));
    fuzz_save(path, span_of(text));
}

void repository_make(void)
{
    if (path_is_folder("models"))
        return;
    add_file("models/relu/1/model.onnx", relu);
    add_file("models/relu/config.pbtxt",
             "output { name: 'y' data_type: TYPE_FP32 dims: 3 label_filename: 'labels' }"
             "max_batch_size: 4");
    add_file("models/relu/labels", "cat\ndog\nbird\n");
    add_file("models/echo/1/model.yaml", "backend: Identity");
    add_file("models/pipe/1/model.onnx", relu);
    add_file("models/pipe/1/model.yaml", "{model: model.onnx, runner: ref}");
    add_file("models/pipe/config.pbtxt", "default_model_filename: 'model.yaml'");
}

plumb_server *server_get(plumb_model_control control)
{
    static plumb_server *server;
    const plumb_server_options options = {
        sizeof options,     "models",        .control = control,
        .map_models = true, .runner = "ref", .max_request_bytes = MOST_REQUEST_BYTES};
    if (!server) {
        repository_make();
        MUST(plumb_server_start(&options, &server));
    }
    return server;
}

static void turn(plumb_server *server, int client, buffer *heard)
{
    char piece[16384];
    libevent.event_base_loop(server->loop.base, EVLOOP_NONBLOCK);
    server->loop.after_round(server->loop.owner);
    for (ssize_t size; (size = recv(client, piece, sizeof piece, 0)) > 0;)
        buffer_add(heard, piece, (size_t)size);
}

static bool is_open(const plumb_server *server)
{
    return server->connections && server->connections->state == CONNECTION_OPEN;
}

static bool is_busy(const plumb_server *server)
{
    return is_open(server) && !server->connections->protocol->is_idle(server->connections);
}

/* Until another thread hands something back, or a millisecond has passed. */
static void wait_a_little(const plumb_server *server)
{
    poll(&(struct pollfd){server->loop.wake_up_fd, POLLIN}, 1, 1);
}

/* This thread takes the loop over. It hands each piece to the protocol itself, as a copy of just
 * that size, since an overrun would not be seen in the server's large inbox. */
span server_talk(arena *pool, plumb_service service, span bytes, size_t piece)
{
    plumb_server *server = server_get(PLUMB_CONTROL_NONE);
    buffer heard = {0};
    size_t waits = 0;
    int ends[2];
    loop_stop(&server->loop);
    server->loop.started = false;
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    connection_open(server, ends[0], service);
    for (size_t size; bytes.size && is_open(server); bytes = span_from(bytes, size)) {
        size = MIN(bytes.size, piece);
        server->connections->protocol->receive(server->connections,
                                               fuzz_copy(pool, (span){bytes.data, size}));
        connection_touch(server->connections);
        for (turn(server, ends[1], &heard);
             is_busy(server) && (service != PLUMB_GRPC || waits++ < MOST_WAITS);
             turn(server, ends[1], &heard))
            wait_a_little(server);
    }
    shutdown(ends[1], SHUT_WR);
    for (turn(server, ends[1], &heard); server->connection_count || server->exchange_count;
         turn(server, ends[1], &heard))
        wait_a_little(server);
    close(ends[1]);
    EXPECT(!server->held_bytes);
    return fuzz_finish(pool, &heard);
}
