#include "debug/fuzz/draft.h"

#include <inttypes.h>
#include <math.h>

#include "graph/build.h"
#include "ops/draw.h"

/* Results stay where float16 holds them, and float32 every integer. */
static const double LARGEST = 2e4;
enum { MOST_RANK = 6, MOST_PLACES = 12 };

size_t draft_draw(draft *d, size_t count)
{
    return count ? draw_bits(&d->stream) % count : 0;
}

double draft_draw_real(draft *d, double low, double high)
{
    return low + (high - low) * draw_uniform(&d->stream);
}

plumb_error *error_misfit(void)
{
    return error_invalid("it does not fit");
}

plumb_error *term_new(draft *d, term_kind kind, term **out)
{
    TRY(ARENA_NEW(d->pool, *out, 1));
    (*out)->kind = kind;
    return values_new(d->pool, SAMPLES, &(*out)->at);
}

static bool is_small(const draft *d, const op_value *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank && count <= d->most_elements; axis++)
        count *= shape->dims[axis] < 0 ? d->most_elements + 1 : MAX(shape->dims[axis], 1);
    return shape->rank <= MOST_RANK && count <= d->most_elements;
}

plumb_error *term_allocate(draft *d, term_kind kind, plumb_dtype dtype, const op_value *shapes,
                           term **out)
{
    TRY(term_new(d, kind, out));
    for (int s = 0; s < SAMPLES; s++) {
        op_value *value = &(*out)->at[s];
        *value = (op_value){VALUE_TENSOR, .dtype = dtype, .rank = shapes[s].rank};
        memcpy(value->dims, shapes[s].dims, sizeof value->dims);
        TRY(is_small(d, value) ? value_allocate(value) : error_misfit());
    }
    return NULL;
}

/* With `coarse`, in steps that make ties and zeros. */
static void fill(draft *d, op_value *value, double low, double high, bool coarse)
{
    for (size_t i = 0; i < value->count; i++) {
        if (!value_is_float(value)) {
            value->i64[i] = (int64_t)low + (int64_t)draft_draw(d, (size_t)(high - low) + 1);
            continue;
        }
        double number = draft_draw_real(d, low, high);
        value->f64[i] = coarse ? fmin(fmax(rint(2 * number) / 2 + 0.0, low), high) : number;
    }
    value_round(value);
}

plumb_error *term_draw(draft *d, term_kind kind, plumb_dtype dtype, const op_value *shapes,
                       double low, double high, term **out)
{
    dtype_kind family = dtype_of(dtype)->kind;
    size_t style = draft_draw(d, 20);
    if (isnan(high)) {
        high = family == KIND_BOOL ? 1 : family != KIND_FLOAT ? 9 : !style ? 12 : 2;
        low = family == KIND_BOOL || family == KIND_UNSIGNED ? 0 : -high;
    }
    TRY(high >= low ? term_allocate(d, kind, dtype, shapes, out) : error_misfit());
    uint64_t start = d->stream;
    for (int s = 0; s < SAMPLES; s++) {
        d->stream = kind == TERM_INPUT ? d->stream : start;
        fill(d, &(*out)->at[s], low, high, style >= 16);
    }
    return NULL;
}

plumb_error *term_cast(draft *d, const term *from, plumb_dtype dtype, term **out)
{
    TRY(from && from->kind <= TERM_WEIGHT ? term_allocate(d, TERM_WEIGHT, dtype, from->at, out)
                                          : error_misfit());
    for (int s = 0; s < SAMPLES; s++) {
        op_value *value = &(*out)->at[s];
        for (size_t i = 0; i < value->count; i++) {
            if (value_is_float(value))
                value->f64[i] = value_real(&from->at[s], i);
            else
                value->i64[i] = value_integer(&from->at[s], i);
            if (dtype == PLUMB_BOOL)
                value->i64[i] = value->i64[i] != 0;
        }
        value_round(value);
    }
    return NULL;
}

static bool is_constant(const term *t)
{
    const op_value *a = t->at, *b = a + 1;
    return t->kind <= TERM_WEIGHT && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0 &&
           (!a->count || memcmp(a->cells, b->cells, a->count * sizeof *a->cells) == 0);
}

static plumb_error *give_name(draft *d, term *t, const char *prefix)
{
    t->name = arena_printf(&d->model->pool, "%s%zu", prefix, d->names++);
    return t->name ? NULL : error_no_memory();
}

