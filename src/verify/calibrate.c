/* A first pass over the inputs finds each tensor's largest magnitude. A percentile and entropy take
 * a second, for a histogram up to that, so no tensor is kept and the order of the inputs is of no
 * account. */
#include "verify/calibrate.h"

#include <math.h>
#include <unistd.h>

#include "base/text.h"
#include "format/calibration.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "verify/feed.h"
#include "verify/stopped.h"

enum { BINS = 2048, LEVELS = 128, MOST_OUTPUTS = 512, BUNDLE = 64 };

static const char *const methods[] = {"max", "percentile", "entropy"};

typedef struct {
    double largest;
    double bins[BINS];
} magnitudes;

typedef struct {
    arena pool;
    const runner_registry *registry;
    plumb_precision_options options;
} calibrator;

static const char *method_of(const plumb_precision_options *options)
{
    return methods[MIN((size_t)options->calibration, COUNT_OF(methods) - 1)];
}

static plumb_error *take_tensor(const plumb_tensor *tensor, bool second_pass, magnitudes *m)
{
    double values[TENSOR_BLOCK], to_bin = m->largest > 0 ? BINS / m->largest : 0;
    for (size_t done = 0; done < tensor->count; done += TENSOR_BLOCK) {
        size_t count = MIN(tensor->count - done, TENSOR_BLOCK);
        if (!tensor_block_doubles(tensor, done, count, values))
            return error_damaged_tensor();
        for (size_t i = 0; i < count; i++) {
            double size = fabs(values[i]);
            if (!isfinite(size))
                return error_invalid("it holds NaN or an infinity on these inputs; give real ones, "
                                     "or leave its node out with --keep");
            if (!second_pass)
                m->largest = MAX(m->largest, size);
            else if (size >
                     0) /* Zero is exact at any scale, and after a Relu would outweigh the rest. */
                m->bins[(size_t)MIN(size * to_bin, BINS - 1)]++;
        }
    }
    return NULL;
}

static plumb_error *take_iteration(plumb_runner *runner, const plumb_tensors *inputs,
                                   plumb_names names, plumb_names as_given, bool second_pass,
                                   magnitudes *all)
{
    arena pool = {0};
    plumb_tensors *outputs;
    plumb_error *err = runner_run_once(&pool, runner, inputs, &outputs);
    for (size_t i = 0; i < names.count && !err; i++) {
        const plumb_tensor *tensor = plumb_tensors_find(outputs, as_given.items[i]);
        err = tensor ? take_tensor(tensor, second_pass, &all[i])
                     : error_invalid("the runner did not give it");
        err = plumb_error_wrap(err, "tensor '%s'", names.items[i]);
    }
    arena_free(&pool);
    return err;
}

static size_t percentile_bins(const magnitudes *m, double quantile)
{
    double total = 0, below = 0;
    size_t kept = 0;
    for (size_t i = 0; i < BINS; i++)
        total += m->bins[i];
    while (kept < BINS && (!kept || below < quantile * total))
        below += m->bins[kept++];
    return kept;
}

/* The Kullback-Leibler divergence from the histogram, with what lies past `kept` bins put into the
 * last, to those bins merged into the levels that int8 has. */
static double divergence(const magnitudes *m, size_t kept, double total, double clipped)
{
    double sum = 0;
    for (size_t level = 0; level < LEVELS; level++) {
        size_t from = level * kept / LEVELS, to = (level + 1) * kept / LEVELS;
        double mass = 0, used = 0;
        for (size_t i = from; i < to; i++) {
            mass += m->bins[i];
            used += m->bins[i] > 0 || (i + 1 == kept && clipped > 0);
        }
        for (size_t i = from; i < to; i++) {
            double p = (m->bins[i] + (i + 1 == kept ? clipped : 0)) / total;
            sum += p > 0 ? p * log(p / (mass / used / (total - clipped))) : 0;
        }
    }
    return sum;
}

static size_t entropy_bins(const magnitudes *m)
{
    double total = 0, clipped = 0, least = INFINITY;
    size_t best = BINS;
    for (size_t i = 0; i < BINS; i++)
        total += m->bins[i];
    /* With few samples, a histogram that is cut down to one bin would match itself perfectly. */
    for (size_t kept = BINS; kept >= LEVELS && clipped <= total / 100; kept--) {
        double distance = divergence(m, kept, total, clipped);
        if (distance < least) {
            least = distance;
            best = kept;
        }
        clipped += m->bins[kept - 1];
    }
    return best;
}

