/* Judging results that are at hand. */
#ifndef VERIFY_JUDGE_H
#define VERIFY_JUDGE_H

#include "graph/order.h"
#include "verify/result.h"

/* Fills a new result. `lone_run` lets one series pass with nothing to compare or check. */
plumb_error *judge_into(plumb_result *result, const plumb_data *results, const plumb_model *model,
                        const plumb_judge_options *options, bool lone_run);

/* What the files of the judge share. */
typedef struct {
    arena pool;
    plumb_result *result;
    const plumb_data *results;
    plumb_judge_options options;
    graph_order order;
    name_map rows, declared; /* The result's tensors, and the model's own outputs. */
    /* Of the pair that is being judged: for each tensor, 1 if any iteration could have failed it,
     * and else 0. */
    name_map tested;
    bool compared_values, ranked_one_value;
} judge;

/* The row of a tensor, which is added if it is new. */
plumb_error *judge_row(judge *j, const char *name, tensor_row **out);
/* Where a tensor stands in the graph. What no node computes comes last. */
size_t judge_rank(const judge *j, const char *name);
/* Compares one iteration of a pair, and adds what it finds to both. */
plumb_error *judge_iteration(judge *j, arena *scratch, size_t pair, size_t iteration);

#endif
