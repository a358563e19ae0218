#include "verify/rewrite.h"

#include "base/text.h"
#include "passes/declare.h"
#include "passes/edit.h"
#include "runner/spec.h"
#include "tensor/transform.h"
#include "verify/feed.h"
#include "verify/judge.h"
#include "verify/stopped.h"

/* Without its optimizer, a runtime's own faults cannot be taken for the rewrite's. */
static const char *const usual_runners[] = {"onnxrt:opt=none", "ref"};

typedef struct {
    arena *pool;
    const runner_registry *registry;
    plumb_verify_options options;
    plumb_runner_options running;
    plumb_model *base; /* The original, with the tensors marked that the rewritten model has. */
    const plumb_model *rewritten;
    plumb_data *inputs, *seen; /* Of the base. */
    const char *runner, *runtime;
    bool misspelt;     /* The runner's name or keys were refused. */
    plumb_runner *own; /* Runs the rewritten model. NULL leaves that to `runner`. */
} verification;

/* Takes the error. */
static plumb_error *with_code(plumb_code code, plumb_error *err, const char *what)
{
    if (!err || error_ends_check(err))
        return err;
    plumb_error *recoded = plumb_error_new(code, "%s: %s", what, plumb_error_message(err));
    plumb_error_free(err);
    return recoded;
}

static plumb_error *collect(verification *v, const char *spec, const plumb_model *model,
                            const plumb_data *inputs, const char *name, plumb_data *into)
{
    arena pool = {0};
    plumb_runner *runner;
    plumb_error *err = runner_open_in(&pool, v->registry, spec, model, &v->running, &runner);
    v->misspelt = err && plumb_error_code(err) == PLUMB_INVALID;
    if (!err && !(v->runtime = arena_string(v->pool, runner->runtime)))
        err = error_no_memory();
    if (!err)
        err = plumb_runner_collect(runner, inputs, 0, name, into);
    arena_free(&pool);
    return err;
}

static plumb_error *run_base(verification *v)
{
    bool chosen = v->options.runner || v->options.lowered_to;
    const char *only = v->options.runner ? v->options.runner : "ref";
    plumb_error *err = NULL;
    TRY(data_new_in(v->pool, PLUMB_DATA_RESULTS, &v->seen));
    for (size_t i = 0; i < (chosen ? 1 : COUNT_OF(usual_runners)); i++) {
        if (err)
            observe_log(v->options.observer, PLUMB_LOG_DETAIL, "%s cannot run the original: %s",
                        v->runner, plumb_error_message(err));
        plumb_error_free(err);
        v->runner = chosen ? only : usual_runners[i];
        if (!(err = collect(v, v->runner, v->base, v->inputs, "original", v->seen)) ||
            error_ends_check(err))
            return err;
    }
    /* A runner that the user named, and that is not there, is the user's to mend. */
    if (v->options.runner && (v->misspelt || plumb_error_code(err) == PLUMB_NOT_INSTALLED))
        return err;
    return with_code(PLUMB_UNSUPPORTED, err, "the original cannot run");
}

static const onnx_tensor_type *input_type(const plumb_model *model, const char *name)
{
    const onnx_value *input = model_fed_input(model, name);
    return input && input->type ? input->type->tensor : NULL;
}

/* Gives the base each input shape that the rewrite has changed, and lists those that are fixed. */
static plumb_error *adopt_shapes(verification *v, plumb_input_options *options)
{
    LIST(plumb_input_shape) shapes = {0};
    bool changed = false;
    for (size_t i = 0; v->rewritten && i < v->base->inputs.count; i++) {
        onnx_value *input = v->base->inputs.items[i];
        const onnx_tensor_type *now = input_type(v->rewritten, input->name);
        onnx_tensor_type *was = input->type ? input->type->tensor : NULL;
        size_t rank = now && now->shape && was ? MIN(now->shape->dims.count, PLUMB_MAX_RANK) : 0;
        bool narrower = rank && was->shape && was->shape->dims.count == rank, fixes = false;
        int64_t *dims;
        TRY(ARENA_NEW(v->pool, dims, rank));
        for (size_t axis = 0; narrower && axis < rank; axis++) {
            int64_t old = onnx_dim_size(was->shape->dims.items[axis]);
            dims[axis] = onnx_dim_size(now->shape->dims.items[axis]);
            narrower = old < 0 || old == dims[axis];
            fixes |= old != dims[axis];
        }
        if (narrower && fixes)
            TRY(LIST_ADD(v->pool, &shapes, (plumb_input_shape){input->name, (int)rank, dims}));
        if (rank && !narrower) {
            was->shape = now->shape;
            changed = true;
        }
    }
    for (size_t i = 0; i < options->shape_count; i++)
        TRY(LIST_ADD(v->pool, &shapes, options->shapes[i]));
    options->shapes = shapes.items;
    options->shape_count = shapes.count;
    return changed ? model_declare(v->base, DECLARE_AFRESH) : NULL;
}

