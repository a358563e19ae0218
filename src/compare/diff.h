/* The verdict on two tensors. */
#ifndef COMPARE_DIFF_H
#define COMPARE_DIFF_H

#include "compare/criteria.h"
#include "compare/detail.h"
#include "compare/ranking.h"

typedef enum {
    DIFF_VALUES,
    DIFF_RANKINGS,
    DIFF_STRINGS,
    DIFF_SHAPES, /* They differ, so no element was compared. */
    DIFF_TYPES,  /* Numbers against strings, or real against complex. */
} diff_kind;

enum { FAILED_TOLERANCE = 1, FAILED_COSINE = 2, FAILED_SNR = 4, FAILED_ULPS = 8 };

typedef struct {
    const char *name; /* For errors. */
    diff_kind kind;
    match_rules rules;
    tensor_pair pair; /* As compared: after top-K, or fitting the shape. */
    enum { FIT_NONE, FIT_RESHAPED, FIT_TRANSPOSED } fit;
    plumb_diff figures;
    /* For DIFF_VALUES. */
    bool judged; /* On a device. */
    unsigned failed;
    double stat_abs, stat_rel; /* The chosen statistic; elementwise, the maxima. */
    diff_detail *detail;       /* NULL until it is needed. */
    double mean_square;        /* Of b. */
    /* For DIFF_RANKINGS, and without the rows for DIFF_STRINGS. */
    ranking_diff ranking;
    /* With top-K: how many values it chose from in a and in b, and the NaNs in both. */
    int64_t candidates[2];
    size_t ranked_nans;
} tensor_diff;

/* Settles what needs no pass over the values. The arena keeps the tensors. */
plumb_error *diff_prepare(arena *pool, const char *name, const plumb_tensor *a,
                          const plumb_tensor *b, const match_rules *rules, tensor_diff *out);
/* Completes prepared diffs, sharing the threads among all of them. The figures do not depend on
 * how many threads there are. */
plumb_error *diffs_run(arena *pool, tensor_diff *const *diffs, size_t count,
                       const plumb_observer *observer, const volatile int *stop);
/* Integers of 32 and 64 bits are ids, indices and counts, for which a near miss is a miss. */
bool tensors_hold_ids(const plumb_tensor *a, const plumb_tensor *b);
/* For such tensors, holds each element to the absolute tolerance, whatever else the rules say. */
void rules_pin_ids(match_rules *rules, const plumb_tensor *a, const plumb_tensor *b);
/* plumb_tensor_compare under such rules. */
plumb_error *tensor_compare_strictly(const plumb_tensor *a, const plumb_tensor *b,
                                     const plumb_criteria *criteria, const char *name,
                                     plumb_diff *out);

/* Whether top-K had one value to choose from, and so cannot fail. */
bool diff_has_no_choice(const tensor_diff *diff);
__attribute__((returns_nonnull)) plumb_error *error_no_choice(void);
/* Fills diff->detail, for DIFF_VALUES. */
plumb_error *diff_add_detail(arena *pool, tensor_diff *diff);

#endif
