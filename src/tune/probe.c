/* Which runners give a stage's answers, and what batches cost on them. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/ascii.h"
#include "base/parallel.h"
#include "runner/locate.h"
#include "tune/search.h"
#include "verify/feed.h"

enum { SAMPLES = 2, GPU_CROWD = 2, GPU_TUNED_ROWS = 32, MOST_LAYOUTS = 4 };

#define LONGEST_BATCH_S 0.25 /* Beyond that, a larger batch saves next to nothing. */
#define CLOSE 1.15           /* A runner that is within this of the best may yet win. */

typedef struct {
    search *search;
    stage_plan *plan;
    bool for_costs;
    size_t most_rows;
    sample_set samples; /* Its outputs are found when they are first needed. */
    const plumb_criteria *criteria;
    const char *inputs, *outputs;
    digest hash;
} prober;

static bool is_named(const char *spec, const char *name)
{
    return spec && strcspn(spec, ":") == strlen(name) &&
           !ascii_strncasecmp(spec, name, strlen(name));
}

bool runner_builds(const char *spec)
{
    return is_named(spec, "cpu") || is_named(spec, "cuda");
}

static plumb_error *runs_on_gpu(const prober *p, const char *runner, bool *out)
{
    const stage *own = p->plan->stage;
    runner_spec spec;
    TRY(spec_parse(&p->search->pool, runner, &spec));
    *out = spec_runs_on_gpu(&spec, own->graph) ||
           (own->usual.on_gpu && strcmp(runner, own->usual.runner) == 0);
    return NULL;
}

plumb_error *note_lowering(arena *pool, const char *runner, plumb_dtype *lowest)
{
    runner_spec spec;
    if (!runner)
        return NULL;
    TRY(spec_parse(pool, runner, &spec));
    if (spec_says(&spec, "precision", "bf16") ||
        spec_says(&spec, "INFERENCE_PRECISION_HINT", "bf16"))
        *lowest = PLUMB_BFLOAT16;
    else if (!*lowest && (spec_says(&spec, "precision", "fp16") || spec_says(&spec, "tf32", "1") ||
                          spec_says(&spec, "provider.use_tf32", "1")))
        *lowest = PLUMB_FLOAT16;
    return NULL;
}

const cost_curve *curve_of(const stage_plan *plan, const plumb_stage_config *config)
{
    const cost_curve *found = NULL;
    for (size_t i = 0; config->runner && i < plan->curves.count; i++) {
        const cost_curve *c = plan->curves.items[i];
        if (strcmp(c->runner, config->runner) == 0 &&
            (!found || abs(c->threads - config->threads) < abs(found->threads - config->threads)))
            found = c;
    }
    return found;
}

static size_t elements_in(const plumb_tensors *tensors)
{
    size_t count = 0;
    for (size_t i = 0; i < tensors->values.count; i++)
        count += tensors->values.items[i]->count;
    return count;
}

/* The one nearest to the mean size, and those that could share a batch with it. */
static plumb_error *add_usual_samples(const tensors_list *all, plumb_data *out)
{
    const plumb_tensors *usual = all->items[0];
    double mean = 0;
    for (size_t i = 0; i < all->count; i++)
        mean += (double)elements_in(all->items[i]) / (double)all->count;
    for (size_t i = 0; i < all->count; i++)
        if (fabs((double)elements_in(all->items[i]) - mean) <
            fabs((double)elements_in(usual) - mean))
            usual = all->items[i];
    for (size_t i = 0; i < all->count && plumb_data_iteration_count(out, 0) < SAMPLES; i++) {
        bool alike = all->items[i]->names.count == usual->names.count;
        for (size_t k = 0; alike && k < usual->names.count; k++) {
            const plumb_tensor *own = plumb_tensors_find(all->items[i], usual->names.items[k]);
            alike = own && tensor_same_shape(own, usual->values.items[k]);
        }
        TRY(alike ? plumb_data_add_iteration(out, all->items[i]) : NULL);
    }
    return NULL;
}

