/* Ctrl-C and its kin as a request to stop, for the commands that have something to keep. */
#ifndef CLI_INTERRUPT_H
#define CLI_INTERRUPT_H

#include <signal.h>

#include "base/error.h"

/* The signal's number, or 0. */
extern volatile sig_atomic_t stopped_by;

void catch_signals(void);
void restore_signals(void);
/* Takes the error. If that is only the stop, it says so and sets the exit code as a shell would. */
plumb_error *end_if_stopped(plumb_error *err, int *exit_code);

#endif
