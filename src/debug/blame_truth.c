/* The trusted runner's values, and which of the suspect's tensors each stands for. */
#include "base/process.h"
#include "debug/blame.h"

static size_t quantizing_steps(const part_source *source)
{
    size_t count = 0;
    for (size_t i = 0; i < source->program->steps.count; i++)
        count += step_quantizes(source->program->steps.items[i]);
    return count;
}

static bool computes(const op_step *step)
{
    return !step_is_constant(step) || (!step_is(step, "Constant") && !step_is(step, "Identity"));
}

static plumb_error *mark_tensors(hunt *h)
{
    const part_source *source = &h->sources[TRUSTED];
    const slot_list *slots = &source->program->main->slots;
    name_list names = {0};
    for (size_t i = 0; i < slots->count; i++) {
        const op_slot *slot = slots->items[i];
        const op_value *value = inferred_value(source->found, slot);
        bool tensor =
            !value->optional && (value->kind == VALUE_TENSOR || value->kind == VALUE_UNKNOWN);
        if (slot->is_output || (slot->producer && slot->live && tensor && computes(slot->producer)))
            TRY(LIST_ADD(&h->pool, &names, slot->name));
    }
    TRY(model_copy_in(&h->pool, source->model, &h->marked));
    return plumb_model_mark_outputs(h->marked,
                                    &(plumb_marks){sizeof(plumb_marks), .names = names_of(&names)});
}

plumb_error *hunt_open(hunt *h, const plumb_model *trusted, const plumb_model *suspect)
{
    TRY(source_open(&h->pool, suspect, &h->sources[SUSPECT]));
    h->sources[TRUSTED] = h->sources[SUSPECT];
    if (trusted != suspect)
        TRY(source_open(&h->pool, trusted, &h->sources[TRUSTED]));
    h->quantized = quantizing_steps(suspect_of(h)) > quantizing_steps(&h->sources[TRUSTED]);
    h->wary = h->quantized;
    for (int side = 0; side < 2; side++) {
        digest_add_model(&h->identity, h->sources[side].model);
        digest_add_text(&h->identity, h->specs[side]);
    }
    digest_add_number(&h->identity, h->rounding);
    TRY(ARENA_NEW(&h->pool, h->cleared, suspect_of(h)->program->steps.count));
    TRY(ARENA_NEW(&h->pool, h->blamed_outputs, suspect_of(h)->program->main->outputs.count));
    return mark_tensors(h);
}

void hunt_close(hunt *h)
{
    arena_free(&h->sample);
    kept_runtime_close(&h->kept);
    arena_free(&h->pool);
}

static plumb_error *run_trusted(hunt *h, const plumb_tensors *inputs, plumb_tensors **truth)
{
    runner_registry registry = *h->s->registry;
    plumb_runner_options options = h->s->running;
    plumb_runner *runner;
    const char *spec;
    double began = clock_seconds();
    registry.kept = &h->kept;
    options.observer = &h->s->loop.progress;
    TRY(spec_for_one_run(&h->sample, h->specs[TRUSTED], &spec));
    TRY(runner_open_in(&h->sample, &registry, spec, h->marked, &options, &runner));
    TRY(runner_run_once(&h->sample, runner, inputs, truth));
    TRY(search_note_runner(h->s, TRUSTED, h->specs[TRUSTED], runner));
    observe_log(h->s->observer, PLUMB_LOG_DETAIL, "The trusted runner gave %zu tensors in %.3f s",
                (*truth)->names.count, clock_seconds() - began);
    /* Each trial that hangs costs this much. Compiling for a GPU can take far longer than running.
     */
    double patience = (h->failure ? 5 : 120) + 20 * (clock_seconds() - began);
    h->timeout_s = options.timeout_s > 0 ? MIN(options.timeout_s, patience) : 0;
    for (size_t i = 0; i < inputs->names.count; i++)
        if (!plumb_tensors_find(*truth, inputs->names.items[i]))
            TRY(plumb_tensors_set(*truth, inputs->names.items[i], inputs->values.items[i]));
    return NULL;
}

/* Another file may use the name for another tensor. A quantizer drops a Relu that its clipping
 * stands in for, and gives that one's name to the tensor before it. */
static bool is_same_tensor(const hunt *h, const op_slot *slot, const plumb_tensor *truth)
{
    const op_value *value = inferred_value(suspect_of(h)->found, slot);
    const op_slot *twin = program_find(h->sources[TRUSTED].program, slot->name);
    bool same =
        !value->dtype || value_is_float(value) == (dtype_of(truth->dtype)->kind == KIND_FLOAT);
    same &= value->rank < 0 || value->rank == truth->rank;
    for (int axis = 0; same && axis < value->rank; axis++)
        same = !dim_differ(value->dims[axis], truth->dims[axis]);
    bool clips = twin && twin->producer &&
                 (step_is(twin->producer, "Relu") || step_is(twin->producer, "Clip"));
    bool quantized_next = slot->last_reader && step_is(slot->last_reader, "QuantizeLinear");
    /* A node with a wrong attribute may change the shape, and is the same node all the same. */
    bool same_node = twin && twin->producer && *twin->producer->node->name &&
                     strcmp(twin->producer->node->name, slot->producer->node->name) == 0 &&
                     twin->producer->def == slot->producer->def && value->dtype == truth->dtype;
    return same_node || (same && !(clips && quantized_next));
}

