/* Convolutions, as matrix products with the patches of the input. */
#include "ops/rows/common.h"
#include "ops/window.h"

enum { RUN = 64 };

static plumb_error *conv_window(op_call *c, const op_value *x, const op_value *w, window *out)
{
    return window_read(c, x->rank - 2, x->dims + 2, w->dims + 2, out);
}

static plumb_error *check_ranks(const op_value *x, const op_value *w)
{
    if (x->rank < 3 || w->rank != x->rank)
        return error_invalid("the input and the weight must have one rank, of at least 3");
    return NULL;
}

plumb_error *conv_shape_of(op_call *c, const op_value *x, const op_value *w, size_t bias)
{
    int64_t groups = op_int(c, "group", 1), channels = x->dims[1], each;
    window win;
    TRY(check_ranks(x, w));
    TRY(op_divide(c, "the number of filters", w->dims[0], groups, &each));
    TRY(op_unify("the input's channels and those that the weight is for", &channels,
                 dim_mul(c->dims, w->dims[1], groups)));
    TRY(op_need_shape(c, bias, DIMS(w->dims[0])));
    TRY(conv_window(c, x, w, &win));
    window_set_shape(c->out, x->dims[0], w->dims[0], win.rank, win.out);
    return NULL;
}

typedef struct {
    window win;
    const op_value *x;
    size_t channels; /* Of a group. */
    /* For each tap, where each output position reads. NULL if that would take too much memory. */
    int64_t *sources;
} patches;

static void read_patches(const matrix *self, size_t batch, size_t row, size_t column, size_t count,
                         double *out)
{
    const patches *p = self->context;
    size_t tap = row % p->win.kernel_count;
    const double *plane =
        p->x->f64 + (batch * p->channels + row / p->win.kernel_count) * p->win.in_count;
    for (size_t done = 0; done < count; done += RUN) {
        int64_t room[RUN];
        const int64_t *sources =
            p->sources ? p->sources + tap * p->win.out_count + column + done : room;
        size_t step = MIN(count - done, RUN);
        if (!p->sources)
            window_sources(&p->win, tap, column + done, step, room);
        for (size_t i = 0; i < step; i++)
            out[done + i] = sources[i] < 0 ? 0 : plane[sources[i]];
    }
}

/* The same filters serve every sample. */
static plumb_error *filters(op_call *c, const op_value *w, size_t samples, size_t groups,
                            matrix *out)
{
    int64_t *starts;
    TRY(op_integers(c, samples * groups, &starts));
    for (size_t i = 0; i < samples * groups; i++)
        starts[i] = (int64_t)(i % groups * (w->count / groups));
    *out = (matrix){.value = w, op_count(w, 1, w->rank), .starts = starts};
    return NULL;
}

static plumb_error *apply_filters(op_call *c, const op_value *w, matrix by, op_value *y)
{
    size_t groups = (size_t)op_int(c, "group", 1), samples = (size_t)y->dims[0];
    gemm_job job = {samples * groups,
                    (size_t)w->dims[0] / groups,
                    op_count(y, 2, y->rank),
                    op_count(w, 1, w->rank),
                    .b = by,
                    y->f64};
    TRY(filters(c, w, samples, groups, &job.a));
    return gemm(&job);
}

plumb_error *conv_into(op_call *c, const op_value *x, const op_value *w, op_value *out)
{
    patches p = {.x = x, (size_t)w->dims[1]};
    const window *win = &p.win;
    TRY(conv_window(c, x, w, &p.win));
    bool pointwise = win->kernel_count == 1;
    for (int i = 0; i < win->rank; i++)
        pointwise &= win->strides[i] == 1 && !win->before[i] && !win->after[i];
    if (pointwise)
        return apply_filters(
            c, w, (matrix){.value = x, win->in_count, 0, p.channels * win->in_count}, out);
    if (win->kernel_count <= x->count / win->out_count) {
        TRY(op_integers(c, win->kernel_count * win->out_count, &p.sources));
        for (size_t tap = 0; tap < win->kernel_count; tap++)
            window_sources(win, tap, 0, win->out_count, p.sources + tap * win->out_count);
    }
    return apply_filters(c, w, (matrix){read_patches, &p}, out);
}

static void start_with_bias(op_value *y, const op_value *bias)
{
    op_value column = *bias;
    column.rank = y->rank - 1;
    for (int i = 1; i < column.rank; i++)
        column.dims[i] = 1;
    if (bias->cells)
        walk_expand(y, &column);
}

static plumb_error *conv_shape(op_call *c)
{
    return conv_shape_of(c, c->in, c->in + 1, 2);
}

static plumb_error *conv_reference(op_call *c)
{
    start_with_bias(c->out, &c->in[2]);
    return conv_into(c, c->in, c->in + 1, c->out);
}