/* The requests' own tensors where those go straight to the model, and else made ones. */
static plumb_error *choose_samples(prober *p)
{
    search *s = p->search;
    const stage *own = p->plan->stage;
    plumb_data *data = NULL;
    for (const endpoint_plan *ep = s->endpoints; !data && ep < s->endpoints + s->endpoint_count;
         ep++) {
        if (ep->endpoint->graph != own->graph)
            continue;
        TRY(data_new_in(&s->pool, PLUMB_DATA_INPUTS, &data));
        TRY(add_usual_samples(&ep->samples.inputs, data));
        TRY(inputs_fit_in(&s->pool, own->graph, data, NULL, &data));
    }
    if (!data)
        TRY(inputs_generate_in(&s->pool, own->graph,
                               &(plumb_input_options){sizeof(plumb_input_options), SAMPLES,
                                                      .shapes = own->shapes, own->shape_count,
                                                      .infer = true},
                               false, &data));
    for (size_t i = 0; i < plumb_data_iteration_count(data, 0); i++)
        TRY(LIST_ADD(&s->pool, &p->samples.inputs, data->series.items[0].iterations.items[i]));
    p->inputs = arena_printf(&s->pool, "%s/inputs-%td.npz", s->scratch, p->plan - s->stages);
    if (!(p->outputs = arena_printf(&s->pool, "%s/outputs.npz", s->scratch)) || !p->inputs)
        return error_no_memory();
    digest_add_text(&p->hash, own->name);
    digest_criteria(&p->hash, s->endpoints->settings.requests.criteria);
    TRY(digest_tensors(&p->hash, &p->samples.inputs));
    return plumb_data_save(data, p->inputs);
}

/* ONNX Runtime is the judge, unless it cannot run the model. */
static plumb_error *find_truth(prober *p)
{
    search *s = p->search;
    const stage *own = p->plan->stage;
    plumb_runner_options options = {sizeof options, true, s->params->timeout_s,
                                    .stop = s->options->stop};
    if (p->samples.outputs.count)
        return NULL;
    plumb_error *err =
        expect_of_runner(&s->pool, s->registry, "onnxrt", own->graph, &options, &p->samples);
    if (!err || is_fatal(err))
        return err;
    plumb_error_free(err);
    return expect_of_runner(&s->pool, s->registry, own->usual.runner, own->graph, &options,
                            &p->samples);
}

static plumb_error *compare(prober *p, arena *pool, const char *runner)
{
    const plumb_criteria *criteria = p->search->endpoints->settings.requests.criteria;
    plumb_data *answers;
    buffer fault = {0};
    plumb_dtype lowest = PLUMB_UNDEFINED;
    TRY(find_truth(p));
    TRY(note_lowering(pool, runner, &lowest));
    if (!criteria)
        TRY(expect_criteria(pool, &p->samples.outputs, p->plan->stage->graph, lowest, &criteria));
    TRY(data_load_in(pool, p->outputs, PLUMB_DATA_RESULTS, &answers));
    for (size_t i = 0; i < p->samples.outputs.count && !fault.size; i++)
        TRY(expect_compare(plumb_data_iteration(answers, 0, i), p->samples.outputs.items[i],
                           criteria, false, &fault));
    return fault.size
               ? plumb_error_wrap(buffer_to_error(&fault, PLUMB_INVALID), "it fails the comparison")
               : NULL;
}

static plumb_error *write_request(const prober *p, const cost_curve *curve, child_request *out)
{
    const search *s = p->search;
    buffer spec = {0};
    char threads[16];
    *out = (child_request){CHILD_PROBE, .crowd = p->for_costs ? curve->crowd : 1,
                           curve->on_gpu ? MIN(p->most_rows, GPU_TUNED_ROWS) : 1, p->most_rows,
                           fmin(endpoints_budget_s(s), LONGEST_BATCH_S)};
    snprintf(threads, sizeof threads, "%d", curve->threads);
    buffer_puts(&spec, curve->runner);
    if (!is_named(curve->runner, "ref"))
        spec_text_add(&spec, "threads", threads);
    if (runner_builds(curve->runner)) {
        const char *cache = s->workers ? ORDER_FOLDER "/" ORDER_TIMINGS : s->timing_cache;
        spec_text_add(&spec, "load_timing_cache", cache);
        spec_text_add(&spec, "save_timing_cache", cache);
    }
    bool fits = (size_t)snprintf(out->runner, sizeof out->runner, "%s", buffer_text(&spec)) <
                sizeof out->runner;
    snprintf(out->path, sizeof out->path, "%s", p->plan->stage->graph->path);
    snprintf(out->inputs, sizeof out->inputs, "%s", p->inputs);
    snprintf(out->outputs, sizeof out->outputs, "%s", p->outputs);
    plumb_error *err = fits ? buffer_error(&spec) : error_invalid("the runner's keys are too long");
    buffer_free(&spec);
    return err;
}

