/* Boxes and regions of interest. */
#include <stdlib.h>

#include "ops/rule.h"
#include "ops/walk.h"

/* The samples in one bin are limited, since a box can be any size. */
enum { MOST_SAMPLES = 1024 };

static plumb_error *align_shape(op_call *c)
{
    const op_value *x = c->in;
    TRY(op_need_rank(c, 0, 4, 4));
    TRY(op_need_shape(c, 1, DIMS(DIM_UNKNOWN, 4)));
    TRY(op_need_shape(c, 2, DIMS(c->in[1].dims[0])));
    if (x->dims[2] == 0 || x->dims[3] == 0)
        return error_invalid("the image is empty");
    op_set_shape(c->out, DIMS(c->in[1].dims[0], x->dims[1], op_int(c, "output_height", 1),
                              op_int(c, "output_width", 1)));
    return NULL;
}

typedef struct {
    double start, bin;
    int samples;
} region_axis;

/* `largest` takes the largest of the four weighted neighbours, as the operator has it. */
static double sample_at(const double *plane, const int64_t sizes[2], const double at[2],
                        bool largest)
{
    double low[2], fraction[2], result = largest ? -INFINITY : 0;
    for (int i = 0; i < 2; i++) {
        if (!(at[i] >= -1 && at[i] <= (double)sizes[i]))
            return 0;
        double inside = fmin(fmax(at[i], 0), (double)sizes[i] - 1);
        fraction[i] = inside - (low[i] = floor(inside));
    }
    for (int corner = 0; corner < 4; corner++) {
        int64_t row = MIN((int64_t)low[0] + corner / 2, sizes[0] - 1),
                column = MIN((int64_t)low[1] + corner % 2, sizes[1] - 1);
        double part = (corner / 2 ? fraction[0] : 1 - fraction[0]) *
                      (corner % 2 ? fraction[1] : 1 - fraction[1]) * plane[row * sizes[1] + column];
        result = largest ? fmax(result, part) : result + part;
    }
    return result;
}

static double pool_bin(const double *plane, const int64_t sizes[2], const region_axis axes[2],
                       const int64_t bin[2], bool largest)
{
    int count = axes[0].samples * axes[1].samples;
    double result = largest && count ? -INFINITY : 0;
    for (int k = 0; k < count; k++) {
        const int sample[] = {k / axes[1].samples, k % axes[1].samples};
        double at[2];
        for (int i = 0; i < 2; i++)
            at[i] = axes[i].start +
                    ((double)bin[i] + (sample[i] + 0.5) / axes[i].samples) * axes[i].bin;
        double value = sample_at(plane, sizes, at, largest);
        result = largest ? fmax(result, value) : result + value / count;
    }
    return result;
}

static plumb_error *region_axes(const op_call *c, const double *box, region_axis axes[2])
{
    bool shifted = c->opset >= 16 && !op_choice(c, "coordinate_transformation_mode");
    double scale = op_real(c, "spatial_scale", 1), ratio = (double)op_int(c, "sampling_ratio", 0);
    for (int i = 0; i < 2; i++) {
        double length = (box[3 - i] - box[1 - i]) * scale;
        double bin = (shifted ? length : fmax(length, 1)) / (double)c->out[0].dims[2 + i];
        double samples = ratio > 0 ? ratio : fmax(ceil(bin), 0);
        if (samples > MOST_SAMPLES)
            return error_invalid("a bin would take %g samples along one side; the limit is %d",
                                 samples, MOST_SAMPLES);
        axes[i] = (region_axis){box[1 - i] * scale - (shifted ? 0.5 : 0), bin, (int)samples};
    }
    return NULL;
}

static plumb_error *align_reference(op_call *c)
{
    const op_value *x = c->in;
    op_value *y = c->out;
    int64_t at[4] = {0}, image = 0;
    region_axis axes[2] = {0};
    bool largest = op_choice(c, "mode");
    for (size_t i = 0; i < y->count; i++, index_next(4, y->dims, at)) {
        if (!at[1] && !at[2] && !at[3]) {
            TRY(op_index(c->in[2].i64[at[0]], x->dims[0], &image));
            TRY(region_axes(c, c->in[1].f64 + 4 * at[0], axes));
        }
        const double *plane = x->f64 + (image * x->dims[1] + at[1]) * x->dims[2] * x->dims[3];
        y->f64[i] = pool_bin(plane, x->dims + 2, axes, at + 2, largest);
    }
    return NULL;
}

static plumb_error *roi_pool_shape(op_call *c)
{
    op_ints sizes = op_attribute_ints(c, "pooled_shape");
    TRY(op_need_rank(c, 0, 4, 4));
    TRY(op_need_shape(c, 1, DIMS(DIM_UNKNOWN, 5)));
    if (sizes.count != 2)
        return error_invalid("'pooled_shape' must have 2 numbers");
    op_set_shape(c->out, DIMS(c->in[1].dims[0], c->in[0].dims[1], op_ints_at(&sizes, 0),
                              op_ints_at(&sizes, 1)));
    return NULL;
}

