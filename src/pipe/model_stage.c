/* The stage that runs a model: a batch in, and each request's rows out. */
#include <math.h>

#include "engine/device_buffer.h"
#include "pipe/model.h"
#include "tensor/transform.h"

static plumb_error *read_postprocessor(pipe_model *s)
{
    static const char *const names[] = {"", "cpu", "SoftmaxCpu", "SoftmaxMax"};
    const char *name = pipe_model_option(s, "postprocessor");
    while (name && s->postprocessor < COUNT_OF(names) &&
           !names_match(name, names[s->postprocessor]))
        s->postprocessor++;
    if (s->postprocessor == COUNT_OF(names))
        return error_refused("postprocessor is '%s', and must be cpu, SoftmaxCpu or SoftmaxMax; "
                             "any other can be a stage that comes next",
                             name);
    return NULL;
}

/* Groups and nodes that name one file would each find it stale, so later ones add a number. */
static plumb_error *choose_cache(plumb_pipe *pipe, pipe_model *s)
{
    const char *path = pipe_model_option(s, "model::cache");
    if (!path)
        return NULL;
    size_t users = map_has(&pipe->caches, path) ? map_get(&pipe->caches, path) + 1 : 1;
    s->cache = users > 1 ? arena_printf(s->pool, "%s.%zu", path, users) : path;
    return s->cache ? map_set(&pipe->pool, &pipe->caches, path, users) : error_no_memory();
}

static plumb_error *open_shared(plumb_pipe *pipe, const plumb_stage_setup *setup, pipe_model **out)
{
    TRY(ARENA_NEW(&pipe->opened, *out, 1));
    pipe_model *s = *out;
    *s = (pipe_model){&pipe->opened, pipe->registry, setup, .stop = pipe->options.stop};
    TRY(read_postprocessor(s));
    TRY(choose_cache(pipe, s));
    TRY(pipe_model_open(s));
    TRY(error_if_stopped(s->stop)); /* A check that is only tried takes that for a failure. */
    observe_log(setup->observer, PLUMB_LOG_INFO, "Node '%s' runs %s on %s", setup->node,
                s->model->path, plumb_runner_runtime(s->runner));
    s->setup = NULL;
    return NULL;
}

static void release_instance(void *object)
{
    model_instance *m = object;
    plumb_context_free(m->context);
    for (size_t i = 0; i < m->range->count; i++)
        plumb_tensor_free(m->joined[i]);
}

static plumb_error *model_open(void *context, plumb_stage_setup *setup, void **out)
{
    plumb_pipe *pipe = context;
    model_instance *m;
    TRY(ARENA_NEW(&pipe->opened, m, 1));
    if (setup->first)
        m->shared = ((model_instance *)setup->first)->shared;
    else
        TRY(open_shared(pipe, setup, &m->shared));
    m->range = &m->shared->ranges.items[MIN(setup->instance, m->shared->ranges.count - 1)];
    setup->min = m->range->min;
    setup->max = m->range->max;
    *out = m;
    TRY(ARENA_NEW(&pipe->opened, m->joined, m->range->count));
    TRY(arena_own(&pipe->opened, release_instance, m));
    return plumb_context_new(m->shared->runner, &m->context);
}

/* Over the last axis, in float64. */
static plumb_error *softmax(arena *pool, const plumb_tensor *logits, plumb_tensor **out)
{
    size_t length = logits->rank ? (size_t)logits->dims[logits->rank - 1] : 1;
    const void *from;
    uint8_t *to;
    double *line;
    if (dtype_of(logits->dtype)->kind != KIND_FLOAT || dtype_of(logits->dtype)->bits < 8)
        return error_invalid("the postprocessor needs floating-point outputs, and one is %s",
                             plumb_dtype_name(logits->dtype));
    TRY(ARENA_NEW(pool, line, length));
    TRY(plumb_tensor_data(logits, &from));
    TRY(tensor_alloc(PLUMB_FLOAT32, logits->rank, logits->dims, out, &to));
    for (size_t start = 0; start < logits->count; start += length) {
        double peak = -INFINITY, sum = 0;
        elements_to_double(logits->dtype,
                           (const uint8_t *)from + start * (logits->size / logits->count), length,
                           line);
        for (size_t i = 0; i < length; i++)
            peak = fmax(peak, line[i]);
        for (size_t i = 0; i < length; i++)
            sum += line[i] = exp(line[i] - peak);
        for (size_t i = 0; i < length; i++)
            ((float *)to)[start + i] = (float)(line[i] / sum);
    }
    return tensor_keep(pool, *out);
}

