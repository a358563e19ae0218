/* The nodes of a pipeline as stages. */
#include <math.h>

#include "base/parallel.h"
#include "format/protobuf_text.h"
#include "runner/locate.h"
#include "tune/source.h"

typedef struct {
    const chain *model;
    size_t models, jumps;
} chain_facts;

static plumb_error *survey(const pipe_node *node, const chain *c, chain_facts *out)
{
    const char *root = c->stage ? options_get(&c->options, "jump") : NULL;
    for (size_t i = 0; i < c->parts.count; i++)
        TRY(survey(node, c->parts.items[i], out));
    if (chain_runs_model(c)) {
        out->model = c;
        out->models++;
    }
    if (!root || !(names_match(c->stage->name, "Jump") || names_match(c->stage->name, "MapReduce")))
        return NULL;
    out->jumps++;
    for (size_t i = 0; i < node->jumps.count; i++)
        if (strcmp(node->jumps.items[i]->name, root) == 0)
            return NULL;
    return graph_add_jump(node->pipe, node->home->name, root);
}

/* As the server gives them to the stage. */
static plumb_error *place_options(arena *pool, const stage_source *source, const chain *model,
                                  option_list *out)
{
    for (size_t i = 0; i < model->options.count; i++)
        TRY(LIST_ADD(pool, out, model->options.items[i]));
    for (const char *const *key = pipeline_path_keys; *key; key++) {
        const char *own = options_get(out, *key);
        const char *node_wide = options_get(&source->node->home->config->all, *key);
        if (own && node_wide && strcmp(own, node_wide) == 0)
            TRY(options_set(pool, out, *key, pipeline_find_path(pool, source->version->file, own)));
    }
    return NULL;
}

static plumb_error *read_shapes(arena *pool, const model_range *range, stage *out)
{
    plumb_input_shape *shapes;
    TRY(ARENA_NEW(pool, shapes, range->count));
    out->shapes = shapes;
    for (const model_input *input = range->inputs; input < range->inputs + range->count; input++) {
        int64_t *dims;
        if (input->rank < 0)
            continue;
        TRY(ARENA_NEW(pool, dims, (size_t)input->rank));
        for (int axis = 0; axis < input->rank; axis++)
            dims[axis] = !axis && range->batched ? 1 : input->max[axis];
        shapes[out->shape_count++] = (plumb_input_shape){input->name, input->rank, dims};
    }
    return NULL;
}

static plumb_error *read_model(arena *pool, stage_source *source, const chain *model, stage *out)
{
    const pipe_node *node = source->node;
    option_list options = {0};
    runner_spec spec;
    TRY(place_options(pool, source, model, &options));
    const plumb_stage_setup setup = {sizeof setup, node->home->name, .options = options.items,
                                     .option_count = options.count,
                                     .instances = (size_t)out->usual.instances};
    pipe_model served = {pool, .setup = &setup};
    served.cache = pipe_model_option(&served, "model::cache");
    TRY(pipe_model_describe(&served, &spec));
    /* A cache that stands in for a missing model serves only under the keys that it was made with.
     */
    if (served.cache && strcmp(served.model->path, served.cache) == 0)
        return NULL;
    TRY(ranges_join(&served, &source->range));
    TRY(pipe_model_precision(&served, &source->precision));
    if (source->precision)
        TRY(LIST_ADD(pool, &spec.options, (plumb_option){"precision", source->precision}));
    TRY(settings_of_spec(pool, spec, served.model, &out->usual));
    const model_range *range = &source->range;
    const int64_t *rows = range->inputs->max;
    source->model = model;
    out->graph = served.model;
    out->runner_is_free = !served.model->engine && !pipe_model_option(&served, "precision");
    out->skips_check = setting_is_off(pipe_model_option(&served, "check_batch"));
    out->largest_batch = served.model->engine && range->batched ? (int)rows[0] : 0;
    out->may_batch = range->batched && out->largest_batch != 1 &&
                     (range->max > 1 || usual_batch(served.model) > 0);
    out->usual.max_batch_size = node->delay < 0 && node->timeout == 0 ? 1 : (int)range->max;
    out->usual.max_queue_delay_us = (int)fmin(fmax(node->delay, 0) * 1e6 + 0.5, INT32_MAX);
    return read_shapes(pool, range, out);
}

static plumb_error *read_node(arena *pool, model_version *v, const pipe_node *node,
                              group_list groups)
{
    stage_source *source;
    chain_facts facts = {0};
    TRY(ARENA_NEW(pool, source, 1));
    *source = (stage_source){v, node};
    stage read = {.model = v->source.name,
                  node->home->name,
                  .usual = {.threads = 1, .max_batch_size = 1},
                  source};
    for (const instance_group *g = groups.items; g < groups.items + groups.count; g++) {
        if (g->node != node)
            continue;
        TRY(survey(node, g->plan, &facts));
        source->groups++;
        source->is_first = chain_runs_model(chain_end(g->plan, true));
        read.usual.instances = (int)g->in_node;
    }
    /* A jump would take the model's `max` for its own. */
    if (source->groups == 1 && facts.models == 1 && !facts.jumps)
        TRY(read_model(pool, source, facts.model, &read));
    return LIST_ADD(pool, &v->stages, read);
}

