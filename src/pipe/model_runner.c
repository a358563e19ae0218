/* Choosing and opening the runner of a pipe's model. */
#include <inttypes.h>
#include <unistd.h>

#include "base/parallel.h"
#include "engine/naming.h"
#include "pipe/model.h"
#include "pipe/placement.h"
#include "runner/locate.h"
#include "runner/tensorrt.h"

static const char *const editing_keys[] = {EDITING_KEYS};

static plumb_error *try_runner(const pipe_model *s, const char *text, int64_t gpu,
                               runner_choice *out)
{
    int64_t threads = MAX(parallel_cores() / (int64_t)s->setup->instances, 1);
    *out = (runner_choice){0};
    TRY(spec_parse(s->pool, text, &out->spec));
    if (spec_get(&out->spec, "model") || spec_get(&out->spec, "precision"))
        return error_invalid("give model and precision as keys of the node, and not in `runner`");
    TRY(runner_is_engine(s->pool, out->spec.name, &out->builds));
    TRY(setting_to_integer("threads", pipe_model_option(s, "threads"), 1, 1024, &threads));
    TRY(place_on_threads(s->pool, &out->spec, threads));
    TRY(place_on_gpu(s->pool, &out->spec, gpu));
    return out->builds ? engine_find_site(s->pool, &out->spec, s->model, &out->site) : NULL;
}

static plumb_error *choose_runner(const pipe_model *s, runner_choice *out)
{
    const char *named = pipe_model_option(s, "runner"), *cpu = NULL;
    int64_t gpu = NO_GPU;
    TRY(setting_to_integer("device_id", pipe_model_option(s, "device_id"), NO_GPU, 1023, &gpu));
    if (named || s->model->engine)
        return try_runner(s, named ? named : "engine", gpu, out);
    plumb_error *err = try_runner(s, "cuda", gpu, out);
    if (!err) {
        out->may_be_tensorrt = true;
        return NULL;
    }
    if (gpu != NO_GPU)
        return plumb_error_wrap(
            err, "device_id is %" PRId64 ", and only without it is the CPU used", gpu);
    if (plumb_error_code(err) != PLUMB_NOT_INSTALLED)
        return err;
    /* Its remedy, which follows a semicolon, is one for the command line. */
    observe_log(s->setup->observer, PLUMB_LOG_INFO, "No GPU is used: %.*s",
                (int)strcspn(plumb_error_message(err), ";"), plumb_error_message(err));
    plumb_error_free(err);
    TRY(device_locate(s->pool, "cpu", &cpu));
    return try_runner(s, cpu ? "cpu" : "onnxrt", gpu, out);
}

static bool same_range(const model_range *a, const model_range *b)
{
    bool same = true;
    for (size_t i = 0; i < a->count; i++) {
        size_t size = (size_t)a->inputs[i].rank * sizeof(int64_t);
        same &= memcmp(a->inputs[i].min, b->inputs[i].min, size) == 0 &&
                memcmp(a->inputs[i].max, b->inputs[i].max, size) == 0;
    }
    return same;
}

static plumb_error *add_profile(const pipe_model *s, const model_range *range, size_t number,
                                runner_spec *spec)
{
    static const char *const bounds[] = {"min", "opt", "max"};
    for (size_t b = 0; b < COUNT_OF(bounds); b++) {
        for (size_t i = 0; i < range->count; i++) {
            const model_input *input = &range->inputs[i];
            buffer text = {0};
            spec_add_shape(&text, s->input_names.items[i], input->rank,
                           b ? input->max : input->min);
            plumb_option option = {arena_printf(s->pool, "%s%zu", bounds[b], number),
                                   buffer_finish(&text, s->pool)};
            if (!option.key || !option.value)
                return error_no_memory();
            if (input->rank)
                TRY(LIST_ADD(s->pool, &spec->options, option));
        }
    }
    return NULL;
}

/* One for each range, tuned for its max. A run takes the first that holds it, so the smallest lead.
 */
static plumb_error *add_profiles(const pipe_model *s, runner_spec *spec)
{
    LIST(const model_range *) distinct = {0};
    for (size_t r = 0; r < s->ranges.count; r++) {
        const model_range *range = &s->ranges.items[r];
        size_t at = 0;
        while (at < distinct.count && !same_range(distinct.items[at], range))
            at++;
        if (at < distinct.count)
            continue;
        TRY(LIST_ADD(s->pool, &distinct, range));
        for (; at > 0 && distinct.items[at - 1]->max > range->max; at--)
            distinct.items[at] = distinct.items[at - 1];
        distinct.items[at] = range;
    }
    for (size_t i = 0; i < distinct.count; i++)
        TRY(add_profile(s, distinct.items[i], i, spec));
    return NULL;
}

static plumb_error *add_tensorrt_profile(const pipe_model *s, runner_spec *spec)
{
    static const char *const keys[] = {TENSORRT_PROFILE_KEYS};
    model_range all;
    TRY(ranges_join(s, &all));
    for (size_t b = 0; b < COUNT_OF(keys); b++) {
        buffer text = {0};
        for (size_t i = 0; i < all.count; i++) {
            buffer_puts(&text, i ? "," : "");
            spec_add_shape(&text, s->input_names.items[i], all.inputs[i].rank,
                           b ? all.inputs[i].max : all.inputs[i].min);
        }
        const char *value = buffer_finish(&text, s->pool);
        TRY(value ? spec_add_default(s->pool, spec, keys[b], value) : error_no_memory());
    }
    return NULL;
}

