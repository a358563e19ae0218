/* Outputs that no node computes: a weight or an input, which the suspect has only to hand back. */
#include <math.h>

#include "debug/blame.h"

typedef struct {
    const hunt *h;
    op_slot *slot;
    const plumb_tensor *truth;
    double allowed;
    part_model built;
    plumb_tensors *inputs;
} handing_back;

static plumb_error *describe(arena *pool, const handing_back *b, const plumb_tensor *found,
                             deviation error, const char **out)
{
    buffer text = {0};
    buffer_printf(&text, "'%s' ", b->slot->name);
    if (isnan(error.largest))
        describe_other_shape(&text, found, b->truth);
    else
        buffer_printf(&text, "is off by up to %.3g, though no node computes it", error.largest);
    return (*out = buffer_finish(&text, pool)) ? NULL : error_no_memory();
}

static plumb_error *run_alone(trial *t, trial_lane *lane)
{
    const handing_back *b = t->subject;
    plumb_tensors *outputs;
    deviation error;
    lane->options.timeout_s = b->h->timeout_s;
    plumb_error *err =
        lane_run_once(lane, b->h->specs[SUSPECT], b->built.model, b->inputs, &outputs);
    if (err)
        return trial_failed(t, lane, err);
    const plumb_tensor *found = plumb_tensors_find(outputs, b->slot->name);
    if (!found)
        return NULL;
    TRY(deviation_of(found, b->truth, b->truth, (measuring){0}, &error));
    if (error.worst <= b->allowed)
        return NULL;
    t->result.outcome = TRIAL_BAD;
    return describe(&lane->scratch, b, found, error, &t->result.note);
}

static plumb_error *add_fault(const handing_back *b, const trial *t)
{
    plumb_diagnosis *d = b->h->s->d;
    fault f = {TRIAL_BAD, .iteration = b->h->iteration};
    plumb_named_node node = {.op = b->slot->is_input ? "input" : "weight",
                             .fault = d->faults.count};
    f.model = b->built.model;
    f.inputs = b->inputs;
    f.rtol = b->allowed;
    TRY(tensors_new_in(&d->pool, &f.expected));
    TRY(plumb_tensors_set(f.expected, b->slot->name, b->truth));
    TRY(diagnosis_say(d, &f.finding, "%s", t->result.note ? t->result.note : "it differs"));
    TRY(diagnosis_say(d, &node.node, "%s", b->slot->name));
    node.detail = f.finding;
    TRY(LIST_ADD(&d->pool, &d->nodes, node));
    d->verdict = "fault";
    return LIST_ADD(&d->pool, &d->faults, f);
}

static plumb_error *convict(hunt *h, handing_back *b, bool *shown)
{
    arena *pool = &h->s->d->pool;
    digest hash = h->sample_identity;
    TRY(part_build(pool, suspect_of(h), &(part){.outputs = {&b->slot, 1}}, &b->built));
    TRY(tensors_new_in(pool, &b->inputs));
    if (b->built.inputs.count)
        TRY(tensors_pick(h->inputs, b->slot->name, false, b->inputs, NULL));
    digest_add_text(&hash, b->slot->name);
    trial t = {digest_text(&h->sample, &hash), run_alone, b};
    h->s->loop.task = "Trying an output that no node computes";
    TRY(trials_run(&h->s->loop, &t, 1));
    *shown = outcome_of(&t) == TRIAL_BAD;
    return *shown ? add_fault(b, &t) : NULL;
}

plumb_error *hunt_given_outputs(hunt *h, const plumb_tensors *found, hunt_rest *rest)
{
    const slot_list *outputs = &suspect_of(h)->program->main->outputs;
    for (size_t i = 0; i < outputs->count; i++) {
        op_slot *slot = outputs->items[i];
        const plumb_tensor *value = plumb_tensors_find(found, slot->name);
        handing_back b = {h, slot, plumb_tensors_find(h->truth, slot->name)};
        deviation error;
        if (slot->producer || !value || !b.truth || h->blamed_outputs[i])
            continue;
        b.allowed = unit_roundoff(coarser_type(value->dtype, h->rounding));
        TRY(deviation_of(value, b.truth, b.truth, (measuring){0}, &error));
        if (error.worst <= b.allowed) {
            rest->largest = fmax(rest->largest, error.largest);
            continue;
        }
        TRY(convict(h, &b, &h->blamed_outputs[i]));
        rest->changed = h->blamed_outputs[i] ? rest->changed : slot;
    }
    return NULL;
}
