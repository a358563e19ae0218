#include "verify/run.h"

#include "graph/graphdef.h"
#include "verify/closeness.h"
#include "verify/converted.h"
#include "verify/judge.h"
#include "verify/run_job.h"
#include "verify/stopped.h"

const job_runner *job_find_runner(const run_job *j, const char *name)
{
    for (size_t i = 0; i < j->runners.count; i++)
        if (strcmp(j->runners.items[i].spec.name, name) == 0)
            return &j->runners.items[i];
    return NULL;
}

plumb_error *data_add_all_series(plumb_data *into, const plumb_data *from)
{
    for (size_t s = 0; s < from->series.count; s++) {
        TRY(plumb_data_add_series(into, from->series.items[s].name));
        TRY(data_extend(into, &from->series.items[s]));
    }
    return NULL;
}

/* What can be refused without running anything is, since a run may take minutes. */
static plumb_error *check_request(run_job *j)
{
    const plumb_run_options *o = &j->options;
    const plumb_judge_options *judging = &j->judging;
    bool has_saved = o->load_outputs.count || (o->outputs && o->outputs->series.count);
    if (!o->runners.count && !has_saved)
        return error_invalid("there is nothing to run; add runners, such as --onnxrt --openvino");
    if (!o->runners.count && o->save_inputs)
        return error_invalid("inputs are made only for a runner; add one, such as --onnxrt");
    if (o->runners.count != 1 || has_saved)
        return NULL;

    bool has_settings = judging->criteria || judging->compare || judging->min_pass_rate > 0;
    bool has_other_use = o->save_outputs || judging->check_nan || judging->check_inf;
    if ((has_settings || judging->strict) && !has_other_use)
        return error_invalid("a comparison is asked for, but one runner has nothing to be "
                             "compared with; add another, or --load-outputs");
    if (has_settings) {
        result_leave_unchecked(j->result, "the settings for comparing, as there is one runner");
        observe_log(
            j->observer, PLUMB_LOG_WARNING,
            "One runner has nothing to be compared with, so the settings for comparing are unused");
    }
    return NULL;
}

/* The series that is laid out as TensorFlow has it, or NOT_FOUND. Saved results do not say, so
 * beside a converted model the first is taken for it. */
static size_t tensorflow_series(const run_job *j)
{
    for (size_t i = 0; j->graph && i < j->runners.count; i++)
        if (j->runners.items[i].model == j->graph && !j->runners.items[i].is_own)
            return i;
    bool likely = j->converted && model_is_converted(j->converted) && j->saved->series.count;
    return likely ? j->runners.count : NOT_FOUND;
}

/* Gives the series of `from`, which start with those of these runners, as they are to be judged. */
static plumb_error *align_with_tensorflow(run_job *j, plumb_data *from, const job_runner *runners,
                                          size_t count, const plumb_observer *observer,
                                          plumb_data **out)
{
    size_t theirs = tensorflow_series(j);
    *out = from;
    if (theirs == NOT_FOUND || j->judging.map_output)
        return NULL;
    conversion c = {{&j->results->series.items[theirs], j->graph},
                    j->marks.all,
                    j->judging.exact_names,
                    observer};
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, out));
    for (size_t i = 0; i < from->series.count; i++) {
        const plumb_model *model = i < count && !runners[i].is_own ? runners[i].model : NULL;
        TRY(converted_align(&c, (converted_side){&from->series.items[i], model}, *out));
    }
    return NULL;
}

static plumb_error *judge_results(run_job *j)
{
    plumb_judge_options judging = j->judging;
    TRY(data_add_all_series(j->results, j->saved));
    TRY(align_with_tensorflow(j, j->results, j->runners.items, j->runners.count, j->observer,
                              &j->judged));
    /* Beside a graph every output has its partner by now, and an inner tensor must not find one. */
    judging.exact_names |= j->graph != NULL;
    TRY(judge_into(j->result, j->judged, j->model, &judging, j->runners.count == 1));
    for (size_t i = 0; i < j->runners.count; i++) {
        j->result->series.items[i].runtime = j->runners.items[i].runtime;
        j->result->series.items[i].handed_over = j->runners.items[i].handed_over;
    }
    return NULL;
}

