/* The inputs of a run, and their way through one runner. */
#include "verify/calibrate.h"
#include "verify/feed.h"
#include "verify/run_job.h"
#include "verify/vacuous.h"

/* With no model there is nothing to fit them to. */
static plumb_error *take_as_given(run_job *j)
{
    if (!plumb_data_iteration_count(j->given, 0))
        return error_invalid("the inputs hold no iteration, so nothing can be run");
    TRY(data_new_in(&j->pool, PLUMB_DATA_INPUTS, &j->inputs));
    return data_extend(j->inputs, &j->given->series.items[0]);
}

plumb_error *job_prepare_inputs(run_job *j)
{
    const plumb_model *model = j->model;
    const plumb_input_options *options = &j->drawing;
    if (model)
        TRY(carry_resolve(&j->pool, model, options->carry, &j->carried));
    else if (options->carry.count || (!j->options.inputs && !j->options.load_inputs.count))
        return error_invalid("inputs are generated or carried only for a model; name one, or give "
                             "the inputs of every iteration");
    j->given = j->options.inputs;
    if (!j->given && j->options.load_inputs.count)
        TRY(inputs_load(&j->pool, j->options.load_inputs, model, (plumb_data **)&j->given));
    if (j->given && j->carried.count)
        TRY(carry_fill_in(&j->pool, &j->carried, j->given, (plumb_data **)&j->given));
    if (j->given &&
        (options->iterations || options->has_seed || options->shape_count || options->range_count ||
         options->int_range || options->float_range || options->infer))
        observe_log(j->observer, PLUMB_LOG_WARNING,
                    "The inputs are given, so the seed, shapes, ranges and number of iterations "
                    "are not used");
    TRY(!model     ? take_as_given(j)
        : j->given ? inputs_fit_in(&j->pool, model, j->given, j->observer, &j->inputs)
                   : inputs_generate_in(&j->pool, model, options, false, &j->inputs));
    if (j->carried.count && plumb_data_iteration_count(j->inputs, 0) < 2)
        return error_invalid(
            "--carry needs a next iteration to feed; give --iterations, or load more");
    TRY(warn_of_empty_masks(j->inputs, j->observer));
    return j->options.save_inputs ? plumb_data_save(j->inputs, j->options.save_inputs) : NULL;
}

static plumb_error *collect(run_job *j, plumb_runner *runner, const job_runner *entry,
                            plumb_data *results)
{
    plumb_data *inputs = j->inputs, *fed = NULL;
    if (entry->model && entry->model != j->model)
        TRY(inputs_fit_in(&j->pool, entry->model, j->given ? j->given : j->inputs, j->observer,
                          &inputs));
    if (!j->carried.count)
        return plumb_runner_collect(runner, inputs, j->options.warm_up, entry->label, results);
    if (entry == j->runners.items && (j->options.save_inputs || j->options.keep_data))
        TRY(data_new_in(&j->pool, PLUMB_DATA_INPUTS, &fed));
    TRY(carry_collect(runner, &j->carried, inputs, entry->label, results, fed));
    j->fed = fed ? fed : j->fed;
    return fed && j->options.save_inputs ? plumb_data_save(fed, j->options.save_inputs) : NULL;
}

static plumb_error *note_runner(run_job *j, const plumb_runner *runner, job_runner *entry)
{
    arena *pool = &j->result->pool;
    entry->on_reference = runner->on_reference;
    for (size_t i = 0; i < runner->handed_over.count; i++) {
        const char *node = arena_string(pool, runner->handed_over.items[i]);
        TRY(node ? LIST_ADD(pool, &entry->handed_over, node) : error_no_memory());
    }
    return (entry->runtime = arena_string(pool, runner->runtime)) ? NULL : error_no_memory();
}

static plumb_error *copy_spec(arena *pool, const runner_spec *spec, runner_spec *out)
{
    *out = (runner_spec){spec->name};
    for (size_t i = 0; i < spec->options.count; i++)
        TRY(LIST_ADD(pool, &out->options, spec->options.items[i]));
    return NULL;
}

plumb_error *job_run_runner(run_job *j, job_runner *entry, plumb_data *results)
{
    const plumb_model *model = entry->model;
    plumb_runner *runner;
    runner_spec spec; /* Opening takes the keys out of it. */
    TRY(error_if_stopped(j->running.stop));
    TRY(copy_spec(&j->pool, &entry->spec, &spec));
    TRY(runner_lower_model(&j->pool, j->registry, &spec, j->inputs, &j->running, &model));
    TRY(runner_open(j->registry, &spec, model, &j->running, &runner));
    plumb_error *err = collect(j, runner, entry, results);
    if (!err)
        err = note_runner(j, runner, entry);
    plumb_runner_free(runner);
    return err;
}
