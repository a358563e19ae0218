/* Judging figures by objectives and constraints. */
#ifndef MEASURE_GOAL_H
#define MEASURE_GOAL_H

#include "base/error.h"
#include "plumb/study.h"

/* Of one of the models that ran together, merged over devices. NaN if it was not measured. */
typedef plumb_estimate figure_source(const void *context, size_t model,
                                     const plumb_record_type *type);

/* Objectives go by a figure's value, and constraints by the unfavourable end of its interval where
 * that is not NaN. A figure that is needed and missing is an error. It allocates only for one. */
plumb_error *goals_judge(const plumb_goal *goals, size_t count, figure_source *figure,
                         const void *context, plumb_standing *out);
/* Refuses an unknown tag, a bad weight and bounds that nothing could meet. */
plumb_error *goal_check(const plumb_goal *goal);

/* Takes a plumb_point, and with parts gives that model's figures and the whole's usage. A latency
 * whose interval has no upper end gets the longest that was seen. */
figure_source point_figure;

#endif
