/* The calls that a full disk can fail. These take the C library's place, for SQLite too. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/stat.h>
#include <unistd.h>

#include "injector.h"

enum { POPULATE_WRITE = 23 };

static bool is_full(bool takes_room)
{
    bool full = takes_room && injection_strikes(AT_WRITE);
    errno = full ? ENOSPC : errno;
    return full;
}

static bool is_output(int fd)
{
    struct stat status;
    return injected && injected->place == AT_WRITE && fstat(fd, &status) == 0 &&
           S_ISREG(status.st_mode) && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define REPLACE(type, name, parameters, ...) \
    __attribute__((visibility("default"))) type replaced_##name parameters __asm__(#name); \
    type replaced_##name parameters \
    { \
        static void *_Atomic found; \
        type(*real) parameters; \
        *(void **)&real = found ? found : (found = dlsym(RTLD_NEXT, #name)); \
        return __VA_ARGS__; \
    }

#define MAY_FAIL(type, name, parameters, arguments, takes_room) \
    REPLACE(type, name, parameters, is_full(takes_room) ? -1 : real arguments)
#define WITH_64(type, name, ...) \
    MAY_FAIL(type, name, __VA_ARGS__) MAY_FAIL(type, name##64, __VA_ARGS__)
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
WITH_64(int, open, (const char *path, int flags, mode_t mode), (path, flags, mode),
        flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)
WITH_64(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), (fd, bytes, size, at),
        is_output(fd))
WITH_64(ssize_t, sendfile, (int fd, int from, off_t *at, size_t size), (fd, from, at, size),
        is_output(fd))
WITH_64(int, fallocate, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size), true)
WITH_64(int, ftruncate, (int fd, off_t size), (fd, size), true)
MAY_FAIL(ssize_t, write, (int fd, const void *bytes, size_t size), (fd, bytes, size),
         fd > STDERR_FILENO && is_output(fd))
MAY_FAIL(int, madvise, (void *at, size_t size, int advice), (at, size, advice),
         advice == POPULATE_WRITE)
MAY_FAIL(int, fsync, (int fd), (fd), true)
MAY_FAIL(int, fdatasync, (int fd), (fd), true)
MAY_FAIL(int, memfd_create, (const char *name, unsigned flags), (name, flags), true)
MAY_FAIL(int, mkdir, (const char *path, mode_t mode), (path, mode), true)
MAY_FAIL(int, symlink, (const char *from, const char *to), (from, to), true)
MAY_FAIL(int, link, (const char *from, const char *to), (from, to), true)
MAY_FAIL(int, rename, (const char *from, const char *to), (from, to), true)
MAY_FAIL(int, linkat, (int here, const char *from, int there, const char *to, int flags),
         (here, from, there, to, flags), true)
MAY_FAIL(int, renameat2, (int here, const char *from, int there, const char *to, unsigned flags),
         (here, from, there, to, flags), true)
REPLACE(char *, mkdtemp, (char *pattern), is_full(true) ? NULL : real(pattern))
/* A network file system tells of a full disk here, and the descriptor is closed all the same. */
REPLACE(int, close, (int fd), is_full(is_output(fd)) ? (real(fd), errno = ENOSPC, -1) : real(fd))
/* clang-format on */
