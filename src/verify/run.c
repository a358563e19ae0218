#include "verify/run.h"

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "graph/graphdef.h"
#include "passes/declare.h"
#include "passes/passes.h"
#include "verify/calibrate.h"
#include "verify/carry.h"
#include "verify/closeness.h"
#include "verify/converted.h"
#include "verify/feed.h"
#include "verify/judge.h"
#include "verify/tolerance.h"
#include "verify/vacuous.h"

typedef struct {
    runner_spec spec;
    const char *label;
    plumb_model *model; /* NULL only for a runner of the caller's own. */
    const char *runtime;
    name_list handed_over;
    size_t on_reference;
} runner_job;

typedef struct {
    arena pool;
    plumb_run_options options;
    plumb_judge_options judging;
    plumb_marks marks;
    plumb_input_options drawing;
    plumb_runner_options running;
    carry_list carried;
    plumb_result *result;
    const plumb_observer *observer;
    plumb_model *model;             /* The one that names the nodes. */
    plumb_model *graph, *converted; /* The runners' first of TensorFlow's, and of ONNX. */
    runner_job *runners;
    plumb_data *inputs, *results, *saved;
    plumb_data *judged;      /* The results, as they are compared with TensorFlow's if any are. */
    const plumb_data *fed;   /* With what was carried in them. NULL if nothing was. */
    const plumb_data *given; /* Before they were fitted. NULL if they were generated. */
} job;

static plumb_error *mark(job *j, plumb_model *model)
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

static plumb_error *mark_models(job *j)
{
    const plumb_run_options *o = &j->options;
    for (size_t i = o->runners.count; i-- > 0;) {
        plumb_model *model = j->runners[i].model;
        if (model && !own_runner_find(&j->running, j->runners[i].spec.name))
            *(model->graphdef ? &j->graph : &j->converted) = model;
    }
    if (!j->graph && o->save_graphdef)
        return error_invalid("there is no TensorFlow graph to save; name one, and add --tf");
    if (j->model)
        TRY(mark(j, j->model));
    for (size_t i = 0; i < o->runners.count; i++)
        if (j->runners[i].model && j->runners[i].model != j->model)
            TRY(mark(j, j->runners[i].model));
    return NULL;
}

static plumb_error *take_model(job *j)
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

static bool are_alike(const runner_job *a, const runner_job *b)
{
    bool alike = strcmp(a->spec.name, b->spec.name) == 0 &&
                 a->spec.options.count == b->spec.options.count &&
                 (a->model == b->model ||
                  (a->model && b->model && path_same_file(a->model->path, b->model->path)));
    for (size_t i = 0; alike && i < a->spec.options.count; i++)
        alike = strcmp(a->spec.options.items[i].key, b->spec.options.items[i].key) == 0 &&
                strcmp(a->spec.options.items[i].value, b->spec.options.items[i].value) == 0;
    return alike;
}

static plumb_error *plan_runner(job *j, size_t index)
{
    runner_job *runner = &j->runners[index];
    const char *text = j->options.runners.items[index];
    TRY(spec_parse(&j->pool, text, &runner->spec));
    const char *own = spec_take(&runner->spec, "model");
    runner->model = j->model;
    if (own)
        TRY(model_load_in(&j->pool, own, NULL, &runner->model));
    if (!runner->model && !own_runner_find(&j->running, runner->spec.name))
        return error_invalid(
            "there is no model to run; name one, as in `plumb run model.onnx --onnxrt`");
    runner->label = arena_printf(&j->pool, "%s-runner-N%zu", runner->spec.name, index);
    const char *precision = spec_get(&runner->spec, "precision");
    if (precision && strcmp(precision, "fp16") == 0 && spec_widens_float16(&runner->spec))
        result_leave_unchecked(j->result, HIDDEN_OVERFLOW);
    if (index && are_alike(runner - 1, runner)) {
        result_leave_unchecked(j->result, "%s, which is compared with itself", text);
        observe_log(j->observer, PLUMB_LOG_WARNING,
                    "%s is compared with itself, which shows only that it repeats", text);
    }
    return runner->label ? NULL : error_no_memory();
}

