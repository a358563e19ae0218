#include "ops/interpret.h"

#include <math.h>

#include "ops/work.h"

enum { WORK_A_STEP = 128 };

plumb_error *interpreter_open(arena *pool, const op_program *program, const run_options *options,
                              interpreter *out)
{
    *out = (interpreter){.options = *options, countdown_start(options->timeout_s)};
    return frame_open(pool, program, &out->frame);
}

static op_value *value_of(const interpreter *machine, const op_slot *slot)
{
    return &machine->frame.values[slot->index];
}

static plumb_error *load(interpreter *machine, const op_slot *slot)
{
    if (!slot || (!slot->weight && !slot->sparse) || value_is_constant(value_of(machine, slot)))
        return NULL;
    return plumb_error_wrap(
        weight_value(machine->frame.pool, slot->weight, slot->sparse, value_of(machine, slot)),
        "the weight '%s'", slot->name);
}

static plumb_error *put(interpreter *machine, const op_slot *slot, op_value *value)
{
    const run_options *options = &machine->options;
    frame_put(&machine->frame, slot, value);
    return slot && options->watch ? options->watch(options->context, slot, value_of(machine, slot))
                                  : NULL;
}

static plumb_error *count_step(interpreter *machine)
{
    const run_options *options = &machine->options;
    if (++machine->steps_run > options->most_steps && options->most_steps)
        return plumb_error_new(PLUMB_TIMED_OUT, "it has not ended within the limit of %zu steps",
                               options->most_steps);
    if (countdown_is_over(&machine->time_left))
        return plumb_error_new(PLUMB_TIMED_OUT,
                               "the time limit ran out; if it is just slow, raise --timeout");
    return error_if_stopped(options->stop);
}

static plumb_error *count_work(interpreter *machine, op_call *c)
{
    double most = (double)machine->options.most_steps;
    if (!most || !c->def || c->step->bodies.count)
        return NULL;
    if (!(c->def->flags & OP_WHOLE))
        TRY(op_shape(c));
    machine->steps_run += (size_t)fmin(op_work(c) / WORK_A_STEP, most);
    values_release(c->out, c->outputs);
    return count_step(machine);
}

static plumb_error *run_block(interpreter *machine, const op_block *block);

static plumb_error *enter(op_call *c, const char *attribute, const op_value *in, op_value *out)
{
    interpreter *machine = c->walker;
    const op_block *body = step_body(c->step, attribute);
    TRY(count_step(machine));
    for (size_t i = 0; i < body->inputs.count; i++) {
        op_value value = value_retain(&in[i]);
        TRY(put(machine, body->inputs.items[i], &value));
    }
    TRY(run_block(machine, body));
    for (size_t i = 0; i < body->outputs.count; i++) {
        value_release(&out[i]);
        out[i] = value_retain(value_of(machine, body->outputs.items[i]));
    }
    for (size_t i = 0; i < body->outputs.count; i++)
        if (body->outputs.items[i]->block == body && !body->outputs.items[i]->weight)
            value_release(value_of(machine, body->outputs.items[i]));
    return NULL;
}

static plumb_error *compute(interpreter *machine, op_call *c)
{
    const run_options *options = &machine->options;
    const op_step *step = c->step;
    plumb_error *err;
    if (step->def)
        err = op_run(c);
    else if (step->fault)
        err = error_invalid("%s", step->fault);
    else
        err = plumb_error_new(PLUMB_UNSUPPORTED, "the reference does not know the operator");
    if (!err || plumb_error_code(err) != PLUMB_UNSUPPORTED || !options->fall_back ||
        step->bodies.count)
        return err;
    values_release(c->out, c->outputs);
    plumb_error *outcome = options->fall_back(options->context, c, plumb_error_message(err));
    plumb_error_free(err);
    return outcome;
}

static plumb_error *call_step(interpreter *machine, const op_step *step, arena *scratch)
{
    op_call c;
    TRY(count_step(machine));
    for (size_t i = 0; i < step->in.count; i++)
        TRY(load(machine, step->in.items[i]));
    TRY(frame_call(&machine->frame, step, scratch, &c));
    c.unrounded = machine->options.unrounded;
    c.draw = step->flags & OP_RANDOM ? machine->draws++ : 0;
    c.enter = enter;
    c.walker = machine;
    TRY(call_error(count_work(machine, &c), &c));
    if (machine->options.around)
        TRY(machine->options.around(machine->options.context, &c, false));
    TRY(call_error(compute(machine, &c), &c));
    if (machine->options.around)
        TRY(machine->options.around(machine->options.context, &c, true));
    for (size_t i = 0; i < step->out.count; i++)
        TRY(put(machine, step->out.items[i], &c.out[i]));
    return NULL;
}

plumb_error *interpreter_run_step(interpreter *machine, const op_step *step)
{
    arena scratch = {0};
    plumb_error *err = call_step(machine, step, &scratch);
    arena_free(&scratch);
    return err;
}

static plumb_error *run_and_tell(interpreter *machine, const op_step *step)
{
    bool fed = true;
    for (size_t i = 0; i < step_read_count(step); i++)
        fed &= !step_read(step, i) || value_of(machine, step_read(step, i))->kind != VALUE_UNKNOWN;
    plumb_error *err = fed ? interpreter_run_step(machine, step) : NULL;
    for (size_t i = 0; (err || !fed) && i < step->out.count; i++)
        frame_put(&machine->frame, step->out.items[i], &(op_value){VALUE_UNKNOWN, .rank = -1});
    return fed ? machine->options.outcome(machine->options.context, step, err) : NULL;
}

static void release_if_done(interpreter *machine, const op_slot *slot, const op_step *reader)
{
    if (slot && slot->last_reader == reader && !slot->is_output && !slot->weight && !slot->sparse)
        value_release(value_of(machine, slot));
}

static plumb_error *run_block(interpreter *machine, const op_block *block)
{
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        if (!block->owner)
            observe_progress(machine->options.observer, "Running the reference", i,
                             block->steps.count);
        if (step->live && machine->options.outcome && !block->owner)
            TRY(run_and_tell(machine, step));
        else if (step->live)
            TRY(step_error(interpreter_run_step(machine, step), step));
        for (size_t k = 0; k < step_read_count(step); k++)
            release_if_done(machine, step_read(step, k), step);
        for (size_t k = 0; k < step->out.count; k++)
            release_if_done(machine, step->out.items[k], NULL);
    }
    for (size_t i = 0; i < block->outputs.count; i++)
        TRY(load(machine, block->outputs.items[i]));
    return NULL;
}

plumb_error *interpreter_run(interpreter *machine)
{
    return run_block(machine, machine->frame.program->main);
}
