/* One gRPC call: its headers, its messages in, and its replies out in the same order. It knows
 * nothing of HTTP/2's frames. */
#ifndef SERVE_GRPC_STREAM_H
#define SERVE_GRPC_STREAM_H

#include "serve/connection.h"
#include "serve/exchange.h"

typedef struct grpc_stream grpc_stream;

/* Starts as {connection, id, RPC_COUNT}. */
struct grpc_stream {
    connection *connection;
    int32_t id;
    rpc call;
    bool is_grpc, has_token;
    coding coding;
    double deadline;

    uint8_t prefix[GRPC_PREFIX];
    size_t prefix_size, missing;
    exchange *reading;
    buffer backlog; /* What has come while too many replies were owed. */
    size_t taken;   /* Bytes that the client may be asked for again. Whoever does so clears it. */
    size_t messages;
    bool ended;           /* The client has sent all. */
    plumb_error *failure; /* Ends the call, once what is owed has been sent. */

    exchange *first, *last;
    size_t owed, sent;
    client_wait receiving, sending;

    /* For the session. */
    enum { STREAM_SILENT, STREAM_REPLYING, STREAM_FINISHED } state;
    bool is_ready;
    grpc_stream *previous, *next, *next_ready;
    void (*wake)(grpc_stream *s);
};

void stream_take_header(grpc_stream *s, span name, span value);
void stream_end_headers(grpc_stream *s);
void stream_take_data(grpc_stream *s, span bytes);
void stream_end_data(grpc_stream *s);
/* Takes the error. */
void stream_fail(grpc_stream *s, plumb_error *err);

/* Whether there are bytes to send. */
bool stream_has_reply(grpc_stream *s);
size_t stream_copy_replies(grpc_stream *s, uint8_t *to, size_t room);
/* Whether nothing is left to send but its status. */
bool stream_is_over(grpc_stream *s);
void stream_clear(grpc_stream *s);

#endif
