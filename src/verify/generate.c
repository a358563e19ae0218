/* Making inputs for a model. */
#include <fnmatch.h>
#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "graph/graphdef.h"
#include "graph/order.h"
#include "tensor/transform.h"
#include "verify/feed.h"
#include "verify/plan.h"
#include "verify/random.h"

enum { SEQUENCE_LENGTH = 2, MOST_ITERATIONS = 1000000, SMALLEST_CHECKED = 256 << 20 };

static bool shape_applies(const plumb_input_shape *shape, const char *name)
{
    return !shape->name || names_equal_but_port(shape->name, name) ||
           fnmatch(shape->name, name, FNM_NOESCAPE) == 0;
}

/* Gives each input the last shape that is for it. Only a name that no input has is a pattern. */
static plumb_error *assign_shapes(const planner *p, const plumb_input_shape **out)
{
    plumb_names inputs = plumb_model_inputs(p->model);
    for (size_t i = 0; i < p->options.shape_count; i++) {
        const plumb_input_shape *shape = &p->options.shapes[i];
        size_t own = shape->name ? map_get(&p->model->input_places, shape->name) : NOT_FOUND;
        bool known = !shape->name || own != NOT_FOUND;
        if (own != NOT_FOUND)
            out[own] = shape;
        for (size_t k = 0; own == NOT_FOUND && k < inputs.count; k++) {
            if (!shape_applies(shape, inputs.items[k]))
                continue;
            out[k] = shape;
            known = true;
        }
        if (!known)
            return plumb_error_wrap(error_unknown_name("input", shape->name, inputs),
                                    "--input-shapes");
    }
    return NULL;
}

static plumb_error *check_range_names(const planner *p)
{
    for (size_t i = 0; i < p->options.range_count; i++) {
        const char *name = p->options.ranges[i].name;
        if (name && map_get_any_port(&p->model->input_places, name) == NOT_FOUND)
            return plumb_error_wrap(error_unknown_name("input", name, plumb_model_inputs(p->model)),
                                    "--val-range");
    }
    return NULL;
}

static bool gives_values(const input_plan *plan, const plumb_input_shape *shape)
{
    bool gives = shape->name && names_equal_but_port(shape->name, plan->name) &&
                 !plan->in_sequence && dtype_is_integer(plan->dtype) && plan->declared &&
                 plan->rank == 1 && plan->dims[0] == shape->rank;
    /* One negative number may be an open size. Several numbers can be no shape of a vector. */
    return gives && (shape->rank != 1 || shape->dims[0] >= 0);
}

static plumb_error *apply_shape(input_plan *plan, const plumb_input_shape *shape)
{
    if (shape->rank < 0 || shape->rank > PLUMB_MAX_RANK)
        return error_invalid("a rank of %d is past the limit of %d", shape->rank, PLUMB_MAX_RANK);
    if (gives_values(plan, shape)) {
        plan->values = shape->dims;
        return NULL;
    }
    bool fits = !plan->declared || plan->rank == shape->rank;
    for (int i = 0; fits && i < shape->rank; i++) {
        int64_t declared = plan->declared ? plan->dims[i] : -1;
        fits = declared < 0 || shape->dims[i] < 0 || declared == shape->dims[i];
        plan->dims[i] = MAX(declared, shape->dims[i]);
    }
    plan->rank = shape->rank;
    if (fits)
        return NULL;
    buffer text = {0};
    buffer_puts(&text, "the shape ");
    shape_text(&text, shape->rank, shape->dims);
    buffer_puts(&text, " does not fit the model's ");
    onnx_shape_text(&text, plan->declared);
    buffer_puts(&text, "; --input-shapes can choose only the sizes that the model leaves open");
    return buffer_to_error(&text, PLUMB_INVALID);
}

static void choose_range(const plumb_input_options *options, input_plan *plan)
{
    const plumb_input_range *chosen = NULL;
    for (size_t i = 0; i < options->range_count; i++) {
        const plumb_input_range *range = &options->ranges[i];
        if (range->name ? names_equal_but_port(range->name, plan->name) : !chosen || !chosen->name)
            chosen = range;
    }
    if (options->int_range && dtype_is_integer(plan->dtype))
        chosen = options->int_range;
    if (options->float_range && dtype_of(plan->dtype)->kind == KIND_FLOAT)
        chosen = options->float_range;
    plan->has_own_range = chosen && chosen->name;
    plan->low = chosen ? chosen->low : 0;
    plan->high = chosen ? chosen->high : 1;
}

