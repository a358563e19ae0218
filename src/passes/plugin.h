/* Parts of a model that one custom node is to replace, and the config.yaml that lists them. */
#ifndef PASSES_PLUGIN_H
#define PASSES_PLUGIN_H

#include "base/buffer.h"
#include "graph/model.h"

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

/* Matches FOLDER/NAME/pattern.onnx for each NAME, or for those that are included or not excluded.
 */
plumb_error *plugins_match(arena *pool, const plumb_model *model, const char *folder,
                           plumb_names include, plumb_names exclude, plugin_list *out);
/* Leaves out a plug-in that has no instance. */
void plugins_write(const plugin_list *plugins, buffer *out);
plumb_error *plugins_read(arena *pool, const char *path, plugin_list *out);
/* The caller owns *out. */
plumb_error *plugins_replace(const plumb_model *model, const plugin_list *plugins,
                             plumb_model **out);

#endif
