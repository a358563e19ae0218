/* Writing down in a model what is known of its values. */
#ifndef PASSES_DECLARE_H
#define PASSES_DECLARE_H

#include "ops/infer.h"
#include "tensor/data.h"

/* *out is NULL where not even the type is known. `table` names the symbolic sizes, and may be NULL.
 */
plumb_error *type_of_value(plumb_model *model, const dim_table *table, const op_value *value,
                           onnx_type **out);

typedef enum {
    DECLARE_OUTPUTS, /* Only the main graph's outputs, and only what they lack. */
    DECLARE_MISSING, /* Every value. What is declared stays unless inference knows better. */
    DECLARE_AFRESH,  /* Every value. No shape that is declared counts, but for the inputs'. */
} declaring;

/* Infers the model, and declares the types and shapes that are found. */
plumb_error *model_declare(plumb_model *model, declaring how);
/* Gives each output that still lacks a type or a rank those of its tensor in `seen`. */
plumb_error *model_declare_seen(plumb_model *model, const plumb_tensors *seen);
/* Whether there is such an output. */
bool model_lacks_output_types(const plumb_model *model);

#endif
