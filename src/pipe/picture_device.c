/* Pictures on a GPU. The host works out what each row and column is a sum of, by the code that it
 * resizes with itself, and the device takes the sums. */
#include "engine/device_buffer.h"
#include "pipe/picture.h"

static plumb_picture described(const picture *p)
{
    return (plumb_picture){p->data,      p->dtype, p->height, p->width, p->planes * p->channels,
                           p->planes > 1};
}

/* Without taps it is a copy. */
static plumb_redrawing redrawing(plumb_picture from, plumb_picture to)
{
    return (plumb_redrawing){sizeof(plumb_redrawing), from, to, {to.width}, {to.height}};
}

plumb_error *rearrange_on_device(const picture *from, bool to_planes, bool swaps, void *to)
{
    plumb_redrawing what = redrawing(described(from), described(from));
    space *s = from->space;
    void *stream;
    what.to.data = to;
    what.to.planar = to_planes;
    what.swaps = swaps;
    TRY(space_begin(s, &stream));
    return space_end(s, stream, s->api.redraw(stream, &what));
}

typedef struct {
    space *space;
    void *stream;
    arena pool; /* Holds device memory that the stream may use until it has been waited for. */
} resizing;

static plumb_error *borrow(resizing *r, size_t size, void **out)
{
    plumb_tensor *bytes;
    TRY(device_tensor_new(r->space, PLUMB_UINT8, 1, &(int64_t){(int64_t)size}, &bytes));
    *out = bytes->on_device->address;
    return tensor_keep(&r->pool, bytes);
}

static plumb_error *send_taps(resizing *r, tap_maker *make_taps, size_t from, size_t to,
                              plumb_sampling *out)
{
    void *there;
    TRY(make_taps(&r->pool, from, to, out));
    size_t size = to * out->taps_each * sizeof *out->taps;
    TRY(borrow(r, size, &there));
    TRY(r->space->api.upload(r->stream, there, out->taps, size));
    out->taps = there;
    return NULL;
}

static plumb_error *blend(resizing *r, const picture *from, const picture *to,
                          const picture *corner, uint8_t padding)
{
    plumb_redrawing what = redrawing(described(from), described(to));
    what.padding = padding;
    TRY(send_taps(r, taps_as_torch, from->width, corner->width, &what.across));
    TRY(send_taps(r, taps_as_torch, from->height, corner->height, &what.down));
    return r->space->api.redraw(r->stream, &what);
}

static plumb_error *average(resizing *r, const picture *from, const picture *to)
{
    bool down_first = pillow_shortens_first(from, to);
    plumb_picture half = described(from);
    half.height = (down_first ? to : from)->height;
    half.width = (down_first ? from : to)->width;
    TRY(borrow(r, half.height * half.width * half.channels, &half.data));
    plumb_redrawing passes[] = {redrawing(described(from), half), redrawing(half, described(to))};
    TRY(send_taps(r, taps_as_pillow, from->width, to->width, &passes[down_first].across));
    TRY(send_taps(r, taps_as_pillow, from->height, to->height, &passes[!down_first].down));
    TRY(r->space->api.redraw(r->stream, &passes[0]));
    return r->space->api.redraw(r->stream, &passes[1]);
}

plumb_error *resize_on_device(const picture *from, const picture *to, const picture *corner,
                              uint8_t padding)
{
    resizing r = {from->space};
    TRY(space_begin(r.space, &r.stream));
    plumb_error *err =
        to->dtype == PLUMB_FLOAT32 ? blend(&r, from, to, corner, padding) : average(&r, from, to);
    err = space_end(r.space, r.stream, err);
    arena_free(&r.pool);
    return err;
}

plumb_error *decode_on_device(plumb_string jpeg, bool bgr, const picture *to)
{
    plumb_picture room = described(to);
    space *s = to->space;
    void *stream;
    TRY(space_begin(s, &stream));
    return space_end(s, stream, s->api.jpeg_decode(stream, jpeg.data, jpeg.size, bgr, &room));
}
