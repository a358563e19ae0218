/* Opening one version of a model, and finding out whether it may be batched. */
#include "pipe/model.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "graph/graphdef.h"
#include "serve/model.h"

/* The batch check gives open sizes this, if it cannot make do with small ones. */
enum { LARGE_SIZE = 256 };
/* With more bytes of weights, the check would keep a server from being ready. */
enum { QUICKLY_CHECKED = 8 << 20 };

service *service_retain(service *s)
{
    if (s)
        s->references++;
    return s;
}

static void service_free(task *self)
{
    service *s = (service *)self;
    plumb_pipe_free(s->pipe);
    arena_free(&s->pool);
    memory_free(s);
    memory_give_back();
}

void service_release(service *s)
{
    if (s && --s->references == 0)
        crew_post(&s->server->helpers, &s->task, service_free);
}

static void release_service(void *s)
{
    service_release(s);
}

plumb_error *service_keep(arena *pool, service *s)
{
    return arena_own(pool, release_service, s);
}

plumb_error *service_copy_model(service *s, arena *scratch, const char *path, const char **out)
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

plumb_error *service_open_pipe(service *s, plumb_pipe_options options)
{
    options.size = sizeof options;
    options.observer = &s->server->observer;
    return pipe_open_with(s->server->registry, &options, &s->pipe);
}

static plumb_error *range_of(arena *pool, const service *s, model_range *out)
{
    TRY(ARENA_NEW(pool, out->inputs, s->inputs.count));
    for (const port *p = s->inputs.items; p < s->inputs.items + s->inputs.count; p++) {
        const port own = port_inside(p);
        const int_list *dims = &own.dims;
        const onnx_value *value = model_declaration(s->graph, p->name);
        const onnx_shape *shape =
            value && value->type && value->type->tensor ? value->type->tensor->shape : NULL;
        model_input *input = &out->inputs[out->count];
        if (p->optional || p->any_rank)
            continue;
        *input = (model_input){p->name, p->dtype, (int)dims->count};
        TRY(ARENA_NEW(pool, input->min, dims->count));
        TRY(ARENA_NEW(pool, input->max, dims->count));
        for (size_t axis = 0; axis < dims->count; axis++) {
            bool open =
                shape && axis < shape->dims.count && onnx_dim_size(shape->dims.items[axis]) < 0;
            input->min[axis] =
                dims->items[axis] < 0 || open ? dims->items[axis] != 0 : dims->items[axis];
            input->max[axis] = dims->items[axis] < 0 ? LARGE_SIZE : dims->items[axis];
        }
        out->count++;
    }
    return NULL;
}

static plumb_error *check_batch(service *s, const char *remedy)
{
    arena pool = {0};
    model_range range = {0};
    bool ran = true;
    plumb_error *err = range_of(&pool, s, &range);
    const served_model checked = {&pool, s->server->registry, .model = s->graph,
                                  .stop = (const volatile int *)&s->server->draining};
    if (!err)
        err = range_check_batch(&checked, &range, s->saved_inputs, remedy, &ran);
    /* The saved inputs may be too few for it. */
    if (!ran && s->saved_inputs) {
        plumb_error_free(err);
        err = range_check_batch(&checked, &range, NULL, remedy, &ran);
    }
    arena_free(&pool);
    s->is_checked = true;
    s->batches = !err;
    return ran ? err
               : plumb_error_wrap(err,
                                  "to be batched it must pass `plumb check batch`, which takes "
                                  "the inputs that are saved beside it; the parameter "
                                  "check_batch set to 0 goes without");
}

static bool needs_check(const service *s)
{
    return s->kind == SERVES_GRAPH && !s->is_checked && s->config->dynamic_batching &&
           s->config->max_batch_size > 1;
}

static void check_or_warn(service *s)
{
    const plumb_observer *observer = &s->server->observer;
    plumb_error *err = check_batch(s, "give it a max_batch_size of 0");
    if (err && !s->server->draining)
        observe_log(observer, PLUMB_LOG_WARNING, "Each request to '%s' runs alone: %s", s->name,
                    plumb_error_message(err));
    else if (!err)
        observe_log(observer, PLUMB_LOG_INFO,
                    "'%s' has passed the batch check, and takes batches of up to %lld", s->name,
                    (long long)s->config->max_batch_size);
    plumb_error_free(err);
}

/* It holds a reference, so nothing else uses the task. */
static void check_now(task *self)
{
    service *s = (service *)self;
    if (!s->server->draining && s->references > 1)
        check_or_warn(s);
    service_release(s);
}

static size_t weight_bytes(const plumb_model *model)
{
    size_t size = 0;
    for (size_t i = 0; i < model->tensors.count; i++)
        size += onnx_tensor_size(model->tensors.items[i]);
    return size;
}

void service_check_later(service *s)
{
    if (needs_check(s))
        crew_post(&s->server->loader, &service_retain(s)->task, check_now);
}

static plumb_error *open_graph(service *s, arena *scratch, const char *file,
                               const model_source *source)
{
    model_config *c = s->config;
    const char *copy = file;
    TRY(service_copy_model(s, scratch, file, &copy));
    TRY(model_load_in(&s->pool, copy, NULL, &s->graph));
    if (!(s->graph->path = arena_string(&s->pool, file)))
        return error_no_memory();
    TRY(model_require_onnx(s->graph));
    c->platform = s->graph->engine ? "plumb_engine" : "onnxruntime_onnx";
    c->backend = s->graph->engine ? "plumb" : "onnxruntime";
    TRY(ports_from_graph(s));
    TRY(ports_make(s, source->folder));
    s->batches = s->is_checked = setting_is_off(config_parameter(c, "check_batch"));
    if (needs_check(s) && (s->server->has_started || weight_bytes(s->graph) <= QUICKLY_CHECKED)) {
        if (s->derived)
            check_or_warn(s);
        else
            TRY(check_batch(s, source->file ? "drop --max-batch-size" : "remove dynamic_batching"));
    }
    return instances_open(s);
}

static plumb_error *open_service(service *s, arena *scratch, const model_source *source)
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

plumb_error *service_open(plumb_server *server, const model_source *source, service **out)
{
    arena scratch = {0};
    if (!(*out = memory_zeroed(1, sizeof **out)))
        return error_no_memory();
    (*out)->references = 1;
    (*out)->server = server;
    plumb_error *err = open_service(*out, &scratch, source);
    arena_free(&scratch);
    return err;
}
