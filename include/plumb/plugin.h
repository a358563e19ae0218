/* Parts of a model that one custom node is to replace. docs/surgeon.md describes the patterns. */
#ifndef PLUMB_PLUGIN_H
#define PLUMB_PLUGIN_H

#include "plumb/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Plug-ins, each with its instances in one model. */
typedef struct plumb_plugins plumb_plugins;

typedef struct {
    size_t size;
    const char *folder;           /* Holds NAME/pattern.onnx for each plug-in. */
    plumb_names include, exclude; /* Only one of the two. */
} plumb_plugin_options;

/* The caller owns *out of both, which is NULL on failure. */
PLUMB_API plumb_error *plumb_plugins_match(const plumb_model *model,
                                           const plumb_plugin_options *options,
                                           plumb_plugins **out);
/* Reads Polygraphy's config.yaml. */
PLUMB_API plumb_error *plumb_plugins_load(const char *path, plumb_plugins **out);
/* Writes one, without the plug-ins that have no instance. */
PLUMB_API plumb_error *plumb_plugins_save(const plumb_plugins *plugins, const char *path);
/* A list of {name, op, domain, instances}, where an instance has inputs, outputs and attributes.
 * The caller frees *out with plumb_text_free. */
PLUMB_API plumb_error *plumb_plugins_to_json(const plumb_plugins *plugins, char **out);
PLUMB_API plumb_error *plumb_plugins_from_json(const char *text, plumb_plugins **out);
PLUMB_API void plumb_plugins_free(plumb_plugins *plugins);

/* Puts a node in the place of each instance. Having none is an error. The caller owns *out. */
PLUMB_API plumb_error *plumb_plugins_replace(const plumb_model *model, const plumb_plugins *plugins,
                                             plumb_model **out);

#ifdef __cplusplus
}
#endif

#endif
