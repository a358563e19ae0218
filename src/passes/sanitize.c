/* New inputs and outputs, caps on sizes, clean-up and folding, in that order. */
#include <fnmatch.h>

#include "base/text.h"
#include "passes/declare.h"
#include "passes/passes.h"

plumb_error *type_of_spec(plumb_model *model, const plumb_tensor_spec *spec, const onnx_type *known,
                          onnx_type **out)
{
    const onnx_tensor_type *tensor = known ? known->tensor : NULL;
    plumb_dtype dtype = spec->dtype || !tensor ? spec->dtype : onnx_dtype(tensor->dtype);
    *out = spec->dtype || spec->has_shape ? NULL : (onnx_type *)known;
    if (*out || !dtype)
        return NULL;
    if (spec->has_shape && (spec->rank < 0 || spec->rank > PLUMB_MAX_RANK))
        return error_invalid("a rank of %d is past the limit of %d", spec->rank, PLUMB_MAX_RANK);
    TRY(tensor_type_new(model, dtype, spec->has_shape ? spec->rank : -1, spec->dims, spec->symbols,
                        out));
    onnx_shape *shape = (*out)->tensor->shape, *old = tensor ? tensor->shape : NULL;
    if (!shape)
        (*out)->tensor->shape = old;
    (*out)->head.unknown = tensor ? known->head.unknown : (span_list){0};
    /* A size keeps its denotation, and if it stays open its name. */
    for (size_t i = 0; shape && old && old->dims.count == shape->dims.count && i < old->dims.count;
         i++) {
        shape->dims.items[i]->head.unknown = old->dims.items[i]->head.unknown;
        if (spec->dims[i] < 0 && !*shape->dims.items[i]->symbol)
            shape->dims.items[i]->symbol = old->dims.items[i]->symbol;
    }
    return NULL;
}

static plumb_error *override_input(editor *e, size_t place, const plumb_tensor_spec *spec)
{
    op_block *main = e->program->main;
    op_slot *slot = main->inputs.items[place], *outside;
    onnx_value *declaration = slot->declared;
    const onnx_tensor_type *old = declaration->type ? declaration->type->tensor : NULL;
    if (!old)
        return error_invalid("it is not a tensor, so it has no shape to override");
    TRY(type_of_spec(e->model, spec, declaration->type, &declaration->type));
    if (!spec->dtype || spec->dtype == old->dtype)
        return NULL;
    if (slot->is_output)
        return error_invalid("it is an output too, so its type cannot change");
    TRY(editor_slot(e, main, slot->name, "_cast", &outside));
    slots_swap_names(slot, outside);
    slot->is_input = false;
    outside->is_input = true;
    main->inputs.items[place] = outside;
    return editor_cast(e, outside, onnx_dtype(old->dtype), slot);
}

static bool spec_matches(const plumb_tensor_spec *spec, const char *name)
{
    return !spec->name || strcmp(spec->name, name) == 0 ||
           fnmatch(spec->name, name, FNM_NOESCAPE) == 0;
}

static plumb_error *override_inputs(editor *e, const plumb_sanitize_options *options)
{
    const slot_list *inputs = &e->program->main->inputs;
    plumb_names names = plumb_model_inputs(e->model);
    inference *before, *after;
    for (size_t i = 0; i < options->input_count; i++) {
        bool known = false;
        for (size_t k = 0; k < names.count; k++)
            known |= spec_matches(&options->inputs[i], names.items[k]);
        if (!known)
            return error_unknown_name(
                "input", options->inputs[i].name ? options->inputs[i].name : "", names);
    }
    TRY(infer_program(&e->pool, e->program, NULL, &before));
    bool was_sound = !inference_first_fault(before);
    for (size_t k = 0; k < inputs->count; k++) {
        const plumb_tensor_spec *spec = NULL;
        const char *name = inputs->items[k]->name;
        for (size_t i = 0; i < options->input_count && !inputs->items[k]->weight; i++)
            spec = spec_matches(&options->inputs[i], name) ? &options->inputs[i] : spec;
        if (spec)
            TRY(plumb_error_wrap(override_input(e, k, spec), "input '%s'", name));
    }
    TRY(editor_commit(e, false));
    TRY(model_declare(e->model, DECLARE_AFRESH));
    TRY(editor_open(e, e->model));
    TRY(infer_program(&e->pool, e->program, NULL, &after));
    const op_step *step = inference_first_fault(after);
    if (!was_sound || !step)
        return NULL;
    return plumb_error_wrap(step_error(error_invalid("%s", after->faults[step->index]), step),
                            "the model does not work with these input shapes");
}

