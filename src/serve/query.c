/* One query: checked against its model, queued, and counted. */
#include <time.h>

#include "base/process.h"
#include "serve/repository.h"

/* A batch that takes less holds the loop up no longer than handing it over and back would. */
#define BRIEF_S 50e-6

plumb_error *query_prepare(query *q, arena *pool, served_version *model)
{
    q->pool = pool;
    q->model = model;
    q->started = clock_seconds();
    TRY(ARENA_NEW(pool, q->inputs, model->inputs.count));
    return ARENA_NEW(pool, q->outputs, model->outputs.count);
}

void query_clear(query *q)
{
    if (!q->model)
        return;
    for (size_t k = 0; q->outputs && k < q->model->outputs.count; k++)
        plumb_tensor_free(q->outputs[k]);
    request_clear(&q->request);
    plumb_error_free(q->error);
    served_version_release(q->model);
    q->model = NULL;
    q->error = NULL;
}

static plumb_error *wrong_input(const served_version *s, const port *p, const plumb_tensor *given)
{
    buffer text = {0};
    buffer_printf(&text, "unexpected %s for input '%s' for model '%s'. Expected ",
                  p->dtype && p->dtype != given->dtype ? "datatype" : "shape", p->name, s->name);
    port_describe(&text, p->dtype, p->dims.count, p->dims.items);
    buffer_puts(&text, ", got ");
    port_describe(&text, given->dtype, (size_t)given->rank, given->dims);
    if (s->config->max_batch_size && (size_t)given->rank + 1 == p->dims.count)
        buffer_puts(&text, "; the first axis is the batch");
    return buffer_to_error(&text, PLUMB_INVALID);
}

/* It gives them the model's own shapes too. */
static plumb_error *check_inputs(query *q)
{
    const served_version *s = q->model;
    int64_t most = s->config->max_batch_size, rows = -1;
    bool alike = true;
    for (size_t k = 0; k < s->inputs.count; k++) {
        const port *p = &s->inputs.items[k];
        const plumb_tensor *given = q->inputs[k];
        if (!given && !p->optional)
            return error_invalid("the request to model '%s' is missing the input '%s'", s->name,
                                 p->name);
        if (!given)
            continue;
        port own = *p;
        if (q->has_model_shapes) {
            own = port_inside(p);
            p = &own;
        }
        /* A pipeline knows itself which other shapes and types it takes. */
        if (!(s->derived && s->kind == SERVES_PIPELINE) &&
            ((p->dtype && given->dtype != p->dtype) || !port_takes(p, given->rank, given->dims) ||
             (most && !given->rank)))
            return wrong_input(s, p, given);
        alike &= !most || rows < 0 || rows == given->dims[0];
        rows = most ? given->dims[0] : rows;
        if (p->reshaped) {
            TRY(port_reshape(p, true, given, (plumb_tensor **)&q->inputs[k]));
            TRY(tensor_keep(q->pool, (plumb_tensor *)q->inputs[k]));
        }
    }
    q->rows = rows < 0 ? 1 : (size_t)rows;
    q->fits_batch = alike && rows > 0 && rows <= most;
    if (s->derived || rows < 0 || q->fits_batch || q->has_model_shapes)
        return NULL;
    return alike
               ? error_invalid(
                     "inference request batch-size must be <= %lld for '%s', and at least "
                     "1; it is %lld",
                     (long long)most, s->name, (long long)rows)
               : error_invalid("the inputs of a request to '%s' must have one batch size", s->name);
}

plumb_error *query_set_output(query *q, size_t output, plumb_tensor *tensor)
{
    const served_version *s = q->model;
    const port *p = &s->outputs.items[output];
    const port own = port_inside(p);
    plumb_tensor **slot = &q->outputs[output];
    plumb_tensor_free(*slot);
    *slot = tensor;
    if (s->derived)
        return NULL;
    if ((p->dtype && tensor->dtype != p->dtype) || !port_takes(&own, tensor->rank, tensor->dims)) {
        buffer text = {0};
        buffer_printf(&text, "the output '%s' came out as ", p->name);
        port_describe(&text, tensor->dtype, (size_t)tensor->rank, tensor->dims);
        buffer_puts(&text, ", and the configuration has ");
        port_describe(&text, p->dtype, own.dims.count, own.dims.items);
        return buffer_to_error(&text, PLUMB_RUNTIME);
    }
    if (!p->reshaped || q->has_model_shapes)
        return NULL;
    plumb_error *err = port_reshape(p, false, tensor, slot);
    plumb_tensor_free(tensor);
    return err;
}

static void set_scheduling(query *q)
{
    const config_batching *b = q->model->config->dynamic_batching;
    const config_queue *policy = b ? b->default_queue_policy : NULL;
    request_scheduling *scheduling = &q->request.scheduling;
    scheduling->deadline = q->deadline;
    scheduling->more_to_come = true;
    if (q->is_trial)
        return;
    if (b && b->priority_levels)
        scheduling->priority = q->priority && q->priority <= (size_t)b->priority_levels
                                   ? q->priority
                                   : (size_t)b->default_priority_level;
    for (size_t k = 0; b && k < b->priority_queue_policy.count; k++)
        if ((size_t)b->priority_queue_policy.items[k]->key == scheduling->priority)
            policy = b->priority_queue_policy.items[k]->value;
    if (!policy)
        return;
    size_t timeout = (size_t)policy->default_timeout_microseconds;
    if (policy->allow_timeout_override && q->timeout_us && (!timeout || q->timeout_us < timeout))
        timeout = q->timeout_us;
    double expiry = q->started + (double)timeout / 1e6;
    if (timeout && policy->timeout_action == TIMEOUT_REJECT &&
        (!q->deadline || expiry < q->deadline))
        scheduling->deadline = expiry;
    scheduling->most_queued = scheduling->priority ? (size_t)policy->max_queue_size : 0;
}

