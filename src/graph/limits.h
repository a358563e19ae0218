/* The limits that every model is held to as it is loaded. docs/limits.md lists them. */
#ifndef GRAPH_LIMITS_H
#define GRAPH_LIMITS_H

#include "graph/onnx.h"

plumb_error *onnx_check_limits(const onnx_model *model);

#endif
