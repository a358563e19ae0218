/* A search with backtracking. The pattern's nodes are taken in an order in which each touches an
 * earlier one, so all but the first have only a few candidates. */
#include "passes/pattern.h"

#include <math.h>

#include "ops/rows/common.h"

enum { MOST_NODES = 1000, MOST_TRIES = 1000000 };

typedef struct {
    arena *pool;
    const inference *pattern, *model;
    step_list order;
    step_list *readers;         /* Of each of the model's slots. */
    size_t *positions, *visits; /* Of each of its steps. */
    const op_step **stack;
    size_t visit, tries;
    bool *used;
    pattern_match match;
    slot_list bound; /* The pattern's, in the order that they were. */
    match_taker *take;
    void *context;
} search;

static bool is_literal(const op_slot *slot)
{
    return slot->weight || (slot->producer && step_is(slot->producer, "Constant"));
}

static bool same_constant(const op_value *wanted, const op_value *found)
{
    bool same =
        value_is_constant(wanted) && value_is_constant(found) && found->kind == VALUE_TENSOR &&
        wanted->count == found->count && value_is_float(wanted) == value_is_float(found) &&
        (wanted->dtype == PLUMB_STRING) == (found->dtype == PLUMB_STRING) &&
        (wanted->count == 1 ||
         (wanted->rank == found->rank &&
          memcmp(wanted->dims, found->dims, (size_t)found->rank * sizeof *found->dims) == 0));
    for (size_t i = 0; same && i < wanted->count; i++) {
        op_cell a = {0}, b = {0};
        value_read(wanted, i, 1, &a);
        value_read(found, i, 1, &b);
        if (value_is_float(found))
            doubles_round(found->dtype, &a.real, 1);
        same = !cell_order(found->dtype, a, b) || (value_is_float(found) && isfinite(a.real) &&
                                                   fabs(a.real - b.real) <= 1e-6 * fabs(a.real));
    }
    return same;
}

static bool same_bytes(const void *a, const void *b, size_t size)
{
    return !size || memcmp(a, b, size) == 0;
}

/* But for the tensors in them. */
static bool same_attribute(const onnx_attribute *a, const onnx_attribute *b)
{
    bool same =
        b && a->type == b->type && a->integer == b->integer && a->real == b->real &&
        a->text.size == b->text.size && a->integers.count == b->integers.count &&
        a->reals.count == b->reals.count && a->texts.count == b->texts.count &&
        same_bytes(a->text.data, b->text.data, a->text.size) &&
        same_bytes(a->integers.items, b->integers.items, a->integers.count * sizeof(int64_t)) &&
        same_bytes(a->reals.items, b->reals.items, a->reals.count * sizeof(float));
    for (size_t i = 0; same && i < a->texts.count; i++)
        same = a->texts.items[i].size == b->texts.items[i].size &&
               same_bytes(a->texts.items[i].data, b->texts.items[i].data, a->texts.items[i].size);
    return same;
}

static bool is_alike(const op_step *wanted, const op_step *step)
{
    const onnx_node *a = wanted->node, *b = step->node;
    bool alike = strcmp(a->op, b->op) == 0 &&
                 strcmp(onnx_domain(a->domain), onnx_domain(b->domain)) == 0 && !step->bodies.count;
    for (size_t i = 0; alike && i < a->attributes.count; i++)
        alike = same_attribute(a->attributes.items[i],
                               onnx_find_attribute(b, a->attributes.items[i]->name));
    return alike;
}

static plumb_error *same_tensor(arena *scratch, const onnx_attribute *wanted,
                                const onnx_attribute *found, bool *out)
{
    op_value *values;
    *out = found->tensor || found->sparse;
    if (!*out)
        return NULL;
    TRY(values_new(scratch, 2, &values));
    TRY(weight_value(scratch, wanted->tensor, wanted->sparse, &values[0]));
    TRY(weight_value(scratch, found->tensor, found->sparse, &values[1]));
    *out = same_constant(&values[0], &values[1]);
    return NULL;
}

/* Whether two steps that are alike have the same tensors in their attributes too. */
static plumb_error *same_tensors(const op_step *wanted, const op_step *step, bool *out)
{
    arena scratch = {0};
    plumb_error *err = NULL;
    *out = true;
    for (size_t i = 0; *out && !err && i < wanted->node->attributes.count; i++) {
        const onnx_attribute *own = wanted->node->attributes.items[i];
        if (own->tensor || own->sparse)
            err = same_tensor(&scratch, own, onnx_find_attribute(step->node, own->name), out);
    }
    arena_free(&scratch);
    return step_error(err, step);
}

static const op_slot *slot_at(const slot_list *slots, size_t index)
{
    return index < slots->count ? slots->items[index] : NULL;
}

