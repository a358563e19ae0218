/* All that is needed to load one model: its requests, ready for the wire, and their answers. */
#ifndef MEASURE_WORKLOAD_H
#define MEASURE_WORKLOAD_H

#include "measure/samples.h"
#include "runner/runner.h"

/* A request's body, and over HTTP the size of its JSON. */
typedef struct {
    span body;
    size_t json_size;
} payload;

typedef struct {
    const target *to;
    const plumb_request_options *options;
    size_t rows;
    sample_set requests;
    payload *payloads;              /* One for each, unless they go by VIA_CALL. */
    const plumb_criteria *criteria; /* NULL unless replies are checked. */
    bool is_flat; /* The expected outputs come from JSON, which need not give their shapes. */
} workload;

/* payload.c. Regions of shared memory last until the arena is freed, which the target must too. */
plumb_error *payloads_make(arena *pool, workload *w);

/* expect.c. These two fill in the outputs of the samples. */
plumb_error *expect_of_runner(arena *pool, const runner_registry *registry, const char *spec,
                              const plumb_model *graph, const plumb_runner_options *options,
                              sample_set *samples);
plumb_error *expect_of_server(arena *pool, const target *to, sample_set *samples);
/* What rounding explains, or with `lowered_to` what that type does. `graph` may be NULL. */
plumb_error *expect_criteria(arena *pool, const tensors_list *outputs, const plumb_model *graph,
                             plumb_dtype lowered_to, const plumb_criteria **out);
/* Adds to `fault` what is wrong with the outputs, if anything is. */
plumb_error *expect_compare(const plumb_tensors *given, const plumb_tensors *expected,
                            const plumb_criteria *criteria, bool is_flat, buffer *fault);

#endif
