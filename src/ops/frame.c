#include "ops/frame.h"

enum { LEAST_PLACES = 8, MOST_DESCRIBED = 6 };

plumb_error *frame_open(arena *pool, const op_program *program, op_frame *out)
{
    *out = (op_frame){program, pool, NULL, {pool}};
    return values_new(pool, program->slots.count, &out->values);
}

void frame_put(op_frame *frame, const op_slot *slot, op_value *value)
{
    if (!slot)
        return;
    value_release(&frame->values[slot->index]);
    frame->values[slot->index] = *value;
    *value = value_type(value);
}

plumb_error *weight_value(arena *pool, const onnx_tensor *weight, const onnx_sparse *sparse,
                          op_value *out)
{
    plumb_tensor *tensor;

    TRY(weight ? onnx_tensor_value(weight, &tensor) : onnx_sparse_value(sparse, &tensor));
    plumb_error *err =
        tensor->dtype == PLUMB_STRING ? tensor_keep(pool, plumb_tensor_retain(tensor)) : NULL;
    if (!err)
        err = value_from_tensor(tensor, out);
    plumb_tensor_free(tensor);
    return err;
}

op_value weight_type(const onnx_tensor *weight, const onnx_sparse *sparse)
{
    const int_list *dims = weight ? &weight->dims : &sparse->dims;
    const onnx_tensor *typed = weight ? weight : sparse->values;
    plumb_dtype dtype = typed ? onnx_dtype(typed->dtype) : PLUMB_UNDEFINED;
    op_value value = {VALUE_TENSOR, .dtype = dtype_of(dtype)->kind ? dtype : PLUMB_UNDEFINED,
                      .rank = dims->count <= OP_MAX_RANK ? (int)dims->count : -1};
    for (int axis = 0; axis < value.rank; axis++)
        value.dims[axis] = dims->items[axis] >= 0 ? dims->items[axis] : DIM_UNKNOWN;
    return value;
}

plumb_error *frame_call(op_frame *frame, const op_step *step, arena *scratch, op_call *out)
{
    size_t inputs = MAX(step->in.count, LEAST_PLACES), outputs = MAX(step->out.count, LEAST_PLACES);
    if (step->def) {
        inputs = MAX(inputs, op_letter_count(step->def, false));
        outputs = MAX(outputs, op_letter_count(step->def, true));
    }
    if (step->function) {
        inputs = MAX(inputs, step->function->inputs.count);
        outputs = MAX(outputs, step->function->outputs.count);
    }
    *out = (op_call){step->def,       step->node,
                     step->opset,     .inputs = step->in.count,
                     step->out.count, &frame->dims,
                     scratch,         frame->pool,
                     .step = step,    .depth = step->block->depth};
    TRY(values_new(scratch, inputs + outputs, &out->in));
    out->out = out->in + inputs;
    for (size_t i = 0; i < step->in.count; i++)
        if (step->in.items[i])
            out->in[i] = value_retain(&frame->values[step->in.items[i]->index]);
    return NULL;
}

plumb_error *call_error(plumb_error *err, const op_call *c)
{
    buffer text = {0};
    size_t listed = 0;
    if (!err || error_is_out_of_memory(err) || c->step->bodies.count)
        return err;
    buffer_puts(&text, plumb_error_message(err));
    for (size_t i = 0; i < c->inputs && listed < MOST_DESCRIBED; i++) {
        if (c->in[i].kind == VALUE_ABSENT)
            continue;
        buffer_printf(&text, "%s'%s' as ", listed++ ? ", " : ". It is given ",
                      c->node->inputs.items[i]);
        value_describe(&text, c->dims, &c->in[i]);
    }
    plumb_code code = plumb_error_code(err);
    plumb_error_free(err);
    return buffer_to_error(&text, code);
}
