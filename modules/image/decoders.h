#ifndef IMAGE_DECODERS_H
#define IMAGE_DECODERS_H

#include "plumb/image.h"

bool decode_jpeg(plumb_image_job *job);
bool decode_png(plumb_image_job *job);

#endif
