/* From nodes to layers. Larger patterns go first, and what is left is a layer by itself. */
#include "engine/fuse.h"

bool step_is_free(const lowering *w, const op_step *step)
{
    bool free_now = step_varies(w->e, step) && !w->e->owners[step->index] && step->def &&
                    !step->bodies.count && step->out.items[0] && !(step->flags & OP_RANDOM);
    for (size_t i = 0; free_now && i < step->in.count; i++)
        free_now = !step->in.items[i] || value_suits_device(type_of(w, step->in.items[i]));
    for (size_t i = 0; free_now && i < step->out.count; i++) {
        const op_slot *slot = step->out.items[i];
        free_now = !i || step_is(step, "Split") ? slot && value_suits_device(type_of(w, slot))
                                                : !slot || !slot->live;
    }
    return free_now;
}

op_step *only_reader(const lowering *w, const op_slot *slot)
{
    op_step *reader = w->uses[slot->index] == 1 ? w->reader[slot->index] : NULL;
    return reader && step_is_free(w, reader) ? reader : NULL;
}

bool step_does_nothing(const lowering *w, const op_step *step)
{
    bool casts = step_is(step, "Cast") || step_is(step, "CastLike");
    return step_is(step, "Identity") || step_is(step, "Dropout") ||
           (casts && type_of(w, step->in.items[0])->dtype == type_of(w, step->out.items[0])->dtype);
}

size_t reads_by(const step_list *steps, const op_slot *slot)
{
    size_t count = 0;
    for (size_t i = 0; i < steps->count; i++)
        for (size_t k = 0; k < steps->items[i]->in.count; k++)
            count += steps->items[i]->in.items[k] == slot;
    return count;
}

bool same_shape(const lowering *w, const op_slot *a, const op_slot *b)
{
    const op_value *x = type_of(w, a), *y = type_of(w, b);
    bool same = x->rank == y->rank;
    for (int axis = 0; same && axis < x->rank; axis++)
        same = dim_same(x->dims[axis], y->dims[axis]);
    return same;
}

bool scalar_of(const lowering *w, const op_slot *slot, double *out)
{
    const op_value *value = is_constant(w, slot) ? type_of(w, slot) : NULL;
    if (!value || !value->cells || value->count != 1)
        return false;
    *out = value_real(value, 0);
    return true;
}

plumb_error *layer_take(lowering *w, layer *l, op_step *step)
{
    size_t place = l->steps.count;
    TRY(LIST_ADD(w->pool, &l->steps, step));
    for (; place && w->e->places[l->steps.items[place - 1]->index] > w->e->places[step->index];
         place--)
        l->steps.items[place] = l->steps.items[place - 1];
    l->steps.items[place] = step;
    l->root = l->steps.items[l->steps.count - 1];
    w->e->owners[step->index] = l;
    return NULL;
}

plumb_error *layer_new(lowering *w, layer_role role, plumb_layer_kind kind, op_step *head,
                       layer **out)
{
    TRY(ARENA_NEW(w->pool, *out, 1));
    **out = (layer){role, .head = head, .form = {sizeof(plumb_layer), kind}};
    TRY(ARENA_NEW(w->pool, (*out)->choices, w->e->record.profiles.count));
    return layer_take(w, *out, head);
}

plumb_error *layer_feed(lowering *w, layer *l, op_slot *slot, operand_form form, bool as_weight)
{
    layer_input input = {slot, NULL, form, slot ? type_of(w, slot)->rank : 0};
    const op_value *value;
    if (as_weight && is_constant(w, slot)) {
        TRY(engine_constant(w->e, slot, &value));
        input.constant = value->stored;
    }
    return LIST_ADD(w->pool, &l->inputs, input);
}

plumb_error *weight_from(lowering *w, const double *numbers, size_t count, const plumb_tensor **out)
{
    uint8_t *data;
    TRY(tensor_alloc(PLUMB_FLOAT32, 1, &(int64_t){(int64_t)count}, (plumb_tensor **)out, &data));
    elements_from_double(PLUMB_FLOAT32, numbers, count, data);
    return tensor_keep(w->pool, (plumb_tensor *)*out);
}

plumb_error *numbers_of_constant(lowering *w, const op_slot *slot, size_t count, double **out)
{
    const op_value *value;
    TRY(engine_constant(w->e, slot, &value));
    TRY(ARENA_NEW(&w->scratch, *out, count));
    for (size_t i = 0; i < count; i++) {
        op_cell cell;
        value_read(value, value->count == 1 ? 0 : i, 1, &cell);
        (*out)[i] = value_is_float(value) ? cell.real : (double)cell.integer;
    }
    return NULL;
}

