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
PLUMB_API void plumb_model_free(plumb_model *model);

typedef struct {
    size_t size;
    /* A file name, beside the model, for the large weights. Without one they stay inside the
     * model, unless that would pass protobuf's 2 GB: then they go to MODEL.data. */
    const char *external_data;
    size_t external_min_bytes; /* Smaller weights stay inside. Default: 1024. */
    bool file_per_weight;      /* EXTERNAL_DATA.0, EXTERNAL_DATA.1 and so on. */
} plumb_save_options;

/* Fields that Plumb does not know are kept. `path` may be the file the model came from. */
PLUMB_API plumb_error *plumb_model_save(const plumb_model *model, const char *path,
                                        const plumb_save_options *options);

/* The inputs that must be fed (initializers are not among them), and the outputs. Borrowed until
 * the model is changed or freed. */
PLUMB_API plumb_names plumb_model_inputs(const plumb_model *model);
PLUMB_API plumb_names plumb_model_outputs(const plumb_model *model);
/* An initializer of the main graph; a sparse one is made dense. The caller owns *out. */
PLUMB_API plumb_error *plumb_model_weight(const plumb_model *model, const char *name,
                                          plumb_tensor **out);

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
