/* Float16 and bfloat16, by Cast nodes where the two precisions meet. */
#include <math.h>
#include <stdatomic.h>

#include "base/parallel.h"
#include "base/text.h"
#include "passes/declare.h"
#include "passes/passes.h"

typedef struct {
    bool low;                /* What it holds now. */
    bool read_high;          /* For a constant: its float32 form is still needed. */
    bool wanted_high;        /* By a node that stays float32, or as an output. */
    bool given, given_twice; /* As an output of its graph. */
    bool leaves_low;         /* And it is not cast back for that. */
    bool counts;             /* It is computed from wide integers alone. */
    bool exact;              /* And is made an integer or a size again. */
    op_slot *other;          /* The same in the other precision. */
} slot_state;

typedef struct {
    editor *e;
    const plumb_precision_options *options;
    const step_choice *choice;
    const char *suffix;
    inference *found;
    slot_state *states;
    bool *kept; /* For each step. */
    size_t lowered, clamped;
    const char *first_clamped;
} lowering;

static bool is_float32(const lowering *l, const op_slot *slot)
{
    const op_value *value = slot ? inferred_value(l->found, slot) : NULL;
    return value && value->kind == VALUE_TENSOR && value->dtype == PLUMB_FLOAT32 &&
           !value->optional;
}

static bool is_stored(const lowering *l, const op_slot *slot)
{
    return (slot->weight || (slot->producer && step_is(slot->producer, "Constant"))) &&
           value_is_constant(inferred_value(l->found, slot));
}

typedef struct {
    const op_value *value;
    plumb_dtype dtype;
    uint8_t *data;
    atomic_bool clamped;
} narrowing;

/* Masks use the lowest float32 for "minus infinity", and times zero a real infinity is NaN. A lone
 * tiny number is there to keep a divisor from zero. */
static void narrow_chunk(void *context, size_t index, int thread)
{
    narrowing *n = context;
    size_t end = MIN(n->value->count, (index + 1) * TENSOR_CHUNK);
    op_cell part[TENSOR_BLOCK];
    long double lowest, highest;
    bool clamped = false;
    (void)thread;
    dtype_limits(n->dtype, &lowest, &highest);
    double most = (double)highest, least = n->dtype == PLUMB_FLOAT16 ? 0x1p-24 : 0x1p-133;
    for (size_t done = index * TENSOR_CHUNK; done < end; done += TENSOR_BLOCK) {
        size_t count = MIN(end - done, TENSOR_BLOCK);
        value_read(n->value, done, count, part);
        for (size_t i = 0; i < count; i++) {
            if (fabs(part[i].real) > most && isfinite(part[i].real)) {
                part[i].real = copysign(most, part[i].real);
                clamped = true;
            } else if (n->value->count == 1 && part[i].real != 0 && fabs(part[i].real) < least) {
                part[i].real = copysign(least, part[i].real);
                clamped = true;
            }
        }
        elements_from_double(n->dtype, &part->real, count, n->data + 2 * done);
    }
    if (clamped)
        n->clamped = true;
}

static plumb_error *lower_constant(lowering *l, const op_slot *slot, op_slot *to)
{
    const op_value *value = inferred_value(l->found, slot);
    narrowing n = {value, l->options->dtype};
    plumb_tensor *tensor;
    TRY(tensor_alloc(n.dtype, value->rank, value->dims, &tensor, &n.data));
    TRY(tensor_keep(&l->e->pool, tensor));
    parallel_for((value->count + TENSOR_CHUNK - 1) / TENSOR_CHUNK, narrow_chunk, &n);
    if (value->stored)
        tensor_evict(value->stored, 0, value->count);
    if (n.clamped && !l->clamped++)
        l->first_clamped = slot->name;
    return editor_derive_weight(l->e, to, tensor, slot);
}

/* Puts the form of *slot that is wanted in its place. */
static plumb_error *take_as(lowering *l, op_slot **slot, bool low)
{
    slot_state *state = &l->states[(*slot)->index];
    state->read_high |= !low;
    if (state->low == low)
        return NULL;
    if (!state->other) {
        TRY(editor_slot(l->e, (*slot)->block, (*slot)->name, low ? l->suffix : "_fp32",
                        &state->other));
        TRY(is_stored(l, *slot)
                ? lower_constant(l, *slot, state->other)
                : editor_cast(l->e, *slot, low ? l->options->dtype : PLUMB_FLOAT32, state->other));
    }
    *slot = state->other;
    return NULL;
}

