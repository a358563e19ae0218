/* Doing a stage's actions. */
#include "engine/run.h"
#include "runner/exchange.h"

static const volatile int *stop_of(const engine_run *r)
{
    return r->x ? r->x->stop : r->e->options.stop;
}

static plumb_error *host_frame(engine_run *r, op_frame **out)
{
    *out = &r->machine.frame;
    if ((*out)->values)
        return NULL;
    TRY(engine_open_interpreter(r->e, &r->pool, &r->machine));
    r->machine.options.stop = stop_of(r);
    return NULL;
}

static plumb_error *feed_host(engine_run *r, const op_slot *slot, op_value *out)
{
    size_t place = r->x->input_places[slot->index];
    const fed_input *source = &r->x->sources[place];
    const op_value *fed = &r->x->fed[place];
    plumb_tensor *copy;
    if (r->tensors)
        return value_from_input(&r->pool, r->tensors, slot, out);
    TRY(source->on_device
            ? plumb_device_buffer_tensor(source->on_device, &copy)
            : plumb_tensor_new(fed->dtype, fed->rank, fed->dims, source->data, &copy));
    TRY(tensor_keep(&r->pool, copy));
    return value_from_tensor(copy, out);
}

plumb_error *host_value(engine_run *r, const stage *s, const op_slot *slot, op_value **out)
{
    const op_value *known = inferred_value(s->found, slot);
    op_frame *frame;
    TRY(host_frame(r, &frame));
    *out = &frame->values[slot->index];
    if (value_is_constant(*out))
        return NULL;
    if (value_is_constant(known))
        **out = value_retain(known);
    else if (slot->is_input)
        TRY(feed_host(r, slot, *out));
    return NULL;
}

static plumb_error *upload(engine_run *r, const stage *s, const action *a)
{
    const op_value *planned = inferred_value(s->found, a->slot);
    plumb_tensor *tensor = planned->stored;
    op_value *value;
    if (!tensor && a->slot->is_input) {
        const fed_input *fed = &r->x->sources[r->x->input_places[a->slot->index]];
        return (fed->on_device ? r->e->api.copy : r->e->api.upload)(r->stream, pointer_of(a->at),
                                                                    fed->data, a->size);
    }
    if (!tensor) {
        TRY(host_value(r, s, a->slot, &value));
        TRY(plumb_error_wrap(value_check_fed(value, planned), "'%s' is not as it was inferred",
                             a->slot->name));
        TRY(value_to_tensor(value, value->dtype, &tensor));
        TRY(tensor_keep(&r->pool, tensor));
    }
    return r->e->api.upload(r->stream, pointer_of(a->at), tensor_plain_bytes(tensor), a->size);
}

static plumb_error *wait_for_stream(const engine_run *r, const stage *s)
{
    void *culprit = NULL;
    plumb_error *err = r->e->api.wait ? r->e->api.wait(r->stream, &culprit) : NULL;
    for (size_t i = 0; culprit && i < s->actions.count; i++)
        if (s->actions.items[i].kernel == culprit)
            return step_error(err, s->actions.items[i].l->head);
    return err;
}

static plumb_error *download(engine_run *r, const stage *s, const action *a)
{
    const op_value *type = inferred_value(s->found, a->slot);
    plumb_tensor *tensor;
    op_frame *frame;
    uint8_t *data;
    TRY(host_frame(r, &frame));
    TRY(tensor_alloc(type->dtype, type->rank, type->dims, &tensor, &data));
    plumb_error *err =
        tensor->size ? r->e->api.download(r->stream, data, pointer_of(a->at), tensor->size) : NULL;
    value_release(&frame->values[a->slot->index]);
    if (!(err = error_first(err, wait_for_stream(r, s))))
        err = value_from_tensor(tensor, &frame->values[a->slot->index]);
    plumb_tensor_free(tensor);
    return err;
}

static plumb_error *run_reference(engine_run *r, const stage *s, const layer *l)
{
    size_t place = r->e->places[l->root->index];
    op_frame *frame;
    op_value *value;
    TRY(host_frame(r, &frame));
    for (size_t i = 0; i < l->steps.count; i++) {
        const op_step *step = l->steps.items[i];
        for (size_t k = 0; k < step_read_count(step); k++)
            if (step_read(step, k))
                TRY(host_value(r, s, step_read(step, k), &value));
        TRY(step_error(interpreter_run_step(&r->machine, step), step));
    }
    for (size_t i = 0; i < l->steps.count; i++) {
        for (size_t k = 0; k < step_read_count(l->steps.items[i]); k++) {
            const op_slot *slot = step_read(l->steps.items[i], k);
            if (slot && r->e->last_use[slot->index] == place + 1)
                value_release(&frame->values[slot->index]);
        }
    }
    return NULL;
}

plumb_error *launch_all(const engine_run *r, const stage *s, size_t first, size_t end)
{
    for (const action *a = s->actions.items + first; a < s->actions.items + end; a++) {
        if (a->kind != DO_LAUNCH)
            continue;
        TRY(error_if_stopped(stop_of(r)));
        for (size_t i = 0; i < a->input_count; i++)
            a->pointers[i] = pointer_of(a->inputs[i]);
        plumb_launch where = {a->pointers, pointer_of(a->at), pointer_of(a->scratch)};
        plumb_error *err = r->e->api.launch(r->stream, a->kernel, &where);
        TRY(err && a->l ? step_error(err, a->l->head) : err);
    }
    return NULL;
}

static plumb_error *do_actions(engine_run *r, stage *s)
{
    const action *all = s->actions.items;
    for (size_t i = 0, end; i < s->actions.count; i = end) {
        end = i + 1;
        TRY(error_if_stopped(stop_of(r)));
        if (all[i].silent)
            continue;
        switch (all[i].kind) {
        case DO_UPLOAD:
            TRY(upload(r, s, &all[i]));
            break;
        case DO_DOWNLOAD:
            TRY(download(r, s, &all[i]));
            break;
        case DO_LAUNCH:
            while (end < s->actions.count && (all[end].kind == DO_LAUNCH || all[end].silent))
                end++;
            TRY(launch_recorded(r, s, i, end));
            break;
        case DO_REFERENCE:
            TRY(run_reference(r, s, all[i].l));
            break;
        case DO_OUTPUT:
            TRY(give_output(r, s, &all[i]));
        }
    }
    return NULL;
}

plumb_error *run_stage(engine_run *r, stage *s)
{
    TRY(stage_bind(r, s));
    plumb_error *err = do_actions(r, s);
    err = error_first(err, wait_for_stream(r, s));
    s->has_run |= !err;
    return err;
}

plumb_error *stage_run_alone(stage *s, const op_slot *output, op_value *out)
{
    engine_run r = {.e = s->e};
    plumb_error *err;
    if (!(err = device_memory(s->e, &r.pool, s->size, &s->memory)) &&
        !(err = device_stream(s->e, &r.pool, &r.stream)) && !(err = run_stage(&r, s)))
        *out = value_retain(&r.machine.frame.values[output->index]);
    arena_free(&r.pool);
    return err;
}
