/* What is known of a graph before any data: its constants, and its shapes once the inputs' are. */
#include "engine/engine.h"

bool is_size_input(const op_step *step, size_t input)
{
    static const struct {
        const char *op;
        unsigned inputs;
    } sizes[] = {
        {"Reshape", 2}, {"Expand", 2},          {"Slice", 30}, {"Range", 7},   {"TopK", 2},
        {"Tile", 2},    {"ConstantOfShape", 1}, {"Pad", 10},   {"Resize", 12}, {"Split", 2},
        {"Squeeze", 2}, {"Unsqueeze", 2},       {"OneHot", 2}, {"Col2Im", 6},  {"AffineGrid", 2},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (step_is(step, sizes[i].op))
            return input < 8 && sizes[i].inputs >> input & 1;
    return input == 1 && step->def && strncmp(step->def->name, "Reduce", 6) == 0;
}

static op_value *constant_value(const plumb_engine *e, const op_slot *slot)
{
    return &e->constants.frame.values[slot->index];
}

/* Small ones keep their cells too, which the shape rules read. */
static plumb_error *store_value(op_value *value)
{
    if (value->kind != VALUE_TENSOR || !value->cells || value->stored ||
        value->dtype == PLUMB_STRING)
        return NULL;
    if (value->count > OP_SMALL)
        return value_narrow(value);
    return value_to_tensor(value, value->dtype, &value->stored);
}

static plumb_error *compute(plumb_engine *e, const op_step *step)
{
    TRY(interpreter_run_step(&e->constants, step));
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i])
            TRY(store_value(constant_value(e, step->out.items[i])));
    return NULL;
}

plumb_error *engine_constant(plumb_engine *e, const op_slot *slot, const op_value **out)
{
    *out = constant_value(e, slot);
    if (value_is_constant(*out) || !slot->producer)
        return NULL;
    return step_error(compute(e, slot->producer), slot->producer);
}

/* A quantized weight stays as it is if the product that reads it can take it so. */
static plumb_error *put_off(plumb_engine *e, const op_step *step, arena *scratch)
{
    op_call c;
    TRY(frame_call(&e->constants.frame, step, scratch, &c));
    TRY(op_shape(&c));
    frame_put(&e->constants.frame, step->out.items[0], c.out);
    return NULL;
}

/* What cannot be computed here is left to the run, which may have ONNX Runtime do it. */
static plumb_error *read_step(plumb_engine *e, const op_step *step)
{
    bool varies = step->flags & OP_RANDOM;
    const op_value *value;
    arena scratch = {0};
    for (size_t i = 0; i < step_read_count(step); i++)
        varies |= step_read(step, i) && e->varies[step_read(step, i)->index];
    for (size_t i = 0; !varies && i < step_read_count(step); i++)
        if (step_read(step, i))
            TRY(engine_constant(e, step_read(step, i), &value));
    plumb_error *err = NULL;
    if (!varies)
        err = step_is(step, "DequantizeLinear") && !step->out.items[0]->is_output
                  ? put_off(e, step, &scratch)
                  : compute(e, step);
    arena_free(&scratch);
    if (err && plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return step_error(err, step);
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i])
            e->varies[step->out.items[i]->index] = varies || err;
    plumb_error_free(err);
    return NULL;
}

static bool may_be_shape(const op_value *declared)
{
    return declared->kind == VALUE_TENSOR && !declared->optional &&
           (declared->dtype == PLUMB_INT64 || declared->dtype == PLUMB_INT32) &&
           (declared->rank == 0 ||
            (declared->rank == 1 && declared->dims[0] >= 0 && declared->dims[0] <= PLUMB_MAX_RANK));
}

/* The operators that exporters compute sizes with. */
static bool passes_sizes(const op_step *step)
{
    return step->def && (step->def->symbolic || step->flags & (OP_MOVES | OP_VIEW));
}

