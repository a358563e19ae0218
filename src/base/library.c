#include "base/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static plumb_error *bind_all(const char *file, const char *package, const char *const *names,
                             char *table)
{
    void *found;
    size_t count = 0;
    while (names[count])
        count++;
    memcpy((void *)&found, table, sizeof found);
    if (found)
        return NULL;
    char built_with[PATH_MAX];
    snprintf(built_with, sizeof built_with, "%s/lib/%s", PLUMB_RUNTIME_PREFIX, file);
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    /* A sanitizer's dlopen does not look where the program's would. */
    if (!handle && access(built_with, R_OK) == 0)
        handle = dlopen(built_with, RTLD_NOW | RTLD_LOCAL);
    /* The first comes last, since it says that all are there. */
    while (handle && count && (found = dlsym(handle, names[count - 1])))
        memcpy(table + --count * sizeof found, (void *)&found, sizeof found);
    return count ? plumb_error_new(PLUMB_NOT_INSTALLED, "cannot load %s: %s; install %s", file,
                                   dlerror(), package)
                 : NULL;
}

plumb_error *library_bind(const char *file, const char *package, const char *const *names,
                          void *functions)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    plumb_error *err = bind_all(file, package, names, functions);
    pthread_mutex_unlock(&lock);
    return err;
}
