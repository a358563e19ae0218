/* From one type to another. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "ops/rows/common.h"

static plumb_error *cast_shape(op_call *c)
{
    TRY(op_dtype_from(c, "to", c->in[1].dtype));
    return op_shape_like_input(c);
}

double saturate_float(plumb_dtype dtype, double value)
{
    long double lowest, highest;
    /* The type has no NaN, and ONNX's tests expect this in its place. */
    if (dtype == PLUMB_FLOAT4E2M1 && isnan(value))
        return -0.0;
    dtype_limits(dtype, &lowest, &highest);
    return fabs(value) > highest ? copysign((double)highest, value) : value;
}

/* float8e8m0 holds powers of two, and neither zero nor a sign. */
static double to_power(const op_call *c, double value)
{
    enum { UP, DOWN, NEAREST };
    int mode = op_choice(c, "round_mode"), exponent;
    bool saturate = op_int(c, "saturate", 1);
    double fraction = frexp(fabs(value), &exponent), power = fabs(value);
    if (isfinite(value) && value != 0)
        power =
            ldexp(1, exponent - (mode == DOWN || (mode == UP ? fraction == 0.5 : fraction < 0.75)));
    if (power < 0x1p-127 || power > 0x1p127)
        return saturate ? fmin(fmax(power, 0x1p-127), 0x1p127) : NAN;
    return power;
}

/* A cast to 8 bits or fewer quantizes, which is its meaning and no error of rounding. */
static void round_if_small(const op_call *c, op_value *y)
{
    bool saturate = op_int(c, "saturate", 1);
    if (!value_is_float(y) || dtype_of(y->dtype)->bits > 8)
        return;
    for (size_t i = 0; i < y->count; i++) {
        if (y->dtype == PLUMB_FLOAT8E8M0)
            y->f64[i] = to_power(c, y->f64[i]);
        else if (saturate)
            y->f64[i] = saturate_float(y->dtype, y->f64[i]);
    }
    value_round(y);
}

static void cast_to_float(const op_call *c, const op_value *x, op_value *y)
{
    /* Going through a double would round twice. */
    bool direct = y->dtype == PLUMB_FLOAT32 && x->dtype == PLUMB_INT64 && !c->unrounded;
    for (size_t i = 0; i < y->count; i++)
        y->f64[i] = direct ? (float)x->i64[i] : value_real(x, i);
    round_if_small(c, y);
}

static void cast_to_integer(const op_value *x, op_value *y)
{
    for (size_t i = 0; i < y->count; i++) {
        double real = value_real(x, i);
        if (y->dtype == PLUMB_BOOL)
            y->i64[i] = real != 0;
        else if (value_is_float(x) && y->dtype == PLUMB_UINT64 && real >= 0x1p63 && real < 0x1p64)
            y->i64[i] = (int64_t)(uint64_t)real;
        else
            y->i64[i] = value_integer(x, i);
    }
}

plumb_error *cell_from_text(op_call *c, const void *text, size_t size, op_cell *out)
{
    plumb_string *string;
    TRY(ARENA_NEW(c->lasting, string, 1));
    *string = (plumb_string){arena_text(c->lasting, text, size), size};
    out->text = string;
    return string->data ? NULL : error_no_memory();
}

static plumb_error *cast_to_text(op_call *c, const op_value *x, size_t i, buffer *text)
{
    buffer_clear(text);
    if (!value_is_float(x))
        buffer_printf(text, x->dtype == PLUMB_UINT64 ? "%" PRIu64 : "%" PRId64, x->i64[i]);
    else if (isnan(x->f64[i]))
        buffer_puts(text, "NaN");
    else if (isinf(x->f64[i]))
        buffer_puts(text, x->f64[i] < 0 ? "-INF" : "INF");
    else
        buffer_printf(text, "%.8g", x->f64[i]);
    TRY(buffer_error(text));
    return cell_from_text(c, text->data, text->size, &c->out[0].cells[i]);
}

