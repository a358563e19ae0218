#include "ops/infer.h"

#include "ops/work.h"

/* Once the loops on constants have together taken more, they are left to run time. */
enum { MOST_FOLDED_STEPS = 400000 };
enum { MOST_SMALL_WORK = 64 * OP_SMALL };

/* What a rule could not tell is still the same size wherever the value goes. */
static void put(inference *found, const op_slot *slot, op_value *value)
{
    if (slot && !value->dtype && value->kind != VALUE_ABSENT && slot->declared) {
        op_value declared = value_from_type(&found->frame.dims, slot->declared->type);
        if (value->kind == VALUE_UNKNOWN)
            *value = declared;
        value->dtype = declared.dtype;
    }
    for (int axis = 0; value->kind == VALUE_TENSOR && axis < value->rank; axis++)
        if (value->dims[axis] == DIM_UNKNOWN)
            value->dims[axis] = dim_fresh(&found->frame.dims);
    frame_put(&found->frame, slot, value);
}

static plumb_error *load_weight(inference *found, const op_slot *slot)
{
    op_value value = {0};
    if (slot_is_overridable(found->frame.program, slot) && !found->options.use_defaults) {
        value = value_from_type(&found->frame.dims, slot->declared->type);
    } else {
        /* A sparse weight is not made dense just to be looked at. */
        plumb_error *err =
            slot->weight ? weight_value(found->frame.pool, slot->weight, NULL, &value) : NULL;
        if (error_is_out_of_memory(err))
            return err;
        if (err || !slot->weight)
            value = weight_type(slot->weight, slot->sparse);
        plumb_error_free(err);
    }
    put(found, slot, &value);
    return NULL;
}

static void forget_bodies(inference *found, const op_step *owner)
{
    for (size_t b = 0; b < owner->bodies.count; b++) {
        const op_block *body = owner->bodies.items[b];
        for (size_t i = 0; i < body->slots.count; i++)
            frame_put(&found->frame, body->slots.items[i], &(op_value){VALUE_UNKNOWN, .rank = -1});
        for (size_t i = 0; i < body->steps.count; i++) {
            found->faults[body->steps.items[i]->index] = NULL;
            forget_bodies(found, body->steps.items[i]);
        }
    }
}

static plumb_error *infer_block(inference *found, const op_block *block, const op_value *in);

static plumb_error *enter(op_call *c, const char *attribute, const op_value *in, op_value *out)
{
    inference *found = c->walker;
    const op_block *body = step_body(c->step, attribute);
    TRY(infer_block(found, body, in));
    for (size_t i = 0; i < body->outputs.count; i++) {
        value_release(&out[i]);
        out[i] = value_retain(inferred_value(found, body->outputs.items[i]));
    }
    return NULL;
}

static bool is_small(const op_call *c)
{
    bool small = !c->step->bodies.count && !(c->step->flags & OP_QUANTIZES);
    for (size_t i = 0; i < c->inputs && !(c->def->flags & OP_SHAPE_ONLY); i++)
        small &= c->in[i].count <= OP_SMALL;
    for (size_t i = 0; small && i < c->outputs; i++)
        small = !value_has_shape(&c->out[i]) ||
                dim_product(c->dims, c->out[i].dims, c->out[i].rank) <= OP_SMALL;
    /* A node that has many inputs is long in the file, too. */
    small = small && op_work(c) <= MOST_SMALL_WORK + (double)(c->inputs + c->outputs);
    return small || step_is(c->step, "Constant");
}

static void mark_live(op_step *step)
{
    step->live = true;
    for (size_t b = 0; b < step->bodies.count; b++)
        for (size_t i = 0; i < step->bodies.items[b]->steps.count; i++)
            mark_live(step->bodies.items[b]->steps.items[i]);
}

static plumb_error *run_bodies(inference *found, op_call *c)
{
    const op_step *step = c->step;
    if (!found->machine) {
        TRY(ARENA_NEW(found->frame.pool, found->machine, 1));
        TRY(interpreter_open(found->frame.pool, found->frame.program,
                             &(run_options){.most_steps = MOST_FOLDED_STEPS}, found->machine));
    }
    op_frame *frame = &found->machine->frame;
    for (size_t i = 0; i < step_read_count(step); i++) {
        if (!step_read(step, i))
            continue;
        op_value value = value_retain(inferred_value(found, step_read(step, i)));
        frame_put(frame, step_read(step, i), &value);
    }
    mark_live((op_step *)step);
    TRY(interpreter_run_step(found->machine, step));
    for (size_t i = 0; i < c->outputs; i++) {
        value_release(&c->out[i]);
        if (step->out.items[i])
            c->out[i] = value_retain(&frame->values[step->out.items[i]->index]);
    }
    return NULL;
}

/* The kernel for inputs of which some hold symbolic sizes, or NULL. */
static op_function *symbolic_kernel(const op_call *c)
{
    bool only_moved = c->def->flags & (OP_MOVES | OP_VIEW);
    for (size_t i = 0; i < c->inputs; i++) {
        if (c->in[i].kind != VALUE_ABSENT && !c->in[i].cells)
            return NULL;
        only_moved &= !c->in[i].symbolic || op_input_letter(c->def, i) == 'T';
    }
    for (size_t i = 0; i < c->outputs; i++)
        if (!value_has_shape(&c->out[i]) || value_is_float(&c->out[i]) ||
            c->out[i].dtype == PLUMB_STRING)
            return NULL;
    if (only_moved)
        return c->def->kernel ? c->def->kernel : c->def->shape; /* A view calls none. */
    return c->def->symbolic;
}

