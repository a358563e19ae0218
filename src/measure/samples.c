#include "measure/samples.h"

#include <fnmatch.h>

#include "base/text.h"
#include "tensor/transform.h"
#include "verify/feed.h"
#include "verify/random.h"

/* Several, so that a check sees whether replies are mixed up. */
enum { USUAL_SAMPLES = 8, MOST_SAMPLES = 1 << 16, USUAL_STRING_LENGTH = 128 };
/* For a size that nothing gives. 1, as `run` takes, would measure no real request. */
enum { USUAL_LENGTH = 128, USUAL_SIDE = 224, USUAL_CHANNELS = 3 };

static const plumb_input_options *generation_of(const sample_source *from)
{
    static const plumb_input_options none = {sizeof none};
    return from->options->input_options ? from->options->input_options : &none;
}

static bool shape_is_for(const plumb_input_shape *shape, const char *name)
{
    return !shape->name || strcmp(shape->name, name) == 0 ||
           fnmatch(shape->name, name, FNM_NOESCAPE) == 0;
}

plumb_error *sample_shape(const sample_source *from, const wire_tensor *port, const int_list *given,
                          int_list *out)
{
    const plumb_input_options *options = generation_of(from);
    int_list chosen = given ? *given : (int_list){0};
    bool is_chosen = given;
    for (size_t i = 0; !given && i < options->shape_count; i++) {
        const plumb_input_shape *shape = &options->shapes[i];
        if (shape_is_for(shape, port->name)) {
            chosen = (int_list){(int64_t *)shape->dims, (size_t)shape->rank};
            is_chosen = true;
        }
    }
    size_t rank = port->shape.count, skipped = rank && chosen.count == rank - 1;
    bool fits = rank <= PLUMB_MAX_RANK && (!is_chosen || chosen.count + skipped == rank);
    *out = (int_list){0};
    for (size_t axis = 0; fits && axis < rank; axis++) {
        int64_t own = port->shape.items[axis];
        int64_t size = is_chosen && axis >= skipped ? chosen.items[axis - skipped] : -1;
        bool is_batch = !axis && (from->to->max_batch_size || (own < 0 && size < 0 && rank > 1));
        own = is_batch ? 1 : own;
        fits = own < 0 || size < 0 || own == size;
        TRY(LIST_ADD(from->pool, out, MAX(own, size)));
    }
    if (fits)
        return NULL;
    bool is_fixed = is_chosen && !given && rank <= PLUMB_MAX_RANK;
    for (size_t axis = from->to->max_batch_size > 0; axis < rank; axis++)
        is_fixed &= port->shape.items[axis] >= 0;
    if (is_fixed) {
        observe_log(from->observer, PLUMB_LOG_WARNING,
                    "'%s' has no open size, so its --shape is not used", port->name);
        return sample_shape(from, port, &(int_list){port->shape.items + !!rank, rank - !!rank},
                            out);
    }
    /* What takes any rank declares one open axis. */
    if (rank == 1 && port->shape.items[0] < 0 && !from->to->max_batch_size) {
        *out = chosen;
        return NULL;
    }
    buffer text = {0};
    buffer_printf(&text, "'%s' is ", port->name);
    shape_text(&text, (int)MIN(rank, PLUMB_MAX_RANK), port->shape.items);
    buffer_puts(&text, ", which the shape ");
    shape_text(&text, (int)MIN(chosen.count, PLUMB_MAX_RANK), chosen.items);
    buffer_puts(&text, " does not fit; give that of one sample, and the batch with -b");
    return buffer_to_error(&text, PLUMB_INVALID);
}

bool shape_is_known(const target *to, const plumb_input_shape *shape)
{
    bool known = !shape->name;
    for (size_t i = 0; i < to->metadata->inputs.count; i++)
        known |= shape_is_for(shape, to->metadata->inputs.items[i]->name);
    return known;
}

