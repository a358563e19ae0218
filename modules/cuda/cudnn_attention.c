/* cuDNN's fused attention, for scores that are at most scaled and then have a mask added. It keeps
 * them in float32 throughout. */
#include <math.h>

#include "op_graph.h"

enum { QUERY, KEY, VALUE };

typedef struct {
    float scale;
    size_t mask; /* 0 for none. */
} scoring;

static float number_in(const plumb_operand *constant)
{
    uint32_t bits = 0;
    float number;
    memcpy(&bits, constant->constant, constant->dtype == PLUMB_FLOAT32 ? 4 : 2);
    if (constant->dtype == PLUMB_FLOAT16) {
        int exponent = (int)(bits >> 10 & 31), digits = (int)(bits & 1023);
        number = exponent == 31
                     ? NAN
                     : ldexpf((float)(digits + (exponent ? 1024 : 0)), MAX(exponent, 1) - 25);
        return bits >> 15 ? -number : number;
    }
    bits <<= constant->dtype == PLUMB_BFLOAT16 ? 16 : 0;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static bool read_step(const plumb_layer *layer, const plumb_instruction *what, int scores,
                      scoring *out)
{
    int other = what->reads[what->reads[0] == scores];
    if (what->op == PLUMB_OP_CAST)
        return what->reads[0] == scores && is_real(what->dtype);
    if (out->mask || other <= VALUE || other >= PLUMB_PROGRAM_INPUTS ||
        (what->reads[0] != scores && (what->reads[1] != scores || what->op == PLUMB_OP_DIV)))
        return false;
    const plumb_operand *operand = &layer->inputs[other];
    if (what->op == PLUMB_OP_ADD) {
        out->mask = (size_t)other;
        return operand->dtype == layer->output.dtype && operand->rank == 4 &&
               operand->dims[2] == layer->output.dims[2] &&
               operand->dims[3] == layer->inputs[KEY].dims[2];
    }
    if ((what->op != PLUMB_OP_MUL && what->op != PLUMB_OP_DIV) || !operand->constant ||
        operand_count(operand) != 1)
        return false;
    out->scale *= what->op == PLUMB_OP_MUL ? number_in(operand) : 1 / number_in(operand);
    return isnormal(out->scale) && out->scale > 0;
}

static bool read_program(const plumb_layer *layer, scoring *out)
{
    bool fits = layer->kind == PLUMB_LAYER_ATTENTION && layer->output.rank == 4 &&
                is_16_bits(layer->output.dtype) && layer->inputs->dtype == layer->output.dtype;
    /* Only whole blocks of queries and keys have been tested, and ours serves for the rest. */
    fits = fits && layer->output.dims[2] % 64 == 0 && layer->inputs[KEY].dims[2] % 64 == 0;
    fits = fits && layer->inputs[QUERY].dims[3] % 8 == 0 && layer->output.dims[3] % 8 == 0;
    *out = (scoring){1};
    for (size_t i = 0; fits && i < layer->program_size; i++)
        fits = read_step(layer, &layer->program[i], i ? PLUMB_PROGRAM_INPUTS + (int)i - 1 : 0, out);
    return fits;
}

static descriptor describe_product(op_graph *g, descriptor a, descriptor b, descriptor c)
{
    descriptor how = op_graph_start(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    descriptor d = op_graph_start(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    op_graph_set(g, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                 &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_CDESC, c);
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_DESC, op_graph_finish(g, how));
    op_graph_add_operation(g, d);
    return c;
}

static descriptor describe_reduction(op_graph *g, int operation, descriptor x,
                                     const plumb_operand *rows)
{
    descriptor how = op_graph_start(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR),
               y = op_graph_virtual(g, rows, PLUMB_FLOAT32);
    descriptor d = op_graph_start(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    op_graph_set(g, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                 &(cudnnDataType_t){CUDNN_DATA_FLOAT});
    op_graph_set(g, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1,
                 &operation);
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_DESC, op_graph_finish(g, how));
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x);
    op_graph_link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
    op_graph_add_operation(g, d);
    return y;
}

/* Its tensors are the scale, the queries, keys and values, the output, its statistics and the mask.
 */
static void describe(gpu *device, const plumb_layer *layer, scoring how, op_graph *g)
{
    const plumb_operand *in = layer->inputs, keys = operand_swapped(&in[KEY]);
    plumb_operand shape = in[QUERY];
    shape.dims[3] = 1;
    const plumb_operand rows = operand_as(&shape, PLUMB_FLOAT32, PLUMB_LINEAR);
    shape.dims[3] = keys.dims[3];
    shape = operand_as(&shape, PLUMB_FLOAT32, PLUMB_LINEAR);
    *g = (op_graph){device, true, true};
    /* The order of a call's arguments is not fixed, and these are numbered as they are made. */
    descriptor scale = op_graph_scalar(g, how.scale), q = op_graph_tensor(g, &in[QUERY]);
    descriptor k = op_graph_tensor(g, &keys), v = op_graph_tensor(g, &in[VALUE]);
    descriptor output = op_graph_tensor(g, &layer->output), statistics = op_graph_tensor(g, &rows);
    descriptor x = describe_product(g, q, k, op_graph_virtual(g, &shape, PLUMB_FLOAT32));
    x = op_graph_pointwise(g, CUDNN_POINTWISE_MUL, x, scale,
                           op_graph_virtual(g, &shape, PLUMB_FLOAT32));
    if (how.mask)
        x = op_graph_pointwise(g, CUDNN_POINTWISE_ADD, x, op_graph_tensor(g, &in[how.mask]),
                               op_graph_virtual(g, &shape, PLUMB_FLOAT32));
    descriptor peaks = describe_reduction(g, CUDNN_REDUCE_TENSOR_MAX, x, &rows);
    x = op_graph_pointwise(g, CUDNN_POINTWISE_SUB, x, peaks,
                           op_graph_virtual(g, &shape, PLUMB_FLOAT32));
    x = op_graph_pointwise(g, CUDNN_POINTWISE_EXP, x, NULL,
                           op_graph_virtual(g, &shape, PLUMB_FLOAT32));
    descriptor sums = describe_reduction(g, CUDNN_REDUCE_TENSOR_ADD, x, &rows);
    /* Nothing reads these, but cuDNN knows its pattern only with the statistics that training
     * needs. */
    descriptor logs = op_graph_pointwise(g, CUDNN_POINTWISE_LOG, sums, NULL,
                                         op_graph_virtual(g, &rows, PLUMB_FLOAT32));
    op_graph_pointwise(g, CUDNN_POINTWISE_ADD, peaks, logs, statistics);
    x = op_graph_pointwise(g, CUDNN_POINTWISE_DIV, x, sums,
                           op_graph_virtual(g, &shape, layer->output.dtype));
    describe_product(g, x, v, output);
}

static plumb_error *attention_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    const plumb_tactic like = {
        .name = ", attention", {PLUMB_ROWS, PLUMB_ROWS, PLUMB_ROWS}, PLUMB_HEADS_INSIDE};
    scoring how;
    op_graph g;
    plumb_operand inputs[PLUMB_PROGRAM_INPUTS];
    plumb_layer arranged = *layer;
    if (!device->cudnn || !read_program(layer, &how))
        return NULL;
    /* In rows, as the tactic will have them: cuDNN 9.14 crashes when asked about any other order.
     */
    for (size_t i = 0; i < layer->input_count; i++)
        inputs[i] = operand_as(&layer->inputs[i], layer->inputs[i].dtype, PLUMB_LINEAR);
    arranged.inputs = inputs;
    describe(device, &arranged, how, &g);
    return op_graph_offer(&g, 0, 2, &like, out);
}

static plumb_error *attention_prepare(kernel *k, const plumb_layer *layer,
                                      const plumb_tactic *tactic)
{
    view in[VALUE + 1], mask;
    scoring how;
    op_graph g;
    if (!read_program(layer, &how))
        return unsuited();
    for (size_t i = QUERY; i <= VALUE; i++) {
        if (layer->inputs[i].constant || !is_aligned(&layer->inputs[i], 3, 8))
            return unsuited();
        TRY(input_view(k, layer, i, &in[i]));
    }
    TRY(input_view(k, layer, how.mask, &mask));
    describe(k->device, layer, how, &g);
    return op_graph_add_step(
        &g, k, tactic->tactic,
        (place[]){{NOWHERE},
                  in[QUERY].at,
                  in[KEY].at,
                  in[VALUE].at,
                  {AT_OUTPUT},
                  scratch_place(k, (size_t)dims_product(&layer->output, 0, 3) * sizeof(float)),
                  mask.at});
}

const solver cudnn_attention_solver = {103, attention_offer, attention_prepare};
