#include "runner/fallback.h"

#include "passes/lone.h"
#include "runner/exchange.h"

plumb_error *fallback_open(plumb_runner *owner, const op_program *program, name_list libraries,
                           fallback *out)
{
    *out = (fallback){owner, program, libraries, PTHREAD_MUTEX_INITIALIZER};
    return ARENA_NEW(&owner->pool, out->noted, program->steps.count);
}

static plumb_error *runner_for(fallback *other, op_call *c, plumb_runner **out)
{
    arena *pool = &other->owner->pool;
    plumb_runner_options options = other->owner->options;
    plumb_model *model;
    const char *key;
    buffer spec = {0};
    TRY(lone_model(c->scratch, other->program, c->step, c->in, true, false, &model));
    TRY(lone_key(c->scratch, model, &key));
    if (map_has(&other->places, key)) {
        *out = other->runners.items[map_get(&other->places, key)];
        return NULL;
    }
    buffer_puts(&spec, "onnxrt:opt=none");
    for (size_t i = 0; i < other->libraries.count; i++)
        spec_text_add(&spec, "custom_ops", other->libraries.items[i]);
    const char *text = buffer_finish(&spec, pool);
    if (!text || !(key = arena_string(pool, key)))
        return error_no_memory();
    TRY(runner_open_in(pool, &(runner_registry){0}, text, model, &options, out));
    TRY(LIST_ADD(pool, &other->runners, *out));
    return map_set(pool, &other->places, key, other->runners.count - 1);
}

/* What is neither a tensor nor a sequence of them keeps the parts that it came in. */
static plumb_error *take_parts(op_call *c, const plumb_tensors *results, const char *name,
                               op_value *out)
{
    size_t size = strlen(name), count = 0;
    TRY(value_new_sequence(PLUMB_UNDEFINED, results->names.count, out));
    TRY(ARENA_NEW(c->lasting, out->list->suffixes, results->names.count));
    out->kind = VALUE_OPAQUE;
    for (size_t i = 0; i < results->names.count; i++) {
        const char *part = results->names.items[i];
        if (strncmp(part, name, size) != 0 || (part[size] != '[' && part[size] != '.'))
            continue;
        out->list->suffixes[count] = part + size;
        TRY(value_from_tensor(results->values.items[i], &out->list->items[count++]));
    }
    out->list->count = count;
    return NULL;
}

static plumb_error *note(fallback *other, const op_step *step)
{
    arena *pool = &other->owner->pool;
    buffer text = {0};
    if (other->noted[step->index])
        return NULL;
    other->noted[step->index] = true;
    step_describe(&text, step);
    const char *described = buffer_finish(&text, pool);
    return described ? LIST_ADD(pool, &other->owner->handed_over, described) : error_no_memory();
}

static plumb_error *run_node(fallback *other, op_call *c)
{
    plumb_tensors *inputs, *results;
    plumb_runner *runner;
    TRY(runner_for(other, c, &runner));
    TRY(tensors_new_in(c->scratch, &inputs));
    for (size_t i = 0; i < c->inputs; i++) {
        const char *name = lone_name(c->scratch, c->step, i, false);
        TRY(name ? value_to_tensors(c->scratch, &c->in[i], name, (exchange_form){.as_input = true},
                                    inputs)
                 : error_no_memory());
    }
    TRY(runner_run_once(c->lasting, runner, inputs, &results));
    for (size_t i = 0; i < c->outputs; i++) {
        const char *name = lone_name(c->scratch, c->step, i, true);
        TRY(name ? value_from_tensors(c->scratch, results, name, &c->out[i]) : error_no_memory());
        if (c->out[i].kind == VALUE_ABSENT)
            TRY(take_parts(c, results, name, &c->out[i]));
    }
    return note(other, c->step);
}

plumb_error *fallback_run(fallback *other, op_call *c, const char *cause)
{
    pthread_mutex_lock(&other->lock);
    plumb_error *err = run_node(other, c);
    pthread_mutex_unlock(&other->lock);
    return plumb_error_wrap(err, "%s, and ONNX Runtime could not stand in", cause);
}