plumb_error *samples_explain(const plumb_request_options *options, plumb_error *err)
{
    if (!err || plumb_error_code(err) != PLUMB_INVALID || options->inputs ||
        options->load_inputs.count || options->input_data.count)
        return err;
    plumb_error *longer =
        error_invalid("%s. The inputs were random: give real ones with --input-data, which takes "
                      "images too, or other sizes with --shape",
                      plumb_error_message(err));
    plumb_error_free(err);
    return longer;
}

/* perf_analyzer passes over these, and scripts rely on that. */
static void warn_of_unused_shapes(const sample_source *from)
{
    const plumb_input_options *options = generation_of(from);
    for (size_t i = 0; i < options->shape_count; i++)
        if (!shape_is_known(from->to, &options->shapes[i]))
            observe_log(from->observer, PLUMB_LOG_WARNING,
                        "'%s' has no input '%s', so that shape is not used",
                        from->to->metadata->name, options->shapes[i].name);
}

/* Inputs of one rank, such as ids and their mask, are taken to have the same open sizes. */
static int64_t guess_size(const wire_list *ports, const int_list *shapes, size_t index, size_t axis,
                          bool *is_guess)
{
    size_t rank = shapes[index].count;
    for (size_t i = 0; i < ports->count; i++)
        if (shapes[i].count == rank && ports->items[i]->shape.count == rank &&
            ports->items[i]->shape.items[axis] < 0 && shapes[i].items[axis] >= 0)
            return shapes[i].items[axis];
    *is_guess = true;
    return rank == 1 ? 1 : rank < 4 ? USUAL_LENGTH : axis == 1 ? USUAL_CHANNELS : USUAL_SIDE;
}

/* An engine takes only the sizes of its profiles: the least batch, and else what it was tuned for.
 */
static void follow_profile(const sample_source *from, const wire_tensor *port, int_list *shape)
{
    const engine_record *engine = from->graph ? from->graph->engine : NULL;
    if (!engine || !engine->profiles.count || generation_of(from)->shape_count)
        return;
    const profile_record *profile = &engine->profiles.items[0];
    for (size_t i = 0; i < profile->inputs.count; i++) {
        const input_bounds *b = &profile->inputs.items[i];
        if (b->values || b->count != (int)shape->count || strcmp(b->name, port->name) != 0)
            continue;
        for (size_t axis = from->to->max_batch_size > 0; axis < shape->count; axis++)
            shape->items[axis] =
                !axis && b->count > 1 ? MAX(b->sizes[BOUND_MIN][0], 1) : b->sizes[BOUND_OPT][axis];
    }
}

static plumb_error *choose_shapes(const sample_source *from, int_list **out)
{
    const wire_list *ports = &from->to->metadata->inputs;
    buffer guessed = {0};
    TRY(ARENA_NEW(from->pool, *out, ports->count));
    for (size_t i = 0; i < ports->count; i++) {
        TRY(sample_shape(from, ports->items[i], NULL, &(*out)[i]));
        follow_profile(from, ports->items[i], &(*out)[i]);
    }
    for (size_t i = 0; i < ports->count; i++) {
        int_list *shape = &(*out)[i];
        bool open = false;
        for (size_t axis = 0; axis < shape->count; axis++) {
            if (shape->items[axis] < 0)
                shape->items[axis] = guess_size(ports, *out, i, axis, &open);
        }
        for (size_t axis = shape->count > 1; open && axis < shape->count; axis++) {
            if (axis == (shape->count > 1))
                buffer_printf(&guessed, " --shape %s:", ports->items[i]->name);
            buffer_signed(&guessed, shape->items[axis]);
            buffer_puts(&guessed, axis + 1 < shape->count ? "," : "");
        }
    }
    if (guessed.size)
        observe_log(from->observer, PLUMB_LOG_WARNING,
                    "'%s' leaves sizes open, and the figures hold only for these; give your own:%s",
                    from->to->metadata->name, buffer_text(&guessed));
    buffer_free(&guessed);
    return NULL;
}