static plumb_error *top_score(const plumb_tensor *scores, plumb_value **out)
{
    const void *elements;
    size_t best = 0;
    TRY(plumb_tensor_data(scores, &elements));
    if (!scores->count || (scores->rank && (size_t)scores->dims[scores->rank - 1] != scores->count))
        return error_invalid("SoftmaxMax needs one row of scores for each sample");
    const float *row = elements;
    for (size_t i = 0; i < scores->count; i++)
        best = row[i] > row[best] ? i : best;
    if (isnan(row[best]))
        return plumb_error_new(PLUMB_RUNTIME, "the scores are NaN, so none is the highest");
    *out = plumb_value_of_list(
        (plumb_value *[]){plumb_value_of_real(row[best]), plumb_value_of_integer((int64_t)best)},
        2);
    return NULL;
}

/* Row `row` of `rows`, or with one row all of it. */
static plumb_error *output_value(arena *pool, postprocessor after, const plumb_tensor *output,
                                 size_t row, size_t rows, plumb_value **out)
{
    int64_t dims[PLUMB_MAX_RANK];
    plumb_tensor *part;
    memcpy(dims, output->dims, (size_t)output->rank * sizeof *dims);
    if (rows > 1)
        dims[0] = 1;
    size_t offset = output->size / rows * row;
    TRY(output->on_device && after == KEEP_OUTPUTS
            ? device_tensor_part(output, offset, dims, &part)
            : tensor_on_host(output, offset, output->rank, dims, &part));
    TRY(tensor_keep(pool, part));
    if (after >= SOFTMAX)
        TRY(softmax(pool, part, &part));
    if (after == SOFTMAX_TOP)
        return top_score(part, out);
    *out = plumb_value_of_tensor(part);
    return NULL;
}

static plumb_error *answer(arena *pool, postprocessor after, const plumb_tensors *outputs,
                           size_t row, size_t rows, plumb_request *request)
{
    size_t count = outputs->values.count;
    plumb_error *err = NULL;
    plumb_value **items;
    TRY(ARENA_NEW(pool, items, count));
    for (size_t i = 0; i < count && !err; i++)
        err = output_value(pool, after, outputs->values.items[i], row, rows, &items[i]);
    plumb_value *result = count == 1 ? items[0] : plumb_value_of_list(items, count);
    return error_first(err, plumb_request_set(request, "result", result));
}

/* Callers may write to their results, so none may be a weight, an input or a mapped file. */
static plumb_error *own_outputs(plumb_tensors *outputs, size_t rows)
{
    for (size_t i = 0; i < outputs->values.count; i++) {
        plumb_tensor **output = &outputs->values.items[i], *copy;
        const void *elements;
        if (rows > 1 && (!(*output)->rank || (size_t)(*output)->dims[0] != rows ||
                         dtype_of((*output)->dtype)->bits < 8))
            return plumb_error_new(PLUMB_RUNTIME, "the output '%s' has no row for each request",
                                   outputs->names.items[i]);
        if ((*output)->on_device ||
            ((*output)->dtype != PLUMB_STRING && tensor_is_unshared(*output)))
            continue;
        TRY(plumb_tensor_data(*output, &elements));
        TRY(plumb_tensor_new((*output)->dtype, (*output)->rank, (*output)->dims, elements, &copy));
        plumb_tensor_free(*output);
        *output = copy;
    }
    return NULL;
}

