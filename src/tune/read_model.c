/* A model that is served with a queue of its own: the settings that its configuration comes to. */
#include "base/ascii.h"
#include "base/path.h"
#include "engine/naming.h"
#include "format/protobuf_text.h"
#include "graph/graphdef.h"
#include "tune/source.h"

plumb_error *version_describe(arena *pool, plumb_server *server, const model_version *v,
                              const json *tree, served_version **out, const char **file)
{
    model_source source = v->source;
    source.config = tree;
    TRY(ARENA_NEW(pool, *out, 1));
    served_version *s = *out;
    *s = (served_version){.server = server, source.name, source.version};
    TRY(arena_own(pool, release_arena, &s->pool));
    TRY(config_of(&s->pool, &source, &s->config));
    TRY(config_check(s, &source, file));
    /* The server adds a group for a lone file's flags, and here the configuration has that. */
    s->config->instance_group.count -= source.file != NULL;
    if (s->kind == SERVES_PIPELINE)
        return pipeline_check_form(s->config);
    if (s->kind == SERVES_ENSEMBLE) {
        TRY(ensemble_check_form(s));
        TRY(ports_make(s, source.folder));
        return ensemble_plan(s);
    }
    if (v->served)
        s->graph = v->served->graph;
    else
        TRY(model_load_in(&s->pool, *file, NULL, &s->graph));
    TRY(model_require_onnx(s->graph));
    TRY(ports_from_graph(s));
    return ports_make(s, source.folder);
}

bool spec_runs_on_gpu(const runner_spec *spec, const plumb_model *graph)
{
    const char *name =
        strcmp(spec->name, "engine") == 0 && graph->engine ? graph->engine->device : spec->name;
    const char *providers = spec_get(spec, "providers");
    return strcmp(name, "cuda") == 0 || strcmp(name, "trt") == 0 ||
           (providers &&
            (ascii_strcasestr(providers, "cuda") || ascii_strcasestr(providers, "tensorrt")));
}

plumb_error *settings_of_spec(arena *pool, runner_spec spec, const plumb_model *graph,
                              plumb_stage_config *out)
{
    runner_spec plain = {spec.name};
    TRY(spec_take_number(&spec, "threads", 1, &out->threads));
    /* The server puts its defaults in front of keys that say the same. */
    for (size_t i = 0; i < spec.options.count; i++) {
        plumb_option option = spec.options.items[i];
        bool repeats = false;
        for (size_t k = i + 1; k < spec.options.count; k++)
            repeats |= strcmp(spec.options.items[k].key, option.key) == 0 &&
                       strcmp(spec.options.items[k].value, option.value) == 0;
        TRY(repeats ? NULL : LIST_ADD(pool, &plain.options, option));
    }
    out->on_gpu = spec_runs_on_gpu(&spec, graph);
    return (out->runner = spec_text(pool, &plain)) ? NULL : error_no_memory();
}

plumb_error *spec_for_deployment(arena *pool, const char *text, const deployment *how,
                                 runner_spec *out, bool *builds)
{
    static const char *const files[] = {"custom_ops",        "library",     "load_tactics",
                                        "load_timing_cache", "save_engine", "save_tactics",
                                        "save_timing_cache"};
    TRY(spec_parse(pool, text, out));
    TRY(runner_is_engine(pool, out->name, builds));
    spec_take(out, "threads");
    for (size_t f = 0; f < COUNT_OF(files); f++) {
        if (how->is_trial && span_starts(span_of(files[f]), "save"))
            spec_take(out, files[f]);
        for (size_t i = 0; i < out->options.count; i++) {
            plumb_option *option = &out->options.items[i];
            if (strcmp(option->key, files[f]) == 0)
                TRY(path_absolute(pool, option->value, &option->value));
        }
    }
    return NULL;
}