static bool is_free_type(char letter)
{
    return letter >= 'A' && letter <= 'Z';
}

static bool is_wide_integer(plumb_dtype dtype)
{
    return dtype == PLUMB_INT32 || dtype == PLUMB_INT64 || dtype == PLUMB_UINT32 ||
           dtype == PLUMB_UINT64;
}

/* Indices that pass through floats on their way to being indices again must stay float32. */
static void keep_indices(lowering *l, const op_block *block)
{
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        bool any = step_is(step, "Cast") &&
                   is_wide_integer(inferred_value(l->found, step->in.items[0])->dtype),
             all = true;
        for (size_t k = 0; k < step->in.count; k++) {
            const op_slot *slot = step->in.items[k];
            any |= slot && l->states[slot->index].counts;
            all &= !slot || !is_float32(l, slot) || !(slot->depends & ON_DATA) ||
                   l->states[slot->index].counts;
        }
        for (size_t k = 0; k < step->out.count; k++)
            if (is_float32(l, step->out.items[k]))
                l->states[step->out.items[k]->index].counts = any && all;
        for (size_t b = 0; b < step->bodies.count; b++)
            keep_indices(l, step->bodies.items[b]);
    }
    for (size_t i = block->steps.count; i-- > 0;) {
        const op_step *step = block->steps.items[i];
        bool exact = false;
        for (size_t k = 0; k < step->out.count; k++) {
            const op_slot *slot = step->out.items[k];
            exact |=
                slot &&
                (l->states[slot->index].exact ||
                 (step_is(step, "Cast") && is_wide_integer(inferred_value(l->found, slot)->dtype)));
        }
        l->kept[step->index] |= exact;
        for (size_t k = 0; step->def && k < step->in.count; k++) {
            slot_state *state = step->in.items[k] ? &l->states[step->in.items[k]->index] : NULL;
            if (state && state->counts)
                state->exact |= exact || (step_is(step, "Resize") && k > 0);
        }
    }
}

/* Arithmetic on shapes stays exact, since float16 cannot even count to 2049. */
static bool can_lower(const lowering *l, const op_step *step)
{
    bool brain = l->options->dtype == PLUMB_BFLOAT16, any = false;
    unsigned depends = 0, barred = OP_WHOLE | OP_QUANTIZES | OP_SHAPE_ONLY |
                                   (brain ? OP_NO_BFLOAT16 : OP_NO_FLOAT16);
    if (!step->def || !step->out.count || l->kept[step->index] || step->bodies.count ||
        (brain && *onnx_domain(step->node->domain)) ||
        (step->flags & barred && !step_is(step, "Identity")))
        return false;
    for (size_t i = 0; i < step->in.count; i++) {
        const op_slot *slot = step->in.items[i];
        /* What is not known might be float32, and would then be left behind. */
        if (slot && !inferred_value(l->found, slot)->dtype)
            return false;
        depends |= slot ? slot->depends : 0;
        any |= is_float32(l, slot) &&
               (is_free_type(op_input_letter(step->def, i)) || step_is(step, "Identity"));
    }
    /* Inference passes over a branch that is never taken. */
    if (!step->out.items[0] || !inferred_value(l->found, step->out.items[0])->dtype)
        return false;
    if (step_is(step, "Cast"))
        any = is_float32(l, step->out.items[0]);
    else if (op_output_letter(step->def, 0) == '_' && !step_is(step, "Identity"))
        return false;
    return any && depends & (ON_DATA | ON_CHANCE);
}