/* The name of the trusted runner's value that a slot stands for, or NULL. */
static const char *true_name(const hunt *h, const op_slot *slot)
{
    const op_block *trusted = h->sources[TRUSTED].program->main, *suspect = slot->block;
    const plumb_tensor *truth = plumb_tensors_find(h->truth, slot->name);
    for (size_t i = 0; slot->is_output && i < suspect->outputs.count; i++) {
        const op_slot *twin = program_find(h->sources[TRUSTED].program, slot->name);
        if (twin && (twin->is_output || truth))
            return slot->name;
        if (suspect->outputs.items[i] == slot && trusted->outputs.count == suspect->outputs.count)
            return trusted->outputs.items[i]->name;
    }
    if (truth || !has_two_models(h))
        return truth && (!has_two_models(h) || is_same_tensor(h, slot, truth)) ? slot->name : NULL;
    /* What a pair of quantizing nodes gives stands for what it is given. */
    const op_step *before =
        step_is(slot->producer, "DequantizeLinear") ? slot->producer->in.items[0]->producer : NULL;
    const op_slot *given = before && step_is(before, "QuantizeLinear") ? before->in.items[0] : NULL;
    return given && plumb_tensors_find(h->truth, given->name) ? given->name : NULL;
}

void hunt_clear(hunt *h, const op_step *step)
{
    h->cleared[step->index] = true;
    for (size_t i = 0; step_is_constant(step) && i < step->out.count; i++) {
        const op_slot *slot = step->out.items[i];
        const plumb_tensor *truth = slot && h->true_names[slot->index]
                                        ? plumb_tensors_find(h->truth, h->true_names[slot->index])
                                        : NULL;
        if (truth && truth->dtype == inferred_value(suspect_of(h)->found, slot)->dtype) {
            h->frozen[slot->index] = truth;
            h->mended++;
        }
    }
}

static plumb_error *match_slots(hunt *h)
{
    const part_source *source = suspect_of(h);
    const op_block *main = source->program->main;
    for (size_t i = 0; i < main->steps.count; i++) {
        op_step *step = main->steps.items[i];
        bool is_unit = false;
        for (size_t k = 0; step->live && k < step->out.count; k++) {
            const op_slot *slot = step->out.items[k];
            const char *name = slot && computes(step) ? true_name(h, slot) : NULL;
            const plumb_tensor *truth = name ? plumb_tensors_find(h->truth, name) : NULL;
            if (!name)
                continue;
            is_unit = true;
            h->true_names[slot->index] = name;
            if (step_is_constant(step))
                continue;
            /* The suspect's runtime folds the same, and its fusions may count on that. */
            if (truth && value_is_constant(inferred_value(source->found, slot)) &&
                truth->dtype == inferred_value(source->found, slot)->dtype)
                h->frozen[slot->index] = truth;
            if ((h->cut[slot->index] = truth != NULL))
                source_learn(source, slot, truth);
        }
        if (is_unit)
            TRY(LIST_ADD(&h->sample, step_is_constant(step) ? &h->constants : &h->units, step));
        if (h->cleared[step->index])
            hunt_clear(h, step);
    }
    return NULL;
}

plumb_error *hunt_take_sample(hunt *h, size_t iteration, const plumb_tensors *trusted,
                              const plumb_tensors *suspect)
{
    size_t slots = suspect_of(h)->program->slots.count;
    arena_free(&h->sample);
    h->iteration = iteration;
    h->inputs = suspect;
    h->earlier_inputs = h->earlier_truth = NULL;
    h->units = h->constants = (step_list){0};
    h->mended = 0;
    h->errors = NULL;
    h->sample_identity = h->identity;
    TRY(digest_add_tensors(&h->sample_identity, trusted));
    TRY(plumb_error_wrap(run_trusted(h, trusted, &h->truth),
                         "the trusted runner cannot give every tensor; try --ref in its place"));
    for (int side = 0; side < 2; side++)
        digest_add_text(&h->sample_identity, h->s->d->runtimes[side]);
    TRY(ARENA_NEW(&h->sample, h->true_names, slots));
    TRY(ARENA_NEW(&h->sample, h->cut, slots));
    TRY(ARENA_NEW(&h->sample, h->frozen, slots));
    return match_slots(h);
}

plumb_error *hunt_take_earlier(hunt *h, const plumb_tensors *trusted, const plumb_tensors *suspect)
{
    const slot_list *slots = &suspect_of(h)->program->slots;
    plumb_tensors *truth;
    TRY(digest_add_tensors(&h->sample_identity, trusted));
    TRY(run_trusted(h, trusted, &truth));
    for (size_t i = 0; i < slots->count; i++) {
        const op_slot *slot = slots->items[i];
        const plumb_tensor *value =
            h->cut[slot->index] ? plumb_tensors_find(truth, h->true_names[slot->index]) : NULL;
        if (value)
            source_learn(suspect_of(h), slot, value);
        else if (h->cut[slot->index])
            return NULL; /* An optional that was empty then cannot be fed. */
    }
    h->earlier_inputs = suspect;
    h->earlier_truth = truth;
    return NULL;
}
