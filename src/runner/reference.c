/* The reference interpreter as a runner. */
#include "base/process.h"
#include "ops/interpret.h"
#include "runner/exchange.h"
#include "runner/fallback.h"

typedef struct {
    plumb_runner *runner;
    op_program *program;
    bool unrounded, falls_back;
    fallback other;
    slot_list shown; /* Inside bodies. */
    size_t *places;  /* For each slot, one more than its place among those. */
    atomic_uint_least64_t runs;
} reference;

typedef struct {
    reference *ref;
    arena pool;
    LIST(op_value) *seen; /* For each shown slot. */
} inference_run;

static plumb_error *fall_back(void *context, op_call *c, const char *cause)
{
    return fallback_run(&((inference_run *)context)->ref->other, c, cause);
}

static plumb_error *watch(void *context, const op_slot *slot, const op_value *value)
{
    inference_run *run = context;
    size_t place = run->ref->places[slot->index];
    op_value *kept;
    if (!place)
        return NULL;
    TRY(values_new(&run->pool, 1, &kept));
    *kept = value_retain(value);
    return LIST_ADD(&run->pool, &run->seen[place - 1], *kept);
}

static bool is_in_loop(const op_slot *slot)
{
    for (const op_step *owner = slot->block->owner; owner; owner = owner->block->owner)
        if (!step_is(owner, "If"))
            return true;
    return false;
}

/* A value in a loop is a sequence with an element for each iteration, and one in a branch that was
 * not taken is a sequence of none. */
static plumb_error *give_shown(inference_run *run, size_t place, plumb_tensors *outputs)
{
    const op_slot *slot = run->ref->shown.items[place];
    exchange_form form = {run->ref->unrounded};
    size_t count = run->seen[place].count;
    op_value *all;
    if (count == 1 && !is_in_loop(slot))
        return value_to_tensors(&run->pool, run->seen[place].items, slot->name, form, outputs);
    TRY(values_new(&run->pool, 1, &all));
    TRY(value_new_sequence(PLUMB_UNDEFINED, count, all));
    for (size_t i = 0; i < count; i++)
        all->list->items[i] = value_retain(&run->seen[place].items[i]);
    return value_to_tensors(&run->pool, all, slot->name, form, outputs);
}

static plumb_error *infer_once(inference_run *run, const plumb_tensors *inputs,
                               plumb_tensors *outputs)
{
    reference *ref = run->ref;
    const plumb_runner_options *given = &ref->runner->options;
    const slot_list *wanted = &ref->program->main->outputs;
    double start = clock_seconds();
    run_options options = {ref->unrounded,
                           given->timeout_s,
                           .fall_back = ref->falls_back ? fall_back : NULL,
                           ref->shown.count ? watch : NULL,
                           .context = run,
                           given->observer,
                           .stop = given->stop};
    interpreter machine;
    TRY(ARENA_NEW(&run->pool, run->seen, ref->shown.count));
    TRY(interpreter_open(&run->pool, ref->program, &options, &machine));
    machine.draws = ref->runs++ << 32;
    TRY(frame_feed(&machine.frame, inputs));
    TRY(interpreter_run(&machine));
    outputs->seconds = clock_seconds() - start;
    for (size_t i = 0; i < wanted->count; i++) {
        op_value *value = &machine.frame.values[wanted->items[i]->index];
        if (plumb_tensors_find(outputs, wanted->items[i]->name) || !value_is_constant(value))
            continue; /* It is listed twice. */
        TRY(value_to_tensors(&run->pool, value, wanted->items[i]->name,
                             (exchange_form){ref->unrounded}, outputs));
        value_release(value);
    }
    for (size_t i = 0; i < ref->shown.count; i++)
        TRY(give_shown(run, i, outputs));
    return NULL;
}

static plumb_error *reference_run(void *context, const plumb_tensors *inputs,
                                  plumb_tensors *outputs)
{
    inference_run run = {context};
    plumb_error *err = infer_once(&run, inputs, outputs);
    arena_free(&run.pool);
    return err;
}

static plumb_error *choose_shown(reference *ref, const plumb_model *model, bool all)
{
    arena *pool = &ref->runner->pool;
    name_map marked = {0};
    TRY(ARENA_NEW(pool, ref->places, ref->program->slots.count));
    for (size_t i = 0; i < model->inner_marks.count; i++)
        TRY(map_set(pool, &marked, model->inner_marks.items[i], i));
    for (size_t i = 0; i < ref->program->slots.count; i++) {
        op_slot *slot = ref->program->slots.items[i];
        bool computed = slot->producer && !step_is(slot->producer, "Constant");
        if (!slot->block->owner || slot->block->call ||
            !((all && computed) || map_has(&marked, slot->name)))
            continue;
        slot->live = true;
        TRY(LIST_ADD(pool, &ref->shown, slot));
        ref->places[i] = ref->shown.count;
    }
    return NULL;
}

/* The default is `first`. */
static plumb_error *take_switch(runner_spec *spec, const char *key, const char *first,
                                const char *second, bool *is_second)
{
    const char *value = spec_take(spec, key);
    *is_second = value && strcmp(value, second) == 0;
    if (value && !*is_second && strcmp(value, first) != 0)
        return error_invalid("%s= takes %s or %s, not '%s'", key, first, second, value);
    return NULL;
}

static plumb_error *read_keys(reference *ref, runner_spec *spec, bool *bodies, name_list *libraries)
{
    arena *pool = &ref->runner->pool;
    bool alone;
    TRY(take_switch(spec, "round", "declared", "none", &ref->unrounded));
    TRY(take_switch(spec, "bodies", "marked", "all", bodies));
    TRY(take_switch(spec, "fallback", "onnxrt", "none", &alone));
    ref->falls_back = !alone;
    for (size_t i = 0; i < spec->options.count; i++) {
        const plumb_option *option = &spec->options.items[i];
        const char *copy = arena_string(pool, option->value);
        if (strcmp(option->key, "custom_ops") != 0)
            return error_invalid(
                "it has no key '%s'; the keys are round, bodies, fallback, custom_ops, model and "
                "precision, and PLUMB_THREADS sets its threads",
                option->key);
        TRY(copy ? LIST_ADD(pool, libraries, copy) : error_no_memory());
    }
    return NULL;
}

plumb_error *reference_runner_open(runner_spec *spec, const plumb_model *model,
                                   plumb_runner *runner)
{
    static const runner_methods methods = {.run = reference_run};
    name_list libraries = {0};
    plumb_model *copy;
    reference *ref;
    bool bodies;
    if (!model)
        return error_invalid("there is no model to run; name one first, before any flag");
    TRY(ARENA_NEW(&runner->pool, ref, 1));
    ref->runner = runner;
    TRY(read_keys(ref, spec, &bodies, &libraries));
    TRY(model_copy_in(&runner->pool, model, &copy));
    TRY(program_build(&runner->pool, copy, &ref->program));
    TRY(choose_shown(ref, model, bodies));
    program_mark_live(ref->program);
    runner->methods = &methods;
    runner->state = ref;
    runner->capabilities = PLUMB_CAN_RUN_GRAPHS;
    runner->runtime = ref->unrounded ? "Plumb's reference, unrounded" : "Plumb's reference";
    return fallback_open(runner, ref->program, libraries, &ref->other);
}
