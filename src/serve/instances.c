/* From a configuration's instance groups to runners, and the pipe in front of them. */
#include <inttypes.h>

#include "base/parallel.h"
#include "engine/naming.h"
#include "engine/runner.h"
#include "serve/model.h"

enum { MOST_GPUS = 64 };
enum { MOST_TUNED_ROWS = 32 }; /* The first request waits for the tuning. */

typedef struct {
    served_version *s;
    LIST(batch_runner) runners;
    int64_t instances, threads;
} opening;

static bool has_gpu(served_version *s, int64_t gpu, plumb_error **why)
{
    runner_spec spec = {"cuda", {&(plumb_option){"tactic_sources", "none"}, 1, 1}};
    engine_site site;
    plumb_error *err = spec_add_number(&s->pool, &spec, "gpu", gpu);
    err = err ? err : engine_find_site(&s->pool, &spec, s->graph, &site);
    bool found = !err;
    if (why)
        *why = err;
    else
        plumb_error_free(err);
    return found;
}

static const config_accelerator *accelerator_of(const model_config *c, bool gpu)
{
    const config_accelerators *all =
        c->optimization ? c->optimization->execution_accelerators : NULL;
    const accelerator_list *list = !all  ? NULL
                                   : gpu ? &all->gpu_execution_accelerator
                                         : &all->cpu_execution_accelerator;
    return list && list->count ? list->items[0] : NULL;
}

static const char *named_runner(const served_version *s)
{
    const char *named = config_parameter(s->config, "runner");
    return named ? named : s->graph->engine ? NULL : s->server->options.runner;
}

/* KIND_AUTO is every GPU if there is one, and a runner that is named says itself where it runs. */
static plumb_error *settle_group(served_version *s, config_group *g, size_t index)
{
    plumb_error *why = NULL;
    g->count = g->count ? g->count : 1;
    if (g->count < 0 || g->count > PIPE_MOST_INSTANCES || g->gpus.count > MOST_GPUS ||
        (g->gpus.count && g->kind != GROUP_GPU && g->kind != GROUP_AUTO))
        return error_invalid(
            "an instance_group has a count from 1 to %d, and lists gpus only if it "
            "is on them",
            PIPE_MOST_INSTANCES);
    if (!*g->name && !(g->name = arena_printf(&s->pool, "%s_%zu", s->name, index)))
        return error_no_memory();
    if (g->kind == GROUP_AUTO && !g->gpus.count && (named_runner(s) || s->graph->engine))
        g->kind = GROUP_MODEL;
    if (g->kind == GROUP_AUTO)
        g->kind = g->gpus.count || has_gpu(s, 0, NULL) ? GROUP_GPU : GROUP_CPU;
    if (g->kind != GROUP_GPU || g->gpus.count)
        return NULL;
    if (!has_gpu(s, 0, &why))
        return plumb_error_wrap(why, "its instance_group is KIND_GPU, where KIND_CPU would do");
    do
        TRY(LIST_ADD(&s->pool, &g->gpus, (int64_t)g->gpus.count));
    while (g->gpus.count < MOST_GPUS && has_gpu(s, (int64_t)g->gpus.count, NULL));
    return NULL;
}

static bool has_fixed_sizes(const served_version *s)
{
    bool fixed = true;
    for (const port *p = s->inputs.items; p < s->inputs.items + s->inputs.count; p++) {
        fixed &= p->dtype != PLUMB_STRING && !p->optional && !p->any_rank;
        for (size_t axis = s->config->max_batch_size > 0; axis < p->dims.count; axis++)
            fixed &= p->dims.items[axis] >= 0;
    }
    return fixed;
}

/* A profile's key is `max`, with its number or without. */
static bool has_own_profile(const runner_spec *spec)
{
    for (size_t i = 0; i < spec->options.count; i++) {
        const char *key = spec->options.items[i].key;
        if (span_starts(span_of(key), "max") && !key[3 + strspn(key + 3, "0123456789")])
            return true;
    }
    return false;
}

/* Where a size is not bounded, an engine is tuned for its first inputs instead. Those mostly come
 * alone, and the best tactics for one row can be a tenth slower on a batch. */
