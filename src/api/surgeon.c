/* Rewrites that check their own work. */
#include "plumb/surgeon.h"

#include <unistd.h>

#include "api/api.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"
#include "engine/runner.h"
#include "passes/declare.h"
#include "passes/passes.h"
#include "verify/feed.h"
#include "verify/result.h"
#include "verify/rewrite.h"

typedef struct {
    plumb_rewritten made;
    buffer verdict;
} rewritten;

typedef struct {
    arena pool;
    const plumb_model *original; /* What the new model is checked against. */
    bool capped;                 /* It has been given the caps of the new model. */
    plumb_checking checking;
    plumb_verify_options verifying;
    plumb_runner_options running;
    plumb_judge_options judging;
    plumb_rewritten *made;
} operation;

void plumb_rewritten_free(plumb_rewritten *made)
{
    if (!made)
        return;
    plumb_result_free(made->result);
    plumb_engine_free(made->engine);
    plumb_model_free(made->model);
    buffer_free(&((rewritten *)made)->verdict);
    memory_free(made);
}

/* A report that says why there was no comparison. */
static plumb_error *result_without_run(const operation *o, const char *why, plumb_result **out)
{
    TRY(result_new(NULL, out));
    observe_log(&(*out)->observer, PLUMB_LOG_WARNING, "Not verified: %s", why);
    (*out)->model = arena_string(&(*out)->pool, o->original->path);
    return result_finish((*out)->model ? NULL : error_no_memory(), out);
}

static void describe_comparison(const plumb_rewritten *made, const char *subject, buffer *out)
{
    const plumb_result *result = made->result;
    size_t count = result->tensors.count, failed = 0;
    double largest = 0;
    bool measured = false; /* A compare function gives no figures. */
    for (size_t i = 0; i < count; i++) {
        measured |= result->tensors.items[i]->diff != NULL;
        largest = MAX(largest, result->tensors.items[i]->summary.max_abs_diff);
        failed += !result->tensors.items[i]->summary.passed;
    }
    if (result->passed)
        buffer_printf(out, "Verified: %s in",
                      made->lowered_to || made->engine ? "close enough" : "the same answers");
    else
        buffer_printf(out, "The %s differs from the original in %zu of", subject, failed);
    buffer_printf(out, " %zu output%s", count, text_plural(count));
    if (measured)
        buffer_printf(out, "; the largest difference is %.3g", largest);
    if (result->passed && result->unchecked.count) {
        buffer_puts(out, ". Not checked: ");
        unchecked_tell(&result->unchecked, out);
    }
}

static plumb_error *verify(operation *o, buffer *verdict)
{
    plumb_rewritten *made = o->made;
    const char *subject = made->engine ? "engine" : "new model";
    if (o->checking.skip_verify) {
        buffer_printf(verdict, "The %s is not verified, as asked", subject);
        return NULL;
    }
    plumb_error *cause =
        made->engine ? plumb_engine_verify(made->engine, o->original, &o->verifying, &made->result)
                     : plumb_model_verify(o->original, made->model, &o->verifying, &made->result);
    if (!cause) {
        made->outcome = made->result->passed ? PLUMB_CHECK_PASSED : PLUMB_CHECK_DIFFERS;
        describe_comparison(made, subject, verdict);
        buffer_puts(verdict, o->capped ? ". The original was given the same caps" : "");
        return NULL;
    }
    bool impossible = plumb_error_code(cause) == PLUMB_UNSUPPORTED;
    if (impossible && o->judging.strict)
        return plumb_error_wrap(cause, "the %s is not verified, which --strict forbids", subject);
    if (!impossible && plumb_error_code(cause) != PLUMB_RUNTIME)
        return plumb_error_wrap(cause, "verifying (--no-verify skips that)");
    made->outcome = impossible ? PLUMB_CHECK_IMPOSSIBLE : PLUMB_CHECK_BROKEN;
    buffer_printf(verdict, "The %s is %s: %s", subject, impossible ? "not verified" : "broken",
                  plumb_error_message(cause));
    plumb_error *err = result_without_run(o, plumb_error_message(cause), &made->result);
    plumb_error_free(cause);
    return err;
}

/* It sets the model that is made, and any engine. */
typedef plumb_error *maker(operation *o, const void *options);

