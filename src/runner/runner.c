#include "runner/runner.h"

#include "base/fork.h"
#include "base/memory.h"
#include "base/text.h"
#include "passes/passes.h"
#include "runner/locate.h"

struct plumb_context {
    plumb_runner *runner;
    void *state;
};

static plumb_error *take_precisions(arena *pool, runner_spec *spec, plumb_dtype *usual,
                                    precisions *out)
{
    const char *name = spec_take(spec, "precision");
    if (name && strcmp(name, "fp32") != 0) {
        *usual = *name == 'b' ? PLUMB_BFLOAT16 : *name == 'i' ? PLUMB_INT8 : PLUMB_FLOAT16;
        if (strcmp(name, "fp16") != 0 && strcmp(name, "bf16") != 0 && strcmp(name, "int8") != 0)
            return error_invalid("precision= takes fp32, fp16, bf16 or int8, not '%s'", name);
    }
    for (size_t i = 0; i < spec->options.count; i++)
        if (strcmp(spec->options.items[i].key, "layer_precision") == 0)
            TRY(precisions_add(pool, spec->options.items[i].value, *usual, out));
    spec_take(spec, "layer_precision");
    return NULL;
}

plumb_error *runner_choose_model(arena *pool, runner_spec *spec, const plumb_observer *observer,
                                 const quantizer *int8, const plumb_model **model)
{
    const char *other = spec_take(spec, "model");
    plumb_precision_options options = {sizeof options, .observer = observer};
    precisions layers = {0};
    if (other)
        TRY(model_load_in(pool, other, NULL, (plumb_model **)model));
    TRY(take_precisions(pool, spec, &options.dtype, &layers));
    if ((options.dtype || layers.kept.count) && strcmp(spec->name, "saved") == 0)
        return error_invalid("its results are computed already, so no precision can be set");
    if (!*model || (!options.dtype && !layers.kept.count))
        return NULL;
    TRY(precisions_check(*model, &layers));
    options.keep_nodes = names_of(&layers.kept);
    if (options.dtype == PLUMB_INT8) {
        if (!int8)
            return error_invalid("there are no inputs here to calibrate for int8; do that with "
                                 "`plumb convert --int8`, and name the result with model=FILE");
        options.calibration_cache = spec_take(spec, "calibration_cache");
        TRY(int8->quantize(int8->context, *model, &options, (plumb_model **)model));
    } else if (options.dtype) {
        TRY(model_to_half(*model, &options, NULL, (plumb_model **)model));
    }
    if (options.dtype)
        TRY(model_keep(pool, (plumb_model *)*model));
    return precisions_apply(pool, &layers, observer, model);
}

static plumb_error *open_kind(const runner_registry *registry, runner_spec *spec,
                              const plumb_model *model, plumb_runner *runner)
{
    name_list known = {0};
    runner->kept = registry->kept;
    runner->tactics = registry->tactics;
    TRY(runner_choose_model(&runner->pool, spec, runner->options.observer, NULL, &model));
    if (own_runner_find(&runner->options, spec->name))
        return own_runner_open(spec, model, runner);
    for (size_t i = 0; i < registry->count; i++) {
        if (strcmp(registry->kinds[i].name, spec->name) == 0)
            return registry->kinds[i].open(spec, model, runner);
        TRY(LIST_ADD(&runner->pool, &known, registry->kinds[i].name));
    }
    TRY(modules_list(&runner->pool, &known));
    for (size_t i = 0; i < known.count; i++)
        if (strcmp(known.items[i], spec->name) == 0)
            return module_runner_open(spec, model, runner);
    TRY(devices_list(&runner->pool, &known));
    for (size_t i = 0; registry->open_device && i < known.count; i++)
        if (strcmp(known.items[i], spec->name) == 0)
            return registry->open_device(spec, model, runner);
    return error_unknown_name("runner", spec->name, names_of(&known));
}

