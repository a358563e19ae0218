/* Settings as the keys of a pipeline's node, for a pipeline and for a model that is to be one. */
#include "base/path.h"
#include "base/text.h"
#include "format/protobuf_text.h"
#include "tune/source.h"

/* One node of a draft. */
typedef struct {
    pipe_draft *draft;
    size_t index;
    const stage *stage;
    const deployment *how;
    plumb_stage_config chosen;
} node_edit;

static plumb_error *set_key(const node_edit *n, const char *key, const char *value)
{
    return draft_set(n->draft, n->index, key, value);
}

/* Takes the buffer. If that is empty, the key goes. */
static plumb_error *set_text(const node_edit *n, const char *key, buffer *text)
{
    const char *value = buffer_finish(text, n->draft->pool);
    return value ? set_key(n, key, *value ? value : NULL) : error_no_memory();
}

static plumb_error *set_number(const node_edit *n, const char *key, double number)
{
    buffer text = {0};
    if (number == (double)(int64_t)number)
        buffer_signed(&text, (int64_t)number);
    else
        text_number(&text, number);
    return set_text(n, key, &text);
}

/* In a pipeline the nodes that are held at float32 go with the precision, and not with the runner.
 */
static plumb_error *set_held_nodes(const node_edit *n, runner_spec *spec)
{
    buffer nodes = {0};
    size_t kept = 0;
    for (size_t i = 0; i < spec->options.count; i++) {
        plumb_option option = spec->options.items[i];
        const char *colon = strrchr(option.value, ':');
        if (strcmp(option.key, "layer_precision") == 0 && colon && names_match(colon + 1, "fp32"))
            buffer_printf(&nodes, "%s%.*s", nodes.size ? "," : "", (int)(colon - option.value),
                          option.value);
        else
            spec->options.items[kept++] = option;
    }
    spec->options.count = kept;
    return nodes.size || nodes.failed ? set_text(n, "precision::fp32", &nodes) : NULL;
}

static plumb_error *set_runner(const node_edit *n, bool *builds)
{
    arena *pool = n->draft->pool;
    runner_spec spec;
    TRY(spec_for_deployment(pool, n->chosen.runner ? n->chosen.runner : n->stage->usual.runner,
                            n->how, &spec, builds));
    const char *precision = spec_take(&spec, "precision");
    TRY(precision ? set_held_nodes(n, &spec) : NULL);
    if (strcmp(spec.name, "onnxrt") == 0 && !spec_get(&spec, "arena"))
        TRY(spec_add_default(pool, &spec, "arena", "1"));
    if (strcmp(spec.name, "onnxrt") == 0 && n->chosen.on_gpu && !spec_get(&spec, "providers"))
        TRY(spec_add_default(pool, &spec, "providers", "cuda"));
    const char *text = NULL;
    if (*builds && n->how->timing_cache && !n->how->is_trial) {
        TRY(path_absolute(pool, n->how->timing_cache, &text));
        TRY(spec_add_default(pool, &spec, "load_timing_cache", text));
    }
    text = spec_text(pool, &spec);
    if (text && strpbrk(text, "&|"))
        return error_invalid("a pipeline's runner can have no & or |, and this is %s", text);
    TRY(text ? set_key(n, "runner", text) : error_no_memory());
    TRY(set_key(n, "precision", precision));
    if (!precision || strcmp(precision, "int8") != 0) {
        TRY(set_key(n, "calibrate_input", NULL));
        TRY(set_key(n, "calibrate_cache", NULL));
    }
    TRY(set_number(n, "threads", n->chosen.threads));
    if (!*builds)
        return set_key(n, "model::timingcache", NULL);
    if (!n->how->timing_cache || !n->how->is_trial)
        return NULL;
    TRY(path_absolute(pool, n->how->timing_cache, &text));
    return set_key(n, "model::timingcache", text);
}

