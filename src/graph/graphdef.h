/* TensorFlow's frozen graphs. One is read into ONNX's structures, so that it can be shown, fed and
 * marked as any model is: a Placeholder is an input, a Const an initializer, and a tensor is called
 * "node:index". Its operators stay TensorFlow's, so only TensorFlow can compute it. */
#ifndef GRAPH_GRAPHDEF_H
#define GRAPH_GRAPHDEF_H

#include "base/port.h"
#include "graph/model.h"

struct graphdef {
    int64_t producer;     /* The version of the format. 0 if it does not say. */
    const char *variable; /* A node that freezing would have made a constant, or NULL. */
    /* What TensorFlow cannot hand out: handles, and whatever is inside a loop or a branch. */
    name_map hidden;
};

bool graphdef_is_likely(span bytes);
/* Fills an empty model from its file. */
plumb_error *graphdef_read(plumb_model *model);

/* NULL unless the model is a TensorFlow graph. Then the error says how to convert it. */
plumb_error *model_require_onnx(const plumb_model *model);
/* What to do with one of TensorFlow's other kinds of file, or NULL if it is none of them. */
plumb_error *tensorflow_refuse_file(const char *path, span bytes);
plumb_error *tensorflow_refuse_folder(const char *path);

#endif