/* `samples` has room for the instance's least batch, which the last one is repeated to fill. */
static plumb_error *run_batch(arena *pool, model_instance *m, plumb_request **requests,
                              const sample_input **samples, size_t count)
{
    size_t rows = MAX(count, m->range->min);
    plumb_tensors *inputs, *outputs;
    for (size_t i = count; i < rows; i++)
        samples[i] = samples[count - 1];
    TRY(tensors_new_in(pool, &inputs));
    for (size_t i = 0; i < m->range->count; i++) {
        TRY(samples_join(samples, rows, i, m->range->inputs[i].dtype, &m->joined[i]));
        plumb_error *err = plumb_tensors_set(inputs, m->shared->input_names.items[i], m->joined[i]);
        /* What is the caller's own is not kept past the run. */
        if (m->joined[i] == samples[0][i].tensor) {
            plumb_tensor_free(m->joined[i]);
            m->joined[i] = NULL;
        }
        TRY(err);
    }
    TRY(plumb_context_run(m->context, inputs, &outputs));
    TRY(tensors_keep(pool, outputs));
    TRY(own_outputs(outputs, rows));
    for (size_t i = 0; i < count; i++) {
        const plumb_value *data = plumb_request_get(requests[i], "data");
        const plumb_tensor *first = plumb_value_tensor(data);
        first = first ? first : plumb_value_tensor(plumb_value_at(data, 0));
        postprocessor after = m->shared->postprocessor;
        after = after == KEEP_OUTPUTS && !(first && first->on_device) ? OUTPUTS_TO_HOST : after;
        plumb_request_fail(requests[i], answer(pool, after, outputs, i, rows, requests[i]));
    }
    return NULL;
}

static plumb_error *run_requests(arena *pool, model_instance *m, plumb_request *const *requests,
                                 size_t count)
{
    const model_range *range = m->range;
    sample_input *all;
    const sample_input **samples;
    plumb_request **alike;
    bool *done;
    TRY(ARENA_NEW(pool, all, count * range->count));
    TRY(ARENA_NEW(pool, samples, MAX(count, range->min)));
    TRY(ARENA_NEW(pool, alike, count));
    TRY(ARENA_NEW(pool, done, count));
    for (size_t i = 0; i < count; i++) {
        plumb_request_fail(requests[i], sample_read(pool, range, m->shared->memory,
                                                    plumb_request_get(requests[i], "data"),
                                                    all + i * range->count));
        done[i] = requests[i]->error;
    }
    for (size_t first = 0; first < count; first++) {
        size_t taken = 0;
        for (size_t i = first; i < count && (taken || !done[first]); i++) {
            if (done[i] ||
                (taken && !samples_match(*samples, all + i * range->count, range->count)))
                continue;
            done[i] = true;
            samples[taken] = all + i * range->count;
            alike[taken++] = requests[i];
        }
        if (taken)
            TRY(run_batch(pool, m, alike, samples, taken));
    }
    return NULL;
}

static plumb_error *model_run(void *state, plumb_request *const *requests, size_t count)
{
    arena pool = {0};
    plumb_error *err = run_requests(&pool, state, requests, count);
    arena_free(&pool);
    return err;
}

static const char *const model_keys[] = {"model",
                                         "min",
                                         "max",
                                         "runner",
                                         "threads",
                                         "device_id",
                                         "postprocessor",
                                         "load_inputs",
                                         "model::cache",
                                         "model::timingcache",
                                         "check_batch",
                                         "verify",
                                         "max_batch_size",
                                         EDITING_KEYS,
                                         NULL};

const plumb_stage model_stages[] = {
    {0, "TensorrtTensor", model_keys, .open = model_open, .run = model_run},
    {0, "Model", model_keys, .open = model_open, .run = model_run},
    {0},
};
