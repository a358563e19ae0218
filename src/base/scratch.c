/* Temporary files and folders, and clearing away those that a killed process left. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/path.h"

static _Atomic(const char *) live_scratch[64];

static bool is_named(int fd, const char *path, struct stat *status)
{
    struct stat named;
    return fstat(fd, status) == 0 && lstat(path, &named) == 0 && status->st_dev == named.st_dev &&
           status->st_ino == named.st_ino;
}

/* Where a file system has no locks, nothing is ever taken for abandoned. */
bool path_hold(int fd, const char *path)
{
    return (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
           is_named(fd, path, &(struct stat){0});
}

bool path_remove_abandoned(const char *path)
{
    const int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    struct stat status;
    if (lstat(path, &status) != 0 || status.st_uid != geteuid())
        return false;
    /* NFS locks only what is open for writing. */
    int fd = open(path, O_RDWR | flags);
    if (fd < 0 && (fd = open(path, O_RDONLY | flags)) < 0)
        return false;
    bool gone = flock(fd, LOCK_EX | LOCK_NB) == 0 && is_named(fd, path, &status);
    if (gone && S_ISDIR(status.st_mode))
        path_remove_folder(path);
    else if (gone)
        unlink(path);
    gone = gone && !is_named(fd, path, &status);
    close(fd);
    return gone;
}

unsigned path_machine_tag(void)
{
    char name[HOST_NAME_MAX + 1] = "";
    digest hash = {0};
    gethostname(name, HOST_NAME_MAX);
    digest_add_text(&hash, name);
    return (unsigned)hash.halves[0];
}

/* Replaces the first slot that holds `from`. */
static void scratch_swap(const char *from, const char *to)
{
    for (size_t i = 0; i < COUNT_OF(live_scratch); i++) {
        const char *expected = from;
        if (atomic_compare_exchange_strong(&live_scratch[i], &expected, to))
            return;
    }
}

typedef struct {
    int fd;
    char path[];
} scratch;

static void scratch_release(void *object)
{
    scratch *folder = object;
    path_remove_folder(folder->path);
    scratch_swap(folder->path, NULL);
    close(folder->fd);
}

static plumb_error *remove_abandoned_scratch(const char *root, const char *pattern)
{
    static atomic_bool done;
    arena pool = {0};
    name_list found = {0};
    plumb_error *err =
        atomic_exchange(&done, true) ? NULL : path_glob(&pool, root, pattern, &found);
    for (size_t i = 0; i < found.count; i++)
        path_remove_abandoned(found.items[i]);
    arena_free(&pool);
    return err;
}

/* Another process may take it for abandoned before it is held. */
static bool make_held(scratch *folder)
{
    char *random = strchr(folder->path, 0) - strlen("XXXXXX");
    for (int tries = 0; tries < 100; tries++) {
        memset(random, 'X', strlen(random));
        if (!mkdtemp(folder->path))
            return false;
        folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder->fd >= 0 && path_hold(folder->fd, folder->path))
            return true;
        int cause = errno;
        rmdir(folder->path);
        if (folder->fd >= 0)
            close(folder->fd);
        errno = cause;
    }
    return false;
}

plumb_error *scratch_new(arena *pool, const char **out)
{
    const char *root = getenv("TMPDIR");
    char pattern[64];
    root = root && *root ? root : "/tmp";
    snprintf(pattern, sizeof pattern, "plumb-scratch-%08x-??????", path_machine_tag());
    TRY(remove_abandoned_scratch(root, pattern));
    size_t size = strlen(root) + strlen(pattern) + 2;
    scratch *folder = arena_array(pool, 1, sizeof *folder + size);
    if (!folder)
        return error_no_memory();
    snprintf(folder->path, size, "%s/%s", root, pattern);
    if (!make_held(folder))
        return error_errno("cannot make a folder in %s (set TMPDIR to another place)", root);
    scratch_swap(NULL, folder->path);
    *out = folder->path;
    return arena_own(pool, scratch_release, folder);
}

void scratch_remove_all(void)
{
    for (size_t i = 0; i < COUNT_OF(live_scratch); i++) {
        const char *path = live_scratch[i];
        if (path)
            path_remove_folder(path);
    }
}