static plumb_error *make_and_verify(operation *o, maker *make, const void *options,
                                    const plumb_checking *checking)
{
    buffer *verdict = &((rewritten *)o->made)->verdict;
    const char *path = o->original->path;
    TRY(options_copy(&o->checking, sizeof o->checking, checking));
    TRY(options_copy(&o->verifying, sizeof o->verifying, o->checking.verify_options));
    TRY(options_copy(&o->running, sizeof o->running, o->verifying.runner_options));
    TRY(options_copy(&o->judging, sizeof o->judging, o->verifying.judge_options));
    if (o->judging.strict && o->checking.skip_verify)
        return error_invalid("--strict asks for a whole check, and --no-verify for none; drop one");
    if (o->checking.load_inputs.count)
        TRY(inputs_load(&o->pool, o->checking.load_inputs, o->original,
                        (plumb_data **)&o->verifying.inputs));
    TRY(plumb_error_wrap(make(o, options), "%s", path));
    o->made->lowered_to = o->verifying.lowered_to;
    TRY(verify(o, verdict));
    o->made->passed = o->made->outcome < PLUMB_CHECK_DIFFERS;
    o->made->verdict = buffer_text(verdict);
    return buffer_error(verdict);
}

static plumb_error *operate(const plumb_model *model, maker *make, const void *options,
                            const plumb_checking *checking, plumb_rewritten **out)
{
    operation o = {.original = model, .made = memory_zeroed(1, sizeof(rewritten))};
    plumb_error *err = o.made ? make_and_verify(&o, make, options, checking) : error_no_memory();
    if (err)
        plumb_rewritten_free(o.made);
    *out = err ? NULL : o.made;
    arena_free(&o.pool);
    return err;
}

