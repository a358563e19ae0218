/* Optimization profiles: the shapes that an engine is tuned for, and those that it takes. */
#include <fnmatch.h>
#include <inttypes.h>

#include "base/text.h"
#include "engine/engine.h"
#include "runner/exchange.h"
#include "verify/feed.h"

/* An input's shape as it is carried from one bound to the next. */
typedef struct {
    bool given;
    int count;
    int64_t sizes[PLUMB_MAX_RANK];
} carried;

static bool names_input(const plumb_input_shape *shape, const engine_input *input)
{
    const char *name = input->slot->name;
    /* A wildcard is for shapes, and would give a shape tensor the wrong values. */
    return (shape->name && strcmp(shape->name, name) == 0) ||
           (!input->is_shape && (!shape->name || fnmatch(shape->name, name, FNM_NOESCAPE) == 0));
}

static int value_count(const engine_input *input)
{
    return input->declared.rank ? (int)input->declared.dims[0] : 1;
}

static plumb_error *take_shape(const engine_input *input, const plumb_input_shape *shape,
                               carried *out)
{
    const op_value *declared = &input->declared;
    int wanted = input->is_shape ? value_count(input) : declared->rank;
    bool fits =
        shape->rank >= 0 && (wanted < 0 ? shape->rank <= OP_MAX_RANK : shape->rank == wanted);
    buffer text = {0};
    *out = (carried){true, shape->rank};
    for (int i = 0; fits && i < shape->rank; i++) {
        bool fixed = !input->is_shape && wanted >= 0 && declared->dims[i] >= 0;
        out->sizes[i] = shape->dims[i] >= 0 || input->is_shape ? shape->dims[i] : 1;
        fits = !fixed || shape->dims[i] < 0 || shape->dims[i] == declared->dims[i];
        out->sizes[i] = fixed ? declared->dims[i] : out->sizes[i];
    }
    if (fits)
        return NULL;
    buffer_printf(&text, "input '%s' is given ", input->slot->name);
    shape_text(&text, MAX(shape->rank, 0), shape->dims);
    buffer_puts(&text, ", and the model takes ");
    value_describe(&text, NULL, declared);
    buffer_puts(&text, input->is_shape ? ". It is a shape tensor, so give its values"
                                       : "; only the sizes that it leaves open can be chosen");
    return buffer_to_error(&text, PLUMB_INVALID);
}

/* `places` has the inputs by name. Only a name that none of them has is a pattern. */
static plumb_error *take_shapes(const plumb_engine *e, const name_map *places, plumb_shapes shapes,
                                carried *all)
{
    for (const plumb_input_shape *shape = shapes.items; shape < shapes.items + shapes.count;
         shape++) {
        size_t own = shape->name ? map_get(places, shape->name) : NOT_FOUND;
        size_t end = own == NOT_FOUND ? e->inputs.count : own + 1;
        bool known = false;
        for (size_t i = own == NOT_FOUND ? 0 : own; i < end; i++) {
            if (!input_is_tensor(&e->inputs.items[i]) || !names_input(shape, &e->inputs.items[i]))
                continue;
            known = true;
            TRY(take_shape(&e->inputs.items[i], shape, &all[i]));
        }
        if (known)
            continue;
        buffer text = {0};
        buffer_printf(&text,
                      "Invalid inputs were provided to the optimization profile: the model has no "
                      "input '%s'. It has ",
                      shape->name ? shape->name : "*");
        text_list(&text, plumb_model_inputs(e->source), 64);
        buffer_puts(&text, e->inputs.count ? "" : "none");
        return buffer_to_error(&text, PLUMB_INVALID);
    }
    return NULL;
}

static const char *symbol_of(const engine_input *input, int axis)
{
    const onnx_shape *shape = input->slot->declared->type->tensor->shape;
    return shape && !input->is_shape ? onnx_dim_symbol(shape->dims.items[axis]) : NULL;
}

/* An open size is that of the same name in the first input that is given. */
static plumb_error *name_sizes(const plumb_engine *e, arena *pool, const carried *all,
                               name_map *out)
{
    for (size_t i = 0; i < e->inputs.count; i++) {
        for (int axis = 0; all[i].given && axis < all[i].count; axis++) {
            const char *symbol = symbol_of(&e->inputs.items[i], axis);
            if (symbol && !map_has(out, symbol))
                TRY(map_set(pool, out, symbol, (size_t)all[i].sizes[axis]));
        }
    }
    return NULL;
}

