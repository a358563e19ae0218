/* Einsum, as matrix products of two operands at a time. */
#include "ops/rows/common.h"

/* A label is a letter, or after those an axis of the ellipsis. */
enum { LETTERS = 52, LABELS = LETTERS + OP_MAX_RANK };

typedef struct {
    int rank;
    int labels[OP_MAX_RANK];
} term;

typedef struct {
    term *inputs, output;
    int64_t sizes[LABELS];
    int uses[LABELS]; /* How often the inputs have each. */
    int ellipsis;     /* Its rank. */
} equation;

static plumb_error *add_label(term *t, int label)
{
    if (t->rank == OP_MAX_RANK)
        return plumb_error_new(PLUMB_UNSUPPORTED, "a term has more than %d axes", OP_MAX_RANK);
    t->labels[t->rank++] = label;
    return NULL;
}

/* `spread` is how many axes an ellipsis stands for. They line up from the right. */
static plumb_error *read_term(const char *text, int spread, term *out)
{
    const char *dots = strstr(text, "...");
    for (const char *at = text; *at; at++) {
        if (at == dots) {
            for (int i = spread; i > 0; i--)
                TRY(add_label(out, LABELS - i));
            at += 2;
        } else if ((*at | 32) >= 'a' && (*at | 32) <= 'z') {
            TRY(add_label(out, *at >= 'a' ? *at - 'a' + 26 : *at - 'A'));
        } else {
            return error_invalid("the term '%.64s' of its equation is not letters and one '...'",
                                 text);
        }
    }
    return NULL;
}

static plumb_error *read_input(op_call *c, const char *text, size_t input, equation *e)
{
    const op_value *x = &c->in[input];
    term *t = &e->inputs[input];
    int spread = strstr(text, "...") ? x->rank - (int)MIN(strlen(text) - 3, (size_t)x->rank) : 0;
    TRY(read_term(text, spread, t));
    TRY(op_need_rank(c, input, t->rank, t->rank));
    e->ellipsis = MAX(e->ellipsis, spread);
    for (int i = 0; i < t->rank; i++) {
        op_value size = {.rank = 1, .dims = {e->uses[t->labels[i]]++ ? e->sizes[t->labels[i]] : 1}};
        TRY(op_broadcast_into(c, &size, 1, &x->dims[i]));
        e->sizes[t->labels[i]] = size.dims[0];
    }
    return NULL;
}

static plumb_error *read_output(const char *text, equation *e)
{
    bool seen[LABELS] = {0};
    TRY(read_term(text ? text : "...", e->ellipsis, &e->output));
    for (int label = 0; !text && label < LETTERS; label++)
        if (e->uses[label] == 1)
            TRY(add_label(&e->output, label));
    for (int i = 0; i < e->output.rank; i++) {
        int label = e->output.labels[i];
        if (!e->uses[label] || seen[label])
            return error_invalid("a letter of its equation's result is repeated, or in no input");
        seen[label] = true;
    }
    return NULL;
}

static plumb_error *read_equation(op_call *c, equation *e)
{
    span given = op_text(c, "equation");
    char *text = arena_text(c->scratch, given.data, given.size), *end = text;
    *e = (equation){0};
    if (!text)
        return error_no_memory();
    for (const char *at = text; *at; at++)
        if (*at != ' ')
            *end++ = *at;
    *end = 0;
    char *arrow = strstr(text, "->");
    if (arrow)
        *arrow = 0;
    TRY(ARENA_NEW(c->scratch, e->inputs, c->inputs));
    for (size_t i = 0; i < c->inputs; i++) {
        const char *part = strsep(&text, ",");
        if (!part || (text && i + 1 == c->inputs))
            return error_invalid("its equation is not for %zu inputs", c->inputs);
        TRY(read_input(c, part, i, e));
    }
    return read_output(arrow ? arrow + 2 : NULL, e);
}

static plumb_error *einsum_shape(op_call *c)
{
    equation e;
    TRY(read_equation(c, &e));
    c->out[0].rank = e.output.rank;
    for (int i = 0; i < e.output.rank; i++)
        c->out[0].dims[i] = e.sizes[e.output.labels[i]];
    return NULL;
}

static bool has_label(const term *t, int label)
{
    for (int i = 0; i < t->rank; i++)
        if (t->labels[i] == label)
            return true;
    return false;
}

