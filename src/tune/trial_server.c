#include "tune/trial_server.h"

#include <math.h>
#include <stdio.h>

#include "measure/private_server.h"

enum { LEAST_TIMED = 3, MOST_TIMED = 200 };

#define TIMING_S 0.15
#define WATCHING_S 0.25

static plumb_error *open_targets(arena *pool, const load_plan *plan, const child_message *ready,
                                 trial_server *out)
{
    const char *token = arena_string(pool, ready->text);
    TRY(token ? ARENA_NEW(pool, out->targets, plan->endpoints.count) : error_no_memory());
    for (size_t i = 0; i < plan->endpoints.count; i++) {
        target *t = &out->targets[i];
        *t = (target){{.timeout_s = plan->timeout_s, plan->stop},
                      plan->grpc ? VIA_GRPC : VIA_HTTP,
                      plan->endpoints.items[i].streaming};
        TRY(target_of_port(pool, ready->number, token, plan->grpc, t));
        t->client_options.address.model = plan->endpoints.items[i].model;
        TRY(target_open(pool, t));
    }
    return NULL;
}

plumb_error *trial_server_open(arena *pool, const load_plan *plan, const char *repository,
                               trial_server *out)
{
    child_request request = {CHILD_SERVE, .grpc = plan->grpc};
    child_message message;
    snprintf(request.path, sizeof request.path, "%s", repository);
    observe_progress(plan->observer, "Loading", 0, 0);
    TRY(child_start(pool, &request, plan->timeout_s, plan->stop, &out->child));
    TRY(child_await(out->child, &message));
    return child_explain(out->child, open_targets(pool, plan, &message, out));
}

/* The first request may build an engine, so it is sent and checked outside the load. */
static plumb_error *prepare(arena *pool, const endpoint_load *ep, workload *w)
{
    plumb_tensors *outputs;
    buffer fault = {0};
    TRY(samples_batch(pool, w->to, &ep->samples, w->rows, &w->requests));
    TRY(target_infer(w->to, pool, w->requests.inputs.items[0], &outputs));
    if (w->criteria)
        TRY(expect_compare(outputs, w->requests.outputs.items[0], w->criteria, false, &fault));
    if (fault.size)
        return plumb_error_wrap(buffer_to_error(&fault, PLUMB_INVALID),
                                "it fails the comparison with the default");
    return NULL;
}

/* The load may never fill a batch, and traffic one day will. */
static plumb_error *check_full(arena *pool, const load_plan *plan, size_t callers, workload w)
{
    plumb_request_options plain = *w.options;
    plumb_point_options point_options;
    plumb_point *p;
    plain.shared_memory = false;
    w.options = &plain;
    TRY(point_options_fill(&(plumb_point_options){sizeof point_options, .request_count = callers,
                                                  .timeout_s = fmin(plan->timeout_s, 60)},
                           &point_options));
    TRY(payloads_make(pool, &w));
    const load burst = {&w, {LOAD_CLOSED, (double)callers}};
    TRY(point_measure(pool, &(point_request){&burst, 1, &point_options, .stop = plan->stop}, &p));
    return p->mismatches || p->errors ? error_invalid("with full batches, %s", p->warnings.items[0])
                                      : NULL;
}

static plumb_error *put_load(const trial_server *server, const load_plan *plan, arena *scratch,
                             arena *pool, plumb_point **out)
{
    watch_list watched = {server->child->process.pid, true, plan->gpus,
                          .interval_s = fmin(plan->monitoring_s, WATCHING_S)};
    workload *works;
    load *loads;
    TRY(ARENA_NEW(scratch, works, plan->endpoints.count));
    TRY(ARENA_NEW(scratch, loads, plan->endpoints.count));
    for (size_t i = 0; i < plan->endpoints.count; i++) {
        const endpoint_load *ep = &plan->endpoints.items[i];
        works[i] =
            (workload){&server->targets[i], &ep->requests, ep->rows, .criteria = ep->criteria};
        loads[i] = (load){&works[i], ep->plan};
        TRY(prepare(scratch, ep, &works[i]));
        if (ep->burst)
            TRY(check_full(scratch, plan, ep->burst, works[i]));
        works[i].criteria = ep->requests.shared_memory ? NULL : ep->criteria;
        TRY(payloads_make(scratch, &works[i]));
    }
    return point_measure(pool,
                         &(point_request){loads, plan->endpoints.count, &plan->point_options,
                                          &watched, NULL, plan->observer, plan->stop, true},
                         out);
}

