/* The batch check, as far as symbolic shapes take it. */
#include "verify/batch.h"

#include <inttypes.h>

#include "passes/declare.h"

static onnx_dim *first_dim(const onnx_value *input)
{
    const onnx_tensor_type *type = input->type ? input->type->tensor : NULL;
    return type && type->shape && type->shape->dims.count ? type->shape->dims.items[0] : NULL;
}

/* The batched inputs are those whose first size is open. If there is none, they are those whose
 * first size is that of the first input, which is then opened. *fixed is that size, or -1. */
static plumb_error *choose_batched(batch_check *b, int64_t *fixed)
{
    const value_list *inputs = &b->model->inputs;
    bool any_open = false;
    *fixed = -1;
    for (size_t i = inputs->count; i-- > 0;) {
        const onnx_dim *dim = first_dim(inputs->items[i]);
        any_open |= dim && onnx_dim_size(dim) < 0;
        *fixed = dim ? onnx_dim_size(dim) : *fixed;
    }
    *fixed = any_open ? -1 : *fixed;
    for (size_t i = 0; i < inputs->count; i++) {
        onnx_dim *dim = first_dim(inputs->items[i]);
        if (!dim || onnx_dim_size(dim) != *fixed) {
            observe_log(b->options.observer, PLUMB_LOG_INFO,
                        "Input '%s' has no open axis 0, so all samples share it",
                        inputs->items[i]->name);
            continue;
        }
        *dim = (onnx_dim){.symbol = "batch"};
        TRY(map_set(&b->pool, &b->batched, inputs->items[i]->name, i));
    }
    if (!b->batched.count)
        return error_invalid("no input is declared with an axis 0; give the inputs shapes with "
                             "`surgeon sanitize --override-input-shapes`");
    return model_declare(b->model, DECLARE_AFRESH);
}

static bool has_batch_first(const inference *found, const op_slot *slot, int64_t batch)
{
    const op_value *value = inferred_value(found, slot);
    return value->rank > 0 && value->dims[0] == batch;
}

/* Back from an output, to the node that is given the batch on axis 0 and gives it on no more. */
static const op_slot *where_lost(const inference *found, const op_slot *slot, int64_t batch)
{
    for (const op_slot *next = slot; next;) {
        const op_step *step = (slot = next)->producer;
        next = NULL;
        for (size_t i = 0; step && i < step_read_count(step); i++) {
            const op_slot *read = step_read(step, i);
            if (read && read->depends & ON_DATA && has_batch_first(found, read, batch))
                return slot;
            next = !next && read && read->depends & ON_DATA && read->producer ? read : next;
        }
    }
    return slot;
}

static plumb_error *check_output(batch_check *b, inference *found, const op_slot *output)
{
    dim_table *dims = &found->frame.dims;
    const op_value *value = inferred_value(found, output);
    int64_t batch = dim_symbol(dims, "batch");
    const char *name = value->rank > 0 ? dim_name(dims, value->dims[0]) : NULL;
    bool certain = value->rank == 0 ||
                   (value->rank > 0 && (dim_known(value->dims[0]) || (name && !strchr(name, '('))));
    buffer text = {0};
    if (value->kind != VALUE_TENSOR || !certain || has_batch_first(found, output, batch))
        return NULL;
    const op_slot *lost = where_lost(found, output, batch);
    buffer_printf(&text, "it takes the batch off axis 0: '%s' is ", lost->name);
    value_describe(&text, dims, inferred_value(found, lost));
    if (lost != output) {
        buffer_printf(&text, ", and the output '%s' ", output->name);
        value_describe(&text, dims, value);
    }
    plumb_error *err = findings_add(b->findings, PLUMB_FINDING_FAULT, "shapes", lost->producer,
                                    "%s, which is not one row for each sample", buffer_text(&text));
    buffer_free(&text);
    return err;
}

static plumb_error *check(batch_check *b, const plumb_model *model)
{
    inference *found;
    int64_t fixed;
    TRY(model_copy_in(&b->pool, model, &b->model));
    TRY(choose_batched(b, &fixed));
    TRY(program_build(&b->pool, b->model, &b->program));
    TRY(infer_program(&b->pool, b->program, &(infer_options){.use_defaults = true}, &found));
    for (size_t i = 0; i < b->program->main->outputs.count; i++)
        TRY(check_output(b, found, b->program->main->outputs.items[i]));
    if (plumb_findings_passed(b->findings))
        TRY(batch_compare(b));
    if (fixed < 0)
        return NULL;
    return findings_add(
        b->findings, fixed == 1 ? PLUMB_FINDING_FAULT : PLUMB_FINDING_WARNING, "shapes", NULL,
        "axis 0 of the inputs is fixed at %" PRId64 ", so the model takes no other batch%s", fixed,
        plumb_findings_passed(b->findings) ? ". With that axis open it keeps samples apart; open "
                                             "it with `surgeon sanitize --override-input-shapes`"
                                           : ". The other findings are for that axis left open");
}

plumb_error *batch_check_with(const runner_registry *registry, const plumb_model *model,
                              const plumb_check_options *options, plumb_findings **out)
{
    batch_check b = {.registry = registry};
    *out = NULL;
    TRY(options_copy(&b.options, sizeof b.options, options));
    TRY(findings_new("batch", model->path, out));
    b.findings = *out;
    plumb_error *err = check(&b, model);
    arena_free(&b.pool);
    return findings_finish(err, out);
}
