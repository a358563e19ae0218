#include "measure/target.h"

#include "base/text.h"
#include "protocol/codec.h"
#include "tensor/data.h"

enum { MOST_MODELS = 256 };

/* A server that lacks an extension refuses the call. One that has gone is another matter. */
static plumb_error *unless_refused(plumb_error *err)
{
    plumb_code code = err ? plumb_error_code(err) : 0;
    if (code == PLUMB_IO || code == PLUMB_TIMED_OUT || code == PLUMB_STOPPED ||
        error_is_out_of_memory(err))
        return err;
    plumb_error_free(err);
    return NULL;
}

static plumb_error *ask_config(const target *t, arena *pool, const char *name, const char *version,
                               const model_config **out)
{
    one_part *reply = NULL;
    plumb_error *err = client_call(t->client, pool, RPC_CONFIG,
                                   &(plain_request){.name = name, version}, (void **)&reply);
    *out = err ? NULL : reply->value;
    return unless_refused(err);
}

static plumb_error *add_steps(target *t, arena *pool, const model_config *config)
{
    const config_ensemble *ensemble = config ? config->ensemble_scheduling : NULL;
    for (size_t i = 0; ensemble && i < ensemble->step.count && t->models.count < MOST_MODELS; i++) {
        const char *name = ensemble->step.items[i]->model_name;
        const model_config *inner;
        size_t at = 0;
        while (at < t->models.count && strcmp(t->models.items[at], name) != 0)
            at++;
        if (at < t->models.count)
            continue;
        TRY(LIST_ADD(pool, &t->models, name));
        TRY(ask_config(t, pool, name, "", &inner));
        TRY(add_steps(t, pool, inner));
    }
    return NULL;
}

/* Takes the error, which may be NULL. */
static plumb_error *ask_for_name(plumb_error *err, name_list served)
{
    buffer text = {0};
    buffer_printf(&text, "%s%sname the model with -m%s", err ? plumb_error_message(err) : "",
                  err ? "; " : "", served.count ? ", from " : "");
    text_list(&text, names_of(&served), 8);
    plumb_error_free(err);
    return buffer_to_error(&text, PLUMB_NOT_FOUND);
}

plumb_error *target_open(arena *pool, target *t)
{
    server_address *address = &t->client_options.address;
    name_list served = {0};
    if (span_starts(span_of(address->base), "https"))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "the load generator has no TLS; measure the server "
                               "behind its proxy, or through a tunnel");
    TRY(client_open(pool, &t->client_options, &t->client));
    if (!*address->model) {
        TRY(unless_refused(client_list_models(t->client, pool, &served)));
        if (served.count != 1)
            return ask_for_name(NULL, served);
        address->model = served.items[0];
    }
    plumb_error *err = client_call(t->client, pool, RPC_METADATA,
                                   &(plain_request){.name = address->model, address->version},
                                   (void **)&t->metadata);
    if (err &&
        (plumb_error_code(err) == PLUMB_NOT_FOUND || plumb_error_code(err) == PLUMB_INVALID)) {
        plumb_error_free(client_list_models(t->client, pool, &served));
        return ask_for_name(err, served);
    }
    TRY(err);
    if ((err = client_call(t->client, pool, RPC_SERVER_METADATA, &(plain_request){0},
                           (void **)&t->about)))
        t->about = NULL;
    TRY(unless_refused(err));
    TRY(ask_config(t, pool, address->model, address->version, &t->config));
    const model_config *c = t->config;
    if (c && (c->sequence_batching ||
              (c->model_transaction_policy && c->model_transaction_policy->value)))
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "'%s' is %s, and Plumb sends only requests that "
                               "stand alone and get one reply; use perf_analyzer",
                               address->model,
                               c->sequence_batching ? "a model of sequences" : "decoupled");
    t->max_batch_size = c ? (size_t)MAX(c->max_batch_size, 0) : 0;
    TRY(LIST_ADD(pool, &t->models, address->model));
    return add_steps(t, pool, c);
}