static plumb_error *probe_remotely(prober *p, arena *pool, const child_request *request,
                                   cost_curve *curve, plumb_error **fault)
{
    const work_reply *made;
    remote_task *task;
    TRY(remote_task_of_probe(p->search, p->plan->stage->graph, request, &task));
    TRY(remote_task_finish(p->search, task, &made, fault));
    curve->load_s = made->curve.load_s;
    curve->costs = made->curve.costs;
    return curve->costs.count ? reply_save_answers(pool, made, p->outputs) : NULL;
}

/* A size that fails ends the curve, and the smaller ones stand. */
static plumb_error *run_probe(prober *p, arena *pool, const child_request *request,
                              cost_curve *curve, bool *is_whole, plumb_error **fault)
{
    search *s = p->search;
    if (s->workers)
        TRY(probe_remotely(p, pool, request, curve, fault));
    else
        *fault = child_find_costs(request, s->params->timeout_s, s->options->stop,
                                  s->options->observer, &s->pool, curve);
    plumb_error *late = curve->costs.count ? *fault : NULL;
    if ((*is_whole = !late))
        return NULL;
    *fault = NULL;
    return search_reject(s,
                         arena_printf(pool, "Batches of %zu for %s on %s",
                                      2 * curve->costs.items[curve->costs.count - 1].rows,
                                      p->plan->stage->name, curve->runner),
                         late);
}

/* [load_s, alone_s, crowded_s, ...], for 1, 2, 4 and more rows. */
static plumb_error *curve_from_text(arena *pool, const char *text, cost_curve *out)
{
    json *tree;
    TRY(json_parse(pool, span_of(text), NULL, &tree));
    if (tree->count < 3 || tree->count % 2 == 0)
        return error_invalid("a probe in the store is damaged; delete the store");
    out->load_s = (double)tree->first->number;
    for (const json *at = tree->first->next; at && out->costs.count < 32; at = at->next->next)
        TRY(LIST_ADD(pool, &out->costs,
                     (batch_cost){(size_t)1 << out->costs.count, (double)at->number,
                                  (double)at->next->number}));
    return NULL;
}

static plumb_error *keep_curve(search *s, const store_key *key, const cost_curve *curve)
{
    buffer list = {0};
    buffer_puts(&list, "[");
    json_add_number(&list, curve->load_s);
    for (size_t i = 0; i < 2 * curve->costs.count; i++) {
        buffer_puts(&list, ",");
        json_add_number(&list, i % 2 ? curve->costs.items[i / 2].crowded_s
                                     : curve->costs.items[i / 2].alone_s);
    }
    buffer_puts(&list, "]");
    const char *text = buffer_finish(&list, &s->pool);
    return text ? store_put(s->store, key, text) : error_no_memory();
}

/* *stored is NULL if it has to be made. */
static plumb_error *look_up(prober *p, const cost_curve *curve, child_request *request,
                            store_key *key, const char **stored)
{
    search *s = p->search;
    digest hash = p->hash;
    TRY(write_request(p, curve, request));
    TRY(digest_runner(&s->pool, &hash, curve->runner));
    const double terms[] = {curve->threads, request->crowd, (double)request->most_rows,
                            request->longest_s};
    digest_take(&hash, (span){(const uint8_t *)terms, sizeof terms});
    *key = s->key;
    return (key->settings = digest_text(&s->pool, &hash))
               ? store_get(s->store, &s->pool, key, stored)
               : error_no_memory();
}

/* *fault is what speaks against the runner. */
static plumb_error *fill_curve(prober *p, cost_curve *curve, plumb_error **fault)
{
    search *s = p->search;
    store_key key;
    child_request request;
    const char *text;
    arena pool = {0};
    bool is_whole = true;
    TRY(look_up(p, curve, &request, &key, &text));
    if (text)
        return curve_from_text(&s->pool, text, curve);
    plumb_error *err = run_probe(p, &pool, &request, curve, &is_whole, fault);
    if (!err && !*fault && strcmp(curve->runner, p->plan->stage->usual.runner) != 0)
        *fault = compare(p, &pool, curve->runner);
    arena_free(&pool);
    if (err)
        return error_first(err, *fault);
    return *fault || !is_whole ? NULL : keep_curve(s, &key, curve);
}

static double best_row_s(const cost_curve *curve)
{
    double best = INFINITY;
    for (const batch_cost *c = curve->costs.items; c < curve->costs.items + curve->costs.count; c++)
        best = fmin(best, c->crowded_s / (double)c->rows / curve->crowd);
    return best;
}

