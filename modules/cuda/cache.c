/* Compiled kernels on disk. A file is the source with its zero, the binary, and a hash of the
 * binary. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu.h"

enum { LARGEST_FILE = 16 << 20 };

bool cache_path(uint64_t hash, char *out)
{
    const char *own = getenv("PLUMB_KERNEL_CACHE"), *caches = getenv("XDG_CACHE_HOME");
    const char *root = own ? own : caches && *caches ? caches : getenv("HOME");
    const char *within = own ? "" : root == caches ? "/plumb/kernels" : "/.cache/plumb/kernels";
    return root && *root &&
           snprintf(out, PATH_MAX, "%s%s/%016llx.kernel", root, within, (unsigned long long)hash) <
               PATH_MAX - 8;
}

bool cache_read(const char *path, const text *source, binary *out)
{
    FILE *file = fopen(path, "rbe");
    size_t head = source->size + 1, size = 0;
    char *all = NULL;
    struct stat status;
    uint64_t hash;
    if (file && fstat(fileno(file), &status) == 0 && status.st_size < LARGEST_FILE &&
        (all = malloc((size_t)status.st_size + 1)))
        size = fread(all, 1, (size_t)status.st_size, file);
    if (file)
        fclose(file);
    if (size > head + sizeof hash && memcmp(all, source->data, head) == 0) {
        size -= head + sizeof hash;
        memcpy(&hash, all + head + size, sizeof hash);
        if (hash == hash_bytes(0, all + head, size)) {
            *out = (binary){memmove(all, all + head, size), size};
            return true;
        }
    }
    free(all);
    return false;
}

void cache_write(char *path, const text *source, binary code)
{
    uint64_t hash = hash_bytes(0, code.data, code.size);
    char partial[PATH_MAX + 8];
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    int fd = mkstemp(partial);
    if (fd < 0)
        return;
    bool whole = write(fd, source->data, source->size + 1) == (ssize_t)source->size + 1 &&
                 write(fd, code.data, code.size) == (ssize_t)code.size &&
                 write(fd, &hash, sizeof hash) == sizeof hash;
    if (close(fd) != 0 || !whole || rename(partial, path) != 0)
        unlink(partial);
}
