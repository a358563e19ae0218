/* A runner that is a function of the caller's. */
#include "base/ascii.h"
#include "base/process.h"
#include "runner/runner.h"

typedef struct {
    plumb_own_runner given;
    name_list outputs;
    const plumb_observer *observer;
} own_state;

static plumb_error *own_run(void *context, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    const own_state *state = context;
    plumb_own_call call = {inputs, names_of(&state->outputs), state->observer};
    double start = clock_seconds();
    TRY(state->given.run(state->given.context, &call, outputs));
    outputs->seconds = clock_seconds() - start;
    return outputs->names.count ? NULL : error_invalid("it gave no output; return at least one");
}

const plumb_own_runner *own_runner_find(const plumb_runner_options *options, const char *name)
{
    for (size_t i = 0; i < options->own_runner_count; i++)
        if (options->own_runners[i].name &&
            ascii_strcasecmp(options->own_runners[i].name, name) == 0)
            return &options->own_runners[i];
    return NULL;
}

plumb_error *own_runner_open(runner_spec *spec, const plumb_model *model, plumb_runner *runner)
{
    static const runner_methods methods = {.run = own_run};
    const plumb_own_runner *given = own_runner_find(&runner->options, spec->name);
    own_state *state;
    if (!given->run)
        return error_invalid("the runner has no function; set `run`");
    if (spec->options.count)
        return error_invalid("a runner of the caller's own has no key '%s'; drop it",
                             spec->options.items[0].key);
    TRY(ARENA_NEW(&runner->pool, state, 1));
    *state = (own_state){*given, .observer = runner->options.observer};
    for (size_t i = 0; model && i < model->declared_outputs.count; i++) {
        const char *name = arena_string(&runner->pool, model->declared_outputs.items[i]);
        TRY(name ? LIST_ADD(&runner->pool, &state->outputs, name) : error_no_memory());
    }
    runner->methods = &methods;
    runner->state = state;
    runner->warms_up = true;
    runner->runtime = arena_string(&runner->pool, given->runtime ? given->runtime : given->name);
    return runner->runtime ? NULL : error_no_memory();
}
