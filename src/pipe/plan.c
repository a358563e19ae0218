/* From a pipe's configuration to its nodes and groups of instances, with every key checked. */
#include <math.h>

#include "pipe/pipe.h"

enum { USUAL_QUEUE_SIZE = 1024 };

#define USUAL_TIMEOUT 0.002

static const char *const position_keys[] = {"next", "map", "filter", NULL};
static const char *const node_keys[] = {"backend",          "instance_num",
                                        "batching_timeout", "queue_size",
                                        "batching_delay",   "preferred_batch_sizes",
                                        "deadline_ms",      "Interpreter::backend",
                                        "scheduler",        NULL};

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys;
}

/* A node's groups share its queue, so the longest of their timeouts counts. */
static plumb_error *read_timeout(pipe_node *node, const char *text)
{
    name_list parts = {0};
    node->timeout = text ? 0 : USUAL_TIMEOUT;
    if (text)
        TRY(setting_split(&node->pipe->pool, text, '&', &parts));
    for (size_t i = 0; i < parts.count; i++) {
        double seconds = 0;
        TRY(setting_to_milliseconds("batching_timeout", parts.items[i], &seconds));
        node->timeout = fmax(node->timeout, seconds);
    }
    return NULL;
}

static plumb_error *read_delay(pipe_node *node, const option_list *options)
{
    const char *delay = options_get(options, "batching_delay");
    const char *preferred = options_get(options, "preferred_batch_sizes");
    name_list parts = {0};
    node->delay = preferred ? 0 : -1;
    if ((delay || preferred) && options_get(options, "batching_timeout"))
        return error_invalid("batching_timeout is for another way of batching than batching_delay "
                             "and preferred_batch_sizes; remove one or the other");
    TRY(setting_to_milliseconds("batching_delay", delay, &node->delay));
    if (preferred)
        TRY(setting_split(&node->pipe->pool, preferred, ',', &parts));
    for (size_t i = 0; i < parts.count; i++) {
        int64_t size = 0;
        TRY(setting_to_integer("preferred_batch_sizes", parts.items[i], 1, PLUMB_MAX_BATCH, &size));
        TRY(LIST_ADD(&node->pipe->pool, &node->preferred, size));
    }
    return NULL;
}

static plumb_error *read_scheduling(pipe_node *node, const option_list *options)
{
    static const char *const replacing[] = {"Interpreter::backend", "scheduler"};
    int64_t size = USUAL_QUEUE_SIZE;
    TRY(read_timeout(node, options_get(options, "batching_timeout")));
    TRY(read_delay(node, options));
    TRY(setting_to_milliseconds("deadline_ms", options_get(options, "deadline_ms"),
                                &node->deadline));
    TRY(setting_to_integer("queue_size", options_get(options, "queue_size"), 1, PIPE_MOST_QUEUED,
                           &size));
    node->queue_size = (size_t)size;
    for (size_t i = 0; i < COUNT_OF(replacing); i++) {
        const char *name = options_get(options, replacing[i]);
        if (name && strcmp(name, "PipelineV3") != 0)
            return error_refused("%s is '%s', and there is only one scheduler; remove the key, "
                                 "and name stages in `backend`",
                                 replacing[i], name);
    }
    return NULL;
}

/* A value with ampersands in it has a part for each group. */
static plumb_error *options_for_group(arena *pool, const option_list *options, size_t index,
                                      size_t *groups, option_list *out)
{
    for (size_t i = 0; i < options->count; i++) {
        plumb_option option = options->items[i];
        name_list parts;
        TRY(setting_split(pool, option.value, '&', &parts));
        if (parts.count > 1 && *groups > 1 && parts.count != *groups)
            return error_invalid("%s has %zu values between ampersands, and another key has %zu",
                                 option.key, parts.count, *groups);
        *groups = MAX(*groups, parts.count);
        if (!is_among(option.key, position_keys))
            TRY(options_set(pool, out, option.key,
                            parts.count > 1 ? parts.items[index] : option.value));
    }
    return NULL;
}

