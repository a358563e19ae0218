/* Making inputs for a model. */
#include <fnmatch.h>
#include <inttypes.h>

#include "base/memory.h"
#include "base/text.h"
#include "graph/graphdef.h"
#include "graph/order.h"
#include "tensor/transform.h"
#include "verify/feed.h"
#include "verify/generate.h"
#include "verify/random.h"

enum { SEQUENCE_LENGTH = 2, MOST_ITERATIONS = 1000000 };

static bool shape_applies(const plumb_input_shape *shape, const char *name)
{
    return !shape->name || names_equal_but_port(shape->name, name) ||
           fnmatch(shape->name, name, FNM_NOESCAPE) == 0;
}

/* Gives each input the last shape that is for it. Only a name that no input has is a pattern. */
static plumb_error *assign_shapes(const generator *g, const plumb_input_shape **out)
{
    plumb_names inputs = plumb_model_inputs(g->model);
    for (size_t i = 0; i < g->options.shape_count; i++) {
        const plumb_input_shape *shape = &g->options.shapes[i];
        size_t own = shape->name ? map_get(&g->model->input_places, shape->name) : NOT_FOUND;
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

static plumb_error *check_range_names(const generator *g)
{
    for (size_t i = 0; i < g->options.range_count; i++) {
        const char *name = g->options.ranges[i].name;
        if (name && map_get_any_port(&g->model->input_places, name) == NOT_FOUND)
            return plumb_error_wrap(error_unknown_name("input", name, plumb_model_inputs(g->model)),
                                    "--val-range");
    }
    return NULL;
}

static bool gives_values(const generated_input *input, const plumb_input_shape *shape)
{
    bool gives = shape->name && names_equal_but_port(shape->name, input->name) &&
                 !input->in_sequence && dtype_is_integer(input->dtype) && input->declared &&
                 input->rank == 1 && input->dims[0] == shape->rank;
    /* One negative number may be an open size. Several numbers can be no shape of a vector. */
    return gives && (shape->rank != 1 || shape->dims[0] >= 0);
}

static plumb_error *apply_shape(generated_input *input, const plumb_input_shape *shape)
{
    if (shape->rank < 0 || shape->rank > PLUMB_MAX_RANK)
        return error_invalid("a rank of %d is past the limit of %d", shape->rank, PLUMB_MAX_RANK);
    if (gives_values(input, shape)) {
        input->values = shape->dims;
        return NULL;
    }
    bool fits = !input->declared || input->rank == shape->rank;
    for (int i = 0; fits && i < shape->rank; i++) {
        int64_t declared = input->declared ? input->dims[i] : -1;
        fits = declared < 0 || shape->dims[i] < 0 || declared == shape->dims[i];
        input->dims[i] = MAX(declared, shape->dims[i]);
    }
    input->rank = shape->rank;
    if (fits)
        return NULL;
    buffer text = {0};
    buffer_puts(&text, "the shape ");
    shape_text(&text, shape->rank, shape->dims);
    buffer_puts(&text, " does not fit the model's ");
    onnx_shape_text(&text, input->declared);
    buffer_puts(&text, "; --input-shapes can choose only the sizes that the model leaves open");
    return buffer_to_error(&text, PLUMB_INVALID);
}

static void choose_range(const plumb_input_options *options, generated_input *input)
{
    const plumb_input_range *chosen = NULL;
    for (size_t i = 0; i < options->range_count; i++) {
        const plumb_input_range *range = &options->ranges[i];
        if (range->name ? names_equal_but_port(range->name, input->name) : !chosen || !chosen->name)
            chosen = range;
    }
    if (options->int_range && dtype_is_integer(input->dtype))
        chosen = options->int_range;
    if (options->float_range && dtype_of(input->dtype)->kind == KIND_FLOAT)
        chosen = options->float_range;
    input->has_own_range = chosen && chosen->name;
    input->low = chosen ? chosen->low : 0;
    input->high = chosen ? chosen->high : 1;
}

static plumb_error *describe_input(const generator *g, const onnx_value *declared,
                                   const plumb_input_shape *shape, generated_input *input)
{
    const onnx_tensor_type *type = onnx_element_type(declared->type, &input->in_sequence);
    if (!type)
        return plumb_error_new(PLUMB_UNSUPPORTED, "it is declared as neither a tensor nor a "
                                                  "sequence of tensors, so Plumb cannot feed it");
    input->name = declared->name;
    input->declared = type->shape;
    input->dtype = onnx_dtype(type->dtype);
    if (type->shape && type->shape->dims.count > PLUMB_MAX_RANK)
        return error_invalid("its rank is past the limit of %d", PLUMB_MAX_RANK);
    for (; type->shape && (size_t)input->rank < type->shape->dims.count; input->rank++)
        input->dims[input->rank] = onnx_dim_size(type->shape->dims.items[input->rank]);
    choose_range(&g->options, input);
    if (!shape && !type->shape)
        observe_log(
            g->options.observer, PLUMB_LOG_WARNING,
            "Input '%s' declares no shape, so it gets a scalar; give it one with --input-shapes",
            input->name);
    input->by_wildcard = shape && (!shape->name || strcmp(shape->name, input->name) != 0);
    return shape ? apply_shape(input, shape) : NULL;
}

static plumb_error *bind_symbols(generator *g, const generated_input *input)
{
    for (int axis = 0; axis < input->rank; axis++) {
        const char *symbol = input_symbol(input, axis);
        if (!symbol || input->dims[axis] < 0)
            continue;
        size_t bound = map_get(&g->symbol_sizes, symbol);
        if (bound == NOT_FOUND)
            TRY(map_set(&g->pool, &g->symbol_sizes, symbol, (size_t)input->dims[axis]));
        else if (bound != (size_t)input->dims[axis])
            observe_log(g->options.observer, PLUMB_LOG_WARNING,
                        "--input-shapes makes the dimension '%s' both %zu and %" PRId64, symbol,
                        bound, input->dims[axis]);
    }
    return NULL;
}

static plumb_error *describe_inputs(generator *g)
{
    size_t count = g->model->inputs.count;
    const plumb_input_shape **shapes;
    bool inputs_meet;
    TRY(ARENA_NEW(&g->pool, shapes, count));
    TRY(assign_shapes(g, shapes));
    TRY(check_range_names(g));
    TRY(graph_inputs_meet(&g->pool, g->model, &inputs_meet));
    TRY(ARENA_NEW(&g->pool, g->inputs, count));
    for (size_t i = 0; i < count; i++) {
        const onnx_value *declared = g->model->inputs.items[i];
        TRY(plumb_error_wrap(describe_input(g, declared, shapes[i], &g->inputs[i]), "input '%s'",
                             declared->name));
        /* Where nothing needs them equal, a wildcard sizes only what it matches, as in Polygraphy.
         */
        if (inputs_meet || !g->inputs[i].by_wildcard)
            TRY(bind_symbols(g, &g->inputs[i]));
    }
    if (g->options.infer || g->options.carry.count)
        TRY(program_read(&g->pool, g->model, &g->program));
    TRY(carry_resolve(&g->pool, g->model, g->options.carry, &g->carried));
    TRY(generator_close_sizes(g));
    return g->options.infer ? generator_read_ranges(g) : NULL;
}

/* Every row starts with a one, so none is empty. The very first is all ones. */
static plumb_error *draw_mask(generator *g, const generated_input *input, twister *random,
                              bool first, plumb_tensor **out)
{
    size_t width = (size_t)input->dims[input->rank - 1];
    width = width ? width : 1;
    plumb_tensor *lengths;
    uint8_t *data;
    TRY(random_tensor(random, PLUMB_INT64, input->rank - 1, input->dims, 1, width, &lengths));
    TRY(tensor_keep(&g->pool, lengths));
    TRY(tensor_alloc(input->dtype, input->rank, input->dims, out, &data));
    for (size_t i = 0; i < (*out)->count; i++)
        element_set(input->dtype, data, i,
                    (first && i < width) ||
                        i % width < load_le(lengths->source.stored.data + i / width * 8, 8));
    return NULL;
}

static plumb_error *draw_input(generator *g, const generated_input *input, twister *random,
                               bool first, plumb_tensors *into)
{
    plumb_tensor *tensor, *values;
    if (input->is_mask && !input->in_sequence) {
        TRY(draw_mask(g, input, random, first || g->carried.count, &tensor));
        return tensors_take(into, input->name, tensor);
    }
    if (input->values) {
        TRY(plumb_tensor_new(PLUMB_INT64, 1, input->dims, input->values, &values));
        TRY(tensor_keep(&g->pool, values));
        TRY(tensor_cast(values, input->dtype, &tensor));
        return tensors_take(into, input->name, tensor);
    }
    for (int i = 0; i < (input->in_sequence ? SEQUENCE_LENGTH : 1); i++) {
        const char *name =
            input->in_sequence ? arena_printf(&g->pool, "%s[%d]", input->name, i) : input->name;
        if (!name)
            return error_no_memory();
        TRY(random_tensor(random, input->dtype, input->rank, input->dims, input->low, input->high,
                          &tensor));
        TRY(tensors_take(into, name, tensor));
    }
    return NULL;
}

static plumb_error *check_memory(const generator *g, size_t iterations)
{
    double needed = 0;
    for (const generated_input *input = g->inputs; input < g->inputs + g->model->inputs.count;
         input++) {
        size_t count, size = 0;
        TRY(plumb_error_wrap(shape_measure(input->dtype, input->rank, input->dims, &count, &size),
                             "input '%s'", input->name));
        needed += (double)size * (double)iterations;
    }
    if (memory_lacks((size_t)MIN(needed, 0x1p63)))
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

static plumb_error *generate(generator *g, plumb_data *data)
{
    size_t iterations = MAX(g->options.iterations, 1);
    const engine_record *engine = g->model->engine;
    if (engine && !g->options.shape_count && g->options.profile < engine->profiles.count)
        TRY(inputs_within(&g->pool, &engine->profiles.items[g->options.profile], BOUND_MIN,
                          &g->options));
    if (iterations > MOST_ITERATIONS)
        return error_invalid("%zu iterations are past the limit of %d", iterations,
                             MOST_ITERATIONS);
    TRY(describe_inputs(g));
    TRY(check_memory(g, iterations));
    for (size_t i = 0; i < iterations; i++) {
        plumb_tensors *tensors;
        twister random;
        observe_progress(g->options.observer, "Making inputs", i, iterations);
        twister_seed(&random, (g->options.has_seed ? g->options.seed : 1) + (uint32_t)i);
        if (g->carried.count)
            TRY(generator_follow_cache(g, i > 0));
        TRY(data_next_iteration(data, &tensors));
        for (const generated_input *input = g->inputs; input < g->inputs + g->model->inputs.count;
             input++)
            TRY(plumb_error_wrap(draw_input(g, input, &random, !i, tensors), "input '%s'",
                                 input->name));
    }
    return NULL;
}

static plumb_error *generate_new(const plumb_model *model, const plumb_input_options *options,
                                 bool varied, plumb_data **out)
{
    generator g = {.model = model, varied};
    *out = NULL;
    TRY(options_copy(&g.options, sizeof g.options, options));
    TRY(plumb_data_new(PLUMB_DATA_INPUTS, out));
    plumb_error *err = generate(&g, *out);
    arena_free(&g.pool);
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