/* Finds what follows from shapes alone, and who needs the elements of each value. */
static plumb_error *survey_step(lowering *w, op_step *step)
{
    bool by_shape = step->flags & OP_SHAPE_ONLY;
    bool on_data = step->flags & OP_RANDOM || !step->def || step->bodies.count;
    layer *l;
    for (size_t i = 0; i < step_read_count(step); i++) {
        const op_slot *slot = step_read(step, i);
        if (!slot || (by_shape && value_has_shape(type_of(w, slot))))
            continue;
        on_data |= !by_shape && w->on_data[slot->index];
        w->uses[slot->index]++;
        w->reader[slot->index] = step;
    }
    for (size_t i = 0; i < step->out.count; i++)
        if (step->out.items[i])
            w->on_data[step->out.items[i]->index] = on_data;
    return on_data ? NULL : layer_new(w, ROLE_SIZES, 0, step, &l);
}

static bool is_view(const lowering *w, const op_step *step)
{
    return step->flags & OP_VIEW || step_does_nothing(w, step) || step_is(step, "Transpose") ||
           step_is(step, "Slice") || step_is(step, "Split") || step_is(step, "Expand");
}

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of a row's text. */
static const struct {
    const char *op;
    plumb_layer_kind kind;
    plumb_reduction reduction;
} lone_kinds[] = {
    {"Softmax", PLUMB_LAYER_SOFTMAX},
    {"LogSoftmax", PLUMB_LAYER_SOFTMAX},
    {"Gather", PLUMB_LAYER_GATHER},
    {"Concat", PLUMB_LAYER_CONCAT},
    {"MaxPool", PLUMB_LAYER_POOL, PLUMB_REDUCE_MAX},
    {"AveragePool", PLUMB_LAYER_POOL, PLUMB_REDUCE_MEAN},
    {"GlobalMaxPool", PLUMB_LAYER_REDUCE, PLUMB_REDUCE_MAX},
    {"GlobalAveragePool", PLUMB_LAYER_REDUCE, PLUMB_REDUCE_MEAN},
    {"ReduceSum", PLUMB_LAYER_REDUCE, PLUMB_REDUCE_SUM},
    {"ReduceMean", PLUMB_LAYER_REDUCE, PLUMB_REDUCE_MEAN},
    {"ReduceMax", PLUMB_LAYER_REDUCE, PLUMB_REDUCE_MAX},
    {"ReduceMin", PLUMB_LAYER_REDUCE, PLUMB_REDUCE_MIN},
};

static plumb_error *lower_alone(lowering *w, op_step *step)
{
    size_t row = 0;
    unsigned axes = 0;
    layer *l;
    while (row < COUNT_OF(lone_kinds) && !step_is(step, lone_kinds[row].op))
        row++;
    if (row == COUNT_OF(lone_kinds))
        return NULL;
    plumb_layer_kind kind = lone_kinds[row].kind;
    bool moves = kind == PLUMB_LAYER_GATHER || kind == PLUMB_LAYER_CONCAT;
    bool counts_padding = node_int(step->node, "count_include_pad", 0);
    int rank = type_of(w, step->in.items[0])->rank;
    int64_t axis = moves ? node_int(step->node, "axis", 0) : 0;
    if (kind == PLUMB_LAYER_SOFTMAX || kind == PLUMB_LAYER_REDUCE)
        TRY(axes_of(w, step, &axes));
    /* What rounding up adds at the end is padding that does not count. */
    if (kind == PLUMB_LAYER_POOL ? counts_padding && node_int(step->node, "ceil_mode", 0)
                                 : !moves && !axes)
        return NULL;
    TRY(layer_new(w, ROLE_DEVICE, kind, step, &l));
    l->form.reduction = counts_padding ? PLUMB_REDUCE_PADDED_MEAN : lone_kinds[row].reduction;
    l->form.logarithm = step_is(step, "LogSoftmax");
    l->form.axes = axes;
    l->form.axis = (int)(axis < 0 ? axis + rank : axis);
    for (size_t i = 0; i < (moves ? step->in.count : 1); i++)
        TRY(layer_feed(w, l, step->in.items[i], (operand_form){0}, moves));
    return NULL;
}

static plumb_error *lower_view(lowering *w, op_step *step)
{
    layer *l;
    if (!is_view(w, step))
        return NULL;
    TRY(layer_new(w, ROLE_VIEW, 0, step, &l));
    return layer_feed(w, l, step->in.items[0], (operand_form){0}, false);
}

static plumb_error *sweep(lowering *w, plumb_error *(*lower)(lowering *, op_step *), bool backwards)
{
    const step_list *steps = engine_steps(w->e);
    for (size_t i = 0; i < steps->count; i++) {
        op_step *step = steps->items[backwards ? steps->count - 1 - i : i];
        if (step_is_free(w, step))
            TRY(step_error(lower(w, step), step));
    }
    return NULL;
}

