/* The model in an order. Its large weights go into shared files instead, each weight once,
 * whichever part or candidate it comes in. So they travel to a site once in a search, and not once
 * in a trial. */
#ifndef DEBUG_CLUSTER_SHARED_WEIGHTS_H
#define DEBUG_CLUSTER_SHARED_WEIGHTS_H

#include <pthread.h>

#include "graph/model.h"
#include "verify/cluster_file.h"

typedef struct {
    const char *file;
    uint64_t offset, size;
} shared_weight;

/* Threads may share one. */
typedef struct {
    arena pool;
    pthread_mutex_t lock;
    const char *folder;
    size_t files;
    LIST(shared_weight) weights;
    name_map places; /* By what a weight holds. */
} shared_weights;

/* Puts a model into an order, and adds the files that it needs to `shared`. */
plumb_error *order_put_model(shared_weights *all, const plumb_model *model, cluster_file *file,
                             name_list *shared);
/* The file's arena owns the model, which is NULL if it has none. */
plumb_error *order_get_model(cluster_file *file, const char *shared_dir, plumb_model **out);

#endif
