/* The blocks of transformers: norms and attention, whole or as exporters take them apart. */
#include "engine/fuse.h"
#include "ops/rule.h"

enum { MOST_SCORE_STEPS = 6 };

static unsigned axes_from(int64_t axis, int rank)
{
    return (1U << rank) - (1U << op_checked_axis(axis, rank));
}

plumb_error *axes_of(lowering *w, const op_step *step, unsigned *out)
{
    int rank = type_of(w, step->in.items[0])->rank;
    bool known = false;
    op_call c;
    *out = 0;
    if (strstr(step->def->name, "Softmax")) {
        /* Before opset 13 it flattens from the axis on. */
        int64_t axis = node_int(step->node, "axis", step->opset < 13 ? 1 : -1);
        *out = step->opset < 13 ? axes_from(axis, rank) : 1U << op_checked_axis(axis, rank);
    } else if (strstr(step->def->name, "Global")) {
        *out = axes_from(2, rank);
    } else if (!step_input(step, 1) || is_constant(w, step->in.items[1])) {
        TRY(frame_call(&w->found->frame, step, &w->scratch, &c));
        TRY(reduced_axes(&c, out, &known));
        *out = known ? *out : 0;
    }
    return NULL;
}

/* Whether it has an element for each place along the axes, and nothing besides. */
static bool spans_axes(const lowering *w, const op_slot *slot, const op_slot *x, unsigned axes)
{
    const op_value *value = type_of(w, slot), *whole = type_of(w, x);
    bool spans = value->rank <= whole->rank && value->rank >= __builtin_popcount(axes);
    for (int i = 0; spans && i < value->rank; i++) {
        int axis = i + whole->rank - value->rank;
        spans = dim_same(value->dims[i], axes >> axis & 1 ? whole->dims[axis] : 1);
    }
    return spans;
}

#define CENTRED "Sub(x,ReduceMean(x))"
#define SPREAD(of) "Sqrt(Add(ReduceMean(Pow(" of ",2)),e))"
#define SPREAD_BY_MUL(of) "Sqrt(Add(ReduceMean(Mul(" of "," of ")),e))"

static const char *const norms[] = {
    "Div(" CENTRED "," SPREAD(CENTRED) ")",
    "Div(" CENTRED "," SPREAD_BY_MUL(CENTRED) ")",
    "Mul(" CENTRED ",Reciprocal(" SPREAD(CENTRED) "))",
    "Div(x," SPREAD("x") ")",
    "Div(x," SPREAD_BY_MUL("x") ")",
    "Mul(x,Div(1," SPREAD("x") "))",
    "Mul(x,Reciprocal(" SPREAD("x") "))",
};

/* Takes the next node if it is `op` with a constant along the axes. */
static plumb_error *take_term(lowering *w, layer *l, const char *op)
{
    op_slot *output = layer_output(l), *other = NULL;
    op_step *next = only_reader(w, output);
    if (next && step_is(next, op))
        other = next->in.items[next->in.items[0] == output];
    if (!is_constant(w, other) || !spans_axes(w, other, output, l->form.axes))
        return layer_feed(w, l, NULL, (operand_form){0}, false);
    TRY(layer_take(w, l, next));
    return layer_feed(w, l, other, (operand_form){0}, true);
}

/* The axes of every mean in it, if those are the same last ones. Else 0. */
static plumb_error *axes_of_means(lowering *w, const matching *m, unsigned *out)
{
    int rank = type_of(w, m->slots['x' - 'a'])->rank;
    unsigned axes;
    *out = 0;
    for (size_t i = 0; i < m->count; i++) {
        if (!step_is(m->steps[i], "ReduceMean"))
            continue;
        TRY(axes_of(w, m->steps[i], &axes));
        bool fits = axes && (!*out || axes == *out) && node_int(m->steps[i]->node, "keepdims", 1) &&
                    axes == axes_from(__builtin_ctz(axes), rank);
        if (!(*out = fits ? axes : 0))
            return NULL;
    }
    return NULL;
}

/* In float16 the square can overflow, and a fused layer would hide that. */
static plumb_error *fuse_decomposed_norm(lowering *w, op_step *root)
{
    plumb_dtype dtype = type_of(w, root->out.items[0])->dtype;
    size_t found = 0;
    unsigned axes = 0;
    double epsilon;
    matching m;
    layer *l;
    if (dtype != PLUMB_FLOAT32 && dtype != PLUMB_BFLOAT16)
        return NULL;
    while (found < COUNT_OF(norms) && !fuse_match(w, norms[found], root, &m))
        found++;
    if (found == COUNT_OF(norms) || !scalar_of(w, m.slots['e' - 'a'], &epsilon))
        return NULL;
    TRY(axes_of_means(w, &m, &axes));
    if (!axes)
        return NULL;
    TRY(layer_new(w, ROLE_DEVICE, PLUMB_LAYER_NORM, m.steps[0], &l));
    for (size_t i = 1; i < m.count; i++)
        TRY(layer_take(w, l, m.steps[i]));
    l->form.axes = axes;
    l->form.epsilon = (float)epsilon;
    l->form.centred = strstr(norms[found], CENTRED);
    TRY(layer_feed(w, l, m.slots['x' - 'a'], (operand_form){0}, false));
    TRY(take_term(w, l, "Mul"));
    return take_term(w, l, "Add");
}

