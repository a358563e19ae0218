/* Cutting and padding along axes. */
#include "ops/rule.h"
#include "ops/walk.h"

/* The axes that a list of `count` numbers is for. *known is false if that cannot be told. */
static plumb_error *listed_axes(const op_ints *axes, size_t count, int rank, int *places,
                                bool *known)
{
    unsigned mask;
    *known = axes->known && count != SIZE_MAX;
    if (!*known)
        return NULL;
    if (axes->count ? axes->count != count : count > (size_t)rank)
        return error_invalid("it has numbers for %zu axes, and %zu axes to apply them to", count,
                             axes->count ? axes->count : (size_t)rank);
    for (int i = 0; i < rank; i++)
        places[i] = i;
    return op_axes(axes, rank, places, &mask);
}

static int64_t bound_of(dim_table *d, int64_t bound, int64_t size, int64_t step)
{
    int64_t low = step > 0 ? 0 : -1, high = dim_add(d, size, low);
    /* Exporters write such numbers for "to the end". */
    if (dim_known(bound) && !dim_known(size) && (bound >= INT32_MAX || bound <= -INT32_MAX))
        return bound > 0 ? high : low;
    if (dim_at_least(d, bound, 0))
        return dim_min(d, bound, high);
    if (!dim_known(bound))
        return DIM_UNKNOWN;
    return dim_max(d, dim_add(d, MAX(bound, DIM_BAND_END), size), low);
}

plumb_error *slice_cut(op_call *c, op_cut *out)
{
    const op_value *x = c->in;
    op_ints starts = op_either_ints(c, "starts", 1), ends = op_either_ints(c, "ends", 2);
    op_ints axes = op_either_ints(c, "axes", 3), steps = op_input_ints(c, 4);
    dim_table *d = c->dims;
    int places[OP_MAX_RANK];
    bool known;
    TRY(listed_axes(&axes, starts.count, x->rank, places, &known));
    for (int i = 0; i < x->rank; i++) {
        out->starts[i] = 0;
        out->steps[i] = 1;
        out->sizes[i] = known ? x->dims[i] : DIM_UNKNOWN;
    }
    if (known && ((ends.count != starts.count && ends.count != SIZE_MAX) ||
                  (steps.count && steps.count != starts.count && steps.count != SIZE_MAX)))
        return error_invalid("starts, ends and steps must be equally long");
    for (size_t i = 0; known && i < starts.count; i++) {
        int axis = places[i];
        int64_t step = steps.count ? op_ints_at(&steps, i) : 1, size = x->dims[axis];
        if (step == 0)
            return error_invalid("a step is 0");
        out->sizes[axis] = size ? DIM_UNKNOWN : 0;
        if (!dim_known(step) || !size)
            continue;
        step = MIN(MAX(step, -((int64_t)1 << 48)), (int64_t)1 << 48);
        int64_t start = bound_of(d, op_ints_at(&starts, i), size, step);
        int64_t end = bound_of(d, op_ints_at(&ends, i), size, step);
        start = start == -1 ? 0 : start;
        int64_t distance = step > 0 ? dim_sub(d, end, start) : dim_sub(d, start, end);
        out->sizes[axis] = dim_max(d, dim_div_up(d, distance, step > 0 ? step : -step), 0);
        out->starts[axis] = start;
        out->steps[axis] = out->sizes[axis] > 1 ? step : 1;
    }
    return NULL;
}

static plumb_error *slice_shape(op_call *c)
{
    op_cut part;
    TRY(slice_cut(c, &part));
    op_set_shape(c->out, c->in[0].rank, part.sizes);
    return NULL;
}

