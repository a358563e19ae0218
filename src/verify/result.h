/* What a run found. Every report is drawn from this. */
#ifndef VERIFY_RESULT_H
#define VERIFY_RESULT_H

#include <math.h>

#include "compare/diff.h"
#include "compare/summary.h"
#include "plumb/run.h"

/* One series of results. */
typedef struct {
    const char *name;
    const char *runtime; /* NULL if it was loaded. */
    size_t iterations, outputs;
    double seconds;        /* The mean inference time, or NaN. */
    name_list handed_over; /* The nodes that ONNX Runtime computed for the reference. */
} series_row;

typedef struct {
    size_t a, b;
    size_t iterations, passed_iterations, samples, passed_samples;
    bool passed;
    bool inexcusable; /* It has a mismatch that no pass rate excuses. */
} pair_row;

bool pair_passes(const pair_row *pair, double min_pass_rate);

/* NaN wins, and stays. */
static inline double worse(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

/* The first place where a tensor holds what --validate forbids. */
typedef struct {
    size_t series, iteration;
    non_finite_count counts;
    const plumb_tensor *tensor; /* As real numbers. */
} invalid_place;

typedef struct {
    plumb_tensor_result summary;
    size_t order;
    size_t node_index, depth; /* Only with summary.op. */
    size_t comparisons, failures;
    /* The first comparison that failed, or else the one with the largest error. `diff` is NULL if
     * there was none, or a caller's function judged. */
    size_t pair, iteration;
    const char *partner;
    tensor_diff *diff;
    const invalid_place *invalid;
    /* For each series, its mean distance from the unrounded reference, or NaN. May be NULL. */
    double *distances;
} tensor_row;

struct plumb_result {
    arena pool;
    bool passed;
    const char *model; /* Its path, or NULL. */
    LIST(series_row) series;
    LIST(pair_row) pairs;
    LIST(tensor_row *) tensors;
    bool checked_nan, checked_inf;
    bool stopped_early;
    double min_pass_rate;
    /* Either would make every comparison pass. NaN if no tolerance can. */
    double passing_atol, passing_rtol;
    name_list warnings, hints; /* Hints say what to try next. */
    name_map noted;            /* Every warning and unchecked phrase so far. */
    /* What the verdict does not cover, as phrases such as "the output 'y', which is random". With
     * `strict` there is no pass beside any. */
    name_list unchecked;
    bool strict;
    /* Notes warnings here, once each, and passes everything on to `outer`. */
    plumb_observer observer;
    const plumb_observer *outer;
    bool lost_note;               /* Memory ran out. */
    plumb_data *inputs, *outputs; /* If the caller asked to keep them. */
};

plumb_error *result_new(const plumb_observer *outer, plumb_result **out);
/* Ends a phrase that other inputs may disprove. */
#define ON_THESE_INPUTS " on these inputs"
/* Adds a phrase to `unchecked`, unless it is there. result_finish tells of a failure. */
void result_leave_unchecked(plumb_result *result, const char *format, ...) PLUMB_PRINTF(2);
/* The same for nodes that one runtime has computed for both sides, if there are any. */
void result_note_shared_nodes(plumb_result *result, size_t count, const char *runtime);
/* The same for a runner or a file that is on both sides, with a warning. */
void result_note_self_comparison(plumb_result *result, const char *name, bool ran_twice);

/* A kind of runner, and how many nodes it has left to the reference and to ONNX Runtime. */
typedef struct {
    const char *name;
    size_t on_reference, handed_over;
} compared_side;

/* A node that one side leaves to a runtime is not checked if the other is, or uses, that runtime.
 */
void result_note_shared_work(plumb_result *result, compared_side a, compared_side b);
/* Those phrases, as one. */
void unchecked_tell(const name_list *phrases, buffer *out);
/* Fails for a pass that `strict` forbids, or if a warning or a phrase could not be noted. */
plumb_error *result_check_complete(const plumb_result *result);
/* After that check, gives the caller the result, or if there is an error frees it. */
plumb_error *result_finish(plumb_error *err, plumb_result **result);
void result_sort_tensors(plumb_result *result);
/* The first in graph order that a comparison, or the check for NaN and Inf, fails. May be NULL. */
const tensor_row *result_first_mismatch(const plumb_result *result);
const tensor_row *result_first_invalid(const plumb_result *result);
/* The series that is nearer to the unrounded reference than any other, or SIZE_MAX. */
size_t row_closest(const plumb_result *result, const tensor_row *row);
/* Takes the closer look at every tensor, and not only at the first mismatch. */
plumb_error *result_add_details(plumb_result *result, const plumb_observer *observer);

#endif
