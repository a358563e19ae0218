/* Arithmetic on named numbers, as in `2 * int(c.x)` or `c.x < 2 and scale > 0`. */
#ifndef PASSES_FORMULA_H
#define PASSES_FORMULA_H

#include "base/error.h"

typedef struct {
    double value;
    bool is_integer;
} formula_value;

/* Gives the number that a name stands for. */
typedef plumb_error *formula_lookup(void *context, const char *name, formula_value *out);

/* It knows + - * /, brackets, int(), float(), the six comparisons, `and` and `or`. */
plumb_error *formula_evaluate(const char *text, formula_lookup *lookup, void *context,
                              formula_value *out);

#endif
