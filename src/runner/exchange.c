#include "runner/exchange.h"

static plumb_error *find_part(arena *pool, const plumb_tensors *tensors, const char *name,
                              size_t index, const plumb_tensor **out)
{
    const char *part = arena_printf(pool, "%s[%zu]", name, index);
    *out = part ? plumb_tensors_find(tensors, part) : NULL;
    return part ? NULL : error_no_memory();
}

plumb_error *value_from_tensors(arena *pool, const plumb_tensors *tensors, const char *name,
                                op_value *out)
{
    const plumb_tensor *tensor = plumb_tensors_find(tensors, name);
    size_t count = 0;
    *out = (op_value){0};
    if (tensor)
        return value_from_tensor(tensor, out);
    for (;; count++) {
        TRY(find_part(pool, tensors, name, count, &tensor));
        if (!tensor)
            break;
    }
    if (count)
        TRY(value_new_sequence(PLUMB_UNDEFINED, count, out));
    for (size_t i = 0; i < count; i++) {
        TRY(find_part(pool, tensors, name, i, &tensor));
        TRY(value_from_tensor(tensor, &out->list->items[i]));
        out->dtype = out->list->items[i].dtype;
    }
    return NULL;
}

static plumb_error *add_length(arena *pool, const char *name, size_t count, plumb_tensors *into)
{
    const char *part = arena_printf(pool, "%s.length", name);
    plumb_tensor *length;
    TRY(part ? plumb_tensor_new(PLUMB_INT64, 0, NULL, &(int64_t){(int64_t)count}, &length)
             : error_no_memory());
    return tensors_take(into, part, length);
}

plumb_error *value_to_tensors(arena *pool, const op_value *value, const char *name,
                              exchange_form form, plumb_tensors *into)
{
    const value_items *list = value->list;
    plumb_tensor *tensor;
    if (value->kind == VALUE_TENSOR) {
        TRY(value_to_tensor(value,
                            form.unrounded && value_is_float(value) ? PLUMB_FLOAT64 : value->dtype,
                            &tensor));
        return tensors_take(into, name, tensor);
    }
    for (size_t i = 0; list && i < list->count; i++) {
        const char *part = list->suffixes ? arena_printf(pool, "%s%s", name, list->suffixes[i])
                                          : arena_printf(pool, "%s[%zu]", name, i);
        TRY(part ? value_to_tensors(pool, &list->items[i], part, form, into) : error_no_memory());
    }
    return form.as_input || value->kind == VALUE_OPAQUE
               ? NULL
               : add_length(pool, name, list ? list->count : 0, into);
}

plumb_error *value_check_fed(const op_value *value, const op_value *declared)
{
    bool fits = (declared->kind == VALUE_UNKNOWN || value->kind == declared->kind) &&
                (!declared->dtype || value->dtype == declared->dtype);
    buffer text = {0};
    if (value->kind == VALUE_TENSOR && declared->rank >= 0)
        fits &= value->rank == declared->rank;
    for (int i = 0; fits && value->kind == VALUE_TENSOR && i < declared->rank; i++)
        fits = !dim_differ(value->dims[i], declared->dims[i]);
    if (fits)
        return NULL;
    buffer_puts(&text, "it is fed ");
    value_describe(&text, NULL, value);
    buffer_puts(&text, ", and the model takes ");
    value_describe(&text, NULL, declared);
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *value_from_input(arena *pool, const plumb_tensors *inputs, const op_slot *slot,
                              op_value *value)
{
    op_value declared = value_from_type(NULL, slot->declared->type);
    plumb_error *err = value_from_tensors(pool, inputs, slot->name, value);
    if (!err && value->kind)
        err = value_check_fed(value, &declared);
    else if (!err && declared.optional)
        *value = (op_value){VALUE_EMPTY, .dtype = declared.dtype, .rank = -1};
    else if (!err && declared.kind == VALUE_SEQUENCE)
        err = value_new_sequence(declared.dtype, 0, value);
    else if (!err && !slot->weight && !slot->sparse)
        err = error_invalid("it is not fed");
    value->optional = declared.optional;
    return plumb_error_wrap(err, "input '%s'", slot->name);
}

plumb_error *frame_feed(op_frame *frame, const plumb_tensors *inputs)
{
    const slot_list *slots = &frame->program->main->inputs;
    for (size_t i = 0; i < slots->count; i++)
        TRY(value_from_input(frame->pool, inputs, slots->items[i],
                             &frame->values[slots->items[i]->index]));
    return NULL;
}
