/* The attention operators that ONNX Runtime's transformer optimizer writes. A form that is left out
 * here goes to that runtime. */
#include "ops/rows/heads.h"

static plumb_error *other_form(const char *what)
{
    return plumb_error_new(PLUMB_UNSUPPORTED, "the reference lacks its form with %s", what);
}

static plumb_error *check_masks(op_call *c, size_t mask, size_t bias, const int64_t *q,
                                int64_t total)
{
    const op_value *given = &c->in[mask];
    TRY(op_need_rank(c, bias, 4, 4));
    TRY(op_need_broadcast(c, bias, DIMS(q[0], q[1], q[2], total)));
    if (given->rank == 4 || (given->rank == 1 && dim_differ(given->dims[0], q[0])))
        return other_form("such a mask");
    if (given->rank == 3)
        return op_need_shape(c, mask, DIMS(q[0], q[2], total));
    return given->rank == 1 ? NULL : op_need_shape(c, mask, DIMS(q[0], total));
}

/* A padded key has a large number taken off its score, and so still counts where all are padded. */
static plumb_error *attend(op_call *c, op_value *const parts[3], const op_value *mask,
                           const op_value *bias)
{
    double filter = op_real(c, "mask_filter_value", -10000);
    bool causal = op_int(c, "unidirectional", 0);
    int64_t at[4] = {0};
    op_value *scores;
    TRY(attention_scores(c, parts[0], parts[1], op_real(c, "scale", 0), &scores));
    add_bias(scores, bias);
    int64_t queries = scores->dims[2], keys = scores->dims[3];
    for (size_t i = 0; i < scores->count; i++, index_next(4, scores->dims, at)) {
        int64_t row = mask->rank == 3 ? at[0] * queries + at[2] : at[0];
        if (causal && at[3] > keys - queries + at[2])
            scores->f64[i] = -INFINITY;
        else if (mask->cells &&
                 (mask->rank == 1 ? at[3] >= mask->i64[row] : mask->i64[row * keys + at[3]] <= 0))
            scores->f64[i] += filter;
    }
    scores_softmax(scores);
    return attention_output(c, scores, parts[2], c->out);
}

/* The widths of queries, keys and values in the merged weights. */
static plumb_error *merged_widths(op_call *c, int64_t widths[3])
{
    op_ints listed = op_attribute_ints(c, "qkv_hidden_sizes");
    int64_t all = c->in[1].dims[1];
    if (listed.count && listed.count != 3)
        return error_invalid("'qkv_hidden_sizes' must have 3 numbers");
    for (size_t i = 0; i < 3; i++) {
        if (!listed.count)
            TRY(op_divide(c, "the weights' width", all, 3, &widths[i]));
        else if ((widths[i] = op_ints_at(&listed, i)) < 0)
            return error_invalid("'qkv_hidden_sizes' must not be negative");
    }
    TRY(op_unify("the widths of queries and keys", &widths[0], widths[1]));
    return op_unify("the weights' width and its parts", &all,
                    dim_add(c->dims, dim_mul(c->dims, 2, widths[0]), widths[2]));
}

static plumb_error *merged_shape(op_call *c)
{
    const int64_t *x = c->in[0].dims;
    int64_t heads = op_int(c, "num_heads", 0), widths[3], size, value_size;
    if (op_int(c, "do_rotary", 0) || op_int(c, "past_present_share_buffer", 0))
        return other_form("rotation or a shared cache");
    TRY(op_need_rank(c, 0, 3, 3));
    TRY(op_need_shape(c, 1, DIMS(x[2], DIM_UNKNOWN)));
    TRY(op_need_shape(c, 2, DIMS(c->in[1].dims[1])));
    TRY(merged_widths(c, widths));
    TRY(op_divide(c, "the queries' width", widths[0], heads, &size));
    TRY(op_divide(c, "the values' width", widths[2], heads, &value_size));
    TRY(op_need_shape(c, 4, DIMS(2, x[0], heads, DIM_UNKNOWN, size)));
    int64_t total = dim_add(c->dims, c->in[4].dims[3], x[1]);
    op_set_shape(c->out, DIMS(x[0], x[1], widths[2]));
    if (op_wants(c, 1) || op_given(c, 4)) {
        TRY(op_unify("the head sizes of cached keys and values", &size, value_size));
        op_set_shape(&c->out[1], DIMS(2, x[0], heads, total, size));
    }
    return check_masks(c, 3, 5, (const int64_t[]){x[0], heads, x[1]}, total);
}

