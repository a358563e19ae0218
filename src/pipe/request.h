/* Requests, as the pipe and its own stages see them. */
#ifndef PIPE_REQUEST_H
#define PIPE_REQUEST_H

#include "base/buffer.h"
#include "plumb/request.h"

typedef struct {
    char *key;
    plumb_value *value;
} request_entry;

/* What a server asks of the scheduler for one request. Zero is the default of each. */
typedef struct {
    size_t rows;        /* Of a batch that it takes up, at a node with a batching_delay. */
    uint64_t group;     /* Only those of one group share a batch at its first node. */
    size_t priority;    /* It overtakes those with a higher number. */
    size_t most_queued; /* It is refused if that many of its priority are waiting. */
    double deadline;    /* By clock_seconds. */
    bool needs_no_undo; /* Its stage changes nothing in it but the result. */
    bool more_to_come;  /* Its submitter will call pipe_dispatch, and no batch need leave before. */
} request_scheduling;

/* Starts as {0}. */
struct plumb_request {
    request_entry *entries;
    size_t count, capacity;
    plumb_error *error;
    request_scheduling scheduling;
    double queue_s; /* Its last call's time in queues. */
};

void request_clear(plumb_request *request);
/* Sets one key to what another request has under another, if it has that. */
plumb_error *request_copy_entry(plumb_request *to, const char *to_key, const plumb_request *from,
                                const char *from_key);
/* Sets all of another's entries, but for one if `except` is not NULL. */
plumb_error *request_update(plumb_request *to, const plumb_request *from, const char *except);
/* Takes away its result, its error and the cause of a soft failure. */
void request_reset(plumb_request *request);
/* Takes the caller's reference to the tensor. */
plumb_error *request_answer(plumb_request *request, plumb_tensor *tensor);
/* Leaves it with an error, which it takes, and no result. */
void request_refuse(plumb_request *request, plumb_error *err);
/* A soft failure. Takes the error. */
void request_fail_softly(plumb_request *request, plumb_error *cause);
/* The text under "error", cut to a size for a message. It is empty if there is none. */
plumb_string request_cause(const plumb_request *request);
/* Puts a place ahead of its error, or of the cause of its soft failure. One that has a result is
 * left alone. */
void request_wrap_error(plumb_request *request, const char *kind, const char *name);

/* "float32 (2, 3)", "bytes" and so on. Accepts NULL. */
void value_describe_kind(buffer *out, const plumb_value *value);
/* "WHAT is a number, and must be WANTED". */
__attribute__((returns_nonnull)) plumb_error *
error_wrong_value(const char *what, const plumb_value *value, const char *wanted);

#endif
