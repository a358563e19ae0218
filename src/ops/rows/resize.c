/* Resize and Upsample, one axis at a time. */
#include "ops/rows/common.h"

enum { NEAREST, LINEAR, CUBIC };
enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    HALF_PIXEL_FOR_NN,
    CROP
};
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct {
    int64_t in, out;
    double scale, start, end; /* The last two of the region, from 0 to 1. */
} axis_plan;

/* Before opset 11 the scales come second, and there is one way to place and to round. */
static bool is_early(const op_call *c)
{
    return c->def->since < 11;
}

static plumb_error *read_scales(op_call *c, const op_value **out)
{
    const onnx_attribute *listed = onnx_find_attribute(c->node, "scales");
    op_value *made;
    *out = &c->in[is_early(c) ? 1 : 2];
    if (!listed)
        return NULL;
    TRY(op_temporary(c, PLUMB_FLOAT32, DIMS((int64_t)listed->reals.count), &made));
    for (size_t i = 0; i < made->count; i++)
        made->f64[i] = listed->reals.items[i];
    *out = made;
    return NULL;
}

static plumb_error *by_scale(op_call *c, double scale, axis_plan *p)
{
    if (!(scale > 0 && scale < 0x1p31))
        return error_invalid("a scale is %g, and must be above 0", scale);
    p->scale = scale;
    /* The product is a float32 in runtimes, where 10 * 0.7 is 7. */
    if (dim_known(p->in) && scale != 1)
        p->out = (int64_t)fminf((float)p->in * (float)scale, 0x1p61F);
    else
        p->out = scale == floor(scale) ? dim_mul(c->dims, p->in, (int64_t)scale) : DIM_UNKNOWN;
    return NULL;
}

static void keep_aspect(int policy, const int *places, size_t count, axis_plan *plans)
{
    double scale = policy == NOT_LARGER ? INFINITY : 0;
    bool known = true;
    for (size_t i = 0; i < count; i++) {
        const axis_plan *p = &plans[places[i]];
        known &= p->in > 0 && p->out >= 0;
        scale = (policy == NOT_LARGER ? fmin : fmax)(scale, p->scale);
    }
    for (size_t i = 0; i < count; i++) {
        axis_plan *p = &plans[places[i]];
        p->scale = scale;
        p->out = known ? (int64_t)fmin(floor(scale * (double)p->in + 0.5), 0x1p61) : DIM_UNKNOWN;
    }
}

static plumb_error *plan_axes(op_call *c, axis_plan *plans)
{
    const op_value *x = c->in, *region = &c->in[1], *scales;
    op_ints axes = op_attribute_ints(c, "axes"), sizes = op_input_ints(c, 3);
    size_t count = axes.count ? axes.count : (size_t)x->rank;
    bool crops = op_choice(c, "coordinate_transformation_mode") == CROP;
    int places[OP_MAX_RANK];
    unsigned mask;
    for (int i = 0; i < x->rank; i++) {
        plans[i] = (axis_plan){x->dims[i], x->dims[i], 1, 0, 1};
        places[i] = i;
    }
    TRY(op_axes(&axes, x->rank, places, &mask));
    TRY(read_scales(c, &scales));
    int64_t listed = sizes.count ? c->in[3].dims[0] : scales->dims[0];
    if ((sizes.count ? c->in[3].rank : scales->rank) != 1 || dim_differ(listed, (int64_t)count))
        return error_invalid("it needs a scale or a size for each of %zu axes", count);
    if (crops && (!op_given(c, 1) || (region->cells && region->count != 2 * count)))
        return error_invalid("cropping needs a region of %zu numbers", 2 * count);
    for (size_t i = 0; i < count; i++) {
        axis_plan *p = &plans[places[i]];
        p->start = crops && region->cells ? region->f64[i] : 0;
        p->end = crops && region->cells ? region->f64[count + i] : 1;
        p->out = sizes.count ? op_ints_at(&sizes, i) : DIM_UNKNOWN;
        p->scale = (double)p->out / (double)MAX(p->in, 1);
        if (!sizes.count && scales->cells)
            TRY(by_scale(c, scales->f64[i], p));
        if (p->in == 0 && p->out > 0)
            return error_invalid("axis %d is empty, and cannot be stretched", places[i]);
    }
    if (sizes.count && op_choice(c, "keep_aspect_ratio_policy") != STRETCH)
        keep_aspect(op_choice(c, "keep_aspect_ratio_policy"), places, count, plans);
    return NULL;
}

