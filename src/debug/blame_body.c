/* Inside an If, a Loop, a Scan or a function: the body becomes a model, and each time that it ran
 * an iteration of that model's inputs. */

#include "debug/blame.h"
#include "debug/watch.h"
#include "runner/exchange.h"

enum { MOST_TURNS = 128 };

typedef struct {
    size_t turn;
    plumb_tensors *inputs;
} body_sample;

typedef struct {
    arena *pool;
    const op_block *body;

    LIST(body_sample) samples;
    size_t turns, stride;
} recorder;

/* The slots that a body is given. Some may be NULL. */
static const op_slot *given_slot(const op_block *body, size_t index)
{
    return index < body->inputs.count ? body->inputs.items[index]
                                      : body->owner->captured.items[index - body->inputs.count];
}

static size_t given_count(const op_block *body)
{
    return body->inputs.count + body->owner->captured.count;
}

/* Of a long loop every second turn is kept, and then every fourth. */
static plumb_error *record(void *context, op_frame *frame, op_call *c, bool after)
{
    recorder *r = context;
    body_sample sample = {r->turns};
    if (after || c->step != r->body->steps.items[0] || r->turns++ % r->stride)
        return NULL;
    if (r->samples.count == MOST_TURNS) {
        for (size_t i = 0; i < MOST_TURNS / 2; i++)
            r->samples.items[i] = r->samples.items[2 * i];
        r->samples.count /= 2;
        r->stride *= 2;
    }
    TRY(tensors_new_in(r->pool, &sample.inputs));
    for (size_t i = 0; i < given_count(r->body); i++) {
        const op_slot *slot = given_slot(r->body, i);
        const op_value *value = &frame->values[slot->index];
        if (!slot_is_constant(slot) && value_is_constant(value) &&
            !plumb_tensors_find(sample.inputs, slot->name))
            TRY(value_to_tensors(r->pool, value, slot->name, (exchange_form){.as_input = true},
                                 sample.inputs));
    }
    return LIST_ADD(r->pool, &r->samples, sample);
}

/* The body's first step must run even if nothing needs it. */
static plumb_error *record_turns(const hunt *h, const part_source *source,
                                 const plumb_tensors *inputs, recorder *r)
{
    r->body->steps.items[0]->live = true;
    program_mark_live(source->program);
    return run_watched(source->program, inputs, &h->s->running, record, r, NULL);
}

/* *out is NULL if the body needs a value that was not recorded. */
static plumb_error *body_model(const recorder *r, const part_source *source, const op_block *body,
                               const plumb_model **out)
{
    part p = {.steps = body->steps};
    part_model built;
    *out = NULL;
    for (size_t i = 0; i < given_count(body); i++) {
        const op_slot *slot = given_slot(body, i);
        for (size_t k = 0; k < r->samples.count; k++)
            if (plumb_tensors_find(r->samples.items[k].inputs, slot->name))
                source_fix_shape(source, slot,
                                 plumb_tensors_find(r->samples.items[k].inputs, slot->name),
                                 k == 0);
    }
    for (size_t i = 0; i < body->outputs.count; i++) {
        op_slot *slot = body->outputs.items[i];
        bool listed = !slot->producer || slot->block != body;
        for (size_t k = 0; k < p.outputs.count; k++)
            listed |= p.outputs.items[k] == slot;
        if (!listed)
            TRY(LIST_ADD(r->pool, &p.outputs, slot));
    }
    TRY(part_build(r->pool, source, &p, &built));
    for (size_t i = 0; i < built.inputs.count; i++)
        if (!plumb_tensors_find(r->samples.items[0].inputs, built.inputs.items[i]->name) &&
            inferred_value(source->found, built.inputs.items[i])->kind != VALUE_SEQUENCE)
            return NULL;
    *out = p.outputs.count ? built.model : NULL;
    return NULL;
}

static plumb_error *inputs_for(arena *pool, const plumb_model *model, const plumb_tensors *all,
                               plumb_tensors **out)
{
    TRY(tensors_new_in(pool, out));
    for (size_t i = 0; i < model->input_names.count; i++)
        TRY(tensors_pick(all, model->input_names.items[i], false, *out, NULL));
    return NULL;
}

