/* A run on the reference that is watched, node by node. */
#ifndef DEBUG_WATCH_H
#define DEBUG_WATCH_H

#include "ops/interpret.h"
#include "runner/runner.h"

/* Sees a call before and after it is computed. The frame holds the values so far. */
typedef plumb_error *watcher(void *context, op_frame *frame, op_call *c, bool after);

/* Runs the steps that are marked live. ONNX Runtime computes those that have no kernel. With
 * `outputs`, nothing is rounded, and those are filled. */
plumb_error *run_watched(const op_program *program, const plumb_tensors *inputs,
                         const plumb_runner_options *options, watcher *watch, void *context,
                         plumb_tensors *outputs);

#endif
