#include "pipe/config.h"

#include "base/path.h"
#include "base/text.h"
#include "format/yaml.h"

enum { MOST_KEYS = 1024 };

const char *options_get(const option_list *options, const char *key)
{
    for (size_t i = 0; i < options->count; i++)
        if (strcmp(options->items[i].key, key) == 0)
            return options->items[i].value;
    return NULL;
}

const char *plumb_stage_option(const plumb_stage_setup *setup, const char *key)
{
    return options_get(&(option_list){(plumb_option *)setup->options, setup->option_count}, key);
}

plumb_error *options_set(arena *pool, option_list *options, const char *key, const char *value)
{
    if (!key || !value)
        return error_no_memory();
    for (size_t i = 0; i < options->count; i++) {
        if (strcmp(options->items[i].key, key) == 0) {
            options->items[i].value = value;
            return NULL;
        }
    }
    if (options->count == MOST_KEYS)
        return error_refused("a node can have up to %d keys", MOST_KEYS);
    return LIST_ADD(pool, options, (plumb_option){key, value});
}

plumb_error *options_update(arena *pool, option_list *options, const option_list *others)
{
    for (size_t i = 0; i < others->count; i++)
        TRY(options_set(pool, options, others->items[i].key, others->items[i].value));
    return NULL;
}

/* TASK_DATA_KEY stands for `data`, and so on. NULL if memory ran out. */
static const char *spelt_out(arena *pool, const char *value)
{
    static const char *const words[][2] = {
        {"TASK_DATA_KEY", "data"},
        {"TASK_RESULT_KEY", "result"},
        {"TASK_BOX_KEY", "box"},
        {"TASK_INFO_KEY", "info"},
        {"TASK_NODE_NAME_KEY", "node_name"},
        {"TASK_CONTEXT_KEY", "context"},
    };
    buffer text = {0};
    while (*value) {
        size_t i = 0;
        while (i < COUNT_OF(words) && strncmp(value, words[i][0], strlen(words[i][0])) != 0)
            i++;
        if (i < COUNT_OF(words))
            buffer_puts(&text, words[i][1]);
        else
            buffer_add(&text, value, 1);
        value += i < COUNT_OF(words) ? strlen(words[i][0]) : 1;
    }
    return buffer_finish(&text, pool);
}

static plumb_error *add_node(arena *pool, pipe_config *config, const char *name)
{
    if (!*name || strpbrk(name, ",[] \t\r\n"))
        return error_refused("'%s' cannot name a node; use no space, comma or bracket", name);
    if (config->nodes.count == MOST_NODES)
        return error_refused("a pipe can have up to %d nodes", MOST_NODES);
    if (!(name = arena_string(pool, name)))
        return error_no_memory();
    TRY(map_set(pool, &config->places, name, config->nodes.count));
    return LIST_ADD(pool, &config->nodes, (node_config){name});
}

static plumb_error *add_setting(arena *pool, pipe_config *config, plumb_pipe_setting setting)
{
    option_list *options = &config->defaults;
    if (setting.node && strcmp(setting.node, "global") != 0) {
        if (!map_has(&config->places, setting.node))
            TRY(add_node(pool, config, setting.node));
        options = &config->nodes.items[map_get(&config->places, setting.node)].own;
    }
    if (!setting.key)
        return NULL;
    if (!setting.value)
        return error_invalid("the key '%s' has no value", setting.key);
    return options_set(pool, options, arena_string(pool, setting.key),
                       spelt_out(pool, setting.value));
}

/* A table inside a table is a node too, with a full stop between their names. */
static plumb_error *add_table(arena *pool, pipe_config *config, const char *node, const json *table)
{
    if (!table->first)
        TRY(add_setting(pool, config, (plumb_pipe_setting){node}));
    for (const json *item = table->first; item; item = item->next) {
        if (item->type == JSON_ARRAY)
            return error_invalid("'%s' is a list; write one text, such as \"a,b\"", item->key);
        if (item->type == JSON_OBJECT || (item->type == JSON_NULL && !node)) {
            const char *name = node ? arena_printf(pool, "%s.%s", node, item->key) : item->key;
            TRY(name ? add_table(pool, config, name, item) : error_no_memory());
        } else {
            const char *value = item->type == JSON_NULL ? NULL : (const char *)item->text.data;
            TRY(add_setting(pool, config, (plumb_pipe_setting){node, item->key, value}));
        }
    }
    return NULL;
}

static plumb_error *add_file(arena *pool, pipe_config *config, const char *path)
{
    blob *file;
    json *documents;
    if (path_has_extension(path, ".toml"))
        return error_refused("only the Python package reads TOML; give the same keys as YAML");
    TRY(blob_open(path, &file));
    plumb_error *err = yaml_parse(pool, blob_span(file), &documents);
    blob_free(file);
    TRY(err);
    if (documents->count != 1 || documents->first->type != JSON_OBJECT)
        return error_refused(
            "it must be one mapping, of keys to values and of nodes to their keys");
    return add_table(pool, config, NULL, documents->first);
}

/* A file that has [rec.2] reads the same with and without an empty [rec]. It is meant if a `next`
 * names it. */
static plumb_error *add_parents(arena *pool, pipe_config *config)
{
    name_map named = {0};
    name_list names;
    for (size_t i = 0; i < config->nodes.count; i++) {
        const char *next = options_get(&config->nodes.items[i].own, "next");
        TRY(setting_split(pool, next ? next : "", ',', &names));
        for (size_t k = 0; next && k < names.count; k++)
            TRY(map_set(pool, &named, names.items[k], 0));
    }
    for (size_t i = 0; i < config->nodes.count; i++) {
        const char *parent;
        TRY(setting_part(pool, config->nodes.items[i].name, '.', 0, &parent));
        if (map_has(&named, parent) && !map_has(&config->places, parent))
            TRY(add_node(pool, config, parent));
    }
    return NULL;
}

plumb_error *pipe_config_read(arena *pool, const plumb_pipe_options *options, pipe_config *out)
{
    *out = (pipe_config){0};
    if (options->file)
        TRY(plumb_error_wrap(add_file(pool, out, options->file), "reading %s", options->file));
    for (size_t i = 0; i < options->setting_count; i++)
        TRY(add_setting(pool, out, options->settings[i]));
    TRY(add_parents(pool, out));
    if (!out->nodes.count && !out->defaults.count)
        return error_refused("the configuration is empty; give at least a `backend`");
    if (!out->nodes.count) {
        TRY(add_node(pool, out, "default"));
        out->unnamed = true;
        out->nodes.items->own = out->defaults;
        out->defaults = (option_list){0};
    }
    for (size_t i = 0; i < out->nodes.count; i++) {
        node_config *node = &out->nodes.items[i];
        TRY(options_update(pool, &node->all, &out->defaults));
        TRY(options_update(pool, &node->all, &node->own));
    }
    return NULL;
}
