/* Valid random graphs, each a function of its seed and the options. */
#ifndef DEBUG_FUZZ_GENERATE_H
#define DEBUG_FUZZ_GENERATE_H

#include "graph/model.h"

typedef struct {
    size_t nodes;   /* It gets from half as many to about as many. */
    name_map ops;   /* That it may have. */
    uint64_t types; /* A bit for each that an input or a result may have. */
} graph_options;

typedef struct {
    plumb_model *model;
    /* Every input and result of the main graph, in two iterations whose open sizes differ. All are
     * finite, and no integer has overflowed. */
    plumb_data *values;
    bool sized_by_data; /* It has a node such as NonZero, so rounding may change its shapes. */
} random_graph;

/* The operators that a graph can have, and the types. */
plumb_error *generated_ops(arena *pool, name_list *out);
uint64_t generated_types(void);

/* The arena owns the graph. PLUMB_INVALID if the options leave nothing to make one of. */
plumb_error *graph_generate(arena *pool, uint64_t seed, const graph_options *options,
                            random_graph *out);

#endif