static bool bind(search *s, const op_slot *wanted, const op_slot *slot)
{
    if (!wanted || !slot)
        return wanted == slot;
    if (is_literal(wanted))
        return same_constant(inferred_value(s->pattern, wanted), inferred_value(s->model, slot));
    if (s->match.slots[wanted->index])
        return s->match.slots[wanted->index] == slot;
    s->match.slots[wanted->index] = slot;
    s->bound.items[s->bound.count++] = (op_slot *)wanted;
    return true;
}

static bool bind_step(search *s, const op_step *wanted, const op_step *step, bool swapped)
{
    bool fits = true;
    for (size_t i = 0; fits && i < MAX(wanted->in.count, step->in.count); i++)
        fits = bind(s, slot_at(&wanted->in, i), slot_at(&step->in, swapped ? 1 - i : i));
    for (size_t i = 0; fits && i < wanted->out.count; i++)
        fits = !wanted->out.items[i] || bind(s, wanted->out.items[i], slot_at(&step->out, i));
    return fits;
}

static bool is_matched(const search *s, const op_step *step)
{
    for (size_t i = 0; i < s->order.count; i++)
        if (s->match.steps[s->order.items[i]->index] == step)
            return true;
    return false;
}

static bool leaks_out(const search *s, const op_step *wanted)
{
    const op_step *step = s->match.steps[wanted->index];
    for (size_t i = 0; i < step->out.count; i++) {
        const op_slot *slot = step->out.items[i], *own = slot_at(&wanted->out, i);
        if (!slot || (own && own->is_output))
            continue;
        bool leaks = slot->is_output;
        for (size_t k = 0; k < s->readers[slot->index].count; k++)
            leaks |= !is_matched(s, s->readers[slot->index].items[k]);
        if (leaks)
            return true;
    }
    return false;
}

/* Whether an input of the match comes from one of its own nodes, so that one node would be a cycle.
 */
static bool feeds_itself(search *s)
{
    const slot_list *inputs = &s->pattern->frame.program->main->inputs;
    size_t first = SIZE_MAX, height = 0;
    s->visit++;
    for (size_t i = 0; i < s->order.count; i++)
        first = MIN(first, s->positions[s->match.steps[s->order.items[i]->index]->index]);
    for (const op_step *step = NULL;; step = s->stack[--height]) {
        for (size_t i = 0; i < (step ? step_read_count(step) : inputs->count); i++) {
            const op_slot *slot =
                step ? step_read(step, i) : s->match.slots[inputs->items[i]->index];
            const op_step *source = slot ? slot->producer : NULL;
            if (!source || s->positions[source->index] < first ||
                s->visits[source->index] == s->visit)
                continue;
            if (is_matched(s, source))
                return true;
            s->visits[source->index] = s->visit;
            s->stack[height++] = source;
        }
        if (!height)
            return false;
    }
}

static plumb_error *offer(search *s, bool *taken)
{
    for (size_t i = 0; i < s->order.count; i++)
        if (leaks_out(s, s->order.items[i]))
            return NULL;
    if (!feeds_itself(s))
        TRY(s->take(s->context, &s->match, taken));
    for (size_t i = 0; *taken && i < s->order.count; i++)
        s->used[s->match.steps[s->order.items[i]->index]->index] = true;
    return NULL;
}

static step_list candidates_for(const search *s, const op_step *wanted)
{
    for (size_t i = 0; i < wanted->out.count; i++) {
        op_slot *slot =
            wanted->out.items[i] ? (op_slot *)s->match.slots[wanted->out.items[i]->index] : NULL;
        if (slot)
            return (step_list){&slot->producer, slot->producer != NULL};
    }
    for (size_t i = 0; i < wanted->in.count; i++)
        if (wanted->in.items[i] && s->match.slots[wanted->in.items[i]->index])
            return s->readers[s->match.slots[wanted->in.items[i]->index]->index];
    return (step_list){0};
}

static plumb_error *try_step(search *s, size_t depth, const op_step *step, bool *taken)
{
    const op_step *wanted = s->order.items[depth]; /* NOLINT(*NullDereference): it is not empty. */
    size_t bound = s->bound.count;
    bool same;
    if (s->used[step->index] || !is_alike(wanted, step) || is_matched(s, step))
        return NULL;
    TRY(same_tensors(wanted, step, &same));
    if (!same)
        return NULL;
    if (++s->tries > MOST_TRIES)
        return step_error(
            plumb_error_new(
                PLUMB_UNSUPPORTED,
                "the pattern could lie here in more than %d ways; make it more specific",
                MOST_TRIES),
            step);
    s->match.steps[wanted->index] = step;
    bool commutes = step->flags & OP_COMMUTES && step->in.count == 2 && wanted->in.count == 2;
    for (int swapped = 0; !*taken && swapped <= commutes; swapped++) {
        bool fits = bind_step(s, wanted, step, swapped), last = depth + 1 == s->order.count;
        step_list next =
            fits && !last ? candidates_for(s, s->order.items[depth + 1]) : (step_list){0};
        if (fits && last)
            TRY(offer(s, taken));
        for (size_t i = 0; i < next.count && !*taken; i++)
            TRY(try_step(s, depth + 1, next.items[i], taken));
        while (s->bound.count > bound)
            s->match.slots[s->bound.items[--s->bound.count]->index] = NULL;
    }
    s->match.steps[wanted->index] = NULL;
    return NULL;
}