static plumb_error *run_unrounded(run_job *j, const job_runner *reference, plumb_data **out)
{
    static const char *const dropped[] = {"model", "precision", "layer_precision",
                                          "calibration_cache"};
    job_runner exact = {.label = reference->label, .is_own = reference->is_own, reference->model};
    TRY(spec_parse(&j->pool, reference->text, &exact.spec));
    for (size_t i = 0; i < COUNT_OF(dropped); i++)
        spec_take(&exact.spec, dropped[i]);
    TRY(LIST_ADD(&j->pool, &exact.spec.options, (plumb_option){"round", "none"}));
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, out));
    TRY(job_run_runner(j, &exact, *out));
    return align_with_tensorflow(j, *out, &exact, 1, NULL, out);
}

/* That the unrounded run fails takes nothing from the verdict. */
static plumb_error *find_closest(run_job *j)
{
    const job_runner *reference = job_find_runner(j, "ref");
    plumb_data *truth = NULL;
    if (j->results->series.count < 3 || !reference)
        return NULL;
    plumb_error *err = run_unrounded(j, reference, &truth);
    if (!err)
        return closeness_measure(j->result, j->judged, (size_t)(reference - j->runners.items),
                                 truth);
    if (error_ends_check(err))
        return err;
    observe_log(j->observer, PLUMB_LOG_WARNING,
                "Which runner is closer cannot be told, as the unrounded reference failed: %s",
                plumb_error_message(err));
    plumb_error_free(err);
    return NULL;
}

static plumb_error *run_runners(run_job *j)
{
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, &j->results));
    if (j->runners.count)
        TRY(job_prepare_inputs(j));
    for (size_t i = 0; i < j->runners.count; i++) {
        job_runner *entry = &j->runners.items[i];
        TRY(plumb_error_wrap(job_run_runner(j, entry, j->results), "%s%s%s", entry->spec.name,
                             entry->model ? " on " : "", entry->model ? entry->model->path : ""));
    }
    return NULL;
}

static plumb_error *take_steps(run_job *j)
{
    TRY(check_request(j));
    TRY(job_load_runners(j));
    TRY(job_check_targets(j));
    TRY(job_load_saved(j));
    /* From here on, the model is that of the first runner that has one. */
    for (size_t i = j->runners.count; i-- > 0;)
        j->model = j->runners.items[i].model ? j->runners.items[i].model : j->model;
    if (j->options.save_model && j->model)
        TRY(model_require_onnx(j->model));

    TRY(run_runners(j));
    TRY(job_save(j));
    TRY(judge_results(j));
    job_note_unchecked(j);
    TRY(find_closest(j));
    if (j->options.keep_data)
        TRY(job_keep_data(j));
    return job_add_hints(j);
}

plumb_error *run_with(const runner_registry *registry, const plumb_run_options *options,
                      plumb_result **out)
{
    run_job j = {.registry = registry};
    *out = NULL;
    TRY(options_copy(&j.options, sizeof j.options, options));
    TRY(options_copy(&j.judging, sizeof j.judging, j.options.judge_options));
    TRY(options_copy(&j.marks, sizeof j.marks, j.options.marks));
    TRY(options_copy(&j.drawing, sizeof j.drawing, j.options.input_options));
    TRY(options_copy(&j.running, sizeof j.running, j.options.runner_options));
    j.judging.stop = j.judging.stop ? j.judging.stop : j.running.stop;
    TRY(result_new(j.options.observer, out));
    j.result = *out;
    j.observer = j.drawing.observer = j.running.observer = &j.result->observer;
    plumb_error *err = take_steps(&j);
    arena_free(&j.pool);
    return result_finish(err, out);
}