static plumb_error *add_all_series(plumb_data *into, const plumb_data *from)
{
    for (size_t s = 0; s < from->series.count; s++) {
        TRY(plumb_data_add_series(into, from->series.items[s].name));
        TRY(data_extend(into, &from->series.items[s]));
    }
    return NULL;
}

static plumb_error *load_saved(job *j)
{
    plumb_names paths = j->options.load_outputs;
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, &j->saved));
    for (size_t i = 0; i < paths.count; i++) {
        plumb_data *file;
        TRY(data_load_in(&j->pool, paths.items[i], PLUMB_DATA_RESULTS, &file));
        if (!file->series.count)
            return error_invalid("%s holds no results, so nothing can be compared", paths.items[i]);
        if (i && path_same_file(paths.items[i - 1], paths.items[i])) {
            result_leave_unchecked(j->result, "%s, which is compared with itself", paths.items[i]);
            observe_log(j->observer, PLUMB_LOG_WARNING, "%s is compared with itself",
                        paths.items[i]);
        }
        for (size_t s = 0; s < file->series.count; s++) {
            /* Runners' names repeat from file to file, so the file's is the one that tells. */
            const char *name =
                file->series.count == 1
                    ? paths.items[i]
                    : arena_printf(&j->pool, "%s (%s)", file->series.items[s].name, paths.items[i]);
            TRY(name ? plumb_data_add_series(j->saved, name) : error_no_memory());
            TRY(data_extend(j->saved, &file->series.items[s]));
        }
    }
    return j->options.outputs ? add_all_series(j->saved, j->options.outputs) : NULL;
}

/* With no model there is nothing to fit them to. */
static plumb_error *take_as_given(job *j)
{
    if (!plumb_data_iteration_count(j->given, 0))
        return error_invalid("the inputs hold no iteration, so nothing can be run");
    TRY(data_new_in(&j->pool, PLUMB_DATA_INPUTS, &j->inputs));
    return data_extend(j->inputs, &j->given->series.items[0]);
}

static plumb_error *prepare_inputs(job *j)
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

static plumb_error *collect(job *j, plumb_runner *runner, const runner_job *planned,
                            plumb_data *results)
{
    plumb_data *inputs = j->inputs, *fed = NULL;
    if (planned->model && planned->model != j->model)
        TRY(inputs_fit_in(&j->pool, planned->model, j->given ? j->given : j->inputs, j->observer,
                          &inputs));
    if (!j->carried.count)
        return plumb_runner_collect(runner, inputs, j->options.warm_up, planned->label, results);
    if (planned == j->runners && (j->options.save_inputs || j->options.keep_data))
        TRY(data_new_in(&j->pool, PLUMB_DATA_INPUTS, &fed));
    TRY(carry_collect(runner, &j->carried, inputs, planned->label, results, fed));
    j->fed = fed ? fed : j->fed;
    return fed && j->options.save_inputs ? plumb_data_save(fed, j->options.save_inputs) : NULL;
}

static plumb_error *note_runner(job *j, const plumb_runner *runner, runner_job *planned)
{
    arena *pool = &j->result->pool;
    planned->on_reference = runner->on_reference;
    for (size_t i = 0; i < runner->handed_over.count; i++) {
        const char *node = arena_string(pool, runner->handed_over.items[i]);
        TRY(node ? LIST_ADD(pool, &planned->handed_over, node) : error_no_memory());
    }
    return (planned->runtime = arena_string(pool, runner->runtime)) ? NULL : error_no_memory();
}

