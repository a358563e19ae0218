/* ZIP archives whose stored members are used where they lie. */
#ifndef FORMAT_ZIP_H
#define FORMAT_ZIP_H

#include "base/writer.h"
#include "tensor/tensor.h"

typedef struct {
    const char *name;
    span comment;
    tensor_source source; /* Inflated if it was deflated. The owner is borrowed. */
    bool deflated;
    uint64_t size; /* Once it is inflated. */
} zip_member;

typedef struct {
    LIST(zip_member) members;
    span comment;
} zip_archive;

bool zip_is_likely(span bytes);
/* `bytes` lie in `owner`, which must outlive the result. */
plumb_error *zip_read(arena *pool, blob *owner, span bytes, zip_archive *out);

/* Starts as {file}. Writes ZIP64 with nothing compressed, and data at multiples of 64 bytes. */
typedef struct {
    writer *file;
    buffer directory;
    uint64_t count, header_at, data_at;
    uint32_t checksum;
    const char *name;
} zip_writer;

/* The name must last until zip_end_member. */
plumb_error *zip_begin_member(zip_writer *zip, const char *name);
byte_sink zip_take;
void zip_end_member(zip_writer *zip, const char *comment);
plumb_error *zip_finish(zip_writer *zip, const char *comment);
void zip_writer_free(zip_writer *zip);

#endif