/* An input whose type has changed gets only values that both types hold. */
static plumb_error *round_inputs(verification *v)
{
    const data_series *series = &v->inputs->series.items[0];
    for (size_t i = 0; v->rewritten && i < series->iterations.count; i++) {
        plumb_tensors *tensors = series->iterations.items[i];
        for (size_t k = 0; k < tensors->names.count; k++) {
            const onnx_tensor_type *now = input_type(v->rewritten, tensors->names.items[k]);
            plumb_tensor *given = tensors->values.items[k], *there, *back;
            if (!now || now->dtype == given->dtype)
                continue;
            TRY(with_code(PLUMB_UNSUPPORTED, tensor_cast(given, onnx_dtype(now->dtype), &there),
                          "the inputs do not fit the new types"));
            TRY(tensor_keep(v->pool, there));
            TRY(tensor_cast(there, given->dtype, &back));
            TRY(tensor_keep(v->pool, back));
            TRY(plumb_tensors_set(tensors, tensors->names.items[k], back));
        }
    }
    return NULL;
}

/* Sizes of 1 hide many faults, and so are only the second choice. */
static plumb_error *feed_and_run_base(verification *v)
{
    plumb_input_options options;
    TRY(options_copy(&options, sizeof options, v->options.input_options));
    TRY(adopt_shapes(v, &options));
    options.infer = true;
    options.observer = v->options.observer;
    TRY(v->options.inputs
            ? inputs_fit_in(v->pool, v->base, v->options.inputs, v->options.observer, &v->inputs)
            : inputs_generate_in(v->pool, v->base, &options, true, &v->inputs));
    TRY(round_inputs(v));
    plumb_error *err = run_base(v);
    if (!err || plumb_error_code(err) != PLUMB_UNSUPPORTED || v->options.inputs)
        return err;
    plumb_error_free(err);
    options.observer = NULL;
    TRY(inputs_generate_in(v->pool, v->base, &options, false, &v->inputs));
    TRY(round_inputs(v));
    return run_base(v);
}

static plumb_error *verification_start(verification *v, const plumb_model *original,
                                       plumb_names marked, const plumb_verify_options *options)
{
    TRY(options_copy(&v->options, sizeof v->options, options));
    TRY(options_copy(&v->running, sizeof v->running, v->options.runner_options));
    TRY(model_copy_in(v->pool, original, &v->base));
    if (!marked.count)
        return plumb_error_new(PLUMB_UNSUPPORTED, "the model has no output");
    return with_code(
        PLUMB_UNSUPPORTED,
        plumb_model_mark_outputs(v->base, &(plumb_marks){sizeof(plumb_marks), .names = marked}),
        "the original lacks a tensor of the new model");
}

plumb_error *sample_tensors(arena *pool, const runner_registry *registry, const plumb_model *model,
                            plumb_names names, const plumb_verify_options *options,
                            const plumb_tensors **out)
{
    verification v = {pool, registry};
    plumb_input_options drawing;
    TRY(verification_start(&v, model, names, options));
    TRY(options_copy(&drawing, sizeof drawing, v.options.input_options));
    drawing.infer = true;
    TRY(v.options.inputs ? inputs_fit_in(pool, v.base, v.options.inputs, NULL, &v.inputs)
                         : inputs_generate_in(pool, v.base, &drawing, false, &v.inputs));
    TRY(run_base(&v));
    *out = plumb_data_iteration(v.seen, 0, 0);
    return NULL;
}