static plumb_error *find_shape_tensors(plumb_engine *e)
{
    bool *sizes;
    TRY(ARENA_NEW(&e->pool, sizes, e->program->slots.count));
    for (size_t i = engine_steps(e)->count; i-- > 0;) {
        const op_step *step = engine_steps(e)->items[i];
        bool gives = false;
        for (size_t k = 0; k < step->out.count && passes_sizes(step); k++)
            gives |= step->out.items[k] && sizes[step->out.items[k]->index];
        for (size_t k = 0; step->live && k < step->in.count; k++)
            if (step->in.items[k])
                sizes[step->in.items[k]->index] |= gives || is_size_input(step, k);
    }
    for (size_t i = 0; i < e->inputs.count; i++) {
        engine_input *input = &e->inputs.items[i];
        input->is_shape = sizes[input->slot->index] && may_be_shape(&input->declared);
    }
    return NULL;
}

plumb_error *engine_read_graph(plumb_engine *e)
{
    const op_block *main = e->program->main;
    TRY(ARENA_NEW(&e->pool, e->varies, e->program->slots.count));
    TRY(interpreter_open(&e->pool, e->program, &(run_options){.stop = e->options.stop},
                         &e->constants));
    for (size_t i = 0; i < main->slots.count; i++) {
        op_slot *slot = main->slots.items[i];
        if ((slot->weight || slot->sparse) && slot->live)
            TRY(plumb_error_wrap(
                weight_value(&e->pool, slot->weight, slot->sparse, constant_value(e, slot)),
                "the weight '%s'", slot->name));
    }
    for (size_t i = 0; i < main->inputs.count; i++) {
        op_slot *slot = main->inputs.items[i];
        if (slot->weight || slot->sparse)
            continue;
        e->varies[slot->index] = true;
        TRY(LIST_ADD(&e->pool, &e->inputs,
                     (engine_input){slot, value_from_type(NULL, slot->declared->type)}));
    }
    for (size_t i = 0; i < main->steps.count; i++)
        if (main->steps.items[i]->live)
            TRY(read_step(e, main->steps.items[i]));
    return find_shape_tensors(e);
}

static plumb_error *fall_back(void *context, op_call *c, const char *cause)
{
    return fallback_run(&((plumb_engine *)context)->other, c, cause);
}

plumb_error *engine_open_interpreter(plumb_engine *e, arena *pool, interpreter *out)
{
    run_options options = {.fall_back = fall_back, .context = e, .stop = e->options.stop};
    TRY(interpreter_open(pool, e->program, &options, out));
    out->draws = e->runs++ << 32;
    return NULL;
}

plumb_error *engine_start_inference(const plumb_engine *e, arena *pool, const op_value *inputs,
                                    const infer_options *options, inference **out)
{
    const slot_list *slots = &e->program->main->slots;
    TRY(inference_open(pool, e->program, options, out));
    for (size_t i = 0; i < slots->count; i++)
        if (!e->varies[slots->items[i]->index])
            *inferred_value(*out, slots->items[i]) =
                value_retain(constant_value(e, slots->items[i]));
    for (size_t i = 0; i < e->inputs.count; i++)
        *inferred_value(*out, e->inputs.items[i].slot) = value_retain(&inputs[i]);
    return NULL;
}

plumb_error *engine_infer_step(inference *found, const op_step *step)
{
    TRY(inference_step(found, step));
    if (found->faults[step->index])
        return step_error(error_invalid("%s", found->faults[step->index]), step);
    /* What a file declares of an operator that Plumb does not know may be out of date. */
    for (size_t i = 0; !step->def && i < step->out.count; i++) {
        op_value *value = step->out.items[i] ? inferred_value(found, step->out.items[i]) : NULL;
        for (int axis = 0; value && axis < value->rank; axis++)
            value->dims[axis] = dim_fresh(&found->frame.dims);
    }
    return NULL;
}

plumb_error *engine_infer(const plumb_engine *e, arena *pool, size_t profile, int bound,
                          inference **out)
{
    op_value *inputs;
    TRY(profile_values(e, pool, profile, bound, &inputs));
    TRY(engine_start_inference(e, pool, inputs, NULL, out));
    for (size_t i = 0; i < engine_steps(e)->count; i++) {
        const op_step *step = engine_steps(e)->items[i];
        plumb_error *err = step_varies(e, step) ? engine_infer_step(*out, step) : NULL;
        if (err && !e->any_shape)
            err = plumb_error_wrap(err, "at the %s shapes of profile %zu", bound_names[bound],
                                   profile);
        TRY(err);
    }
    return NULL;
}
