/* Sets of named tensors, and series of them. */
#ifndef TENSOR_DATA_H
#define TENSOR_DATA_H

#include "base/map.h"
#include "plumb/data.h"
#include "tensor/tensor.h"

struct plumb_tensors {
    arena pool;
    name_list names;
    LIST(plumb_tensor *) values;
    name_map places;
    double seconds; /* What the inference took. NaN if that is not known. */
};

typedef struct {
    const char *name;
    LIST(plumb_tensors *) iterations;
} data_series;

struct plumb_data {
    arena pool;
    plumb_data_kind kind;
    LIST(data_series) series;
};

/* New ones that the arena frees. */
plumb_error *tensors_new_in(arena *pool, plumb_tensors **out);
plumb_error *data_new_in(arena *pool, plumb_data_kind kind, plumb_data **out);
/* These hand what is the caller's to the arena. */
plumb_error *tensors_keep(arena *pool, plumb_tensors *tensors);
plumb_error *data_keep(arena *pool, plumb_data *data);

/* Adds a tensor, and takes over the caller's reference even on failure. A name that is there
 * already gets its position added, as in "y (3)", so that no tensor goes unseen. */
plumb_error *tensors_take(plumb_tensors *tensors, const char *name, plumb_tensor *tensor);
plumb_error *tensors_merge(plumb_tensors *into, const plumb_tensors *from);
/* Adds an empty iteration to the last series, and lends it to be filled. */
plumb_error *data_next_iteration(plumb_data *data, plumb_tensors **out);
/* Adds the iterations of `series` to the last series. */
plumb_error *data_extend(plumb_data *data, const data_series *series);

#endif
