#include "debug/search.h"

#include <math.h>

#include "base/memory.h"
#include "base/writer.h"
#include "engine/tactic_memory.h"
#include "verify/feed.h"

static void release_result(void *result)
{
    plumb_result_free(result);
}

static plumb_error *open_search(search *s, const char *command, const plumb_search_options *options,
                                const plumb_model *model)
{
    plumb_search_options *o = &s->options;
    *s->d = (plumb_diagnosis){
        .command = command, .verdict = "none", .passing_atol = NAN, .passing_rtol = NAN};
    TRY(diagnosis_say(s->d, &s->d->model, "%s", model ? model->path : ""));
    TRY(options_copy(o, sizeof *o, options));
    TRY(options_copy(&s->running, sizeof s->running, o->runner_options));
    TRY(result_new(o->observer, &s->notes));
    TRY(arena_own(&s->pool, release_result, s->notes));
    s->running.observer = s->observer = &s->notes->observer;
    s->running.stop = o->stop;
    runner_registry *own;
    TRY(ARENA_NEW(&s->pool, own, 1));
    *own = *s->registry;
    s->registry = own;
    TRY(tactic_memory_new(&s->pool, &own->tactics));
    TRY(trials_open(&s->loop, s->registry, &s->running, o->jobs, o->executor));
    if (o->load_state)
        TRY(replay_load(&s->loop.pool, o->load_state, &s->loop.known));
    if (o->save_state && !o->save_only_if_stopped)
        TRY(file_check_writable(s->loop.path = o->save_state));
    return NULL;
}

static plumb_error *copy_texts(plumb_diagnosis *d, const name_list *texts, name_list *out)
{
    for (size_t i = 0; i < texts->count; i++) {
        TRY(LIST_ADD(&d->pool, out, NULL));
        TRY(diagnosis_say(d, &out->items[i], "%s", texts->items[i]));
    }
    return NULL;
}

static plumb_error *keep_notes(search *s)
{
    plumb_judge_options judging;
    TRY(options_copy(&judging, sizeof judging, s->options.judge_options));
    if (s->sides[0].name && s->sides[1].name)
        result_note_shared_work(s->notes, s->sides[0], s->sides[1]);
    TRY(copy_texts(s->d, &s->notes->warnings, &s->d->warnings));
    if (s->d->passed)
        TRY(copy_texts(s->d, &s->notes->unchecked, &s->d->unchecked));
    s->notes->passed = s->d->passed;
    s->notes->strict = judging.strict;
    return result_check_complete(s->notes);
}

/* Takes the body's error. */
static plumb_error *close_search(search *s, plumb_error *err)
{
    plumb_diagnosis *d = s->d;
    d->stopped = err && s->options.stop && *s->options.stop && !error_is_out_of_memory(err);
    if (err && !d->stopped) {
        plumb_error_free(s->loop.known.entries.count ? trials_save(&s->loop) : NULL);
        return err;
    }
    plumb_error_free(err);
    d->trials = s->loop.count;
    d->passed &= !d->stopped;
    if (d->stopped) {
        s->loop.path = s->options.save_state;
        if (d->result || d->nodes.count || !d->summary)
            TRY(diagnosis_say(d, &d->summary, "The search was stopped%s",
                              d->result || d->nodes.count ? "; this is the best result so far"
                                                          : " before it had a result"));
    }
    TRY(trials_save(&s->loop));
    if (s->loop.path)
        TRY(diagnosis_say(d, &d->state, "%s", s->loop.path));
    return keep_notes(s);
}

plumb_error *search_run(const runner_registry *registry, const char *command,
                        const plumb_search_options *options, search_body *body,
                        const plumb_model *model, const void *body_options, plumb_diagnosis **out)
{
    search s = {.registry = registry, .d = *out = memory_zeroed(1, sizeof **out)};
    plumb_error *err = s.d ? open_search(&s, command, options, model) : error_no_memory();
    if (!err)
        err = close_search(&s, body(&s, model, body_options));
    arena_free(&s.loop.pool);
    arena_free(&s.pool);
    if (err) {
        plumb_diagnosis_free(*out);
        *out = NULL;
    }
    return err;
}

plumb_error *search_conclude(plumb_error *err, const bool *has_result,
                             plumb_error *(*conclude)(void *context), void *context)
{
    plumb_error *late =
        !err || (plumb_error_code(err) == PLUMB_STOPPED && *has_result) ? conclude(context) : NULL;
    if (!late)
        return err;
    plumb_error_free(err);
    return late;
}

plumb_error *search_inputs(search *s, const plumb_model *model, bool infer, plumb_data **out)
{
    const plumb_data *given = s->options.inputs;
    plumb_input_options drawing;
    if (!given && s->options.load_inputs.count)
        TRY(inputs_load(&s->pool, s->options.load_inputs, model, (plumb_data **)&given));
    if (given)
        return inputs_fit_in(&s->pool, model, given, s->observer, out);
    TRY(options_copy(&drawing, sizeof drawing, s->options.input_options));
    drawing.infer |= infer;
    drawing.observer = s->observer;
    return inputs_generate_in(&s->pool, model, &drawing, false, out);
}