static plumb_error *plan_input(const planner *p, const onnx_value *input,
                               const plumb_input_shape *shape, input_plan *plan)
{
    const onnx_tensor_type *type = onnx_element_type(input->type, &plan->in_sequence);
    if (!type)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it is declared as neither a tensor nor a "
                                                  "sequence of tensors, so Plumb cannot feed it");
    plan->name = input->name;
    plan->declared = type->shape;
    plan->dtype = onnx_dtype(type->dtype);
    if (type->shape && type->shape->dims.count > PLUMB_MAX_RANK)
        return error_invalid("its rank is past the limit of %d", PLUMB_MAX_RANK);
    for (; type->shape && (size_t)plan->rank < type->shape->dims.count; plan->rank++)
        plan->dims[plan->rank] = onnx_dim_size(type->shape->dims.items[plan->rank]);
    choose_range(&p->options, plan);
    if (!shape && !type->shape)
        observe_log(
            p->options.observer, PLUMB_LOG_WARNING,
            "Input '%s' declares no shape, so it gets a scalar; give it one with --input-shapes",
            plan->name);
    plan->by_wildcard = shape && (!shape->name || strcmp(shape->name, plan->name) != 0);
    return shape ? apply_shape(plan, shape) : NULL;
}

static plumb_error *bind_symbols(planner *p, const input_plan *plan)
{
    for (int axis = 0; axis < plan->rank; axis++) {
        const char *symbol = plan_symbol(plan, axis);
        if (!symbol || plan->dims[axis] < 0)
            continue;
        size_t bound = map_get(&p->symbol_sizes, symbol);
        if (bound == NOT_FOUND)
            TRY(map_set(&p->pool, &p->symbol_sizes, symbol, (size_t)plan->dims[axis]));
        else if (bound != (size_t)plan->dims[axis])
            observe_log(p->options.observer, PLUMB_LOG_WARNING,
                        "--input-shapes makes the dimension '%s' both %zu and %" PRId64, symbol,
                        bound, plan->dims[axis]);
    }
    return NULL;
}

static plumb_error *plan_inputs(planner *p)
{
    size_t count = p->model->inputs.count;
    const plumb_input_shape **shapes;
    bool inputs_meet;
    TRY(ARENA_NEW(&p->pool, shapes, count));
    TRY(assign_shapes(p, shapes));
    TRY(check_range_names(p));
    TRY(graph_inputs_meet(&p->pool, p->model, &inputs_meet));
    TRY(ARENA_NEW(&p->pool, p->plans, count));
    for (size_t i = 0; i < count; i++) {
        const onnx_value *input = p->model->inputs.items[i];
        TRY(plumb_error_wrap(plan_input(p, input, shapes[i], &p->plans[i]), "input '%s'",
                             input->name));
        /* Where nothing needs them equal, a wildcard sizes only what it matches, as in Polygraphy.
         */
        if (inputs_meet || !p->plans[i].by_wildcard)
            TRY(bind_symbols(p, &p->plans[i]));
    }
    if (p->options.infer || p->options.carry.count)
        TRY(program_read(&p->pool, p->model, &p->program));
    TRY(carry_resolve(&p->pool, p->model, p->options.carry, &p->carried));
    TRY(plan_close_sizes(p));
    return p->options.infer ? plan_read_ranges(p) : NULL;
}

/* Every row starts with a one, so none is empty. The very first is all ones. */
static plumb_error *draw_mask(planner *p, const input_plan *plan, twister *random, bool first,
                              plumb_tensor **out)
{
    size_t width = (size_t)plan->dims[plan->rank - 1];
    width = width ? width : 1;
    plumb_tensor *lengths;
    uint8_t *data;
    TRY(random_tensor(random, PLUMB_INT64, plan->rank - 1, plan->dims, 1, width, &lengths));
    TRY(tensor_keep(&p->pool, lengths));
    TRY(tensor_alloc(plan->dtype, plan->rank, plan->dims, out, &data));
    for (size_t i = 0; i < (*out)->count; i++)
        element_set(plan->dtype, data, i,
                    (first && i < width) ||
                        i % width < load_le(lengths->source.stored.data + i / width * 8, 8));
    return NULL;
}

static plumb_error *draw_input(planner *p, const input_plan *plan, twister *random, bool first,
                               plumb_tensors *into)
{
    plumb_tensor *tensor, *values;
    if (plan->is_mask && !plan->in_sequence) {
        TRY(draw_mask(p, plan, random, first || p->carried.count, &tensor));
        return tensors_take(into, plan->name, tensor);
    }
    if (plan->values) {
        TRY(plumb_tensor_new(PLUMB_INT64, 1, plan->dims, plan->values, &values));
        TRY(tensor_keep(&p->pool, values));
        TRY(tensor_cast(values, plan->dtype, &tensor));
        return tensors_take(into, plan->name, tensor);
    }
    for (int i = 0; i < (plan->in_sequence ? SEQUENCE_LENGTH : 1); i++) {
        const char *name =
            plan->in_sequence ? arena_printf(&p->pool, "%s[%d]", plan->name, i) : plan->name;
        if (!name)
            return error_no_memory();
        TRY(random_tensor(random, plan->dtype, plan->rank, plan->dims, plan->low, plan->high,
                          &tensor));
        TRY(tensors_take(into, name, tensor));
    }
    return NULL;
}

