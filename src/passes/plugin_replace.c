/* Putting one node in the place of each instance of a plug-in. */
#include "passes/insert.h"
#include "passes/plugin.h"

static plumb_error *replace_instance(editor *e, const plugin *each, size_t index)
{
    const plugin_instance *instance = &each->instances.items[index];
    plumb_insert_options options = {sizeof options,
                                    each->op,
                                    each->domain,
                                    NULL,
                                    names_of(&instance->inputs),
                                    names_of(&instance->outputs)};
    onnx_node *node;
    TRY(editor_insert(e, &options, &node));
    TRY(editor_name_node(e, node, each->op));
    for (size_t a = 0; a < instance->attributes.count; a++) {
        const plugin_attribute *attribute = &instance->attributes.items[a];
        TRY(node_set_words(e->model, node, attribute->name, names_of(&attribute->words),
                           attribute->is_list, attribute->as_text));
    }
    return NULL;
}

static plumb_error *replace(editor *e, const void *context)
{
    const plugin_list *plugins = context;
    for (size_t p = 0; p < plugins->count; p++)
        for (size_t i = 0; i < plugins->items[p].instances.count; i++)
            TRY(plumb_error_wrap(replace_instance(e, &plugins->items[p], i), "instance %zu of %s",
                                 i, plugins->items[p].op));
    return editor_finish_inserting(e, NULL);
}

plumb_error *plumb_plugins_replace(const plumb_model *model, const plumb_plugins *plugins,
                                   plumb_model **out)
{
    *out = NULL;
    if (!plugins_instance_count(plugins))
        return error_invalid("no plug-in has an instance, so there is nothing to replace");
    return edit_copy(model, replace, &plugins->list, out);
}
