/* Resizing, padding and rearranging a picture, by kernels/redraw.cuh. */
#include "gpu.h"

_Static_assert(sizeof(tap) == sizeof(plumb_tap), "the kernel reads one as the other");

static sampling sampling_of(const plumb_sampling *given)
{
    return (sampling){(const tap *)given->taps, (unsigned)given->count, (unsigned)given->taps_each};
}

plumb_error *redraw_on_card(stream *s, const plumb_redrawing *what)
{
    const plumb_picture *from = &what->from, *to = &what->to;
    unsigned stride = from->planar ? 1 : (unsigned)from->channels;
    redraw_arguments p = {from->data,
                          to->data,
                          from->planar ? (unsigned)(from->height * from->width) : 1,
                          (unsigned)from->width * stride,
                          stride,
                          (unsigned)to->height,
                          (unsigned)to->width,
                          (unsigned)to->channels,
                          to->planar,
                          what->swaps,
                          what->padding,
                          sampling_of(&what->across),
                          sampling_of(&what->down)};
    text source = {0};
    text_define_type(&source, "FROM", from->dtype);
    text_define_type(&source, "TO", to->dtype);
    text_define(&source, "WEIGHT_BITS", PLUMB_WEIGHT_BITS);
    return launch_once(s, "redraw", &source, &p, (int64_t)(to->height * to->width * to->channels));
}
