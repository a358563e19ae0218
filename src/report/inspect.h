/* Showing what a model or a data file holds, in the words that Polygraphy uses. */
#ifndef REPORT_INSPECT_H
#define REPORT_INSPECT_H

#include "graph/model.h"
#include "report/page.h"

typedef struct {
    bool layers, attributes, weights;
} model_view;

plumb_error *inspect_model(const plumb_model *model, const model_view *view, page *out);

typedef struct {
    bool all_iterations, values, histogram;
    size_t edge_items; /* Shown at each end of a long axis. */
    size_t line_width;
} data_view;

plumb_error *inspect_data(const plumb_data *data, const data_view *view, page *out);

/* Nested lists, as NumPy prints them. */
plumb_error *show_values(const plumb_tensor *tensor, size_t indent, size_t edge_items,
                         size_t line_width, page *out);
/* "name [dtype=float32, shape=(2, 3)]". */
void add_tensor_label(buffer *out, const char *name, plumb_dtype dtype, int rank,
                      const int64_t *dims);

#endif
