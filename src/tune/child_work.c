/* The worker's side of child.h: it serves a repository, or makes a probe. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/writer.h"
#include "measure/private_server.h"
#include "serve/repository.h"
#include "tune/child.h"

static void tell_nodes(const service *s, int channel)
{
    for (size_t i = 0; s->pipe && i < plumb_pipe_node_count(s->pipe); i++) {
        plumb_node_stats stats = {sizeof stats};
        child_news news = {NEWS_NODE};
        plumb_error_free(plumb_pipe_stats(s->pipe, i, &stats));
        snprintf(news.text, sizeof news.text, "%s/%s", s->name,
                 s->kind == SERVES_PIPELINE ? stats.node : "");
        news.seconds[0] = stats.run_s;
        news.number = s->kind == SERVES_GRAPH && s->is_checked && !s->batches ? 0 : (int)stats.max;
        channel_send(channel, &news, sizeof news, -1);
    }
}

/* The server is never stopped, since the process is killed. */
static plumb_error *serve(arena *pool, const runner_registry *registry, const child_order *order,
                          int channel)
{
    plumb_server_options options = {sizeof options, order->path};
    plumb_server *server;
    TRY(server_keep_private(pool, order->grpc, &options));
    TRY(server_start_with(registry, &options, &server));
    server_settle(server);
    child_news news = {NEWS_READY,
                       .number = plumb_server_port(server, order->grpc ? PLUMB_GRPC : PLUMB_HTTP)};
    snprintf(news.text, sizeof news.text, "%s", options.token);
    while (channel_send(channel, &news, sizeof news, -1) &&
           channel_receive(channel, &(char){0}, 1, NULL)) {
        service_list all = {0};
        TRY(repository_list(server, pool, "", &all));
        for (size_t i = 0; i < all.count; i++)
            tell_nodes(all.items[i], channel);
        news.kind = NEWS_DONE;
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
    static child_order order;
    if (channel_receive(channel, &order, sizeof order, NULL) != sizeof order)
        return;
    volunteer();
    plumb_error *err = order.kind == ORDER_SERVE ? serve(&pool, registry, &order, channel)
                                                 : child_probe(&pool, registry, &order, channel);
    child_news news = {err ? NEWS_FAILED : NEWS_DONE,
                       .number = err ? (int)plumb_error_code(err) : 0};
    snprintf(news.text, sizeof news.text, "%s", err ? plumb_error_message(err) : "");
    plumb_error_free(err);
    channel_send(channel, &news, sizeof news, -1);
    channel_receive(channel, &(char){0}, 1, NULL);
}
