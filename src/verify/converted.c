#include "verify/converted.h"

#include <math.h>

#include "base/text.h"
#include "graph/graphdef.h"
#include "plumb/compare.h"
#include "tensor/transform.h"
#include "verify/names.h"

bool model_is_converted(const plumb_model *model)
{
    return span_is_word(model->proto->producer, "tf2onnx");
}

static bool knows(const plumb_model *model, const char *name)
{
    return map_get_any_port(&model->value_places, name) != NOT_FOUND;
}

/* A name that neither has stays, so that marking refuses it. */
static plumb_error *own_names(arena *pool, const plumb_model *model, const plumb_model *other,
                              plumb_names names, name_list *out)
{
    for (size_t i = 0; i < names.count; i++)
        if (knows(model, names.items[i]) || !knows(other, names.items[i]))
            TRY(LIST_ADD(pool, out, names.items[i]));
    return NULL;
}

plumb_error *converted_lend_outputs(arena *pool, const plumb_model *converted, plumb_model *graph)
{
    name_list names = {0};
    TRY(own_names(pool, graph, converted, names_of(&converted->declared_outputs), &names));
    TRY(own_names(pool, graph, converted, plumb_model_outputs(graph), &names));
    TRY(plumb_model_mark_outputs(graph,
                                 &(plumb_marks){sizeof(plumb_marks), .names = names_of(&names)}));
    graph->declared_outputs = graph->output_names;
    return NULL;
}

plumb_error *converted_mark(arena *pool, plumb_model *model, const plumb_model *other,
                            const plumb_marks *marks)
{
    name_list names = {0}, exclude = {0};
    TRY(own_names(pool, model, other, marks->names, &names));
    TRY(own_names(pool, model, other, marks->exclude, &exclude));
    bool lacks_all = marks->names.count && !names.count;
    for (size_t i = 0; lacks_all && i < model->declared_outputs.count; i++)
        if (!knows(other, model->declared_outputs.items[i]))
            TRY(LIST_ADD(pool, &names, model->declared_outputs.items[i]));
    plumb_marks own = {sizeof own, marks->all, names.count ? names_of(&names) : marks->names,
                       names_of(&exclude)};
    return plumb_model_mark_outputs(model, &own);
}

/* Whether the shapes are equal but for axes of 1, which a converter squeezes where it likes. */
static bool is_shaped_like(const plumb_tensor *a, const plumb_tensor *b)
{
    for (int i = 0, k = 0;; i++, k++) {
        while (i < a->rank && a->dims[i] == 1)
            i++;
        while (k < b->rank && b->dims[k] == 1)
            k++;
        if (i == a->rank || k == b->rank)
            return i == a->rank && k == b->rank;
        if (a->dims[i] != b->dims[k])
            return false;
    }
}

/* Leaves *out NULL if the tensor cannot have that shape. */
static plumb_error *try_shape(arena *pool, const plumb_tensor *tensor, const plumb_tensor *like,
                              plumb_tensor **out)
{
    *out = NULL;
    if (!is_shaped_like(tensor, like))
        return NULL;
    TRY(tensor_reshape(tensor, like->rank, like->dims, out));
    return tensor_keep(pool, *out);
}

static plumb_error *channels_last(arena *pool, const plumb_tensor *tensor, plumb_tensor **out)
{
    int order[PLUMB_MAX_RANK] = {0};
    for (int axis = 1; axis < tensor->rank; axis++)
        order[axis] = axis + 1 < tensor->rank ? axis + 1 : 1;
    TRY(tensor_transpose(tensor, order, out));
    return tensor_keep(pool, *out);
}

/* NaN and infinities that both have, as masks do, must not hide which layout fits. */
static plumb_error *distance(const plumb_tensor *a, const plumb_tensor *b, double *out)
{
    plumb_diff diff = {sizeof diff};
    plumb_criteria *lenient;
    TRY(plumb_criteria_new(&lenient));
    plumb_error *err = plumb_criteria_set(lenient, NULL, PLUMB_INFINITIES_EQUAL, 1);
    if (!err && !(err = plumb_criteria_set(lenient, NULL, PLUMB_NANS_EQUAL, 1)))
        err = plumb_tensor_compare(a, b, lenient, NULL, &diff);
    plumb_criteria_free(lenient);
    *out = isnan(diff.mean_abs_diff) ? INFINITY : diff.mean_abs_diff;
    return err;
}

