/* OpenMP's threads.
 *
 * Some of oneDNN's kernels plan for a number of threads, and leave work undone if they get fewer.
 * And the settings are shared with whatever else uses OpenMP on the calling thread, such as
 * PyTorch.
 */
#include <omp.h>

#include "cpu.h"

int team_size(int threads)
{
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