static plumb_error *open_runner(calibrator *c, const plumb_model *model, plumb_runner **out)
{
    plumb_error *err = runner_open_in(&c->pool, c->registry, "onnxrt:opt=none,mem_pattern=0", model,
                                      c->options.runner_options, out);
    if (!err || error_ends_check(err))
        return err;
    plumb_error_free(err);
    return runner_open_in(&c->pool, c->registry, "ref", model, c->options.runner_options, out);
}

static plumb_error *add_bundle(editor *e, arena *pool, plumb_names names, name_list *bundles,
                               name_list *as_given)
{
    op_slot *parts[BUNDLE], *bundle;
    const char *base = arena_printf(&e->pool, "calibrated_%zu", bundles->count);
    TRY(base ? editor_slot(e, e->program->main, base, "", &bundle) : error_no_memory());
    for (size_t i = 0; i < names.count; i++) {
        const char *part = arena_printf(pool, "%s[%zu]", bundle->name, i);
        TRY(part ? LIST_ADD(pool, as_given, part) : error_no_memory());
        TRY(editor_find(e, names.items[i], &parts[i]));
    }
    TRY(editor_step(e, e->program->main, "SequenceConstruct", parts, names.count, bundle,
                    &(op_step *){NULL}));
    const char *name = arena_string(pool, bundle->name);
    return name ? LIST_ADD(pool, bundles, name) : error_no_memory();
}

/* ONNX Runtime's time grows with the square of a model's outputs, so many tensors leave it in
 * sequences, at the cost of a copy. *as_given has their names among a run's outputs. */
static plumb_error *mark_tensors(editor *e, arena *pool, plumb_model *model, plumb_names names,
                                 plumb_names *as_given)
{
    plumb_marks marks = {sizeof marks, .names = *as_given = names};
    name_list bundles = {0}, parts = {0};
    if (names.count > MOST_OUTPUTS) {
        TRY(editor_open(e, model));
        for (size_t i = 0; i < names.count; i += BUNDLE)
            TRY(add_bundle(e, pool, (plumb_names){names.items + i, MIN(names.count - i, BUNDLE)},
                           &bundles, &parts));
        TRY(editor_commit(e, false));
        marks.names = names_of(&bundles);
        *as_given = names_of(&parts);
    }
    return plumb_model_mark_outputs(model, &marks);
}

static plumb_error *measure(calibrator *c, const plumb_model *model, plumb_names names,
                            float *scales)
{
    const plumb_precision_options *o = &c->options;
    plumb_model *marked;
    plumb_runner *runner;
    plumb_data *inputs;
    plumb_names as_given;
    magnitudes *all;
    editor e = {0};
    TRY(model_copy_in(&c->pool, model, &marked));
    plumb_error *err = mark_tensors(&e, &c->pool, marked, names, &as_given);
    arena_free(&e.pool);
    TRY(err);
    TRY(inputs_fit_in(&c->pool, marked, o->inputs, o->observer, &inputs));
    TRY(ARENA_NEW(&c->pool, all, names.count));
    TRY(open_runner(c, marked, &runner));
    size_t count = plumb_data_iteration_count(inputs, 0), total = count * (o->calibration ? 2 : 1);
    for (size_t i = 0; i < total; i++) {
        observe_progress(o->observer, "Calibrating", i, total);
        TRY(plumb_error_wrap(take_iteration(runner, plumb_data_iteration(inputs, 0, i % count),
                                            names, as_given, i >= count, all),
                             "iteration %zu", i % count));
    }
    for (size_t i = 0; i < names.count; i++) {
        size_t kept = o->calibration == PLUMB_CALIBRATE_ENTROPY ? entropy_bins(&all[i]) : BINS;
        if (o->calibration == PLUMB_CALIBRATE_PERCENTILE)
            kept = percentile_bins(&all[i], o->quantile > 0 ? o->quantile : 0.9999);
        float scale = (float)(all[i].largest * (double)kept / BINS / (LEVELS - 1));
        scales[i] = scale > 0x1p-126F ? scale : 1;
    }
    observe_log(o->observer, PLUMB_LOG_INFO, "Calibrated %zu tensor%s by %s, on %zu iteration%s",
                names.count, text_plural(names.count), method_of(o), count, text_plural(count));
    return NULL;
}

