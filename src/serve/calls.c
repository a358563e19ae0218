/* The calls that are not for inference. */
#include "format/base64.h"
#include "serve/exchange.h"
#include "serve/regions.h"
#include "serve/repository.h"

enum { HEALTH_SERVING = 1, HEALTH_NOT_SERVING };

static plumb_error *describe_server(exchange *x, server_metadata *out)
{
    static const char *extensions[] = {
        "classification",  "model_repository",    "model_repository(unload_dependents)",
        "schedule_policy", "model_configuration", "binary_tensor_data",
        "statistics",      "system_shared_memory"};
    *out = (server_metadata){
        .name = "plumb",
        PLUMB_VERSION,
        {extensions, COUNT_OF(extensions) - !x->server->options.allow_shared_memory}};
    return NULL;
}

static plumb_error *find_model(exchange *x, const plain_request *request, served_version **out)
{
    TRY(repository_find(x->server, request->name, request->version, out));
    return served_version_keep(&x->pool, *out);
}

static bool is_model_ready(exchange *x, const plain_request *request)
{
    served_version *s;
    plumb_error *err = find_model(x, request, &s);
    bool ready = !err && ensemble_is_ready(s);
    plumb_error_free(err);
    return ready;
}

static plumb_error *describe_ports(arena *pool, const port_set *ports, wire_list *out)
{
    for (size_t i = 0; i < ports->count; i++) {
        TRY(wire_tensor_add(pool, out, ports->items[i].name, NULL));
        out->items[i]->datatype = datatype_name(ports->items[i].dtype);
        out->items[i]->shape = ports->items[i].dims;
    }
    return NULL;
}

static plumb_error *describe_model(exchange *x, const plain_request *request, model_metadata *out)
{
    served_version_list all;
    served_version *s;
    TRY(find_model(x, request, &s));
    TRY(repository_list(x->server, &x->pool, s->name, &all));
    *out = (model_metadata){.name = s->name, s->config->platform};
    for (size_t i = 0; i < all.count; i++)
        if (!*request->version || all.items[i] == s)
            TRY(LIST_ADD(&x->pool, &out->versions, all.items[i]->version));
    TRY(describe_ports(&x->pool, &s->inputs, &out->inputs));
    return describe_ports(&x->pool, &s->outputs, &out->outputs);
}

static plumb_error *give_config(exchange *x, const plain_request *request, one_part *out)
{
    served_version *s;
    TRY(find_model(x, request, &s));
    out->value = s->config;
    return NULL;
}

static durations durations_of(compute_times *times)
{
    return (durations){.compute_input = &times->input, &times->infer, &times->output};
}

/* It points into the record, and is written before the loop counts anything more. */
static plumb_error *add_statistics(arena *pool, const served_version *s, part_list *out)
{
    static duration none;
    version_record *record = s->record;
    model_statistics *stats;
    durations *all;
    TRY(ARENA_NEW(pool, stats, 1));
    TRY(ARENA_NEW(pool, all, record->batches.count + 1));
    *stats = (model_statistics){
        .name = s->name, s->version, record->last_ms, record->inferences, record->executions, all};
    *all = durations_of(&record->compute);
    all->success = &record->success;
    all->fail = &record->fail;
    all->queue = &record->queue;
    all->cache_hit = all->cache_miss = &none;
    for (size_t i = 0; i < record->batches.count; i++) {
        all[i + 1] = durations_of(&record->batches.items[i].times);
        all[i + 1].batch_size = record->batches.items[i].size;
        TRY(LIST_ADD(pool, &stats->batch_stats, &all[i + 1]));
    }
    return LIST_ADD(pool, &out->values, stats);
}