/* The keys or the values of a cache that holds both. */
static op_value half_of(const op_value *both, size_t which)
{
    op_value half = value_type(both);
    if (both->cells) {
        op_set_shape(&half, 4, both->dims + 1);
        half.count = both->count / 2;
        half.cells = both->cells + which * half.count;
    }
    return half;
}

static plumb_error *merged_reference(op_call *c)
{
    int64_t heads = op_int(c, "num_heads", 0), widths[3];
    op_value *merged, *parts[3];
    TRY(merged_widths(c, widths));
    TRY(op_temporary(c, c->in[0].dtype, DIMS(c->in[0].dims[0], c->in[0].dims[1], c->in[1].dims[1]),
                     &merged));
    add_bias(merged, &c->in[2]);
    TRY(matmul_into(c, c->in, c->in + 1, merged));
    for (size_t i = 0; i < 3; i++)
        TRY(heads_split(c, merged, (int64_t)i * widths[0], heads, widths[i] / heads, &parts[i]));
    for (size_t i = 0; i < 2; i++) {
        op_value past = half_of(&c->in[4], i), present = half_of(&c->out[1], i);
        TRY(heads_extend(c, &past, &parts[i + 1]));
        if (present.cells)
            heads_merge(parts[i + 1], &present);
    }
    return attend(c, parts, &c->in[3], &c->in[5]);
}

static plumb_error *separate_shapes(op_call *c, op_value shapes[3])
{
    if (c->in[0].rank != 3 || c->in[1].rank < 3 || c->in[1].rank > 4 || !op_given(c, 2) ||
        op_given(c, 8) || op_given(c, 9) || op_wants(c, 3) ||
        (c->in[1].rank == 4 && op_given(c, 3)))
        return other_form("packed inputs, a shared cache or the scores as an output");
    for (size_t i = 0; i < 3; i++)
        TRY(heads_shape(c, i, op_int(c, "num_heads", 0), &shapes[i]));
    return heads_check(c, &shapes[0], &shapes[1], &shapes[2]);
}

static plumb_error *separate_shape(op_call *c)
{
    op_value shapes[3];
    const int64_t *q = shapes[0].dims, *k = shapes[1].dims, *v = shapes[2].dims;
    TRY(separate_shapes(c, shapes));
    if (op_given(c, 6) != op_given(c, 7))
        return error_invalid("it needs both past keys and past values, or neither");
    TRY(op_need_shape(
        c, 3, DIMS(dim_mul(c->dims, k[1], dim_add(c->dims, dim_mul(c->dims, 2, q[3]), v[3])))));
    TRY(op_need_shape(c, 6, DIMS(q[0], k[1], DIM_UNKNOWN, k[3])));
    TRY(op_need_shape(c, 7, DIMS(q[0], k[1], c->in[6].dims[2], v[3])));
    int64_t total = dim_add(c->dims, c->in[6].dims[2], k[2]);
    op_set_shape(c->out, DIMS(q[0], q[2], dim_mul(c->dims, q[1], v[3])));
    op_set_shape(&c->out[1], DIMS(q[0], k[1], total, k[3]));
    op_set_shape(&c->out[2], DIMS(q[0], k[1], total, v[3]));
    return check_masks(c, 4, 5, q, total);
}

