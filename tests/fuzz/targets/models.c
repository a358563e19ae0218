#include "models.h"

#include "ops/infer.h"
#include "plumb/inputs.h"
#include "plumb/inspect.h"
#include "runner/exchange.h"
#include "verify/random.h"

enum { MOST_ELEMENTS = 4096, MOST_DRAWN = 1 << 16, MOST_STEPS = 300 };

void model_look_at(arena *pool, const plumb_model *model)
{
    const plumb_model_view view = {sizeof view, true, true, true, !model->graphdef};
    plumb_inspection *shown;
    plumb_outline *outline;
    if (fuzz_went_well(plumb_inspect_model(model, &view, &shown))) {
        expect_json(pool, span_of(shown->json));
        plumb_inspection_free(shown);
    }
    if (!fuzz_went_well(plumb_model_outline(model, &outline)))
        return;
    for (size_t i = 0; i < outline->weights.count; i++) {
        plumb_tensor *weight;
        if (fuzz_went_well(plumb_model_weight(model, outline->weights.items[i], &weight)))
            plumb_tensor_free(weight);
    }
    plumb_outline_free(outline);
}

/* An empty tensor can have long axes too, and an open one counts as 1. */
static bool is_large(const op_value *value)
{
    double count = 1;
    for (int axis = 0; axis < value->rank; axis++)
        count *= dim_known(value->dims[axis]) ? (double)MAX(value->dims[axis], 1) : 1;
    return count > MOST_ELEMENTS;
}

WRAP(random_tensor);

/* Inference knows no shape of a rank that the operators do not take. */
plumb_error *__wrap_random_tensor(twister *random, plumb_dtype dtype, int rank, const int64_t *dims,
                                  long double low, long double high, plumb_tensor **out)
{
    size_t count, size;
    TRY(shape_measure(dtype, rank, dims, &count, &size));
    return count > MOST_DRAWN ? plumb_error_new(PLUMB_TIMED_OUT, "it is large")
                              : __real_random_tensor(random, dtype, rank, dims, low, high, out);
}

static plumb_error *refuse_large(void *context, op_call *c, bool after)
{
    for (size_t i = 0; i < (after ? c->outputs : c->inputs); i++)
        if (is_large(after ? &c->out[i] : &c->in[i]))
            return plumb_error_new(PLUMB_TIMED_OUT, "it is large");
    return NULL;
}

static plumb_error *go_on(void *context, const op_step *step, plumb_error *err)
{
    if (err && plumb_error_code(err) == PLUMB_TIMED_OUT)
        return err;
    fuzz_went_well(err);
    return NULL;
}

static plumb_error *run(arena *pool, const op_program *program, const plumb_tensors *inputs)
{
    const run_options options = {
        .most_steps = MOST_STEPS, .outcome = go_on, .around = refuse_large};
    interpreter machine;
    TRY(interpreter_open(pool, program, &options, &machine));
    for (size_t i = 0; i < program->main->slots.count; i++) {
        const op_slot *slot = program->main->slots.items[i];
        if (slot->producer || slot->is_dangling)
            machine.frame.values[slot->index] = value_unknown();
    }
    TRY(frame_feed(&machine.frame, inputs));
    return interpreter_run(&machine);
}

bool model_is_cheap(arena *pool, const plumb_model *model, plumb_data **inputs)
{
    const plumb_input_options drawing = {sizeof drawing};
    op_program *program;
    inference *found;
    *inputs = NULL;
    if (!fuzz_went_well(program_read(pool, model, &program)) ||
        !fuzz_went_well(
            infer_program(pool, program, &(infer_options){.use_defaults = true}, &found)))
        return false;
    for (size_t i = 0; i < program->slots.count; i++) {
        if (is_large(inferred_value(found, program->slots.items[i])))
            return false;
        program->slots.items[i]->live = true;
    }
    program_mark_live(program);
    if (!fuzz_went_well(plumb_inputs_generate(model, &drawing, inputs)))
        return false;
    MUST(data_keep(pool, *inputs));
    return fuzz_went_well(run(pool, program, plumb_data_iteration(*inputs, 0, 0)));
}