static plumb_error *take_from_cache(calibrator *c, plumb_names names, float *scales)
{
    calibration_cache cache;
    TRY(calibration_read(&c->pool, c->options.calibration_cache, &cache));
    for (size_t i = 0; i < names.count; i++) {
        size_t place = map_get(&cache.places, names.items[i]);
        if (place == NOT_FOUND)
            return error_invalid("it has no scale for '%s', so it is for another model or other "
                                 "kept nodes; remove it to calibrate again",
                                 names.items[i]);
        scales[i] = cache.scales.items[place];
    }
    observe_log(
        c->options.observer, c->options.inputs ? PLUMB_LOG_WARNING : PLUMB_LOG_INFO,
        "The scales come from %s (by %s), and not from any inputs; remove it to calibrate again",
        c->options.calibration_cache, cache.method);
    return NULL;
}

static plumb_error *calibrate(void *context, const plumb_model *model, plumb_names names,
                              float *scales)
{
    calibrator *c = context;
    const char *cache = c->options.calibration_cache;
    if ((unsigned)c->options.calibration >= COUNT_OF(methods) ||
        !(c->options.quantile >= 0 && c->options.quantile <= 1))
        return error_invalid(
            "the calibration must be max, percentile or entropy, and a quantile from 0 to 1");
    if (cache && access(cache, F_OK) == 0)
        return plumb_error_wrap(take_from_cache(c, names, scales), "reading %s", cache);
    if (!c->options.inputs)
        return error_invalid(
            "int8 needs inputs to calibrate on, or a calibration cache that exists");
    TRY(plumb_error_wrap(measure(c, model, names, scales), "calibrating"));
    return cache ? plumb_error_wrap(calibration_write(cache, method_of(&c->options), names, scales),
                                    "saving %s", cache)
                 : NULL;
}

plumb_error *calibrate_with(const runner_registry *registry, const plumb_model *model,
                            const plumb_precision_options *options, plumb_names tensors,
                            float *scales)
{
    calibrator c = {.registry = registry, .options = *options};
    plumb_error *err = calibrate(&c, model, tensors, scales);
    arena_free(&c.pool);
    return err;
}

plumb_error *lower_with(const runner_registry *registry, const plumb_model *model,
                        const plumb_precision_options *options, plumb_model **out)
{
    calibrator c = {.registry = registry};
    *out = NULL;
    TRY(options_copy(&c.options, sizeof c.options, options));
    if (c.options.dtype == PLUMB_FLOAT16 || c.options.dtype == PLUMB_BFLOAT16)
        return model_to_half(model, &c.options, NULL, out);
    if (c.options.dtype != PLUMB_INT8)
        return error_invalid("a model can be lowered to float16, bfloat16 or int8, and not to %s",
                             plumb_dtype_name(c.options.dtype));

    plumb_error *err = model_to_int8(model, &(quantizing){&c.options, calibrate, &c}, out);
    arena_free(&c.pool);
    return err;
}

typedef struct {
    const runner_registry *registry;
    const plumb_data *inputs;
    const plumb_runner_options *running;
} calibration_source;

/* A model that is quantized already says itself where int8 is wanted. */
static plumb_error *quantize(const void *context, const plumb_model *model,
                             plumb_precision_options *options, plumb_model **out)
{
    const calibration_source *source = context;
    const node_list *nodes = &model->proto->graph->nodes;
    for (size_t i = 0; i < nodes->count; i++)
        if (strcmp(nodes->items[i]->op, "QuantizeLinear") == 0)
            return model_copy(model, model->proto, out);
    options->inputs = source->inputs;
    options->runner_options = source->running;
    return lower_with(source->registry, model, options, out);
}

plumb_error *runner_lower_model(arena *pool, const runner_registry *registry, runner_spec *spec,
                                const plumb_data *inputs, const plumb_runner_options *running,
                                const plumb_model **model)
{
    calibration_source source = {registry, inputs, running};
    return runner_choose_model(pool, spec, running->observer, &(quantizer){quantize, &source},
                               model);
}
