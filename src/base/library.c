#include "base/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* scripts/carry.py gives a library that goes along a name of its own. */
static void *open_carried(const char *file)
{
    char name[NAME_MAX];
    snprintf(name, sizeof name, "plumb-%s", file);
    return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

static void *open_library(const char *file, bool system_first)
{
    void *handle = system_first ? dlopen(file, RTLD_NOW | RTLD_LOCAL) : NULL;
    handle = handle ? handle : open_carried(file);
#ifdef LIBRARY_FOLDER
    /* A sanitizer's dlopen does not look where the program's would. */
    char built_with[PATH_MAX];
    snprintf(built_with, sizeof built_with, "%s/%s", LIBRARY_FOLDER, file);
    handle = handle ? handle : dlopen(file, RTLD_NOW | RTLD_LOCAL);
    handle = handle ? handle : dlopen(built_with, RTLD_NOW | RTLD_LOCAL);
#endif
    /* Last in any case, so that dlerror() speaks of the name that users know. */
    return handle ? handle : dlopen(file, RTLD_NOW | RTLD_LOCAL);
}

static plumb_error *bind_all(const char *file, const char *package, const char *const *names,
                             bool system_first, char *table)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void *found;
    size_t count = 0;
    pthread_mutex_lock(&lock);
    memcpy((void *)&found, table, sizeof found);
    while (!found && names[count])
        count++;
    void *handle = count ? open_library(file, system_first) : NULL;
    /* The first comes last, since it says that all are there. */
    while (handle && count && (found = dlsym(handle, names[count - 1])))
        memcpy(table + --count * sizeof found, (void *)&found, sizeof found);
    pthread_mutex_unlock(&lock);
    return count ? plumb_error_new(PLUMB_NOT_INSTALLED, "cannot load %s: %s; install %s", file,
                                   dlerror(), package)
                 : NULL;
}

plumb_error *library_bind(const char *file, const char *package, const char *const *names,
                          void *functions)
{
    return bind_all(file, package, names, false, functions);
}

plumb_error *library_bind_system(const char *file, const char *package, const char *const *names,
                                 void *functions)
{
    return bind_all(file, package, names, true, functions);
}
