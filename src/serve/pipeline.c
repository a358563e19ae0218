/* A pipe's configuration as a model: inputs become its `data`, and its `result` the outputs. */
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "pipe/model.h"
#include "serve/model.h"

typedef LIST(plumb_pipe_setting) setting_list;

const char *const pipeline_path_keys[] = {"model",
                                          "load_inputs",
                                          "calibrate_input",
                                          "calibrate_cache",
                                          "model::cache",
                                          "model::timingcache",
                                          NULL};

const char *pipeline_find_path(arena *pool, const char *file, const char *given)
{
    char folder[PATH_MAX];
    path_folder(file, folder);
    const char *beside = arena_printf(pool, "%s/%s", folder, given);
    return !beside || (*given && *given != '/' && access(beside, F_OK) == 0) ? beside : given;
}

static plumb_error *place_paths(served_version *s, arena *scratch, const char *file,
                                plumb_pipe_setting *setting)
{
    buffer joined = {0};
    name_list paths;
    plumb_error *err = setting_split(scratch, setting->value, '&', &paths);
    for (size_t i = 0; !err && i < paths.count; i++) {
        const char *path = pipeline_find_path(scratch, file, paths.items[i]);
        if (!path)
            err = error_no_memory();
        else if (strcmp(setting->key, "model") == 0 && access(path, F_OK) == 0)
            err = served_version_copy_model(s, scratch, path, &path);
        buffer_printf(&joined, "%s%s", i ? "&" : "", err ? "" : path);
    }
    setting->value = buffer_finish(&joined, scratch);
    return err || setting->value ? err : error_no_memory();
}

static plumb_error *open_pipe(served_version *s, arena *scratch, const char *file)
{
    plumb_pipe_options options = s->server->pipes;
    setting_list settings = {0};
    pipe_config config;
    options.file = file;
    options.setting_count = 0;
    TRY(pipe_config_read(scratch, &options, &config));
    for (size_t i = 0; i <= config.nodes.count; i++) {
        const node_config *node = i < config.nodes.count ? &config.nodes.items[i] : NULL;
        for (const char *const *key = pipeline_path_keys; *key; key++) {
            plumb_pipe_setting setting = {!node || config.unnamed ? NULL : node->name, *key,
                                          options_get(node ? &node->own : &config.defaults, *key)};
            if (setting.value) {
                TRY(place_paths(s, scratch, file, &setting));
                TRY(LIST_ADD(scratch, &settings, setting));
            }
        }
    }
    options.settings = settings.items;
    options.setting_count = settings.count;
    return served_version_open_pipe(s, options);
}

const chain *chain_end(const chain *c, bool first)
{
    for (size_t i = 0; i < c->parts.count; i++) {
        const chain *found = chain_end(c->parts.items[first ? i : c->parts.count - 1 - i], first);
        if (found)
            return found;
    }
    return c->stage && !names_match(c->stage->name, "SyncTensor") ? c : NULL;
}

static const model_instance *model_of(const chain *c)
{
    return chain_runs_model(c) ? c->state : NULL;
}

static plumb_error *add_port(served_version *s, port_list *list, const char *name,
                             plumb_dtype dtype)
{
    config_port *p;
    TRY(ARENA_NEW(&s->pool, p, 1));
    *p = (config_port){.name = name, "", datatype_number(dtype), .any_rank = !dtype};
    TRY(LIST_ADD(&s->pool, &p->dims, dtype ? 1 : -1));
    return LIST_ADD(&s->pool, list, p);
}

static plumb_error *declare_values(served_version *s, port_list *list, const value_list *values,
                                   const model_instance *m)
{
    for (size_t i = 0; i < values->count; i++) {
        TRY(port_declare(&s->pool, list, values->items[i]));
        config_port *p = list->items[list->count - 1];
        if (m->range->batched && p->dims.count && !p->any_rank)
            p->dims.items[0] = 1;
        if (list == &s->config->output && m->shared->postprocessor == SOFTMAX)
            p->data_type = datatype_number(PLUMB_FLOAT32);
    }
    return NULL;
}

/* Tensors go by their place in the list, so a name of the model's in another place would get
 * another's data. */
static plumb_error *check_order(const char *what, const port_list *listed, const value_list *own)
{
    for (size_t i = 0; i < listed->count; i++) {
        const char *name = listed->items[i]->name;
        size_t place = 0;
        while (place < own->count && strcmp(own->items[place]->name, name) != 0)
            place++;
        if (place < own->count && place != i)
            return error_invalid("config.pbtxt has the %s '%s' at place %zu, and the pipeline's "
                                 "model at %zu; list them in the model's order",
                                 what, name, i, place);
    }
    return NULL;
}

static plumb_error *settle_inputs(served_version *s)
{
    const chain *first = chain_end(s->entry->node->instances.items[0]->chain, true);
    const model_instance *m = model_of(first);
    bool decodes = first && first->built_in && span_starts(span_of(first->stage->name), "Decode");
    if (s->config->input.count)
        return m ? check_order("input", &s->config->input, &m->shared->model->inputs) : NULL;
    return m ? declare_values(s, &s->config->input, &m->shared->model->inputs, m)
             : add_port(s, &s->config->input, "data", decodes ? PLUMB_STRING : PLUMB_UNDEFINED);
}