static plumb_error *compute_symbolic(op_call *c, op_function *kernel)
{
    TRY(op_fill(c, kernel));
    for (op_value *out = c->out; out < c->out + c->outputs; out++) {
        out->symbolic = false;
        for (size_t i = 0; i < out->count; i++)
            out->symbolic |= !dim_known(out->i64[i]);
        if (!out->symbolic && !(c->def->flags & OP_VIEW))
            value_round(out);
    }
    return NULL;
}

static plumb_error *compute_if_possible(inference *found, op_call *c)
{
    const infer_options *options = &found->options;
    const op_step *step = c->step;
    bool constant = true, done = true, by_shape = step->flags & OP_SHAPE_ONLY;
    for (size_t i = 0; i < step_read_count(step); i++)
        constant &= !step_read(step, i) ||
                    value_is_constant(inferred_value(found, step_read(step, i))) ||
                    inferred_value(found, step_read(step, i))->kind == VALUE_ABSENT;
    for (size_t i = 0; i < c->outputs; i++)
        done &= value_is_constant(&c->out[i]);
    op_function *symbolic = by_shape ? c->def->kernel : NULL;
    if (!by_shape && !constant)
        symbolic = symbolic_kernel(c);
    if (done || step->flags & OP_RANDOM || (by_shape && c->in[0].rank < 0) ||
        (!constant && !(symbolic && is_small(c))) ||
        !(options->computes ? options->computes(options->context, c) : is_small(c)))
        return NULL;
    if (symbolic)
        return compute_symbolic(c, symbolic);
    return step->bodies.count ? run_bodies(found, c) : op_run(c);
}

/* Takes the error. What Plumb cannot do is no fault of the model. */
static plumb_error *note_fault(inference *found, const op_call *c, plumb_error *err)
{
    if (error_is_out_of_memory(err = call_error(err, c)) || !err)
        return err;
    const char **fault = &found->faults[c->step->index];
    bool ours = plumb_error_code(err) == PLUMB_UNSUPPORTED;
    *fault = ours ? NULL : arena_string(found->frame.pool, plumb_error_message(err));
    plumb_error_free(err);
    return ours || *fault ? NULL : error_no_memory();
}

static plumb_error *infer_step(inference *found, const op_step *step, arena *scratch)
{
    op_value *shapes;
    op_call c;
    forget_bodies(found, step);
    TRY(frame_call(&found->frame, step, scratch, &c));
    c.enter = enter;
    c.walker = found;
    found->faults[step->index] = step->fault;
    plumb_error *err = step->def ? op_shape(&c) : NULL;
    TRY(note_fault(found, &c, err));
    TRY(values_new(scratch, c.outputs, &shapes));
    for (size_t i = 0; i < c.outputs; i++) {
        shapes[i] = c.out[i].kind ? value_type(&c.out[i]) : value_unknown();
        shapes[i].rank = err ? -1 : shapes[i].rank;
    }
    if (step->def && !err)
        TRY(note_fault(found, &c, err = compute_if_possible(found, &c)));
    for (size_t i = 0; i < c.outputs; i++)
        put(found, step->out.items[i], step->def && !err ? &c.out[i] : &shapes[i]);
    return found->frame.dims.out_of_memory ? error_no_memory() : NULL;
}

static plumb_error *infer_block(inference *found, const op_block *block, const op_value *in)
{
    for (size_t i = 0; i < block->slots.count; i++) {
        const op_slot *slot = block->slots.items[i];
        if (slot->weight || slot->sparse)
            TRY(load_weight(found, slot));
        else if (!slot->is_input)
            frame_put(&found->frame, slot, &(op_value){VALUE_UNKNOWN, .rank = -1});
    }
    for (size_t i = 0; i < block->inputs.count; i++) {
        const op_slot *slot = block->inputs.items[i];
        bool given = in && (block->owner || in[i].kind != VALUE_ABSENT);
        op_value value = given ? value_retain(&in[i]) : value_unknown();
        if (given || (!slot->weight && !slot->sparse))
            put(found, slot, &value);
    }
    for (size_t i = 0; i < block->steps.count; i++)
        TRY(inference_step(found, block->steps.items[i]));
    return NULL;
}

plumb_error *inference_step(inference *found, const op_step *step)
{
    const infer_options *options = &found->options;
    arena scratch = {0};
    plumb_error *err = infer_step(found, step, &scratch);
    arena_free(&scratch);
    TRY(err);
    return options->inferred ? options->inferred(options->context, found, step) : NULL;
}

plumb_error *inference_open(arena *pool, const op_program *program, const infer_options *options,
                            inference **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    inference *found = *out;
    found->options = options ? *options : (infer_options){0};
    TRY(ARENA_NEW(pool, found->faults, program->steps.count));
    return frame_open(pool, program, &found->frame);
}

plumb_error *infer_program(arena *pool, const op_program *program, const infer_options *options,
                           inference **out)
{
    TRY(inference_open(pool, program, options, out));
    return infer_block(*out, program->main, (*out)->options.inputs);
}

const op_step *inference_first_fault(const inference *found)
{
    const step_list *steps = &found->frame.program->main->steps;
    for (size_t i = 0; i < steps->count; i++)
        if (found->faults[steps->items[i]->index])
            return steps->items[i];
    return NULL;
}
