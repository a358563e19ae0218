#include "base/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/fault.h"
#include "base/mappings.h"
#include "base/memory.h"

enum {
    HUGE_PAGE = 2 << 20,
    /* A process may hold some 65,000 mappings, and a data set can be more files than that. */
    SMALLEST_MAPPING = 64 << 10,
};

static void release_bytes(int kind, void *data, size_t size)
{
    if (kind == BLOB_HEAP)
        memory_free(data);
    else
        munmap(data, size);
}

static plumb_error *blob_adopt(int kind, void *data, size_t size, blob **out)
{
    blob *bytes = memory_alloc(sizeof *bytes);
    if (!bytes) {
        release_bytes(kind, data, size);
        return error_no_memory();
    }
    *bytes = (blob){1, kind, data, size};
    *out = bytes;
    return NULL;
}

plumb_error *blob_new(size_t size, blob **out)
{
    *out = NULL;
    if (size < HUGE_PAGE) {
        void *data = memory_zeroed(1, size);
        return data ? blob_adopt(BLOB_HEAP, data, size, out) : error_no_memory();
    }
    if (memory_lacks(size))
        return plumb_error_new(PLUMB_NO_MEMORY,
                               "%.1f GB are needed, and the machine has %.1f GB free",
                               (double)size / 1e9, (double)memory_available() / 1e9);
    if (fault_strikes(FAULT_ALLOC))
        return error_no_memory();
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return error_no_memory();
    /* Faulting in small pages costs several times more than filling them. */
    madvise(data, size, MADV_HUGEPAGE);
    return blob_adopt(BLOB_PAGES, data, size, out);
}

static plumb_error *blob_read(int fd, blob **out)
{
    buffer all = {0};
    char piece[16384];
    plumb_error *err = NULL;
    ssize_t got;
    do {
        got = read(fd, piece, sizeof piece);
        if (got >= 0)
            buffer_add(&all, piece, (size_t)got);
        if (got < 0 && errno != EINTR)
            err = error_errno("cannot read it");
        else if (all.failed || all.size > memory_total() / 4)
            err = error_no_memory();
    } while (got != 0 && !err);
    if (!err)
        return blob_adopt(BLOB_HEAP, all.data, all.size, out);
    buffer_free(&all);
    return err;
}

static plumb_error *blob_map(int fd, const char *path, const struct stat *status, blob **out)
{
    size_t size = (size_t)status->st_size;
    mapping *noted = NULL;
    void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return error_errno("cannot map it");
    plumb_error *err = path ? mapping_note(path, status, (span){data, size}, &noted) : NULL;
    if (err)
        munmap(data, size);
    else if ((err = blob_adopt(BLOB_FILE, data, size, out)))
        mapping_forget(noted);
    else
        (*out)->owner = noted;
    return err;
}

/* `path` is NULL for a file that has none. */
static plumb_error *blob_load(int fd, const char *path, blob **out)
{
    struct stat status;
    *out = NULL;
    if (fstat(fd, &status) != 0)
        return error_errno("cannot read it");
    if (S_ISDIR(status.st_mode))
        return error_invalid("it is a folder; name a file");
    if (S_ISCHR(status.st_mode))
        return error_invalid("it is a device; name a file");
    if (!S_ISREG(status.st_mode))
        return blob_read(fd, out);
    if (status.st_size < SMALLEST_MAPPING) {
        lseek(fd, 0, SEEK_SET);
        return blob_read(fd, out);
    }
    return blob_map(fd, path, &status, out);
}

plumb_error *blob_from_fd(int fd, blob **out)
{
    return blob_load(fd, NULL, out);
}

plumb_error *blob_open(const char *path, blob **out)
{
    *out = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno("cannot open it");
    plumb_error *err = blob_load(fd, path, out);
    close(fd);
    return err;
}

plumb_error *blob_borrow(span bytes, plumb_release *release, void *owner, blob **out)
{
    if ((*out = memory_alloc(sizeof **out)))
        **out = (blob){1, BLOB_LENT, (uint8_t *)bytes.data, bytes.size, release, owner};
    else if (release)
        release(owner);
    return *out ? NULL : error_no_memory();
}

blob *blob_retain(blob *bytes)
{
    if (bytes)
        bytes->references++;
    return bytes;
}

void blob_free(blob *bytes)
{
    if (!bytes || --bytes->references > 0)
        return;
    if (bytes->kind == BLOB_FILE)
        mapping_forget(bytes->owner);
    if (bytes->kind != BLOB_LENT)
        release_bytes(bytes->kind, bytes->data, bytes->size);
    else if (bytes->release)
        bytes->release(bytes->owner);
    memory_free(bytes);
}

static void release_blob(void *bytes)
{
    blob_free(bytes);
}

plumb_error *blob_keep(arena *pool, blob *bytes)
{
    return arena_own(pool, release_blob, bytes);
}

void blob_evict(const blob *bytes, span part)
{
    if (!bytes || bytes->kind != BLOB_FILE)
        return;
    /* Whole huge pages only: cutting into one makes the kernel map the rest again page by page.
     * What is left at the end goes with the part that follows. */
    uintptr_t base = (uintptr_t)bytes->data, mask = ~(uintptr_t)(HUGE_PAGE - 1);
    uintptr_t start = MAX((uintptr_t)part.data & mask, base);
    uintptr_t end = ((uintptr_t)part.data + part.size) & mask;
    if (start < end)
        madvise(bytes->data + (start - base), end - start, MADV_DONTNEED);
}

void blob_evict_around(const blob *bytes, span part)
{
    if (!bytes || bytes->kind != BLOB_FILE)
        return;
    uintptr_t base = (uintptr_t)bytes->data, mask = ~(uintptr_t)(HUGE_PAGE - 1);
    uintptr_t start = MAX((uintptr_t)part.data & mask, base);
    uintptr_t end = ((uintptr_t)part.data + part.size + HUGE_PAGE - 1) & mask;
    madvise(bytes->data + (start - base), MIN(end, base + bytes->size) - start, MADV_DONTNEED);
}

void cursor_take(void *context, span bytes)
{
    uint8_t **next = (uint8_t **)context;
    memcpy(*next, bytes.data, bytes.size);
    *next += bytes.size;
}
