/* Pooling. */
#include "ops/rule.h"
#include "ops/walk.h"
#include "ops/window.h"

typedef enum { LARGEST, AVERAGE, NORM } pooling;

static plumb_error *pool_window(op_call *c, window *win)
{
    const op_value *x = c->in;
    TRY(op_need_rank(c, 0, 3, OP_MAX_RANK));
    if (op_has(c, "kernel_shape"))
        return window_read(c, x->rank - 2, x->dims + 2, NULL, win);
    return window_read(c, x->rank - 2, x->dims + 2, x->dims + 2, win);
}

static plumb_error *pool_shape(op_call *c)
{
    window win;
    TRY(pool_window(c, &win));
    if (op_int(c, "p", 2) < 1)
        return error_invalid("'p' must be at least 1");
    for (size_t i = 0; i < c->outputs; i++)
        window_set_shape(&c->out[i], c->in[0].dims[0], c->in[0].dims[1], win.rank, win.out);
    return NULL;
}

typedef struct {
    window win;
    pooling how;
    double power;
    bool counts_padding, column_major;
    const op_value *x;
    op_value *y, *places;
} pool;

/* The taps of one output position that lie inside the input. */
typedef struct {
    int64_t first[OP_MAX_RANK], sizes[OP_MAX_RANK];
    double count, padded_count;
} footprint;

/* How many taps lie before a position, for a window that starts at `start`. */
static int64_t taps_before(const window *w, int axis, int64_t start, int64_t position)
{
    int64_t dilation = w->dilations[axis];
    return position <= start ? 0
                             : MIN((position - start + dilation - 1) / dilation, w->kernel[axis]);
}

static footprint footprint_at(const window *w, const int64_t *index)
{
    footprint f;
    f.count = f.padded_count = 1;
    for (int axis = 0; axis < w->rank; axis++) {
        int64_t start = index[axis] * w->strides[axis] - w->before[axis];
        int64_t skipped = taps_before(w, axis, start, 0);
        f.first[axis] = start + skipped * w->dilations[axis];
        f.sizes[axis] = taps_before(w, axis, start, w->in[axis]) - skipped;
        f.count *= (double)f.sizes[axis];
        f.padded_count *= (double)taps_before(w, axis, start, w->in[axis] + w->after[axis]);
    }
    return f;
}

static int64_t reported_place(const pool *p, int64_t place)
{
    int64_t index[OP_MAX_RANK], turned = 0;
    position_indices(p->win.rank, p->win.in, (size_t)place, index);
    for (int axis = p->win.rank - 1; axis >= 0; axis--)
        turned = turned * p->win.in[axis] + index[axis];
    return p->column_major ? turned : place;
}

static void pool_one(const pool *p, size_t plane, const int64_t *index, size_t at)
{
    const window *w = &p->win;
    footprint f = footprint_at(w, index);
    int64_t tap[OP_MAX_RANK] = {0}, best = -1;
    size_t base = plane * w->in_count;
    double result = p->how == LARGEST ? -INFINITY : 0;
    for (bool more = f.count > 0; more; more = index_next(w->rank, f.sizes, tap)) {
        int64_t place = 0;
        for (int axis = 0; axis < w->rank; axis++)
            place = place * w->in[axis] + f.first[axis] + tap[axis] * w->dilations[axis];
        double value = value_real(p->x, base + (size_t)place);
        if (p->how != LARGEST) {
            result += p->how == NORM ? pow(fabs(value), p->power) : value;
        } else if (value > result || best < 0 || isnan(value)) {
            result = value;
            best = place;
        }
    }
    if (p->how == AVERAGE)
        result /= p->counts_padding ? f.padded_count : f.count;
    if (value_is_float(p->y))
        p->y->f64[at] = p->how == NORM ? pow(result, 1 / p->power) : result;
    else if (best >= 0)
        p->y->i64[at] = p->x->i64[base + (size_t)best];
    if (p->places->cells)
        p->places->i64[at] = best < 0 ? -1 : (int64_t)base + reported_place(p, best);
}

static void pool_plane(const void *context, size_t plane)
{
    const pool *p = context;
    int64_t index[OP_MAX_RANK] = {0};
    size_t at = plane * p->win.out_count;
    do
        pool_one(p, plane, index, at++);
    while (index_next(p->win.rank, p->win.out, index));
}

static plumb_error *pool_reference(op_call *c)
{
    pool p = {.how = *(const pooling *)c->def->data,
              (double)op_int(c, "p", 2),
              op_int(c, "count_include_pad", 0),
              op_int(c, "storage_order", 0),
              c->in,
              c->out,
              &c->out[1]};
    TRY(pool_window(c, &p.win));
    walk_each(op_count(c->in, 0, 2), p.win.in_count, pool_plane, &p);
    return NULL;
}

static plumb_error *unpool_window(op_call *c, window *win)
{
    return window_read_transposed(c, c->in[0].rank - 2, c->in[0].dims + 2, NULL, win);
}

static plumb_error *unpool_shape(op_call *c)
{
    const op_value *x = c->in;
    op_ints sizes = op_input_ints(c, 2);
    window win;
    TRY(op_need_rank(c, 0, 3, OP_MAX_RANK));
    TRY(op_need_shape(c, 1, x->rank, x->dims));
    TRY(op_need_shape(c, 2, DIMS(x->rank)));
    TRY(unpool_window(c, &win));
    window_set_shape(c->out, x->dims[0], x->dims[1], win.rank, win.in);
    for (int i = 0; sizes.given && i < x->rank; i++)
        c->out[0].dims[i] = op_ints_at(&sizes, (size_t)i);
    return NULL;
}

/* The indices count in the shape that the window gives, which a larger output only pads. */
static plumb_error *unpool_reference(op_call *c)
{
    op_value *y = c->out, plain;
    window win;
    TRY(unpool_window(c, &win));
    window_set_shape(&plain, c->in[0].dims[0], c->in[0].dims[1], win.rank, win.in);
    for (size_t i = 0; i < c->in[0].count; i++) {
        int64_t index[OP_MAX_RANK], given = c->in[1].i64[i], place = 0;
        bool inside = given >= 0 && given < dim_product(c->dims, plain.dims, plain.rank);
        position_indices(plain.rank, plain.dims, (size_t)given, index);
        for (int axis = 0; inside && axis < y->rank; axis++) {
            inside = index[axis] < y->dims[axis];
            place = place * y->dims[axis] + index[axis];
        }
        if (!inside)
            return error_invalid("index %" PRId64 " is outside the output", given);
        y->cells[place] = c->in[0].cells[i];
    }
    return NULL;
}

#define POOL WINDOW_ATTRIBUTES "kernel_shape:I! ceil_mode:i dilations:I "
#define HOW(how) \
    pool_shape, pool_reference, 0, &(const pooling) \
    { \
        how \
    }

const op_def pool_rows[] = {
    {"AveragePool", 1, "F>F", POOL "count_include_pad:i", HOW(AVERAGE)},
    {"GlobalAveragePool", 1, "F>F", NULL, HOW(AVERAGE)},
    {"GlobalLpPool", 2, "F>F", "p:i", HOW(NORM)},
    {"GlobalMaxPool", 1, "F>F", NULL, HOW(LARGEST)},
    {"LpPool", 2, "F>F", POOL "p:i", HOW(NORM)},
    {"MaxPool", 1, "N>Nl?", POOL "storage_order:i", HOW(LARGEST)},
    {"MaxUnpool", 9, "Fll?>F", "kernel_shape:I! pads:I strides:I", unpool_shape, unpool_reference},
    {0},
};
