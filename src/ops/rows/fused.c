/* The other fusions that ONNX Runtime's transformer optimizer writes. */
#include "ops/rows/heads.h"

static plumb_error *biased_shape(op_call *c)
{
    TRY(op_need_rank(c, 0, 1, OP_MAX_RANK));
    TRY(op_need_shape(c, 1, DIMS(c->in[0].dims[c->in[0].rank - 1])));
    return op_shape_like_input(c);
}

static void gelu_line(const walk_line *line)
{
    double (*const *function)(double) = line->context;
    for (size_t i = 0; i < line->count; i++)
        line->out[i].real = (*function)(line->out[i].real);
}

static plumb_error *biased_gelu_reference(op_call *c)
{
    walk_expand(c->out, c->in);
    add_bias(c->out, &c->in[1]);
    walk_broadcast(c->out, NULL, 0, gelu_line, c->def->data);
    return NULL;
}

typedef struct {
    op_value *y;
    const op_value *scale, *shift;
    double epsilon;
    bool centred;
} last_axis;

static void normalize_row(const void *context, size_t row)
{
    const last_axis *all = context;
    size_t size = all->scale->count;
    double *y = all->y->f64 + row * size, mean;
    normalize_line(y, y, size, all->epsilon, all->centred ? &mean : NULL);
    for (size_t i = 0; i < size; i++)
        y[i] =
            y[i] * all->scale->f64[i] + (all->shift && all->shift->cells ? all->shift->f64[i] : 0);
}

/* Normalizes the first output in place, after a copy to `sum` if that is wanted. */
static void normalize_output(op_call *c, const op_value *scale, const op_value *shift,
                             op_value *sum)
{
    last_axis all = {c->out, scale, shift, op_real(c, "epsilon", 1e-12F), shift != NULL};
    if (sum->cells)
        value_read(c->out, 0, sum->count, sum->cells);
    if (c->out[0].count)
        walk_each(op_count(c->out, 0, c->out[0].rank - 1),
                  (size_t)c->out[0].dims[c->out[0].rank - 1], normalize_row, &all);
}

static plumb_error *skip_shape(op_call *c)
{
    const op_value *x = c->in;
    if (op_wants(c, 1) || op_wants(c, 2))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference lacks its outputs for training");
    TRY(op_need_rank(c, 0, 2, 3));
    TRY(op_need_broadcast(c, 1, x->rank, x->dims));
    for (size_t i = 2; i < c->inputs; i++)
        TRY(op_need_shape(c, i, DIMS(x->dims[x->rank - 1])));
    op_set_shape(c->out, x->rank, x->dims);
    if (op_wants(c, 3))
        op_set_shape(&c->out[3], x->rank, x->dims);
    return NULL;
}

static plumb_error *skip_reference(op_call *c)
{
    bool centred = op_letter_count(c->def, false) == 5;
    walk_expand(c->out, c->in);
    add_bias(c->out, &c->in[1]);
    add_bias(c->out, &c->in[centred ? 4 : 3]);
    normalize_output(c, &c->in[2], centred ? &c->in[3] : NULL, &c->out[3]);
    return NULL;
}

enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, SHIFT, MASK, POSITIONS };

static plumb_error *embed_shape(op_call *c)
{
    const int64_t *ids = c->in[IDS].dims;
    int64_t size = c->in[WORD_TABLE].dims[1];
    TRY(op_need_rank(c, IDS, 2, 2));
    TRY(op_need_shape(c, SEGMENTS, 2, ids));
    TRY(op_need_shape(c, MASK, 2, ids));
    TRY(op_need_broadcast(c, POSITIONS, 2, ids));
    for (size_t i = WORD_TABLE; i <= SEGMENT_TABLE; i++)
        TRY(op_need_shape(c, i, DIMS(DIM_UNKNOWN, size)));
    TRY(op_need_shape(c, SCALE, DIMS(size)));
    TRY(op_need_shape(c, SHIFT, DIMS(size)));
    if (op_given(c, SEGMENTS) != op_given(c, SEGMENT_TABLE))
        return error_invalid("it needs both the segments and their table, or neither");
    op_set_shape(c->out, DIMS(ids[0], ids[1], size));
    op_set_shape(&c->out[1], 1, ids);
    if (op_wants(c, 2))
        op_set_shape(&c->out[2], 3, c->out[0].dims);
    return NULL;
}

static plumb_error *embed_reference(op_call *c)
{
    size_t length = (size_t)c->in[IDS].dims[1], size = c->in[SCALE].count;
    const op_value *positions = &c->in[POSITIONS];
    double *row;
    TRY(op_doubles(c, size, &row));
    for (size_t token = 0; token < c->in[IDS].count; token++) {
        int64_t indices[] = {c->in[IDS].i64[token],
                             positions->cells ? positions->i64[token % positions->count]
                                              : (int64_t)(token % length),
                             op_given(c, SEGMENTS) ? c->in[SEGMENTS].i64[token] : 0};
        for (size_t i = 0; i < 3 && op_given(c, WORD_TABLE + i); i++) {
            TRY(op_index(indices[i], c->in[WORD_TABLE + i].dims[0], &indices[i]));
            value_read(&c->in[WORD_TABLE + i], (size_t)indices[i] * size, size, (op_cell *)row);
            for (size_t k = 0; k < size; k++)
                c->out[0].f64[token * size + k] += row[k];
        }
        c->out[1].i64[token / length] += op_given(c, MASK) && c->in[MASK].i64[token] == 1;
    }
    normalize_output(c, &c->in[SCALE], &c->in[SHIFT], &c->out[2]);
    return NULL;
}

