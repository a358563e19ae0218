/* Functions of two or more elements, with broadcasting. */
#include "ops/rule.h"
#include "ops/walk.h"

typedef struct {
    line_function *real, *integer;
    line_function *natural; /* For uint64. NULL if `integer` serves. */
    int64_t (*on_sizes)(dim_table *table, int64_t a, int64_t b);
} binary;

/* The commonest steps get loops of their own, which the compiler vectorises. */
#define LINE(name, type, member, result) \
    static inline op_cell name##_of(op_cell left, op_cell right) \
    { \
        type a = (type)left.member, b = (type)right.member; \
        return (op_cell){result}; \
    } \
    static void name(const walk_line *line) \
    { \
        const op_cell *a = line->in[0], *b = line->in[1]; \
        op_cell *out = line->out; \
        ptrdiff_t count = (ptrdiff_t)line->count, left = line->step[0], right = line->step[1]; \
        if (left == 1 && right == 1) \
            for (ptrdiff_t i = 0; i < count; i++) \
                out[i] = name##_of(a[i], b[i]); \
        else \
            for (ptrdiff_t i = 0; i < count; i++) \
                out[i] = name##_of(a[i * left], b[i * right]); \
    }
#define REAL(name, result) LINE(name, double, real, .real = (result))
#define REAL_TEST(name, result) LINE(name, double, real, .integer = (result))
#define SIGNED(name, result) LINE(name, int64_t, integer, .integer = (result))
#define NATURAL(name, result) LINE(name, uint64_t, integer, .integer = (int64_t)(result))

