/* Elementwise nodes, as programs for the device. */
#include <float.h>
#include <math.h>

#include "engine/fuse.h"

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of a row's text. */
typedef struct {
    const char *name;
    plumb_op op;
    float alpha, beta; /* Their defaults. */
    bool swapped;
} elementwise;

static const elementwise table[] = {
    {"Add", PLUMB_OP_ADD},
    {"Sum", PLUMB_OP_ADD},
    {"Sub", PLUMB_OP_SUB},
    {"Mul", PLUMB_OP_MUL},
    {"Div", PLUMB_OP_DIV},
    {"Pow", PLUMB_OP_POW},
    {"Min", PLUMB_OP_MIN},
    {"Max", PLUMB_OP_MAX},
    {"PRelu", PLUMB_OP_PRELU},
    {"Equal", PLUMB_OP_EQUAL},
    {"Less", PLUMB_OP_LESS},
    {"LessOrEqual", PLUMB_OP_LESS_OR_EQUAL},
    {"Greater", PLUMB_OP_LESS, .swapped = true},
    {"GreaterOrEqual", PLUMB_OP_LESS_OR_EQUAL, .swapped = true},
    {"And", PLUMB_OP_AND},
    {"Or", PLUMB_OP_OR},
    {"Xor", PLUMB_OP_XOR},
    {"Where", PLUMB_OP_WHERE},
    {"Cast", PLUMB_OP_CAST},
    {"CastLike", PLUMB_OP_CAST},
    {"Not", PLUMB_OP_NOT},
    {"Neg", PLUMB_OP_NEG},
    {"Abs", PLUMB_OP_ABS},
    {"Exp", PLUMB_OP_EXP},
    {"Log", PLUMB_OP_LOG},
    {"Sqrt", PLUMB_OP_SQRT},
    {"Reciprocal", PLUMB_OP_RECIPROCAL},
    {"Sin", PLUMB_OP_SIN},
    {"Cos", PLUMB_OP_COS},
    {"Erf", PLUMB_OP_ERF},
    {"Floor", PLUMB_OP_FLOOR},
    {"Ceil", PLUMB_OP_CEIL},
    {"Round", PLUMB_OP_ROUND},
    {"IsNaN", PLUMB_OP_IS_NAN},
    {"Elu", PLUMB_OP_ELU, 1},
    {"Softplus", PLUMB_OP_SOFTPLUS},
    {"Relu", PLUMB_OP_RELU},
    {"LeakyRelu", PLUMB_OP_LEAKY_RELU, 0.01F},
    {"Clip", PLUMB_OP_CLIP},
    {"Sigmoid", PLUMB_OP_SIGMOID},
    {"Tanh", PLUMB_OP_TANH},
    {"Gelu", PLUMB_OP_GELU},
    {"com.microsoft:Gelu", PLUMB_OP_GELU},
    {"Swish", PLUMB_OP_SWISH, 1},
    {"com.microsoft:QuickGelu", PLUMB_OP_SWISH, 1.702F},
    {"HardSigmoid", PLUMB_OP_HARD_SIGMOID, 0.2F, 0.5F},
    {"HardSwish", PLUMB_OP_HARD_SWISH},
    {"BatchNormalization"},
    {"QuantizeLinear"},
    {"DequantizeLinear"},
};

static const elementwise *row_of(const op_step *step)
{
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (step_is(step, table[i].name))
            return &table[i];
    return NULL;
}

static bool is_float(plumb_dtype dtype)
{
    return dtype == PLUMB_FLOAT32 || dtype == PLUMB_FLOAT16 || dtype == PLUMB_BFLOAT16;
}

/* False for a Clip whose limits are not constant. */
static bool instruction_of(const lowering *w, const op_step *step, const elementwise *row,
                           plumb_instruction *out)
{
    const onnx_attribute *way = onnx_find_attribute(step->node, "approximate");
    *out = (plumb_instruction){way && span_starts(way->text, "tanh") ? PLUMB_OP_GELU_TANH : row->op,
                               type_of(w, step->out.items[0])->dtype,
                               .alpha = node_real(step->node, "alpha", row->alpha),
                               node_real(step->node, "beta", row->beta)};
    if (row->op != PLUMB_OP_CLIP)
        return true;
    float widest = step->opset < 11 ? FLT_MAX : INFINITY;
    double low = node_real(step->node, "min", -widest), high = node_real(step->node, "max", widest);
    bool known = is_float(out->dtype) &&
                 (!step_input(step, 1) || scalar_of(w, step_input(step, 1), &low)) &&
                 (!step_input(step, 2) || scalar_of(w, step_input(step, 2), &high));
    out->alpha = known ? (float)MIN(low, high) : 0;
    out->beta = known ? (float)high : 0;
    return known;
}

