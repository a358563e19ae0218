/* In a child of fork(), GNU's OpenMP waits for ever for the threads that the parent had. So they
 * are ended before a fork, and either process starts new ones when it needs them. */
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

/* Looked up, since another package may have loaded a libgomp from before OpenMP 5. */
static int (*pause_all)(omp_pause_resource_t);

static void end_threads(void)
{
    pause_all(omp_pause_soft);
}

__attribute__((constructor)) static void watch_forks(void)
{
    *(void **)&pause_all = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    if (pause_all)
        pthread_atfork(end_threads, NULL, NULL);
}