/* A weight of (N, K), in blocks along K, with several numbers to a byte. */
typedef struct {
    const op_value *in;
    size_t bits, block, blocks;
} packed_weight;

static plumb_error *read_packing(op_call *c, packed_weight *out)
{
    int64_t bits = op_int(c, "bits", 4), block = op_int(c, "block_size", 0);
    if (op_given(c, 4) || (bits != 2 && bits != 4 && bits != 8))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the reference has 2, 4 and 8 bits, and no g_idx");
    if (block < 16 || block > INT32_MAX || block % 4 || op_int(c, "K", 0) < 0)
        return error_invalid("'block_size' must be a power of two from 16 on, and 'K' a size");
    *out = (packed_weight){c->in, (size_t)bits, (size_t)block,
                           (size_t)dim_div_up(c->dims, op_int(c, "K", 0), block)};
    return NULL;
}

static plumb_error *need_count(op_call *c, size_t input, size_t a_column)
{
    int64_t count = dim_product(c->dims, c->in[input].dims, c->in[input].rank);
    return op_given(c, input) ? op_unify("an input's size and what the attributes call for", &count,
                                         dim_mul(c->dims, op_int(c, "N", 0), (int64_t)a_column))
                              : NULL;
}

static plumb_error *packed_shape(op_call *c)
{
    op_value *y = c->out;
    packed_weight w = {0};
    TRY(read_packing(c, &w));
    TRY(op_need_rank(c, 0, 1, OP_MAX_RANK));
    TRY(op_shape_like_input(c));
    TRY(op_unify("'K' and the input's last size", &y->dims[y->rank - 1], op_int(c, "K", 0)));
    y->dims[y->rank - 1] = op_int(c, "N", 0);
    TRY(need_count(c, 1, w.blocks * (w.block * w.bits / 8)));
    TRY(need_count(c, 2, w.blocks));
    TRY(need_count(c, 3, value_is_float(&c->in[3]) ? w.blocks : (w.blocks * w.bits + 7) / 8));
    return op_need_shape(c, 5, DIMS(op_int(c, "N", 0)));
}

static double packed_number(const op_value *bytes, size_t first_byte, size_t index, size_t bits)
{
    op_cell byte = {0};
    value_read(bytes, first_byte + index * bits / 8, 1, &byte);
    return (double)(byte.integer >> (index * bits % 8) & ((1 << bits) - 1));
}

static void read_packed(const matrix *self, size_t batch, size_t row, size_t column, size_t count,
                        double *out)
{
    const packed_weight *w = self->context;
    const op_value *zeros = &w->in[3];
    (void)batch;
    for (size_t k = column; k < column + count; k++) {
        size_t block = k / w->block;
        double zero = 1 << (w->bits - 1);
        if (value_is_float(zeros))
            zero = zeros->f64[row * w->blocks + block];
        else if (zeros->cells)
            zero = packed_number(zeros, row * ((w->blocks * w->bits + 7) / 8), block, w->bits);
        *out++ = (packed_number(&w->in[1], row * w->blocks * w->block * w->bits / 8, k, w->bits) -
                  zero) *
                 w->in[2].f64[row * w->blocks + block];
    }
}

static plumb_error *packed_reference(op_call *c)
{
    size_t columns = (size_t)op_int(c, "N", 1), depth = (size_t)op_int(c, "K", 0);
    packed_weight w;
    TRY(read_packing(c, &w));
    add_bias(c->out, &c->in[5]);
    return gemm(&(gemm_job){1,
                            c->out[0].count / columns,
                            columns,
                            depth,
                            {.value = c->in, depth},
                            {read_packed, &w, .transposed = true},
                            c->out[0].f64});
}

static double (*const exact)(double) = gelu, (*const by_tanh)(double) = gelu_by_tanh;

const op_def fused_rows[] = {
    {"com.microsoft:BiasGelu", 1, "FF>F", NULL, biased_shape, biased_gelu_reference, 0, &exact},
    {"com.microsoft:EmbedLayerNormalization", 1, "ii?FFF?FFi?i?>Fi?F?",
     "epsilon:f mask_index_type:i", embed_shape, embed_reference, .stored = 7 << WORD_TABLE},
    {"com.microsoft:FastGelu", 1, "FF?>F", NULL, biased_shape, biased_gelu_reference, 0, &by_tanh},
    {"com.microsoft:MatMulNBits", 1, "FuFN?i?F?>F",
     "K:i! N:i! accuracy_level:i bits:i block_size:i!", packed_shape, packed_reference,
     .stored = 1 << 1},
    {"com.microsoft:SkipLayerNormalization", 1, "FFFF?F?>Ff?f?F?", "epsilon:f", skip_shape,
     skip_reference},
    {"com.microsoft:SkipSimplifiedLayerNormalization", 1, "FFFF?>Ff?f?F?", "epsilon:f", skip_shape,
     skip_reference},
    {0},
};
