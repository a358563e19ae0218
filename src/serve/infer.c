/* From a request to infer to a query, and from its outputs to the reply. */
#include "protocol/values.h"
#include "serve/exchange.h"
#include "serve/regions.h"
#include "serve/repository.h"

enum { LARGE_OUTPUT = 16 << 10 }; /* Elements that take about as long to write as a hand-over. */

struct wanted_output {
    size_t place;
    bool binary;
    size_t classes;
    shared_place shared;
    entry_list parameters;
};

/* The body is one input, whose one open size follows from its length. */
static plumb_error *read_without_json(exchange *x, wire_tensor *given)
{
    const served_version *s = x->query.model;
    const port *p = s->inputs.items;
    size_t open = 0, known = 1, batch = s->config->max_batch_size > 0;
    for (size_t i = batch; s->inputs.count == 1 && i < p->dims.count; i++) {
        open += p->dims.items[i] < 0;
        known *= p->dims.items[i] < 0 ? 1 : (size_t)p->dims.items[i];
    }
    if (s->inputs.count != 1 || open > 1 || !p->dtype || (p->dtype == PLUMB_STRING && known != 1))
        return error_invalid("a body without JSON is for a model with one input, of which one size "
                             "at most varies; BYTES has one element");
    size_t row = known * (size_t)dtype_of(p->dtype)->bits / 8;
    int64_t open_size = p->dtype == PLUMB_STRING ? 1 : (int64_t)(given->data.size / MAX(row, 1));
    for (size_t i = 0; i < p->dims.count; i++) {
        int64_t size = i < batch ? 1 : p->dims.items[i];
        TRY(LIST_ADD(&x->pool, &given->shape, size < 0 ? open_size : size));
    }
    given->name = p->name;
    given->datatype = datatype_name(p->dtype);
    if (p->dtype != PLUMB_STRING)
        return values_from_raw(&x->pool, x->bytes, given->data, given);
    TRY(plumb_tensor_new(PLUMB_STRING, (int)given->shape.count, given->shape.items,
                         &(plumb_string){(const char *)given->data.data, given->data.size},
                         (plumb_tensor **)&given->value));
    return tensor_keep(&x->pool, (plumb_tensor *)given->value);
}

static plumb_error *read_shared(exchange *x, wire_tensor *given)
{
    shared_place place;
    blob *bytes;
    TRY(shared_place_find(x->server, &x->pool, &given->parameters, &place));
    TRY(exchange_hold(x, place.size));
    TRY(shared_place_read(&place, &bytes));
    TRY(blob_keep(&x->pool, bytes));
    return values_from_raw(&x->pool, bytes, blob_span(bytes), given);
}

static plumb_error *take_input(exchange *x, wire_tensor *given)
{
    query *q = &x->query;
    size_t place;
    if (!given->name)
        TRY(read_without_json(x, given));
    TRY(port_find(q->model, true, given->name, &place));
    if (q->inputs[place])
        return error_invalid("input '%s' already exists in request", given->name);
    if (!given->value)
        TRY(plumb_error_wrap(read_shared(x, given), "input '%s'", given->name));
    q->inputs[place] = given->value;
    return NULL;
}

static plumb_error *take_wanted(exchange *x, const wire_tensor *given, struct wanted_output *out)
{
    const parameter *binary = parameter_get(&given->parameters, "binary_data");
    out->binary = binary ? binary->truth : out->binary;
    out->parameters = given->parameters;
    TRY(parameter_to_size(&given->parameters, "classification", &out->classes));
    return given->parameters.count > !!binary
               ? shared_place_find(x->server, &x->pool, &given->parameters, &out->shared)
               : NULL;
}

static plumb_error *take_outputs(exchange *x, const infer_message *request)
{
    const served_version *s = x->query.model;
    const parameter *binary = parameter_get(&request->parameters, "binary_data_output");
    if (request->outputs.count > s->outputs.count + 1)
        return error_invalid("%zu outputs are asked for, and model '%s' has %zu",
                             request->outputs.count, s->name, s->outputs.count);
    x->wanted_count = request->outputs.count ? request->outputs.count : s->outputs.count;
    TRY(ARENA_NEW(&x->pool, x->wanted, x->wanted_count));
    for (size_t k = 0; k < x->wanted_count; k++) {
        const wire_tensor *given = request->outputs.count ? request->outputs.items[k] : NULL;
        x->wanted[k] = (struct wanted_output){k, binary && binary->truth};
        if (!given)
            continue;
        TRY(port_find(s, false, given->name, &x->wanted[k].place));
        TRY(plumb_error_wrap(take_wanted(x, given, &x->wanted[k]), "output '%s'", given->name));
        for (size_t earlier = 0; earlier < k; earlier++)
            if (x->wanted[earlier].place == x->wanted[k].place)
                return error_invalid("output '%s' is asked for twice", given->name);
    }
    return NULL;
}