static plumb_error *draw_strings(const sample_source *from, twister *random, const int_list *shape,
                                 plumb_tensor **out)
{
    const char *fixed = from->options->string_data;
    size_t length = from->options->string_length, count, size;
    plumb_string *strings;
    plumb_tensor *letters;
    length = fixed ? 0 : length ? length : USUAL_STRING_LENGTH;
    TRY(shape_measure(PLUMB_STRING, (int)shape->count, shape->items, &count, &size));
    TRY(random_tensor(random, PLUMB_UINT8, 2, (int64_t[]){(int64_t)count, (int64_t)length}, 'a',
                      'z', &letters));
    TRY(tensor_keep(from->pool, letters));
    TRY(ARENA_NEW(from->pool, strings, count));
    for (size_t i = 0; i < count; i++)
        strings[i] =
            fixed ? (plumb_string){fixed, strlen(fixed)}
                  : (plumb_string){(const char *)letters->source.stored.data + i * length, length};
    return plumb_tensor_new(PLUMB_STRING, (int)shape->count, shape->items, strings, out);
}

static plumb_error *draw(const sample_source *from, twister *random, const wire_tensor *port,
                         const int_list *shape, bool zero, plumb_tensor **out)
{
    const plumb_input_options *options = generation_of(from);
    plumb_dtype dtype = datatype_of_name(port->datatype);
    plumb_input_range range = {NULL, 0, !zero};
    if (!dtype)
        return error_invalid("the server does not say of what type '%s' is; give samples with "
                             "--load-inputs",
                             port->name);
    for (size_t i = 0; !zero && i < options->range_count; i++)
        if (options->ranges[i].name ? strcmp(options->ranges[i].name, port->name) == 0
                                    : !range.name)
            range = options->ranges[i];
    return dtype == PLUMB_STRING ? draw_strings(from, random, shape, out)
                                 : random_tensor(random, dtype, (int)shape->count, shape->items,
                                                 range.low, range.high, out);
}

/* Whether clients send just what the graph takes. */
static bool graph_fits(const sample_source *from)
{
    const wire_list *ports = &from->to->metadata->inputs;
    bool fits = from->graph && from->graph->inputs.count == ports->count;
    for (size_t i = 0; fits && i < ports->count; i++) {
        const onnx_value *value = model_declaration(from->graph, ports->items[i]->name);
        const onnx_tensor_type *type = value && value->type ? value->type->tensor : NULL;
        fits = type && onnx_dtype(type->dtype) != PLUMB_STRING &&
               (!type->shape || type->shape->dims.count == ports->items[i]->shape.count);
    }
    return fits;
}

static plumb_error *generate_by_graph(const sample_source *from, const int_list *shapes,
                                      size_t count, sample_set *out)
{
    const wire_list *ports = &from->to->metadata->inputs;
    plumb_input_options options = *generation_of(from);
    plumb_input_shape *named;
    plumb_data *data;
    TRY(ARENA_NEW(from->pool, named, ports->count));
    for (size_t i = 0; i < ports->count; i++)
        named[i] =
            (plumb_input_shape){ports->items[i]->name, (int)shapes[i].count, shapes[i].items};
    options.shapes = named;
    options.shape_count = ports->count;
    options.iterations = count;
    options.infer = true;
    TRY(inputs_generate_in(from->pool, from->graph, &options, false, &data));
    for (size_t i = 0; i < count; i++)
        TRY(LIST_ADD(from->pool, &out->inputs, data->series.items[0].iterations.items[i]));
    return NULL;
}