plumb_error *search_note_runner(search *s, int side, const char *spec, const plumb_runner *runner)
{
    runner_spec parsed;
    if (!(runner->capabilities & PLUMB_CAN_RUN_GRAPHS))
        return error_invalid(
            "a search needs a runner that computes any graph, such as --ref or --onnxrt");
    for (size_t i = 0; i < MIN(runner->handed_over.count, 3); i++)
        observe_log(s->observer, PLUMB_LOG_WARNING,
                    "The reference had ONNX Runtime compute %s, so a fault of that runtime there "
                    "does not show",
                    runner->handed_over.items[i]);
    TRY(spec_parse(&s->pool, spec, &parsed));
    s->sides[side] = (compared_side){parsed.name, runner->on_reference, runner->handed_over.count};
    TRY(diagnosis_say(s->d, &s->d->specs[side], "%s", spec));
    return diagnosis_say(s->d, &s->d->runtimes[side], "%s", runner->runtime);
}

static plumb_error *collect(search *s, arena *pool, int side, const char *spec,
                            const plumb_model *model, const plumb_data *inputs, plumb_data *into)
{
    plumb_runner *runner;
    if (side && s->loop.elsewhere) {
        remote_run run = {spec, model, s->running.timeout_s};
        TRY(dispatch_collect(s->loop.elsewhere, pool, &run, inputs, spec, into));
        return search_note_runner(s, side, spec, &run.ran);
    }
    TRY(runner_open_in(pool, &s->loop.lanes->registry, spec, model, &s->running, &runner));
    TRY(plumb_runner_collect(runner, inputs, 0, spec, into));
    return search_note_runner(s, side, spec, runner);
}

plumb_error *search_collect(search *s, int side, const char *spec, const plumb_model *model,
                            const plumb_data *inputs, plumb_data **out)
{
    arena pool = {0};
    TRY(data_new_in(&s->pool, PLUMB_DATA_RESULTS, out));
    plumb_error *err = collect(s, &pool, side, spec, model, inputs, *out);
    arena_free(&pool);
    return err;
}

plumb_error *search_judge(arena *pool, const plumb_judge_options *options, const plumb_data *found,
                          const plumb_data *expected, plumb_result **out)
{
    plumb_data *both;
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &both));
    for (int side = 0; side < 2; side++) {
        const data_series *series = (side ? expected : found)->series.items;
        TRY(plumb_data_add_series(both, series->name));
        TRY(data_extend(both, series));
    }
    TRY(plumb_judge(both, NULL, options, out));
    return arena_own(pool, release_result, *out);
}

void search_leave_unchecked(search *s, const plumb_result *judged)
{
    for (size_t i = 0; judged->passed && i < judged->unchecked.count; i++)
        result_leave_unchecked(s->notes, "%s", judged->unchecked.items[i]);
}

typedef struct {
    digest *hash;
    onnx_tensor stand_in;
} model_hashing;

static const void *by_its_file(void *context, const pb_schema *schema, const void *message)
{
    model_hashing *h = context;
    const onnx_tensor *tensor = message;
    if (schema != &onnx_tensor_schema || !tensor->file || !tensor->file->path ||
        (!tensor->is_external && onnx_tensor_size(tensor) <= 1024))
        return message;
    digest_add_number(h->hash, (uint64_t)tensor->file->status.st_size);
    digest_add_number(h->hash, (uint64_t)tensor->file->status.st_mtim.tv_sec);
    digest_add_number(h->hash, (uint64_t)tensor->file->status.st_mtim.tv_nsec);
    h->stand_in = (onnx_tensor){.name = tensor->name, tensor->dims, tensor->dtype};
    return &h->stand_in;
}

static void take_encoded(void *context, span bytes)
{
    digest_take(((model_hashing *)context)->hash, bytes);
}

void digest_add_model(digest *hash, const plumb_model *model)
{
    model_hashing h = {hash};
    pb_encode(&(pb_encoder){take_encoded, &h, by_its_file, &h}, &onnx_model_schema, model->proto);
}

plumb_error *digest_add_tensors(digest *hash, const plumb_tensors *tensors)
{
    for (size_t i = 0; i < tensors->names.count; i++) {
        const plumb_tensor *tensor = tensors->values.items[i];
        const void *data;
        digest_add_text(hash, tensors->names.items[i]);
        for (int axis = 0; axis < tensor->rank; axis++)
            digest_add_number(hash, (uint64_t)tensor->dims[axis]);
        if (tensor->dtype != PLUMB_STRING) {
            TRY(tensor_stream(tensor, digest_take, hash));
            continue;
        }
        TRY(plumb_tensor_data(tensor, &data));
        for (const plumb_string *text = data; text < (const plumb_string *)data + tensor->count;
             text++) {
            digest_add_number(hash, text->size);
            digest_take(hash, (span){(const uint8_t *)text->data, text->size});
        }
    }
    return NULL;
}