static bool is_plain_batch_norm(const lowering *w, const op_step *step)
{
    bool plain = step_is(step, "BatchNormalization") && node_int(step->node, "spatial", 1) &&
                 !node_int(step->node, "training_mode", 0) && step->out.count == 1 &&
                 type_of(w, step->in.items[0])->rank >= 2;
    for (size_t i = 1; plain && i < 5; i++)
        plain = is_constant(w, step->in.items[i]);
    return plain;
}

plumb_error *batch_norm_terms(lowering *w, const op_step *step, double **factor, double **shift)
{
    double *mean, *variance, epsilon = node_real(step->node, "epsilon", 1e-5F);
    *factor = *shift = NULL;
    if (!is_plain_batch_norm(w, step))
        return NULL;
    size_t count = (size_t)type_of(w, step->in.items[1])->dims[0];
    TRY(numbers_of_constant(w, step->in.items[1], count, factor));
    TRY(numbers_of_constant(w, step->in.items[2], count, shift));
    TRY(numbers_of_constant(w, step->in.items[3], count, &mean));
    TRY(numbers_of_constant(w, step->in.items[4], count, &variance));
    for (size_t i = 0; i < count; i++) {
        (*factor)[i] /= sqrt(variance[i] + epsilon);
        (*shift)[i] -= mean[i] * (*factor)[i];
    }
    return NULL;
}

bool step_is_elementwise(const lowering *w, const op_step *step)
{
    const elementwise *row = step_is_free(w, step) ? row_of(step) : NULL;
    if (!row || step->in.count > PLUMB_PROGRAM_INPUTS)
        return false;
    plumb_dtype in = type_of(w, step->in.items[0])->dtype;
    plumb_dtype out = type_of(w, step->out.items[0])->dtype;
    if (step_is(step, "BatchNormalization"))
        return is_plain_batch_norm(w, step) && is_float(out);
    if (step->flags & OP_QUANTIZES)
        return !node_int(step->node, "block_size", 0) && !node_int(step->node, "precision", 0) &&
               is_float(type_of(w, step->in.items[1])->dtype) &&
               (is_float(out) ? dtype_is_integer(in) || has_float8(w, in)
                              : is_float(in) &&
                                    ((dtype_is_integer(out) && dtype_of(out)->bits <= 16) ||
                                     (has_float8(w, out) && node_int(step->node, "saturate", 1))));
    /* In float32, a large odd exponent would turn even. */
    double power;
    if (row->op == PLUMB_OP_POW && !value_is_float(type_of(w, step->in.items[1])) &&
        !(scalar_of(w, step->in.items[1], &power) && fabs(power) <= 0x1p24))
        return false;
    /* One node that the device lacks would send a whole chain to the reference. */
    return in != PLUMB_FLOAT64 && out != PLUMB_FLOAT64 &&
           (is_float(in) ||
            (row->op <= PLUMB_OP_ABS && row->op != PLUMB_OP_DIV && row->op != PLUMB_OP_POW &&
             row->op != PLUMB_OP_PRELU) ||
            row->op == PLUMB_OP_CLIP);
}

#define ERF "Add(Erf(Div(x,1.41421356)),1)"
#define ERF_BY_MUL "Add(Erf(Mul(x,0.70710678)),1)"
#define TANH_OF(inner) "Add(Tanh(Mul(" inner ",0.79788456)),1)"
#define HALF_X_TIMES(gate, op) \
    {"Mul(Mul(x," gate "),0.5)", op}, {"Mul(Mul(x,0.5)," gate ")", op}, \
    { \
        "Mul(x,Mul(" gate ",0.5))", op \
    }