/* Notes the step's values as reached, or with `ask` only says whether any is. */
static bool reach(bool *reached, const op_step *step, bool ask)
{
    bool any = false;
    for (size_t i = 0; i < step->in.count + step->out.count; i++) {
        const op_slot *slot =
            i < step->in.count ? step->in.items[i] : step->out.items[i - step->in.count];
        any |= slot && reached[slot->index];
        if (slot && !ask && !is_literal(slot))
            reached[slot->index] = true;
    }
    return any;
}

static plumb_error *check_comparable(const op_step *step)
{
    for (size_t i = 0; i < step->node->attributes.count; i++) {
        const onnx_attribute *own = step->node->attributes.items[i];
        if (own->value_type || own->tensors.count || own->sparses.count)
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "a type or a list of tensors cannot be matched; leave the "
                                   "attribute '%s' out of the pattern",
                                   own->name);
    }
    return NULL;
}

static plumb_error *order_pattern(search *s)
{
    const op_program *pattern = s->pattern->frame.program;
    const step_list *steps = &pattern->main->steps;
    bool *reached, *placed;
    if (steps->count > MOST_NODES)
        return plumb_error_new(PLUMB_UNSUPPORTED, "a pattern may have up to %d nodes", MOST_NODES);
    TRY(ARENA_NEW(s->pool, reached, pattern->slots.count));
    TRY(ARENA_NEW(s->pool, placed, steps->count));
    for (size_t i = steps->count; i-- > 0;) {
        op_step *step = steps->items[i];
        if (placed[i] || step_is(step, "Constant") ||
            (s->order.count && !reach(reached, step, true)))
            continue;
        TRY(step_error(check_comparable(step), step));
        reach(reached, step, false);
        placed[i] = true;
        TRY(LIST_ADD(s->pool, &s->order, step));
        i = steps->count;
    }
    for (size_t i = 0; i < steps->count; i++)
        if (!placed[i] && !step_is(steps->items[i], "Constant"))
            return step_error(error_invalid("it is not connected to the rest of the pattern"),
                              steps->items[i]);
    for (size_t i = 0; i < pattern->main->slots.count; i++) {
        const op_slot *slot = pattern->main->slots.items[i];
        if ((slot->is_output || (slot->is_input && !slot->weight)) &&
            (!reached[slot->index] || (slot->is_output && !slot->producer)))
            return error_invalid("no node of the pattern reads or gives its '%s'; remove that",
                                 slot->name);
    }
    return s->order.count && pattern->main->outputs.count
               ? NULL
               : error_invalid("the pattern has no node, or no output");
}

plumb_error *pattern_find(arena *pool, const inference *pattern, const inference *model, bool *used,
                          match_taker *take, void *context)
{
    const op_program *whole = model->frame.program, *part = pattern->frame.program;
    const step_list *steps = &whole->main->steps;
    search s = {pool, pattern, model, .used = used, .take = take, context};
    TRY(order_pattern(&s));
    TRY(ARENA_NEW(pool, s.readers, whole->slots.count));
    TRY(ARENA_NEW(pool, s.positions, whole->steps.count));
    TRY(ARENA_NEW(pool, s.visits, whole->steps.count));
    TRY(ARENA_NEW(pool, s.stack, whole->steps.count));
    TRY(ARENA_NEW(pool, s.match.steps, part->steps.count));
    TRY(ARENA_NEW(pool, s.match.slots, part->slots.count));
    TRY(ARENA_NEW(pool, s.bound.items, part->slots.count));
    for (size_t i = 0; i < steps->count; i++) {
        s.positions[steps->items[i]->index] = i;
        for (size_t k = 0; k < step_read_count(steps->items[i]); k++)
            if (step_read(steps->items[i], k))
                TRY(LIST_ADD(pool, &s.readers[step_read(steps->items[i], k)->index],
                             steps->items[i]));
    }
    for (size_t i = 0; i < steps->count; i++) {
        s.tries = 0;
        TRY(try_step(&s, 0, steps->items[i], &(bool){false}));
    }
    return NULL;
}
