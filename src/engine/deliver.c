/* Between a stage and the caller's memory, on the host or on the device. */
#include "engine/run.h"

static plumb_buffer *buffer_for(const engine_run *r, const op_slot *slot)
{
    for (size_t i = 0; i < r->buffer_count; i++)
        if (strcmp(r->buffers[i].name, slot->name) == 0)
            return &r->buffers[i];
    return NULL;
}

static run_result *result_for(const engine_run *r, const op_slot *slot)
{
    return &r->results[r->e->output_places[slot->index] - 1];
}

/* Gives it the output's shape. */
static plumb_error *fit_buffer(plumb_buffer *given, const op_value *type, size_t *size)
{
    plumb_buffer *b = given->on_device ? &given->on_device->view : given;
    size_t room = given->on_device ? given->on_device->room : b->data ? b->size : 0;
    buffer text = {0};
    if (value_suits_device(type) && b->dtype == type->dtype) {
        plumb_operand operand = operand_of(type);
        *size = operand_bytes(&operand);
        if (b == given || room >= *size) {
            b->rank = type->rank;
            b->size = b == given ? b->size : *size;
            memcpy(b->dims, operand.dims, sizeof b->dims);
        }
        if (room >= *size)
            return NULL;
    }
    buffer_printf(&text, "the buffer for output '%s' holds %zu bytes of %s, and the output is ",
                  given->name, room, plumb_dtype_name(b->dtype));
    value_describe(&text, NULL, type);
    return buffer_to_error(&text, PLUMB_INVALID);
}

/* Where the GPU has no room for it, it goes to the host. */
static plumb_error *new_result(engine_run *r, const op_value *type, action *a)
{
    plumb_tensor **tensor = &result_for(r, a->slot)->tensor;
    plumb_device_buffer *b = NULL;
    plumb_error *err =
        r->e->options.device_outputs && r->e->info.memory
            ? plumb_device_buffer_new(r->e->info.memory, type->dtype, type->rank, type->dims, &b)
            : NULL;
    if (err && plumb_error_code(err) != PLUMB_NO_MEMORY)
        return err;
    plumb_error_free(err);
    a->target = b ? b->view.data : NULL;
    a->to_device = b;
    err = b ? plumb_device_buffer_tensor(b, tensor)
            : tensor_alloc(type->dtype, type->rank, type->dims, tensor, (uint8_t **)&a->target);
    plumb_device_buffer_free(b);
    TRY(err);
    a->size = (*tensor)->size;
    return tensor_keep(&r->pool, *tensor);
}

static plumb_error *find_target(engine_run *r, const stage *s, action *a)
{
    const op_value *type = inferred_value(s->found, a->slot);
    plumb_buffer *b = buffer_for(r, a->slot);
    a->target = NULL;
    if (!b)
        return r->results ? new_result(r, type, a) : NULL;
    TRY(fit_buffer(b, type, &a->size));
    a->target = b->on_device ? b->on_device->view.data : b->data;
    a->to_device = b->on_device;
    return NULL;
}

static bool is_aligned(const void *pointer)
{
    return (uintptr_t)pointer % PLUMB_DEVICE_ALIGNMENT == 0;
}

plumb_error *stage_bind(engine_run *r, stage *s)
{
    action *const end = s->actions.items + s->actions.count;
    for (const action *a = s->actions.items; a < end; a++)
        if (a->kind == DO_OUTPUT && a->at.region && !a->at.region->uploaded &&
            a->at.region->base == &s->memory)
            a->at.region->bound = NULL;
    for (action *a = s->actions.items; a < end; a++) {
        region *where = a->at.region;
        if (a->kind == DO_UPLOAD && a->once) {
            a->silent = s->has_run;
        } else if (a->kind == DO_UPLOAD && a->slot->is_input && r->x) {
            const fed_input *fed = &r->x->sources[r->x->input_places[a->slot->index]];
            a->silent = fed->on_device && is_aligned(fed->data);
            where->bound = a->silent ? (char *)fed->data : NULL;
        } else if (a->kind == DO_OUTPUT && where) {
            TRY(find_target(r, s, a));
            bool whole = !a->at.offset && where->bytes == a->size && where->base == &s->memory;
            bool binds = a->target && a->to_device && is_aligned(a->target) && whole &&
                         !where->uploaded && !where->bound;
            where->bound = binds ? a->target : where->bound;
            a->silent = binds || !a->target || !a->size;
        }
    }
    return NULL;
}

static plumb_error *fill_from_host(engine_run *r, const op_value *value, plumb_buffer *b)
{
    plumb_tensor *tensor;
    size_t size = 0;
    TRY(fit_buffer(b, value, &size));
    if (!size)
        return NULL;
    TRY(value_to_tensor(value, value->dtype, &tensor));
    plumb_error *err = NULL;
    if (b->on_device)
        err =
            r->e->api.upload(r->stream, b->on_device->view.data, tensor_plain_bytes(tensor), size);
    else
        memcpy(b->data, tensor_plain_bytes(tensor), size);
    plumb_tensor_free(tensor);
    return err;
}

plumb_error *give_output(engine_run *r, const stage *s, const action *a)
{
    plumb_buffer *b = buffer_for(r, a->slot);
    op_value *value;
    if (a->at.region)
        return (a->to_device ? r->e->api.copy : r->e->api.download)(r->stream, a->target,
                                                                    pointer_of(a->at), a->size);
    if (!b && !r->results)
        return NULL;
    TRY(host_value(r, s, a->slot, &value));
    if (b)
        return fill_from_host(r, value, b);
    result_for(r, a->slot)->value = value_retain(value);
    return NULL;
}
