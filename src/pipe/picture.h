/* Images in tensors, and resizing them. */
#ifndef PIPE_PICTURE_H
#define PIPE_PICTURE_H

#include "engine/space.h"
#include "tensor/tensor.h"

/* Planes of rows of pixels of channels. One of `planes` and `channels` is 1. */
typedef struct {
    plumb_dtype dtype; /* uint8 or float32. */
    size_t planes, height, width, channels;
    size_t pitch; /* Elements from one row to the next. */
    void *data;
    space *space; /* The device that has the data, or NULL for the host. */
} picture;

/* resize.c */

/* Each takes one plane to another that has its size set, and as many channels. */
typedef plumb_error *resizer(const picture *from, const picture *to);

/* OpenCV's INTER_LINEAR, in the same type, and for uint8 with its rounding. */
resizer resize_as_opencv;
/* PyTorch's bilinear with align_corners, to float32. */
resizer resize_as_torch;
/* Pillow's BILINEAR, which averages when it shrinks. For uint8. */
resizer resize_as_pillow;

/* The weighted sums that the last two take along one axis, with the taps in the host's memory. */
typedef plumb_error *tap_maker(arena *pool, size_t from, size_t to, plumb_sampling *out);
tap_maker taps_as_torch, taps_as_pillow;
/* Pillow rounds between its two passes, so their order shows. */
bool pillow_shortens_first(const picture *from, const picture *to);

/* picture_device.c. These are for pictures on one device, and have finished when they return. */

/* Copies it with the channels first or last, and perhaps with red and blue changed over. */
plumb_error *rearrange_on_device(const picture *from, bool to_planes, bool swaps, void *to);
/* As PyTorch if `to` is float32, into a corner of that size and with padding around it. Else as
 * Pillow, into all of it. */
plumb_error *resize_on_device(const picture *from, const picture *to, const picture *corner,
                              uint8_t padding);
plumb_error *decode_on_device(plumb_string jpeg, bool bgr, const picture *to);

#endif
