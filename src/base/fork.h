/* Telling a child of fork() from the process that opened something. The child has none of that
 * one's threads, and shares its sockets and workers, so it may neither use nor close it. */
#ifndef BASE_FORK_H
#define BASE_FORK_H

#include "plumb/core.h"

/* Never 0, and higher in each child. It takes no system call. */
unsigned fork_generation(void);
/* Whether that is an ancestor's. 0 is for what lives within one call, and so never is. */
bool fork_came_after(unsigned generation);
/* The same as an error. `what` is such as "pipe". */
plumb_error *error_if_forked(unsigned generation, const char *what);

#endif
