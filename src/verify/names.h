/* Pairing two lists of names, one to one. */
#ifndef VERIFY_NAMES_H
#define VERIFY_NAMES_H

#include "base/map.h"

/* Gives each name of `a` the index of its partner in `b`, or NOT_FOUND. Equal names pair first,
 * and "x" counts as equal to "x:0". Those left then pair where they differ only in letter case,
 * then where one holds the other, and then by position. `exact`, if not NULL, says which names of
 * `a` may pair only with their equals.
 */
plumb_error *names_pair(arena *pool, plumb_names a, plumb_names b, const bool *exact, size_t **out);
/* The names of `b` that no partner points to. */
plumb_error *names_left_over(arena *pool, plumb_names b, const size_t *partners, size_t count,
                             name_list *out);

#endif