static plumb_error *generate(const sample_source *from, bool zero, sample_set *out)
{
    const plumb_input_options *options = generation_of(from);
    const wire_list *ports = &from->to->metadata->inputs;
    size_t count = zero                  ? 1
                   : options->iterations ? MIN(options->iterations, MOST_SAMPLES)
                                         : USUAL_SAMPLES;
    int_list *shapes;
    twister random;
    TRY(choose_shapes(from, &shapes));
    if (!zero && graph_fits(from))
        return generate_by_graph(from, shapes, count, out);
    if (options->infer)
        return error_invalid(
            "--infer-inputs needs the graph that takes these inputs; name its ONNX "
            "file too, as in plumb bench model.onnx -u URL");
    twister_seed(&random, options->has_seed ? options->seed : 1);
    while (out->inputs.count < count) {
        plumb_tensors *sample;
        TRY(tensors_new_in(from->pool, &sample));
        for (size_t i = 0; i < ports->count; i++) {
            plumb_tensor *value;
            TRY(draw(from, &random, ports->items[i], &shapes[i], zero, &value));
            TRY(tensors_take(sample, ports->items[i]->name, value));
        }
        TRY(LIST_ADD(from->pool, &out->inputs, sample));
    }
    return NULL;
}

/* How many samples a saved batch holds. It is one if the model takes it only as a whole. */
static size_t rows_of(const target *to, const plumb_tensors *given)
{
    const wire_list *ports = &to->metadata->inputs;
    int64_t rows = -1;
    for (size_t i = 0; i < ports->count; i++) {
        const int_list *declared = &ports->items[i]->shape;
        const plumb_tensor *value = plumb_tensors_find(given, ports->items[i]->name);
        if (!value)
            continue;
        if (!value->rank || (size_t)value->rank != declared->count ||
            dtype_of(value->dtype)->bits < 8 || (rows >= 0 && rows != value->dims[0]) ||
            (!to->max_batch_size && declared->items[0] != 1))
            return 1;
        rows = value->dims[0];
    }
    return (size_t)MAX(rows, 1);
}

static plumb_error *add_rows(const sample_source *from, const plumb_tensors *given, sample_set *out)
{
    size_t rows = rows_of(from->to, given);
    for (size_t row = 0; row < rows && out->inputs.count < MOST_SAMPLES; row++) {
        plumb_tensors *sample;
        TRY(tensors_new_in(from->pool, &sample));
        for (size_t i = 0; i < given->names.count; i++) {
            const plumb_tensor *whole = given->values.items[i];
            bool divides = rows > 1 && whole->rank && (size_t)whole->dims[0] == rows;
            plumb_tensor *part = divides ? NULL : plumb_tensor_retain(whole);
            int64_t dims[PLUMB_MAX_RANK];
            memcpy(dims, whole->dims, (size_t)whole->rank * sizeof *dims);
            dims[0] = 1;
            if (divides)
                TRY(tensor_on_host(whole, whole->size / rows * row, whole->rank, dims, &part));
            TRY(tensors_take(sample, given->names.items[i], part));
        }
        TRY(LIST_ADD(from->pool, &out->inputs, sample));
    }
    return NULL;
}

static plumb_error *add_saved(const sample_source *from, sample_set *out)
{
    const plumb_request_options *options = from->options;
    plumb_data *data = (plumb_data *)options->inputs;
    const plumb_model unknown = {.inputs.count = from->to->metadata->inputs.count};
    if (!data)
        TRY(inputs_load(from->pool, options->load_inputs, &unknown, &data));
    if (graph_fits(from))
        TRY(inputs_fit_in(from->pool, from->graph, data, from->observer, &data));
    for (size_t i = 0; i < plumb_data_iteration_count(data, 0); i++)
        TRY(add_rows(from, plumb_data_iteration(data, 0, i), out));
    return NULL;
}

