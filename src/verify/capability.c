#include "verify/capability.h"

#include "passes/lone.h"
#include "plumb/rewrite.h"

bool step_has_known_types(const inference *found, const op_step *step)
{
    for (size_t i = 0; i < step_read_count(step); i++)
        if (step_read(step, i) && (!inferred_value(found, step_read(step, i))->dtype ||
                                   inferred_value(found, step_read(step, i))->rank < 0))
            return false;
    return true;
}

/* Leaves what the runner says against the model in *reason, and fails only if it cannot be asked.
 */
static plumb_error *try_loading(const prober *probe, const plumb_model *model, const char **reason)
{
    arena pool = {0};
    plumb_runner *runner;
    plumb_error *err =
        runner_open_in(&pool, probe->registry, probe->spec, model, probe->options, &runner);
    arena_free(&pool);
    *reason = NULL;
    if (!err || (plumb_error_code(err) != PLUMB_RUNTIME && plumb_error_code(err) != PLUMB_CRASHED &&
                 plumb_error_code(err) != PLUMB_TIMED_OUT))
        return err;
    *reason = arena_string(probe->pool, plumb_error_message(err));
    plumb_error_free(err);
    return *reason ? NULL : error_no_memory();
}

/* After an unknown operator, a value is taken to be like the first that went into it. */
static op_value likely_value(const inference *found, const op_slot *slot)
{
    op_value value = *inferred_value(found, slot);
    if (value.dtype && (value.rank >= 0 || value.kind != VALUE_TENSOR))
        return value;
    for (int back = 0; back < 1000 && inferred_value(found, slot)->rank < 0; back++)
        slot = slot->producer && slot->producer->in.count && slot->producer->in.items[0]
                   ? slot->producer->in.items[0]
                   : slot;
    op_value like = value_type(inferred_value(found, slot));
    for (int axis = 0; axis < like.rank; axis++)
        like.dims[axis] = DIM_UNKNOWN;
    like.kind = VALUE_TENSOR;
    like.dtype = value.dtype ? value.dtype : PLUMB_FLOAT32;
    return like;
}

static plumb_error *probe_alone(prober *probe, const op_step *step, arena *scratch,
                                const char **reason)
{
    plumb_model *model;
    op_value *reads;
    const char *key;
    TRY(ARENA_NEW(scratch, reads, step_read_count(step)));
    for (size_t i = 0; i < step_read_count(step); i++) {
        if (step_read(step, i))
            reads[i] = likely_value(probe->found, step_read(step, i));
        /* Small weights differ from layer to layer, and decide nothing. */
        if (value_is_float(&reads[i]) && reads[i].count > OP_MAX_RANK &&
            reads[i].count <= OP_SMALL && !(step->flags & OP_QUANTIZES))
            reads[i] = value_type(&reads[i]);
    }
    TRY(lone_model(scratch, probe->found->frame.program, step, reads, false, true, &model));
    TRY(lone_key(probe->pool, model, &key));
    size_t place = map_get(&probe->places, key);
    if (place < probe->reasons.count) {
        *reason = probe->reasons.items[place];
        return NULL;
    }
    TRY(try_loading(probe, model, reason));
    TRY(LIST_ADD(probe->pool, &probe->reasons, *reason));
    return map_set(probe->pool, &probe->places, key, probe->reasons.count - 1);
}

plumb_error *probe_step(prober *probe, const op_step *step, const char **reason)
{
    arena scratch = {0};
    *reason = NULL;
    plumb_error *err =
        step_is(step, "Constant") ? NULL : probe_alone(probe, step, &scratch, reason);
    arena_free(&scratch);
    return err;
}

/* The reference loads anything, and its table says what it can run. */
static const char *missing_kernel(const op_step *step)
{
    const char *reason = step->fault;
    if (!reason && !(step->def && (step->def->kernel || step->flags & OP_VIEW)))
        reason = "the reference has no kernel for it, and would hand it to ONNX Runtime";
    for (size_t b = 0; b < step->bodies.count; b++)
        for (size_t i = 0; !reason && i < step->bodies.items[b]->steps.count; i++)
            reason = missing_kernel(step->bodies.items[b]->steps.items[i]);
    return reason;
}

plumb_error *capability_find(arena *pool, const runner_registry *registry, const char *spec,
                             const plumb_model *model, const plumb_runner_options *options,
                             capability *out)
{
    bool by_table = strncmp(spec, "ref", 3) == 0 && (!spec[3] || spec[3] == ':');
    op_program *program;
    inference *found;
    TRY(program_build(pool, model, &program));
    TRY(infer_program(pool, program, NULL, &found));
    const step_list *steps = &program->main->steps;
    prober probe = {pool, registry, spec, options, found};
    *out = (capability){model, program, found};
    TRY(ARENA_NEW(pool, out->reasons, steps->count));
    TRY(try_loading(&probe, model, &out->refusal));
    for (size_t i = 0; i < steps->count; i++) {
        observe_progress(options->observer, "Trying each node", i, steps->count);
        if (by_table)
            out->reasons[i] = missing_kernel(steps->items[i]);
        else if (out->refusal)
            TRY(probe_step(&probe, steps->items[i], &out->reasons[i]));
        if (!i || !out->reasons[i] != !out->reasons[i - 1])
            TRY(LIST_ADD(pool, &out->parts, (graph_part){i, i, !out->reasons[i]}));
        out->parts.items[out->parts.count - 1].last = i;
    }
    return NULL;
}

typedef LIST(plumb_tensor_spec) spec_list;

static plumb_error *add_spec(arena *pool, const capability *found, const op_slot *slot,
                             spec_list *specs)
{
    return LIST_ADD(pool, specs,
                    (plumb_tensor_spec){slot->name, inferred_value(found->found, slot)->dtype
                                                        ? PLUMB_UNDEFINED
                                                        : PLUMB_FLOAT32});
}

plumb_error *capability_cut(arena *pool, const capability *found, graph_part part,
                            plumb_model **out)
{
    const step_list *steps = &found->program->main->steps;
    spec_list inputs = {0}, outputs = {0};
    plumb_tensors *nothing;
    bool *inside;
    *out = NULL;
    TRY(ARENA_NEW(pool, inside, found->program->steps.count));
    for (size_t i = part.first; i <= part.last; i++)
        inside[steps->items[i]->index] = true;
    for (size_t i = part.first; i <= part.last; i++) {
        const op_step *step = steps->items[i];
        for (size_t k = 0; k < step_read_count(step); k++) {
            const op_slot *slot = step_read(step, k);
            if (slot && slot->producer && !inside[slot->producer->index] &&
                !step_is(slot->producer, "Constant"))
                TRY(add_spec(pool, found, slot, &inputs));
        }
        for (size_t k = 0; k < step->out.count; k++) {
            const op_slot *slot = step->out.items[k];
            if (slot &&
                (slot->is_output || !slot->last_reader || !inside[slot->last_reader->index]))
                TRY(add_spec(pool, found, slot, &outputs));
        }
    }
    if (!outputs.count)
        return NULL;
    TRY(tensors_new_in(pool, &nothing));
    plumb_extract_options options = {sizeof options, inputs.items,  outputs.items,
                                     inputs.count,   outputs.count, nothing};
    TRY(plumb_model_extract(found->model, &options, out));
    return model_keep(pool, *out);
}