static plumb_error *take_request(exchange *x, const infer_message *request)
{
    query *q = &x->query;
    const parameter *sequence = parameter_get(&request->parameters, "sequence_id");
    if (sequence && (sequence->number || sequence->natural || *sequence->text))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "Plumb keeps no state for a sequence; send no sequence_id");
    TRY(parameter_to_size(&request->parameters, "priority", &q->priority));
    TRY(parameter_to_size(&request->parameters, "timeout", &q->timeout_us));
    for (size_t k = 0; k < request->inputs.count; k++)
        TRY(take_input(x, request->inputs.items[k]));
    return take_outputs(x, request);
}

static void inferred(query *q)
{
    exchange *x = q->context;
    plumb_error *err = q->error;
    size_t elements = 0, bytes = 0;
    for (size_t k = 0; !err && k < x->wanted_count; k++) {
        const struct wanted_output *wanted = &x->wanted[k];
        bool copied = (wanted->binary || x->grpc) && !wanted->classes && !x->reply_coding;
        /* Text and compression take far longer than a copy. */
        elements += q->outputs[wanted->place]->count * (copied ? 1 : 16);
        bytes += q->outputs[wanted->place]->size;
    }
    x->large_reply |= elements > LARGE_OUTPUT;
    q->error = NULL;
    exchange_finish(x, err ? err : exchange_hold_outputs(x, bytes));
}

static plumb_error *find_model(exchange *x, const char *name, const char *version)
{
    served_version *model;
    TRY(repository_find(x->server, name, version, &model));
    x->query.deadline = x->deadline;
    x->query.done = inferred;
    x->query.context = x;
    return query_prepare(&x->query, &x->pool, model);
}

void infer_answer(exchange *x)
{
    const infer_message *request = x->request;
    plumb_error *err = x->grpc ? find_model(x, request->model_name, request->model_version)
                               : find_model(x, x->name, x->version);
    if (err) {
        exchange_finish(x, err);
        return;
    }
    x->query.error = take_request(x, request);
    query_start(&x->query);
}

bool infer_refuse_unread(exchange *x)
{
    bool full = false;
    if (x->call != RPC_INFER || x->grpc)
        return false;
    plumb_error *err = find_model(x, x->name, x->version);
    if (err) {
        exchange_finish(x, err);
        return true;
    }
    if (x->query.model->pipe)
        pipe_backlog(x->query.model->pipe, &full);
    if (!full) {
        query_clear(&x->query);
        return false;
    }
    x->query.error = error_queue_full(x->query.model);
    query_start(&x->query);
    return true;
}

static plumb_error *add_output(exchange *x, const struct wanted_output *wanted, wire_list *list)
{
    const served_version *s = x->query.model;
    const port *p = &s->outputs.items[wanted->place];
    const plumb_tensor *value = x->query.outputs[wanted->place];
    span bytes;
    if (wanted->classes)
        TRY(classify_output(&x->pool, s, p, wanted->classes, &value));
    TRY(wire_tensor_add(&x->pool, list, p->name, value));
    wire_tensor *added = list->items[list->count - 1];
    added->as_json = !wanted->binary;
    if (!wanted->shared.region)
        return NULL;
    added->value = NULL;
    TRY(values_to_raw(&x->pool, value, &bytes));
    TRY(shared_place_write(&wanted->shared, bytes));
    /* Over HTTP, Triton's C++ client needs binary_data_size wherever there are parameters. */
    if (!x->grpc)
        return NULL;
    TRY(parameter_add(
        &x->pool, &added->parameters, "shared_memory_region",
        (parameter){.text = parameter_get(&wanted->parameters, "shared_memory_region")->text}));
    return parameter_add(&x->pool, &added->parameters, "shared_memory_byte_size",
                         (parameter){.number = (int64_t)bytes.size});
}

plumb_error *infer_make_reply(exchange *x)
{
    const served_version *s = x->query.model;
    infer_message *reply;
    TRY(ARENA_NEW(&x->pool, reply, 1));
    *reply =
        (infer_message){.model_name = s->name, s->version, ((const infer_message *)x->request)->id};
    x->answer = reply;
    for (size_t k = 0; k < x->wanted_count; k++)
        TRY(plumb_error_wrap(add_output(x, &x->wanted[k], &reply->outputs), "output '%s'",
                             s->outputs.items[x->wanted[k].place].name));
    return x->call == RPC_STREAM ? parameter_add(&x->pool, &reply->parameters,
                                                 "triton_final_response", (parameter){.truth = 1})
                                 : NULL;
}
