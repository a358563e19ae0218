/* The ABI of the module that decodes images, which is loaded when a pipe first needs it. */
#ifndef PLUMB_IMAGE_H
#define PLUMB_IMAGE_H

#include "plumb/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t size;
    const void *file;
    size_t file_size;
    bool bgr;
    /* Is told the size before any pixel is read, and gives memory for rows of three channels of a
     * byte each. NULL ends the decoding. */
    uint8_t *(*room)(void *context, size_t height, size_t width);
    void *context;
    char cause[256]; /* Of a failure, unless `room` was that. */
} plumb_image_job;

typedef struct {
    size_t size;
    /* Any number of threads may be in it. */
    bool (*decode)(plumb_image_job *job);
    /* Whether another decoder can be trusted with the file: a baseline JPEG of a usual kind, of up
     * to so many pixels, in whose every byte `decode` would find no fault. */
    bool (*vouch)(const void *file, size_t file_size, size_t most_pixels, size_t *height,
                  size_t *width);
} plumb_image_decoder;

PLUMB_API const plumb_image_decoder *plumb_image_entry(void);

#ifdef __cplusplus
}
#endif

#endif
