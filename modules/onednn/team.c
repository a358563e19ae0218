/* OpenMP's threads.
 *
 * Some of oneDNN's kernels plan for a number of threads, and leave work undone if they get fewer.
 * And the settings are shared with whatever else uses OpenMP on the calling thread, such as
 * PyTorch.
 */
#include <dlfcn.h>
#include <omp.h>

#include "cpu.h"

/* GNU OpenMP ends the calling thread's pool even so. A hard one would end LLVM's for all threads.
 */
enum { PAUSE_SOFT = 1 };

static int (*pause_resource)(int kind, int device);

/* A child has none of the pool's threads, and GNU OpenMP would wait for them for ever. */
static void end_pool(void)
{
    pause_resource(PAUSE_SOFT, omp_get_initial_device());
}

static void watch_forks(void)
{
    /* The OpenMP that the process loaded first may be older than this function. */
    *(void **)&pause_resource = dlsym(RTLD_DEFAULT, "omp_pause_resource");
    if (pause_resource)
        pthread_atfork(end_pool, NULL, NULL);
}

int team_open(int threads)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return omp_get_max_active_levels() ? MIN(threads, omp_get_thread_limit()) : 1;
}

plumb_error *team_enter(const cpu *device, team_settings *callers)
{
    if (device->threads > 1 && omp_in_parallel())
        return host.error(PLUMB_INVALID,
                          "an engine of %d threads cannot be used inside a parallel region of "
                          "OpenMP; give it one thread, or call it from outside",
                          device->threads);
    *callers = (team_settings){omp_get_max_threads(), omp_get_dynamic()};
    omp_set_num_threads(device->threads);
    omp_set_dynamic(false);
    return NULL;
}

plumb_error *team_leave(team_settings callers, plumb_error *err)
{
    omp_set_num_threads(callers.threads);
    omp_set_dynamic(callers.dynamic);
    return err;
}