/* The divisor is not 0. With -1 the quotient could overflow. */
static int64_t remainder_of(int64_t a, int64_t b, bool like_divisor)
{
    int64_t rest = b == -1 ? 0 : a % b;
    return like_divisor && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t power_of(int64_t base, int64_t exponent)
{
    uint64_t result = 1, factor = (uint64_t)base;
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    for (uint64_t left = exponent < 0 ? -(uint64_t)exponent : (uint64_t)exponent; left; left /= 2) {
        result *= left & 1 ? factor : 1;
        factor *= factor;
    }
    return (int64_t)result;
}

typedef const plumb_string *text_pointer;

static bool same_text(text_pointer a, text_pointer b)
{
    plumb_string x = cell_text((op_cell){.text = a}), y = cell_text((op_cell){.text = b});
    return x.size == y.size && memcmp(x.data, y.data, x.size) == 0;
}

/* clang-format off */
REAL(real_add, a + b)
REAL(real_sub, a - b)
REAL(real_mul, a * b)
REAL(real_div, a / b)
REAL(real_fmod, fmod(a, b))
REAL(real_pow, b == 2 ? a * a : pow(a, b))
REAL(real_max, a > b || isnan(a) ? a : b)
REAL(real_min, a < b || isnan(a) ? a : b)
REAL(real_prelu, a < 0 ? a * b : a)
REAL_TEST(real_equal, a == b)
REAL_TEST(real_less, a < b)
REAL_TEST(real_at_most, a <= b)
REAL_TEST(real_greater, a > b)
REAL_TEST(real_at_least, a >= b)
SIGNED(signed_div, b == -1 ? (int64_t)-(uint64_t)a : a / b)
SIGNED(signed_mod, remainder_of(a, b, true))
SIGNED(signed_fmod, remainder_of(a, b, false))
SIGNED(signed_pow, power_of(a, b))
SIGNED(signed_max, MAX(a, b))
SIGNED(signed_min, MIN(a, b))
SIGNED(signed_prelu, a < 0 ? (int64_t)((uint64_t)a * (uint64_t)b) : a)
SIGNED(signed_less, a < b)
SIGNED(signed_at_most, a <= b)
SIGNED(signed_greater, a > b)
SIGNED(signed_at_least, a >= b)
NATURAL(bits_add, a + b)
NATURAL(bits_sub, a - b)
NATURAL(bits_mul, a * b)
NATURAL(bits_and, a & b)
NATURAL(bits_or, a | b)
NATURAL(bits_xor, a ^ b)
NATURAL(bits_left, b < 64 ? a << b : 0)
NATURAL(bits_right, b < 64 ? a >> b : 0)
NATURAL(bits_equal, a == b)
NATURAL(natural_div, a / b)
NATURAL(natural_mod, a % b)
NATURAL(natural_max, MAX(a, b))
NATURAL(natural_min, MIN(a, b))
NATURAL(natural_prelu, ((void)b, a))
NATURAL(natural_less, a < b)
NATURAL(natural_at_most, a <= b)
NATURAL(natural_greater, a > b)
NATURAL(natural_at_least, a >= b)
LINE(text_equal, text_pointer, text, .integer = same_text(a, b))
/* clang-format on */

static void combine(op_value *out, const op_value *a, const op_value *b, line_function *line)
{
    walk_broadcast(out, (const op_value *[]){a, b}, 2, line, NULL);
}

static plumb_error *combine_all(op_call *c, const binary *row)
{
    line_function *line = value_is_float(c->in) ? row->real : row->integer;
    if (c->in[0].dtype == PLUMB_UINT64 && row->natural)
        line = row->natural;
    if (c->inputs == 1)
        walk_expand(c->out, c->in);
    for (size_t i = 1; i < c->inputs; i++)
        combine(c->out, i == 1 ? c->in : c->out, &c->in[i], line);
    return NULL;
}

static plumb_error *binary_reference(op_call *c)
{
    return combine_all(c, c->def->data);
}

static plumb_error *check_divisor(const op_value *divisor)
{
    for (size_t i = 0; !value_is_float(divisor) && i < divisor->count; i++)
        if (!divisor->i64[i])
            return error_invalid("it divides an integer by zero; if the divisor is an input, give "
                                 "that a range with --val-range or --infer-inputs");
    return NULL;
}

static plumb_error *div_reference(op_call *c)
{
    TRY(check_divisor(&c->in[1]));
    return binary_reference(c);
}

static plumb_error *mod_shape(op_call *c)
{
    if (value_is_float(c->in) && !op_int(c, "fmod", 0))
        return error_invalid("floating-point inputs need the attribute fmod=1");
    return op_shape_broadcast(c);
}

static plumb_error *mod_reference(op_call *c)
{
    TRY(check_divisor(&c->in[1]));
    return combine_all(
        c, &(binary){real_fmod, op_int(c, "fmod", 0) ? signed_fmod : signed_mod, natural_mod});
}

static plumb_error *as_reals(op_call *c, op_value **value)
{
    const op_value *given = *value;
    if (value_is_float(given))
        return NULL;
    TRY(op_temporary(c, PLUMB_FLOAT64, given->rank, given->dims, value));
    for (size_t i = 0; i < given->count; i++)
        (*value)->f64[i] = value_real(given, i);
    return NULL;
}

static plumb_error *pow_reference(op_call *c)
{
    op_value *base = &c->in[0], *exponent = &c->in[1], reals = c->out[0];
    if (!value_is_float(base) && !value_is_float(exponent)) {
        combine(c->out, base, exponent, signed_pow);
        return NULL;
    }
    TRY(as_reals(c, &base));
    TRY(as_reals(c, &exponent));
    combine(c->out, base, exponent, real_pow);
    reals.dtype = PLUMB_FLOAT64;
    for (size_t i = 0; !value_is_float(c->out) && i < reals.count; i++)
        c->out[0].cells[i].integer = value_integer(&reals, i);
    return NULL;
}

static plumb_error *mean_reference(op_call *c)
{
    TRY(binary_reference(c));
    for (size_t i = 0; i < c->out[0].count; i++)
        c->out[0].f64[i] /= (double)c->inputs;
    return NULL;
}

static plumb_error *equal_reference(op_call *c)
{
    return combine_all(
        c, &(binary){real_equal, c->in[0].dtype == PLUMB_STRING ? text_equal : bits_equal});
}

static plumb_error *shift_reference(op_call *c)
{
    return combine_all(c, &(binary){NULL, op_choice(c, "direction") ? bits_right : bits_left});
}

static plumb_error *prelu_shape(op_call *c)
{
    TRY(op_need_broadcast(c, 1, c->in[0].rank, c->in[0].dims));
    return op_shape_like_input(c);
}

static void choose_line(const walk_line *line)
{
    for (ptrdiff_t i = 0; i < (ptrdiff_t)line->count; i++) {
        int from = line->in[0][i * line->step[0]].integer ? 1 : 2;
        line->out[i] = line->in[from][i * line->step[from]];
    }
}

static plumb_error *where_reference(op_call *c)
{
    walk_broadcast(c->out, (const op_value *[]){c->in, c->in + 1, c->in + 2}, 3, choose_line, NULL);
    return NULL;
}

/* Div cuts towards zero, which is dim_div only for what is not negative. */
static int64_t sizes_div(dim_table *table, int64_t a, int64_t b)
{
    return dim_at_least(table, a, 0) && dim_at_least(table, b, 0) ? dim_div(table, a, b)
                                                                  : DIM_UNKNOWN;
}

static int64_t sizes_less(dim_table *table, int64_t a, int64_t b)
{
    if (dim_at_least(table, a, b))
        return 0;
    return dim_at_least(table, b, dim_add(table, a, 1)) ? 1 : DIM_UNKNOWN;
}

static int64_t sizes_greater(dim_table *table, int64_t a, int64_t b)
{
    return sizes_less(table, b, a);
}

static int64_t sizes_equal(dim_table *table, int64_t a, int64_t b)
{
    if (dim_same(a, b))
        return 1;
    return sizes_less(table, a, b) == 1 || sizes_less(table, b, a) == 1 ? 0 : DIM_UNKNOWN;
}

static plumb_error *binary_symbolic(op_call *c)
{
    const binary *row = c->def->data;
    op_value *out = c->out, *other;
    TRY(op_temporary(c, PLUMB_INT64, out->rank, out->dims, &other));
    walk_expand(out, c->in);
    for (size_t k = 1; k < c->inputs; k++) {
        walk_expand(other, &c->in[k]);
        for (size_t i = 0; i < out->count; i++)
            out->i64[i] = row->on_sizes(c->dims, out->i64[i], other->i64[i]);
    }
    return NULL;
}

#define ROW(name, since, types, kernel, flags, ...) \
    { \
        name, since, types, NULL, op_shape_broadcast, kernel, flags, &(const binary) \
        { \
            __VA_ARGS__ \
        } \
    }
#define SIZES_ROW(name, since, types, kernel, flags, ...) \
    {name, \
     since, \
     types, \
     NULL, \
     op_shape_broadcast, \
     kernel, \
     flags, \
     &(const binary){__VA_ARGS__}, \
     binary_symbolic}

const op_def binary_rows[] = {
    SIZES_ROW("Add", 7, "NN>N", binary_reference, OP_COMMUTES, real_add, bits_add, NULL, dim_add),
    ROW("And", 7, "bb>b", binary_reference, OP_COMMUTES, NULL, bits_and),
    {"BitShift", 11, "II>I", "direction:LEFT|RIGHT!", op_shape_broadcast, shift_reference},
    ROW("BitwiseAnd", 18, "II>I", binary_reference, OP_COMMUTES, NULL, bits_and),
    ROW("BitwiseOr", 18, "II>I", binary_reference, OP_COMMUTES, NULL, bits_or),
    ROW("BitwiseXor", 18, "II>I", binary_reference, OP_COMMUTES, NULL, bits_xor),
    SIZES_ROW("Div", 7, "NN>N", div_reference, 0, real_div, signed_div, natural_div, sizes_div),
    SIZES_ROW("Equal", 7, "TT>b", equal_reference, OP_COMMUTES, .on_sizes = sizes_equal),
    SIZES_ROW("Greater", 7, "NN>b", binary_reference, 0, real_greater, signed_greater,
              natural_greater, sizes_greater),
    ROW("GreaterOrEqual", 12, "NN>b", binary_reference, 0, real_at_least, signed_at_least,
        natural_at_least),
    SIZES_ROW("Less", 7, "NN>b", binary_reference, 0, real_less, signed_less, natural_less,
              sizes_less),
    ROW("LessOrEqual", 12, "NN>b", binary_reference, 0, real_at_most, signed_at_most,
        natural_at_most),
    SIZES_ROW("Max", 6, "N*>N", binary_reference, OP_COMMUTES, real_max, signed_max, natural_max,
              dim_max),
    ROW("Mean", 6, "F*>F", mean_reference, OP_COMMUTES, real_add),
    SIZES_ROW("Min", 6, "N*>N", binary_reference, OP_COMMUTES, real_min, signed_min, natural_min,
              dim_min),
    {"Mod", 10, "NN>N", "fmod:i", mod_shape, mod_reference},
    SIZES_ROW("Mul", 7, "NN>N", binary_reference, OP_COMMUTES, real_mul, bits_mul, NULL, dim_mul),
    ROW("Or", 7, "bb>b", binary_reference, OP_COMMUTES, NULL, bits_or),
    {"Pow", 7, "FF>F", NULL, op_shape_broadcast, pow_reference},
    {"Pow", 12, "NM>N", NULL, op_shape_broadcast, pow_reference},
    {"PRelu", 7, "NN>N", NULL, prelu_shape, binary_reference, 0,
     &(const binary){real_prelu, signed_prelu, natural_prelu}},
    SIZES_ROW("Sub", 7, "NN>N", binary_reference, 0, real_sub, bits_sub, NULL, dim_sub),
    ROW("Sum", 6, "F*>F", binary_reference, OP_COMMUTES, real_add),
    {"Where", 9, "bTT>T", NULL, op_shape_broadcast, where_reference, OP_MOVES},
    ROW("Xor", 7, "bb>b", binary_reference, OP_COMMUTES, NULL, bits_xor),
    {0},
};