static plumb_error *hunt_turns(const hunt *outer, const recorder *r,
                               const plumb_model *const models[2], hunt *h)
{
    const op_step *step = r->body->owner;
    TRY(hunt_open(h, models[TRUSTED], models[SUSPECT]));
    for (size_t i = 0; i < r->samples.count; i++) {
        plumb_tensors *inputs[2];
        hunt_rest rest;
        buffer text = {0};
        buffer_printf(&text, "the %s of ", step->function ? "function" : r->body->attribute);
        step_describe(&text, step);
        if (!step->function && !step_is(step, "If"))
            buffer_printf(&text, ", on turn %zu", r->samples.items[i].turn);
        if (outer->inside)
            buffer_printf(&text, ", in %s", outer->inside);
        if (!(h->inside = buffer_finish(&text, r->pool)))
            return error_no_memory();
        for (int side = 0; side < 2; side++)
            TRY(inputs_for(r->pool, models[side], r->samples.items[i].inputs, &inputs[side]));
        TRY(hunt_take_sample(h, outer->iteration, inputs[TRUSTED], inputs[SUSPECT]));
        TRY(hunt_faults(h, i == 0, &rest));
    }
    return NULL;
}

/* The same body in the trusted runner's model, or NULL. */
static const op_block *trusted_body(const hunt *h, const op_step *step, const char *attribute)
{
    for (size_t i = 0; i < step->out.count; i++) {
        const char *name = step->out.items[i] ? h->true_names[step->out.items[i]->index] : NULL;
        const op_slot *twin = name ? program_find(h->sources[TRUSTED].program, name) : NULL;
        if (twin && twin->producer)
            return step_body(twin->producer, attribute);
    }
    return NULL;
}

static plumb_error *hunt_body(hunt *h, op_step *step, size_t index, recorder *r, hunt *inner)
{
    const op_block *twin = trusted_body(h, step, step->bodies.items[index]->attribute);
    const plumb_model *models[2];
    part_source source, trusted;
    fed_part f;
    TRY(group_build(r->pool, &(group){h, {&step, 1}}, &f));
    TRY(source_open(r->pool, f.built.model, &source));
    r->body = source.program->main->steps.items[source.program->main->steps.count - 1]
                  ->bodies.items[index];
    if (!twin || !r->body->steps.count)
        return NULL;
    TRY(record_turns(h, &source, f.inputs, r));
    if (!r->samples.count)
        return NULL;
    TRY(body_model(r, &source, r->body, &models[SUSPECT]));
    models[TRUSTED] = models[SUSPECT];
    if (has_two_models(h)) {
        TRY(source_open(r->pool, h->sources[TRUSTED].model, &trusted));
        TRY(body_model(r, &trusted,
                       step_body(trusted.program->steps.items[twin->owner->index], twin->attribute),
                       &models[TRUSTED]));
    }
    return models[TRUSTED] && models[SUSPECT] ? hunt_turns(h, r, models, inner) : NULL;
}

plumb_error *hunt_inside(hunt *h, op_step *step)
{
    for (size_t i = 0; i < step->bodies.count; i++) {
        arena pool = {0};
        recorder r = {&pool, .stride = 1};
        hunt inner = {
            .s = h->s, {h->specs[TRUSTED], h->specs[SUSPECT]}, .rounding = h->rounding, h->failure};
        plumb_error *err = hunt_body(h, step, i, &r, &inner);
        hunt_close(&inner);

        arena_free(&pool);
        if (err && (error_is_out_of_memory(err) || plumb_error_code(err) == PLUMB_STOPPED ||
                    plumb_error_code(err) == PLUMB_IO))
            return err;
        if (err)
            observe_log(h->s->observer, PLUMB_LOG_WARNING, "The search cannot go inside '%s': %s",
                        step_label(step), plumb_error_message(err));
        plumb_error_free(err);
    }
    return NULL;
}
