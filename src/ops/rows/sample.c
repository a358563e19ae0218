/* Reading an image at places that a grid gives. */
#include "ops/rows/common.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

static plumb_error *grid_sample_shape(op_call *c)
{
    const op_value *x = c->in, *grid = &c->in[1];
    op_value *y = c->out;
    TRY(op_need_rank(c, 0, 3, OP_MAX_RANK));
    TRY(op_need_rank(c, 1, x->rank, x->rank));
    op_set_shape(y, x->rank, x->dims);
    TRY(op_unify("the batches of the image and the grid", &y->dims[0], grid->dims[0]));
    for (int i = 2; i < x->rank; i++) {
        y->dims[i] = grid->dims[i - 1];
        if (x->dims[i] == 0)
            return error_invalid("the image is empty");
    }
    int64_t coordinates = x->rank - 2;
    return op_unify("the image's axes and the grid's last size", &coordinates,
                    grid->dims[x->rank - 1]);
}

typedef struct {
    const op_call *c;
    int mode, padding;
    bool aligned;
} sampler;

typedef struct {
    int count;
    int64_t places[4]; /* -1 reads as zero. */
    double weights[4];
} axis_taps;

static double reflect(double at, double low, double high)
{
    double period = 2 * (high - low), offset = period > 0 ? fmod(fabs(at - low), period) : 0;
    return low + fmin(offset, period - offset);
}

static double pad_place(const sampler *s, double at, double size)
{
    double margin = s->aligned ? 0 : 0.5;
    if (s->padding == REFLECTION)
        at = reflect(at, -margin, size - 1 + margin);
    return s->padding == ZEROS ? at : fmin(fmax(at, 0), size - 1);
}

static axis_taps taps_at(const sampler *s, double coordinate, double size)
{
    double at = s->aligned ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    axis_taps taps = {s->mode == CUBIC ? 4 : 2 - (s->mode == NEAREST)};
    at = s->mode == CUBIC ? at : pad_place(s, at, size);
    double first = s->mode == NEAREST ? nearbyint(at) : floor(at) - (s->mode == CUBIC);
    for (int k = 0; k < taps.count; k++) {
        double place = pad_place(s, first + k, size), distance = fabs(first + k - at);
        taps.places[k] = place >= 0 && place < size ? (int64_t)place : -1;
        taps.weights[k] =
            s->mode == CUBIC ? cubic_weight(distance, -0.75) : 1 - distance * (s->mode == LINEAR);
    }
    return taps;
}

static double read_taps(const op_value *x, int axis, size_t start, const axis_taps *taps)
{
    double sum = 0;
    if (axis == x->rank)
        return value_real(x, start);
    for (int k = 0; k < taps->count; k++)
        if (taps->places[k] >= 0)
            sum += taps->weights[k] *
                   read_taps(x, axis + 1, start * (size_t)x->dims[axis] + (size_t)taps->places[k],
                             taps + 1);
    return sum;
}

static void sample_point(const void *context, size_t point)
{
    const sampler *s = context;
    const op_value *x = s->c->in;
    op_value *y = s->c->out;
    size_t axes = (size_t)x->rank - 2, points = op_count(y, 2, y->rank),
           channels = (size_t)x->dims[1];
    axis_taps taps[OP_MAX_RANK] = {0};
    /* A grid has the last axis first. */
    for (size_t i = 0; i < axes; i++)
        taps[i] = taps_at(s, s->c->in[1].f64[point * axes + axes - 1 - i], (double)x->dims[2 + i]);
    for (size_t plane = point / points * channels, end = plane + channels; plane < end; plane++) {
        op_cell value = {read_taps(x, 2, plane, taps)};
        if (!value_is_float(y))
            value.integer = value_integer(&(op_value){.dtype = PLUMB_FLOAT64, .cells = &value}, 0);
        y->cells[plane * points + point % points] = value;
    }
}

static plumb_error *grid_sample_reference(op_call *c)
{
    sampler s = {c, op_choice(c, "mode"), op_choice(c, "padding_mode"),
                 op_int(c, "align_corners", 0)};
    size_t channels = (size_t)c->in[0].dims[1];
    if (!value_is_float(c->in) && !dtype_is_integer(c->in[0].dtype))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference samples only numbers");
    walk_each(c->out[0].count / channels, 8 * channels, sample_point, &s);
    return NULL;
}

static plumb_error *affine_shape(op_call *c)
{
    op_ints sizes = op_input_ints(c, 1);
    op_value *y = c->out;
    if (sizes.count == SIZE_MAX)
        return NULL;
    if (sizes.count != 4 && sizes.count != 5)
        return error_invalid("the size must have 4 or 5 numbers");
    int axes = (int)sizes.count - 2;
    y->rank = axes + 2;
    y->dims[0] = op_ints_at(&sizes, 0);
    for (int i = 0; i < axes; i++)
        y->dims[1 + i] = op_ints_at(&sizes, 2 + (size_t)i);
    y->dims[axes + 1] = axes;
    return op_need_shape(c, 0, DIMS(y->dims[0], axes, axes + 1));
}

static plumb_error *affine_reference(op_call *c)
{
    op_value *y = c->out;
    int axes = y->rank - 2;
    bool aligned = op_int(c, "align_corners", 0);
    int64_t at[OP_MAX_RANK] = {0};
    for (size_t i = 0; i < y->count; i++, index_next(y->rank, y->dims, at)) {
        const double *row = c->in[0].f64 + (at[0] * axes + at[axes + 1]) * (axes + 1);
        y->f64[i] = row[axes];
        for (int k = 0; k < axes; k++) {
            double index = (double)at[axes - k], size = (double)y->dims[axes - k];
            y->f64[i] +=
                row[k] * (aligned ? 2 * index / fmax(size - 1, 1) - 1 : (2 * index + 1) / size - 1);
        }
    }
    return NULL;
}

#define SAMPLING "align_corners:i padding_mode:zeros|border|reflection "

const op_def sample_rows[] = {
    {"AffineGrid", 20, "Fl>F", "align_corners:i", affine_shape, affine_reference},
    {"GridSample", 16, "TF>T", SAMPLING "mode:bilinear|nearest|bicubic", grid_sample_shape,
     grid_sample_reference},
    {"GridSample", 20, "TF>T", SAMPLING "mode:linear|nearest|cubic", grid_sample_shape,
     grid_sample_reference},
    {0},
};
