/* Finding Plumb's own parts, and the runtimes' libraries. docs/runners.md gives the order. */
#ifndef RUNNER_LOCATE_H
#define RUNNER_LOCATE_H

#include "base/arena.h"
#include "plumb/module.h"

plumb_error *worker_locate(arena *pool, const char **out);
/* The library that a poisoned worker loads. */
plumb_error *guard_locate(arena *pool, const char **out);
/* Appends the names of the modules. */
plumb_error *modules_list(arena *pool, name_list *out);
plumb_error *module_locate(arena *pool, const char *name, const char **out);
/* The same for devices. *out is NULL if there is none of that name. */
plumb_error *devices_list(arena *pool, name_list *out);
plumb_error *device_locate(arena *pool, const char *name, const char **out);
/* And for decoders of images. */
plumb_error *decoder_locate(arena *pool, const char *name, const char **out);
/* `chosen` is the user's file or folder, or NULL. *out is NULL for a module that needs no library.
 */
plumb_error *library_locate(arena *pool, const plumb_module *module, const char *chosen,
                            const char **out);
/* The extra of the Python package that brings a module's runtime, or NULL. */
const char *module_extra(const plumb_module *module);
/* Where `plumb doctor --install` puts a module's wheel. */
plumb_error *wheel_folder(arena *pool, const char **out);

#endif
