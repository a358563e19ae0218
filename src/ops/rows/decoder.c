/* Rotary embeddings, and attention with a recurrent state. */
#include "ops/rows/heads.h"

/* Where the two forms of the operator have the tables and the positions. */
typedef struct {
    size_t tables, positions;
} rotary_inputs;

static plumb_error *rotary_layout(op_call *c, op_value *shape, int64_t *pairs)
{
    const rotary_inputs *at = c->def->data;
    const op_value *table = &c->in[at->tables];
    int rank = op_given(c, at->positions) ? 2 : 3;
    int64_t heads = op_int(c, "num_heads", 0), turned = op_int(c, "rotary_embedding_dim", 0);
    TRY(op_need_rank(c, at->tables, rank, rank));
    TRY(op_need_shape(c, at->tables + 1, rank, table->dims));
    if (!heads && c->in[0].rank == 3 && at->positions == 1)
        TRY(op_divide(c, "the hidden size", c->in[0].dims[2], dim_mul(c->dims, 2, table->dims[1]),
                      &heads));
    TRY(heads_shape(c, 0, heads, shape));
    TRY(op_divide(c, "the size that is turned", turned ? turned : shape->dims[3], 2, pairs));
    if (turned < 0 || (dim_known(shape->dims[3]) && turned > shape->dims[3]) ||
        (dim_known(table->dims[rank - 1]) && *pairs > table->dims[rank - 1]))
        return error_invalid("it turns more elements than a head or the tables have");
    return rank == 3 ? op_need_shape(c, at->tables, DIMS(shape->dims[0], shape->dims[2], *pairs))
                     : NULL;
}

static plumb_error *rotary_shape(op_call *c)
{
    size_t positions = ((const rotary_inputs *)c->def->data)->positions;
    op_value shape;
    int64_t pairs;
    TRY(rotary_layout(c, &shape, &pairs));
    if (op_int(c, "is_packed_batching", 0) || op_real(c, "scale", 1) != 1)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the reference has no packed batches and no scale");
    if (c->in[positions].rank <= 1)
        TRY(op_need_broadcast(c, positions, DIMS(1)));
    else
        TRY(op_need_shape(c, positions, DIMS(shape.dims[0], shape.dims[2])));
    return op_shape_like_input(c);
}

static plumb_error *rotary_reference(op_call *c)
{
    const rotary_inputs *at = c->def->data;
    const op_value *positions = &c->in[at->positions];
    op_value shape, *x, tables[2] = {c->in[at->tables], c->in[at->tables + 1]};
    int64_t pairs;
    double *room;
    TRY(rotary_layout(c, &shape, &pairs));
    TRY(heads_split(c, c->in, 0, shape.dims[1], shape.dims[3], &x));
    TRY(op_doubles(c, 2 * (size_t)pairs, &room));
    if (tables->rank == 3)
        op_set_shape(tables, DIMS(shape.dims[0] * shape.dims[2], pairs));
    for (int64_t row = 0; row < (int64_t)op_count(x, 0, 3); row++) {
        int64_t step = row % x->dims[2],
                position = row / x->dims[2] / x->dims[1] * x->dims[2] + step;
        /* A single number is where the sequence starts. */
        if (positions->cells)
            position = positions->rank == 2 ? positions->i64[position]
                                            : MIN(*positions->i64, INT32_MAX) + step;
        TRY(rotate_at(x->f64 + row * x->dims[3], (size_t)pairs, op_int(c, "interleaved", 0), tables,
                      position, room));
    }
    heads_merge(x, c->out);
    return NULL;
}

enum { STATE = 3, DECAY, RATE };
enum { GATED_DELTA, LINEAR, GATED, DELTA };

static bool uses(const op_call *c, size_t input)
{
    int rule = op_choice(c, "update_rule");
    return rule == GATED_DELTA || rule == (input == DECAY ? GATED : DELTA);
}