static plumb_error *settle_outputs(served_version *s)
{
    const position *last = s->entry->route.items[s->entry->route.count - 1];
    const model_instance *m = model_of(chain_end(last->node->instances.items[0]->chain, false));
    port_list *list = &s->config->output;
    if (!m)
        return list->count ? NULL : add_port(s, list, "result", PLUMB_UNDEFINED);
    const value_list *own = &m->shared->model->proto->graph->outputs;
    if (m->shared->postprocessor != SOFTMAX_TOP)
        return list->count ? check_order("output", list, own) : declare_values(s, list, own, m);
    if (list->count)
        return NULL;
    TRY(add_port(s, list, "score", PLUMB_FLOAT64));
    return add_port(s, list, "index", PLUMB_INT64);
}

plumb_error *pipeline_find_entry(const plumb_pipe *pipe, const position **out)
{
    size_t count = 0;
    for (size_t r = 0; r < pipe->roots.count; r++) {
        bool is_called = false;
        for (size_t i = 0; i < pipe->nodes.count; i++)
            for (size_t k = 0; k < pipe->nodes.items[i]->jumps.count; k++)
                is_called |= pipe->nodes.items[i]->jumps.items[k] == pipe->roots.items[r];
        count += !is_called;
        if (!is_called)
            *out = pipe->roots.items[r];
    }
    return count == 1 ? NULL
                      : error_invalid("the pipeline has %zu roots, and a served one has one, "
                                      "besides those that a `jump` names",
                                      count);
}

plumb_error *pipeline_check_form(const model_config *c)
{
    const config_group *group = c->instance_group.count ? c->instance_group.items[0] : NULL;
    if (c->max_batch_size || c->dynamic_batching || (group && group->count))
        return error_invalid(
            "a pipeline takes one sample in each request, and its own file says how "
            "its nodes batch and how many instances they have; remove those here");
    return NULL;
}

plumb_error *pipeline_open(served_version *s, arena *scratch, const char *file)
{
    model_config *c = s->config;
    TRY(pipeline_check_form(c));
    TRY(open_pipe(s, scratch, file));
    TRY(pipeline_find_entry(s->pipe, &s->entry));
    c->platform = "plumb_pipeline";
    c->backend = "plumb";
    c->instance_group.count = 0;
    s->derived = !c->input.count && !c->output.count;
    TRY(settle_inputs(s));
    return settle_outputs(s);
}

/* One string is bytes, as an image's file is. */
static plumb_value *value_of(const plumb_tensor *tensor)
{
    const plumb_string *strings;
    if (tensor->dtype != PLUMB_STRING || tensor->count != 1)
        return plumb_value_of_tensor(tensor);
    plumb_error *err = plumb_tensor_data(tensor, (const void **)&strings);
    plumb_value *value = err ? NULL : plumb_value_of_bytes(strings->data, strings->size);
    plumb_error_free(err);
    return value;
}

plumb_error *pipeline_prepare(query *q)
{
    const port_set *ports = &q->model->inputs;
    plumb_value **items;
    size_t count = 0;
    TRY(ARENA_NEW(q->pool, items, ports->count));
    if (q->model->pipe->roots.count > 1)
        TRY(plumb_request_set(&q->request, "node_name",
                              plumb_value_of_text(q->model->entry->name)));
    for (size_t k = 0; k < ports->count; k++)
        if (q->inputs[k])
            items[count++] = value_of(q->inputs[k]);
    return plumb_request_set(&q->request, "data",
                             ports->count == 1 && count ? items[0]
                                                        : plumb_value_of_list(items, count));
}

static plumb_error *tensor_of(const plumb_value *value, plumb_tensor **out)
{
    static const int64_t one = 1;
    plumb_value_kind kind = plumb_value_kind_of(value);
    plumb_string bytes = plumb_value_bytes(value);
    if (kind == PLUMB_VALUE_BYTES)
        return plumb_tensor_new(PLUMB_STRING, 1, &one, &bytes, out);
    if (kind == PLUMB_VALUE_INTEGER)
        return plumb_tensor_new(PLUMB_INT64, 1, &one, &(int64_t){plumb_value_integer(value)}, out);
    if (kind == PLUMB_VALUE_REAL)
        return plumb_tensor_new(PLUMB_FLOAT64, 1, &one, &(double){plumb_value_real(value)}, out);
    *out = plumb_tensor_retain(plumb_value_tensor(value));
    return *out ? NULL
                : error_recode(error_wrong_value("the result", value,
                                                 "a tensor, bytes or a number for each output that "
                                                 "config.pbtxt lists"),
                               PLUMB_RUNTIME);
}

plumb_error *pipeline_take_result(query *q)
{
    const plumb_value *result = plumb_request_get(&q->request, "result");
    plumb_string cause = request_cause(&q->request);
    size_t count = q->model->outputs.count;
    q->queue_s = q->request.queue_s;
    q->infer_s = MAX(clock_seconds() - q->started - q->queue_s, 0);
    q->batch_rows = 1;
    /* A soft failure is the request's own fault, as a damaged image is. */
    if (!result)
        return error_invalid("%.*s", (int)cause.size, cause.data);
    for (size_t k = 0; k < count; k++) {
        const plumb_value *value = count == 1 ? result : NULL;
        plumb_tensor *tensor;
        if (plumb_value_count(result) == count)
            value = plumb_value_at(result, k);
        TRY(tensor_of(value, &tensor));
        TRY(query_set_output(q, k, tensor));
    }
    return NULL;
}
