/* Which values an input may take, read from what the graph does with it. */
#ifndef VERIFY_RANGES_H
#define VERIFY_RANGES_H

#include "ops/infer.h"

typedef struct {
    double low, high; /* Infinite where nothing limits it. */
    bool is_mask;
} input_range;

/* One for each slot. */
plumb_error *ranges_infer(arena *pool, const inference *found, input_range **out);

#endif
