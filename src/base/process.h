/* Child processes, spawned and never forked, and a clock for waiting on them. */
#ifndef BASE_PROCESS_H
#define BASE_PROCESS_H

#include <spawn.h>
#include <sys/types.h>

#include "base/buffer.h"

enum { PROCESS_CHANNEL_FD = 3 };

/* Starts as {0}. */
typedef struct {
    pid_t pid;
    int channel; /* A packet socket to the child's PROCESS_CHANNEL_FD. */
    int output;  /* Holds what the child printed, or -1. */
    bool started, ended;
    int status;
} process;

double clock_seconds(void);
void clock_sleep(double seconds);

/* One thread's time limit, which Ctrl-Z does not use up. Between two looks at any countdown, the
 * thread must either compute or wait for no more than half a second. A limit of 0 is none. */
typedef struct {
    double limit, spent, looked_at, computed_before;
} countdown;

countdown countdown_start(double limit);
bool countdown_is_over(countdown *c);

/* With those flags, and with signals as a shell would leave them, whatever this thread blocks. */
void process_attributes_init(posix_spawnattr_t *attributes, short flags);
/* Looks argv[0] up in PATH. With `capture`, the child's output is kept from the terminal.
 * `variable`, if not NULL, is a NAME=VALUE that the child gets unless NAME is already set. */
plumb_error *process_start(const char *const *argv, bool capture, const char *variable,
                           process *out);
/* Waits up to `seconds` for a packet. False on a time-out; true also if the child has gone. */
bool process_poll(process *child, double seconds);
bool process_has_ended(process *child);
/* Waits for the end, and returns whether the exit code was 0. */
bool process_wait(process *child);
/* Kills the child if it still runs, and waits. */
void process_stop(process *child);
/* How it ended, such as "signal SIGSEGV" or "exit code 3". */
void process_describe_end(const process *child, buffer *out);
/* The last 1500 bytes or so printed since the previous call, in whole lines. */
void process_take_output(process *child, buffer *out);
void process_free(process *child);

/* One packet, which may carry a descriptor; -1 stands for none. Receiving returns the size, or 0
 * when the other side has gone. */
bool channel_send(int channel, const void *bytes, size_t size, int fd);
size_t channel_receive(int channel, void *bytes, size_t capacity, int *fd);

#endif