static plumb_error *to_weight(draft *d, const term *t, const char *name, onnx_tensor **out)
{
    plumb_tensor *tensor;
    TRY(value_to_tensor(t->at, t->at->dtype, &tensor));
    plumb_error *err = weight_new(d->model, name, tensor, out);
    plumb_tensor_free(tensor);
    return err;
}

/* Sizes that differ between the samples are open, and share a name if they are equal. */
static plumb_error *declare(draft *d, const term *t, bool sized, value_list *into)
{
    const char *symbols[OP_MAX_RANK] = {0};
    int64_t dims[OP_MAX_RANK];
    onnx_value *value;
    for (int axis = 0; axis < t->at->rank; axis++) {
        int64_t first = t->at[0].dims[axis], second = t->at[1].dims[axis];
        dims[axis] = sized && first == second ? first : -1;
        if (sized && first != second &&
            !(symbols[axis] = arena_printf(d->pool, "n%" PRId64 "_%" PRId64, first, second)))
            return error_no_memory();
    }
    TRY(declaration_new(d->model, t->name, &value));
    TRY(tensor_type_new(d->model, t->at->dtype, t->at->rank, dims, symbols, &value->type));
    return LIST_ADD(&d->model->pool, into, value);
}

static plumb_error *add_weight(draft *d, term *t)
{
    arena *pool = &d->model->pool;
    onnx_graph *graph = d->current->graph;
    onnx_attribute *value;
    onnx_tensor *weight;
    onnx_node *node;
    TRY(is_constant(t) ? give_name(d, t, "w") : error_misfit());
    TRY(to_weight(d, t, t->name, &weight));
    /* Older exporters list the weights among the inputs. */
    bool listed =
        !draft_draw(d, 24) && !d->current->outer && value_is_float(t->at) && t->at->count > 4;
    if (listed) {
        TRY(declare(d, t, true, &graph->inputs));
        TRY(LIST_ADD(d->pool, &d->main.values, t));
    }
    if (listed || draft_draw(d, 8) || !map_has(&d->options->ops, "Constant"))
        return LIST_ADD(pool, &graph->initializers, weight);
    TRY(node_new(d->model, "Constant", "", &node));
    TRY(node_set(d->model, node, "value", ATTRIBUTE_TENSOR, &value));
    value->tensor = weight;
    TRY(LIST_ADD(pool, &node->outputs, t->name));
    return LIST_ADD(pool, &graph->nodes, node);
}

static bool type_is_allowed(const draft *d, plumb_dtype dtype)
{
    return d->options->types >> dtype & 1;
}

static plumb_error *add_input(draft *d, term *t)
{
    TRY(type_is_allowed(d, t->at->dtype) ? give_name(d, t, "x") : error_misfit());
    TRY(LIST_ADD(d->pool, &d->main.inputs, t));
    TRY(LIST_ADD(d->pool, &d->main.values, t));
    return declare(d, t, true, &d->main.graph->inputs);
}

/* Puts a term into the graph, as the input of a node whose row has that letter for it. */
static plumb_error *place(draft *d, char letter, plumb_dtype real, term **t)
{
    if (!*t || ((*t)->name && (*t)->kind < TERM_TEXT))
        return NULL;
    if ((*t)->kind == TERM_INPUT)
        return add_input(d, *t);
    plumb_dtype dtype = (*t)->at->dtype;
    if ((*t)->kind == TERM_LITERAL)
        dtype = letter == 'f'              ? PLUMB_FLOAT32
                : letter == 'b'            ? PLUMB_BOOL
                : value_is_float((*t)->at) ? real
                                           : dtype;
    /* What a body holds is not there outside it. */
    if ((*t)->kind != TERM_WEIGHT || d->current->outer)
        TRY(term_cast(d, *t, dtype, t));
    return add_weight(d, *t);
}

