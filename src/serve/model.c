/* Opening one version of a model, and freeing it. */
#include "serve/model.h"

#include "base/memory.h"
#include "graph/graphdef.h"

served_version *served_version_retain(served_version *s)
{
    if (s)
        s->references++;
    return s;
}

static void served_version_free(task *self)
{
    served_version *s = (served_version *)self;
    plumb_pipe_free(s->pipe);
    arena_free(&s->pool);
    memory_free(s);
    memory_give_back();
}

void served_version_release(served_version *s)
{
    if (s && --s->references == 0)
        work_queue_post(&s->server->helpers, &s->task, served_version_free);
}

static void release_version(void *s)
{
    served_version_release(s);
}

plumb_error *served_version_keep(arena *pool, served_version *s)
{
    return arena_own(pool, release_version, s);
}

plumb_error *served_version_copy_model(served_version *s, arena *scratch, const char *path,
                                       const char **out)
{
    name_list files = {0};
    *out = path;
    TRY(s->server->options.map_models ? LIST_ADD(scratch, &files, path)
                                      : model_snapshot(scratch, path, &files, out));
    for (size_t i = 0; i < files.count; i++) {
        const char *copy = arena_string(&s->pool, files.items[i]);
        TRY(copy ? LIST_ADD(&s->pool, &s->files, copy) : error_no_memory());
    }
    return NULL;
}

plumb_error *served_version_open_pipe(served_version *s, plumb_pipe_options options)
{
    options.size = sizeof options;
    options.observer = &s->server->observer;
    return pipe_open_with(s->server->registry, &options, &s->pipe);
}

static plumb_error *open_graph(served_version *s, arena *scratch, const char *file,
                               const model_source *source)
{
    model_config *c = s->config;
    const char *copy = file;
    TRY(served_version_copy_model(s, scratch, file, &copy));
    TRY(model_load_in(&s->pool, copy, NULL, &s->graph));
    if (!(s->graph->path = arena_string(&s->pool, file)))
        return error_no_memory();
    TRY(model_require_onnx(s->graph));
    c->platform = s->graph->engine ? "plumb_engine" : "onnxruntime_onnx";
    c->backend = s->graph->engine ? "plumb" : "onnxruntime";
    TRY(ports_from_graph(s));
    TRY(ports_make(s, source->folder));
    TRY(batch_check_on_load(s, source));
    return instances_open(s);
}

static plumb_error *open_by_kind(served_version *s, arena *scratch, const model_source *source)
{
    const char *file;
    s->name = arena_string(&s->pool, source->name);
    if (!(s->version = arena_string(&s->pool, source->version)) || !s->name)
        return error_no_memory();
    TRY(config_of(&s->pool, source, &s->config));
    TRY(config_check(s, source, &file));
    TRY(trial_find(&s->pool, source, &s->saved_inputs, &s->saved_outputs));
    if (s->kind == SERVES_GRAPH)
        return open_graph(s, scratch, file, source);
    TRY(s->kind == SERVES_PIPELINE ? pipeline_open(s, scratch, file) : ensemble_check_form(s));
    TRY(ports_make(s, source->folder));
    return s->kind == SERVES_ENSEMBLE ? ensemble_plan(s) : NULL;
}

plumb_error *served_version_open(plumb_server *server, const model_source *source,
                                 served_version **out)
{
    arena scratch = {0};
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->references = 1;
    (*out)->server = server;
    plumb_error *err = open_by_kind(*out, &scratch, source);
    arena_free(&scratch);
    return err;
}
