/* The files that hold inputs and results. docs/files.md describes them. */
#ifndef FORMAT_DATA_FILE_H
#define FORMAT_DATA_FILE_H

#include "base/writer.h"
#include "tensor/data.h"

/* Each reader fills empty `data`, whose tensors then retain the file. `pool` is scratch. */
plumb_error *polygraphy_read(arena *pool, blob *file, plumb_data *data);
plumb_error *npz_read(arena *pool, blob *file, plumb_data *data);
plumb_error *safetensors_read(arena *pool, blob *file, plumb_data *data);
bool safetensors_is_likely(span bytes);

plumb_error *polygraphy_write(const plumb_data *data, writer *file);
plumb_error *npz_write(const plumb_data *data, writer *file);

/* Picks a reader by the content. A lone .npy array is named after `path`. */
plumb_error *data_file_read(arena *pool, blob *file, const char *path, plumb_data *data);
/* Says what a file is, if it is one that is often given by mistake: empty, a pointer, a page. */
plumb_error *file_check_content(span bytes);
/* The same for a pickle or a compressed file. Raw data may start alike, so ask only once reading
 * has failed. */
plumb_error *file_check_packing(span bytes);

#endif