static void fill_in(const plumb_engine *e, const name_map *sizes, carried *all, size_t index,
                    bool warns)
{
    const engine_input *input = &e->inputs.items[index];
    carried *shape = &all[index];
    bool guessed = input->is_shape || input->declared.rank < 0;
    shape->count = input->is_shape ? value_count(input) : MAX(input->declared.rank, 0);
    for (int axis = 0; axis < shape->count; axis++) {
        int64_t size = input->is_shape ? 1 : input->declared.dims[axis];
        const char *symbol = size < 0 ? symbol_of(input, axis) : NULL;
        size = symbol && map_has(sizes, symbol) ? (int64_t)map_get(sizes, symbol) : size;
        guessed |= size < 0;
        shape->sizes[axis] = size < 0 ? 1 : size;
    }
    if (guessed && warns)
        observe_log(e->options.observer, PLUMB_LOG_WARNING,
                    "No profile sizes the input '%s', so the engine takes it only with %s of 1; "
                    "give --min-shapes, --opt-shapes and --max-shapes",
                    input->slot->name, input->is_shape ? "values" : "open sizes");
}

static plumb_error *check_order(const input_bounds *b)
{
    for (int bound = 1; bound < BOUND_COUNT; bound++) {
        for (int i = 0; i < b->count; i++) {
            if (b->sizes[bound - 1][i] <= b->sizes[bound][i])
                continue;
            bool ends = b->sizes[BOUND_MIN][i] > b->sizes[BOUND_MAX][i];
            int low = ends ? BOUND_MIN : bound - 1, high = ends ? BOUND_MAX : bound;
            return error_invalid("input '%s' has a %s of %" PRId64 " above its %s of %" PRId64
                                 " on axis %d; a profile needs min <= opt <= max",
                                 b->name, bound_names[low], b->sizes[low][i], bound_names[high],
                                 b->sizes[high][i], i);
        }
    }
    return NULL;
}

static plumb_error *set_bound(plumb_engine *e, const carried *shape, int bound, input_bounds *b)
{
    if (bound && b->count != shape->count)
        return error_invalid("the shapes of input '%s' differ in rank", b->name);
    b->count = shape->count;
    TRY(ARENA_NEW(&e->pool, b->sizes[bound], (size_t)b->count));
    memcpy(b->sizes[bound], shape->sizes, (size_t)b->count * sizeof *shape->sizes);
    return bound == BOUND_MAX ? check_order(b) : NULL;
}

static plumb_error *add_profile(plumb_engine *e, const name_map *places, const plumb_profile *given,
                                carried *all)
{
    const plumb_shapes lists[] = {given->min, given->opt, given->max};
    profile_record profile = {0};
    for (size_t i = 0; i < e->inputs.count; i++)
        TRY(LIST_ADD(
            &e->pool, &profile.inputs,
            (input_bounds){e->inputs.items[i].slot->name, e->inputs.items[i].is_shape, -1}));
    for (int bound = 0; bound < BOUND_COUNT; bound++) {
        name_map sizes = {0};
        TRY(take_shapes(e, places, lists[bound], all));
        TRY(name_sizes(e, &e->pool, all, &sizes));
        for (size_t i = 0; i < e->inputs.count; i++) {
            if (!input_is_tensor(&e->inputs.items[i]))
                continue;
            if (!all[i].given)
                fill_in(e, &sizes, all, i, bound == BOUND_MAX && !e->record.profiles.count);
            TRY(set_bound(e, &all[i], bound, &profile.inputs.items[i]));
        }
    }
    return LIST_ADD(&e->pool, &e->record.profiles, profile);
}

static plumb_error *shapes_of_tensors(plumb_engine *e, const plumb_tensors *fed, plumb_shapes *out)
{
    LIST(plumb_input_shape) shapes = {0};
    for (size_t i = 0; i < e->inputs.count; i++) {
        const engine_input *input = &e->inputs.items[i];
        const plumb_tensor *tensor = plumb_tensors_find(fed, input->slot->name);
        op_value *value;
        if (!tensor || !input_is_tensor(input))
            continue;
        TRY(values_new(&e->pool, 1, &value));
        TRY(value_from_tensor(tensor, value));
        TRY(plumb_error_wrap(value_check_fed(value, &input->declared), "input '%s'",
                             input->slot->name));
        TRY(LIST_ADD(&e->pool, &shapes,
                     input->is_shape
                         ? (plumb_input_shape){input->slot->name, (int)value->count, value->i64}
                         : (plumb_input_shape){input->slot->name, value->rank, value->dims}));
        if (!input->is_shape)
            value_release(value);
    }
    *out = (plumb_shapes){shapes.items, shapes.count};
    return NULL;
}