static plumb_error *slice_reference(op_call *c)
{
    const op_value *x = c->in;
    ptrdiff_t strides[OP_MAX_RANK], first = 0;
    op_cut part;
    TRY(slice_cut(c, &part));
    strides_of(x->rank, x->dims, strides);
    for (int i = 0; i < x->rank; i++) {
        first += part.starts[i] * strides[i];
        strides[i] *= part.steps[i];
    }
    walk_copy(c->out[0].cells, x->rank, part.sizes, x->cells + first, strides);
    return NULL;
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

/* What is added before and after on each axis. Negative amounts crop. */
typedef struct {
    int64_t before[OP_MAX_RANK], after[OP_MAX_RANK];
} margins;

typedef plumb_error *margin_reader(op_call *c, margins *out);

static plumb_error *pad_margins(op_call *c, margins *out)
{
    op_ints pads = op_either_ints(c, "pads", 1), axes = op_input_ints(c, 3);
    int rank = c->in[0].rank, places[OP_MAX_RANK];
    size_t count = axes.given ? axes.count : (size_t)rank;
    bool known;
    TRY(listed_axes(&axes, count, rank, places, &known));
    TRY(op_need_broadcast(c, 2, DIMS(1)));
    if (known && pads.count != SIZE_MAX && pads.count != 2 * count)
        return error_invalid("'pads' has %zu numbers, and must have %zu", pads.count, 2 * count);
    for (int i = 0; i < rank; i++)
        out->before[i] = out->after[i] = known ? 0 : DIM_UNKNOWN;
    for (size_t i = 0; known && i < count; i++) {
        out->before[places[i]] = op_ints_at(&pads, i);
        out->after[places[i]] = op_ints_at(&pads, count + i);
    }
    return NULL;
}

static plumb_error *centre_margins(op_call *c, margins *out)
{
    op_ints sizes = op_input_ints(c, 1), axes = op_attribute_ints(c, "axes");
    const op_value *x = c->in;
    int places[OP_MAX_RANK];
    size_t count = axes.count ? axes.count : (size_t)x->rank;
    bool known;
    *out = (margins){0};
    TRY(op_need_shape(c, 1, DIMS((int64_t)count)));
    TRY(listed_axes(&axes, count, x->rank, places, &known));
    for (size_t i = 0; known && i < count; i++) {
        int64_t change = dim_sub(c->dims, op_ints_at(&sizes, i), x->dims[places[i]]);
        out->before[places[i]] = dim_known(change) ? change / 2 : 0;
        out->after[places[i]] = dim_sub(c->dims, change, out->before[places[i]]);
    }
    return NULL;
}

static plumb_error *pad_shape(op_call *c)
{
    margins m;
    TRY((*(margin_reader *const *)c->def->data)(c, &m));
    c->out[0].rank = c->in[0].rank;
    for (int i = 0; i < c->in[0].rank; i++)
        c->out[0].dims[i] =
            dim_add(c->dims, dim_add(c->dims, c->in[0].dims[i], m.before[i]), m.after[i]);
    return NULL;
}

/* `at` counts from the start of `size` elements. */
static int64_t pad_source(int mode, int64_t at, int64_t size)
{
    int64_t period = mode == PAD_REFLECT ? MAX(2 * size - 2, 1) : size;
    if (at >= 0 && at < size)
        return at;
    if (mode == PAD_EDGE)
        return at < 0 ? 0 : size - 1;
    at = (at % period + period) % period;
    return at < size ? at : period - at;
}

static plumb_error *pad_reference(op_call *c)
{
    const op_value *x = c->in;
    int mode = op_choice(c, "mode");
    int64_t *maps[OP_MAX_RANK];
    op_cell fill = c->in[2].cells ? c->in[2].cells[0] : (op_cell){op_real(c, "value", 0)};
    margins m;
    TRY((*(margin_reader *const *)c->def->data)(c, &m));
    for (int axis = 0; axis < x->rank; axis++) {
        /* Cropping comes first, and what is left is what is repeated. */
        int64_t first = MIN(-MAX(MIN(m.before[axis], 0), -x->dims[axis]), x->dims[axis]);
        int64_t left = x->dims[axis] - first + MAX(MIN(m.after[axis], 0), -x->dims[axis]);
        if (mode != PAD_CONSTANT && left <= 0)
            return error_invalid("axis %d is empty, so only a constant can pad it", axis);
        TRY(op_integers(c, (size_t)c->out[0].dims[axis], &maps[axis]));
        for (int64_t i = 0; i < c->out[0].dims[axis]; i++) {
            int64_t at = i - MAX(m.before[axis], 0);
            bool filled = mode == PAD_CONSTANT && (at < 0 || at >= left);
            maps[axis][i] = filled ? -1 : first + pad_source(mode, at, left);
        }
    }
    walk_remap(c->out, x, maps, fill);
    return NULL;
}

static margin_reader *const by_pads = pad_margins, *const by_centre = centre_margins;

#define PAD_MODE "mode:constant|reflect|edge|wrap"

const op_def slice_rows[] = {
    {"CenterCropPad", 18, "Tx>T", "axes:I", pad_shape, pad_reference, OP_MOVES, &by_centre},
    {"Pad", 2, "F>F", "pads:I! value:f " PAD_MODE, pad_shape, pad_reference, 0, &by_pads},
    {"Pad", 11, "TlT?x?>T", PAD_MODE, pad_shape, pad_reference, OP_MOVES, &by_pads},
    {"Slice", 1, "T>T", "starts:I! ends:I! axes:I", slice_shape, slice_reference, OP_MOVES},
    {"Slice", 10, "Txxx?x?>T", NULL, slice_shape, slice_reference, OP_MOVES},
    {0},
};