/* The shapes do not tell where there are as many channels as rows and columns. */
static plumb_error *align_tensor(arena *pool, const plumb_tensor *own, const plumb_tensor *theirs,
                                 const plumb_tensor **out, size_t *moves)
{
    plumb_tensor *plain = NULL, *moved = NULL;
    double plain_off = INFINITY, moved_off = 0;
    TRY(try_shape(pool, own, theirs, &plain));
    if (plain)
        TRY(distance(plain, theirs, &plain_off));
    if (own->rank > 2 && plain_off > 0) {
        TRY(channels_last(pool, own, &moved));
        TRY(try_shape(pool, moved, theirs, &moved));
    }
    if (plain && moved)
        TRY(distance(moved, theirs, &moved_off));
    bool move = moved && (!plain || moved_off < plain_off);
    *moves += move;
    *out = move ? moved : plain ? plain : own;
    return NULL;
}

/* One iteration of the two sides. */
typedef struct {
    arena pool;
    const conversion *c;
    converted_side side;
    const plumb_tensors *theirs, *own;
    name_list from, to; /* Outputs that the converter renamed, and the graph's names for them. */
    name_map from_places, to_places;
    name_map graph_outputs, own_outputs; /* Those that each side's model declares. */
    size_t moved;
} alignment;

static bool has_any_port(const name_map *names, const char *name)
{
    return map_get_any_port(names, name) != NOT_FOUND;
}

static plumb_error *index_names(arena *pool, const name_list *names, name_map *out)
{
    for (size_t i = 0; i < names->count; i++)
        TRY(map_set(pool, out, names->items[i], i));
    return NULL;
}

/* The outputs of one side that the other has under no such name. */
static plumb_error *list_unpaired(alignment *a, const plumb_model *model,
                                  const plumb_tensors *tensors, const plumb_tensors *others,
                                  name_list *out)
{
    /* Saved results may hold any number of inner tensors, none of which stands for an output. */
    if (!model && tensors->names.count > others->names.count)
        return NULL;
    const name_map *declared = tensors == a->own ? &a->own_outputs : &a->graph_outputs;
    for (size_t i = 0; i < tensors->names.count; i++) {
        const char *name = tensors->names.items[i];
        if (!has_any_port(&others->places, name) &&
            (!model || !a->c->all_marked || has_any_port(declared, name)))
            TRY(LIST_ADD(&a->pool, out, name));
    }
    return NULL;
}

static void describe_unpaired(buffer *text, converted_side side, const name_list *names)
{
    if (!names->count)
        return;
    buffer_printf(text, "only %s gives ", side.series->name);
    text_list(text, names_of(names), 5);
    buffer_puts(text, "; ");
}

static plumb_error *error_unpaired(const alignment *a, const name_list *theirs,
                                   const name_list *own)
{
    buffer text = {0};
    buffer_puts(&text, "an output would go unchecked: ");
    describe_unpaired(&text, a->c->graph, theirs);
    describe_unpaired(&text, a->side, own);
    buffer_puts(&text, "name the tensors to compare with --tf-outputs, or those to leave out with "
                       "--tf-exclude-outputs");
    return buffer_to_error(&text, PLUMB_INVALID);
}