static plumb_error *choose_steps(lowering *l, const op_block *block)
{
    for (size_t i = 0; i < block->steps.count; i++) {
        const op_step *step = block->steps.items[i];
        bool *kept = &l->kept[step->index],
             either = step_is(step, "Cast") || step->flags & OP_SHAPE_ONLY;
        *kept = !can_lower(l, step);
        if (!*kept && l->choice && !either)
            TRY(l->choice->keeps(l->choice->context, step, kept));
        for (size_t k = 0; *kept && !either && k < step->in.count; k++)
            if (step->in.items[k])
                l->states[step->in.items[k]->index].wanted_high = true;
        for (size_t b = 0; b < step->bodies.count; b++)
            TRY(choose_steps(l, step->bodies.items[b]));
    }
    for (size_t i = 0; i < block->outputs.count; i++) {
        slot_state *state = &l->states[block->outputs.items[i]->index];
        state->given_twice = state->given;
        state->wanted_high = state->given = true;
    }
    return NULL;
}

/* A Cast to float32 gives the precision that its readers want, so that no second one follows. One
 * that is left with nothing to do goes. */
static plumb_error *lower_cast(lowering *l, op_step *step)
{
    op_slot *from = step->in.items[0], *to = step->out.items[0];
    plumb_dtype dtype = l->options->dtype;
    slot_state *state = &l->states[to->index];
    bool given_low = l->states[from->index].low || inferred_value(l->found, from)->dtype == dtype;
    state->low = !l->kept[step->index] && !state->wanted_high;
    l->states[from->index].read_high |= !l->states[from->index].low;
    if (given_low && !to->is_output &&
        (state->low || inferred_value(l->found, to)->dtype == dtype)) {
        to->same_as = from;
        return editor_detach(l->e, to);
    }
    return state->low ? node_set_int(l->e->model, step->node, "to", dtype) : NULL;
}

static bool will_be_low(const lowering *l, const op_block *body, size_t output)
{
    const op_slot *slot = output < body->outputs.count ? body->outputs.items[output] : NULL;
    const op_step *step = slot && slot->block == body ? slot->producer : NULL;
    return step && is_float32(l, slot) && !l->kept[step->index] && step->out.count == 1 &&
           !step_is(step, "Cast") &&
           (step_is(step, "Identity") || is_free_type(op_output_letter(step->def, 0)));
}

/* What an If's or a Loop's bodies give in the lower precision leaves them so, and a Loop carries it
 * so. */
static plumb_error *lower_ends(lowering *l, op_step *step)
{
    bool loop = step_is(step, "Loop");
    for (size_t i = 0; (loop || step_is(step, "If")) && i < step->out.count; i++) {
        const op_block *first = step->bodies.items[0];
        const op_slot *carried = loop && i + 2 < MIN(step->in.count, first->inputs.count)
                                     ? first->inputs.items[i + 2]
                                     : NULL;
        const onnx_type *type = carried ? carried->declared->type : NULL;
        bool low = is_float32(l, step->out.items[i]) &&
                   (!carried || (is_float32(l, carried) && is_float32(l, step->in.items[i + 2]) &&
                                 !l->states[carried->index].wanted_high));
        for (size_t b = 0; b < step->bodies.count; b++)
            low &= will_be_low(l, step->bodies.items[b], i + loop) &&
                   !l->states[step->bodies.items[b]->outputs.items[i + loop]->index].given_twice;
        if (!low)
            continue;
        l->states[step->out.items[i]->index].low = true;
        for (size_t b = 0; b < step->bodies.count; b++)
            l->states[step->bodies.items[b]->outputs.items[i + loop]->index].leaves_low = true;
        if (type && type->tensor)
            type->tensor->dtype = l->options->dtype;
        if (carried)
            l->states[carried->index].low = true;
    }
    return NULL;
}

static plumb_error *lower_block(lowering *l, op_block *block);

