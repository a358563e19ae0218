/* What a pipe changes in a model before it runs: normalising, and precision. */
#include <math.h>

#include "base/path.h"
#include "base/text.h"
#include "graph/build.h"
#include "pipe/model.h"
#include "tensor/transform.h"
#include "verify/calibrate.h"
#include "verify/feed.h"
#include "verify/result.h"
#include "verify/rewrite.h"
#include "verify/stopped.h"

enum { CHANNELS = 3 };

static plumb_error *read_channels(const pipe_model *s, const char *key, double *out)
{
    const char *text = pipe_model_option(s, key);
    name_list parts;
    TRY(setting_split(s->pool, text, ',', &parts));
    bool fine = parts.count == CHANNELS;
    for (size_t i = 0; fine && i < CHANNELS; i++) {
        long double number = 0;
        fine = text_to_number(parts.items[i], &number) && number > 1.00001L && isfinite(number);
        out[i] = (double)number;
    }
    return fine ? NULL
                : error_invalid("%s is '%s', and must be three numbers on the scale of 0 to 255, "
                                "each above 1; multiply torchvision's by 255",
                                key, text);
}

/* 0 if none can be. */
static int channel_axis(const model_range *range)
{
    const model_input *input = range->inputs;
    if (range->count != 1 || input->rank != 4 || dtype_of(input->dtype)->kind != KIND_FLOAT)
        return 0;
    for (int axis = 1; axis <= 3; axis += 2)
        if (input->min[axis] == CHANNELS && input->max[axis] == CHANNELS)
            return axis;
    return 0;
}

/* Adds `to = op(from, the key's numbers)` ahead of all nodes. */
static plumb_error *prepend(const pipe_model *s, plumb_model *model, const char *op,
                            const char *key, const char *from, const char *to)
{
    const model_input *input = s->ranges.items->inputs;
    onnx_graph *graph = model->proto->graph;
    const char *name = arena_printf(&model->pool, "plumb/%s", key);
    int64_t dims[4] = {1, 1, 1, 1};
    double numbers[CHANNELS];
    plumb_tensor *values;
    onnx_tensor *weight;
    onnx_node *node;
    uint8_t *bytes;
    dims[channel_axis(s->ranges.items)] = CHANNELS;
    TRY(name ? read_channels(s, key, numbers) : error_no_memory());
    TRY(tensor_alloc(input->dtype, 4, dims, &values, &bytes));
    TRY(tensor_keep(&model->pool, values));
    elements_from_double(input->dtype, numbers, CHANNELS, bytes);
    TRY(weight_new(model, name, values, &weight));
    TRY(LIST_ADD(&model->pool, &graph->initializers, weight));
    TRY(node_new(model, op, name, &node));
    TRY(LIST_ADD(&model->pool, &node->inputs, from));
    TRY(LIST_ADD(&model->pool, &node->inputs, name));
    TRY(LIST_ADD(&model->pool, &node->outputs, to));
    TRY(LIST_ADD(&model->pool, &graph->nodes, node));
    memmove((void *)(graph->nodes.items + 1), (void *)graph->nodes.items,
            (graph->nodes.count - 1) * sizeof(onnx_node *));
    graph->nodes.items[0] = node;
    return NULL;
}

static plumb_error *normalise(const pipe_model *s, const plumb_model **model)
{
    bool centres = pipe_model_option(s, "mean"), scales = pipe_model_option(s, "std");
    const char *raw = "plumb/pixels", *between = "plumb/centred";
    plumb_model *copy;
    if (!centres && !scales)
        return NULL;
    if (!channel_axis(s->ranges.items))
        return error_invalid(
            "mean and std need a model with one floating-point input, of four axes "
            "and three channels");
    if (map_has(&(*model)->value_places, raw))
        return error_invalid("the model has a mean or std in front already; remove those keys");
    TRY(model_copy_in(s->pool, *model, &copy));
    onnx_value *input = copy->inputs.items[0];
    if (scales)
        TRY(prepend(s, copy, "Div", "std", centres ? between : raw, input->name));
    if (centres)
        TRY(prepend(s, copy, "Sub", "mean", raw, scales ? between : input->name));
    input->name = raw;
    *model = copy;
    return model_index(copy);
}

/* Gives the nodes whose names hold one of the key's parts that type. */
static plumb_error *set_node_precision(const pipe_model *s, const char *key, runner_spec *spec)
{
    const node_list *nodes = &s->model->proto->graph->nodes;
    const char *type = strrchr(key, ':') + 1;
    name_list parts = {0}, held = {0};
    buffer text = {0};
    if (pipe_model_option(s, key))
        TRY(setting_split(s->pool, pipe_model_option(s, key), ',', &parts));
    for (size_t p = 0; p < parts.count; p++) {
        size_t before = held.count;
        for (size_t i = 0; i < nodes->count && *parts.items[p]; i++) {
            const onnx_node *node = nodes->items[i];
            const char *name = node->name && *node->name ? node->name
                               : node->outputs.count     ? node->outputs.items[0]
                                                         : "";
            if (!strstr(name, parts.items[p]))
                continue;
            const char *word = arena_printf(s->pool, "%s:%s", name, type);
            TRY(word ? spec_add_default(s->pool, spec, "layer_precision", word)
                     : error_no_memory());
            TRY(LIST_ADD(s->pool, &held, name));
        }
        if (held.count == before)
            return error_refused("%s has '%s', which is in no node's name; `plumb inspect model "
                                 "--show layers` lists them",
                                 key, parts.items[p]);
    }
    text_list(&text, names_of(&held), 16);
    if (held.count)
        observe_log(s->setup->observer, PLUMB_LOG_INFO, "%s holds %s", key, buffer_text(&text));
    buffer_free(&text);
    return NULL;
}

