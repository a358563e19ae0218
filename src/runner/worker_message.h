/* What passes between a process and its worker: a small header, and named tensors in shared memory.
 */
#ifndef RUNNER_WORKER_MESSAGE_H
#define RUNNER_WORKER_MESSAGE_H

#include "base/writer.h"
#include "runner/host.h"

typedef enum {
    /* To the worker. */
    WORKER_OPEN, /* "module", "library", and "guard" if it is to be poisoned */
    WORKER_LOAD, /* "graph", "data_dir", "path", "inputs", "outputs", "keys", "values", "threads" */
    WORKER_RUN,  /* The inputs. */
    /* From it. */
    WORKER_DONE, /* After OPEN "version", "devices", "warning", "needs_file"; after RUN, outputs. */
    WORKER_FAILED, /* "message" */
} worker_message_kind;

typedef struct {
    worker_message_kind kind;
    plumb_code code;
    double seconds;
} worker_message_header;

/* Starts as {0}. A failure sticks until worker_message_send. */
typedef struct {
    int fd;
    writer *file;
    buffer index;
    plumb_error *err;
} worker_message;

void worker_message_add(worker_message *out, const plumb_view *view);
void worker_message_add_names(worker_message *out, const char *name, plumb_names names);
/* Leaves out a text that is NULL. */
void worker_message_add_text(worker_message *out, const char *name, const char *text);
/* Frees the message. If the other side has gone that is no error: the next receive shows it. */
plumb_error *worker_message_send(worker_message *out, int channel, worker_message_header header);
void worker_message_free(worker_message *out);
/* The same to and from a file. */
plumb_error *worker_message_save(worker_message *out, const char *path);
plumb_error *worker_message_load(const char *path, plumb_tensors *tensors);

/* For when no message can be made, since it needs no memory. The receiver gets that error. */
void worker_message_send_error(int channel, const plumb_error *err);
/* Fills `tensors` with views of the shared memory. PLUMB_CRASHED if the other side has gone. */
plumb_error *worker_message_receive(int channel, worker_message_header *header,
                                    plumb_tensors *tensors);
/* The strings of one tensor, which lends them. None if there is no such tensor. */
plumb_error *worker_message_names(plumb_tensors *tensors, const char *name, name_list *out);
/* Borrowed. NULL if there is none. */
const char *worker_message_text(const plumb_tensors *tensors, const char *name);

#endif
