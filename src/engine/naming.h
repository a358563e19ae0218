/* Which runners are engines. */
#ifndef ENGINE_NAMING_H
#define ENGINE_NAMING_H

#include "base/arena.h"

/* Whether a runner of that name builds an engine, or runs one. */
plumb_error *runner_is_engine(arena *pool, const char *name, bool *out);

#endif
