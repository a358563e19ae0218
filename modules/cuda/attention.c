/* Attention: in one kernel on tensor cores, or else in steps through the scratch memory. */
#include "gpu.h"

enum { QUERY, KEY, VALUE, FIRST_OTHER };
enum { KEYS_A_TILE = 64, DEEPEST = 128, IN_STEPS = 0 };

static bool fits_one_kernel(const plumb_layer *layer)
{
    bool fits = is_16_bits(layer->output.dtype);
    for (size_t i = QUERY; i <= VALUE; i++) {
        const plumb_operand *operand = &layer->inputs[i];
        int64_t depth = operand->dims[operand->rank - 1];
        fits &= operand->dtype == layer->output.dtype && depth % 8 == 0 && depth <= DEEPEST &&
                operand_count(operand) / depth < INT32_MAX / 2;
    }
    return fits;
}

static void offer_way(const plumb_layer *layer, int warps, offers *out)
{
    /* The next product reads it so, once the heads are put side by side again. */
    bool inside = layer->output.rank == 4;
    plumb_tactic *tactic =
        offer(out, warps, PLUMB_STRIDED, inside ? PLUMB_HEADS_INSIDE : PLUMB_LINEAR,
              warps ? "attention, %d queries a block" : "attention in steps", warps * 16);
    for (size_t i = QUERY; warps && i <= VALUE; i++)
        tactic->inputs[i] = PLUMB_ROWS;
}

static plumb_error *attention_offer(gpu *device, const plumb_layer *layer, offers *out)
{
    static const int warps[] = {4, 8, 2, 1};
    (void)device;
    if (layer->kind != PLUMB_LAYER_ATTENTION)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(warps) && fits_one_kernel(layer); i++)
        offer_way(layer, warps[i], out);
    offer_way(layer, IN_STEPS, out);
    return NULL;
}

static plumb_operand scores_of(const view *inputs)
{
    plumb_operand scores = inputs[QUERY].shape;
    scores.dims[scores.rank - 1] = inputs[KEY].shape.dims[scores.rank - 2];
    return scores;
}

static plumb_error *add_in_steps(kernel *k, const plumb_layer *layer, const view *inputs)
{
    const plumb_operand shape = scores_of(inputs);
    int64_t keys = shape.dims[shape.rank - 1];
    view scores = scratch_view(k, PLUMB_FLOAT32, &shape, PLUMB_LINEAR), read[MOST_INPUTS];
    plumb_instruction program[PLUMB_PROGRAM_SIZE + 1];
    size_t size = layer->program_size;
    TRY(add_product(k, NULL, inputs[QUERY],
                    (view){operand_swapped(&inputs[KEY].shape), inputs[KEY].at}, scores));
    for (size_t i = 0; i < layer->input_count; i++)
        read[i] = i < FIRST_OTHER ? scores : inputs[i];
    if (size) {
        memcpy(program, layer->program, size * sizeof *program);
        program[size] = (plumb_instruction){
            PLUMB_OP_CAST, PLUMB_FLOAT32, {PLUMB_PROGRAM_INPUTS + (int)size - 1}};
        TRY(add_map(k, read, layer->input_count, program, size + 1, scores));
    }
    TRY(add_softmax(k, scores, (int64_t[]){dims_product(&shape, 0, shape.rank - 1), keys, 1}, false,
                    scores));
    return add_product(k, NULL, scores, inputs[VALUE], output_view(layer));
}

static int lying_of(const plumb_operand *other, int64_t keys)
{
    int64_t stride = stride_from_end(other, 1);
    if (stride == 1 && keys % 8 == 0 && is_aligned(other, other->rank - 1, 8))
        return ADJACENT;
    return stride ? SCATTERED : REPEATED;
}

static void define_attention(text *source, const plumb_layer *layer, const view *inputs, int warps)
{
    const plumb_operand *output = &layer->output;
    int64_t keys = inputs[KEY].shape.dims[output->rank - 2];
    size_t size = layer->program_size;
    text_define_type(source, "T", output->dtype);
    text_define_type(source, "SCORE", size ? layer->program[size - 1].dtype : PLUMB_FLOAT32);
    text_define(source, "THREADS", warps * 32L);
    text_define(source, "AXES", output->rank - 2);
    text_define(source, "DEPTH", inputs[KEY].shape.dims[output->rank - 1]);
    text_define(source, "WIDTH", output->dims[output->rank - 1]);
    text_define(source, "WHOLE_TILES", keys % KEYS_A_TILE == 0);
    text_define_program(source, layer->program, size, true);
    text_add(source, "#define INPUTS(X)");
    for (size_t i = FIRST_OTHER; i < layer->input_count; i++)
        text_add(source, " X(%zu, %s, %d)", i, type_name(inputs[i].shape.dtype),
                 lying_of(&inputs[i].shape, keys));
    text_add(source, "\n");
}

static plumb_error *add_one_kernel(kernel *k, const plumb_layer *layer, const view *inputs,
                                   int warps)
{
    const plumb_operand *output = &layer->output;
    int last = output->rank - 1;
    int64_t pitch = parts_of(MAX(output->dims[last], inputs[KEY].shape.dims[last]), 16) * 16 + 8;
    int64_t blocks =
        dims_product(output, 0, last - 1) * parts_of(output->dims[last - 1], warps * 16L);
    int64_t shared_bytes = (warps * 16 + 4 * KEYS_A_TILE) * pitch * 2;
    text source = {0};
    step *s;
    if (!fits_one_kernel(layer) || shared_bytes > k->device->card->most_shared_bytes)
        return unsuited();
    for (size_t i = QUERY; i <= VALUE; i++)
        if (!is_aligned(&inputs[i].shape, last, 8))
            return unsuited();
    define_attention(&source, layer, inputs, warps);
    TRY(launch_new(k, "attention", &source, sizeof(attention_arguments), blocks * BLOCK_THREADS,
                   &s));
    s->threads = (unsigned)warps * 32;
    s->shared_bytes = (unsigned)shared_bytes;
    attention_arguments *p = (attention_arguments *)s->state;
    matrices *const own[] = {&p->query, &p->key, &p->value};
    for (size_t i = 0; i < layer->input_count; i++) {
        matrices *to = i < FIRST_OTHER ? own[i] : &p->others[i];
        *to = matrices_of(&inputs[i].shape, output);
        launch_bind(s, &to->data, inputs[i].at);
    }
    p->output = matrices_of(output, output);
    launch_bind(s, &p->output.data, (place){AT_OUTPUT});
    batch_dims_of(output, p->batch_dims);
    p->queries = (int)output->dims[last - 1];
    p->keys = (int)inputs[KEY].shape.dims[last - 1];
    return NULL;
}

static plumb_error *attention_prepare(kernel *k, const plumb_layer *layer,
                                      const plumb_tactic *tactic)
{
    view inputs[MOST_INPUTS] = {0};
    int warps = (int)tactic->tactic;
    for (size_t i = 0; i < layer->input_count; i++)
        TRY(input_view(k, layer, i, &inputs[i]));
    return warps ? add_one_kernel(k, layer, inputs, warps) : add_in_steps(k, layer, inputs);
}

const solver attention_solver = {106, attention_offer, attention_prepare};