static void release_value(void *value)
{
    plumb_value_free(value);
}

/* A file's arrays are taken as a request's are. */
static plumb_error *add_calibration_file(const pipe_model *s, const plumb_model *model,
                                         const model_range *range, const char *path, plumb_data *to)
{
    const plumb_tensors *given;
    plumb_value **items;
    sample_input *inputs;
    plumb_tensors *fed;
    plumb_data *file;
    TRY(data_load_in(s->pool, path, PLUMB_DATA_INPUTS, &file));
    for (size_t k = 0; (given = plumb_data_iteration(file, 0, k)); k++) {
        TRY(ARENA_NEW(s->pool, items, given->names.count));
        TRY(ARENA_NEW(s->pool, inputs, range->count));
        for (size_t i = 0; i < given->names.count; i++) {
            const plumb_tensor *named =
                i < range->count ? plumb_tensors_find(given, range->inputs[i].name) : NULL;
            items[i] = plumb_value_of_tensor(named ? named : given->values.items[i]);
        }
        plumb_value *data = plumb_value_of_list(items, given->names.count);
        TRY(data ? arena_own(s->pool, release_value, data) : error_no_memory());
        TRY(sample_read(s->pool, range, NULL, data, inputs));
        TRY(data_next_iteration(to, &fed));
        for (size_t i = 0; i < range->count; i++) {
            plumb_tensor *tensor = NULL;
            TRY(samples_join((const sample_input *[]){inputs}, 1, i, range->inputs[i].dtype,
                             &tensor));
            TRY(tensors_take(fed, model->input_names.items[i], tensor));
        }
    }
    return NULL;
}

static plumb_error *read_calibration(const pipe_model *s, const plumb_model *model,
                                     plumb_data **out)
{
    const char *folder = pipe_model_option(s, "calibrate_input");
    name_list files = {0};
    model_range range;
    *out = NULL;
    if (!folder)
        return NULL;
    TRY(path_glob(s->pool, folder, "*.[nN][pP][yYzZ]", &files));
    if (!files.count)
        return error_refused(
            "calibrate_input is '%s', which holds no .npy or .npz file; Plumb reads "
            "no pickles, so save each .pt tensor with numpy.save",
            folder);
    TRY(ranges_join(s, &range));
    TRY(data_new_in(s->pool, PLUMB_DATA_INPUTS, out));
    TRY(plumb_data_add_series(*out, "calibration"));
    for (size_t i = 0; i < files.count; i++)
        TRY(plumb_error_wrap(add_calibration_file(s, model, &range, files.items[i], *out),
                             "calibrating on %s", files.items[i]));
    return NULL;
}

static bool is_quantized(const plumb_model *model)
{
    const node_list *nodes = &model->proto->graph->nodes;
    bool found = false;
    for (size_t i = 0; i < nodes->count; i++)
        found |= nodes->items[i]->op && strcmp(nodes->items[i]->op, "DequantizeLinear") == 0;
    return found;
}

plumb_error *pipe_model_precision(const pipe_model *s, const char **out)
{
    enum { FP32, FP16, BF16, INT8, BEST };
    static const char *const names[] = {"fp32", "fp16", "bf16", "int8", "best"};
    const char *asked = pipe_model_option(s, "precision");
    bool calibrates =
        pipe_model_option(s, "calibrate_input") || pipe_model_option(s, "calibrate_cache");
    size_t i = 0;
    while (asked && i < COUNT_OF(names) && !names_match(asked, names[i]))
        i++;
    if (i == COUNT_OF(names))
        return error_invalid("precision is '%s', and must be fp32, fp16, bf16, int8 or best",
                             asked);
    *out = i == FP32 ? NULL : names[i];
    if (i < INT8 && calibrates)
        return error_invalid(
            "calibrate_input and calibrate_cache are for precision int8; set that");
    if (i >= INT8 && is_quantized(s->model))
        *out = NULL;
    else if (i == BEST)
        *out = calibrates ? "int8" : s->memory ? "fp16" : NULL;
    else if (i == INT8 && !calibrates)
        return error_invalid("precision int8 needs calibrate_input, a folder of .npy samples");
    return NULL;
}

