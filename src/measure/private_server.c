#include "measure/private_server.h"

#include <sys/random.h>

#include "base/digest.h"
#include "serve/server.h"

plumb_error *server_keep_private(arena *pool, bool grpc, plumb_server_options *options)
{
    digest secret;
    if (getentropy(&secret, sizeof secret) != 0)
        return error_errno("cannot make a token");
    options->http = (plumb_listener){NULL, grpc ? PLUMB_PORT_OFF : PLUMB_PORT_ANY};
    options->grpc = (plumb_listener){NULL, grpc ? PLUMB_PORT_ANY : PLUMB_PORT_OFF};
    options->metrics.port = PLUMB_PORT_OFF;
    options->allow_shared_memory = options->map_models = true;
    options->queue_size = options->queue_size ? options->queue_size : 1 << 16;
    return (options->token = digest_text(pool, &secret)) ? NULL : error_no_memory();
}

plumb_error *target_of_port(arena *pool, int port, const char *token, bool grpc, target *out)
{
    const char *url = arena_printf(pool, "%s://127.0.0.1:%d", grpc ? "grpc" : "http", port);
    out->client_options.token = token;
    return url ? address_parse(pool, url, &out->client_options.address) : error_no_memory();
}

typedef struct {
    task task;
    sem_t reached;
} marker;

static void reach(task *self)
{
    sem_post(&((marker *)self)->reached);
}

void server_settle(plumb_server *server)
{
    marker m;
    sem_init(&m.reached, 0, 0);
    work_queue_post(&server->loader, &m.task, reach);
    semaphore_wait(&m.reached);
    sem_destroy(&m.reached);
}
