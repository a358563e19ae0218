#include "base/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fault.h"
#include "base/mappings.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/path.h"

/* The page cache takes the size of its pages from the size and alignment of writes, and a file in
 * huge pages is mapped and read again much faster. */
enum { FILE_BUFFER = 2 << 20, FD_BUFFER = 64 << 10 };

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* A kernel before 5.14 refuses it. */
#endif

enum { LARGEST_PAGE = 64 << 10, SMALLEST_SHARED = 1 << 20, MOST_TEMPORARIES = 10000 };

struct writer {
    int fd;
    int failure; /* An errno. */
    enum { TO_FD, TO_DEVICE, TO_UNNAMED, TO_TEMPORARY } target;
    const char *source; /* A finished file that is to get another name. */
    uint64_t written, reserved;
    size_t held, capacity;
    char path[PATH_MAX], temporary[PATH_MAX + 64];
    char data[];
};

static plumb_error *writer_new(size_t capacity, writer **out)
{
    writer *file = *out = memory_alloc(sizeof *file + capacity);
    if (!file)
        return error_no_memory();
    *file = (writer){.fd = -1, .capacity = capacity};
    return NULL;
}

plumb_error *writer_on_fd(int fd, writer **out)
{
    TRY(writer_new(FD_BUFFER, out));
    (*out)->fd = fd;
    return NULL;
}

