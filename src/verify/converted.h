/* Making a TensorFlow graph comparable with the ONNX model that it was converted to. */
#ifndef VERIFY_CONVERTED_H
#define VERIFY_CONVERTED_H

#include "graph/model.h"
#include "tensor/data.h"

/* Whether tf2onnx wrote it. */
bool model_is_converted(const plumb_model *model);
/* A graph lists no outputs, so it also takes as such those of its conversion that it has. */
plumb_error *converted_lend_outputs(arena *pool, const plumb_model *converted, plumb_model *graph);
/* Marks one of the two. It skips the names that only the other has, and if those are all, it gives
 * the outputs that the converter renamed. */
plumb_error *converted_mark(arena *pool, plumb_model *model, const plumb_model *other,
                            const plumb_marks *marks);

typedef struct {
    const data_series *series;
    const plumb_model *model; /* NULL if it is not known what computed the series. */
} converted_side;

typedef struct {
    converted_side graph;
    bool all_marked, exact_names;
    const plumb_observer *observer;
} conversion;

/* Adds a copy of `own` to `out`, in which
 * - outputs have the graph's names, if the graph is known. One that either side lacks is an error.
 * - inner tensors have their channels last again, wherever that fits the graph's better. A
 *   converter moves them to the front and keeps the name. Outputs keep their layout. */
plumb_error *converted_align(const conversion *c, converted_side own, plumb_data *out);

#endif
