/* The flags for the runners that build an engine. */
#ifndef CLI_BUILDER_FLAGS_H
#define CLI_BUILDER_FLAGS_H

#include "base/buffer.h"
#include "cli/args.h"
#include "engine/naming.h"

/* The second is for commands that lack the flags of `convert` for precision. */
extern const flag_group profile_flags, built_precision_flags, builder_flags, tensorrt_flags;

/* Add to a spec the keys that the flags stand for. */
plumb_error *add_engine_keys(arguments *args, buffer *spec);
plumb_error *add_tensorrt_keys(arguments *args, buffer *spec);
/* Refuses the flags that none of the named runners would use. */
plumb_error *check_builder_flags(arguments *args, size_t engines, bool tensorrt);
/* The smallest shapes of the profile that is to run. */
plumb_error *smallest_shapes(arguments *args, plumb_names *out);

#endif
