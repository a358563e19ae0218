/* A KServe v2 server, over HTTP and gRPC. docs/serve.md is the guide. */
#ifndef PLUMB_SERVE_H
#define PLUMB_SERVE_H

#include "plumb/compare.h"
#include "plumb/pipe.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct plumb_server plumb_server;

typedef enum { PLUMB_HTTP, PLUMB_GRPC, PLUMB_METRICS } plumb_service;

#define PLUMB_PORT_ANY (-1) /* One that is free. */
#define PLUMB_PORT_OFF (-2)

typedef struct {
    const char *address; /* Default: 127.0.0.1. */
    int port;            /* Default: 8000, 8001 and 8002. */
} plumb_listener;

typedef enum {
    PLUMB_CONTROL_NONE,     /* Every model is loaded at the start. */
    PLUMB_CONTROL_POLL,     /* Likewise, and then whatever changes. */
    PLUMB_CONTROL_EXPLICIT, /* Clients load and unload them. */
} plumb_model_control;

/* All that it points to must outlive the server. */
typedef struct {
    size_t size;
    const char *path; /* A model, an engine file, a pipeline's YAML or JSON, or a repository. */
    plumb_listener http, grpc, metrics;
    const char *token; /* What every request but for health must bear. */
    bool allow_shared_memory;

    plumb_model_control control;
    plumb_names load;   /* Under explicit control, those to start with. "*" is all. */
    double poll_s;      /* Default: 15. */
    bool keep_going;    /* Start even if a model cannot be loaded, */
    bool always_ready;  /* and say that the server is ready. */
    bool map_models;    /* Make no private copies. The files must then never be overwritten. */
    const char *runner; /* For each model whose configuration names none. */
    const plumb_criteria *criteria; /* Likewise, for the comparison that is saved beside it. */

    /* For a lone model, in the place of a configuration. A max_batch_size of -1 is Triton's 0. */
    int max_batch_size, instances;
    double max_queue_delay_s;

    size_t queue_size;        /* For each model whose configuration has none. Default: 1,024. */
    size_t max_request_bytes; /* Default: 64 MiB. */
    size_t max_held_bytes;    /* Of all requests and replies at one time. Default: 16 of those. */
    size_t max_connections;   /* Default: 10,000, or what the limit on descriptors leaves. */
    double client_timeout_s;  /* For a client that stalls in a request or a reply. Default: 30. */
    double exit_timeout_s;    /* For draining. Default: 30. */

    const plumb_pipe_options *pipes; /* Gives pipelines its stages, filters and thread hooks. */
    const plumb_observer *observer;  /* The server's threads tell it, one at a time. */
} plumb_server_options;

/* The bearer token in a file, or with a NULL path that in PLUMB_TOKEN. *out is NULL if that is not
 * set, and else the caller frees it with plumb_text_free. */
PLUMB_API plumb_error *plumb_token_read(const char *path, char **out);

/* Loads the models, and returns once it listens. It serves on threads of its own, which take no
 * signals. The caller owns *out, which is NULL on failure. */
PLUMB_API plumb_error *plumb_server_start(const plumb_server_options *options, plumb_server **out);
/* 0 if that service is off. */
PLUMB_API int plumb_server_port(const plumb_server *server, plumb_service which);
/* Has it load the models whose files have changed, and returns at once. One that then fails is
 * logged, and its old version goes on. */
PLUMB_API void plumb_server_reload(plumb_server *server);
/* Takes no more connections, answers what has been asked, and frees it. Accepts NULL. In a child of
 * fork(), this and the one before do nothing. */
PLUMB_API void plumb_server_stop(plumb_server *server);

#ifdef __cplusplus
}
#endif

#endif
