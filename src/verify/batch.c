/* The batch check, as far as symbolic shapes take it. */
#include "verify/batch.h"

#include <inttypes.h>

#include "passes/declare.h"
#include "runner/spec.h"

enum { MOST_FAULTS = 100 };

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
    const char *named = NULL;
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
        const char *symbol = onnx_dim_symbol(dim);
        if (symbol && named && strcmp(symbol, named) != 0)
            observe_log(b->options.observer, PLUMB_LOG_WARNING,
                        "Axis 0 of the input '%s' is named '%s', not '%s', and is taken for the "
                        "batch too. If all samples share it, fix its size with `surgeon sanitize "
                        "--override-input-shapes`",
                        inputs->items[i]->name, symbol, named);
        named = named ? named : symbol;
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

static plumb_error *check_output(batch_check *b, inference *found, const op_slot *output,
                                 int64_t batch)
{
    dim_table *dims = &found->frame.dims;
    const op_value *value = inferred_value(found, output);
    const char *name = value->rank > 0 && !dim_known(batch) ? dim_name(dims, value->dims[0]) : NULL;
    bool certain = value->rank == 0 ||
                   (value->rank > 0 && (dim_known(value->dims[0]) || (name && !strchr(name, '('))));
    buffer text = {0};
    if (value->kind != VALUE_TENSOR || !certain || has_batch_first(found, output, batch))
        return NULL;
    const op_slot *lost = where_lost(found, output, batch);
    if (dim_known(batch))
        buffer_printf(&text, "in a batch of %" PRId64 " ", batch);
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

static plumb_error *infer_batch(batch_check *b, const plumb_tensors *sample, int64_t size,
                                inference **out)
{
    const slot_list *slots = &b->program->main->inputs;
    op_value *inputs;
    TRY(values_new(&b->pool, slots->count, &inputs));
    for (size_t i = 0; i < slots->count; i++) {
        const plumb_tensor *tensor = plumb_tensors_find(sample, slots->items[i]->name);
        if (tensor)
            TRY(value_from_tensor(tensor, &inputs[i]));
        value_release(&inputs[i]);
        inputs[i] = value_type(&inputs[i]);
        if (tensor && map_has(&b->batched, slots->items[i]->name))
            inputs[i].dims[0] = size;
    }
    return infer_program(&b->pool, b->program, &(infer_options){inputs, true}, out);
}

typedef struct {
    const inference *one, *many;
    bool *from_samples;
    const op_slot **pooled; /* The first tensor behind each that all samples go into. */
} pooling;

static void pass_on(const pooling *p, const op_slot *from, const op_slot *to)
{
    if (!from || !to)
        return;
    p->from_samples[to->index] |= p->from_samples[from->index];
    if (!p->pooled[to->index])
        p->pooled[to->index] = p->pooled[from->index];
}

/* A loop may well take the samples one by one, so its body is not looked into. */
static void find_pooled(const pooling *p, const op_block *block)
{
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        size_t reads = step->flags & OP_SHAPE_ONLY || step->function      ? 0
                       : step_is(step, "CastLike") || step_is(step, "If") ? 1
                                                                          : step_read_count(step);
        for (size_t b = 0; (step->function || step_is(step, "If")) && b < step->bodies.count; b++) {
            const op_block *body = step->bodies.items[b];
            for (size_t k = 0; k < MIN(body->inputs.count, step->in.count); k++)
                pass_on(p, step->in.items[k], body->inputs.items[k]);
            find_pooled(p, body);
            for (size_t k = 0; k < MIN(body->outputs.count, step->out.count); k++)
                pass_on(p, body->outputs.items[k], step->out.items[k]);
        }
        bool from_samples = false;
        const op_slot *pooled = NULL;
        for (size_t r = 0; r < reads; r++) {
            const op_slot *read = step_read(step, r);
            from_samples |= read && p->from_samples[read->index];
            pooled = pooled || !read ? pooled : p->pooled[read->index];
        }
        for (size_t k = 0; k < step->out.count; k++) {
            const op_slot *slot = step->out.items[k];
            if (!slot)
                continue;
            p->from_samples[slot->index] |= from_samples;
            p->pooled[slot->index] = p->pooled[slot->index] ? p->pooled[slot->index] : pooled;
            if (!p->from_samples[slot->index] || p->pooled[slot->index])
                continue;
            const op_value *one = inferred_value(p->one, slot),
                           *many = inferred_value(p->many, slot);
            bool same =
                one->kind == VALUE_TENSOR && value_has_shape(one) && one->rank == many->rank;
            for (int axis = 0; same && axis < one->rank; axis++)
                same = one->dims[axis] == many->dims[axis] && one->dims[axis] > 0;
            p->pooled[slot->index] = same ? slot : NULL;
        }
    }
}

plumb_error *batch_check_sizes(batch_check *b, const plumb_tensors *sample)
{
    const op_block *main = b->program->main;
    const int64_t sizes[] = {1, 1009};
    inference *found[COUNT_OF(sizes)];
    for (size_t k = 0; k < COUNT_OF(sizes); k++) {
        TRY(infer_batch(b, sample, sizes[k], &found[k]));
        for (size_t i = 0; i < main->outputs.count && plumb_findings_passed(b->findings); i++)
            TRY(check_output(b, found[k], main->outputs.items[i], sizes[k]));
    }
    pooling p = {found[0], found[1]};
    TRY(ARENA_NEW(&b->pool, p.from_samples, b->program->slots.count));
    TRY(ARENA_NEW(&b->pool, p.pooled, b->program->slots.count));
    for (size_t i = 0; i < main->inputs.count; i++)
        p.from_samples[main->inputs.items[i]->index] =
            map_has(&b->batched, main->inputs.items[i]->name);
    find_pooled(&p, main);
    b->pooled = p.pooled;
    return NULL;
}

static plumb_error *check(batch_check *b, const plumb_model *model)
{
    inference *found;
    int64_t fixed;
    TRY(model_copy_in(&b->pool, model, &b->model));
    TRY(choose_batched(b, &fixed));
    TRY(program_build(&b->pool, b->model, &b->program));
    TRY(infer_program(&b->pool, b->program, &(infer_options){.use_defaults = true}, &found));
    /* Each fault costs a walk back through the graph. */
    for (size_t i = 0; i < b->program->main->outputs.count && b->findings->list.count < MOST_FAULTS;
         i++)
        TRY(check_output(b, found, b->program->main->outputs.items[i],
                         dim_symbol(&found->frame.dims, "batch")));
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
    plumb_error *err = spec_require_any_model(&b.pool, b.options.runner);
    if (!err)
        err = check(&b, model);
    arena_free(&b.pool);
    return findings_finish(err, out);
}
