/* What a batch of each size costs on one runner: alone, and while a crowd of instances runs. */
#include <math.h>

#include "base/parallel.h"
#include "measure/interval.h"
#include "measure/samples.h"
#include "tune/child.h"

enum { MOST_RUNS = 64, PATIENCE = 2 };

#define TIMING_S 0.06 /* For each figure, unless its few runs take longer. */
#define SHORT_RUN_S 0.02
#define WORTHWHILE 0.97 /* A larger batch must cost less than this for each row. */

typedef struct {
    plumb_context *context;
    const plumb_tensors *inputs;
    size_t rows;
    pthread_t thread;
    atomic_int *unfinished;
    double seconds;
    plumb_error *error;
} timed_instance;

static plumb_error *run_once(const timed_instance *m, double *seconds)
{
    plumb_tensors *outputs;
    double began = clock_seconds();
    TRY(plumb_context_run(m->context, m->inputs, &outputs));
    *seconds = clock_seconds() - began;
    bool has_rows = true;
    for (size_t i = 0; m->rows > 1 && i < outputs->values.count; i++)
        has_rows &=
            outputs->values.items[i]->rank && (size_t)outputs->values.items[i]->dims[0] == m->rows;
    plumb_tensors_free(outputs);
    return has_rows ? NULL : error_invalid("an output does not have the rows of its batch");
}

/* The first run at a shape makes plans and takes memory, so it counts only if it is the faster. */
static void *time_runs(void *argument)
{
    timed_instance *m = argument;
    double runs[MOST_RUNS] = {0}, total = 0, unused;
    size_t count = 0;
    while (!m->error && count < MOST_RUNS &&
           (count < 2 || total < TIMING_S || (count < 3 && runs[1] < 5 * SHORT_RUN_S))) {
        m->error = run_once(m, &runs[count]);
        total += count ? runs[count] : 0;
        count++;
    }
    doubles_sort(runs, count);
    m->seconds = runs[(MAX(count, 2) - 2) / 2];
    /* Those that are still timing must not find the machine emptier than it is. */
    for (--*m->unfinished; !m->error && *m->unfinished && m->seconds < SHORT_RUN_S;)
        m->error = run_once(m, &unused);
    return NULL;
}

static plumb_error *time_crowd(timed_instance *crowd, int count, const plumb_tensors *inputs,
                               size_t rows, double *out)
{
    atomic_int unfinished = count;
    plumb_error *err = NULL;
    double rate = 0;
    int started = 0;
    for (; started < count; started++) {
        timed_instance *m = &crowd[started];
        *m = (timed_instance){m->context, inputs, rows, .unfinished = &unfinished};
        if (!thread_start("plumb-probe", time_runs, m, &m->thread))
            break;
    }
    unfinished -= count - started;
    for (int i = 0; i < started; i++) {
        pthread_join(crowd[i].thread, NULL);
        err = error_first(err, crowd[i].error);
        rate += 1 / crowd[i].seconds;
    }
    *out = count / rate;
    return error_first(err, started < count
                                ? plumb_error_new(PLUMB_NO_MEMORY, "no more threads can be started")
                                : NULL);
}

/* Long runs are slowed by a crowd in the same measure at any size, so that is found only once. */
static plumb_error *time_size(timed_instance *crowd, int count, const tensors_list *samples,
                              double *slowing, child_message *out)
{
    size_t rows = (size_t)out->number;
    plumb_tensors *inputs = samples->items[0];
    double *alone = &out->seconds[0], *crowded = &out->seconds[1];
    arena pool = {0};
    plumb_error *err = rows > 1 ? tensors_stack(&pool, samples, 0, rows, &inputs) : NULL;
    err = err ? err : time_crowd(crowd, count, inputs, rows, crowded);
    *alone = *crowded / *slowing;
    if (!err && count > 1 && (rows == 1 || *crowded < SHORT_RUN_S))
        err = time_crowd(crowd, 1, inputs, rows, alone);
    *slowing = *crowded / *alone;
    arena_free(&pool);
    return err;
}

static plumb_error *time_sizes(const child_request *request, timed_instance *crowd,
                               const tensors_list *samples, int channel)
{
    double slowing = 1, best = INFINITY;
    for (size_t rows = 1, idle = 0; rows <= request->most_rows && idle < PATIENCE; rows *= 2) {
        child_message message = {MESSAGE_COST, .number = (int)rows};
        TRY(time_size(crowd, request->crowd, samples, &slowing, &message));
        channel_send(channel, &message, sizeof message, -1);
        double each = message.seconds[1] / (double)rows;
        idle = each < WORTHWHILE * best ? 0 : idle + 1;
        best = fmin(best, each);
        if (1.5 * message.seconds[0] > request->longest_s)
            break;
    }
    return NULL;
}

/* An engine is tuned for the first inputs that it sees. */
static plumb_error *save_answers(arena *pool, const child_request *request, plumb_context *context,
                                 const tensors_list *samples)
{
    plumb_tensors *inputs, *outputs;
    plumb_data *answers;
    if (request->tuned_rows > 1) {
        TRY(tensors_stack(pool, samples, 0, request->tuned_rows, &inputs));
        plumb_error *err = plumb_context_run(context, inputs, &outputs);
        plumb_tensors_free(err ? NULL : outputs);
        plumb_error_free(err);
    }
    TRY(data_new_in(pool, PLUMB_DATA_RESULTS, &answers));
    TRY(plumb_data_add_series(answers, "probe"));
    for (size_t i = 0; i < samples->count; i++) {
        TRY(plumb_context_run(context, samples->items[i], &outputs));
        TRY(tensors_keep(pool, outputs));
        TRY(plumb_data_add_iteration(answers, outputs));
    }
    return plumb_data_save(answers, request->outputs);
}

plumb_error *child_probe(arena *pool, const runner_registry *registry, const child_request *request,
                         int channel)
{
    static timed_instance crowd[MOST_INSTANCES];
    double began = clock_seconds();
    plumb_model *model;
    plumb_runner *runner;
    plumb_data *inputs;
    if (request->crowd > MOST_INSTANCES)
        return error_invalid("a model can have up to %d instances", MOST_INSTANCES);
    TRY(model_load_in(pool, request->path, NULL, &model));
    TRY(data_load_in(pool, request->inputs, PLUMB_DATA_INPUTS, &inputs));
    TRY(runner_open_in(pool, registry, request->runner, model, NULL, &runner));
    for (int i = 0; i < request->crowd; i++)
        TRY(plumb_context_new(runner, &crowd[i].context));
    const tensors_list samples = {inputs->series.items[0].iterations.items,
                                  plumb_data_iteration_count(inputs, 0)};
    TRY(save_answers(pool, request, crowd->context, &samples));
    child_message message = {MESSAGE_READY, .seconds = {clock_seconds() - began}};
    channel_send(channel, &message, sizeof message, -1);
    return time_sizes(request, crowd, &samples, channel);
}
