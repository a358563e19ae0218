/* Libraries that are loaded only when they are first needed. */
#ifndef BASE_LIBRARY_H
#define BASE_LIBRARY_H

#include "base/error.h"

/* For a macro that lists functions: a struct with a pointer to each, and their names. */
#define LIBRARY_POINTER(name) __typeof__(name) *(name);
#define LIBRARY_NAME(name) #name,

/* Fills such a struct, unless that has been done, and never unloads. `names` ends with NULL. Any
 * thread may call it. The copy that was installed with Plumb comes before the system's. */
plumb_error *library_bind(const char *file, const char *package, const char *const *names,
                          void *functions);
/* The same, but the system's copy comes first. */
plumb_error *library_bind_system(const char *file, const char *package, const char *const *names,
                                 void *functions);

#endif
