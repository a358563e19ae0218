/* In a child of fork(), GNU's OpenMP waits for ever for the threads that the parent had. So they
 * are ended before a fork, and either process starts new ones when it needs them. */
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

/* Looked up, since another package may have loaded a libgomp from before OpenMP 5. */
static int (*pause_resource)(omp_pause_resource_t kind, int device);

static void end_threads(void)
{
    /* The host's alone: pausing a device would lose what the program has offloaded to it. */
    pause_resource(omp_pause_soft, omp_get_initial_device());
}

__attribute__((constructor)) static void watch_forks(void)
{
    *(void **)&pause_resource = dlsym(RTLD_DEFAULT, "omp_pause_resource");
    if (pause_resource)
        pthread_atfork(end_threads, NULL, NULL);
}