plumb_error *outputs_of_reply(arena *pool, const infer_message *reply, plumb_tensors **out)
{
    TRY(tensors_new_in(pool, out));
    for (size_t i = 0; i < reply->outputs.count; i++) {
        const wire_tensor *given = reply->outputs.items[i];
        if (given->value)
            TRY(plumb_tensors_set(*out, given->name, given->value));
    }
    return NULL;
}

plumb_error *target_infer(const target *t, arena *pool, const plumb_tensors *inputs,
                          plumb_tensors **out)
{
    const server_address *address = &t->client_options.address;
    infer_message request = {.model_name = address->model, address->version}, *reply;
    for (size_t i = 0; i < inputs->names.count; i++)
        TRY(wire_tensor_add(pool, &request.inputs, inputs->names.items[i],
                            inputs->values.items[i]));
    if (!address->grpc)
        TRY(request_choose_form(pool, t->about, t->metadata, &request));
    TRY(client_call(t->client, pool, RPC_INFER, &request, (void **)&reply));
    return outputs_of_reply(pool, reply, out);
}

static double milliseconds_of(const duration *d)
{
    return d ? (double)d->ns / 1e6 : 0;
}

static void add_version(plumb_server_times *sum, const model_statistics *s)
{
    const durations *d = s->inference_stats;
    if (!d || !d->success)
        return;
    sum->version = d->success->count || !*sum->version ? s->version : sum->version;
    sum->inferences += (uint64_t)s->inference_count;
    sum->executions += (uint64_t)s->execution_count;
    sum->requests += (uint64_t)d->success->count;
    sum->total_ms += milliseconds_of(d->success);
    sum->queue_ms += milliseconds_of(d->queue);
    sum->input_ms += milliseconds_of(d->compute_input);
    sum->infer_ms += milliseconds_of(d->compute_infer);
    sum->output_ms += milliseconds_of(d->compute_output);
}

plumb_error *target_count(const target *t, arena *pool, server_counts *out)
{
    *out = (server_counts){0};
    for (size_t i = 0; i < t->models.count; i++) {
        plumb_server_times sum = {t->models.items[i], ""};
        plain_request request = {.name = sum.name, i ? "" : t->client_options.address.version};
        part_list *reply;
        plumb_error *err = client_call(t->client, pool, RPC_STATISTICS, &request, (void **)&reply);
        if (err) {
            out->count = 0;
            return unless_refused(err);
        }
        for (size_t k = 0; k < reply->values.count; k++)
            add_version(&sum, reply->values.items[k]);
        TRY(LIST_ADD(pool, out, sum));
    }
    return NULL;
}

plumb_error *counts_to_point(arena *pool, const server_counts *before, const server_counts *after,
                             plumb_point *out)
{
    LIST(const plumb_server_times *) all = {0};
    for (size_t i = 0; before->count == after->count && i < after->count; i++) {
        const plumb_server_times *a = &before->items[i], *b = &after->items[i];
        plumb_server_times *times;
        /* A reload starts the counts afresh. */
        if (b->requests < a->requests + !i)
            return NULL;
        double n = (double)MAX(b->requests - a->requests, 1);
        TRY(ARENA_NEW(pool, times, 1));
        *times = (plumb_server_times){
            arena_string(pool, b->name),     arena_string(pool, b->version),
            b->inferences - a->inferences,   b->executions - a->executions,
            b->requests - a->requests,       (b->total_ms - a->total_ms) / n,
            (b->queue_ms - a->queue_ms) / n, (b->input_ms - a->input_ms) / n,
            (b->infer_ms - a->infer_ms) / n, (b->output_ms - a->output_ms) / n};
        TRY(times->name && times->version ? LIST_ADD(pool, &all, times) : error_no_memory());
    }
    out->server = all.items;
    out->server_count = all.count;
    return NULL;
}
