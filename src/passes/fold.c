/* Constant folding. Inference computes all that can be computed, in one sweep; a sweep back from
 * the outputs then picks the constants that are worth storing. */
#include "base/text.h"
#include "ops/work.h"
#include "passes/passes.h"

enum {
    NODE_BYTES = 256,         /* About what the nodes that a constant replaces took. */
    LEAST_BUDGET = 256 << 10, /* The file may grow by this, */
    BUDGET_SHARE = 50,        /* or by this part of its weights. */
    MOST_WASTED = 32 << 20,   /* Past the budget, a value is computed only up to this growth. */
    LEAST_WORK = 1 << 25,     /* So many elements may be computed in all, */
    WORK_A_BYTE = 16,         /* and so many more for each byte of the model. */
    MOST_WARNINGS = 10,
};

typedef struct {
    size_t credit;  /* The bytes of the file that go if this is stored instead. */
    size_t settled; /* Readers that will never need its elements again. */
    bool needed, too_large, too_costly;
} slot_state;

typedef struct {
    editor *e;
    const plumb_sanitize_options *options;
    inference *found;
    slot_state *states;
    size_t slots, budget, warnings;
    double work_left;
} folding;

static size_t bytes_of(const op_value *value)
{
    size_t count = 1;
    if (value->kind != VALUE_TENSOR || !value_has_shape(value))
        return 0;
    for (int i = 0; i < value->rank; i++)
        count *= (size_t)value->dims[i];
    return count * (size_t)dtype_of(value->dtype)->bits / 8;
}

/* A weight that several nodes read goes only when they all do, so each gets a share. */
static size_t credit_of(const folding *f, const op_step *step)
{
    size_t credit = 0;
    for (size_t i = 0; i < step_read_count(step); i++)
        if (step_read(step, i))
            credit +=
                f->states[step_read(step, i)->index].credit / MAX(step_read(step, i)->readers, 1);
    return credit;
}

static bool widens_quantized(const op_call *c)
{
    int bits = dtype_of(c->in[0].dtype)->bits;
    return strncmp(c->def->name, "Cast", 4) == 0 && bits <= 8 && c->in[0].dtype != PLUMB_BOOL &&
           c->in[0].count > 1 && dtype_of(c->out[0].dtype)->bits > bits;
}

static bool computes(void *context, const op_call *c)
{
    folding *f = context;
    const op_step *step = c->step;
    size_t bytes = 0, limit = f->options->fold_max_bytes;
    bool fits = true;
    if (step->flags & OP_SHAPE_ONLY)
        return !f->options->keep_shape_nodes;
    if (step_is(step, "Constant"))
        return !onnx_find_attribute(step->node, "sparse_value");
    if (step->flags & OP_QUANTIZES || widens_quantized(c))
        return false;
    for (size_t i = 0; i < c->outputs; i++) {
        bytes += bytes_of(&c->out[i]);
        fits &= bytes_of(&c->out[i]) <= limit;
    }
    fits = limit ? fits : bytes <= credit_of(f, step) + MAX(f->budget, MOST_WASTED);
    double work = fits && !limit ? op_work(c) : 0;
    bool costly = work > MAX(f->work_left, OP_SMALL);
    f->work_left -= costly ? 0 : work;
    for (size_t i = 0; i < c->outputs; i++) {
        if (!step->out.items[i])
            continue;
        f->states[step->out.items[i]->index].too_large = !fits;
        f->states[step->out.items[i]->index].too_costly = costly;
    }
    return fits && !costly;
}

static size_t growth_of(const folding *f, const op_slot *slot, const op_value *value)
{
    size_t allowed = f->states[slot->index].credit + NODE_BYTES;
    return bytes_of(value) - MIN(bytes_of(value), allowed);
}

/* Keeps a chain of operations on a large weight from holding every step of it in memory. */
static plumb_error *inferred(void *context, inference *found, const op_step *step)
{
    folding *f = context;
    size_t credit = credit_of(f, step), total = 0;
    bool settled = !step->block->owner && !step_is(step, "Identity");
    TRY(error_if_stopped(f->options->stop));
    for (size_t i = 0; i < step->out.count; i++)
        total += step->out.items[i] ? bytes_of(inferred_value(found, step->out.items[i])) : 0;
    for (size_t i = 0; i < step->out.count; i++) {
        const op_slot *slot = step->out.items[i];
        op_value *value = slot ? inferred_value(found, slot) : NULL;
        if (!slot)
            continue;
        double share =
            total > credit && !step_is(step, "Constant") ? (double)credit / (double)total : 1;
        bool constant = value->kind == VALUE_TENSOR && value_is_constant(value);
        f->states[slot->index].credit = constant ? (size_t)(share * (double)bytes_of(value)) : 0;
        settled &= constant && !growth_of(f, slot, value) && !f->options->fold_max_bytes;
        if (constant && value->count > OP_SMALL && value->cells)
            TRY(value_narrow(value));
    }
    for (size_t i = 0; settled && i < step->in.count; i++) {
        const op_slot *slot = step->in.items[i];
        if (slot && ++f->states[slot->index].settled == slot->readers && slot->producer)
            value_release(inferred_value(found, slot));
    }
    return NULL;
}

static void warn_left(folding *f, const op_step *step, const char *why)
{
    buffer text = {0};
    step_describe(&text, step);
    if (f->warnings++ < MOST_WARNINGS)
        observe_log(f->options->observer, PLUMB_LOG_WARNING, "The %s is not folded: %s",
                    buffer_text(&text), why);
    buffer_free(&text);
}

