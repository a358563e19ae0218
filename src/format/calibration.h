/* Calibration caches, laid out as TensorRT's are: a heading, and then a line for each tensor with
 * its name and the bits of its float32 scale. */
#ifndef FORMAT_CALIBRATION_H
#define FORMAT_CALIBRATION_H

#include "base/map.h"

enum { CALIBRATION_VERSION = 1 };

typedef struct {
    const char *method; /* "max", "percentile", "entropy", or another tool's word. */
    name_map places;
    LIST(float) scales;
} calibration_cache;

plumb_error *calibration_read(arena *pool, const char *path, calibration_cache *out);
plumb_error *calibration_write(const char *path, const char *method, plumb_names names,
                               const float *scales);

#endif
