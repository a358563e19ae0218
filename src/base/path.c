#include "base/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/ascii.h"

void path_folder(const char *path, char out[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    if (slash)
        snprintf(out, PATH_MAX, "%.*s", (int)MAX(slash - path, 1), path);
    else
        snprintf(out, PATH_MAX, ".");
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path_name(path), '.');
    return dot && ascii_strcasecmp(dot, extension) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_same_file(const char *a, const char *b)
{
    char folder_a[PATH_MAX], folder_b[PATH_MAX];
    struct stat x, y;
    if (stat(a, &x) == 0 && stat(b, &y) == 0)
        return S_ISREG(x.st_mode) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
    path_folder(a, folder_a);
    path_folder(b, folder_b);
    return strcmp(path_name(a), path_name(b)) == 0 && stat(folder_a, &x) == 0 &&
           stat(folder_b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

bool path_is_inside(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return strncmp(path, folder, size) == 0 && (size == 1 || path[size] == '/');
}

plumb_error *path_absolute(arena *pool, const char *path, const char **out)
{
    char folder[PATH_MAX], real[PATH_MAX];
    const char *rest = path;
    path_folder(path, folder);
    if (*path == '/')
        *real = 0;
    else if (realpath(folder, real))
        rest = path_name(path);
    else if (!getcwd(real, sizeof real))
        return error_errno("cannot tell where %s is", path);
    *out = arena_printf(pool, "%s%s%s", real, strlen(real) > 1 ? "/" : "", rest);
    return *out ? NULL : error_no_memory();
}

plumb_error *path_make_folders(const char *path)
{
    if (path_is_folder(path))
        return NULL;
    char parent[PATH_MAX];
    path_folder(path, parent);
    if (strlen(parent) < strlen(path))
        TRY(path_make_folders(parent));
    if (mkdir(path, 0777) != 0 && !(errno == EEXIST && path_is_folder(path)))
        return error_errno("cannot make the folder %s", path);
    return NULL;
}

static int by_version(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

plumb_error *path_glob(arena *pool, const char *folder, const char *pattern, name_list *out)
{
    char *escaped, *end;
    TRY(ARENA_NEW(pool, escaped, 2 * strlen(folder) + strlen(pattern) + 2));
    for (end = escaped; *folder; folder++) {
        if (strchr("*?[\\", *folder))
            *end++ = '\\';
        *end++ = *folder;
    }
    sprintf(end, "/%s", pattern);

    glob_t found;
    int status = glob(escaped, GLOB_NOSORT, NULL, &found);
    if (status != 0)
        return status == GLOB_NOSPACE ? error_no_memory() : NULL;
    qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, by_version);
    plumb_error *err = NULL;
    for (size_t i = 0; i < found.gl_pathc && !err; i++) {
        const char *copy = arena_string(pool, found.gl_pathv[i]);
        err = copy ? LIST_ADD(pool, out, copy) : error_no_memory();
    }
    globfree(&found);
    return err;
}

/* Uses only calls that are safe in a signal handler. */
static void remove_folder(int parent, const char *path)
{
    _Alignas(struct dirent64) char entries[2048];
    int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return;
    for (ssize_t size; (size = getdents64(fd, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            const char *name = entry->d_name;
            if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && unlinkat(fd, name, 0) != 0)
                remove_folder(fd, name);
            at += entry->d_reclen;
        }
    }
    close(fd);
    unlinkat(parent, path, AT_REMOVEDIR);
}

void path_remove_folder(const char *path)
{
    remove_folder(AT_FDCWD, path);
}