static const struct {
    const char *pattern;
    plumb_op op;
} decomposed[] = {
    HALF_X_TIMES(ERF, PLUMB_OP_GELU),
    HALF_X_TIMES(ERF_BY_MUL, PLUMB_OP_GELU),
    HALF_X_TIMES(TANH_OF("Add(x,Mul(Pow(x,3),0.044715))"), PLUMB_OP_GELU_TANH),
    HALF_X_TIMES(TANH_OF("Add(x,Mul(Mul(Mul(x,x),x),0.044715))"), PLUMB_OP_GELU_TANH),
    {"Mul(x,Sigmoid(x))", PLUMB_OP_SWISH},
};

static plumb_error *find_activation(lowering *w, op_step *step)
{
    const elementwise *row = row_of(step);
    activation found = {.x = step->in.items[0], step}, *kept;
    matching m = {.steps = {step}, 1};
    size_t i = 0;
    if (!row || !is_float(type_of(w, step->out.items[0])->dtype))
        return NULL;
    if (row->op < PLUMB_OP_RELU || !instruction_of(w, step, row, &found.what)) {
        while (i < COUNT_OF(decomposed) && !fuse_match(w, decomposed[i].pattern, step, &m))
            i++;
        if (i == COUNT_OF(decomposed))
            return NULL;
        found.x = m.slots['x' - 'a'];
        found.what = (plumb_instruction){decomposed[i].op, type_of(w, found.x)->dtype, .alpha = 1};
    }
    for (size_t k = 0; k < m.count; k++)
        TRY(LIST_ADD(&w->scratch, &found.steps, m.steps[k]));
    TRY(ARENA_NEW(&w->scratch, kept, 1));
    *kept = found;
    w->ends_at[step->index] = w->starts_at[found.x->index] = kept;
    return NULL;
}

plumb_error *find_activations(lowering *w)
{
    for (size_t i = 0; i < engine_steps(w->e)->count; i++)
        if (step_is_elementwise(w, engine_steps(w->e)->items[i]))
            TRY(find_activation(w, engine_steps(w->e)->items[i]));
    return NULL;
}

/* A failure sticks, and the values that follow it mean nothing. */
typedef struct {
    lowering *w;
    layer *l;
    const step_list *steps;
    LIST(const op_slot *) slots; /* Those that have a value, */
    LIST(int) values;            /* and which. */
    plumb_error *err;
} emitter;

static int add(emitter *m, plumb_instruction what)
{
    if (!m->err)
        m->err = LIST_ADD(m->w->pool, &m->l->program, what);
    return PLUMB_PROGRAM_INPUTS + (int)m->l->program.count - 1;
}

static int add_op(emitter *m, plumb_op op, plumb_dtype dtype, int a, int b)
{
    return add(m, (plumb_instruction){op, dtype, {a, b}});
}

static int remember(emitter *m, const op_slot *slot, int value)
{
    if (!m->err)
        m->err = LIST_ADD(&m->w->scratch, &m->values, value);
    if (!m->err)
        m->err = LIST_ADD(&m->w->scratch, &m->slots, slot);
    return value;
}

static int add_input(emitter *m, op_slot *slot, int trailing)
{
    if (!m->err)
        m->err = layer_feed(m->w, m->l, slot, (operand_form){.trailing = trailing}, true);
    return (int)m->l->inputs.count - 1;
}

static int emit_step(emitter *m, op_step *step);

static int value_of(emitter *m, op_slot *slot)
{
    for (size_t i = 0; i < m->slots.count; i++)
        if (m->slots.items[i] == slot)
            return m->values.items[i];
    for (size_t i = 0; i < m->steps->count; i++)
        if (m->steps->items[i] == slot->producer)
            return remember(m, slot, emit_step(m, slot->producer));
    return remember(m, slot, add_input(m, slot, 0));
}

/* The mean goes first, since it may be far larger than the spread. */
static int emit_batch_norm(emitter *m, op_step *step, plumb_dtype dtype)
{
    int x = value_of(m, step->in.items[0]), trailing = type_of(m->w, step->in.items[0])->rank - 2;
    size_t count = (size_t)type_of(m->w, step->in.items[1])->dims[0];
    double *factors = NULL, *unused;
    if (!m->err)
        m->err = batch_norm_terms(m->w, step, &factors, &unused);
    int factor = add_input(m, NULL, trailing);
    if (!m->err)
        m->err = weight_from(m->w, factors, count, &m->l->inputs.items[factor].constant);
    x = add_op(m, PLUMB_OP_SUB, PLUMB_FLOAT32, x, add_input(m, step->in.items[3], trailing));
    x = add_op(m, PLUMB_OP_MUL, PLUMB_FLOAT32, x, factor);
    return add_op(m, PLUMB_OP_ADD, dtype, x, add_input(m, step->in.items[2], trailing));
}