static plumb_error *roi_pool_reference(op_call *c)
{
    const op_value *x = c->in;
    op_value *y = c->out;
    double scale = op_real(c, "spatial_scale", 1);
    int64_t at[4] = {0}, image, from[2], to[2];
    for (size_t i = 0; i < y->count; i++, index_next(4, y->dims, at)) {
        const double *box = c->in[1].f64 + 5 * at[0] + 1;
        TRY(op_index(value_integer(&c->in[1], 5 * (size_t)at[0]), x->dims[0], &image));
        for (int k = 0; k < 2; k++) {
            double start = round(box[1 - k] * scale), size = (double)x->dims[2 + k],
                   bins = (double)y->dims[2 + k];
            double length = fmax(round(box[3 - k] * scale) - start + 1, 1);
            from[k] =
                (int64_t)fmin(fmax(start + floor((double)at[2 + k] * length / bins), 0), size);
            to[k] =
                (int64_t)fmin(fmax(start + ceil((double)(at[2 + k] + 1) * length / bins), 0), size);
        }
        const double *plane = x->f64 + (image * x->dims[1] + at[1]) * x->dims[2] * x->dims[3];
        y->f64[i] = from[0] < to[0] && from[1] < to[1] ? -INFINITY : 0;
        for (int64_t row = from[0]; row < to[0]; row++)
            for (int64_t column = from[1]; column < to[1]; column++)
                y->f64[i] = fmax(y->f64[i], plane[row * x->dims[3] + column]);
    }
    return NULL;
}

static plumb_error *suppress_shape(op_call *c)
{
    int64_t one;
    TRY(op_need_shape(c, 0, DIMS(DIM_UNKNOWN, DIM_UNKNOWN, 4)));
    if (c->in[0].rank == 3)
        TRY(op_need_shape(c, 1, DIMS(c->in[0].dims[0], DIM_UNKNOWN, c->in[0].dims[1])));
    for (size_t i = 2; i < 5; i++)
        TRY(op_scalar(c, i, 0, &one));
    op_set_shape(c->out, DIMS(DIM_UNKNOWN, 3));
    return NULL;
}

/* Intersection over union. */
static double overlap(const double *a, const double *b, bool centred)
{
    double shared = 1, areas[2] = {1, 1};
    for (int i = 0; i < 2; i++) {
        double low[2], high[2];
        for (int k = 0; k < 2; k++) {
            const double *box = k ? b : a;
            low[k] = centred ? box[i] - box[i + 2] / 2 : fmin(box[i], box[i + 2]);
            high[k] = centred ? box[i] + box[i + 2] / 2 : fmax(box[i], box[i + 2]);
            areas[k] *= high[k] - low[k];
        }
        shared *= fmax(fmin(high[0], high[1]) - fmax(low[0], low[1]), 0);
    }
    return shared > 0 ? shared / (areas[0] + areas[1] - shared) : 0;
}

static int by_score(const void *first, const void *second, void *context)
{
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    const double *scores = context;
    if (scores[a] != scores[b])
        return scores[a] > scores[b] ? -1 : 1;
    return (a > b) - (a < b);
}

/* Leaves the boxes that are kept at the front of `order`, and returns how many they are. */
static size_t suppress(const op_call *c, const double *boxes, double *scores, int64_t *order)
{
    int64_t most = op_given(c, 2) ? *c->in[2].i64 : 0;
    double limit = op_given(c, 3) ? *c->in[3].f64 : 0;
    bool centred = op_int(c, "center_point_box", 0);
    size_t count = 0, kept = 0;
    for (int64_t i = 0; i < c->in[1].dims[2]; i++)
        if (op_given(c, 4) ? scores[i] > *c->in[4].f64 : !isnan(scores[i]))
            order[count++] = i;
    qsort_r(order, count, sizeof *order, by_score, scores);
    for (size_t i = 0; i < count && (int64_t)kept < most; i++) {
        size_t k = 0;
        while (k < kept &&
               !((float)overlap(boxes + 4 * order[i], boxes + 4 * order[k], centred) > limit))
            k++;
        if (k == kept)
            order[kept++] = order[i];
    }
    return kept;
}

static plumb_error *suppress_reference(op_call *c)
{
    const op_value *scores = &c->in[1];
    int64_t classes = scores->dims[1], boxes = scores->dims[2], *order;
    int_list chosen = {0};
    TRY(op_integers(c, (size_t)boxes, &order));
    for (int64_t row = 0; boxes && row < scores->dims[0] * classes; row++) {
        size_t kept =
            suppress(c, c->in[0].f64 + row / classes * boxes * 4, scores->f64 + row * boxes, order);
        for (size_t i = 0; i < kept; i++) {
            TRY(LIST_ADD(c->scratch, &chosen, row / classes));
            TRY(LIST_ADD(c->scratch, &chosen, row % classes));
            TRY(LIST_ADD(c->scratch, &chosen, order[i]));
        }
    }
    c->out[0].dims[0] = (int64_t)chosen.count / 3;
    TRY(value_allocate(c->out));
    for (size_t i = 0; i < chosen.count; i++)
        c->out[0].i64[i] = chosen.items[i];
    return NULL;
}

#define ALIGN "mode:avg|max output_height:i output_width:i sampling_ratio:i spatial_scale:f "

const op_def detect_rows[] = {
    {"MaxRoiPool", 1, "FF>F", "pooled_shape:I! spatial_scale:f", roi_pool_shape,
     roi_pool_reference},
    {"NonMaxSuppression", 10, "ffl?f?f?>l", "center_point_box:i", suppress_shape,
     suppress_reference, OP_ALLOCATES | OP_ANY_RANK},
    {"RoiAlign", 10, "FFl>F", ALIGN, align_shape, align_reference},
    {"RoiAlign", 16, "FFl>F", ALIGN "coordinate_transformation_mode:half_pixel|output_half_pixel",
     align_shape, align_reference},
    {0},
};