static plumb_error *transposed_shape(op_call *c)
{
    const op_value *x = c->in, *w = &c->in[1];
    int64_t groups = op_int(c, "group", 1), channels = x->dims[1], each;
    window win;
    TRY(check_ranks(x, w));
    TRY(op_unify("the input's channels and those that the weight is for", &channels, w->dims[0]));
    TRY(op_divide(c, "the number of channels", channels, groups, &each));
    TRY(window_read_transposed(c, x->rank - 2, x->dims + 2, w->dims + 2, &win));
    window_set_shape(c->out, x->dims[0], dim_mul(c->dims, w->dims[1], groups), win.rank, win.in);
    return op_need_shape(c, 2, DIMS(c->out[0].dims[1]));
}

typedef struct {
    const window *win;
    const double *columns;
    double *planes;
} folding;

/* Adds each tap of each position back where a convolution would have read it. */
static void fold_plane(const void *context, size_t plane)
{
    const folding *f = context;
    const window *win = f->win;
    const double *next = f->columns + plane * win->kernel_count * win->out_count;
    for (size_t tap = 0; tap < win->kernel_count; tap++) {
        for (size_t done = 0; done < win->out_count; done += RUN) {
            int64_t sources[RUN];
            size_t step = MIN(win->out_count - done, RUN);
            window_sources(win, tap, done, step, sources);
            for (size_t i = 0; i < step; i++, next++)
                if (sources[i] >= 0)
                    f->planes[plane * win->in_count + (size_t)sources[i]] += *next;
        }
    }
}

static void fold_columns(const window *win, const double *columns, op_value *y)
{
    walk_each(op_count(y, 0, 2), win->kernel_count * win->out_count, fold_plane,
              &(folding){win, columns, y->f64});
}

static plumb_error *transposed_reference(op_call *c)
{
    const op_value *x = c->in, *w = &c->in[1];
    size_t groups = (size_t)op_int(c, "group", 1), depth = (size_t)x->dims[1] / groups;
    op_value *columns;
    window win;
    TRY(window_read_transposed(c, x->rank - 2, x->dims + 2, w->dims + 2, &win));
    TRY(op_temporary(
        c, x->dtype,
        DIMS(x->dims[0], c->out[0].dims[1], (int64_t)win.kernel_count, (int64_t)win.out_count),
        &columns));
    gemm_job job = {(size_t)x->dims[0] * groups,
                    op_count(w, 1, w->rank),
                    win.out_count,
                    depth,
                    .b = {.value = x, win.out_count, 0, depth * win.out_count},
                    columns->f64};
    TRY(filters(c, w, (size_t)x->dims[0], groups, &job.a));
    job.a.transposed = true;
    TRY(gemm(&job));
    start_with_bias(c->out, &c->in[2]);
    fold_columns(&win, columns->f64, c->out);
    return NULL;
}

static plumb_error *col2im_window(op_call *c, window *win)
{
    op_ints image = op_input_ints(c, 1), block = op_input_ints(c, 2);
    int64_t sizes[OP_MAX_RANK], kernel[OP_MAX_RANK];
    if (image.count < 1 || image.count > OP_MAX_RANK - 2)
        return error_invalid("the image must have 1 to %d axes", OP_MAX_RANK - 2);
    TRY(op_need_shape(c, 2, DIMS((int64_t)image.count)));
    for (size_t i = 0; i < image.count; i++) {
        sizes[i] = op_ints_at(&image, i);
        kernel[i] = op_ints_at(&block, i);
    }
    return window_read(c, (int)image.count, sizes, kernel, win);
}

static plumb_error *col2im_shape(op_call *c)
{
    int64_t blocks = c->in[0].dims[2], channels;
    window win;
    TRY(op_need_rank(c, 0, 3, 3));
    if (op_input_ints(c, 1).count == SIZE_MAX)
        return NULL;
    TRY(col2im_window(c, &win));
    TRY(op_divide(c, "axis 1", c->in[0].dims[1], (int64_t)win.kernel_count, &channels));
    window_set_shape(c->out, c->in[0].dims[0], channels, win.rank, win.in);
    return op_unify("axis 2 and the number of blocks", &blocks, (int64_t)win.out_count);
}

static plumb_error *col2im_reference(op_call *c)
{
    window win;
    if (!value_is_float(c->in))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference has it only for floating point");
    TRY(col2im_window(c, &win));
    fold_columns(&win, c->in[0].f64, c->out);
    return NULL;
}

static plumb_error *deform_shape(op_call *c)
{
    int64_t groups = op_int(c, "offset_group", 1), each;
    TRY(conv_shape_of(c, c->in, c->in + 1, 3));
    TRY(op_divide(c, "the number of channels", c->in[0].dims[1], groups, &each));
    op_value shape = value_type(c->out);
    shape.dims[1] =
        dim_mul(c->dims, groups, dim_product(c->dims, c->in[1].dims + 2, shape.rank - 2));
    TRY(op_need_shape(c, 4, shape.rank, shape.dims));
    shape.dims[1] = dim_mul(c->dims, shape.dims[1], shape.rank - 2);
    return op_need_shape(c, 2, shape.rank, shape.dims);
}