static plumb_error *check_memory(const planner *p, size_t iterations)
{
    double needed = 0;
    for (const input_plan *plan = p->plans; plan < p->plans + p->model->inputs.count; plan++) {
        size_t count, size = 0;
        TRY(plumb_error_wrap(shape_measure(plan->dtype, plan->rank, plan->dims, &count, &size),
                             "input '%s'", plan->name));
        needed += (double)size * (double)iterations;
    }
    if (needed >= SMALLEST_CHECKED && needed > (double)memory_available())
        return plumb_error_new(
            PLUMB_NO_MEMORY,
            "the inputs would take %.1f GB, and the machine has %.1f GB free; lower "
            "--input-shapes or --iterations",
            needed / 1e9, (double)memory_available() / 1e9);
    return NULL;
}

plumb_error *inputs_within(arena *pool, const profile_record *profile, int bound,
                           plumb_input_options *options)
{
    LIST(plumb_input_shape) shapes = {0};
    LIST(plumb_input_range) ranges = {0};
    for (size_t i = 0; i < profile->inputs.count; i++) {
        const input_bounds *b = &profile->inputs.items[i];
        bool ranged = false;
        for (size_t k = 0; b->values && k < options->range_count; k++)
            ranged |= options->ranges[k].name && strcmp(options->ranges[k].name, b->name) == 0;
        /* A scalar has no shape that could stand for its value. */
        if (b->values && b->count == 1)
            TRY(LIST_ADD(pool, &ranges,
                         (plumb_input_range){b->name, *b->sizes[bound], *b->sizes[bound]}));
        else if (b->count >= 0 && !ranged)
            TRY(LIST_ADD(pool, &shapes, (plumb_input_shape){b->name, b->count, b->sizes[bound]}));
    }
    for (size_t i = 0; i < options->shape_count; i++)
        TRY(LIST_ADD(pool, &shapes, options->shapes[i]));
    for (size_t i = 0; i < options->range_count; i++)
        TRY(LIST_ADD(pool, &ranges, options->ranges[i]));
    options->shapes = shapes.items;
    options->shape_count = shapes.count;
    options->ranges = ranges.items;
    options->range_count = ranges.count;
    return NULL;
}

static plumb_error *generate(planner *p, plumb_data *data)
{
    size_t iterations = MAX(p->options.iterations, 1);
    const engine_record *engine = p->model->engine;
    if (engine && !p->options.shape_count && p->options.profile < engine->profiles.count)
        TRY(inputs_within(&p->pool, &engine->profiles.items[p->options.profile], BOUND_MIN,
                          &p->options));
    if (iterations > MOST_ITERATIONS)
        return error_invalid("%zu iterations are past the limit of %d", iterations,
                             MOST_ITERATIONS);
    TRY(plan_inputs(p));
    TRY(check_memory(p, iterations));
    for (size_t i = 0; i < iterations; i++) {
        plumb_tensors *tensors;
        twister random;
        observe_progress(p->options.observer, "Making inputs", i, iterations);
        twister_seed(&random, (p->options.has_seed ? p->options.seed : 1) + (uint32_t)i);
        if (p->carried.count)
            TRY(plan_follow_cache(p, i > 0));
        TRY(data_next_iteration(data, &tensors));
        for (const input_plan *plan = p->plans; plan < p->plans + p->model->inputs.count; plan++)
            TRY(plumb_error_wrap(draw_input(p, plan, &random, !i, tensors), "input '%s'",
                                 plan->name));
    }
    return NULL;
}

static plumb_error *generate_new(const plumb_model *model, const plumb_input_options *options,
                                 bool varied, plumb_data **out)
{
    planner p = {.model = model, varied};
    *out = NULL;
    TRY(options_copy(&p.options, sizeof p.options, options));
    TRY(plumb_data_new(PLUMB_DATA_INPUTS, out));
    plumb_error *err = generate(&p, *out);
    arena_free(&p.pool);
    if (err) {
        plumb_data_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_inputs_generate(const plumb_model *model, const plumb_input_options *options,
                                   plumb_data **out)
{
    return generate_new(model, options, false, out);
}

plumb_error *inputs_generate_in(arena *pool, const plumb_model *model,
                                const plumb_input_options *options, bool varied, plumb_data **out)
{
    TRY(generate_new(model, options, varied, out));
    return data_keep(pool, *out);
}
