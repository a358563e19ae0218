/* A client of any KServe v2 server, on libcurl. For one thread at a time. */
#ifndef PROTOCOL_CLIENT_H
#define PROTOCOL_CLIENT_H

#include "base/buffer.h"
#include "protocol/messages.h"

/* What a URL says: [http|https|grpc|grpcs://]HOST[:PORT][/PREFIX][/v2/models/NAME[/versions/N]]. */
typedef struct {
    const char *base; /* For libcurl. */
    const char *host; /* With its port, and without a password, so it may be shown. */
    bool grpc;
    const char *model, *version; /* Empty if it does not say. */
} server_address;

/* address.c */
plumb_error *address_parse(arena *pool, const char *url, server_address *out);
/* Appends the path of a call over HTTP. */
void route_add(buffer *url, const char *route, const char *name, const char *version);

typedef struct {
    server_address address;
    const char *token; /* May be NULL. */
    double timeout_s;  /* For each call, or 0. */
    const volatile int *stop;
    plumb_names headers; /* Each is NAME:VALUE. */
} client_options;

typedef struct kserve_client kserve_client;

/* The arena owns it, and the options must last as long. Its first call connects. */
plumb_error *client_open(arena *pool, const client_options *options, kserve_client **out);
/* The request is an infer_message or a plain_request, and the reply is in the arena. The server's
 * refusals have the codes of their statuses, and a failed connection is PLUMB_IO. */
plumb_error *client_call(kserve_client *client, arena *pool, rpc call, void *request, void **reply);
/* A plain GET of the address itself, which adds the page to `out`. */
plumb_error *client_get(kserve_client *client, arena *pool, buffer *out);

/* For HTTP, where binary data is an extension: has a request travel as that if the server offers it
 * or is NULL, and else as JSON. */
plumb_error *request_choose_form(arena *pool, const server_metadata *server,
                                 const model_metadata *model, infer_message *request);
/* Appends the names of the models that are ready. */
plumb_error *client_list_models(kserve_client *client, arena *pool, name_list *out);
/* A server's refusal, from its body or its gRPC message. */
__attribute__((returns_nonnull)) plumb_error *error_of_status(long status, bool grpc, span text);

/* token.c */
/* The token in a file, or if that is NULL in PLUMB_TOKEN. *out is NULL if there is none. */
plumb_error *token_read(arena *pool, const char *path, const char **out);

#endif
