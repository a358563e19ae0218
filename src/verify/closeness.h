/* Which runner is nearer to the truth. */
#ifndef VERIFY_CLOSENESS_H
#define VERIFY_CLOSENESS_H

#include "verify/result.h"

/* Gives the tensors of a result their distances from `truth`, for every series but `reference`. */
plumb_error *closeness_measure(plumb_result *result, const plumb_data *results, size_t reference,
                               const plumb_data *truth);

#endif
