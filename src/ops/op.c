/* The table of operators, and the steps of calling a row. */
#include "ops/rule.h"

/* clang-format off */
#define FAMILIES(each) \
    each(unary) each(binary) each(cast) each(generate) each(reshape) each(arrange) each(slice) \
    each(gather) each(scatter) each(select) each(reduce) each(matmul) each(einsum) each(conv) \
    each(pool) each(normalize) each(loss) each(resize) each(sample) each(detect) each(recurrent) \
    each(signal) each(random) each(text) each(quantize) each(attention) each(decoder) \
    each(control) each(sequence) each(fused) each(fused_attention)
/* clang-format on */
#define DECLARE(family) extern const op_def family##_rows[];
#define LISTED(family) family##_rows,

/* Each is a file in rows/, and ends with {0}. */
FAMILIES(DECLARE)
static const op_def *const families[] = {FAMILIES(LISTED)};

const op_def *op_rows(const char *domain, const char *name)
{
    size_t size = strlen(domain = onnx_domain(domain));
    for (size_t i = 0; i < COUNT_OF(families) && !strchr(name, ':'); i++)
        for (const op_def *row = families[i]; row->name; row++)
            if (strncmp(row->name, domain, size) == 0 && (!size || row->name[size] == ':') &&
                strcmp(row->name + size + (size > 0), name) == 0)
                return row;
    return NULL;
}

const op_def *op_row_at(const op_def *rows, int opset)
{
    const op_def *found = NULL;
    for (const op_def *row = rows; row && row->name && strcmp(row->name, rows->name) == 0; row++)
        found = row->since <= opset ? row : found;
    return found;
}

plumb_error *op_names(arena *pool, name_list *out)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        for (const op_def *row = families[i]; row->name; row++)
            if (row == families[i] || strcmp(row->name, row[-1].name) != 0)
                TRY(LIST_ADD(pool, out, row->name));
    return NULL;
}

static size_t output_count(const op_call *c)
{
    return MAX(c->outputs, op_letter_count(c->def, true));
}

static plumb_error *check_shape(const op_value *value, size_t output)
{
    int64_t sizes[OP_MAX_RANK];
    size_t count, size;
    for (int i = 0; i < value->rank; i++)
        sizes[i] = dim_known(value->dims[i]) ? value->dims[i] : 1;
    if (value->rank < 0)
        return NULL;
    return plumb_error_wrap(shape_measure(PLUMB_UINT8, value->rank, sizes, &count, &size),
                            "output %zu", output);
}

plumb_error *op_shape(op_call *c)
{
    TRY(op_apply_types(c));
    for (size_t i = 0; i < c->inputs && !(c->def->flags & OP_ANY_RANK); i++)
        if (c->in[i].rank < 0)
            return NULL;
    c->dims->overflowed = false;
    plumb_error *err = c->def->shape(c);
    if (c->dims->out_of_memory) {
        plumb_error_free(err);
        return error_no_memory();
    }
    TRY(err);
    if (c->dims->overflowed)
        return error_invalid("the shape of its output overflows 64 bits");
    for (size_t i = 0; i < output_count(c); i++)
        TRY(check_shape(&c->out[i], i));
    return NULL;
}

static plumb_error *widen_inputs(op_call *c)
{
    for (size_t i = 0; i < c->inputs; i++) {
        bool as_it_is = (i < 32 && c->def->stored >> i & 1) || (!i && c->def->flags & OP_VIEW);
        if (!as_it_is && !(c->def->flags & OP_SHAPE_ONLY))
            TRY(value_widen(&c->in[i]));
    }
    return NULL;
}

plumb_error *op_fill(op_call *c, op_function *kernel)
{
    unsigned flags = c->def->flags;
    bool needed = flags & OP_ALLOCATES;
    for (size_t i = 0; i < output_count(c); i++) {
        op_value *out = &c->out[i];
        if (!value_has_shape(out)) {
            if (op_wants(c, i) && !(flags & OP_ALLOCATES))
                return error_invalid("output %zu is not defined for these inputs", i);
        } else if (flags & OP_VIEW) {
            op_value view = value_retain(&c->in[0]);
            op_set_shape(&view, out->rank, out->dims);
            *out = view;
        } else {
            TRY(value_allocate(out));
            needed |= out->count > 0;
        }
    }
    return needed && kernel ? kernel(c) : NULL;
}

plumb_error *op_run(op_call *c)
{
    const op_def *def = c->def;
    if (!def->kernel && !(def->flags & OP_VIEW))
        return plumb_error_new(PLUMB_UNSUPPORTED, "the reference has no kernel for it");
    if (def->kernel && def->flags & OP_WHOLE) {
        TRY(op_apply_types(c));
        return def->kernel(c);
    }
    TRY(widen_inputs(c));
    TRY(op_shape(c));
    TRY(op_fill(c, def->kernel));
    for (size_t i = 0; i < c->outputs && !(def->flags & (OP_MOVES | OP_VIEW)); i++)
        if (!c->unrounded || !value_is_float(&c->out[i]))
            value_round(&c->out[i]);
    return NULL;
}