static plumb_error *give_statistics(exchange *x, const plain_request *request, part_list *out)
{
    served_version_list all;
    served_version *s = NULL;
    if (*request->version)
        TRY(find_model(x, request, &s));
    TRY(repository_list(x->server, &x->pool, request->name, &all));
    for (size_t i = 0; i < all.count; i++)
        if (!s || all.items[i]->record == s->record)
            TRY(add_statistics(&x->pool, all.items[i], out));
    return NULL;
}

static plumb_error *load(exchange *x, const plain_request *request)
{
    for (size_t i = 0; !x->grpc && i < request->parameters.count; i++) {
        const map_entry *given = request->parameters.items[i];
        parameter *file = span_starts(span_of(given->key), "file:") ? given->message : NULL;
        if (file)
            TRY(plumb_error_wrap(base64_decode(&x->pool, span_of(file->text), &file->bytes),
                                 "%.200s", given->key));
    }
    plumb_error *err = repository_load(x->server, request->name, &request->parameters);
    if (err)
        repository_warn(x->server, request->name, err);
    else
        repository_entry(x->server, request->name)->is_step = false;
    plumb_code code = err ? plumb_error_code(err) : PLUMB_INVALID;
    return code == PLUMB_NOT_FOUND || code == PLUMB_BUSY ? err : error_recode(err, PLUMB_INVALID);
}

static void control(task *self)
{
    exchange *x = (exchange *)self;
    const plain_request *request = x->request;
    const parameter *with_steps = parameter_get(&request->parameters, "unload_dependents");
    x->error = x->call == RPC_LOAD
                   ? load(x, request)
                   : repository_unload(x->server, request->name, with_steps && with_steps->truth);
    exchange_finish_on_loop(x);
}

static plumb_error *answer_now(exchange *x, const plain_request *request)
{
    plumb_server *server = x->server;
    int64_t *truth = &((one_number *)x->answer)->value;
    switch (x->call) {
    case RPC_LIVE:
        *truth = true;
        return NULL;
    case RPC_READY:
        *truth = repository_is_ready(server);
        return NULL;
    case RPC_HEALTH:
        *truth = repository_is_ready(server) ? HEALTH_SERVING : HEALTH_NOT_SERVING;
        return NULL;
    case RPC_MODEL_READY:
        *truth = is_model_ready(x, request);
        return NULL;
    case RPC_SERVER_METADATA:
        return describe_server(x, x->answer);
    case RPC_STATISTICS:
        return give_statistics(x, request, x->answer);
    case RPC_METADATA:
        return describe_model(x, request, x->answer);
    case RPC_CONFIG:
        return give_config(x, request, x->answer);
    case RPC_INDEX:
        return repository_index(server, &x->pool, request->ready, x->answer);
    case RPC_REGIONS:
        return regions_list(server, &x->pool, request->name, x->answer);
    case RPC_REGISTER:
        return regions_add(server, request);
    case RPC_UNREGISTER:
        regions_remove(server, request->name);
        return NULL;
    case RPC_CUDA_REGISTER:
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "CUDA shared memory is not offered; use the system's");
    case RPC_LOAD:
    case RPC_UNLOAD:
        return plumb_error_new(PLUMB_BUSY, "explicit model load / unload is not allowed; start the "
                                           "server with --model-control-mode explicit");
    default:
        return NULL;
    }
}

void call_answer(exchange *x)
{
    plain_request *request = x->request;
    if (x->call == RPC_INFER || x->call == RPC_STREAM) {
        infer_answer(x);
        return;
    }
    if (!x->grpc) {
        request->name = x->name;
        request->version = x->version;
    }
    if (!(x->answer = pb_new(&x->pool, rpcs[x->call].reply)))
        exchange_finish(x, error_no_memory());
    else if (x->call == RPC_METRICS)
        metrics_answer(x);
    else if ((x->call == RPC_LOAD || x->call == RPC_UNLOAD) &&
             x->server->options.control == PLUMB_CONTROL_EXPLICIT)
        work_queue_post(&x->server->loader, &x->task, control);
    else
        exchange_finish(x, answer_now(x, request));
}
