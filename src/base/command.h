/* Running a user's command to its end, without a shell. */
#ifndef BASE_COMMAND_H
#define BASE_COMMAND_H

#include "base/blob.h"
#include "base/process.h"

typedef struct {
    int code; /* For a signal its number, negated, as in Python. */
    bool timed_out;
    span out, err; /* What it printed. */
} command_end;

/* It gets a process group of its own, which is killed when it ends, at the time limit (0 is none)
 * or once *stop is set. The arena owns what it printed. */
plumb_error *command_run(arena *pool, plumb_names words, double timeout_s, const volatile int *stop,
                         command_end *out);

#endif