static plumb_error *run_one(job *j, const runner_registry *registry, runner_job *planned,
                            plumb_data *results)
{
    plumb_runner *runner;
    const plumb_model *model = planned->model;
    TRY(error_if_stopped(j->running.stop));
    TRY(runner_lower_model(&j->pool, registry, &planned->spec, j->inputs, &j->running, &model));
    TRY(runner_open(registry, &planned->spec, model, &j->running, &runner));
    plumb_error *err = collect(j, runner, planned, results);
    if (!err)
        err = note_runner(j, runner, planned);
    plumb_runner_free(runner);
    return err;
}

static bool any_runner(const job *j, const char *name, size_t *out)
{
    for (*out = 0; *out < j->options.runners.count; ++*out)
        if (strcmp(j->runners[*out].spec.name, name) == 0)
            return true;
    return false;
}

static void warn_of_fallbacks(job *j)
{
    size_t other;
    for (const runner_job *runner = j->runners; runner < j->runners + j->options.runners.count;
         runner++) {
        size_t count = runner->handed_over.count;
        if (runner->on_reference && any_runner(j, "ref", &other))
            result_leave_unchecked(j->result,
                                   "%zu node%s that the reference computed for both sides",
                                   runner->on_reference, text_plural(runner->on_reference));
        if (count && any_runner(j, "onnxrt", &other))
            result_leave_unchecked(j->result,
                                   "%zu node%s that ONNX Runtime computed for both sides", count,
                                   text_plural(count));
        if (count)
            observe_log(
                j->observer, PLUMB_LOG_WARNING,
                "The reference has no kernel for %s%s, so ONNX Runtime stood in%s",
                runner->handed_over.items[0], count > 1 ? " and others that the report lists" : "",
                any_runner(j, "onnxrt", &other) ? ". That part is not verified against ONNX Runtime"
                                                : "");
    }
}

/* The series that is laid out as TensorFlow has it, or NOT_FOUND. Saved results do not say. */
static size_t tensorflow_series(const job *j)
{
    size_t live = j->options.runners.count;
    for (size_t i = 0; j->graph && i < live; i++)
        if (j->runners[i].model == j->graph &&
            !own_runner_find(&j->running, j->runners[i].spec.name))
            return i;
    return j->converted && model_is_converted(j->converted) && j->saved->series.count ? live
                                                                                      : NOT_FOUND;
}

/* Gives the series of `from`, which start with the runners', as they are to be judged. */
static plumb_error *align(job *j, plumb_data *from, const runner_job *runners, size_t live,
                          const plumb_observer *observer, plumb_data **out)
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
        const plumb_model *model = i < live ? runners[i].model : NULL;
        if (i < live && own_runner_find(&j->running, runners[i].spec.name))
            model = NULL;
        TRY(converted_align(&c, (converted_side){&from->series.items[i], model}, *out));
    }
    return NULL;
}

/* That the unrounded run fails takes nothing from the verdict. */
static plumb_error *find_closest(job *j, const runner_registry *registry)
{
    plumb_data *truth;
    size_t index;
    if (j->results->series.count < 3 || !any_runner(j, "ref", &index))
        return NULL;
    runner_job exact = j->runners[index];
    exact.handed_over = (name_list){0};
    TRY(spec_parse(&j->pool, j->options.runners.items[index], &exact.spec));
    spec_take(&exact.spec, "model");
    spec_take(&exact.spec, "precision");
    spec_take(&exact.spec, "layer_precision");
    spec_take(&exact.spec, "calibration_cache");
    TRY(LIST_ADD(&j->pool, &exact.spec.options, (plumb_option){"round", "none"}));
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, &truth));
    plumb_error *err = run_one(j, registry, &exact, truth);
    if (!err)
        err = align(j, truth, &exact, 1, NULL, &truth);
    if (!err || plumb_error_code(err) == PLUMB_NO_MEMORY || plumb_error_code(err) == PLUMB_STOPPED)
        return err ? err : closeness_measure(j->result, j->judged, index, truth);
    observe_log(j->observer, PLUMB_LOG_WARNING,
                "Which runner is closer cannot be told, as the unrounded reference failed: %s",
                plumb_error_message(err));
    plumb_error_free(err);
    return NULL;
}