static plumb_error *linear_shape(op_call *c)
{
    op_value shapes[3];
    const int64_t *q = shapes[0].dims, *v = shapes[2].dims;
    for (size_t i = 0; i < 3; i++) {
        TRY(op_need_shape(c, i, DIMS(c->in[0].dims[0], c->in[0].dims[1], DIM_UNKNOWN)));
        TRY(heads_shape(c, i, op_int(c, i ? "kv_num_heads" : "q_num_heads", 0), &shapes[i]));
    }
    TRY(heads_check(c, &shapes[0], &shapes[1], &shapes[2]));
    for (size_t i = DECAY; i <= RATE; i++) {
        int64_t width = c->in[i].dims[2], other = i == DECAY ? c->in[1].dims[2] : 1;
        if (uses(c, i) && !op_given(c, i))
            return error_invalid("its update rule needs input %zu", i);
        TRY(op_need_shape(c, i, DIMS(q[0], q[2], dim_differ(width, other) ? v[1] : width)));
    }
    op_set_shape(c->out, DIMS(q[0], q[2], dim_mul(c->dims, q[1], v[3])));
    op_set_shape(&c->out[1], DIMS(q[0], v[1], q[3], v[3]));
    c->out[1].dtype = op_given(c, STATE) ? c->in[STATE].dtype : c->in[0].dtype;
    return op_need_shape(c, STATE, 4, c->out[1].dims);
}

/* One token's change to the state of one head. `token` counts through the batch. */
static void update_state(const op_call *c, size_t token, size_t head, double *state)
{
    const int64_t *dims = c->out[1].dims;
    size_t heads = (size_t)dims[1], rows = (size_t)dims[2], columns = (size_t)dims[3];
    size_t place = token * heads + head;
    const double *k = c->in[1].f64 + place * rows, *v = c->in[2].f64 + place * columns;
    for (size_t i = 0; uses(c, DECAY) && i < rows; i++) {
        double kept =
            exp(c->in[DECAY].f64[c->in[DECAY].dims[2] == dims[1] ? place : place * rows + i]);
        for (size_t j = 0; j < columns; j++)
            state[i * columns + j] *= kept;
    }
    bool corrects = uses(c, RATE);
    for (size_t j = 0; j < columns; j++) {
        double change = v[j];
        for (size_t i = 0; corrects && i < rows; i++)
            change -= state[i * columns + j] * k[i];
        change *= corrects ? c->in[RATE].f64[c->in[RATE].dims[2] == 1 ? token : place] : 1;
        for (size_t i = 0; i < rows; i++)
            state[i * columns + j] += k[i] * change;
    }
}

static void run_head(const void *context, size_t index)
{
    const op_call *c = context;
    const int64_t *dims = c->out[1].dims;
    size_t heads = (size_t)dims[1], rows = (size_t)dims[2], columns = (size_t)dims[3];
    size_t length = (size_t)c->in[0].dims[1], group = (size_t)op_int(c, "q_num_heads", 0) / heads;
    double *state = c->out[1].f64 + index * rows * columns, scale = op_real(c, "scale", 0);
    scale = scale != 0 ? scale : 1 / sqrt((double)rows);
    for (size_t token = index / heads * length, end = token + length; token < end; token++) {
        size_t first = (token * heads + index % heads) * group;
        update_state(c, token, index % heads, state);
        for (size_t query = first; query < first + group; query++)
            for (size_t i = 0; i < rows * columns; i++)
                c->out[0].f64[query * columns + i % columns] +=
                    scale * c->in[0].f64[query * rows + i / columns] * state[i];
    }
}

static plumb_error *linear_reference(op_call *c)
{
    if (op_given(c, STATE))
        value_read(&c->in[STATE], 0, c->out[1].count, c->out[1].cells);
    walk_each(op_count(&c->out[1], 0, 2), c->in[0].count, run_head, c);
    return NULL;
}

#define ROTARY "interleaved:i num_heads:i rotary_embedding_dim:i "

const op_def decoder_rows[] = {
    {"LinearAttention", 27, "FFFG?F?F?>FG",
     "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f "
     "update_rule:gated_delta|linear|gated|delta",
     linear_shape, linear_reference},
    {"RotaryEmbedding", 23, "FFFl?>F", ROTARY, rotary_shape, rotary_reference, 0,
     &(const rotary_inputs){1, 3}, .stored = 3 << 1},
    {"com.microsoft:RotaryEmbedding", 1, "FlFF>F", ROTARY "is_packed_batching:i scale:f",
     rotary_shape, rotary_reference, 0, &(const rotary_inputs){2, 1}, .stored = 3 << 2},
    {0},
};