static plumb_error *set_attribute(draft *d, draft_node *n, argument given)
{
    const term *t = given.value;
    const op_value *value = t->at;
    bool real = value_is_float(value);
    onnx_attribute *a;
    if (t->kind == TERM_TEXT)
        return node_set_text(d->model, n->node, given.name, t->name);
    if (t->kind == TERM_BODY) {
        TRY(node_set(d->model, n->node, given.name, ATTRIBUTE_GRAPH, &a));
        a->graph = t->body->graph;
        return LIST_ADD(d->pool, &n->bodies, given);
    }
    if (!is_constant(t) || !value->count)
        return error_misfit();
    attribute_type type = t->kind == TERM_WEIGHT ? ATTRIBUTE_TENSOR
                          : value->rank          ? (real ? ATTRIBUTE_FLOATS : ATTRIBUTE_INTS)
                                                 : (real ? ATTRIBUTE_FLOAT : ATTRIBUTE_INT);
    TRY(node_set(d->model, n->node, given.name, type, &a));
    if (type == ATTRIBUTE_TENSOR)
        return to_weight(d, t, "", &a->tensor);
    a->real = type == ATTRIBUTE_FLOAT ? (float)*value->f64 : 0;
    a->integer = type == ATTRIBUTE_INT ? *value->i64 : 0;
    for (size_t i = 0; value->rank && i < value->count; i++)
        TRY(real ? LIST_ADD(&d->model->pool, &a->reals, (float)value->f64[i])
                 : LIST_ADD(&d->model->pool, &a->integers, value->i64[i]));
    return NULL;
}

/* ONNX does not say what comes of an integer that overflows, but for the bitwise operators. */
static bool is_tame(const op_def *def, const op_value *value)
{
    long double lowest, highest;
    if (value->kind != VALUE_TENSOR || strncmp(def->name, "Bit", 3) == 0)
        return true;
    dtype_limits(value->dtype, &lowest, &highest);
    double low = fmax((double)lowest, -LARGEST), high = fmin((double)highest, LARGEST);
    for (size_t i = 0; value->cells && i < value->count; i++)
        if (!(value_real(value, i) >= low && value_real(value, i) <= high))
            return false;
    return true;
}

typedef struct {
    draft *d;
    const draft_node *n;
    int sample;
} computing;

static plumb_error *compute(draft *d, const draft_node *n, int sample);

static void replace(op_value *place, const op_value *value)
{
    op_value kept = value_retain(value);
    value_release(place);
    *place = kept;
}

static plumb_error *enter(op_call *c, const char *attribute, const op_value *in, op_value *out)
{
    const computing *at = c->walker;
    const argument *given = at->n->bodies.items;
    while (strcmp(given->name, attribute) != 0)
        given++;
    const scope *body = given->value->body;
    for (size_t i = 0; i < body->inputs.count; i++)
        replace(&body->inputs.items[i]->at[at->sample], &in[i]);
    for (size_t i = 0; i < body->nodes.count; i++)
        TRY(compute(at->d, &body->nodes.items[i], at->sample));
    for (size_t i = 0; i < body->outputs.count; i++)
        replace(&out[i], &body->outputs.items[i]->at[at->sample]);
    return NULL;
}

/* As op_run, but it looks at the sizes before it allocates, and at the results before it rounds. */
static plumb_error *call_tamely(const draft *d, op_call *c)
{
    bool whole = c->def->flags & OP_WHOLE;
    TRY(whole ? op_run(c) : op_shape(c));
    for (size_t i = 0; i < c->outputs; i++)
        if (value_has_shape(&c->out[i]) && !is_small(d, &c->out[i]))
            return error_misfit();
    if (!whole)
        TRY(op_fill(c, c->def->kernel));
    for (size_t i = 0; i < c->outputs; i++) {
        TRY(is_tame(c->def, &c->out[i]) ? NULL : error_misfit());
        value_round(&c->out[i]);
    }
    return NULL;
}

static plumb_error *compute_in(arena *scratch, computing *at)
{
    const draft_node *n = at->n;
    op_call c = {n->def,         n->node,
                 at->d->opset,   .inputs = n->in.count,
                 n->out.count,   &(dim_table){scratch},
                 scratch,        at->d->pool,
                 .enter = enter, at};
    TRY(values_new(scratch, MOST_PLACES, &c.in));
    TRY(values_new(scratch, MOST_PLACES, &c.out));
    for (size_t i = 0; i < n->in.count; i++)
        if (n->in.items[i])
            c.in[i] = value_retain(&n->in.items[i]->at[at->sample]);
    TRY(call_tamely(at->d, &c));
    for (size_t i = 0; i < n->out.count; i++)
        replace(&n->out.items[i]->at[at->sample], &c.out[i]);
    return NULL;
}

static plumb_error *compute(draft *d, const draft_node *n, int sample)
{
    arena scratch = {0};
    plumb_error *err = compute_in(&scratch, &(computing){d, n, sample});
    arena_free(&scratch);
    return err;
}