static plumb_error *save_model(job *j)
{
    const plumb_tensors *seen = plumb_data_iteration(j->results, 0, 0);
    if (!j->model)
        return error_invalid("there is no model to save; name one");
    TRY(model_declare(j->model, j->options.infer_shapes ? DECLARE_MISSING : DECLARE_OUTPUTS));
    if (seen)
        TRY(model_declare_seen(j->model, seen));
    return plumb_model_save(j->model, j->options.save_model, j->options.save_options);
}

static plumb_error *save_graphdef(const job *j)
{
    const blob *bytes = j->graph->file.bytes;
    return plumb_error_wrap(file_save(j->options.save_graphdef, bytes->data, bytes->size),
                            "saving %s", j->options.save_graphdef);
}

static plumb_error *add_hint(job *j, const char *text)
{
    return LIST_ADD(&j->result->pool, &j->result->hints, text);
}

static plumb_error *add_hints(job *j)
{
    const plumb_result *result = j->result;
    size_t live = j->options.runners.count;
    bool marked = j->marks.all || j->marks.names.count;
    if (result->passed && result->pairs.count && live && j->marks.all)
        TRY(add_hint(j,
                     "Marking tensors turns fusions off, so compare once without `mark all` too"));
    if (result_first_mismatch(result) && live && j->saved->series.count && !j->given)
        TRY(add_hint(j,
                     "If the saved results came from other inputs, give those with --load-inputs"));
    if (result_first_mismatch(result) && live > 1 && j->model && !j->graph &&
        !any_runner(j, "ref", &(size_t){0}))
        TRY(add_hint(j, "To learn which runner is closer to the exact result, add --ref"));
    if (!marked && j->graph && !result->passed && !j->saved->series.count)
        return add_hint(j, "To find the first tensor that goes wrong, add --tf-outputs mark all");
    if (!marked && live && result_first_invalid(result) && j->model &&
        j->model->proto->graph->nodes.count > 1)
        TRY(add_hint(j, "To find the first tensor that goes wrong, add --onnx-outputs mark all"));
    return NULL;
}

/* What can be refused without running anything is, since a run may take minutes. */
static plumb_error *check_request(job *j)
{
    const plumb_run_options *o = &j->options;
    bool asked = j->judging.criteria || j->judging.compare || j->judging.min_pass_rate > 0;
    bool saved = o->load_outputs.count || (o->outputs && o->outputs->series.count);
    if (!o->runners.count && !saved)
        return error_invalid("there is nothing to run; add runners, such as --onnxrt --openvino");
    if (!o->runners.count && o->save_inputs)
        return error_invalid("inputs are made only for a runner; add one, such as --onnxrt");
    if ((asked || j->judging.strict) && o->runners.count == 1 && !saved) {
        if (!o->save_outputs && !j->judging.check_nan && !j->judging.check_inf)
            return error_invalid("a comparison is asked for, but one runner has nothing to be "
                                 "compared with; add another, or --load-outputs");
        if (!asked)
            return NULL;
        result_leave_unchecked(j->result, "the settings for comparing, as there is one runner");
        observe_log(
            j->observer, PLUMB_LOG_WARNING,
            "One runner has nothing to be compared with, so the settings for comparing are unused");
    }
    return NULL;
}

static bool is_among(const char *path, plumb_names others)
{
    bool found = false;
    for (size_t i = 0; i < others.count; i++)
        found |= others.items[i] && path_same_file(path, others.items[i]);
    return found;
}

/* Saved over the results that it is compared with, a failed run would pass when it is tried again.
 */