/* By Triton's rule, as a served model is batched. */
static plumb_error *set_batching(const node_edit *n, const int_list *preferred)
{
    buffer sizes = {0};
    TRY(set_key(n, "batching_timeout", NULL));
    TRY(set_number(n, "batching_delay", n->chosen.max_queue_delay_us / 1000.0));
    for (size_t i = 0; preferred && i < preferred->count; i++)
        if (preferred->items[i] <= n->chosen.max_batch_size)
            buffer_printf(&sizes, "%s%d", sizes.size ? "," : "", (int)preferred->items[i]);
    TRY(set_text(n, "preferred_batch_sizes", &sizes));
    return n->how->is_trial ? set_key(n, "check_batch", "0") : NULL;
}

/* NULL if the graph does not give its rank. */
static const onnx_shape *declared_shape(const plumb_model *graph, size_t input)
{
    const onnx_value *value = graph->inputs.items[input];
    return value->type && value->type->tensor ? value->type->tensor->shape : NULL;
}

static bool is_open(const onnx_shape *shape, int axis)
{
    return !shape || (size_t)axis >= shape->dims.count ||
           onnx_dim_size(shape->dims.items[axis]) < 0;
}

static bool has_open_size(const plumb_model *graph, int from_axis)
{
    bool open = false;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const onnx_shape *shape = declared_shape(graph, i);
        open |= !shape;
        for (int axis = from_axis; shape && (size_t)axis < shape->dims.count; axis++)
            open |= is_open(shape, axis);
    }
    return open;
}

/* The size of an axis in a sample, which may lack the batch's. 0 if it does not say. */
static int64_t sample_size(const plumb_tensor *t, const onnx_shape *shape, int rank, int axis)
{
    int lacking = t ? rank - t->rank : -1;
    bool fits = (lacking == 0 || lacking == 1) && axis >= lacking;
    for (int k = lacking; fits && k < rank; k++)
        fits = is_open(shape, k) || onnx_dim_size(shape->dims.items[k]) == t->dims[k - lacking];
    return fits ? MAX(t->dims[axis - lacking], 1) : 0;
}

/* The key `max`: the stage's shapes, as large as the sample too. With `rows` 0 there is no batch.
 */
static plumb_error *add_largest(const stage *s, size_t input, const plumb_tensors *sample, int rows,
                                buffer *out)
{
    const char *name = s->graph->input_names.items[input];
    const onnx_shape *declared = declared_shape(s->graph, input);
    const plumb_tensor *t = sample ? plumb_tensors_find(sample, name) : NULL;
    const plumb_input_shape *shape = NULL;
    for (size_t i = 0; i < s->shape_count; i++)
        shape = strcmp(s->shapes[i].name, name) == 0 ? &s->shapes[i] : shape;
    int rank = shape ? shape->rank : t ? t->rank : 1;
    buffer_puts(out, input ? "," : "");
    buffer_puts(out, rank ? "" : "1");
    for (int axis = 0; axis < rank; axis++) {
        int64_t size = MAX(shape ? shape->dims[axis] : 0, sample_size(t, declared, rank, axis));
        if (size < 1 && (axis || !rows))
            return error_invalid("no sample says how large axis %d of the input '%s' can be", axis,
                                 name);
        buffer_puts(out, axis ? "x" : "");
        buffer_signed(out, axis || !rows ? size : rows);
    }
    return NULL;
}

static plumb_error *set_sizes(const node_edit *n, const plumb_tensors *sample, int rows)
{
    const plumb_model *graph = n->stage->graph;
    buffer text = {0};
    plumb_error *err = NULL;
    if (graph->engine || !rows)
        TRY(set_number(n, "max_batch_size", rows));
    else
        TRY(set_key(n, "max_batch_size", NULL));
    if (graph->engine)
        return NULL;
    if (!has_open_size(graph, rows > 0))
        return rows ? set_number(n, "max", rows) : NULL;
    for (size_t i = 0; !err && i < graph->inputs.count; i++)
        err = add_largest(n->stage, i, sample, rows, &text);
    n->draft->notes[n->index] = "A request with larger sizes is refused.";
    return error_first(err, set_text(n, "max", &text));
}

