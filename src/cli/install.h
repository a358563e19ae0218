/* Installing a runtime's wheel. */
#ifndef CLI_INSTALL_H
#define CLI_INSTALL_H

#include "base/arena.h"

/* Whether the environment allows that unasked. */
bool may_autoinstall(void);
/* `argv` ends with NULL, and `shown` is the same for a shell. */
plumb_error *install_command(arena *pool, const char *wheel, name_list *argv, const char **shown);
/* Takes a module's name. */
plumb_error *install_if_missing(arena *pool, const char *name);

#endif