plumb_error *pipeline_read(arena *pool, model_version *v)
{
    group_list groups;
    TRY(ARENA_NEW(pool, v->pipe, 1));
    TRY(arena_own(pool, release_arena, &v->pipe->pool));
    TRY(pipe_plan(v->pipe, &(plumb_pipe_options){sizeof(plumb_pipe_options), .file = v->file},
                  &groups));
    for (size_t i = 0; i < v->pipe->nodes.count; i++) {
        const pipe_node *node = v->pipe->nodes.items[i];
        TRY(plumb_error_wrap(read_node(pool, v, node, groups), "node '%s'", node->home->name));
    }
    return pipeline_find_entry(v->pipe, &v->entry);
}

bool stage_takes_request(const stage *s)
{
    const stage_source *source = s->source;
    return source->model && source->is_first && source->node == source->version->entry->node;
}

/* `known` has a space before and after each. */
static plumb_error *check_fields(const json *object, const char *known)
{
    for (const json *field = object ? object->first : NULL; field; field = field->next) {
        const char *at = strstr(known + 1, field->key);
        if (!at || at[-1] != ' ' || at[strlen(field->key)] != ' ')
            return error_invalid("this node has no %s to vary; it has%s", field->key, known);
    }
    return NULL;
}

static plumb_error *vary_instances(const json *variant, const model_config *asked,
                                   plumb_stage_config *out)
{
    const json *groups = tree_member(variant, "instance_group");
    if (!asked->instance_group.count)
        return NULL;
    const config_group *group = asked->instance_group.items[0];
    TRY(check_fields(groups->type == JSON_ARRAY ? groups->first : groups, " count kind "));
    if (asked->instance_group.count > 1 || group->count < 0 || group->count > MOST_INSTANCES)
        return error_invalid("a node has one instance_group, with a count from 1 to %d",
                             MOST_INSTANCES);
    out->instances = (int)MAX(group->count, 1);
    if (out->runner && (group->kind == GROUP_GPU || group->kind == GROUP_CPU))
        out->on_gpu = group->kind == GROUP_GPU;
    return NULL;
}

static plumb_error *vary_runner(arena *pool, const stage *s, const model_config *asked,
                                plumb_stage_config *out)
{
    const stage_source *source = s->source;
    const char *text = config_parameter(asked, "runner"), *cpu;
    const char *threads = config_parameter(asked, "threads");
    threads = threads ? threads : config_parameter(asked, "intra_op_thread_count");
    int64_t count = 0;
    runner_spec spec;
    if (asked->parameters.count > (size_t)!!text + !!threads)
        return error_invalid("of the parameters, a node has runner and threads");
    TRY(setting_to_integer("threads", threads, 0, 1024, &count));
    if (count || !options_get(&source->model->options, "threads"))
        out->threads = count ? (int)count : MAX(parallel_cores() / out->instances, 1);
    if (!text && out->on_gpu == s->usual.on_gpu)
        return NULL;
    if (!text && s->graph->engine)
        return error_invalid("its engine file runs only on the device that it was built for");
    TRY(device_locate(pool, "cpu", &cpu));
    TRY(spec_parse(pool, text ? text : out->on_gpu ? "cuda" : cpu ? "cpu" : "onnxrt", &spec));
    if (source->precision && !spec_get(&spec, "precision"))
        TRY(LIST_ADD(pool, &spec.options, (plumb_option){"precision", source->precision}));
    return settings_of_spec(pool, spec, s->graph, out);
}

plumb_error *node_vary(arena *pool, const stage *s, const json *variant, plumb_stage_config *out)
{
    model_config *asked;
    TRY(check_fields(variant, s->graph
                                  ? " max_batch_size dynamic_batching instance_group parameters "
                                  : " instance_group "));
    TRY(check_fields(tree_member(variant, "dynamic_batching"),
                     " max_queue_delay_microseconds preferred_batch_size "));
    TRY(pb_from_tree(pool, &model_config_schema, variant, true, (void **)&asked));
    TRY(vary_instances(variant, asked, out));
    if (!s->graph)
        return NULL;
    int64_t most =
        pb_has(&asked->head, CONFIG_MAX_BATCH_SIZE) ? asked->max_batch_size : out->max_batch_size;
    if (most < 0 || most > (s->may_batch ? PLUMB_MAX_BATCH : 1))
        return error_invalid("its max_batch_size can be up to %d",
                             s->may_batch ? PLUMB_MAX_BATCH : 1);
    out->max_batch_size = (int)MAX(most, 1);
    const config_batching *b = asked->dynamic_batching;
    for (size_t i = 0; b && i < b->preferred_batch_size.count; i++)
        if (b->preferred_batch_size.items[i] < 1 || b->preferred_batch_size.items[i] > MAX(most, 1))
            return error_invalid("each preferred_batch_size must be from 1 to max_batch_size");
    if (b && (b->max_queue_delay_microseconds < 0 || b->max_queue_delay_microseconds > INT32_MAX))
        return error_invalid("max_queue_delay_microseconds must be from 0 to %d", INT32_MAX);
    if (tree_member(tree_member(variant, "dynamic_batching"), "max_queue_delay_microseconds") && b)
        out->max_queue_delay_us = (int)b->max_queue_delay_microseconds;
    return vary_runner(pool, s, asked, out);
}
