/* The graph that a runtime is given. */
#ifndef GRAPH_LIGHT_H
#define GRAPH_LIGHT_H

#include "graph/model.h"

/* A graph whose large weights point back into the files that they were loaded from. */
typedef struct {
    span graph;
    const char *data_dir;
    const char *path; /* Only if staged. */
} light_graph;

/* `staged` also makes a private folder that holds the graph as a file, with links to its data or
 * copies of it. The arena owns it all. */
plumb_error *model_light_graph(arena *pool, const plumb_model *model, bool staged,
                               light_graph *out);

#endif
