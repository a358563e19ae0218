/* Inputs and results over several iterations, and the files that hold them. */
#ifndef PLUMB_DATA_H
#define PLUMB_DATA_H

#include "plumb/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A list of series, each a name and one set of tensors for every iteration. Inputs are one series;
 * results are one series for every runner. */
typedef struct plumb_data plumb_data;

typedef enum {
    PLUMB_DATA_ANY, /* Plain arrays, as numpy.savez writes them, serve as either. */
    PLUMB_DATA_INPUTS,
    PLUMB_DATA_RESULTS,
} plumb_data_kind;

PLUMB_API plumb_error *plumb_data_new(plumb_data_kind kind, plumb_data **out);
PLUMB_API void plumb_data_free(plumb_data *data);
PLUMB_API plumb_error *plumb_data_add_series(plumb_data *data, const char *name);
/* Adds an iteration to the last series, sharing the tensors. */
PLUMB_API plumb_error *plumb_data_add_iteration(plumb_data *data, const plumb_tensors *tensors);

PLUMB_API size_t plumb_data_series_count(const plumb_data *data);
PLUMB_API const char *plumb_data_series_name(const plumb_data *data, size_t series);
PLUMB_API size_t plumb_data_iteration_count(const plumb_data *data, size_t series);
/* Borrowed. NULL if either index is out of range. */
PLUMB_API const plumb_tensors *plumb_data_iteration(const plumb_data *data, size_t series,
                                                    size_t iteration);

/* Reads Polygraphy's JSON, .npz, .npy, .safetensors, a TensorProto .pb, or ONNX test_data_set
 * folders. Files are mapped, not copied. A file of the other kind than `wanted` is an error. */
PLUMB_API plumb_error *plumb_data_load(const char *path, plumb_data_kind wanted, plumb_data **out);
/* Writes .npz if the path ends so, and else Polygraphy's JSON. On failure the old file stays. */
PLUMB_API plumb_error *plumb_data_save(const plumb_data *data, const char *path);
/* Merges every series of `sources` by iteration into one series of inputs. Later names win. */
PLUMB_API plumb_error *plumb_data_to_inputs(const plumb_data *const *sources, size_t count,
                                            plumb_data **out);

#ifdef __cplusplus
}
#endif

#endif