static plumb_error *check_targets(const job *j)
{
    const plumb_run_options *o = &j->options;
    const char *targets[] = {o->save_inputs, o->save_outputs, o->save_graphdef, o->save_model};
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        const char *path = targets[i];
        bool model = i == COUNT_OF(targets) - 1;
        if (!path)
            continue;
        bool taken = is_among(path, o->load_inputs) || is_among(path, o->load_outputs) ||
                     is_among(path, (plumb_names){targets, i}) ||
                     (!model && j->model && model_uses_file(j->model, path));
        /* A model may be saved over itself. The one that is saved is the first runner's. */
        for (size_t k = 0; k < o->runners.count; k++)
            taken |= j->runners[k].model &&
                     (!model || j->runners[k].model != j->runners[0].model) &&
                     model_uses_file(j->runners[k].model, path);
        if (taken)
            return error_invalid(
                "saving would replace %s, which this run also uses; name another file", path);
        TRY(model ? check_model_name(path) : NULL);
        TRY(file_check_writable(path));
    }
    return NULL;
}

static plumb_error *keep_data(job *j)
{
    plumb_result *result = j->result;
    if (j->inputs) {
        TRY(data_new_in(&result->pool, PLUMB_DATA_INPUTS, &result->inputs));
        TRY(data_extend(result->inputs, &(j->fed ? j->fed : j->inputs)->series.items[0]));
    }
    TRY(data_new_in(&result->pool, PLUMB_DATA_RESULTS, &result->outputs));
    return add_all_series(result->outputs, j->results);
}

static plumb_error *run_all(job *j, const runner_registry *registry)
{
    const plumb_run_options *o = &j->options;
    size_t live = o->runners.count;
    TRY(check_request(j));
    TRY(take_model(j));
    TRY(ARENA_NEW(&j->pool, j->runners, live));
    for (size_t i = 0; i < live; i++)
        TRY(plan_runner(j, i));
    TRY(mark_models(j));
    if (j->model && j->model->inner_marks.count && !any_runner(j, "ref", &(size_t){0}))
        return error_invalid(
            "'%s' is inside an If, Loop or Scan body, where only the reference can look; add --ref",
            j->model->inner_marks.items[0]);
    TRY(check_targets(j));
    TRY(load_saved(j));
    TRY(data_new_in(&j->pool, PLUMB_DATA_RESULTS, &j->results));
    for (size_t i = live; i-- > 0;)
        j->model = j->runners[i].model ? j->runners[i].model : j->model;
    if (o->save_model && j->model)
        TRY(model_require_onnx(j->model));
    if (live)
        TRY(prepare_inputs(j));
    for (runner_job *r = j->runners; r < j->runners + live; r++)
        TRY(plumb_error_wrap(run_one(j, registry, r, j->results), "%s%s%s", r->spec.name,
                             r->model ? " on " : "", r->model ? r->model->path : ""));
    if (o->save_outputs)
        TRY(plumb_data_save(live ? j->results : j->saved, o->save_outputs));
    if (o->save_model)
        TRY(save_model(j));
    if (o->save_graphdef)
        TRY(save_graphdef(j));
    TRY(add_all_series(j->results, j->saved));
    TRY(align(j, j->results, j->runners, live, j->observer, &j->judged));
    /* Beside a graph every output has its partner by now, and an inner tensor must not find one. */
    plumb_judge_options judging = j->judging;
    judging.exact_names |= j->graph != NULL;
    TRY(judge_into(j->result, j->judged, j->model, &judging, live == 1));
    for (size_t i = 0; i < live; i++) {
        j->result->series.items[i].runtime = j->runners[i].runtime;
        j->result->series.items[i].handed_over = j->runners[i].handed_over;
    }
    warn_of_fallbacks(j);
    TRY(find_closest(j, registry));
    if (o->keep_data)
        TRY(keep_data(j));
    return add_hints(j);
}

plumb_error *run_with(const runner_registry *registry, const plumb_run_options *options,
                      plumb_result **out)
{
    job j = {0};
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
    plumb_error *err = run_all(&j, registry);
    arena_free(&j.pool);
    return result_finish(err, out);
}
