/* The server of the setting that is on trial. */
#include "base/memory.h"
#include "tune/search.h"

void serving_stop(running_setting *r)
{
    arena_free(&r->pool);
    *r = (running_setting){0};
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
    TRY(ARENA_NEW(&s->pool, samples, s->endpoint_count));
    for (size_t i = 0; i < s->endpoint_count; i++)
        samples[i] = s->endpoints[i].envelope;
    *out = (deployment){at->choices, samples, is_trial, s->timing_cache};
    return NULL;
}

plumb_error *serving_plan(search *s, load_plan *out)
{
    const tune_params *params = s->params;
    *out = (load_plan){.grpc = params->grpc,
                       params->timeout_s,
                       params->monitoring_s,
                       params->gpus,
                       s->options->observer,
                       s->options->stop};
    for (const endpoint_plan *ep = s->endpoints; ep < s->endpoints + s->endpoint_count; ep++)
        TRY(LIST_ADD(&s->pool, &out->endpoints,
                     (endpoint_load){ep->endpoint->name, ep->settings.options.streaming,
                                     ep->settings.requests, ep->samples}));
    return NULL;
}

static plumb_error *launch(search *s, const setting *at, running_setting *r)
{
    const char *folder;
    deployment how;
    load_plan plan;
    TRY(scratch_new(&r->pool, &folder));
    TRY(deployment_of(s, at, !r->is_final, &how));
    /* The cache holds the workers' timings, and no others. */
    how.timing_cache = s->workers ? NULL : how.timing_cache;
    TRY(model_set_write(s->set, &how, folder));
    TRY(serving_plan(s, &plan));
    return trial_server_open(&r->pool, &plan, folder, &r->server);
}

plumb_error *serving_start(search *s, setting *at, bool is_final, running_setting **out)
{
    bool is_usual = settings_serve_alike(s, at, s->settings.items[0]);
    running_setting *r = *out = is_usual ? &s->usual : &s->current;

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