static void warn_large(folding *f, const op_step *step, size_t bytes)
{
    buffer text = {0};
    buffer_puts(&text, "its ");
    text_bytes(&text, bytes);
    buffer_puts(&text, f->options->fold_max_bytes ? " are larger than the threshold"
                                                  : " would make the file grow; to fold it all the "
                                                    "same, give a larger --fold-size-threshold");
    warn_left(f, step, buffer_text(&text));
    buffer_free(&text);
}

static void need(folding *f, const op_slot *slot)
{
    if (slot && slot->index < f->slots)
        f->states[slot->index].needed = true;
}

static plumb_error *store(folding *f, op_slot *slot, const op_value *value)
{
    const op_step *step = slot->producer;
    const onnx_attribute *own =
        step_is(step, "Constant") ? onnx_find_attribute(step->node, "value") : NULL;
    plumb_tensor *tensor;
    TRY(editor_detach(f->e, slot));
    if (own) {
        slot->weight = own->tensor;
        return NULL;
    }
    TRY(value_to_tensor(value, value->dtype, &tensor));
    TRY(tensor_keep(&f->e->pool, tensor));
    return editor_set_weight(f->e, slot, tensor);
}

/* Sets *kept if the node must go on computing the slot. */
static plumb_error *fold_slot(folding *f, op_step *step, op_slot *slot, bool *kept)
{
    const op_value *value = inferred_value(f->found, slot);
    size_t growth = growth_of(f, slot, value), limit = f->options->fold_max_bytes;
    bool constant = value->kind == VALUE_TENSOR && value_is_constant(value);
    bool fits = limit ? bytes_of(value) <= limit || step_is(step, "Constant") : growth <= f->budget;
    if (constant && step_is(step, "Identity") && !slot->is_output && !slot->block->owner) {
        slot->same_as = step->in.items[0];
        need(f, slot->same_as);
        return editor_detach(f->e, slot);
    }
    if (constant && fits) {
        f->budget -= MIN(growth, f->budget);
        return store(f, slot, value);
    }
    if (constant || f->states[slot->index].too_large)
        warn_large(f, step, bytes_of(value));
    else if (f->states[slot->index].too_costly)
        warn_left(f, step,
                  "it is past the limit on what folding computes; to fold it all the same, give a "
                  "--fold-size-threshold");
    *kept = true;
    return NULL;
}

static void explain_kept(folding *f, const op_step *step)
{
    bool constant = step->in.count > 0;
    for (size_t i = 0; i < step_read_count(step); i++)
        constant &=
            !step_read(step, i) || value_is_constant(inferred_value(f->found, step_read(step, i)));
    if (f->found->faults[step->index] && (constant || !step->block->owner))
        warn_left(f, step, f->found->faults[step->index]);
    else if (constant && (!step->def || (!step->def->kernel && !(step->flags & OP_VIEW))))
        warn_left(f, step, "the reference has no kernel for it");
}

static plumb_error *fold_block(folding *f, op_block *block);

static plumb_error *keep_step(folding *f, op_step *step)
{
    explain_kept(f, step);
    if (step_is(step, "If") && !f->found->faults[step->index]) {
        const op_value *condition = inferred_value(f->found, step->in.items[0]);
        if (value_is_constant(condition)) {
            op_block *taken = step_body(step, *condition->i64 ? "then_branch" : "else_branch");
            TRY(fold_block(f, taken));
            return editor_splice(f->e, step, taken);
        }
    }
    for (size_t i = 0; i < step->in.count; i++)
        need(f, step->in.items[i]);
    for (size_t b = 0; !step->function && b < step->bodies.count; b++)
        TRY(fold_block(f, step->bodies.items[b]));
    return NULL;
}

static plumb_error *fold_block(folding *f, op_block *block)
{
    for (size_t i = 0; i < block->outputs.count; i++)
        need(f, block->outputs.items[i]);
    for (size_t i = block->steps.count; i-- > 0;) {
        op_step *step = block->steps.items[i];
        bool kept = false;
        for (size_t k = 0; k < step->out.count; k++)
            if (step->out.items[k] && f->states[step->out.items[k]->index].needed)
                TRY(fold_slot(f, step, step->out.items[k], &kept));
        if (kept)
            TRY(keep_step(f, step));
    }
    return NULL;
}

plumb_error *fold_constants(editor *e, const plumb_sanitize_options *options)
{
    const slot_list *slots = &e->program->slots;
    folding f = {e, options, .slots = slots->count};
    size_t weights = 0, stored = 0, overridable = 0;
    TRY(ARENA_NEW(&e->pool, f.states, f.slots));
    for (size_t i = 0; i < f.slots; i++) {
        const op_slot *slot = slots->items[i];
        overridable += slot_is_overridable(e->program, slot);
        weights += f.states[i].credit = slot->weight ? onnx_tensor_size(slot->weight) : 0;
    }
    /* Unlike a shape, what lies in the file cannot claim more than it has. */
    for (size_t i = 0; i < e->model->tensors.count; i++)
        stored +=
            e->model->tensors.items[i]->is_external ? e->model->tensors.items[i]->bytes.size : 0;
    f.work_left = LEAST_WORK + WORK_A_BYTE * (double)(stored + e->model->file.bytes->size);
    f.budget = MAX(weights / BUDGET_SHARE, LEAST_BUDGET);
    TRY(infer_program(&e->pool, e->program, &(infer_options){.computes = computes, inferred, &f},
                      &f.found));
    TRY(fold_block(&f, e->program->main));
    if (f.warnings > MOST_WARNINGS)
        observe_log(options->observer, PLUMB_LOG_WARNING, "%zu more nodes are not folded",
                    f.warnings - MOST_WARNINGS);
    if (overridable)
        observe_log(options->observer, PLUMB_LOG_INFO,
                    "%zu weight%s also listed as an input, so a caller may override it and it is "
                    "not folded",
                    overridable, overridable == 1 ? " is" : "s are each");
    return editor_commit(e, true);
}