static plumb_error *lower_step(lowering *l, op_step *step)
{
    bool low = !l->kept[step->index], untied = step_is(step, "Identity");
    if (step_is(step, "Cast") && step->out.items[0])
        return lower_cast(l, step);
    TRY(lower_ends(l, step));
    for (size_t i = 0; i < step->in.count; i++) {
        if (!is_float32(l, step->in.items[i]))
            continue;
        bool wanted = low && (untied || is_free_type(op_input_letter(step->def, i)));
        if (step->flags & OP_SHAPE_ONLY) /* It takes either form as it comes. */
            wanted = l->states[step->in.items[i]->index].low;
        /* ONNX Runtime's CPU provider cannot load two layer norms whose exponents are float16. */
        else if (step_is(step, "Pow") && i && step->opset >= 12 && is_stored(l, step->in.items[i]))
            wanted = false;
        else if (step_is(step, "Loop") && i < step->bodies.items[0]->inputs.count)
            wanted = l->states[step->bodies.items[0]->inputs.items[i]->index].low;
        TRY(take_as(l, &step->in.items[i], wanted));
    }
    for (size_t i = 0; low && i < step->out.count; i++)
        if (is_float32(l, step->out.items[i]) &&
            (untied || is_free_type(op_output_letter(step->def, i))))
            l->states[step->out.items[i]->index].low = true;

    l->lowered += low;
    for (size_t b = 0; b < step->bodies.count; b++)
        TRY(lower_block(l, step->bodies.items[b]));
    return NULL;
}

static plumb_error *lower_block(lowering *l, op_block *block)
{
    for (size_t i = 0, count = block->steps.count; i < count; i++)
        TRY(lower_step(l, block->steps.items[i]));
    for (size_t i = 0; i < block->outputs.count; i++) {
        op_slot *slot = block->outputs.items[i];
        if (!is_float32(l, slot) || l->states[slot->index].leaves_low)
            continue;
        TRY(take_as(l, &block->outputs.items[i], false));
        op_slot *high = block->outputs.items[i];
        if (high == slot || block->owner || !slot->is_output)
            continue;
        /* The output keeps its name, and what is cast to it gets a new one. */
        TRY(editor_slot(l->e, block, slot->name, l->suffix, &l->states[slot->index].other));
        slots_swap_names(high, slot);
        slot->name = l->states[slot->index].other->name;
        l->states[slot->index].other = high;
        slot->is_output = false;
        high->is_output = true;
    }
    return NULL;
}

static plumb_error *to_half(editor *e, const void *context)
{
    lowering l = *(const lowering *)context;
    const plumb_precision_options *options = l.options;
    l.e = e;
    l.suffix = options->dtype == PLUMB_BFLOAT16 ? "_bf16" : "_fp16";
    TRY(raise_opset(e, lowering_opset(e->program, options->dtype)));
    size_t slots = e->program->slots.count;
    TRY(kept_steps(e, options, &l.kept));
    TRY(ARENA_NEW(&e->pool, l.states, slots));
    TRY(infer_program(&e->pool, e->program, NULL, &l.found));
    keep_indices(&l, e->program->main);
    TRY(choose_steps(&l, e->program->main));
    TRY(lower_block(&l, e->program->main));
    for (size_t i = 0; i < slots; i++) {
        op_slot *slot = e->program->slots.items[i];
        if (l.states[i].other && is_stored(&l, slot) && !l.states[i].read_high && !slot->is_input)
            slots_swap_names(slot, l.states[i].other);
    }
    if (l.clamped)
        observe_log(options->observer, PLUMB_LOG_WARNING,
                    "%zu constant%s, such as '%s', held numbers past the range of %s, which became "
                    "its largest or smallest",
                    l.clamped, text_plural(l.clamped), l.first_clamped,
                    plumb_dtype_name(options->dtype));
    observe_log(options->observer, l.lowered ? PLUMB_LOG_INFO : PLUMB_LOG_WARNING,
                "%zu node%s in %s%s", l.lowered, l.lowered == 1 ? " computes" : "s compute",
                plumb_dtype_name(options->dtype),
                l.lowered ? "" : ", so the precision is as it was");
    TRY(editor_commit(e, true));
    return model_declare(e->model, DECLARE_MISSING);
}

plumb_error *model_to_half(const plumb_model *model, const plumb_precision_options *options,
                           const step_choice *choice, plumb_model **out)
{
    if (options->dtype != PLUMB_FLOAT16 && options->dtype != PLUMB_BFLOAT16) {
        *out = NULL;
        return error_invalid("the precision must be float16 or bfloat16 here, and not %s",
                             plumb_dtype_name(options->dtype));
    }
    return edit_copy(model, to_half, &(lowering){.options = options, choice}, out);
}
