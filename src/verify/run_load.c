/* The models and the saved results of a run. */
#include "graph/graphdef.h"
#include "passes/passes.h"
#include "verify/converted.h"
#include "verify/run_job.h"

static plumb_error *load_model(run_job *j)
{
    const plumb_run_options *o = &j->options;
    plumb_precision_options lowering = {.dtype = o->precision, .observer = j->observer};
    if (o->model && o->loaded_model)
        return error_invalid("both `model` and `loaded_model` are set; give one");
    if (!o->model && !o->loaded_model)
        return NULL;
    TRY(o->model ? model_load_in(&j->pool, o->model, o->model_options, &j->model)
                 : model_copy_in(&j->pool, o->loaded_model, &j->model));
    j->model->is_as_given = true;
    if (o->precision) {
        TRY(model_to_half(j->model, &lowering, NULL, &j->model));
        TRY(model_keep(&j->pool, j->model));
    }
    return NULL;
}

static plumb_error *add_runner(run_job *j, const char *text)
{
    job_runner entry = {text, .model = j->model, j->options.precision};
    TRY(spec_parse(&j->pool, text, &entry.spec));
    const char *other_model = spec_take(&entry.spec, "model");
    if (other_model) {
        TRY(model_load_in(&j->pool, other_model, NULL, &entry.model));
        entry.lowered_to = PLUMB_UNDEFINED;
    }
    entry.is_own = own_runner_find(&j->running, entry.spec.name);
    if (!entry.model && !entry.is_own)
        return error_invalid(
            "there is no model to run; name one, as in `plumb run model.onnx --onnxrt`");
    entry.label = arena_printf(&j->pool, "%s-runner-N%zu", entry.spec.name, j->runners.count);
    return entry.label ? LIST_ADD(&j->pool, &j->runners, entry) : error_no_memory();
}

static plumb_error *mark(run_job *j, plumb_model *model)
{
    const plumb_model *other = model->graphdef ? j->converted : j->graph;
    if (model->graphdef && other)
        TRY(converted_lend_outputs(&j->pool, other, model));
    if (!j->options.marks)
        return NULL;
    return plumb_error_wrap(other ? converted_mark(&j->pool, model, other, &j->marks)
                                  : plumb_model_mark_outputs(model, &j->marks),
                            "marking outputs of %s", model->path);
}

static plumb_error *mark_models(run_job *j)
{
    for (size_t i = j->runners.count; i-- > 0;) {
        plumb_model *model = j->runners.items[i].model;
        if (model && !j->runners.items[i].is_own)
            *(model->graphdef ? &j->graph : &j->converted) = model;
    }
    if (!j->graph && j->options.save_graphdef)
        return error_invalid("there is no TensorFlow graph to save; name one, and add --tf");
    if (j->model)
        TRY(mark(j, j->model));
    for (size_t i = 0; i < j->runners.count; i++)
        if (j->runners.items[i].model && j->runners.items[i].model != j->model)
            TRY(mark(j, j->runners.items[i].model));
    return NULL;
}

plumb_error *job_load_runners(run_job *j)
{
    TRY(load_model(j));
    for (size_t i = 0; i < j->options.runners.count; i++)
        TRY(add_runner(j, j->options.runners.items[i]));
    TRY(mark_models(j));
    if (j->model && j->model->inner_marks.count && !job_find_runner(j, "ref"))
        return error_invalid(
            "'%s' is inside an If, Loop or Scan body, where only the reference can look; add --ref",
            j->model->inner_marks.items[0]);
    return NULL;
}

plumb_error *job_load_saved(run_job *j)
{
    plumb_names paths = j->options.load_outputs;
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, &j->saved));
    for (size_t i = 0; i < paths.count; i++) {
        plumb_data *file;
        TRY(data_load_in(&j->pool, paths.items[i], PLUMB_DATA_RESULTS, &file));
        if (!file->series.count)
            return error_invalid("%s holds no results, so nothing can be compared", paths.items[i]);
        for (size_t s = 0; s < file->series.count; s++) {
            /* Runners' names repeat from file to file, so the file's is the one that tells. */
            const char *name =
                file->series.count == 1
                    ? paths.items[i]
                    : arena_printf(&j->pool, "%s (%s)", file->series.items[s].name, paths.items[i]);
            TRY(name ? plumb_data_add_series(j->saved, name) : error_no_memory());
            TRY(data_extend(j->saved, &file->series.items[s]));
            TRY(LIST_ADD(&j->pool, &j->origins, (saved_origin){paths.items[i], s}));
        }
    }
    return j->options.outputs ? data_add_all_series(j->saved, j->options.outputs) : NULL;
}