static bool has_attribute(const op_def *def, const char *name)
{
    size_t size = strlen(name);
    for (const char *at = def->attributes; at && (at = strstr(at, name)); at += size)
        if ((at == def->attributes || at[-1] == ' ') && at[size] == ':')
            return true;
    return false;
}

static plumb_error *add_arguments(draft *d, draft_node *n, const argument_list *arguments,
                                  plumb_dtype real)
{
    int64_t outputs = 1;
    for (const argument *a = arguments->items; a < arguments->items + arguments->count; a++) {
        term *value = a->value;
        if (a->name && strcmp(a->name, "outputs") == 0) {
            TRY(term_integer(value, &outputs));
        } else if (a->name && has_attribute(n->def, a->name)) {
            TRY(value ? set_attribute(d, n, *a) : NULL);
        } else {
            TRY(place(d, op_input_letter(n->def, n->in.count), real, &value));
            TRY(LIST_ADD(d->pool, &n->in, value));
        }
    }
    while (n->in.count && !n->in.items[n->in.count - 1])
        n->in.count--;
    if (outputs < 1 || outputs > MOST_PLACES || n->in.count > MOST_PLACES)
        return error_misfit();
    for (size_t i = 0; i < n->in.count; i++)
        TRY(LIST_ADD(&d->model->pool, &n->node->inputs,
                     n->in.items[i] ? n->in.items[i]->name : ""));
    while (outputs--) {
        term *result;
        TRY(term_new(d, TERM_RESULT, &result));
        TRY(give_name(d, result, "v"));
        TRY(LIST_ADD(d->pool, &n->out, result));
        TRY(LIST_ADD(&d->model->pool, &n->node->outputs, result->name));
    }
    return NULL;
}

plumb_error *draft_add_node(draft *d, const char *op, const argument_list *arguments,
                            plumb_dtype real, term **out)
{
    scope *into = d->current;
    draft_node n = {.def = op_row_at(op_rows("", op), d->opset)};
    const char *name = arena_printf(d->pool, "%s_%zu", op, d->names++);
    if (!n.def || !map_has(&d->options->ops, op))
        return error_misfit();
    TRY(name ? node_new(d->model, op, name, &n.node) : error_no_memory());
    TRY(add_arguments(d, &n, arguments, real));
    TRY(op_check_node(n.def, n.node));
    for (int s = 0; s < SAMPLES; s++)
        TRY(compute(d, &n, s));
    for (size_t i = 0; i < n.out.count; i++) {
        const op_value *at = n.out.items[i]->at;
        if (!type_is_allowed(d, at->dtype) || at[0].rank != at[1].rank)
            return error_misfit();
        if (at->kind == VALUE_TENSOR)
            TRY(LIST_ADD(d->pool, &into->values, n.out.items[i]));
    }
    *out = n.out.items[0];
    TRY(LIST_ADD(d->pool, &into->nodes, n));
    return LIST_ADD(&d->model->pool, &into->graph->nodes, n.node);
}

plumb_error *draft_enter_body(draft *d, term **out)
{
    scope *body;
    TRY(term_new(d, TERM_BODY, out));
    TRY(ARENA_NEW(d->pool, body, 1));
    *body = (scope){d->current, pb_new(&d->model->pool, &onnx_graph_schema)};
    TRY(body->graph ? give_name(d, *out, "body") : error_no_memory());
    body->graph->name = (*out)->name;
    d->current = (*out)->body = body;
    return NULL;
}

plumb_error *draft_add_body_input(draft *d, const term *example, term **out)
{
    TRY(term_new(d, TERM_RESULT, out));
    TRY(give_name(d, *out, "v"));
    for (int s = 0; s < SAMPLES; s++)
        (*out)->at[s] = value_retain(&example->at[s]);
    TRY(LIST_ADD(d->pool, &d->current->inputs, *out));
    return declare(d, *out, true, &d->current->graph->inputs);
}

plumb_error *draft_leave_body(draft *d, const term_list *outputs)
{
    scope *body = d->current;
    for (size_t i = 0; i < outputs->count; i++) {
        size_t own = 0;
        while (own < body->values.count && body->values.items[own] != outputs->items[i])
            own++;
        /* Runtimes differ on a body that gives what none of its nodes does, or one thing twice. */
        if (own == body->values.count)
            return error_misfit();
        body->values.items[own] = body->values.items[--body->values.count];
        TRY(declare(d, outputs->items[i], false, &body->graph->outputs));
    }
    body->outputs = *outputs;
    d->current = body->outer;
    return NULL;
}
