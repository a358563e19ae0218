/* A KServe v2 server whose service time is known, for judging a load generator.
 *
 * Usage: known-server FIXED_MS UNIFORM_MS EXPONENTIAL_MS SEED [queue]
 *
 * A request takes the fixed time, and a draw from each of the two laws: up to the first figure, and
 * with the second as its mean. Any number are served at once, or with `queue` one at a time. It
 * prints its port on 127.0.0.1, and takes a model of any name. It shares no code with Plumb. */
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { MOST_CLIENTS = 4096, ROOM = 2048, MOST_EVENTS = 256 };

static const char metadata[] =
    "{\"name\":\"known\",\"inputs\":[{\"name\":\"x\",\"datatype\":\"FP32\",\"shape\":[1]}],"
    "\"outputs\":[{\"name\":\"y\",\"datatype\":\"FP32\",\"shape\":[1]}]}";
static const char answer[] = "{\"model_name\":\"known\",\"outputs\":[{\"name\":\"y\",\"datatype\":"
                             "\"FP32\",\"shape\":[1],\"data\":[1]}]}";

/* By descriptor. */
static struct {
    char in[ROOM];
    size_t size;
} clients[MOST_CLIENTS];
static double dues[MOST_CLIENTS]; /* 0 unless a request waits. */
static int highest;

static struct {
    double fixed, uniform, exponential, busy_until;
    unsigned short random[3];
    bool queues;
} law;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void reply(int fd, const char *status, const char *body)
{
    char text[ROOM];
    int size = snprintf(text, sizeof text, "HTTP/1.1 %s\r\nContent-Length: %zu\r\n\r\n%s", status,
                        strlen(body), body);
    send(fd, text, (size_t)size, MSG_NOSIGNAL);
}

static void take_request(int fd, const char *head)
{
    const char *model = strstr(head, "/v2/models/");
    const char *rest = model ? strpbrk(model + strlen("/v2/models/"), "/ ") : NULL;
    if (rest && strncmp(rest, "/infer ", strlen("/infer ")) == 0) {
        double start = law.queues ? fmax(now(), law.busy_until) : now();
        double drawn = law.uniform * erand48(law.random);
        drawn -= law.exponential * log1p(-erand48(law.random));
        dues[fd] = law.busy_until = start + (law.fixed + drawn) / 1e3;
    } else if (rest && *rest == ' ') {
        reply(fd, "200 OK", metadata);
    } else {
        reply(fd, "404 Not Found", "{\"error\":\"no such route\"}");
    }
}

static void read_client(int fd)
{
    char *in = clients[fd].in;
    ssize_t size = recv(fd, in + clients[fd].size, ROOM - 1 - clients[fd].size, 0);
    if (size <= 0) {
        clients[fd].size = 0;
        dues[fd] = 0;
        close(fd);
        return;
    }
    in[clients[fd].size += (size_t)size] = 0;
    const char *end = strstr(in, "\r\n\r\n"), *length = strstr(in, "Content-Length:");
    size_t body = length ? strtoul(length + strlen("Content-Length:"), NULL, 10) : 0;
    if (end && (size_t)(end + 4 - in) + body <= clients[fd].size) {
        clients[fd].size = 0;
        take_request(fd, in);
    }
}

/* Gives the seconds until the next is due. */
static double answer_due(void)
{
    double next = 1, time = now();
    for (int fd = 0; fd <= highest; fd++) {
        if (dues[fd] && dues[fd] <= time) {
            dues[fd] = 0;
            reply(fd, "200 OK", answer);
        }
        next = dues[fd] ? fmin(next, dues[fd] - time) : next;
    }
    return fmax(next - (now() - time), 0);
}

static void admit(int poller, int fd)
{
    if (fd < 0 || fd >= MOST_CLIENTS)
        exit(1);
    highest = fd > highest ? fd : highest;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0);
    if (argc < 5 || listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) ||
        listen(listener, MOST_CLIENTS) ||
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
        return 2;
    uint64_t seed = (strtoull(argv[4], NULL, 10) + 7) * 0xd1b54a32d192ed03U >> 16;
    law.fixed = strtod(argv[1], NULL);
    law.uniform = strtod(argv[2], NULL);
    law.exponential = strtod(argv[3], NULL);
    law.queues = argc > 5;
    memcpy(law.random, &seed, sizeof law.random);
    prctl(PR_SET_TIMERSLACK, 1);
    admit(poller, listener);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    for (;;) {
        struct epoll_event events[MOST_EVENTS];
        struct timespec wait = {0, (long)(fmin(answer_due(), 0.5) * 1e9)};
        for (int i = epoll_pwait2(poller, events, MOST_EVENTS, &wait, NULL); i-- > 0;) {
            if (events[i].data.fd == listener)
                admit(poller, accept(listener, NULL, NULL));
            else
                read_client(events[i].data.fd);
        }
    }
}
