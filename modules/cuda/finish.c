/* What follows a product's sums: the scale, the bias, the residual and the activation. */
#include "gpu.h"

plumb_operand channel_terms(const plumb_layer *layer, size_t input)
{
    plumb_operand terms = layer->inputs[input];
    while (layer->kind != PLUMB_LAYER_MATMUL && terms.rank < layer->output.rank - 1)
        terms.dims[terms.rank++] = 1;
    return terms;
}

plumb_error *bind_finishing(kernel *k, const plumb_layer *layer, step *s, finishing *out)
{
    const void *fields[] = {[PLUMB_BIAS] = &out->bias, &out->scale, &out->residual};
    view term;
    for (size_t input = PLUMB_BIAS; input <= PLUMB_RESIDUAL; input++) {
        TRY(input_view(k, layer, input, &term));
        launch_bind(s, fields[input], term.at);
    }
    out->zero_point = layer->zero_point;
    return NULL;
}

unsigned finishing_of(const plumb_layer *layer)
{
    return (layer->inputs[PLUMB_SCALE].dtype ? LEFT_SCALE : 0) |
           (layer->inputs[PLUMB_BIAS].dtype ? LEFT_BIAS : 0) |
           (layer->inputs[PLUMB_RESIDUAL].dtype ? LEFT_RESIDUAL : 0) |
           (layer->activation.op ? LEFT_ACTIVATION : 0);
}

plumb_error *add_finishing(kernel *k, const plumb_layer *layer, unsigned left, view sums,
                           view excess)
{
    static const size_t terms[] = {PLUMB_SCALE, PLUMB_BIAS, PLUMB_RESIDUAL}; /* As LEFT_'s bits. */
    plumb_instruction program[6];
    view inputs[5] = {sums, excess};
    int count = 1, size = 0;
    if (!left && sums.at.base == AT_OUTPUT)
        return NULL;
    if (excess.shape.dtype)
        program[size++] = (plumb_instruction){PLUMB_OP_SUB, PLUMB_INT32, {0, count++}};
    program[size] =
        (plumb_instruction){PLUMB_OP_CAST, PLUMB_FLOAT32, {size * PLUMB_PROGRAM_INPUTS}};
    for (size_t i = 0; i < COUNT_OF(terms); i++) {
        if (!(left >> i & 1))
            continue;
        TRY(input_view(k, layer, terms[i], &inputs[count]));
        if (terms[i] != PLUMB_RESIDUAL)
            inputs[count].shape = channel_terms(layer, terms[i]);
        program[size + 1] = (plumb_instruction){
            i ? PLUMB_OP_ADD : PLUMB_OP_MUL, PLUMB_FLOAT32, {PLUMB_PROGRAM_INPUTS + size, count++}};
        size++;
    }
    if (left & LEFT_ACTIVATION) {
        program[size + 1] = layer->activation;
        program[size + 1].reads[0] = PLUMB_PROGRAM_INPUTS + size;
        size++;
    }
    return add_map(k, inputs, (size_t)count, program, (size_t)size + 1, output_view(layer));
}