plumb_error *fuse_norm(lowering *w, op_step *step)
{
    bool centred = step_is(step, "LayerNormalization");
    layer *l;
    if (!centred && !step_is(step, "RMSNormalization") &&
        !step_is(step, "SimplifiedLayerNormalization"))
        return fuse_decomposed_norm(w, step);
    unsigned axes =
        axes_from(node_int(step->node, "axis", -1), type_of(w, step->in.items[0])->rank);
    for (size_t i = 1; i < step->in.count; i++)
        if (step->in.items[i] && !spans_axes(w, step->in.items[i], step->in.items[0], axes))
            return NULL;
    TRY(layer_new(w, ROLE_DEVICE, PLUMB_LAYER_NORM, step, &l));
    l->form.axes = axes;
    l->form.epsilon = node_real(step->node, "epsilon", 1e-5F);
    l->form.centred = centred;
    for (size_t i = 0; i < 3; i++)
        TRY(layer_feed(w, l, step_input(step, i), (operand_form){0}, i > 0));
    return NULL;
}

/* Follows the scores back to their product, and lists the steps on the way, the last one first. */
static op_step *trace_scores(const lowering *w, const op_slot *scores, op_step **path,
                             size_t *count)
{
    op_step *step = scores->producer;
    size_t before = *count;
    if (!step || !step_is_free(w, step) || w->uses[scores->index] != 1)
        return NULL;
    if (step_is(step, "MatMul"))
        return step;
    if (*count == MOST_SCORE_STEPS || step->flags & OP_QUANTIZES || w->ends_at[step->index] ||
        !(step_is_elementwise(w, step) || step_does_nothing(w, step)))
        return NULL;
    for (size_t i = 0; i < (step_is(step, "CastLike") ? 1 : step->in.count); i++) {
        const op_slot *input = step->in.items[i];
        path[before] = step;
        *count = before + 1;
        op_step *found = input && same_shape(w, input, scores) && value_is_float(type_of(w, input))
                             ? trace_scores(w, input, path, count)
                             : NULL;
        if (found)
            return found;
    }
    return NULL;
}

static bool have_same_heads(const lowering *w, const op_slot *a, const op_slot *b)
{
    const op_value *x = type_of(w, a), *y = type_of(w, b);
    bool same = x->rank == y->rank && x->rank >= 2;
    for (int axis = 0; same && axis < x->rank - 2; axis++)
        same = dim_same(x->dims[axis], y->dims[axis]);
    return same;
}

plumb_error *fuse_attention(lowering *w, op_step *step)
{
    op_step *path[2 * MOST_SCORE_STEPS + 2], *first, *second = step;
    size_t count = 0;
    unsigned axes;
    bool fits;
    if (!step_is(step, "Softmax") || !(first = trace_scores(w, step->in.items[0], path, &count)))
        return NULL;
    TRY(axes_of(w, step, &axes));
    step_list between = {path, count};
    do {
        path[count++] = second;
        second = only_reader(w, second->out.items[0]);
    } while (second && step_does_nothing(w, second) && count < COUNT_OF(path) - 1);
    op_slot *query = first->in.items[0], *key = first->in.items[1];
    if (!second || !step_is(second, "MatMul") ||
        second->in.items[0] != path[count - 1]->out.items[0] ||
        axes != axes_from(-1, type_of(w, step->in.items[0])->rank) ||
        !have_same_heads(w, query, key) || !have_same_heads(w, query, second->in.items[1]))
        return NULL;
    layer built = {0}, *l;
    TRY(layer_feed(w, &built, query, (operand_form){0}, false));
    TRY(layer_feed(w, &built, key, (operand_form){.swapped = true}, false));
    TRY(layer_feed(w, &built, second->in.items[1], (operand_form){0}, false));
    TRY(program_emit(w, &built, &between, first->out.items[0], step->in.items[0], &fits));
    if (!fits)
        return NULL;
    TRY(layer_new(w, ROLE_DEVICE, PLUMB_LAYER_ATTENTION, first, &l));
    l->inputs = built.inputs;
    l->program = built.program;
    for (size_t i = 0; i < count; i++)
        TRY(layer_take(w, l, path[i]));
    return layer_take(w, l, second);
}