static plumb_error *separate_reference(op_call *c)
{
    op_value shapes[3], *parts[3], bias = c->in[3];
    TRY(separate_shapes(c, shapes));
    for (size_t i = 0; i < 3; i++) {
        int64_t heads = shapes[i].dims[1], size = shapes[i].dims[3];
        TRY(heads_split(c, &c->in[i], 0, heads, size, &parts[i]));
        op_set_shape(&bias, DIMS(heads, 1, size));
        add_bias(parts[i], &bias);
        bias.cells = bias.cells ? bias.cells + heads * size : NULL;
        if (!i)
            continue;
        TRY(heads_extend(c, &c->in[5 + i], &parts[i]));
        heads_merge(parts[i], &c->out[i]);
    }
    return attend(c, parts, &c->in[4], &c->in[5]);
}

enum { PAST = 3, LAST_PLACES = 5, TOTAL = 6, TABLES = 7, POSITIONS = 9, BIAS = 10, SINK = 11 };

static plumb_error *grouped_size(op_call *c, int64_t *size)
{
    int64_t heads = op_int(c, "num_heads", 0), shared = op_int(c, "kv_num_heads", 0), group;
    TRY(op_divide(c, "the number of heads", MAX(heads, 1), shared, &group));
    if (!op_given(c, 1))
        heads = dim_add(c->dims, heads, dim_mul(c->dims, 2, shared));
    return op_divide(c, "the hidden size", c->in[0].dims[2],
                     op_int(c, "num_heads", 0) > 0 ? heads : 0, size);
}

static plumb_error *grouped_shape(op_call *c)
{
    const int64_t *x = c->in[0].dims;
    int64_t shared = op_int(c, "kv_num_heads", 0), size, total;
    if (op_given(c, POSITIONS) || op_given(c, BIAS) || op_given(c, SINK) || op_wants(c, 3) ||
        op_int(c, "smooth_softmax", 0) > 0)
        return other_form("positions, a bias, sinks or the scores as an output");
    TRY(op_need_rank(c, 0, 3, 3));
    TRY(grouped_size(c, &size));
    if (op_given(c, 1) != op_given(c, 2) || op_given(c, PAST) != op_given(c, PAST + 1) ||
        (op_int(c, "do_rotary", 0) && (!op_given(c, TABLES) || !op_given(c, TABLES + 1))))
        return error_invalid("keys and values, and cosines and sines, come in pairs");
    TRY(op_scalar(c, TOTAL, 0, &total));
    TRY(op_need_rank(c, TABLES, 2, 2));
    for (size_t i = 0; i < 2; i++) {
        TRY(op_need_shape(c, 1 + i, DIMS(x[0], x[1], dim_mul(c->dims, shared, size))));
        TRY(op_need_shape(c, PAST + i, DIMS(x[0], shared, c->in[PAST].dims[2], size)));
        TRY(op_need_shape(c, TABLES + i, 2, c->in[TABLES].dims));
        op_set_shape(&c->out[1 + i],
                     DIMS(x[0], shared, dim_max(c->dims, total, c->in[PAST].dims[2]), size));
    }
    if (dim_known(size) && c->in[TABLES].dims[1] > size / 2)
        return error_invalid("the tables turn more elements than a head has");
    op_set_shape(c->out, DIMS(x[0], x[1], dim_mul(c->dims, op_int(c, "num_heads", 0), size)));
    int64_t samples = dim_product(c->dims, c->in[LAST_PLACES].dims, c->in[LAST_PLACES].rank);
    return op_unify("the batch and the number of lengths", &samples, x[0]);
}

/* How many cached positions come before each sample's new ones. A first prompt has none. */
static plumb_error *past_lengths(op_call *c, int64_t **out)
{
    int64_t fresh = c->in[0].dims[1];
    TRY(op_integers(c, c->in[LAST_PLACES].count, out));
    for (size_t b = 0; b < c->in[LAST_PLACES].count; b++) {
        int64_t last = c->in[LAST_PLACES].i64[b];
        int64_t past = (*out)[b] = *c->in[TOTAL].i64 == fresh ? 0 : last + 1 - fresh;
        if (last < 0 || past < 0 || past > c->in[PAST].dims[2] || past + fresh > c->out[1].dims[2])
            return error_invalid("a sample's last position, %" PRId64
                                 ", does not fit the cache and the total length",
                                 last);
    }
    return NULL;
}

