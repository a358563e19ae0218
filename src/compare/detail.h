/* A closer look at a pair, for what the first pass does not give. */
#ifndef COMPARE_DETAIL_H
#define COMPARE_DETAIL_H

#include "compare/pair.h"

/* Bin 0 counts absolute errors of 0, and the last those that are not finite. Between them bin i
 * ends at 10^(i + LOWEST_DECADE), except that the first and the last of them are open. */
enum { LOWEST_DECADE = -13, ERROR_BINS = 22, LISTED_MISMATCHES = 32 };

typedef struct {
    /* The mismatch with the largest absolute error, or if there is none, any element with it. */
    size_t worst;
    bool worst_mismatches;
    double worst_abs, worst_rel;
    double max_ulps; /* In the coarser of the two types; for integers, the difference. */
    size_t bins[ERROR_BINS];
    size_t listed, mismatches[LISTED_MISMATCHES]; /* The first positions. */
} diff_detail;

plumb_error *pair_detail(const tensor_pair *pair, diff_detail *out);

enum { HEATMAP_SIDE = 64 };

/* The largest absolute error in each cell, with NaN as infinity. Columns span the last axis that
 * is longer than 1, and rows all the axes before it. */
typedef struct {
    size_t rows, columns;
    size_t tensor_rows, tensor_columns;
    float cells[HEATMAP_SIDE][HEATMAP_SIDE];
} diff_heatmap;

plumb_error *pair_heatmap(const tensor_pair *pair, diff_heatmap *out);

#endif
