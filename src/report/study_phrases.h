/* The words that every rendering of a study shares. */
#ifndef REPORT_STUDY_PHRASES_H
#define REPORT_STUDY_PHRASES_H

#include "measure/study.h"

/* Three digits or more, and no exponent at any likely size. */
void phrase_number(buffer *out, double value);
/* "1.20 to 1.35 ms", or "1.20 ms or more". */
void phrase_interval(buffer *out, plumb_estimate figure, const char *unit);
/* "1.27 ms (1.20 to 1.35)". */
void phrase_estimate(buffer *out, plumb_estimate figure, const char *unit);
/* "concurrency 8", or "200 requests/s with 4 rows each". */
void phrase_load(buffer *out, const plumb_point *point);
/* "400 infer/s (390 to 410), p99 1.27 ms (1.20 to 1.35), at concurrency 8". */
void phrase_figures(buffer *out, const plumb_point *point);
/* "onnxrt, 2 instances of 1 thread, batches of up to 8". */
void phrase_stage(buffer *out, const plumb_stage_config *stage);
/* All its stages, in few letters. Accepts NULL. */
void phrase_config(buffer *out, const plumb_config *config);
/* "the best throughput with p99 latency at most 10 ms". */
void phrase_goals(buffer *out, const search_outcome *search);
/* Each constraint that the point misses, and by how much, or what else keeps it from passing. */
void phrase_miss(buffer *out, const search_outcome *search, const plumb_point *point);
/* A sentence on the winner beside the default. The search must have both. */
void phrase_gain(buffer *out, const search_outcome *search);
/* "15 measurements, 2 of them reused, in 41.0 s". */
void phrase_effort(buffer *out, const plumb_study *study);

/* The search that a point belongs to, or NULL. */
const search_outcome *search_of(const plumb_study *study, const plumb_point *point);
/* "winner", "nearest", "default" or NULL. */
const char *point_role(const plumb_study *study, const plumb_point *point);
/* Its role if it wins or is the nearest, and else "pass", "miss", "failed", or "" if unjudged. */
const char *point_verdict(const plumb_study *study, const plumb_point *point);
/* Whether its figures are those of a server that kept up and answered rightly. */
bool point_is_sound(const plumb_point *point);
/* What casts doubt on a point, in a word or two each, with commas between. */
void phrase_doubts(buffer *out, const plumb_point *point);

#endif
