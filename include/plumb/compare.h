/* Judging one tensor against another. docs/comparison.md defines every figure. */
#ifndef PLUMB_COMPARE_H
#define PLUMB_COMPARE_H

#include "plumb/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PLUMB_STAT_ELEMWISE,
    PLUMB_STAT_MAX,
    PLUMB_STAT_MEAN,
    PLUMB_STAT_MEDIAN,
    PLUMB_STAT_QUANTILE,
} plumb_stat;

typedef enum {
    PLUMB_ATOL,     /* Default: 1e-5. */
    PLUMB_RTOL,     /* Default: 1e-5. */
    PLUMB_STAT,     /* A plumb_stat. Default: elementwise. */
    PLUMB_QUANTILE, /* Default: 0.99. */
    /* Setting any of these three replaces the tolerance check, unless one of the first three
     * settings is set for that output too. Then all must hold. */
    PLUMB_MIN_COSINE,
    PLUMB_MIN_SNR_DB,
    PLUMB_MAX_ULPS,
    PLUMB_TOP_K,            /* Compare the indices of the K largest values. */
    PLUMB_TOP_K_AXIS,       /* Default: -1. */
    PLUMB_COMPARE_INDICES,  /* 1: the values are rankings, which may be slightly out of order. */
    PLUMB_INDEX_TOLERANCE,  /* By how many places. Default: 0. */
    PLUMB_INFINITIES_EQUAL, /* 1: an infinity equals itself. */
    PLUMB_IGNORE_SHAPE,     /* 1: transpose or reshape the second tensor to fit the first. */
    PLUMB_NANS_EQUAL,       /* 1: NaN equals NaN. */
} plumb_setting;

/* What counts as a match, for each output. NULL stands for the defaults. */
typedef struct plumb_criteria plumb_criteria;

PLUMB_API plumb_error *plumb_criteria_new(plumb_criteria **out);
PLUMB_API void plumb_criteria_free(plumb_criteria *criteria);
/* With `output` NULL, for every output that has no such setting of its own. */
PLUMB_API plumb_error *plumb_criteria_set(plumb_criteria *criteria, const char *output,
                                          plumb_setting setting, double value);

/* Figures that were not computed, or are not defined, are NaN. */
typedef struct {
    size_t size;
    bool passed;
    size_t count;      /* Elements compared. */
    size_t mismatches; /* Elements outside both tolerances. */
    size_t non_finite; /* Places where either tensor holds NaN or an infinity. */
    double max_abs_diff, max_rel_diff;
    double mean_abs_diff, mean_rel_diff;
    double cosine, snr_db;
    double passing_atol, passing_rtol; /* Raising either tolerance to this would meet it. */
} plumb_diff;

/* `b` is the reference: relative errors divide by it. `name` picks the criteria, and may be NULL.
 * Set out->size first: offsetof(plumb_diff, max_abs_diff) asks for the verdict and the counts
 * alone, which is faster. A mismatch is no error. */
PLUMB_API plumb_error *plumb_tensor_compare(const plumb_tensor *a, const plumb_tensor *b,
                                            const plumb_criteria *criteria, const char *name,
                                            plumb_diff *out);

#ifdef __cplusplus
}
#endif

#endif