static plumb_error *add_profile(served_version *s, runner_spec *spec)
{
    static const char *const bounds[] = {"min", "opt", "max"};
    int64_t most = s->config->max_batch_size;
    if (has_own_profile(spec) || (s->derived && most))
        return NULL;
    if (!has_fixed_sizes(s))
        return most > 1 && s->config->dynamic_batching
                   ? spec_add_number(&s->pool, spec, "rows", MIN(most, MOST_TUNED_ROWS))
                   : NULL;
    for (size_t b = 0; b < COUNT_OF(bounds); b++) {
        for (const port *p = s->inputs.items; p < s->inputs.items + s->inputs.count; p++) {
            const port own = port_inside(p);
            const int_list *shape = &own.dims;
            int64_t dims[PLUMB_MAX_RANK];
            buffer text = {0};
            for (size_t axis = 0; axis < shape->count; axis++)
                dims[axis] = shape->items[axis] >= 0 ? shape->items[axis] : b ? most : 1;
            spec_add_shape(&text, p->name, (int)shape->count, dims);
            const char *value = buffer_finish(&text, &s->pool);
            if (shape->count)
                TRY(value ? spec_add_default(&s->pool, spec, bounds[b], value) : error_no_memory());
        }
    }
    return NULL;
}

static plumb_error *choose_runner(served_version *s, int64_t gpu, runner_spec *out)
{
    const config_accelerator *accelerator = accelerator_of(s->config, gpu != NO_GPU);
    const char *text = named_runner(s);
    if (!text && accelerator && !s->graph->engine) {
        text = strcmp(accelerator->name, "tensorrt") == 0   ? "trt"
               : strcmp(accelerator->name, "openvino") == 0 ? "openvino"
                                                            : NULL;
        if (!text || accelerator->parameters.count)
            return error_invalid(
                "of execution_accelerators, tensorrt and openvino are offered, "
                "without parameters; give those as keys of the parameter `runner`");
    }
    return spec_parse(&s->pool,
                      text               ? text
                      : s->graph->engine ? "engine"
                      : gpu == NO_GPU    ? "onnxrt"
                                         : "cuda",
                      out);
}

plumb_error *instances_spec(served_version *s, int64_t gpu, runner_spec *spec, bool *builds)
{
    static const char *const levels[] = {"basic", "all", "extended", "none"};
    const one_number *level = s->config->optimization ? s->config->optimization->graph : NULL;
    TRY(choose_runner(s, gpu, spec));
    if (spec_get(spec, "model") || strcmp(spec->name, "saved") == 0)
        return error_invalid("the runner of a served model runs that model's own file");
    TRY(runner_is_engine(&s->pool, spec->name, builds));
    TRY(place_on_gpu(&s->pool, spec, gpu));
    if (strcmp(spec->name, "onnxrt") == 0)
        TRY(spec_add_default(&s->pool, spec, "arena", "1"));
    if (level && (level->value < -1 || level->value > 2))
        return error_invalid("the graph's level of optimization is from -1 to 2");
    if (level && strcmp(spec->name, "onnxrt") == 0)
        TRY(spec_add_default(&s->pool, spec, "opt", levels[level->value + 1]));
    return NULL;
}

static plumb_error *make_spec(const opening *o, int64_t gpu, runner_spec *spec)
{
    served_version *s = o->s;
    bool builds;
    TRY(instances_spec(s, gpu, spec, &builds));
    TRY(place_on_threads(&s->pool, spec, o->threads));
    return builds && !s->graph->engine ? add_profile(s, spec) : NULL;
}

/* In these, the values of an input decide how much there is to do. */
static bool has_fixed_work(const plumb_model *model)
{
    static const char *const varying[] = {"If",
                                          "Loop",
                                          "Scan",
                                          "SequenceMap",
                                          "Range",
                                          "ConstantOfShape",
                                          "Expand",
                                          "Tile",
                                          "OneHot",
                                          "Pad",
                                          "Resize",
                                          "Upsample",
                                          "NonZero",
                                          "NonMaxSuppression",
                                          "CenterCropPad",
                                          "AffineGrid",
                                          "Col2Im",
                                          "MaxUnpool",
                                          "RoiAlign",
                                          "DFT",
                                          "STFT",
                                          "MelWeightMatrix",
                                          "HannWindow",
                                          "HammingWindow",
                                          "BlackmanWindow"};
    const onnx_graph *graph = model->proto->graph;
    bool fixed = true;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const onnx_node *node = graph->nodes.items[i];
        fixed &= !*node->domain || span_starts(span_of(node->domain), "ai.onnx");
        for (size_t k = 0; k < COUNT_OF(varying); k++)
            fixed &= strcmp(node->op, varying[k]) != 0;
    }
    return fixed;
}

static void release_context(void *context)
{
    plumb_context_free(context);
}