/* The scale or the zero point, lined up with the axis that it is for. */
static int scaling_of(emitter *m, op_step *step, size_t input)
{
    const op_value *value = type_of(m->w, step->in.items[input]);
    int rank = type_of(m->w, step->in.items[0])->rank;
    int64_t axis = node_int(step->node, "axis", 1);
    int trailing =
        value->rank && value->dims[0] != 1 ? (int)(axis < 0 ? -axis : rank - axis) - 1 : 0;
    return add_op(m, PLUMB_OP_CAST, PLUMB_FLOAT32, add_input(m, step->in.items[input], trailing),
                  0);
}

static int emit_quantizing(emitter *m, op_step *step, plumb_dtype dtype)
{
    int x = value_of(m, step->in.items[0]), scale = scaling_of(m, step, 1);
    int zero = step_input(step, 2) ? scaling_of(m, step, 2) : -1;
    long double lowest, highest;
    if (is_float(dtype)) {
        x = add_op(m, PLUMB_OP_CAST, PLUMB_FLOAT32, x, 0);
        x = zero < 0 ? x : add_op(m, PLUMB_OP_SUB, PLUMB_FLOAT32, x, zero);
        return add_op(m, PLUMB_OP_MUL, dtype, x, scale);
    }
    dtype_limits(dtype, &lowest, &highest);
    x = add_op(m, PLUMB_OP_DIV, type_of(m->w, step->in.items[1])->dtype, x, scale);
    x = dtype_is_float8(dtype) ? x : add_op(m, PLUMB_OP_ROUND, PLUMB_FLOAT32, x, 0);
    x = zero < 0 ? x : add_op(m, PLUMB_OP_ADD, PLUMB_FLOAT32, x, zero);
    x = add(m,
            (plumb_instruction){PLUMB_OP_CLIP, PLUMB_FLOAT32, {x}, (float)lowest, (float)highest});
    return add_op(m, PLUMB_OP_CAST, dtype, x, 0);
}

static int emit_power(emitter *m, op_step *step, int x, plumb_dtype dtype)
{
    double power = 0;
    if (scalar_of(m->w, step->in.items[1], &power) && (power == 2 || power == 3))
        return add_op(m, PLUMB_OP_MUL, dtype,
                      power == 3 ? add_op(m, PLUMB_OP_MUL, PLUMB_FLOAT32, x, x) : x, x);
    int exponent = add_op(m, PLUMB_OP_CAST, PLUMB_FLOAT32, value_of(m, step->in.items[1]), 0);
    return add_op(m, PLUMB_OP_POW, dtype, x, exponent);
}

static int emit_step(emitter *m, op_step *step)
{
    const activation *whole = m->w->ends_at[step->index];
    const elementwise *row = row_of(step);
    plumb_instruction what = whole ? whole->what : (plumb_instruction){0};
    plumb_dtype dtype = type_of(m->w, step->out.items[0])->dtype;
    if (whole) {
        what.reads[0] = value_of(m, whole->x);
        return add(m, what);
    }
    if (step_does_nothing(m->w, step))
        return value_of(m, step->in.items[0]);
    if (!row->op)
        return (step->flags & OP_QUANTIZES ? emit_quantizing : emit_batch_norm)(m, step, dtype);
    bool settled = instruction_of(m->w, step, row, &what);
    int x = what.reads[0] = value_of(m, step->in.items[row->swapped]);
    if (row->op == PLUMB_OP_POW)
        return emit_power(m, step, x, dtype);
    for (size_t i = 1; row->op == PLUMB_OP_WHERE && i < 3; i++)
        what.reads[i] = value_of(m, step->in.items[i]);
    if (settled && (row->op <= PLUMB_OP_WHERE || row->op >= PLUMB_OP_NOT))
        return add(m, what);
    for (size_t i = 1; i < step->in.count; i++) {
        plumb_op limit = i == 1 ? PLUMB_OP_MAX : PLUMB_OP_MIN;
        bool more = i + 1 < step->in.count && is_float(dtype);
        if (step->in.items[i])
            x = add_op(m, settled ? row->op : limit, more ? PLUMB_FLOAT32 : dtype, x,
                       value_of(m, step->in.items[row->swapped ? 0 : i]));
    }
    return x;
}

