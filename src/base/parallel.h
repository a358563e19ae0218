/* The thread budget, and loops that use it. */
#ifndef BASE_PARALLEL_H
#define BASE_PARALLEL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum { PARALLEL_MAX_THREADS = 64 };

/* The cores this process may use: its affinity mask and cgroup quota, or PLUMB_THREADS. */
int parallel_cores(void);
/* Has that give this thread the cores of another machine, for which it plans. 0 ends that. */
void parallel_assume_cores(int count);
/* How many threads a loop may use; `thread` below is less than this. */
int parallel_threads(void);

/* A thread that leaves signals to the program's own. False if it cannot be started. */
bool thread_start(const char *name, void *(*body)(void *), void *argument, pthread_t *out);

/* Calls `body` once for each index, in no order, and returns when all are done. While the pool is
 * busy, as in a nested loop, the caller does the work alone as thread 0. */
void parallel_for(size_t count, void (*body)(void *context, size_t index, int thread),
                  void *context);

#endif
