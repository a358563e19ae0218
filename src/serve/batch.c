/* Several requests as one run of a model: their rows joined, and each one's rows given back. */
#include "base/process.h"
#include "serve/model.h"
#include "tensor/transform.h"

/* Tells the values that stand for queries. */
static void is_query(void *object)
{
    (void)object;
}

static query *query_of(const plumb_request *request)
{
    return plumb_value_object(plumb_request_get(request, "data"), is_query);
}

static uint64_t mix(uint64_t hash, int64_t number)
{
    hash = (hash + (uint64_t)number + 1) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

plumb_error *batch_prepare(query *q)
{
    const served_version *s = q->model;
    request_scheduling *scheduling = &q->request.scheduling;
    size_t most = (size_t)s->config->max_batch_size;
    bool joins = s->batches && q->fits_batch && !q->is_trial;
    scheduling->needs_no_undo = true;
    scheduling->rows = joins ? q->rows : MAX(most, 1);
    for (size_t k = 0; k < s->inputs.count; k++) {
        const plumb_tensor *input = q->inputs[k];
        for (int axis = 0; joins && input && axis < input->rank; axis++)
            scheduling->group = mix(scheduling->group, axis ? input->dims[axis] : -(int64_t)k);
    }
    return plumb_request_set(&q->request, "data", plumb_value_of_object(q, is_query));
}

static bool are_alike(const plumb_tensor *a, const plumb_tensor *b)
{
    return a && b
               ? a->dtype == b->dtype && a->rank == b->rank &&
                     memcmp(a->dims + 1, b->dims + 1, (size_t)(a->rank - 1) * sizeof *a->dims) == 0
               : a == b;
}

static plumb_error *join(query *const *batch, size_t count, size_t rows, size_t input,
                         plumb_tensor **out)
{
    const plumb_tensor *first = batch[0]->inputs[input];
    int64_t dims[PLUMB_MAX_RANK];
    uint8_t *next;
    memcpy(dims, first->dims, (size_t)first->rank * sizeof *dims);
    dims[0] = (int64_t)rows;
    /* Strings are joined as pointers into the requests, which outlast the run. */
    TRY(tensor_alloc(first->dtype, first->rank, dims, out, &next));
    for (size_t k = 0; k < count; k++) {
        const plumb_tensor *part = batch[k]->inputs[input];
        span bytes = {part->source.stored.data, part->size};
        plumb_error *err = part->source.codec || part->source.skip
                               ? plumb_tensor_data(part, (const void **)&bytes.data)
                               : NULL;
        if (err) {
            plumb_tensor_free(*out);
            return err;
        }
        if (bytes.size)
            cursor_take((void *)&next, bytes);
    }
    return NULL;
}

static plumb_error *gather(const served_version *s, query *const *batch, size_t count, size_t rows,
                           plumb_tensors *inputs)
{
    for (size_t input = 0; input < s->inputs.count; input++) {
        const plumb_tensor *first = batch[0]->inputs[input];
        plumb_tensor *joined = count == 1 ? plumb_tensor_retain(first) : NULL;
        /* Their groups are only a hash. After an error each is run alone. */
        for (size_t k = 1; k < count; k++)
            if (!are_alike(first, batch[k]->inputs[input]))
                return error_invalid("the requests of a batch differ in shape");
        if (first && count > 1)
            TRY(join(batch, count, rows, input, &joined));
        if (first)
            TRY(tensors_take(inputs, s->inputs.items[input].name, joined));
    }
    return NULL;
}

static plumb_error *scatter(query *const *batch, size_t count, size_t rows, size_t output,
                            const plumb_tensor *whole)
{
    int64_t dims[PLUMB_MAX_RANK];
    size_t offset = 0;
    if (count > 1 &&
        (!whole->rank || (size_t)whole->dims[0] != rows || dtype_of(whole->dtype)->bits < 8))
        return plumb_error_new(PLUMB_RUNTIME, "an output does not have the rows of its batch");
    memcpy(dims, whole->dims, (size_t)whole->rank * sizeof *dims);
    for (size_t k = 0; k < count; k++) {
        plumb_tensor *part = count == 1 ? plumb_tensor_retain(whole) : NULL;
        dims[0] = (int64_t)batch[k]->rows;
        if (count > 1)
            TRY(tensor_on_host(whole, offset, whole->rank, dims, &part));
        /* Its strings may be those of a request that is freed before this one. */
        if (count > 1 && whole->dtype == PLUMB_STRING) {
            plumb_tensor *view = part;
            plumb_error *err =
                plumb_tensor_new(PLUMB_STRING, whole->rank, dims, view->source.stored.data, &part);
            plumb_tensor_free(view);
            TRY(err);
        }
        offset += part->size;
        TRY(query_set_output(batch[k], output, part));
    }
    return NULL;
}

static plumb_error *run(arena *pool, const batch_runner *runner, query *const *batch, size_t count)
{
    const served_version *s = runner->model;
    plumb_tensors *inputs, *outputs;
    double started = clock_seconds();
    size_t rows = 0;
    for (size_t k = 0; k < count; k++)
        rows += batch[k]->rows;
    TRY(tensors_new_in(pool, &inputs));
    TRY(gather(s, batch, count, rows, inputs));
    double gathered = clock_seconds();
    TRY(plumb_context_run(runner->context, inputs, &outputs));
    TRY(tensors_keep(pool, outputs));
    double ran = clock_seconds();
    for (size_t output = 0; output < s->outputs.count; output++) {
        const char *name = s->outputs.items[output].name;
        const plumb_tensor *whole = plumb_tensors_find(outputs, name);
        TRY(whole ? scatter(batch, count, rows, output, whole)
                  : plumb_error_new(PLUMB_RUNTIME, "the model gave no '%s'", name));
    }
    double ended = clock_seconds();
    for (size_t k = 0; k < count; k++) {
        batch[k]->batch_rows = k ? 0 : rows;
        batch[k]->queue_s = started - batch[k]->started;
        batch[k]->input_s = gathered - started;
        batch[k]->infer_s = ran - gathered;
        batch[k]->output_s = ended - ran;
    }
    return NULL;
}

plumb_error *batch_run(void *runner, plumb_request *const *requests, size_t count)
{
    query *batch[count];
    arena pool = {0};
    for (size_t k = 0; k < count; k++)
        batch[k] = query_of(requests[k]);
    plumb_error *err = run(&pool, runner, batch, count);
    arena_free(&pool);
    for (size_t k = 0; k < count && !err; k++)
        err = request_copy_entry(requests[k], "result", requests[k], "data");
    /* The pipe would put its own names in front, which mean nothing to a client. */
    if (err && count == 1) {
        batch[0]->error = err;
        return request_copy_entry(*requests, "result", *requests, "data");
    }
    return err;
}
