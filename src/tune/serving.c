/* The server of the setting that is on trial. */
#include <stdio.h>

#include "base/memory.h"
#include "tune/search.h"

void serving_stop(running *r)
{
    arena_free(&r->pool);
    *r = (running){0};
}

/* The default is needed again at the end, and may have had a long batch check. It waits unless it
 * would take memory from the others. */
void serving_rest(search *s)
{
    bool on_gpu = false;
    for (size_t i = 0; i < s->stage_count; i++)
        on_gpu |= s->stages[i].stage->usual.on_gpu;
    if (on_gpu || memory_available() < memory_total() / 2)
        serving_stop(&s->usual);
}

plumb_error *deployment_of(search *s, const setting *at, bool is_trial, deployment *out)
{
    const plumb_tensors **samples;
    TRY(ARENA_NEW(&s->pool, samples, s->door_count));
    for (size_t i = 0; i < s->door_count; i++)
        samples[i] = s->doors[i].envelope;
    *out = (deployment){at->choices, samples, is_trial, s->timing_cache};
    return NULL;
}

static plumb_error *open_targets(search *s, running *r, const child_news *ready)
{
    const char *token = arena_string(&r->pool, ready->text);
    TRY(token ? ARENA_NEW(&r->pool, r->targets, s->door_count) : error_no_memory());
    for (size_t i = 0; i < s->door_count; i++) {
        const plumb_bench_options *o = &s->doors[i].settings.options;
        target *t = &r->targets[i];
        *t = (target){{.timeout_s = s->brief->timeout_s, s->options->stop},
                      s->brief->grpc ? VIA_GRPC : VIA_HTTP,
                      o->streaming};
        TRY(target_of_port(&r->pool, ready->number, token, s->brief->grpc, t));
        t->client_options.address.model = s->doors[i].entrance->name;
        TRY(target_open(&r->pool, t));
    }
    return NULL;
}

static plumb_error *launch(search *s, const setting *at, running *r)
{
    child_order order = {ORDER_SERVE, .grpc = s->brief->grpc};
    const char *folder;
    child_news news;
    deployment how;
    TRY(scratch_new(&r->pool, &folder));
    TRY(deployment_of(s, at, !r->is_final, &how));
    TRY(subject_write(s->subject, &how, folder));
    snprintf(order.path, sizeof order.path, "%s", folder);
    observe_progress(s->options->observer, "Loading", 0, 0);
    TRY(child_start(&r->pool, &order, s->brief->timeout_s, s->options->stop, &r->child));
    TRY(child_await(r->child, &news));
    return child_explain(r->child, open_targets(s, r, &news));
}

plumb_error *serving_start(search *s, setting *at, bool is_final, running **out)
{
    bool is_usual = settings_serve_alike(s, at, s->settings.items[0]);
    running *r = *out = is_usual ? &s->usual : &s->current;

    if (settings_serve_alike(s, at, r->setting) && (is_usual || r->is_final || !is_final))
        return NULL;
    serving_stop(&s->current);
    if (!is_usual)
        serving_rest(s);
    r->is_final = is_final && !is_usual;
    plumb_error *err = launch(s, at, r);
    r->setting = at;

    if (err)
        serving_stop(r);
    return err;
}