static plumb_error *open_runner(pipe_model *s, const runner_spec *spec, const plumb_model *model)
{
    plumb_runner_options options = {sizeof options, .observer = s->setup->observer, s->stop,
                                    .device_outputs = s->memory != NULL};
    const char *text = spec_text(s->pool, spec);
    s->input_names = names_of(&model->input_names);
    return text ? runner_open_in(s->pool, s->registry, text, model, &options, &s->runner)
                : error_no_memory();
}

/* False if it is not there. */
static bool open_tensorrt(pipe_model *s, const runner_choice *choice, const plumb_model *model)
{
    const char *gpu = spec_get(&choice->spec, "gpu");
    runner_spec spec = {"trt"};
    plumb_error *err = add_tensorrt_profile(s, &spec);
    if (!err && gpu)
        err = spec_add_default(s->pool, &spec, "provider.device_id", gpu);
    if (!err && !(err = open_runner(s, &spec, model))) {
        s->memory = NULL;
        return true;
    }
    observe_log(s->setup->observer, PLUMB_LOG_DETAIL, "TensorRT is not used: %s",
                plumb_error_message(err));
    plumb_error_free(err);
    return false;
}

static plumb_error *build(pipe_model *s, runner_choice *choice)
{
    const char *cache = s->cache, *timings = pipe_model_option(s, "model::timingcache");
    const plumb_model *model;
    TRY(ranges_check_batch(s));
    TRY(pipe_model_edit(s, &model));
    s->input_names = names_of(&model->input_names);
    if (choice->may_be_tensorrt && open_tensorrt(s, choice, model)) {
        if (cache || timings)
            observe_log(s->setup->observer, PLUMB_LOG_WARNING,
                        "TensorRT's engine is not cached; runner=\"cuda\" caches Plumb's");
        return NULL;
    }
    if (strcmp(choice->spec.name, "trt") == 0)
        TRY(add_tensorrt_profile(s, &choice->spec));
    if (cache)
        TRY(cache_request(s, choice));
    if (timings) {
        TRY(spec_add_default(s->pool, &choice->spec, "load_timing_cache", timings));
        TRY(spec_add_default(s->pool, &choice->spec, "save_timing_cache", timings));
    }
    if (choice->builds)
        TRY(add_profiles(s, &choice->spec));
    return open_runner(s, &choice->spec, model);
}

/* An engine file as the model. A cache that stands in for a missing model has had its edits. */
static plumb_error *open_engine_file(pipe_model *s, const runner_choice *choice, bool is_cache)
{
    for (size_t i = 0; i < COUNT_OF(editing_keys) && !is_cache; i++)
        if (pipe_model_option(s, editing_keys[i]))
            return error_invalid("%s needs an ONNX model, and %s is an engine; remove the key",
                                 editing_keys[i], s->model->path);
    if (!is_cache)
        TRY(ranges_check_batch(s));
    return open_runner(s, &choice->spec, s->model);
}

static plumb_error *load_model(pipe_model *s, bool *is_cache)
{
    const char *path = pipe_model_option(s, "model");
    if (!path || access(path, F_OK) != 0)
        TRY(cache_load(s, NULL, &s->model));
    if ((*is_cache = s->model)) {
        observe_log(s->setup->observer, PLUMB_LOG_WARNING,
                    "The model is not there, so its cache %s is served", s->cache);
        return NULL;
    }
    if (!path)
        return error_invalid("it needs the key `model`");
    plumb_error *err = model_load_in(s->pool, path, NULL, (plumb_model **)&s->model);
    /* Whatever is wrong with the file is no fault of the configuration's values. */
    return err && plumb_error_code(err) == PLUMB_INVALID ? error_recode(err, PLUMB_IO) : err;
}

static plumb_error *prepare(pipe_model *s, bool *is_cache, runner_choice *out)
{
    TRY(load_model(s, is_cache));
    TRY(ranges_read(s));
    TRY(choose_runner(s, out));
    s->memory = out->site.memory;
    return NULL;
}

plumb_error *pipe_model_describe(pipe_model *s, runner_spec *out)
{
    runner_choice choice;
    TRY(prepare(s, &(bool){false}, &choice));
    *out = choice.spec;
    return NULL;
}

plumb_error *pipe_model_open(pipe_model *s)
{
    const plumb_model *cached;
    bool is_cache = false;
    runner_choice choice;
    TRY(prepare(s, &is_cache, &choice));
    ranges_try_batch(s);
    if (!choice.builds && (s->cache || pipe_model_option(s, "model::timingcache")))
        return error_invalid("model::cache and model::timingcache are for Plumb's engines, and the "
                             "runner is %s; remove them",
                             choice.spec.name);
    if (s->model->engine)
        return open_engine_file(s, &choice, is_cache);
    TRY(cache_load(s, &choice, &cached));
    return cached ? open_runner(s, &choice.spec, cached) : build(s, &choice);
}
