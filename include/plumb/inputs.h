/* Making inputs for a model, or fitting given ones to it. */
#ifndef PLUMB_INPUTS_H
#define PLUMB_INPUTS_H

#include "plumb/data.h"
#include "plumb/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name; /* May hold shell wildcards; the last match wins. NULL matches all. */
    int rank;
    const int64_t *dims; /* A negative one is left open. */
} plumb_input_shape;

typedef struct {
    const char *name;      /* NULL sets the default, which is otherwise 0 to 1. */
    long double low, high; /* Wide enough to hold any 64-bit integer. */
} plumb_input_range;

typedef struct {
    size_t size;
    size_t iterations; /* Default: 1. */
    bool has_seed;     /* Default seed: 1. */
    uint32_t seed;
    const plumb_input_shape *shapes;
    size_t shape_count;
    const plumb_input_range *ranges;
    size_t range_count;
    /* When set, the range of every integer or floating-point input, whatever `ranges` says. */
    const plumb_input_range *int_range, *float_range;
    const plumb_observer *observer;
    /* Read ranges from the graph, for inputs that have none under their own name, and where the
     * model refuses open sizes of 1, find others. */
    bool infer;
    /* OUTPUT:INPUT, with wildcards. A run feeds each such output to the next iteration, and inputs
     * are made to fit as a cache grows. */
    plumb_names carry;
    /* With no shapes, a model from an engine file gets the smallest of this profile. */
    size_t profile;
} plumb_input_options;

/* Draws the values that Polygraphy draws, bit for bit. Dimensions of one name get one size, and
 * those left open become 1. The caller owns *out. */
PLUMB_API plumb_error *plumb_inputs_generate(const plumb_model *model,
                                             const plumb_input_options *options, plumb_data **out);

/* Gives each of the model's inputs its tensor from `given`, renamed, cast, transposed or reshaped
 * where that is needed and loses nothing but rounding, each with a warning. The caller owns *out.
 */
PLUMB_API plumb_error *plumb_inputs_fit(const plumb_model *model, const plumb_data *given,
                                        const plumb_observer *observer, plumb_data **out);

#ifdef __cplusplus
}
#endif

#endif