/* Sets min and max around the profile's opt, so that it holds every iteration. */
static plumb_error *span_samples(plumb_engine *e, const plumb_data *samples, plumb_profile *profile)
{
    size_t count = e->hints.any_shape ? 1 : plumb_data_iteration_count(samples, 0);
    for (int high = 0; high < 2; high++) {
        plumb_shapes *bound = high ? &profile->max : &profile->min, more;
        TRY(shapes_of_tensors(e, plumb_data_iteration(samples, 0, 0), bound));
        for (size_t i = 1; i < count; i++) {
            TRY(shapes_of_tensors(e, plumb_data_iteration(samples, 0, i), &more));
            for (size_t k = 0; k < MIN(bound->count, more.count); k++) {
                int64_t *sizes = (int64_t *)bound->items[k].dims;
                for (int axis = 0; axis < MIN(bound->items[k].rank, more.items[k].rank); axis++)
                    if ((more.items[k].dims[axis] > sizes[axis]) == high)
                        sizes[axis] = more.items[k].dims[axis];
            }
        }
    }
    return NULL;
}

static void raise_batch(const plumb_engine *e, plumb_shapes shapes)
{
    /* Its values may depend on the batch, in a way that cannot be known here. */
    for (size_t i = 0; i < e->inputs.count; i++)
        if (e->inputs.items[i].is_shape)
            return;
    for (const plumb_input_shape *s = shapes.items; s < shapes.items + shapes.count; s++)
        if (s->rank > 0)
            *(int64_t *)s->dims = MAX(*s->dims, e->hints.rows);
}

static plumb_error *profiles_of_record(plumb_engine *e, const engine_record *record,
                                       plumb_profile **out)
{
    TRY(ARENA_NEW(&e->pool, *out, record->profiles.count));
    for (size_t p = 0; p < record->profiles.count; p++) {
        const profile_record *saved = &record->profiles.items[p];
        plumb_shapes *lists[] = {&(*out)[p].min, &(*out)[p].opt, &(*out)[p].max};
        for (int bound = 0; bound < BOUND_COUNT; bound++) {
            plumb_input_shape *shapes;
            TRY(ARENA_NEW(&e->pool, shapes, saved->inputs.count));
            lists[bound]->items = shapes;
            for (size_t i = 0; i < saved->inputs.count; i++) {
                const input_bounds *b = &saved->inputs.items[i];
                if (b->count >= 0)
                    shapes[lists[bound]->count++] =
                        (plumb_input_shape){b->name, b->count, b->sizes[bound]};
            }
        }
    }
    return NULL;
}

static plumb_error *index_inputs(plumb_engine *e, name_map *out)
{
    for (size_t i = 0; i < e->inputs.count; i++) {
        const op_slot *slot = e->inputs.items[i].slot;
        const onnx_shape *shape =
            input_is_tensor(&e->inputs.items[i]) ? slot->declared->type->tensor->shape : NULL;
        if (shape && shape->dims.count > OP_MAX_RANK)
            return plumb_error_new(PLUMB_UNSUPPORTED,
                                   "input '%s': a rank of %zu is past the operators' limit of %d",
                                   slot->name, shape->dims.count, OP_MAX_RANK);
        TRY(map_set(&e->pool, out, slot->name, i));
    }
    return NULL;
}

plumb_error *profiles_resolve(plumb_engine *e)
{
    const plumb_profile *profiles = e->options.profiles;
    size_t count = e->options.profile_count;
    plumb_profile only = {0};
    name_map places = {0};
    carried *all;
    TRY(index_inputs(e, &places));
    const plumb_data *samples =
        count || (e->source->engine && !e->hints.any_shape) ? NULL : e->hints.samples;
    if (samples) {
        TRY(shapes_of_tensors(e, plumb_data_iteration(samples, 0, 0), &only.opt));
        TRY(span_samples(e, samples, &only));
        raise_batch(e, only.opt);
        raise_batch(e, only.max);
        e->any_shape = e->hints.any_shape;
    } else if (!count && e->source->engine) {
        TRY(profiles_of_record(e, e->source->engine, (plumb_profile **)&profiles));
        count = e->source->engine->profiles.count;
    }
    TRY(ARENA_NEW(&e->pool, all, e->inputs.count));
    for (size_t p = 0; p < MAX(count, 1); p++) {
        plumb_error *err = add_profile(e, &places, count ? &profiles[p] : &only, all);
        TRY(count > 1 ? plumb_error_wrap(err, "profile %zu", p) : err);
    }
    if (e->hints.profile > e->record.profiles.count)
        return error_invalid("there is no profile %zu; the engine has %zu, counted from 0",
                             e->hints.profile - 1, e->record.profiles.count);
    return NULL;
}