static plumb_error *cast_from_text(op_call *c, size_t i)
{
    plumb_string given = cell_text(c->in[0].cells[i]);
    const char *text = arena_text(c->scratch, given.data, given.size);
    op_value *y = c->out;
    long double number;
    if (!text)
        return error_no_memory();
    if (!text_to_number(text, &number) ||
        (!value_is_float(y) && !(number >= -0x1p63L && number < 0x1p64L)))
        return error_invalid("'%.64s' is not a number that %s holds", text,
                             plumb_dtype_name(y->dtype));
    if (value_is_float(y))
        y->f64[i] = (double)number;
    else if (y->dtype == PLUMB_BOOL)
        y->i64[i] = number != 0;
    else
        y->i64[i] = number < 0 ? (int64_t)number : (int64_t)(uint64_t)number;
    return NULL;
}

static plumb_error *cast_strings(op_call *c)
{
    buffer text = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; i < c->out[0].count && !err; i++)
        err = c->in[0].dtype == PLUMB_STRING ? cast_from_text(c, i)
                                             : cast_to_text(c, c->in, i, &text);
    buffer_free(&text);
    round_if_small(c, c->out);
    return err;
}

static plumb_error *cast_reference(op_call *c)
{
    op_value *x = c->in, *y = c->out;
    if (x->dtype == y->dtype ||
        (value_is_float(x) && value_is_float(y) && dtype_of(y->dtype)->bits > 8))
        memcpy(y->cells, x->cells, y->count * sizeof *y->cells);
    else if (x->dtype == PLUMB_STRING || y->dtype == PLUMB_STRING)
        return cast_strings(c);
    else if (value_is_float(y))
        cast_to_float(c, x, y);
    else
        cast_to_integer(x, y);
    return NULL;
}

/* A size is taken to fit in 32 bits. */
static plumb_error *cast_symbolic(op_call *c)
{
    plumb_dtype dtype = c->out[0].dtype;
    bool keeps = dtype == PLUMB_INT64 || dtype == PLUMB_INT32;
    for (size_t i = 0; i < c->out[0].count; i++) {
        int64_t size = c->in[0].i64[i];
        bool fits = dtype == PLUMB_INT64 || !dim_known(size) || size == (int32_t)size;
        c->out[0].i64[i] = keeps && fits ? size : DIM_UNKNOWN;
    }
    return NULL;
}

static plumb_error *bit_cast_shape(op_call *c)
{
    TRY(cast_shape(c));
    plumb_dtype from = c->in[0].dtype, to = c->out[0].dtype;
    if (to == PLUMB_STRING || from == PLUMB_STRING ||
        (from && dtype_of(from)->bits != dtype_of(to)->bits))
        return error_invalid("%s and %s are not numbers of one width", plumb_dtype_name(from),
                             plumb_dtype_name(to));
    return NULL;
}

static plumb_error *bit_cast_reference(op_call *c)
{
    op_value reread = value_type(c->out);
    plumb_tensor *bytes;
    TRY(value_to_tensor(c->in, c->in[0].dtype, &bytes));
    TRY(tensor_keep(c->scratch, bytes));
    TRY(tensor_view(reread.dtype, bytes->rank, bytes->dims, &bytes->source, &reread.stored));
    value_read(&reread, 0, c->out[0].count, c->out[0].cells);
    c->out[0].stored = reread.stored; /* It keeps the bits of a NaN. */
    return NULL;
}

#define ROUNDING "saturate:i round_mode:up|down|nearest"

const op_def cast_rows[] = {
    {"BitCast", 26, "T>_", "to:i!", bit_cast_shape, bit_cast_reference, OP_ANY_RANK},
    {"Cast", 6, "T>_", "to:i! " ROUNDING, cast_shape, cast_reference, OP_ANY_RANK, NULL,
     cast_symbolic},
    {"CastLike", 15, "TU>U", ROUNDING, cast_shape, cast_reference, OP_ANY_RANK, .stored = 1 << 1},
    {0},
};