plumb_error *samples_make(const sample_source *from, sample_set *out)
{
    plumb_names files = from->options->input_data;
    span word = span_of(files.count == 1 ? files.items[0] : "");
    bool saved = from->options->inputs || from->options->load_inputs.count;
    *out = (sample_set){0};
    warn_of_unused_shapes(from);
    if (saved && files.count)
        return error_invalid("give either --load-inputs or --input-data, not both");
    if (saved)
        TRY(add_saved(from, out));
    else if (!files.count || span_is_word(word, "random") || span_is_word(word, "zero"))
        return generate(from, span_is_word(word, "zero"), out);
    for (size_t i = 0; i < files.count; i++)
        TRY(plumb_error_wrap(input_data_read(from, files.items[i], out), "reading %s",
                             files.items[i]));
    if (out->outputs.count && out->outputs.count != out->inputs.count)
        return error_invalid("there is validation_data for %zu of %zu steps; give it for each",
                             out->outputs.count, out->inputs.count);
    return out->inputs.count ? NULL
                             : error_invalid("the inputs hold no sample, so nothing can be sent");
}

static plumb_error *stack(const tensors_list *all, size_t first, size_t rows, const char *name,
                          plumb_tensor **out)
{
    const plumb_tensor *lead = plumb_tensors_find(all->items[first], name);
    int64_t dims[PLUMB_MAX_RANK];
    uint8_t *next;
    for (size_t k = 0; k < rows; k++) {
        const plumb_tensor *part = plumb_tensors_find(all->items[(first + k) % all->count], name);
        if (!part || !part->rank || part->dtype != lead->dtype || !tensor_same_shape(part, lead))
            return error_invalid(
                "the samples of a batch must all have '%s', in one shape; give -b 1", name);
        TRY(plumb_tensor_data(part, &(const void *){NULL}));
    }
    memcpy(dims, lead->dims, (size_t)lead->rank * sizeof *dims);
    dims[0] *= (int64_t)rows;
    /* Strings stay the samples' own, which are in the same arena. */
    TRY(tensor_alloc(lead->dtype, lead->rank, dims, out, &next));
    for (size_t k = 0; k < rows && lead->size; k++) {
        span bytes = {NULL, lead->size};
        plumb_error_free(
            plumb_tensor_data(plumb_tensors_find(all->items[(first + k) % all->count], name),
                              (const void **)&bytes.data));
        cursor_take((void *)&next, bytes);
    }
    return NULL;
}

plumb_error *tensors_stack(arena *pool, const tensors_list *all, size_t first, size_t rows,
                           plumb_tensors **out)
{
    const name_list *names = &all->items[first]->names;
    TRY(tensors_new_in(pool, out));
    for (size_t i = 0; i < names->count; i++) {
        plumb_tensor *joined;
        TRY(stack(all, first, rows, names->items[i], &joined));
        TRY(tensors_take(*out, names->items[i], joined));
    }
    return NULL;
}

plumb_error *samples_batch(arena *pool, const target *to, const sample_set *single, size_t rows,
                           sample_set *out)
{
    const wire_list *ports = &to->metadata->inputs;
    bool open = !to->config;
    for (size_t i = 0; i < ports->count; i++)
        open &= ports->items[i]->shape.count && ports->items[i]->shape.items[0] < 0;
    *out = rows == 1 ? *single : (sample_set){.times = single->times};
    if (rows > MAX(to->max_batch_size, 1) && !open)
        return error_invalid(to->max_batch_size
                                 ? "-b is %zu, and '%s' has a max_batch_size of %zu"
                                 : "-b is %zu, and '%s' takes one sample in each request",
                             rows, to->metadata->name, to->max_batch_size);
    for (size_t first = 0; rows > 1 && first < single->inputs.count; first += rows) {
        plumb_tensors *joined;
        TRY(tensors_stack(pool, &single->inputs, first, rows, &joined));
        TRY(LIST_ADD(pool, &out->inputs, joined));
        if (!single->outputs.count)
            continue;
        TRY(tensors_stack(pool, &single->outputs, first, rows, &joined));
        TRY(LIST_ADD(pool, &out->outputs, joined));
    }
    return NULL;
}
