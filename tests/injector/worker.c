#include "injector.h"

__attribute__((constructor)) static void join_the_sweep(void)
{
    injection_start(injection_map());
}
