/* Running an ensemble, on the loop. Each step goes through its own model's queue as soon as its
 * inputs are there, and takes the version that is in service then. */
#include "serve/ensemble.h"

#include "serve/repository.h"

typedef struct {
    query query;
    bool started;
} step_run;

struct ensemble_run {
    step_run *steps;
    const plumb_tensor **tensors;
    bool *made; /* An optional input is that without being there. */
    size_t running;
    bool advancing;
};

static void advance(query *whole);

static plumb_error *take_outputs(query *whole, const ensemble_step *step, const query *part)
{
    for (size_t i = 0; i < step->outputs.count; i++) {
        step_link link = step->outputs.items[i];
        size_t place;
        TRY(port_find(part->model, false, link.name, &place));
        TRY(tensor_keep(whole->pool, plumb_tensor_retain(part->outputs[place])));
        whole->run->tensors[link.tensor] = part->outputs[place];
        whole->run->made[link.tensor] = true;
    }
    whole->input_s += part->input_s;
    whole->infer_s += part->infer_s;
    whole->output_s += part->output_s;
    return NULL;
}

static void fail(query *whole, const ensemble_step *step, plumb_error *err)
{
    whole->error = error_first(whole->error, plumb_error_wrap(err, "in ensemble '%s', step '%s'",
                                                              whole->model->name, step->model));
}

static void step_done(query *part)
{
    query *whole = part->context;
    const ensemble_step *step =
        &whole->model->ensemble->steps.items[(step_run *)part - whole->run->steps];
    fail(whole, step, part->error ? error_copy(part->error) : take_outputs(whole, step, part));
    query_clear(part);
    whole->run->running--;
    if (whole->error)
        ensemble_cancel(whole);
    advance(whole);
}

static plumb_error *prepare_step(query *whole, const ensemble_step *step, query *part)
{
    served_version *model;
    TRY((whole->is_trial ? repository_find_on_trial : repository_find)(
        whole->model->server, step->model, step->version, &model));
    *part = (query){.priority = whole->priority,
                    whole->timeout_us,
                    whole->deadline,
                    whole->is_trial,
                    .depth = whole->depth + 1,
                    step_done,
                    whole};
    TRY(query_prepare(part, whole->pool, model));
    for (size_t i = 0; i < step->inputs.count; i++) {
        size_t place;
        TRY(port_find(model, true, step->inputs.items[i].name, &place));
        part->inputs[place] = whole->run->tensors[step->inputs.items[i].tensor];
    }
    return NULL;
}

static void start_if_ready(query *whole, size_t index)
{
    const ensemble_step *step = &whole->model->ensemble->steps.items[index];
    step_run *own = &whole->run->steps[index];
    bool ready = !own->started && !whole->error;
    for (size_t i = 0; ready && i < step->inputs.count; i++)
        ready = whole->run->made[step->inputs.items[i].tensor];
    if (!ready)
        return;
    own->started = true;
    fail(whole, step, prepare_step(whole, step, &own->query));
    if (whole->error) {
        query_clear(&own->query);
        return;
    }
    whole->run->running++;
    query_start(&own->query);
}

static plumb_error *give_outputs(query *whole)
{
    const served_version *s = whole->model;
    for (size_t i = 0; i < s->outputs.count; i++) {
        size_t tensor = map_get(&s->ensemble->places, s->outputs.items[i].name);
        TRY(query_set_output(whole, i, plumb_tensor_retain(whole->run->tensors[tensor])));
    }
    whole->batch_rows = whole->rows;
    return NULL;
}

/* A step that fails at once comes back in here, and must leave the ending to the outer call. */
static void advance(query *whole)
{
    struct ensemble_run *run = whole->run;
    if (run->advancing)
        return;
    run->advancing = true;
    for (size_t i = 0; i < whole->model->ensemble->steps.count; i++)
        start_if_ready(whole, i);
    run->advancing = false;
    if (run->running)
        return;
    whole->error = whole->error ? whole->error : give_outputs(whole);
    query_finish(whole);
}

plumb_error *ensemble_start(query *whole)
{
    const served_version *s = whole->model;
    struct ensemble_run *run;
    if (whole->depth > DEEPEST_ENSEMBLE)
        return error_invalid("ensembles can be nested %d deep", DEEPEST_ENSEMBLE);
    TRY(ARENA_NEW(whole->pool, run, 1));
    TRY(ARENA_NEW(whole->pool, run->steps, s->ensemble->steps.count));
    TRY(ARENA_NEW(whole->pool, run->tensors, s->ensemble->tensors.count));
    TRY(ARENA_NEW(whole->pool, run->made, s->ensemble->tensors.count));
    for (size_t i = 0; i < s->inputs.count; i++) {
        run->tensors[i] = whole->inputs[i];
        run->made[i] = true;
    }
    whole->run = run;
    whole->submitted = true;
    advance(whole);
    return NULL;
}

void ensemble_cancel(query *whole)
{
    if (!whole->error)
        whole->error = error_withdrawn();
    for (size_t i = 0; i < whole->model->ensemble->steps.count; i++)
        query_cancel(&whole->run->steps[i].query);
}
