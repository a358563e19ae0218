/* Where indices point, for the operators that gather and those that scatter. Input 0 is the data,
 * and input 1 the indices. */
#ifndef OPS_ROWS_INDEXING_H
#define OPS_ROWS_INDEXING_H

#include "ops/rows/common.h"

/* Runs of `length` elements of the data. */
typedef struct {
    int64_t *starts;
    size_t count, length;
} index_places;

typedef plumb_error *place_finder(op_call *c, index_places *out);

/* Each index is along one axis, or is a tuple along the first few. */
extern place_finder *const by_elements, *const by_tuples;
plumb_error *elements_check(op_call *c);
/* The shape of what the tuples point to. */
plumb_error *tuples_shape(op_call *c, op_value *out);

#endif
