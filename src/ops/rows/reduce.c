/* Many elements to one, and running totals. */
#include "ops/rows/common.h"

typedef enum {
    SUM,
    MEAN,
    PRODUCT,
    LARGEST,
    SMALLEST,
    L1,
    L2,
    SQUARES,
    LOG_SUM,
    LOG_SUM_EXP
} reduction;

static double real_extreme(const double *x, size_t count, double sign)
{
    double peak = -INFINITY;
    for (size_t i = 0; i < count; i++)
        peak = sign * x[i] > peak || isnan(x[i]) ? sign * x[i] : peak;
    return sign * peak;
}

static double real_reduce(reduction how, const double *x, size_t count)
{
    double total = how == PRODUCT, peak = 0;
    if (how == LARGEST || how == SMALLEST)
        return real_extreme(x, count, how == LARGEST ? 1 : -1);
    if (how == LOG_SUM_EXP && !isfinite(peak = real_extreme(x, count, 1)))
        return peak;
    for (size_t i = 0; i < count; i++) {
        if (how == PRODUCT)
            total *= x[i];
        else if (how == LOG_SUM_EXP)
            total += exp(x[i] - peak);
        else if (how == L2 || how == SQUARES)
            total += x[i] * x[i];
        else
            total += how == L1 ? fabs(x[i]) : x[i];
    }
    if (how == LOG_SUM || how == LOG_SUM_EXP)
        return log(total) + peak;
    if (how == L2)
        return sqrt(total);
    return how == MEAN ? total / (double)count : total;
}

static int64_t integer_extreme(plumb_dtype dtype, const op_cell *x, size_t count, int sign)
{
    long double lowest, highest;
    dtype_limits(dtype, &lowest, &highest);
    op_cell peak = {.integer = sign > 0 ? (int64_t)lowest : (int64_t)(uint64_t)highest};
    for (size_t i = 0; i < count; i++)
        peak = sign * cell_order(dtype, x[i], peak) > 0 ? x[i] : peak;
    return peak.integer;
}

static int64_t integer_reduce(reduction how, plumb_dtype dtype, const op_cell *x, size_t count)
{
    uint64_t total = how == PRODUCT;
    if (how == LARGEST || how == SMALLEST)
        return integer_extreme(dtype, x, count, how == LARGEST ? 1 : -1);
    for (size_t i = 0; i < count; i++) {
        uint64_t value = (uint64_t)x[i].integer;
        if (how == L1 && dtype != PLUMB_UINT64 && x[i].integer < 0)
            value = -value;
        total = how == PRODUCT ? total * value : total + (how == SQUARES ? value * value : value);
    }
    if (how != MEAN || !count)
        return (int64_t)total;
    return dtype == PLUMB_UINT64 ? (int64_t)(total / count) : (int64_t)total / (int64_t)count;
}

/* *known is false if the axes cannot be told. */
plumb_error *reduced_axes(const op_call *c, unsigned *mask, bool *known)
{
    op_ints axes = op_either_ints(c, "axes", 1);
    int rank = c->in[0].rank, axis;
    *known = axes.known;
    *mask = axes.count || op_int(c, "noop_with_empty_axes", 0) ? 0 : (1U << rank) - 1;
    for (size_t i = 0; axes.known && i < axes.count; i++) {
        TRY(op_axis(axes.items[i], rank, &axis));
        *mask |= 1U << axis;
    }
    return NULL;
}

static void reduced_shape(op_call *c, unsigned mask)
{
    int rank = 0;
    for (int i = 0; i < c->in[0].rank; i++)
        if (!(mask >> i & 1) || op_int(c, "keepdims", 1))
            c->out[0].dims[rank++] = mask >> i & 1 ? 1 : c->in[0].dims[i];
    c->out[0].rank = rank;
}

