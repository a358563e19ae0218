/* What the two halves of making inputs share: the shape and the range that each input gets. */
#ifndef VERIFY_GENERATE_H
#define VERIFY_GENERATE_H

#include "ops/infer.h"
#include "plumb/inputs.h"
#include "verify/carry.h"

typedef struct {
    const char *name;
    const onnx_shape *declared; /* NULL if not even the rank is. */
    plumb_dtype dtype;
    bool in_sequence, by_wildcard, has_own_range, is_mask;
    int rank;
    int64_t dims[PLUMB_MAX_RANK]; /* -1 while open. */
    uint64_t guessed;             /* A bit for each size that is not the model's or the user's. */
    const int64_t *values;        /* Those of a shape tensor, which draws nothing. */
    long double low, high;
} generated_input;

typedef struct {
    arena pool;
    plumb_input_options options;
    const plumb_model *model;
    bool varied; /* Open sizes are to differ from 1, and from each other, where the model allows. */
    generated_input *inputs;
    name_map symbol_sizes;
    op_program *program; /* Only if the graph is read. */
    carry_list carried;
} generator;

/* NULL for a size that is shared with no other. */
const char *input_symbol(const generated_input *input, int axis);
/* Chooses the sizes that are still open. */
plumb_error *generator_close_sizes(generator *g);
/* Replaces the ranges that the user has not named by those that the graph allows. */
plumb_error *generator_read_ranges(generator *g);
/* Sizes what follows a growing cache, such as a mask. With `next`, the cache grows first. */
plumb_error *generator_follow_cache(generator *g, bool next);

#endif
