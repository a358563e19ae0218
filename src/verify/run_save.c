/* What a run writes to files, and keeps for its caller. */
#include "base/path.h"
#include "base/writer.h"
#include "passes/declare.h"
#include "verify/run_job.h"

static bool is_one_of_files(const char *path, plumb_names others)
{
    bool found = false;
    for (size_t i = 0; i < others.count; i++)
        found |= others.items[i] && path_same_file(path, others.items[i]);
    return found;
}

/* Saved over the results that it is compared with, a failed run would pass when it is tried again.
 */
plumb_error *job_check_targets(const run_job *j)
{
    const plumb_run_options *o = &j->options;
    const char *targets[] = {o->save_inputs, o->save_outputs, o->save_graphdef, o->save_model};
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        const char *path = targets[i];
        bool is_model = i == COUNT_OF(targets) - 1;
        if (!path)
            continue;
        bool taken = is_one_of_files(path, o->load_inputs) ||
                     is_one_of_files(path, o->load_outputs) ||
                     is_one_of_files(path, (plumb_names){targets, i}) ||
                     (!is_model && j->model && model_uses_file(j->model, path));
        /* A model may be saved over itself. The one that is saved is the first runner's. */
        for (size_t k = 0; k < j->runners.count; k++)
            taken |= j->runners.items[k].model &&
                     (!is_model || j->runners.items[k].model != j->runners.items[0].model) &&
                     model_uses_file(j->runners.items[k].model, path);
        if (taken)
            return error_invalid(
                "saving would replace %s, which this run also uses; name another file", path);
        TRY(is_model ? check_model_name(path) : NULL);
        TRY(file_check_writable(path));
    }
    return NULL;
}

static plumb_error *save_model(run_job *j)
{
    const plumb_tensors *seen = plumb_data_iteration(j->results, 0, 0);
    if (!j->model)
        return error_invalid("there is no model to save; name one");
    TRY(model_declare(j->model, j->options.infer_shapes ? DECLARE_MISSING : DECLARE_OUTPUTS));
    if (seen)
        TRY(model_declare_seen(j->model, seen));
    return plumb_model_save(j->model, j->options.save_model, j->options.save_options);
}

static plumb_error *save_graphdef(const run_job *j)
{
    const blob *bytes = j->graph->file.bytes;
    return plumb_error_wrap(file_save(j->options.save_graphdef, bytes->data, bytes->size),
                            "saving %s", j->options.save_graphdef);
}

plumb_error *job_save(run_job *j)
{
    const plumb_run_options *o = &j->options;
    if (o->save_outputs)
        TRY(plumb_data_save(j->runners.count ? j->results : j->saved, o->save_outputs));
    if (o->save_model)
        TRY(save_model(j));
    return o->save_graphdef ? save_graphdef(j) : NULL;
}

plumb_error *job_keep_data(run_job *j)
{
    plumb_result *result = j->result;
    if (j->inputs) {
        TRY(data_new_in(&result->pool, PLUMB_DATA_INPUTS, &result->inputs));
        TRY(data_extend(result->inputs, &(j->fed ? j->fed : j->inputs)->series.items[0]));
    }
    TRY(data_new_in(&result->pool, PLUMB_DATA_RESULTS, &result->outputs));
    return data_add_all_series(result->outputs, j->results);
}