plumb_error *trial_server_measure(const trial_server *server, const load_plan *plan, arena *pool,
                                  plumb_point **out)
{
    arena scratch = {0};
    plumb_error *err = child_explain(server->child, put_load(server, plan, &scratch, pool, out));
    arena_free(&scratch);
    return err;
}

plumb_error *trial_server_node_times(const trial_server *server, arena *pool, node_times *out)
{
    child_message message = {0};
    *out = (node_times){0};
    if (!channel_send(server->child->process.channel, "", 1, -1))
        return plumb_error_new(PLUMB_IO, "its process does not answer");
    while (message.kind != MESSAGE_DONE) {
        TRY(child_await(server->child, &message));
        node_time node = {arena_string(pool, message.text), message.seconds[0], message.number};
        if (message.kind == MESSAGE_NODE)
            TRY(node.name ? LIST_ADD(pool, out, node) : error_no_memory());
    }
    return NULL;
}

static plumb_error *send_some(const target *to, const tensors_list *inputs, size_t *count,
                              double *seconds)
{
    double began = clock_seconds();
    for (*count = 0; *count < LEAST_TIMED || (*count < MOST_TIMED && *seconds < TIMING_S);
         ++*count) {
        arena pool = {0};
        plumb_error *err = target_infer(to, &pool, inputs->items[*count % inputs->count],
                                        &(plumb_tensors *){NULL});
        arena_free(&pool);
        TRY(err);
        *seconds = clock_seconds() - began;
    }
    return NULL;
}

static plumb_error *time_endpoint(const trial_server *server, const target *to,
                                  const tensors_list *inputs, arena *pool, lone_times *out)
{
    double seconds = 0, outside_ms = 0;
    server_counts counts[2];
    node_times before;
    size_t count;
    TRY(trial_server_node_times(server, pool, &before));
    TRY(target_count(to, pool, &counts[0]));
    TRY(send_some(to, inputs, &count, &seconds));
    TRY(target_count(to, pool, &counts[1]));
    TRY(trial_server_node_times(server, pool, &out->nodes));
    for (size_t i = 0; i < MIN(before.count, out->nodes.count); i++)
        out->nodes.items[i].seconds =
            (out->nodes.items[i].seconds - before.items[i].seconds) / (double)count;
    if (counts[0].count && counts[1].count)
        outside_ms = seconds * 1e3 - (counts[1].items->total_ms - counts[0].items->total_ms);
    /* About half of it is this client's own, which the load generator does not have. */
    out->overhead_s = fmax(outside_ms / 1e3 / (double)count / 2, 1e-5);
    return NULL;
}

plumb_error *trial_server_time_lone(const trial_server *server, const load_plan *plan, arena *pool,
                                    lone_times **out)
{
    TRY(ARENA_NEW(pool, *out, plan->endpoints.count));
    for (size_t i = 0; i < plan->endpoints.count; i++) {
        const tensors_list *inputs = &plan->endpoints.items[i].samples.inputs;
        /* The first request may build an engine. */
        TRY(target_infer(&server->targets[i], pool, inputs->items[0], &(plumb_tensors *){NULL}));
        TRY(time_endpoint(server, &server->targets[i], inputs, pool, &(*out)[i]));
    }
    return NULL;
}