plumb_error *runner_open(const runner_registry *registry, runner_spec *spec,
                         const plumb_model *model, const plumb_runner_options *options,
                         plumb_runner **out)
{
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->generation = fork_generation();
    plumb_error *err = options_copy(&(*out)->options, sizeof *options, options);
    if (!err)
        err = open_kind(registry, spec, model, *out);
    if (err) {
        plumb_runner_free(*out);
        *out = NULL;
    }
    return err;
}

void plumb_runner_free(plumb_runner *runner)
{
    if (!runner || fork_came_after(runner->generation))
        return;
    arena_free(&runner->pool);
    memory_free(runner);
}

static void release_runner(void *runner)
{
    plumb_runner_free(runner);
}

plumb_error *runner_open_in(arena *pool, const runner_registry *registry, const char *spec,
                            const plumb_model *model, const plumb_runner_options *options,
                            plumb_runner **out)
{
    runner_spec parsed;
    TRY(spec_parse(pool, spec, &parsed));
    TRY(runner_open(registry, &parsed, model, options, out));
    return arena_own(pool, release_runner, *out);
}

plumb_error *runner_run_once(arena *pool, plumb_runner *runner, const plumb_tensors *inputs,
                             plumb_tensors **out)
{
    plumb_context *context;
    TRY(tensors_new_in(pool, out));
    TRY(plumb_context_new(runner, &context));
    plumb_error *err = runner->methods->run(context->state, inputs, *out);
    plumb_context_free(context);
    return err;
}

const char *plumb_runner_runtime(const plumb_runner *runner)
{
    return runner->runtime;
}

unsigned plumb_runner_capabilities(const plumb_runner *runner)
{
    return runner->capabilities;
}

plumb_error *plumb_context_new(plumb_runner *runner, plumb_context **out)
{
    *out = NULL;
    TRY(error_if_forked(runner->generation, "runner"));
    if (!(*out = memory_alloc(sizeof **out)))
        return error_no_memory();
    **out = (plumb_context){runner, runner->state};
    plumb_error *err = runner->methods->context_new
                           ? runner->methods->context_new(runner->state, &(*out)->state)
                           : NULL;
    if (err) {
        memory_free(*out);
        *out = NULL;
    }
    return err;
}

void plumb_context_free(plumb_context *context)
{
    if (!context || fork_came_after(context->runner->generation))
        return;
    if (context->runner->methods->context_free)
        context->runner->methods->context_free(context->state);
    memory_free(context);
}

plumb_error *plumb_context_run(plumb_context *context, const plumb_tensors *inputs,
                               plumb_tensors **out)
{
    *out = NULL;
    TRY(error_if_forked(context->runner->generation, "runner"));
    TRY(error_if_stopped(context->runner->options.stop));
    TRY(plumb_tensors_new(out));
    plumb_error *err = context->runner->methods->run(context->state, inputs, *out);
    if (err) {
        plumb_tensors_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *plumb_runner_collect(plumb_runner *runner, const plumb_data *inputs, size_t warm_up,
                                  const char *name, plumb_data *results)
{
    size_t count = plumb_data_iteration_count(inputs, 0), series = results->series.count;
    plumb_context *context;
    if (!count || !(runner->capabilities & PLUMB_CAN_RUN_GRAPHS || runner->warms_up))
        warm_up = 0;
    TRY(plumb_context_new(runner, &context));
    plumb_error *err = plumb_data_add_series(results, name);
    for (size_t step = 0; step < warm_up + count && !err; step++) {
        size_t iteration = step - MIN(step, warm_up);
        plumb_tensors *outputs = NULL;
        observe_progress(runner->options.observer, "Running", step, warm_up + count);
        err = plumb_context_run(context, plumb_data_iteration(inputs, 0, iteration), &outputs);
        if (!err && step >= warm_up)
            err = plumb_data_add_iteration(results, outputs);
        if (count > 1)
            err = plumb_error_wrap(err, "iteration %zu", iteration);
        plumb_tensors_free(outputs);
    }
    plumb_context_free(context);
    if (err)
        results->series.count = series;
    return err;
}
