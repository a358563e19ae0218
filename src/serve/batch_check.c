/* Finding out whether a version mixes the rows of a batch. Until it is known not to, each request
 * runs alone. */
#include "pipe/model.h"
#include "serve/model.h"

/* The batch check gives open sizes this, if it cannot make do with small ones. */
enum { LARGE_SIZE = 256 };
/* With more bytes of weights, the check would keep a server from being ready. */
enum { QUICKLY_CHECKED = 8 << 20 };

static plumb_error *range_of(arena *pool, const served_version *s, model_range *out)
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

static plumb_error *check_batch(served_version *s, const char *remedy)
{
    arena pool = {0};
    model_range range = {0};
    bool ran = true;
    plumb_error *err = range_of(&pool, s, &range);
    range_check check = {&pool,
                         s->server->registry,
                         s->graph,
                         &range,
                         .stop = (const volatile int *)&s->server->draining,
                         s->saved_inputs,
                         remedy};
    if (!err)
        err = range_check_batch(&check, &ran);
    /* The saved inputs may be too few for it. */
    if (!ran && s->saved_inputs) {
        plumb_error_free(err);
        check.inputs = NULL;
        err = range_check_batch(&check, &ran);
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

static bool needs_check(const served_version *s)
{
    return s->kind == SERVES_GRAPH && !s->is_checked && s->config->dynamic_batching &&
           s->config->max_batch_size > 1;
}

static void check_or_warn(served_version *s)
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
    served_version *s = (served_version *)self;
    if (!s->server->draining && s->references > 1)
        check_or_warn(s);
    served_version_release(s);
}

static size_t weight_bytes(const plumb_model *model)
{
    size_t size = 0;
    for (size_t i = 0; i < model->tensors.count; i++)
        size += onnx_tensor_size(model->tensors.items[i]);
    return size;
}

plumb_error *batch_check_on_load(served_version *s, const model_source *source)
{
    s->batches = s->is_checked = setting_is_off(config_parameter(s->config, "check_batch"));
    if (!needs_check(s) || (!s->server->has_started && weight_bytes(s->graph) > QUICKLY_CHECKED))
        return NULL;
    /* Where batching was asked for, a failure is the load's. */
    if (!s->derived)
        return check_batch(s, source->file ? "drop --max-batch-size" : "remove dynamic_batching");
    check_or_warn(s);
    return NULL;
}

void batch_check_later(served_version *s)
{
    if (needs_check(s))
        work_queue_post(&s->server->loader, &served_version_retain(s)->task, check_now);
}
