/* The words that every rendering of a result shares. */
#ifndef REPORT_PHRASES_H
#define REPORT_PHRASES_H

#include "verify/result.h"

/* "Difference exceeds tolerance (rel=1e-05, abs=1e-05)" and the like. */
void phrase_verdict(buffer *out, const tensor_row *row);
/* "2 NaN, the first at (0, 3), in onnxrt-runner-N0". */
void phrase_invalid(buffer *out, const plumb_result *result, const tensor_row *row);
/* "NaN", "Inf" or "NaN or Inf": what the result was checked for. */
const char *phrase_forbidden(const plumb_result *result);
/* NULL if no tensor differs at all. */
const tensor_row *result_largest_difference(const plumb_result *result);
/* "'conv3' (Conv, node 17)". The row must have a node. */
void phrase_node(buffer *out, const tensor_row *row);
/* "at (0, 3): 0.5 against 0.4". */
plumb_error *phrase_element(buffer *out, const tensor_diff *diff, size_t position);
/* "--atol 0.3 or --rtol 0.01", leaving out what is no help. */
void phrase_tolerances(buffer *out, double atol, double rtol);
/* The tolerances that would mend every failure. Adds nothing if there is but one, or none would. */
void phrase_passing_all(buffer *out, const plumb_result *result);
/* Which series is closer to the unrounded reference. The row must have distances. */
void phrase_closeness(buffer *out, const plumb_result *result, const tensor_row *row);
/* "1e-05 to 1e-04". */
void phrase_bin(buffer *out, size_t bin);

/* What there is to say about a failed comparison, as a label and a text each. */
typedef void fact_sink(void *context, const char *label, const char *text);
plumb_error *mismatch_facts(const plumb_result *result, const tensor_row *row, fact_sink *take,
                            void *context);

#endif
