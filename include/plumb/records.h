/* Records of what was measured, and the order of measurements. docs/records.md is the guide. */
#ifndef PLUMB_RECORDS_H
#define PLUMB_RECORDS_H

#include "plumb/core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { PLUMB_COMBINE_MAX, PLUMB_COMBINE_MEAN, PLUMB_COMBINE_SUM } plumb_combination;

/* There is one of each, so they are compared by address. */
typedef struct {
    const char *tag;    /* Such as "perf_throughput". */
    const char *header; /* Such as "Throughput (infer/sec)". */
    bool higher_is_better;
    plumb_combination aggregate; /* Over time. */
    plumb_combination merge;     /* Over devices, or over models that run together. */
} plumb_record_type;

/* Ignores letter case, and takes perf_latency for perf_latency_p99. The error suggests a tag. */
PLUMB_API plumb_error *plumb_record_type_find(const char *tag, const plumb_record_type **out);
/* NULL past the last. */
PLUMB_API const plumb_record_type *plumb_record_type_at(size_t index);

typedef struct {
    const plumb_record_type *type;
    double value;
    int64_t time_ns;    /* Since 1970, or 0. */
    const char *device; /* A GPU's UUID, or NULL. */
} plumb_record;

/* These take two records of one type. Greater means better, so where low is better the order and
 * the difference are reversed. A result has no time, and the device only if both have it. */
PLUMB_API plumb_error *plumb_record_compare(const plumb_record *a, const plumb_record *b, int *out);
PLUMB_API plumb_error *plumb_record_add(const plumb_record *a, const plumb_record *b,
                                        plumb_record *out);
PLUMB_API plumb_error *plumb_record_subtract(const plumb_record *a, const plumb_record *b,
                                             plumb_record *out);
PLUMB_API plumb_record plumb_record_scale(const plumb_record *record, double factor);

/* An aggregator: a list of records for each type, in the order of insertion. Only inserting changes
 * it, and any number of threads may do the rest at once. What it lends lasts until it is freed. */
typedef struct plumb_records plumb_records;

/* The caller owns *out, here and below. It is NULL on failure. */
PLUMB_API plumb_error *plumb_records_new(plumb_records **out);
PLUMB_API void plumb_records_free(plumb_records *records);
/* Copies the record and its device. The value must be finite. */
PLUMB_API plumb_error *plumb_records_insert(plumb_records *records, const plumb_record *record);
/* How many there are of a type, or with NULL of all. A type that has no list is an error. */
PLUMB_API plumb_error *plumb_records_total(const plumb_records *records,
                                           const plumb_record_type *type, size_t *out);
/* In the order of their first insertion. NULL past the last. */
PLUMB_API const plumb_record_type *plumb_records_type(const plumb_records *records, size_t index);
/* *count is 0 for a type that has no list. */
PLUMB_API const plumb_record *plumb_records_get(const plumb_records *records,
                                                const plumb_record_type *type, size_t *count);

/* Some types, each once. With `items` NULL, all that the aggregator has. */
typedef struct {
    const plumb_record_type *const *items;
    size_t count;
} plumb_record_types;

/* An error from one of these three kinds of function ends the query, which returns it. */
typedef struct {
    plumb_error *(*test)(void *context, const plumb_record *record, bool *keep);
    void *context;
} plumb_predicate;

typedef struct {
    /* `count` is not 0. *out comes with its type set. */
    plumb_error *(*reduce)(void *context, const plumb_record *records, size_t count,
                           plumb_record *out);
    void *context;
} plumb_reducer;

/* Keys are ordered by number and then by text, of which NULL comes first. */
typedef struct {
    int64_t number;
    const char *text;
} plumb_group_key;

typedef struct {
    /* *out comes cleared. Its text is copied before the next call. */
    plumb_error *(*key)(void *context, const plumb_record *record, plumb_group_key *out);
    void *context;
} plumb_grouper;

/* A list for each of the types, empty if need be. There are no predicates, or one for each type. */
PLUMB_API plumb_error *plumb_records_filter(const plumb_records *records, plumb_record_types types,
                                            const plumb_predicate *predicates,
                                            size_t predicate_count, plumb_records **out);
/* One record of each type: with a NULL reducer, the type's own aggregate of the plain values. A
 * type that has no records is an error. */
PLUMB_API plumb_error *plumb_records_aggregate(const plumb_records *records,
                                               plumb_record_types types,
                                               const plumb_reducer *reducer, plumb_records **out);

typedef struct {
    plumb_group_key key;
    plumb_record record;
    size_t count; /* Of the records that it stands for. */
} plumb_group;

typedef struct plumb_groups plumb_groups;

/* Aggregates the records that have the same type and key. The reducer may be NULL. */
PLUMB_API plumb_error *plumb_records_group(const plumb_records *records, plumb_record_types types,
                                           const plumb_grouper *grouper,
                                           const plumb_reducer *reducer, plumb_groups **out);
/* Type by type, and by ascending key. NULL past the last. */
PLUMB_API const plumb_group *plumb_groups_at(const plumb_groups *groups, size_t index);
PLUMB_API void plumb_groups_free(plumb_groups *groups);

/* The figures in perf_analyzer's standard output or CSV, level after level. */
PLUMB_API plumb_error *plumb_records_parse(const char *text, size_t size, plumb_records **out);

/* One figure for models that ran together, or for one: each device's records are aggregated, and
 * each model's that have no device, and then these are merged. NaN if there are none. */
PLUMB_API double plumb_records_merge(const plumb_records *const *models, size_t count,
                                     const plumb_record_type *type);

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
    /* The weighted mean of the objectives' logarithms, negated where low is better. */
    double score;
} plumb_standing;

/* Judges a measurement, which is an aggregator for each of the models that ran together. `goals`
 * has one for each, and it or any of them may be NULL. A GPU's records count for all the models,
 * whichever has them. A figure that a goal names and that was not measured is an error. */
PLUMB_API plumb_error *plumb_records_judge(const plumb_records *const *models,
                                           const plumb_goal *const *goals, size_t count,
                                           plumb_standing *out);

/* Above 0 if `a` is the better: the smaller miss, and then the higher score. */
PLUMB_API int plumb_standing_compare(const plumb_standing *a, const plumb_standing *b);

#ifdef __cplusplus
}
#endif

#endif
