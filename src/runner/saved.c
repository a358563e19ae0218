/* A runner that gives saved results back, one iteration for each run. */
#include "base/memory.h"
#include "runner/runner.h"

typedef struct {
    const data_series *series;
    const plumb_observer *observer;
    size_t next;
} replay;

static plumb_error *replay_new(void *start, void **context)
{
    replay *state = *context = memory_alloc(sizeof *state);
    if (!state)
        return error_no_memory();
    *state = *(const replay *)start;
    return NULL;
}

static void replay_free(void *context)
{
    replay *state = context;
    if (state->next < state->series->iterations.count)
        observe_log(state->observer, PLUMB_LOG_WARNING,
                    "Only %zu of the %zu saved iterations were used", state->next,
                    state->series->iterations.count);
    memory_free(state);
}

static plumb_error *replay_run(void *context, const plumb_tensors *inputs, plumb_tensors *outputs)
{
    replay *state = context;
    (void)inputs;
    if (state->next == state->series->iterations.count)
        return error_invalid("only %zu iterations were saved; run no more than that", state->next);
    const plumb_tensors *saved = state->series->iterations.items[state->next++];
    outputs->seconds = saved->seconds;
    return tensors_merge(outputs, saved);
}

plumb_error *saved_runner_open(runner_spec *spec, const plumb_model *model, plumb_runner *runner)
{
    static const runner_methods methods = {replay_new, replay_free, replay_run};
    const char *path = spec_take(spec, "file");
    plumb_data *data;
    replay *start;
    int series = 0;
    (void)model;
    TRY(spec_take_number(spec, "series", 0, &series));
    if (!path || spec->options.count)
        return error_invalid(
            "write saved:file=RESULTS, and series=N to pick one of several runners");
    TRY(data_load_in(&runner->pool, path, PLUMB_DATA_RESULTS, &data));
    if ((size_t)series >= data->series.count)
        return error_invalid("%s has no series %d; it has %zu, counted from 0", path, series,
                             data->series.count);
    runner->methods = &methods;
    TRY(ARENA_NEW(&runner->pool, start, 1));
    *start = (replay){&data->series.items[series], runner->options.observer};
    runner->state = start;
    return (runner->runtime = arena_printf(&runner->pool, "saved in %s", path)) ? NULL
                                                                                : error_no_memory();
}
