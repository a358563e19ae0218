/* ONNX models. */
#ifndef PLUMB_MODEL_H
#define PLUMB_MODEL_H

#include "plumb/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A loaded model maps its file; its weights are views into that mapping.
 * Any number of threads may read one model. */
typedef struct plumb_model plumb_model;

typedef struct {
    size_t size;
    const char *data_dir; /* Where external data lives. Default: beside the model. */
    bool skip_weights;    /* Leave external data unopened. */
} plumb_model_options;

/* The caller owns *out, which is NULL on failure. */
PLUMB_API plumb_error *plumb_model_load(const char *path, const plumb_model_options *options,
                                        plumb_model **out);
/* The same for a file's content, which is copied. External data needs options->data_dir. */
PLUMB_API plumb_error *plumb_model_load_bytes(const void *data, size_t size,
                                              const plumb_model_options *options,
                                              plumb_model **out);
/* A model whose outputs can be marked without changing `model`, and which may outlive it. The two
 * share their weights. The caller owns *out. */
PLUMB_API plumb_error *plumb_model_copy(const plumb_model *model, plumb_model **out);
PLUMB_API void plumb_model_free(plumb_model *model);
/* What messages call it: the path that it, or the model it was made from, was loaded by, or
 * "<model in memory>". Borrowed. */
PLUMB_API const char *plumb_model_name(const plumb_model *model);

typedef struct {
    size_t size;
    /* A file name, beside the model, for the large weights. Without one they stay inside the
     * model, unless that would pass protobuf's 2 GB: then they go to MODEL.data. */
    const char *external_data;
    size_t external_min_bytes; /* Smaller weights stay inside. Default: 1024. */
    bool file_per_weight;      /* EXTERNAL_DATA.0, EXTERNAL_DATA.1 and so on. */
} plumb_save_options;

/* Writes ONNX, and keeps fields that Plumb does not know. `path` may be the file the model came
 * from, unless that is an engine. A name that ends in .plumb is refused: see plumb_engine_save. */
PLUMB_API plumb_error *plumb_model_save(const plumb_model *model, const char *path,
                                        const plumb_save_options *options);
/* The model with all its weights inside, which past protobuf's 2 GB is an error. Sets *size, and
 * fills `data` unless that is NULL. */
PLUMB_API plumb_error *plumb_model_save_bytes(const plumb_model *model, void *data, size_t capacity,
                                              size_t *size);

/* The inputs that must be fed (initializers are not among them), and the outputs. Borrowed until
 * the model is changed or freed. */
PLUMB_API plumb_names plumb_model_inputs(const plumb_model *model);
PLUMB_API plumb_names plumb_model_outputs(const plumb_model *model);
/* An initializer of the main graph; a sparse one is made dense. The caller owns *out. */
PLUMB_API plumb_error *plumb_model_weight(const plumb_model *model, const char *name,
                                          plumb_tensor **out);

/* An input or an output, as the model declares it. */
typedef struct {
    const char *name;
    plumb_dtype dtype; /* PLUMB_UNDEFINED if none is declared, and for a map. */
    bool is_sequence;  /* The type and the shape are then those of its tensors. */
    bool has_shape;
    size_t rank;
    const int64_t *dims;        /* -1 for one that is open, */
    const char *const *symbols; /* whose name is here, or else NULL. */
} plumb_declaration;

/* ONNX's metadata_props: a value for each key. */
typedef struct {
    plumb_names keys, values;
} plumb_metadata;

typedef struct {
    const char *name, *op;
    const char *domain;          /* "" for ONNX's own. */
    plumb_names inputs, outputs; /* "" stands for one that is left out. */
    plumb_metadata metadata;
} plumb_node;

typedef struct {
    const char *domain; /* "" for ONNX's own. */
    int64_t version;
} plumb_opset;

/* What a model's main graph holds. Only Plumb makes one, and may add fields at its end. */
typedef struct {
    const plumb_declaration *inputs, *outputs; /* Initializers are no inputs. */
    size_t input_count, output_count;
    const plumb_node *nodes; /* In the file's order. */
    size_t node_count;
    const plumb_opset *opsets;
    size_t opset_count;
    plumb_names weights;
    plumb_metadata metadata;
    const char *producer, *producer_version;
} plumb_outline;

/* The caller owns *out, which stays valid when the model is changed or freed. */
PLUMB_API plumb_error *plumb_model_outline(const plumb_model *model, plumb_outline **out);
PLUMB_API void plumb_outline_free(plumb_outline *outline);

typedef struct {
    size_t size;
    bool all;            /* Every output of every node of the main graph but Constant. */
    plumb_names names;   /* Otherwise these, or with none the model's present outputs. */
    plumb_names exclude; /* Taken out afterwards. */
} plumb_marks;

/* Replaces the model's outputs. An unknown name is an error, and changes nothing. A name inside an
 * If, Loop or Scan body is given only by the runner "ref". */
PLUMB_API plumb_error *plumb_model_mark_outputs(plumb_model *model, const plumb_marks *marks);

#ifdef __cplusplus
}
#endif

#endif