bool is_unbounded_size(const op_step *step, size_t input)
{
    const op_slot *slot = input < step->in.count ? step->in.items[input] : NULL;
    const op_step *source = slot ? slot->producer : NULL;
    if (input != 1 || !slot || !(slot->depends & ON_DATA) ||
        (!step_is(step, "Range") && !step_is(step, "TopK")))
        return false;
    for (size_t i = 0; source && step_is(source, "Min") && i < source->in.count; i++)
        if (!source->in.items[i]->depends)
            return false;
    return true;
}

static plumb_error *cap_size(editor *e, op_step *step, plumb_dtype dtype, int64_t most)
{
    op_slot *both[] = {step->in.items[1], NULL};
    TRY(editor_numbers(e, step, "_bound", dtype, 0, &(double){(double)most}, 1, &both[1]));
    TRY(editor_slot(e, step->block, both[0]->name, "_bounded", &step->in.items[1]));
    return editor_step(e, step->block, "Min", both, 2, step->in.items[1], NULL);
}

static plumb_error *cap_sizes(editor *e, const plumb_sanitize_options *options)
{
    name_list open = {0};
    inference *found;
    TRY(raise_opset(e, 12)); /* Min takes integers from then on. */
    TRY(infer_program(&e->pool, e->program, NULL, &found));
    for (size_t i = 0; i < e->program->steps.count; i++) {
        op_step *step = e->program->steps.items[i];
        const plumb_size_bound *bound = NULL;
        if (!is_unbounded_size(step, 1))
            continue;
        const op_slot *size = step->in.items[1];
        plumb_dtype dtype = inferred_value(found, size)->dtype;
        TRY(LIST_ADD(&e->pool, &open, size->name));
        for (const plumb_size_bound *b = options->bounds;
             b < options->bounds + options->bound_count; b++)
            bound =
                (b->name ? strcmp(b->name, size->name) == 0 : !bound || !bound->name) ? b : bound;
        if (bound)
            TRY(cap_size(e, step, dtype ? dtype : PLUMB_INT64, bound->most));
    }
    for (const plumb_size_bound *b = options->bounds; b < options->bounds + options->bound_count;
         b++) {
        if (b->name && !names_contain(names_of(&open), b->name))
            return error_unknown_name("unbounded size", b->name, names_of(&open));
    }
    if (!open.count)
        observe_log(options->observer, PLUMB_LOG_WARNING,
                    "No size is unbounded, so none is capped");
    return editor_commit(e, false);
}

static plumb_error *sanitize(editor *e, const void *context)
{
    const plumb_sanitize_options *options = context;
    if (options->marks) {
        TRY(plumb_model_mark_outputs(e->model, options->marks));
        if (e->model->inner_marks.count)
            return error_invalid("'%s' is inside a body, and cannot be an output of the model",
                                 e->model->inner_marks.items[0]);
        TRY(editor_open(e, e->model));
    }
    if (options->input_count)
        TRY(override_inputs(e, options));
    if (options->bound_count)
        TRY(cap_sizes(e, options));
    TRY(options->fold_constants ? fold_constants(e, options) : editor_commit(e, options->cleanup));
    return model_declare(e->model, options->skip_inference ? DECLARE_OUTPUTS : DECLARE_MISSING);
}

plumb_error *plumb_model_sanitize(const plumb_model *model, const plumb_sanitize_options *options,
                                  plumb_model **out)
{
    plumb_sanitize_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return edit_copy(model, sanitize, &ours, out);
}
