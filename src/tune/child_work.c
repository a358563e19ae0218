/* The worker's side of child.h: it serves a repository, or makes a probe. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/writer.h"
#include "measure/private_server.h"
#include "serve/repository.h"
#include "tune/child.h"

static void tell_nodes(const served_version *s, int channel)
{
    for (size_t i = 0; s->pipe && i < plumb_pipe_node_count(s->pipe); i++) {
        plumb_node_stats stats = {sizeof stats};
        child_message message = {MESSAGE_NODE};
        plumb_error_free(plumb_pipe_stats(s->pipe, i, &stats));
        snprintf(message.text, sizeof message.text, "%s/%s", s->name,
                 s->kind == SERVES_PIPELINE ? stats.node : "");
        message.seconds[0] = stats.run_s;
        message.number =
            s->kind == SERVES_GRAPH && s->is_checked && !s->batches ? 0 : (int)stats.max;
        channel_send(channel, &message, sizeof message, -1);
    }
}

/* The server is never stopped, since the process is killed. */
static plumb_error *serve(arena *pool, const runner_registry *registry,
                          const child_request *request, int channel)
{
    plumb_server_options options = {sizeof options, request->path};
    plumb_server *server;
    TRY(server_keep_private(pool, request->grpc, &options));
    TRY(server_start_with(registry, &options, &server));
    server_settle(server);
    child_message message = {MESSAGE_READY, .number = plumb_server_port(
                                                server, request->grpc ? PLUMB_GRPC : PLUMB_HTTP)};
    snprintf(message.text, sizeof message.text, "%s", options.token);
    while (channel_send(channel, &message, sizeof message, -1) &&
           channel_receive(channel, &(char){0}, 1, NULL)) {
        served_version_list all = {0};
        TRY(repository_list(server, pool, "", &all));
        for (size_t i = 0; i < all.count; i++)
            tell_nodes(all.items[i], channel);
        message.kind = MESSAGE_DONE;
    }
    return NULL;
}

/* When memory runs out, the kernel is to take this process, and not the search. */
static void volunteer(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    writer *file = NULL;
    plumb_error *err = fd < 0 ? NULL : writer_on_fd(fd, &file);
    if (file) {
        writer_add(file, "1000", 4);
        err = writer_flush(file);
    }
    plumb_error_free(err);
    writer_free(file);
    if (fd >= 0)
        close(fd);
}

void child_work(const runner_registry *registry, int channel)
{
    static arena pool;
    static child_request request;
    if (channel_receive(channel, &request, sizeof request, NULL) != sizeof request)
        return;
    volunteer();
    plumb_error *err = request.kind == CHILD_SERVE
                           ? serve(&pool, registry, &request, channel)
                           : child_probe(&pool, registry, &request, channel);
    child_message message = {err ? MESSAGE_FAILED : MESSAGE_DONE,
                             .number = err ? (int)plumb_error_code(err) : 0};
    snprintf(message.text, sizeof message.text, "%s", err ? plumb_error_message(err) : "");
    plumb_error_free(err);
    channel_send(channel, &message, sizeof message, -1);
    channel_receive(channel, &(char){0}, 1, NULL);
}
