/* ONNX's own attention operators. */
#include "ops/rows/heads.h"

enum { MASK = 3, PAST_KEY, PAST_VALUE, LENGTHS };

static plumb_error *three_by_heads(op_call *c, op_value shapes[3])
{
    for (size_t i = 0; i < 3; i++)
        TRY(heads_shape(c, i, op_int(c, i ? "kv_num_heads" : "q_num_heads", 0), &shapes[i]));
    return heads_check(c, &shapes[0], &shapes[1], &shapes[2]);
}

static plumb_error *attention_shape(op_call *c)
{
    op_value shapes[3];
    const int64_t *q = shapes[0].dims, *k = shapes[1].dims, *v = shapes[2].dims;
    const op_value *mask = &c->in[MASK];
    TRY(three_by_heads(c, shapes));
    if (op_given(c, PAST_KEY) != op_given(c, PAST_VALUE))
        return error_invalid("it needs both past keys and past values, or neither");
    TRY(op_need_shape(c, PAST_KEY, DIMS(q[0], k[1], DIM_UNKNOWN, k[3])));
    TRY(op_need_shape(c, PAST_VALUE, DIMS(q[0], k[1], c->in[PAST_KEY].dims[2], v[3])));
    TRY(op_need_shape(c, LENGTHS, DIMS(q[0])));
    int64_t total = dim_add(c->dims, c->in[PAST_KEY].dims[2], k[2]);
    int64_t masked = mask->rank ? mask->dims[mask->rank - 1] : 1;
    if (mask->dtype == PLUMB_STRING || (dim_known(total) && masked > MAX(total, 1)))
        return error_invalid("the mask must hold numbers, for no more keys than there are");
    TRY(op_need_broadcast(c, MASK, DIMS(q[0], q[1], q[2], masked)));
    if (c->in[0].rank == 3)
        op_set_shape(c->out, DIMS(q[0], q[2], dim_mul(c->dims, q[1], v[3])));
    else
        op_set_shape(c->out, DIMS(q[0], q[1], q[2], v[3]));
    op_set_shape(&c->out[1], DIMS(q[0], k[1], total, k[3]));
    op_set_shape(&c->out[2], DIMS(q[0], k[1], total, v[3]));
    if (op_wants(c, 3))
        op_set_shape(&c->out[3], DIMS(q[0], q[1], q[2], total));
    return NULL;
}

static void apply_masks(const op_call *c, op_value *scores)
{
    const op_value *mask = &c->in[MASK];
    int64_t at[4] = {0}, masked = mask->rank ? mask->dims[mask->rank - 1] : 1;
    int64_t past = c->in[PAST_KEY].dims[2];
    bool causal = op_int(c, "is_causal", 0);
    ptrdiff_t strides[4];
    broadcast_strides(mask, 4, strides);
    for (size_t i = 0; i < scores->count; i++, index_next(4, scores->dims, at)) {
        size_t place = (size_t)(at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] +
                                at[3] * strides[3]);
        bool hidden = (causal && at[3] > past + at[2]) ||
                      (op_given(c, LENGTHS) && at[3] >= c->in[LENGTHS].i64[at[0]]);
        /* A mask that is too short hides the keys past its end. */
        if (mask->cells && masked != 1 && at[3] >= masked)
            hidden = true;
        else if (mask->dtype == PLUMB_BOOL)
            hidden |= !mask->i64[place];
        else if (mask->cells)
            scores->f64[i] += value_real(mask, place);
        scores->f64[i] = hidden ? -INFINITY : scores->f64[i];
    }
}

static void show_stage(op_call *c, const op_value *scores, int stage)
{
    if (c->out[3].cells && op_int(c, "qk_matmul_output_mode", 0) == stage)
        value_read(scores, 0, scores->count, c->out[3].cells);
}

static plumb_error *attention_reference(op_call *c)
{
    op_value shapes[3], *parts[3], *scores;
    TRY(three_by_heads(c, shapes));
    for (size_t i = 0; i < 3; i++) {
        TRY(heads_split(c, &c->in[i], 0, shapes[i].dims[1], shapes[i].dims[3], &parts[i]));
        if (!i)
            continue;
        TRY(heads_extend(c, &c->in[MASK + i], &parts[i]));
        heads_merge(parts[i], &c->out[i]);
    }
    TRY(attention_scores(c, parts[0], parts[1], op_real(c, "scale", 0), &scores));
    show_stage(c, scores, 0);
    scores_cap(scores, op_real(c, "softcap", 0));
    show_stage(c, scores, 1);
    apply_masks(c, scores);
    show_stage(c, scores, 2);
    scores_softmax(scores);
    show_stage(c, scores, 3);
    return attention_output(c, scores, parts[2], c->out);
}

static plumb_error *flex_shape(op_call *c)
{
    for (size_t i = 0; i < 3; i++)
        TRY(op_need_rank(c, i, 4, 4));
    TRY(heads_check(c, &c->in[0], &c->in[1], &c->in[2]));
    op_set_shape(c->out, 4, c->in[0].dims);
    c->out[0].dims[3] = c->in[2].dims[3];
    return NULL;
}

static plumb_error *modify(op_call *c, const char *name, op_value **scores)
{
    const onnx_attribute *body = onnx_find_attribute(c->node, name);
    op_value *given = *scores;
    if (!body)
        return NULL;
    if (body->graph->inputs.count != 1 || body->graph->outputs.count != 1)
        return error_invalid("'%s' must have one input and one output", name);
    given->dtype = onnx_dtype(op_int(
        c, "softmax_precision", given->dtype == PLUMB_FLOAT64 ? PLUMB_FLOAT64 : PLUMB_FLOAT32));
    if (!value_is_float(given))
        return error_invalid("'softmax_precision' must be a floating-point type");
    TRY(values_new(c->scratch, 1, scores));
    TRY(c->enter(c, name, given, *scores));
    const op_value *result = *scores;
    if (result->kind != VALUE_TENSOR || !value_is_float(result) || result->rank != 4 ||
        memcmp(result->dims, given->dims, 4 * sizeof *given->dims) != 0)
        return error_invalid("'%s' must keep the type and shape of its input", name);
    return heads_split(c, result, 0, 0, 0, scores);
}

static plumb_error *flex_reference(op_call *c)
{
    op_value *scores;
    TRY(attention_scores(c, &c->in[0], &c->in[1], op_real(c, "scale", 0), &scores));
    TRY(modify(c, "score_mod", &scores));
    scores_softmax(scores);
    TRY(modify(c, "prob_mod", &scores));
    return attention_output(c, scores, &c->in[2], c->out);
}

const op_def attention_rows[] = {
    {"Attention", 23, "FFGT?F?G?l?>FF?G?F?",
     "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i scale:f softcap:f "
     "softmax_precision:i",
     attention_shape, attention_reference},
    {"ai.onnx.preview:FlexAttention", 1, "FFF>F",
     "prob_mod:g scale:f score_mod:g softmax_precision:i", flex_shape, flex_reference},
    {0},
};