/* Every instance takes a batch of 1, and the least sizes that any took. */
static plumb_error *set_least(const node_edit *n, const model_range *range)
{
    buffer text = {0};
    for (size_t i = 0; i < range->count; i++) {
        buffer_puts(&text, i ? ",1" : "1");
        for (int axis = 1; axis < range->inputs[i].rank; axis++) {
            buffer_puts(&text, "x");
            buffer_signed(&text, range->inputs[i].min[axis]);
        }
    }
    return set_text(n, "min", &text);
}

/* The user's cache is for the user's settings, and others would have it rebuilt. */
static plumb_error *set_cache(const node_edit *n, const char *given, bool builds,
                              const char *folder)
{
    buffer path = {0};
    if (given && *given && builds && !n->how->is_trial) {
        const char *name = path_name(given), *dot = strrchr(name, '.');
        dot = dot ? dot : strchr(name, 0);
        buffer_printf(&path, "%s/%.*s.tuned%s", folder, (int)(dot - name), name, dot);
    }
    return set_text(n, "model::cache", &path);
}

static plumb_error *set_instances(const node_edit *n, int groups)
{
    buffer text = {0};
    int count = n->chosen.instances;
    if (count < groups)
        return error_invalid("it has %d groups, and so at least as many instances", groups);
    for (int i = 0; i < (count % groups ? groups : 1); i++)
        buffer_printf(&text, "%s%d", i ? "&" : "", count / groups + (i < count % groups));
    return set_text(n, "instance_num", &text);
}

static plumb_error *choose_node(node_edit *n, const stage_choice *choice,
                                const plumb_tensors *sample, const char *folder)
{
    const stage *s = n->stage;
    const stage_source *source = s->source;
    model_config *asked;
    bool builds;
    TRY(choice_complete(s, choice, &s->usual, &n->chosen));
    if (n->chosen.instances != s->usual.instances || source->model)
        TRY(set_instances(n, (int)source->groups));
    if (!source->model)
        return NULL;
    const option_list *given = &source->model->options;
    if (n->chosen.max_batch_size > 1 && !source->range.batched)
        return error_invalid("it has no axis for a batch, so its max_batch_size cannot be %d",
                             n->chosen.max_batch_size);
    TRY(set_runner(n, &builds));
    TRY(set_cache(n, options_get(given, "model::cache"), builds, folder));
    TRY(s->usual.on_gpu && !n->chosen.on_gpu ? set_key(n, "device_id", NULL) : NULL);
    if (source->range.batched) {
        TRY(set_sizes(n, stage_takes_request(s) ? sample : NULL, n->chosen.max_batch_size));
        TRY(options_get(given, "min") && !s->graph->engine ? set_least(n, &source->range) : NULL);
    }
    TRY(pb_from_tree(n->draft->pool, &model_config_schema,
                     choice->variant ? choice->variant : &(json){JSON_OBJECT}, true,
                     (void **)&asked));
    const config_batching *b = asked->dynamic_batching;
    return set_batching(n, b && b->preferred_batch_size.count ? &b->preferred_batch_size
                                                              : &source->node->preferred);
}

const plumb_tensors *sample_for(const model_set *set, const deployment *how, const stored_model *m)
{
    for (size_t i = 0; how->samples && i < set->endpoints.count; i++)
        if (strcmp(set->endpoints.items[i].name, m->name) == 0)
            return how->samples[i];
    return NULL;
}

plumb_error *draft_choose(pipe_draft *d, const model_set *set, const deployment *how,
                          const char *folder)
{
    const model_version *v = d->version;
    for (size_t i = 0; i < v->stages.count; i++) {
        node_edit n = {d, map_get(&v->pipe->config.places, v->stages.items[i].node), .how = how};
        const stage_choice *choice = choice_for(set, how, &v->stages.items[i], &n.stage);
        if (choice)
            TRY(plumb_error_wrap(choose_node(&n, choice, sample_for(set, how, v->model), folder),
                                 "node '%s'", n.stage->node));
    }
    return NULL;
}

