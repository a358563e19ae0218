/* The flags that say how precision is lowered. */
#ifndef CLI_PRECISION_FLAGS_H
#define CLI_PRECISION_FLAGS_H

#include "cli/args.h"
#include "passes/passes.h"

/* The last is of those that are refused, since they are for TensorRT's builder. */
extern const flag_group lowering_flags, calibration_flags, refused_building_flags;

/* The type is PLUMB_UNDEFINED if no flag gives one. Without `layers`, --layer-precisions is left to
 * the caller. */
plumb_error *read_lowering(arguments *args, plumb_precision_options *out, precisions *layers);

#endif
