/* A model in memory. */
#ifndef GRAPH_MODEL_H
#define GRAPH_MODEL_H

#include "base/map.h"
#include "format/engine_file.h"
#include "graph/onnx.h"
#include "plumb/model.h"
#include "tensor/data.h"

struct plumb_model {
    arena pool;
    atomic_size_t references;
    plumb_model *origin; /* What it was copied from, and shares names and weights with. */
    const char *path;    /* As it was given. */
    weight_file file;
    onnx_model *proto;
    LIST(onnx_tensor *) tensors; /* Every one, wherever it stands. */
    value_list inputs;           /* Those that must be fed. */
    name_list input_names, output_names;
    name_list declared_outputs; /* The file's own, whatever has been marked since. */
    /* Every value of the main graph, and its most telling declaration or NULL. */
    name_list value_names;
    value_list declarations;
    name_map value_places, input_places;
    const engine_record *engine;     /* If it, or its origin, was loaded from an engine file. */
    const struct graphdef *graphdef; /* If it is TensorFlow's: see graph/graphdef.h. */
    bool is_as_given;                /* It is a copy only so that the caller's stays unmarked. */
    name_list inner_marks; /* Values inside If, Loop and Scan bodies that are to be shown. */
};

/* Loads a model that the arena frees. */
plumb_error *model_load_in(arena *pool, const char *path, const plumb_model_options *options,
                           plumb_model **out);
/* Hands the caller's model to the arena. */
plumb_error *model_keep(arena *pool, plumb_model *model);
/* A model that can be changed without changing `model`, and may outlive it. No weight is copied.
 * `proto` stands in for the model's own, and may share parts with it. The caller owns *out. */
plumb_error *model_copy(const plumb_model *model, const onnx_model *proto, plumb_model **out);
plumb_error *model_copy_in(arena *pool, const plumb_model *model, plumb_model **out);
/* For a pb_decoder whose context is the model: adds each tensor to `tensors`. */
plumb_error *model_note_tensor(void *context, const pb_schema *schema, void *message);
/* Brings the lists of names up to date after the main graph has been changed. */
plumb_error *model_index(plumb_model *model);
/* The same as model_load_in, for plumb_data_load. */
plumb_error *data_load_in(arena *pool, const char *path, plumb_data_kind wanted, plumb_data **out);
/* NULL if the main graph declares no such value. */
onnx_value *model_declaration(const plumb_model *model, const char *name);
/* NULL if it has no input of that name that must be fed. */
onnx_value *model_fed_input(const plumb_model *model, const char *name);
/* Whether a file is the model's own, or holds its weights. */
bool model_uses_file(const plumb_model *model, const char *path);
/* Refuses an engine's name for an ONNX file. */
plumb_error *check_model_name(const char *path);

/* Each file of its external data: the key is what the model calls it, and the value its real path.
 */
plumb_error *model_data_files(arena *pool, const plumb_model *model, option_list *out);
/* Copies a model's file and its external data into a folder that goes when the arena is freed. A
 * model that was loaded from there is safe from whoever overwrites the originals, which are added
 * to `files`. */
plumb_error *model_snapshot(arena *pool, const char *path, name_list *files, const char **out);

/* Maps the external data of every tensor. `folder` is NULL for the model's own. */
plumb_error *model_open_external_data(plumb_model *model, const char *folder);
plumb_error *weight_file_open(arena *pool, const char *path, weight_file *out);

/* A view if the data is raw, and else a decoded copy. The caller owns *out. */
plumb_error *onnx_tensor_value(const onnx_tensor *tensor, plumb_tensor **out);
plumb_error *onnx_sparse_value(const onnx_sparse *sparse, plumb_tensor **out);
/* The bytes that its type and shape call for, or 0 if those are not valid or it holds strings. */
size_t onnx_tensor_size(const onnx_tensor *tensor);

#endif