static plumb_error *add_filtered(plumb_data *into, const char *name, const plumb_data *from,
                                 const name_map *wanted)
{
    const plumb_tensors *given;
    if (name)
        TRY(plumb_data_add_series(into, name));
    for (size_t i = 0; (given = plumb_data_iteration(from, 0, i)); i++) {
        plumb_tensors *tensors;
        if (name || i >= plumb_data_iteration_count(into, 0))
            TRY(data_next_iteration(into, &tensors));
        else
            tensors = into->series.items[0].iterations.items[i];
        tensors->seconds = given->seconds;
        for (size_t k = 0; k < given->names.count; k++)
            if (map_get_whole(wanted, given->names.items[k]) != NOT_FOUND)
                TRY(plumb_tensors_set(tensors, given->names.items[k], given->values.items[k]));
    }
    return NULL;
}

static plumb_error *run_rewritten(verification *v, plumb_data **out)
{
    plumb_names names = plumb_model_inputs(v->rewritten);
    name_map wanted = {0};
    plumb_data *given, *fitted;
    for (size_t i = 0; i < names.count; i++)
        TRY(map_set(v->pool, &wanted, names.items[i], i));
    TRY(data_new_in(v->pool, PLUMB_DATA_INPUTS, &given));
    TRY(add_filtered(given, NULL, v->inputs, &wanted));
    TRY(add_filtered(given, NULL, v->seen, &wanted));
    TRY(with_code(PLUMB_UNSUPPORTED, inputs_fit_in(v->pool, v->rewritten, given, NULL, &fitted),
                  "the original's values do not fit the new inputs"));
    TRY(data_new_in(v->pool, PLUMB_DATA_RESULTS, out));
    if (v->own) {
        plumb_error *err = plumb_runner_collect(v->own, fitted, 0, "engine", *out);
        /* Inputs outside the profiles say nothing against the engine. */
        return err && plumb_error_code(err) == PLUMB_INVALID
                   ? err
                   : with_code(PLUMB_RUNTIME, err, "the original runs, and the engine does not");
    }
    return with_code(PLUMB_RUNTIME, collect(v, v->runner, v->rewritten, fitted, "rewritten", *out),
                     "the original runs, and the new model does not");
}

static plumb_error *compared_outputs(const verification *v, const output_tolerances *tolerances,
                                     plumb_result *result, name_map *out)
{
    plumb_names names = plumb_model_outputs(v->rewritten);
    for (size_t i = 0; i < names.count; i++) {
        if (!map_has(&tolerances->random, names.items[i])) {
            TRY(map_set(v->pool, out, names.items[i], i));
            continue;
        }
        result_leave_unchecked(result, "'%s', which is random", names.items[i]);
        observe_log(v->options.observer, PLUMB_LOG_WARNING,
                    "The output '%s' is random, and so is not verified", names.items[i]);
    }
    return out->count ? NULL : plumb_error_new(PLUMB_UNSUPPORTED, "every output is random");
}

static plumb_dtype declared_dtype(const plumb_model *model, const char *name)
{
    const onnx_value *value = model_declaration(model, name);
    return value && value->type && value->type->tensor ? onnx_dtype(value->type->tensor->dtype)
                                                       : PLUMB_UNDEFINED;
}

/* The reference and the engines run a model that misstates a type, and other runtimes refuse it. */
static plumb_error *check_declared_types(const verification *v, const plumb_model *original,
                                         const plumb_tensors *outputs)
{
    for (size_t i = 0; outputs && i < outputs->names.count; i++) {
        const char *name = outputs->names.items[i];
        plumb_dtype declared = declared_dtype(v->rewritten, name),
                    found = outputs->values.items[i]->dtype;
        if (declared && declared != found && declared != declared_dtype(original, name))
            return plumb_error_new(PLUMB_RUNTIME,
                                   "its output '%s' is declared %s, and comes out as %s", name,
                                   plumb_dtype_name(declared), plumb_dtype_name(found));
    }
    return NULL;
}