/* Linearly on every axis, with zeros outside. */
static double interpolate(const double *plane, int rank, const int64_t *sizes, const double *at)
{
    double low = floor(*at), sum = 0;
    size_t stride = 1;
    for (int i = 1; i < rank; i++)
        stride *= (size_t)sizes[i];
    for (int side = 0; side < 2; side++) {
        double index = low + side;
        if (!(index >= 0 && index < (double)*sizes))
            continue;
        const double *inner = plane + (size_t)index * stride;
        sum += (1 - fabs(*at - index)) *
               (rank > 1 ? interpolate(inner, rank - 1, sizes + 1, at + 1) : *inner);
    }
    return sum;
}

typedef struct {
    window win;
    const op_value *in;
    size_t offset_groups;
} deformation;

static void read_deformed(const matrix *self, size_t batch, size_t row, size_t column, size_t count,
                          double *out)
{
    const deformation *d = self->context;
    const window *win = &d->win;
    size_t plane = batch * (size_t)d->in[1].dims[1] + row / win->kernel_count,
           tap = row % win->kernel_count;
    size_t place = plane / ((size_t)d->in[0].dims[1] / d->offset_groups) * win->kernel_count + tap;
    int64_t taps[OP_MAX_RANK], index[OP_MAX_RANK];
    position_indices(win->rank, win->kernel, tap, taps);
    position_indices(win->rank, win->out, column, index);
    for (size_t i = 0; i < count; i++, index_next(win->rank, win->out, index)) {
        double at[OP_MAX_RANK] = {0};
        for (int axis = 0; axis < win->rank; axis++)
            at[axis] =
                (double)(index[axis] * win->strides[axis] - win->before[axis] +
                         taps[axis] * win->dilations[axis]) +
                d->in[2]
                    .f64[(place * (size_t)win->rank + (size_t)axis) * win->out_count + column + i];
        out[i] = interpolate(d->in[0].f64 + plane * win->in_count, win->rank, win->in, at) *
                 (d->in[4].cells ? d->in[4].f64[place * win->out_count + column + i] : 1);
    }
}

static plumb_error *deform_reference(op_call *c)
{
    deformation d = {.in = c->in, (size_t)op_int(c, "offset_group", 1)};
    TRY(conv_window(c, c->in, c->in + 1, &d.win));
    start_with_bias(c->out, &c->in[3]);
    return apply_filters(c, &c->in[1], (matrix){read_deformed, &d}, c->out);
}

static plumb_error *causal_shape(op_call *c)
{
    const int64_t *x = c->in[0].dims;
    TRY(op_need_rank(c, 0, 3, 3));
    TRY(op_need_shape(c, 1, DIMS(x[1], 1, DIM_UNKNOWN)));
    TRY(op_need_shape(c, 2, DIMS(x[1])));
    op_set_shape(c->out, 3, x);
    op_set_shape(&c->out[1], DIMS(x[0], x[1], dim_sub(c->dims, c->in[1].dims[2], 1)));
    return op_need_shape(c, 3, 3, c->out[1].dims);
}

static plumb_error *causal_reference(op_call *c)
{
    size_t channels = (size_t)c->in[0].dims[1], length = (size_t)c->in[0].dims[2];
    size_t past = (size_t)c->out[1].dims[2];
    double *line;
    TRY(op_doubles(c, past + length, &line));
    for (size_t row = 0; row < op_count(c->in, 0, 2); row++) {
        const double *filter = c->in[1].f64 + row % channels * (past + 1);
        if (op_given(c, 3))
            value_read(&c->in[3], row * past, past, (op_cell *)line);
        value_read(c->in, row * length, length, (op_cell *)line + past);
        for (size_t t = 0; t < length; t++) {
            double sum = op_given(c, 2) ? c->in[2].f64[row % channels] : 0;
            for (size_t k = 0; k <= past; k++)
                sum += filter[k] * line[t + k];
            c->out[0].f64[row * length + t] = op_choice(c, "activation") ? sum * sigmoid(sum) : sum;
        }
        memcpy(c->out[1].f64 + row * past, line + length, past * sizeof *line);
    }
    return NULL;
}

const op_def conv_rows[] = {
    {"CausalConvWithState", 27, "FFF?F?>FF", "activation:none|silu|swish", causal_shape,
     causal_reference},
    {"Col2Im", 18, "Tll>T", "dilations:I pads:I strides:I", col2im_shape, col2im_reference},
    {"Conv", 1, "FFF?>F", CONV_ATTRIBUTES, conv_shape, conv_reference, .stored = 1 << 1},
    {"ConvTranspose", 1, "FFF?>F", CONV_ATTRIBUTES "output_padding:I output_shape:I",
     transposed_shape, transposed_reference, .stored = 1 << 1},
    {"DeformConv", 19, "FFFF?F?>F",
     "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I", deform_shape,
     deform_reference},
    {0},
};