static plumb_error *read_settings(arena *pool, served_version *s, plumb_stage_config *out)
{
    const model_config *c = s->config;
    int64_t instances, threads;
    runner_spec spec;
    bool builds;
    TRY(instances_settle(s, &instances, &threads));
    const int_list *gpus = &c->instance_group.items[0]->gpus;
    TRY(instances_spec(s, gpus->count ? gpus->items[0] : NO_GPU, &spec, &builds));
    /* A spec names its GPU only if that is the one for all instances, and not the first. */
    if (gpus->count && (gpus->count > 1 || c->instance_group.count > 1 || !gpus->items[0])) {
        const char *key = builds ? "gpu" : "provider.device_id";
        size_t at = 0;
        while (strcmp(spec.options.items[at].key, key) != 0)
            at++;
        memmove(spec.options.items + at, spec.options.items + at + 1,
                (--spec.options.count - at) * sizeof *spec.options.items);
    }
    *out = (plumb_stage_config){
        s->name, .threads = (int)threads, (int)instances, (int)MAX(c->max_batch_size, 1),
        c->dynamic_batching ? (int)c->dynamic_batching->max_queue_delay_microseconds : 0};
    TRY(settings_of_spec(pool, spec, s->graph, out));
    out->on_gpu |= gpus->count > 0;
    return NULL;
}

static plumb_error *read_shapes(arena *pool, const served_version *s, stage *out)
{
    plumb_input_shape *shapes;
    TRY(ARENA_NEW(pool, shapes, s->inputs.count));
    out->shapes = shapes;
    for (const port *p = s->inputs.items; p < s->inputs.items + s->inputs.count; p++) {
        const int_list own = port_inside(p).dims;
        int64_t *dims;
        if (p->any_rank)
            continue;
        TRY(ARENA_NEW(pool, dims, own.count));
        for (size_t axis = 0; axis < own.count; axis++)
            dims[axis] = !axis && s->config->max_batch_size ? 1 : own.items[axis];
        shapes[out->shape_count++] = (plumb_input_shape){p->name, (int)own.count, dims};
    }
    return NULL;
}

plumb_error *graph_read(arena *pool, model_version *v)
{
    served_version *s = v->served;
    stage_source *source;
    runner_spec spec;
    TRY(ARENA_NEW(pool, source, 1));
    source->version = v;
    stage read = {.model = s->name,
                  .graph = s->graph,
                  .skips_check = setting_is_off(config_parameter(s->config, "check_batch")),
                  .largest_batch = s->graph->engine ? (int)usual_batch(s->graph) : 0,
                  .source = source};
    TRY(read_settings(pool, s, &read.usual));
    TRY(read_shapes(pool, s, &read));
    TRY(spec_parse(pool, read.usual.runner, &spec));
    read.runner_is_free =
        !s->graph->engine && !spec_get(&spec, "precision") && !spec_get(&spec, "layer_precision");
    read.may_batch = s->config->max_batch_size > 0 && read.largest_batch != 1;
    return LIST_ADD(pool, &v->stages, read);
}

plumb_error *graph_vary(arena *pool, const stage *s, const json *variant, json **tree,
                        served_version **served, plumb_stage_config *settings)
{
    const model_version *v = s->source->version;
    const char *file;
    model_config *asked;
    TRY(tree_copy(pool, v->model->config, tree));
    *served = v->served;
    *settings = v->stages.items->usual;
    if (!variant)
        return NULL;
    TRY(pb_from_tree(pool, &model_config_schema, variant, true, (void **)&asked));
    if (pb_has(&asked->head, CONFIG_MAX_BATCH_SIZE))
        TRY(config_fit_batch(pool, *tree, v->served->config, asked->max_batch_size));
    /* The server holds preferred sizes against a max_batch_size before it derives one. */
    else if (asked->dynamic_batching && asked->dynamic_batching->preferred_batch_size.count)
        TRY(tree_put(pool, *tree, "max_batch_size", tree_integer(v->served->config->max_batch_size),
                     NULL));
    TRY(config_merge(pool, *tree, variant));
    TRY(version_describe(pool, v->served->server, v, *tree, served, &file));
    if (!file || strcmp(file, v->file) != 0)
        return error_invalid("with that variant another file would be served");
    return read_settings(pool, *served, settings);
}