static plumb_error *note_hidden_overflows(const verification *v, plumb_result *result)
{
    runner_spec spec;
    TRY(spec_parse(v->pool, v->runner, &spec));
    if (v->options.lowered_to == PLUMB_FLOAT16 && !v->own && spec_widens_float16(&spec))
        result_leave_unchecked(result, HIDDEN_OVERFLOW);
    return NULL;
}

static plumb_error *judge_both(verification *v, const output_tolerances *tolerances,
                               const plumb_data *both, plumb_result *result, buffer *said)
{
    plumb_judge_options judging;
    TRY(options_copy(&judging, sizeof judging, v->options.judge_options));
    size_t sets = plumb_data_iteration_count(v->inputs, 0);
    if (v->own) {
        buffer_printf(
            said, "Verifying against %s at the min, opt and max shapes, with %zu set%s of inputs",
            v->runtime, sets, text_plural(sets));
    } else {
        buffer_printf(said, "Verifying on %s, with %s inputs ", v->runtime,
                      v->options.inputs ? "the given" : "generated");
        inputs_describe(said, v->inputs);
    }
    buffer_puts(said, ", and ");
    if (judging.criteria || judging.compare)
        buffer_puts(said, "the given criteria");
    else
        TRY(tolerances_to_criteria(v->pool, tolerances, both, &judging.criteria, said));
    observe_log(v->options.observer, PLUMB_LOG_INFO, "%s", buffer_text(said));
    judging.exact_names = true;
    plumb_error *err = judge_into(result, both, v->rewritten, &judging, false);
    /* That the user's function fails says nothing about either model. */
    TRY(judging.compare ? with_code(PLUMB_INVALID, err, "the outputs cannot be judged") : err);
    for (size_t i = 0; i < result->series.count; i++)
        if (!(result->series.items[i].runtime =
                  arena_string(&result->pool, v->own && !i ? v->own->runtime : v->runtime)))
            return error_no_memory();
    return result->passed ? check_something_counts(both) : NULL;
}

static plumb_error *verify(verification *v, const plumb_model *original,
                           const plumb_verify_options *options, plumb_result *result)
{
    plumb_names inputs = plumb_model_inputs(v->rewritten),
                outputs = plumb_model_outputs(v->rewritten);
    name_list marked = {0};
    name_map compared = {0};
    plumb_data *theirs, *both;
    buffer said = {0};
    output_tolerances tolerances;
    for (size_t i = 0; i < outputs.count; i++)
        TRY(LIST_ADD(v->pool, &marked, outputs.items[i]));
    for (size_t i = 0; i < inputs.count && outputs.count; i++)
        if (!input_type(original, inputs.items[i]))
            TRY(LIST_ADD(v->pool, &marked, inputs.items[i]));
    TRY(verification_start(v, original, names_of(&marked), options));
    /* An engine is only compared with the runner, which therefore may be any. */
    TRY(spec_require_any_model(v->pool, v->own ? NULL : v->options.runner));
    v->options.observer = &result->observer;
    TRY(tolerances_infer(v->pool, v->base, v->rewritten, v->options.lowered_to, v->own,
                         &tolerances));
    TRY(compared_outputs(v, &tolerances, result, &compared));
    TRY(feed_and_run_base(v));
    TRY(run_rewritten(v, &theirs));
    TRY(check_declared_types(v, original, plumb_data_iteration(theirs, 0, 0)));
    TRY(note_hidden_overflows(v, result));
    TRY(data_new_in(v->pool, PLUMB_DATA_RESULTS, &both));
    TRY(add_filtered(both, v->own ? "engine" : "rewritten", theirs, &compared));
    TRY(add_filtered(both, "original", v->seen, &compared));
    plumb_error *err = judge_both(v, &tolerances, both, result, &said);
    buffer_free(&said);
    return err;
}

plumb_error *verify_runner(const runner_registry *registry, const plumb_model *original,
                           const plumb_model *rewritten, plumb_runner *own,
                           const plumb_verify_options *options, plumb_result **out)
{
    plumb_verify_options ours;
    arena pool = {0};
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    TRY(result_new(ours.observer, out));
    plumb_error *err = verify(&(verification){&pool, registry, .rewritten = rewritten, .own = own},
                              original, options, *out);
    arena_free(&pool);
    return result_finish(err, out);
}