static plumb_error *plan_group(plumb_pipe *pipe, option_list *options, key_set *keys,
                               instance_group *out)
{
    const char *backend = options_get(options, "backend");
    int64_t count = 1;
    term *expression;
    TRY(setting_to_integer("instance_num", options_get(options, "instance_num"), 1,
                           PIPE_MOST_INSTANCES, &count));
    out->count = (size_t)count;
    if (!backend && options_get(options, "model"))
        backend = "TensorrtTensor";
    TRY(expression_parse(&pipe->pool, backend ? backend : "Identity", options, &keys->known,
                         &expression));
    if (expression->filter)
        return error_invalid("the backend starts with a filter; give that in the key `filter`");
    return chain_plan(&pipe->pool, &pipe->own, expression, options, keys, &out->plan);
}

/* TorchPipe's own files give a second position a backend, so a known key is only warned of. */
static plumb_error *check_position(const plumb_pipe *pipe, const position *at, const key_set *keys)
{
    const option_list *own = &at->config->own;
    if (at == at->node->home)
        return keys_check(keys, own);
    TRY(plumb_error_wrap(keys_check(keys, own), "'%s' is a second position for it", at->name));
    for (size_t i = 0; i < own->count; i++)
        if (!is_among(own->items[i].key, position_keys))
            observe_log(pipe->options.observer, PLUMB_LOG_WARNING,
                        "'%s' shares the instances of '%s', so its key '%s' has no effect",
                        at->name, at->node->home->name, own->items[i].key);
    return NULL;
}

static plumb_error *plan_node(plumb_pipe *pipe, pipe_node *node, key_set *everywhere,
                              group_list *groups)
{
    const node_config *config = node->home->config;
    size_t first = groups->count, count = 1, instances = 0;
    key_set keys = {0};
    TRY(keys_add(&pipe->pool, &keys, node_keys));
    TRY(keys_add(&pipe->pool, &keys, position_keys));
    TRY(read_scheduling(node, &config->all));
    for (size_t i = 0; i < count; i++) {
        option_list options = {0};
        TRY(options_for_group(&pipe->pool, &config->all, i, &count, &options));
        TRY(LIST_ADD(&pipe->pool, groups, (instance_group){node}));
        TRY(plan_group(pipe, &options, &keys, &groups->items[groups->count - 1]));
        if ((instances += groups->items[groups->count - 1].count) > PIPE_MOST_INSTANCES)
            return error_refused("a node can have up to %d instances", PIPE_MOST_INSTANCES);
    }
    for (size_t i = first; i < groups->count; i++)
        groups->items[i].in_node = instances;
    everywhere->any |= keys.any;
    for (size_t i = 0; i < keys.names.count; i++)
        TRY(keys_add(&pipe->pool, everywhere, (const char *[]){keys.names.items[i], NULL}));
    for (size_t i = 0; i < config->all.count; i++)
        if (map_has(&keys.known, config->all.items[i].key))
            TRY(map_set(&pipe->pool, &everywhere->known, config->all.items[i].key, 0));
    for (size_t i = 0; i < pipe->positions.count; i++)
        if (pipe->positions.items[i]->node == node)
            TRY(check_position(pipe, pipe->positions.items[i], &keys));
    return NULL;
}

plumb_error *pipe_plan(plumb_pipe *pipe, const plumb_pipe_options *options, group_list *out)
{
    key_set keys = {0};
    *out = (group_list){0};
    TRY(options_copy(&pipe->options, sizeof pipe->options, options));
    TRY(catalog_read(&pipe->pool, &pipe->options, &pipe->own));
    TRY(pipe_config_read(&pipe->pool, &pipe->options, &pipe->config));
    TRY(pipe_graph_build(pipe));
    for (size_t i = 0; i < pipe->nodes.count; i++)
        TRY(error_in_node(plan_node(pipe, pipe->nodes.items[i], &keys, out), pipe->nodes.items[i]));
    return keys_check(&keys, &pipe->config.defaults);
}
