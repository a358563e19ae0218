/* What a lower precision would do to each node, from one pass in float32. */
#ifndef DEBUG_SURVEY_H
#define DEBUG_SURVEY_H

#include "debug/search.h"
#include "ops/program.h"

/* A node that can be lowered. */
typedef struct {
    const char *id; /* The name of its first output. */
    const char *node, *op;
    /* The rest is the survey's. */
    size_t depth;
    double least, most; /* The magnitudes of its results, leaving out zero. NaN if there is none. */
    double most_read;   /* Of what it computes from. */
    double faintest;    /* The least of the largest magnitudes of those tensors, each on its own. */
    double error;       /* Relative, of its results, if it alone were lowered. */
    double urgency;     /* Higher for a node that is more likely to need float32. */
    const char *reason, *detail;
} layer;

typedef struct {
    LIST(layer) list; /* In the graph's order. */
    name_map places;  /* By id. */
} layer_set;

/* Where the reference cannot run the model, it warns, and every layer is as urgent as the next. */
plumb_error *survey_layers(search *s, const plumb_model *model, const plumb_data *inputs,
                           plumb_dtype dtype, layer_set *layers);

#endif