static plumb_error *resize_shape(op_call *c)
{
    axis_plan plans[OP_MAX_RANK] = {0};
    if (c->in[0].dtype == PLUMB_STRING && op_choice(c, "mode") != NEAREST)
        return error_invalid("strings cannot be interpolated; use the mode nearest");
    TRY(plan_axes(c, plans));
    c->out[0].rank = c->in[0].rank;
    for (int i = 0; i < c->in[0].rank; i++)
        c->out[0].dims[i] = plans[i].out;
    return NULL;
}

/* Where an index of the output lies in the input. */
static double source_of(int transform, const axis_plan *p, int64_t index)
{
    double at = (double)index, in = (double)p->in, out = (double)p->out;
    switch (transform) {
    case HALF_PIXEL_SYMMETRIC:
        return in / 2 * (1 - out / (p->scale * in)) + (at + 0.5) / p->scale - 0.5;
    case PYTORCH_HALF_PIXEL:
        return out > 1 ? (at + 0.5) / p->scale - 0.5 : 0;
    case ALIGN_CORNERS:
        return out > 1 ? at * (in - 1) / (out - 1) : 0;
    case ASYMMETRIC:
        return at / p->scale;
    case HALF_PIXEL_FOR_NN:
        return (at + 0.5) / p->scale;
    case CROP:
        return (p->start + (p->end - p->start) * (out > 1 ? at / (out - 1) : 0.5)) * (in - 1);
    default:
        return (at + 0.5) / p->scale - 0.5;
    }
}

static int transform_of(const op_call *c)
{
    return is_early(c) ? ASYMMETRIC : op_choice(c, "coordinate_transformation_mode");
}

static bool is_outside(int transform, const axis_plan *p, double at)
{
    return transform == CROP && !(at >= 0 && at <= (double)(p->in - 1));
}

static int64_t nearest_to(const op_call *c, const axis_plan *p, double at)
{
    int rounding = op_choice(c, "nearest_mode");
    /* A scale is only a float32, so a place that is meant to be whole or a half may just miss. */
    double half = nearbyint(2 * at) / 2;
    at = fabs(at - half) <= 0x1p-22 * (fabs(at) + 1) ? half : at;
    if (is_early(c))
        rounding = p->scale < 1 ? CEIL : FLOOR;
    if (rounding == PREFER_FLOOR || rounding == PREFER_CEIL)
        at = rounding == PREFER_FLOOR ? ceil(at - 0.5) : floor(at + 0.5);
    return (int64_t)fmin(fmax(rounding == CEIL ? ceil(at) : floor(at), 0), (double)(p->in - 1));
}

/* With `exact`, elements stay where they are and only those outside the region are filled. */
static plumb_error *remap(op_call *c, const axis_plan *plans, const op_value *from, bool exact)
{
    op_value *y = c->out;
    op_cell fill = {op_real(c, "extrapolation_value", 0)};
    int transform = transform_of(c);
    int64_t *maps[OP_MAX_RANK];
    if (!value_is_float(y))
        fill.integer = y->dtype == PLUMB_STRING
                           ? 0
                           : value_integer(&(op_value){.dtype = PLUMB_FLOAT64, .cells = &fill}, 0);
    for (int axis = 0; axis < y->rank; axis++) {
        const axis_plan *p = &plans[axis];
        TRY(op_integers(c, (size_t)p->out, &maps[axis]));
        for (int64_t i = 0; i < p->out; i++) {
            double at = source_of(transform, p, i);
            bool stays = exact || (p->scale == 1 && transform != CROP);
            maps[axis][i] = stays ? i : nearest_to(c, p, at);
            maps[axis][i] = is_outside(transform, p, at) ? -1 : maps[axis][i];
        }
    }
    walk_remap(y, from, maps, fill);
    return NULL;
}