static plumb_error *reduce_shape(op_call *c)
{
    unsigned mask;
    bool known;
    if (c->in[0].dtype == PLUMB_STRING)
        return error_invalid("input 0 must be a number");
    TRY(reduced_axes(c, &mask, &known));
    if (!known)
        return op_int(c, "keepdims", 1) ? op_set_rank(c->out, (size_t)c->in[0].rank) : NULL;
    reduced_shape(c, mask);
    return NULL;
}

typedef struct {
    reduction how;
    op_value x; /* With the reduced axes last. */
    op_value *y;
    size_t length;
    bool as_reals;
} lines;

static plumb_error *lines_of(op_call *c, lines *out)
{
    const op_value *x = c->in;
    int order[OP_MAX_RANK], placed = 0;
    bool known, in_order = true;
    unsigned mask;
    op_value *moved;
    *out = (lines){*(const reduction *)c->def->data, *x, c->out, x->count / c->out[0].count};
    TRY(reduced_axes(c, &mask, &known));
    for (unsigned reduced = 0; reduced < 2; reduced++) {
        for (int i = 0; i < x->rank; i++) {
            if ((mask >> i & 1) != reduced)
                continue;
            in_order &= i == placed;
            order[placed++] = i;
        }
    }
    out->as_reals = !value_is_float(x) && (out->how == L2 || out->how >= LOG_SUM);
    if (in_order && !out->as_reals)
        return NULL;
    TRY(op_temporary(c, x->dtype, x->rank, x->dims, &moved));
    walk_transpose(moved->cells, x->cells, x->rank, x->dims, order);
    for (size_t i = 0; out->as_reals && i < x->count; i++)
        moved->cells[i].real = value_real(moved, i);
    out->x = *moved;
    return NULL;
}

static void reduce_line(const void *context, size_t line)
{
    const lines *all = context;
    const op_cell *x = all->x.cells + line * all->length;
    if (!value_is_float(&all->x) && !all->as_reals) {
        all->y->i64[line] = integer_reduce(all->how, all->x.dtype, x, all->length);
        return;
    }
    op_cell result = {real_reduce(all->how, &x->real, all->length)};
    if (all->as_reals)
        result.integer = value_integer(&(op_value){.dtype = PLUMB_FLOAT64, .cells = &result}, 0);
    all->y->cells[line] = result;
}

static plumb_error *reduce_reference(op_call *c)
{
    lines all;
    TRY(lines_of(c, &all));
    walk_each(c->out[0].count, all.length, reduce_line, &all);
    return NULL;
}

static plumb_error *reduce_symbolic(op_call *c)
{
    lines all;
    TRY(lines_of(c, &all));
    for (size_t line = 0; line < c->out[0].count; line++) {
        int64_t total = all.how == PRODUCT;
        for (size_t i = 0; i < all.length; i++)
            total = (all.how == PRODUCT ? dim_mul : dim_add)(c->dims, total,
                                                             all.x.i64[line * all.length + i]);
        c->out[0].i64[line] = total;
    }
    return NULL;
}

static plumb_error *arg_shape(op_call *c)
{
    int axis;
    TRY(op_axis(op_int(c, "axis", 0), c->in[0].rank, &axis));
    if (c->in[0].dims[axis] == 0)
        return error_invalid("axis %d is empty, so there is nothing to choose", axis);
    reduced_shape(c, 1U << axis);
    return NULL;
}

/* Positive if `a` is the better. A NaN wins either way, as it does in ReduceMax and ReduceMin. */
static int arg_order(const op_value *x, int sign, op_cell a, op_cell b)
{
    bool has_nan = value_is_float(x) && (isnan(a.real) || isnan(b.real));
    return (has_nan ? 1 : sign) * cell_order(x->dtype, a, b);
}