/* Runs the model to learn about tensors. That it cannot run leaves them unknown. */
static plumb_error *see_tensors(operation *o, const plumb_model *model, plumb_names names,
                                const plumb_tensors **out)
{
    plumb_error *err =
        sample_tensors(&o->pool, &built_in_runners, model, names, &o->verifying, out);
    if (!err || plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    observe_log(o->verifying.observer, PLUMB_LOG_WARNING, "Some shapes stay unknown, since %s",
                plumb_error_message(err));
    plumb_error_free(err);
    return tensors_new_in(&o->pool, (plumb_tensors **)out);
}

/* ONNX's checker wants a rank for every output. */
static plumb_error *complete_outputs(operation *o)
{
    plumb_model *model = o->made->model;
    const plumb_tensors *seen;
    if (!model_lacks_output_types(model) ||
        (o->checking.skip_verify && !o->checking.runs_for_shapes))
        return NULL;
    TRY(see_tensors(o, model, plumb_model_outputs(model), &seen));
    return model_declare_seen(model, seen);
}

static plumb_error *sanitize(operation *o, const void *given)
{
    plumb_sanitize_options options;
    TRY(options_copy(&options, sizeof options, given));
    if (options.bound_count) {
        plumb_sanitize_options caps = {sizeof caps, .bounds = options.bounds, options.bound_count,
                                       .observer = options.observer};
        plumb_model *capped;
        TRY(plumb_model_sanitize(o->original, &caps, &capped));
        TRY(model_keep(&o->pool, capped));
        o->original = capped;
        o->capped = true;
        options.bound_count = 0;
    }
    TRY(plumb_model_sanitize(o->original, &options, &o->made->model));
    return complete_outputs(o);
}

plumb_error *plumb_sanitize(const plumb_model *model, const plumb_sanitize_options *options,
                            const plumb_checking *checking, plumb_rewritten **out)
{
    return operate(model, sanitize, options, checking, out);
}

static plumb_error *extract(operation *o, const void *given)
{
    plumb_extract_options options;
    plumb_model **part = &o->made->model;
    name_list names = {0};
    TRY(options_copy(&options, sizeof options, given));
    for (size_t i = 0; i < options.input_count; i++)
        TRY(LIST_ADD(&o->pool, &names, options.inputs[i].name));
    for (size_t i = 0; i < options.output_count; i++)
        TRY(LIST_ADD(&o->pool, &names, options.outputs[i].name));
    plumb_error *err = plumb_model_extract(o->original, &options, part);
    if (err && plumb_error_code(err) != PLUMB_UNSUPPORTED)
        return err;
    if (!err && !(names.count && model_lacks_output_types(*part)))
        return complete_outputs(o);
    /* If the first try went through, it has said all that there is to say. */
    options.observer = err ? options.observer : NULL;
    plumb_error_free(err);
    plumb_model_free(*part);
    *part = NULL;
    TRY(see_tensors(o, o->original, names_of(&names), &options.seen));
    return plumb_model_extract(o->original, &options, part);
}

plumb_error *plumb_extract(const plumb_model *model, const plumb_extract_options *options,
                           const plumb_checking *checking, plumb_rewritten **out)
{
    return operate(model, extract, options, checking, out);
}

static plumb_error *mark_outputs(operation *o, const plumb_marks *marks)
{
    plumb_model *marked;
    TRY(model_copy_in(&o->pool, o->original, &marked));
    o->original = marked;
    TRY(plumb_model_mark_outputs(marked, marks));
    return model_declare(marked, DECLARE_OUTPUTS);
}

static plumb_error *calibration_inputs(operation *o, plumb_precision_options *options)
{
    plumb_input_options drawing;
    TRY(options_copy(&drawing, sizeof drawing, o->verifying.input_options));
    options->runner_options = options->runner_options ? options->runner_options : &o->running;
    options->inputs = options->inputs ? options->inputs : o->verifying.inputs;
    if (options->inputs ||
        (options->calibration_cache && access(options->calibration_cache, F_OK) == 0))
        return NULL;
    observe_log(options->observer, PLUMB_LOG_WARNING,
                "Calibrating on random inputs, so the scales will not suit real ones; give those "
                "with --load-inputs");
    drawing.infer = true;
    drawing.iterations = drawing.iterations ? drawing.iterations : 8;
    return inputs_generate_in(&o->pool, o->original, &drawing, true,
                              (plumb_data **)&options->inputs);
}

static plumb_error *lower(operation *o, const plumb_convert_options *given)
{
    const plumb_model *model = o->original;
    plumb_precision_options options;
    precisions layers;
    TRY(options_copy(&options, sizeof options, given->precision));
    TRY(precisions_read(&o->pool, given->layer_precisions, &options, &layers));
    TRY(precisions_check(model, &layers));
    if (options.dtype == PLUMB_INT8)
        TRY(calibration_inputs(o, &options));
    if (options.dtype) {
        TRY(plumb_model_lower(model, &options, (plumb_model **)&model));
        TRY(model_keep(&o->pool, (plumb_model *)model));
    }
    TRY(precisions_apply(&o->pool, &layers, options.observer, &model));
    o->verifying.lowered_to =
        !options.dtype && layers.halves[0].count ? PLUMB_FLOAT16 : options.dtype;
    if (options.dtype != PLUMB_INT8 && layers.halves[1].count)
        o->verifying.lowered_to = PLUMB_BFLOAT16;
    return model_copy(model, model->proto, &o->made->model);
}

static plumb_error *build(operation *o, const plumb_convert_options *options)
{
    build_hints hints = {.drawing = o->verifying.input_options,
                         .profile = options->only_profile,
                         .afresh = true,
                         .isolates = o->running.isolate};
    plumb_rewritten *made = o->made;
    double start = clock_seconds();
    if (o->verifying.inputs)
        TRY(inputs_fit_in(&o->pool, made->model, o->verifying.inputs, NULL,
                          (plumb_data **)&hints.samples));
    TRY(engine_build(made->model, options->engine, &hints, &made->engine));
    engine_announce(made->engine, clock_seconds() - start);
    return options->save_tactics ? plumb_engine_save_tactics(made->engine, options->save_tactics)
                                 : NULL;
}

static plumb_error *convert(operation *o, const void *given)
{
    plumb_convert_options options;
    plumb_engine_options building;
    TRY(options_copy(&options, sizeof options, given));
    TRY(options_copy(&building, sizeof building, options.engine));
    TRY(engine_check_target(o->original, options.save_tactics));
    TRY(engine_check_target(o->original, building.save_timing_cache));
    if (options.marks)
        TRY(mark_outputs(o, options.marks));
    TRY(lower(o, &options));
    return options.engine ? build(o, &options) : NULL;
}

plumb_error *plumb_convert(const plumb_model *model, const plumb_convert_options *options,
                           const plumb_checking *checking, plumb_rewritten **out)
{
    return operate(model, convert, options, checking, out);
}