plumb_error *program_emit(lowering *w, layer *l, const step_list *steps, const op_slot *given,
                          op_slot *result, bool *fits)
{
    plumb_dtype dtype = type_of(w, result)->dtype;
    emitter m = {w, l, steps};
    /* Scores that the graph has in float16 can overflow there. */
    if (given)
        remember(&m, given,
                 type_of(w, given)->dtype == PLUMB_FLOAT16
                     ? add_op(&m, PLUMB_OP_CAST, PLUMB_FLOAT16, 0, 0)
                     : 0);
    int value = value_of(&m, result);
    if (l->program.count ? value != PLUMB_PROGRAM_INPUTS + (int)l->program.count - 1 ||
                               l->program.items[l->program.count - 1].dtype != dtype
                         : !given)
        add_op(&m, PLUMB_OP_CAST, dtype, value, 0);
    *fits = l->inputs.count <= PLUMB_PROGRAM_INPUTS && l->program.count <= PLUMB_PROGRAM_SIZE;
    return m.err;
}

/* Adds a step, or the whole activation that it ends. */
static plumb_error *add_member(lowering *w, step_list *members, op_step *step)
{
    const activation *whole = w->ends_at[step->index];
    for (size_t i = 0; whole && i < whole->steps.count; i++)
        TRY(LIST_ADD(&w->scratch, members, whole->steps.items[i]));
    return whole ? NULL : LIST_ADD(&w->scratch, members, step);
}

static plumb_error *members_fit(lowering *w, const step_list *members, op_slot *result, bool *out)
{
    lowering trying = *w;
    arena pool = {0};
    layer l = {0};
    trying.pool = &pool;
    trying.scratch = (arena){0};
    plumb_error *err = program_emit(&trying, &l, members, NULL, result, out);
    arena_free(&trying.scratch);
    arena_free(&pool);
    return err;
}

static bool has_step(const step_list *steps, const op_step *step)
{
    for (size_t i = 0; i < steps->count; i++)
        if (steps->items[i] == step)
            return true;
    return false;
}

/* What is smaller than the result would be computed again for each place that it is broadcast to.
 */
static bool may_join(const lowering *w, const step_list *members, const op_slot *slot,
                     const op_slot *result)
{
    /* A scale is read from memory, along its own axis, and of CastLike's second input only the
     * type. */
    for (size_t i = 0; i < members->count; i++) {
        const op_step *member = members->items[i];
        if ((member->flags & OP_QUANTIZES || step_is(member, "CastLike")) &&
            (step_input(member, 1) == slot || step_input(member, 2) == slot))
            return false;
    }
    return slot && slot->producer && step_is_elementwise(w, slot->producer) &&
           !has_step(members, slot->producer) && same_shape(w, slot, result) &&
           reads_by(members, slot) == w->uses[slot->index];
}

plumb_error *fuse_chain(lowering *w, op_step *root)
{
    op_slot *result = root->out.items[0];
    step_list members = {0};
    bool fits = true;
    layer *l;
    if (!step_is_elementwise(w, root))
        return NULL;
    TRY(add_member(w, &members, root));
    for (size_t i = 0; i < members.count && fits; i++) {
        for (size_t k = 0; k < members.items[i]->in.count && fits; k++) {
            size_t before = members.count;
            if (!may_join(w, &members, members.items[i]->in.items[k], result))
                continue;
            TRY(add_member(w, &members, members.items[i]->in.items[k]->producer));
            TRY(members_fit(w, &members, result, &fits));
            fits &= members.count <= PLUMB_PROGRAM_SIZE;
            members.count = fits ? members.count : before;
        }
    }
    op_step *first = root;
    for (size_t i = 0; i < members.count; i++)
        first = w->e->places[members.items[i]->index] < w->e->places[first->index]
                    ? members.items[i]
                    : first;
    TRY(layer_new(w, ROLE_DEVICE, PLUMB_LAYER_ELEMENTWISE, first, &l));
    TRY(program_emit(w, l, &members, NULL, result, &fits));
    for (size_t i = 0; i < members.count; i++)
        if (members.items[i] != first)
            TRY(layer_take(w, l, members.items[i]));
    return NULL;
}