static plumb_error *arg_reference(op_call *c)
{
    const op_value *x = c->in;
    op_split s = op_split_at(x, op_checked_axis(op_int(c, "axis", 0), x->rank));
    int sign = *(const reduction *)c->def->data == LARGEST ? 1 : -1;
    int needed = op_int(c, "select_last_index", 0) ? 0 : 1;
    for (size_t line = 0; line < c->out[0].count; line++) {
        const op_cell *first = x->cells + line / s.inner * s.length * s.inner + line % s.inner;
        size_t best = 0;
        for (size_t i = 1; i < s.length; i++)
            if (arg_order(x, sign, first[i * s.inner], first[best * s.inner]) >= needed)
                best = i;
        c->out[0].i64[line] = (int64_t)best;
    }
    return NULL;
}

static plumb_error *running_shape(op_call *c)
{
    int64_t given;
    int axis;
    TRY(op_scalar(c, 1, 0, &given));
    if (dim_known(given))
        TRY(op_axis(given, c->in[0].rank, &axis));
    return op_shape_like_input(c);
}

static plumb_error *running_reference(op_call *c)
{
    const op_value *x = c->in;
    op_split s = op_split_at(x, op_checked_axis(*c->in[1].i64, x->rank));
    bool product = *(const reduction *)c->def->data == PRODUCT, real = value_is_float(x);
    bool exclusive = op_int(c, "exclusive", 0), reverse = op_int(c, "reverse", 0);
    for (size_t line = 0; line < s.outer * s.inner; line++) {
        op_cell total = real ? (op_cell){product} : (op_cell){.integer = product};
        for (size_t i = 0; i < s.length; i++) {
            size_t at = (line / s.inner * s.length + (reverse ? s.length - 1 - i : i)) * s.inner +
                        line % s.inner;
            op_cell before = total;
            uint64_t a = (uint64_t)total.integer, b = (uint64_t)x->cells[at].integer;
            if (real)
                total.real = product ? total.real * x->f64[at] : total.real + x->f64[at];
            else
                total.integer = (int64_t)(product ? a * b : a + b);
            c->out[0].cells[at] = exclusive ? before : total;
        }
    }
    return NULL;
}

#define HOW(how) (&(const reduction){how})
/* From opset `since` on, the axes are an input. */
#define REDUCE(name, since, type, how, symbolic) \
    {name, 1,        type ">" type, "axes:I keepdims:i", reduce_shape, reduce_reference, \
     0,    HOW(how), symbolic}, \
    { \
        name, since, type "l?>" type, "keepdims:i noop_with_empty_axes:i", reduce_shape, \
            reduce_reference, 0, HOW(how), symbolic \
    }

const op_def reduce_rows[] = {
    {"ArgMax", 1, "N>l", "axis:i keepdims:i select_last_index:i", arg_shape, arg_reference, 0,
     HOW(LARGEST)},
    {"ArgMin", 1, "N>l", "axis:i keepdims:i select_last_index:i", arg_shape, arg_reference, 0,
     HOW(SMALLEST)},
    {"CumProd", 26, "Nx>N", "exclusive:i reverse:i", running_shape, running_reference, 0,
     HOW(PRODUCT)},
    {"CumSum", 11, "Nx>N", "exclusive:i reverse:i", running_shape, running_reference, OP_NO_FLOAT16,
     HOW(SUM)},
    {"CumSum", 14, "Nx>N", "exclusive:i reverse:i", running_shape, running_reference, 0, HOW(SUM)},
    REDUCE("ReduceL1", 18, "N", L1, NULL),
    REDUCE("ReduceL2", 18, "N", L2, NULL),
    REDUCE("ReduceLogSum", 18, "N", LOG_SUM, NULL),
    REDUCE("ReduceLogSumExp", 18, "N", LOG_SUM_EXP, NULL),
    REDUCE("ReduceMax", 18, "T", LARGEST, NULL),
    REDUCE("ReduceMean", 18, "N", MEAN, NULL),
    REDUCE("ReduceMin", 18, "T", SMALLEST, NULL),
    REDUCE("ReduceProd", 18, "N", PRODUCT, reduce_symbolic),
    REDUCE("ReduceSum", 13, "N", SUM, reduce_symbolic),
    REDUCE("ReduceSumSquare", 18, "N", SQUARES, NULL),
    {0},
};
