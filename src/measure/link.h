/* How the generator's requests reach a server. All of it is used on the generator's thread. */
#ifndef MEASURE_LINK_H
#define MEASURE_LINK_H

#include <sys/socket.h>

#include "measure/tally.h"
#include "measure/workload.h"

/* A request that is out. */
typedef struct sent_request {
    struct sent_request *older, *newer;
    struct load_state *state;
    timing timing;   /* The link sets `written` and `answered`. */
    bool is_checked; /* Its reply is wanted. */
} sent_request;

/* A reply that is wanted: its bytes, or without a network its tensors. */
typedef struct {
    size_t step;
    buffer body;
    size_t json_size;
    plumb_tensors *outputs;
} reply;

/* Takes the error if the request has failed, and else the contents of the reply, which may be NULL.
 */
void sent_request_end(sent_request *r, plumb_error *refusal, reply *answer);

/* Notes that the server did not take it, and that the link is sending it again. */
void sent_request_repeat(sent_request *r);

/* The first member of what waits for a descriptor. An error ends the load. */
typedef struct watcher {
    plumb_error *(*ready)(struct watcher *self, uint32_t events);
} watcher;

typedef struct load_link load_link;

/* An error from either function ends the load. */
struct load_link {
    plumb_error *(*send)(load_link *self, sent_request *r);
    /* After each round of sends and events. May be NULL. */
    plumb_error *(*flush)(load_link *self);
};

/* The arena closes the link, and with it gives up whatever is still out. `poller` is an epoll. */
typedef plumb_error *link_opener(arena *pool, const workload *w, int poller, load_link **out);

link_opener http_link_open, grpc_link_open, call_link_open;

/* link_socket.c */
typedef struct {
    struct sockaddr_storage address;
    socklen_t size;
    const char *host;   /* With the port. */
    const char *prefix; /* Of the paths. */
    int poller;
} peer;

/* Finds the first of the host's addresses that takes a connection. */
plumb_error *peer_find(const target *to, int poller, peer *out);
/* Returns before the connection is made. The watcher is told of each change, once. */
plumb_error *peer_connect(const peer *p, watcher *w, int *fd);
/* For a connection that has failed with this errno, or has been closed with 0. *is_fatal says
 * whether the server has gone altogether. */
plumb_error *peer_error(const peer *p, int cause, bool *is_fatal);

enum { INBOX_BYTES = 256 << 10, MOST_REFUSAL_BYTES = 64 << 10 };

#endif
