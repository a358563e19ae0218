#include "base/mappings.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/queue.h>

#include "base/memory.h"

struct mapping {
    LIST_ENTRY(mapping) link;
    struct stat status;
    span bytes;
    char path[];
};

const char mapping_complaint[] = "was cut short or changed by another process while in use; run "
                                 "the command again once that file is whole";

/* No mapped byte is read under it, so the handler of SIGBUS may take it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mapping) mapped;
static char changed[PATH_MAX]; /* The first such file. */
static atomic_bool notes, checks;

void mappings_watch(void)
{
    notes = checks = true;
}

void mappings_settle(void)
{
    checks = false;
}

/* A file that was removed, or had another renamed over it, is still whole in the mapping. */
static void look_at(const mapping *file)
{
    const struct stat *then = &file->status;
    struct stat now;
    if (!*changed && stat(file->path, &now) == 0 && now.st_dev == then->st_dev &&
        now.st_ino == then->st_ino &&
        (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then->st_mtim.tv_nsec))
        snprintf(changed, sizeof changed, "%s", file->path);
}

const char *mappings_blame(const void *address)
{
    pthread_mutex_lock(&lock);
    for (const mapping *file = LIST_FIRST(&mapped); file; file = LIST_NEXT(file, link)) {
        if ((uintptr_t)address - (uintptr_t)file->bytes.data < file->bytes.size)
            snprintf(changed, sizeof changed, "%s", file->path);
        look_at(file);
    }
    const char *path = *changed ? changed : NULL;
    pthread_mutex_unlock(&lock);
    return path;
}

plumb_error *mappings_check(void)
{
    const char *path = checks ? mappings_blame(NULL) : NULL;
    return path ? plumb_error_new(PLUMB_IO, "%s %s", path, mapping_complaint) : NULL;
}

plumb_error *mapping_note(const char *path, const struct stat *status, span bytes, mapping **out)
{
    size_t size = strlen(path) + 1;
    *out = NULL;
    if (!notes)
        return NULL;
    mapping *file = *out = memory_alloc(sizeof *file + size);
    if (!file)
        return error_no_memory();
    *file = (mapping){.status = *status, bytes};
    memcpy(file->path, path, size);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&mapped, file, link);
    pthread_mutex_unlock(&lock);
    return NULL;
}

void mapping_forget(mapping *noted)
{
    if (!noted)
        return;
    pthread_mutex_lock(&lock);
    if (checks)
        look_at(noted);
    LIST_REMOVE(noted, link);
    pthread_mutex_unlock(&lock);
    memory_free(noted);
}
