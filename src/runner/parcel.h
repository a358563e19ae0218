/* What passes between a process and its worker: a small header, and named tensors in shared memory.
 */
#ifndef RUNNER_PARCEL_H
#define RUNNER_PARCEL_H

#include "base/writer.h"
#include "runner/host.h"

typedef enum {
    /* To the worker. */
    PARCEL_OPEN, /* "module", "library" */
    PARCEL_LOAD, /* "graph", "data_dir", "path", "inputs", "outputs", "keys", "values", "threads" */
    PARCEL_RUN,  /* The inputs. */
    /* From it. */
    PARCEL_DONE, /* After OPEN "version", "devices", "warning", "needs_file"; after RUN, outputs. */
    PARCEL_FAILED, /* "message" */
} parcel_kind;

typedef struct {
    parcel_kind kind;
    plumb_code code;
    double seconds;
} parcel_header;

/* Starts as {0}. A failure sticks until parcel_send. */
typedef struct {
    int fd;
    writer *file;
    buffer index;
    plumb_error *err;
} parcel;

void parcel_add(parcel *out, const plumb_view *view);
void parcel_add_names(parcel *out, const char *name, plumb_names names);
/* Leaves out a text that is NULL. */
void parcel_add_text(parcel *out, const char *name, const char *text);
/* Frees the parcel. If the other side has gone that is no error: the next receive shows it. */
plumb_error *parcel_send(parcel *out, int channel, parcel_header header);
void parcel_free(parcel *out);
/* The same to and from a file. */
plumb_error *parcel_save(parcel *out, const char *path);
plumb_error *parcel_load(const char *path, plumb_tensors *tensors);

/* For when no parcel can be made, since it needs no memory. The receiver gets that error. */
void parcel_send_excuse(int channel, const plumb_error *err);
/* Fills `tensors` with views of the shared memory. PLUMB_CRASHED if the other side has gone. */
plumb_error *parcel_receive(int channel, parcel_header *header, plumb_tensors *tensors);
/* The strings of one tensor, which lends them. None if there is no such tensor. */
plumb_error *parcel_names(plumb_tensors *tensors, const char *name, name_list *out);
/* Borrowed. NULL if there is none. */
const char *parcel_text(const plumb_tensors *tensors, const char *name);

#endif