static void add_time(duration *sum, double seconds)
{
    sum->count++;
    sum->ns += (int64_t)(seconds * 1e9);
}

static void add_times(compute_times *sums, const query *q)
{
    add_time(&sums->input, q->input_s);
    add_time(&sums->infer, q->infer_s);
    add_time(&sums->output, q->output_s);
}

static void count_batch(version_record *record, const query *q)
{
    size_t at = 0;
    record->executions++;
    while (at < record->batches.count && record->batches.items[at].size != (int64_t)q->batch_rows)
        at++;
    if (at == record->batches.count && at < PLUMB_MAX_BATCH)
        plumb_error_free(
            LIST_ADD(&record->pool, &record->batches, (batch_record){(int64_t)q->batch_rows}));
    if (at < record->batches.count)
        add_times(&record->batches.items[at].times, q);
}

static void count(version_record *record, const query *q)
{
    double seconds = clock_seconds() - q->started;
    plumb_code code = q->error ? plumb_error_code(q->error) : 0;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    record->last_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    add_time(code ? &record->fail : &record->success, seconds);
    if (code) {
        record->failures[code == PLUMB_BUSY || code == PLUMB_TIMED_OUT ? FAILED_REJECTED
                         : code == PLUMB_STOPPED                       ? FAILED_CANCELED
                         : q->submitted                                ? FAILED_BACKEND
                                                                       : FAILED_OTHER]++;
        return;
    }
    record->inferences += (int64_t)q->rows;
    add_time(&record->queue, q->queue_s);
    add_times(&record->compute, q);
    if (q->batch_rows)
        count_batch(record, q);
}

void query_finish(query *q)
{
    q->in_flight = false;
    if (q->submitted && q->model->pipe)
        q->model->oversized -= !q->fits_batch && q->model->config->max_batch_size;
    if (q->model->record)
        count(q->model->record, q);
    q->done(q);
}

plumb_error *error_queue_full(const served_version *s)
{
    return plumb_error_new(PLUMB_BUSY,
                           "Exceeds maximum queue size of '%s'; try again later, or raise "
                           "max_queue_size",
                           s->name);
}

plumb_error *error_withdrawn(void)
{
    return plumb_error_new(
        PLUMB_STOPPED,
        "the client closed its side of the connection, so its request was withdrawn");
}

static plumb_error *outcome(query *q)
{
    plumb_error *err = q->request.error;
    q->request.error = NULL;
    if (!err)
        return q->model->kind == SERVES_PIPELINE ? pipeline_take_result(q) : NULL;
    plumb_code code = plumb_error_code(err);
    if (code != PLUMB_TIMED_OUT && code != PLUMB_STOPPED)
        return err;
    plumb_error_free(err);
    if (code == PLUMB_STOPPED)
        return error_withdrawn();
    return plumb_error_new(q->deadline && q->deadline <= clock_seconds() ? PLUMB_TIMED_OUT
                                                                         : PLUMB_BUSY,
                           "Request timeout expired in the queue of '%s'", q->model->name);
}

static void land(task *self)
{
    query *q = (query *)self;
    q->error = error_first(q->error, outcome(q));
    query_finish(q);
}

static void on_answer(void *context, plumb_request *request)
{
    query *q = context;
    (void)request;
    loop_post(&q->model->server->loop, &q->task, land);
}

static plumb_error *submit(query *q)
{
    served_version *s = q->model;
    TRY(check_inputs(q));
    if (s->kind == SERVES_ENSEMBLE)
        return ensemble_start(q);
    set_scheduling(q);
    TRY(s->kind == SERVES_PIPELINE ? pipeline_prepare(q) : batch_prepare(q));
    q->submitted = true;
    s->oversized += !q->fits_batch && s->config->max_batch_size;
    if (!s->is_queried) {
        s->is_queried = true;
        s->next_queried = s->server->queried;
        s->server->queried = served_version_retain(s);
    }
    plumb_error *err = plumb_pipe_submit(s->pipe, &q->request, on_answer, q);
    if (!err || plumb_error_code(err) != PLUMB_BUSY || s->kind == SERVES_PIPELINE)
        return err;
    plumb_error_free(err);
    return error_queue_full(s);
}

void query_start(query *q)
{
    q->in_flight = true;
    plumb_error *err = q->error ? q->error : submit(q);
    if (!err)
        return;
    q->error = err;
    query_finish(q);
}

void queries_dispatch(plumb_server *server)
{
    for (served_version *s; (s = server->queried);) {
        server->queried = s->next_queried;
        s->is_queried = false;
        pipe_dispatch(s->pipe, s->takes_fixed_time && !s->oversized ? BRIEF_S : 0);
        served_version_release(s);
    }
}

void query_cancel(query *q)
{
    if (q->in_flight && q->model->kind == SERVES_ENSEMBLE)
        ensemble_cancel(q);
    else if (q->in_flight)
        pipe_withdraw(q->model->pipe, &q->request);
}
