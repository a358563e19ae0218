/* What any module here may use. Each gets its own copy of this folder's code. */
#ifndef COMMON_MODULE_H
#define COMMON_MODULE_H

#include "plumb/module.h"

#define TRY PLUMB_TRY
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline plumb_error *host_no_memory(const plumb_host *services)
{
    return services->error(PLUMB_NO_MEMORY, "out of memory");
}

#endif
