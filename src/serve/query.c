/* One query: checked against its model, queued, and counted. */
#include <time.h>

#include "base/process.h"
#include "serve/repository.h"

/* A batch that takes less holds the loop up no longer than handing it over and back would. */
#define BRIEF_S 50e-6

plumb_error *query_prepare(query *i, arena *pool, service *model)
{
    i->pool = pool;
    i->model = model;
    i->started = clock_seconds();
    TRY(ARENA_NEW(pool, i->inputs, model->inputs.count));
    return ARENA_NEW(pool, i->outputs, model->outputs.count);
}

void query_clear(query *i)
{
    if (!i->model)
        return;
    for (size_t k = 0; i->outputs && k < i->model->outputs.count; k++)
        plumb_tensor_free(i->outputs[k]);
    request_clear(&i->request);
    plumb_error_free(i->error);
    service_release(i->model);
    i->model = NULL;
    i->error = NULL;
}

static plumb_error *wrong_input(const service *s, const port *p, const plumb_tensor *given)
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
static plumb_error *check_inputs(query *i)
{
    const service *s = i->model;
    int64_t most = s->config->max_batch_size, rows = -1;
    bool alike = true;
    for (size_t k = 0; k < s->inputs.count; k++) {
        const port *p = &s->inputs.items[k];
        const plumb_tensor *given = i->inputs[k];
        if (!given && !p->optional)
            return error_invalid("the request to model '%s' is missing the input '%s'", s->name,
                                 p->name);
        if (!given)
            continue;
        port own = *p;
        if (i->bare) {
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
            TRY(port_reshape(p, true, given, (plumb_tensor **)&i->inputs[k]));
            TRY(tensor_keep(i->pool, (plumb_tensor *)i->inputs[k]));
        }
    }
    i->rows = rows < 0 ? 1 : (size_t)rows;
    i->joins = alike && rows > 0 && rows <= most;
    if (s->derived || rows < 0 || i->joins || i->bare)
        return NULL;
    return alike
               ? error_invalid(
                     "inference request batch-size must be <= %lld for '%s', and at least "
                     "1; it is %lld",
                     (long long)most, s->name, (long long)rows)
               : error_invalid("the inputs of a request to '%s' must have one batch size", s->name);
}

static void set_terms(query *i)
{
    const config_batching *b = i->model->config->dynamic_batching;
    const config_queue *policy = b ? b->default_queue_policy : NULL;
    request_terms *terms = &i->request.terms;
    terms->deadline = i->deadline;
    terms->more_to_come = true;
    if (i->is_trial)
        return;
    if (b && b->priority_levels)
        terms->priority = i->priority && i->priority <= (size_t)b->priority_levels
                              ? i->priority
                              : (size_t)b->default_priority_level;
    for (size_t k = 0; b && k < b->priority_queue_policy.count; k++)
        if ((size_t)b->priority_queue_policy.items[k]->key == terms->priority)
            policy = b->priority_queue_policy.items[k]->value;
    if (!policy)
        return;
    size_t timeout = (size_t)policy->default_timeout_microseconds;
    if (policy->allow_timeout_override && i->timeout_us && (!timeout || i->timeout_us < timeout))
        timeout = i->timeout_us;
    double expiry = i->started + (double)timeout / 1e6;
    if (timeout && policy->timeout_action == TIMEOUT_REJECT &&
        (!i->deadline || expiry < i->deadline))
        terms->deadline = expiry;
    terms->most_queued = terms->priority ? (size_t)policy->max_queue_size : 0;
}

static void add_time(duration *sum, double seconds)
{
    sum->count++;
    sum->ns += (int64_t)(seconds * 1e9);
}

static void add_times(compute_times *sums, const query *i)
{
    add_time(&sums->input, i->input_s);
    add_time(&sums->infer, i->infer_s);
    add_time(&sums->output, i->output_s);
}

