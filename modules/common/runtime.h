/* What the modules of runtimes share. */
#ifndef COMMON_RUNTIME_H
#define COMMON_RUNTIME_H

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "module.h"

/* Never closed: a runtime leaves threads and exit handlers behind. */
static inline void *runtime_library_open(const char *path)
{
    return dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Without the white space at its end. */
static inline int message_size(const char *message)
{
    size_t size = strlen(message);
    while (size && strchr(" \n", message[size - 1]))
        size--;
    return (int)size;
}

/* Adds `size` bytes of a name to a list for people to read, as far as there is room. */
static inline void list_add(char *list, size_t room, const char *name, size_t size)
{
    size_t used = strlen(list);
    snprintf(list + used, room - used, "%s%.*s", used ? ", " : "", (int)size, name);
}

static inline size_t view_count(const plumb_view *view)
{
    size_t count = 1;
    for (int i = 0; i < view->rank; i++)
        count *= (size_t)view->dims[i];
    return count;
}

static inline plumb_error *rank_error(const plumb_host *host, const char *name, size_t rank)
{
    return host->error(PLUMB_UNSUPPORTED, "'%s' has rank %zu, past the limit of %d", name, rank,
                       PLUMB_MAX_RANK);
}

#endif
