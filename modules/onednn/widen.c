/* Narrow types on a CPU that has no instructions for them: the operands are converted, and a
 * float32 kernel runs between. That is exact for what goes in, and rounds what comes out once. */
#include "cpu.h"

typedef struct {
    bool converted;
    size_t offset; /* In the scratch memory. */
    walk w;
} conversion;

/* An attention's further inputs go through its program, which takes any type. */
static size_t computed_inputs(const plumb_layer *layer)
{
    return layer->kind == PLUMB_LAYER_ATTENTION ? 3 : layer->input_count;
}

bool layer_is_float32(const plumb_layer *layer)
{
    bool plain = layer->output.dtype == PLUMB_FLOAT32;
    for (size_t i = 0; i < computed_inputs(layer); i++)
        plain &= !layer->inputs[i].dtype || layer->inputs[i].dtype == PLUMB_FLOAT32;
    return plain;
}

bool layer_widen(const plumb_layer *layer, plumb_operand *inputs, plumb_layer *out)
{
    plumb_layer_kind kind = layer->kind;
    bool fits = is_real(layer->output.dtype);
    if (kind == PLUMB_LAYER_ELEMENTWISE || kind >= PLUMB_LAYER_GATHER || layer_is_float32(layer))
        return false;
    *out = *layer;
    out->inputs = memcpy(inputs, layer->inputs, layer->input_count * sizeof *inputs);
    out->output.dtype = PLUMB_FLOAT32;
    out->zero_point = 0;
    for (size_t i = 0; i < computed_inputs(layer); i++) {
        plumb_dtype dtype = inputs[i].dtype;
        fits &= !dtype || is_real(dtype) || (kind <= PLUMB_LAYER_MATMUL && is_int8(dtype));
        if (dtype && !inputs[i].constant)
            inputs[i].dtype = PLUMB_FLOAT32;
    }
    return fits;
}

static void plan_conversion(kernel *k, const plumb_operand *from, const plumb_operand *to,
                            conversion *out)
{
    out->converted = from->dtype != to->dtype;
    out->offset = k->scratch_size;
    if (!out->converted)
        return;
    walk_plan(from, 1, to, &out->w);
    k->scratch_size += round_up(operand_count(to) * sizeof(float), PLUMB_DEVICE_ALIGNMENT);
}

/* The state has a conversion for each input, one for the output, and the inner scratch's offset. */
static plumb_error *widen_prepare(kernel *k)
{
    plumb_operand inputs[PLUMB_PROGRAM_INPUTS];
    size_t count = k->layer.input_count;
    plumb_layer wide;
    if (!layer_widen(&k->layer, inputs, &wide))
        return unsuited();
    TRY(kernel_state(k, (count + 2) * sizeof(conversion)));
    conversion *steps = k->state;
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].dtype != k->inputs[i].dtype && k->tactic.inputs[i] >= PLUMB_ROWS)
            operand_make_linear(&inputs[i]);
        plan_conversion(k, &k->inputs[i], &inputs[i], &steps[i]);
    }
    plan_conversion(k, &wide.output, &k->layer.output, &steps[count]);
    steps[count + 1].offset = k->scratch_size;
    TRY(kernel_new(k->device, &wide, &k->tactic, false, &k->inner));
    k->scratch_size += k->inner->scratch_size;
    return NULL;
}

static void convert(const kernel *k, const conversion *step, int zero_point, void *from, void *to)
{
    plumb_instruction program = {zero_point ? PLUMB_OP_AFFINE : PLUMB_OP_CAST, step->w.dtypes[1],
                                 .alpha = 1, (float)-zero_point};
    walk_run(&step->w, k->device->threads, (void *[]){from, to}, chain_patch,
             &(chain){k->device->simd, &program, 1, 1});
}

static plumb_error *widen_run(kernel *k, dnnl_stream_t stream, const plumb_launch *where)
{
    size_t count = k->layer.input_count;
    const conversion *steps = k->state, *last = &steps[count];
    char *scratch = where->scratch;
    void *inputs[PLUMB_PROGRAM_INPUTS];
    plumb_launch inner = {inputs, last->converted ? scratch + last->offset : where->output,
                          scratch + last[1].offset};
    for (size_t i = 0; i < count; i++) {
        inputs[i] = steps[i].converted ? scratch + steps[i].offset : where->inputs[i];
        if (steps[i].converted)
            convert(k, &steps[i], i ? 0 : k->layer.zero_point, where->inputs[i], inputs[i]);
    }
    TRY(k->inner->solver->run(k->inner, stream, &inner));
    if (last->converted)
        convert(k, last, 0, inner.output, where->output);
    return NULL;
}

const solver widening_solver = {0, true, NULL, widen_prepare, widen_run};