static void count_batch(version_record *record, const query *i)
{
    size_t at = 0;
    record->executions++;
    while (at < record->batches.count && record->batches.items[at].size != (int64_t)i->batch_rows)
        at++;
    if (at == record->batches.count && at < PLUMB_MAX_BATCH)
        plumb_error_free(
            LIST_ADD(&record->pool, &record->batches, (batch_record){(int64_t)i->batch_rows}));
    if (at < record->batches.count)
        add_times(&record->batches.items[at].times, i);
}

static void count(version_record *record, const query *i)
{
    double seconds = clock_seconds() - i->started;
    plumb_code code = i->error ? plumb_error_code(i->error) : 0;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    record->last_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    add_time(code ? &record->fail : &record->success, seconds);
    if (code) {
        record->failures[code == PLUMB_BUSY || code == PLUMB_TIMED_OUT ? FAILED_REJECTED
                         : code == PLUMB_STOPPED                       ? FAILED_CANCELED
                         : i->submitted                                ? FAILED_BACKEND
                                                                       : FAILED_OTHER]++;
        return;
    }
    record->inferences += (int64_t)i->rows;
    add_time(&record->queue, i->queue_s);
    add_times(&record->compute, i);
    if (i->batch_rows)
        count_batch(record, i);
}

void query_finish(query *i)
{
    i->in_flight = false;
    if (i->submitted && i->model->pipe)
        i->model->outsized -= !i->joins && i->model->config->max_batch_size;
    if (i->model->record)
        count(i->model->record, i);
    i->done(i);
}

plumb_error *error_queue_full(const service *s)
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

static plumb_error *outcome(query *i)
{
    plumb_error *err = i->request.error;
    i->request.error = NULL;
    if (!err)
        return i->model->kind == SERVES_PIPELINE ? pipeline_take_result(i) : NULL;
    plumb_code code = plumb_error_code(err);
    if (code != PLUMB_TIMED_OUT && code != PLUMB_STOPPED)
        return err;
    plumb_error_free(err);
    if (code == PLUMB_STOPPED)
        return error_withdrawn();
    return plumb_error_new(i->deadline && i->deadline <= clock_seconds() ? PLUMB_TIMED_OUT
                                                                         : PLUMB_BUSY,
                           "Request timeout expired in the queue of '%s'", i->model->name);
}

static void land(task *self)
{
    query *i = (query *)self;
    i->error = error_first(i->error, outcome(i));
    query_finish(i);
}

static void on_answer(void *context, plumb_request *request)
{
    query *i = context;
    (void)request;
    loop_post(&i->model->server->loop, &i->task, land);
}

static plumb_error *submit(query *i)
{
    service *s = i->model;
    TRY(check_inputs(i));
    if (s->kind == SERVES_ENSEMBLE)
        return ensemble_start(i);
    set_terms(i);
    TRY(s->kind == SERVES_PIPELINE ? pipeline_prepare(i) : batch_prepare(i));
    i->submitted = true;
    s->outsized += !i->joins && s->config->max_batch_size;
    if (!s->is_queried) {
        s->is_queried = true;
        s->next_queried = s->server->queried;
        s->server->queried = service_retain(s);
    }
    plumb_error *err = plumb_pipe_submit(s->pipe, &i->request, on_answer, i);
    if (!err || plumb_error_code(err) != PLUMB_BUSY || s->kind == SERVES_PIPELINE)
        return err;
    plumb_error_free(err);
    return error_queue_full(s);
}

void query_start(query *i)
{
    i->in_flight = true;
    plumb_error *err = i->error ? i->error : submit(i);
    if (!err)
        return;
    i->error = err;
    query_finish(i);
}

void queries_dispatch(plumb_server *server)
{
    for (service *s; (s = server->queried);) {
        server->queried = s->next_queried;
        s->is_queried = false;
        pipe_dispatch(s->pipe, s->is_steady && !s->outsized ? BRIEF_S : 0);
        service_release(s);
    }
}

void query_cancel(query *i)
{
    if (i->in_flight && i->model->kind == SERVES_ENSEMBLE)
        ensemble_cancel(i);
    else if (i->in_flight)
        pipe_withdraw(i->model->pipe, &i->request);
}
