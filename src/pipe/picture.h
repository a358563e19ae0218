/* Images in tensors, and resizing them. */
#ifndef PIPE_PICTURE_H
#define PIPE_PICTURE_H

#include "tensor/tensor.h"

/* Planes of rows of pixels of channels. One of `planes` and `channels` is 1. */
typedef struct {
    plumb_dtype dtype; /* uint8 or float32. */
    size_t planes, height, width, channels;
    size_t pitch; /* Elements from one row to the next. */
    void *data;
} picture;

/* Each takes one plane to another that has its size set, and as many channels. */
typedef plumb_error *resizer(const picture *from, const picture *to);

/* OpenCV's INTER_LINEAR, in the same type, and for uint8 with its rounding. */
resizer resize_as_opencv;
/* PyTorch's bilinear with align_corners, to float32. */
resizer resize_as_torch;
/* Pillow's BILINEAR, which averages when it shrinks. For uint8. */
resizer resize_as_pillow;

#endif