/* With no costs yet. It is not needed if a curve that is there will do. */
static plumb_error *plan_curve(const prober *p, const char *runner, int threads, cost_curve *out,
                               bool *is_needed)
{
    bool on_gpu;
    assert(runner);
    const cost_curve *near = curve_of(p->plan, &(plumb_stage_config){.runner = runner, threads});
    TRY(runs_on_gpu(p, runner, &on_gpu));
    *out = on_gpu ? (cost_curve){runner, 1, GPU_CROWD, true}
                  : (cost_curve){runner, threads, MAX(parallel_cores() / threads, 1)};
    *is_needed = !near || (near->threads != threads && !on_gpu);
    return NULL;
}

static plumb_error *prefetch(prober *p, const char *runner, int threads)
{
    cost_curve curve;
    child_request request;
    store_key key;
    const char *stored;
    remote_task *task;
    bool is_needed;
    TRY(plan_curve(p, runner, threads, &curve, &is_needed));
    if (!is_needed || !workers_have_room(p->search))
        return NULL;
    TRY(look_up(p, &curve, &request, &key, &stored));
    if (stored)
        return NULL;
    TRY(remote_task_of_probe(p->search, p->plan->stage->graph, &request, &task));
    return remote_task_prefetch(p->search, task);
}

static plumb_error *probe(prober *p, const char *runner, int threads, bool is_asked_for)
{
    search *s = p->search;
    const stage *own = p->plan->stage;
    plumb_error *fault = NULL;
    cost_curve *curve;
    bool is_needed;
    TRY(ARENA_NEW(&s->pool, curve, 1));
    TRY(plan_curve(p, runner, threads, curve, &is_needed));
    if (!is_needed)
        return NULL;
    TRY(fill_curve(p, curve, &fault));
    if (fault && plumb_error_code(fault) == PLUMB_NOT_INSTALLED && !is_asked_for) {
        observe_log(s->options->observer, PLUMB_LOG_DETAIL, "%s is not tried: %s", runner,
                    plumb_error_message(fault));
        plumb_error_free(fault);
        return NULL;
    }
    if (fault && plumb_error_code(fault) == PLUMB_NOT_INSTALLED)
        return plumb_error_wrap(fault, "%s", runner);
    if (fault)
        return search_reject(s, arena_printf(&s->pool, "%s for %s", runner, own->name), fault);
    s->study->probes++;
    observe_log(s->options->observer, PLUMB_LOG_INFO,
                "%s on %s, %d thread%s: %.3g ms alone, and up to %.4g a second", own->name, runner,
                curve->threads, curve->threads == 1 ? "" : "s", curve_seconds(curve, 1, 1) * 1e3,
                1 / best_row_s(curve));
    for (const batch_cost *c = curve->costs.items; c < curve->costs.items + curve->costs.count; c++)
        observe_log(s->options->observer, PLUMB_LOG_DETAIL,
                    "A batch of %zu: %.3g ms, and among %d at once %.3g ms", c->rows,
                    c->alone_s * 1e3, curve->crowd, c->crowded_s * 1e3);
    return LIST_ADD(&s->pool, &p->plan->curves, curve);
}

static plumb_error *add_runner(arena *pool, name_list *runners, const char *spec,
                               plumb_dtype lowered_to)
{
    buffer text = {0};
    runner_spec parsed;
    /* As the server has it. */
    spec = ascii_strcasecmp(spec, "onnxrt") == 0 ? "onnxrt:arena=1" : spec;
    TRY(LIST_ADD(pool, runners, spec));
    TRY(spec_parse(pool, spec, &parsed));
    if (!lowered_to || !runner_builds(spec) || spec_get(&parsed, "precision") ||
        spec_get(&parsed, "layer_precision"))
        return NULL;
    buffer_puts(&text, spec);
    spec_text_add(&text, "precision", lowered_to == PLUMB_FLOAT16 ? "fp16" : "bf16");
    spec = buffer_finish(&text, pool);
    return spec ? LIST_ADD(pool, runners, spec) : error_no_memory();
}

static bool has_gpu_curve(const stage_plan *plan)
{
    bool found = false;
    for (size_t i = 0; i < plan->curves.count; i++)
        found |= plan->curves.items[i]->on_gpu;
    return found;
}

/* Each at one thread, which gives the most throughput. Beside a GPU only the usual one is worth it.
 */