double cubic_weight(double distance, double a)
{
    double x = fabs(distance);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/* For each index of the output, `taps` indices of the input and their weights. */
typedef struct {
    size_t taps;
    int64_t *places;
    double *weights;
    const op_value *from;
    op_value *to;
    op_split s;    /* Of the result. */
    size_t length; /* Of the source's axis. */
} filter;

static plumb_error *make_filter(op_call *c, const axis_plan *p, filter *f)
{
    bool cubic = op_choice(c, "mode") == CUBIC, excludes = op_int(c, "exclude_outside", 0);
    double squeeze = op_int(c, "antialias", 0) ? fmin(p->scale, 1) : 1,
           a = op_real(c, "cubic_coeff_a", -0.75F);
    double reach = ceil((cubic ? 2 : 1) / squeeze), last = (double)(p->in - 1);
    int transform = transform_of(c);
    f->taps = 2 * (size_t)reach;
    TRY(op_integers(c, f->taps * (size_t)p->out, &f->places));
    TRY(op_doubles(c, f->taps * (size_t)p->out, &f->weights));
    for (int64_t i = 0; i < p->out; i++) {
        double at = source_of(transform, p, i), *weights = f->weights + (size_t)i * f->taps,
               sum = 0;
        for (size_t k = 0; k < f->taps; k++) {
            double place = floor(at) - reach + 1 + (double)k, distance = (place - at) * squeeze;
            weights[k] = cubic ? cubic_weight(distance, a) : fmax(1 - fabs(distance), 0);
            sum += weights[k] *= !(excludes && (place < 0 || place > last));
            f->places[(size_t)i * f->taps + k] = (int64_t)fmin(fmax(place, 0), last);
        }
        for (size_t k = 0; sum != 0 && k < f->taps; k++)
            weights[k] /= sum;
    }
    return NULL;
}

static void filter_row(const void *context, size_t row)
{
    const filter *f = context;
    size_t first = row % f->s.length * f->taps, inner = f->s.inner;
    const double *base = f->from->f64 + row / f->s.length * f->length * inner;
    for (size_t k = first; k < first + f->taps; k++)
        for (size_t i = 0; f->weights[k] != 0 && i < inner; i++)
            f->to->f64[row * inner + i] += f->weights[k] * base[(size_t)f->places[k] * inner + i];
}

static plumb_error *resize_reference(op_call *c)
{
    axis_plan plans[OP_MAX_RANK] = {0};
    op_value *x;
    TRY(plan_axes(c, plans));
    if (op_choice(c, "mode") == NEAREST)
        return remap(c, plans, c->in, false);
    TRY(op_temporary(c, PLUMB_FLOAT64, c->in[0].rank, c->in[0].dims, &x));
    for (size_t i = 0; i < x->count; i++)
        x->f64[i] = value_real(c->in, i);
    for (int axis = 0; axis < x->rank; axis++) {
        const axis_plan *p = &plans[axis];
        op_value shape = value_type(x);
        filter f = {.from = x, .length = (size_t)p->in};
        if (p->scale == 1 && p->start == 0 && p->end == 1)
            continue;
        shape.dims[axis] = p->out;
        TRY(make_filter(c, p, &f));
        TRY(op_temporary(c, PLUMB_FLOAT64, shape.rank, shape.dims, &f.to));
        f.s = op_split_at(x = f.to, axis);
        walk_each(f.s.outer * f.s.length, f.s.inner * f.taps, filter_row, &f);
    }
    if (!value_is_float(c->out)) {
        long double lowest, highest;
        dtype_limits(c->out[0].dtype, &lowest, &highest);
        for (size_t i = 0; i < x->count; i++) {
            x->f64[i] = fmin(fmax(nearbyint(x->f64[i]), (double)lowest), (double)highest);
            x->cells[i].integer = value_integer(x, i);
        }
    }
    return remap(c, plans, x, true);
}

#define EARLY "mode:nearest|linear", resize_shape, resize_reference, OP_NO_BFLOAT16

const op_def resize_rows[] = {
    {"Resize", 10, "Tf>T", EARLY},
    {"Resize", 11, "TF?f?l?>T",
     "antialias:i axes:I "
     "coordinate_transformation_mode:half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_"
     "corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize cubic_coeff_a:f exclude_outside:i "
     "extrapolation_value:f keep_aspect_ratio_policy:stretch|not_larger|not_smaller "
     "mode:nearest|linear|cubic nearest_mode:round_prefer_floor|round_prefer_ceil|floor|ceil",
     resize_shape, resize_reference, OP_NO_BFLOAT16},
    {"Upsample", 7, "T>T", "scales:F! " EARLY},
    {"Upsample", 9, "Tf>T", EARLY},
    {0},
};