static bool create_held(writer *file)
{
    file->fd = open(file->temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
    if (file->fd < 0 || path_hold(file->fd, file->temporary))
        return file->fd >= 0;
    close(file->fd);
    file->fd = -1;
    errno = EEXIST;
    return false;
}

/* Links `source`, the open file, or creates one if that is NULL. The name follows from the
 * target's, so a save that is tried again finds and removes what SIGKILL left of the last. */
static bool name_temporarily(writer *file, const char *source)
{
    char folder[PATH_MAX];
    digest hash = {0};
    path_folder(file->path, folder);
    digest_add_text(&hash, path_name(file->path));
    unsigned tag = path_machine_tag() ^ (unsigned)hash.halves[0];
    if (source)
        flock(file->fd, LOCK_EX | LOCK_NB);
    for (int number = 0; number < MOST_TEMPORARIES;) {
        snprintf(file->temporary, sizeof file->temporary, "%s/.plumb-%08x-%d.tmp", folder, tag,
                 number);
        if (source ? linkat(AT_FDCWD, source, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0
                   : create_held(file)) {
            file->target = TO_TEMPORARY;
            return true;
        }
        if (errno != EEXIST)
            return false;
        number += !path_remove_abandoned(file->temporary);
    }
    errno = EEXIST;
    return false;
}

/* An unnamed file leaves nothing behind even after SIGKILL. Not every file system has them. */
static void open_replacement(writer *file)
{
    char folder[PATH_MAX];
    path_folder(file->path, folder);
    file->target = TO_UNNAMED;
    if (file->source) {
        file->fd = open(file->source, O_RDWR | O_CLOEXEC);
        return;
    }
    if (access("/proc/self/fd", X_OK) == 0)
        file->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (file->fd < 0)
        name_temporarily(file, NULL);
}

static plumb_error *writer_start(writer *file, const char *path)
{
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!*path || strlen(path) >= PATH_MAX)
        return error_invalid("the file name is empty or too long");
    /* Through a symbolic link, replace what it points to. */
    if (!realpath(path, file->path))
        snprintf(file->path, sizeof file->path, "%s", path);
    if (exists && !S_ISREG(old.st_mode)) {
        file->target = TO_DEVICE;
        file->fd = open(path, O_WRONLY | O_CLOEXEC);
    } else {
        open_replacement(file);
    }
    if (file->fd < 0)
        return error_errno("cannot create it");
    if (exists && file->target != TO_DEVICE)
        fchmod(file->fd, old.st_mode & 0777);
    return NULL;
}

plumb_error *writer_open(const char *path, writer **out)
{
    TRY(writer_new(FILE_BUFFER, out));
    plumb_error *err = writer_start(*out, path);
    if (err) {
        writer_free(*out);
        *out = NULL;
    }
    return err;
}

void writer_free(writer *file)
{
    if (!file)
        return;
    if (file->target != TO_FD && file->fd >= 0) {
        if (file->target == TO_TEMPORARY)
            unlink(file->temporary);
        close(file->fd);
    }
    memory_free(file);
}

/* At `offset`, or at the end if that is negative. */
static void write_all(writer *file, const char *bytes, size_t size, off_t offset)
{
    if (size && !file->failure && fault_strikes(FAULT_WRITE))
        file->failure = ENOSPC;
    for (size_t done = 0; done < size && !file->failure;) {
        ssize_t step = offset < 0
                           ? write(file->fd, bytes + done, size - done)
                           : pwrite(file->fd, bytes + done, size - done, offset + (off_t)done);
        if (step >= 0)
            done += (size_t)step;
        else if (errno != EINTR)
            file->failure = errno;
    }
}

plumb_error *file_copy(const char *from, const char *to)
{
    int source = open(from, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t step = target < 0 ? -1 : ioctl(target, FICLONE, source) != 0;
    while (step > 0)
        step = sendfile(target, source, NULL, 1 << 30);
    plumb_error *err = step ? error_errno("cannot copy %s to %s", from, to) : NULL;
    if (target >= 0 && close(target) != 0 && !err)
        err = error_errno("cannot copy %s to %s", from, to);
    if (target >= 0 && err)
        unlink(to);
    if (source >= 0)
        close(source);
    return err;
}

plumb_error *file_write_at(int fd, uint64_t offset, span bytes)
{
    writer file = {fd};
    write_all(&file, (const char *)bytes.data, bytes.size, (off_t)offset);
    errno = file.failure;
    return errno ? error_errno("cannot write to it") : NULL;
}

void writer_expect(writer *file, uint64_t size)
{
    /* Only a hint: a full disk is reported by the writes. */
    if (size > file->capacity && file->target != TO_DEVICE &&
        fallocate(file->fd, 0, 0, (off_t)size) == 0)
        file->reserved = size;
}

typedef struct {
    writer *file;
    const char *bytes;
    size_t first, size; /* The second half starts on a page of the file. */
    bool mapped;
} halves;

static void write_half(void *context, size_t index, int thread)
{
    halves *h = context;
    size_t size = h->size - h->first;
    (void)thread;
    if (!index) {
        write_all(h->file, h->bytes, h->first, -1);
        return;
    }
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, h->file->fd,
                       (off_t)(h->file->written + h->first));
    if (pages == MAP_FAILED)
        return;
    /* This fails where the copy would get SIGBUS. */
    if ((h->mapped = madvise(pages, size, MADV_POPULATE_WRITE) == 0))
        memcpy(pages, h->bytes + h->first, size);
    munmap(pages, size);
}

/* Writes to one file take turns under its lock, and a copy into a mapping of it does not. */
static void write_large(writer *file, const char *bytes, size_t size)
{
    halves h = {file, bytes,
                (size_t)((file->written + size / 2) / LARGEST_PAGE * LARGEST_PAGE - file->written),
                size};
    if (size < SMALLEST_SHARED || file->written + size > file->reserved || parallel_threads() < 2) {
        write_all(file, bytes, size, -1);
        return;
    }
    parallel_for(2, write_half, &h);
    if (!h.mapped)
        write_all(file, bytes + h.first, size - h.first, -1);
    else if (lseek(file->fd, (off_t)(file->written + size), SEEK_SET) < 0)
        file->failure = errno;
}

static void write_held(writer *file)
{
    write_all(file, file->data, file->held, -1);
    file->written += file->held;
    file->held = 0;
}

void writer_add(writer *file, const void *bytes, size_t size)
{
    const char *next = bytes;
    while (size) {
        size_t step = MIN(size, file->capacity - file->held);
        if (step == file->capacity) {
            step = size - size % file->capacity;
            write_large(file, next, step);
            file->written += step;
        } else {
            memcpy(file->data + file->held, next, step);
            file->held += step;
            if (file->held == file->capacity)
                write_held(file);
        }
        next += step;
        size -= step;
    }
}

void writer_take(void *context, span bytes)
{
    writer_add(context, bytes.data, bytes.size);
}

void writer_patch(writer *file, uint64_t offset, const void *bytes, size_t size)
{
    size_t on_disk = offset < file->written ? MIN(size, file->written - offset) : 0;
    write_all(file, bytes, on_disk, (off_t)offset);
    if (size > on_disk)
        memcpy(file->data + (offset + on_disk - file->written), (const char *)bytes + on_disk,
               size - on_disk);
}

void writer_align(writer *file, size_t alignment)
{
    static const char zeros[4096];
    writer_add(file, zeros, (alignment - writer_offset(file) % alignment) % alignment);
}

uint64_t writer_offset(const writer *file)
{
    return file->written + file->held;
}

plumb_error *writer_flush(writer *file)
{
    write_held(file);
    errno = file->failure;
    return file->failure ? error_errno("cannot write it") : NULL;
}

plumb_error *writer_commit(writer *file)
{
    char self[64];
    TRY(mappings_check());
    TRY(writer_flush(file));
    if (file->reserved > file->written && ftruncate(file->fd, (off_t)file->written) != 0)
        return error_errno("cannot write it");
    if (file->target == TO_FD || file->target == TO_DEVICE)
        return NULL;
    /* A network file system reports a full disk only on a close. That of a copy keeps the lock. */
    int copy = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || close(copy) != 0)
        return error_errno("cannot write it");
    snprintf(self, sizeof self, "/proc/self/fd/%d", file->fd);
    const char *source = file->source ? file->source : self;
    /* A new file needs no temporary name, which SIGKILL could leave for good: one with the time in
     * its name is never saved again. */
    if (file->target == TO_UNNAMED &&
        linkat(AT_FDCWD, source, AT_FDCWD, file->path, AT_SYMLINK_FOLLOW) != 0 &&
        (errno != EEXIST || !name_temporarily(file, source)))
        return error_errno("cannot name it");
    if (file->target == TO_TEMPORARY && rename(file->temporary, file->path) != 0)
        return error_errno("cannot put it in place");
    close(file->fd);
    file->fd = -1;
    return NULL;
}