static plumb_error *probe_runners(prober *p)
{
    static const char *const installed[] = {"cuda", "onnxrt", "cpu", "openvino"};
    search *s = p->search;
    const stage *own = p->plan->stage;
    plumb_names asked = s->options->runners;
    plumb_names all = asked.count ? asked : (plumb_names){installed, COUNT_OF(installed)};
    name_list runners = {0};
    bool on_gpu;
    bool is_manual = s->params->search_disabled || own->params->variants.count;
    if (!own->runner_is_free || p->plan->is_unverifiable || (is_manual && !asked.count))
        return NULL;
    for (size_t i = 0; i < all.count; i++) {
        const char *device = "";
        if (!asked.count && runner_builds(all.items[i]))
            TRY(device_locate(&s->pool, all.items[i], &device));
        TRY(runs_on_gpu(p, all.items[i], &on_gpu));
        if (device && !(own->params->cpu_only && on_gpu))
            TRY(add_runner(&s->pool, &runners, all.items[i], s->options->lowered_to));
    }
    if (s->options->lowered_to && runners.count == asked.count)
        observe_log(
            s->options->observer, PLUMB_LOG_WARNING,
            "Only --cpu and --cuda try a lower precision, and neither is among the runners");
    for (size_t i = 0; i < runners.count; i++) {
        TRY(runs_on_gpu(p, runners.items[i], &on_gpu));
        if (!asked.count && !on_gpu && has_gpu_curve(p->plan))
            continue;
        for (size_t k = i + 1; k < runners.count; k++)
            TRY(prefetch(p, runners.items[k], 1));
        TRY(probe(p, runners.items[i], 1, asked.count));
    }
    return NULL;
}

static plumb_error *probe_threads(prober *p)
{
    size_t count = p->plan->curves.count;
    int cores = parallel_cores(), factor = 2;
    double best = INFINITY;
    LIST(cost_curve) wanted = {0};
    while (pow(factor, MOST_LAYOUTS - 1) < cores)
        factor *= 2;
    for (size_t i = 0; i < count; i++)
        best = fmin(best, best_row_s(p->plan->curves.items[i]));
    for (size_t i = 0; i < count; i++) {
        const cost_curve *curve = p->plan->curves.items[i];
        for (int threads = 1; threads < cores && best_row_s(curve) < CLOSE * best;) {
            threads = MIN(threads * factor, cores);
            TRY(LIST_ADD(&p->search->pool, &wanted, (cost_curve){curve->runner, threads}));
        }
    }
    for (size_t i = 0; i < wanted.count; i++) {
        for (size_t k = i + 1; k < wanted.count; k++)
            TRY(prefetch(p, wanted.items[k].runner, wanted.items[k].threads));
        TRY(probe(p, wanted.items[i].runner, wanted.items[i].threads, true));
    }
    return NULL;
}

static plumb_error *probe_stage(search *s, stage_plan *plan, bool for_costs)
{
    const stage *own = plan->stage;
    size_t most = s->params->batch_size.most ? (size_t)s->params->batch_size.most : USUAL_MOST_ROWS;
    most = own->largest_batch ? MIN(most, (size_t)own->largest_batch) : most;
    prober p = {s, plan, for_costs,
                for_costs && own->may_batch && !plan->fails_batch_check ? most : 1};
    plan->extra_s = plan->lone_s;
    if (!own->graph)
        return NULL;
    plumb_error *err = choose_samples(&p);
    if (err)
        return search_reject(
            s, arena_printf(&s->pool, "Other runners and batches for %s", own->name), err);
    TRY(probe_runners(&p));
    if (!for_costs)
        return NULL;
    if (!plan->curves.count)
        TRY(probe(&p, own->usual.runner, 1, true));
    TRY(probe_threads(&p));
    plan->offered = plan->curves.count;
    TRY(probe(&p, own->usual.runner, own->usual.threads, true));
    const cost_curve *usual = curve_of(plan, &own->usual);
    double model_s = usual ? usual->costs.items->alone_s : plan->lone_s;
    /* A node may do more than run its model, and an inner model get larger inputs than its probe.
     */
    bool is_inner = s->stage_count > s->endpoint_count || own->node;
    plan->extra_s = is_inner && plan->lone_s > 1.25 * model_s ? plan->lone_s - model_s : 0;
    return NULL;
}

plumb_error *probe_stages(search *s, bool for_costs)
{
    for (size_t i = 0; i < s->stage_count; i++) {
        TRY(probe_stage(s, &s->stages[i], for_costs));
        s->stages[i].offered = for_costs ? s->stages[i].offered : s->stages[i].curves.count;
    }
    return NULL;
}
