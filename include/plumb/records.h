/* Records of what was measured, and the order of measurements. docs/records.md is the guide. */
#ifndef PLUMB_RECORDS_H
#define PLUMB_RECORDS_H

#include "plumb/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { PLUMB_REDUCE_MAX, PLUMB_REDUCE_MEAN, PLUMB_REDUCE_SUM } plumb_reduction;

/* There is one of each, so they are compared by address. */
typedef struct {
    const char *tag;    /* Such as "perf_throughput". */
    const char *header; /* Such as "Throughput (infer/sec)". */
    bool higher_is_better;
    plumb_reduction aggregate; /* Over time. */
    plumb_reduction merge;     /* Over devices, or over models that run together. */
} plumb_record_type;

/* Ignores letter case. The error suggests a tag. */
PLUMB_API plumb_error *plumb_record_type_find(const char *tag, const plumb_record_type **out);

typedef struct {
    const plumb_record_type *type;
    double value;
    int64_t time_ns;    /* Since 1970, or 0. */
    const char *device; /* A GPU's UUID, or NULL. */
} plumb_record;

/* An aggregator: a list of records for each type, in the order of insertion. */
typedef struct plumb_records plumb_records;

typedef struct {
    const char *tag;
    double weight;
} plumb_objective;

/* Both bounds are included, and one that is absent is infinite. */
typedef struct {
    const char *tag;
    double min, max;
} plumb_constraint;

/* What is wanted of one model. */
typedef struct {
    size_t size;
    const plumb_objective *objectives; /* Default: throughput. */
    size_t objective_count;
    const plumb_constraint *constraints;
    size_t constraint_count;
    double weighting; /* Among models that run together. Default: 1. */
} plumb_goal;

/* Where a measurement stands. It depends on no other measurement, so the order is transitive. */
typedef struct {
    bool passed; /* It meets every constraint. */
    double miss; /* The sum of each excess, divided by its bound. */
    double
        score; /* The weighted mean of the objectives' logarithms, negated where low is better. */
} plumb_standing;

/* Above 0 if `a` is the better: the smaller miss, and then the higher score. */
PLUMB_API int plumb_standing_compare(const plumb_standing *a, const plumb_standing *b);

#ifdef __cplusplus
}
#endif

#endif
