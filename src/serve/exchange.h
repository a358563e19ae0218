/* One request and its reply, whichever protocol carries them. */
#ifndef SERVE_EXCHANGE_H
#define SERVE_EXCHANGE_H

#include "protocol/codec.h"
#include "serve/model.h"

typedef struct exchange exchange;

struct exchange {
    task task;
    arena pool;
    known_request known; /* Stays with a spare. */
    plumb_server *server;

    /* The transport fills these in. */
    rpc call;
    bool grpc;
    const char *name, *version; /* From the URL. */
    size_t json_size;           /* Of the body, and later of the reply. */
    coding body_coding, reply_coding;
    double deadline; /* By clock_seconds, or 0. */
    /* Called on the loop, perhaps before exchange_start returns. */
    void (*deliver)(exchange *x);
    void *carrier;
    exchange *next;

    /* It reads these once it is delivered. Only a stream has a reply along with an error. */
    plumb_error *error;
    buffer reply;

    enum { EXCHANGE_READING, EXCHANGE_WORKING, EXCHANGE_DONE } state;
    size_t held, output_bytes;
    buffer body;
    blob *bytes; /* The body, once it is whole. */
    void *request, *answer;
    bool large_reply;
    /* For a request to infer. */
    query query;
    struct wanted_output *wanted;
    size_t wanted_count;
};

/* NULL if memory ran out. */
exchange *exchange_new(plumb_server *server, rpc call, bool grpc, void (*deliver)(exchange *),
                       void *carrier);
/* Says how large the body is going to be at least, so that one past the limit is refused unread. */
plumb_error *exchange_expect(exchange *x, size_t size);
plumb_error *exchange_add_body(exchange *x, span bytes);
/* If the transport has set `error`, that is the answer. */
void exchange_start(exchange *x);
/* At any time, on the loop. One that is at work is not delivered, and is freed when it is done. */
void exchange_free(exchange *x);
/* Once it has been copied. */
void exchange_drop_reply(exchange *x);
/* Those that are freed are kept for the next requests. This frees all but `most` for good. */
void exchanges_trim(plumb_server *server, size_t most);
/* `authorization` is that header. */
plumb_error *check_token(const plumb_server *server, rpc call, span authorization);

/* For the calls, on the loop. The first counts memory against the server's limit. */
plumb_error *exchange_hold(exchange *x, size_t size);
/* The same for outputs, whose size was not known before. One reply may go past the limit. */
plumb_error *exchange_hold_outputs(exchange *x, size_t size);
/* Takes the error, and with NULL sends `answer`. */
void exchange_finish(exchange *x, plumb_error *err);
/* From another thread, with the outcome in `error`. */
void exchange_finish_on_loop(exchange *x);

/* calls.c. Each ends in exchange_finish, at once or later. */
void call_answer(exchange *x);

/* infer.c */
void infer_answer(exchange *x);
/* Finishes it, and is true, if its URL names a model that is not there or whose queue is full. */
bool infer_refuse_unread(exchange *x);
/* Makes the answer from the outputs, on any thread. */
plumb_error *infer_make_reply(exchange *x);

/* metrics.c */
void metrics_answer(exchange *x);

#endif