static plumb_error *link_in_place(const char *from, const char *to, bool *linked)
{
    writer *file;
    TRY(writer_new(0, &file));
    file->source = from;
    plumb_error *err = writer_start(file, to);
    *linked = !err && file->target == TO_UNNAMED && !(err = writer_commit(file));
    plumb_error_free(err);
    writer_free(file);
    return NULL;
}

plumb_error *file_link(const char *from, const char *to)
{
    blob *bytes;
    bool linked;
    TRY(link_in_place(from, to, &linked));
    if (linked)
        return NULL;
    TRY(plumb_error_wrap(blob_open(from, &bytes), "%s", from));
    plumb_error *err = file_save(to, bytes->data, bytes->size);
    blob_free(bytes);
    return err;
}

plumb_error *file_save(const char *path, const void *bytes, size_t size)
{
    writer *file;
    plumb_error *err = writer_open(path, &file);
    if (!err) {
        writer_add(file, bytes, size);
        err = writer_commit(file);
    }
    writer_free(file);
    return plumb_error_wrap(err, "saving %s", path);
}

plumb_error *buffer_save(buffer *text, const char *path)
{
    plumb_error *err = text->failed ? error_no_memory() : file_save(path, text->data, text->size);
    buffer_free(text);
    return err;
}

plumb_error *file_check_writable(const char *path)
{
    struct stat status;
    /* Opening a pipe and closing it again would end it for its reader. */
    if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        return NULL;
    writer *file;
    plumb_error *err = writer_open(path, &file);
    writer_free(file);
    return plumb_error_wrap(err, "saving %s", path);
}
