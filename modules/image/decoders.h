/* The decoders of each format. plumb/image.h gives their contracts. */
#ifndef IMAGE_DECODERS_H
#define IMAGE_DECODERS_H

#include "plumb/image.h"

bool is_jpeg(const void *file, size_t file_size);
bool decode_jpeg(plumb_image_job *job);
bool vouch_for_jpeg(const void *file, size_t file_size, size_t most_pixels, size_t *height,
                    size_t *width);
bool decode_png(plumb_image_job *job);

#endif