static plumb_error *pair_outputs(alignment *a)
{
    const conversion *c = a->c;
    name_list theirs = {0}, own = {0}, left = {0};
    name_map listed = {0};
    size_t *partners;
    TRY(list_unpaired(a, c->graph.model, a->theirs, a->own, &theirs));
    TRY(list_unpaired(a, a->side.model, a->own, a->theirs, &own));
    TRY(index_names(&a->pool, &theirs, &listed));
    /* With everything marked, the conversion may have kept that name for an inner tensor. */
    for (size_t i = 0; a->side.model && i < c->graph.model->declared_outputs.count; i++) {
        const char *name = c->graph.model->declared_outputs.items[i];
        if (c->all_marked && theirs.count < own.count && map_has(&a->theirs->places, name) &&
            !has_any_port(&a->own_outputs, name) && !has_any_port(&listed, name))
            TRY(LIST_ADD(&a->pool, &theirs, name));
    }
    TRY(names_pair(&a->pool, names_of(&theirs), names_of(&own), NULL, &partners));
    for (size_t i = 0; i < theirs.count; i++) {
        if (partners[i] >= own.count || c->exact_names)
            return error_unpaired(a, &theirs, &own);
        TRY(LIST_ADD(&a->pool, &a->from, own.items[partners[i]]));
        TRY(LIST_ADD(&a->pool, &a->to, theirs.items[i]));
    }
    TRY(index_names(&a->pool, &a->from, &a->from_places));
    TRY(index_names(&a->pool, &a->to, &a->to_places));
    TRY(names_left_over(&a->pool, names_of(&own), partners, theirs.count, &left));
    return left.count && a->side.model ? error_unpaired(a, &theirs, &own) : NULL;
}

static plumb_error *add_aligned(alignment *a, size_t index, plumb_tensors *out)
{
    const char *name = a->own->names.items[index];
    const plumb_tensor *own = a->own->values.items[index], *aligned = own;
    const plumb_model *model = a->side.model;
    size_t renamed = map_get(&a->from_places, name);
    if (renamed < a->to.count)
        return plumb_tensors_set(out, a->to.items[renamed], own);
    if (has_any_port(&a->to_places, name))
        return NULL;
    size_t place = map_get_any_port(&a->theirs->places, name);
    const plumb_tensor *like = place == NOT_FOUND ? NULL : a->theirs->values.items[place];
    bool inner = !has_any_port(&a->graph_outputs, name) && !has_any_port(&a->own_outputs, name);
    if (inner && like && like->count && dtype_is_real(like->dtype) && dtype_is_real(own->dtype) &&
        !(model && model->graphdef)) {
        arena scratch = {0};
        plumb_error *err = align_tensor(&scratch, own, like, &aligned, &a->moved);
        if (!err)
            err = plumb_tensors_set(out, name, aligned);
        arena_free(&scratch);
        return err;
    }
    return plumb_tensors_set(out, name, own);
}

static void log_alignment(const alignment *a)
{
    for (size_t i = 0; i < a->from.count; i++)
        observe_log(a->c->observer, PLUMB_LOG_WARNING,
                    "Output '%s' is compared with '%s', as the names differ; --exact-names "
                    "forbids that",
                    a->to.items[i], a->from.items[i]);
    if (a->moved)
        observe_log(a->c->observer, PLUMB_LOG_INFO,
                    "%s is compared with the channels last, as TensorFlow has them, in %zu inner "
                    "tensor%s",
                    a->side.series->name, a->moved, text_plural(a->moved));
}

static plumb_error *align_iteration(alignment *a, plumb_data *out)
{
    plumb_tensors *aligned;
    TRY(data_next_iteration(out, &aligned));
    aligned->seconds = a->own->seconds;
    if (a->side.model)
        TRY(index_names(&a->pool, &a->side.model->declared_outputs, &a->own_outputs));
    if (a->c->graph.model) {
        TRY(index_names(&a->pool, &a->c->graph.model->declared_outputs, &a->graph_outputs));
        TRY(pair_outputs(a));
    }
    for (size_t i = 0; i < a->own->names.count; i++)
        TRY(add_aligned(a, i, aligned));
    return NULL;
}

plumb_error *converted_align(const conversion *c, converted_side own, plumb_data *out)
{
    const data_series *theirs = c->graph.series;
    TRY(plumb_data_add_series(out, own.series->name));
    for (size_t i = 0; i < own.series->iterations.count; i++) {
        const plumb_tensors *tensors = own.series->iterations.items[i];
        if (own.series == theirs || i >= theirs->iterations.count) {
            TRY(plumb_data_add_iteration(out, tensors));
            continue;
        }
        alignment a = {.c = c, own, theirs->iterations.items[i], tensors};
        plumb_error *err = align_iteration(&a, out);
        if (!err && !i)
            log_alignment(&a);
        arena_free(&a.pool);
        TRY(err);
    }
    return NULL;
}
