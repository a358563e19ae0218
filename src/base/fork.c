#include "base/fork.h"

#include <pthread.h>

static unsigned current = 1;

static void count_fork(void)
{
    current++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

unsigned fork_generation(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return current;
}

bool fork_came_after(unsigned generation)
{
    return generation && generation != current;
}

plumb_error *error_if_forked(unsigned generation, const char *what)
{
    return fork_came_after(generation)
               ? plumb_error_new(PLUMB_UNSUPPORTED,
                                 "the %s was opened before a fork; open one in this process", what)
               : NULL;
}