/* The instances on one device share its weights. */
static plumb_error *open_runner(opening *o, int64_t gpu, int64_t count)
{
    served_version *s = o->s;
    const plumb_observer *observer = &s->server->observer;
    plumb_runner *runner;
    runner_spec spec;
    TRY(make_spec(o, gpu, &spec));
    s->takes_fixed_time = o->instances == 1 && gpu == NO_GPU && strcmp(spec.name, "remote") != 0 &&
                          has_fixed_sizes(s) && has_fixed_work(s->graph);
    const char *text = spec_text(&s->pool, &spec);
    TRY(text ? runner_open_in(
                   &s->pool, s->server->registry, text, s->graph,
                   &(plumb_runner_options){sizeof(plumb_runner_options), .observer = observer},
                   &runner)
             : error_no_memory());
    observe_log(observer, PLUMB_LOG_INFO, "'%s' has %" PRId64 " instance%s on %s", s->name, count,
                text_plural((size_t)count), runner->runtime);
    while (count--) {
        plumb_context *context;
        TRY(plumb_context_new(runner, &context));
        TRY(arena_own(&s->pool, release_context, context));
        TRY(LIST_ADD(&s->pool, &o->runners, (batch_runner){s, context}));
    }
    return NULL;
}

static plumb_error *open_instance(void *context, plumb_stage_setup *setup, void **out)
{
    batch_runner *runner = *out = (batch_runner *)context + setup->instance;
    const model_config *c = runner->model->config;
    setup->max = c->dynamic_batching ? (size_t)MAX(c->max_batch_size, 1) : 1;
    return NULL;
}

/* The queue of each level of priority is bounded by each request's `most_queued`. */
static size_t queue_size_of(const served_version *s)
{
    const config_batching *b = s->config->dynamic_batching;
    int64_t usual = b && b->default_queue_policy ? b->default_queue_policy->max_queue_size : 0;
    if (usual && !b->priority_levels)
        return (size_t)usual;
    size_t size = MAX(s->server->options.queue_size,
                      (size_t)usual * (size_t)MIN(usual ? b->priority_levels : 0, 1024));
    for (size_t i = 0; b && i < b->priority_queue_policy.count; i++)
        if (b->priority_queue_policy.items[i]->value)
            size += (size_t)b->priority_queue_policy.items[i]->value->max_queue_size;
    return MIN(size, PIPE_MOST_QUEUED);
}

static plumb_error *open_pipe(const opening *o)
{
    served_version *s = o->s;
    const config_batching *b = s->config->dynamic_batching;
    const plumb_stage stage = {sizeof stage,  "model", NULL,     o->runners.items,
                               open_instance, NULL,    batch_run};
    buffer preferred = {0};
    for (size_t i = 0; b && i < b->preferred_batch_size.count; i++)
        buffer_printf(&preferred, "%s%" PRId64, i ? "," : "", b->preferred_batch_size.items[i]);
    size_t count = preferred.size ? 5 : 4;
    const plumb_pipe_setting settings[] = {
        {NULL, "backend", "Python[model]"},
        {NULL, "instance_num", arena_printf(&s->pool, "%zu", o->runners.count)},
        {NULL, "queue_size", arena_printf(&s->pool, "%zu", queue_size_of(s))},
        {NULL, "batching_delay",
         arena_printf(&s->pool, "%" PRId64 "e-3", b ? b->max_queue_delay_microseconds : 0)},
        {NULL, "preferred_batch_sizes", buffer_finish(&preferred, &s->pool)},
    };
    for (size_t i = 0; i < count; i++)
        if (!settings[i].value)
            return error_no_memory();
    return served_version_open_pipe(
        s, (plumb_pipe_options){
               .settings = settings, count, .stages = &(const plumb_stage *){&stage}, 1});
}

plumb_error *instances_settle(served_version *s, int64_t *instances, int64_t *threads)
{
    model_config *c = s->config;
    const char *given = config_parameter(c, "threads");
    *instances = *threads = 0;
    if (!c->instance_group.count) {
        config_group *usual = pb_new(&s->pool, &config_group_schema);
        TRY(usual ? LIST_ADD(&s->pool, &c->instance_group, usual) : error_no_memory());
    }
    for (size_t i = 0; i < c->instance_group.count; i++) {
        config_group *g = c->instance_group.items[i];
        TRY(settle_group(s, g, i));
        if ((*instances += g->count * (int64_t)MAX(g->gpus.count, 1)) > PIPE_MOST_INSTANCES)
            return error_invalid("a model can have up to %d instances", PIPE_MOST_INSTANCES);
    }
    TRY(setting_to_integer("threads", given ? given : config_parameter(c, "intra_op_thread_count"),
                           0, 1024, threads));
    *threads = *threads ? *threads : MAX(parallel_cores() / MAX(*instances, 1), 1);
    return NULL;
}

plumb_error *instances_open(served_version *s)
{
    const model_config *c = s->config;
    opening o = {s};
    TRY(instances_settle(s, &o.instances, &o.threads));
    for (size_t i = 0; i < c->instance_group.count; i++) {
        const config_group *g = c->instance_group.items[i];
        for (size_t k = 0; k < MAX(g->gpus.count, 1); k++)
            TRY(open_runner(&o, g->gpus.count ? g->gpus.items[k] : NO_GPU, g->count));
    }
    return open_pipe(&o);
}
