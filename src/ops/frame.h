/* A value for each slot of a program, and calls made from them. Inference and running both use it.
 */
#ifndef OPS_FRAME_H
#define OPS_FRAME_H

#include "ops/program.h"

typedef struct {
    const op_program *program;
    arena *pool;
    op_value *values;
    dim_table dims;
} op_frame;

/* The arena releases the values. */
plumb_error *frame_open(arena *pool, const op_program *program, op_frame *out);
/* Takes over the value, and leaves its type behind. Accepts a NULL slot. */
void frame_put(op_frame *frame, const op_slot *slot, op_value *value);
/* The arena keeps whatever a string of it needs. */
plumb_error *weight_value(arena *pool, const onnx_tensor *weight, const onnx_sparse *sparse,
                          op_value *out);
/* The type and shape alone, which are there even where the data is not. */
op_value weight_type(const onnx_tensor *weight, const onnx_sparse *sparse);

/* Gathers a step's inputs. `scratch` releases them, and the outputs that stay in the call. */
plumb_error *frame_call(op_frame *frame, const op_step *step, arena *scratch, op_call *out);
/* Takes err, and adds the types and shapes of the call's inputs to its message. */
plumb_error *call_error(plumb_error *err, const op_call *c);

#endif