/* The head comes first, since that is how a part of the graph finds the layer again. */
static plumb_error *name_layer(lowering *w, layer *l, name_map *taken)
{
    buffer text = {0};
    buffer_puts(&text, step_label(l->head));
    for (size_t i = 0; i < l->steps.count; i++)
        if (l->steps.items[i] != l->head)
            buffer_printf(&text, " + %s", step_label(l->steps.items[i]));
    const char *name = l->name = buffer_finish(&text, w->pool);
    if (!name)
        return error_no_memory();
    size_t copies = map_has(taken, name) ? map_get(taken, name) + 1 : 1;
    if (copies > 1 && !(l->name = arena_printf(w->pool, "%s #%zu", name, copies)))
        return error_no_memory();
    return map_set(&w->scratch, taken, name, copies);
}

/* A constant that was put off is computed now, unless the layer has the step that gives it. */
static plumb_error *note_reads(lowering *w, const layer *l)
{
    const op_value *value;
    for (size_t i = 0; i < l->steps.count; i++) {
        for (size_t k = 0; k < step_read_count(l->steps.items[i]); k++) {
            const op_slot *slot = step_read(l->steps.items[i], k);
            bool inside = !slot;
            for (size_t other = 0; !inside && other < i; other++)
                inside = l->steps.items[other] == slot->producer;
            if (slot)
                w->e->last_use[slot->index] = w->e->places[l->root->index] + 1;
            if (!inside && is_constant(w, slot))
                TRY(engine_constant(w->e, slot, &value));
        }
    }
    for (size_t i = 0; i < l->inputs.count; i++)
        w->e->weight_bytes += l->inputs.items[i].constant ? l->inputs.items[i].constant->size : 0;
    return NULL;
}

static plumb_error *list_layers(lowering *w)
{
    plumb_engine *e = w->e;
    name_map names = {0};
    for (size_t i = 0; i < engine_steps(e)->count; i++) {
        op_step *step = engine_steps(e)->items[i];
        layer *l = e->owners[step->index];
        if (!step_varies(e, step))
            continue;
        if (!l)
            TRY(layer_new(w, ROLE_REFERENCE, 0, step, &l));
        if (l->root != step)
            continue;
        const op_slot *typed = l->form.kind <= PLUMB_LAYER_ATTENTION && l->inputs.count
                                   ? l->inputs.items[0].slot
                                   : layer_output(l);
        l->dtype = typed ? type_of(w, typed)->dtype : PLUMB_UNDEFINED;
        TRY(name_layer(w, l, &names));
        TRY(note_reads(w, l));
        TRY(LIST_ADD(w->pool, &e->layers, l));
    }
    return NULL;
}

static plumb_error *survey(lowering *w)
{
    plumb_engine *e = w->e;
    size_t slots = e->program->slots.count, steps = e->program->steps.count;
    const slot_list *outputs = &e->program->main->outputs;
    TRY(engine_infer(e, &w->scratch, 0, BOUND_MAX, &w->found));
    TRY(ARENA_NEW(w->pool, e->owners, steps));
    TRY(ARENA_NEW(w->pool, e->last_use, slots));
    TRY(ARENA_NEW(w->pool, e->output_places, slots));
    TRY(ARENA_NEW(&w->scratch, w->on_data, slots));
    TRY(ARENA_NEW(&w->scratch, w->uses, slots));
    TRY(ARENA_NEW(&w->scratch, w->reader, slots));
    TRY(ARENA_NEW(&w->scratch, w->starts_at, slots));
    TRY(ARENA_NEW(&w->scratch, w->ends_at, steps));
    TRY(ARENA_NEW(w->pool, e->places, steps));
    for (size_t i = 0; i < e->inputs.count; i++)
        w->on_data[e->inputs.items[i].slot->index] = !e->inputs.items[i].is_shape;
    for (size_t i = outputs->count; i-- > 0;) {
        e->output_places[outputs->items[i]->index] = i + 1;
        w->uses[outputs->items[i]->index]++;
    }
    for (size_t i = 0; i < engine_steps(e)->count; i++) {
        op_step *step = engine_steps(e)->items[i];
        w->e->places[step->index] = i;
        if (step_varies(e, step))
            TRY(survey_step(w, step));
    }
    return NULL;
}

static plumb_error *lower(lowering *w)
{
    TRY(survey(w));
    TRY(sweep(w, fuse_norm, false));
    TRY(find_activations(w));
    TRY(sweep(w, fuse_attention, false));
    /* Of two products that are added, the later takes the sum, so that neither waits. */
    TRY(sweep(w, fuse_product, true));
    TRY(sweep(w, lower_view, false));
    TRY(sweep(w, fuse_chain, true));
    TRY(sweep(w, lower_alone, false));
    return list_layers(w);
}

plumb_error *engine_lower(plumb_engine *e)
{
    lowering w = {e, &e->pool};
    plumb_error *err = lower(&w);
    arena_free(&w.scratch);
    return err;
}
