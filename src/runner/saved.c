/* A runner that gives saved results back, one iteration for each run. */
#include "base/memory.h"
#include "runner/runner.h"

typedef struct {
    const data_series *series;
    size_t next;
} replay;

static plumb_error *replay_new(void *series, void **context)
{
    replay *state = *context = memory_alloc(sizeof *state);
    if (!state)
        return error_no_memory();
    *state = (replay){series, 0};
    return NULL;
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
    static const runner_methods methods = {replay_new, memory_free, replay_run};
    const char *path = spec_take(spec, "file");
    plumb_data *data;
    int series = 0;
    (void)model;
    TRY(spec_take_number(spec, "series", 0, &series));
    if (!path || spec->options.count)
        return error_invalid(
            "write saved:file=RESULTS, and series=N to pick one of several runners");
    TRY(plumb_data_load(path, PLUMB_DATA_RESULTS, &data));
    TRY(data_keep(&runner->pool, data));
    if ((size_t)series >= data->series.count)
        return error_invalid("%s has no series %d; it has %zu, counted from 0", path, series,
                             data->series.count);
    runner->methods = &methods;
    runner->state = &data->series.items[series];
    return (runner->runtime = arena_printf(&runner->pool, "saved in %s", path)) ? NULL
                                                                                : error_no_memory();
}
