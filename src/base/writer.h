/* Buffered output that appears whole or not at all. A failure sticks until the end. */
#ifndef BASE_WRITER_H
#define BASE_WRITER_H

#include "base/buffer.h"

typedef struct writer writer;

/* Starts a file that takes the place of `path` on writer_commit. */
plumb_error *writer_open(const char *path, writer **out);
/* Writes to a descriptor that stays the caller's. */
plumb_error *writer_on_fd(int fd, writer **out);
/* Discards a file that was not committed. */
void writer_free(writer *file);

void writer_add(writer *file, const void *bytes, size_t size);
byte_sink writer_take;
/* Overwrites bytes that were added before. */
void writer_patch(writer *file, uint64_t offset, const void *bytes, size_t size);
/* Adds zero bytes up to a multiple of `alignment`, which is at most 4096. */
void writer_align(writer *file, size_t alignment);
/* Says how large the file will be. With its blocks laid out at once, it is written faster. */
void writer_expect(writer *file, uint64_t size);
uint64_t writer_offset(const writer *file);

/* Writes out what is buffered, and reports the first failure so far. */
plumb_error *writer_flush(writer *file);
plumb_error *writer_commit(writer *file);

plumb_error *file_save(const char *path, const void *bytes, size_t size);
/* Saves the text, unless memory ran out for it, and frees the buffer. */
plumb_error *buffer_save(buffer *text, const char *path);
/* Makes `to` another name of `from`, or else a copy of it, in the place of any old file. */
plumb_error *file_link(const char *from, const char *to);
/* To a new file, sharing its blocks where the file system can. */
plumb_error *file_copy(const char *from, const char *to);
/* Overwrites a part of an open file, or makes it longer. */
plumb_error *file_write_at(int fd, uint64_t offset, span bytes);
/* Fails now for the reasons that saving to `path` would fail after a long run. */
plumb_error *file_check_writable(const char *path);

#endif
