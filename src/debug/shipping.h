/* Models that travel without their weights. Those go into shared files, each weight once, whichever
 * part or candidate it comes in. */
#ifndef DEBUG_SHIPPING_H
#define DEBUG_SHIPPING_H

#include <pthread.h>

#include "graph/model.h"
#include "verify/cluster_file.h"

typedef struct {
    const char *file;
    uint64_t offset, size;
} shipped_weight;

/* Threads may share one. */
typedef struct {
    arena pool;
    pthread_mutex_t lock;
    const char *folder;
    size_t files;
    LIST(shipped_weight) weights;
    name_map places; /* By what a weight holds. */
} weight_depot;

/* Puts a model into a file, and adds the files that it needs to `shared`. */
plumb_error *ship_model(weight_depot *depot, const plumb_model *model, cluster_file *file,
                        name_list *shared);
/* The file's arena owns the model, which is NULL if it has none. */
plumb_error *receive_model(cluster_file *file, const char *shared_dir, plumb_model **out);

#endif
