/* The tensors that a load sends, and those that should come back. */
#ifndef MEASURE_SAMPLES_H
#define MEASURE_SAMPLES_H

#include "graph/model.h"
#include "measure/schedule.h"
#include "measure/target.h"
#include "plumb/bench.h"

typedef LIST(plumb_tensors *) tensors_list;

/* Each has the shapes of a whole request or reply. */
typedef struct {
    tensors_list inputs;
    tensors_list outputs; /* From validation_data: one for each, or none. */
    gap_list times;       /* Likewise, from `timestamp`, in seconds. */
} sample_set;

typedef struct {
    arena *pool;
    const target *to;
    const plumb_request_options *options;
    const plumb_model *graph; /* May be NULL. */
    const plumb_observer *observer;
} sample_source;

/* samples.c */
/* With one row each, where the model takes batches. */
plumb_error *samples_make(const sample_source *from, sample_set *out);
/* Requests of `rows` samples each, taken in turn. */
plumb_error *samples_batch(arena *pool, const target *to, const sample_set *single, size_t rows,
                           sample_set *out);
/* The rows of several tensors as one. The arena owns it. */
plumb_error *tensors_stack(arena *pool, const tensors_list *all, size_t first, size_t rows,
                           plumb_tensors **out);
/* A port's shape for one sample. What neither `given`, which may be NULL, nor the options say stays
 * at -1. */
plumb_error *sample_shape(const sample_source *from, const wire_tensor *port, const int_list *given,
                          int_list *out);

/* Whether the model has an input that it is for. */
bool shape_is_known(const target *to, const plumb_input_shape *shape);
/* Takes a server's refusal, and where the inputs were made up adds how to give real ones. */
plumb_error *samples_explain(const plumb_request_options *options, plumb_error *err);

/* input_data.c: adds the samples of one of perf_analyzer's files or folders, or of an image. */
plumb_error *input_data_read(const sample_source *from, const char *path, sample_set *out);

#endif