static plumb_error *rotate_all(op_call *c, op_value *x, const int64_t *pasts)
{
    size_t pairs = (size_t)c->in[TABLES].dims[1];
    double *room;
    TRY(op_doubles(c, 2 * pairs, &room));
    for (int64_t row = 0; row < (int64_t)op_count(x, 0, 3); row++)
        TRY(rotate_at(x->f64 + row * x->dims[3], pairs, op_int(c, "rotary_interleaved", 0),
                      &c->in[TABLES], pasts[row / x->dims[2] / x->dims[1]] + row % x->dims[2],
                      room));
    return NULL;
}

static void fill_cache(op_value *cache, const op_value *past, const op_value *fresh,
                       const int64_t *pasts)
{
    size_t size = (size_t)cache->dims[3], added = op_count(fresh, 2, 4);
    for (size_t head = 0; head < op_count(cache, 0, 2); head++) {
        size_t kept = (size_t)pasts[head / (size_t)cache->dims[1]] * size;
        op_cell *place = cache->cells + head * op_count(cache, 2, 4);
        value_read(past, head * (size_t)past->dims[2] * size, kept, place);
        value_read(fresh, head * added, added, place + kept);
    }
}

static plumb_error *grouped_reference(op_call *c)
{
    int64_t heads = op_int(c, "num_heads", 0), shared = op_int(c, "kv_num_heads", 0), at[4] = {0};
    int64_t window = op_int(c, "local_window_size", -1), size, *pasts;
    op_value *parts[3], *scores;
    TRY(grouped_size(c, &size));
    TRY(past_lengths(c, &pasts));
    for (int i = 0; i < 3; i++) {
        bool packed = i && !op_given(c, 1);
        TRY(heads_split(c, &c->in[packed ? 0 : i], packed ? (heads + (i - 1) * shared) * size : 0,
                        i ? shared : heads, size, &parts[i]));
        if (i < 2 && op_int(c, "do_rotary", 0))
            TRY(rotate_all(c, parts[i], pasts));
        if (i)
            fill_cache(&c->out[i], &c->in[PAST + i - 1], parts[i], pasts);
    }
    TRY(attention_scores(c, parts[0], &c->out[1], op_real(c, "scale", 0), &scores));
    scores_cap(scores, op_real(c, "softcap", 0));
    for (size_t i = 0; i < scores->count; i++, index_next(4, scores->dims, at)) {
        int64_t back = pasts[at[0]] + at[2] - at[3];
        if (back < 0 || at[3] > c->in[LAST_PLACES].i64[at[0]] || (window > 0 && back >= window))
            scores->f64[i] = -INFINITY;
    }
    scores_softmax(scores);
    return attention_output(c, scores, &c->out[2], c->out);
}

#define COMMON "mask_filter_value:f num_heads:i! scale:f unidirectional:i "

const op_def fused_attention_rows[] = {
    {"com.microsoft:Attention", 1, "FFF?i?F?F?i?>FF?",
     COMMON "do_rotary:i past_present_share_buffer:i qkv_hidden_sizes:I rotary_embedding_dim:i",
     merged_shape, merged_reference, .stored = 1 << 1},
    {"com.microsoft:GroupQueryAttention", 1, "FF?F?F?F?iiF?F?l?F?F?>FFFF?",
     "do_rotary:i kv_num_heads:i! local_window_size:i num_heads:i! qk_output:i "
     "rotary_interleaved:i scale:f smooth_softmax:i softcap:f",
     grouped_shape, grouped_reference, .stored = 3 << TABLES},
    {"com.microsoft:MultiHeadAttention", 1, "FF?F?F?i?F?F?F?i?i?>FF?F?F?", COMMON, separate_shape,
     separate_reference},
    {0},
};
