/* Parts of a model that one custom node is to replace, and the config.yaml that lists them. */
#ifndef PASSES_PLUGIN_H
#define PASSES_PLUGIN_H

#include "base/buffer.h"
#include "graph/model.h"
#include "plumb/plugin.h"

/* As node_set_words takes it. */
typedef struct {
    const char *name;
    name_list words;
    bool is_list, as_text;
} plugin_attribute;

typedef struct {
    name_list inputs, outputs;
    LIST(plugin_attribute) attributes;
} plugin_instance;

typedef struct {
    const char *name, *op, *domain;
    LIST(plugin_instance) instances;
} plugin;

typedef LIST(plugin) plugin_list;

struct plumb_plugins {
    arena pool;
    plugin_list list;
};

/* Makes a set that `fill` fills. The caller owns *out, which is NULL on failure. */
plumb_error *plugins_new(plumb_error *(*fill)(arena *pool, const void *source, plugin_list *out),
                         const void *source, plumb_plugins **out);
size_t plugins_instance_count(const plumb_plugins *plugins);

#endif
