#include "engine/naming.h"

#include <string.h>

#include "runner/locate.h"

plumb_error *runner_is_engine(arena *pool, const char *name, bool *out)
{
    const char *path;
    TRY(device_locate(pool, name, &path));
    *out = path || strcmp(name, "cpu") == 0 || strcmp(name, "cuda") == 0 ||
           strcmp(name, "engine") == 0;
    return NULL;
}