/* A server's batch check takes the saved inputs if they are enough, and a pipe's takes any. */
static plumb_error *set_check(const node_edit *n, const served_version *served, bool is_usual)
{
    plumb_data *inputs;
    if (n->chosen.max_batch_size == 1)
        return NULL;
    if (n->stage->skips_check)
        return set_key(n, "check_batch", "0");
    /* Nobody has asked for its batches, so the server goes without if it fails. */
    if (is_usual && served->derived)
        TRY(set_key(n, "check_batch", "try"));
    if (!served->saved_inputs)
        return NULL;
    TRY(data_load_in(n->draft->pool, served->saved_inputs, PLUMB_DATA_INPUTS, &inputs));
    size_t count = plumb_data_iteration_count(inputs, 0);
    return count > 1 || (count && sample_has_rows(plumb_data_iteration(inputs, 0, 0)))
               ? set_key(n, "load_inputs", served->saved_inputs)
               : NULL;
}

static plumb_error *make_node(node_edit *n, const stage_choice *choice, const plumb_tensors *sample)
{
    const stage *s = n->stage;
    const model_version *v = s->source->version;
    plumb_stage_config base;
    served_version *served;
    json *tree;
    bool builds;
    TRY(graph_vary(n->draft->pool, s, choice->is_usual ? NULL : choice->variant, &tree, &served,
                   &base));
    TRY(choice_complete(s, choice, &base, &n->chosen));
    n->chosen.runner = n->chosen.runner ? n->chosen.runner : base.runner;
    bool batches = s->may_batch && served->config->max_batch_size;
    /* A usual model without dynamic batching may be one that would fail the check. */
    if (!batches || (choice->is_usual && !served->config->dynamic_batching))
        n->chosen.max_batch_size = 1;
    batches &= n->chosen.max_batch_size > 1 || !sample_has_rows(sample);
    TRY(set_key(n, "model", v->file));
    TRY(set_runner(n, &builds));
    TRY(set_instances(n, 1));
    TRY(set_sizes(n, sample, batches ? n->chosen.max_batch_size : 0));
    const config_batching *b = served->config->dynamic_batching;
    TRY(set_batching(n, b ? &b->preferred_batch_size : NULL));
    return set_check(n, v->served, choice->is_usual);
}

static plumb_error *place_anywhere(void *pool, const char *key, const char *path, bool is_beside,
                                   const char **out)
{
    (void)key, (void)is_beside;
    return path_absolute(pool, path, out);
}

static plumb_error *make_yaml(arena *pool, const model_set *set, const endpoint *ep,
                              const deployment *how, const char *folder, buffer *out)
{
    size_t first = ep->route.items[0].stage;
    const model_version *v = set->stages.items[first].source->version;
    pipe_draft draft;
    if (strcmp(v->model->name, ep->name) != 0)
        return NULL;
    TRY(path_absolute(pool, folder, &folder));
    TRY(draft_new(pool, v->pipe ? v : NULL, &draft));
    TRY(v->pipe ? draft_choose(&draft, set, how, folder)
                : make_node(&(node_edit){&draft, 0, &set->stages.items[first], how},
                            how->choices[first], sample_for(set, how, v->model)));
    TRY(draft_place_paths(&draft, place_anywhere, pool));
    buffer_puts(out, TUNED_HEADING ", for `plumb serve` or a pipe.\n");
    draft_to_yaml(&draft, out);
    return buffer_error(out);
}

plumb_error *model_set_to_yaml(const model_set *set, size_t index, const deployment *how,
                               const char *folder, buffer *out)
{
    arena pool = {0};
    plumb_error *err = make_yaml(&pool, set, &set->endpoints.items[index], how, folder, out);
    arena_free(&pool);
    return plumb_error_wrap(err, "writing '%s' as a pipeline", set->endpoints.items[index].name);
}