/* The key's inputs, or else a few of those for calibrating, or else NULL. */
static plumb_error *choose_real_inputs(const pipe_model *s, const plumb_model *model,
                                       const plumb_data *samples, plumb_data **out)
{
    enum { MOST_SAMPLES = 4 };
    const char *path = pipe_model_option(s, "load_inputs");
    *out = NULL;
    if (path || !samples)
        return path ? inputs_load(s->pool, (plumb_names){&path, 1}, model, out) : NULL;
    TRY(data_new_in(s->pool, PLUMB_DATA_INPUTS, out));
    for (size_t i = 0; i < MIN(plumb_data_iteration_count(samples, 0), MOST_SAMPLES); i++)
        TRY(plumb_data_add_iteration(*out, plumb_data_iteration(samples, 0, i)));
    return NULL;
}

static plumb_error *compare_lowered(const pipe_model *s, const plumb_model *exact,
                                    const plumb_model *lowered, plumb_verify_options options,
                                    int64_t size, plumb_result **out)
{
    const plumb_input_range pixels = {NULL, 0, 255};
    plumb_input_options inputs;
    model_range all;
    TRY(ranges_join(s, &all));
    if (exact != s->model)
        all.inputs->name = exact->input_names.items[0];
    TRY(range_input_options(s->pool, &all, size, false, &inputs));
    inputs.float_range = exact != s->model ? &pixels : NULL;
    options.input_options = &inputs;
    return verify_runner(s->registry, exact, lowered, NULL, &options, out);
}

static plumb_error *judge_lowered(const pipe_model *s, const plumb_result *result, const char *type,
                                  bool real)
{
    const tensor_row *row = result_first_mismatch(result);
    buffer text = {0};
    if (row)
        return error_refused("in %s the output '%s' is off by up to %.3g on %s inputs, which is "
                             "too far from the original's. %s"
                             "`plumb debug precision` finds the nodes for precision::fp32, and "
                             "verify=0 goes without this check",
                             type, row->summary.name, row->summary.max_abs_diff,
                             real ? "the given" : "random",
                             real ? "" : "Real ones go in load_inputs; ");
    unchecked_tell(&result->unchecked, &text);
    observe_log(s->setup->observer, text.size ? PLUMB_LOG_WARNING : PLUMB_LOG_INFO,
                "%s is lowered to %s, and verified on %s inputs%s%s", s->model->path, type,
                real ? "the given" : "random", text.size ? ". Not checked: " : "",
                buffer_text(&text));
    buffer_free(&text);
    return NULL;
}

/* As `plumb convert` does, on the reference. */
static plumb_error *verify_lowered(const pipe_model *s, const plumb_model *exact,
                                   const plumb_model *lowered, const char *type,
                                   const plumb_data *samples)
{
    plumb_runner_options running = {sizeof running, .stop = s->stop};
    plumb_verify_options options = {sizeof options, .runner_options = &running,
                                    .lowered_to = strcmp(type, "int8") == 0   ? PLUMB_INT8
                                                  : strcmp(type, "bf16") == 0 ? PLUMB_BFLOAT16
                                                                              : PLUMB_FLOAT16};
    plumb_result *result = NULL;
    TRY(choose_real_inputs(s, exact, samples, (plumb_data **)&options.inputs));
    plumb_error *err = compare_lowered(s, exact, lowered, options, CHECKED_SIZE, &result);
    if (err && !error_ends_check(err) && !options.inputs) {
        plumb_error_free(err);
        err = compare_lowered(s, exact, lowered, options, INT32_MAX, &result);
    }
    if (err && plumb_error_code(err) == PLUMB_UNSUPPORTED) {
        observe_log(s->setup->observer, PLUMB_LOG_WARNING,
                    "%s is lowered to %s and not verified: %s", s->model->path, type,
                    plumb_error_message(err));
        plumb_error_free(err);
        return NULL;
    }
    TRY(plumb_error_wrap(err, "verifying it in %s (verify=0 skips that)", type));
    err = judge_lowered(s, result, type, options.inputs);
    plumb_result_free(result);
    return err;
}

plumb_error *pipe_model_edit(const pipe_model *s, const plumb_model **out)
{
    static const char *const node_keys[] = {NODE_PRECISION_KEYS};
    plumb_runner_options running = {sizeof running, .observer = s->setup->observer, s->stop};
    const char *precision = NULL, *cache = pipe_model_option(s, "calibrate_cache");
    plumb_data *samples = NULL;
    runner_spec spec = {"model"};
    *out = s->model;
    TRY(normalise(s, out));
    TRY(pipe_model_precision(s, &precision));
    for (size_t i = 0; i < COUNT_OF(node_keys); i++)
        TRY(set_node_precision(s, node_keys[i], &spec));
    if (precision)
        TRY(spec_add_default(s->pool, &spec, "precision", precision));
    if (precision && strcmp(precision, "int8") == 0)
        TRY(read_calibration(s, *out, &samples));
    if (cache)
        TRY(spec_add_default(s->pool, &spec, "calibration_cache", cache));
    const plumb_model *exact = *out;
    TRY(runner_lower_model(s->pool, s->registry, &spec, samples, &running, out));
    bool lowers = precision || pipe_model_option(s, "precision::fp16") ||
                  pipe_model_option(s, "precision::output::fp16");
    if (!lowers || setting_is_off(pipe_model_option(s, "verify")))
        return NULL;
    return verify_lowered(s, exact, *out, precision ? precision : "fp16", samples);
}
