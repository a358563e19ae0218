/* Cutting a part out of a model. */
#include "base/text.h"
#include "passes/declare.h"
#include "passes/passes.h"

typedef struct {
    editor *e;
    const plumb_extract_options *options;
    inference *found;
} cutter;

static plumb_error *known_type(const cutter *c, const op_slot *slot, onnx_type **out)
{
    const plumb_tensor *seen =
        c->options->seen ? plumb_tensors_find(c->options->seen, slot->name) : NULL;
    op_value value = value_type(inferred_value(c->found, slot));
    *out = slot->declared ? slot->declared->type : NULL;
    op_value declared = value_from_type(NULL, *out);
    if (value_has_shape(&declared) || slot->is_input || (value.rank < 0 && declared.rank >= 0))
        return NULL;
    if (seen && value.rank < 0 && seen->rank <= OP_MAX_RANK) {
        value = (op_value){VALUE_TENSOR, .dtype = seen->dtype, .rank = seen->rank};
        memcpy(value.dims, seen->dims, (size_t)seen->rank * sizeof *seen->dims);
    }
    return value.dtype ? type_of_value(c->e->model, &c->found->frame.dims, &value, out) : NULL;
}

static plumb_error *declare(const cutter *c, const plumb_tensor_spec *spec, bool input,
                            op_slot **out)
{
    onnx_type *known, *type;
    TRY(editor_find(c->e, spec->name ? spec->name : "", out));
    op_slot *slot = *out;
    TRY(known_type(c, slot, &known));
    TRY(type_of_spec(c->e->model, spec, known, &type));
    plumb_dtype actual = inferred_value(c->found, slot)->dtype;
    if (!type ||
        (input && type->tensor && !type->tensor->shape && !slot->is_input && !c->options->seen))
        return plumb_error_new(
            PLUMB_UNSUPPORTED, "the %s of '%s' is not known; give it, as in %s%s:float32",
            type ? "shape" : "type", slot->name, slot->name, input ? ":[1,3]" : "");
    if (spec->dtype && actual && spec->dtype != actual)
        observe_log(c->options->observer, PLUMB_LOG_WARNING,
                    "'%s' is %s in the model, and is declared %s as asked", slot->name,
                    plumb_dtype_name(actual), plumb_dtype_name(spec->dtype));
    if (!slot->declared)
        TRY(declaration_new(c->e->model, slot->name, &slot->declared));
    slot->declared->type = type;
    return NULL;
}

static plumb_error *choose_outputs(const cutter *c)
{
    op_block *main = c->e->program->main;
    slot_list outputs = {0};
    if (!c->options->output_count)
        return NULL;
    for (size_t i = 0; i < main->outputs.count; i++)
        main->outputs.items[i]->is_output = false;
    for (size_t i = 0; i < c->options->output_count; i++) {
        op_slot *slot;
        TRY(declare(c, &c->options->outputs[i], false, &slot));
        if (!slot->is_output)
            TRY(LIST_ADD(&c->e->pool, &outputs, slot));
        slot->is_output = true;
    }
    main->outputs = outputs;
    return NULL;
}

static bool is_listed(const slot_list *slots, const op_slot *slot)
{
    for (size_t i = 0; i < slots->count; i++)
        if (slots->items[i] == slot)
            return true;
    return false;
}

static plumb_error *choose_inputs(const cutter *c)
{
    op_block *main = c->e->program->main;
    const plumb_observer *observer = c->options->observer;
    slot_list inputs = {0};
    for (size_t i = 0; i < c->options->input_count; i++) {
        op_slot *slot;
        TRY(declare(c, &c->options->inputs[i], true, &slot));
        TRY(editor_detach(c->e, slot));
        slot->is_input = true;
        if (!is_listed(&inputs, slot))
            TRY(LIST_ADD(&c->e->pool, &inputs, slot));
    }
    program_mark_live(c->e->program);
    for (size_t i = 0; i < inputs.count; i++)
        if (!inputs.items[i]->live)
            observe_log(observer, PLUMB_LOG_WARNING, "No output depends on the input '%s'",
                        inputs.items[i]->name);
    for (size_t i = 0; i < main->inputs.count; i++) {
        op_slot *slot = main->inputs.items[i];
        if (is_listed(&inputs, slot) || !(slot->is_input = slot->live))
            continue;
        if (c->options->input_count && !slot->weight && !slot->sparse)
            observe_log(observer, PLUMB_LOG_WARNING,
                        "The part also needs the input '%s', which is kept", slot->name);
        TRY(LIST_ADD(&c->e->pool, &inputs, slot));
    }
    main->inputs = inputs;
    return NULL;
}

static plumb_error *extract(editor *e, const void *options)
{
    cutter c = {e, options};
    bool reshaped = false;
    TRY(infer_program(&e->pool, e->program, NULL, &c.found));
    TRY(choose_outputs(&c));
    TRY(choose_inputs(&c));
    /* What the part does not need may now read values that have no source. */
    for (size_t i = 0; i < e->program->main->steps.count; i++)
        if (!e->program->main->steps.items[i]->live)
            e->program->main->steps.items[i]->block = NULL;
    TRY(editor_commit(e, true));
    for (size_t i = 0; i < c.options->input_count; i++)
        reshaped |= c.options->inputs[i].has_shape || c.options->inputs[i].dtype;
    TRY(model_declare(e->model, reshaped ? DECLARE_AFRESH : DECLARE_OUTPUTS));
    return c.options->seen ? model_declare_seen(e->model, c.options->seen) : NULL;
}

plumb_error *plumb_model_extract(const plumb_model *model, const plumb_extract_options *options,
                                 plumb_model **out)
{
    plumb_extract_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return edit_copy(model, extract, &ours, out);
}