/* Lays a value out by other labels. One that it lacks repeats it, and one that it has twice takes
 * the diagonal. */
static plumb_error *arrange(op_call *c, const equation *e, const op_value *x, const term *from,
                            const term *to, op_value **out)
{
    ptrdiff_t own[OP_MAX_RANK], strides[OP_MAX_RANK] = {0};
    int64_t dims[OP_MAX_RANK];
    broadcast_strides(x, x->rank, own);
    for (int i = 0; i < to->rank; i++) {
        dims[i] = e->sizes[to->labels[i]];
        for (int k = 0; k < from->rank; k++)
            strides[i] += from->labels[k] == to->labels[i] ? own[k] : 0;
    }
    TRY(op_temporary(c, x->dtype, to->rank, dims, out));
    walk_copy((*out)->cells, to->rank, dims, x->cells, strides);
    return NULL;
}

enum { BATCH, ROWS, DEPTH, COLUMNS, GROUPS };

/* The labels of each group, in the order given. */
static plumb_error *join_groups(const int *group_of, int first, int second, int third, term *out)
{
    const int groups[] = {first, second, third};
    *out = (term){0};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (int label = 0; label < LABELS; label++)
            if (group_of[label] == groups[i])
                TRY(add_label(out, label));
    return NULL;
}

/* Multiplies `next` into *x, and sums over the labels that no input from `later` on has. */
static plumb_error *contract(op_call *c, const equation *e, size_t later, const op_value *next,
                             const term *right, op_value **x, term *left)
{
    int group_of[LABELS];
    int64_t sizes[GROUPS + 1] = {1, 1, 1, 1}, dims[OP_MAX_RANK];
    term order;
    op_value *a, *b;
    for (int label = 0; label < LABELS; label++) {
        bool needed = has_label(&e->output, label);
        int kept = has_label(right, label) ? BATCH : ROWS;
        for (size_t i = later; i < c->inputs; i++)
            needed |= has_label(&e->inputs[i], label);
        kept = has_label(left, label) ? kept : COLUMNS;
        group_of[label] = needed ? kept : DEPTH;
        if (!has_label(left, label) && !has_label(right, label))
            group_of[label] = GROUPS;
        sizes[group_of[label]] = dim_mul(c->dims, sizes[group_of[label]], e->sizes[label]);
    }
    TRY(join_groups(group_of, BATCH, ROWS, DEPTH, &order));
    TRY(arrange(c, e, *x, left, &order, &a));
    TRY(join_groups(group_of, BATCH, DEPTH, COLUMNS, &order));
    TRY(arrange(c, e, next, right, &order, &b));
    op_set_shape(a, DIMS(sizes[BATCH], sizes[ROWS], sizes[DEPTH]));
    op_set_shape(b, DIMS(sizes[BATCH], sizes[DEPTH], sizes[COLUMNS]));
    TRY(op_temporary(c, a->dtype, DIMS(sizes[BATCH], sizes[ROWS], sizes[COLUMNS]), x));
    TRY(matmul_into(c, a, b, *x));
    TRY(join_groups(group_of, BATCH, ROWS, COLUMNS, left));
    for (int i = 0; i < left->rank; i++)
        dims[i] = e->sizes[left->labels[i]];
    op_set_shape(*x, left->rank, dims);
    return NULL;
}

static plumb_error *einsum_reference(op_call *c)
{
    op_value *x = c->in, *one;
    equation e;
    TRY(read_equation(c, &e));
    term labels = e.inputs[0];
    TRY(op_temporary(c, x->dtype, 0, NULL, &one));
    one->cells[0] = value_is_float(x) ? (op_cell){1} : (op_cell){.integer = 1};
    if (c->inputs == 1)
        TRY(contract(c, &e, 1, one, &(term){0}, &x, &labels));
    for (size_t i = 1; i < c->inputs; i++)
        TRY(contract(c, &e, i + 1, &c->in[i], &e.inputs[i], &x, &labels));
    TRY(arrange(c, &e, x, &labels, &e.output, &x));
    value_read(x, 0, x->count, c->out[0].cells);
    return NULL;
}

const op_def einsum_rows[] = {
    {"Einsum", 12, "N*>N", "equation:s!", einsum_shape, einsum_reference, OP_NO_BFLOAT16},
    {0},
};