plumb_error *profile_values(const plumb_engine *e, arena *pool, size_t profile, int bound,
                            op_value **out)
{
    TRY(values_new(pool, e->inputs.count, out));
    for (size_t i = 0; i < e->inputs.count; i++) {
        const input_bounds *b = &e->record.profiles.items[profile].inputs.items[i];
        op_value *value = &(*out)[i];
        size_t count, size;
        *value = e->inputs.items[i].declared;
        if (b->count < 0)
            continue;
        if (b->values)
            TRY(value_allocate(value));
        value->rank = b->values ? value->rank : b->count;
        memcpy(b->values ? value->i64 : value->dims, b->sizes[bound],
               (size_t)b->count * sizeof(int64_t));
        TRY(plumb_error_wrap(shape_measure(PLUMB_INT64, value->rank, value->dims, &count, &size),
                             "input '%s'", b->name));
    }
    return NULL;
}

static const int64_t *numbers_of(const input_bounds *b, const op_value *value, int *count)
{
    *count = b->values ? (int)value->count : value->rank;
    return b->values ? value->i64 : value->dims;
}

/* The first input that the profile does not hold, or NULL. */
static const input_bounds *first_outside(const profile_record *profile, const op_value *inputs)
{
    for (size_t i = 0; i < profile->inputs.count; i++) {
        const input_bounds *b = &profile->inputs.items[i];
        int count;
        const int64_t *numbers = numbers_of(b, &inputs[i], &count);
        bool inside = count == b->count || b->count < 0;
        for (int k = 0; inside && k < b->count; k++)
            inside = numbers[k] >= b->sizes[BOUND_MIN][k] && numbers[k] <= b->sizes[BOUND_MAX][k];
        if (!inside)
            return b;
    }
    return NULL;
}

plumb_error *profile_choose(const plumb_engine *e, size_t only, const op_value *inputs, size_t *out)
{
    size_t first = only ? only - 1 : 0;
    size_t end = only ? only : e->record.profiles.count;
    buffer text = {0};
    for (*out = first; *out < end; ++*out)
        if (e->any_shape || !first_outside(&e->record.profiles.items[*out], inputs))
            return NULL;
    buffer_printf(&text, "the inputs are outside %s:",
                  only ? "the chosen profile" : "every profile of the engine");
    for (size_t p = first; p < MIN(end, first + 8); p++) {
        const profile_record *profile = &e->record.profiles.items[p];
        const input_bounds *b = first_outside(profile, inputs);
        int count;
        const int64_t *numbers = numbers_of(b, &inputs[b - profile->inputs.items], &count);
        buffer_printf(&text, " '%s' %s ", b->name, b->values ? "holds" : "has the shape");
        shape_text(&text, count, numbers);
        buffer_printf(&text, ", and profile %zu takes ", p);
        shape_text(&text, b->count, b->sizes[BOUND_MIN]);
        buffer_puts(&text, " to ");
        shape_text(&text, b->count, b->sizes[BOUND_MAX]);
        buffer_puts(&text, ";");
    }
    buffer_puts(&text, " feed other shapes, or build it with wider --min-shapes and --max-shapes");
    return buffer_to_error(&text, PLUMB_INVALID);
}

plumb_error *profile_inputs(const plumb_engine *e, arena *pool, size_t profile, int bound,
                            const plumb_input_options *drawing, plumb_data **out)
{
    plumb_input_options options;
    TRY(options_copy(&options, sizeof options, drawing));
    options.shape_count = 0;
    options.infer = true;
    options.observer = NULL;
    TRY(inputs_within(pool, &e->record.profiles.items[profile], bound, &options));
    return inputs_generate_in(pool, e->source, &options, false, out);
}
